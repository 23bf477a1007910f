"""Files that can't be read: the error, replacement, verify() and the limit on size."""

import io
import struct
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
import torch
from fakes import fake_photos, picture
from PIL import Image, ImageFile
from replay import FixedIndex
from torch.utils.data import DataLoader
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import v2

from torchdata_vision import ImageFiles, ImageFolder, ListFileImages, ListFileSegmentation

CROP = v2.Compose([v2.CenterCrop(8), v2.PILToTensor()])
FOREIGN = v2.Compose([v2.Lambda(lambda image: image), CROP])
ROUTES = [{}, {"fuse": False}, {"cache": True}, {"transform": FOREIGN}]


def encoded(kind, mode="RGB", **options):
    file = io.BytesIO()
    picture(np.random.default_rng(0), 48, 64).convert(mode).save(file, kind, **options)
    return file.getvalue()


def cut(kind, tail=b"", **options):
    content = encoded(kind, **options)
    return lambda path: path.write_bytes(content[: len(content) * 4 // 5] + tail)


def flipped(content):
    return content[:500] + bytes([content[500] ^ 64]) + content[501:]


DAMAGE = {
    "missing": (lambda path: path.unlink(), "does not exist"),
    "empty": (lambda path: path.write_bytes(b""), "is empty"),
    "web page": (lambda path: path.write_text("<html>404</html>"), "is not an image"),
    "folder": (lambda path: (path.unlink(), path.mkdir()), "can't be read"),
    "cut header": (lambda path: path.write_bytes(encoded("JPEG")[:100]), "can't be read"),
    "cut JPEG": (cut("JPEG"), "is truncated"),
    "cut progressive": (cut("JPEG", progressive=True), "is truncated"),
    "cut CMYK": (cut("JPEG", mode="CMYK"), "is truncated"),
    **{f"cut {kind}": (cut(kind), "can't be read") for kind in ("PNG", "GIF", "BMP", "WEBP", "TIFF")},
    "cut JPEG with an end": (cut("JPEG", b"\xff\xd9"), "is truncated"),
    "cut CMYK with an end": (cut("JPEG", b"\xff\xd9", mode="CMYK"), "is truncated"),
    "JPEG that ends in zeros": (cut("JPEG", bytes(9000)), "is truncated"),
    "PNG that ends in zeros": (cut("PNG", bytes(9000)), "can't be read"),
    "PNG with a flipped bit": (lambda path: path.write_bytes(flipped(encoded("PNG", compress_level=0))), "can't be"),
}


@pytest.fixture
def root(tmp_path):
    """Nine photographs, each with its own label. The list starts with a comment."""
    root = fake_photos(tmp_path / "photos")
    names = sorted(path.relative_to(root) for path in root.glob("*/*.jpg"))
    (root / "list.txt").write_text("# birds\n" + "".join(f"{name} {label}\n" for label, name in enumerate(names)))
    return root


def listed(root, **options):
    return ListFileImages(root / "list.txt", **{"transform": CROP} | options)


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_the_error_names_path_index_and_line(root, damage, cause):
    listed(root, cache=True).prepare()  # An entry from before the damage must not hide it.
    damage(root / "gull/1.jpg")
    message = rf"Sample 4 \({root}/list.txt, line 6\): {root}/gull/1.jpg {cause}.*on_error"
    for route in ROUTES:
        dataset = listed(root, **route)
        with pytest.raises(OSError, match=message):
            dataset[4]
        with pytest.raises(OSError, match=message):
            list(DataLoader(dataset, 3))
    assert [(fault.index, fault.path) for fault in dataset.verify()] == [(4, f"{root}/gull/1.jpg")]


def test_the_error_comes_from_a_worker_too(root):
    (root / "gull/1.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"Sample 1 \(.*list.txt, line 6\): .*gull/1.jpg does not exist"):
        list(DataLoader(listed(root).subset([8, 4]), 2, num_workers=1))


@pytest.mark.parametrize("route", ROUTES, ids=["fused", "unfused", "cached", "foreign step"])
def test_replacements_bring_their_own_labels_and_are_reported_once(root, route):
    expected = [image for image, _ in listed(root)]
    cut("JPEG")(root / "auk/1.jpg")
    (root / "auk/2.jpg").unlink()
    dataset = listed(root, on_error="replace", **route)
    with pytest.warns(UserWarning, match="Another sample takes its place") as caught:
        for _ in range(3):
            ((images, labels),) = DataLoader(dataset, 9)
            assert torch.equal(images, torch.stack([expected[label] for label in labels]))
            assert labels[[0, 3, 4, 5, 6, 7, 8]].tolist() == [0, 3, 4, 5, 6, 7, 8] and not {1, 2} & {*labels.tolist()}
    assert sorted(str(warning.message).split()[1] for warning in caught) == ["1", "2"]


@pytest.mark.filterwarnings("ignore:.*takes its place")
def test_a_keyed_replacement_is_the_same_in_any_batch_or_worker(root):
    (root / "auk/1.jpg").write_bytes(b"")
    dataset, keys = listed(root, on_error="replace"), [FixedIndex(1, stream) for stream in range(12)]
    ((_, labels),) = DataLoader(dataset, 12, sampler=keys, num_workers=1)
    assert labels.tolist() == [dataset[key][1] for key in keys] and len(labels.unique()) > 1


@pytest.mark.parametrize("count", [5, 9])
def test_a_data_set_that_is_mostly_unreadable_still_raises(root, count):
    for path in sorted(root.glob("*/*.jpg"))[:count]:
        path.write_bytes(b"")
    with pytest.raises(OSError, match=r"Most samples can't be read.*auk/0.jpg is empty"):
        listed(root, on_error="replace")[0]


@pytest.mark.filterwarnings("ignore:.*takes its place")
def test_so_does_one_that_becomes_so_or_a_subset_that_is(tmp_path):
    paths, content = [tmp_path / f"{number}.png" for number in range(100)], encoded("PNG")
    for path in paths[2:]:
        path.write_bytes(content)
    dataset = ImageFiles(paths, range(100), CROP, on_error="replace")
    assert dataset[0][1] > 1
    with pytest.raises(OSError, match="Most samples"):
        dataset.subset([0, 1, 2])[0]
    for path in paths[2:80]:
        path.unlink()
    with pytest.raises(OSError, match="Most samples"):
        list(dataset)


def test_an_error_of_the_transform_is_never_replaced(root):
    with pytest.raises(FileNotFoundError, match=r"overlay.png"):
        listed(root, transform=lambda image: Image.open(root / "overlay.png"), on_error="replace")[0]


@pytest.mark.parametrize("options", [{}, {"loader": lambda path: pil_loader(path)}], ids=["default", "own loader"])
def test_image_folder(root, options):
    cut("JPEG")(root / "tern/0.jpg")
    dataset = ImageFolder(root, CROP, **options)
    with pytest.raises(OSError, match=r"Sample 6: .*tern/0.jpg .*truncated"):
        list(DataLoader(dataset, 9))
    assert [fault.index for fault in dataset.verify()] == [6]
    with pytest.warns(UserWarning, match="tern/0.jpg"):
        ((images, labels),) = DataLoader(ImageFolder(root, CROP, on_error="replace", **options), 9)
    assert any(torch.equal(images[6], images[at]) and labels[6] == labels[at] for at in (0, 1, 2, 3, 4, 5, 7, 8))


def test_verify_lists_every_fault_in_order_and_warns_of_none(root):
    for name, (damage, _) in zip(["tern/2.jpg", "auk/0.jpg", "gull/0.jpg"], DAMAGE.values()):
        damage(root / name)
    dataset = listed(root, on_error="replace")
    with warnings.catch_warnings(action="error", category=UserWarning):
        faults = dataset.verify()
    assert [fault.index for fault in faults] == [0, 3, 8]
    assert "line 2" in faults[0].reason and "is empty" in faults[0].reason


def test_prepare_follows_on_error(root):
    cut("JPEG")(root / "gull/1.jpg")
    with pytest.raises(OSError, match="line 6"):
        listed(root, cache=True).prepare()
    with pytest.warns(UserWarning, match="line 6"):
        listed(root, cache=True, on_error="replace").prepare()


@pytest.mark.parametrize("tail", [b"", b"\xff\xd9"])
def test_pillows_tolerance_of_cut_files_is_honoured_but_not_cached_for_others(root, monkeypatch, tail):
    cut("JPEG", tail)(path := root / "auk/0.jpg")
    dataset = ImageFiles([path], cache=True)
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert np.array_equal(dataset[0][0], Image.open(path))
    with pytest.raises(OSError, match="truncated"):
        dataset[0]


def claiming(kind, mode, side):
    """A small file whose header says that it is ``side`` pixels square."""
    content = bytearray(encoded(kind, mode))
    if kind == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, side, side)
    elif kind == "PNG":
        struct.pack_into(">II", content, 16, side, side)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif kind == "GIF":
        struct.pack_into("<HH", content, 6, side, side)
    else:
        struct.pack_into("<ii", content, 18, side, side)
    return content


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGB"), ("PNG", "L"), ("GIF", "P"), ("BMP", "RGB")]
)
def test_a_header_past_the_limit_is_refused_before_memory_is_taken(root, kind, mode):
    (root / "auk/0.jpg").write_bytes(claiming(kind, mode, 13_378))  # The smallest square past Pillow's limit.
    (root / "pairs.txt").write_text("auk/1.jpg auk/0.jpg\n")
    datasets = [listed(root, **route) for route in (*ROUTES, {"draft": True, "transform": v2.Resize(8)})]
    datasets += [ListFileSegmentation(root / "pairs.txt"), ImageFolder(root)]
    blocks = Image.core.get_stats()["new_count"]  # tracemalloc sees NumPy's memory, but not Pillow's.
    tracemalloc.start()
    try:
        for dataset in datasets:
            with pytest.raises(ValueError, match=r"auk/0.jpg is too large.*MAX_IMAGE_PIXELS"):
                dataset[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20e6 and Image.core.get_stats()["new_count"] == blocks


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_the_limit_is_pillows_setting(tmp_path, monkeypatch, kind):
    (tmp_path / "a").write_bytes(encoded(kind))
    dataset = ImageFiles([tmp_path / "a"])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 48 * 64 // 2 - 1)
    assert "too large" in dataset.verify()[0].reason
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert dataset[0][0].size == (64, 48)
