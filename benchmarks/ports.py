"""Training code of many shapes, before and after the fewest edits that bring in torchdata_vision."""

import argparse
import importlib.util
import random
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import transforms as v1
from torchvision.transforms import v2

import torchdata_vision as ours
from torchdata_vision.tools.timing import Consumer, Plain, measure, standard_loader, tensors_in
from torchdata_vision.transforms import Fixed

from . import own_code as own
from . import recipes
from .data import Data, add_data_argument

Build = Callable[[Data, dict[str, Any] | None], Dataset]  # Given our keywords, or None for the code as it was.


@dataclass(frozen=True)
class Port:
    build: Build
    floors: tuple[float, ...] = (1, 1)  # Without the cache and, where there are files, with it.
    batch_size: int = 64
    collate: Callable[[list[Any]], Any] | None = None
    needs: str = "torch"


def _photos(data: Data) -> list[str]:
    return list(ours.ListFileImages(data.imagenet, label_column=[]).paths)


def _encoded(data: Data) -> list[bytes]:
    return [Path(path).read_bytes() for path in _photos(data)]


def _frames(data: Data) -> list[list[str]]:
    return [line.split("\t") for line in data.cityscapes.read_text().splitlines()]


def _outlined(data: Data) -> list[tuple[str, Path]]:
    """Photographs with palette masks, as in Pascal VOC."""
    pairs = [(path, data.scratch / f"mask-{number}.png") for number, path in enumerate(_photos(data)[:200])]
    for path, mask in pairs:
        if not mask.exists():
            with Image.open(path) as image:
                image.convert("RGB").resize((16, 12)).quantize(4).resize(image.size).save(mask)
    return pairs


def _wrapped(kind: type, transform: Callable[[], Any], files: Callable[[Data], list[Any]] = _photos) -> Build:
    """The edit: ``open_image`` for ``Image.open``, and ``fuse_dataset``."""

    def build(data: Data, options: dict[str, Any] | None) -> Dataset:
        dataset = kind(files(data), transform(), Image.open if options is None else ours.open_image)
        return dataset if options is None else ours.fuse_dataset(dataset, **options)

    return build


def _folder(transform: Callable[[], Any], ported: Callable[[], Any] | None = None) -> Build:
    """The edit: our ``ImageFolder`` for torchvision's."""

    def build(data: Data, options: dict[str, Any] | None) -> Dataset:
        if not (folder := data.scratch / "folder" / "class").exists():
            folder.mkdir(parents=True)
            for path in map(Path, _photos(data)):
                (folder / path.name).symlink_to(path)
        if options is None:
            return torchvision.datasets.ImageFolder(folder.parent, transform())
        return ours.ImageFolder(folder.parent, (ported or transform)(), **options)

    return build


def _listed(data: Data, options: dict[str, Any] | None) -> Dataset:
    if options is None:
        return own.Masked(_frames(data), own.Paired(768), Image.open)
    return ours.ListFileSegmentation(data.cityscapes, transforms=own.Paired(768), **options)


def _cifar(transform: Callable[[], Any]) -> Build:
    def build(data: Data, options: dict[str, Any] | None) -> Dataset:
        dataset = ours.Cifar100Augmented(data.cifar, transform=transform())
        return Plain(dataset) if options is None else dataset

    return build


def _timm() -> Any:
    from timm.data import create_transform

    return create_transform(224, is_training=True)


def _reference() -> own.Preset:
    policy = v2.TrivialAugmentWide(interpolation=v1.InterpolationMode.BILINEAR)
    return own.Preset(own.recipe(policy, last=[v2.RandomErasing(0.1), v2.ToPureTensor()]))


def _ssd() -> v2.Compose:
    steps = v2.RandomPhotometricDistort(), v2.RandomZoomOut(fill=(123, 117, 104)), v2.RandomIoUCrop()
    return own.detection(*steps, v2.Resize((300, 300)))


def _multiscale() -> v2.Compose:
    return own.detection(v2.RandomShortestSize(list(range(480, 801, 32)), 1333))


def _dit(first: Callable[[Any], Any] = lambda step: step) -> v1.Compose:
    return own.diffusion(first(v1.Lambda(own.central_square)))


PORTS = {
    "own-dataset": Port(_wrapped(own.Captioned, own.recipe), (5.5, 11)),
    "preset": Port(_folder(lambda: own.Preset(own.recipe())), (4, 8)),
    "subclass": Port(_folder(lambda: own.recipe(crop=own.OneTryCrop(224))), (4, 8)),
    "paired": Port(_wrapped(own.Masked, lambda: own.Paired(768), _frames), (2.5, 6), 8),
    "paired-list": Port(_listed, (2.5, 6), 8),
    "detection": Port(_wrapped(own.Boxed, _multiscale), (2, 3), 8, own.transposed),
    "dit-fixed": Port(_folder(_dit, lambda: _dit(lambda step: Fixed(step, "square 256"))), (1.3, 20)),
    "pixels-first": Port(_folder(lambda: v2.Compose([own.lighten_if_dark, own.recipe()])), (1, 1.3)),
    "compose": Port(_folder(own.recipe)),
    "bicubic": Port(_folder(lambda: own.recipe(crop=v2.RandomResizedCrop(224, (0.2, 1.0), interpolation=3)))),
    "preset-policy": Port(_folder(_reference)),
    "paired-voc": Port(_wrapped(own.Masked, lambda: own.Paired(480), _outlined), batch_size=16),
    "detection-ssd": Port(_wrapped(own.Boxed, _ssd), batch_size=16, collate=own.transposed),
    "timm": Port(_wrapped(own.Captioned, _timm), needs="timm"),
    "deit": Port(_wrapped(own.Captioned, recipes.deit), (4, 6), needs="timm"),
    "dino": Port(_folder(recipes.DinoViews), batch_size=32),
    "dit": Port(_folder(_dit)),
    "bytes": Port(_wrapped(own.FromBytes, own.recipe, _encoded)),
    "albumentations": Port(_wrapped(own.Notebook, own.albumentations), needs="albumentations"),
    "cifar-cutout": Port(_cifar(lambda: recipes.cifar_auto_augment(recipes.Cutout(16))), (1,), 256),
    "cifar-preset": Port(_cifar(lambda: own.Preset(recipes.cifar_auto_augment())), (2.5,), 256),
}


class _Consumer(Consumer):
    """Every batch is full. Detection's have no tensor whose length tells that."""

    def take(self, batch: Any) -> int:
        super().take(batch)
        return self._loader.batch_size


def _first_batch(dataset: Dataset, port: Port) -> list[torch.Tensor]:
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    return list(tensors_in(next(iter(DataLoader(dataset, port.batch_size, True, collate_fn=port.collate)))))


def _agreement(before: Dataset, after: list[Dataset], port: Port) -> str:
    """``fuse_dataset`` promises the same batches from one seed. A level is about 0.017 after ``Normalize``."""
    if not repr(after[0]).startswith("fuse_dataset"):
        return ""
    expected = _first_batch(before, port)
    pairs = [pair for dataset in after for pair in zip(expected, _first_batch(dataset, port), strict=True)]
    errors = [(theirs.double() - mine).abs() for theirs, mine in pairs if theirs.numel()]
    if max(error.mean() for error in errors) > 1e-3:
        raise SystemExit("The batches differ.")
    return f"same batches, within {max(error.max() for error in errors):.0e}"


def _loader(dataset: Any, files: int, port: Port, options: argparse.Namespace) -> DataLoader:
    """With an epoch of about one round. Reading the files for that estimate fills any cache."""
    for _ in range(2):
        start = time.process_time()
        for _ in DataLoader(Subset(dataset, range(files)), port.batch_size, collate_fn=port.collate):
            pass
    unit = port.batch_size * max(options.workers, 1)
    batches = int(options.seconds * files / (time.process_time() - start) / port.batch_size) + 1
    epoch = Subset(dataset, np.resize(np.arange(files), unit * batches).tolist())
    return standard_loader(epoch, port.batch_size, options.workers, collate_fn=port.collate)


def run(port: Port, data: Data, options: argparse.Namespace) -> str:
    keywords = [None, {}, {"cache": tempfile.mkdtemp(dir=data.scratch)}][: len(port.floors) + 1]
    before, *after = datasets = [port.build(data, each) for each in keywords]
    agreement, files = _agreement(before, after, port), min(len(before), options.files, 16 * port.batch_size)
    clock = time.perf_counter if options.workers else time.process_time
    consumers = {str(n): _Consumer(_loader(each, files, port, options), clock) for n, each in enumerate(datasets)}
    stock, *rates = (timing.rate for timing in measure(consumers, options.rounds, options.seconds * 0.7).values())
    ratios = (f"{rate / stock:9.1f}× {f'({floor})':6}" for rate, floor in zip(rates, port.floors))
    return f"{stock:10,.0f}{''.join(ratios):34}  {agreement}".rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--ports", nargs="+", choices=PORTS, default=list(PORTS), metavar="NAME")
    parser.add_argument("--floors", action="store_true", help="run only the ports whose floors are above 1")
    parser.add_argument("--workers", type=int, default=2, help="with 0, CPU time is measured")
    parser.add_argument("--files", type=int, default=512, help="the most files to use")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0, help="about how long a round lasts")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Nothing is fused")
    print(f"{'images/s':16}{'before':>10}{'no cache (floor)':>17}{'cached':>10}")
    for name in options.ports:
        if importlib.util.find_spec(PORTS[name].needs) is None:
            print(f"{name} is skipped: {PORTS[name].needs} is not installed.")
        elif max(PORTS[name].floors) > 1 or not options.floors:
            with tempfile.TemporaryDirectory() as scratch:
                data = Data(options.data, Path(scratch))
                print(f"{name:16}{run(PORTS[name], data, options)}", flush=True)


if __name__ == "__main__":
    main()
