"""How a function is replaced, and put back."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

_MISSING = object()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A worker that is forked while another thread holds it would wait for ever.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Hook:
    """One replacement. ``owner`` is a class, or a dict such as a module's ``vars``; ``wrap`` takes the original."""

    def __init__(self, owner: Any, name: Any, wrap: Callable[[Any], Any]) -> None:
        self._owner, self._name, self._wrap = owner, name, functools.cache(wrap)
        self._own = owner if isinstance(owner, dict) else vars(owner)

    def put_in(self) -> None:
        self._before = self._own.get(self._name, _MISSING)  # A class may only have inherited it.
        original = getattr(self._owner, self._name) if self._before is _MISSING else self._before
        self._replacement = self._wrap(original)
        self._set(self._replacement)

    def take_out(self) -> None:
        if self._own.get(self._name) is not self._replacement:  # Somebody else's replacement stays.
            return
        if self._before is _MISSING:
            delattr(self._owner, self._name)
        else:
            self._set(self._before)

    def _set(self, value: Any) -> None:
        if self._own is self._owner:
            self._owner[self._name] = value
        else:
            setattr(self._owner, self._name, value)


class Hooks:
    """Hooks that are in place within ``with``. Any number of threads may be within it, any number of times."""

    def __init__(self, make: Callable[[], Sequence[Hook]]) -> None:
        self._all, self._users = functools.cache(make), 0

    def __enter__(self) -> None:
        with _lock:
            for hook in () if self._users else self._all():
                hook.put_in()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._users -= 1
            for hook in () if self._users else self._all():
                hook.take_out()
