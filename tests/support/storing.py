"""The same photographs as files, and as other libraries pack them."""

import io
import json
import tarfile

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import ImageFolder, ReproducibleSampler

CROP = v2.Compose([v2.RandomResizedCrop(16), v2.RandomHorizontalFlip(), v2.PILToTensor()])


def batches(dataset, context=None, **more):
    options = {"num_workers": 1, "multiprocessing_context": context, "timeout": 200} if context else {}
    loader = DataLoader(dataset, 16, sampler=ReproducibleSampler(dataset, seed=1), **options, **more)
    return [(images.numpy().tobytes(), torch.as_tensor(labels).tolist()) for images, labels in loader]


def assert_same(dataset, photos, context=None):
    assert (batches(dataset, context) == batches(ImageFolder(photos, CROP))) is True  # Spares a diff of the bytes.


def check_listing(url, options, count, worker=None):
    assert len(ImageFolder(url, storage_options=options)) == count


def write_numbered(photos, folder, count=1024):
    """Four shards whose labels are a permutation, so that a label tells which record was served."""
    rows, labels = rows_of(photos), np.random.default_rng(0).permutation(count).tolist()
    for shard, part in enumerate(np.array_split(np.arange(count), 4)):
        records = {at: {"jpg": rows[at % len(rows)][0], "cls": b"%d" % labels[at]} for at in part}
        write_tar(folder / f"{shard}.tar", [(f"{at}.{key}", records[at][key]) for at in part for key in records[at]])


def level_png(level):
    """A small picture that one number identifies."""
    Image.new("RGB", (8, 8), (level,) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def rows_of(photos):
    dataset = ImageFolder(photos)
    return [(np.fromfile(path, np.uint8).tobytes(), label) for path, label in dataset.samples]


def write_tar(path, members, **options):
    with tarfile.open(path, "w", **options) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def write_shards(photos, folder, each=5):
    import webdataset

    with webdataset.ShardWriter(str(folder / "train-%02d.tar"), maxcount=each, verbose=0) as writer:
        for number, (data, label) in enumerate(rows_of(photos)):
            about = json.dumps({"score": number / 2, "tags": ["a"] * label}).encode()
            writer.write({"__key__": f"s/{number:03}", "jpg": data, "cls": label, "txt": f"né {number}", "json": about})
    return str(folder / "train-*.tar")


def hub_dataset(photos):
    import datasets

    data, labels = zip(*rows_of(photos))
    columns = {
        "image": [{"bytes": each, "path": None} for each in data],
        "kind": labels,
        "text": [f"né {number}" for number in range(len(data))],
        "box": [[number, 1.5] for number in range(len(data))],
    }
    dataset = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    return dataset.cast_column("kind", datasets.ClassLabel(names=ImageFolder(photos).classes))
