"""The pixels of files that users' code has opened, read as any data set's files are."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import PIL.Image

from ..decoding.headers import Header, has_late_metadata, is_modest, read_header
from ..decoding.images import explaining, open_bytes
from ..decoding.masks import MaskFile
from ..decoding.windows import Failures
from ..engine.source import PixelSource
from ..errors import UnreadableError
from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Integers
from ..lazy import images
from ..lazy.recording import current, is_left_to_pillow, is_small
from ..lazy.trace import BatchProvider, Fail, Group, Origin, Trace, raise_it, read_whole
from ..ops.form import Form, ImageField
from ..ops.op import OpList
from ..planning.plan import FixedSteps, Segment
from ..planning.rule import Fused, Headroom
from ..sources.opened import Openable, OpenedFile, OpenedFiles, open_file
from ..sources.table import Table
from ..transforms.fixed import Fixed
from .reader import Reader

_MODES = "RGB", "L", "P"


def _header_of_beginning(data: bytes) -> Header | None:
    """None unless all the header is in it, and is that of an ordinary file."""
    try:
        with open_bytes(data, formats=("JPEG", "PNG")) as image:
            ordinary = (
                image.format in ("JPEG", "PNG") and image.mode in _MODES and not getattr(image, "is_animated", False)
            )
            return Header(str(image.format), image.mode, image.size) if ordinary and is_modest(*image.size) else None
    except OSError:
        return None


def with_pillow(file: OpenedFile, mode: Literal["r"] = "r", formats: Any = None) -> PIL.Image.Image:
    """Pillow's own object for the file, not yet loaded."""
    file.complete()
    try:
        image = open_bytes(file.data, mode, formats)
    except PIL.UnidentifiedImageError:
        raise PIL.UnidentifiedImageError(f"cannot identify image file {file.name or '<bytes>'!r}") from None
    vars(image)["filename"] = file.filename
    return image


def decoded_by_pillow(file: OpenedFile, mode: str, shrink: int) -> PIL.Image.Image:
    """The file's picture in this mode, after a ``draft`` that shrinks it by this factor."""
    image = with_pillow(file)
    if shrink > 1:
        image.draft(None, (image.width // shrink, image.height // shrink))
    return image if image.mode == mode else image.convert(mode)


@dataclass
class _AsPillowReads:
    """A `PixelSource` that asks Pillow where our data sets would refuse a file: the user's stock code accepts it."""

    source: PixelSource
    files: Sequence[OpenedFile]
    mode: str
    shrink: int

    def __post_init__(self) -> None:
        self.sizes, self.budget = self.source.sizes, self.source.budget

    def read(self, samples: slice, windows: Integers) -> tuple[Arena, Failures]:
        pictures, failures = self.source.read(samples, windows)
        for place in list(failures):
            top, left, height, width = pictures.frames[place, arena.WINDOW].tolist()
            try:
                with explaining((file := self.files[samples][place]).name):
                    window = decoded_by_pillow(file, self.mode, self.shrink).crop(
                        (left, top, left + width, top + height)
                    )
                pictures.picture(place)[...] = np.atleast_3d(np.asarray(window))
                del failures[place]
            except UnreadableError as error:
                failures[place] = error
        return pictures, failures

    def take(self, samples: Sequence[int]) -> PixelSource:
        return replace(self, source=self.source.take(samples), files=[self.files[sample] for sample in samples])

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
    """A `Provider` of opened files in one mode, shrunk by the decoder or after any ``opening``."""

    reader: Reader
    opening: FixedSteps | None = None
    shrink: int = 1

    @property
    def _segment(self) -> Segment:
        form = Form(ImageField(len(self.reader.mode)))
        headroom = Headroom(lambda sizes: np.full(len(sizes), 2.0 * self.shrink), f"a shrink of {self.shrink}")
        return Segment(0, 0, form, [(0, Fused(form, headroom=headroom))] * (self.shrink > 1), opening=self.opening)

    def has_cached(self, file: OpenedFile) -> bool:
        cache = self.reader.decoded_cache(self._segment)
        return cache is not None and all(cache.find([file.name], [file.identity()], [0]))

    def open(self, keys: Sequence[_Key], fail: Fail) -> Iterator[Group]:
        table = Table(OpenedFiles([key.file for key in keys]))
        for pictures, found, _ in self.reader.chunks(table, self._segment, np.arange(len(keys)), fail):
            places = found.tolist()
            for place, size in zip(places, pictures.images.sizes[:, ::-1].tolist()):
                if keys[place].size not in (None, tuple(size)):  # The kernels would read outside it.
                    raise UnreadableError.of(keys[place].file.name, "gives two sizes. Replace it, or leave it out.")
            if self.opening is None:
                files = [keys[place].file for place in places]
                pictures = pictures._replace(
                    images=_AsPillowReads(pictures.images, files, self.reader.mode, self.shrink)
                )
            yield pictures, places


@functools.cache
def _keep_freed_memory() -> None:
    """A batch's files are freed together, and glibc would give that memory back, only to fault it in again.

    It keeps up to twice the largest block that the process has freed, counting blocks of up to 32 MB.
    """
    np.empty(30 << 20, np.uint8)


@dataclass
class LazyFileReader:
    """How the files that users' code opens are read: for one data set, for the switch, or outside a batch."""

    reader: Reader = field(default_factory=Reader)

    def __post_init__(self) -> None:
        self.providers = {mode: _FileProvider(replace(self.reader, mode=mode)) for mode in ("RGB", "L")}
        _keep_freed_memory()
        self.providers["P"] = _FileProvider(_IndexReader("P", cache=self.reader.cache))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reader,)

    def open(self, source: Openable) -> tuple[OpenedFile, Header | None]:
        """The file and, if Pillow is sure to load it, its header.

        Most of a large file is left unread if the cache has its pixels, which also shows that it is sound.
        """
        header = None

        def is_cached(beginning: OpenedFile) -> bool:
            nonlocal header
            if any(self.providers[mode].has_cached(beginning) for mode in _MODES):
                header = _header_of_beginning(beginning.data)
            return header is not None

        file = open_file(source, is_cached if self.reader.cache else None)
        return file, header or read_header(file.data)

    def trace(self, file: OpenedFile, mode: str, *, size: tuple[int, int], shrink: int = 1) -> Trace:
        """That of the file, decoded in this mode. ``size`` is what the decoder gives after it has shrunk it."""
        recording, provider = current.get(), self.providers[mode]
        if shrink > 1:
            shrinking = _FileProvider(replace(provider.reader, draft=True), shrink=shrink)
            provider = self.providers.setdefault(f"{mode} by {shrink}", shrinking)
        origin = Origin((provider, _Key(file, size)), len(mode), size, len(file.data), recording and recording.sample)
        origin.name, origin.palette = file.name, functools.partial(_palette, file) if mode == "P" else None
        origin.by_stock_code = functools.partial(decoded_by_pillow, file, mode, shrink)
        origin.decoded_as = functools.partial(self.trace, file, size=size, shrink=shrink)
        return Trace(origin, mode, size)

    def first_trace(self, file: OpenedFile, header: Header | None, mode: str | None = None) -> Trace | None:
        """That of a file which has just been opened, unless the library is quicker or has to judge it."""
        recording = current.get()
        if recording:
            recording.last_opened = file.name or "bytes"
        if header is None:
            return None
        if not self.reader.cache and is_left_to_pillow(header.size):
            if recording:
                recording.forced += 1  # Or its successors would be tried again.
            return None
        if recording:
            recording.has_large_pictures |= not is_small(header.size)
        if recording and recording.report:
            recording.report.pictures += 1
        return self.trace(file, mode or header.mode, size=header.size)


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
    origin.by_stock_code = origin.decoded_as = None
    if step.calls != calls:  # It had no entry. Reading it makes one, and the pixels are kept in case it found no room.
        origin.address = BatchProvider(pictures), 0
        read_whole([origin], raise_it)
    return images.derive(image, Trace(origin, trace.mode, origin.size), repr(step))


@dataclass(slots=True)
class FileInfo:
    """Finds the ``info`` of the decoded file in this mode."""

    file: OpenedFile
    mode: str

    @property
    def is_of_a_jpeg(self) -> bool:
        return self.file.data.startswith(b"\xff\xd8")

    def __call__(self) -> dict[Any, Any]:
        with explaining(self.file.name):
            image = with_pillow(self.file)
            if has_late_metadata(self.file.data):
                image.load()
            return (image.convert(self.mode) if "transparency" in image.info else image).info


def _palette(file: OpenedFile) -> Any:
    with explaining(file.name):
        return with_pillow(file).palette
