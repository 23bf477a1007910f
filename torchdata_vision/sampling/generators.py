"""The global generators of torch, NumPy and ``random``."""

import os
import random
import threading
from typing import Any

import numpy as np
import torch

States = tuple[torch.Tensor, Any, Any]

_borrowed: list[States] = []


def seed(number: int) -> None:
    torch.default_generator.manual_seed(number)
    np.random.seed(number >> 32)  # torch uses the low half, and the same algorithm.
    random.seed(number)


def states() -> States:
    return torch.default_generator.get_state(), np.random.get_state(), random.getstate()


def have_moved(since: States) -> bool:
    now = states()
    return not (now[0].equal(since[0]) and all(map(np.array_equal, now[1], since[1])) and now[2] == since[2])


def in_main_thread() -> bool:
    """Only it may borrow them. Any other would reseed and rewind them under the training loop's feet."""
    return threading.current_thread() is threading.main_thread()


def borrow() -> None:
    _borrowed.append(states())


def restore(saved: States) -> None:
    torch.default_generator.set_state(saved[0])
    np.random.set_state(saved[1])
    random.setstate(saved[2])


def give_back() -> None:
    if _borrowed:  # A fork in between has emptied it.
        restore(_borrowed.pop())


def are_borrowed() -> bool:
    """Whether a step is running on generators that were seeded from its sample's key."""
    return bool(_borrowed)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_borrowed.clear)
