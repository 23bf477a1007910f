"""The data and the recipe of each workload."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Dataset
from torchvision.models import ResNet50_Weights
from torchvision.transforms import InterpolationMode, v2

from torchdata_vision import Cifar100Augmented, CityscapesMultiScale, ImageFiles, ListFileImages, paddle, presets

from . import paddle_readers, recipes
from .data import Data
from .shapes import SHAPES


@dataclass(frozen=True)
class Workload:
    """``build`` takes a source's keywords. Lists are repeated, or cut, to make epochs of a few seconds."""

    build: Callable[..., Any]
    batch_size: int = 64
    short_epoch: int = 2048  # Samples, for contenders that decode.
    long_epoch: int = 16_000
    in_memory: bool = False
    draft: bool = False
    reader: Callable[[Any], Dataset] | None = None  # The code that ours replaces, if it isn't torchvision's.
    baseline: str = ""  # Its name, if it is no Paddle reader.
    collate: Callable[[list[Any]], Any] | None = None
    shapes: tuple[str, ...] = ()  # Further contenders, from shapes.py.


def _imagenet(transform: Callable[[], Any]) -> Callable[..., Any]:
    return lambda data, **options: ListFileImages(data.imagenet, transform=transform(), **options)


def _cifar(transform: Callable[[bool], Any]) -> Callable[..., Any]:
    return lambda data: Cifar100Augmented(data.cifar, transform=transform(True))


def _cityscapes(transform: Callable[[bool], Any]) -> Callable[..., Any]:
    def build(data: Data, **options: Any) -> Any:
        return CityscapesMultiScale(data.root, transforms=transform(True), list_file=data.cityscapes, **options)

    return build


def _modern(*steps: v2.Transform, last: tuple[v2.Transform, ...] = ()) -> v2.Compose:
    normalize = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    ending = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalize
    return v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *steps, *ending, *last])


def _trivial_augment(interpolation: InterpolationMode = InterpolationMode.BILINEAR) -> v2.Compose:
    return _modern(v2.TrivialAugmentWide(interpolation=interpolation), last=(v2.RandomErasing(0.1),))


def _albumentations(crops: bool = False) -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Otherwise importing it asks the network for its latest version.
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)  # As its guide advises. Otherwise each worker's idle threads spin on the others' cores.
    if crops:
        steps = [A.RandomResizedCrop((224, 224)), A.HorizontalFlip()]
    else:
        steps = [A.Resize(224, 224), A.HorizontalFlip(), A.ShiftScaleRotate()]
    return A.Compose([*steps, A.Normalize(), A.ToTensorV2()])


class _WithOpenCV(Dataset):
    """The usual Dataset around an Albumentations pipeline."""

    def __init__(self, ours: Any) -> None:
        self.paths, self.targets, self.transform = list(ours.paths), ours.targets, ours.transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        import cv2

        image = cv2.cvtColor(cv2.imread(self.paths[index]), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], self.targets[index]


def _flowers(data: Data, **options: Any) -> Any:
    return ImageFiles(*data.flowers, presets.resize_crop(True), **options)


def _large(data: Data, **options: Any) -> Any:
    return ImageFiles(data.large, None, presets.resize_crop(True), **options)


_CIFAR = {"batch_size": 256, "short_epoch": 15_360, "long_epoch": 50_000, "in_memory": True}
_CITYSCAPES = {"batch_size": 8, "short_epoch": 96, "long_epoch": 1600}

WORKLOADS = {
    "resize-crop": Workload(_imagenet(lambda: presets.resize_crop(True))),
    "random-resized-crop": Workload(_imagenet(presets.random_resized_crop)),
    "cifar": Workload(_cifar(presets.cifar), **_CIFAR, shapes=tuple(SHAPES)),
    "cityscapes": Workload(_cityscapes(presets.cityscapes), **_CITYSCAPES),
    "flowers": Workload(_flowers, long_epoch=16_378),
    "trivial-augment": Workload(_imagenet(_trivial_augment), short_epoch=1024),
    "trivial-bicubic": Workload(_imagenet(lambda: _trivial_augment(InterpolationMode.BICUBIC)), short_epoch=1024),
    "deit": Workload(_imagenet(recipes.deit), short_epoch=1024),
    "timm-loader": Workload(
        _imagenet(lambda: recipes.deit(use_prefetcher=True)), short_epoch=1024, collate=recipes.fast_collate
    ),
    "dino": Workload(_imagenet(recipes.DinoViews), batch_size=32, short_epoch=512, long_epoch=2048),
    "cifar-autoaugment": Workload(_cifar(lambda _: recipes.cifar_auto_augment()), **_CIFAR),
    "cifar-cutout": Workload(_cifar(lambda _: recipes.cifar_auto_augment(recipes.Cutout(16))), **_CIFAR),
    "color-jitter": Workload(
        _imagenet(lambda: _modern(v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomGrayscale(0.2))), short_epoch=1024
    ),
    "resnet50-weights": Workload(_imagenet(ResNet50_Weights.DEFAULT.transforms)),
    "albumentations": Workload(_imagenet(_albumentations), long_epoch=8192, reader=_WithOpenCV, baseline="stock code"),
    "albumentations-crop": Workload(
        _imagenet(lambda: _albumentations(crops=True)), long_epoch=8192, reader=_WithOpenCV, baseline="stock code"
    ),
    "12-megapixels": Workload(_large, batch_size=8, short_epoch=64, draft=True),
    "paddle-simple": Workload(
        _imagenet(lambda: paddle.simple_transform(True)),
        reader=lambda ours: paddle_readers.Simple(list(ours.paths), ours.targets),
    ),
    "paddle-provider": Workload(
        _imagenet(lambda: paddle.provider_transform(True, 256, 224, mean_value=(104, 117, 124))),
        short_epoch=1024,
        reader=lambda ours: paddle_readers.Provider(list(ours.paths), ours.targets),
    ),
    "paddle-cifar": Workload(
        _cifar(paddle.cifar_transform),
        **_CIFAR,
        reader=lambda ours: paddle_readers.Cifar(ours.data, ours.targets),
        collate=paddle.collate_cifar,
    ),
    "paddle-icnet": Workload(
        _cityscapes(paddle.icnet_transform),
        **_CITYSCAPES,
        reader=lambda ours: paddle_readers.Icnet(list(ours.paths), list(ours.targets)),
        collate=paddle.collate_icnet,
    ),
}
