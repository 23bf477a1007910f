"""Downloads and extraction, against a loopback server that misbehaves on request."""

import errno
import hashlib
import multiprocessing
import os
import tarfile
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import filelock
import pooch
import pytest
from fakes import fake_cifar, fake_flowers
from tqdm.auto import tqdm

from torchdata_vision import Cifar100Augmented, Flowers102
from torchdata_vision.sources.published import cifar, downloads, flowers

FLOWER_FILES = ["102flowers.tgz", "imagelabels.mat", "setid.mat"]
needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="children inherit the patched checksums"
)


def get_flowers(root, mirror):
    paths = Flowers102(root, download=True, mirror=mirror).paths
    assert len(paths) == 6 and all(map(os.path.isfile, paths))


def get_cifar(root, mirror):
    assert len(Cifar100Augmented(root, download=True, mirror=mirror)) == 40


def contents(folder):
    return sorted(set(os.listdir(folder)) - {".download.lock"})


class Handler(BaseHTTPRequestHandler):
    """Serves ``server.folder``, spending one of ``server.faults`` on each request while they last."""

    def do_GET(self):
        name = self.path.removeprefix("/data/")
        self.server.requests.append(name)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "unavailable":
            return self.send_error(503)
        body = (self.server.folder / name).read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        half = body[: len(body) // 2]
        self.wfile.write({None: body, "wrong": body[::-1], "truncate": half, "stall": half}[fault])
        if fault == "stall":
            self.server.stalled.set()
            self.server.finished.wait()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    folder = fake_cifar(fake_flowers(tmp_path / "served", archive=True) / "flowers-102", archive=True)
    md5 = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in folder.iterdir()}
    monkeypatch.setattr(flowers, "MD5", {name: md5[name] for name in FLOWER_FILES})
    monkeypatch.setattr(cifar, "MD5", md5[cifar.ARCHIVE])
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.url = folder, f"http://127.0.0.1:{server.server_port}/data"
        server.requests, server.faults = [], []
        server.stalled, server.finished = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "new" / "root"


def test_flowers_download_once_with_a_progress_bar(server, root, capsys):
    get_flowers(root, server.url)
    get_flowers(root, server.url)
    assert sorted(server.requests) == FLOWER_FILES
    assert contents(root / "flowers-102") == sorted([*FLOWER_FILES, "jpg"])
    assert "100%" in capsys.readouterr().err


def test_downloaded_files_follow_the_umask(server, root):
    get_cifar(root, server.url + "/")
    (root / "plain").touch()
    assert (root / cifar.ARCHIVE).stat().st_mode == (root / "plain").stat().st_mode


def test_half_extracted_flowers_are_downloaded_again(server, root):
    (fake_flowers(root) / "flowers-102/jpg/image_00002.jpg").unlink()
    get_flowers(root, server.url)
    assert server.requests == ["102flowers.tgz"]


def test_a_mirrors_password_is_never_shown(server, root, monkeypatch):
    logged, mirror = [], server.url.replace("//", "//me:hush@")
    monkeypatch.setattr(pooch.get_logger(), "info", lambda *parts: logged.append(str(parts)))
    server.faults += ["unavailable"] * (downloads.RETRIES + 1)
    with pytest.raises(OSError, match="503") as caught:
        get_cifar(root, mirror)
    assert logged and "hush" not in "".join([*logged, *traceback.format_exception(caught.value)])
    get_cifar(root, mirror)


def test_faults_are_retried(server, root, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", 0.5)
    server.faults += ["truncate", "stall", "wrong"]
    get_cifar(root, server.url)
    assert len(server.requests) == 4
    assert contents(root) == [cifar.ARCHIVE]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("truncate", "IncompleteRead|MD5"), ("stall", "timed out"), ("wrong", "MD5"), ("unavailable", "503")],
)
def test_lasting_faults_raise_and_leave_nothing(server, root, monkeypatch, fault, cause):
    if fault == "stall":
        monkeypatch.setattr(downloads, "TIMEOUT", 0.1)
    server.faults += [fault] * 4
    with pytest.raises(OSError, match=f"(?s){server.url}/{cifar.ARCHIVE}.*({cause}).*mirror="):
        get_cifar(root, server.url)
    assert contents(root) == []


def test_folder_mirror_is_checksummed_too(server, root):
    get_flowers(root, server.folder)
    (server.folder / cifar.ARCHIVE).write_bytes(b"other")
    with pytest.raises(OSError, match="MD5"):
        get_cifar(root, str(server.folder))
    (server.folder / cifar.ARCHIVE).unlink()
    with pytest.raises(OSError, match="No such file"):
        get_cifar(root, server.folder)


def test_own_damaged_archive_is_reported_not_overwritten(server, root):
    archive = fake_flowers(root, archive=True) / "flowers-102/102flowers.tgz"
    os.truncate(archive, 9000)
    with pytest.raises(ValueError, match=r"(?s)102flowers.tgz is damaged.*delete it"):
        get_flowers(root, server.url)
    assert (archive.stat().st_size, contents(archive.parent)) == (9000, FLOWER_FILES)


def test_only_missing_data_needs_write_access(server, root, tmp_path, monkeypatch):
    # Permission bits would not stop the superuser, and every write begins with the lock.
    def refuse(lock):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    before = sorted(fake_cifar(fake_flowers(root), archive=True).rglob("*"))
    get_flowers(root, server.url)
    get_cifar(root, server.url)
    assert (sorted(root.rglob("*")), server.requests) == (before, [])
    with pytest.raises(PermissionError, match=r"empty.*writable"):
        get_cifar(tmp_path / "empty", server.url)


@pytest.mark.parametrize(
    ("name", "link", "message"),
    [
        ("../../outside", "", "unsafe"),
        ("{root}/outside", "", "unsafe"),
        ("jpg/link", "../../..", "unsafe"),
        ("other", "", "no folder jpg"),
    ],
)
def test_stray_members_are_refused(server, root, name, link, message):
    folder = fake_flowers(root, archive=True) / "flowers-102"
    member = tarfile.TarInfo(name.format(root=root))
    member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
    with tarfile.open(folder / "102flowers.tgz", "w:gz") as tar:
        tar.addfile(member)
    with pytest.raises(ValueError, match=f"102flowers.tgz .*{message}"):
        get_flowers(root, server.url)
    assert (contents(root), contents(folder)) == (["flowers-102"], FLOWER_FILES)


@needs_fork
def test_many_ranks_download_and_extract_once(server, root, monkeypatch):
    context, extract = multiprocessing.get_context("fork"), downloads.extract
    barrier, extractions = context.Barrier(4), context.Value("i")

    def counted(*args):
        with extractions.get_lock():
            extractions.value += 1
        extract(*args)

    def rank():
        for get in (get_flowers, get_cifar):
            barrier.wait(30)
            get(root, server.url)

    monkeypatch.setattr(downloads, "extract", counted)
    ranks = [context.Process(target=rank, daemon=True) for _ in range(4)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(60)
    assert [process.exitcode for process in ranks] == [0] * 4
    assert sorted(server.requests) == sorted([*FLOWER_FILES, cifar.ARCHIVE])
    assert extractions.value == 1


@needs_fork
def test_killed_download_neither_blocks_nor_litters_the_next(server, root):
    def rank():
        # tqdm's usual lock is shared with the parent, which would hang if this process died holding it.
        tqdm.set_lock(threading.RLock())
        get_cifar(root, server.url)

    server.faults.append("stall")
    process = multiprocessing.get_context("fork").Process(target=rank)
    process.start()
    assert server.stalled.wait(30)
    process.kill()
    process.join()
    (leftover,) = contents(root)
    assert leftover.startswith(".download.partial")
    get_cifar(root, server.url)
    assert contents(root) == [cifar.ARCHIVE]


@pytest.mark.parametrize(
    ("get", "owner", "step"),
    [(get_cifar, pooch.core, "hash_matches"), (get_flowers, Path, "rename")],
    ids=["downloading", "extracting"],
)
def test_a_node_that_does_not_see_the_lock_spoils_no_work_in_progress(server, root, monkeypatch, get, owner, step):
    original, overtaken = getattr(owner, step), []

    def let_another_node_overtake(*args, **options):
        if not overtaken:
            overtaken.append(True)
            with monkeypatch.context() as other:
                other.setattr(downloads, "_node", lambda: "other")
                other.setattr(filelock.FileLock, "acquire", lambda lock: None)
                get(root, server.url)
        return original(*args, **options)

    monkeypatch.setattr(owner, step, let_another_node_overtake)
    monkeypatch.setattr(downloads, "RETRIES", 0)
    get(root, server.url)
    assert overtaken and not list(root.rglob(".download.partial*"))


@pytest.mark.parametrize(("get", "inner"), [(get_cifar, ""), (get_flowers, "flowers-102")])
def test_another_nodes_leftovers_are_cleared_once_they_are_old(server, root, monkeypatch, get, inner):
    (leftover := root / inner / ".download.partial-other.1").mkdir(parents=True)
    (leftover / "half").touch()
    get(root, server.url)
    assert (leftover / "half").exists()
    monkeypatch.setattr(downloads, "_ABANDONED", -1)
    get(root, server.url)
    assert not leftover.exists()
