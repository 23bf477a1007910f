"""The sampler's order, shares and state, and make_loader's choices."""

import itertools
import json
import os
import pickle
import sys
import weakref
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SequentialSampler

from torchdata_vision import ReproducibleSampler, make_loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
DATA = range(23)


def epoch_of(epoch, start=None, dataset=DATA, **options):
    sampler = ReproducibleSampler(dataset, **{"seed": 0, **options})
    sampler.set_epoch(epoch, start)
    return list(sampler)


def shares(count, ranks, start=0, **options):
    return [epoch_of(1, start, range(count), rank=rank, num_replicas=ranks, **options) for rank in range(ranks)]


def interleaved(parts):
    return [index for row in itertools.zip_longest(*parts) for index in row if index is not None]


def test_it_is_a_distributed_sampler_that_needs_no_process_group():
    sampler = ReproducibleSampler(DATA)
    assert isinstance(sampler, DistributedSampler)
    assert (sampler.rank, sampler.num_replicas, sampler.num_samples, sampler.total_size) == (0, 1, 23, 23)
    assert sorted(sampler) == list(DATA) == epoch_of(3, shuffle=False)


def test_the_order_is_the_one_that_saved_states_refer_to():
    """If this has to change, the state needs a new version."""
    assert epoch_of(0, dataset=range(10)) == [7, 6, 2, 9, 1, 5, 8, 3, 4, 0]
    assert epoch_of(1, dataset=range(10)) == [7, 8, 9, 4, 6, 1, 0, 3, 2, 5]


def test_neighbouring_seeds_and_epochs_share_no_order():
    orders = {tuple(epoch_of(epoch, seed=seed)) for seed in (-1, 0, 1, 2, 2**63) for epoch in range(5)}
    assert len(orders) == 25


def test_every_permutation_is_equally_likely():
    sampler = ReproducibleSampler(range(4))
    counts = np.array(list(Counter(tuple(sampler) for _ in range(2400)).values()))
    assert len(counts) == 24
    assert ((counts - 100) ** 2 / 100).sum() < 50  # Chi-squared with 23 degrees of freedom, at 0.001.


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
@pytest.mark.parametrize("count", [0, 1, 5, 16, 23])
def test_ranks_divide_what_remains_of_one_order(count, ranks):
    order = epoch_of(1, dataset=range(count))
    for start in range(count + 3):
        remaining = order[start:]
        assert interleaved(shares(count, ranks, start, pad=False)) == remaining
        padded = shares(count, ranks, start)
        assert {len(share) for share in padded} == {-(-len(remaining) // ranks)}
        assert interleaved(padded)[: len(remaining)] == remaining
    for pad, rank in itertools.product((True, False), range(ranks)):
        sampler = ReproducibleSampler(range(count), pad=pad, rank=rank, num_replicas=ranks)
        assert len(sampler) == len(list(sampler))


def test_resuming_on_the_same_ranks_repeats_the_padding_too():
    assert shares(23, 3, start=9) == [share[3:] for share in shares(23, 3)]


def test_passes_are_counted_when_they_start():
    sampler = ReproducibleSampler(DATA)
    iter(sampler), len(sampler), sampler.state_dict()
    assert next(iter(sampler)) == epoch_of(0)[0]
    assert (list(sampler), sampler.epoch) == (epoch_of(1), 1)
    sampler.set_epoch(1)
    assert [list(sampler), list(sampler)] == [epoch_of(1), epoch_of(2)]


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}], ids=str)
@pytest.mark.parametrize("batch_size", [None, 4])
def test_prefetching_and_an_early_break_change_no_epoch(batch_size, options):
    loader = DataLoader(DATA, batch_size, sampler=ReproducibleSampler(DATA), **options)
    next(iter(loader))
    for epoch in 1, 2:
        assert np.hstack(list(loader)).tolist() == epoch_of(epoch)


def test_a_start_lasts_for_one_pass_and_survives_a_repeated_set_epoch():
    sampler = ReproducibleSampler(DATA)
    sampler.set_epoch(2, start=20)
    sampler.set_epoch(2)
    assert len(sampler) == 23
    assert [list(sampler), list(sampler)] == [epoch_of(2)[20:], epoch_of(3)]


@pytest.mark.parametrize("then", [(3,), (2, 0)])
def test_another_epoch_or_an_explicit_start_replaces_a_pending_one(then):
    sampler = ReproducibleSampler(DATA)
    sampler.set_epoch(2, start=20)
    sampler.set_epoch(*then)
    assert list(sampler) == epoch_of(then[0])


WORKERS = [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]


@pytest.mark.parametrize("options", WORKERS, ids=str)
@pytest.mark.parametrize(("epoch", "start"), [(4, None), (0, 8), (0, None)])
def test_an_epoch_may_be_chosen_until_the_first_batch(epoch, start, options):
    loader = DataLoader(DATA, 4, sampler=ReproducibleSampler(DATA), **options)
    batches = iter(loader)
    loader.sampler.set_epoch(epoch, start)
    assert np.hstack(list(batches)).tolist() == epoch_of(epoch, start)
    assert np.hstack(list(loader)).tolist() == epoch_of(epoch + 1)


@pytest.mark.parametrize("options", WORKERS[:2], ids=str)
@pytest.mark.parametrize(("chosen", "following"), [(5, 5), (2, 3), (0, 3)])
def test_an_epoch_chosen_within_a_pass_is_for_the_next_unless_it_would_replay(chosen, following, options):
    loader = DataLoader(DATA, 4, sampler=ReproducibleSampler(DATA), **options)
    loader.sampler.set_epoch(2)
    batches = iter(loader)
    first = next(batches)
    loader.sampler.set_epoch(chosen)
    assert np.hstack([first, *batches]).tolist() == epoch_of(2)
    assert np.hstack(list(loader)).tolist() == epoch_of(following)


def test_a_loader_that_never_ends_follows_set_epoch():
    """As YOLOv5's and timm's do, to keep their workers. These take the next pass before its epoch is set."""

    class Repeating:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            while True:
                yield from self.sampler

    sampler = ReproducibleSampler(DATA)
    batches = iter(DataLoader(DATA, batch_sampler=Repeating(BatchSampler(sampler, 4, False)), num_workers=1))
    for epoch in 7, 8, 9:
        sampler.set_epoch(epoch)
        assert np.hstack(list(itertools.islice(batches, 6))).tolist() == epoch_of(epoch)


def test_a_sampler_is_freed_with_its_data_set_without_a_collection():
    loader = make_loader(DATA, 4, num_workers=0)
    list(loader)
    sampler = weakref.ref(loader.sampler)
    del loader
    assert sampler() is None


def test_a_million_samples_hold_no_object_each():
    before = sys.getallocatedblocks()
    indices = iter(ReproducibleSampler(range(10**6)))
    assert len({next(indices) for _ in range(1000)}) == 1000
    assert sys.getallocatedblocks() - before < 5000


def test_the_global_generators_are_left_alone():
    before = torch.get_rng_state()
    assert len(list(make_loader(DATA, 4, num_workers=0))) == 6
    assert torch.equal(torch.get_rng_state(), before)


def test_a_pickled_sampler_goes_on_alike():
    sampler = ReproducibleSampler(DATA, seed=5)
    list(sampler)
    assert list(pickle.loads(pickle.dumps(sampler))) == epoch_of(1, seed=5)


def test_the_stored_state():
    stored = '{"version": 1, "samples": 23, "seed": 7, "shuffle": true, "epoch": 2, "start": 6}'
    sampler = ReproducibleSampler(DATA, seed=np.int64(7), rank=1, num_replicas=2, pad=False)
    sampler.load_state_dict(json.loads(stored))
    assert json.dumps(sampler.state_dict()) == stored
    assert list(sampler) == epoch_of(2, seed=7)[7::2]


def test_the_state_counts_nothing_that_was_only_prefetched():
    loader = make_loader(DATA, 4, num_workers=2)
    loader.sampler.set_epoch(1, start=4)
    next(iter(loader))
    resumed = ReproducibleSampler(DATA)
    resumed.load_state_dict(loader.sampler.state_dict())
    assert list(resumed) == epoch_of(1)[4:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "has version 2, and this release reads version 1"),
        ({"samples": 24}, "saved with samples=24, but this sampler has samples=23"),
        ({"seed": 1}, "saved with seed=1"),
        ({"shuffle": False}, "saved with shuffle=False"),
        ({"start": -1}, "start is -1"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(change, message):
    sampler = ReproducibleSampler(DATA)
    with pytest.raises(ValueError, match=message):
        sampler.load_state_dict({**sampler.state_dict(), "epoch": 5, **change})
    assert list(sampler) == epoch_of(0)


@pytest.mark.parametrize("state", [None, {}, {"yielded": 3}, {"version": 1, "epoch": 0}])
def test_something_else_is_not_a_state(state):
    with pytest.raises(ValueError, match="not a ReproducibleSampler's state"):
        ReproducibleSampler(DATA).load_state_dict(state)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ReproducibleSampler(iter(DATA)), TypeError, "has no length"),
        (lambda: ReproducibleSampler(DATA, seed=0.5), TypeError, "seed is 0.5"),
        (lambda: ReproducibleSampler(DATA, rank=1), ValueError, "both rank and num_replicas"),
        (lambda: ReproducibleSampler(DATA, rank=2, num_replicas=2), ValueError, "ranks 0 to 1"),
        (lambda: ReproducibleSampler(DATA, rank=0, num_replicas=0), ValueError, "num_replicas is 0"),
        (lambda: epoch_of(-1), ValueError, "epoch is -1"),
        (lambda: epoch_of(0, 1.5), TypeError, "start is 1.5"),
        (lambda: make_loader(DATA, 4, sampler=SequentialSampler(DATA), seed=1), ValueError, "seed would be ignored"),
        (lambda: make_loader(DATA, 4, workers=1), TypeError, "workers"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_make_loader_gives_a_stock_loader():
    loader = make_loader(DATA, 4)
    assert (type(loader), type(loader.sampler)) == (DataLoader, ReproducibleSampler)
    assert loader.sampler.shuffle and loader.sampler.pad and not loader.persistent_workers


@pytest.mark.parametrize(
    ("cpus", "launcher", "workers"),
    [
        (6, {}, 6),
        (128, {}, 16),
        (24, {"LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "1", "WORLD_SIZE": "8"}, 6),
        (2, {"LOCAL_WORLD_SIZE": "4"}, 1),
        (24, {"LOCAL_RANK": "1", "WORLD_SIZE": "8"}, 6),  # Lightning on two machines with four devices each.
        (6, {"LOCAL_WORLD_SIZE": "-1", "LOCAL_RANK": "-1", "WORLD_SIZE": "-1", "RANK": "-1"}, 6),
        (6, {"WORLD_SIZE": "8"}, 6),  # A scheduler has given this rank its own CPUs.
    ],
)
def test_workers_are_this_ranks_share_of_the_cpus(monkeypatch, cpus, launcher, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cpus)), raising=False)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
    for name, value in launcher.items():
        monkeypatch.setenv(name, value)
    assert make_loader(DATA, 4).num_workers == workers


@pytest.mark.parametrize(
    ("kind", "devices", "pinned"), [(None, 0, False), ("cuda", 0, False), ("cuda", 1, True), ("mps", 1, False)]
)
def test_memory_is_pinned_where_an_accelerator_can_use_it(monkeypatch, kind, devices, pinned):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: kind and torch.device(kind))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: devices)
    assert make_loader(DATA, 4).pin_memory is pinned
    assert make_loader(DATA, 4, pin_memory=not pinned).pin_memory is not pinned


@pytest.mark.skipif(torch.version.cuda is None, reason="This build of torch has no CUDA to start.")
def test_making_a_loader_does_not_start_cuda(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr(torch.cuda, "_cached_device_count", None)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 2)  # NVML answers without the driver's cuInit.
    for name in "_cuda_getDeviceCount", "_cuda_init":
        monkeypatch.setattr(torch._C, name, lambda: pytest.fail("A process forked after this can't use CUDA."))
    assert make_loader(DATA, 4).pin_memory


def test_every_choice_can_be_overridden():
    loader = make_loader(DATA, 4, seed=3, pad=False, num_workers=0, drop_last=True, collate_fn=list)
    assert not (loader.persistent_workers or loader.sampler.pad)
    assert np.hstack(list(loader)).tolist() == epoch_of(0, seed=3)[:20]
    assert make_loader(DATA, 4, persistent_workers=True).persistent_workers
    plain = {"num_workers": 0, "collate_fn": list}
    assert next(iter(make_loader(DATA, 2, shuffle=False, **plain))) == [0, 1]
    assert list(make_loader(DATA, 2, sampler=[5, 3, 1], **plain)) == [[5, 3], [1]]
    assert list(make_loader(DATA, None, batch_sampler=BatchSampler([5, 3, 1], 2, True), **plain)) == [[5, 3]]


def test_workers_of_different_ranks_and_seeds_get_different_seeds(monkeypatch):
    seeds = set()
    for rank, seed in itertools.product(range(3), repeat=2):
        monkeypatch.setenv("RANK", str(rank))
        seeds.add(make_loader(DATA, 4, seed=seed).generator.initial_seed() % 2**32)
    assert len(seeds) == 9
