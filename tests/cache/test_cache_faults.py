"""Damage to the cache costs time and at most a warning, never a wrong pixel."""

import contextlib
import copy
import ctypes
import errno
import os
import resource
import shutil
import signal
import sys
import time
import warnings
from unittest import mock

import numpy as np
import PIL.Image
import psutil
import pytest
import torch
from caching import (
    COUNT,
    ENTRY_BYTES,
    TABLES,
    bytes_on_disk,
    dataset_of,
    decodes_in_a_right_epoch,
    entries,
    epoch,
    files_under,
    packed_bytes,
    recipe,
    room_for,
    settle,
    write_photos,
)
from processes import FORK, PATIENCE, Child, in_child, mount_tmpfs, results_of, wait_until
from torchvision.transforms import v2

from torchdata_vision import ImageFiles
from torchdata_vision.cache import index, store, writer
from torchdata_vision.cache.listing import list_caches
from torchdata_vision.cache.marks import Mark

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="The faults are caused by Linux's means."),
    pytest.mark.filterwarnings("error:Can't write to the cache"),
]
WHOLE = recipe(v2.Resize((128, 192)))  # Three bands, all of which are read.
STRIDE = 64 + 32768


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


def swap_two_bands(entry):
    """With their checksums, so that each is sound in itself."""
    data = entry.read()
    overwrite(entry.pack, entry.offset, data[STRIDE : 2 * STRIDE] + data[:STRIDE])


DAMAGE = {
    "zeroed": lambda entry, other: overwrite(entry.pack, entry.offset, bytes(entry.size)),
    "a wrong checksum": lambda entry, other: flip_a_bit(entry.pack, entry.offset + 3),
    "a wrong last pixel": lambda entry, other: flip_a_bit(entry.pack, entry.offset + entry.size - 1),
    "a page of zeros": lambda entry, other: overwrite(entry.pack, entry.offset + 4096, bytes(4096)),
    "bands swapped": lambda entry, other: swap_two_bands(entry),
    "another entry": lambda entry, other: overwrite(entry.pack, entry.offset, other),
    "cut off": lambda entry, other: os.truncate(entry.pack, entry.offset),
    "cut in a checksum": lambda entry, other: os.truncate(entry.pack, entry.offset + 4),
    "one byte short": lambda entry, other: os.truncate(entry.pack, entry.offset + entry.size - 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_decoded_and_mended(filled, listing, cache, damage):
    other, *victims = entries(cache)[-4:]
    for entry in reversed(victims):
        DAMAGE[damage](entry, other.read())
    assert [decodes_in_a_right_epoch(*filled) for _ in range(2)] == [3, 0]
    assert decodes_in_a_right_epoch(dataset_of(listing, cache, WHOLE), filled[1]) == 0


def test_a_full_cache_mends_itself_too(listing, cache):
    cached, plain = dataset_of(listing, cache, cache_limit=room_for(COUNT) + TABLES), dataset_of(listing)
    epoch(cached)
    for entry in entries(cache)[:4]:
        DAMAGE["zeroed"](entry, b"")
    assert [decodes_in_a_right_epoch(cached, plain) for _ in range(4)][::3] == [4, 0]
    assert bytes_on_disk(cache) <= room_for(COUNT) + TABLES


@pytest.mark.parametrize("merged", [False, True])
def test_no_byte_of_any_file_can_change_a_pixel(listing, cache, monkeypatch, merged):
    monkeypatch.setattr(index, "_FEWEST_MERGED", 0 if merged else 100)
    steps = recipe(v2.Resize((4, 2)))
    expected = dataset_of(listing, cache, steps)[0][0]
    for sample in range(1 + merged):  # The second one's miss merges the first one's records.
        dataset_of(listing, cache, steps)[sample]
    sound = {file: file.read_bytes() for file in files_under(cache) if file.suffix in (".pack", ".log", ".table")}
    assert len(sound) == 2 + 2 * merged
    opened = dataset_of(listing, cache, steps).subset([0])
    for file, offset in [(each, at) for each in sound for at in range(0, len(sound[each]), 5)]:
        for each in files_under(cache):
            each.unlink()
        for each, data in sound.items():
            each.write_bytes(data)
        flip_a_bit(file, offset)
        assert torch.equal(copy.deepcopy(opened)[0][0], expected)


@pytest.mark.parametrize("suffix", ["pack", "log", "table", "json"])
@pytest.mark.parametrize("damage", ["halved", "noise", "deleted"])
def test_a_ruined_file_is_made_again(listing, cache, monkeypatch, suffix, damage):
    monkeypatch.setattr(index, "_FEWEST_MERGED", 30)
    epoch(dataset_of(listing, cache))
    files = list(cache.glob(f"*/*.{suffix}"))
    assert files
    for file in files:
        data = file.read_bytes()
        ruined = {"halved": data[: len(data) // 2 + 1], "noise": np.random.default_rng(0).bytes(len(data))}
        file.write_bytes(ruined[damage]) if damage in ruined else file.unlink()
    counts = [decodes_in_a_right_epoch(dataset_of(listing, cache), dataset_of(listing)) for _ in range(2)]
    assert counts[1] == 0 and (counts[0] > 0) == (suffix != "json")
    dataset_of(write_photos(listing.parent, 1), cache)[0]
    assert list_caches(cache)[0].source == str(listing.parent)


@pytest.mark.parametrize("damage", ["a page of zeros", "another entry", "cut off"])
def test_damage_between_finding_a_batchs_entries_and_reading_them(filled, cache, monkeypatch, damage):
    found, find = entries(cache), store.Cache.find

    def find_and_strike(*arguments):
        records = find(*arguments)
        while len(found) > 1:
            DAMAGE[damage](found.pop(), found[0].read())
        return records

    monkeypatch.setattr(store.Cache, "find", find_and_strike)
    assert decodes_in_a_right_epoch(*filled) == COUNT - 1


def test_files_damaged_and_deleted_while_workers_read_them(listing, cache):
    cached, plain = dataset_of(listing, cache), dataset_of(listing)
    repeated = np.tile(np.arange(COUNT), 10)
    strikes = FORK.Value("q", lock=False)

    def vandal():
        rng = np.random.default_rng(0)
        while True:
            time.sleep(0.001)
            with contextlib.suppress(OSError, ValueError, IndexError):
                found = entries(cache)
                entry, other = (found[place] for place in rng.integers(len(found), size=2))
                DAMAGE[rng.choice(list(DAMAGE))](entry, other.read())
                if rng.random() < 0.2:
                    rng.choice(files_under(cache)).unlink()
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


def test_room_that_a_deleted_pack_left_in_a_full_cache_is_found_again(listing, cache, monkeypatch):
    monkeypatch.setattr(store, "_PAUSE_SECONDS", 0)
    cached = dataset_of(listing, cache, cache_limit=room_for(8))
    epoch(cached)
    next(cache.glob("*/*.pack")).unlink()
    epoch(cached)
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
            for entry in entries(cache):  # So that it also sweeps and merges.
                overwrite(entry.pack, entry.offset + STRIDE * 30, b"stale")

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


def test_a_writer_killed_at_each_step_of_writing_merging_and_sweeping(listing, cache, monkeypatch):
    monkeypatch.setattr(index, "_FEWEST_MERGED", 4)
    limit, first = room_for(4) + TABLES, np.arange(4)
    plain = dataset_of(listing).subset(first)

    def write(fatal):
        steps = iter(range(fatal))

        def step():
            if next(steps, None) is None:
                signal.raise_signal(signal.SIGKILL)

        def torn_write(fd, data, write=os.write):
            written = write(fd, data[: len(data) // 2 + 1]) if len(data) > 1000 else write(fd, data)
            step()
            return written

        cached = dataset_of(listing, cache, cache_limit=limit).subset(first)
        with mock.patch("os.write", torn_write):
            sys.addaudithook(lambda event, _: event in ("os.rename", "os.remove", "os.truncate") and step())
            cached.__getitems__(first)
            DAMAGE["zeroed"](entries(cache)[1], b"")
            cached.__getitems__(first)

    for fatal in range(0, 1000, 3):
        shutil.rmtree(cache, ignore_errors=True)
        with Child(write, fatal) as child:
            child.process.join(PATIENCE)
        assert bytes_on_disk(cache) <= limit
        cached = dataset_of(listing, cache, cache_limit=limit).subset(first)
        counts = [decodes_in_a_right_epoch(cached, plain) for _ in range(3)]
        assert counts[-1] == 0 and bytes_on_disk(cache) <= limit, fatal
        if child.process.exitcode == 0:
            break
    assert 20 < fatal < 200


def test_a_suspended_writer_does_not_stop_the_others(listing, cache):
    def write_and_stop(cached):
        with mock.patch("os.write", lambda *_: signal.raise_signal(signal.SIGSTOP)):
            cached[0]

    with Child(write_and_stop, dataset_of(listing, cache)) as child:
        wait_until(lambda: psutil.Process(child.process.pid).status() == psutil.STATUS_STOPPED)
        cached = dataset_of(listing, cache)
        assert [decodes_in_a_right_epoch(cached, dataset_of(listing)) for _ in range(2)] == [COUNT, 0]


def fill_the_disk(listing, cache):
    mount_tmpfs(cache, "size=120k")
    return "No space left"


def run_out_of_inodes(listing, cache):
    mount_tmpfs(cache, "nr_inodes=4")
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
    assert COUNT - 5 < decodes < COUNT if hinder in (fill_the_disk, make_read_only) else decodes == COUNT


def test_filling_leaves_room_on_the_disk(listing, cache):
    def load():
        fill_the_disk(listing, cache)
        with pytest.warns(UserWarning, match="kept for your own files"):
            epoch(dataset_of(listing, cache, cache_limit="1GB"))
        (cache / "checkpoint").write_bytes(bytes(30_000))

    cache.mkdir()
    in_child(load)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_quota_ends_filling_with_one_warning_and_some_room_is_given_back(listing, cache, monkeypatch, workers):
    quota, append, warned = 16 * ENTRY_BYTES, writer.append, FORK.Value("q")

    def within_quota(file, data):
        if packed_bytes(cache) + len(data) > quota:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        return append(file, data)

    def count(message, **_):
        with warned.get_lock():
            warned.value += "quota exceeded" in message

    monkeypatch.setattr(writer, "append", within_quota)
    monkeypatch.setattr(store, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(warnings, "warn", lambda message, *_, **__: count(str(message)))
    cached = dataset_of(listing, cache)
    decodes = [decodes_in_a_right_epoch(cached, dataset_of(listing), seed, workers) for seed in range(3)]
    assert warned.value == 1 and decodes[-1] < COUNT and packed_bytes(cache) < 0.85 * quota


@pytest.mark.parametrize("held", [COUNT, 9])
def test_four_processes_fill_one_cache_within_its_limit_with_no_locks(listing, cache, held, monkeypatch):
    for name in "fcntl.flock", "fcntl.lockf":
        monkeypatch.setattr(name, mock.Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented")))
    plain, together, limit = dataset_of(listing), FORK.Barrier(4), room_for(held) + 6 * 4096

    def fill(seed):
        expected = epoch(plain, seed)
        for _ in range(3):
            cached = dataset_of(listing, cache, cache_limit=limit)
            together.wait(PATIENCE)
            assert (epoch(cached, seed) == expected) is True
            del cached  # Or the room that it has claimed stays its own for some minutes.
            if together.wait(PATIENCE) == 0:
                assert entries(cache) and bytes_on_disk(cache) <= limit
                for _ in range(5):  # Entries that two of them wrote at once are swept out.
                    cached = dataset_of(listing, cache, cache_limit=limit)
                    decodes = decodes_in_a_right_epoch(cached, plain)
                assert decodes <= COUNT - held + 1 and bytes_on_disk(cache) <= limit
                shutil.rmtree(cache)

    with contextlib.ExitStack() as stack:
        results_of([stack.enter_context(Child(fill, seed)) for seed in (0, 0, 1, 2)])


def test_a_claim_counts_what_a_rival_wrote_while_it_was_worked_out(listing, cache):
    limit, take = room_for(3), writer.Writer.take
    dataset_of(listing, cache, cache_limit=limit)[0]

    def after_a_rival(*arguments):
        with mock.patch.object(writer.Writer, "take", take):
            epoch(dataset_of(listing, cache, cache_limit=limit).subset([1, 2]))
        take(*arguments)

    with mock.patch.object(writer.Writer, "take", after_a_rival):
        dataset_of(listing, cache, cache_limit=limit)[3]
    assert len(entries(cache)) == 3 and bytes_on_disk(cache) <= limit


def test_dead_entries_in_a_pack_that_was_busy_are_swept_later(listing, cache):
    limit, plain = room_for(8), dataset_of(listing)
    epoch(dataset_of(listing, cache).subset(range(4)))
    (pack,) = cache.rglob("*.pack")
    pack.write_bytes(pack.read_bytes() * 2)  # As when another writer's records have won.
    (busy := Mark.new("write", int(pack.stem, 16))).leave(pack.parent)
    settle(pack)
    dataset_of(listing, cache, cache_limit=limit)[4]
    assert len(entries(cache)) == 4 and (pack.parent / "swept").exists()
    busy.remove(pack.parent)
    decodes = [decodes_in_a_right_epoch(dataset_of(listing, cache, cache_limit=limit), plain) for _ in range(2)]
    assert decodes[-1] <= COUNT - 7


def test_a_later_versions_folder_is_counted_and_listed_but_left_alone(listing, cache):
    epoch(dataset_of(listing, cache))
    (folder,) = cache.iterdir()
    newer = folder.rename(cache / folder.name.replace("-v2-", "-v3-"))
    (newer / "about.json").write_text("[]")
    before = {file: file.read_bytes() for file in newer.iterdir()}
    assert decodes_in_a_right_epoch(dataset_of(listing, cache, cache_limit=room_for(30)), dataset_of(listing)) == COUNT
    assert before == {file: file.read_bytes() for file in newer.iterdir()} and bytes_on_disk(cache) <= room_for(30)
    assert [found.path for found in list_caches(cache)] == [folder, newer]


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("how", ["in place", "renamed over", "other shape"])
def test_a_replaced_source_is_never_served_even_with_its_size_and_date(tmp_path, cache, how, at_once):
    path, new = tmp_path / "a.bmp", tmp_path / "new.bmp"
    PIL.Image.new("RGB", (8, 4), (1, 1, 1)).save(path)
    if not at_once:
        settle(path)
    dataset, old = ImageFiles([path], transform=v2.PILToTensor(), cache=cache), path.stat()
    assert dataset[0][0].eq(1).all() and entries(cache)
    size = (4, 8) if how == "other shape" else (8, 4)
    PIL.Image.new("RGB", size, (2, 2, 2)).save(new)
    new.replace(path) if how == "renamed over" else path.write_bytes(new.read_bytes())
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert path.stat().st_size == old.st_size
    for _ in range(2):
        assert torch.equal(dataset[0][0], torch.full((3, *size[::-1]), 2, dtype=torch.uint8))


@pytest.mark.parametrize("built", [0, 1_700_000_000 * 10**9])
def test_a_disk_images_files_are_hashed(tmp_path, cache, built, monkeypatch):
    """Two reproducible builds of a disk image give twins the same inode and size, and the same time."""
    monkeypatch.setattr("torchdata_vision.sources.files._read_only", {})
    flags, statvfs = os.ST_RDONLY * bool(built), os.statvfs
    read_only = lambda path: mock.Mock(f_flag=flags) if str(path).endswith(".bmp") else statvfs(path)  # noqa: E731
    monkeypatch.setattr(os, "statvfs", read_only)
    path, stat = tmp_path / "a.bmp", os.stat

    def timeless(path, **options):
        status = stat(path, **options)
        return (
            os.stat_result(status, {"st_mtime_ns": built, "st_ctime_ns": built})
            if str(path).endswith(".bmp")
            else status
        )

    with mock.patch("os.stat", timeless):
        for level in 1, 2, 1:
            PIL.Image.new("L", (8, 8), level).save(path)
            assert ImageFiles([path], transform=v2.PILToTensor(), cache=cache)[0][0].eq(level).all()
    assert len(entries(cache)) == 2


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
    cached, plain = dataset_of(listing, cache, cache_limit=room_for(8) + 4096 * workers), dataset_of(listing)
    first, second, third = (decodes_in_a_right_epoch(cached, plain, seed, workers) for seed in range(3))
    assert first == COUNT and 16 <= third <= second <= 16 + workers  # Both may leave the last room to the other.


def test_touched_sources_keep_their_entries_in_a_full_cache(listing, cache):
    cached, plain = dataset_of(listing, cache, cache_limit=room_for(8)), dataset_of(listing)
    epoch(cached)
    for photo in listing.parent.glob("*.jpg"):
        os.utime(photo, (0, 0))
    assert [decodes_in_a_right_epoch(cached, plain, seed) for seed in (1, 2)] == [16, 16]
