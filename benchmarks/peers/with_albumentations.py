"""Albumentations by its tuning guide: OpenCV on one thread, early crops, one warp, uint8 until last."""

import os
from functools import partial
from typing import Any

# Otherwise importing Albumentations asks the network for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader

from .job import Job
from .stock import stock_loader, strided_labels

# At import, so that spawned workers get it too.
cv2.setNumThreads(0)


def geometry(workload: str) -> list[A.BasicTransform]:
    flip = A.HorizontalFlip()
    return {
        "resize-crop": [A.SmallestMaxSize(256), A.RandomCrop(224, 224), flip],
        "random-resized-crop": [A.RandomResizedCrop((224, 224)), flip],
        "cifar": [
            A.Affine(translate_px=(-4, 4), rotate=(-15, 15), interpolation=cv2.INTER_NEAREST, p=1),
            flip,
        ],
        "cityscapes": [A.RandomScale((-0.5, 1.0), p=1), A.RandomCrop(720, 720, pad_if_needed=True), flip],
    }[workload]


def load(transform: A.Compose, job: Job, index: int) -> tuple[Any, ...]:
    if job.workload == "cifar":
        image = job.data[index]
    else:
        image = cv2.imread(job.paths[index], cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    if job.workload != "cityscapes":
        return transform(image=image)["image"], job.labels[index]
    result = transform(image=image, mask=cv2.imread(job.masks[index], cv2.IMREAD_GRAYSCALE))
    return result["image"], *strided_labels(job, result["mask"].numpy())


def build(job: Job) -> DataLoader:
    finish = [A.Normalize(tuple(job.mean), tuple(job.std)), ToTensorV2()]
    return stock_loader(job, partial(load, A.Compose([*geometry(job.workload), *finish])))
