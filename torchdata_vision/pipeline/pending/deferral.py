"""The time in which users' code runs for one batch, and pixels wait."""

import contextlib
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

Notes = Counter[tuple[str, str]]  # For each call and what became of it: how often.

NOTHING_FUSED = (
    "Nothing is fused: each image's pixels are read before anything else is done to it. Crop and resize the PIL image "
    "first, or put a deterministic step in transforms.Fixed and pass cache=True. explain() names the call that reads."
)

SMALL_PIXELS = 220 * 220

_PASSED_OVER = "torchdata_vision.pipeline.pending", "PIL", "torch.", "numpy"
_CALLERS = "torchdata_vision.datasets", "torchdata_vision.planning", "torchdata_vision.pipeline.run"


class Disguise(type):
    """A class that equals its ``stands_for``. torchvision looks up fills and dtypes by a value's exact type."""

    stands_for: type

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.stands_for is other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.stands_for)


@dataclass(eq=False)
class Deferral:
    """``opener`` serves ``open_image``. With ``notes``, it counts what is deferred and what forces pixels."""

    opener: Any = None
    threads: int = 1
    notes: Notes | None = None
    sample: Any = None
    recorded: int = 0
    opened: int = 0
    samples: int = 0  # Those that have been begun.
    forced: int = 0  # Pictures that couldn't wait for the batch.
    rereads: bool = False  # Whether one of those was wanted twice.
    images: list[weakref.ref[Any]] = field(default_factory=list)
    tensors: list[weakref.ref[Any]] = field(default_factory=list)

    def begin(self, sample: Any) -> None:
        self.sample, self.samples = sample, self.samples + 1

    @contextlib.contextmanager
    def opening_with(self, opener: Any) -> Iterator[None]:
        self.opener, before = opener, self.opener
        try:
            yield
        finally:
            self.opener = before

    def record(self, name: str) -> None:
        self.recorded += 1
        if self.notes is not None:
            self.notes[name, "deferred"] += 1


current: ContextVar[Deferral | None] = ContextVar("deferral", default=None)


def is_small(size: tuple[int, int]) -> bool:
    """Whether Pillow is done with such a picture before a plan for it alone is made."""
    return size[0] * size[1] < SMALL_PIXELS


def is_left_to_pillow(size: tuple[int, int]) -> bool:
    """For a small picture that is unlikely to wait for a batch. Its bytes are the same either way."""
    if not is_small(size):
        return False
    return (deferral := current.get()) is None or (4 * deferral.forced > deferral.samples and deferral.notes is None)


def lines_of(notes: Notes) -> list[str]:
    deferred = ", ".join(name for name, state in notes if state == "deferred")
    forcing = [f"{name} needs pixels ({count}×)." for (name, state), count in notes.items() if state != "deferred"]
    return [f"Deferred, and run for the batch at once: {deferred}."] * bool(deferred) + forcing


def note_forcing(what: str) -> None:
    """Say who asks: the nearest step or, failing that, the nearest function that isn't a library's plumbing."""
    if (deferral := current.get()) is None or deferral.notes is None:
        return
    frame, names = sys._getframe(1), []
    while frame.f_back and not frame.f_globals.get("__name__", "").startswith(_CALLERS):
        if not frame.f_globals.get("__name__", "").startswith(_PASSED_OVER):
            owner = frame.f_locals.get("self")
            names.append(frame.f_code.co_name if owner is None else type(owner).__name__)
            if owner is not None:
                break
        frame = frame.f_back
    deferral.notes[" > ".join(dict.fromkeys([*names[-1:], *names[-2:-1], what])), "needs pixels"] += 1
