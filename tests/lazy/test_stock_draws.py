"""The commonest steps, which take a quicker way in a Compose, give torchvision's pictures from its draws."""

import numpy as np
import pytest
import torch
from fakes import picture
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from torchdata_vision import fuse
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
