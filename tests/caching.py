"""Photographs to cache, and a count of how often they are decoded."""

import contextlib
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from fakes import picture
from processes import FORK
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import ListFileImages
from torchdata_vision.decoding.images import ImageFile
from torchdata_vision.pipeline import layers

COUNT = 24
ENTRY_BYTES = 20480  # On disk, for a picture that `recipe` has resized to 64×96 or 96×64.


def write_photos(folder: Path) -> Path:
    """JPEGs, upright and wide in turn, and their list. A label is the picture's number."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(COUNT):
        picture(rng, *((120, 80) if number % 2 else (90, 135))).save(folder / f"{number}.jpg")
    (folder / "list.txt").write_text("".join(f"{number}.jpg {number}\n" for number in range(COUNT)))
    return folder / "list.txt"


def recipe(*steps):
    return v2.Compose([*(steps or [v2.Resize(64), v2.RandomCrop(40)]), v2.PILToTensor()])


def dataset_of(listing, cache=False, transform=None, **options):
    return ListFileImages(listing, transform=transform or recipe(), cache=cache, **options)


def epoch(dataset, seed=0, workers=0):
    """Each batch's shape, bytes and labels. The draws depend only on the seed and the number of workers."""
    options = {"multiprocessing_context": "fork", "timeout": 90} if workers else {}
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        loader = DataLoader(dataset, 6, shuffle=True, num_workers=workers, **options)
        return [(images.shape, images.numpy().tobytes(), labels.tolist()) for images, labels in loader]


@contextlib.contextmanager
def counting_decodes():
    """Gives a shared number that counts the decodes of this process and of those that it forks."""
    count, decode = FORK.Value("q"), layers.decode_windows

    def counted(files, *arguments):
        with count.get_lock():
            count.value += sum(isinstance(file, ImageFile) for file in files)
        return decode(files, *arguments)

    with mock.patch.object(layers, "decode_windows", counted):
        yield count


def decodes_in_a_right_epoch(dataset, uncached, seed=0, workers=0):
    with counting_decodes() as count:
        served = epoch(dataset, seed, workers)
    assert (served == epoch(uncached, seed, workers)) is True  # Spares pytest a diff of the bytes.
    return count.value


def entries(cache: Path) -> list[Path]:
    return sorted(cache.glob("pixels-v*/??/*"))


def bytes_on_disk(cache: Path) -> int:
    return sum(-(-entry.stat().st_size // 4096) * 4096 for entry in entries(cache))
