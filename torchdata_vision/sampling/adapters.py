"""Keeps a sampler's epochs right under Lightning's ``Trainer``, Fabric and Accelerate.

Loaders with any other sampler behave as they do without these adapters.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from .._compat import frameworks, loader_iterators
from . import ranks
from .epochs import EpochCounter

_STATE_KEY = "torchdata_vision"

_framework_is_counting = ContextVar("framework_is_counting", default=False)


def install() -> bool:
    """Adapt torch's loaders, and each framework that has been imported by now. Repeating the call is cheap.

    Returns:
        Whether this call adapted the loaders of Fabric or Accelerate.
    """
    loader_iterators.observe(_find_observer)
    frameworks.wrap_method(frameworks.TRAINER_LOOPS, "on_run_start", _start_trainer_epoch)
    frameworks.wrap_method(frameworks.ACCELERATE_LOADERS, "set_epoch", _set_prepared_epoch)
    frameworks.wrap_method(frameworks.ACCELERATE_LOADERS, "state_dict", _save_prepared)
    frameworks.wrap_method(frameworks.ACCELERATE_LOADERS, "load_state_dict", _load_prepared)
    fabric = frameworks.wrap_method(frameworks.FABRIC_LOADERS, "__iter__", _iterate_ignoring_count)
    accelerate = frameworks.wrap_method(frameworks.ACCELERATE_LOADERS, "__iter__", _iterate_prepared)
    return fabric or accelerate


def is_frameworks_count(epoch: int, start: int | None) -> bool:
    """Whether a call of ``set_epoch`` is the one that a loader of Fabric or Accelerate makes before each pass.

    Their count knows nothing of resuming, and Accelerate's also misses a pass that ends early.
    """
    # A framework that was imported after the sampler was made has no adapter yet as it starts its first pass.
    return (install() and epoch == 0 and start is None) or _framework_is_counting.get()


def _sampler_within(outer: Any) -> Any:
    """The `ReproducibleSampler` that a loader or sampler draws from, or None."""
    for sampler in frameworks.samplers_within(outer):
        if isinstance(getattr(sampler, "__dict__", {}).get("_epochs"), EpochCounter):
            return sampler
    return None


class _LoaderObserver:
    """Tells a sampler how far its loader has come."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self._epochs: EpochCounter = sampler._epochs

    def needs_restart(self) -> bool:
        return self._epochs.needs_restart()

    def record_progress(self, *, exhausted: bool) -> None:
        self._epochs.record_progress(exhausted=exhausted)
        if self._epochs.latest and not self._epochs.latest.is_peek:
            self._sampler._check_seed()


def _find_observer(batch_sampler: Any) -> _LoaderObserver | None:
    sampler = _sampler_within(batch_sampler)
    return None if sampler is None else _LoaderObserver(sampler)


def _iterate_ignoring_count(original: Callable[..., Iterator[Any]], loader: Any) -> Iterator[Any]:
    token = _framework_is_counting.set(True)
    try:
        batches = original(loader)
        first = list(itertools.islice(batches, 1))  # The original is a generator, which sets the epoch only now.
    finally:
        _framework_is_counting.reset(token)
    if first:
        yield first.pop()  # Held here, it would keep its memory for the whole epoch.
        yield from batches


def _iterate_prepared(original: Callable[..., Iterator[Any]], loader: Any) -> Iterator[Any]:
    if (sampler := _sampler_within(loader)) is not None:
        _check_prepared(loader, sampler)
        sampler._prepared, sampler._epochs.read_ahead = True, 1
    return _iterate_ignoring_count(original, loader)


def _check_prepared(loader: Any, sampler: Any) -> None:
    if sampler.num_replicas > 1 and ranks.group_size() > 1:
        raise ValueError(
            f"This sampler serves 1/{sampler.num_replicas} of the data, and accelerator.prepare() divides its loader"
            " again, so most samples would never be served. Leave out rank= and num_replicas=, or don't prepare it."
        )
    skips = any(getattr(each, "skip_batches", 0) for each in frameworks.samplers_within(loader))
    if skips and sampler.shuffle and not sampler._epochs.ever_chosen:
        raise ValueError(
            "skip_first_batches resumes a loader whose epoch was never set, so the run would replay its first epochs."
            " Call set_epoch(epoch) on the prepared loader first, with the epoch that is being resumed."
        )


def _set_prepared_epoch(original: Callable[..., None], loader: Any, epoch: int) -> None:
    """Accelerate looks for the sampler only two levels down, and ``skip_first_batches`` adds a third."""
    original(loader, epoch)
    if (sampler := _sampler_within(loader)) is not None:
        sampler.set_epoch(epoch)


def _save_prepared(original: Callable[..., dict[str, Any]], loader: Any) -> dict[str, Any]:
    """Add the sampler's state to that of ``use_stateful_dataloader=True``, which counts only a pass's batches."""
    state = original(loader)
    if (sampler := _sampler_within(loader)) is None:
        return state
    latest, chosen = sampler._epochs.latest, sampler._epochs.chosen
    own = sampler.state_dict()
    if latest and latest.exhausted and not chosen:
        own |= {"epoch": latest.position.epoch + 1, "start": 0}
    mid_pass = bool(latest and latest.batches and not latest.exhausted and not chosen)
    return {**state, _STATE_KEY: {"sampler": own, "mid_pass": mid_pass}}


def _load_prepared(original: Callable[..., None], loader: Any, state_dict: dict[str, Any]) -> None:
    state = dict(state_dict)
    own, sampler = state.pop(_STATE_KEY, None), _sampler_within(loader)
    if own and sampler is not None:
        sampler.load_state_dict(own["sampler"])
        if not own["mid_pass"]:
            state = {}  # Its count of batches belongs to the pass before.
    original(loader, state)


def _start_trainer_epoch(original: Callable[..., None], loop: Any, *arguments: Any, **keywords: Any) -> None:
    if epoch := frameworks.trainer_epoch(loop):
        for loader in epoch.loaders:
            if (sampler := _sampler_within(loader)) is not None:
                _choose_position(loader, sampler, epoch)
    original(loop, *arguments, **keywords)


def _choose_position(loader: Any, sampler: Any, trainer_epoch: frameworks.TrainerEpoch) -> None:
    """Refine the epoch that the ``Trainer`` has just set, where it resumes mid-epoch or cycles through the loader."""
    counter: EpochCounter = sampler._epochs
    epoch, start = counter.current(sampler._series())
    steps_done = trainer_epoch.steps_done
    if trainer_epoch.cycles and 0 < len(loader) < trainer_epoch.steps < math.inf:
        passes_done, steps_done = divmod(steps_done, len(loader))
        epoch = epoch * math.ceil(trainer_epoch.steps / len(loader)) + passes_done  # Each pass takes an epoch.
    if steps_done and not start:
        begun = counter.latest
        if begun and begun.position.epoch == epoch and begun.position.start:
            start = begun.position.start  # A StatefulDataLoader has counted, or the user has.
        else:
            batch_size = 1 if loader.batch_sampler is None else getattr(loader.batch_sampler, "batch_size", 0)
            start = steps_done * batch_size * sampler.num_replicas
    counter.choose(epoch, start)
