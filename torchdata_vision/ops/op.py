"""What an operation is, and the list that holds a batch's operations.

Sizes and positions are (rows, columns) in pixels, counted from the top left corner.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import PIL.Image

from ..kernels.parameters import Flags, Integers
from .passes import PassBuilder

Pairs = Any  # One (rows, columns) for all samples, or an integer array with a row for each.


class UnfitError(ValueError):
    """A step can't be applied to an image of this size. ``sample`` is the image's place in its `OpList`."""

    def __init__(self, message: str, sample: int = 0) -> None:
        super().__init__(message)
        self.sample = sample


@dataclass(slots=True, repr=False, eq=False)
class Op:
    """One operation, for one sample or for a batch.

    To add one, subclass this and define `fold` and `reference`. Also define `size_after` if it changes the size,
    `for_masks` if it moves pixels, and `settings` if it has a field that is not `PER_SAMPLE`.
    """

    # The fields that may hold a value for each sample, with the number of axes of a single value.
    PER_SAMPLE: ClassVar[dict[str, int]] = {}
    # Where samples differ in their next op, the lowest rank goes first. That tends to need the fewest passes.
    RANK: ClassVar[int] = 9
    # Whether it needs whole pictures, and so costs the other samples of its list their windows too.
    READS_ALL: ClassVar[bool] = False
    # Whether it applies to the finished output, and not to levels. Its reference then takes or gives a tensor.
    ON_OUTPUT: ClassVar[bool] = False
    # Whether the kernels are sure to give the very bytes of `reference`. Others may be a level off.
    EXACT: ClassVar[bool] = False

    @property
    def is_exact(self) -> bool:
        """Whether a batch has the same bytes if it is made without the kernel. The output's ops never use that."""
        return self.EXACT or self.ON_OUTPUT

    def size_after(self, sizes: Integers) -> Pairs | None:
        """The sizes that it makes of these, or None if it keeps them."""
        return None

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        """Add it to the kernels' passes, for the samples that are ``active``, which is bool (N,).

        A `PER_SAMPLE` field may hold one value or N rows.
        """
        raise NotImplementedError

    def reference(self, image: PIL.Image.Image) -> Any:
        """What Pillow or torchvision makes of one sample. The tests hold the kernels to this."""
        raise NotImplementedError

    def for_masks(self) -> "Op | None":
        """What happens to a mask meanwhile. None if it is left alone."""
        return None

    def does_nothing(self) -> bool:
        """For one sample. A batch's op may have values with which some samples stay as they are."""
        return False

    @property
    def settings(self) -> Hashable:
        """Ops of one type with equal settings differ only in their `PER_SAMPLE` fields, and so run as one."""
        return ()

    def take(self, samples: Any) -> Self:
        """The op for some of a batch's samples, given as an index of a NumPy array."""
        varying = {name: getattr(self, name) for name, axes in self.PER_SAMPLE.items()}
        taken = {name: value[samples] for name, value in varying.items() if np.ndim(value) > self.PER_SAMPLE[name]}
        return dataclasses.replace(self, **taken)

    def __repr__(self) -> str:
        fields = (getattr(self, field.name) for field in dataclasses.fields(self))
        return f"{type(self).__name__}({', '.join(map(shown, fields))})"


def shown(value: Any) -> str:
    """A field's value as `explain` prints it."""
    if isinstance(value, tuple | list) or np.ndim(value):
        return f"({', '.join(map(shown, value))})"
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


class OpList:
    """The operations for a batch of pictures, in order. It knows the pictures' sizes, and none of their pixels.

    Attributes:
        first_sizes, sizes: Samples × (height, width), before any op and after those so far.
        active: The samples to which `add` applies an op. A step such as ``RandomApply`` narrows it for a while.
        ops: Each op, with the samples to which it applies.

    Args:
        shrink: For each sample, the factor by which the decoder reduces it from ``stored_sizes``.
    """

    def __init__(self, stored_sizes: Integers, shrink: Integers | None = None) -> None:
        self._stored_sizes, self._shrink = stored_sizes, shrink
        self.sizes = self.first_sizes = stored_sizes if shrink is None else -(-stored_sizes // shrink[:, None])
        self.active: Flags = np.ones(len(stored_sizes), bool)
        self.ops: list[tuple[Op, Flags]] = []

    def __len__(self) -> int:
        """The number of samples."""
        return len(self.sizes)

    def add(self, op: Op, chosen: Flags | None = None) -> None:
        """Append an op for the active samples, or for those of them that are ``chosen``."""
        active = self.active if chosen is None else self.active & chosen
        if (sizes := op.size_after(self.sizes)) is not None:
            sizes = np.where(active[:, None], sizes, self.sizes)
            self.require(sizes > 0, "and resizing would leave no pixel. Ask for a larger size")
            self.sizes = sizes
        self.ops.append((op, active))

    def add_chains(self, chains: Sequence[Sequence[Op]]) -> None:
        """Append a chain of single-sample ops for each sample, merging those that can run as one."""
        waiting = {sample: list(reversed(chain)) for sample, chain in enumerate(chains) if chain}
        while waiting:
            leader = min((chain[-1] for chain in waiting.values()), key=lambda op: op.RANK)
            kind, settings = type(leader), leader.settings
            samples = [
                sample
                for sample, chain in waiting.items()
                if type(chain[-1]) is kind and chain[-1].settings == settings
            ]
            merged = [waiting[sample].pop() for sample in samples]
            chosen = np.zeros(len(self), bool)
            chosen[samples] = True
            self.add(_merged(merged, chosen) if len(merged) > 1 else leader, chosen)
            waiting = {sample: chain for sample, chain in waiting.items() if chain}

    def require(self, satisfied: Flags, problem: str) -> None:
        """Raise `UnfitError` for the first active sample whose row of ``satisfied`` is not all true."""
        if np.count_nonzero(satisfied) < satisfied.size and (unfit := self.active & ~satisfied.all(1)).any():
            height, width = self.sizes[sample := int(unfit.argmax())]
            raise UnfitError(f"at this step the image is {height} high and {width} wide, {problem}", sample)

    def sizes_before_draft(self) -> tuple[Integers, Any]:
        """For a resize: the sizes from which it works out its result, and its `Resize.extent`.

        Before the first op, these tell of the picture as it was before the decoder shrank it.
        """
        if self._shrink is None or self.ops:
            return self.sizes, (0.0, 0.0)
        return self._stored_sizes, self._stored_sizes / self._shrink[:, None]

    def take(self, samples: Any) -> "OpList":
        """A new list for some of the samples, given as a slice or a list of places."""
        part = OpList(self._stored_sizes[samples], None if self._shrink is None else self._shrink[samples])
        part.ops = [(op.take(samples), active[samples]) for op, active in self.ops]
        part.sizes = self.sizes[samples]
        return part

    def for_masks(self) -> "OpList":
        """The ops that keep the pictures' masks in line with them."""
        masks = OpList(self.first_sizes)
        masks.ops = [(moved, active) for op, active in self.ops if (moved := op.for_masks())]
        masks.sizes = self.sizes
        return masks

    def of_sample(self, sample: int) -> list[Op]:
        """The ops that do something to one sample, each with that sample's values."""
        own = (op.take(sample) for op, active in self.ops if active[sample])
        return [op for op in own if not op.does_nothing()]

    def fold(self) -> PassBuilder:
        """The kernels' passes that do all the ops."""
        builder = PassBuilder(self.first_sizes)
        for op, active in self.ops:
            op.fold(builder, active)
        return builder

    def reference(self, sample: int, image: PIL.Image.Image) -> Any:
        """One sample's result from Pillow and torchvision alone."""
        for op in self.of_sample(sample):
            image = op.reference(image)
        return image


def _merged(ops: Sequence[Op], chosen: Flags) -> Op:
    """One op with a row for every sample of a batch, from one op for each of the ``chosen``."""
    fields = {}
    for name in ops[0].PER_SAMPLE:
        rows = np.array([getattr(op, name) for op in ops])
        fields[name] = np.zeros((len(chosen), *rows.shape[1:]), rows.dtype)
        fields[name][chosen] = rows
    return dataclasses.replace(ops[0], **fields)


def spelled(*numbers: float) -> str:
    """Numbers for a cache's key. Nine digits tell all float32 values apart, whatever type holds them."""
    return " ".join(f"{number:.9g}" for number in numbers)
