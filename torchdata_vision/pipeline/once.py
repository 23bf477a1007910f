"""A data set's advice is given once, however many workers are forked, in however many epochs."""

import mmap
import secrets
import warnings
from dataclasses import dataclass, field

from torch.utils.data import get_worker_info

_given = memoryview(mmap.mmap(-1, 4096)).cast("q")  # Forked workers share it. Others start with a blank one.


@dataclass
class WarnOnce:
    """Gives one warning in all, though each worker has a copy of it."""

    _token: int = field(default_factory=lambda: secrets.randbits(62) + 1, compare=False)
    _past: bool = field(default=False, compare=False)

    def advise(self, advice: str) -> None:
        """Warn if this is the first call, and there is advice."""
        past, self._past, worker = self._past, True, get_worker_info()
        if not (past or (worker and worker.id) or _given[slot := self._token % len(_given)] == self._token):
            _given[slot] = self._token
            if advice:
                warnings.warn(advice, stacklevel=1)
