"""``open_image``: a file as a pending image, which is read as any data set's files are."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import PIL.Image

from ...decoding.glance import glance, has_late_metadata
from ...decoding.images import explaining
from ...decoding.masks import MaskFile
from ...errors import UnreadableError
from ...kernels.parameters import Bytes
from ...planning.form import Form, ImageField
from ...planning.plan import Opening, Segment
from ...reading.reader import Reader
from ...sources.opened import Openable, OpenedFile, OpenedFiles, open_file
from ...sources.table import Table
from ...transforms.fixed import Fixed
from .deferral import current, is_left_to_pillow, note_forcing
from .images import PendingImage, forcing, pending
from .pictures import Chunk, Fail, Origin, Picture, in_memory, raise_it


class _IndexReader(Reader):
    """A palette image's indices."""

    def _open_image(self, name: str, data: bytes) -> Any:
        return MaskFile(name, data, False, None)


@dataclass(eq=False)
class _FileShelf:
    """Its items are a file and the size that it is known to have."""

    reader: Reader
    opening: Opening | None = None

    def chunks(self, items: Sequence[tuple[OpenedFile, Any]], fail: Fail) -> Iterator[tuple[Chunk, list[int]]]:
        table = Table(OpenedFiles([file for file, _ in items]))
        segment = Segment(0, 0, Form(ImageField(len(self.reader.mode))), [], opening=self.opening)
        for pictures, found in self.reader.chunks(table, segment, np.arange(len(items)), fail):  # type: ignore[arg-type]
            places = found.tolist()
            for place, size in zip(places, pictures.images.sizes[:, ::-1].tolist()):
                if items[place][1] not in (None, tuple(size)):
                    raise UnreadableError.of(items[place][0].name, "gives two sizes. Replace it, or leave it out.")
            yield Chunk(pictures.images), places


@dataclass
class Opener:
    """How files are read, for one data set or for none."""

    reader: Reader = field(default_factory=Reader)

    def __post_init__(self) -> None:
        self.shelves = {mode: _FileShelf(replace(self.reader, mode=mode)) for mode in ("RGB", "L")}
        self.shelves["P"] = _FileShelf(_IndexReader("P", cache=self.reader.cache))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reader,)

    def fixed(self, step: Fixed, image: Any) -> Any:
        """The step's result through the cache, if the image is a file to which nothing else has been done."""
        picture = image._picture if isinstance(image, PendingImage) and self.reader.cache else None
        if picture is None or picture.calls or picture.mode == "P":
            return None
        if picture.origin.shelf is not (plain := self.shelves[picture.mode]):
            return None
        opening = Opening((step,), (f"fixed({step.key})",))
        shelf = self.shelves.setdefault(f"{picture.mode} {step.key}", _FileShelf(plain.reader))
        shelf.opening, (file, _), calls = opening, picture.origin.item, step.calls
        chunk, _ = next(shelf.chunks([(file, None)], raise_it))
        if step.calls != calls:  # It had no entry. Reading it makes one.
            return image.derive(in_memory(chunk.render(raise_it).picture(0), picture.mode), repr(step))
        height, width = chunk.layer.sizes[0].tolist()
        origin = replace(picture.origin, shelf=shelf, item=(file, (width, height)), size=(width, height))
        return image.derive(Picture(origin, picture.mode, origin.size), repr(step))


_UNCACHED = Opener()


def _with_pillow(file: OpenedFile) -> PIL.Image.Image:
    if not isinstance(data := file.read(), bytes):
        raise data
    try:
        image = PIL.Image.open(io.BytesIO(data))
    except PIL.UnidentifiedImageError:
        raise PIL.UnidentifiedImageError(f"cannot identify image file {file.name or '<bytes>'!r}") from None
    image.filename = file.name
    return image


def _info(file: OpenedFile, mode: str) -> dict[Any, Any]:
    """That of the decoded file in this mode."""
    with explaining(file.name):
        image: Any = _with_pillow(file)
        if has_late_metadata(image.fp.getvalue()):
            image.load()
        info: dict[Any, Any] = (image.convert(mode) if "transparency" in image.info else image).info
        return info


def _palette(file: OpenedFile) -> Any:
    with explaining(file.name):
        return _with_pillow(file).palette


class PendingFile(PendingImage):
    """The file as it was opened. It turns into Pillow's own object, with or without pixels."""

    _file: OpenedFile
    _opener: Opener
    _used = False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "info":  # Asking for it, or for the two below, leaves the image pending.
            vars(self)[name] = self._unloaded.info
        elif name == "_im":
            self.force("im")
        else:
            self.hand_over(name)
        return getattr(self, name)

    _unloaded = cached_property(lambda self: _with_pillow(self._file))
    format = property(lambda self: self._unloaded.format)
    filename = property(lambda self: self._file.name)

    def __setattr__(self, name: str, value: Any) -> None:
        self.hand_over(name)
        setattr(self, name, value)

    def hand_over(self, why: str = "") -> None:
        note_forcing(f"Image.{why}")
        real, used = self._unloaded, self._used
        object.__setattr__(self, "__class__", type(real))
        vars(self).clear()
        vars(self).update(vars(real))
        if used and why in ("draft", "thumbnail"):  # Pillow would have loaded it, and then decodes at full size.
            self.load()

    def derive(self, picture: Picture, name: str) -> PendingImage:
        vars(self)["_used"] = True
        return super().derive(picture, name)

    def force(self, why: str) -> None:
        if self.mode in ("RGB", "L"):
            super().force(why)
        else:
            self.hand_over(why)
            self.load()

    def fill(self, pixels: Bytes) -> None:
        image: Any = self
        self.hand_over("load")
        if has_late_metadata(image.fp.getvalue()) or (hasattr(image, "n_frames") and image.n_frames > 1):
            image.load()
        else:
            image.im, image.tile = PIL.Image.frombytes(image.mode, image.size, pixels.data).im, []

    def settle(self) -> None:
        self.hand_over()

    def close(self) -> None:
        self.hand_over("close")
        self.close()

    def convert(self, mode: str | None = None, *arguments: Any, **keywords: Any) -> PIL.Image.Image:
        if mode == self.mode or arguments or keywords or mode not in ("RGB", "L") or "info" in vars(self):
            return super().convert(mode, *arguments, **keywords)
        picture, vars(self)["_used"] = _picture(self._file, self._opener, mode, self.size), True
        return pending(picture, picture.origin.describe)


for _name in "draft", "thumbnail", "verify", "seek", "tell", "getexif", "getxmp":
    setattr(PendingFile, _name, forcing(_name, "hand_over"))


def _picture(file: OpenedFile, opener: Opener, mode: str, size: tuple[int, int]) -> Picture:
    deferral, describe = current.get(), partial(_info, file, mode)
    palette, sample = partial(_palette, file) if mode == "P" else None, deferral and deferral.sample
    return Picture(Origin(opener.shelves[mode], (file, size), len(mode), size, describe, palette, sample), mode, size)


def open_image(source: Openable) -> PIL.Image.Image:
    """``PIL.Image.open`` for a path, URL, bytes or binary file, except that work is put off until pixels are needed.

    Crops, resizes, flips and the like are recorded, and then only the part of the file that they need is decoded.
    Under `fuse_dataset` they run for a whole batch at once. The file is closed on return.
    """
    deferral = current.get()
    opener: Opener = (deferral and deferral.opener) or _UNCACHED
    file = open_file(source, whole=opener.reader.cache is None)
    seen = glance(file.head, file.tail)
    if seen is None and file.status and isinstance(data := file.read(), bytes):  # It may have much metadata.
        seen = glance(data, data)
    if deferral:
        deferral.opened += 1
    if seen is None:
        note_forcing("a file that is no ordinary JPEG or PNG")
        return _with_pillow(file)
    if not opener.reader.cache and is_left_to_pillow(seen.size):
        if deferral:
            deferral.forced += 1  # Or its successors would be tried again.
        return _with_pillow(file)
    picture = _picture(file, opener, *seen)
    image = pending(picture, picture.origin.describe, PendingFile)
    vars(image).update(_file=file, _opener=opener)
    return image
