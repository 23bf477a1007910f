"""``torchdata-vision run``, in real processes."""

import ast
import os
import signal
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest
from switch_support import write_pictures

from torchdata_vision.switch.settings import SETTINGS_VARIABLE

HERE = Path(__file__).parent
RUN = [sys.executable, "-m", "torchdata_vision", "run"]
SHOW_SETTINGS = ["printenv", SETTINGS_VARIABLE]


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [tmp_path, HERE, HERE.parents[1]])))
    with tempfile.TemporaryDirectory() as temporary:  # Below tmp_path, the path of a worker's socket is too long.
        monkeypatch.setenv("TMPDIR", temporary)
        yield


def run(*arguments):
    return subprocess.run([*RUN, *map(str, arguments)], capture_output=True, text=True, timeout=300)


def said(result):
    return [line.split(": ", 1)[1] for line in result.stderr.splitlines() if line.startswith("torchdata_vision: ")]


RANK = """
import os, sys
from switch_support import Pictures, batches

if __name__ == "__main__":
    start = ["spawn", "fork"][int(os.environ["RANK"])]
    made = batches(Pictures(sys.argv[1]), num_workers=1, multiprocessing_context=start)
    import torchdata_vision
    torchdata_vision.install().uninstall()
    assert made == batches(Pictures(sys.argv[1]), num_workers=1, multiprocessing_context="fork")
"""


def test_torchrun_with_spawned_workers_reports_once_and_leaves_nothing(tmp_path):
    Path("rank.py").write_text(RANK)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    result = run(*torchrun, "--nproc-per-node=2", "rank.py", write_pictures(tmp_path))
    assert result.returncode == 0, result.stderr
    assert said(result) == ["the switch is on, with no cache.", "100% of the pictures were fused (24 of 24)."]
    assert list(Path(os.environ["TMPDIR"]).glob("torchdata_vision*")) == []


INSTALLING = """
import os, subprocess, sys
import torchdata_vision
from torchdata_vision.switch import installing

switch = torchdata_vision.install(cache=True)  # Before torch is imported.
print(vars(installing._active._settings))
switch.uninstall()
from torch.utils.data._utils.fetch import _MapDatasetFetcher
assert not hasattr(_MapDatasetFetcher.fetch, "__wrapped__")
subprocess.run([sys.executable, "-c", "import sys; assert 'AfterTorch' not in str(sys.meta_path)"], check=True)
"""


def test_a_script_that_installs_it_too_keeps_the_commands_options_and_can_turn_it_off():
    result = run("--check", "--quiet", sys.executable, "-c", INSTALLING)
    assert (result.returncode, result.stderr) == (0, "")
    assert ast.literal_eval(result.stdout) == {"cache": True, "cache_limit": None, "check": True, "quiet": True}


def test_a_program_without_torch_runs_as_ever_with_its_own_sitecustomize():
    Path("sitecustomize.py").write_text("MARK = 'mine'")
    Path("job.py").write_text(
        "import sys\n"
        "print([sys.argv[1:], sys.modules['sitecustomize'].MARK, [name for name in sys.modules if 'torch' in name]])\n"
        "sys.exit(7)"
    )
    arguments = ["--cache", "two words", "", "--", "--help", "é"]
    result = run(sys.executable, "-m", "job", *arguments)
    assert (result.returncode, ast.literal_eval(result.stdout), result.stderr) == (7, [arguments, "mine", []], "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
def test_signals_reach_the_command(number):
    with subprocess.Popen([*RUN, "sh", "-c", "echo ready; exec sleep 90"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == -number


def test_a_python_that_lacks_the_package_says_so_and_runs(tmp_path):
    venv.create("bare", symlinks=True)
    without_package = f'PYTHONPATH="${{PYTHONPATH%%:*}}" exec {tmp_path}/bare/bin/python -c "$0"'
    (next(tmp_path.glob("bare/lib/*/site-packages")) / "torch.py").write_text("VERSION = 'stand-in'")
    result = run("sh", "-c", without_package, "import torch; print(torch.VERSION)")
    assert (result.returncode, result.stdout) == (0, "stand-in\n")
    assert [line.split(",")[0] for line in said(result)] == [f"the switch is off in {tmp_path}/bare/bin/python"]


def test_options(tmp_path):
    for options, expected in {
        "": {},
        "--cache": {"cache": True},
        "--cache --check": {"cache": True, "check": True},
        "--quiet --cache --": {"cache": True, "quiet": True},
        "--cache kept": {"cache": str(tmp_path / "kept")},
        "--cache=sh": {"cache": str(tmp_path / "sh")},
        "--cache-limit 2GB --cache": {"cache": True, "cache_limit": 2 * 10**9},
    }.items():
        assert ast.literal_eval(run(*options.split(), *SHOW_SETTINGS).stdout) == expected


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "Name a command"),
        ("--fast true", 2, "No such option: --fast"),
        ("--cache-limit much true", 2, "--cache-limit is 'much'"),
        ("--cache sh true", 2, "Write --cache=sh, or --cache -- sh"),
        ("--cache pyhton train.py", 127, "pyhton was taken for the cache's folder"),
        ("--cache ./train.py", 126, "A script needs its interpreter: python ./train.py"),
    ],
)
def test_mistakes(arguments, status, message):
    Path("sh").mkdir()
    Path("train.py").touch()
    result = run(*arguments.split())
    assert result.returncode == status
    assert message in result.stderr
