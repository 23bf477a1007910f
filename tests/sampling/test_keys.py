"""A sample's draws behind wrappers, in threads, on other ranks, and from a step's own generator."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, StackDataset, Subset, get_worker_info
from torchvision.transforms import v2

from torchdata_vision import ImageArrays, ReproducibleSampler, fuse, make_loader
from torchdata_vision.sampling.keys import draw_keys, keys_of, peek_key_parts

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "error:Steps")
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
CROP = v2.Compose([v2.RandomCrop(2), v2.PILToTensor()])


def with_a_draw(image):
    return torch.cat([image.flatten(), torch.randint(256, (4,))])


def twins(count, transform=None, kind=ImageArrays):
    """All one picture, so a sample shows nothing but its draws."""
    return kind(np.stack([NOISE] * count), transform=transform or v2.Compose([CROP, with_a_draw]))


def epoch(dataset, batch_size=5, num_workers=0):
    loader = make_loader(dataset, batch_size, seed=1, num_workers=num_workers)
    return torch.cat([batch[0] if batch_size else batch[0][None] for batch in loader])


class Wrapper(Dataset):
    def __init__(self, dataset, length):
        self.dataset, self.length = dataset, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        index = index % len(self.dataset)
        return self.dataset[index]


class Subclass(ImageArrays):
    def __getitem__(self, index):
        index = int(index)
        return super().__getitem__(index)


REPEATS = [0, 1, 1, 1, 2, 2, 5, 4, 3, 3, 0, -1]
WRAPPED = {
    "Subset": lambda: Subset(twins(6), REPEATS),
    "Subset by tensor": lambda: Subset(twins(20), torch.arange(19, 7, -1)),
    "random_split": lambda: torch.utils.data.random_split(twins(20), [12, 8])[0],
    "Subset of Subset": lambda: Subset(Subset(twins(9), np.arange(3, 9)), REPEATS),
    "Concat with itself": lambda: ConcatDataset([twins(6)] * 2),
    "Concat of both": lambda: ConcatDataset([Subset(twins(6), [4, 4, 1]), ConcatDataset([twins(3)] * 3)]),
    "Subset of Concat": lambda: Subset(ConcatDataset([twins(3)] * 2), REPEATS),
    "Subsets of Concat": lambda: Subset(Subset(ConcatDataset([twins(3)] * 2), range(6)), REPEATS),
    "Subset of a + b": lambda: Subset(twins(3) + twins(3), REPEATS),
    "Subset of a subclass": lambda: Subset(twins(6, kind=Subclass), REPEATS),
    "Subset of a wrapper": lambda: Subset(Wrapper(twins(2), 6), REPEATS),
    "wrapper of a Subset": lambda: Wrapper(Subset(twins(6), [2, 3]), 12),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_behind_wrappers_a_sample_has_the_draws_of_its_outer_index(name):
    expected = epoch(twins(12))
    assert len(expected.unique(dim=0)) == 12
    for batch_size, workers in (12, 0), (1, 0), (None, 0), (5, 2):
        assert epoch(WRAPPED[name](), batch_size, workers).equal(expected)


def test_two_reads_behind_a_subset_give_two_views_that_repeat():
    both = StackDataset(twins(12), twins(12))
    plain, wrapped = (
        next(iter(make_loader(each, 12, seed=1, num_workers=0))) for each in (both, Subset(both, REPEATS))
    )
    assert torch.equal(wrapped[0][0], plain[0][0]) and torch.equal(wrapped[1][0], plain[1][0])
    assert not torch.equal(wrapped[0][0], wrapped[1][0])


def test_a_subset_keeps_labels_with_their_pictures():
    dataset = ImageArrays(np.arange(6, dtype=np.uint8).reshape(6, 1, 1), list(range(6)), v2.PILToTensor())
    ((images, labels),) = make_loader(Subset(dataset, REPEATS), 12, shuffle=False, num_workers=0)
    assert images.flatten().tolist() == labels.tolist() == [index % 6 for index in REPEATS]


@pytest.mark.parametrize("outer", [lambda inner: inner, lambda inner: Subset(inner, range(6))], ids=["", "Subset"])
def test_a_getitems_that_hides_the_samples_gets_draws_that_differ_and_repeat(outer):
    class Sorting(Wrapper):
        def __getitems__(self, indices):
            return self.dataset.__getitems__(sorted(map(int, indices)))

    first, second = (epoch(outer(Sorting(twins(6), 6)), 3, workers) for workers in (0, 2))
    assert len(first.unique(dim=0)) == 6 and first.equal(second)


def test_a_step_that_reads_a_data_set_repeats_too():
    other = twins(3)
    dataset = twins(6, lambda _: other[random.randrange(3)][0])
    assert epoch(dataset, 6).equal(epoch(dataset, 2, 1))


def test_peeking_at_keys_consumes_nothing():
    first, second = ReproducibleSampler(range(2), seed=0)
    for indices in [4, 4, 5], [first, second, first], [first, 3, first, 3]:
        assert keys_of(peek_key_parts(indices, 0)).tolist() == [draw_keys([index])[0].item() for index in indices]


def test_fuse_within_a_step_gives_the_same_pixels_on_every_rank(monkeypatch):
    dataset = twins(6, v2.RandomChoice([fuse(CROP)]))
    expected = epoch(dataset)
    monkeypatch.setenv("RANK", "1")
    assert epoch(dataset).equal(expected)


@pytest.mark.parametrize("rank", ["-1", "", "none"])
def test_a_rank_that_is_no_rank_counts_as_none(monkeypatch, rank):
    torch.manual_seed(0)
    expected = twins(1)[0][0]
    monkeypatch.setenv("RANK", rank)
    torch.manual_seed(0)
    assert twins(1)[0][0].equal(expected)


def test_a_step_may_wait_for_threads_that_call_fuse(monkeypatch):
    view, pool = fuse(v2.Compose([CROP, with_a_draw])), ThreadPoolExecutor(2)
    monkeypatch.setenv("RANK", "1")
    first, second = twins(1, lambda image: list(pool.map(view, [image] * 2, timeout=60)))[0][0]
    assert not first.equal(second)


def test_a_loader_in_a_thread_does_not_rewind_the_main_threads_generator():
    in_step, drawn = threading.Event(), threading.Event()

    def step(image):
        in_step.set()
        drawn.wait(60)
        return with_a_draw(CROP(image))

    with ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="outside the main thread"):
        torch.manual_seed(0)
        reading = pool.submit(epoch, twins(1, step))
        in_step.wait(60)
        during = torch.rand(4)
        drawn.set()
        reading.result()
    torch.manual_seed(0)
    assert during.equal(torch.rand(4))


@pytest.mark.parametrize(("step", "workers"), [(torch.neg, 0), (with_a_draw, 1)], ids=["no draw", "a worker"])
def test_in_a_thread_fused_steps_and_workers_repeat_quietly(step, workers):
    dataset = twins(6, v2.Compose([CROP, step]))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(epoch, dataset, 3, workers).result().equal(epoch(dataset))


class Holder:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __call__(self, _):
        return self.generator.random()


def seed_holder(_):
    worker = get_worker_info()
    worker.dataset.transform.generator = np.random.default_rng(worker.seed)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_steps_own_generator_is_left_alone(workers):
    assert epoch(twins(3, Holder()), num_workers=workers).tolist() == np.random.default_rng(0).random(3).tolist()


def test_a_steps_own_generator_that_is_seeded_for_each_worker_repeats_in_no_worker_or_epoch():
    loader = make_loader(twins(4, Holder()), 2, num_workers=2, worker_init_fn=seed_holder)
    assert len(torch.cat([batch for _ in range(3) for batch, _ in loader]).unique()) == 12
