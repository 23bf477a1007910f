"""What a user does, for test_other_systems.py. It runs in an empty folder."""

import importlib
import json
import os
import pkgutil
import shlex
import shutil
import warnings
from pathlib import Path

import numpy as np
import torch
from fakes import fake_flowers
from storing import write_tar
from torch.utils.data import ConcatDataset, Dataset
from torchvision.transforms import v2
from typer.testing import CliRunner

import torchdata_vision
from torchdata_vision import (
    Flowers102,
    ImageArrays,
    ImageFiles,
    ImageRecords,
    ListFileImages,
    fuse_dataset,
    make_loader,
    open_image,
)
from torchdata_vision.cache import bands
from torchdata_vision.cli.app import app
from torchdata_vision.tools.synthetic import write_photographs

RECIPE = v2.Compose([v2.Resize(160), v2.CenterCrop(128), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


class Own(Dataset):
    transform = RECIPE

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transform(open_image(f"photos/{index:05d}.jpg").convert("RGB")), index


def in_archives(names):
    separator = "\\" if os.environ["PRETEND"] == "win32" else "/"
    archive = shutil.make_archive("all", "zip", ".", "photos")
    write_tar("shard.tar", [(name, Path("photos", name).read_bytes()) for name in names])
    yield ImageFiles([separator.join([archive, "photos", name]) for name in names], transform=RECIPE)
    yield ImageRecords("shard.tar", RECIPE)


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
    others = [fuse_dataset(Own()), *in_archives([f"{index:05d}.jpg" for index in range(4)]), *arrays]
    expected = epoch(photos(), photos(), photos(), photos(), *arrays)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cached = photos(cache="cache", threads=2)
        cached.prepare()
    sizes = {path: path.stat().st_size for path in Path("cache").rglob("*.pack")}
    assert torch.equal(epoch(cached, *others), expected)
    assert torch.equal(epoch(cached, *others, workers=1), expected)
    assert sizes == {path: path.stat().st_size for path in Path("cache").rglob("*.pack")}  # No entry was made again.

    for line in "check", "stats", "preview", "prepare --set cache=true":
        assert command(f"{line} photos/list.txt")["samples"] == 4
    rates = command("bench photos/list.txt --seconds 0 --rounds 1 --batch-size 2 --workers 0")["images_per_second"]
    return {
        "explanation": str(cached.explain()),
        "warnings": [str(each.message) for each in caught],
        "links preadv": bands.read._loaded is not None,
        "packs": len(sizes),
        "entries": [each["entries"] for each in command("cache --clear")["caches"]],
        "timed": list(rates),
    }


if __name__ == "__main__":
    print(json.dumps(main()))
