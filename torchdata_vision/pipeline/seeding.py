"""How steps that run as written are seeded from a sample's key."""

import contextlib
import os
import random
import threading
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch

from ..planning.draws import Keys, derive


class Seeder:
    """Seeds the global generators of torch, NumPy and ``random`` for each sample; `restoring` puts them back."""

    _turn = threading.RLock()  # The generators are the process's, so threads take turns.

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._saved: tuple[Any, Any, Any] | None = None

    def seeds(self, keys: Keys, position: int) -> list[int]:
        seeds: list[int] = derive(keys, (position << 32) % 2**64 + (1 << 31)).tolist()
        return seeds

    def seed(self, seed: int) -> None:
        if not self._enabled:
            return
        if self._saved is None:
            self._turn.acquire()
            self._saved = torch.default_generator.get_state(), np.random.get_state(), random.getstate()
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed >> 32)  # torch uses the low half, and the same algorithm.
        random.seed(seed)

    @contextlib.contextmanager
    def restoring(self) -> Iterator[Self]:
        try:
            yield self
        finally:
            if self._saved is not None:
                torch.default_generator.set_state(self._saved[0])
                np.random.set_state(self._saved[1])
                random.setstate(self._saved[2])
                self._turn.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(Seeder, "_turn", threading.RLock()))
