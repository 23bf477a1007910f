"""Where torchvision's steps look up the functions that do their work.

Each function gives the (namespace, key) of every place that is found. One that has moved is left out, and its function
then runs as written.
"""

import importlib
from typing import Any

import torch
import torchvision
from torchvision import transforms as v1
from torchvision.transforms.v2 import functional

from .assumptions import assumption

Site = tuple[dict[Any, Any], Any]


def _namespace(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(f"torchvision.transforms.{module}"))


def _kernels() -> dict[Any, dict[type, Any]]:
    kernels: dict[Any, dict[type, Any]] = _namespace("v2.functional._utils")["_KERNEL_REGISTRY"]
    return kernels


@assumption(f"torchvision {torchvision.__version__}", "the recording of its padding, hue and Normalize")
def _are_in_place() -> bool:
    return (
        "pad" in _namespace("_functional_pil") and "normalize" in _namespace("_functional_tensor") and bool(_kernels())
    )


def _existing(namespace: dict[Any, Any], *keys: Any) -> list[Site]:
    return [(namespace, key) for key in keys if key in namespace]


def for_pil_images(name: str) -> list[Site]:
    """v1's function of this name for a PIL image."""
    return _existing(_namespace("_functional_pil"), name) if _are_in_place() else []


def for_tensors(name: str) -> list[Site]:
    """v1's function of this name for a tensor."""
    return _existing(_namespace("_functional_tensor"), name) if _are_in_place() else []


def magnitude_tables() -> list[tuple[type, str]]:
    """v1's policies, each with its method that makes a table from its arguments alone."""
    policies, name = (v1.AutoAugment, v1.RandAugment, v1.TrivialAugmentWide), "_augmentation_space"
    return [(kind, name) for kind in policies if name in vars(kind)]


def in_v2(name: str, *kinds: type) -> list[Site]:
    """The kernels that v2's function of this name has for these types."""
    return _existing(_kernels().get(getattr(functional, name), {}), *kinds) if _are_in_place() else []


def image_operator(name: str) -> list[Site]:
    """The native operator behind the function of ``torchvision.io`` that has this name."""
    return _existing(vars(torch.ops.image), name) if hasattr(torch.ops.image, name) else []


def output_size(size: tuple[int, int], wanted: Any, max_size: int | None) -> tuple[int, int]:
    """The height and width to which v2's ``resize`` takes a picture. It raises as that does."""
    height, width = _namespace("v2.functional._geometry")["_compute_resized_output_size"](size, wanted, max_size)
    return height, width


def results_are_plain() -> bool:
    """Whether torch's functions make a plain tensor of a ``tv_tensors.Image``, which is the default."""
    return not importlib.import_module("torchvision.tv_tensors._torch_function_helpers")._must_return_subclass()
