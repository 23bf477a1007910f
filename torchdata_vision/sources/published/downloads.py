"""Fetch and unpack files so that a name appears only once its content is whole."""

import gzip
import os
import shutil
import socket
import tarfile
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import pooch

from ...errors import DownloadError
from ..paths import PathLike
from ..urls import shown

TIMEOUT = 30.0  # Seconds of silence from the server, not of the whole transfer.
RETRIES = 3
_STAGING = ".download.partial"
_ABANDONED = 6 * 3600  # Seconds without a write after which no node is at work, even if their clocks differ.


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create ``folder`` and hold its lock, as `fetch` and `extract` need.

    Look again at what is missing once inside: another rank may have done the work meanwhile.
    """
    lock = filelock.FileLock(folder / ".download.lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise OSError(
            error.errno, f"Can't download or extract into {folder} ({error}). Pass a root that is writable."
        ) from error
    try:
        yield
    finally:
        lock.release()


def fetch(path: Path, base_url: str, md5: str, mirror: PathLike | None = None) -> None:
    """Download the file of that name from ``base_url`` or, given one, from a ``mirror`` URL or folder.

    A file that is there already is left as it is, whatever its checksum.

    Raises:
        OSError: No attempt gave the right bytes.
    """
    if path.exists():
        return
    source = os.fspath(mirror or base_url).rstrip("/") + "/"
    remote = "://" in source

    def transfer(url: str, output: str, fetcher: object) -> None:
        # pooch's temporary file is private to its owner; a new one follows the umask, as shared data must.
        os.remove(output)
        if remote:
            pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16, timeout=TIMEOUT)(
                source + path.name, output, fetcher
            )
        else:
            shutil.copyfile(os.path.expanduser(source + path.name), output)

    with _staging(path.parent) as staging:
        registry = {path.name: f"md5:{md5}"}
        # pooch logs the address that it is given.
        fetcher = pooch.Pooch(staging, shown(source), registry, retry_if_failed=RETRIES if remote else 0)
        try:
            os.replace(fetcher.fetch(path.name, downloader=transfer), path)
        except (OSError, ValueError) as error:
            raise DownloadError(
                f"Can't download {shown(source)}{path.name}: {shown(str(error))}\nTry again, pass mirror= a base URL "
                f"or a folder that has the official file, or put it at {path} yourself."
            ) from None  # The cause may hold a mirror's password.


def extract(archive: Path, name: str) -> None:
    """Put the archive's flat folder ``name`` beside it, completing one that is there in part.

    Raises:
        ValueError: The archive is damaged, lacks that folder, or has a link or a member that would land outside.
    """
    with _staging(archive.parent) as staging:
        with open_archive(archive) as tar:
            for member in tar:
                _unpack(tar, member, staging)
        new, folder = staging / name, archive.parent / name
        if not new.is_dir():
            raise ValueError(f"{archive} has no folder {name}/. Replace it with the official archive.")
        if not folder.exists():
            try:
                new.rename(folder)
                return
            except OSError:
                if not folder.is_dir():  # Otherwise another node has just put it there.
                    raise
        # Files that may have been cut short go first, so the folder looks complete only once it is.
        for file in sorted(new.iterdir(), key=lambda file: not (folder / file.name).exists()):
            file.replace(folder / file.name)


def _unpack(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Only bytes are taken: no link, device, owner or mode. tarfile's own filter needs Python 3.11.4."""
    name = Path(member.name)
    if name.anchor or ".." in name.parts or not (member.isfile() or member.isdir()):
        raise tarfile.TarError(f"{member.name!r} leads outside it, or is neither a file nor a folder.")
    if content := tar.extractfile(member):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / name, "wb") as file:
            shutil.copyfileobj(content, file)


@contextmanager
def open_archive(archive: Path) -> Iterator[tarfile.TarFile]:
    """Open a tar file, compressed or not; damage met while reading raises a `ValueError` that names it."""
    try:
        with tarfile.open(archive) as tar:
            yield tar
            # gzip's checksum comes after the last member, where tarfile stops reading.
            while tar.fileobj.read(1 << 20):
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(
            f"{archive} is damaged or unsafe: {error}\nReplace it, or delete it and pass download=True."
        ) from error


def clear_abandoned(folder: Path) -> None:
    """Delete what killed runs left in ``folder`` long ago. It needs no lock."""
    for staging in folder.glob(f"{_STAGING}*"):
        with suppress(OSError):  # A file has vanished, so somebody is at work.
            if all(time.time() - path.lstat().st_mtime > _ABANDONED for path in (staging, *staging.rglob("*"))):
                shutil.rmtree(staging)


def _node() -> str:
    """Names the processes that surely see each other's locks. Containers on two nodes may share a host name."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    # Some file systems' locks bind only one node, so holding ours proves only this node's other folders dead.
    ours = f"{_STAGING}-{_node()}."
    for leftover in folder.glob(f"{ours}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    clear_abandoned(folder)
    staging = folder / f"{ours}{uuid.uuid4().hex}"
    staging.mkdir()
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
