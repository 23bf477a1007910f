"""The key-value store of torch's default process group, through which ranks compare values without waiting."""

import os

import torch

from .assumptions import assumption


@assumption(f"torch {torch.__version__}", "the check that all ranks have the same seed")
def _has_store() -> bool:
    return _compare_set("self-test", "first") == _compare_set("self-test", "second") == "first"


def _compare_set(key: str, value: str) -> str:
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives a restart of its ranks.
    store = torch.distributed.distributed_c10d._get_default_store()
    return str(store.compare_set(f"torchdata_vision/{attempt}/{key}", "", value).decode())


def first_published(key: str, value: str) -> str:
    """Publish ``value`` under ``key``, unless a rank has been there before, and return what stands there.

    The process group must exist. Where its store can't be reached, the result is ``value``.
    """
    return _compare_set(key, value) if _has_store() else value
