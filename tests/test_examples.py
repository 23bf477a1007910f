"""The examples, on tiny data, under forkserver: the start method that asks most of a script."""

import json
import re
import signal
from pathlib import Path

import torch
from fakes import fake_cifar, fake_cityscapes, fake_flowers
from training_support import python, torchrun

EXAMPLES = Path(__file__).parents[1] / "examples"
SUPPORT = Path(__file__).parent / "support"


def run_all(folder, *jobs):
    """Each job is a name, the step to be killed at, and a command. Returns each name's exit code and output."""
    commands = [(name, step, *command.split()) for name, step, command in jobs]
    commands = [(name, step, str(EXAMPLES / script), *rest) for name, step, script, *rest in commands]
    codes = json.loads(python(SUPPORT / "training_examples.py", json.dumps(commands), cwd=folder))
    return {name: (code, (folder / f"{name}.out").read_text()) for (name, *_), code in zip(jobs, codes, strict=True)}


def reports(output):
    """The epoch and the number of images of each evaluation."""
    return [tuple(map(int, found)) for found in re.findall(r"epoch (\d+): accuracy [\d.]+% on (\d+) images", output)]


def test_the_examples_for_one_process_train_and_a_killed_run_ends_as_an_uninterrupted_one(tmp_path):
    """They are one test because starting Python and its forkserver takes most of the time."""
    fake_cityscapes(fake_cifar(tmp_path) / "cityscapes")
    command = "cifar100.py . --epochs 3 --batch-size 6 --save-every 2 --checkpoint"  # 7 steps an epoch.
    runs = run_all(
        tmp_path,
        ("whole", None, f"{command} whole.pt"),
        ("killed", 12, f"{command} parts.pt"),
        ("killed again", 4, f"{command} parts.pt"),
        ("resumed", None, f"{command} parts.pt"),
        ("cityscapes", None, "cityscapes.py cityscapes --epochs 2 --batch-size 3 --crop-size 48"),
        ("lightning", None, "with_lightning.py . --epochs 2 --batch-size 16"),
        ("accelerate", None, "with_accelerate.py . --epochs 2 --batch-size 16"),
    )
    assert [code for code, _ in runs.values()] == [0, -signal.SIGKILL, -signal.SIGKILL, 0, 0, 0, 0]
    assert reports(runs["whole"][1]) == [(0, 12), (1, 12), (2, 12)]
    assert runs["killed again"][1].startswith("resuming epoch 1 after 24 samples")
    assert runs["resumed"][1].startswith("resuming epoch 2 after 0 samples")
    whole, parts = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "parts.pt"))
    assert whole["2.num_batches_tracked"] == 21
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)

    assert re.findall(r"epoch (\d): last loss [\d.]+, mIoU [\d.]+%", runs["cityscapes"][1]) == ["0", "1"]
    assert re.findall(r"epoch (\d): accuracy [\d.]+%", runs["lightning"][1]) == ["0", "1"]
    assert reports(runs["accelerate"][1]) == [(0, 12), (1, 12)]


def test_flowers_on_two_ranks_evaluates_each_image_once(tmp_path):
    arguments = "--epochs=2", "--batch-size=3", "--size=40", "--weights=none"
    scripts = SUPPORT / "with_forkserver.py", EXAMPLES / "flowers_torchrun.py"
    output = torchrun(*scripts, fake_flowers(tmp_path), *arguments, cwd=tmp_path)
    assert reports(output) == [(0, 3), (1, 3)]
