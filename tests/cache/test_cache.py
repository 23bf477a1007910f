"""The cache in ordinary use. Every epoch is held, byte for byte, to the same epoch without a cache."""

import hashlib
import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import PIL.Image
import pytest
import torch
import xxhash
from caching import (
    COUNT,
    ENTRY_BYTES,
    bytes_on_disk,
    counting_decodes,
    dataset_of,
    decodes_in_a_right_epoch,
    entries,
    epoch,
    files_under,
    packed_bytes,
    recipe,
    room_for,
    write_photos,
)
from fakes import fake_cityscapes
from torchvision.transforms import v2

from torchdata_vision import CityscapesMultiScale, ImageFiles, ListFileImages, presets
from torchdata_vision.cache.budget import default_root
from torchdata_vision.cache.listing import list_caches
from torchdata_vision.reading import files
from torchdata_vision.tools import synthetic


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("data") / "photos")


@pytest.mark.parametrize("workers", [0, 2])
def test_the_first_epoch_fills_it(listing, tmp_path, workers):
    cached, plain = dataset_of(listing, tmp_path), dataset_of(listing)
    assert not list(tmp_path.iterdir())
    assert [decodes_in_a_right_epoch(cached, plain, seed, workers) for seed in range(3)] == [COUNT, 0, 0]
    assert packed_bytes(tmp_path) == COUNT * ENTRY_BYTES


NEXT_PROCESS = """
import pickle, sys
from caching import counting_decodes, dataset_of, epoch
with counting_decodes() as count:
    served = epoch(dataset_of("list.txt", True))
pickle.dump((count.value, served), sys.stdout.buffer)
"""


def test_the_next_process_decodes_nothing(listing):
    expected = epoch(dataset_of(listing, True))
    assert len(entries(default_root())) == COUNT
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "random"}
    output = subprocess.check_output([sys.executable, "-c", NEXT_PROCESS], cwd=listing.parent, env=environment)
    assert pickle.loads(output) == (0, expected)


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ([v2.RandomResizedCrop(33), v2.RandomHorizontalFlip()], {}),
        ([v2.Resize(50), v2.CenterCrop(47)], {"image_mode": "L"}),
        ([v2.Resize(33), v2.Pad(3, fill=7), v2.RandomCrop(5, padding=60)], {}),  # Many crops see no row at all.
        ([v2.Resize(70), v2.RandomCrop(20, padding=30, padding_mode="reflect")], {}),
        ([v2.Resize((65, 49)), v2.RandomRotation(90), v2.RandomVerticalFlip(), v2.RandomCrop(17)], {}),
        ([v2.Resize((1, 1))], {}),
        ([v2.Grayscale(), v2.RandomResizedCrop(20, interpolation=3)], {}),
        ([v2.Resize(40), v2.Lambda(lambda image: image.rotate(10)), v2.RandomCrop(30)], {}),
        ([v2.Resize(17), v2.RandomCrop(12)], {"draft": True}),
        ([v2.RandomResizedCrop(5)], {"draft": True}),
        ([v2.Resize(40), v2.RandomCrop(30)], {"fuse": False}),
    ],
    ids=lambda value: "-".join(each if isinstance(each, str) else type(each).__name__ for each in value),
)
def test_cold_warm_and_off_give_identical_bytes(listing, tmp_path, steps, options):
    cached, plain = (dataset_of(listing, cache, recipe(*steps), **options) for cache in (tmp_path, False))
    assert [decodes_in_a_right_epoch(cached, plain, seed) for seed in range(3)] == [COUNT, 0, 0]


def test_masks_are_cached_beside_their_images(tmp_path):
    root, transforms = fake_cityscapes(tmp_path / "data"), presets.cityscapes(True, 48)

    def samples(cache, seed):
        torch.manual_seed(seed)
        batch = CityscapesMultiScale(root, transforms=transforms, cache=cache).__getitems__(range(5))
        return [each.numpy().tobytes() for image, masks in batch for each in (image, *masks)]

    assert samples(tmp_path, 0) == samples(False, 0)
    written = entries(tmp_path)
    assert samples(tmp_path, 1) == samples(False, 1)
    assert len(written) == 10 and written == entries(tmp_path)


def test_a_step_that_is_not_ours_is_never_assumed_to_be_fixed(listing, tmp_path):
    level = [0]
    dataset = dataset_of(listing, tmp_path, recipe(v2.Lambda(lambda image: image.point(level * 768)), v2.Resize(8)))
    assert dataset[0][0].eq(0).all()
    level[0] = 200
    assert dataset[0][0].eq(200).all()


def test_editing_a_served_image_leaves_the_cache_alone(listing, tmp_path):
    dataset = ImageFiles([listing.parent / "0.jpg"], cache=tmp_path)
    for _ in range(3):
        image = dataset[0][0]
        assert np.array_equal(image, PIL.Image.open(dataset.paths[0]))
        image.paste(0, (0, 0, 50, 50))


def test_prepare_fills_it_ahead_and_only_once(listing, tmp_path):
    dataset = dataset_of(listing, tmp_path)
    with counting_decodes() as count:
        dataset.prepare()
        dataset.prepare()
    assert count.value == COUNT
    assert decodes_in_a_right_epoch(dataset, dataset_of(listing)) == 0


def test_prepare_needs_a_cache(listing):
    with pytest.raises(ValueError, match="cache=True"):
        dataset_of(listing).prepare()


def test_prepare_stops_at_the_limit_and_says_so(listing, tmp_path):
    with pytest.warns(UserWarning, match=r"took about \d+% of the samples"):
        dataset_of(listing, tmp_path, cache_limit=room_for(6)).prepare()
    assert len(entries(tmp_path)) == 6


def test_subsets_and_other_transforms_share_it(listing, tmp_path):
    cached, plain = dataset_of(listing, tmp_path), dataset_of(listing)
    assert decodes_in_a_right_epoch(cached.subset(range(10)), plain.subset(range(10))) == 10
    assert sum(map(decodes_in_a_right_epoch, cached.random_split([0.5, 0.5]), plain.random_split([0.5, 0.5]))) == 14
    same_start = recipe(v2.Resize(64), v2.RandomResizedCrop(30), v2.RandomVerticalFlip())
    assert decodes_in_a_right_epoch(cached.with_transform(same_start), plain.with_transform(same_start)) == 0
    assert decodes_in_a_right_epoch(pickle.loads(pickle.dumps(cached)), plain) == 0
    assert len(entries(tmp_path)) == COUNT


@pytest.mark.parametrize(
    ("limit", "held"), [(0, 0), (room_for(0), 0), (room_for(1), 1), ("106kB", 4), ("106 KiB", 5), ("0.2MB", 9)]
)
def test_the_limit_holds_and_nothing_is_evicted(listing, tmp_path, limit, held):
    cached, plain = dataset_of(listing, tmp_path, cache_limit=limit), dataset_of(listing)
    assert decodes_in_a_right_epoch(cached, plain) == COUNT
    first = entries(tmp_path)
    assert decodes_in_a_right_epoch(cached, plain, seed=1) == COUNT - held
    assert len(first) == held and entries(tmp_path) == first
    assert bytes_on_disk(tmp_path) <= room_for(held) and bool(files_under(tmp_path)) == bool(held)


def test_a_raised_limit_is_used_and_a_lowered_one_deletes_nothing(listing, tmp_path):
    for limit, held in (4, 4), (10, 10), (2, 10):
        epoch(dataset_of(listing, tmp_path, cache_limit=room_for(limit)))
        assert len(entries(tmp_path)) == held


@pytest.mark.parametrize("limit", ["lots", "-1GB", "20 GBit", -1, True, float("nan"), float("inf")])
def test_a_limit_that_is_not_a_size_is_refused(listing, limit):
    with pytest.raises(ValueError, match=r"cache_limit.*20GB"):
        dataset_of(listing, True, cache_limit=limit)


@pytest.mark.parametrize(("scarce", "name"), [("psutil.virtual_memory", "total"), ("shutil.disk_usage", "free")])
def test_the_default_limit_is_half_the_memory_or_half_the_free_disk(listing, tmp_path, monkeypatch, scarce, name):
    monkeypatch.setattr(scarce, lambda *path: SimpleNamespace(**{name: 2 * room_for(6)}))
    dataset = dataset_of(listing, tmp_path)
    assert "about 30% of the data" in dataset.explain()
    epoch(dataset)
    assert len(entries(tmp_path)) == 6


@pytest.mark.parametrize(
    ("groups", "limit_file"),
    [
        ("0::/jobs/7\n", "/sys/fs/cgroup/jobs/memory.max"),
        ("5:cpu:/\n4:memory:/jobs/7\n", "/sys/fs/cgroup/memory/jobs/7/memory.limit_in_bytes"),
    ],
)
def test_the_default_limit_minds_a_containers_memory(listing, tmp_path, monkeypatch, groups, limit_file):
    files = {"/proc/self/cgroup": groups, "/sys/fs/cgroup/jobs/7/memory.max": "max"}
    files[limit_file] = f"{2 * room_for(4)}\n"
    read_text = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path, **given: files.get(str(path)) or read_text(path, **given))
    epoch(dataset_of(listing, tmp_path))
    assert len(entries(tmp_path)) == 4


def test_listing_finds_caches_and_nothing_else(listing, tmp_path):
    epoch(dataset_of(listing, tmp_path))
    (tmp_path / "pixels-vacation").mkdir()
    (found,) = list_caches(tmp_path)
    assert (found.source, found.entries) == (str(listing.parent), COUNT)
    assert found.nbytes == sum(file.stat().st_size for file in files_under(tmp_path))
    assert found.recipe[1].startswith("resize(")


def test_the_files_are_as_documented_and_hold_no_pickles(listing, tmp_path):
    """A reader written from docs/formats.md accounts for every byte."""
    source, digest = listing.parent / "1.jpg", xxhash.xxh3_64_intdigest
    served = dataset_of(listing, tmp_path, recipe(v2.Resize(100)))[1][0]
    (folder,) = tmp_path.iterdir()
    about = json.loads((folder / "about.json").read_bytes())
    assert about == {"version": 2, "source": str(listing.parent), "recipe": about["recipe"]}
    salt, place = (
        digest(json.dumps([2, about["recipe"]]).encode()),
        digest(bytes(source.parent), source.parent.stat().st_ino),
    )
    assert folder.name == f"pixels-v2-{salt >> 32:08x}{place >> 32:08x}"
    (pack,) = folder.glob("*.pack")
    log = pack.with_suffix(".log")
    assert {file for file in files_under(tmp_path) if file.stat().st_size} == {folder / "about.json", pack, log}

    key, seal = divmod(xxhash.xxh3_128_intdigest(source.read_bytes(), salt), 2**64)
    status, where = source.stat(), (seal, int(pack.stem, 16), 0, 150, 100, 3, 120, 80, 1)
    identity = digest(
        struct.pack("<2Q2q", status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) + bytes(source)
    )
    records = [
        struct.pack("<3Q8I", *keys, *where)
        for keys in [(key | 1, seal), (digest(bytes(source), salt) & ~1, identity ^ 1)]
    ]
    assert log.read_bytes() == b"".join(record + xxhash.xxh3_64_digest(record) for record in records)

    pixels, keys = served.permute(1, 2, 0).numpy().tobytes(), np.frombuffer(hashlib.shake_128().digest(32768), "<u8")
    pixels, expected = pixels + bytes(-len(pixels) % 64), b""
    for number, band in enumerate([pixels[:32768], pixels[32768:]]):
        words = (np.frombuffer(band, "<u8") ^ keys[: len(band) // 8]).tolist()
        checksum = seal + number + sum(word + word % 2**32 * (word >> 32) for word in words)
        expected += (checksum % 2**64).to_bytes(64, "little") + band
    assert pack.read_bytes() == expected


def test_explaining_starts_no_cache(tmp_path):
    listed = synthetic.write_photographs(tmp_path, 2)
    transform = v2.Compose([v2.Resize(32), v2.Lambda(lambda image: image), v2.ToImage()])
    assert "as written" in ListFileImages(listed, transform=transform, cache=tmp_path / "cache").explain()
    assert not (tmp_path / "cache").exists()


def test_an_entry_too_large_for_one_system_call(listing, tmp_path):
    steps = recipe(v2.Pad(600), v2.RandomVerticalFlip(1))  # 5 MB.
    cached, plain = (dataset_of(listing, cache, steps) for cache in (tmp_path, False))
    cached[0]
    with counting_decodes() as count:
        served = cached[0][0]
    assert count.value == 0 and torch.equal(served, plain[0][0])


def test_a_batch_of_large_files_with_small_entries_is_decoded_in_parts(listing, tmp_path, monkeypatch):
    four_files = property(lambda _: 4 * 90 * 135 * 3, lambda *_: None)
    monkeypatch.setattr(files.FilePixels, "budget", four_files, raising=False)
    cached, plain = (dataset_of(listing, cache, recipe(v2.Resize(8), v2.RandomCrop(6))) for cache in (tmp_path, False))
    cached[3]
    with mock.patch.object(files, "decode_windows", wraps=files.decode_windows) as decode:
        served = epoch(cached)
    assert served == epoch(plain) and {len(call.args[0]) for call in decode.call_args_list} == {2, 3}
    assert decodes_in_a_right_epoch(cached, plain) == 0


@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize(
    "fixed",
    [
        [v2.Resize(20)],
        [v2.Resize(20, v2.InterpolationMode.NEAREST)],
        [v2.Resize(18), v2.Pad(3, padding_mode="reflect")],
        [v2.Resize(30), v2.CenterCrop(24), v2.Grayscale(3)],
        [v2.Resize(40), v2.Resize(20, v2.InterpolationMode.BICUBIC)],
    ],
)
def test_what_finds_no_room_is_decoded_no_further_than_without_a_cache(listing, tmp_path, fixed, draft):
    steps = recipe(*fixed, v2.RandomCrop(6), v2.RandomHorizontalFlip())
    cached = dataset_of(listing, tmp_path, steps, draft=draft, cache_limit=room_for(8, 2048))
    plain = dataset_of(listing, False, steps, draft=draft)
    assert decodes_in_a_right_epoch(cached, plain) == COUNT and 0 < len(entries(tmp_path)) < COUNT

    def served_and_decoded(dataset):
        with mock.patch.object(files, "decode_windows", wraps=files.decode_windows) as decode:
            served = epoch(dataset, seed=1)
        calls = (zip(call.args[0], call.args[1].tolist()) for call in decode.call_args_list)
        return served, {(file.data, *window) for call in calls for file, window in call}

    with mock.patch("torchdata_vision.cache.store.Cache.full", True):  # It would lapse on a stalled machine.
        (served, windows), (expected, plain_windows) = map(served_and_decoded, (cached, plain))
    assert served == expected and set() < windows < plain_windows


def test_pairs_that_find_no_room_are_right(tmp_path):
    root = fake_cityscapes(tmp_path / "data")
    steps = v2.Compose([v2.Resize(24), v2.RandomCrop(10), v2.PILToTensor()])
    cached, plain = (
        CityscapesMultiScale(root, transforms=steps, **options)
        for options in ({"cache": tmp_path / "cache", "cache_limit": room_for(1, 4096)}, {})
    )
    assert all(epoch(cached, seed) == epoch(plain, seed) for seed in range(3))
    assert 0 < len(entries(tmp_path / "cache")) < 2 * len(plain)


@pytest.mark.parametrize("held", [COUNT, 8])
def test_threads_fill_and_read_it(listing, tmp_path, held):
    whole = recipe(v2.RandomResizedCrop(30))
    cached = dataset_of(listing, tmp_path, whole, threads=3, cache_limit=room_for(held, 90 * 135 * 3 + 192))
    counts = [decodes_in_a_right_epoch(cached, dataset_of(listing, False, whole), seed) for seed in range(2)]
    assert counts[0] == COUNT and COUNT - held - 3 <= counts[1] <= COUNT - held


def test_the_same_bytes_as_an_image_and_as_each_kind_of_mask_have_their_own_entries(tmp_path):
    root = fake_cityscapes(tmp_path / "data")
    mask = next(root.rglob("*labelIds.png"))
    twin = shutil.copy(mask, mask.with_name(mask.name.replace("labelIds", "labelTrainIds")))
    (tmp_path / "pairs.txt").write_text(f"{mask} {mask}\n{mask} {twin}\n")

    def samples(cache):
        dataset = CityscapesMultiScale(root, transforms=v2.PILToTensor(), list_file=tmp_path / "pairs.txt", cache=cache)
        return [np.asarray(field).tobytes() for sample in range(2) for field in dataset[sample]]

    assert samples(tmp_path) == samples(tmp_path) == samples(False) and len(set(samples(False))) == 3
