"""The time in which users' code runs for one batch, and pixels wait."""

import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from .report import Report

SMALL_PIXELS = 220 * 220


@dataclass(eq=False)
class Recording:
    """Within ``with``, this is the `current` one. `finishing.finish` then makes real whatever is still lazy.

    Attributes:
        opener: How `open_image` reads files. It is set only where the user's own code opens them.
        stock_strides: Give kept tensors torchvision's strides, by which noise is drawn, and not contiguous ones.
        report: Hears of each call that is recorded or needs pixels, for ``explain()``.
        sample: What errors call the sample that is being made.
    """

    opener: Any = None
    threads: int = 1
    torchvision_strides: bool = False
    report: Report | None = None
    sample: Any = None
    samples: int = 0  # How many have been begun.
    last_opened: str = ""  # The name of the last file that `open_image` was given.
    recorded: int = 0  # Calls.
    forced: int = 0  # Pictures that couldn't wait for the batch.
    rereads: bool = False  # Whether one of those was wanted twice.
    paused: bool = False
    images: list[weakref.ref[Any]] = field(default_factory=list)
    tensors: list[weakref.ref[Any]] = field(default_factory=list)

    def __enter__(self) -> Self:
        self._token = current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)

    def begin(self, sample: Any) -> None:
        """Users' code is about to run for the next sample."""
        self.sample, self.samples = sample, self.samples + 1
        if self.paused:
            self.paused = False
            current.set(self)

    def pause(self) -> None:
        """Record nothing more until the next sample begins."""
        self.paused = True
        current.set(None)

    def note_recorded(self, call: str) -> None:
        self.recorded += 1
        if self.report is not None:
            self.report.recorded[call] += 1


current: ContextVar[Recording | None] = ContextVar("recording", default=None)


def note_forced(call: str) -> None:
    """Tell the report, if there is one, that this call needs pixels."""
    if (recording := current.get()) and recording.report is not None:
        recording.report.note_forced(call)


def is_small(size: tuple[int, int]) -> bool:
    """Whether Pillow would be done with such a picture before `realize` is ready to run for it alone."""
    return size[0] * size[1] < SMALL_PIXELS


def is_left_to_pillow(size: tuple[int, int]) -> bool:
    """True for a small picture outside a batch, or once over a quarter of the samples have needed their pixels early.

    Its bytes are the same either way.
    """
    if not is_small(size):
        return False
    recording = current.get()
    return recording is None or (4 * recording.forced > recording.samples and recording.report is None)
