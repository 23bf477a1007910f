"""Image files to pixels. Pillow decides what a file means; faster decoders take the cases where they agree."""

import contextlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextvars import Context
from typing import Any, Literal

import numpy as np
import PIL.Image
import PIL.ImageFile
import simplejpeg
from numpy.typing import NDArray
from PIL.TiffImagePlugin import BITSPERSAMPLE, IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from ..errors import UnreadableError, blame
from . import jpeg, png
from .orientation import apply_orientation, may_hold_orientation, orientation_of, oriented_size

Pixels = NDArray[np.uint8]  # Height × width × channels.

_DARK = 4096  # 16-bit levels that all lie below this come from a sensor of 8 to 12 bits.
_JPEG = "JPEG", "MPO"
_FEWEST_PIXELS = 160 * 160  # For a smaller JPEG, making our decoder's tables costs more than they save.


def open_bytes(data: bytes, mode: Literal["r"] = "r", formats: Any = None) -> PIL.Image.Image:
    """Pillow's own object for a file, even while a batch is made, when ``Image.open`` may give a lazy one."""
    return Context().run(PIL.Image.open, io.BytesIO(data), mode, formats)


@contextlib.contextmanager
def explaining(path: str) -> Iterator[None]:
    """Turn whatever decoding ``path`` raises into an `UnreadableError`."""
    try:
        yield
    except PIL.Image.DecompressionBombError as error:
        raise UnreadableError.of(
            path, f"is too large: {error} If it is sound, raise PIL.Image.MAX_IMAGE_PIXELS."
        ) from error
    except PIL.UnidentifiedImageError as error:
        problem = "is not an image in a format that Pillow reads. Replace it, or leave it out."
        raise UnreadableError.of(path, problem) from error
    except Exception as error:  # Pillow's plugins answer damaged data with errors of many types.
        raise blame(path, error)  # noqa: B904  It has its cause.


class PictureFile(ABC):
    """An encoded picture whose header has been read. ``exif`` says whether to apply its orientation.

    Raises:
        UnreadableError: It is empty, is no picture, or claims more pixels than Pillow allows.
    """

    size: tuple[int, int]  # The height and width that `decode` gives.
    depth: int  # The most bytes that a decoded pixel takes.
    format: str | None
    orientation = 1  # The EXIF orientation that `decode` applies to the decoder's output.
    decoder_orientation = 1  # The one that the decoder has already applied: Pillow always turns a TIFF.
    shrinkable = False
    ordinary_jpeg: jpeg.Header | None = None  # Set if our own decoder is to try it.

    def __init__(self, path: str, data: bytes, exif: bool) -> None:
        self.path, self.data = path, data
        if not data:
            raise UnreadableError.of(path, "is empty. Replace it, or leave it out.")
        self._read_header(exif)
        self.size = oriented_size(self._stored_size, self.orientation)

    @property
    def total_orientation(self) -> int:
        """The EXIF orientation by which the result of `decode` differs from the pixels in the file."""
        return max(self.orientation, self.decoder_orientation)

    @property
    def revision(self) -> int:
        """0, or 1 for the kinds of file that are no longer read as when the cache got its format version.

        It is part of an entry's key, so only the entries of those kinds are made again.
        """
        if self.format != "PNG":
            return 0
        before, after = png.other_chunks(self.data)
        return int(b"tEXtexif\0" in before + after or (may_hold_orientation(before) and may_hold_orientation(after)))

    def _read_header(self, exif: bool) -> None:
        header = png.read_header(self.data)
        if header and header.bare and not (exif and self._may_be_turned_png()):  # Opening costs more than a small one.
            self.format, self.stored_mode, self._stored_size = "PNG", header.mode, header.size
            return
        with explaining(self.path), self._open() as image:
            self.format, self.stored_mode, self._stored_size = image.format, image.mode, (image.height, image.width)
            if isinstance(image, TiffImageFile):
                # Until it is loaded, Pillow's own size overlooks an orientation in XMP.
                self.decoder_orientation, tags = orientation_of(image), image.tag_v2
                self._stored_size = oriented_size((tags[IMAGELENGTH], tags[IMAGEWIDTH]), self.decoder_orientation)
            elif exif and (self.format != "PNG" or self._may_be_turned_png()):
                self._read_late_orientation(image)
                self.orientation = orientation_of(image)

    def _may_be_turned_png(self) -> bool:
        """A quick search of the chunks. Asked for a PNG's EXIF, Pillow may decode all its pixels."""
        return any(map(may_hold_orientation, png.other_chunks(self.data)))

    def _read_late_orientation(self, image: PIL.Image.Image) -> None:
        """Complete ``image.info``. Pillow sees the chunks behind a PNG's pixels only when it decodes them."""
        if self.format == "PNG" and may_hold_orientation(png.other_chunks(self.data)[1]):
            image.load()

    def decoder(self, shrink: int) -> str:
        """Which decoder takes the file: "PNG", "JPEG" or "libraries". For a JPEG, that goes by its header."""
        if self.format == "PNG" and self._write_png(0, 0, np.empty((1, 1, self.depth), np.uint8)):
            return "PNG"
        return "JPEG" if self.ordinary_jpeg and self.ordinary_jpeg.can_shrink(shrink) else "libraries"

    @abstractmethod
    def decode(self, shrink: int = 1) -> Pixels:
        """The whole picture, which may be read-only. Raises `UnreadableError` if the file is damaged or refused."""

    def write_window(self, top: int, left: int, out: Pixels) -> bool:
        """Fill ``out`` with a part of what `decode` gives. False if that takes decoding the whole."""
        return self.format == "PNG" and self.orientation == 1 and self._write_png(top, left, out)

    @abstractmethod
    def _write_png(self, top: int, left: int, out: Pixels) -> bool:
        """Fill ``out`` with a window of the PNG as it is stored. False if our decoder declines the file."""

    @abstractmethod
    def info(self) -> dict[Any, Any]:
        """The metadata for the ``info`` of a PIL image of this picture."""

    def _open(self) -> PIL.Image.Image:
        return open_bytes(self.data)

    def _open_for_pixels(self) -> PIL.Image.Image:
        """Open it, after checking a PNG's checksums. Pillow skips them, and would accept a file that ends in zeros."""
        if self.format == "PNG" and not PIL.ImageFile.LOAD_TRUNCATED_IMAGES:
            with self._open() as image, contextlib.suppress(OSError):  # Decoding tells whether a cut cost pixels.
                image.verify()
        return self._open()

    def _upright(self, pixels: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
        if pixels.shape[:2] != size:
            raise UnreadableError.of(self.path, "has another size than its header gave. Was it being written?")
        return apply_orientation(pixels, self.orientation)


class ImageFile(PictureFile):
    """A picture that is decoded to ``mode``, "RGB" or "L". ``own_decoder=False`` leaves every JPEG to libraries."""

    def __init__(self, path: str, data: bytes, mode: str, exif: bool, own_decoder: bool = True) -> None:
        self._own_decoder = own_decoder
        super().__init__(path, data, exif)
        self.mode, self.depth = mode, len(mode)
        self.shrinkable = self.format in _JPEG and self.stored_mode in ("RGB", "L")

    def _read_header(self, exif: bool) -> None:
        header = jpeg.read_header(self.data) if self._own_decoder else None
        if header is None or header.has_metadata:
            super()._read_header(exif)
        else:
            self.format, self.stored_mode = "JPEG", "RGB" if header.components == 3 else "L"
            self._stored_size = header.height, header.width
        if header and header.height * header.width >= _FEWEST_PIXELS:
            self.ordinary_jpeg = header

    @property
    def revision(self) -> int:
        return super().revision or int(self.stored_mode[0] == "I")

    def info(self) -> dict[Any, Any]:
        if self.total_orientation > 1:  # Or a later exif_transpose would turn the image again.
            return {}
        with explaining(self.path), self._open() as image:
            self._read_late_orientation(image)
            if "transparency" not in image.info or image.mode == self.mode:
                return image.info
            # Converting puts a transparent colour in the new mode's terms, and drops a palette's table of alphas.
            pixel = PIL.Image.new(image.mode, (1, 1))
            if image.palette:
                pixel.putpalette(image.palette)
            pixel.info = dict(image.info)
            if isinstance(image.info["transparency"], bytes) or image.mode[0] == "I":
                del pixel.info["transparency"]
            return pixel.convert(self.mode).info

    def decode(self, shrink: int = 1) -> Pixels:
        """The upright image in ``mode``. A ``shrinkable`` one can be reduced by 2, 4 or 8, rounding up."""
        size = -(-self._stored_size[0] // shrink), -(-self._stored_size[1] // shrink)
        pixels = None
        with explaining(self.path):
            if self.format in _JPEG:
                pixels = self._decode_jpeg(*size, shrunk=shrink > 1)
            elif self.format == "PNG" and self._write_png(0, 0, whole := np.empty((*size, self.depth), np.uint8)):
                pixels = whole
            if pixels is None or pixels.shape[:2] != size:
                pixels = self._decode_with_pillow(shrink)
            return self._upright(pixels, size)

    def _write_png(self, top: int, left: int, out: Pixels) -> bool:
        if self.stored_mode == self.mode:
            return png.read_window(self.data, self._stored_size, top, left, out)
        samples = np.empty((*out.shape[:2], PIL.Image.getmodebands(self.stored_mode)), np.uint8)
        if not png.read_window(self.data, self._stored_size, top, left, samples):
            return False
        window = PIL.Image.frombuffer(self.stored_mode, out.shape[1::-1], samples, "raw", self.stored_mode, 0, 1)
        if self.stored_mode == "P":
            with self._open() as image:
                if not image.palette:
                    return False
                window.putpalette(image.palette)
        out[...] = np.asarray(window.convert(self.mode)).reshape(out.shape)
        return True

    def _decode_jpeg(self, height: int, width: int, shrunk: bool) -> Pixels | None:
        """Decode with simplejpeg. None if Pillow must, which reads more damaged files."""
        mode = self.stored_mode if self.stored_mode in (self.mode, "CMYK") else "RGB"
        try:
            pixels: Pixels = simplejpeg.decode_jpeg(
                self.data,
                "GRAY" if mode == "L" else mode,
                buffer=np.empty(height * width * len(mode), np.uint8),
                **({"min_height": height, "min_width": width} if shrunk else {}),
            )
        except ValueError as error:
            # Where an end marker or zeros follow the cut, Pillow would make up the rest without a word.
            cut = "premature end" in str(error).lower()
            if cut and not (PIL.ImageFile.LOAD_TRUNCATED_IMAGES or self._lacks_only_its_end_marker()):
                raise UnreadableError.of(
                    self.path,
                    "is truncated or damaged. Replace it, or set PIL.ImageFile.LOAD_TRUNCATED_IMAGES to accept it.",
                ) from error
            return None
        if mode == self.mode:
            return pixels
        stored = "CMYK;I" if mode == "CMYK" else mode  # Pillow takes the inks to be inverted, as Adobe writes them.
        return np.asarray(PIL.Image.frombytes(mode, pixels.shape[1::-1], pixels, "raw", stored).convert(self.mode))

    def _lacks_only_its_end_marker(self) -> bool:
        """Whether all the pixels are there without the padding that ends the file."""
        content = self.data.rstrip(self.data[-1:])
        try:  # In the pixel data, a zero after 0xFF is no padding.
            simplejpeg.decode_jpeg(content + b"\0" * content.endswith(b"\xff") + b"\xff\xd9", min_height=1, min_width=1)
        except ValueError:
            return False
        return not self.data.endswith(b"\xff\xd9")

    def _decode_with_pillow(self, shrink: int) -> Pixels:
        with self._open_for_pixels() as image:
            if shrink > 1:
                image.draft(None, (image.width // shrink, image.height // shrink))
            if image.mode[0] in "IF":
                image = self._eight_bit(image)
            elif image.mode == "P":  # Spares Pillow's advice on transparency, which is dropped in any case.
                image.info.pop("transparency", None)
            return np.asarray(image if image.mode == self.mode else image.convert(self.mode))

    def _eight_bit(self, image: PIL.Image.Image) -> PIL.Image.Image:
        """Scale 16-bit grey to 8 bits, where Pillow would clip it to white. Refuse levels of an unknown range."""
        values = np.asarray(image)
        if image.mode.startswith("I;16") or (image.mode == "I" and self.format in ("PNG", "PPM")):
            if 0 < values.max() < _DARK:
                raise UnreadableError.of(
                    self.path,
                    f"is 16-bit, but its brightest level is {values.max()}, so it would be nearly black once 65535 is "
                    "scaled to 255. Stretch the levels to 16 bits or save them as 8, or scale them in a loader= of "
                    "ImageFolder.",
                )
            return PIL.Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
        low, high = values.min(), values.max()
        if not (low >= 0 and high <= 255) or (image.mode == "F" and 0 < high <= 1):
            kind = "signed 16-bit" if getattr(image, "tag_v2", {}).get(BITSPERSAMPLE) == (16,) else "32-bit"
            raise UnreadableError.of(
                self.path,
                f"holds {kind} values from {low} to {high}, and doesn't say which values are black and white. "
                "Map them to unsigned levels of 8 or 16 bits, and save those.",
            )
        return image
