"""With make_loader's defaults, an edit of the data set between epochs takes effect in the workers."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.transforms import v2

from torchdata_vision import ImageArrays, ImageFolder, make_loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def arrays():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 24, 24, 3), np.uint8)
    return ImageArrays(pixels, list(range(8)), v2.Compose([v2.RandomCrop(8), v2.PILToTensor()]))


def listed(loader):
    return [[column.tolist() for column in batch] for batch in loader]


def assert_follows(dataset, *edits):
    """Each edit changes the batches, to what a loader without workers serves."""
    loader = make_loader(dataset, 2, seed=0, num_workers=1)
    before = listed(loader)
    for edit in edits:
        edit()
        loader.sampler.set_epoch(0)
        after = listed(loader)
        assert before != after == listed(make_loader(dataset, 2, seed=0, num_workers=0))
        before = after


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


def test_edits_within_wrappers_take_effect():
    inner = arrays()
    subset = Subset(inner, [0, 2, 4])
    assert_follows(
        ConcatDataset([arrays(), subset]),
        lambda: inner.targets.reverse(),
        lambda: subset.indices.reverse(),
        lambda: setattr(subset, "dataset", arrays()),
    )


def test_an_edit_of_a_class_attribute_takes_effect():
    class Shift:
        by = 0

        def __call__(self, label):
            return label + self.by

    dataset = arrays()
    dataset.target_transform = Shift()
    assert_follows(dataset, lambda: setattr(Shift, "by", 1))
