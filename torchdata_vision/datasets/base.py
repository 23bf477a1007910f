"""The base class that runs a plan. A source says only where its pictures and labels are."""

import copy
import enum
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import Dataset, get_worker_info

from ..kernels.parameters import Integers
from ..loading import sharing, torch_internals
from ..loading.collation import Collated, Sample, collate
from ..loading.keys import current_rank, draw_keys
from ..loading.pool import process_pool
from ..pipeline import explanation
from ..pipeline.engine import Engine, as_samples
from ..pipeline.layers import Pictures
from ..pipeline.results import Stacked
from ..pipeline.seeding import Seeder
from ..planning.canvas import UnfitError
from ..planning.draws import Keys
from ..planning.form import Form
from ..planning.rule import flatten
from ..planning.segment import Segment
from . import targets as labels

Transform = Callable[..., Any]
Outcome = tuple[Stacked | list[Any], Integers]  # The results, and the samples that they come from.


class Default(enum.Enum):
    RECIPE = enum.auto()

    def __repr__(self) -> str:
        return "DEFAULT"


DEFAULT = Default.RECIPE  # The source's standard recipe.


class Fault(NamedTuple):
    """A sample that can't be read."""

    index: int  # type: ignore[assignment]
    path: str
    reason: str


def checked(name: str, transform: Transform | None) -> Transform | None:
    if not (transform is None or callable(transform)):
        raise TypeError(f"{name} is a {type(transform).__name__}. Pass a callable, such as v2.Compose([...]).")
    return transform


class ImageSource(Dataset[Any], ABC):
    """A sample is ``(transform(image), target_transform(target))``, the image being a PIL image."""

    def __init__(
        self, targets: Any, transform: Transform | None, target_transform: Transform | None, fuse: bool
    ) -> None:
        self._held_targets, self._fuse = targets, fuse
        self.transform = checked("transform", transform)
        self.target_transform = checked("target_transform", target_transform)
        self.classes: list[str] | None = None
        self._numbering = labels.Numbering()
        self._pool = process_pool()  # Made before any worker starts, and kept while any dataset lives.
        self._parent_rank: int | None = None
        self._check_targets()

    @abstractmethod
    def _records(self) -> int:
        """How many there are. Not ``len(self)``, which a subclass may override to repeat or shorten an epoch."""

    @abstractmethod
    def _form(self) -> Form: ...

    @abstractmethod
    def _pictures(self, indices: Integers, segment: Segment) -> Pictures: ...

    @abstractmethod
    def _keep(self, indices: Integers) -> None:
        """Narrow this copy's records to ``indices``."""

    @property
    def targets(self) -> Any:
        """One for each sample. Edit them in place, or assign any sequence."""
        return self._held_targets

    @targets.setter
    def targets(self, targets: Any) -> None:
        self._held_targets = labels.positional(targets)

    @property
    def class_to_idx(self) -> dict[str, int] | None:
        if self.classes is None:
            return self._numbering.shown or None
        self._numbering.follow(self.classes)
        return self._numbering.shown

    @class_to_idx.setter
    def class_to_idx(self, mapping: dict[str, int]) -> None:
        self._numbering.follow(() if self.classes is None else self.classes)
        self._numbering.shown = mapping

    def __len__(self) -> int:
        return self._records()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} samples)"

    def __getitem__(self, index: int) -> Any:
        (sample,) = self._fetch([index], stack=False, collated=False)
        # In a worker it is probably on its way to default_collate, through a wrapper or a subclass.
        return Sample(sample) if type(sample) is tuple and get_worker_info() else sample

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """The samples of a batch. DataLoader calls this."""
        if type(self).__getitem__ is not ImageSource.__getitem__ or not len(indices) or self._takes_turns():
            return [self[index] for index in indices]
        samples = self._fetch(indices, stack=True, collated=torch_internals.feeds_default_collate())
        return [Sample(sample) if type(sample) is tuple else sample for sample in samples]

    def _takes_turns(self) -> bool:
        """Whether to finish each sample before the next: users' code may leave state for ``target_transform``."""
        if not self._fuse or self.target_transform is None:
            return not self._fuse
        engine = self._engine(Seeder(False))
        return engine.segment(0, self._form()).stop < len(engine.steps)

    def _fetch(self, asked: Sequence[int], stack: bool, collated: bool) -> list[Any]:
        self._check_targets()
        if self.classes is not None:
            self._numbering.check(self.classes)
        indices, (keys, seeded) = self._positions(asked), draw_keys(asked, self._parent_rank)
        with Seeder(seeded).restoring() as seeder:
            engine = self._engine(seeder, stack, collated)
            result, indices = self._run(engine, indices, keys)
            targets = None if engine.paired else self._served_targets(indices, keys, seeder)
        if collated and isinstance(result, Stacked):
            return [Collated(list(result.collated()) if targets is None else [result.images, collate(targets)])]
        return as_samples(result) if targets is None else list(zip(as_samples(result), targets))

    def _positions(self, asked: Any) -> Integers:
        indices, count = np.fromiter(map(operator.index, asked), np.int64), self._records()
        if len(outside := indices[(indices >= count) | (indices < -count)]):
            raise IndexError(f"Index {outside[0]} is outside this data set of {count:,} samples.")
        return indices % max(count, 1)

    def _transform_to_run(self) -> Transform | None:
        return self.transform

    def _engine(self, seeder: Seeder, stack: bool = False, outgoing: bool = False) -> Engine:
        paired, transform = self._form().masked, self._transform_to_run()
        steps = flatten(transform, paired) if self._fuse or transform is None else [transform]
        return Engine(steps, seeder, paired, self._fuse, stack, outgoing)

    def _render(self, engine: Engine, indices: Integers, keys: Keys) -> Stacked | list[Any]:
        segment = engine.segment(0, self._form())
        return engine.run(segment, self._pictures(indices, segment), keys)

    def _run(self, engine: Engine, indices: Integers, keys: Keys) -> Outcome:
        try:
            return self._render(engine, indices, keys), indices
        except UnfitError as error:
            if len(indices) == 1:
                raise ValueError(f"{self._describe(int(indices[0]))}: {error}.") from None
            unfit = error
        for sample in range(len(indices)):  # To name the one at fault.
            self._run(engine, indices[sample : sample + 1], keys[sample : sample + 1])
        raise unfit

    def _describe(self, index: int) -> str:
        return f"Sample {index}"

    def _check_targets(self) -> None:
        if self._held_targets is not None and len(self._held_targets) != (count := self._records()):
            raise ValueError(f"There are {count:,} images and {len(self._held_targets):,} targets. Give one for each.")

    def _targets_at(self, indices: Integers) -> list[Any]:
        return [-1] * len(indices) if self._held_targets is None else labels.served(self._held_targets, indices)

    def _served_targets(self, indices: Integers, keys: Keys, seeder: Seeder) -> list[Any]:
        targets = self._targets_at(indices)
        if self.target_transform is not None:
            for sample, seed in enumerate(seeder.seeds(keys, -1)):
                seeder.seed(seed)
                targets[sample] = self.target_transform(targets[sample])
        return targets

    def explain(self) -> str:
        """Say how each step runs, and why. The text is for people, and may change between releases."""
        engine = self._engine(Seeder(True))
        rows = explanation.explain_steps(engine, self._form(), self._example, 0)
        return "\n".join([repr(self), *explanation.table(rows), *explanation.advice(rows)])

    def _example(self) -> Any:
        """The first sample, as the transform receives it."""
        engine = Engine([], Seeder(False), self._form().masked, stack=False)
        return as_samples(self._run(engine, np.zeros(1, np.int64), np.zeros(1, np.uint64))[0])[0]

    def prepare(self) -> None:
        """Fill the cache ahead of training. Pixels that are held in memory need none."""

    def verify(self) -> list[Fault]:
        """The samples that can't be read, with reasons."""
        return []

    def subset(self, indices: ArrayLike) -> Self:
        """A data set of the same class with these samples, given by position or as a mask. It shares the cache."""
        self._check_targets()
        chosen = np.asarray(indices.numpy() if isinstance(indices, torch.Tensor) else indices)
        positions = np.arange(len(self))[chosen] if chosen.dtype == bool else self._positions(chosen.tolist())
        part = self._copy()
        part._keep(positions)
        self._check_renumbering(part)
        return part

    def _check_renumbering(self, part: Self) -> None:
        """A subclass that looks up its own records by index would pair them with other images."""
        kept = ["__len__"] if type(self).__len__ is not ImageSource.__len__ else []
        if type(self).__getitem__ is not ImageSource.__getitem__:
            shared = {name: value for name, value in vars(part).items() if value is vars(self).get(name)}
            kept += [name for name, value in shared.items() if labels.has_rows(value, self._records())]
        if kept:
            raise TypeError(
                f"A subset renumbers the samples, and can't do so in {type(self).__name__}.{kept[0]}. "
                "Use torch.utils.data.Subset or torch.utils.data.random_split."
            )

    def _keep_targets(self, indices: Integers) -> None:
        self._held_targets = None if self._held_targets is None else labels.take(self._held_targets, indices)

    def random_split(self, fractions: Sequence[float], seed: int = 0) -> list[Self]:
        """Disjoint subsets, as ``torch.utils.data.random_split`` draws them from a generator with this seed."""
        parts = torch.utils.data.random_split(self, fractions, torch.Generator().manual_seed(seed))
        return [self.subset(part.indices) for part in parts]

    def with_transform(self, transform: Transform | None) -> Self:
        """The same samples through another transform. Entries of the cache are shared where their steps are."""
        other = self._copy()
        other.transform = checked("transform", transform)
        return other

    def _copy(self) -> Self:
        other = copy.copy(self)
        other._held_targets, other.classes = copy.copy(self._held_targets), copy.copy(self.classes)
        other._numbering = copy.deepcopy(self._numbering)
        return other

    def __getstate__(self) -> dict[str, Any]:
        if not sharing.starting_child():
            return dict(vars(self))
        state = {name: self._for_child(value) for name, value in vars(self).items()}
        return {**state, "_parent_rank": current_rank()}

    def _for_child(self, value: Any) -> Any:
        if value is self._held_targets and isinstance(value, list) and set(map(type, value)) == {int}:
            return sharing.Rebuilt(labels.int_list, np.array(value))
        return sharing.for_child(value) if isinstance(value, np.ndarray) else value
