"""The stored form of a sampler's position: a dict of plain values, which JSON and ``torch.load`` can read."""

from collections.abc import Mapping
from typing import Any

VERSION = 1  # It also stands for the shuffled order: a saved position means nothing in another.

_KEYS = "version", "samples", "seed", "shuffle", "epoch", "start"


def check_format(state: Any) -> None:
    """Raise `ValueError` unless ``state`` is a sampler's state of this version."""
    version = state.get("version") if isinstance(state, Mapping) else None
    if version is not None and version != VERSION:
        raise ValueError(
            f"This sampler state has version {version!r}, and this release reads version {VERSION}."
            " Load it with the release of torchdata_vision that saved it, or a later one."
        )
    if version is None or not state.keys() >= set(_KEYS):
        raise ValueError(
            f"This is not a ReproducibleSampler's state, which is a dict of {', '.join(_KEYS)}."
            " Pass what its state_dict() returned, or call set_epoch(epoch, start)."
        )


def check_same_order(saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Raise `ValueError` unless two states come from samplers that put each epoch in the same order."""
    for name in "samples", "seed", "shuffle":
        if saved[name] != own[name]:
            raise ValueError(
                f"The state was saved with {name}={saved[name]!r}, but this sampler has {name}={own[name]!r}, so its"
                " order differs. Build it as before, or begin a whole epoch with set_epoch(epoch)."
            )
    if saved.get("blocks") != own.get("blocks"):
        raise ValueError(
            "The state's order differs: Parquet files and remote shards are shuffled in blocks when they have no"
            " cache. Use the same files and cache= as before, or begin a whole epoch with set_epoch(epoch)."
        )
