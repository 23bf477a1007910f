"""The hooks on Pillow."""

import functools
from collections.abc import Callable
from typing import Any

import PIL.Image
from PIL import ImageEnhance, ImageFile, ImageOps, JpegImagePlugin, PngImagePlugin

from ..kernels import parameters as p
from ..lazy import functions
from ..reading.open_image import note_left_to_pillow, open_for_pillow
from .hook import Hook
from .recorded import Recorded, is_recording

_FACTORIES = {"JPEG": JpegImagePlugin.jpeg_factory, "PNG": PngImagePlugin.PngImageFile}


def _opening_lazily(kind: str, registered: tuple[Any, Any]) -> tuple[Any, Any]:
    """``Image.open`` looks up each format's factory anew, so this is reached under any name and through any wrapper."""
    factory, accepts = registered

    def open_file(file: Any, filename: Any = None) -> Any:
        image = open_for_pillow(file, filename) if is_recording() else None
        return factory(file, filename) if image is None else image

    return (open_file, accepts) if factory is _FACTORIES[kind] else registered  # Somebody else's plugin stays.


def _counting(make: Callable[..., None]) -> Callable[..., None]:
    """Every file that Pillow opens for itself passes here, whatever its format."""

    @functools.wraps(make)
    def make_and_count(image: Any, *arguments: Any, **keywords: Any) -> None:
        make(image, *arguments, **keywords)
        if is_recording():
            note_left_to_pillow(image)

    return make_and_count


def _enhancer(code: int, kind: type) -> Hook:
    """Such a class reads the image in ``__init__``. That is put off, and the object gets its own ``enhance``."""

    def wrap(make: Callable[[Any, Any], None]) -> Callable[..., None]:
        def run(image: Any, factor: float) -> Any:
            enhancer: Any = object.__new__(kind)
            make(enhancer, image)
            return enhancer.enhance(factor)

        run.__qualname__ = f"ImageEnhance.{kind.__name__}"
        enhance = Recorded(functions.enhancing(code, "ImageEnhance"), lambda image: (image, 1.4), run)

        def make_lazily(enhancer: Any, image: Any) -> None:
            if type(enhancer) is kind and is_recording() and functions.recordable(image):
                enhancing = functools.partial(enhance, image.copy())
                vars(enhancer).update(image=image, enhance=enhancing, degenerate=enhancing(0.0))
            else:
                make(enhancer, image)

        return make_lazily

    return Hook(kind, "__init__", wrap)


def _turning_in_place(original: Callable[..., Any]) -> Callable[..., Any]:
    """With ``in_place``, ``exif_transpose`` goes past the image's methods to its pixels."""

    @functools.wraps(original)
    def exif_transpose(image: Any, **keywords: Any) -> Any:
        if keywords == {"in_place": True} and is_recording() and functions.exif_transpose_in_place(original, image):
            return None
        return original(image, **keywords)

    return exif_transpose


def hooks() -> list[Hook]:
    return [
        *(Hook(PIL.Image.OPEN, kind, functools.partial(_opening_lazily, kind)) for kind in _FACTORIES),
        Hook(ImageFile.ImageFile, "__init__", _counting),
        Hook(vars(PIL.Image), "new", functools.partial(Recorded, functions.new, lambda _: ["RGB", (70, 80), "teal"])),
        Hook(
            vars(ImageOps), "autocontrast", functools.partial(Recorded, functions.autocontrast, lambda image: [image])
        ),
        Hook(vars(ImageOps), "equalize", functools.partial(Recorded, functions.equalize, lambda image: [image])),
        Hook(vars(ImageOps), "exif_transpose", _turning_in_place),
        _enhancer(p.BRIGHTNESS, ImageEnhance.Brightness),
        _enhancer(p.CONTRAST, ImageEnhance.Contrast),
        _enhancer(p.SATURATION, ImageEnhance.Color),
        _enhancer(p.SHARPNESS, ImageEnhance.Sharpness),
    ]
