"""What a user does, for test_other_systems.py. It runs in an empty folder."""

import importlib
import json
import pkgutil
import shlex
import warnings
from pathlib import Path

import numpy as np
import torch
from fakes import fake_flowers
from torch.utils.data import ConcatDataset
from torchvision.transforms import v2
from typer.testing import CliRunner

import torchdata_vision
from torchdata_vision import Flowers102, ImageArrays, ListFileImages, make_loader
from torchdata_vision.cli import app
from torchdata_vision.tools.synthetic import write_photographs

RECIPE = v2.Compose([v2.Resize(160), v2.RandomCrop(128), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def photos(**options):
    return ListFileImages("photos/list.txt", transform=RECIPE, **options)


def epoch(*datasets, workers=0):
    loader = make_loader(ConcatDataset(datasets), 4, num_workers=workers, seed=0, shuffle=False)
    return torch.cat([images for images, _ in loader])


def command(line):
    result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def main():
    write_photographs(Path("photos"), 4)
    for module in pkgutil.walk_packages(torchdata_vision.__path__, "torchdata_vision."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    assert len(Flowers102(fake_flowers(Path("data"), archive=True))) == 6

    pixels = np.random.default_rng(0).integers(0, 256, (4, 320, 320, 3), np.uint8)  # Enough to be shared.
    np.save("pixels.npy", pixels)
    arrays = [ImageArrays(each, transform=RECIPE) for each in (pixels, np.load("pixels.npy", mmap_mode="r"))]
    expected = epoch(photos(), *arrays)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cached = photos(cache="cache", threads=2)
        cached.prepare()
    sizes = {path: path.stat().st_size for path in Path("cache").rglob("*.pack")}
    assert torch.equal(epoch(cached, *arrays), expected)
    assert torch.equal(epoch(cached, *arrays, workers=1), expected)
    assert sizes == {path: path.stat().st_size for path in Path("cache").rglob("*.pack")}  # No entry was made again.

    for line in "check", "stats", "preview", "prepare --set cache=true":
        assert command(f"{line} photos/list.txt")["samples"] == 4
    rates = command("bench photos/list.txt --seconds 0 --rounds 1 --batch-size 2 --workers 0")["images_per_second"]
    return {
        "explanation": str(cached.explain()),
        "warnings": [str(each.message) for each in caught],
        "packs": len(sizes),
        "entries": [each["entries"] for each in command("cache --clear")["caches"]],
        "timed": list(rates),
    }


if __name__ == "__main__":
    print(json.dumps(main()))
