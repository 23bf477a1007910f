"""Mask files to class ids."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.ImageMode
from numpy.typing import NDArray

from ..errors import UnreadableError
from . import png
from .images import PictureFile, Pixels, explaining
from .label_maps import ColourMap, LabelMap
from .orientation import inverse, oriented_size

# Ids are held in the narrowest of these, and each byte travels through the kernels as a channel.
ID_DTYPES: dict[int, np.dtype[Any]] = {1: np.dtype("u1"), 2: np.dtype("<u2"), 4: np.dtype("<i4")}
_WITH_ALPHA = "LA", "PA", "RGBA"
_GREYS = np.arange(256, dtype=np.uint8).repeat(3).reshape(256, 3)


def as_channels(ids: NDArray[Any]) -> Pixels:
    """View H×W ids as H×W×B bytes, in the narrowest of `ID_DTYPES` that holds them. It may share ``ids``' memory."""
    low, high = (0, 0) if ids.dtype == np.uint8 else (ids.min(), ids.max())
    width = 4 if low < 0 or high > 65535 else 2 if high > 255 else 1
    return np.ascontiguousarray(ids, ID_DTYPES[width])[:, :, None].view(np.uint8)


@dataclass(frozen=True)
class MaskRule:
    """How stored ids become those that are served: by ``label_map``, or by ``marked`` if a file's name has ``mark``."""

    label_map: LabelMap | ColourMap | None = None
    mark: str = ""
    marked: LabelMap | None = None

    def map_for(self, path: str) -> LabelMap | ColourMap | None:
        return self.marked if self.mark and self.mark in os.path.basename(path) else self.label_map

    @property
    def key(self) -> str:
        plain, marked = (each.key if each else "stored ids" for each in (self.label_map, self.marked))
        return plain + (f", or {marked} for {self.mark}" if self.mark else "")


class MaskFile(PictureFile):
    """A picture of class ids, which ``label_map`` translates if there is one, or of the colours of a `ColourMap`."""

    def __init__(self, path: str, data: bytes, exif: bool, label_map: LabelMap | ColourMap | None) -> None:
        super().__init__(path, data, exif)
        self._label_map = label_map
        coloured = isinstance(label_map, ColourMap)
        self.depth = 1 if (coloured or self.stored_mode in ("L", "P")) and (not label_map or label_map.narrow) else 4
        if coloured and self.format != "AVIF" and self._is_lossy():  # A lossy AVIF shows by its unknown colours.
            raise UnreadableError.of(
                path, "is a mask in a lossy format, which alters colours. Export the masks as PNG."
            )
        if label_map is None and self._is_lossy():
            raise UnreadableError.of(
                path,
                "is a mask in a lossy format, which invents ids along its edges. Save the masks as PNG, or give each "
                "level its id with label_map=, such as [0] * 128 + [1] * 128 for black and white."
                + " If this AVIF was saved without loss, pass label_map=range(256)."
                * (self.format == "AVIF"),
            )

    def _is_lossy(self) -> bool:
        if self.format == "WEBP":  # A colour profile or an alpha channel may come before the pixels' chunk.
            return b"VP8L" not in self.data.partition(b"VP8 ")[0]
        if self.format == "TIFF":
            with self._open() as image:
                return image.info.get("compression") in ("jpeg", "tiff_jpeg")
        return self.format in ("JPEG", "MPO", "AVIF")  # An AVIF's container doesn't say whether it is lossless.

    @property
    def revision(self) -> int:
        return super().revision or int(self.stored_mode in _WITH_ALPHA)

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        """The type of the ids in the file."""
        dtype = np.dtype(PIL.ImageMode.getmode(self.stored_mode).typestr).newbyteorder("=")
        return np.dtype(np.uint8) if dtype.kind == "b" else dtype

    def follow(self, orientation: int) -> None:
        """Decode with the ``total_orientation`` of its image, in place of its own. One of the two must be 1."""
        self.orientation = orientation if orientation > 1 else inverse(self.decoder_orientation)
        self.size = oriented_size(self._stored_size, self.orientation)

    def decode(self, shrink: int = 1) -> Pixels:
        """The upright ids, mapped, `as_channels`. A palette's indices are its ids, unless colours are mapped."""
        if isinstance(self._label_map, ColourMap):
            return as_channels(self._ids_of_colours(self._label_map))
        with explaining(self.path):
            stored = np.empty((*self._stored_size, 1), np.uint8)
            if not self._write_png(0, 0, stored):
                stored = self._decode_with_pillow()
            ids = self._upright(stored, self._stored_size)[:, :, 0]
        return as_channels(self._label_map.apply(ids, self.path) if self._label_map else ids)

    def _ids_of_colours(self, colour_map: ColourMap) -> NDArray[Any]:
        with explaining(self.path):
            stored, palette = self._decode_colours()
            pixels = self._upright(stored, self._stored_size)
        if pixels.shape[2] == 1:
            return colour_map.apply_to_indices(pixels[:, :, 0], palette, self.path)
        alpha = pixels[:, :, 3:]
        varies = alpha.size and alpha.min() < alpha.max()
        if varies and _alpha_adds_shapes(np.dstack([colour_map.places(pixels, self.path), alpha])):
            raise UnreadableError.of(
                self.path,
                "has shapes in its alpha channel that its colours lack. Paste it on the background's colour or, "
                'if the alpha means nothing, save Image.open(path).convert("RGB") as the mask.',
            )
        return colour_map.apply(pixels, self.path)

    def _decode_colours(self) -> tuple[Pixels, Pixels]:
        """RGB or RGBA pixels, or one channel of indices; and the 256×3 colours for which indices stand."""
        mode = self.stored_mode
        if self.stored_dtype != np.uint8 or (self.format == "PNG" and self.data[24] > 8):
            raise UnreadableError.of(
                self.path,
                "has over 8 bits a channel, and label_map's keys are 8-bit colours. If it holds ids, make them the "
                "keys. Otherwise save it with 8 bits.",
            )
        if self.format == "PNG" and mode in ("L", "P", "RGB", "RGBA"):
            stored = np.empty((*self._stored_size, len(mode)), np.uint8)
            if self._write_png(0, 0, stored):
                return stored, self._png_palette() if mode == "P" else _GREYS
        with self._open_for_pixels() as image:
            image.info.pop("transparency", None)  # Only an alpha channel counts.
            return np.asarray(image.convert("RGBA" if mode in _WITH_ALPHA else "RGB")), _GREYS

    def _png_palette(self) -> Pixels:
        with self._open() as image:  # getpalette() would decode the pixels.
            colours = bytes(image.palette.palette) if image.palette else b""
        return np.frombuffer(colours.ljust(768, b"\0"), np.uint8, 768).reshape(256, 3)

    def write_window(self, top: int, left: int, out: Pixels) -> bool:
        # An id that the map lacks is an error wherever it lies.
        return self._label_map is None and self.depth == 1 and super().write_window(top, left, out)

    def _write_png(self, top: int, left: int, out: Pixels) -> bool:
        return png.read_window(self.data, self._stored_size, top, left, out)

    def info(self) -> dict[Any, Any]:
        if isinstance(self._label_map, ColourMap):  # The ids are not the palette's indices.
            return {}
        with explaining(self.path), self._open() as image:
            return {"palette": image.palette} if self.stored_mode == "P" else {}

    def _decode_with_pillow(self) -> NDArray[Any]:
        with self._open_for_pixels() as image:
            ids: NDArray[Any] = np.asarray(image)
        if self.format == "PNG" and self.stored_mode == "L" and (bits := self.data[24]) < 8:
            ids = ids // (255 // ((1 << bits) - 1))  # Pillow stretches 2- and 4-bit grey to 0..255.
        if ids.ndim == 3:
            colours = ids[:, :, :-1] if self.stored_mode in _WITH_ALPHA else ids
            deep = self.format == "PNG" and self.data[24] > 8  # Pillow keeps only the high byte of these.
            if self.stored_mode in _WITH_ALPHA and _alpha_adds_shapes(ids):
                # Reading the alpha instead would fail in silence for a file that is all background, or all object.
                raise UnreadableError.of(
                    self.path,
                    "has shapes in its alpha channel that its colours lack. If the ids are in the alpha, save "
                    'Image.open(path).getchannel("A") as the mask; if they are the grey levels, getchannel(0).',
                )
            if deep or (colours != colours[:, :, :1]).any():
                raise UnreadableError.of(
                    self.path, "holds colours, not class ids. Save the mask as a grey or palette PNG of ids."
                )
            ids = ids[:, :, 0]
        if ids.dtype.kind == "f" and (ids != np.rint(ids)).any():
            raise UnreadableError.of(self.path, "holds fractions, not class ids. Save the mask as a PNG of ids.")
        return ids.astype(np.uint8) if ids.dtype == bool else ids


def _alpha_adds_shapes(pixels: Pixels) -> bool:
    """Whether some pixels of one colour differ in their alpha, which is the last channel."""
    alpha = pixels[:, :, -1]
    if alpha.min() == alpha.max():
        return False
    grey = pixels[:, :, :-1].sum(2)
    alpha_of = np.zeros(grey.max() + 1, np.uint8)
    alpha_of[grey] = alpha
    return bool((alpha_of[grey] != alpha).any())
