"""``open_image``: a file as a lazy image of Pillow's own class."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import PIL.Image
from PIL import ImageFile, JpegImagePlugin, PngImagePlugin

from .._compat import image_objects
from ..decoding.headers import has_late_metadata
from ..kernels.parameters import Bytes
from ..lazy import images
from ..lazy.disguise import Disguise
from ..lazy.images import LazyImage
from ..lazy.locking import becoming_real
from ..lazy.recording import current, is_left_to_pillow, note_forced
from ..lazy.trace import Trace
from ..sources.opened import Openable, OpenedFile
from .lazy_files import LazyFileReader, info_of, with_pillow

_UNCACHED = LazyFileReader()


@dataclass
class _Opened:
    file: OpenedFile
    opener: LazyFileReader
    loaded: bool = False  # Whether Pillow would have decoded it by now.
    inspected: PIL.Image.Image | None = None  # Pillow's object, once its ``info`` has been handed out.


def _opened(image: Any) -> _Opened | None:
    return image.__dict__.get("_lazy_file")  # type: ignore[no-any-return]


def _as_pillow_has_it(opened: _Opened, loaded: bool = False) -> PIL.Image.Image:
    real = opened.inspected or with_pillow(opened.file)
    if loaded:
        with becoming_real if opened.inspected else contextlib.nullcontext():  # Other threads may have that one too.
            real.load()
    return real


def _hand_over(image: Any, call: str) -> None:
    """Turn a lazy file into Pillow's own object, which has decoded nothing unless stock code would have."""
    if (opened := _opened(image)) and not opened.file.complete():  # Only the cache has its pixels now.
        images.force(image, call)
    elif opened:
        note_forced(f"Image.{call}")
        # These two make a file decode at a smaller size, unless it is loaded.
        images.become(image, _as_pillow_has_it(opened, opened.loaded and call in ("draft", "thumbnail")))


class _LazyFile(LazyImage):
    """The file as it was opened. It turns into Pillow's own object, with or without pixels."""

    def __getattr__(self, name: str) -> Any:
        if (opened := _opened(self)) and not name.startswith("__"):
            if name == "filename":
                return opened.file.filename
            if name == "info":
                with becoming_real:
                    opened.inspected = _as_pillow_has_it(opened)
                return vars(self).setdefault("info", opened.inspected.info)
            (images.force if name == "im" else _hand_over)(self, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _hand_over(self, name)
        setattr(self, name, value)

    def convert(self, mode: str | None = None, *arguments: Any, **keywords: Any) -> PIL.Image.Image:
        opened = _opened(self)
        if not opened or mode == self.mode or mode not in ("RGB", "L") or arguments or keywords or "info" in vars(self):
            return LazyImage.convert(self, mode, *arguments, **keywords)
        opened.loaded = True  # The decoder converts.
        return images.lazy_image(opened.opener.trace(opened.file, mode, self.size), partial(info_of, opened.file, mode))

    @staticmethod
    def real_of(image: Any, trace: Trace, pixels: Bytes) -> PIL.Image.Image:
        if (opened := _opened(image)) is None:  # Another thread has been faster.
            return image  # type: ignore[no-any-return]
        if opened.file.complete() and (trace.mode == "P" or has_late_metadata(opened.file.data)):
            return _as_pillow_has_it(opened, loaded=True)
        real = _as_pillow_has_it(opened)
        image_objects.load_with(real, PIL.Image.frombytes(trace.mode, trace.size, pixels.data))
        return real

    @staticmethod
    def derived_class(image: Any, mode: str) -> type[LazyImage]:
        if opened := _opened(image):
            opened.loaded = True
        return LazyImage


class _FileDisguise(Disguise, type(ImageFile.ImageFile)):  # type: ignore[misc]
    pass


class _LazyJpeg(_LazyFile, JpegImagePlugin.JpegImageFile, metaclass=_FileDisguise):  # type: ignore[metaclass]
    stands_for = JpegImagePlugin.JpegImageFile


class _LazyPng(_LazyFile, PngImagePlugin.PngImageFile, metaclass=_FileDisguise):  # type: ignore[metaclass]
    stands_for = PngImagePlugin.PngImageFile


_LAZY_FILES = {"JPEG": _LazyJpeg, "PNG": _LazyPng}

images.make_real_first(
    _LazyFile, ["draft", "thumbnail", "verify", "seek", "tell", "getexif", "getxmp", "close"], _hand_over
)
for _kind in _LAZY_FILES.values():
    _own = {*images.methods_of(ImageFile.ImageFile), *images.methods_of(_kind.stands_for)}
    images.make_real_first(_kind, _own - {*vars(_LazyFile), *vars(LazyImage)}, _hand_over)


def open_image(source: Openable, mode: Literal["r"] = "r", formats: Sequence[str] | None = None) -> PIL.Image.Image:
    """``PIL.Image.open`` for a path, URL, bytes or binary file, except that work is put off until pixels are needed.

    Crops, resizes, flips and the like are recorded, and then only the part of the file that they need is decoded.
    Under `fuse_dataset` they run for a whole batch at once. The file is closed on return. A file that
    is unusual or may be damaged gives Pillow's own object, so errors come where Pillow raises them.
    """
    recording = current.get()
    opener: LazyFileReader = (recording and recording.opener) or _UNCACHED
    file, header = opener.open(source)
    if recording:
        recording.last_opened = file.name or "bytes"
    allowed = header and (formats is None or (isinstance(formats, list | tuple) and header.format in formats))
    if not (header and allowed and mode == "r" and image_objects.can_be_lazy()):
        note_forced("a file that is no ordinary JPEG or PNG")
        return with_pillow(file, mode, formats)
    if not opener.reader.cache and is_left_to_pillow(header.size):
        if recording:
            recording.forced += 1  # Or its successors would be tried again.
        return with_pillow(file)
    trace = opener.trace(file, header.mode, header.size)
    image = images.lazy_image(trace, partial(info_of, file, header.mode), _LAZY_FILES[header.format], may_stay=True)
    image.__dict__["_lazy_file"] = _Opened(file, opener)
    return image
