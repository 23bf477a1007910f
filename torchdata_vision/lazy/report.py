"""What became of the calls on lazy values, in words. It looks at the stack for names, and no result depends on it."""

import sys
from collections import Counter
from dataclasses import dataclass, field

NOTHING_FUSED = (
    "Nothing is fused: each image's pixels are read before anything else is done to it. Crop and resize the PIL image "
    "first, or put a deterministic step in transforms.Fixed and pass cache=True. explain() names the call that reads."
)

_PLUMBING = "torchdata_vision.lazy", "torchdata_vision.hooks", "torchdata_vision.reading", "PIL", "torch.", "numpy"
_CALLERS_OF_STEPS = "torchdata_vision.datasets", "torchdata_vision.planning", "torchdata_vision.pipeline.run"


@dataclass
class Report:
    """How often each call was recorded, and how often each needed pixels."""

    recorded: Counter[str] = field(default_factory=Counter)
    forced: Counter[str] = field(default_factory=Counter)

    def note_forced(self, call: str) -> None:
        """Count it under the nearest step or, failing that, the nearest function that isn't a library's plumbing."""
        frame, names = sys._getframe(1), []
        while frame.f_back and not frame.f_globals.get("__name__", "").startswith(_CALLERS_OF_STEPS):
            if not frame.f_globals.get("__name__", "").startswith(_PLUMBING):
                owner = frame.f_locals.get("self")
                names.append(frame.f_code.co_name if owner is None else type(owner).__name__)
                if owner is not None:
                    break
            frame = frame.f_back
        self.forced[" > ".join(dict.fromkeys([*names[-1:], *names[-2:-1], call]))] += 1

    def lines(self) -> list[str]:
        recorded = [f"Recorded, and run for the batch at once: {', '.join(self.recorded)}."] if self.recorded else []
        return recorded + [f"{call} needs pixels ({count}×)." for call, count in self.forced.items()]
