"""Where a batch's results gather: in one tensor for each field while they are alike, or else one by one."""

from typing import Any

import torch
from numpy.typing import NDArray

from ..engine.values import as_tensor, as_value, paired
from ..memory import buffers, narrowed
from ..memory.buffers import as_array
from ..memory.collation import Collated, Sample, collate, is_ordinary
from ..memory.narrowed import Narrowed, Rectangle
from ..ops.form import Form, ImageField
from ..ops.tensors import Convert

_STACKED = Form(ImageField(3, torch.Tensor))  # Collation tells no other image tensor from this.
_DTYPES = torch.float32, torch.uint8, torch.float16, torch.bfloat16


def _is_image(value: Any) -> bool:
    if not (is_ordinary(value) and value.dtype in _DTYPES and value.ndim == 3):
        return False
    return bool(value.numel() and value.is_contiguous() and not value.is_neg())


class Batch:
    """The results of one batch, by slot.

    The first call of `arrays_for` allocates N×C×H×W tensors, and `values` gives views of them. With ``may_collate``,
    only ``default_collate`` gets the batch, so they are made in memory that the main process can map. If its
    loader feeds a device, they may hold levels and narrow ids instead: see `narrow_arrays_for`.

    Attributes:
        rectangles: For each slot, what is to be written over its levels once they are converted.
    """

    def __init__(self, count: int, may_collate: bool = False) -> None:
        self.count, self._may_collate = count, may_collate
        self._values: dict[int, Any] = {}
        self._stack: tuple[Form, list[torch.Tensor]] | None = None
        self._kind: tuple[Any, ...] = ()
        self._arrays: list[NDArray[Any]] = []  # Always the same objects: lazy tensors are grouped by them.
        self._narrows = may_collate and narrowed.is_wanted.get()
        self._deferred: Convert | None = None  # The conversion that the stack still lacks.
        self.rectangles: list[list[Rectangle]] = [[] for _ in range(count)] if self._narrows else []

    def arrays_for(
        self, form: Form, layouts: list[buffers.Layout], deferred: Convert | None = None
    ) -> list[NDArray[Any]] | None:
        """The arrays into which such samples are written, by slot. None if they don't match those already there."""
        kind = (
            form.image.container,
            form.mask,
            form.output.flat,
            form.output.channels_last,
            layouts,
            deferred and deferred.arithmetic,
        )
        if self._stack is None:
            self._deferred = deferred
            stacked = [((self.count, *shape), dtype) for shape, dtype in layouts]
            tensors = buffers.allocate(stacked, outgoing=self._may_collate)
            tensors[0] = buffers.channels_last(tensors[0]) if form.output.channels_last else tensors[0]
            self._stack, self._kind, self._arrays = (form, tensors), kind, list(map(as_array, tensors))
        return self._arrays if kind == self._kind else None

    def narrow_arrays_for(self, conversion: Convert, size: list[int], mask_bytes: int = 0) -> list[NDArray[Any]] | None:
        """`arrays_for` levels, and ids of that many bytes. None also unless the conversion is left to a device."""
        if not (self._narrows and conversion.can_wait):
            return None
        (shape, _), *masks = conversion.form.layouts(*size)
        ids = torch.uint8 if mask_bytes == 1 else torch.int32
        masks = [(sides, ids if ids.itemsize < dtype.itemsize else dtype) for sides, dtype in masks]
        return self.arrays_for(conversion.form, [(shape, torch.uint8), *masks], conversion)

    def put(self, slot: int, value: Any) -> None:
        """A tensor that would be stacked anyway goes to its slot now, while the processor's cache holds it."""
        if self._may_collate and _is_image(value) and (outs := self.arrays_for(_STACKED, [(value.shape, value.dtype)])):
            outs[0][slot] = as_array(value)
        else:
            self._values[slot] = value

    def drop(self, slot: int) -> None:
        self._values.pop(slot, None)

    def _stacked(self) -> tuple[Form, Any, list[Any]]:
        """The images and the masks, as tensors or as `Narrowed`."""
        assert self._stack
        form, (images, *masks) = self._stack
        if self._deferred:
            ids = [Narrowed(each, form.mask.dtype) for each in masks] if form.mask else []
            return form, self._deferred.deferred(images).patched(self.rectangles), ids
        return form, images.flatten(1) if form.output.flat else images, masks

    def values(self) -> list[Any]:
        if self._stack is None:
            return [self._values[slot] for slot in range(self.count)]
        form, images, masks = self._stacked()
        if self._deferred:  # Some samples didn't fit the stack, so all are collated here after all.
            images, masks = images.widen(), [each.widen() for each in masks]
        values: list[Any] = [as_value(image, form, images.dtype) for image in as_array(images)]
        if form.mask:
            levels: list[list[Any]] = [
                [as_tensor(mask, level.dtype).as_subclass(form.mask.container) for mask in level.numpy()]
                for level in masks
            ]
            values = [paired(form, image, own) for image, own in zip(values, zip(*levels))]
        for slot, value in self._values.items():
            values[slot] = value
        return values

    def samples(self, targets: list[Any] | None) -> list[Any]:
        """The samples or, if it can be collated at once, one `Collated`. Where there are masks, ``targets`` is None."""
        if self._may_collate and not self._values:  # Making sample objects would cost CIFAR more than its pixels do.
            form, images, masks = self._stacked()
            if targets is not None:
                return [Collated([images, collate(targets)])]
            return [Collated(list(paired(form, images, masks, list)) if form.mask else images)]
        if targets is not None:
            return list(map(Sample, zip(self.values(), targets)))
        return [Sample(value) if type(value) is tuple else value for value in self.values()]
