"""An edit of the data set between epochs reaches persistent workers."""

import gc
import multiprocessing
import tempfile
import threading
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, StackDataset, Subset, WeightedRandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchvision.transforms import v2

from torchdata_vision import ImageArrays, ImageFolder, ReproducibleSampler, make_loader

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:'set_vital'", "error:The data set's"
)


def arrays(kind=ImageArrays):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 24, 24, 3), np.uint8)
    return kind(pixels, list(range(8)), v2.Compose([v2.RandomCrop(8), v2.PILToTensor()]))


def listed(loader):
    return [[column.tolist() for column in batch] for batch in loader]


def assert_follows(dataset, *edits, loader=None):
    """Each edit changes the batches, to what a loader without workers serves, and the workers stay."""
    loader = loader or make_loader(dataset, 2, seed=0, num_workers=2)
    before = listed(loader)
    workers = set(multiprocessing.active_children())
    for edit in edits:
        edit()
        loader.sampler.set_epoch(0)
        after = listed(loader)
        assert before != after == listed(make_loader(dataset, 2, seed=0, num_workers=0))
        before = after
    assert workers >= set(multiprocessing.active_children()) != set()


def test_edits_of_the_transform_take_effect():
    dataset, added = arrays(), 1
    first = dataset.transform

    def add_more():
        nonlocal added
        added += 1

    assert_follows(
        dataset,
        lambda: setattr(dataset, "transform", v2.Compose([v2.Resize(12), v2.PILToTensor()])),
        lambda: setattr(dataset.transform.transforms[0], "size", [10]),
        lambda: dataset.transform.transforms.append(lambda image: image + added),
        add_more,
        lambda: setattr(dataset, "transform", first),
    )


def test_edits_of_the_labels_take_effect():
    dataset = arrays()
    assert_follows(
        dataset,
        lambda: dataset.targets.__setitem__(3, 7),
        lambda: setattr(dataset, "targets", np.arange(8) * 2),
        lambda: dataset.targets.fill(1),
        lambda: setattr(dataset, "targets", torch.arange(8)),
        lambda: dataset.targets.add_(1),
        lambda: setattr(dataset, "target_transform", lambda label: -label),
    )


def test_one_label_among_many_objects_is_followed():
    dataset = ImageArrays(np.zeros((30_000, 2, 2), np.uint8), transform=v2.PILToTensor())
    dataset.targets = list(np.arange(30_000))
    loader = make_loader(dataset, 2, seed=0, shuffle=False, num_workers=1)
    next(iter(loader))
    dataset.targets[1] = np.int64(7)
    assert next(iter(loader))[1].tolist() == [0, 7]


def test_edits_of_a_folders_samples_take_effect(tmp_path):
    for number in range(6):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.new("RGB", (4, 4), (number, 0, 0)).save(tmp_path / "ab"[number % 2] / f"{number}.png")
    dataset = ImageFolder(tmp_path, v2.PILToTensor())
    assert_follows(
        dataset,
        lambda: dataset.samples.__setitem__(0, (dataset.samples[0][0], 5)),
        lambda: setattr(dataset, "samples", dataset.samples[2:]),
    )


class PlainWrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]["sample"]


def test_edits_behind_a_plain_wrapper_and_a_dict_take_effect():
    inner = arrays()
    wrapped = Subset(PlainWrapper(StackDataset(sample=inner)), range(8))
    assert_follows(wrapped, lambda: setattr(inner, "targets", [9] * 8))


def test_edits_within_wrappers_take_effect():
    inner = arrays()
    subset = Subset(inner, [0, 2, 4])
    assert_follows(
        ConcatDataset([arrays(), subset]),
        lambda: inner.targets.reverse(),
        lambda: subset.indices.reverse(),
        lambda: setattr(subset, "dataset", arrays()),
    )


class Scheduled(Dataset):
    def __init__(self):
        self._epoch, self.lock, self.shared = 0, threading.Lock(), multiprocessing.Value("i")

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index, self._epoch, self.shared.value


def test_anyones_data_set_is_followed_whatever_else_it_holds():
    dataset = Scheduled()
    assert_follows(dataset, lambda: setattr(dataset, "_epoch", 1), lambda: setattr(dataset.shared, "value", 2))


@pytest.mark.parametrize(("kind", "method"), [(DataLoader, "spawn"), (StatefulDataLoader, "fork")])
def test_the_sampler_carries_edits_in_other_loaders(kind, method):
    dataset = arrays()
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": method}
    loader = kind(dataset, 2, sampler=ReproducibleSampler(dataset), **options)
    assert_follows(dataset, lambda: dataset.transform.transforms.append(lambda image: image // 2), loader=loader)


def test_a_worker_that_sat_out_an_epoch_catches_up():
    dataset = arrays()
    loader = make_loader(dataset, 4, shuffle=False, num_workers=2)
    list(loader)
    dataset.targets = [9] * 8
    loader.sampler.set_epoch(1, start=4)
    list(loader)
    assert [labels for _, labels in listed(loader)] == [[9] * 4] * 2


def test_an_edit_that_cannot_travel_is_reported():
    dataset, lock = arrays(), threading.Lock()
    loader = make_loader(dataset, 8, num_workers=1)
    list(loader)
    dataset.target_transform = lambda label: lock.locked()
    with pytest.warns(UserWarning, match="target_transform has changed, but persistent workers go on with the old"):
        list(loader)


def test_edits_leave_neither_a_file_nor_a_warning(tmp_path, monkeypatch):
    dataset = arrays()
    loader = make_loader(dataset, 8, num_workers=1)
    list(loader)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dataset.targets = [9] * 8
    assert listed(loader)[0][1] == [9] * 8 and any(tmp_path.glob("torchdata-vision-*"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        del loader
        gc.collect()
    assert not any(tmp_path.glob("torchdata-vision-*"))
    assert not any(str(tmp_path) in str(each.message) for each in caught)


def test_with_another_sampler_workers_start_anew():
    dataset = arrays()
    loader = make_loader(dataset, 8, sampler=WeightedRandomSampler([1] * 8, 8), num_workers=1)
    list(loader)
    dataset.targets = [9] * 8
    assert listed(loader)[0][1] == [9] * 8
