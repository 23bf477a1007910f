"""The memory into which `realize` writes: tensors, masks or plain levels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..decoding.masks import ID_DTYPES
from ..kernels import arena
from ..kernels import parameters as p
from ..kernels.arena import Arena, scratch
from ..kernels.parameters import Integers
from ..kernels.tables import look_up
from ..memory.buffers import as_array
from ..memory.narrowed import Rectangle
from ..ops.form import MaskField
from ..ops.passes import Patch
from ..ops.tensors import Convert
from .kernel_calls import UNSCALED, Passes

Writer = Callable[[Arena, slice], None]  # Takes the windows of a slice of the samples.

_STREAMED = 1 << 20  # A batch of this many bytes would only push everything else out of a core's own cache.
_COPIED = 1 << 15  # From this many bytes on, a copy of each picture is quicker than one kernel call for all.
_BITS = {2: np.int16, 4: np.int32}
_FIRST_SLOT = np.zeros(1, np.int64)


class Destination(Protocol):
    def writer(self, passes: Passes) -> Writer:
        """A function that runs the passes into this memory. Threads may call it at once, for different samples."""


class Levels:
    """New memory for H×W×C pictures of bytes, which `pictures` then holds. No picture has over ``channels``."""

    def __init__(self, sizes: Integers, channels: int) -> None:
        frames, nbytes = arena.lay_out(arena.whole(sizes), channels)
        self.pictures = Arena(np.empty(nbytes, np.uint8), frames)

    def writer(self, passes: Passes) -> Writer:
        pixels, frames = self.pictures

        def copy(pictures: Arena, samples: slice) -> None:
            """The kernel would take the pixels apart into planes, and put them together again."""
            frames[samples, arena.CHANNELS] = pictures.frames[:, arena.CHANNELS]
            corners = (
                passes.builder.passes[0].geometry[p.ORIGIN, samples] - pictures.frames[:, arena.TOP : arena.HEIGHT]
            )
            for place, (top, left) in enumerate(corners.astype(np.int64).tolist()):
                out = self.pictures.picture(samples.start + place)
                out[...] = pictures.picture(place)[top : top + len(out), left : left + out.shape[1]]

        def write(pictures: Arena, samples: slice) -> None:
            offsets = frames[samples, arena.OFFSET].copy()
            channels = passes.write(pictures, samples.start, UNSCALED, p.INTERLEAVED, pixels, offsets)
            frames[samples, arena.CHANNELS] = channels

        is_large = len(pixels) >= _COPIED * len(frames)
        return copy if is_large and passes.builder.only_crops else write


@dataclass
class Masks:
    """``arrays[sample]`` has an array for the sample's mask or, if the field has reductions, one for each."""

    field: MaskField
    arrays: Sequence[Sequence[NDArray[Any]]]

    def writer(self, passes: Passes) -> Writer:
        reduced = [Passes(passes.builder.every(*each)) for each in self.field.reductions] or [passes]

        def write(pictures: Arena, samples: slice) -> None:
            for number, own in enumerate(reduced):
                made = own.levels(pictures, samples.start)
                for place, arrays in enumerate(self.arrays[samples]):
                    ids = made.picture(place)
                    arrays[number][...] = ids.view(ID_DTYPES[ids.shape[2]])[:, :, 0]

        return write


@dataclass
class Stacked:
    """Sample i goes to ``images[slots[i]]``, of an N×C×H×W array with the type and layout that ``conversion`` gives."""

    conversion: Convert
    images: NDArray[Any]
    slots: Integers

    def writer(self, passes: Passes) -> Writer:
        tensors = _TensorWriter(self.conversion, passes)
        return lambda pictures, samples: tensors.write(pictures, samples.start, self.images, self.slots[samples])


@dataclass
class StackedLevels(Stacked):
    """The array is uint8, for ``conversion`` is left to a device. ``rectangles[slot]`` gets the sample's patches."""

    rectangles: list[list[Rectangle]]

    def writer(self, passes: Passes) -> Writer:
        tensors, patches = _TensorWriter(self.conversion.to_levels, passes), passes.builder.all_patches()

        def write(pictures: Arena, samples: slice) -> None:
            tensors.write_unpatched(pictures, samples.start, self.images, slots := self.slots[samples])
            for slot in slots.tolist():
                self.rectangles[slot] = []  # A sample that couldn't be read may have been there.
            for place, rectangle in _rectangles(patches, self.conversion, samples.start, len(slots)):
                self.rectangles[slots[place]].append(rectangle)

        return write


@dataclass
class Separate:
    """Sample i goes to the C×H×W array ``images[i]``, which has the type and layout that ``conversion`` gives."""

    conversion: Convert
    images: Sequence[NDArray[Any]]

    def writer(self, passes: Passes) -> Writer:
        tensors = _TensorWriter(self.conversion, passes)

        def write(pictures: Arena, samples: slice) -> None:
            for place, image in enumerate(self.images[samples]):
                window = Arena(pictures.pixels, pictures.frames[place : place + 1])
                tensors.write(window, samples.start + place, image[None], _FIRST_SLOT)

        return write


class _TensorWriter:
    def __init__(self, conversion: Convert, passes: Passes) -> None:
        self._conversion, self._form, self._passes = conversion, conversion.form, passes
        self._patches = passes.builder.all_patches()

    def write(self, pictures: Arena, first: int, images: NDArray[Any], slots: Integers) -> None:
        """Put the samples from ``first`` on into their slots of ``images``, N×C×H×W whatever its strides."""
        self.write_unpatched(pictures, first, images, slots)
        for place, ((top, left, bottom, right), values) in _rectangles(
            self._patches, self._conversion, first, len(slots)
        ):
            images[slots[place], :, top:bottom, left:right] = values
        if (mean_image := self._form.output.mean_image) is not None:
            for slot in slots.tolist():
                images[slot] -= mean_image

    def write_unpatched(self, pictures: Arena, first: int, images: NDArray[Any], slots: Integers) -> None:
        floating, output, scaling = self._form.image.floating, self._form.output, self._conversion.scaling
        rows = (images.transpose(0, 2, 3, 1) if output.channels_last else images).reshape(len(images), -1)
        if floating and (output.pointwise or output.channels_last):
            size, bits = rows.shape[1], _BITS[rows.itemsize]
            planes = scratch("planes", len(slots) * size)
            self._passes.write(pictures, first, scaling, p.PLANAR, planes, np.arange(len(slots)) * size)
            planes = planes.reshape(len(slots), images.shape[1], -1)
            table = as_array(self._conversion.table).view(bits)
            look_up[rows.itemsize](planes, table, output.channels_last, rows.view(bits), np.ascontiguousarray(slots))
        else:
            layout = p.FLOAT_STREAMED if len(images) > 1 and images.nbytes >= _STREAMED else p.FLOAT
            layout = layout if floating else p.INTERLEAVED if output.channels_last else p.PLANAR
            out = rows.reshape(-1).view(np.uint8)
            self._passes.write(pictures, first, scaling, layout, out, slots * (len(out) // len(images)))


def _rectangles(patches: list[Patch], conversion: Convert, first: int, count: int) -> Iterator[tuple[int, Rectangle]]:
    """What is written over ``count`` samples from ``first`` on, in order. Each comes with its place among them."""
    for patch in patches:
        boxes = np.hstack([patch.begin, patch.end])[first : first + count]
        for place in np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1)).tolist():
            top, left, bottom, right = boxes[place].tolist()
            values = patch.values(first + place, (conversion.form.image.channels, bottom - top, right - left))
            yield place, Rectangle((top, left, bottom, right), conversion.of_patch(values, patch.units))
