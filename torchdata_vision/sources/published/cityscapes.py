"""The frames and the class table of Cityscapes."""

import glob
import os

from ...errors import DataNotFoundError, MissingError
from ..paths import PackedPaths, PathLike
from ..stores.store import Store
from ..urls import absolute, joined, shown

IGNORE_INDEX = 255
# Official id, name and colour, in the order of the train ids.
_TABLE = (
    (7, "road", (128, 64, 128)),
    (8, "sidewalk", (244, 35, 232)),
    (11, "building", (70, 70, 70)),
    (12, "wall", (102, 102, 156)),
    (13, "fence", (190, 153, 153)),
    (17, "pole", (153, 153, 153)),
    (19, "traffic light", (250, 170, 30)),
    (20, "traffic sign", (220, 220, 0)),
    (21, "vegetation", (107, 142, 35)),
    (22, "terrain", (152, 251, 152)),
    (23, "sky", (70, 130, 180)),
    (24, "person", (220, 20, 60)),
    (25, "rider", (255, 0, 0)),
    (26, "car", (0, 0, 142)),
    (27, "truck", (0, 0, 70)),
    (28, "bus", (0, 60, 100)),
    (31, "train", (0, 80, 100)),
    (32, "motorcycle", (0, 0, 230)),
    (33, "bicycle", (119, 11, 32)),
)
CLASSES = tuple(name for _, name, _ in _TABLE)
PALETTE = tuple(colour for _, _, colour in _TABLE)
TRAIN_IDS = dict.fromkeys(range(34), IGNORE_INDEX) | {row[0]: index for index, row in enumerate(_TABLE)}

IMAGE_SUFFIX = "_leftImg8bit.png"
IDS_SUFFIX = "_gtFine_labelIds.png"
TRAIN_IDS_SUFFIX = "_gtFine_labelTrainIds.png"


def _pictures_in(folder: str, store: Store) -> list[str]:
    """Each ``<city>/<name>.png``, without hidden files, such as the ._ twins that macOS leaves."""
    try:
        names = store.walk(folder)
    except MissingError:
        return []
    if names is None:
        return glob.glob("*/*.png", root_dir=folder)
    return [name for name in names if name.count("/") == 1 and name.endswith(".png") and "/." not in f"/{name}"]


def find_frames(root: PathLike, split: str, store: Store) -> tuple[PackedPaths, PackedPaths | None]:
    """Return a split's images, sorted, and the mask of each; the test split has no masks.

    A frame's mask is its ``labelTrainIds`` file if it has one, and else its ``labelIds`` file. So one split
    may mix the two kinds: a mask that ends in `IDS_SUFFIX` needs mapping through `TRAIN_IDS`.
    """
    if split not in ("train", "val", "test"):
        raise ValueError(f"Cityscapes has no split {split!r}. Pass 'train', 'val' or 'test'.")
    root = absolute(os.path.expanduser(root))
    image_folder, mask_folder = joined(root, f"leftImg8bit/{split}"), joined(root, f"gtFine/{split}")
    images = sorted(name for name in _pictures_in(image_folder, store) if name.endswith(IMAGE_SUFFIX))
    if not images:
        raise DataNotFoundError(
            f"No image matches {shown(image_folder)}/<city>/*{IMAGE_SUFFIX}. Cityscapes can't be "
            "downloaded automatically: register at https://www.cityscapes-dataset.com, then extract "
            f"leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip into {shown(root)}."
        )
    if split == "test":
        return PackedPaths(images, image_folder), None

    present, masks = set(_pictures_in(mask_folder, store)), []
    for image in images:
        stem = image.removesuffix(IMAGE_SUFFIX)
        mask = stem + (TRAIN_IDS_SUFFIX if stem + TRAIN_IDS_SUFFIX in present else IDS_SUFFIX)
        if mask not in present:
            raise FileNotFoundError(
                f"{shown(image_folder)}/{image} has no mask: {shown(mask_folder)}/{mask} does not exist, nor does its "
                f"labelTrainIds form. Extract gtFine_trainvaltest.zip into {shown(root)}, or remove the image."
            )
        masks.append(mask)
    return PackedPaths(images, image_folder), PackedPaths(masks, mask_folder)
