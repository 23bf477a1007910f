"""Errors that callers tell apart by type. DataLoader rebuilds a worker's error from its type and message alone."""

import errno
from typing import Self

# What the system says of a file itself. Any other code is a fault of the machine, or of the storage as a whole.
_OF_THE_FILE = {
    None,
    errno.ENOENT,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EACCES,
    errno.EPERM,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.EINVAL,
}
_REMEDIES = {
    errno.EMFILE: "Raise the limit with ulimit -n, or keep fewer batches from a DataLoader's workers.",
    errno.ENFILE: "Close other programs, or raise the system's limit on open files.",
    errno.ENOMEM: "Free memory, or use fewer workers.",
}


class UnreadableError(OSError, ValueError):
    """A sample's file can't be used. The message names the file, the cause and the remedy."""

    path = ""

    @classmethod
    def of(cls, path: str, problem: str, cause: BaseException | None = None) -> Self:
        error = cls(f"{path} {problem}")
        error.path, error.__cause__ = path, cause
        return error


class MissingError(UnreadableError, FileNotFoundError):
    pass


class MachineError(OSError):
    """A read failed through no fault of the file, so no other sample may take its place."""


class CheckError(RuntimeError):
    """Under ``check=True``, a result differs from the stock library's by more than the bounds allow."""


class ListError(ValueError):
    """A list can't be read as it stands, or with these keywords."""


class DataNotFoundError(FileNotFoundError):
    """Nothing is where the root says."""


class NotDownloadedError(DataNotFoundError):
    pass


class DownloadError(OSError):
    pass


class EmptyClassError(FileNotFoundError):
    pass


def blame(path: str, error: Exception) -> UnreadableError:
    """What an error that was met while reading ``path`` says of that file.

    Raises:
        MachineError: It says nothing of the file.
    """
    if isinstance(error, UnreadableError):
        return error
    if isinstance(error, MemoryError | MachineError):
        raise error
    if isinstance(error, OSError) and error.errno not in _OF_THE_FILE:
        remedy = _REMEDIES.get(error.errno or 0, "Check the disk or the network that holds it.")
        raise MachineError(
            error.errno, f"{error.strerror}, while reading {path}. The file itself may be sound. {remedy}"
        ) from error
    if isinstance(error, FileNotFoundError):
        return MissingError.of(path, "does not exist. Restore it, or correct its path or the root.", error)
    return UnreadableError.of(path, f"can't be read: {error}. Replace it, or leave it out.", error)
