"""One cache folder for many data sets, copies, jobs and releases."""

import contextlib
import gc
import os
import pickle
import resource
import shutil
import time
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import PIL.Image
import pytest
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
from processes import FORK, PATIENCE, Child, in_child
from torchvision.transforms import v2

from torchdata_vision import ImageFiles
from torchdata_vision.cache import bands, budget, index, store, writer
from torchdata_vision.cache.listing import list_caches
from torchdata_vision.cache.marks import Mark
from torchdata_vision.cache.records import Record, Sighting

pytestmark = pytest.mark.filterwarnings("error:Can't write to the cache")
OTHER = recipe(v2.Resize((96, 64)), v2.RandomCrop(40))  # Its entries are as large as the usual ones.


@pytest.fixture
def listing(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def decodes(listing, cache, transform=None, workers=0, **options):
    """In one epoch of a new data set, which is gone afterwards."""
    cached = dataset_of(listing, cache, transform, **options)
    count = decodes_in_a_right_epoch(cached, dataset_of(listing, False, transform), workers=workers)
    alive = weakref.ref(cached)
    del cached
    if alive():
        gc.collect()
    return count


def copy_of(listing, name):
    copied = Path(shutil.copytree(listing.parent, listing.parent.with_name(name))) / listing.name
    settle(copied.parent)
    return copied


def test_a_copy_of_the_data_hits_and_is_hashed_only_once(listing, cache):
    decodes(listing, cache)
    copied = copy_of(listing, "scratch")
    shutil.rmtree(listing.parent)
    with mock.patch.object(store, "content_record", wraps=store.content_record) as hashed:
        assert [decodes(copied, cache) for _ in range(3)] == [0, 0, 0]
    assert hashed.call_count == COUNT and packed_bytes(cache) == COUNT * ENTRY_BYTES
    assert [found.entries for found in list_caches(cache)] == [COUNT, COUNT]
    shutil.rmtree(next(cache.glob("*/*.pack")).parent)
    assert [found.entries for found in list_caches(cache)] == [0]


def test_pictures_that_trade_names_keep_their_entries(listing, cache):
    decodes(listing, cache)
    for number in reversed(range(COUNT)):
        os.rename(listing.with_name(f"{number}.jpg"), listing.with_name(f"{number + 1}.jpg"))
    os.rename(listing.with_name(f"{COUNT}.jpg"), listing.with_name("0.jpg"))
    assert decodes(listing, cache) == 0


def test_nodes_with_their_own_copy_at_one_path_disturb_each_other_in_nothing(listing, cache):
    home, copies = listing.parent.with_name("node"), [listing.parent, copy_of(listing, "copy").parent]

    def visit(copy):
        home.unlink(missing_ok=True)
        home.symlink_to(copy)
        return decodes(home / listing.name, cache)

    assert list(map(visit, copies)) == [COUNT, 0]
    before = list_caches(cache)
    assert list(map(visit, copies)) == [0, 0] and list_caches(cache) == before


def test_a_cache_copied_to_another_machine_serves_that_machines_copy(listing, cache, monkeypatch):
    dataset = dataset_of(listing, cache)
    epoch(dataset)
    copied = shutil.copytree(cache, cache.with_name("elsewhere"))
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    assert decodes(copy_of(listing, "scratch"), copied) == 0


def test_a_folder_swapped_for_its_twin_is_never_served(tmp_path, cache):
    for name, level in ("current", 1), ("next", 2):
        (tmp_path / name).mkdir()
        PIL.Image.new("L", (8, 8), level).save(tmp_path / name / "a.bmp")
    settle(tmp_path / "next/a.bmp")
    twin, stat = (tmp_path / "current/a.bmp").stat(), os.stat

    def same_times(path, **options):  # As for files written within one tick of the clock.
        status = stat(path, **options)
        times = {"st_mtime_ns": twin.st_mtime_ns, "st_ctime_ns": twin.st_ctime_ns}
        return os.stat_result(status, times) if str(path).endswith(".bmp") else status

    dataset = ImageFiles([tmp_path / "current/a.bmp"], transform=v2.PILToTensor(), cache=cache)
    with mock.patch("os.stat", same_times):
        for level in 1, 2, 1:
            assert dataset[0][0].eq(level).all()
            for old, new in ("current", "aside"), ("next", "current"), ("aside", "next"):
                os.rename(tmp_path / old, tmp_path / new)


def test_a_source_swapped_while_it_is_read_is_not_remembered_as_the_first(tmp_path, cache, monkeypatch):
    link, find = tmp_path / "a.bmp", store.Cache.find
    for level in 1, 2:
        PIL.Image.new("L", (8, 8), level).save(tmp_path / f"{level}.bmp")
    settle(tmp_path / "2.bmp")

    def point_at(level):
        link.unlink(missing_ok=True)
        link.symlink_to(f"{level}.bmp")

    point_at(1)
    dataset = ImageFiles([link], transform=v2.PILToTensor(), cache=cache)
    with mock.patch.object(store.Cache, "find", lambda *arguments: (find(*arguments), point_at(2))[0]):
        assert dataset[0][0].eq(2).all()
    point_at(1)
    assert dataset[0][0].eq(1).all()


def test_new_workers_go_on_with_the_files_of_old_ones(listing, cache):
    cached = dataset_of(listing, cache)
    for start in range(0, COUNT, 4):
        in_child(epoch, cached.subset(range(start, start + 4)))
    assert len(entries(cache)) == COUNT and len(files_under(cache)) <= 5


def test_a_slow_file_system_is_seldom_listed(listing, cache, monkeypatch):
    clock, files_in = mock.Mock(return_value=1.0), store.files_in

    def slowly(path):
        clock.return_value += 0.01
        return files_in(path)

    monkeypatch.setattr(store, "time", mock.Mock(monotonic=clock))
    monkeypatch.setattr(store, "files_in", listed := mock.Mock(side_effect=slowly))
    cached = dataset_of(listing, cache)
    for sample in range(COUNT):
        cached[sample]
    assert listed.call_count <= 4 and len(entries(cache)) == COUNT


def test_a_writer_that_meets_a_rival_for_each_pack_begins_its_own(listing, cache, monkeypatch):
    dataset_of(listing, cache)[0]
    (pack,) = cache.glob("*/*.pack")
    Mark.new("write", int(pack.stem, 16), amount=1).leave(pack.parent)
    monkeypatch.setattr(writer.Writer, "_choose_pack", lambda *_: int(pack.stem, 16))  # The rival's mark comes late.
    dataset_of(listing, cache).prepare()
    assert len(entries(cache)) == COUNT


def test_many_packs_need_few_descriptors(listing, cache, monkeypatch):
    monkeypatch.setattr(writer, "PACK_BYTES", ENTRY_BYTES + 1000)
    decodes(listing, cache)
    assert len(list(cache.glob("*/*.pack"))) == COUNT

    def load():
        os.closerange(64, 4096)
        resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))
        return decodes(listing, cache)

    assert in_child(load) == 0


def test_writers_that_merge_the_index_at_once_lose_no_record(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_FEWEST_MERGED", 500)
    monkeypatch.setattr(store, "_MERGE_SECONDS", 0)
    shared, names = store.Cache(budget.Budget(tmp_path, None), "/data", ["recipe"]), list(map(str, range(6000)))

    def add(names):
        for chunk in np.reshape(names, (-1, 50)).tolist():
            shared.find(chunk, [b"identity"] * len(chunk), [0] * len(chunk))
            for name in chunk:
                seen, picture = Sighting(name, b"identity"), np.zeros((1, 1, 1), np.uint8)
                shared.keep(seen, shared.recognise(seen, name.encode()), picture, (int(name), 1), list)
            shared.publish()

    with Child(add, names[::3]) as first, Child(add, names[1::3]) as second:
        add(names[2::3])
        first.result(), second.result()
    found = pickle.loads(pickle.dumps(shared)).find(names, [b"identity"] * len(names), [0] * len(names))
    assert [record and str(record.source_height) for record in found] == names
    logged = sum(log.stat().st_size for log in tmp_path.glob("*/*.log")) // len(Record(0, 0).encode())
    assert logged < len(names) and len(files_under(tmp_path)) < 16


@pytest.mark.parametrize("other", ["recipe", "data"])
def test_a_cache_that_nobody_uses_makes_way(listing, cache, other):
    limit = room_for(COUNT)
    decodes(listing, cache, cache_limit=limit)
    second = (listing, cache, OTHER) if other == "recipe" else (write_photos(cache.with_name("more"), 1), cache)
    assert [decodes(*second, cache_limit=limit) for _ in range(2)] == [COUNT, 0]
    assert len(list_caches(cache)) == 1 and bytes_on_disk(cache) <= limit


def test_the_longest_unused_goes_first_and_none_goes_in_vain(listing, cache):
    first, second, third = (recipe(v2.Resize(size)) for size in ((64, 96), (96, 64), (48, 128)))
    for transform in first, second, first:
        decodes(listing, cache, transform)
    assert decodes(listing, cache, third, cache_limit=1000) == COUNT and len(list_caches(cache)) == 2
    decodes(listing, cache, third, cache_limit=2 * room_for(COUNT))
    assert [decodes(listing, cache, each) for each in (first, third, second)] == [0, 0, COUNT]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_cache_in_use_is_never_thinned_even_between_epochs(listing, cache, workers):
    limit = room_for(COUNT + 6)
    resting = dataset_of(listing, cache, cache_limit=limit)
    epoch(resting, workers=workers)
    assert COUNT - 6 <= [decodes(listing, cache, OTHER, cache_limit=limit) for _ in range(2)][1] < COUNT
    assert decodes_in_a_right_epoch(resting, dataset_of(listing)) == 0 and bytes_on_disk(cache) <= limit


def test_a_killed_jobs_cache_is_unused(listing, cache):
    def train(filled):
        dataset = dataset_of(listing, cache)
        epoch(dataset)
        filled.wait(PATIENCE)
        time.sleep(PATIENCE)

    with Child(train, filled := FORK.Barrier(2)):
        filled.wait(PATIENCE)
        assert [decodes(listing, cache, OTHER, cache_limit=room_for(COUNT)) for _ in range(2)] == [COUNT, COUNT]
    assert [decodes(listing, cache, OTHER, cache_limit=room_for(COUNT)) for _ in range(2)] == [COUNT, 0]


def test_another_nodes_cache_is_unused_after_an_hours_silence(listing, cache, monkeypatch):
    with mock.patch("socket.gethostname", lambda: "another"):
        dataset = dataset_of(listing, cache)
        epoch(dataset)
    now = time.time
    for minutes, expected in (59, COUNT), (61, 0):
        monkeypatch.setattr(time, "time", lambda minutes=minutes: now() + 60 * minutes)
        assert [decodes(listing, cache, OTHER, cache_limit=room_for(COUNT)) for _ in range(2)][1] == expected


def test_a_small_cache_is_not_evicted_by_a_copy_that_begins_with_misses(listing, cache):
    dataset_of(listing, cache, cache_limit=room_for(8)).subset(range(16, COUNT)).prepare()
    gc.collect()
    before, copied = entries(cache), dataset_of(copy_of(listing, "scratch"), cache, cache_limit=room_for(8))
    copied[0]
    assert entries(cache) == before and decodes_in_a_right_epoch(copied, dataset_of(listing)) == 16


def test_the_indexes_of_past_jobs_do_not_pile_up(listing, cache, monkeypatch):
    monkeypatch.setattr(budget, "_IDLE_INDEXES", 1)
    assert [decodes(copy_of(listing, f"job {job}"), cache) for job in range(5)] == [COUNT, 0, 0, 0, 0]
    assert len(list_caches(cache)) == 3


@pytest.mark.parametrize("replaced", [3, COUNT])
def test_replaced_pictures_give_up_their_room(listing, cache, replaced):
    limit, others = room_for(COUNT) + TABLES, write_photos(cache.with_name("more"), 1)
    decodes(listing, cache, cache_limit=limit)
    for number in range(replaced):
        shutil.copy(others.with_name(f"{number}.jpg"), listing.parent)
    counts = [decodes(listing, cache, cache_limit=limit) for _ in range(3)]
    assert counts[::2] == [replaced, 0] and counts[1] <= 1
    assert packed_bytes(cache) == COUNT * ENTRY_BYTES and bytes_on_disk(cache) <= limit


def test_a_cold_batch_is_announced_before_any_of_it_is_read(listing, cache):
    cached = dataset_of(listing, cache, recipe(v2.Resize(64), v2.RandomCrop(64)))
    cached.prepare()
    cached.__getitems__(range(COUNT))
    with open(next(cache.glob("*/*.pack")), "rb") as pack:
        os.fsync(pack.fileno())
        os.posix_fadvise(pack.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with contextlib.suppress(OSError, AttributeError):
            if os.preadv(pack.fileno(), [bytearray(1)], COUNT * ENTRY_BYTES - 1, os.RWF_NOWAIT):
                pytest.skip("This file system keeps its files in memory.")
    calls = mock.Mock(announce=mock.Mock(wraps=os.posix_fadvise), read=mock.Mock(wraps=bands.read))
    with mock.patch("os.posix_fadvise", calls.announce), mock.patch.object(bands, "read", calls.read):
        cached.__getitems__(range(COUNT))
    assert calls.read.called
    assert [call[0] for call in calls.mock_calls] == ["announce"] * COUNT + ["read"] * calls.read.call_count


def test_a_warm_batch_is_not_announced_even_on_condas_python(listing, cache, monkeypatch):
    cached = dataset_of(listing, cache, recipe(v2.Resize(64), v2.RandomCrop(64)))
    cached.prepare()
    with open(next(cache.glob("*/*.pack")), "rb") as pack:
        try:
            os.preadv(pack.fileno(), [bytearray(1)], 0, getattr(os, "RWF_NOWAIT", 0))
        except OSError:
            pytest.skip("This file system can't tell what is in memory.")
    monkeypatch.delattr(os, "RWF_NOWAIT", raising=False)
    for _ in range(40):  # Announcing goes on for a while after the packs are opened.
        cached.__getitems__(range(COUNT))
    with mock.patch("os.posix_fadvise") as announce, mock.patch.object(bands, "read", wraps=bands.read) as read:
        cached.__getitems__(range(COUNT))
    assert read.called and not announce.called
