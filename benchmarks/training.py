"""Images a second into a ResNet that is being trained on a device, beside torchvision, timm's prefetcher and DALI."""

import argparse
import functools
import importlib.util
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision

from torchdata_vision import ListFileImages, make_loader, presets
from torchdata_vision.machine import usable_cpus
from torchdata_vision.tools.timing import Consumer, Plain, measure, standard_loader

from .contenders import repeated
from .data import Data, add_data_argument
from .peers.job import IMAGENET_MEAN, IMAGENET_STD


class Trainer:
    """A model and its optimizer, in mixed precision and channels last, as a fast training script has them."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.device = device
        self._model = torchvision.models.get_model(name).to(device, memory_format=torch.channels_last)
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=0.001, momentum=0.9)

    def step(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        images, labels = images.to(self.device, non_blocking=True), labels.to(self.device, non_blocking=True)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type != "cpu"):
            loss = torch.nn.functional.cross_entropy(self._model(images), labels.flatten().long())
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()

    def clock(self) -> float:
        """The time at which the device has done all that it was given."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter()


class Training(Consumer):
    def __init__(self, loader: Iterable[Any], trainer: Trainer) -> None:
        super().__init__(loader, trainer.clock)
        self._trainer = trainer

    def take(self, batch: Any) -> int:
        self._trainer.step(*batch)
        return len(batch[0])


class Dali:
    """DALI decodes, resizes and normalises on the GPU. It is given as many threads as the others have workers."""

    def __init__(self, dataset: Any, batch_size: int, workers: int, device: torch.device) -> None:
        from nvidia.dali import Pipeline, fn

        on_gpu = device.type == "cuda"
        self._batches = len(dataset) // batch_size
        self._pipeline = Pipeline(batch_size, workers, (device.index or 0) if on_gpu else None, exec_dynamic=True)
        with self._pipeline:
            files, labels = fn.readers.file(files=list(dataset.paths), labels=dataset.targets, shuffle_after_epoch=True)
            crops = fn.decoders.image_random_crop(files, device="mixed" if on_gpu else "cpu", random_area=(0.08, 1.0))
            mean, std = ([255 * value for value in each] for each in (IMAGENET_MEAN, IMAGENET_STD))
            resized, mirror = fn.resize(crops, size=(224, 224)), fn.random.coin_flip()
            self._pipeline.set_outputs(fn.crop_mirror_normalize(resized, mean=mean, std=std, mirror=mirror), labels)
        self._pipeline.build()

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for _ in range(self._batches):
            yield [torch.from_dlpack(output.as_tensor()) for output in self._pipeline.run()]


def _with_timms_prefetcher(dataset: Any, batch_size: int, workers: int, device: torch.device) -> Iterable[Any]:
    from timm.data import create_transform
    from timm.data.loader import PrefetchLoader, fast_collate

    dataset.transform = create_transform(224, is_training=True, color_jitter=None, use_prefetcher=True)
    options = {"collate_fn": fast_collate, "pin_memory": device.type == "cuda"}
    return PrefetchLoader(standard_loader(Plain(dataset), batch_size, workers, **options), device=device)


def _loaders(data: Data, batch_size: int, batches: int, workers: int, device: torch.device) -> dict[str, Iterable[Any]]:
    """All run random-resized-crop and a flip. The baseline comes first."""

    def dataset(**options: Any) -> Any:
        listed = ListFileImages(data.imagenet, transform=presets.random_resized_crop(), **options)
        return repeated(listed, batch_size * batches)

    ours = functools.partial(make_loader, batch_size=batch_size, num_workers=workers, persistent_workers=True)
    ready = torch.randn(batch_size, 3, 224, 224, device=device), torch.arange(batch_size, device=device) % 1000
    loaders = {
        "torchvision": standard_loader(Plain(dataset()), batch_size, workers, pin_memory=device.type == "cuda"),
        "timm": _with_timms_prefetcher(dataset(), batch_size, workers, device),
        "ours, no device=": ours(dataset()),
        "ours": ours(dataset(memory_format=torch.channels_last), device=device),
        "ours, cached": ours(dataset(memory_format=torch.channels_last, cache=data.scratch / "cache"), device=device),
        "no loading": [ready] * batches,
    }
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        loaders["DALI"] = Dali(dataset(), batch_size, workers, device)
    return loaders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--device", type=torch.device, default=torch.accelerator.current_accelerator(True) or "cpu")
    parser.add_argument("--models", nargs="+", default=["resnet18", "resnet50"])
    parser.add_argument("--workers", nargs="+", type=int, default=[n for n in (1, 2, 4, 8, 16) if n <= usable_cpus()])
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--batches", type=int, default=12, help="the batches that each worker makes in an epoch")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"Images a second on {options.device}, with {usable_cpus()} cores, and the ratio to torchvision")
    with tempfile.TemporaryDirectory() as scratch:
        data = Data(options.data, Path(scratch))
        for model in options.models:
            trainer = Trainer(model, options.device)
            for workers in options.workers:
                loaders = _loaders(data, options.batch_size, options.batches * workers, workers, options.device)
                timings = measure({name: Training(each, trainer) for name, each in loaders.items()}, options.rounds)
                del loaders  # That ends their workers.
                stock = timings["torchvision"].rate
                rates = (f"{name} {timing.rate:,.0f} ({timing.rate / stock:.1f}×)" for name, timing in timings.items())
                print(f"{model}, {workers} workers: {'; '.join(rates)}", flush=True)


if __name__ == "__main__":
    main()
