"""A DataLoader's request reaches our data sets through containers and wrappers, and skips no code of the user's."""

from unittest import mock

import numpy as np
import pytest
import torch
from replay import assert_same
from torch.utils.data import ConcatDataset, DataLoader, Dataset, StackDataset, Subset
from torchvision.transforms import v2

from torchdata_vision import ImageArrays, ReproducibleSampler, fuse_dataset, presets
from torchdata_vision.engine import kernel_calls

NOISE = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)


def ours(transform=None):
    return ImageArrays(NOISE, range(12), transform or v2.PILToTensor())


class Own(Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.rand(2), index


class Relabelled:
    """Forwards what it lacks, as wrappers often do so that ``classes`` and ``targets`` still work."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(vars(self).get("inner"), name)

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        image, label = self.inner[index]
        return image, label + 100


def whole(dataset):
    return Subset(dataset, range(len(dataset)))


AROUND = {
    "alone": Relabelled,
    "in Subsets": lambda inner: whole(whole(Relabelled(inner))),
    "around Subsets": lambda inner: Relabelled(whole(whole(inner))),
    "between Subsets": lambda inner: whole(Relabelled(whole(inner))),
    "in a ConcatDataset": lambda inner: ConcatDataset([whole(Relabelled(inner))]),
    "in fuse_dataset": lambda inner: fuse_dataset(whole(Relabelled(inner))),
}


@pytest.mark.filterwarnings("ignore:No image came")
@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
@pytest.mark.parametrize("inner", [ours, lambda: fuse_dataset(Own())], ids=["ours", "fuse_dataset"])
def test_a_wrapper_that_forwards_attributes_is_not_skipped(around, inner):
    dataset = around(inner())
    for options in (
        {"batch_size": 12},
        {"batch_size": 12, "sampler": ReproducibleSampler(dataset, shuffle=False)},
        {"batch_sampler": [np.arange(12)], "num_workers": 1},
    ):
        ((_, labels),) = DataLoader(dataset, **options)
        assert labels.tolist() == list(range(100, 112))


def test_such_a_wrapper_is_not_skipped_in_a_stack():
    (((_, wrapped), (_, plain)),) = DataLoader(whole(StackDataset(whole(Relabelled(ours())), ours())), 12)
    assert (wrapped.tolist(), plain.tolist()) == (list(range(100, 112)), list(range(12)))


@pytest.mark.parametrize(
    ("around", "calls"),
    [
        (Relabelled, 1),
        (lambda inner: whole(Relabelled(inner)), 1),
        (lambda inner: ConcatDataset([Subset(inner, range(5)), Subset(inner, range(5, 12))]), 2),
    ],
)
def test_wrappers_and_containers_keep_the_batchs_speed_and_draws(around, calls):
    def images(dataset):
        ((batch, _),) = DataLoader(dataset, 12, sampler=ReproducibleSampler(dataset, seed=1))
        return batch

    expected = images(ours(presets.cifar(True)))
    with mock.patch.object(kernel_calls, "run_pass", wraps=kernel_calls.run_pass) as kernel:
        assert_same(images(around(ours(presets.cifar(True)))), expected)
    assert kernel.call_count == calls


@pytest.mark.parametrize("batch", [[3, 1, 2], (3, 1, 2), torch.tensor([3, 1, 2]), range(3)])
def test_other_data_sets_are_asked_just_what_torch_asks(batch):
    class Noting(Own):
        def __getitem__(self, index):
            asked.append(index)
            return super().__getitem__(index)

    asked, names = [], ["a", "b", "c", "d"]
    next(iter(DataLoader(Noting(), batch_sampler=[iter(batch)])))
    next(iter(DataLoader(Subset(Noting(), names), batch_sampler=[batch])))
    expected = [*batch, *(names[index] for index in batch)]
    assert asked == expected and list(map(type, asked)) == list(map(type, expected))


def test_a_stack_with_such_a_wrapper_draws_in_torchs_order():
    batches = []
    for first in Relabelled(Own()), Relabelled(fuse_dataset(Own())):
        torch.manual_seed(0)
        batches.append(list(DataLoader(StackDataset(a=first, b=Own()), 6)))
    assert_same(*batches)


@pytest.mark.parametrize("inner", [ours, Own])
def test_a_patch_of_subset_is_obeyed(inner, monkeypatch):
    monkeypatch.setattr(Subset, "__getitems__", lambda self, indices: [index + 50 for index in indices])
    assert next(iter(DataLoader(whole(inner()), 2))).tolist() == [50, 51]


def test_members_of_a_concatenation_are_not_asked_for_attributes():
    class ByKey(Own):
        def __getattr__(self, name):
            return {}[name]

    ((_, labels),) = DataLoader(ConcatDataset([ByKey(), Own()]), 24)
    assert labels.tolist() == [*range(12)] * 2
