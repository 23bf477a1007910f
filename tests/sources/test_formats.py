"""Finding the records of Flowers, CIFAR-100 and Cityscapes, and reading pickles and mean files."""

import io
import os
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torchvision
from fakes import FLOWER_IDS, fake_cifar, fake_cityscapes, fake_flowers, pack
from scipy.io import savemat

from torchdata_vision import Cifar100Augmented, CityscapesMultiScale, Flowers102
from torchdata_vision.sources.means import read_mean, write_mean
from torchdata_vision.sources.pickles import load_pickle
from torchdata_vision.sources.published import cityscapes

pytestmark = pytest.mark.filterwarnings("error")


def flowers(root, split="train"):
    dataset = Flowers102(root, split)
    return list(dataset.paths), dataset.targets


def cifar(root, train=True, labels="fine"):
    dataset = Cifar100Augmented(root, train, labels=labels)
    return dataset.data, dataset.targets, dataset.classes


def frames(root, split="train"):
    dataset = CityscapesMultiScale(root, split)
    return list(map(Path, dataset.paths)), dataset.targets and list(map(Path, dataset.targets))


def edit_pickle(path, **changes):
    """Replace fields; ``None`` removes one."""
    fields = pickle.loads(path.read_bytes()) | changes
    path.write_bytes(pickle.dumps({key: value for key, value in fields.items() if value is not None}))


def python2_pickle(key, vector):
    """``{key: vector}`` as Python 2 wrote it: raw bytes in ``str``, and integers for the dtype's flags."""

    def text(content):
        return b"T" + struct.pack("<i", len(content)) + content

    dtype = b"cnumpy\ndtype\n" + text(vector.dtype.str[1:].encode()) + b"K\x00K\x01\x87R"
    dtype += b"(K\x03" + text(b"<") + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85" + text(b"b") + b"\x87R"
    array += b"(K\x01J" + struct.pack("<i", vector.size) + b"\x85" + dtype
    return b"\x80\x02}" + text(key.encode()) + array + b"\x89" + text(vector.tobytes()) + b"tbs."


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_flowers_equal_torchvision(tmp_path, monkeypatch, split):
    monkeypatch.setattr(torchvision.datasets.Flowers102, "_check_integrity", lambda self: True)
    theirs = torchvision.datasets.Flowers102(fake_flowers(tmp_path), split)
    assert flowers(tmp_path, split) == (list(map(str, theirs._image_files)), theirs._labels)


def test_flowers_root_may_be_the_folder_under_any_name(tmp_path):
    expected = flowers(fake_flowers(tmp_path), "val")
    assert flowers(tmp_path / "flowers-102", "valid") == expected
    assert flowers((tmp_path / "flowers-102").rename(tmp_path / "oxford"), "val")[1] == [1, 76, 39]


def test_flowers_archive_is_extracted(tmp_path):
    paths, _ = flowers(fake_flowers(tmp_path, archive=True))
    assert len(paths) == 6 and all(map(os.path.isfile, paths))


def test_half_extracted_flowers_are_completed_and_other_files_kept(tmp_path):
    whole = fake_flowers(tmp_path / "whole") / "flowers-102/jpg"
    half = shutil.copytree(whole, fake_flowers(tmp_path, archive=True) / "flowers-102/jpg")
    (half / "image_00007.jpg").write_bytes(b"cut")
    (half / "image_00013.jpg").rename(half / "mine.jpg")  # Not in the split that is asked for.
    flowers(tmp_path)
    assert all((half / path.name).read_bytes() == path.read_bytes() for path in whole.iterdir())
    assert (half / "mine.jpg").exists()


def test_some_missing_flowers_warn_and_all_missing_raise(tmp_path):
    images = fake_flowers(tmp_path) / "flowers-102/jpg"
    (images / "image_00002.jpg").unlink()
    assert len(flowers(tmp_path, "val")[0]) == 3
    with pytest.warns(UserWarning, match=r"1 of the 6 .*image_00002.jpg.*download=True"):
        assert len(flowers(tmp_path)[0]) == 6
    shutil.rmtree(images)
    with pytest.raises(FileNotFoundError, match=r"6 of the 6 .*102flowers.tgz"):
        flowers(tmp_path)


def test_flowers_split_may_have_one_image(tmp_path):
    savemat(fake_flowers(tmp_path) / "flowers-102/setid.mat", FLOWER_IDS | {"trnid": [3.0]})
    assert flowers(tmp_path)[1] == [101]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("setid.mat", b"<html>Not found</html>", "Can't read"),
        ("setid.mat", {"trnid": [1]}, "KeyError"),
        ("setid.mat", FLOWER_IDS | {"trnid": [15]}, "holds 15, which is not in 1..14"),
        ("imagelabels.mat", b"", "Can't read"),
        ("imagelabels.mat", {"labels": list(range(14))}, "holds 0, which is not in 1..102"),
    ],
)
def test_bad_flowers_tables_are_named(tmp_path, name, content, message):
    path = fake_flowers(tmp_path) / "flowers-102" / name
    path.write_bytes(content) if isinstance(content, bytes) else savemat(path, content)
    with pytest.raises(ValueError, match=message) as caught:
        flowers(tmp_path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("train", [True, False])
def test_cifar_equals_torchvision_from_every_kind_of_root(tmp_path, monkeypatch, train):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    plain, packed = fake_cifar(tmp_path / "plain"), fake_cifar(tmp_path / "packed", archive=True)
    theirs = torchvision.datasets.CIFAR100(plain, train)
    for root in (plain, plain / "cifar-100-python", packed, packed / "cifar-100-python.tar.gz"):
        data, targets, classes = cifar(root, train)
        assert data.dtype == np.uint8 and data.flags.c_contiguous and np.array_equal(data, theirs.data)
        assert (list(targets), list(classes)) == (theirs.targets, theirs.classes)
    assert os.listdir(packed) == ["cifar-100-python.tar.gz"]


def test_cifar_coarse_labels(tmp_path):
    _, coarse, classes = cifar(fake_cifar(tmp_path), labels="coarse")
    assert list(coarse) == [fine // 5 for fine in cifar(tmp_path)[1]]
    assert len(classes) == 20


def test_cifar_10_key_stands_in_for_fine_labels_only(tmp_path):
    path = fake_cifar(tmp_path) / "cifar-100-python/train"
    edit_pickle(path, fine_labels=None, coarse_labels=None, labels=[3] * 40)
    assert list(cifar(tmp_path)[1]) == [3] * 40
    with pytest.raises(ValueError, match="train has no 'coarse_labels'"):
        cifar(tmp_path, labels="coarse")


def test_cifar_folder_that_lacks_a_file_gives_way_to_the_archive(tmp_path):
    (fake_cifar(tmp_path, archive=True) / "cifar-100-python").mkdir()
    (tmp_path / "cifar-100-python/train").write_bytes(b"cut")
    assert len(cifar(tmp_path)[0]) == 40


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": None}, "has no 'data'"),
        ({"data": np.zeros((40, 3072))}, "holds float64"),
        ({"data": np.zeros((40, 1024), np.uint8)}, r"holds .*\(40, 1024\)"),
        ({"fine_labels": [1, 2]}, r"holds .*labels of shape \(2,\)"),
        ({"fine_labels": [100] * 40}, "holds the label 100"),
    ],
)
def test_bad_cifar_batches_are_named(tmp_path, changes, message):
    edit_pickle(fake_cifar(tmp_path) / "cifar-100-python/train", **changes)
    with pytest.raises(ValueError, match=f"train {message}"):
        cifar(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[: len(old) // 2], lambda old: old[:-8] + bytes(8), lambda old: b"<html>"],
    ids=["cut", "checksum", "not an archive"],
)
def test_damaged_cifar_archive_is_named(tmp_path, damage):
    archive = fake_cifar(tmp_path, archive=True) / "cifar-100-python.tar.gz"
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(ValueError, match=r"(?s)cifar-100-python.tar.gz.*Replace it"):
        cifar(tmp_path)


def test_cifar_archive_without_the_split_is_named(tmp_path):
    (fake_cifar(tmp_path) / "cifar-100-python/test").unlink()
    pack(tmp_path / "cifar-100-python", tmp_path / "subset.tgz")
    assert len(cifar(tmp_path / "subset.tgz")[0]) == 40
    with pytest.raises(ValueError, match=r"subset.tgz has no member cifar-100-python/test"):
        cifar(tmp_path / "subset.tgz", train=False)


@pytest.mark.parametrize(
    ("read", "remedy"),
    [(flowers, "download=True.*setid.mat"), (cifar, "download=True.*tar.gz"), (frames, "register.*zip")],
)
def test_missing_data_says_what_to_put_where(tmp_path, read, remedy):
    with pytest.raises(FileNotFoundError, match=f"{remedy}.*nowhere"):
        read(tmp_path / "nowhere")
    assert os.listdir(tmp_path) == []


def test_unknown_choices_list_the_known_ones(tmp_path):
    for read in (flowers, frames):
        with pytest.raises(ValueError, match=r"'training'.*'val'"):
            read(tmp_path, "training")
    with pytest.raises(ValueError, match=r"'super'.*'coarse'"):
        cifar(tmp_path, labels="super")


def test_cityscapes_table_equals_torchvision():
    official = [row for row in torchvision.datasets.Cityscapes.classes if row.id >= 0]
    assert {row.id: row.train_id for row in official} == cityscapes.TRAIN_IDS
    scored = [(row.name, row.color) for row in official if row.train_id != cityscapes.IGNORE_INDEX]
    assert list(zip(cityscapes.CLASSES, cityscapes.PALETTE)) == scored


def test_cityscapes_frames_are_sorted_paired_and_not_hidden(tmp_path):
    root = fake_cityscapes(tmp_path / "odd [name]")
    (root / "leftImg8bit/train/aachen/._aachen_000000_000019_leftImg8bit.png").touch()
    shutil.copytree(root / "leftImg8bit/train/aachen", root / "leftImg8bit/train/.trash")
    (root / "gtFine/train/aachen/aachen_000001_000019_gtFine_labelTrainIds.png").touch()
    images, masks = frames(root)
    assert len(images) == 5 and images == sorted(images) and all(map(Path.is_file, images + masks))
    assert [path.name.split("_")[:3] for path in masks] == [path.name.split("_")[:3] for path in images]
    assert [path.stem.endswith("TrainIds") for path in masks] == [False, True, False, False, False]


def test_cityscapes_test_split_has_no_masks(tmp_path):
    images, masks = frames(fake_cityscapes(tmp_path), "test")
    assert (len(images), masks) == (2, None)


def test_cityscapes_image_without_a_mask_is_named(tmp_path):
    (fake_cityscapes(tmp_path) / "gtFine/val/lindau/lindau_000000_000019_gtFine_labelIds.png").unlink()
    with pytest.raises(FileNotFoundError, match=r"lindau_000000_000019_leftImg8bit.png has no mask"):
        frames(tmp_path, "val")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_pickles_load(protocol):
    grid = np.arange(250, dtype=np.uint8).reshape(10, 25)
    content = {"arrays": [grid, grid.T, grid[:0], grid.astype(">f4")], "scalar": np.int64(3), "name": "é"}
    np.testing.assert_equal(load_pickle(io.BytesIO(pickle.dumps(content, protocol)), "file"), content)


def test_python2_pickle_loads():
    vector = np.arange(256, dtype=np.uint8)
    np.testing.assert_equal(load_pickle(io.BytesIO(python2_pickle("data", vector)), "file"), {"data": vector})


@pytest.mark.parametrize("read", [cifar, lambda root: read_mean(root / "cifar-100-python/train")])
def test_pickle_that_calls_a_function_is_refused(tmp_path, read):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    edit_pickle(fake_cifar(tmp_path) / "cifar-100-python/train", extra=MakesFolder())
    with pytest.raises(ValueError, match=r"train: it asks for \w+.mkdir"):
        read(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("shape", [(3, 5, 5), (1, 5, 5), (1, 3, 3), (3, 3, 3), (3, 1, 1), (1, 1, 1)])
@pytest.mark.parametrize(
    "save",
    [
        lambda file, mean: np.savez(file, data_mean=mean.ravel()),
        lambda file, mean: file.write(python2_pickle("data_mean", mean.ravel())),
        lambda file, mean: np.save(file, mean),
        lambda file, mean: np.save(file, mean[None]),
        lambda file, mean: write_mean(file.name, mean),
    ],
    ids=["npz", "python 2", "npy", "caffe blob", "ours"],
)
def test_mean_files_load_whatever_their_name(tmp_path, shape, save):
    expected = np.random.default_rng(0).integers(0, 256, shape, np.int32)
    with open(tmp_path / "batches.meta", "wb") as file:
        save(file, expected)
    np.testing.assert_array_equal(read_mean(file.name), expected.astype(np.float32), strict=True)


def test_written_mean_is_flat_and_versioned(tmp_path):
    write_mean(tmp_path / "mean.npz", np.ones((3, 4, 4)))
    with np.load(tmp_path / "mean.npz") as fields:
        assert (fields["data_mean"].shape, fields["format_version"]) == ((48,), 1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"new_layout": [1], "format_version": 2}, "version 2.*Upgrade"),
        ({"mean": np.ones(12)}, "no 'data_mean'"),
        ({"data_mean": np.ones(13)}, r"shape \(13,\)"),
        ({"data_mean": np.ones(0)}, r"shape \(0,\)"),
        ({"data_mean": np.ones((4, 4, 3))}, "channels first"),
        ({"data_mean": np.ones((3, 2, 8))}, "square"),
        ({"data_mean": np.full(12, np.nan)}, "not finite"),
        ({"data_mean": np.array([None])}, "Can't load"),
    ],
)
def test_bad_means_are_named(tmp_path, fields, message):
    np.savez(tmp_path / "mean.npz", **fields)
    with pytest.raises(ValueError, match=message) as caught:
        read_mean(tmp_path / "mean.npz")
    assert "mean.npz" in str(caught.value)


@pytest.mark.parametrize("length", [0, 100])
def test_cut_mean_file_is_named(tmp_path, length):
    write_mean(tmp_path / "mean.npz", np.ones(12))
    os.truncate(tmp_path / "mean.npz", length)
    with pytest.raises(ValueError, match=r"Can't load .*mean.npz"):
        read_mean(tmp_path / "mean.npz")
