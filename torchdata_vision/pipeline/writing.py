"""The last pass of a chunk's images, in the type and layout that is wanted."""

import functools
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..kernels import parameters as p
from ..kernels.arena import Arena, scratch
from ..kernels.parameters import Integers, Singles
from ..kernels.tables import look_up
from ..planning.canvas import Patch
from ..planning.plan import Segment
from .batch import as_array
from .passes import Passes

_STREAMED = 1 << 20  # A batch of this many bytes would only push everything else out of a core's own cache.
_BITS = {2: np.int16, 4: np.int32}


@functools.cache
def _normal_quantiles() -> Singles:
    middles = (torch.arange(1 << 16, dtype=torch.float64, device="cpu") + 0.5) / (1 << 16)
    quantiles: Singles = torch.special.ndtri(middles).float().numpy()
    return quantiles


def _noise(seed: int, shape: tuple[int, ...]) -> Singles:
    """Standard normal, in 65,536 equally likely values. NumPy's own would cost more than the picture's resize."""
    count = math.prod(shape)
    ranks = np.random.PCG64(seed).random_raw(count // 4 + 1).view(np.uint16)
    return _normal_quantiles().take(ranks[:count].reshape(shape), mode="wrap")


class ImageWriter:
    def __init__(self, segment: Segment, passes: Passes, patches: list[Patch]) -> None:
        self._segment, self._form, self._passes, self._patches = segment, segment.form, passes, patches
        self._levels = np.array([self._form.image.scale, self._form.image.shift], np.float32)

    def write(self, held: Arena, first: int, images: NDArray[Any], slots: Integers) -> None:
        """Put the samples from ``first`` on into their slots of ``images``, N×C×H×W whatever its strides."""
        floating, output = self._form.image.floating, self._form.output
        rows = (images.transpose(0, 2, 3, 1) if output.channels_last else images).reshape(len(images), -1)
        if floating and (output.pointwise or output.channels_last):
            size, bits = rows.shape[1], _BITS[rows.itemsize]
            planes = scratch("planes", len(slots) * size)
            self._passes.write(held, first, self._levels, p.PLANAR, planes, np.arange(len(slots)) * size)
            planes, table = planes.reshape(len(slots), images.shape[1], -1), as_array(self._segment.table).view(bits)
            look_up[rows.itemsize](planes, table, output.channels_last, rows.view(bits), np.ascontiguousarray(slots))
        else:
            layout = p.FLOAT_STREAMED if len(images) > 1 and images.nbytes >= _STREAMED else p.FLOAT
            layout = layout if floating else p.INTERLEAVED if output.channels_last else p.PLANAR
            out = rows.reshape(-1).view(np.uint8)
            self._passes.write(held, first, self._levels, layout, out, slots * (len(out) // len(images)))
        for patch in self._patches:
            self._overwrite(images, slots, first, patch)
        if output.mean_image is not None:
            for slot in slots.tolist():
                images[slot] -= output.mean_image

    def _overwrite(self, images: NDArray[Any], slots: Integers, first: int, patch: Patch) -> None:
        """Apply a patch, whose value is in the units that the image had at its step."""
        then, now, channels = patch.value.image, self._form.image, slice(self._form.image.channels)
        gain = np.divide(now.scale, then.scale)[channels, None, None]
        offset = np.array(now.shift)[channels, None, None] - np.array(then.shift)[channels, None, None] * gain
        boxes = np.hstack([patch.begin, patch.end])[first : first + len(slots)]
        for place in np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1)).tolist():
            top, left, bottom, right = boxes[place].tolist()
            area = images[slots[place], :, top:bottom, left:right]
            if patch.value.numbers is None:
                assert patch.seeds is not None
                shape = area.shape if patch.value.per_pixel else (len(area), 1, 1)
                values = _noise(patch.seeds[first + place], shape)
            else:
                values = np.array(patch.value.numbers)[channels, None, None]
            values = values if then == now else values * gain + offset
            values = values.astype(np.float32 if now.floating else np.uint8, copy=False)
            output = self._form.output
            area[...] = as_array(output.finish(torch.from_numpy(values))) if output.pointwise else values
