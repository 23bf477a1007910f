"""How kernels are compiled and kept between runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash

Function = TypeVar("Function", bound=Callable[..., Any])


def part(function: Function) -> Function:
    """A function that only kernels call. Leaving out its Python wrappers saves compile time."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, **options))


def kernel(signature: Any, function: Function) -> Function:
    """Load ``function`` from Numba's cache, or compile it, now: workers that fork later inherit it."""
    options = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.njit(signature, cache=True, **options)(function))
    except (RuntimeError, OSError):  # Numba found no writable folder, or the disk is full.
        return cast(Function, numba.njit(signature, **options)(function))


def array(dtype: Any, dimensions: int, *, readonly: bool = True) -> Any:
    return numba.types.Array(dtype, dimensions, "C", readonly=readonly)


def source_digest() -> int:
    """Changes with any kernel's source, or with bounds checking."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return xxhash.xxh32_intdigest(sources, seed=numba.config.BOUNDSCHECK or 0)
