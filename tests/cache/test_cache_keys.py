"""A cache is named by these texts. Changing one orphans users' caches, and reusing one would serve wrong pixels."""

import cv2
import numpy as np
import PIL
import pytest
import torch
from PIL import Image
from timm.data import transforms as timm_steps
from torchvision import models
from torchvision.transforms import InterpolationMode, v2

from torchdata_vision import ImageFiles, ListFileSegmentation, paddle
from torchdata_vision.cache.listing import list_caches
from torchdata_vision.transforms import opencv

DECODE = f"decode(RGB, upright, Pillow {PIL.__version__})"
OPENCV = opencv.installed()
BILINEAR = "bilinear, Pillow's order, mask mask:nearest"
ZEROS = "constant 0 0 0, mask 0"


@pytest.fixture
def recipe_of(tmp_path):
    Image.fromarray(np.zeros((40, 50), np.uint8)).save(tmp_path / "0.png")
    (tmp_path / "pairs.txt").write_text("0.png 0.png\n")

    def recipe_of(steps, masked=False, **options):
        options |= {"transforms" if masked else "transform": v2.Compose(steps), "cache": tmp_path / "cache"}
        kind, first = (ListFileSegmentation, tmp_path / "pairs.txt") if masked else (ImageFiles, [tmp_path / "0.png"])
        kind(first, **options).prepare()
        (cache,) = list_caches(tmp_path / "cache")
        return cache.recipe

    return recipe_of


@pytest.mark.parametrize(
    ("steps", "keys"),
    [
        ([v2.Resize(20), v2.RandomCrop(8), v2.Resize(4)], [f"resize(20, {BILINEAR})"]),
        (
            [v2.Resize(20, InterpolationMode.LANCZOS, 30)],
            ["resize(20 up to 30, lanczos, Pillow's order, mask mask:nearest)"],
        ),
        (
            [v2.Resize((8, 9), InterpolationMode.NEAREST)],
            ["resize(8 9, nearest pillow, width first, mask mask:nearest)"],
        ),
        ([v2.ToImage(), v2.Resize(8, antialias=False)], ["resize(8, aliased, 16-bit weights, mask mask:nearest)"]),
        (
            [v2.ToImage(), v2.ToDtype(torch.float32), v2.Resize(8)],
            ["resize(8, bilinear, width first, mask mask:nearest)"],
        ),
        ([v2.Pad((1, 2, 3, 4), (5, 6, 7))], ["pad(2 1 4 3, constant 5 6 7, mask 0)"]),
        ([v2.Pad(1, padding_mode="reflect")], ["pad(1 1 1 1, reflect 0 0 0, mask 0)"]),
        ([v2.Grayscale()], ["grey(0.298995972 0.587005615 0.113998413 0.5, 3 to 1 channels)"]),
        (
            [models.ResNet18_Weights.DEFAULT.transforms()],
            [f"resize(256, {BILINEAR}), centre_crop(224 224, rounded, {ZEROS})"],
        ),
        (
            [paddle.simple_transform(False, 30, 20)],
            [f"opencv_cubic(30, OpenCV {OPENCV})", f"centre_crop(20 20, floored, {ZEROS})", "reorder(2 1 0)"],
        ),
        (
            [timm_steps.TrimBorder(2), timm_steps.ResizeKeepRatio((9, 8), 0.5), timm_steps.CenterCropOrPad(7, 3)],
            [
                "trim(2)",
                f"keep_ratio(9 8, longest 0.5, {BILINEAR})",
                "centre_crop(7 7, rounded, constant 3 3 3, mask 0)",
            ],
        ),
        (paddle.provider_transform(True, 8, 10).transforms[1:], ["pad_to(10 10, centred, constant 0 0 0, mask 0)"]),
    ],
)
def test_keys_of_steps(recipe_of, steps, keys):
    assert recipe_of(steps) == [DECODE, *keys]


def test_keys_of_decoding(recipe_of):
    assert recipe_of([v2.RandomResizedCrop(8, (0.25, 1), (1, 1))], image_mode="L", exif=False, draft=True) == [
        f"decode(L, as stored, Pillow {PIL.__version__})",
        "draft for resized_crop(8 8 0.25 0 0)",
    ]


def test_keys_of_masks(recipe_of):
    assert recipe_of([v2.ToImage()], masked=True, label_map={0: 7}) == [DECODE, "masks(label map 1d0adaa54ee14395)"]


def test_opencvs_version_is_that_of_the_module():
    assert cv2.__version__ in OPENCV
