"""What became of the pictures, over all processes. Each keeps its counts in a file of its own, in one folder."""

import contextlib
import json
import os
import threading
import uuid
from collections import Counter
from pathlib import Path

_MOST_CALLS = 10
_NOTHING_OPENED = (
    "The switch had nothing to do: no DataLoader's batch opened a file with Pillow, OpenCV or decode_image. "
    "This package's own data sets don't need it, and aren't counted."
)
# What to say once if the description of any call begins in one of these ways.
_HINTS = {
    ("cv2.",): "OpenCV's arrays can't be fused. They still gain from our decoder and from the cache.",
    ("to_tensor ", "pil_to_tensor ", "to_image "): (
        "A conversion that is imported by name isn't recorded. Call it through its module, as in F.to_tensor(image)."
    ),
}


class _Share:
    """One process's counts."""

    def __init__(self) -> None:
        self.name, self.lock = uuid.uuid4().hex, threading.Lock()
        self.totals, self.calls = Counter[str](), Counter[str]()


class Tally:
    """The counts are for people. A folder that can't be written, or is gone, costs only those."""

    def __init__(self, folder: str, reporter: int | None = None) -> None:
        """``reporter`` is the id of the process that prints the report, where that is known."""
        self.folder, self.reporter, self._shares = folder, reporter, dict[int, _Share]()

    def add(self, totals: Counter[str], calls: Counter[str]) -> None:
        """Add a batch's counts.

        Args:
            totals: The "pictures" that were opened, those of them that were needed "early", and the batches that were
                "passed" to the stock code.
            calls: For each call that needed pixels early, those of how many pictures.
        """
        pid = os.getpid()  # A forked child starts from nothing.
        own = self._shares.get(pid) or self._shares.setdefault(pid, _Share())
        with own.lock, contextlib.suppress(OSError):
            own.totals.update(totals)
            own.calls.update(calls)
            path = os.path.join(self.folder, own.name)
            # The text never gets shorter, so it is written over the old one. A reader then never meets an empty file.
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
                file.write(json.dumps([own.totals, own.calls]).encode())

    def report(self) -> str:
        totals, calls = Counter[str](), Counter[str]()
        for path in Path(self.folder).glob("*"):
            with contextlib.suppress(OSError, ValueError):  # Its process is just writing it.
                own_totals, own_calls = json.loads(path.read_bytes())
                totals.update(own_totals)
                calls.update(own_calls)
        pictures, fused = totals["pictures"], max(totals["pictures"] - totals["early"], 0)
        if pictures:
            lines = [f"{100 * fused // pictures}% of the pictures were fused ({fused:,} of {pictures:,})."]
        else:
            lines = [_NOTHING_OPENED]
        lines += [f"  {call} needed pixels early ({count:,}×)." for call, count in calls.most_common(_MOST_CALLS)]
        if len(calls) > _MOST_CALLS:
            lines.append(f"  So did {len(calls) - _MOST_CALLS} other calls.")
        lines += [f"  {hint}" for starts, hint in _HINTS.items() if any(call.startswith(starts) for call in calls)]
        if totals["passed"]:
            lines.append(f"  About {totals['passed']:,} batches had nothing to gain. They ran as written, uncounted.")
        return "\n".join(lines)
