"""A cache that holds little or nothing: what it costs, and what explain() says of it."""

import re
import shutil
from unittest import mock

import numpy as np
import pytest
from caching import counting_decodes, epoch, recipe, room_for, settle
from fakes import picture
from torchvision.transforms import v2

from torchdata_vision import ImageFiles
from torchdata_vision.cache import store

COUNT, ENTRY_BYTES = 120, 16 * 24 * 3 + 64
STEPS = recipe(v2.Resize(16), v2.RandomCrop(12))


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(COUNT):
        picture(rng, 32, 48).save(last := folder / f"{number:03}.jpg")
    settle(last)
    return sorted(folder.iterdir())


@pytest.fixture(autouse=True)
def no_second_try(monkeypatch):
    """A full cache is tried again after some seconds, which a stalled machine would reach."""
    monkeypatch.setattr(store, "_PAUSE_SECONDS", 1000)


def holding(count, paths, cache):
    return ImageFiles(paths, None, STEPS, cache=cache, cache_limit=room_for(count, ENTRY_BYTES))


def hashes_and_decodes(dataset, seed):
    """In an epoch, which is checked against one without a cache."""
    with mock.patch.object(store, "content_record", wraps=store.content_record) as hashed, counting_decodes() as count:
        served = epoch(dataset, seed)
    assert (served == epoch(ImageFiles(dataset.paths, None, STEPS), seed)) is True
    return hashed.call_count, count.value


def test_batches_go_past_a_cache_that_holds_a_twentieth(paths, tmp_path):
    dataset = holding(COUNT // 20, paths, tmp_path)
    assert "too little to speed up" in dataset.explain()
    hashes_and_decodes(dataset, 0)
    assert hashes_and_decodes(dataset, 1)[0] <= COUNT // 10
    assert hashes_and_decodes(holding(COUNT // 20, paths, tmp_path), 2)[0] <= COUNT // 2  # As in a new worker.


def test_a_run_of_samples_that_it_holds_is_still_served_from_it(paths, tmp_path):
    dataset = holding(6, paths, tmp_path)
    for expected in COUNT, COUNT - 6:
        with counting_decodes() as count:
            for start in range(0, COUNT, 6):
                dataset.__getitems__(range(start, start + 6))
        assert count.value == expected


def test_a_full_cache_that_holds_most_serves_them_and_a_copy_of_them(paths, tmp_path):
    dataset = holding(100, paths, tmp_path / "cache")
    assert "too little" not in dataset.explain()
    assert [hashes_and_decodes(dataset, seed)[1] for seed in range(2)] == [COUNT, COUNT - 100]
    copies = sorted(shutil.copytree(paths[0].parent, tmp_path / "copy").iterdir())
    assert hashes_and_decodes(holding(100, copies, tmp_path / "cache"), 2)[1] == COUNT - 100


def test_only_a_fused_batch_is_divided_into_hits_and_misses(paths, tmp_path):
    dataset, seen = holding(80, paths, tmp_path), []
    hashes_and_decodes(dataset, 0)
    assert hashes_and_decodes(dataset, 1) == (0, COUNT - 80)
    watched = recipe(v2.Resize(16), v2.Lambda(lambda image: seen.append(image.tobytes()) or image))
    for each in dataset.with_transform(watched), ImageFiles(paths, None, watched):
        each.__getitems__(range(COUNT))
    assert seen[:COUNT] == seen[COUNT:]


def test_an_unwritable_cache_is_explained_and_passed_by(paths, tmp_path):
    (tmp_path / "file").touch()
    dataset = ImageFiles(paths, None, STEPS, cache=tmp_path / "file/cache")
    assert "can't be written (Not a directory), so it stays at 0 files" in dataset.explain()
    with pytest.warns(UserWarning, match="Can't write to the cache"):
        hashes_and_decodes(dataset, 0)
    assert hashes_and_decodes(dataset, 1) == (0, COUNT)


def test_explain_counts_the_room_that_another_data_set_is_using(paths, tmp_path):
    first = holding(COUNT, paths, tmp_path)
    second = first.with_transform(recipe(v2.Resize((24, 16))))
    assert "can hold all" in second.explain()
    first.prepare()
    assert "can hold all" in first.explain() and re.search(r"can hold about \d%", second.explain())
