"""One batch under the switch."""

from collections import Counter
from typing import Any

from ..errors import UnreadableError
from ..hooks.fetching import Fetch
from ..hooks.recording import record_batch
from ..lazy.checking import StockChecker
from ..lazy.recording import Recording, checker
from ..lazy.report import Report
from ..memory.pool import process_pool
from ..reading.lazy_files import LazyFileReader
from ..reading.reader import Caching, Reader
from ..sources.opened import OpenedFiles
from ..sources.table import Table
from .settings import Settings
from .tally import Tally

_PATIENCE = 8  # After so many batches in a row with nothing to gain, only one in _TRIED is recorded.
_TRIED = 32
_FEWEST_SMALL = 16  # Fewer small pictures than this don't pay for a call of `realize`.


def _raise(sample: Any, error: UnreadableError) -> None:
    raise error


class BatchRecorder:
    """Holds the cache and the pool. Make it before any worker starts, so that all share them."""

    def __init__(self, settings: Settings, tally: Tally) -> None:
        cache = Caching.of(settings.cache, settings.cache_limit, Table(OpenedFiles([], "the switch")))
        self._opener, self._check, self._tally = LazyFileReader(Reader(cache=cache)), settings.check, tally
        self.pool = process_pool()

    def fetch(self, stock_fetch: Fetch, fetcher: Any, indices: Any) -> Any:
        """The batch. Text, and small pictures whose pixels are read one by one, are soon left to the stock code."""
        in_vain = vars(fetcher).get("_torchdata_vision_in_vain", 0)
        vars(fetcher)["_torchdata_vision_in_vain"] = in_vain + 1
        if in_vain >= _PATIENCE and in_vain % _TRIED:
            return stock_fetch(fetcher, indices)
        recording = Recording(
            self._opener, torchvision_strides=True, report=Report(is_a_trial=False), spans_a_fetch=True
        )
        recording.samples = len(indices) if fetcher.auto_collation and isinstance(indices, list) else 1
        token = checker.set(stock := StockChecker() if self._check else None)
        try:
            batch = record_batch(recording, lambda: stock_fetch(fetcher, indices), _raise)
        finally:
            checker.reset(token)
            self._count(recording, passed=min(in_vain - _PATIENCE, _TRIED - 1) if in_vain > _PATIENCE else 0)
            if stock and stock.error:
                raise stock.error
        if recording.has_large_pictures or recording.finished >= max(_FEWEST_SMALL, 3 * recording.forced):
            vars(fetcher)["_torchdata_vision_in_vain"] = 0
        return batch

    def _count(self, recording: Recording, passed: int) -> None:
        if (report := recording.report) and (report.pictures or report.forced):
            self._tally.add(Counter(pictures=report.pictures, early=report.early, passed=passed), report.forced)
