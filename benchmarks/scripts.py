"""The data loading of training scripts of many kinds. None of it knows of torchdata_vision.

Each function takes the paths of some JPEGs and a scratch folder, and gives a `Script`.
"""

import functools
import io
import random
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image, ImageOps
from torch.utils.data import Dataset, TensorDataset
from torchvision import transforms as v1
from torchvision.io import decode_image
from torchvision.transforms import v2

from . import detection, own_code, recipes
from .own_code import MEAN, STD


@dataclass
class Script:
    dataset: Any
    batch_size: int | None = 64
    collate: Callable[[Any], Any] | None = None


@dataclass
class Mapped(Dataset):
    """Each sample is what a function makes of an item."""

    function: Callable[[Any], Any]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        return self.function(self.items[index]), index


def imagenet_recipe(side: int = 224) -> v1.Compose:
    return v1.Compose([v1.RandomResizedCrop(side), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(MEAN, STD)])


def _linked_folder(paths: list[Path], scratch: Path) -> Path:
    (scratch / "photos" / "class").mkdir(parents=True)
    for number, path in enumerate(paths):
        (scratch / "photos" / "class" / f"{number}.jpg").symlink_to(path)
    return scratch / "photos"


def hub_dataset(paths: list[Path]) -> Any:
    import datasets

    columns = {"image": [{"bytes": path.read_bytes()} for path in paths], "label": [0] * len(paths)}
    return datasets.Dataset.from_dict(columns, datasets.Features(image=datasets.Image(), label=datasets.Value("int64")))


def folder(paths: list[Path], scratch: Path) -> Script:
    return Script(torchvision.datasets.ImageFolder(_linked_folder(paths, scratch), imagenet_recipe()))


def timm(paths: list[Path], scratch: Path) -> Script:
    from timm.data import ImageDataset

    return Script(ImageDataset(str(_linked_folder(paths, scratch)), transform=recipes.deit()))


def hugging_face(paths: list[Path], scratch: Path) -> Script:
    recipe = imagenet_recipe()

    def with_pixels(columns: dict[str, Any]) -> dict[str, Any]:
        return {"pixels": [recipe(each.convert("RGB")) for each in columns["image"]]}

    return Script(
        hub_dataset(paths).with_transform(with_pixels),
        collate=lambda rows: torch.stack([row["pixels"] for row in rows]),
    )


def webdataset(paths: list[Path], scratch: Path) -> Script:
    """The shuffle buffer holds decoded images."""
    import webdataset as wds

    shards = [str(scratch / f"{half}.tar") for half in range(2)]
    for half, shard in enumerate(shards):
        with tarfile.open(shard, "w", dereference=True) as archive:
            for number, path in enumerate(paths[half::2]):
                archive.add(path, f"{number}.jpg")
    decoded = wds.WebDataset(shards, shardshuffle=False).decode("pil").shuffle(128, rng=random.Random(0))
    return Script(decoded.to_tuple("jpg").map_tuple(imagenet_recipe()))


def clip(paths: list[Path], scratch: Path) -> Script:
    """It converts to RGB after the crop."""
    crop = v1.RandomResizedCrop(224, (0.9, 1.0), interpolation=recipes.BICUBIC)
    recipe = v1.Compose([crop, v1.Lambda(lambda image: image.convert("RGB")), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    return Script(Mapped(lambda path: recipe(Image.open(path)), paths))


def diffusion(paths: list[Path], scratch: Path) -> Script:
    recipe = v1.Compose([v1.Resize(512), v1.RandomCrop(512), v1.RandomHorizontalFlip(), v1.ToTensor()])
    return Script(
        Mapped(lambda path: recipe(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) * 2 - 1, paths), 16
    )


def letterbox(paths: list[Path], scratch: Path) -> Script:
    to_tensor = v1.ToTensor()
    return Script(
        Mapped(lambda path: to_tensor(ImageOps.pad(Image.open(path).convert("RGB"), (336, 336), color="gray")), paths),
        32,
    )


def tensors(paths: list[Path], scratch: Path) -> Script:
    recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *own_code.to_floats()[1:]])
    return Script(Mapped(lambda path: recipe(decode_image(str(path), "RGB")), paths))


def inference(paths: list[Path], scratch: Path) -> Script:
    recipe = torchvision.models.ResNet50_Weights.DEFAULT.transforms()
    return Script(Mapped(lambda path: recipe(Image.open(path).convert("RGB")), paths))


def dino(paths: list[Path], scratch: Path) -> Script:
    return Script(torchvision.datasets.ImageFolder(_linked_folder(paths, scratch), recipes.DinoViews()), 32)


def forgiving(paths: list[Path], scratch: Path) -> Script:
    """It reads bytes, and loads them at once so as to catch a bad file."""
    recipe = imagenet_recipe()

    def sample(path: Path) -> torch.Tensor:
        try:
            image = Image.open(io.BytesIO(path.read_bytes()))
            image.load()
        except OSError:
            image = Image.new("RGB", (224, 224))
        return recipe(image.convert("RGB"))

    return Script(Mapped(sample, paths))


def processor(name: str, paths: list[Path], scratch: Path) -> Script:
    """One of Transformers' image processors, in the ``collate_fn``."""
    import transformers

    process = getattr(transformers, name)()
    return Script(
        Mapped(lambda path: Image.open(path).convert("RGB"), paths),
        64 if name.startswith("CLIP") else 8,
        lambda samples: dict(process([image for image, _ in samples], return_tensors="pt")),
    )


def detecting(name: str, tensor_first: bool, paths: list[Path], scratch: Path) -> Script:
    recipe = detection.recipe(name, tensor_first)

    def collate(samples: list[Any]) -> tuple[Any, Any]:
        images, targets = zip(*(sample for sample, _ in samples))
        return detection.padded(images) if name == "detr" else images, targets

    return Script(Mapped(lambda path: recipe(*detection.with_boxes(path)), paths), 8, collate)


def mosaic(paths: list[Path], scratch: Path) -> Script:
    to_tensor = v1.ToTensor()
    return Script(Mapped(lambda _: to_tensor(detection.mosaic(paths)), paths), 16)


def opencv(paths: list[Path], scratch: Path) -> Script:
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)
    recipe = A.Compose([A.RandomResizedCrop((224, 224)), A.HorizontalFlip(), A.Normalize(), A.ToTensorV2()], seed=0)
    return Script(
        Mapped(lambda path: recipe(image=cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB))["image"], paths)
    )


def unbatched(paths: list[Path], scratch: Path) -> Script:
    return Script(folder(paths, scratch).dataset, None)


def pixels_first(paths: list[Path], scratch: Path) -> Script:
    return Script(
        Mapped(lambda path: np.array(Image.open(path).convert("RGB").resize((224, 224))) / np.float32(255), paths)
    )


def small_files(paths: list[Path], scratch: Path) -> Script:
    """64-pixel JPEGs, whose tensors' pixels are read one by one."""
    small = [scratch / f"{number}.jpg" for number in range(len(paths))]
    for path, target in zip(paths, small):
        Image.open(path).convert("RGB").resize((64, 64)).save(target)
    recipe = v1.Compose([imagenet_recipe(56), recipes.Cutout(16)])
    return Script(Mapped(lambda path: recipe(Image.open(path).convert("RGB")), small * 4))


def text(paths: list[Path], scratch: Path) -> Script:
    return Script(TensorDataset(torch.arange(4096 * 128).view(4096, 128)), 8)


# Each with the library that it needs.
SCRIPTS: dict[str, tuple[Callable[[list[Path], Path], Script], str]] = {
    "folder": (folder, "torch"),
    "timm": (timm, "timm"),
    "hugging-face": (hugging_face, "datasets"),
    "webdataset": (webdataset, "webdataset"),
    "clip": (clip, "torch"),
    "diffusion": (diffusion, "torch"),
    "letterbox": (letterbox, "torch"),
    "tensors": (tensors, "torch"),
    "inference": (inference, "torch"),
    "dino": (dino, "torch"),
    "forgiving": (forgiving, "torch"),
    "clip-processor": (functools.partial(processor, "CLIPImageProcessor"), "transformers"),
    "clip-processor-pil": (functools.partial(processor, "CLIPImageProcessorPil"), "transformers"),
    "detr-processor": (functools.partial(processor, "DetrImageProcessor"), "transformers"),
    "qwen-processor": (functools.partial(processor, "Qwen2VLImageProcessor"), "transformers"),
    **{name: (functools.partial(detecting, name, False), "torch") for name in detection.RECIPES},
    **{f"{name}-tensors": (functools.partial(detecting, name, True), "torch") for name in detection.RECIPES},
    "mosaic": (mosaic, "torch"),
    "opencv": (opencv, "albumentations"),
    "unbatched": (unbatched, "torch"),
    "pixels-first": (pixels_first, "torch"),
    "small-files": (small_files, "torch"),
    "text": (text, "torch"),
}
