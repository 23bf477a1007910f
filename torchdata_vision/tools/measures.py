"""Statistics of the decoded images."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import paddle
from ..datasets.arrays import ImageArrays
from ..errors import UnreadableError
from ..reading.surveys import in_parallel
from ..sources.means import write_mean
from .classes import class_report, count_pixels, has_masks
from .selection import Selection, report_faulty, shuffled
from .timing import Plain


def measure_data(selection: Selection, count: int | None, mean_file: Path | None, side: int | None) -> dict[str, Any]:
    dataset = selection.open(transform=None)
    if mean_file:
        selection.check_output(mean_file, dataset)
    indices = sorted(shuffled(dataset)[:count])
    square = _squaring(selection, side) if mean_file else None
    samples = Plain(dataset) if isinstance(dataset, ImageArrays) else dataset  # Tiny images aren't worth a plan each.

    def look(place: int) -> Any:
        try:
            image, target = samples[indices[place]]
        except UnreadableError:
            return None
        pixels = count_pixels(target) if has_masks(dataset) else Counter()
        return image.size, np.array(image.histogram()), pixels, square(image).numpy() if square else 0

    sizes, sound, faulty, pixels = [], list[int](), list[int](), Counter[int]()
    histogram, total = np.zeros((), np.int64), np.zeros((), np.float64)
    for place, found in enumerate(in_parallel(look, len(indices), "Measuring")):
        (sound if found else faulty).append(indices[place])
        if found:
            sizes.append(found[0])
            histogram, total = histogram + found[1], np.add(total, found[3], dtype=np.float64)
            pixels.update(found[2])
    if faulty:
        report_faulty(dataset, faulty, any_left=bool(sound))
    if mean_file:
        write_mean(mean_file, total / len(sound))

    counts, levels = histogram.reshape(-1, 256), np.arange(256) / 255
    shares = counts / counts.sum(1, keepdims=True)
    mean = shares @ levels
    widths, heights = np.sort(sizes, axis=0)[[0, len(sizes) // 2, -1]].T.tolist()
    return selection.about(dataset) | {
        "measured": len(sound),
        "mean": mean.tolist(),
        "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1)).tolist(),
        "width": dict(zip(("least", "median", "most"), widths)),
        "height": dict(zip(("least", "median", "most"), heights)),
        **class_report(dataset, sound, pixels),
        "mean_image": mean_file and str(mean_file),
    }


def _squaring(selection: Selection, side: int | None) -> Callable[[Any], torch.Tensor]:
    """What Paddle's provider makes of an image before it crops, since the mean must be in its channel order."""
    given = next((step.arguments for step in selection.split.recipe if step.name == "paddle.provider_transform"), {})
    side = side or given.get("image_size", 256)
    transform: Callable[[Any], torch.Tensor] = paddle.provider_transform(
        False,
        side,
        max(side, given.get("crop_size", 0)),
        color=given.get("color", selection.split.dataset.get("image_mode") != "L"),
        swap_channel=given.get("swap_channel"),
    )
    return transform
