"""Every keyword of every data set takes effect or raises, and one that doesn't exist is refused by the class called."""

import inspect
import json
import re
import shutil
import warnings

import numpy as np
import pytest
import torch
from fakes import fake_cifar, fake_cityscapes, fake_flowers, fake_photos, picture
from PIL import Image
from storing import write_tar
from torch.utils.data import Dataset
from torchvision.transforms import v2

import torchdata_vision
from torchdata_vision import presets
from torchdata_vision import threads as threads_module
from torchdata_vision.datasets.options import FileOptions

CLASSES = {
    name: kind
    for name in torchdata_vision.__all__
    if inspect.isclass(kind := getattr(torchdata_vision, name)) and issubclass(kind, Dataset)
}
SMALL = presets.resize_crop(False, 8, 8)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """In each layout, the first picture is a large JPEG that EXIF turns, and the last is missing or empty."""
    root = fake_cityscapes(fake_cifar(fake_flowers(tmp_path_factory.mktemp("keywords"))))
    fake_photos(root / "photos")
    exif = Image.Exif()
    exif[0x0112] = 3
    frames = sorted(root.glob("leftImg8bit/train/*/*"))
    for path in root / "photos/auk/0.jpg", root / "flowers-102/jpg/image_00007.jpg", frames[0]:
        picture(np.random.default_rng(0), 64, 128).save(path, "JPEG", exif=exif)
    for path in root / "photos/tern/2.jpg", root / "flowers-102/jpg/image_00014.jpg", frames[-1]:
        path.write_bytes(b"")
    masks = sorted(root.glob("gtFine/train/*/*"))
    Image.open(masks[0]).copy().save(masks[0], exif=exif)
    pairs = zip(frames, masks)
    (root / "pairs.txt").write_text(
        "".join(" ".join(str(path.relative_to(root)) for path in pair) + "\n" for pair in pairs)
    )
    (root / "photos/blank.csv").write_text("path,label\nauk/0.jpg,1\nauk/1.jpg,\nauk/2.jpg,1\ngull/0.jpg,0\n")
    (root / "photos/no pictures").mkdir()
    images = [{"id": at, "file_name": str(path)} for at, path in enumerate(sorted(root.glob("photos/*/*.jpg")))]
    box = {"id": 1, "image_id": 0, "bbox": [1, 2, 3, 4], "category_id": 1}
    (root / "instances.json").write_text(json.dumps({"images": images, "annotations": [box]}))
    records = [{"jpg": path.read_bytes(), "cls": b"1", "txt": b"a"} for path in sorted(root.glob("photos/*/*.jpg"))]
    write_tar(root / "shard.tar", [(f"{at}.{key}", each[key]) for at, each in enumerate(records) for key in each])
    shutil.copytree(root / "photos", root / "folders", ignore=shutil.ignore_patterns("no pictures"))
    return root


def arguments_of(name, root):
    masked = {"transforms": SMALL}
    return {
        "Cifar100Augmented": {"root": root, "transform": SMALL},
        "CityscapesMultiScale": {"root": root, **masked},
        "CocoDetection": {"root": root, "annFile": root / "instances.json", **masked},
        "Flowers102": {"root": root, "transform": SMALL},
        "ImageArrays": {
            "data": np.arange(4 * 64, dtype=np.uint8).reshape(4, 8, 8),
            "targets": range(4),
            "transform": SMALL,
        },
        "ImageFiles": {"paths": sorted(root.glob("photos/*/*.jpg")), "targets": range(9), "transform": SMALL},
        "ImageFolder": {"root": root / "folders", "transform": SMALL},
        "ImageRecords": {"source": root / "shard.tar", "transform": SMALL},
        "ListFileImages": {"list_file": root / "photos/list.txt", "transform": SMALL},
        "ListFileSegmentation": {"list_file": root / "pairs.txt", **masked},
    }[name]


# A value other than the default, and the keywords without which it has nothing to act on.
OTHER = {
    "allow_empty": (True, lambda root: {"root": root / "photos"}),
    "cache": (True, {}),
    "cache_form": ("encoded", {"cache": True}),
    "cache_limit": (1, {"cache": True}),
    "classes": (list("xyz"), {}),
    "delimiter": (";", {}),
    "download": (True, lambda root: {"root": root / "nothing", "mirror": root}),
    "draft": (True, {}),
    "dtype": (torch.float16, {}),
    "encoding": ("utf-16", {}),
    "exif": (None, {}),
    "fuse": (False, {}),
    "header": (True, {}),
    "image": ("png", {}),
    "image_mode": ("L", {}),
    "image_pattern": ("{}.jpg", {}),
    "is_valid_file": (lambda path: path.endswith("1.jpg"), {}),
    "label": ("txt", {}),
    "label_base": (1, {}),
    "label_column": (0, {}),
    "label_map": ([9] * 34, {}),
    "label_type": ("float", {}),
    "labels": (None, {}),
    "list_file": ("nothing.txt", {}),
    "loader": (lambda path: Image.new("RGB", (8, 8)), {}),
    "mask": ("png", {}),
    "mask_pattern": ("masks/{}.png", {}),
    "memory_format": (torch.channels_last, {}),
    "mirror": ("elsewhere", lambda root: {"root": root / "nothing", "mirror": root, "download": True}),
    "missing_label": (5, lambda root: {"list_file": root / "photos/blank.csv"}),
    "on_error": ("replace", {}),
    "path_column": (1, {}),
    "root": ("nothing", {}),
    "split": ("val", {}),
    "storage_options": ("no mapping", {}),
    "suffix": (".png", {}),
    "target_keys": (["labels"], {}),
    "target_transform": (lambda target: 77, {}),
    "targets": (None, {}),
    "threads": (2, {}),
    "train": (None, {}),
    "transform": (v2.PILToTensor(), {}),
    "transforms": (v2.PILToTensor(), {}),
}
PARTICULAR = {
    ("Cifar100Augmented", "labels"): "coarse",
    ("Cifar100Augmented", "train"): False,
    ("CityscapesMultiScale", "labels"): "raw",
    ("ImageFolder", "encoding"): "no such code page",  # Only a zip shows a real one.
    ("ListFileImages", "train"): True,
    **{(name, "exif"): name in ("ImageFolder", "CocoDetection") for name in CLASSES},
}


def keywords_of(kind):
    found = inspect.signature(kind).parameters.values()
    named = [each.name for each in found if each.default is not each.empty]
    return named + [name for each in found if each.kind is each.VAR_KEYWORD for name in FileOptions.__annotations__]


def observed(kind, arguments, monkeypatch):
    """All that a user could notice."""
    seen, threads, ordered = [], set(), threads_module.ordered
    with monkeypatch.context() as patch, warnings.catch_warnings(record=True, action="always") as said:
        patch.setattr(threads_module, "ordered", lambda *args: threads.add("pool") or ordered(*args))
        try:
            dataset = kind(**arguments)
            seen += [dataset.classes, dataset.explain(), re.sub("0x\\w+", "", repr(dataset.__getitems__([0, 1, 2, 0])))]
            seen += [bool(threads)]
            seen += [len(dataset[-1])]
        except (OSError, ValueError, TypeError) as error:
            assert "__init__" not in str(error)
            seen.append(str(error))
    return seen, {str(each.message) for each in said if each.category is UserWarning}


@pytest.mark.parametrize(("name", "keyword"), [(name, each) for name in CLASSES for each in keywords_of(CLASSES[name])])
def test_a_keyword_takes_effect_or_raises(root, name, keyword, monkeypatch):
    value, needed = OTHER[keyword]
    arguments = arguments_of(name, root) | (needed(root) if callable(needed) else needed)
    changed = arguments | {keyword: PARTICULAR.get((name, keyword), value)}
    first, second = (observed(CLASSES[name], arguments, monkeypatch) for _ in range(2))
    assert first == second != observed(CLASSES[name], changed, monkeypatch)


@pytest.mark.parametrize("name", CLASSES)
def test_an_unknown_keyword_is_refused_by_the_class_that_was_called(root, name):
    with pytest.raises(TypeError, match=rf"^{name}\b.*'cached'"):
        CLASSES[name](**arguments_of(name, root), cached=True)
