"""Image files to pixels. Pillow decides what a file means; faster decoders take the cases where they agree."""

import contextlib
import io
import os
import zlib
from collections.abc import Iterator
from typing import Any, Self

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageFile
import simplejpeg
from numpy.typing import NDArray
from PIL.Image import Transpose

Pixels = NDArray[np.uint8]  # Height × width × channels.

_READ_AT_ONCE = 1 << 20  # A larger file isn't held in memory while the rest of its batch is opened.
_JPEG = "JPEG", "MPO"
_ORIENTATION = 0x0112
_PNG_EXIF_MARKS = b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp"
_TRANSPOSITIONS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}


class UnreadableError(OSError, ValueError):
    """A sample's file can't be used. The message names the file, the cause and the remedy."""

    path = ""

    @classmethod
    def of(cls, path: str, problem: str) -> Self:
        # Not the constructor: DataLoader rebuilds a worker's error from its message alone.
        error = cls(f"{path} {problem}")
        error.path = path
        return error


class MissingError(UnreadableError, FileNotFoundError):
    pass


@contextlib.contextmanager
def explaining(path: str) -> Iterator[None]:
    """Turn whatever reading ``path`` raises into an `UnreadableError`."""
    try:
        yield
    except (UnreadableError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise MissingError.of(path, "does not exist. Restore it, or correct its path or the root.") from error
    except PIL.Image.DecompressionBombError as error:
        raise UnreadableError.of(
            path, f"is too large: {error} If it is sound, raise PIL.Image.MAX_IMAGE_PIXELS."
        ) from error
    except PIL.UnidentifiedImageError as error:
        cause = "is not an image in a format that Pillow reads" if os.path.getsize(path) else "is empty"
        raise UnreadableError.of(path, f"{cause}. Replace it, or leave it out.") from error
    except Exception as error:  # Pillow's plugins answer damaged data with errors of many types.
        raise UnreadableError.of(path, f"can't be read: {error}. Replace it, or leave it out.") from error


class PictureFile:
    """A file whose header has been read. Pillow refuses a header that claims too many pixels."""

    def __init__(self, path: str, exif: bool) -> None:
        self.path = path
        with explaining(path):
            with open(path, "rb", buffering=0) as file:
                self._data = file.readall() if os.fstat(file.fileno()).st_size <= _READ_AT_ONCE else None
            with self._open() as image:
                self.format, self.stored_mode, self.info = image.format, image.mode, dict(image.info)
                self._stored_size = image.height, image.width
                self.orientation = self._find_orientation(image) if exif else 1
        self.size = self._stored_size[::-1] if self.orientation > 4 else self._stored_size
        if self.orientation > 1:  # Or a later exif_transpose would turn the image again.
            self.info = {}

    def _open(self) -> PIL.Image.Image:
        return PIL.Image.open(self.path if self._data is None else io.BytesIO(self._data))

    def _open_for_pixels(self) -> PIL.Image.Image:
        """Pillow skips a PNG's checksums, and can make a whole picture of a download that ends in zeros."""
        if self.format == "PNG" and not PIL.ImageFile.LOAD_TRUNCATED_IMAGES:
            with self._open() as image, contextlib.suppress(OSError):  # Decoding tells whether a cut cost pixels.
                image.verify()
        return self._open()

    def _bytes(self) -> bytes:
        if self._data is not None:
            return self._data
        with open(self.path, "rb", buffering=0) as file:
            return file.readall()

    def _find_orientation(self, image: PIL.Image.Image) -> int:
        if self.format == "TIFF":  # Pillow turns these itself.
            return 1
        if self.format == "PNG" and not any(map(self._bytes().__contains__, _PNG_EXIF_MARKS)):
            return 1  # Pillow would decode the whole file to look behind the pixels.
        try:
            orientation = image.getexif().get(_ORIENTATION)
            return int(orientation) if orientation in _TRANSPOSITIONS else 1
        except Exception:  # Viewers show a photograph whose metadata is damaged, as it is stored.
            return 1

    def _decode_plain_png(self, channels: int) -> Pixels | None:
        """The pixels of an opaque 8-bit PNG in the mode that it is stored in, faster than Pillow gives them."""
        if self.format != "PNG" or "transparency" in self.info or "default_image" in self.info:
            return None
        data, pixels = self._bytes(), np.empty((*self._stored_size, channels), np.uint8)
        if data[24] != 8 or not data.endswith(b"IEND" + zlib.crc32(b"IEND").to_bytes(4, "big")):
            return None
        with contextlib.suppress(imagecodecs.SpngError, ValueError):
            imagecodecs.spng_decode(data, out=pixels[:, :, 0] if channels == 1 else pixels)
            return pixels
        return None

    def _upright(self, pixels: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
        if pixels.shape[:2] != size:
            raise UnreadableError.of(self.path, "has another size than its header gave. Was it being written?")
        if self.orientation > 1:
            stored = PIL.Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)
            pixels = np.asarray(stored.transpose(_TRANSPOSITIONS[self.orientation]))
        return np.atleast_3d(pixels)


class ImageFile(PictureFile):
    def __init__(self, path: str, mode: str, exif: bool) -> None:
        super().__init__(path, exif)
        self.mode = mode
        self.shrinkable = self.format in _JPEG and self.stored_mode in ("RGB", "L")

    def decode(self, shrink: int = 1) -> Pixels:
        """The upright image in ``mode``. A ``shrinkable`` one can be reduced by 2, 4 or 8, rounding up."""
        size = -(-self._stored_size[0] // shrink), -(-self._stored_size[1] // shrink)
        pixels = None
        with explaining(self.path):
            if self.format in _JPEG:
                pixels = self._decode_jpeg(*size, shrunk=shrink > 1)
            elif self.stored_mode == self.mode:
                pixels = self._decode_plain_png(len(self.mode))
            if pixels is None or pixels.shape[:2] != size:
                pixels = self._decode_with_pillow(shrink)
            return self._upright(pixels, size)

    def _decode_jpeg(self, height: int, width: int, shrunk: bool) -> Pixels | None:
        """None where Pillow must decode: it converts CMYK differently, and reads some files that this refuses."""
        grey = self.mode == self.stored_mode == "L"
        try:
            pixels: Pixels = simplejpeg.decode_jpeg(
                self._bytes(),
                "GRAY" if grey else "RGB",
                buffer=np.empty(height * width * (1 if grey else 3), np.uint8),
                **({"min_height": height, "min_width": width} if shrunk else {}),
            )
        except ValueError as error:
            # Where an end marker or zeros follow the cut, Pillow would make up the rest without a word.
            if "premature end" in str(error).lower() and not PIL.ImageFile.LOAD_TRUNCATED_IMAGES:
                raise UnreadableError.of(
                    self.path,
                    "is truncated or damaged. Replace it, or set PIL.ImageFile.LOAD_TRUNCATED_IMAGES to accept it.",
                ) from error
            return None
        if self.stored_mode == "CMYK":
            return None
        return pixels if grey or self.mode == "RGB" else np.asarray(PIL.Image.fromarray(pixels).convert("L"))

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
        """Pillow clips deep grey at 255, which makes most of a 16-bit image white."""
        values = np.asarray(image)
        if image.mode.startswith("I;16") or (image.mode == "I" and self.format in ("PNG", "PPM")):
            return PIL.Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
        low, high = values.min(), values.max()
        if not (low >= 0 and high <= 255) or (image.mode == "F" and 0 < high <= 1):
            raise UnreadableError.of(
                self.path,
                f"holds 32-bit values from {low} to {high}, and doesn't say which value is white. "
                "Save it with 8 or 16 bits a channel.",
            )
        return image
