"""The time in which users' code runs for one batch, and pixels wait."""

import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from .report import Report

SMALL_PIXELS = 220 * 220


@dataclass(eq=False)
class Recording:
    """Within ``with``, this is the `current` one. `finishing.finish` then makes real whatever is still lazy.

    Attributes:
        opener: How files are read. It is set only where the user's own code opens them.
        torchvision_strides: Give kept tensors those strides, by which noise is drawn, and not contiguous ones.
        report: Hears of each call that is recorded or needs pixels.
        spans_a_fetch: Whether its result is what a DataLoader hands to the training loop.
        sample: What errors call the sample that is being made.
        last_forced: When a tensor last needed its pixels: the length of ``tensors`` then, and the id of its origin.
    """

    opener: Any = None
    threads: int = 1
    torchvision_strides: bool = False
    report: Report | None = None
    spans_a_fetch: bool = False
    sample: Any = None
    samples: int = 0  # How many have been begun or, where they aren't told apart, asked for.
    last_opened: str = ""  # The name of the last file that was opened.
    has_large_pictures: bool = False
    recorded: int = 0  # Calls.
    forced: int = 0  # Pictures that couldn't wait for the batch.
    finished: int = 0  # Pictures that did.
    last_read: tuple[int, str] = (0, "")  # The id of the bytes that ``read_file`` gave last, and their file's name.
    last_forced: tuple[int, int] | None = None
    rereads: bool = False  # Whether a picture that couldn't wait was wanted twice.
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

    def note_left_to_library(self, what: str) -> None:
        """A file has been opened that its library decodes as always."""
        if self.report is not None:
            self.report.pictures += 1
            self.report.early += 1
            self.report.note_forced(what)


class Checker(Protocol):
    """Is shown what the engine has made."""

    def levels(self, trace: Any, made: Any) -> None:
        """``made`` is the `Trace` as H×W×C levels."""

    def tensor(self, picture: Any, made: Any) -> None:
        """``made`` is the `Picture` as a C×H×W array."""


current: ContextVar[Recording | None] = ContextVar("recording", default=None)
checker: ContextVar[Checker | None] = ContextVar("checker", default=None)


def note_forced(call: str, pictures: int = 1) -> None:
    """Tell the report, if there is one, that this call needs the pixels of so many pictures."""
    if (recording := current.get()) and recording.report is not None:
        recording.report.note_forced(call, pictures)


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
    if recording is None:
        return True
    return 4 * recording.forced > recording.samples and not (recording.report and recording.report.is_a_trial)
