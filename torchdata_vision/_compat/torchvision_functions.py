"""Where torchvision's steps look up the functions that do their work.

Each function gives the (namespace, key) of every place that is found. One that has moved is left out, and its function
then runs as written.
"""

import importlib
from typing import Any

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
