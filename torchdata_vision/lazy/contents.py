"""What lazy tensors will hold, which part of that each one shows, and how it gets its memory."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..engine.values import as_tensor
from ..memory import buffers
from ..memory.buffers import Layout, as_array
from ..ops.geometry import Crop
from .jobs import Job, Picture
from .trace import Origin


@dataclass(eq=False, slots=True, weakref_slot=True)
class Contents:
    """The memory that some lazy tensors will share, as N×C×H×W. An edit in place changes ``pictures`` for them all.

    Attributes:
        pictures: Alike in size and type. A stack may also hold copies of real tensors.
        interleaved: Whether torchvision's tensor would keep Pillow's order in memory. ``randn_like`` draws by it.
        keeps_strides: Whether that order was asked for, so that our own data sets must keep it too.
        repeats_a_channel: Whether torchvision's tensor would be one channel that is expanded to three.
    """

    pictures: list[Picture | torch.Tensor]
    layout: Layout  # Of one picture.
    interleaved: bool
    keeps_strides: bool = False
    repeats_a_channel: bool = False
    tensors: list[weakref.ref[Any]] = field(default_factory=list)
    inference: bool = field(default_factory=torch.is_inference_mode_enabled)  # As when it was made, whoever reads it.

    @classmethod
    def of(cls, pictures: Sequence[Picture], interleaved: bool) -> "Contents":
        (trace, table), *_ = pictures
        return cls([*pictures], ((len(trace.mode), trace.size[1], trace.size[0]), table.dtype), interleaved)

    def origins(self) -> list[Origin]:
        return [each.trace.origin for each in self.pictures if isinstance(each, Picture)]


class View(NamedTuple):
    """The part of some contents that one tensor shows: consecutive pictures, and the same window of each."""

    contents: Contents
    first: int = 0
    leading: tuple[int, ...] = ()  # The axes before the channels.
    window: Crop | None = None

    @property
    def places(self) -> slice:
        return slice(self.first, self.first + math.prod(self.leading))

    @property
    def shape(self) -> tuple[int, ...]:
        channels, *size = self.contents.layout[0]
        return *self.leading, channels, *(self.window.size if self.window else size)

    def pictures(self) -> list[Picture] | None:
        """What it shows now. None if that is partly real, or cuts a picture that has been written over."""
        pictures: list[Any] = self.contents.pictures[self.places]
        if not all(type(each) is Picture for each in pictures):
            return None
        if self.window is None:
            return pictures
        if any(each.is_patched for each in pictures):
            return None
        return [Picture(trace.then(self.window, self.window.size[::-1]), table) for trace, table in pictures]

    def of_real(self, real: torch.Tensor) -> torch.Tensor:
        """The same part of the contents' N×C×H×W tensor."""
        if self.contents.repeats_a_channel:
            real = real[:, :1].expand_as(real)
        if (part := real[self.places]).shape[0] == 1:  # As unsqueeze strides it, which decides later layouts.
            part = real[(self.first, *[None] * len(self.leading))]
        else:
            part = part.unflatten(0, self.leading)
        if self.window is None:
            return part
        (top, left), (height, width) = self.window.corner, self.window.size
        return part[..., top : top + height, left : left + width]


Allocate = Callable[[list[Layout]], list[torch.Tensor]]


def jobs_for(
    wanted: Sequence[Contents], allocate: Allocate, stock_strides: bool, exact: bool | None = None
) -> tuple[list[Job], list[torch.Tensor]]:
    """Memory for each of the contents, and the jobs that fill it. Contents that are alike lie side by side.

    Args:
        stock_strides: Give them torchvision's strides, and not contiguous ones.
        exact: As for `Picture.conversion`.
    """
    alike: dict[tuple[Layout, bool], list[Contents]] = {}
    for contents in wanted:
        channels_last = contents.interleaved and (stock_strides or contents.keeps_strides)
        alike.setdefault((contents.layout, channels_last), []).append(contents)
    counts = [sum(len(contents.pictures) for contents in group) for group in alike.values()]
    blanks = allocate([((count, *shape), dtype) for count, ((shape, dtype), _) in zip(counts, alike)])
    jobs, reals = [], {}
    for blank, ((_, channels_last), group) in zip(blanks, alike.items()):
        if channels_last:
            blank = buffers.channels_last(blank)
        array, first = as_array(blank), 0
        for contents in group:
            own = slice(first, first + len(contents.pictures))
            first = own.stop
            reals[contents] = blank if len(group) == 1 else as_tensor(array[own], blank.dtype)
            for slot, picture in enumerate(contents.pictures, own.start):
                if isinstance(picture, Picture):
                    jobs.append(Job(picture, picture.conversion(channels_last, exact), array, slot))
                else:
                    array[slot] = as_array(picture)
    return jobs, [reals[contents] for contents in wanted]
