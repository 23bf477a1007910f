"""Forked children in which a test can cause a fault, and what Linux says of a process."""

import contextlib
import ctypes
import multiprocessing
import multiprocessing.connection
import os
import signal
import time
import traceback
from pathlib import Path

import psutil
import pytest
import torch

FORK = multiprocessing.get_context("fork")
PATIENCE = 90  # Seconds after which a child counts as hung.


class Child:
    """``function(*arguments)`` in a forked process group, which is killed on leaving the ``with`` block."""

    def __init__(self, function, *arguments):
        self._results, sender = FORK.Pipe(duplex=False)
        self.process = FORK.Process(target=self._run, args=(sender, function, arguments))
        self.process.start()
        os.setpgid(self.process.pid, 0)
        sender.close()

    @staticmethod
    def _run(sender, function, arguments):
        os.setpgid(0, 0)
        torch.set_num_threads(1)  # OpenMP's threads don't survive a fork.
        try:
            sender.send(("returned", function(*arguments)))
        except pytest.skip.Exception as skipped:
            sender.send(("skipped", str(skipped)))
        except BaseException:
            sender.send(("raised", traceback.format_exc()))

    def result(self):
        assert self._results.poll(PATIENCE), "The child hangs."
        outcome, value = self._results.recv()
        if outcome == "skipped":
            pytest.skip(value)
        assert outcome == "returned", value
        return value

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        self._results.close()


def results_of(children):
    """In the order in which they end, so that one's failure isn't hidden by the others waiting for it."""
    waiting, results = {child._results: child for child in children}, []
    while waiting:
        ready = multiprocessing.connection.wait(list(waiting), PATIENCE)
        assert ready, "The children hang."
        results.append(waiting.pop(ready[0]).result())
    return results


def in_child(function, *arguments):
    with Child(function, *arguments) as child:
        return child.result()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.002)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def mount_tmpfs(folder, options):
    """Mount a tmpfs that only this `Child` and its own children see, or skip the test if that isn't allowed."""
    libc, new_namespace, all_private = ctypes.CDLL(None, use_errno=True), 0x20000, ctypes.c_ulong(1 << 18 | 1 << 14)
    if (
        libc.unshare(new_namespace)
        or libc.mount(b"none", b"/", None, all_private, None)
        or libc.mount(b"tmpfs", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(0), options.encode())
    ):
        pytest.skip(f"Can't mount a private tmpfs: {os.strerror(ctypes.get_errno())}.")


def mapped_file(address):
    """The name and inode of the file that this process has mapped at an address; ("", 0) for private memory."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode, *name = line.split(maxsplit=5)
        begin, end = (int(bound, 16) for bound in span.split("-"))
        if begin <= address < end:
            return (name[0], int(inode)) if int(inode) else ("", 0)
    raise AssertionError(f"Nothing is mapped at {address:#x}.")


def descriptors(pid="self"):
    """The path in /proc of each open descriptor, and what it leads to."""
    found = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found[link] = os.readlink(link)
    return found
