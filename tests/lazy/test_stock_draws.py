"""The commonest steps, which take a quicker way in a Compose, give torchvision's pictures from its draws."""

import numpy as np
import pytest
import torch
from calling import Calling
from fakes import picture
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from torchdata_vision import fuse, install
from torchdata_vision.lazy import stock_draws

STEPS = [
    *(
        kind.RandomResizedCrop((9, 14), **options)
        for kind in (v1, v2)
        for options in (
            {},
            {"scale": (0.9, 1.2), "ratio": (1, 3), "interpolation": InterpolationMode.BICUBIC},
            {"scale": [0.01, 0.02], "ratio": [0.1, 0.2], "interpolation": InterpolationMode.NEAREST},
            {"interpolation": InterpolationMode.LANCZOS},
        )
    ),
    *(kind.RandomHorizontalFlip(chance) for kind in (v1, v2) for chance in (0.5, 0.3)),
    v1.RandomCrop(5),
    v1.RandomCrop((6, 5), (1, 2), padding_mode="reflect"),
    v1.RandomCrop(30, 1, pad_if_needed=True),
]


@pytest.mark.parametrize("step", STEPS, ids=range(len(STEPS)))
def test_one_seed_gives_the_steps_own_picture_and_leaves_the_generator_alike(step):
    rng, quick = np.random.default_rng(0), fuse(v1.Compose([step]))
    for seed in range(60):
        image, results = picture(rng, *rng.integers(5, 60, 2)), []
        for transform in quick, step:
            torch.manual_seed(seed)
            results.append((transform(image), torch.rand(1)))
        assert results[0] == results[1]
    assert stock_draws.is_quick(step)


def test_a_class_that_is_patched_later_is_obeyed(monkeypatch):
    quick, image = fuse(v2.RandomResizedCrop(4)), picture(np.random.default_rng(0), 30, 30)
    quick(image)
    monkeypatch.setattr(v2.RandomResizedCrop, "make_params", lambda *_: {"top": 1, "left": 2, "height": 4, "width": 4})
    assert quick(image) == image.crop((2, 1, 6, 5))


@pytest.mark.parametrize("layout", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_an_iou_crop_takes_torchvisions_window_without_asking_it_for_overlaps(layout, dtype, monkeypatch):
    rng, step = np.random.default_rng(0), v2.RandomIoUCrop(0.2, 0.9, trials=10)
    samples = []
    for count in rng.integers(0, 5, 40):
        image, corners = picture(rng, *rng.integers(9, 60, 2)), np.sort(rng.integers(-3, 50, (count, 2, 2)), 1)
        boxes = tv_tensors.BoundingBoxes(
            corners.reshape(-1, 4), dtype=dtype, format="XYXY", canvas_size=image.size[::-1]
        )
        samples.append((image, v2.ConvertBoundingBoxFormat(layout)(boxes)))

    def crop(sample):
        image, boxes = step(*sample)
        return image.tobytes(), boxes.tolist(), torch.rand(1).item()

    def batch(dataset):
        torch.manual_seed(0)
        return next(iter(DataLoader(dataset, len(samples), collate_fn=list)))

    expected = batch(Calling(samples, crop))
    with install(quiet=True):
        assert batch(Calling(samples, crop)) == expected
        if dtype == torch.float32:
            monkeypatch.setattr(v2._geometry, "box_iou", None)
            assert batch(Calling(samples, crop)) == expected
