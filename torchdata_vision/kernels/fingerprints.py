"""Digests of all that decides a kernel's machine code: its source, and the compiler and CPU that it is for."""

import importlib.util
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import xxhash

_SETTINGS = "BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "DEBUGINFO_DEFAULT", "USING_SVML"
# Parsing the files instead would slow every import. A match in a comment or a string only adds a dependency.
_IMPORT = re.compile(r"^[ \t]*from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def target_digest(codegen: Any) -> str:
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    settings = [getattr(numba.config, name, None) for name in _SETTINGS]
    return xxhash.xxh3_64_hexdigest(repr((versions, settings, codegen.magic_tuple())).encode())


def source_digest(function: Callable[..., Any], *details: object) -> str:
    """Covers the function's module, and whichever of its package's modules that reaches by ``from ... import``."""
    sources: dict[str, bytes] = {}
    waiting = [function.__module__]
    while waiting:
        if (name := waiting.pop()) not in sources:
            sources[name] = Path(sys.modules[name].__file__ or "").read_bytes()
            waiting.extend(_imported(name, sources[name].decode(errors="replace")))
    return xxhash.xxh3_64_hexdigest(repr((sorted(sources.items()), _identity(function), details)).encode())


def _imported(module: str, source: str) -> Iterator[str]:
    for origin, names in _IMPORT.findall(source):
        origin = importlib.util.resolve_name(origin, sys.modules[module].__package__)
        if origin.partition(".")[0] == module.partition(".")[0] and origin in sys.modules:
            for name in re.findall(r"\w+|\*", re.sub(r"#.*|\bas \w+", "", names)):
                yield f"{origin}.{name}" if f"{origin}.{name}" in sys.modules else origin


def _identity(value: Any) -> object:
    """What tells apart the functions that one factory makes."""
    function = getattr(value, "py_func", value)
    if not hasattr(function, "__qualname__"):
        return pickle.dumps(value)
    cells = getattr(function, "__closure__", None) or ()
    return function.__qualname__, [_identity(cell.cell_contents) for cell in cells]
