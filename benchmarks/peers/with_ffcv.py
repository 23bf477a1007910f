"""FFCV by its guides for data that fits in memory: shrunk when written, then left to the page cache."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField, rgb_image
from ffcv.fields.decoders import IntDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline.operation import Operation
from ffcv.writer import DatasetWriter
from PIL import Image
from torchvision.transforms.v2.functional import resize

from .job import Job


def random_window(height: int, width: int, scale: None, ratio: None) -> tuple[int, int, int, int]:
    return np.random.randint(height - 223), np.random.randint(width - 223), 224, 224


class RandomCropDecoder(rgb_image.ResizedCropRGBImageDecoder):
    """FFCV has no plain random crop, but its cropping decoder takes any choice of window."""

    scale = ratio = None

    @property
    def get_crop_generator(self) -> Callable[..., tuple[int, int, int, int]]:
        return random_window


class Decoded:
    def __init__(self, records: Sequence[tuple[str, int]], short_side: int | None) -> None:
        self.records, self.short_side = records, short_side

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        path, label = self.records[index]
        image = Image.open(path).convert("RGB")
        return resize(image, [self.short_side]) if self.short_side else image, label


def convert(job: Job, mode: str) -> tuple[Path, list[int] | None]:
    """Write each distinct file once, or reuse an earlier conversion; return it and an epoch's indices."""
    if job.workload == "cifar":
        dataset, indices = list(zip(job.data, job.labels)), None
        identity = job.data.tobytes() + np.asarray(job.labels).tobytes()
    else:
        places: dict[tuple[str, int], int] = {}
        indices = [places.setdefault(record, len(places)) for record in zip(job.paths, job.labels)]
        dataset = Decoded(list(places), 256 if job.workload == "resize-crop" else None)
        identity = repr(dataset.records).encode()
    file = job.scratch / f"{job.workload}-{mode}-{hashlib.sha256(identity).hexdigest()[:16]}.beton"
    if not file.exists():
        # A long side of 500 and quality 90 are the settings of FFCV's own ImageNet example.
        long_side = 500 if job.workload == "random-resized-crop" else None
        fields = {"image": RGBImageField(mode, long_side, jpeg_quality=90), "label": IntField()}
        job.scratch.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".part")
        DatasetWriter(str(unfinished), fields, num_workers=job.threads).from_indexed_dataset(dataset)
        unfinished.replace(file)
    return file, indices


def geometry(workload: str) -> list[Operation]:
    return {
        "resize-crop": [RandomCropDecoder((224, 224))],
        "random-resized-crop": [rgb_image.RandomResizedCropRGBImageDecoder((224, 224))],
        "cifar": [rgb_image.SimpleRGBImageDecoder(), transforms.RandomTranslate(4)],
    }[workload]


def build(job: Job, mode: str) -> Loader:
    file, indices = convert(job, mode)
    image = [
        *geometry(job.workload),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(job.mean * 255, job.std * 255, np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    label = [IntDecoder(), transforms.ToTensor(), transforms.Squeeze(1)]
    return Loader(
        str(file),
        job.batch_size,
        num_workers=job.threads,
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=indices,
        pipelines={"image": image, "label": label},
    )
