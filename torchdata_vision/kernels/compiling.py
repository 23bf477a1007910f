"""How kernels are compiled, and loaded when an earlier run has compiled them."""

import contextlib
import functools
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from .background import start_compiler
from .fingerprints import source_digest, target_digest
from .stored import TAKEN, StoredKernel

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

KERNELS: dict[str, "LazyKernel[Any, Any]"] = {}  # Those of all modules that have been imported, by a digest.

if hasattr(os, "register_at_fork"):  # A child forked while another thread compiles could never load a kernel.
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


def part(function: Function, **options: Any) -> Function:
    """A function that only kernels call. Leaving out its Python wrappers saves compile time."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **options}
    return cast(Function, numba.njit(function, **options))


def kernel(signature: Any, function: Function, **options: Any) -> Function:
    """Load or compile ``function`` now, so that workers that fork later inherit it. ``options`` are Numba's."""
    return cast(Function, LazyKernel(signature, function, **options).load())


def array(dtype: Any, dimensions: int, *, readonly: bool = True) -> Any:
    return numba.types.Array(dtype, dimensions, "C", readonly=readonly)


class LazyKernel(Generic[Arguments, Result]):
    """A `kernel` that is loaded or compiled at its first call, from any thread or process."""

    def __init__(self, signature: Any, function: Callable[Arguments, Result], **options: Any) -> None:
        self._signature, self._function = signature, function
        self._options = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True, **options}
        # Taken now: by the first call, an upgrade may have replaced the files that this process imported.
        self._source = source_digest(function, str(signature), self._options)
        self._loaded: Callable[Arguments, Result] | None = function if numba.config.DISABLE_JIT else None
        self._is_handed_off = False
        KERNELS[self._source] = self

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return (self._loaded or self.load())(*arguments, **keywords)

    def load(self, has_the_turn: bool = False) -> Callable[Arguments, Result]:
        """The compiled function. Workers that fork after this call inherit it."""
        with global_compiler_lock:
            if self._loaded is None:
                self._loaded = self._build(has_the_turn)
            return self._loaded

    def load_if_kept(self) -> bool:
        """`load`, unless that would have to compile it. Returns whether it is loaded."""
        return bool(self._loaded or (self._stored.read() and self.load()))

    def is_ready(self) -> bool:
        """False while another process compiles it, for a caller that has a slower way to the same result.

        The first call starts that process. If there can be none, or it has failed, this one compiles it.
        """
        if self.load_if_kept():
            return True
        with global_compiler_lock, self._stored.free_turn() as turn:  # A fork meanwhile would inherit the turn.
            if turn is TAKEN:
                return False
            if turn and not (self._is_handed_off or self._stored.read()):
                self._is_handed_off = True
                _announce()
                if start_compiler(self._function.__module__, self._source, turn):
                    return False
        return bool(self.load())

    @functools.cached_property
    def _stored(self) -> StoredKernel:
        return StoredKernel(self._function, target_digest(cpu_target.target_context.codegen()), self._source)

    def _build(self, has_the_turn: bool) -> Callable[Arguments, Result]:
        dispatcher = numba.njit(self._function, **self._options)
        if not (is_kept := self._stored.read()):
            _announce()
        with contextlib.nullcontext() if is_kept or has_the_turn else self._stored.turn_to_compile():
            dispatcher._cache = _Cache(self._stored)
            dispatcher.compile(self._signature)
        dispatcher.disable_compile()
        return cast(Callable[Arguments, Result], dispatcher)


class _Cache(NullCache):  # type: ignore[misc]
    """Stands in for Numba's cache, whose index and numbered files can disagree, and which checks neither."""

    def __init__(self, stored: StoredKernel) -> None:
        self._stored = stored

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if content := self._stored.read():
            return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, "A kernel that holds an address can't be kept: pass it in."
        try:
            self._stored.write(dumps(result._reduce()))
        except OSError as error:
            _tell(f"can't keep {self._stored.name} ({error}). Set NUMBA_CACHE_DIR to a writable folder with room.")


@functools.cache
def _announce() -> None:
    """Once in a process, and not again in the workers that it forks."""
    _tell("compiling its kernels. That takes about 20 seconds, once for this installation and kind of CPU.")


def _tell(message: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # A daemon's stderr may be absent or closed.
        sys.stderr.write(f"torchdata_vision: {message}\n")
