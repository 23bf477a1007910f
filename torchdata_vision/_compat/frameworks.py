"""The places in Lightning, Fabric and Accelerate at which a sampler's epoch is decided.

None of them is imported here: each is adapted only if the program has imported it. The wrappers call the originals.
"""

import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Wrapper = Callable[..., Any]  # Takes the original method, and then that method's arguments.

# Each is a module and a class in it. Lightning is installed under two names.
TRAINER_LOOPS = [
    (f"{package}.loops.training_epoch_loop", "_TrainingEpochLoop")
    for package in ("lightning.pytorch", "pytorch_lightning")
]
FABRIC_LOADERS = [(f"{package}.wrappers", "_FabricDataLoader") for package in ("lightning.fabric", "lightning_fabric")]
ACCELERATE_LOADERS = [("accelerate.data_loader", name) for name in ("DataLoaderShard", "DataLoaderDispatcher")]

_wrapped: set[tuple[str, str, str]] = set()


def wrap_method(classes: list[tuple[str, str]], method: str, wrapper: Wrapper) -> bool:
    """Wrap a method of each class whose module is loaded, once. Return whether this call wrapped any."""
    wrapped_any = False
    for module, name in classes:
        if module not in sys.modules or (module, name, method) in _wrapped:
            continue
        _wrapped.add((module, name, method))
        owner = getattr(sys.modules[module], name, None)
        if original := getattr(owner, method, None):
            setattr(owner, method, _as_method(wrapper, original))
            wrapped_any = True
        else:
            _warn_of_change(f"{module}.{name}.{method}")
    return wrapped_any


def _as_method(wrapper: Wrapper, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    return method


def _warn_of_change(what: str) -> None:
    warnings.warn(
        f"{what} is not as torchdata_vision knows it, so that framework chooses a ReproducibleSampler's epochs as it"
        " does a DistributedSampler's. Upgrade torchdata_vision.",
        stacklevel=1,
    )


@dataclass(frozen=True)
class TrainerEpoch:
    """The epoch that Lightning's ``Trainer`` is about to run."""

    loaders: list[Any]
    steps: float  # Its length in batches, or infinity.
    steps_done: int  # Before the checkpoint from which it resumes.
    cycles: bool  # Whether a loader that ends before the longest one is iterated again.


def trainer_epoch(loop: Any) -> TrainerEpoch | None:
    """Read one of `TRAINER_LOOPS` as its ``on_run_start`` is called. None if it is laid out in another way."""
    try:
        combined = loop.trainer.fit_loop._combined_loader
        steps, steps_done = loop.trainer.num_training_batches, loop.batch_progress.current.ready
        return TrainerEpoch(combined.flattened, steps, steps_done, combined._mode == "max_size_cycle")
    except AttributeError:
        _warn_of_change("Lightning's training loop")
        return None


def accelerator_exists() -> bool:
    state = sys.modules.get("accelerate.state")
    return state is not None and bool(state.is_initialized())


def samplers_within(outer: Any) -> Iterator[Any]:
    """Yield a loader or sampler, and then each sampler that it wraps, from the outside in.

    torch, torchdata and the frameworks all keep the next one under one of a few names.
    """
    seen = set()
    while outer is not None and id(outer) not in seen:
        seen.add(id(outer))
        yield outer
        attributes = getattr(outer, "__dict__", {})
        inner = (attributes.get(name) for name in ("base_dataloader", "batch_sampler", "sampler"))
        outer = next((each for each in inner if each is not None), None)
