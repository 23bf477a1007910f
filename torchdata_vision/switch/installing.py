"""``install``: turns the switch on in this process, and in the workers that it starts."""

import contextlib
import functools
import importlib
import multiprocessing.util
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from .._compat import fetchers, processes
from ..hooks.fetching import Fetch, add_layer, remove_layer
from ..hooks.hook import Hook
from .settings import SETTINGS_VARIABLE, TALLY_VARIABLE, Settings
from .tally import Tally

if TYPE_CHECKING:
    from .batches import BatchRecorder

_active: "Switch | None" = None
_iterator_hooks: list[Hook] = []


class Switch:
    """What `install` returns. As a context manager, it leaves things as they were before `install`."""

    def __init__(
        self,
        settings: Settings,
        tally: Tally,
        end_report: Callable[[], Any] = lambda: None,
        before: "Switch | None" = None,
    ) -> None:
        self._settings, self._tally, self._end_report, self._before = settings, tally, end_report, before

    def report(self) -> str:
        """Say what share of the pictures was fused so far, in all workers, and which calls needed pixels early.

        The text is for people, and may change between releases.
        """
        return self._tally.report()

    def uninstall(self) -> None:
        """Turn the switch off, however often it was installed, and put back every original.

        Workers that have started keep it. Unless the switch is quiet, the report is printed now.
        """
        if _active:
            _active._end_report()
        os.environ.pop(SETTINGS_VARIABLE, None)  # Under ``run``, each new Python would turn it on again.
        _activate(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._before and _active:
            _announce_and_activate(self._before)
        else:
            self.uninstall()

    def _speaks(self) -> bool:
        """Ranks whose launcher lacks the switch each have a tally. The first then speaks, of its own share."""
        return not self._settings.quiet and self._tally.reporter == os.getpid() and os.environ.get("RANK", "0") == "0"

    @functools.cached_property
    def _recorder(self) -> "BatchRecorder | None":
        """The engine loads when the first loader starts, since many a process imports torch and never has one."""
        try:
            from .batches import BatchRecorder
        except ImportError as error:
            warnings.warn(f"torchdata_vision's switch is off, since its engine can't load: {error}", stacklevel=1)
            return None
        return BatchRecorder(self._settings, self._tally)

    def _fetch(self, stock_fetch: Fetch, fetcher: Any, indices: Any) -> Any:
        return self._recorder.fetch(stock_fetch, fetcher, indices) if self._recorder else stock_fetch(fetcher, indices)

    def __reduce__(self) -> tuple[Any, ...]:
        """In a process that is being started, it turns the switch on. The pool is shared if there is one yet."""
        recorder = vars(self).get("_recorder")
        return _take_over, (self._settings, self._tally.folder, recorder and recorder.pool)


def _take_over(settings: Settings, folder: str, pool: Any) -> Switch:
    importlib.import_module("torch")  # Under ``run``, that installs another, which this one then replaces.
    switch = Switch(settings, Tally(folder))
    vars(switch)["_inherited_pool"] = pool
    _activate(switch)
    return switch


def _loading_the_engine(make_iterator: Callable[..., None]) -> Callable[..., None]:
    """Forked workers then inherit the engine. The iterator keeps the pool, for workers that outlive the switch."""

    @functools.wraps(make_iterator)
    def make(iterator: Any, *arguments: Any, **keywords: Any) -> None:
        if _active and _active._recorder:
            vars(iterator)["_torchdata_vision_pool"] = _active._recorder.pool
        make_iterator(iterator, *arguments, **keywords)

    return make


def _activate(switch: Switch | None) -> None:
    global _active
    _active = switch
    processes.hand_to_children("torchdata_vision", switch)
    if switch is None:
        remove_layer("switch")
        while _iterator_hooks:
            _iterator_hooks.pop().take_out()
    elif fetchers.can_be_hooked():
        add_layer("switch", switch._fetch)
        if not _iterator_hooks:
            _iterator_hooks.append(hook := Hook(fetchers.iterator_class(), "__init__", _loading_the_engine))
            hook.put_in()


def _say(text: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # A daemon's stderr may be absent or closed.
        print(f"torchdata_vision: {text}", file=sys.stderr, flush=True)


def _install(settings: Settings) -> Switch:
    importlib.import_module("torch")  # Under ``run``, that installs the switch itself.
    if _active:
        switch = Switch(settings, _active._tally, _active._end_report, _active)
    elif os.path.isdir(folder := os.environ.get(TALLY_VARIABLE, "")):  # A process above this one reports for all.
        switch = Switch(settings, Tally(folder))
    else:
        switch = _reporting_switch(settings)
    _announce_and_activate(switch)
    return switch


def _announce_and_activate(switch: Switch) -> None:
    """The line is said again only if it has changed."""
    line = switch._settings.first_line()
    if switch._speaks() and not (_active and _active._speaks() and _active._settings.first_line() == line):
        _say(line)
    _activate(switch)


def _reporting_switch(settings: Settings) -> Switch:
    folder = os.environ[TALLY_VARIABLE] = tempfile.mkdtemp(prefix="torchdata_vision-report-")

    def end_report() -> None:
        if os.environ.get(TALLY_VARIABLE) == folder:
            del os.environ[TALLY_VARIABLE]
        if _active and _active._speaks():
            _say(_active.report())

    # These run once, in this process alone, and also at the end of a child of multiprocessing, where atexit may not.
    multiprocessing.util.Finalize(None, shutil.rmtree, (folder, True), exitpriority=-11)
    return Switch(
        settings, Tally(folder, os.getpid()), multiprocessing.util.Finalize(None, end_report, exitpriority=-10)
    )


def install(
    *,
    cache: bool | str | os.PathLike[str] = False,
    cache_limit: float | str | None = None,
    check: bool = False,
    quiet: bool = False,
) -> Switch:
    """Turn on the switch, which speeds up the images of every ``DataLoader``. The same seed gives the same batches.

    It takes effect at once in this process, and in workers that start afterwards. It may come before or after any
    import. A second call changes the options, except those that were given to ``torchdata-vision run``.

    Args:
        cache, cache_limit: These are as in `ImageFiles`. Here the cache keeps whole decoded files.
        check: True also runs every recorded operation on the stock libraries. At the first difference beyond the bounds
            in docs/from-torchvision.md, a ``RuntimeError`` names the file and the operation. It is slower than the
            script alone, so use it for a few steps.
        quiet: True prints neither the line that says that the switch is on, nor the report at the end.
    """
    return _install(Settings(cache, cache_limit, check, quiet).under_run())


def install_for_run() -> None:
    """What ``startup/sitecustomize.py`` calls."""
    if SETTINGS_VARIABLE in os.environ:  # The script may have removed it before it imported torch.
        install()
