"""The private attributes of a PIL image, which a lazy one lacks until it becomes real."""

from collections.abc import Callable
from typing import Any

import PIL.Image

from .assumptions import assumption

# Whatever reads pixels looks for one of these.
PIXEL_ATTRIBUTES = frozenset(vars(PIL.Image.Image())) - {"info", "_mode", "_size"} | {"im", "palette", "readonly"}
# Private methods that read no pixel.
HARMLESS_METHODS = frozenset({"_copy_info", "_new"})


def without_pixels(kind: type, mode: str, size: tuple[int, int]) -> Any:
    """An instance of a subclass of ``Image`` that has a mode and a size, and nothing else."""
    image: Any = object.__new__(kind)
    attributes = image.__dict__
    attributes["_mode"], attributes["_size"] = mode, size
    return image


def load_with(file: Any, decoded: PIL.Image.Image) -> None:
    """Give an opened ``ImageFile`` the pixels that its ``load()`` would decode."""
    file.im, file.tile = decoded.im, []


def after_each_derived_image(kind: type, function: Callable[[Any, Any], Any]) -> None:
    """Make a subclass's ``copy``, ``crop`` and the like return ``function(image, result)``."""
    kind._new = lambda image, im: function(image, PIL.Image.Image._new(image, im))  # type: ignore[attr-defined]


@assumption(f"Pillow {PIL.__version__}", "the recording of calls on images")
def can_be_lazy() -> bool:
    """An image keeps all its state in ``vars``, and its mode and size apart from its pixels."""
    image, real = without_pixels(PIL.Image.Image, "L", (3, 2)), PIL.Image.frombytes("L", (3, 2), b"abcdef")
    known = (image.mode, image.size) == ("L", (3, 2)) and not hasattr(image, "im")
    known &= vars(real).keys() <= PIXEL_ATTRIBUTES | {"info", "_mode", "_size"}
    vars(image).update(vars(real))
    return bool(known and image.crop((1, 0, 3, 2)).tobytes() == b"bcef")
