"""How many real files our JPEG decoder leaves to libraries, and the speed of such files beside Pillow's."""

from pathlib import Path
from typing import Any

import PIL.Image
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision.transforms import v2

from torchdata_vision import ImageFolder, ListFileImages, fuse_dataset, presets
from torchdata_vision.decoding.images import ImageFile
from torchdata_vision.tools.timing import Consumer, measure

from .data import data_from_command_line

_FILES = 200
_FORMATS: dict[str, tuple[str, str, dict[str, Any]]] = {  # The extension, the mode, and the options of ``save``.
    "progressive JPEG": (".jpg", "RGB", {"quality": 90, "progressive": True}),
    "CMYK JPEG": (".jpg", "CMYK", {"quality": 90}),
    "WebP": (".webp", "RGB", {"quality": 90}),
}
_RECIPES = {"random-resized-crop": presets.random_resized_crop(), "decoding alone": v2.PILToTensor()}


def count_declined(name: str, paths: list[str]) -> None:
    files = (ImageFile(path, Path(path).read_bytes(), "RGB", exif=False) for path in paths)
    declined = [file.size for file in files if file.decoder(shrink=1) == "libraries"]
    small = sum(height * width < 160 * 160 for height, width in declined)
    print(f"{name}: {len(declined)} of {len(paths):,} files go to libraries, {small} of them for being small.")


def compare(name: str, folder: Path) -> None:
    """In one process, so that the rates are those of one core."""
    for title, recipe in _RECIPES.items():
        contenders = {
            "torchvision": datasets.ImageFolder(folder, recipe),
            "ours": ImageFolder(folder, recipe),
            "fuse_dataset": fuse_dataset(datasets.ImageFolder(folder, recipe)),
        }
        loaders = {each: DataLoader(dataset, 50) for each, dataset in contenders.items()}
        timings = measure({each: Consumer(loader) for each, loader in loaders.items()}, rounds=5, seconds=0)
        stock = timings.pop("torchvision").rate
        ratios = "; ".join(f"{each} {timing.rate / stock:.2f}×" for each, timing in timings.items())
        print(f"{name}, {title}: torchvision {stock:.0f} images/s; {ratios}", flush=True)


def main() -> None:
    with data_from_command_line(__doc__) as data:
        count_declined("ImageNet", paths := list(ListFileImages(data.imagenet).paths))
        count_declined("Flowers-102", data.flowers[0])
        for name, (extension, mode, options) in _FORMATS.items():
            (folder := data.scratch / name / "class").mkdir(parents=True)
            for number, path in enumerate(paths[:_FILES]):
                with PIL.Image.open(path) as image:
                    image.resize((500, 375)).convert(mode).save(folder / f"{number}{extension}", **options)
            compare(name, folder.parent)


if __name__ == "__main__":
    main()
