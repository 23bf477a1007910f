"""A loader that reads ahead serves the batches of one that doesn't."""

import gc
import itertools
import multiprocessing
import threading
import time

import pytest
import torch
from fakes import fake_photos
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import ListFileImages, make_loader
from torchdata_vision.pipeline.pipeline import Pipeline

STEPS = v2.RandomResizedCrop(16), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
AHEAD = [{"num_workers": 0}, {"num_workers": 0, "device": "cpu"}, {"num_workers": 1, "device": "cpu"}]
AHEAD += [{"num_workers": 2, "device": "cpu", "persistent_workers": True}]


@pytest.fixture
def photos(tmp_path):
    def make(*steps, **options):
        return ListFileImages(listing, transform=v2.Compose([*STEPS, *steps]), **options)

    listing = fake_photos(tmp_path) / "list.txt"
    return make


def run(loader):
    """A peek, a pass that is cut short and resumed, a whole one, and one whose epoch is chosen late."""
    torch.manual_seed(0)
    seen = [next(iter(loader)), *itertools.islice(loader, 2)]
    loader.sampler.set_epoch(1, start=4)
    seen += [(batch, torch.rand(1)) for _ in range(2) for batch in loader]
    late = iter(loader)
    loader.sampler.set_epoch(9)
    return [*seen, *late, loader.sampler.epoch]


@pytest.mark.parametrize("options", AHEAD, ids=str)
def test_epochs_resuming_and_the_loops_own_draws_are_as_without_it(photos, options):
    plain = make_loader(photos(), 2, seed=0, num_workers=0)
    assert type(plain) is DataLoader
    torch.testing.assert_close(run(make_loader(photos(threads=2), 2, seed=0, **options)), run(plain), atol=0, rtol=0)


@pytest.fixture
def makers(monkeypatch):
    """For each batch, whether the main thread made it."""
    seen, fetch = [], Pipeline.fetch

    def watched(*arguments):
        seen.append(threading.current_thread() is threading.main_thread())
        return fetch(*arguments)

    monkeypatch.setattr(Pipeline, "fetch", watched)
    return seen


def test_with_threads_the_next_batch_is_made_in_the_background(photos, makers):
    assert len(list(make_loader(photos(threads=2), 3, num_workers=0))) == 3
    assert makers == [True, False, False]


def test_what_may_use_the_global_generators_stays_in_the_main_thread(photos, makers):
    list(make_loader(photos(lambda image: image + torch.rand(1), threads=2), 3, num_workers=0))
    list(make_loader(photos(threads=2, target_transform=float), 3, num_workers=0))
    list(make_loader(photos(threads=2), 3, num_workers=0, collate_fn=list))
    list(make_loader(photos(threads=2), 3, num_workers=0, sampler=range(9)))
    assert makers == [True] * 12


@pytest.mark.parametrize("taken", [1, 4, 5, 6])
def test_workers_end_with_their_loop(photos, taken):
    before = set(multiprocessing.active_children())
    gc.disable()
    try:
        list(itertools.islice(make_loader(photos(), 2, num_workers=1, device="cpu"), taken))
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()


def test_threads_take_over_the_reading_of_slow_files(photos, monkeypatch):
    def slow_open(*arguments, **options):
        readers.add(threading.current_thread())
        time.sleep(0.002)
        return open(*arguments, **options)

    readers, expected = set(), list(make_loader(photos(), 64, seed=0, num_workers=0))
    monkeypatch.setattr("torchdata_vision.sources.files.open", slow_open, raising=False)
    torch.testing.assert_close(list(make_loader(photos(threads=2), 64, seed=0, num_workers=0)), expected)
    assert len(readers) > 1
