"""What the call stack says about who is using a sampler. Frameworks are known by name, and never imported."""

import sys
from collections.abc import Iterator
from types import FrameType

_COUNTING_MODULES = {"accelerate.data_loader", "lightning.fabric.wrappers", "lightning_fabric.wrappers"}


def frames() -> Iterator[FrameType]:
    """Those above the function that iterates this, the nearest first."""
    frame = sys._getframe(1).f_back
    while frame:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _counts_passes(frame: FrameType) -> bool:
    return frame.f_code.co_name == "__iter__" and _module(frame) in _COUNTING_MODULES


def epoch_is_a_wrappers_count() -> bool:
    """Whether ``set_epoch`` comes from Accelerate's or Fabric's loader, which calls it unasked before each pass."""
    for frame in frames():
        if frame.f_code.co_name not in ("set_epoch", "_set_sampler_epoch"):
            return _counts_passes(frame)
    return False


def accelerate_loader_epoch() -> int:
    """What the prepared loader that is being read was told. After ``skip_first_batches`` it can't reach a sampler."""
    counts = [getattr(frame.f_locals.get("self"), "iteration", 0) for frame in frames() if _counts_passes(frame)]
    return int(max(counts, default=0))


def accelerate_skips_batches() -> bool:
    skippers = [frame for frame in frames() if frame.f_code.co_qualname == "SkipBatchSampler.__iter__"]
    return any(getattr(frame.f_locals.get("self"), "skip_batches", 0) for frame in skippers)


def under_accelerate() -> bool:
    state = sys.modules.get("accelerate.state")
    return state is not None and bool(state.is_initialized())


def under_lightnings_trainer() -> bool:
    return any(_module(frame).startswith(("lightning.pytorch.loops", "pytorch_lightning.loops")) for frame in frames())
