"""``open_image``: a file as a lazy image of Pillow's own class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import PIL.Image
from PIL import ImageFile, JpegImagePlugin, PngImagePlugin

from .._compat import image_objects
from ..decoding import png
from ..decoding.headers import Header, has_late_metadata, may_have_exif
from ..decoding.orientation import may_hold_orientation
from ..errors import UnreadableError
from ..kernels.parameters import Bytes
from ..lazy import images, methods
from ..lazy.disguise import Disguise
from ..lazy.images import LazyImage
from ..lazy.locking import becoming_real
from ..lazy.recording import current, note_forced
from ..lazy.trace import Trace
from ..sources.opened import Openable, OpenedFile
from .lazy_files import FileInfo, LazyFileReader, with_pillow

_UNCACHED = LazyFileReader()
_PLAIN = bool, int, str, type(None)  # An attribute of such a type can be handed out while the file stays lazy.


@dataclass
class _Opened:
    file: OpenedFile
    opener: LazyFileReader
    loaded: bool = False  # Whether Pillow would have decoded it by now.
    inspected: PIL.Image.Image | None = None  # Pillow's object, once anything that it knows has been asked for.


def _opened(image: Any) -> _Opened | None:
    return image.__dict__.get("_lazy_file")  # type: ignore[no-any-return]


def _inspected(opened: _Opened) -> PIL.Image.Image:
    """Pillow's object for the file. It is loaded only if stock code would have met metadata behind the pixels."""
    with becoming_real:
        real = opened.inspected = opened.inspected or with_pillow(opened.file)
        if opened.loaded and has_late_metadata(opened.file.data):
            real.load()
    return real


def _hand_over(image: Any, call: str) -> None:
    """Turn a lazy file into Pillow's own object, which has decoded nothing unless stock code would have."""
    opened = _opened(image)
    if opened and (opened.loaded or not opened.file.complete()):  # If it is gone, only the cache has its pixels.
        images.force(image, call)
    elif opened and (trace := images.trace_of(image)):
        note_forced(f"Image.{call}")
        trace.origin.note_early()
        images.become(image, _inspected(opened))


class _LazyFile(LazyImage):
    """The file as it was opened. It turns into Pillow's own object, with or without pixels."""

    def __getattr__(self, name: str) -> Any:
        if (opened := _opened(self)) and not name.startswith("__"):
            if name == "filename":
                return opened.file.filename
            if name == "info":
                return vars(self).setdefault("info", _inspected(opened).info)
            if name == image_objects.EXIF or (name == "palette" and self.mode != "P"):
                return None
            if name == "im":
                images.force(self, name)
            elif (
                name in image_objects.PIXEL_ATTRIBUTES or type(value := getattr(_inspected(opened), name)) not in _PLAIN
            ):
                _hand_over(self, name)
            else:
                return value
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != image_objects.OWNS_FILE:
            _hand_over(self, name)
            setattr(self, name, value)

    def load(self) -> Any:
        images.note_loaded(self)
        return LazyImage.load(self)

    def getexif(self) -> PIL.Image.Exif:
        if (opened := _opened(self)) is None:
            return type(self).getexif(self)
        if vars(self).get(image_objects.EXIF) is None:
            vars(self)[image_objects.EXIF] = _exif_of(opened)
        return vars(self)[image_objects.EXIF]  # type: ignore[no-any-return]

    def close(self) -> None:
        if opened := _opened(self):
            real = _inspected(opened)
            image_objects.set_size(real, self.size)
            images.become(self, real)
        type(self).close(self)

    def convert(self, mode: str | None = None, *arguments: Any, **keywords: Any) -> PIL.Image.Image:
        """The decoder converts, which spares a pass."""
        opened, trace = _opened(self), images.trace_of(self)
        decode = trace.origin.decoded_as if trace and not (trace.ops or arguments or keywords) else None
        if not (opened and decode) or mode == self.mode or mode not in ("RGB", "L") or "info" in vars(self):
            return LazyImage.convert(self, mode, *arguments, **keywords)
        opened.loaded = True
        return images.lazy_image(methods.decoded_in(mode, decode), FileInfo(opened.file, mode))

    @staticmethod
    def real_of(image: Any, trace: Trace, pixels: Bytes) -> PIL.Image.Image:
        if (opened := _opened(image)) is None:  # Another thread has been faster.
            return image  # type: ignore[no-any-return]
        opened.loaded = True
        real = _inspected(opened)
        if trace.mode == "P" and opened.file.complete():  # That sets its palette.
            with becoming_real:
                real.load()
        decoded = PIL.Image.frombytes(trace.mode, trace.size, pixels.data)
        if trace.mode == "P" and real.palette:
            decoded.putpalette(real.palette)
            decoded.load()
        with becoming_real:
            if _opened(image):
                image_objects.load_with(real, decoded)
        return real

    @staticmethod
    def derived_class(image: Any, mode: str) -> type[LazyImage]:
        if (opened := _opened(image)) and not opened.loaded:
            opened.loaded = True
            if opened.inspected:
                _inspected(opened)  # Its ``info`` gains what lies behind the pixels.
        return LazyImage


def _exif_of(opened: _Opened) -> PIL.Image.Exif:
    """Without Pillow's reading of the header, or of a PNG's pixels, where those would find nothing."""
    data = opened.file.data
    if not (opened.inspected or may_have_exif(data)):
        return PIL.Image.Exif()
    real = opened.inspected or with_pillow(opened.file)
    if real.format == "PNG" and not may_hold_orientation(png.other_chunks(opened.file.data)[1]):
        return PIL.Image.Image.getexif(real)
    with becoming_real:
        opened.inspected = real
        return _inspected(opened).getexif()


class _FileDisguise(Disguise, type(ImageFile.ImageFile)):  # type: ignore[misc]
    pass


class _LazyJpeg(_LazyFile, JpegImagePlugin.JpegImageFile, metaclass=_FileDisguise):  # type: ignore[metaclass]
    stands_for = JpegImagePlugin.JpegImageFile

    def draft(self, mode: Any, size: Any) -> Any:
        """Pillow's own object chooses the factor, and remembers it."""
        if (opened := _opened(self)) is None or mode not in (None, self.mode):
            _hand_over(self, "draft")
            return type(self).draft(self, mode, size)
        if opened.loaded:
            return None
        real = _inspected(opened)
        result = real.draft(mode, size)
        if result and real.size != self.size:
            shrink = round(self.width / result[1][2])
            vars(self)["_lazy_trace"] = opened.opener.trace(opened.file, self.mode, size=real.size, shrink=shrink)
            image_objects.set_size(self, real.size)
        return result


class _LazyPng(_LazyFile, PngImagePlugin.PngImageFile, metaclass=_FileDisguise):  # type: ignore[metaclass]
    stands_for = PngImagePlugin.PngImageFile

    @property
    def text(self) -> Any:
        _hand_over(self, "text")
        return self.text

    def transform(self, *arguments: Any, **keywords: Any) -> Any:
        """Pillow copies ``info`` for the result before it loads the file."""
        if (opened := _opened(self)) and not opened.loaded and has_late_metadata(opened.file.data):
            _hand_over(self, "transform")
            return type(self).transform(self, *arguments, **keywords)
        return LazyImage.transform(self, *arguments, **keywords)


_LAZY_FILES = {"JPEG": _LazyJpeg, "PNG": _LazyPng}

images.make_real_first(_LazyFile, ["verify", "seek", "tell"], _hand_over)
for _kind in _LAZY_FILES.values():
    _own = {*images.methods_of(ImageFile.ImageFile), *images.methods_of(_kind.stands_for)}
    images.make_real_first(_kind, _own - {*vars(_kind), *vars(_LazyFile), *vars(LazyImage)}, _hand_over)


def open_image(source: Openable, mode: Literal["r"] = "r", formats: Sequence[str] | None = None) -> PIL.Image.Image:
    """Open an image as ``PIL.Image.open`` does, but put off the work until its pixels are needed.

    Crops, resizes, flips and the like are recorded, even outside a batch. Then only the part of the file that they need
    is decoded, with Pillow's very bytes. The file is closed on return, and may then be changed or deleted. A file that
    is unusual or may be damaged gives Pillow's own object, so errors come where Pillow raises them.

    Args:
        source: A path, a URL, a path into an archive, bytes or a binary file.
        mode: It must be "r", as in Pillow.
        formats: The formats to accept, such as ``["JPEG"]``. By default, all that Pillow reads.
    """
    recording = current.get()
    opener: LazyFileReader = (recording and recording.opener) or _UNCACHED
    file, header = opener.open(source)
    allowed = header and (formats is None or (isinstance(formats, list | tuple) and header.format in formats))
    if image := _lazy_file(opener, file, header if allowed and mode == "r" else None):
        return image
    real = with_pillow(file, mode, formats)
    note_left_to_pillow(real)
    return real


def open_for_pillow(stream: Any, filename: Any) -> PIL.Image.Image | None:
    """The lazy image for a file that ``Image.open`` has found to be a JPEG or PNG, if this batch's files may be lazy.

    ``filename`` is empty unless Pillow opened the stream itself. After None, the stream is at its beginning again.
    """
    if not ((recording := current.get()) and (opener := recording.opener)):
        return None
    try:
        image = _lazy_file(opener, *opener.open(stream))
    except UnreadableError:  # Too large to be held in memory.
        image = None
    if image is None:
        stream.seek(0)
    elif filename and (opened := _opened(image)):
        opened.file.filename = filename
        stream.close()
    return image


def note_left_to_pillow(image: PIL.Image.Image) -> None:
    """Tell the report of a file that Pillow has opened for itself."""
    if (recording := current.get()) and recording.opener:
        kind = f"small or unusual {image.format}" if image.format in _LAZY_FILES else image.format
        recording.note_left_to_library(f"Opening a {kind} file")


def _lazy_file(opener: LazyFileReader, file: OpenedFile, header: Header | None) -> LazyImage | None:
    trace = opener.first_trace(file, header if image_objects.can_be_lazy() else None)
    if not (trace and header):
        return None
    image = images.lazy_image(trace, FileInfo(file, header.mode), _LAZY_FILES[header.format], may_stay=True)
    image.__dict__["_lazy_file"] = _Opened(file, opener)
    return image
