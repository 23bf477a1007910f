"""Realizes a batch as the values that the steps, run as written, would have given."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray

from ..decoding.windows import Failures
from ..errors import UnreadableError
from ..kernels.parameters import Bytes, Integers
from ..memory.buffers import as_array, channels_last
from ..memory.narrowed import Rectangle
from ..ops.form import Form, Interleaved
from ..ops.op import OpList
from ..ops.tensors import Convert
from .outputs import Destination, Levels, Masks, Separate, Stacked, StackedLevels
from .realize import even_runs, realize
from .source import PixelSource

_AT_ONCE = 8 << 20  # Values are made when they are asked for, about this many bytes for each thread at a time.


class Pictures(NamedTuple):
    """Some samples' images and masks, and the ops that are still to be run on them."""

    images: PixelSource
    ops: OpList
    masks: PixelSource | None = None

    def take(self, samples: Sequence[int]) -> "Pictures":
        masks = self.masks and self.masks.take(samples)
        return Pictures(self.images.take(samples), self.ops.take(list(samples)), masks)


def into_batch(
    pictures: Pictures,
    conversion: Convert,
    arrays: Sequence[NDArray[Any]],
    slots: Integers,
    threads: int = 1,
    rectangles: list[list[Rectangle]] | None = None,
) -> Failures:
    """Write sample i to ``slots[i]`` of a batch's arrays: that of the images, and then any of the masks.

    With ``rectangles``, the images are written as `StackedLevels`.
    """
    images, *masks = arrays
    own_masks = [[each[slot] for each in masks] for slot in slots.tolist()] if masks else []
    out = (
        Stacked(conversion, images, slots)
        if rectangles is None
        else StackedLevels(conversion, images, slots, rectangles)
    )
    return _realize_both(pictures, conversion.form, out, own_masks, threads)


def _realize_both(
    pictures: Pictures, form: Form, images: Destination, masks: Sequence[Sequence[NDArray[Any]]], threads: int
) -> Failures:
    failures = realize(pictures.images, pictures.ops, images, threads)
    if pictures.masks and form.mask:
        return realize(pictures.masks, pictures.ops.for_masks(), Masks(form.mask, masks), threads) | failures
    return failures


def as_values(
    pictures: Pictures, conversion: Convert, info: Callable[[int], dict[Any, Any]], threads: int = 1
) -> Iterator[Any]:
    """Yield each sample in new memory and in the form of ``conversion``, or else its `UnreadableError`.

    ``info`` gives a sample's ``info``, which only a PIL image needs.
    """
    form, count = conversion.form, len(pictures.ops)
    runs = [slice(0, 1)]
    if count > 1:
        runs = even_runs(pictures.ops.sizes.prod(1) * (3 * form.dtype.itemsize), _AT_ONCE * threads)
    for run in runs:
        samples = range(count)[run]
        values = _values(pictures if len(runs) == 1 else pictures.take(samples), conversion, threads)
        for sample, value in zip(samples, values):
            try:
                if form.image.pil and not isinstance(value, UnreadableError):
                    (value[0] if form.mask else value).info = info(sample)
            except UnreadableError as error:
                value = error
            yield value


def _values(pictures: Pictures, conversion: Convert, threads: int) -> list[Any]:
    form, sizes = conversion.form, pictures.ops.sizes
    layouts = [form.layouts(height, width) for height, width in sizes.tolist()]
    masks = [[torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in own[1:]] for own in layouts]
    out: Destination
    if form.image.pil or form.image.container is Interleaved:
        out = Levels(sizes, form.image.channels)
    elif len(sizes) > 1 and (sizes == sizes[0]).all():  # A kernel call for each would cost more than a small image.
        stacked = torch.empty((len(sizes), *layouts[0][0][0]), dtype=form.dtype, device="cpu")
        arrays = as_array(channels_last(stacked) if form.output.channels_last else stacked)
        out, images = Stacked(conversion, arrays, np.arange(len(sizes))), [as_value(each, form) for each in arrays]
    else:
        tensors = [_empty(own[0][0], form) for own in layouts]
        out, images = Separate(conversion, list(map(as_array, tensors))), [_typed(each, form) for each in tensors]
    failures = _realize_both(pictures, form, out, [[mask.numpy() for mask in own] for own in masks], threads)
    if isinstance(out, Levels):
        images = [out.pictures.picture(place) for place in range(len(sizes))]
        images = list(map(as_pil, images)) if form.image.pil else images
    if form.mask:
        images = [
            paired(form, image, [mask.as_subclass(form.mask.container) for mask in own])
            for image, own in zip(images, masks)
        ]
    return [failures.get(place, image) for place, image in enumerate(images)]


def _empty(shape: tuple[int, ...], form: Form) -> torch.Tensor:
    channels, height, width = shape
    strides = (1, width * channels, channels) if form.output.channels_last else (height * width, width, 1)
    return torch.empty_strided(shape, strides, dtype=form.dtype, device="cpu")


def _typed(image: torch.Tensor, form: Form) -> Any:
    image = image.flatten() if form.output.flat else image
    if form.image.container is np.ndarray:
        return image.numpy()
    return image if form.image.container is torch.Tensor else image.as_subclass(form.image.container)


def as_tensor(array: NDArray[Any], dtype: torch.dtype) -> torch.Tensor:
    """The reverse of `as_array`. It has a storage of its own, so saving one sample doesn't save its batch."""
    tensor = torch.from_numpy(array)
    return tensor.view(dtype) if dtype is torch.bfloat16 else tensor


def as_value(array: NDArray[Any], form: Form, dtype: torch.dtype | None = None) -> Any:
    """One image of a stacked array, in the form's container. They share their memory."""
    return _typed(as_tensor(array, dtype or form.dtype), form)


def as_pil(pixels: Bytes) -> PIL.Image.Image:
    """A copy of contiguous H×W×C levels, with one channel or three."""
    return PIL.Image.frombytes("RGB" if pixels.shape[2] == 3 else "L", pixels.shape[1::-1], pixels.data)


def paired(form: Form, image: Any, masks: Sequence[Any], group: type = tuple) -> tuple[Any, Any]:
    """An image with its mask, or with the ``group`` of its reduced masks."""
    return image, group(masks) if form.mask and form.mask.reductions else masks[0]
