"""Runs a segment on a chunk, and gives its results the types that the steps as written would have given."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray

from ..decoding.masks import ID_DTYPES
from ..decoding.windows import Failures
from ..errors import UnreadableError
from ..kernels.arena import Arena
from ..kernels.parameters import Integers
from ..memory.buffers import Layout, channels_last
from ..planning.draws import Keys
from ..planning.form import Interleaved
from ..planning.plan import Segment
from ..reading.layers import Layer, Pictures
from ..threads import in_threads
from .batch import as_array, assemble, wrapped
from .passes import Passes
from .writing import ImageWriter

MASK_INFO = "mask info"  # The key under which a mask's palette travels in its image's info.

_IN_MEMORY_BUDGET = 16 << 20
_START = np.zeros(1, np.int64)
_UNUSED = np.zeros((0, 4), np.int64)


def _windows(layer: Layer, tracks: Sequence[Passes]) -> Integers:
    """What each picture must hold for all the tracks that start from it."""
    if layer.budget is None:
        return _UNUSED
    if len(tracks) == 1:
        return tracks[0].windows()
    each = np.array([passes.windows() for passes in tracks])
    begin, end = each[:, :, :2].min(0), (each[:, :, :2] + each[:, :, 2:]).max(0)
    return np.hstack([begin, end - begin])


class Rendering:
    """A segment whose parameters have been drawn for a chunk. Pixels are made on request, a slice at a time."""

    def __init__(self, segment: Segment, pictures: Pictures, keys: Keys | None, threads: int = 1) -> None:
        self.form, self._pictures, self._threads = segment.form, pictures, threads
        canvas = segment.record(pictures.images.canvas(bool(self.form.mask)), keys, pictures.done)
        if (mean := self.form.output.mean_image) is not None:
            canvas.require(canvas.sizes == mean.shape[1:], f"but the mean image is {mean.shape[1:]}. Crop to that size")
        self._image, self._masks = Passes(canvas.image), [Passes(track) for track in canvas.masks]
        self._writer = ImageWriter(segment, self._image, canvas.patches())
        self._windows = _windows(pictures.images, [self._image])
        self._mask_windows = _windows(pictures.masks, self._masks) if pictures.masks else _UNUSED
        pictures.images.expect(self._windows)
        if pictures.masks:
            pictures.masks.expect(self._mask_windows)

    @property
    def stackable(self) -> bool:
        return not self.form.image.pil and bool((self._image.sizes == self._image.sizes[0]).all())

    def layouts(self, sample: int) -> list[Layout]:
        image, mask = self.form.image, self.form.mask
        masks = [((*mask.axes, *each.sizes[sample].tolist()), mask.dtype) for each in self._masks] if mask else []
        return [((image.channels, *self._image.sizes[sample].tolist()), self.form.dtype), *masks]

    def _slices(self, kept: bool) -> list[slice]:
        """Runs of samples whose pixels fit the layer's budget, at least one for each thread.

        ``kept`` results are held until they are taken, and so count too.
        """
        sizes, budget = self._image.sizes, self._pictures.images.budget
        if len(sizes) == 1:
            return [slice(0, 1)]
        areas = self._image.areas() + sizes[:, 0] * sizes[:, 1] * (kept * self.form.dtype.itemsize)
        costs = 1 + 3 * (areas + self._windows[:, 2] * self._windows[:, 3] if budget else areas)
        spent = costs.cumsum()
        total = int(spent[-1])
        count = -(-total // ((budget or _IN_MEMORY_BUDGET) * self._threads)) * self._threads
        if count == 1:
            return [slice(0, len(sizes))]
        begins = np.unique((spent - costs // 2 - 1) * count // total, return_index=True)[1].tolist()
        return list(map(slice, begins, [*begins[1:], len(sizes)]))

    def _write_masks(self, samples: slice, out: Callable[[int, int], NDArray[Any]]) -> Failures:
        """``out`` gives the array for a level and a sample."""
        if not self._pictures.masks:
            return {}
        held, failures = self._pictures.masks.read(samples, self._mask_windows[samples])
        for level, passes in enumerate(self._masks):
            rendered = passes.interleaved(held, samples.start)
            for place in range(len(held.frames)):
                ids = rendered.picture(place)
                out(level, samples.start + place)[...] = ids.view(ID_DTYPES[ids.shape[2]])[:, :, 0]
        return failures

    def write(self, outs: list[NDArray[Any]], slots: Integers) -> Failures:
        """Put each sample into its slot of the images' array and of the masks'."""

        def write_slice(samples: slice) -> Failures:
            held, failures = self._pictures.images.read(samples, self._windows[samples])
            self._writer.write(held, samples.start, outs[0], slots[samples])
            return self._write_masks(samples, lambda level, sample: outs[1 + level][slots[sample]]) | failures

        return self._in_slices(write_slice)

    def write_apart(self, outs: Sequence[NDArray[Any]]) -> Failures:
        """Put each image into a 1×C×H×W array of its own."""

        def write_slice(samples: slice) -> Failures:
            held, failures = self._pictures.images.read(samples, self._windows[samples])
            for place, sample in enumerate(range(samples.start, samples.stop)):
                self._writer.write(Arena(held.pixels, held.frames[place : place + 1]), sample, outs[sample], _START)
            return failures

        return self._in_slices(write_slice)

    def _in_slices(self, write: Callable[[slice], Failures]) -> Failures:
        slices = self._slices(kept=False)
        parts = zip(slices, in_threads(write, slices, self._threads), strict=True)
        return {samples.start + place: error for samples, failures in parts for place, error in failures.items()}

    def values(self, mask_info: bool = False) -> Iterator[Any]:
        """Each sample's result, outside the batch, or its `UnreadableError`."""
        for values in in_threads(lambda samples: self._values(samples, mask_info), self._slices(True), self._threads):
            yield from values

    def _values(self, samples: slice, mask_info: bool) -> list[Any]:
        form, first = self.form, samples.start
        held, failures = self._pictures.images.read(samples, self._windows[samples])
        images: list[Any]
        if form.image.pil or form.image.container is Interleaved:
            rendered = self._image.interleaved(held, first)
            images = [rendered.picture(place) for place in range(len(held.frames))]
            images = list(map(_pil, images)) if form.image.pil else images
        elif len(held.frames) > 1 and self.stackable:
            images = self._tensors(held, first)
        else:
            images = [self._tensor(held, place, first + place) for place in range(len(held.frames))]
        masks: list[list[torch.Tensor]] = [
            [torch.empty(shape, dtype=dtype, device="cpu").as_subclass(form.mask.container) for shape, dtype in layouts]
            if form.mask and (layouts := self.layouts(sample)[1:])
            else []
            for sample in range(first, samples.stop)
        ]
        failures = self._write_masks(samples, lambda level, sample: masks[sample - first][level].numpy()) | failures
        for place, image in enumerate(images if form.image.pil else ()):
            try:
                image.info = {} if place in failures else self._info(first + place, mask_info)
            except UnreadableError as error:
                failures[place] = error
        return [failures.get(place) or assemble(form, *fields) for place, fields in enumerate(zip(images, masks))]

    def _info(self, sample: int, mask_info: bool) -> dict[Any, Any]:
        info, masks = self._pictures.images.info(sample), self._pictures.masks
        return info | {MASK_INFO: masks.info(sample)} if masks and mask_info else info

    def _tensors(self, held: Arena, first: int) -> list[Any]:
        """Samples of one size, from one kernel call. A call for each would cost more than a small image's pixels."""
        form, count = self.form, len(held.frames)
        shape, dtype = self.layouts(first)[0]
        images = torch.empty((count, *shape), dtype=dtype, device="cpu")
        arrays = as_array(channels_last(images) if form.output.channels_last else images)
        self._writer.write(held, first, arrays, np.arange(count))
        return [wrapped(each.ravel() if form.output.flat else each, form.image.container, dtype) for each in arrays]

    def _tensor(self, held: Arena, place: int, sample: int) -> Any:
        form = self.form
        (channels, height, width), dtype = self.layouts(sample)[0]
        strides = (1, width * channels, channels) if form.output.channels_last else (height * width, width, 1)
        image = torch.empty_strided((channels, height, width), strides, dtype=dtype, device="cpu")
        self._writer.write(Arena(held.pixels, held.frames[place : place + 1]), sample, as_array(image)[None], _START)
        image = image.flatten() if form.output.flat else image
        if form.image.container is np.ndarray:
            return image.numpy()
        return image if form.image.container is torch.Tensor else image.as_subclass(form.image.container)


def _pil(pixels: NDArray[Any]) -> PIL.Image.Image:
    return PIL.Image.frombytes("RGB" if pixels.shape[2] == 3 else "L", pixels.shape[1::-1], pixels.data)
