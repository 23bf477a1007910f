"""How steps that run as written are seeded from a sample's key."""

import warnings
from typing import Self

from . import generators
from .draws import Keys, derive


class Seeder:
    """If ``enabled``, seeds the global generators of torch, NumPy and ``random``. ``with`` puts them back."""

    _borrowing = False
    _unseeded: generators.States | None = None  # What they were in a thread that may not seed them.

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def seeds(self, keys: Keys, position: int) -> list[int]:
        seeds: list[int] = derive(keys, (position << 32) % 2**64 + (1 << 31)).tolist()
        return seeds

    def seed(self, seed: int) -> None:
        if not self._enabled:
            return
        if not self._borrowing:
            if not generators.in_main_thread():
                self._enabled, self._unseeded = False, generators.states()
                return
            generators.borrow()
            self._borrowing = True
        generators.seed(seed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._borrowing:
            self._borrowing = False
            generators.give_back()
        elif self._unseeded and generators.have_moved(self._unseeded):
            warnings.warn(
                "Steps that run as written can't be seeded outside the main thread, since all threads share the global"
                " generators. Their draws don't follow ReproducibleSampler, and are alike on ranks that share a seed."
                " Give the loader num_workers=1 or more, or read it in the main thread.",
                stacklevel=1,
            )
