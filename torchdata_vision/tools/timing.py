"""How images a second are measured, by the command line and the benchmarks alike. docs/performance.md says why."""

import io
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors

from ..datasets.arrays import ImageArrays
from ..datasets.base import ImageDataset, pipeline_of
from ..pipeline.joint import JointPipeline
from ..sources.files import Files
from .compiling import compile_kernels


def _open(source: Any, index: int) -> PIL.Image.Image:
    if isinstance(source, Files) and not source.store.leads_elsewhere(path := source.paths[index]):
        return PIL.Image.open(path)
    if not isinstance(data := next(source.read_many(np.array([index]))), bytes):
        raise data
    return PIL.Image.open(io.BytesIO(data))


class Plain(Dataset[Any]):
    """A source's samples as torchvision's data sets serve them: Pillow decodes, and the transform is called."""

    def __init__(self, source: ImageDataset) -> None:
        pipeline = pipeline_of(source)
        self.source, self._images, self._transform = source, pipeline.table.images, pipeline.transform
        self._mode, self._masks = pipeline.settings.reader.mode, pipeline.table.masks
        self._rows = pipeline.table.labels
        self._make_target = pipeline.make_target if isinstance(pipeline, JointPipeline) else None

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Any:
        source = self.source
        if isinstance(source, ImageArrays):
            image = PIL.Image.fromarray(source.data[index].squeeze())
        else:
            image = _open(self._images, index).convert(self._mode)
        transform = self._transform or (lambda *values: values if len(values) > 1 else values[0])
        if self._make_target:
            return transform(image, self._make_target(self._rows[index], image.size))
        if self._masks is not None:
            # The stored ids, unmapped and in their own narrow type: the least work that a baseline could do.
            return transform(image, tv_tensors.Mask(np.array(_open(self._masks, index))))
        return transform(image), -1 if source.targets is None else source.targets[index]


def standard_loader(dataset: Dataset[Any], batch_size: int, workers: int, **options: Any) -> DataLoader[Any]:
    settings = {"shuffle": True, "persistent_workers": workers > 0, **options}
    return DataLoader(dataset, batch_size, num_workers=workers, **settings)


def tensors_in(batch: Any) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, list | tuple | Mapping):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from tensors_in(part)


class Consumer:
    """Copies each batch into tensors that it keeps, which stands for the copy to a GPU."""

    def __init__(self, loader: Iterable[Any], clock: Callable[[], float] = time.perf_counter) -> None:
        compile_kernels()  # Or the stock libraries might stand in for them.
        self._loader, self._clock = loader, clock
        self._kept: dict[tuple[Any, ...], torch.Tensor] = {}
        self.first_batch = 0.0  # Seconds that the latest epoch took to deliver its first batch.

    def take(self, batch: Any) -> int:
        """Use one batch, and return its number of images."""
        tensors = list(tensors_in(batch))
        for place, tensor in enumerate(tensors):
            key = place, tensor.dtype
            if key not in self._kept or len(self._kept[key]) < tensor.numel():
                self._kept[key] = torch.empty(tensor.numel(), dtype=tensor.dtype)
            # In the batch's own memory order, so that a loader that gives channels last pays for no transposing.
            strides = tensor.stride() if tensor.is_contiguous() else torch.empty_like(tensor, device="meta").stride()
            self._kept[key].as_strided(tensor.shape, strides).copy_(tensor)
        has_boxes = isinstance(batch, list | tuple) and isinstance(batch[-1], tuple) and isinstance(batch[-1][0], dict)
        return len(batch[-1] if has_boxes else tensors[0])  # Pictures with boxes aren't stacked.

    def rate(self, seconds: float = 0.0) -> float:
        """Images a second over whole epochs, as many as take ``seconds``. A part would count prefetched work."""
        threads, images, start = torch.get_num_threads(), 0, self._clock()
        torch.set_num_threads(1)  # Or the copy's idle threads would spin on the workers' cores.
        try:
            while not images or self._clock() - start < seconds:
                before, began = images, self._clock()
                for batch in self._loader:
                    if images == before:
                        self.first_batch = self._clock() - began
                    images += self.take(batch)
                if images == before:
                    raise ValueError("The loader gave no batch. Use a smaller batch size.")
        finally:
            torch.set_num_threads(threads)
        return images / (self._clock() - start)


@dataclass(frozen=True)
class Timing:
    rounds: list[float]  # Images a second, after the first epoch.
    first_epoch: float  # Images a second, with the start of the workers and the filling of any cache.
    first_batch: float  # Seconds.

    @property
    def rate(self) -> float:
        return statistics.median(self.rounds)


def measure(
    consumers: Mapping[str, Consumer], rounds: int = 3, seconds: float = 3.0, step: Callable[[str], Any] = str
) -> dict[str, Timing]:
    """Run each contender's first epoch, then time them in turn. ``step`` hears each name, ``rounds + 1`` times."""
    timings = {}
    for name, consumer in consumers.items():
        step(name)
        timings[name] = Timing([], consumer.rate(), consumer.first_batch)
    for _ in range(rounds):
        for name, consumer in consumers.items():
            step(name)
            timings[name].rounds.append(consumer.rate(seconds))
    return timings
