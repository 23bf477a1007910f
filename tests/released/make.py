"""Writes what users keep from a release, and what that release makes of it.

Run it with the release on the path and a new folder as its argument. tests/test_released.py holds the code to each.
"""

import contextlib
import hashlib
import inspect
import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import typer.main
from torch.utils.data import DataLoader
from torchvision.transforms import v2
from typer.testing import CliRunner

import torchdata_vision as package
from torchdata_vision import ImageArrays, ListFileSegmentation, ReproducibleSampler, paddle, presets, transforms
from torchdata_vision.cli.app import app
from torchdata_vision.config import included_configs, sources

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import fakes

COMMANDS = [
    "check list.txt",
    "stats list.txt --mean-image mean.npz --mean-size 8",
    "prepare list.txt --set cache=kept",
    "cache --folder kept",
    "preview list.txt",
    "bench list.txt --workers 0 --batch-size 2 --seconds 0 --rounds 1",
]


def recipes():
    views = transforms.MultiView([presets.random_resized_crop(16)] * 2)
    return {
        "resize_crop": presets.resize_crop(True, 36, 24),
        "random_resized_crop": presets.random_resized_crop(20),
        "cifar": presets.cifar(True),
        "paddle_cifar": paddle.cifar_transform(True),
        "paddle_provider": paddle.provider_transform(True, 30, 34, swap_channel=(2, 1, 0), mean_value=(1, 2, 3)),
        "views": views,
        "fused": v2.Compose([package.fuse(presets.cifar(True))]),
        "cityscapes": presets.cityscapes(True, 32),
        "paddle_icnet": paddle.icnet_transform(True),
        "paddle_simple": paddle.simple_transform(True, 40, 24),
    }


def digest(name, recipe, folder):
    """Of a keyed epoch: the same (seed, epoch, index) must go on giving the same draws."""
    pixels = np.random.RandomState(0).randint(0, 256, (6, 40, 48, 3)).astype(np.uint8)
    dataset = ImageArrays(pixels, range(6), recipe)
    if name in ("cityscapes", "paddle_icnet"):
        for number, image in enumerate(pixels):
            fakes.Image.fromarray(image).save(folder / f"{number}.png")
            fakes.Image.fromarray(image[:, :, 0] % 19).save(folder / f"{number}-ids.png")
        (folder / "pairs.txt").write_text("".join(f"{number}.png {number}-ids.png\n" for number in range(6)))
        dataset = ListFileSegmentation(folder / "pairs.txt", transforms=recipe)
    batches = list(DataLoader(dataset, 3, sampler=ReproducibleSampler(dataset, seed=3)))
    tensors = torch.utils._pytree.tree_leaves(batches)
    if name == "paddle_simple":  # Its last bit is OpenCV's to change.
        return [round(tensor.double().mean().item()) for tensor in tensors]
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, each.default is each.empty] for each in found]


def names():
    """Each public name, with its parameters and its public members."""
    found = {}
    for module in package, presets, paddle, transforms:
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                members = [each for each in dir(value) if each[0] != "_"] if inspect.isclass(value) else []
                own = [each for each in members if not hasattr(v2.Transform, each)]
                found[f"{module.__name__}:{name}"] = {"parameters": parameters(value), "members": own}
    return found


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: [flag for each in command.params for flag in each.opts + each.secondary_opts if flag[0] == "-"]
        for name, command in commands.items()
    }


def paths_in(value, path=""):
    """Every field of a JSON value, with lists flattened."""
    if isinstance(value, dict):
        return {f"{path}.{key}" for key in value}.union(*(paths_in(value[key], f"{path}.{key}") for key in value))
    return set().union(*(paths_in(each, path) for each in value)) if isinstance(value, list) else set()


def json_fields(folder):
    with contextlib.chdir(fakes.fake_photos(folder)):
        results = {line: CliRunner().invoke(app, [*line.split(), "--json"]) for line in COMMANDS}
    return {line: sorted(paths_in(json.loads(result.stdout))) for line, result in results.items()}


def config_keys():
    return {source: sorted(sources.keywords(source)) for source in sources.SOURCES}


def main(out):
    out.mkdir()
    sampler = ReproducibleSampler(range(10))
    sampler.set_epoch(2, start=3)
    with tempfile.TemporaryDirectory() as scratch:
        facts = {
            "names": names(),
            "flags": flags(),
            "json": json_fields(Path(scratch)),
            "digests": {name: digest(name, recipe, Path(scratch)) for name, recipe in recipes().items()},
            "sampler": {"state": sampler.state_dict(), "order": list(map(int, sampler))},
            "configs": {name: path.read_text() for name, path in included_configs().items()},
            "config keys": config_keys(),
        }
        (out / "mean.npz").write_bytes(Path(scratch, "mean.npz").read_bytes())
        recipe = paddle.provider_transform(False, 8, 8, mean_meta=out / "mean.npz")
        facts["mean"] = digest("mean", recipe, Path(scratch))
    (out / "presets.pickle").write_bytes(pickle.dumps(recipes()))
    (out / "facts.json").write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in facts.items()) + "\n}\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
