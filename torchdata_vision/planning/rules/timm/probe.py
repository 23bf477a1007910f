"""Tells whether the installed timm does what the version that the rules were checked against did."""

import functools
import importlib.util
import random
import sys
import types
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision.transforms import InterpolationMode

from ...rule import Unfusable

CHECKED_VERSIONS = {"1.0.32"}
_RUNS = 6
_SETTINGS = {"translate_const": 5, "img_mean": (9, 99, 199), "interpolation": 0, "magnitude_std": 1}
_OPERATIONS = (
    "AutoContrast Equalize Invert Rotate Posterize PosterizeIncreasing PosterizeOriginal Solarize SolarizeIncreasing "
    "SolarizeAdd Color ColorIncreasing Contrast ContrastIncreasing Brightness BrightnessIncreasing Sharpness "
    "SharpnessIncreasing ShearX ShearY TranslateX TranslateY TranslateXRel TranslateYRel"
)
_NEWER_OPERATIONS = "Desaturate GaussianBlur GaussianBlurRand"


def _operations(module: Any, names: str = _OPERATIONS) -> list[Any]:
    """The last is beyond the largest magnitude. No other gets there: older versions can't posterize to 0 bits."""
    ordinary = [module.AugmentOp(name, 0.9, 6, _SETTINGS) for name in names.split()]
    return [*ordinary, module.AugmentOp("Rotate", 1, 20, _SETTINGS)]


def _mixing(module: Any) -> Callable[[Any], Any]:
    mix = module.AugMixAugment(_operations(module)[:3], 0.7, 2)
    return lambda image: mix(image.crop((0, 0, 17, 17)))  # Older versions take only squares.


def _cropping(module: Any, least: float) -> Any:
    crop = module.RandomResizedCropAndInterpolation(9, (least, 3 * least))
    crop.interpolation = InterpolationMode.NEAREST  # Older versions have no word for it.
    return crop


def _erasing(module: Any) -> Callable[[Any], Any]:
    erase = module.RandomErasing(0.8, max_count=3, device="cpu")
    return lambda image: erase(torch.from_numpy(np.array(image).transpose(2, 0, 1)))


# For each class: steps made from its module, and the checksum of what they give. Pillow's filters may change
# between its versions, so they sample the nearest pixel.
_PROBES: dict[str, tuple[Callable[[Any], list[Any]], int]] = {
    "AugmentOp": (lambda m: _operations(m, _NEWER_OPERATIONS), 0x7E826F7A),
    "AutoAugment": (lambda m: [*(ops := _operations(m)), m.AutoAugment([ops[2:4], ops[4:6]])], 0x49A3167D),
    "RandAugment": (
        lambda m: [*(ops := _operations(m)), m.RandAugment(ops), m.RandAugment(ops[:2], 2, [0.2, 0.8])],
        0xF49DAD77,
    ),
    "AugMixAugment": (lambda m: [*_operations(m), _mixing(m)], 0x6F0405E6),
    "RandomErasing": (lambda m: [_erasing(m)], 0xC5539637),
    "RandomResizedCropAndInterpolation": (
        lambda m: [_cropping(m, low) for low in (0.2, 9)],
        0xBE23CB83,
    ),
    "ResizeKeepRatio": (
        lambda m: [m.ResizeKeepRatio((9, 12), 0.3, "nearest", 0.6, (0.5, 2), True, 0.6, (0.5, 2))],
        0x24380B61,
    ),
    "CenterCropOrPad": (lambda m: [m.CenterCropOrPad(size, 7) for size in ((12, 26), (22, 10))], 0x1579BFCC),
    "RandomCropOrPad": (lambda m: [m.RandomCropOrPad(size, 7) for size in ((12, 26), (22, 10))], 0xC5D6F94D),
    "TrimBorder": (lambda m: [m.TrimBorder(3)], 0x8473BAB7),
    "MaybeToTensor": (lambda m: [m.MaybeToTensor()], 0xB9E857CF),
    "MaybePILToTensor": (lambda m: [m.MaybePILToTensor()], 0x1AF2C975),
    "ToTensor": (lambda m: [m.ToTensor()], 0x15BD0145),
    "ToNumpy": (lambda m: [m.ToNumpy()], 0x8F50DF76),
}


def checksum(kind: type) -> int:
    """Runs a private copy of the class's module, with generators of its own, so the process's are left alone."""
    spec = sys.modules[kind.__module__].__spec__
    assert spec and spec.loader
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.random = random.Random(0)
    module.np = types.SimpleNamespace(**vars(np) | {"random": np.random.RandomState(0)})
    image = PIL.Image.fromarray((np.arange(17 * 23 * 3) ** 2 % 211 + 20).astype(np.uint8).reshape(17, 23, 3))
    total = 0
    for step in _PROBES[kind.__name__][0](module) * _RUNS:
        values = np.asarray(result := step(image))
        total = zlib.crc32(f"{type(result).__name__} {values.shape}".encode() + values.tobytes(), total)
    return total


@functools.cache
def _behaves(kind: type) -> bool:
    try:
        return checksum(kind) == _PROBES[kind.__name__][1]
    except Exception:  # Whatever another version raises, it is not the code that was checked.
        return False


def vouch(step: Any) -> None:
    version = getattr(sys.modules.get("timm"), "__version__", None)
    kind: type = type(step)
    if version not in CHECKED_VERSIONS and not _behaves(kind):
        raise Unfusable(f"in timm {version} it doesn't do what it does in {', '.join(sorted(CHECKED_VERSIONS))}")
