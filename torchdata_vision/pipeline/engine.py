"""Runs steps on a batch: fused where they can be, as written where they can't."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import PIL.Image

from ..decoding.masks import as_channels
from ..kernels.parameters import Bytes
from ..planning.draws import Keys, derive
from ..planning.form import Form, form_of
from ..planning.rule import flatten, is_hooked
from ..planning.segment import Segment, plan_segment
from ..transforms import MultiView
from .layers import ListLayer, Pictures
from .results import Results, Stacked
from .seeding import Seeder

_HELD_BYTES = 64 << 20  # Intermediate images wait for the rest of their batch up to this total.


@dataclass
class _Waiting:
    """Samples that go on from the same step in the same form."""

    samples: list[int] = field(default_factory=list)
    images: list[Bytes] = field(default_factory=list)
    masks: list[Bytes] = field(default_factory=list)
    infos: list[dict[Any, Any]] = field(default_factory=list)

    def add(self, sample: int, value: Any, paired: bool) -> int:
        image, mask = value if paired else (value, None)
        is_pil = isinstance(image, PIL.Image.Image)
        # A copy: a step may return memory that it uses again for the next sample.
        pixels = np.asarray(image) if is_pil else np.stack(list(image.numpy()), axis=2)
        self.samples.append(sample)
        self.images.append(np.ascontiguousarray(np.atleast_3d(pixels)))
        self.infos.append(image.info if is_pil else {})
        if mask is not None:
            self.masks.append(as_channels(mask.numpy().reshape(mask.shape[-2:])).copy())
        return pixels.nbytes

    def pictures(self) -> Pictures:
        masks = ListLayer(self.masks) if self.masks else None
        return Pictures(ListLayer(self.images), masks, info=lambda sample: dict(self.infos[sample]))


@dataclass
class Engine:
    """One batch's run. A ``paired`` value is an image and a mask, which steps take as two arguments."""

    steps: Sequence[Any]
    seeder: Seeder
    paired: bool = False
    fuse: bool = True
    stack: bool = True  # Write the results into one tensor where their sizes allow.
    outgoing: bool = False  # That tensor is the batch that DataLoader delivers.
    _segments: dict[tuple[int, Form], Segment] = field(default_factory=dict, init=False)

    def segment(self, position: int, form: Form) -> Segment:
        if (position, form) not in self._segments:
            unfused = Segment(position, "fuse=False", form, [])
            self._segments[position, form] = plan_segment(self.steps, position, form) if self.fuse else unfused
        return self._segments[position, form]

    def run(self, segment: Segment, pictures: Pictures, keys: Keys) -> Stacked | list[Any]:
        """Run a segment on its pictures, then the remaining steps."""
        results = Results(segment, pictures, keys)
        if segment.stop == len(self.steps) and self.stack and results.stackable:
            return results.stacked(self.outgoing)
        return self.resume(segment.stop, map(results.value, range(len(keys))), keys, segment.stop + 1)

    def resume(self, position: int, values: Iterable[Any], keys: Keys, fusable: int = 0) -> Stacked | list[Any]:
        """Run the steps from ``position`` on values of any type. No step before ``fusable`` is fused."""
        finished: dict[int, Any] = {}
        for groups in self._gather(position, values, keys, fusable, finished):
            for (start, form), waiting in groups.items():
                whole = len(waiting.samples) == len(keys)
                engine = self if whole else replace(self, outgoing=False)
                result = engine._run_waiting(start, form, waiting.pictures(), keys[waiting.samples])
                if whole:
                    return result
                finished.update(zip(waiting.samples, as_samples(result)))
        return [finished[sample] for sample in range(len(keys))]

    def _gather(
        self, first: int, values: Iterable[Any], keys: Keys, fusable: int, finished: dict[int, Any]
    ) -> Iterator[dict[tuple[int, Form], _Waiting]]:
        """Take each value through steps as written, until it is finished or the kernels can go on."""
        groups: dict[tuple[int, Form], _Waiting] = {}
        held, seeds = 0, self.seeder.seeds(keys, first)
        for sample, value in enumerate(values):
            if first < len(self.steps):
                self.seeder.seed(seeds[sample])
            for position in range(first, len(self.steps)):
                form = form_of(value, self.paired) if self.fuse else None
                if form and (self.has_views(position) or (position >= fusable and self.resumes(position, form))):
                    held += groups.setdefault((position, form), _Waiting()).add(sample, value, self.paired)
                    break
                value = self.steps[position](*value) if self.paired else self.steps[position](value)
            else:
                finished[sample] = value
            if held > _HELD_BYTES:
                yield groups
                groups, held = {}, 0
        yield groups

    def resumes(self, position: int, form: Form) -> bool:
        """Whether fusing from here does more than copy the pixels there and back."""
        segment = self.segment(position, form)
        return bool(segment.actions) or segment.form.floating or (segment.stop == len(self.steps) > position)

    def has_views(self, position: int) -> bool:
        return self.fuse and type(self.steps[position]) is MultiView and not is_hooked(self.steps[position])

    def _run_waiting(self, position: int, form: Form, pictures: Pictures, keys: Keys) -> Stacked | list[Any]:
        if not self.has_views(position):
            return self.run(self.segment(position, form), pictures, keys)
        views = []
        for number, transform in enumerate(self.steps[position].transforms):
            engine = replace(self, steps=flatten(transform, self.paired), outgoing=False)
            own_keys = derive(keys, (position + 1 << 32) + number)
            views.append(as_samples(engine.run(engine.segment(0, form), pictures, own_keys)))
        return self.resume(position + 1, map(list, zip(*views)), keys)


def as_samples(result: Stacked | list[Any]) -> list[Any]:
    return result.samples() if isinstance(result, Stacked) else result
