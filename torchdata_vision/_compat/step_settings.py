"""The settings that torchvision's steps, and torch's modules, keep in private attributes."""

import math
from typing import Any

import PIL.Image
import torch
import torchvision
from torchvision import transforms as v1
from torchvision.transforms import v2

from .assumptions import assumption

# The class of what a classifier's ``weights.transforms()`` returns. If it moves, it has no rule and runs as written.
CLASSIFICATION_PRESET = "torchvision.transforms._presets.ImageClassification"
# The containers that every module has, less those that decide what a call does.
INERT_ATTRIBUTES = vars(torch.nn.Module()).keys() - {"_modules", "_buffers", "_forward_hooks", "_forward_pre_hooks"}


def _hooks_of(attributes: dict[str, Any]) -> Any:
    return attributes.get("_forward_hooks") or attributes.get("_forward_pre_hooks")


@assumption(f"torch {torch.__version__}", "the fusing of steps")
def _hooks_can_be_seen() -> bool:
    before, after = torch.nn.Identity(), torch.nn.Identity()
    before.register_forward_pre_hook(lambda *_: None)
    after.register_forward_hook(lambda *_: None)
    return bool(_hooks_of(vars(before)) and _hooks_of(vars(after)))


def may_have_hooks(step: Any) -> bool:
    """Whether a forward hook may be registered on it."""
    return bool(_hooks_of(step.__dict__)) or not _hooks_can_be_seen()


@assumption(f"torchvision {torchvision.__version__}", "the fusing of steps that pad, crop at random or follow a policy")
def _can_be_read() -> bool:
    """The attributes are there, and the steps follow them."""
    pad, crop = v2.Pad(1), v2.RandomResizedCrop(1, ratio=(2, 3))
    pad._fill = {PIL.Image.Image: 7}
    fills = pad.transform(PIL.Image.new("L", (1, 1)), {}).getpixel((0, 0)) == 7  # A call would run global hooks.
    ratios = all(math.isclose(math.exp(log), ratio, rel_tol=1e-3) for log, ratio in zip(crop._log_ratio, (2, 3)))
    tables = v2.RandAugment._AUGMENTATION_SPACE, v1.RandAugment()._augmentation_space(3, (9, 9))
    return fills and ratios and all(table["Rotate"][1] is True for table in tables)


def _private(step: Any, name: str) -> Any:
    """Raises AttributeError, which makes the step run as written, unless the attribute can be relied on."""
    if not _can_be_read():
        raise AttributeError("this version of torchvision keeps them in another way")
    return getattr(step, name)


def fill(step: Any, container: type) -> Any:
    """A v2 step's fill for this type of input."""
    fills = _private(step, "_fill")
    return fills.get(container, fills.get("others"))


def log_ratio(step: Any) -> tuple[float, ...]:
    """The logarithms of a v2 step's ``ratio``. It takes them once, so editing ``ratio`` changes nothing."""
    return tuple(_private(step, "_log_ratio").tolist())


def magnitudes(step: Any, bins: int, height: int, width: int) -> dict[str, tuple[Any, bool]]:
    """For each operation of a policy: its magnitudes for a picture of this size, and whether they may be negated."""
    if isinstance(step, v2.Transform):
        space = _private(
            step, "_AUGMENTATION_SPACE" if getattr(step, "all_ops", True) else "_PARTIAL_AUGMENTATION_SPACE"
        )
        return {name: (ramp(bins, height, width), signed) for name, (ramp, signed) in space.items()}
    sizes = [] if isinstance(step, v1.TrivialAugmentWide) else [(height, width)]
    return dict(_private(step, "_augmentation_space")(bins, *sizes))


def policies(step: Any) -> Any:
    """Those of an ``AutoAugment``."""
    return _private(step, "_policies") if isinstance(step, v2.Transform) else step.policies


def magnitude_bins(step: Any) -> int:
    """Those of an ``AugMix``."""
    return int(_private(step, "_PARAMETER_MAX"))
