"""A folder of data for the benchmarks: real, or generated in the same layout."""

import argparse
import contextlib
import pickle
import tempfile
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import PIL.Image

from torchdata_vision import Flowers102, ListFileImages
from torchdata_vision.tools import synthetic

warnings.filterwarnings("ignore", ".*counts the rows")  # The ImageNet sample has one photograph of each class.


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", type=Path, help="a folder of real data; without it, data is generated")


class Data:
    """``root`` holds imagenet/list.txt, flowers-102/, cifar-100-python/ and cityscapes/, as far as they are needed.

    Without a root, each part is generated under ``scratch`` when it is first asked for.
    """

    def __init__(self, root: Path | None, scratch: Path) -> None:
        self.generated, self.scratch = root is None, scratch
        self.root = root.absolute() if root else scratch / "generated"

    @cached_property
    def imagenet(self) -> Path:
        listed = self.root / "imagenet" / "list.txt"
        return synthetic.write_photographs(listed.parent, 500) if self.generated and not listed.exists() else listed

    @cached_property
    def flowers(self) -> tuple[list[str], list[int]]:
        """The paths and labels of all three splits."""
        splits = [ListFileImages(self.imagenet)] if self.generated else [Flowers102(self.root, s) for s in _SPLITS]
        return [path for split in splits for path in split.paths], [y for split in splits for y in split.targets]

    @cached_property
    def cifar(self) -> Path:
        folder = self.root / "cifar-100-python"
        if self.generated and not folder.exists():
            folder.mkdir(parents=True)
            rng = np.random.default_rng(0)
            labels = rng.integers(0, 100, 50_000).tolist()
            batch = {"data": rng.integers(0, 256, (len(labels), 3072), np.uint8), "fine_labels": labels}
            (folder / "train").write_bytes(pickle.dumps(batch, 4))
            (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": list(map(str, range(100)))}, 4))
        return self.root

    @cached_property
    def cityscapes(self) -> Path:
        """A list of the frames of every split that have labels."""
        folder, listed = self.root / "cityscapes", self.scratch / "cityscapes.list"
        if self.generated and not folder.exists():
            rng = np.random.default_rng(0)
            for frame in range(8):
                ids = PIL.Image.fromarray(rng.integers(0, 34, (8, 16), np.uint8)).resize((2048, 1024), 0)
                for kind, ending, image in (
                    ("leftImg8bit", "leftImg8bit", synthetic.photograph(rng, 1024, 2048)),
                    ("gtFine", "gtFine_labelIds", ids),
                ):
                    (city := folder / kind / "train" / "city").mkdir(parents=True, exist_ok=True)
                    image.save(city / f"city_{frame:06d}_000019_{ending}.png")
        masks = [mask for split in _SPLITS[:2] for mask in sorted(folder.glob(f"gtFine/{split}/*/*_labelIds.png"))]
        images = [
            str(mask).replace("gtFine_labelIds", "leftImg8bit").replace("gtFine", "leftImg8bit") for mask in masks
        ]
        listed.write_text("".join(f"{image}\t{mask}\n" for image, mask in zip(images, masks)))
        return listed

    @cached_property
    def large(self) -> list[Path]:
        """12-megapixel JPEGs, each a mosaic of 64 of the photographs, at quality 90."""
        paths, sources = [self.scratch / f"large-{n}.jpg" for n in range(8)], ListFileImages(self.imagenet).paths
        for number, path in enumerate(paths):
            if not path.exists():
                mosaic = PIL.Image.new("RGB", (4000, 3000))
                for cell in range(64):
                    with PIL.Image.open(sources[(64 * number + cell) % len(sources)]) as tile:
                        mosaic.paste(tile.convert("RGB").resize((500, 375)), (cell % 8 * 500, cell // 8 * 375))
                mosaic.save(path, quality=90)
        return paths


_SPLITS = "train", "val", "test"


@contextlib.contextmanager
def data_from_command_line(description: str | None) -> Iterator[Data]:
    """For a benchmark that takes no other argument. What it generates is deleted afterwards."""
    parser = argparse.ArgumentParser(description=description)
    add_data_argument(parser)
    root = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        yield Data(root, Path(scratch))
