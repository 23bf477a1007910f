"""Image datasets that run a torchvision pipeline many times faster in the stock DataLoader."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import paddle, presets, transforms
    from .config import load_config
    from .datasets.arrays import ImageArrays
    from .datasets.cifar import Cifar100Augmented
    from .datasets.cityscapes import CityscapesMultiScale
    from .datasets.files import ImageFiles
    from .datasets.flowers import Flowers102
    from .datasets.folder import ImageFolder
    from .datasets.list_file import ListFileImages
    from .datasets.segmentation import ListFileSegmentation
    from .fusing import fuse
    from .loading.loader import make_loader
    from .loading.sampler import ReproducibleSampler

__all__ = [
    "Cifar100Augmented",
    "CityscapesMultiScale",
    "Flowers102",
    "ImageArrays",
    "ImageFiles",
    "ImageFolder",
    "ListFileImages",
    "ListFileSegmentation",
    "ReproducibleSampler",
    "fuse",
    "load_config",
    "make_loader",
    "paddle",
    "presets",
    "transforms",
]

# Names load on first use, so that the command line can answer --help without importing torch.
_HOMES = {
    "Cifar100Augmented": "datasets.cifar",
    "CityscapesMultiScale": "datasets.cityscapes",
    "Flowers102": "datasets.flowers",
    "ImageArrays": "datasets.arrays",
    "ImageFiles": "datasets.files",
    "ImageFolder": "datasets.folder",
    "ListFileImages": "datasets.list_file",
    "ListFileSegmentation": "datasets.segmentation",
    "ReproducibleSampler": "loading.sampler",
    "fuse": "fusing",
    "load_config": "config",
    "make_loader": "loading.loader",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f".{_HOMES.get(name, name)}", __name__)
        return getattr(module, name) if name in _HOMES else module

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
