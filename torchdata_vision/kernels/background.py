"""Compiles one kernel in a process of its own, so that the program that needs it can go on meanwhile."""

import os
import subprocess
import sys
from typing import IO

# The first process ends at once, so nobody has to wait for the second, which may outlive a DataLoader's worker.
_PROGRAM = f"""
import importlib, os, sys
if os.fork():
    os._exit(0)
importlib.import_module(sys.argv[1])
importlib.import_module("{__package__}.compiling").KERNELS[sys.argv[2]].load(has_the_turn=True)
"""


def start_compiler(module: str, name: str, turn: IO[bytes]) -> bool:
    """Start it, and return whether that worked. It holds the lock on ``turn`` until it ends, however it ends."""
    if getattr(sys, "frozen", False) or not sys.executable:  # The executable is then the application itself.
        return False
    try:
        started = subprocess.run(
            [sys.executable, "-c", _PROGRAM, module, name],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[turn.fileno()],
            start_new_session=True,  # After Ctrl-C, the next run finds the kernel ready.
            check=False,
        )
    except OSError:
        return False
    return started.returncode == 0
