"""What became of the calls on lazy values, in words. It looks at the stack for names, and no result depends on it."""

import os
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass, field
from types import FrameType

NOTHING_FUSED = (
    "Nothing is fused: each image's pixels are read before anything else is done to it. Crop and resize the PIL image "
    "first, or put a deterministic step in transforms.Fixed and pass cache=True. explain() names the call that reads."
)

_CONVERSIONS = "to_tensor", "pil_to_tensor", "to_image"  # They reach no hook if they are imported by name.
_PLUMBING = "torchdata_vision.lazy", "torchdata_vision.hooks", "torchdata_vision.reading", "PIL", "torch.", "numpy"
_CALLERS_OF_STEPS = (
    "torchdata_vision.datasets",
    "torchdata_vision.planning",
    "torchdata_vision.pipeline",
    "torchdata_vision.switch",
)
_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, "<frozen")


@dataclass
class Report:
    """How often each call was recorded, and for how many pictures each needed pixels.

    Attributes:
        is_a_trial: Whether the samples are made only to be reported on, so that all are recorded whatever it costs.
        pictures: The files that users' code has opened.
        early: Those of them that didn't wait for the rest of their batch.
    """

    is_a_trial: bool = True
    recorded: Counter[str] = field(default_factory=Counter)
    forced: Counter[str] = field(default_factory=Counter)
    pictures: int = 0
    early: int = 0

    def note_forced(self, call: str, pictures: int = 1) -> None:
        """Count it under the nearest step, and the nearest line of the user's code or, failing that, of a library."""
        frame, frames = sys._getframe(1), list[FrameType]()
        while frame.f_back and not frame.f_globals.get("__name__", "").startswith(_CALLERS_OF_STEPS):
            if not frame.f_globals.get("__name__", "").startswith(_PLUMBING):
                frames.append(frame)
                if _is_users(frame.f_code.co_filename):
                    break
            frame = frame.f_back
        if len(frames) > 1 and frames[0].f_code.co_name in _CONVERSIONS:  # The call that the user wrote.
            call = frames.pop(0).f_code.co_name
        if frames:
            step = next(
                (each.f_locals.get("self") for each in frames if each.f_code.co_varnames[:1] == ("self",)), None
            )
            caller = frames[0].f_code.co_name if step is None else type(step).__name__
            site = frames[-1] if _is_users(frames[-1].f_code.co_filename) else frames[0]
            call = f"{call} in {caller}, at {site.f_code.co_filename}:{site.f_lineno},"
        self.forced[call] += pictures

    def lines(self) -> list[str]:
        recorded = [f"Recorded, and run for the batch at once: {', '.join(self.recorded)}."] if self.recorded else []
        return recorded + [f"{call} needs pixels ({count}×)." for call, count in self.forced.items()]


def _is_users(filename: str) -> bool:
    return "-packages" not in filename and not filename.startswith(_LIBRARIES)
