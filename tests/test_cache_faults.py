"""Damage to the cache costs time and at most a warning, never a wrong pixel."""

import contextlib
import ctypes
import fcntl
import itertools
import os
import resource
import shutil
import signal
import struct
import sys
import time
import warnings

import numpy as np
import PIL.Image
import pytest
import torch
import xxhash
from caching import (
    COUNT,
    ENTRY_BYTES,
    bytes_on_disk,
    dataset_of,
    decodes_in_a_right_epoch,
    entries,
    epoch,
    recipe,
    write_photos,
)
from processes import FORK, PATIENCE, Child, in_child, mount_tmpfs
from torchvision.transforms import v2

from torchdata_vision import ImageFiles
from torchdata_vision.cache import folder as cache_folder

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="The faults are caused by Linux's means."),
    pytest.mark.filterwarnings("error:Can't write to the cache"),
]
WHOLE = recipe(v2.Resize((64, 96)))  # Reads every row, so that it meets any damage.


@pytest.fixture
def listing(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def filled(listing, cache):
    """A data set whose cache is full, and its twin without one."""
    cached = dataset_of(listing, cache, WHOLE)
    epoch(cached)
    return cached, dataset_of(listing, False, WHOLE)


def overwrite(file, offset, data):
    with open(file, "r+b") as opened:
        opened.seek(offset)
        opened.write(data)


def flip_a_bit(file, offset):
    overwrite(file, offset, bytes([file.read_bytes()[offset] ^ 4]))


def swap_two_bands(file):
    """With their checksums, so that each is sound in itself."""
    data, band = file.read_bytes(), 16 * 96 * 3
    overwrite(file, 64, data[72:80] + data[64:72])
    overwrite(file, 96, data[96 + band : 96 + 2 * band] + data[96 : 96 + band])


DAMAGE = {
    "emptied": lambda file, other: os.truncate(file, 0),
    "cut in the header": lambda file, other: os.truncate(file, 30),
    "cut in the checksums": lambda file, other: os.truncate(file, 70),
    "one byte short": lambda file, other: os.truncate(file, file.stat().st_size - 1),
    "a wrong height": lambda file, other: flip_a_bit(file, 32),
    "a wrong checksum": lambda file, other: flip_a_bit(file, 80),
    "a wrong last pixel": lambda file, other: flip_a_bit(file, file.stat().st_size - 1),
    "a page of zeros": lambda file, other: overwrite(file, 4096, bytes(4096)),
    "bands swapped": lambda file, other: swap_two_bands(file),
    "another entry": lambda file, other: file.write_bytes(other),
    "another entry's pixels and checksums": lambda file, other: overwrite(file, 64, other[64:]),
    "deleted": lambda file, other: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_decoded_and_mended(filled, cache, damage):
    *victims, other = entries(cache)[:4]
    for file in victims:
        DAMAGE[damage](file, other.read_bytes())
    assert [decodes_in_a_right_epoch(*filled) for _ in range(2)] == [3, 0]


def test_every_byte_of_an_entry_is_checked(listing, cache):
    dataset = dataset_of(listing, cache, recipe(v2.Resize((17, 2))))
    expected = dataset[0][0]
    (file,) = entries(cache)
    sound = file.read_bytes()
    for offset in range(len(sound)):
        flip_a_bit(file, offset)
        assert torch.equal(dataset[0][0], expected) and file.read_bytes() == sound


@pytest.mark.parametrize("damage", ["emptied", "a page of zeros", "another entry", "deleted"])
def test_damage_between_reading_a_batchs_headers_and_its_pixels(filled, listing, cache, damage):
    files, calls = entries(cache), itertools.count()
    other = files[0].read_bytes()

    def strike(image):  # Runs on a batch's first sample before the second one's pixels are read.
        if next(calls) == 0:
            for file in files[1:]:
                DAMAGE[damage](file, other)
        return image

    struck = dataset_of(listing, cache, recipe(v2.Resize((64, 96)), v2.Lambda(strike)))
    assert decodes_in_a_right_epoch(struck, filled[1]) >= COUNT - 2


def test_files_damaged_and_deleted_while_workers_read_them(listing, cache):
    cached, plain = dataset_of(listing, cache), dataset_of(listing)
    repeated = np.tile(np.arange(COUNT), 10)
    strikes = FORK.Value("q", lock=False)

    def vandal():
        rng = np.random.default_rng(0)
        while True:
            time.sleep(0.001)
            with contextlib.suppress(OSError, ValueError, IndexError):
                files = entries(cache)
                file, other = rng.choice(files, 2)
                DAMAGE[rng.choice(list(DAMAGE))](file, other.read_bytes())
                strikes.value += 1
                if strikes.value % 40 == 0:
                    shutil.rmtree(cache)

    expected, deadline = epoch(plain.subset(repeated), workers=2), time.monotonic() + PATIENCE
    with Child(vandal), warnings.catch_warnings(action="ignore"):
        while strikes.value < 100:
            assert (epoch(cached.subset(repeated), workers=2) == expected) is True
            assert time.monotonic() < deadline


def test_a_deleted_cache_fills_again(filled, cache):
    shutil.rmtree(cache)
    assert [decodes_in_a_right_epoch(*filled) for _ in range(2)] == [COUNT, 0]


@pytest.mark.parametrize("damage", ["emptied", "a wrong last pixel", "deleted"])
def test_a_damaged_count_of_usage_is_counted_again(listing, cache, damage):
    epoch(dataset_of(listing, cache, cache_limit=5 * ENTRY_BYTES))
    for file in *cache.glob("*/usage"), *cache.glob("*/about.json"):
        DAMAGE[damage](file, b"")
    assert decodes_in_a_right_epoch(dataset_of(listing, cache, cache_limit=8 * ENTRY_BYTES), dataset_of(listing)) == 19
    assert len(entries(cache)) == 8 and cache_folder.list_caches(cache)[0].source == str(listing.parent)


def test_room_that_deleted_entries_left_in_a_full_cache_is_found_again(listing, cache, monkeypatch):
    epoch(dataset_of(listing, cache, cache_limit=8 * ENTRY_BYTES))
    for file in entries(cache)[:5]:
        file.unlink()
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 601)
    epoch(dataset_of(listing, cache, cache_limit=8 * ENTRY_BYTES))
    assert len(entries(cache)) == 8


def test_writers_killed_at_random_moments(listing, cache):
    """Entries of 2 MB, so that writing takes much of the time."""
    large, limit, rng = recipe(v2.Pad(360), v2.RandomResizedCrop(16, (0.9, 1))), 9_000_000, np.random.default_rng(0)

    def anew(cache):
        return dataset_of(listing, cache, large, cache_limit=limit).subset(range(6))

    def write(started):
        anew(False)[0]  # A forked child is slow at first.
        started.send(None)
        while True:
            epoch(anew(cache))
            for file in entries(cache):
                overwrite(file, 0, b"stale")

    expected = epoch(anew(False))
    for _ in range(12):
        started, sender = FORK.Pipe(duplex=False)
        with started, sender, Child(write, sender):
            assert started.poll(PATIENCE)
            time.sleep(rng.uniform(0, 0.03))
        assert bytes_on_disk(cache) <= limit
        assert (epoch(anew(cache)) == expected) is True
        assert 0 < bytes_on_disk(cache) <= limit
        if rng.random() < 0.5:
            shutil.rmtree(cache)


@pytest.mark.parametrize("step", ["pwrite", "ftruncate", "pixels"])
def test_a_writer_killed_at_each_step_of_writing(listing, cache, step):
    limit = 5 * ENTRY_BYTES
    cached = dataset_of(listing, cache, cache_limit=limit)

    def write():
        if step == "pixels":  # Leaves the pixels half written.
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it, but it can end a process.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        real = getattr(os, "ftruncate" if step == "pixels" else step)

        def then_die(*arguments):
            real(*arguments)
            if step != "pixels":
                signal.raise_signal(signal.SIGKILL)
            resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

        setattr(os, real.__name__, then_die)
        cached[0]

    with Child(write) as child:
        child.process.join(PATIENCE)
        assert child.process.exitcode < 0
    assert decodes_in_a_right_epoch(cached, dataset_of(listing)) == COUNT
    held = len(entries(cache))
    assert held >= 4 and bytes_on_disk(cache) <= limit
    assert decodes_in_a_right_epoch(cached, dataset_of(listing)) == COUNT - held


def test_a_suspended_writer_does_not_stop_the_others(listing, cache, monkeypatch):
    monkeypatch.setattr(cache_folder, "_LOCK_SECONDS", 0.05)
    dataset_of(listing, cache)[0]
    with open(next(cache.glob("*/usage"))) as usage:
        fcntl.flock(usage, fcntl.LOCK_EX)
        assert in_child(decodes_in_a_right_epoch, dataset_of(listing, cache), dataset_of(listing)) == COUNT - 1


def fill_the_disk(listing, cache):
    mount_tmpfs(cache, "size=100k")
    return "No space left"


def run_out_of_inodes(listing, cache):
    mount_tmpfs(cache, "nr_inodes=10")
    return "No space left"


def limit_file_size(listing, cache):
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    return "File too large"


def make_read_only(listing, cache):
    mount_tmpfs(cache, "size=1m")
    dataset_of(listing, cache).subset(range(4)).prepare()
    assert ctypes.CDLL(None).mount(None, bytes(cache), None, ctypes.c_ulong(32 | 1), None) == 0  # Remount, read-only.
    return "Read-only"


def put_a_file_in_the_way(listing, cache):
    cache.rmdir()
    cache.touch()
    return "Not a directory"


@pytest.mark.parametrize(
    "hinder", [fill_the_disk, run_out_of_inodes, limit_file_size, make_read_only, put_a_file_in_the_way]
)
def test_a_disk_that_takes_no_more_costs_one_warning(listing, cache, hinder):
    def load():
        reason, cached = hinder(listing, cache), dataset_of(listing, cache, cache_limit="1GB")
        with pytest.warns(UserWarning, match=f"Can't write to the cache {cache}.*{reason}.*cache=") as caught:
            counts = [decodes_in_a_right_epoch(cached, dataset_of(listing), seed) for seed in range(3)]
        assert len(caught) == 1
        return counts[-1]

    cache.mkdir()
    decodes = in_child(load)
    assert decodes == COUNT if hinder in (limit_file_size, put_a_file_in_the_way) else COUNT - 5 < decodes < COUNT


@pytest.mark.parametrize("held", [COUNT, 9])
def test_four_processes_fill_one_cache_within_its_limit(listing, cache, held, monkeypatch):
    monkeypatch.setattr(cache_folder, "_LOCK_SECONDS", PATIENCE)  # A busy machine is no suspended writer.
    plain, together = dataset_of(listing), FORK.Barrier(4)

    def fill(seed):
        expected = epoch(plain, seed)
        for _ in range(3):
            cached = dataset_of(listing, cache, cache_limit=held * ENTRY_BYTES)
            together.wait(PATIENCE)
            assert (epoch(cached, seed) == expected) is True
            if together.wait(PATIENCE) == 0:
                assert len(entries(cache)) == held and bytes_on_disk(cache) == held * ENTRY_BYTES
                assert decodes_in_a_right_epoch(cached, plain) == COUNT - held
                shutil.rmtree(cache)

    with contextlib.ExitStack() as stack:
        for child in [stack.enter_context(Child(fill, seed)) for seed in (0, 0, 1, 2)]:
            child.result()


def test_an_entry_of_another_version_is_not_read_even_if_sound(filled, cache):
    for file in entries(cache):
        data, salt = bytearray(file.read_bytes()), int(file.name[-16:], 16)
        assert data[56:64] == struct.pack("<Q", xxhash.xxh3_64_intdigest(data[:56], salt))
        data[4:8], data[96:], band = struct.pack("<I", 2), bytes(len(data) - 96), 16 * 96 * 3
        seal = xxhash.xxh3_64_intdigest(data[:56], salt)
        sums = [xxhash.xxh3_64_intdigest(bytes(band), seal ^ number * band) for number in range(4)]
        data[56:96] = struct.pack("<5Q", seal, *sums)
        file.write_bytes(data)
    assert [decodes_in_a_right_epoch(*filled) for _ in range(2)] == [COUNT, 0]


def test_another_versions_folder_is_left_alone_but_listed(filled, cache):
    (folder,) = cache.iterdir()
    newer = folder.rename(cache / folder.name.replace("-v1-", "-v2-"))
    (newer / "about.json").write_text("[]")
    before = {file: file.read_bytes() for file in newer.glob("??/*")}
    assert decodes_in_a_right_epoch(*filled) == COUNT
    assert before == {file: file.read_bytes() for file in newer.glob("??/*")}
    assert [found.path for found in cache_folder.list_caches(cache)] == [folder, newer]


def wait_for_the_file_clock(path):
    """File times move in ticks of some milliseconds."""
    probe = path.with_name("probe")
    while probe.touch() or probe.stat().st_ctime_ns <= path.stat().st_ctime_ns:
        time.sleep(0.001)


@pytest.mark.parametrize("how", ["in place", "renamed over", "other shape"])
def test_a_replaced_source_is_never_served_even_with_its_size_and_date(tmp_path, cache, how):
    path, new = tmp_path / "a.bmp", tmp_path / "new.bmp"
    PIL.Image.new("RGB", (8, 4), (1, 1, 1)).save(path)
    dataset, old = ImageFiles([path], transform=v2.PILToTensor(), cache=cache), path.stat()
    assert dataset[0][0].eq(1).all() and entries(cache)
    wait_for_the_file_clock(path)
    size = (4, 8) if how == "other shape" else (8, 4)
    PIL.Image.new("RGB", size, (2, 2, 2)).save(new)
    new.replace(path) if how == "renamed over" else path.write_bytes(new.read_bytes())
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert path.stat().st_size == old.st_size
    for _ in range(2):
        assert torch.equal(dataset[0][0], torch.full((3, *size[::-1]), 2, dtype=torch.uint8))


def test_a_deleted_source_raises_although_it_is_cached(filled, listing):
    (listing.parent / "3.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"line 4.*3\.jpg"):
        filled[0][3]


def test_a_reordered_list_reuses_each_entry_for_its_own_image(filled, listing, cache):
    listing.write_text("".join(reversed(listing.read_text().splitlines(keepends=True))))
    assert decodes_in_a_right_epoch(dataset_of(listing, cache, WHOLE), dataset_of(listing, False, WHOLE)) == 0


def test_changed_steps_and_options_never_meet_each_others_entries(listing, cache):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.open(listing.parent / "0.jpg").copy().save(listing.parent / "0.jpg", exif=exif)
    size, crop = (30, 20), v2.RandomCrop(16)
    starts = [
        [v2.Resize(size)],
        [v2.Resize((30, 21))],
        *([v2.Resize(size, mode)] for mode in (0, 3, v2.InterpolationMode.NEAREST_EXACT)),
        *([v2.PILToTensor(), v2.Resize(size, mode), v2.ToPILImage()] for mode in (0, 2)),
        [v2.PILToTensor(), v2.Resize(size, antialias=False), v2.ToPILImage()],
        *([v2.Resize(size), v2.Pad(4, fill)] for fill in (0, 9, (9, 0, 0))),
        *([v2.Resize(size), v2.Pad(4, padding_mode=mode)] for mode in ("edge", "reflect", "symmetric")),
        [v2.Pad(4), v2.Resize(size)],
        [v2.Resize(20)],
        [v2.Resize(20, max_size=28)],
        [v2.Grayscale(1), v2.Resize(size)],
        [v2.Grayscale(3), v2.Resize(size)],
        [v2.PILToTensor(), v2.Grayscale(3), v2.ToPILImage(), v2.Resize(size)],
    ]
    options = [{"image_mode": "L"}, {"exif": False}, {"draft": True}]
    for start, given in [*((start, {}) for start in starts), *(([v2.Resize(20)], each) for each in options)]:
        cached, plain = (dataset_of(listing, each, recipe(*start, crop), **given) for each in (cache, False))
        decodes_in_a_right_epoch(cached.subset(range(6)), plain.subset(range(6)))
        assert decodes_in_a_right_epoch(cached.subset(range(6)), plain.subset(range(6))) == 0


def test_a_step_edited_in_place_takes_effect(listing, cache):
    transform = recipe()
    cached, plain = dataset_of(listing, cache, transform), dataset_of(listing, False, transform)
    for size, decodes in (64, COUNT), (48, COUNT), (64, 0):
        transform.transforms[0].size = [size]
        assert decodes_in_a_right_epoch(cached, plain) == decodes


@pytest.mark.parametrize("workers", [0, 2])
def test_a_cache_three_times_too_small_serves_its_third(listing, cache, workers):
    cached, plain = dataset_of(listing, cache, cache_limit=COUNT // 3 * ENTRY_BYTES), dataset_of(listing)
    assert [decodes_in_a_right_epoch(cached, plain, seed, workers) for seed in range(3)] == [COUNT, 16, 16]


def test_a_full_cache_renews_its_stale_entries(listing, cache):
    cached, plain = dataset_of(listing, cache, cache_limit=COUNT // 3 * ENTRY_BYTES), dataset_of(listing)
    epoch(cached)
    for photo in listing.parent.glob("*.jpg"):
        os.utime(photo, (0, 0))
    assert [decodes_in_a_right_epoch(cached, plain, seed) for seed in (1, 2)] == [COUNT, 16]
