"""Samples that have passed the steps that run as written, and wait to go through the kernels together."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..decoding.masks import as_channels
from ..engine.source import MemoryPixels
from ..engine.values import Pictures
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers
from ..lazy.images import FindInfo, info_as_now, trace_of_any
from ..lazy.tensors import picture_of, view_of
from ..lazy.trace import Fail, Trace, groups, renumbered
from ..ops.form import IMAGE, Fields, Form, form_of
from ..planning.plan import Branch, Segment
from .step_inputs import InfoOf


def form_of_any(value: Any, fields: Fields) -> Form | None:
    """`form_of`, which also knows a lazy tensor."""
    if fields == IMAGE and (view := view_of(value)) and (picture := picture_of(value)):
        conversion = picture.conversion(view.contents.keeps_strides, exact=False)
        return conversion.form.with_image(container=value.stands_for)
    return form_of(value, fields)


@dataclass
class Waiting:
    """Samples of one form that go on from the same node. They are copies: a step may use its memory again."""

    node: Segment | Branch
    form: Form
    slots: list[int] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    infos: list[FindInfo] = field(default_factory=list)
    masks: list[Bytes] = field(default_factory=list)

    @property
    def only_converts(self) -> bool:
        """Whether all that is left to do is to convert pixels that are in memory."""
        converts = isinstance(self.node, Segment) and not (self.node.actions or self.node.then)
        return converts and self.traces[0].origin.pixels is not None

    def add(self, slot: int, value: Any) -> int:
        """Returns the bytes that the sample holds while it waits."""
        image, mask = value if self.form.mask else (value, None)
        if mask is None and (picture := picture_of(image)):
            trace = picture.trace
        elif self.form.image.pil:
            trace = trace_of_any(image)
        else:
            trace = Trace.of_array(_interleaved(image.numpy()), "RGB" if len(image) == 3 else "L")
        # A mask has had the image's ops already, and several views would each decode the file.
        if (mask is not None or isinstance(self.node, Branch)) and (trace.ops or trace.origin.pixels is None):
            trace = Trace.of_array(trace.pixels(), trace.mode)
        self.slots.append(slot)
        self.traces.append(trace)
        self.infos.append(info_as_now(image) if self.form.image.pil else dict)
        if mask is not None:
            self.masks.append(as_channels(mask.numpy().reshape(mask.shape[-2:])).copy())
        return trace.origin.nbytes

    def groups(self, fail: Fail) -> Iterator[tuple[Pictures, InfoOf, Integers]]:
        """Pictures that can be realized together, with their slots. ``fail`` hears an unreadable one's slot."""
        for pictures, places in groups(self.traces, renumbered(fail, self.slots)):
            if self.masks:
                pictures = pictures._replace(masks=MemoryPixels(Arena.of([self.masks[place] for place in places])))
            infos = [self.infos[place] for place in places]
            yield pictures, lambda place, infos=infos: infos[place](), np.array(self.slots)[places]  # type: ignore[misc]


def _interleaved(planes: Bytes) -> Bytes:
    return planes.transpose(1, 2, 0).copy() if planes.strides[0] == 1 else np.stack(list(planes), axis=2)
