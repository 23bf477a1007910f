"""Runs a track's passes on pixels."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..decoding.masks import ID_DTYPES
from ..kernels import parameters as p
from ..kernels.parameters import Bytes, Integers, Singles
from ..kernels.passes import find_rows, run_pass
from ..planning.canvas import Canvas
from ..planning.track import Pass, Track
from .layers import ArrayLayer, FileLayer, Layer

_FIRST = np.zeros(1, np.int64)
_PLANES = [np.arange(count) for count in range(5)]
_UNSCALED = np.array([[1, 1, 1], [0, 0, 0]], np.float32)


def canvas_for(layer: Layer, masked: bool) -> Canvas:
    if isinstance(layer, FileLayer):
        return Canvas(layer.file_sizes, masked, layer.shrink)
    return Canvas(layer.sizes, masked)


class _Stage:
    """A pass with its arguments ready for the kernel."""

    def __init__(self, recorded: Pass) -> None:
        self._resizer, self.sizes = recorded.resizer, recorded.sizes.tolist()
        effects = np.array(recorded.effects).reshape(-1, len(self.sizes), p.EFFECT_FIELDS)
        self._arguments = recorded.windows, recorded.lookup, recorded.fill, effects
        self._order = None if recorded.order is None else np.array(recorded.order)
        self.uniform = not self._resizer and self.sizes.count(self.sizes[0]) == len(self.sizes)

    def write(self, images: Bytes, picks: Integers, first: int, levels: Singles, layout: int, out: Bytes) -> None:
        order = _PLANES[images.shape[3]] if self._order is None else self._order
        run_pass(images, picks, first, *self._arguments, order, levels, layout, out)

    def interleaved(self, images: Bytes, picks: Integers, first: int) -> Bytes:
        if self._resizer:
            return self._resizer(images[picks[0]], *self.sizes[first])[None]
        channels = images.shape[3] if self._order is None else len(self._order)
        out = np.empty((len(picks), *self.sizes[first], channels), np.uint8)
        self.write(images, picks, first, _UNSCALED, p.INTERLEAVED, out.reshape(len(picks), -1))
        return out


class Renderer:
    """Takes pictures through a track. A picture is H×W×C, as `Layer.read` gives it."""

    def __init__(self, track: Track) -> None:
        *self._earlier, self._last = map(_Stage, track.passes)
        self.sizes, self._track, self._first = self._last.sizes, track, track.passes[0]

    @cached_property
    def _untouched(self) -> bool:
        return self._track.untouched

    def rows(self) -> Integers:
        """For each sample, the range of rows that its picture must have."""
        rows = np.zeros((len(self.sizes), 2), np.int64)
        if self._first.resizer:
            rows[:, 1] = self._first.windows[p.LENGTH, :, 0]
        else:
            find_rows(self._first.windows, self._first.lookup, rows)
        return rows

    def _before_last(self, picture: Bytes, sample: int) -> Bytes:
        images = picture[None]
        for stage in self._earlier:
            images = stage.interleaved(images, _FIRST, sample)
        return images

    def interleaved(self, picture: Bytes, sample: int) -> Bytes:
        if self._untouched:
            return picture
        result: Bytes = self._last.interleaved(self._before_last(picture, sample), _FIRST, sample)[0]
        return result

    def write(self, picture: Bytes, sample: int, levels: Singles, layout: int, out: Bytes) -> None:
        """Fill the bytes of one planar image, given as 1×bytes."""
        self._last.write(self._before_last(picture, sample), _FIRST, sample, levels, layout, out)

    def write_ids(self, picture: Bytes, sample: int, out: NDArray[Any]) -> None:
        out[...] = self.interleaved(picture, sample).view(ID_DTYPES[picture.shape[2]])[:, :, 0]

    def write_at_once(self, layer: ArrayLayer, levels: Singles, layout: int, out: Bytes) -> bool:
        """Fill a whole batch with one kernel call a pass, unless sizes differ on the way."""
        if not all(stage.uniform for stage in self._earlier):
            return False
        images, picks = layer.data, layer.picks
        for stage in self._earlier:
            images, picks = stage.interleaved(images, picks, 0), np.arange(len(picks))
        self._last.write(images, picks, 0, levels, layout, out)
        return True
