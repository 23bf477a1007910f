"""What became of the pictures, over all processes. Each keeps its counts in a file of its own, in one folder."""

import contextlib
import json
import os
import threading
import uuid
from collections import Counter
from pathlib import Path

_MOST_CALLS = 10


class Tally:
    """The counts are for people. A folder that can't be written, or is gone, costs only those."""

    def __init__(self, folder: str) -> None:
        self.folder, self._pid = folder, 0

    def add(self, totals: Counter[str], calls: Counter[str]) -> None:
        """Add a batch's counts.

        Args:
            totals: The "pictures" that were opened, those of them that were needed "early", and the batches that were
                "passed" to the stock code.
            calls: For each call that needed pixels early, those of how many pictures.
        """
        if self._pid != os.getpid():  # A forked child starts from nothing.
            self._lock, self._totals, self._calls = threading.Lock(), Counter[str](), Counter[str]()
            self._pid, self._file = os.getpid(), os.path.join(self.folder, uuid.uuid4().hex)
        with self._lock, contextlib.suppress(OSError):
            self._totals.update(totals)
            self._calls.update(calls)
            # The text never gets shorter, so it is written over the old one. A reader then never meets an empty file.
            with open(os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
                file.write(json.dumps([self._totals, self._calls]).encode())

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
            lines = ["No picture was fused: no DataLoader's batch opened a file with Pillow or decode_image."]
        lines += [f"  {call} needed pixels early ({count:,}×)." for call, count in calls.most_common(_MOST_CALLS)]
        if len(calls) > _MOST_CALLS:
            lines.append(f"  So did {len(calls) - _MOST_CALLS} other calls.")
        if totals["passed"]:
            lines.append(f"  About {totals['passed']:,} batches had nothing to gain. They ran as written, uncounted.")
        return "\n".join(lines)
