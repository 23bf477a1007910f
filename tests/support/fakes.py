"""Tiny seeded data sets in the official layouts. Each function writes under ``root`` and returns it."""

import pickle
import shutil
import struct
import tarfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

FLOWER_IDS = {"trnid": [7, 2, 11, 4, 9, 14], "valid": [12, 1, 6], "tstid": [5, 13, 3, 10, 8]}
FLOWER_LABELS = [77, 1, 102, 5, 5, 40, 1, 102, 9, 63, 102, 2, 30, 18]
CIFAR_SIZES = {"train": 40, "test": 12}
CITYSCAPES_FRAMES = {
    "train": {"aachen": 3, "bochum": 2},
    "val": {"frankfurt": 2, "lindau": 1},
    "test": {"berlin": 2},
}


def picture(rng: np.random.Generator, height: int, width: int) -> Image.Image:
    """Smooth RGB blobs, which survive JPEG and resampling as a photograph does."""
    seed = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
    return seed.resize((width, height), Image.Resampling.BICUBIC)


def png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def pack(folder: Path, archive: Path) -> None:
    """Replace ``folder`` with a gzipped tar of it."""
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        tar.add(folder, folder.name)
    shutil.rmtree(folder)


def fake_flowers(root: Path, archive: bool = False) -> Path:
    """``flowers-102/`` with 6, 3 and 5 images of odd sizes; ``archive`` leaves them in ``102flowers.tgz``."""
    rng, folder = np.random.default_rng(0), root / "flowers-102"
    (folder / "jpg").mkdir(parents=True)
    for number in range(1, len(FLOWER_LABELS) + 1):
        picture(rng, *rng.integers(40, 90, 2)).save(folder / "jpg" / f"image_{number:05d}.jpg")
    savemat(folder / "setid.mat", {key: np.array(ids, np.uint16) for key, ids in FLOWER_IDS.items()})
    savemat(folder / "imagelabels.mat", {"labels": np.array(FLOWER_LABELS, np.uint8)})
    if archive:
        pack(folder / "jpg", folder / "102flowers.tgz")
    return root


def fake_cifar(root: Path, archive: bool = False) -> Path:
    """``cifar-100-python/``, or its ``.tar.gz`` alone, with 40 and 12 images of noise."""
    rng, folder = np.random.default_rng(0), root / "cifar-100-python"
    folder.mkdir(parents=True)
    for split, count in CIFAR_SIZES.items():
        fine = rng.integers(0, 100, count)
        batch = {
            "data": rng.integers(0, 256, (count, 3072), np.uint8),
            "fine_labels": fine.tolist(),
            "coarse_labels": (fine // 5).tolist(),
            "filenames": [f"{split}_{index}.png" for index in range(count)],
        }
        (folder / split).write_bytes(pickle.dumps(batch, 2))
    meta = {
        "fine_label_names": [f"fine_{index}" for index in range(100)],
        "coarse_label_names": [f"coarse_{index}" for index in range(20)],
    }
    (folder / "meta").write_bytes(pickle.dumps(meta, 2))
    (folder / "file.txt~").touch()
    if archive:
        pack(folder, root / "cifar-100-python.tar.gz")
    return root


def fake_cityscapes(root: Path, size: tuple[int, int] = (64, 128)) -> Path:
    """5, 3 and 2 frames of ``size`` (height, width), with blocky masks of ids 0..33.

    As in the official download, the test split has masks that label nothing.
    """
    rng = np.random.default_rng(0)
    for split, cities in CITYSCAPES_FRAMES.items():
        for city, count in cities.items():
            images, masks = root / "leftImg8bit" / split / city, root / "gtFine" / split / city
            images.mkdir(parents=True)
            masks.mkdir(parents=True)
            for frame in range(count):
                stem = f"{city}_{frame:06d}_000019"
                picture(rng, *size).save(images / f"{stem}_leftImg8bit.png")
                ids = Image.fromarray(rng.integers(0, 4 if split == "test" else 34, (7, 11), np.uint8))
                ids.resize(size[::-1], Image.Resampling.NEAREST).save(masks / f"{stem}_gtFine_labelIds.png")
    return root


def fake_photos(root: Path, classes: tuple[str, ...] = ("auk", "gull", "tern"), each: int = 3) -> Path:
    """``<class>/<n>.jpg`` of odd sizes, and ``list.txt`` with a ``path label`` row for each."""
    rng, rows = np.random.default_rng(0), []
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for number in range(each):
            picture(rng, *rng.integers(24, 60, 2)).save(root / name / f"{number}.jpg")
            rows.append(f"{name}/{number}.jpg {label}\n")
    (root / "list.txt").write_text("".join(rows))
    return root
