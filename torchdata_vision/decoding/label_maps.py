"""Tables from what a mask stores, ids or colours, to the ids that are served."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ..errors import UnreadableError
from ..kernels.labels import look_up_colours, relabel
from .images import Pixels

LabelTable = Mapping[int, int] | Mapping[tuple[int, int, int], int] | Sequence[int]  # As users give it.
_REMEDY = "Add them to label_map; 255 usually stands for ignored pixels."
_MOST_LISTED = 8


class LabelMap:
    """A table from stored ids to the ids that are served. ``remedy`` ends the error for an id that it lacks."""

    def __init__(self, table: Mapping[int, int] | Sequence[int], remedy: str) -> None:
        try:
            pairs = table.items() if isinstance(table, Mapping) else enumerate(table)
            rows = sorted((operator.index(old), operator.index(new)) for old, new in pairs)
            self._stored, self._served = np.array(rows, np.int32).T
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError("label_map must be a dict or a list that maps stored ids to whole numbers.") from error
        self.key = f"label map {xxhash.xxh3_64_hexdigest(np.array(rows, '<i4').tobytes())}"
        self.narrow, self._remedy = all(0 <= new <= 255 for _, new in rows), remedy
        small = {old: new for old, new in rows if 0 <= old <= 255 and 0 <= new <= 255}
        self._table = np.array([small.get(old, -1) for old in range(256)], np.int64)

    def apply(self, ids: NDArray[Any], path: str) -> NDArray[Any]:
        if ids.dtype == np.uint8 and relabel(ids.ravel(), self._table, mapped := np.empty(ids.size, np.uint8)):
            return mapped.reshape(ids.shape)
        places = np.searchsorted(self._stored, ids).clip(max=len(self._stored) - 1)
        if len(unknown := np.unique(ids[self._stored[places] != ids])):
            raise UnreadableError.of(path, f"holds ids that are not in the table: {_listed(unknown)}. {self._remedy}")
        served: NDArray[Any] = self._served[places]
        return served


class ColourMap:
    """A table from ``(red, green, blue)`` to the ids that are served."""

    def __init__(self, table: Mapping[Any, int]) -> None:
        rows = sorted(_colour_row(colour, label) for colour, label in table.items())
        self._colours = np.array([colour for colour, _ in rows], np.int64)
        self._served = np.array([label for _, label in rows], np.int32)
        self.key = "colour map " + " ".join(f"{colour:06x}={label}" for colour, label in rows)
        self.narrow = all(0 <= label <= 255 for _, label in rows)

    def apply(self, pixels: Pixels, path: str) -> NDArray[Any]:
        """The H×W ids of H×W×C pixels, whose first three channels are the colour."""
        return self._look_up(pixels, self._served, path)

    def places(self, pixels: Pixels, path: str) -> NDArray[Any]:
        """As `apply`, with a number of its own for each colour, from 0 on."""
        return self._look_up(pixels, np.arange(len(self._colours), dtype=np.int32), path)

    def apply_to_indices(self, indices: Pixels, palette: Pixels, path: str) -> NDArray[Any]:
        """The ids of H×W indices into a 256×3 ``palette``, whose unused colours may be unknown."""
        if self.narrow:
            places = np.searchsorted(self._colours, colours := _packed(palette)).clip(max=len(self._colours) - 1)
            table = np.where(self._colours[places] == colours, self._served[places], -1).astype(np.int64)
            if relabel(indices.ravel(), table, mapped := np.empty(indices.size, np.uint8)):
                return mapped.reshape(indices.shape)
        return self.apply(palette.take(indices, axis=0), path)

    def _look_up(self, pixels: Pixels, ids: NDArray[np.int32], path: str) -> NDArray[Any]:
        rows, found = np.ascontiguousarray(pixels).reshape(-1, pixels.shape[2]), np.empty(pixels.shape[:2], np.int32)
        if look_up_colours(rows, self._colours, ids, found.reshape(-1)):
            return found
        colours, counts = np.unique(_packed(rows), return_counts=True)
        unknown = np.setdiff1d(colours[np.argsort(-counts, kind="stable")], self._colours, assume_unique=True)
        commonest = [tuple(colour.to_bytes(3)) for colour in unknown[: _MOST_LISTED + 1].tolist()]
        raise UnreadableError.of(
            path,
            f"holds colours that are not in the table: {_listed(commonest)}. {_REMEDY} If they are blends along "
            "edges, export the mask again without smoothing.",
        )


def label_map_of(table: LabelTable | None) -> LabelMap | ColourMap | None:
    """The map for a user's ``label_map=``. Raises ValueError unless its keys are all ids or all colours."""
    if isinstance(table, Mapping) and any(isinstance(key, tuple) for key in table):
        return ColourMap(table)
    return None if table is None else LabelMap(table, _REMEDY)  # type: ignore[arg-type]


def _colour_row(colour: Any, label: Any) -> tuple[int, int]:
    """0xRRGGBB and its id."""
    if not isinstance(colour, tuple):
        raise ValueError(f"label_map mixes colours with the key {colour!r}. Give only ids, or only colours.")
    try:
        red, green, blue = bytes(colour)
        return red << 16 | green << 8 | blue, int(np.int32(operator.index(label)))
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"label_map maps {colour!r} to {label!r}. Map (red, green, blue), each from 0 to 255, to a whole number."
        ) from error


def _packed(rows: Pixels) -> NDArray[np.int64]:
    """0xRRGGBB for each row."""
    packed: NDArray[np.int64] = rows[:, :3].astype(np.int64) @ np.array([1 << 16, 1 << 8, 1], np.int64)
    return packed


def _listed(values: Any) -> str:
    return ", ".join(map(str, values[:_MOST_LISTED])) + (", ..." if len(values) > _MOST_LISTED else "")
