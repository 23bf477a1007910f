"""Kernels on disk: whatever happens to them costs one compile, and never a wrong result."""

import errno
import fcntl
import importlib
import os
import resource
import shutil
import signal
import sys
import threading
import time

import numba
import pytest
from processes import FORK, PATIENCE, Child, in_child

from torchdata_vision.kernels import compiling, stored

FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1\n",
    "parts.py": "from torchdata_vision.kernels.compiling import part\nfrom . import (\n    constants as c,\n)\n"
    "@part\ndef step(x):\n    return x + c.STEP\n",
    "adding.py": "from torchdata_vision.kernels.compiling import LazyKernel\nfrom .parts import step\n"
    "def _run(x):\n    return step(x)\nrun = LazyKernel('int64(int64)', _run)\n",
    "scaling.py": "from torchdata_vision.kernels.compiling import kernel\n"
    "def times(n):\n    return kernel('int64(int64)', lambda x: n * x)\nrun = times(2)\n",
}


@pytest.fixture(scope="module", autouse=True)
def warm_compiler():
    numba.njit(lambda x: x + 1)(1)  # Or every child would pay for Numba's start.


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "tiny").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    numba.config.reload_config()
    compiling._announce.cache_clear()
    yield folder
    monkeypatch.undo()
    numba.config.reload_config()


def call(module="adding"):
    """The kernel's result for 10, and whether this process compiled it."""
    run = importlib.import_module(f"tiny.{module}").run
    result = run(10)
    return result, bool(getattr(run, "load", lambda: run)().stats.cache_misses)


def after(change, *arguments):
    change(*arguments)
    return call()


def kept(folder):
    return sorted(folder.rglob("*.kernel"))


def choose_folder(folder):
    os.environ["NUMBA_CACHE_DIR"] = str(folder)
    numba.config.reload_config()


def test_a_lazy_kernel_compiles_at_its_first_call_and_says_so_once(package, capfd):
    in_child(lambda: bool(importlib.import_module("tiny.adding")))
    assert not kept(package)
    assert [in_child(call), in_child(call)] == [(11, True), (11, False)]
    (line,) = capfd.readouterr().err.splitlines()
    assert "compiling its kernels" in line


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:900] + b"\xcc" * 64 + data[964:]],
    ids=["empty", "cut", "overwritten"],
)
def test_damage_costs_one_compile(package, damage):
    in_child(call)
    (file,) = kept(package)
    file.write_bytes(damage(file.read_bytes()))
    assert [in_child(call), in_child(call)] == [(11, True), (11, False)]


def test_an_edit_recompiles_only_what_imports_it(package):
    assert [in_child(call), in_child(call, "scaling")] == [(11, True), (20, True)]
    (package / "constants.py").write_text("STEP = 5\n")
    assert [in_child(call), in_child(call, "scaling")] == [(15, True), (20, False)]


def test_kernels_from_one_factory_are_kept_apart(package):
    assert in_child(lambda: importlib.import_module("tiny.scaling").times(3)(10)) == 30


def test_an_edit_between_import_and_first_call_does_not_keep_old_code_under_the_new_name(package):
    def edit_late():
        importlib.import_module("tiny.adding")
        (package / "constants.py").write_text("STEP = 5\n")

    assert [in_child(after, edit_late), in_child(call)] == [(11, True), (15, True)]


def test_a_failed_write_leaves_nothing_and_never_revives_the_old_kernel(package, tmp_path):
    in_child(call)
    (package / "constants.py").write_text("STEP = 5\n")
    assert in_child(after, resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000)) == (15, True)
    assert [path.suffix for path in tmp_path.rglob("*.kernel*") if path.suffix != ".lock"] == [".kernel"]
    assert in_child(call) == (15, True)


def test_two_kinds_of_cpu_never_get_each_others_code(package):
    def other_cpu():
        codegen = type(numba.core.registry.cpu_target.target_context.codegen())
        codegen.magic_tuple = lambda self: ("x86_64", "other", "")

    assert in_child(call) == (11, True)
    (ours,) = kept(package)
    assert [in_child(after, other_cpu), in_child(call), in_child(after, other_cpu)] == [
        (11, True),
        (11, False),
        (11, False),
    ]
    (theirs,) = set(kept(package)) - {ours}
    shutil.copy(theirs, ours)
    assert in_child(call) == (11, True)


def test_bounds_checked_kernels_are_kept_apart(package):
    in_child(call)
    assert in_child(after, setattr, numba.config, "BOUNDSCHECK", not numba.config.BOUNDSCHECK) == (11, True)


@pytest.mark.parametrize("chosen", [False, True])
def test_a_read_only_installation_uses_its_kernels_and_keeps_new_ones_elsewhere(package, tmp_path, chosen):
    def read_only(module):
        os.chdir(tmp_path)
        sys.path.insert(0, "/proc/self/cwd")  # An ordinary user may not pass through the folders above.
        os.environ["XDG_CACHE_HOME"] = "/proc/self/cwd/home"
        choose_folder("chosen" if chosen else "")
        if os.getuid() == 0:
            os.setuid(65534)
        return call(module)

    in_child(call)
    tmp_path.chmod(0o777)
    (package / "__pycache__").chmod(0o555)
    assert in_child(read_only, "adding") == (11, False)
    assert [in_child(read_only, "scaling"), in_child(read_only, "scaling")] == [(20, True), (20, False)]
    assert len(kept(tmp_path / ("chosen" if chosen else "home"))) == 1
    (package / "__pycache__").chmod(0o755)


def test_a_chosen_folder_is_the_only_one_used(package, tmp_path):
    in_child(call)
    assert in_child(after, choose_folder, tmp_path / "chosen") == (11, True)
    assert len(kept(tmp_path / "chosen")) == 1


def test_with_nowhere_to_write_it_runs_and_names_the_remedy(package, tmp_path, capfd):
    (package / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert in_child(call) == (11, True)
    assert "Set NUMBA_CACHE_DIR" in capfd.readouterr().err


def test_old_versions_are_cleared_in_time(package):
    in_child(call)
    (old,) = kept(package)
    os.utime(old, (0, 0))
    for step in 2, 3:
        (package / "constants.py").write_text(f"STEP = {step}\n")
        in_child(call)
    assert len(kept(package)) == 2 and not old.exists()


def test_processes_that_start_together_compile_once(package):
    start = FORK.Barrier(3)
    with Child(after, start.wait) as a, Child(after, start.wait) as b, Child(after, start.wait) as c:
        assert sorted(child.result() for child in (a, b, c)) == [(11, False), (11, False), (11, True)]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_compiler_that_never_finishes_hangs_nobody(package, monkeypatch, fate):
    def stall(message):
        os.write(writer, b".")
        time.sleep(PATIENCE)

    reader, writer = os.pipe()
    if fate == signal.SIGSTOP:
        monkeypatch.setattr(stored, "_PATIENCE", 0.2)
    with Child(after, setattr, compiling, "_tell", stall) as first:
        os.read(reader, 1)
        with Child(call) as second:
            os.kill(first.process.pid, fate)
            assert second.result() == (11, True)
    os.close(reader), os.close(writer)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_keeps_kernels_though_a_compiler_was_killed(package, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with Child(after, setattr, compiling, "_tell", lambda message: os._exit(1)) as killed:
        killed.process.join()
    assert [in_child(call), in_child(call)] == [(11, True), (11, False)]


def test_a_fork_while_another_thread_compiles_gets_a_working_kernel(package):
    def fork_meanwhile():
        begun = threading.Event()
        compiling._tell = lambda message: begun.set()
        (thread := threading.Thread(target=call)).start()
        begun.wait()
        results = in_child(call)[0], call()[0], len(kept(package))
        thread.join()
        return results

    assert in_child(fork_meanwhile) == (11, 11, 1)


def poll_until_ready():
    """How often it wasn't ready, and then what `call` gives."""
    run, deadline, waits = importlib.import_module("tiny.adding").run, time.monotonic() + PATIENCE, 0
    while not run.is_ready() and time.monotonic() < deadline:
        waits += 1
        time.sleep(0.02)
    return waits, *call()


def test_a_caller_that_can_go_on_has_the_kernel_compiled_by_another_process(package, capfd):
    with Child(poll_until_ready) as first, Child(poll_until_ready) as second:
        for waits, result, compiled_here in first.result(), second.result():
            assert waits and result == 11 and not compiled_here
    assert len(capfd.readouterr().err.splitlines()) == len(kept(package)) == 1
    assert in_child(poll_until_ready) == (0, 11, False)


@pytest.mark.parametrize("executable", ["/no/such/python", shutil.which("true")])
def test_it_compiles_the_kernel_itself_if_no_other_process_does(package, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert in_child(poll_until_ready)[1:] == (11, True)
