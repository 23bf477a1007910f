"""Counting classes."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from ..datasets.base import ImageDataset
from ..datasets.coco import CocoDetection
from ..datasets.pairable import takes_pairs
from ..sources.records.targets import Column

IGNORED = 255


def has_masks(dataset: ImageDataset) -> bool:
    return takes_pairs(dataset) and dataset.targets is not None


def class_name(dataset: ImageDataset, label: int) -> str | None:
    if isinstance(dataset, CocoDetection):
        return dataset.categories.get(label)
    if dataset.classes and 0 <= label < len(dataset.classes):
        return dataset.classes[label]
    return "(ignored)" if label == IGNORED and has_masks(dataset) else None


def count_pixels(mask: torch.Tensor) -> Counter[int]:
    ids = mask.numpy().ravel()
    if ids.min() < 0 or ids.max() > 65535:
        return Counter(dict(zip(*(part.tolist() for part in np.unique(ids, return_counts=True)))))
    counts = np.bincount(ids)
    return Counter({label: int(counts[label]) for label in np.flatnonzero(counts).tolist()})


def class_report(dataset: ImageDataset, indices: list[int], pixels: Counter[int]) -> dict[str, Any]:
    """The masks' ``pixels``, or else the labels at ``indices`` if they are class ids. A named class may count 0."""
    counts = pixels
    if not takes_pairs(dataset) and dataset.targets is not None and not isinstance(dataset.targets, Column):
        labels = np.asarray(dataset.targets)[indices]
        counts = Counter(labels.tolist() if labels.ndim == 1 and labels.dtype.kind == "i" else [])
    ids = [] if counts.keys() <= {-1} else sorted({*counts, *range(len(dataset.classes or ()))})
    return {
        "counted": "pixels" if has_masks(dataset) else "samples",
        "classes": [{"id": label, "name": class_name(dataset, label), "count": counts[label]} for label in ids],
    }
