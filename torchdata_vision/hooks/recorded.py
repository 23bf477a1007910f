"""A library's function that is recorded in a batch, once a self-test has shown that the ops give its result."""

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch

from .._compat.assumptions import assumption
from ..lazy import images
from ..lazy.recording import Recording, current
from ..lazy.trace import Trace

Example = Callable[[Any], Sequence[Any]]  # From a PIL image to the arguments of a function's self-test.


def is_recording() -> bool:
    """Whether this thread's calls are being recorded. ``torch.compile`` can trace the answer."""
    return not torch.compiler.is_compiling() and current.get() is not None


class Recorded:
    """A function that tries ``record`` first during a recording. It equals the original, and pickles as it.

    Args:
        record: Gives a lazy result, or None where the original must run.
    """

    def __init__(self, record: Callable[..., Any], example: Example, original: Any) -> None:
        functools.update_wrapper(self, original)
        self._record, self._original = record, original
        name = getattr(original, "__qualname__", record.__name__)
        self.agrees = assumption(f"The library of {name}", "the recording of that function")(
            lambda: agree(record, original, example)
        )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if is_recording() and self.agrees():
            try:
                result = self._record(*arguments, **keywords)
            except (TypeError, ValueError, LookupError):  # The library has the last word on arguments.
                result = None
            if result is not None:
                return result
        return self._original(*arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self._original.__module__}:{self._original.__qualname__}",)


def agree(record: Callable[..., Any], original: Callable[..., Any], example: Example) -> bool:
    """Whether the ops that are recorded for a function give the library's result, to within a level."""
    pixels = (np.arange(20 * 24 * 3) ** 2 % 211 + 20).astype(np.uint8).reshape(20, 24, 3)
    trace = Trace.of_array(pixels, "RGB")
    trace.origin.size = 1 << 10, 1 << 10  # Some ops are recorded only for large pictures.
    with Recording():
        recorded = record(*example(images.lazy_image(trace, dict)))
    if recorded is None:  # As under a default dtype that the kernels don't write.
        return True
    ours, theirs = np.asarray(recorded), np.asarray(original(*example(PIL.Image.fromarray(pixels))))
    alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return alike and np.allclose(ours, theirs, 0, 1 if ours.dtype == np.uint8 else 1e-4)
