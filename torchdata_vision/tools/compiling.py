"""Compiles every kernel now, where a program would compile each at its first use."""

import importlib
import sys

from ..cache import bands
from ..decoding.jpeg import lanes
from ..kernels import passes
from ..kernels.compiling import KERNELS


def compile_kernels() -> int:
    """Return once all are kept on disk, and loaded. The result is their number."""
    slowest = [kernel for kernel in (passes.run_pass, lanes.decode) if not kernel.is_ready()]  # That starts them.
    importlib.import_module("..hooks.recording", __package__)  # It imports every module that has one.
    # The cache's reader calls preadv, which Windows lacks. LLVM would end the process.
    usable = [kernel for kernel in KERNELS.values() if kernel is not bands.read or sys.platform != "win32"]
    for kernel in sorted(usable, key=slowest.__contains__):
        kernel.load()
    return len(usable)
