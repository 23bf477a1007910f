"""Zips and tars give what their extracted folders give."""

import copy
import os
import pickle
import shutil
import struct
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest
import torchvision
from fakes import fake_photos
from PIL import Image
from storing import CROP, assert_same, write_tar

from torchdata_vision import ImageFiles, ImageFolder, ListFileImages, ListFileSegmentation, open_image
from torchdata_vision.errors import MachineError
from torchdata_vision.sources.stores import archives, indexes


@pytest.fixture
def photos(tmp_path):
    folder = fake_photos(tmp_path / "photos")
    for name in "gull/a b/ü.jpg", "gull/a/b/0.jpg", "gull/z.jpg", "gull/.hidden.jpg", f"auk/{'long' * 40}.jpg":
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "tern" / f"{len(name) % 3}.jpg", folder / name)
    return folder


def zipped(photos, method=zipfile.ZIP_STORED, top=""):
    with zipfile.ZipFile(path := photos.with_suffix(".zip"), "w", method) as archive:
        for file in sorted(photos.rglob("*"), reverse=True):
            archive.write(file, top + str(file.relative_to(photos)))
        archive.writestr("__MACOSX/auk/._0.jpg", b"fork")
    return path


def tarred(photos, top="."):
    with tarfile.open(path := photos.with_suffix(".tar"), "w") as tar:
        tar.add(photos, top)
    return path


def tar_of_tars(photos):
    inner = [(f"{each.name}.tar", tarred(each).read_bytes()) for each in sorted(photos.glob("*/"))]
    return write_tar(photos.with_suffix(".tar"), inner)


PACKERS = {
    "zip": zipped,
    "deflated": lambda photos: zipped(photos, zipfile.ZIP_DEFLATED),
    "zip of the folder": lambda photos: zipped(photos, top="train/"),
    "tar": tarred,
    "tar of the folder": lambda photos: tarred(photos, "train"),
    "a folder in a tar": lambda photos: tarred(photos, "data/train") / "data" / "train",
    "tar of tars": tar_of_tars,
}


@pytest.mark.parametrize("packing", PACKERS)
def test_an_archive_is_its_folder(photos, packing):
    dataset = ImageFolder(PACKERS[packing](photos), CROP, cache=True)
    theirs = torchvision.datasets.ImageFolder(photos)
    assert (dataset.classes, dataset.targets) == (theirs.classes, theirs.targets)
    assert all(ours.endswith(path[len(str(photos)) :]) for ours, (path, _) in zip(dataset.paths, theirs.samples))
    for each in dataset, dataset, pickle.loads(pickle.dumps(dataset)), copy.deepcopy(dataset):
        assert_same(each, photos)
    assert dataset.verify() == []


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_lists_and_paths_lead_into_archives(photos, pack):
    (photos / "pairs.txt").write_text("auk/0.jpg mask.png\n")
    Image.new("L", Image.open(photos / "auk/0.jpg").size, 7).save(photos / "mask.png")
    archive, expected = pack(photos), np.array(Image.open(photos / "gull/1.jpg"))
    (photos / "caffe.txt").write_text("/gull/1.jpg 1\n" * 5)
    for listing, root in (photos / "list.txt", archive), (archive / "list.txt", None), (photos / "caffe.txt", archive):
        image, label = ListFileImages(listing, root, None)[4]
        assert np.array_equal(image, expected) and label == 1
    assert np.array_equal(ImageFiles([archive / "gull/1.jpg"])[0][0], expected)
    assert np.array_equal(open_image(archive / "gull/1.jpg"), expected)
    assert ListFileSegmentation(archive / "pairs.txt")[0][1].unique().tolist() == [7]
    with pytest.raises(FileNotFoundError, match=r"gull/9\.jpg is not in the archive"):
        ImageFiles([archive / "gull/9.jpg"])[0]


def test_a_batch_may_mix_archives_and_files_and_names_may_share_a_digest(photos, monkeypatch):
    monkeypatch.setattr(archives, "digests", lambda names: np.array(list(map(len, names)), np.uint64))
    plain, roots = ImageFolder(photos), (zipped(photos), tarred(photos), photos)
    paths = [f"{roots[at % 3]}/./{plain.filename(at)}" for at in range(len(plain))]
    for dataset in ImageFiles(paths, plain.targets, CROP), ImageFolder(roots[0], CROP):
        assert_same(dataset, photos)


def test_subclasses_and_edits_work_in_an_archive(photos):
    class Two(ImageFolder):
        def find_classes(self, directory):
            names = super().find_classes(directory)[0][1:]
            return names, {name: number for number, name in enumerate(names)}

    dataset = Two(zipped(photos))
    dataset.samples = dataset.samples[::-1]
    assert dataset[0][1] == 1 and np.array_equal(dataset[0][0], Image.open(photos / "tern/2.jpg"))


def test_empty_classes_and_links_count_as_on_a_disk(photos):
    (photos / "empty").mkdir()
    os.link(photos / "auk/0.jpg", photos / "tern/hard.jpg")
    (photos / "tern/soft.jpg").symlink_to("../auk/1.jpg")
    (photos / "auk/ahead.jpg").symlink_to("../tern/1.jpg")
    with pytest.raises(FileNotFoundError, match="classes empty"):
        ImageFolder(tarred(photos))
    ours, plain = (ImageFolder(root, allow_empty=True) for root in (tarred(photos), photos))
    assert ours.targets == plain.targets
    assert all(np.array_equal(ours[at][0], plain[at][0]) for at in range(len(plain)))


def packed_by(program, photos):
    """As the usual commands pack a folder, keeping its links."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    path = photos.with_suffix(f".{program}")
    subprocess.run([program, "-qry" if program == "zip" else "-cf", path, photos.name], cwd=photos.parent, check=True)
    return path


@pytest.mark.parametrize("program", ["tar", "zip"])
def test_linked_folders_hold_what_they_hold_on_a_disk(photos, program):
    (photos / "bee").symlink_to("gull")
    (photos / "ant").symlink_to("bee/a")
    (photos / "gull/more").symlink_to("../tern")
    (photos / "auk/through.jpg").symlink_to("../bee/more/1.jpg")
    ours, plain = ImageFolder(packed_by(program, photos), CROP), ImageFolder(photos)
    assert (ours.classes, ours.filenames(basename=True)) == (plain.classes, plain.filenames(basename=True))
    assert_same(ours, photos)


@pytest.mark.parametrize(("target", "message"), [("/elsewhere/bee", "classes bee"), (".", "circle"), ("bee", "circle")])
def test_a_link_that_cannot_be_followed_is_named(photos, target, message):
    (photos / "bee").symlink_to(target)
    with pytest.raises(OSError, match=message):
        ImageFolder(tarred(photos))


def test_a_folder_of_class_archives(tmp_path):
    (folder := tmp_path / "train").mkdir()
    photos = fake_photos(tmp_path / "flat")
    shutil.copytree(photos / "auk", photos / "auk-2")  # "auk-2.tar" sorts before "auk.tar".
    for name, kind in ("auk", "tar"), ("auk-2", "tar"), ("gull", "zip"), ("tern", "tar"):
        shutil.make_archive(folder / name, kind, photos / name)
    (folder / "README.txt").touch()
    dataset = ImageFolder(folder, CROP)
    assert dataset.classes == ["auk", "auk-2", "gull", "tern"]
    assert_same(dataset, photos)
    for name, members, message in [
        ("shard-0.tar", ["0.jpg", "0.cls"], "is a shard.*ImageRecords"),
        ("all.tar", ["auk/0.jpg", "gull/0.jpg"], "more than one class"),
        ("train-00.tar", ["0.jpg"], "ImageRecords"),
        ("test1.tar", ["0.jpg"], "more than one class"),
    ]:
        path = write_tar(folder / name, [(member, b"1") for member in members])
        with pytest.raises(FileNotFoundError, match=f"{name} .*{message}"):
            ImageFolder(folder)
        path.unlink()


@pytest.mark.parametrize(
    ("name", "in_zip", "in_list"),
    [
        ("猫/狗", "gbk", "gbk"),
        ("表/ソ", "cp932", "shift_jis"),
        ("möwe", "cp437", "cp1252"),
        ("möwe", "utf-8", "cp1252"),
    ],
)
def test_a_zip_whose_names_are_in_a_code_page(photos, tmp_path, name, in_zip, in_list):
    stand_in = "#" * len(written := name.encode(in_zip))  # zipfile itself would write UTF-8, and say so.
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.write(photos / "auk/0.jpg", f"{stand_in}.jpg")
    path.write_bytes(path.read_bytes().replace(f"{stand_in}.jpg".encode(), written + b".jpg"))
    (tmp_path / "list.txt").write_text(f"{name}.jpg 3", in_list)
    image, label = ListFileImages(tmp_path / "list.txt", path, None, encoding=in_list)[0]
    assert np.array_equal(image, Image.open(photos / "auk/0.jpg")) and label == 3
    with zipfile.ZipFile(path := tmp_path / "classes.zip", "w") as archive:
        for folder in stand_in, "auk":
            archive.write(photos / "auk/0.jpg", f"{folder}/0.jpg")
    path.write_bytes(path.read_bytes().replace(f"{stand_in}/0".encode(), written + b"/0"))
    assert set(ImageFolder(path, encoding=in_zip).classes) == {"auk", name.partition("/")[0]}


def test_a_folder_named_like_an_archive_is_a_folder(photos):
    assert_same(ImageFolder(shutil.copytree(photos, photos.with_suffix(".zip")), CROP), photos)


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tar"])
def test_a_compressed_tar_is_refused(photos, name):
    with tarfile.open(photos.parent / name, "w:gz") as tar:
        tar.add(photos, ".")
    with pytest.raises(ValueError, match=r"compressed tar.*Decompress"):
        ImageFolder(photos.parent / name)


@pytest.mark.parametrize("harm", ["cut in a file", "cut between files", "header", "huge header"])
def test_a_damaged_tar_loses_no_sample_in_silence(photos, harm):
    with tarfile.open(path := tarred(photos)) as tar:
        at = tar.getmember("./tern/1.jpg").offset
    data, liar = path.read_bytes(), tarfile.TarInfo("x")
    liar.type, liar.size = tarfile.XHDTYPE, 1 << 32
    rest = {"cut in a file": data[at : at + 1700], "header": b"?" + data[at + 1 :], "huge header": liar.tobuf()}
    path.write_bytes(data[:at] + rest.get(harm, b""))
    if harm == "huge header":
        os.truncate(path, 1 << 33)
    with pytest.raises(ValueError, match=r"photos\.tar can't be read"):
        ImageFolder(path)


def test_damage_in_a_zip_belongs_to_its_sample(photos):
    data = bytearray((path := zipped(photos)).read_bytes())
    data[data.index((photos / "auk/0.jpg").read_bytes()) + 700] ^= 1
    path.write_bytes(data)
    (fault,) = ImageFolder(path).verify()
    assert fault.index == 0 and "photos.zip/auk/0.jpg is damaged" in fault.reason
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 1 << 31)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="claims a size"):
        ImageFolder(path)


def test_an_index_is_kept_until_it_is_damaged_or_stale(photos, monkeypatch, tmp_path):
    scans, scan = [], archives._scan
    monkeypatch.setattr(archives, "_scan", lambda *given: scans.append(1) or scan(*given))
    monkeypatch.setattr(indexes, "_WORTH_KEEPING", 0)
    monkeypatch.setattr(indexes.platformdirs, "user_cache_path", lambda name, **_: tmp_path / name)
    first = ImageFolder(path := tarred(photos), CROP, on_error="replace")
    assert_same(ImageFolder(path, CROP, cache=True), photos)
    assert len(scans) == 1
    (index,) = (path for path in tmp_path.glob("*-indexes/*") if not path.suffix)
    index.write_bytes(index.read_bytes()[:-1] + b"?")
    assert_same(ImageFolder(path, CROP), photos)
    shutil.copy(photos / "tern/0.jpg", photos / "auk/0.jpg")
    assert_same(ImageFolder(tarred(photos), CROP, cache=True), photos)
    assert len(scans) == 3
    with pytest.raises(MachineError, match="has changed since"):
        first[0]


def test_an_index_of_an_earlier_format_is_made_again(photos, monkeypatch):
    monkeypatch.setattr(indexes, "_WORTH_KEEPING", 0)
    (photos / "bee").symlink_to("auk")
    path = tarred(photos)
    with monkeypatch.context() as earlier:  # Format 1 left linked folders out.
        earlier.setattr(indexes, "_FORMAT", 1)
        earlier.setattr("torchdata_vision.sources.stores.tars.linked_members", lambda *_: [])
        assert "bee" not in ImageFolder(path).classes
    assert "bee" in ImageFolder(path).classes
