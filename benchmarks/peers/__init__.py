"""The libraries that we are compared with. None is imported until its loader is built."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from .job import Job, Peer

__all__ = ["PEERS", "Job", "Peer"]

ONE_WARP = "one affine warp, so rotated corners show pixels that the crop would have cut"


def _peer(
    name: str,
    package: str,
    module: str,
    differences: dict[str, str],
    *,
    reads_originals: bool = True,
    **options: str,
) -> Peer:
    """Describe a peer whose workloads are the keys of ``differences``."""

    def build(job: Job) -> Iterable[Any]:
        return import_module(f".{module}", __name__).build(job, **options)

    return Peer(name, package, tuple(differences), reads_originals, differences.__getitem__, build)


PEERS: list[Peer] = [
    _peer(
        "torchvision, tensors",
        "torchvision",
        "with_torchvision",
        {"resize-crop": "", "random-resized-crop": "", "cifar": "", "cityscapes": ""},
    ),
    _peer(
        "Albumentations",
        "albumentations",
        "with_albumentations",
        {
            "resize-crop": "no antialiasing",
            "random-resized-crop": "no antialiasing",
            "cifar": ONE_WARP,
            "cityscapes": "no antialiasing",
        },
    ),
    _peer(
        "DALI, CPU",
        "nvidia.dali",
        "with_dali",
        {
            "resize-crop": "crops before resizing",
            "random-resized-crop": "",
            "cifar": ONE_WARP,
            "cityscapes": "one affine warp, no antialiasing",
        },
    ),
    _peer(
        "DALI, torchvision API",
        "nvidia.dali.experimental.torchvision",
        "with_dali_torchvision",
        {"resize-crop": "", "random-resized-crop": ""},
    ),
    _peer(
        "FFCV, JPEG",
        "ffcv",
        "with_ffcv",
        {
            "resize-crop": "resized ahead; re-encoded at quality 90",
            "random-resized-crop": "shrunk ahead to 500 pixels; re-encoded at quality 90; area resampling",
        },
        reads_originals=False,
        mode="jpg",
    ),
    _peer(
        "FFCV, raw",
        "ffcv",
        "with_ffcv",
        {
            "resize-crop": "decoded and resized ahead",
            "random-resized-crop": "decoded and shrunk ahead to 500 pixels; area resampling",
            "cifar": "no rotation",
        },
        reads_originals=False,
        mode="raw",
    ),
    _peer(
        "SPDL",
        "spdl",
        "with_spdl",
        {
            "resize-crop": "crops before resizing; FFmpeg's decoder and scaler, in YUV 4:2:0",
            "random-resized-crop": "FFmpeg's decoder and scaler, in YUV 4:2:0",
            "cityscapes": "crops before resizing; FFmpeg's scaler",
        },
    ),
]
