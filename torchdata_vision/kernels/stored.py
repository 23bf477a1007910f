"""A compiled kernel on disk: one file, named after all that decides its content, which starts with a checksum."""

import contextlib
import inspect
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numba
import platformdirs
import xxhash

if sys.platform != "win32":
    import fcntl  # Where there are no locks, filelock leaves a marker instead, which outlives a killed process.

_PATIENCE = 120  # Seconds to wait for another process's compiler, which may have been stopped.
_KEPT = 7 * 24 * 3600  # Seconds for which other versions are spared: another installation may share the folder.
_CHECKSUM = 16

TAKEN = object()


class StoredKernel:
    def __init__(self, function: Callable[..., Any], target: str, source: str) -> None:
        self.name = f"{function.__module__.removeprefix('torchdata_vision.')}.{function.__name__.strip('_<>')}"
        self._family = f"{self.name}-{target}"
        self._file = f"{self._family}-{source}.kernel"
        self._folders = _folders(Path(inspect.getfile(function)).parent / "__pycache__")

    def read(self) -> bytes | None:
        """The content of the first sound copy."""
        for folder in self._folders:
            with contextlib.suppress(OSError):
                data = (folder / self._file).read_bytes()
                if data[:_CHECKSUM] == self._checksum(data[_CHECKSUM:]):
                    return data[_CHECKSUM:]
        return None

    def write(self, content: bytes) -> None:
        """Publish the file whole, in the first folder that takes it, or raise the last one's `OSError`."""
        for folder in self._folders:
            draft = folder / f"{self._file}.{uuid.uuid4().hex}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._checksum(content) + content)
                draft.replace(folder / self._file)
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
                if folder is self._folders[-1]:
                    raise
            else:
                return self._clear_old_versions(folder)

    @contextlib.contextmanager
    def turn_to_compile(self) -> Iterator[None]:
        """Keep other processes waiting, or wait for the one that came first. The lock only saves work."""
        with self.free_turn() as turn:
            if turn is TAKEN:
                self._wait_for_the_compiler()
            yield

    @contextlib.contextmanager
    def free_turn(self) -> Iterator[Any]:
        """The lock's file, held; or `TAKEN` if another process is compiling; or None where nothing can be locked."""
        with contextlib.ExitStack() as held:
            turn = None
            with contextlib.suppress(OSError):  # This file system has no locks.
                if path := self._lock_path():
                    lock = held.enter_context(open(path, "a+b"))
                    turn = lock if _try_lock(lock, fcntl.LOCK_EX) else TAKEN
            yield turn

    def _lock_path(self) -> Path | None:
        folder = None if sys.platform == "win32" else next(filter(_is_writable, self._folders), None)
        return folder and folder / f"{self._file}.lock"

    def _wait_for_the_compiler(self) -> None:
        """With a shared lock: should the first leave no file, the others compile side by side, not in turn."""
        deadline = time.monotonic() + _PATIENCE
        with contextlib.suppress(OSError), open(self._lock_path() or "", "a+b") as lock:
            while not _try_lock(lock, fcntl.LOCK_SH) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _checksum(self, content: bytes) -> bytes:
        return xxhash.xxh3_128_digest(self._file.encode() + content)

    def _clear_old_versions(self, folder: Path) -> None:
        for path in folder.glob(f"{self._family}-*"):
            with contextlib.suppress(OSError):
                if not path.name.startswith(self._file) and time.time() - path.stat().st_mtime > _KEPT:
                    path.unlink()


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _folders(beside_source: Path) -> list[Path]:
    usual = [beside_source, platformdirs.user_cache_path("numba", appauthor=False) / "torchdata_vision"]
    if not numba.config.CACHE_DIR:
        return usual
    chosen = Path(numba.config.CACHE_DIR, "torchdata_vision")
    # The kernels that were built into a read-only installation count, whatever folder is chosen for new ones.
    return [chosen] if _is_writable(chosen) and _is_writable(beside_source) else [chosen, *usual]


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)
