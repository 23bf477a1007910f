"""Runs a fused segment, and gives its results the types that the steps as written would have given."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray

from ..kernels import parameters as p
from ..loading import buffers
from ..planning.canvas import Patch
from ..planning.draws import Keys
from ..planning.form import Form
from ..planning.segment import Segment
from .layers import ArrayLayer, Pictures
from .rendering import Renderer, canvas_for

_STREAMED = 1 << 20  # A batch of this many bytes would only push everything else out of a core's own cache.


def _assemble(form: Form, image: Any, masks: list[Any], group: type) -> Any:
    if not form.masked:
        return image
    return image, group(masks) if form.mask_reduced else masks[0]


def _wrapped(array: NDArray[Any], container: type) -> torch.Tensor:
    tensor = torch.from_numpy(array)  # A storage of its own: saving one sample doesn't save its batch.
    return tensor if container is torch.Tensor else tensor.as_subclass(container)


@dataclass(frozen=True)
class Stacked:
    """The results of a batch, in one tensor for the images and one for each mask."""

    form: Form
    images: torch.Tensor
    masks: list[torch.Tensor]

    def collated(self) -> Any:
        return _assemble(self.form, self.images, self.masks, list)

    def samples(self) -> list[Any]:
        images = [_wrapped(image, self.form.container) for image in self.images.numpy()]
        if not self.masks:
            return images
        masks = [[_wrapped(mask, self.form.mask_container) for mask in level.numpy()] for level in self.masks]
        return [_assemble(self.form, image, list(own), tuple) for image, own in zip(images, zip(*masks))]


class Results:
    """A segment whose parameters have been drawn for a batch. Pixels are made on request."""

    def __init__(self, segment: Segment, pictures: Pictures, keys: Keys) -> None:
        self._form, self._pictures = segment.form, pictures
        canvas = segment.record(canvas_for(pictures.images, self._form.masked), keys, pictures.done)
        self._image, self._masks = Renderer(canvas.image), [Renderer(track) for track in canvas.masks]
        self._patches = canvas.patches()
        self._levels = np.array([self._form.scale, self._form.shift], np.float32)
        self._layout = p.FLOAT if self._form.floating else p.PLANAR
        self._rows: list[list[int]] = []
        self._mask_rows: list[list[int]] = []
        mean = self._form.mean_image
        if mean is not None:
            canvas.require(canvas.sizes == mean.shape[1:], f"but the mean image is {mean.shape[1:]}. Crop to that size")

    @property
    def stackable(self) -> bool:
        sizes = self._image.sizes
        return not self._form.pil and sizes.count(sizes[0]) == len(sizes)

    def _layouts(self, sample: int) -> list[buffers.Layout]:
        axes, dtype = self._form.mask_axes, self._form.mask_dtype or torch.int64
        masks = [((*axes, *each.sizes[sample]), dtype) for each in self._masks]
        return [((self._form.channels, *self._image.sizes[sample]), self._form.dtype), *masks]

    def _read(self, sample: int) -> p.Bytes:
        self._rows = self._rows or self._image.rows().tolist()
        return self._pictures.images.read(sample, *self._rows[sample])

    def _write_masks(self, sample: int, outs: list[NDArray[Any]]) -> None:
        if self._pictures.masks:
            if not self._mask_rows:
                rows = np.array([each.rows() for each in self._masks])
                self._mask_rows = np.stack([rows[:, :, 0].min(0), rows[:, :, 1].max(0)], 1).tolist()
            ids = self._pictures.masks.read(sample, *self._mask_rows[sample])
            for renderer, out in zip(self._masks, outs):
                renderer.write_ids(ids, sample, out)

    def stacked(self, outgoing: bool) -> Stacked:
        count = len(self._image.sizes)
        images, *masks = buffers.allocate(
            [((count, *shape), kind) for shape, kind in self._layouts(0)], outgoing=outgoing
        )
        layout = p.FLOAT_STREAMED if self._layout == p.FLOAT and images.nbytes >= _STREAMED else self._layout
        pixels, ids, layer = images.numpy(), [mask.numpy() for mask in masks], self._pictures.images
        out = pixels.reshape(count, -1).view(np.uint8)
        if masks or not (isinstance(layer, ArrayLayer) and self._image.write_at_once(layer, self._levels, layout, out)):
            for sample in range(count):
                self._image.write(self._read(sample), sample, self._levels, layout, out[sample : sample + 1])
                self._write_masks(sample, [level[sample] for level in ids])
        self._finish(pixels, 0)
        return Stacked(self._form, images.flatten(1) if self._form.flat else images, masks)

    def value(self, sample: int) -> Any:
        """One result, in memory of its own."""
        form, layouts = self._form, self._layouts(sample)
        masks = [torch.empty(shape, dtype=kind, device="cpu") for shape, kind in layouts[1:]]
        self._write_masks(sample, [mask.numpy() for mask in masks])
        image: Any
        if form.pil:
            pixels = self._image.interleaved(self._read(sample), sample)
            image = PIL.Image.frombytes("RGB" if form.channels == 3 else "L", pixels.shape[1::-1], pixels.data)
            image.info = self._pictures.info(sample)
        else:
            image = torch.empty(layouts[0][0], dtype=form.dtype, device="cpu")
            out = image.numpy()[None]
            self._image.write(self._read(sample), sample, self._levels, self._layout, out.reshape(1, -1).view(np.uint8))
            self._finish(out, sample)
            image = (image.flatten() if form.flat else image).as_subclass(form.container)
        return _assemble(form, image, [mask.as_subclass(form.mask_container) for mask in masks], tuple)

    def _finish(self, images: NDArray[Any], first: int) -> None:
        """Apply what is defined on the output's values, to the images of samples from ``first`` on."""
        for patch in self._patches:
            _overwrite(images, first, patch, self._form)
        if self._form.mean_image is not None:
            images -= self._form.mean_image


def _overwrite(images: NDArray[Any], first: int, patch: Patch, form: Form) -> None:
    then, channels = patch.value.form, slice(form.channels)
    gain = np.divide(form.scale, then.scale)[channels, None, None]
    offset = np.array(form.shift)[channels, None, None] - np.array(then.shift)[channels, None, None] * gain
    boxes = np.hstack([patch.begin, patch.end])[first : first + len(images)]
    for index in np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1)).tolist():
        top, left, bottom, right = boxes[index].tolist()
        area = images[index, :, top:bottom, left:right]
        if patch.value.numbers is None:
            assert patch.seeds is not None
            values = np.random.default_rng(patch.seeds[first + index]).standard_normal(area.shape, np.float32)
        else:
            values = np.array(patch.value.numbers)[channels, None, None]
        area[...] = (values * gain + offset).astype(images.dtype)
