"""Anyone's map-style data set, with the work on its images done a batch at a time."""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, IterableDataset

from .._compat import collate_rules
from ..errors import UnreadableError
from ..hooks import recording_with
from ..lazy import finishing
from ..lazy.recording import Recording, current
from ..lazy.report import NOTHING_FUSED, Report
from ..memory.collation import Collated
from ..memory.pool import process_pool
from ..pipeline.explanation import listing_ops
from ..pipeline.once import WarnOnce
from ..pipeline.pipeline import Settings
from ..reading import surveys
from ..reading.lazy_files import LazyFileReader
from ..reading.reader import Caching, Reader
from ..sampling.keys import KeyedIndex, draw_keys
from ..sampling.requests import with_keys
from ..sampling.seeding import Seeder
from ..sources.opened import OpenedFiles
from ..sources.paths import PathLike
from ..sources.table import Table
from .base import ImageDataset
from .fetching import BatchDataset, reads_batches

_EXPLAINED = 8
_NOT_OPENED = (
    "No image came from open_image, so decoding is neither fused nor cached. Call torchdata_vision.open_image in "
    "place of PIL.Image.open, or give torchvision's data set a loader= that does."
)


def _blame(index: Any, error: UnreadableError) -> None:
    raise type(error)(f"Sample {index}: {error}" if index is not None else str(error)) from error


class FusedDataset(BatchDataset):
    """Attributes that it lacks are read from, and written to, the data set that it wraps."""

    _must_keep_order = True
    _fused: Any
    _fused_opener: LazyFileReader
    _fused_threads: int
    _fused_first: WarnOnce

    def __init__(self, dataset: Any, opener: LazyFileReader, threads: int) -> None:
        # The pool is made before any worker starts, and kept while any data set lives.
        own = {"_fused_opener": opener, "_fused_threads": threads, "_fused_pool": process_pool()}
        vars(self).update(own, _fused=dataset, _fused_first=WarnOnce())

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_fused")):
            raise AttributeError(name)
        return getattr(self._fused, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._fused, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._fused, name)

    def __copy__(self) -> "FusedDataset":
        """Of the wrapped data set too, or setting the copy's ``transform`` would set the original's."""
        return FusedDataset(copy.copy(self._fused), self._fused_opener, self._fused_threads)

    def __len__(self) -> int:
        return len(self._fused)

    def __repr__(self) -> str:
        return f"fuse_dataset({self._fused!r})"

    def __add__(self, other: Any) -> Any:
        return FusedDataset(ConcatDataset([self, other]), LazyFileReader(), self._fused_threads)

    def __getitem__(self, index: Any) -> Any:
        if (outer := current.get()) and outer.opener:  # It joins the batch of a data set that wraps this one.
            outer.opener, before = self._fused_opener, outer.opener
            try:
                return self._fused[index]
            finally:
                outer.opener = before
        recording = self._new_recording()
        (sample,) = self._record(with_keys([index]), recording, together=False)
        finishing.finish(recording, _blame)
        return sample

    def _read_batch(self, indices: Sequence[Any], may_collate: bool) -> list[Any]:
        recording, jobs = self._new_recording(), list[finishing.Job]()
        samples = self._record(with_keys(indices), recording)
        if len(indices) > 1:
            self._fused_first.advise(_advice(recording))
        if may_collate and not collate_rules.has_users_rules():
            samples = [Collated(finishing.collate(samples, jobs))]
        finishing.finish(recording, _blame, jobs)
        return samples

    def _new_recording(self) -> Recording:
        return Recording(self._fused_opener, self._fused_threads, torchvision_strides=True)

    def _record(self, indices: Sequence[Any], recording: Recording, together: bool = True) -> list[Any]:
        """Run the user's code. Only a `ReproducibleSampler`'s indices make us touch the generators."""
        dataset, keyed = self._fused, all(isinstance(index, KeyedIndex) for index in indices)
        with Seeder(keyed) as seeder, recording_with(recording):
            seeds = seeder.seeds(draw_keys(indices)[0], 0) if keyed else [0] * len(indices)
            samples = []
            try:
                if together and len(indices) and reads_batches(dataset):
                    seeder.seed(seeds[0])
                    samples = dataset.__getitems__(indices)
                else:
                    for index, seed in zip(indices, seeds):
                        recording.begin(index)
                        seeder.seed(seed)
                        samples.append(dataset[index])
            except UnreadableError as error:
                _blame(recording.sample, error)
            except OSError as error:  # Pillow's errors name no file.
                if recording.last_opened:
                    error.add_note(f"Sample {recording.sample}: the last file opened was {recording.last_opened}.")
                raise
        return samples

    def explain(self) -> str:
        """Say which calls are recorded and which need pixels, from running ``__getitem__`` on a few samples.

        The global generators are left as they were. The text is for people, and may change between releases.
        """
        report = Report()
        recording, spread = Recording(LazyFileReader(), report=report), surveys.spread(len(self))
        indices = [KeyedIndex(index) for index in np.unique(spread[:: -(-len(spread) // _EXPLAINED) or 1]).tolist()]
        self._record(indices, recording)
        with listing_ops() as ops, contextlib.suppress(UnreadableError):
            first = Recording(LazyFileReader(), report=Report())
            kept = self._record(indices[:1], first)
            finishing.finish(first, _blame)
            del kept
        heading = f"fuse_dataset({type(self._fused).__name__}, {len(self):,} samples). In {len(indices)} of them:"
        cache = "" if self._fused_opener.reader.cache else "No cache. With cache=True, each file is decoded once."
        return "\n".join(filter(None, [heading, *report.lines(), *ops, _advice(recording), cache]))


def _advice(recording: Recording) -> str:
    return _NOT_OPENED if not recording.last_opened else "" if recording.recorded else NOTHING_FUSED


def fuse_dataset(
    dataset: Any, *, cache: bool | PathLike = False, cache_limit: float | str | None = None, threads: int = 1
) -> FusedDataset:
    """A data set that gives what ``dataset`` gives, with the images of `open_image` made a batch at a time.

    ``__getitem__`` runs once a sample, in order, and draws the same random numbers, so the same seed gives the same
    batches. If the data set has ``__getitems__``, that runs in its place. Attributes are forwarded.

    Args:
        cache: True or a folder, to keep each file's decoded pixels.
        cache_limit: Bytes, or text such as "20GB".
        threads: How many threads share the decoding and the kernels of a batch.
    """
    if isinstance(dataset, IterableDataset | type) or not hasattr(dataset, "__getitem__"):
        raise TypeError(f"fuse_dataset was given a {type(dataset).__name__}. Pass a data set that is read by index.")
    if isinstance(dataset, ImageDataset | FusedDataset):
        raise TypeError(f"{type(dataset).__name__} is fused already. Use it as it is; it takes cache= itself.")
    table = Table(OpenedFiles([], f"{type(dataset).__module__}.{type(dataset).__qualname__}"))
    settings = Settings(Reader(cache=Caching.of(cache, cache_limit, table)), threads=threads)
    return FusedDataset(dataset, LazyFileReader(settings.reader), settings.threads)
