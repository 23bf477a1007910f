"""Photographs to cache, and a count of how often they are decoded."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from fakes import picture
from processes import FORK
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import ListFileImages
from torchdata_vision.cache.bands import stored_size
from torchdata_vision.cache.index import Index
from torchdata_vision.cache.records import CONTENT, Record
from torchdata_vision.cache.usage import files_in, pack_path
from torchdata_vision.decoding.images import ImageFile
from torchdata_vision.reading import files

COUNT = 24
ENTRY_BYTES = 64 * 96 * 3 + 64  # In a pack, for a picture that `recipe` has resized.
TABLES = 2 * 4096  # What the two tables add to the limit that a small cache needs, once it has been swept.


def write_photos(folder: Path, seed=0) -> Path:
    """JPEGs, upright and wide in turn, and their list. A label is the picture's number."""
    rng = np.random.default_rng(seed)
    folder.mkdir(exist_ok=True)
    for number in range(COUNT):
        picture(rng, *((120, 80) if number % 2 else (90, 135))).save(folder / f"{number}.jpg")
    (folder / "list.txt").write_text("".join(f"{number}.jpg {number}\n" for number in range(COUNT)))
    settle(folder / "list.txt")
    return folder / "list.txt"


def settle(path: Path):
    """Wait until the file is too old to change again unnoticed. Until then, the cache hashes it on every read."""
    time.sleep(max(path.stat().st_ctime + 0.03 - time.time(), 0))


def room_for(count, entry_bytes=ENTRY_BYTES):
    """A limit for so many entries with their records and the cache's small files, and for half of one more."""
    return int(((count + 0.5) * (entry_bytes + 384) + 3 * 4096 + 400) / 0.99)


def recipe(*steps):
    return v2.Compose([*(steps or [v2.Resize(64), v2.RandomCrop(40)]), v2.PILToTensor()])


def dataset_of(listing, cache=False, transform=None, **options):
    return ListFileImages(listing, transform=transform or recipe(), label_column=1, cache=cache, **options)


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
    count, decode = FORK.Value("q"), files.decode_windows

    def counted(files, *arguments):
        with count.get_lock():
            count.value += sum(isinstance(file, ImageFile) for file in files)
        return decode(files, *arguments)

    with mock.patch.object(files, "decode_windows", counted):
        yield count


def decodes_in_a_right_epoch(dataset, uncached, seed=0, workers=0):
    with counting_decodes() as count:
        served = epoch(dataset, seed, workers)
    assert (served == epoch(uncached, seed, workers)) is True  # Spares pytest a diff of the bytes.
    return count.value


class Entry(NamedTuple):
    pack: Path
    offset: int
    size: int

    def read(self):
        with self.pack.open("rb") as pack:
            pack.seek(self.offset)
            return pack.read(self.size)


def entries(cache: Path) -> list[Entry]:
    """Those that an index names and a pack holds."""
    found = []
    for folder in cache.glob("pixels-v2-*"):
        files, index = files_in(folder), Index(folder)
        index.refresh(files)
        for row in np.concatenate(list(index.scan(CONTENT))).tolist():
            record = Record(*row[:-1])
            entry = Entry(pack_path(folder, record.pack), record.offset, stored_size(record.nbytes))
            if entry.pack.name in files and entry.offset + entry.size <= files[entry.pack.name].st_size:
                found.append(entry)
    return sorted(found)


def files_under(cache: Path) -> list[Path]:
    return [file for file in cache.rglob("*") if file.is_file()]


def bytes_on_disk(cache: Path) -> int:
    stored = (file for file in files_under(cache) if file.suffix != ".mark")  # Those are empty, and come and go.
    return sum(-(-file.stat().st_size // 4096) * 4096 for file in stored)


def packed_bytes(cache: Path) -> int:
    return sum(pack.stat().st_size for pack in cache.glob("*/*.pack"))
