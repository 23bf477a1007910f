"""The hooks on OpenCV's two functions that decode."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..reading import opencv
from .hook import Hook
from .recorded import is_recording


def _decoding(ours: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def decode(*arguments: Any, **keywords: Any) -> Any:
        is_plain = len(arguments) + len(keywords) <= 2 and "dst" not in keywords
        try:
            pixels = ours(*arguments, **keywords) if is_plain and is_recording() else None
        except (TypeError, OSError):  # OpenCV has the last word on arguments and on files.
            pixels = None
        return original(*arguments, **keywords) if pixels is None else pixels

    return decode if isinstance(original, type(len)) else original  # Somebody else's replacement stays.


def hooks() -> list[Hook]:
    functions = vars(sys.modules["cv2"])
    return [
        Hook(functions, each.__name__, functools.partial(_decoding, each)) for each in (opencv.imread, opencv.imdecode)
    ]
