"""How kernels are compiled, and loaded when an earlier run has compiled them."""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from .fingerprints import source_digest, target_digest
from .stored import StoredKernel

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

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

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return (self._loaded or self.load())(*arguments, **keywords)

    def load(self) -> Callable[Arguments, Result]:
        """The compiled function. Workers that fork after this call inherit it."""
        with global_compiler_lock:
            if self._loaded is None:
                self._loaded = self._build()
            return self._loaded

    def _build(self) -> Callable[Arguments, Result]:
        dispatcher = numba.njit(self._function, **self._options)
        stored = StoredKernel(self._function, target_digest(dispatcher.targetctx.codegen()), self._source)
        with contextlib.nullcontext() if stored.read() else stored.turn_to_compile():
            dispatcher._cache = _Cache(stored)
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
        _tell(f"compiling {self._stored.name}, once for this installation and kind of CPU.")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, "A kernel that holds an address can't be kept: pass it in."
        try:
            self._stored.write(dumps(result._reduce()))
        except OSError as error:
            _tell(f"can't keep {self._stored.name} ({error}). Set NUMBA_CACHE_DIR to a writable folder with room.")


def _tell(message: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # A daemon's stderr may be absent or closed.
        sys.stderr.write(f"torchdata_vision: {message}\n")
