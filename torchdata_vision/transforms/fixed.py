"""A deterministic step of the user's, whose result may be cached."""

from collections.abc import Callable
from typing import Any

import PIL.Image

_CHECKED = 8  # Calls in each process. A step that is random half the time escapes them once in 256.


class Fixed:
    """Mark a step of your own as one that always gives the same result, so that the cache can keep that.

    It is cached only if all steps before it are fixed too, as ``Resize`` is. Under `fuse_dataset` and the switch, it
    is cached only as the first step.

    Args:
        step: A function from a PIL image to a PIL image of the same mode.
        key: A name for the result in the cache. Change it whenever the step or its settings change, or the cache serves
            the old pixels.

    Raises:
        ValueError: Two calls on one image differ. In each process, the first eight images are tried twice.
    """

    def __init__(self, step: Callable[[Any], Any], key: str) -> None:
        if not callable(step):
            raise TypeError(f"Fixed was given a {type(step).__name__}. Pass a callable that takes a PIL image.")
        if not (isinstance(key, str) and key):
            raise TypeError(f'key is {key!r}. Pass text that names the step and its settings, such as "crop 256".')
        self.step, self.key, self.calls = step, key, 0

    def __call__(self, image: PIL.Image.Image) -> PIL.Image.Image:
        if not isinstance(image, PIL.Image.Image):
            raise TypeError(f"{self} was given a {type(image).__name__}. Put it before the conversion from PIL.")
        mode, twin = image.mode, image.copy() if self.calls < _CHECKED else None
        result = self._run(image, mode)
        if twin and ((again := self._run(twin, mode)).size != result.size or again.tobytes() != result.tobytes()):
            raise ValueError(f"{self} gave two results for one picture. Take what is random out of Fixed.")
        self.calls += 1
        return result

    def _run(self, image: PIL.Image.Image, mode: str) -> PIL.Image.Image:
        result = self.step(image)
        if not (isinstance(result, PIL.Image.Image) and result.mode == mode and all(result.size)):
            raise TypeError(f"{self} must return a PIL image of mode {mode}. Convert after it, outside Fixed.")
        return result

    def __repr__(self) -> str:
        return f"Fixed({self.key!r})"
