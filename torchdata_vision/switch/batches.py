"""One batch under the switch."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ..hooks.fetching import Fetch
from ..hooks.recording import record_batch
from ..lazy.checking import StockChecker
from ..lazy.recording import Recording, checker
from ..lazy.report import Report
from ..lazy.trace import raise_it
from ..memory.pool import process_pool
from ..reading.lazy_files import LazyFileReader
from ..reading.reader import Caching, Reader
from ..sources.opened import OpenedFiles
from ..sources.table import Table
from .settings import Settings
from .tally import Tally

_PATIENCE = 8  # Batches in a row that may have no picture at all, before the stock code takes over.
_PASSED = 15, 255  # How many batches it then gets before the next trial: at first, and at most.
_FEWEST_SMALL = 16  # Fewer small pictures than this don't pay for a call of `realize`.


@dataclass
class _Trials:
    """Decides which of one loader's batches are recorded."""

    in_vain: int = 0  # Recorded batches in a row that had nothing to gain.
    passed: int = 0  # The length of the last run of batches that went to the stock code.
    left: int = 0  # Of that run.

    def passes(self) -> bool:
        self.left -= 1
        return self.left >= 0

    def judge(self, recording: Recording) -> None:
        gained = recording.has_large_pictures or recording.finished >= max(_FEWEST_SMALL, 3 * recording.forced)
        self.in_vain = 0 if gained else self.in_vain + 1
        gives_up = self.in_vain >= (1 if recording.forced >= _FEWEST_SMALL else _PATIENCE)
        self.passed = self.left = min(max(2 * self.passed + 1, _PASSED[0]), _PASSED[1]) if gives_up else 0


class BatchRecorder:
    """Holds the cache and the pool. Make it before any worker starts, so that all share them."""

    def __init__(self, settings: Settings, tally: Tally) -> None:
        cache = Caching.of(settings.cache, settings.cache_limit, Table(OpenedFiles([], "the switch")))
        self._opener, self._check, self._tally = LazyFileReader(Reader(cache=cache)), settings.check, tally
        self.pool = process_pool()

    def fetch(self, stock_fetch: Fetch, fetcher: Any, indices: Any) -> Any:
        """The batch. Text, and small pictures whose pixels are read one by one, are soon left to the stock code."""
        trials = vars(fetcher).setdefault("_torchdata_vision_trials", _Trials())
        if trials.passes():
            return stock_fetch(fetcher, indices)
        recording = Recording(
            self._opener, torchvision_strides=True, report=Report(is_a_trial=False), spans_a_fetch=True
        )
        recording.samples = len(indices) if fetcher.auto_collation and isinstance(indices, list) else 1
        token = checker.set(stock := StockChecker() if self._check else None)
        try:
            batch = record_batch(recording, lambda: stock_fetch(fetcher, indices), raise_it)
        finally:
            checker.reset(token)
            self._count(recording, trials.passed)
            if stock and stock.error:
                raise stock.error
        trials.judge(recording)
        return batch

    def _count(self, recording: Recording, passed: int) -> None:
        if (report := recording.report) and (report.pictures or report.forced):
            self._tally.add(Counter(pictures=report.pictures, early=report.early, passed=passed), report.forced)
