"""SPDL as in its examples: threads decode through an FFmpeg filter graph, then normalise whole batches."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import spdl.io
import torch
from spdl.dataloader import DataLoader
from torchvision.transforms import RandomResizedCrop

from .job import Job
from .stock import strided_labels


class Shuffled:
    def __init__(self, count: int) -> None:
        self.count = count

    def __iter__(self) -> Iterator[int]:
        return iter(random.sample(range(self.count), self.count))


def window(workload: str, height: int, width: int) -> tuple[int, int, int, int]:
    """Draw the top, left, height and width of the source pixels that a sample shows."""
    if workload == "random-resized-crop":
        shape = torch.empty(0, height, width)
        return RandomResizedCrop.get_params(shape, (0.08, 1.0), (3 / 4, 4 / 3))
    side = min(height, width) * 224 / 256 if workload == "resize-crop" else 720 / random.uniform(0.5, 2)
    rows, columns = min(height, round(side)), min(width, round(side))
    return random.randint(0, height - rows), random.randint(0, width - columns), rows, columns


def load(job: Job, index: int) -> tuple[Any, Any]:
    packets = spdl.io.demux_image(job.paths[index])
    top, left, rows, columns = window(job.workload, packets.codec.height, packets.codec.width)
    # Cropping first scales only the window that survives.
    crop = f"crop={columns}:{rows}:{left}:{top}"
    flip = ",hflip" if random.random() < 0.5 else ""
    if job.workload != "cityscapes":
        # FFmpeg scales in YUV and then converts faster than it does both at once.
        filters = f"{crop},scale=224:224:flags=bilinear,format=yuvj420p{flip},format=rgb24"
        return spdl.io.decode_packets(packets, filter_desc=filters), job.labels[index]

    def decode(source: Any, flags: str, pixels: str) -> Any:
        scale = f"scale=720:720:force_original_aspect_ratio=decrease:flags={flags}"
        filters = f"{crop},{scale},format={pixels},pad=720:720{flip},format={pixels}"
        return spdl.io.decode_packets(source, filter_desc=filters)

    mask = spdl.io.demux_image(job.masks[index])
    return decode(packets, "bilinear", "rgb24"), decode(mask, "neighbor", "gray")


def collate(job: Job, samples: list[tuple[Any, Any]]) -> tuple[torch.Tensor, ...]:
    frames, labels = map(list, zip(*samples))
    pixels = spdl.io.to_torch(spdl.io.convert_frames(frames))
    # Whole rows of factors vectorise; three at a time don't.
    rows = pixels.flatten(2).float()
    scale = torch.tensor(1 / (255 * job.std), dtype=torch.float32).repeat(pixels.shape[2])
    shift = torch.tensor(-job.mean / job.std, dtype=torch.float32).repeat(pixels.shape[2])
    images = torch.addcmul(shift, rows, scale, out=rows).view(pixels.shape).permute(0, 3, 1, 2)
    if job.workload != "cityscapes":
        return images, torch.tensor(labels)
    return images, *strided_labels(job, spdl.io.to_numpy(spdl.io.convert_frames(labels))[..., 0])


def build(job: Job) -> DataLoader:
    return DataLoader(
        Shuffled(job.samples),
        preprocessor=partial(load, job),
        batch_size=job.batch_size,
        drop_last=True,
        aggregator=partial(collate, job),
        num_threads=job.threads,
    )
