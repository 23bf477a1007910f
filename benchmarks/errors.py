"""How far each benchmark recipe's pixels are from torchvision's, given the same random parameters."""

import argparse
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.support.replay import differences, fused_batch, keyed, replay
from torchdata_vision import CityscapesMultiScale, ImageArrays, ImageFiles, ListFileImages, presets
from torchdata_vision.planning.rule import flatten
from torchdata_vision.sources.published.cityscapes import TRAIN_IDS

from .data import Data, add_data_argument
from .workloads import WORKLOADS

_RECIPES = (
    "resize-crop",
    "random-resized-crop",
    "cifar",
    "cityscapes",
    "trivial-augment",
    "color-jitter",
    "resnet50-weights",
)
_AS_TORCHVISION = {"exif": False}  # Its data sets leave a photograph as it is stored.
_BATCH = 8
_ROUNDING = 1e-3  # Levels. float32 arithmetic in another order differs by less.


def _datasets(data: Data) -> Iterator[tuple[str, Any]]:
    for name in _RECIPES:
        yield name, WORKLOADS[name].build(data, **({} if WORKLOADS[name].in_memory else _AS_TORCHVISION))
    to_image, to_float = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    crop, normalize = v2.RandomResizedCrop(224), v2.Normalize([0.5], [0.5])
    for name, steps in (
        ("RandomResizedCrop(224) on uint8 tensors", [to_image, crop, to_float]),
        ("RandomResizedCrop(224) on float tensors", [to_image, to_float, crop]),
        ("RandomResizedCrop(224), GaussianBlur(23)", [crop, v2.GaussianBlur(23), to_image, to_float]),
    ):
        yield name, ListFileImages(data.imagenet, transform=v2.Compose([*steps, normalize]), **_AS_TORCHVISION)
    for name, paths, transform in (
        ("Flowers, Resize(64), RandomCrop(56)", data.flowers[0], presets.resize_crop(True, 64, 56)),
        ("12-megapixel mosaics, resize-crop", data.large, presets.resize_crop(True)),
        ("12-megapixel mosaics, RandomResizedCrop(112)", data.large, presets.random_resized_crop(112)),
    ):
        yield f"draft=True: {name}", ImageFiles(paths, None, transform, draft=True, **_AS_TORCHVISION)


def _original(dataset: Any, index: int) -> Any:
    """What torchvision's own data sets would hand the transform."""
    if isinstance(dataset, ImageArrays):
        return PIL.Image.fromarray(dataset.data[index])
    with PIL.Image.open(dataset.paths[index]) as file:
        image = file.convert("RGB")
    if not isinstance(dataset, CityscapesMultiScale):
        return image
    with PIL.Image.open(dataset.targets[index]) as ids:
        return image, tv_tensors.Mask(np.array([TRAIN_IDS[raw] for raw in range(34)])[np.asarray(ids)])


def measure(dataset: Any, samples: int) -> tuple[int, float, float, float, float]:
    """The samples compared; the mean, bias and worst error in levels; the share of values that differ.

    A mask that differs raises.
    """
    masked = isinstance(dataset, CityscapesMultiScale)
    transform = dataset.transforms if masked else dataset.transform
    std = next(step.std for step in flatten(transform) if hasattr(step, "std"))
    indices = keyed(np.linspace(0, len(dataset) - 1, min(samples, len(dataset))).astype(int).tolist())
    rows = []
    for first in range(0, len(indices), _BATCH):
        batch = indices[first : first + _BATCH]
        for index, sample in zip(batch, fused_batch(dataset, batch)):
            error = differences(sample if masked else sample[0], replay(transform, _original(dataset, index), index))
            error *= 255 * np.array(std)[:, None, None]
            error[np.abs(error) < _ROUNDING] = 0
            rows.append((np.abs(error).mean(), error.mean(), np.abs(error).max(), (error != 0).mean()))
    mean, bias, worst, share = np.array(rows).T
    return len(rows), mean.mean(), bias.mean(), worst.max(), share.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--samples", type=int, default=1000, help="the most that are compared for a recipe")
    options = parser.parse_args()
    print(", ".join(f"{package} {version(package)}" for package in ("torch", "torchvision", "pillow")))
    print("\n| Recipe | Samples | Mean | Bias | Worst | Values that differ |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, dataset in _datasets(Data(options.data, Path(scratch))):
            count, mean, bias, worst, share = measure(dataset, options.samples)
            print(f"| {name} | {count:,} | {mean:.2g} | {bias:.2g} | {worst:.3g} | {100 * share:.2g}% |", flush=True)


if __name__ == "__main__":
    main()
