"""The private attributes of a PIL image, which a lazy one lacks until it becomes real."""

from collections.abc import Callable
from typing import Any

import PIL.Image

from .assumptions import assumption

# Whatever reads pixels looks for one of these.
PIXEL_ATTRIBUTES = frozenset(vars(PIL.Image.Image())) - {"info", "_mode", "_size", "_exif"} | {
    "im",
    "palette",
    "readonly",
}
# What ``getexif`` keeps its result in, and what ``Image.open`` sets on a file that it has opened itself.
EXIF, OWNS_FILE = "_exif", "_exclusive_fp"
# Private methods that read no pixel.
HARMLESS_METHODS = frozenset({"_copy_info", "_new"})


def without_pixels(kind: type, mode: str, size: tuple[int, int]) -> Any:
    """An instance of a subclass of ``Image`` that has a mode and a size, and nothing else."""
    image: Any = object.__new__(kind)
    attributes = image.__dict__
    attributes["_mode"], attributes["_size"] = mode, size
    return image


def set_size(image: Any, size: tuple[int, int]) -> None:
    vars(image)["_size"] = size


def closed(mode: str, size: tuple[int, int]) -> PIL.Image.Image:
    """An image of that mode and size, after its ``close()``."""
    image: PIL.Image.Image = without_pixels(PIL.Image.Image, mode, size)
    vars(image).update(vars(PIL.Image.Image()) | vars(image))
    image.close()
    return image


def load_with(file: Any, decoded: PIL.Image.Image) -> None:
    """Give an opened ``ImageFile`` these pixels, as if its ``load()`` had decoded them."""
    file.im, file.tile, file._size, file.readonly = decoded.im, [], decoded.size, 0
    if chunks := getattr(file, "png", None):
        file._text = chunks.im_text


def after_each_derived_image(kind: type, function: Callable[[Any, Any], Any]) -> None:
    """Make a subclass's ``copy``, ``crop`` and the like return ``function(image, result)``."""
    kind._new = lambda image, im: function(image, PIL.Image.Image._new(image, im))  # type: ignore[attr-defined]


@assumption(f"Pillow {PIL.__version__}", "the recording of calls on images")
def can_be_lazy() -> bool:
    """An image keeps all its state in ``vars``, and its mode and size apart from its pixels."""
    image, real = without_pixels(PIL.Image.Image, "L", (3, 2)), PIL.Image.frombytes("L", (3, 2), b"abcdef")
    known = (image.mode, image.size) == ("L", (3, 2)) and not hasattr(image, "im")
    known &= vars(real).keys() <= PIXEL_ATTRIBUTES | {"info", "_mode", "_size", EXIF}
    vars(image).update(vars(real))
    return bool(known and image.crop((1, 0, 3, 2)).tobytes() == b"bcef")
