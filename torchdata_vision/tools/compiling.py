"""Compiles every kernel now, where a program would compile each at its first use."""

import importlib

from ..decoding.jpeg import lanes
from ..kernels import passes
from ..kernels.compiling import KERNELS


def compile_kernels() -> int:
    """Return once all are kept on disk, and loaded. The result is their number."""
    slowest = [kernel for kernel in (passes.run_pass, lanes.decode) if not kernel.is_ready()]  # That starts them.
    importlib.import_module("..hooks.recording", __package__)  # It imports every module that has one.
    for kernel in sorted(KERNELS.values(), key=slowest.__contains__):
        kernel.load()
    return len(KERNELS)
