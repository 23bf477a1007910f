"""``open_image``: a file as a lazy image, which is read as any data set's files are."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import PIL.Image
from PIL import ImageFile, JpegImagePlugin, PngImagePlugin

from .._compat import image_objects
from ..decoding.headers import has_late_metadata, read_header
from ..decoding.images import explaining
from ..decoding.masks import MaskFile
from ..decoding.windows import Failures
from ..engine.source import PixelSource
from ..errors import UnreadableError
from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers
from ..lazy import images
from ..lazy.disguise import Disguise
from ..lazy.images import LazyImage
from ..lazy.locking import becoming_real
from ..lazy.recording import current, is_left_to_pillow, note_forced
from ..lazy.trace import BatchProvider, Fail, Group, Origin, Trace, raise_it, read_whole
from ..ops.form import Form, ImageField
from ..ops.op import OpList
from ..planning.plan import FixedSteps, Segment
from ..sources.opened import Openable, OpenedFile, OpenedFiles, open_file
from ..sources.table import Table
from ..transforms.fixed import Fixed
from .reader import Reader


def _with_pillow(file: OpenedFile, mode: Literal["r"] = "r", formats: Any = None) -> PIL.Image.Image:
    try:
        image = PIL.Image.open(io.BytesIO(file.data), mode, formats)
    except PIL.UnidentifiedImageError:
        raise PIL.UnidentifiedImageError(f"cannot identify image file {file.name or '<bytes>'!r}") from None
    image.filename = file.filename
    return image


@dataclass
class _AsPillowReads:
    """A `PixelSource` that asks Pillow where our data sets would refuse a file: the user's stock code accepts it."""

    source: PixelSource
    files: Sequence[OpenedFile]
    mode: str

    def __post_init__(self) -> None:
        self.sizes, self.budget = self.source.sizes, self.source.budget

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        pictures, failures = self.source.read(samples, windows)
        for place in list(failures):
            top, left, height, width = pictures.frames[place, arena.WINDOW].tolist()
            try:
                with explaining((file := self.files[samples][place]).name):
                    window = _with_pillow(file).crop((left, top, left + width, top + height)).convert(self.mode)
                pictures.picture(place)[...] = np.atleast_3d(np.asarray(window))
                del failures[place]
            except UnreadableError as error:
                failures[place] = error
        return pictures, failures

    def take(self, samples: Sequence[int]) -> PixelSource:
        return _AsPillowReads(self.source.take(samples), [self.files[sample] for sample in samples], self.mode)

    def new_ops(self) -> OpList:
        return self.source.new_ops()

    def expect(self, windows: Integers) -> None:
        self.source.expect(windows)

    def info(self, sample: int) -> dict[Any, Any]:
        return self.source.info(sample)

    def depth(self) -> int:
        return self.source.depth()


class _IndexReader(Reader):
    """Reads a palette image's indices."""

    def _open_image(self, name: str, data: bytes) -> Any:
        return MaskFile(name, data, False, None)


class _Key(NamedTuple):
    file: OpenedFile
    size: tuple[int, int] | None  # The width and height that it is known to have.


@dataclass(eq=False)
class _FileProvider:
    """A `Provider` of opened files in one mode, after any ``opening``."""

    reader: Reader
    opening: FixedSteps | None = None

    def open(self, keys: Sequence[_Key], fail: Fail) -> Iterator[Group]:
        table = Table(OpenedFiles([key.file for key in keys]))
        segment = Segment(0, 0, Form(ImageField(len(self.reader.mode))), [], opening=self.opening)
        for pictures, found, _ in self.reader.chunks(table, segment, np.arange(len(keys)), fail):
            places = found.tolist()
            for place, size in zip(places, pictures.images.sizes[:, ::-1].tolist()):
                if keys[place].size not in (None, tuple(size)):  # The kernels would read outside it.
                    raise UnreadableError.of(keys[place].file.name, "gives two sizes. Replace it, or leave it out.")
            if self.opening is None:
                files = [keys[place].file for place in places]
                pictures = pictures._replace(images=_AsPillowReads(pictures.images, files, self.reader.mode))
            yield pictures, places


@dataclass
class LazyFileReader:
    """How `open_image` reads files, for one data set or for none."""

    reader: Reader = field(default_factory=Reader)

    def __post_init__(self) -> None:
        self.providers = {mode: _FileProvider(replace(self.reader, mode=mode)) for mode in ("RGB", "L")}
        self.providers["P"] = _FileProvider(_IndexReader("P", cache=self.reader.cache))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reader,)

    def trace(self, file: OpenedFile, mode: str, size: tuple[int, int]) -> Trace:
        """That of the file, decoded in this mode."""
        recording, palette = current.get(), partial(_palette, file) if mode == "P" else None
        address, sample = (self.providers[mode], _Key(file, size)), recording and recording.sample
        return Trace(Origin(address, len(mode), size, len(file.data), sample, palette), mode, size)


_UNCACHED = LazyFileReader()


def fixed_through_cache(step: Fixed, image: Any) -> PIL.Image.Image | None:
    """The step's result, if there is a cache and the image is a file to which nothing else has been done."""
    recording, trace = current.get(), images.trace_of(image)
    opener: LazyFileReader | None = recording.opener if recording else None
    if not (opener and opener.reader.cache and trace) or trace.ops or trace.mode == "P":
        return None
    plain, key = trace.origin.address
    if plain is not opener.providers[trace.mode]:
        return None
    provider = opener.providers.setdefault(f"{trace.mode} {step.key}", _FileProvider(plain.reader))
    provider.opening, calls = FixedSteps((step,), (f"fixed({step.key})",)), step.calls
    try:
        pictures, _ = next(provider.open([_Key(key.file, None)], raise_it))
    except UnreadableError:  # Pillow may accept it.
        return None
    height, width = pictures.images.sizes[0].tolist()
    origin = replace(trace.origin, address=(provider, _Key(key.file, (width, height))), size=(width, height))
    if step.calls != calls:  # It had no entry. Reading it makes one, and the pixels are kept in case it found no room.
        origin.address = BatchProvider(pictures), 0
        read_whole([origin], raise_it)
    return images.derive(image, Trace(origin, trace.mode, origin.size), repr(step))


def _info(file: OpenedFile, mode: str) -> dict[Any, Any]:
    """That of the decoded file in this mode."""
    with explaining(file.name):
        image = _with_pillow(file)
        if has_late_metadata(file.data):
            image.load()
        return (image.convert(mode) if "transparency" in image.info else image).info


def _palette(file: OpenedFile) -> Any:
    with explaining(file.name):
        return _with_pillow(file).palette


@dataclass
class _Opened:
    file: OpenedFile
    opener: LazyFileReader
    loaded: bool = False  # Whether Pillow would have decoded it by now.
    inspected: PIL.Image.Image | None = None  # Pillow's object, once its ``info`` has been handed out.


def _opened(image: Any) -> _Opened | None:
    return image.__dict__.get("_lazy_file")  # type: ignore[no-any-return]


def _as_pillow_has_it(opened: _Opened, loaded: bool = False) -> PIL.Image.Image:
    real = opened.inspected or _with_pillow(opened.file)
    if loaded:
        with becoming_real if opened.inspected else contextlib.nullcontext():  # Other threads may have that one too.
            real.load()
    return real


def _hand_over(image: Any, call: str) -> None:
    """Turn a lazy file into Pillow's own object, which has decoded nothing unless stock code would have."""
    if opened := _opened(image):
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
        return images.lazy_image(opened.opener.trace(opened.file, mode, self.size), partial(_info, opened.file, mode))

    @staticmethod
    def real_of(image: Any, trace: Trace, pixels: Bytes) -> PIL.Image.Image:
        if (opened := _opened(image)) is None:  # Another thread has been faster.
            return image  # type: ignore[no-any-return]
        if trace.mode == "P" or has_late_metadata(opened.file.data):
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
    Under `fuse_dataset` they run for a whole batch at once. The file has been read and closed on return. A file that
    is unusual or may be damaged gives Pillow's own object, so errors come where Pillow raises them.
    """
    recording = current.get()
    opener: LazyFileReader = (recording and recording.opener) or _UNCACHED
    file = open_file(source)
    if recording:
        recording.last_opened = file.name or "bytes"
    header = read_header(file.data) if mode == "r" and image_objects.can_be_lazy() else None
    if header is None or not (formats is None or (isinstance(formats, list | tuple) and header.format in formats)):
        note_forced("a file that is no ordinary JPEG or PNG")
        return _with_pillow(file, mode, formats)
    if not opener.reader.cache and is_left_to_pillow(header.size):
        if recording:
            recording.forced += 1  # Or its successors would be tried again.
        return _with_pillow(file)
    trace = opener.trace(file, header.mode, header.size)
    image = images.lazy_image(trace, partial(_info, file, header.mode), _LAZY_FILES[header.format], may_stay=True)
    image.__dict__["_lazy_file"] = _Opened(file, opener)
    return image
