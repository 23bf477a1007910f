"""Anyone's data set, with the work on its images done a batch at a time."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence, Sized
from contextvars import ContextVar
from typing import Any, Self, TypeVar

import numpy as np
from torch.utils.data import ConcatDataset, IterableDataset

from .._compat.modules import qualified_name
from ..errors import UnreadableError
from ..hooks.recording import record_batch
from ..lazy.jobs import raise_for_sample
from ..lazy.recording import Recording, current
from ..lazy.report import NOTHING_FUSED, Report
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
from .fetching import BatchDataset, BatchIterable, reads_batches

Result = TypeVar("Result")

_EXPLAINED = 8
_NOT_OPENED = (
    "No JPEG or PNG came from PIL.Image.open, torchvision.io.decode_image, cv2.imread or open_image, so decoding is "
    "neither fused nor cached. Open the pictures with one of those, within the data set's own thread."
)
# The batch whose samples a `FusedDataset` is numbering and seeding. Any that it wraps must not do so again.
_seeded: ContextVar[Recording | None] = ContextVar("seeded", default=None)


class _Fused:
    """Attributes that it lacks are read from, and written to, the data set that it wraps."""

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

    def __copy__(self) -> Self:
        """Of the wrapped data set too, or setting the copy's ``transform`` would set the original's."""
        return type(self)(copy.copy(self._fused), self._fused_opener, self._fused_threads)

    def __repr__(self) -> str:
        return f"fuse_dataset({self._fused!r})"

    def _recorded(self, make: Callable[[Recording], Result], spans_a_fetch: bool = False) -> Result:
        """Run the user's code. It joins any batch that the switch, or a data set that wraps this one, is making."""
        if (outer := current.get()) and (before := outer.opener):
            outer.opener = self._fused_opener if self._fused_opener.reader.cache else before
            outer.threads = max(outer.threads, self._fused_threads)
            try:
                return make(outer)
            finally:
                outer.opener = before
        recording = Recording(self._fused_opener, self._fused_threads, True, spans_a_fetch=spans_a_fetch)
        return record_batch(recording, lambda: make(recording), raise_for_sample)

    def _first_samples(self, count: int, recording: Recording) -> list[Any]:
        raise NotImplementedError

    def explain(self) -> str:
        """Say which calls are recorded and which need pixels, from running the data set's code for a few samples.

        The global generators are left as they were. The text is for people, and may change between releases.
        """

        def trial(count: int) -> tuple[Recording, Report, int]:
            recording = Recording(LazyFileReader(), report=(report := Report()))
            samples = record_batch(recording, lambda: self._first_samples(count, recording), lambda *_: None)
            return recording, report, len(samples)

        recording, report, count = trial(_EXPLAINED)
        with listing_ops() as ops, contextlib.suppress(UnreadableError):
            trial(1)
        size = f", {len(self):,} samples" if isinstance(self, FusedDataset) else ""
        heading = f"fuse_dataset({type(self._fused).__name__}{size}). In {count} samples:"
        cache = "" if self._fused_opener.reader.cache else "No cache. With cache=True, each file is decoded once."
        return "\n".join(filter(None, [heading, *report.lines(), *ops, _advice(recording), cache]))


class _Sized:
    """Libraries ask an iterable's class whether it has a length, so only those that do may have this."""

    _fused: Any

    def __len__(self) -> int:
        return len(self._fused)


def _advice(recording: Recording) -> str:
    return _NOT_OPENED if not recording.last_opened else "" if recording.recorded else NOTHING_FUSED


class FusedDataset(_Sized, _Fused, BatchDataset):
    """What `fuse_dataset` makes of a data set that is read by index."""

    _must_keep_order = True

    def __add__(self, other: Any) -> Any:
        return FusedDataset(ConcatDataset([self, other]), LazyFileReader(), self._fused_threads)

    def __getitem__(self, index: Any) -> Any:
        if (outer := current.get()) and outer is _seeded.get():
            return self._recorded(lambda _: self._fused[index])
        return self._recorded(lambda recording: self._samples(with_keys([index]), recording, together=False)[0])

    def _read_batch(self, indices: Sequence[Any], may_collate: bool) -> list[Any]:
        return self._recorded(lambda recording: self._advised_samples(indices, recording))

    def _fetch(self, indices: Sequence[Any], collate_fn: Callable[[Any], Any]) -> Any:
        return self._recorded(lambda recording: collate_fn(self._advised_samples(indices, recording)), True)

    def _advised_samples(self, indices: Sequence[Any], recording: Recording) -> list[Any]:
        samples = self._samples(with_keys(indices), recording)
        if len(indices) > 1 and (recording.forced or not recording.last_opened):  # Else a collate_fn may do the work.
            self._fused_first.advise(_advice(recording))
        return samples

    def _first_samples(self, count: int, recording: Recording) -> list[Any]:
        spread = surveys.spread(len(self))
        indices = np.unique(spread[:: -(-len(spread) // count) or 1]).tolist()
        return self._samples(list(map(KeyedIndex, indices)), recording)

    def _samples(self, indices: Sequence[Any], recording: Recording, together: bool = True) -> list[Any]:
        """Only a `ReproducibleSampler`'s indices make us touch the generators."""
        dataset, keyed = self._fused, all(isinstance(index, KeyedIndex) for index in indices)
        with Seeder(keyed) as seeder:
            seeds = seeder.seeds(draw_keys(indices)[0], 0) if keyed else [0] * len(indices)
            samples, token = [], _seeded.set(recording)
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
                raise_for_sample(recording.sample, error)
            except OSError as error:  # Pillow's errors name no file.
                if recording.last_opened:
                    error.add_note(f"Sample {recording.sample}: the last file opened was {recording.last_opened}.")
                raise
            finally:
                _seeded.reset(token)
        return samples


class FusedIterable(_Fused, BatchIterable):
    """What `fuse_dataset` makes of an ``IterableDataset``."""

    def __iter__(self) -> Iterator[Any]:
        inner = iter(self._fused)
        return (_StatefulIterator if _is_stateful(inner) else _Iterator)(self, inner)

    def _around_fetch(self, stock_fetch: Callable[[], Any]) -> Any:
        return self._recorded(lambda _: stock_fetch(), spans_a_fetch=True)

    def _first_samples(self, count: int, recording: Recording) -> list[Any]:
        """They come from a copy, so that a data set which remembers its place stays there."""
        trial = copy.copy(self._fused)
        if _is_stateful(trial):  # The place may lie in an object that the two share.
            with contextlib.suppress(TypeError):  # It holds a file or a lock.
                trial = copy.deepcopy(trial)
        with Seeder(True) as seeder:
            seeder.seed(0)
            return list(itertools.islice(trial, count))


class _StatefulIterable(FusedIterable):
    """``StatefulDataLoader`` looks for these two on the class."""

    def state_dict(self) -> Any:
        return self._fused.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self._fused.load_state_dict(state)


class _SizedIterable(_Sized, FusedIterable):
    pass


class _SizedStatefulIterable(_Sized, _StatefulIterable):
    pass


def _is_stateful(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


class _Iterator(Iterator[Any]):
    def __init__(self, dataset: FusedIterable, inner: Any) -> None:
        self._dataset, self._inner = dataset, inner

    def __next__(self) -> Any:
        return self._dataset._recorded(self._next_sample)

    def _next_sample(self, recording: Recording) -> Any:
        recording.begin(None)
        return next(self._inner)


class _StatefulIterator(_Iterator):
    def state_dict(self) -> Any:
        return self._inner.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self._inner.load_state_dict(state)


def fuse_dataset(
    dataset: Any, *, cache: bool | PathLike = False, cache_limit: float | str | None = None, threads: int = 1
) -> FusedDataset | FusedIterable:
    """Wrap a data set of your own, so that the work on its images is done a batch at a time.

    It does for one data set what `install` does for all. Your code runs as before and draws the same random numbers, so
    the same seed gives the same batches. Under a `ReproducibleSampler`, the sampler decides the draws.

    The result forwards attributes to ``dataset``, and can be pickled. Its ``explain()`` names the calls that need
    pixels early, and its first batch warns if nothing is fused. Put it outermost, or join with ``+``: a wrapper around
    it asks for one sample at a time, which gains less.

    Args:
        dataset: Any map-style or iterable data set, except this package's own.
        cache, cache_limit, threads: These are as in `ImageFiles`. The cache keeps whole decoded files.
    """
    if isinstance(dataset, type) or not (hasattr(dataset, "__getitem__") or isinstance(dataset, IterableDataset)):
        raise TypeError(
            f"fuse_dataset was given a {type(dataset).__name__}. Pass an IterableDataset, or one that is read by index."
        )
    if isinstance(dataset, ImageDataset | _Fused):
        raise TypeError(f"{type(dataset).__name__} is fused already. Use it as it is; it takes cache= itself.")
    table = Table(OpenedFiles([], qualified_name(type(dataset))))
    settings = Settings(Reader(cache=Caching.of(cache, cache_limit, table)), threads=threads)
    kind: type[FusedDataset | FusedIterable] = FusedDataset
    if isinstance(dataset, IterableDataset) and isinstance(dataset, Sized):
        kind = _SizedStatefulIterable if _is_stateful(dataset) else _SizedIterable
    elif isinstance(dataset, IterableDataset):
        kind = _StatefulIterable if _is_stateful(dataset) else FusedIterable
    return kind(dataset, LazyFileReader(settings.reader), settings.threads)
