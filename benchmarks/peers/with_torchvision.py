"""torchvision v2 on uint8 tensors, converted to float only at the end, as its docs advise."""

from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from .job import Job
from .stock import stock_loader, strided_labels


def geometry(workload: str) -> list[v2.Transform]:
    flip = v2.RandomHorizontalFlip()
    return {
        "resize-crop": [v2.Resize(256), v2.RandomCrop(224), flip],
        "random-resized-crop": [v2.RandomResizedCrop(224), flip],
        "cifar": [v2.RandomCrop(32, padding=4), flip, v2.RandomRotation(15)],
        # Frames are 1024 high, so this scales by 0.5 to 2. Flipping last moves the fewest pixels.
        "cityscapes": [v2.RandomResize(512, 2048), v2.RandomCrop(720, pad_if_needed=True), flip],
    }[workload]


def load(transform: v2.Compose, job: Job, index: int) -> tuple[Any, ...]:
    if job.workload == "cifar":
        return transform(torch.from_numpy(job.data[index]).permute(2, 0, 1)), job.labels[index]
    # The decoder's output is channels-last, the layout that uint8 resizing is fastest on.
    image = decode_image(job.paths[index], ImageReadMode.RGB)
    if job.workload != "cityscapes":
        return transform(image), job.labels[index]
    image, mask = transform(image, tv_tensors.Mask(decode_image(job.masks[index])))
    return image, *strided_labels(job, mask.numpy()[0])


def build(job: Job) -> DataLoader:
    finish = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(job.mean, job.std, inplace=True)]
    return stock_loader(job, partial(load, v2.Compose([*geometry(job.workload), *finish])))
