"""What every data set offers. Each holds a table and settings, and hands them to a pipeline for every call."""

import copy
import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import get_worker_info

from .._compat import collate_rules
from ..hooks.recording import record_batch
from ..lazy.recording import Recording, current
from ..lazy.trace import raise_it
from ..memory import sharing
from ..memory.collation import Collated, Sample, collate, keeping_layout
from ..memory.pool import process_pool
from ..pipeline.explanation import Explanation, explain
from ..pipeline.pipeline import Fault, Pipeline, Settings, Transform, positions
from ..pipeline.speculation import SpeculativeBatch
from ..sampling import requests
from ..sampling.ranks import current_rank
from ..sampling.requests import with_keys
from ..sources import labels, urls
from ..sources.table import Table, state_to_pickle
from ..transforms.albumentations import prepare_seeds
from .fetching import BatchDataset
from .options import checked


class Default(enum.Enum):
    RECIPE = enum.auto()

    def __repr__(self) -> str:
        return "DEFAULT"


DEFAULT = Default.RECIPE  # The source's standard recipe.


class ImageDataset(BatchDataset):
    """What all the data sets have in common. Each is a map-style ``torch.utils.data.Dataset``.

    A sample is ``(transform(image), target_transform(target))``, where the image is a PIL image. A sample that has no
    label gets the target -1. ``a + b`` joins two data sets, as it does in torch.
    """

    transform: Transform | None = None
    target_transform: Transform | None = None
    classes: list[str] | None = None
    _speculates = True

    def __init__(
        self, table: Table, transform: Transform | None, target_transform: Transform | None, settings: Settings
    ) -> None:
        table.check()
        self._sample_table, self._pipeline_settings = table, settings
        self.transform = checked("transform", transform)
        self.target_transform = checked("target_transform", target_transform)
        self._numbering = labels.Numbering()
        self._pool = process_pool()  # Made before any worker starts, and kept while any dataset lives.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("transform", "transforms"):
            prepare_seeds(value)  # Before any worker gets a copy.
        super().__setattr__(name, value)

    def _make_pipeline(self) -> Pipeline:
        self._sample_table.check()
        if self.classes is not None:
            self._numbering.check(self.classes)
        return Pipeline(self._sample_table, self._transform_to_run(), self.target_transform, self._pipeline_settings)

    def _transform_to_run(self) -> Transform | None:
        return self.transform

    @property
    def targets(self) -> Any:
        """The target of each sample. You can edit them in place, or assign any sequence.

        In `ImageFolder`, change ``samples`` instead. If they are the paths of masks, you can only assign them.
        """
        return self._sample_table.labels

    @targets.setter
    def targets(self, targets: Any) -> None:
        self._sample_table = replace(self._sample_table, labels=labels.positional(targets))

    @property
    def class_to_idx(self) -> dict[str, int] | None:
        """The id for each name in ``classes``, which lists the classes' names. Both are None if the data has none."""
        if self.classes is None:
            return self._numbering.shown or None
        self._numbering.follow(self.classes)
        return self._numbering.shown

    @class_to_idx.setter
    def class_to_idx(self, mapping: dict[str, int]) -> None:
        self._numbering.follow(() if self.classes is None else self.classes)
        self._numbering.shown = mapping

    def __len__(self) -> int:
        return len(self._sample_table)

    def __repr__(self) -> str:
        root, transform = getattr(self, "root", None), getattr(self, "transforms", None)
        root = root and urls.shown(str(root))
        transform = transform if self._sample_table.masks is not None else self.transform or transform
        shown = {"Root location": root, "Transform": transform, "Target transform": self.target_transform}
        lines = [f"{name}: {value}".replace("\n", "\n    ") for name, value in shown.items() if value is not None]
        return "\n    ".join([_heading(self), *lines])

    def __getitem__(self, index: int) -> Any:
        (index,), pipeline = with_keys([index]), self._make_pipeline()
        ahead = self._ahead(pipeline, index)
        sample = ahead.fetch(pipeline, index) if ahead else pipeline.fetch([index], self._parent_rank)[0]
        if pipeline.settings.channels_last:
            return keeping_layout([sample])[0]
        # In a worker it is probably on its way to default_collate, through a wrapper or a subclass.
        return tuple(sample) if isinstance(sample, Sample) and not get_worker_info() else sample

    def _ahead(self, pipeline: Pipeline, index: int) -> SpeculativeBatch | None:
        """The batch that this sample probably belongs to. After one bad guess, the data set guesses no more."""
        if (request := requests.current.get()) is None:
            return None
        if id(self) not in request.ahead:
            guesses = self._speculates and SpeculativeBatch.is_worthwhile(pipeline, request.indices, index)
            ahead = SpeculativeBatch(pipeline, request.keyed_indices(), self._parent_rank) if guesses else None
            request.ahead[id(self)] = ahead
            if ahead:
                request.afterwards.append(lambda: setattr(self, "_speculates", not ahead.was_wasted))
        return request.ahead[id(self)]  # type: ignore[no-any-return]

    def _read_batch(self, indices: Sequence[int], may_collate: bool) -> list[Any]:
        indices, channels_last = with_keys(indices), self._pipeline_settings.channels_last
        if len(indices) and (pipeline := self._batch_pipeline()):
            samples = pipeline.fetch(indices, self._parent_rank, may_collate)
        else:
            samples = requests.Request(indices, indices).one_by_one(self)
            if may_collate and len(samples) > 1 and is_subclassed(self):
                samples = [Collated(collate(samples, keep_layout=channels_last))]
        return keeping_layout(samples) if channels_last else samples

    def _fetch(self, indices: Sequence[int], collate_fn: Callable[[Any], Any]) -> Any:
        """A ``collate_fn`` that is given PIL images, as for a processor, is recorded as steps are."""
        fetch = functools.partial(super()._fetch, indices, collate_fn)
        may_record = not (collate_rules.is_stock(collate_fn) or current.get())
        if not (may_record and (pipeline := self._batch_pipeline()) and pipeline.may_end_lazily):
            return fetch()
        recording = Recording(threads=pipeline.settings.threads, torchvision_strides=True, spans_a_fetch=True)
        return record_batch(recording, fetch, raise_it)

    def _batch_pipeline(self) -> Pipeline | None:
        return None if is_subclassed(self) or (pipeline := self._make_pipeline()).runs_one_at_a_time else pipeline

    def explain(self) -> str:
        """Say which steps are cached, fused or run as written, and why, and what share of the data the cache can hold.

        The text is for people, and may change between releases. docs/guides/find-what-is-slow.md shows how to read it.
        """
        return str(explanation_of(self))

    def prepare(self) -> None:
        """Fill the cache now, in parallel, until it holds every image or is full. Otherwise the first epoch fills it.

        Raises:
            ValueError: The data set reads files, and has no cache.
        """
        self._make_pipeline().prepare()

    def verify(self) -> list[Fault]:
        """Return ``(index, path, reason)`` for each sample that can't be read.

        It decodes every image and mask whole, in parallel and without the cache.
        """
        return self._make_pipeline().verify()

    def subset(self, indices: ArrayLike) -> Self:
        """Return a data set of the same class with some of the samples. It has its own labels, and shares the cache.

        Args:
            indices: The positions of the samples, or a boolean mask with a value for each sample.

        Raises:
            TypeError: A subclass overrides ``__len__``, or overrides ``__getitem__`` and keeps a record of its own for
                each sample. Use ``torch.utils.data.Subset`` there.
        """
        table, chosen = self._make_pipeline().table, np.asarray(indices)
        kept = np.arange(len(self))[chosen] if chosen.dtype == bool else positions(chosen.tolist(), len(table))
        part = self._copy()
        part._keep(table.take(kept))
        self._check_renumbering(part, len(table))
        return part

    def _keep(self, table: Table) -> None:
        self._sample_table = table

    def _check_renumbering(self, part: Self, count: int) -> None:
        """A subclass that looks up its own records by index would pair them with other images."""
        kept = [] if type(self).__len__.__module__.startswith(__package__ or "") else ["__len__"]
        if is_subclassed(self):
            shared = {name: value for name, value in vars(part).items() if value is vars(self).get(name)}
            kept += [name for name, value in shared.items() if labels.has_rows(value, count)]
        if kept:
            raise TypeError(
                f"A subset renumbers the samples, and can't do so in {type(self).__name__}.{kept[0]}. "
                "Use torch.utils.data.Subset or torch.utils.data.random_split."
            )

    def random_split(self, fractions: Sequence[float], seed: int = 0) -> list[Self]:
        """Divide the samples as ``torch.utils.data.random_split`` does, and return a `subset` for each part.

        Args:
            fractions: The share of each part. They add up to 1.
            seed: The seed of the generator that torch's function draws from.
        """
        parts = torch.utils.data.random_split(self, fractions, torch.Generator().manual_seed(seed))
        return [self.subset(part.indices) for part in parts]

    def with_transform(self, transform: Transform | None) -> Self:
        """Return a data set with the same samples and another transform.

        The two share the cache if their transforms begin with the same fixed steps.

        Args:
            transform: The new transform. If the data set has masks or boxes, it replaces ``transforms``.
        """
        other = self._copy()
        other.transform = checked("transform", transform)
        return other

    def _copy(self) -> Self:
        other = copy.copy(self)
        other._sample_table = replace(self._sample_table, labels=copy.copy(self._sample_table.labels))
        other._pipeline_settings = replace(self._pipeline_settings)  # With a plan and reports of its own.
        other.classes, other._numbering = copy.copy(self.classes), copy.deepcopy(self._numbering)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return state_to_pickle(self) | ({"_parent_rank": current_rank()} if sharing.starting_child() else {})


# These are functions because a subclass may have attributes of any public name.


def is_subclassed(dataset: ImageDataset) -> bool:
    return type(dataset).__getitem__ is not ImageDataset.__getitem__


def pipeline_of(dataset: ImageDataset) -> Pipeline:
    return dataset._make_pipeline()


def explanation_of(dataset: ImageDataset) -> Explanation:
    note = (
        f"{type(dataset).__name__}.__getitem__ runs for each sample. Samples run one at a time too, unless every step "
        "is fused and it passes its index to super() without drawing from torch's generator."
    )
    return explain(pipeline_of(dataset), _heading(dataset), [note] if is_subclassed(dataset) else [])


def _heading(dataset: ImageDataset) -> str:
    return f"{type(dataset).__name__}({len(dataset):,} samples)"
