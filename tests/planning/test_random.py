"""Fused steps draw as torchvision does. Parameters are read off the pixels, so only the public result counts."""

import numpy as np
import PIL.Image
import pytest
import torch
from replay import OPERATIONS, fused_batch, keyed, pixels
from scipy import stats
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from torchdata_vision import ImageArrays, fuse
from torchdata_vision.planning import choices
from torchdata_vision.sampling.draws import Draws
from torchdata_vision.sampling.keys import draw_keys
from torchdata_vision.transforms.geometry import RandomScale, RandomWholeRotation

NEAREST = InterpolationMode.NEAREST
DRAWS = 300
UNLIKELY = 1e-4  # Everything is seeded, so a pass stays a pass.


def chart(height, width):
    """Red holds the row and green the column, both from 1, so that zeros mark a fill."""
    rows, columns = np.mgrid[1 : height + 1, 1 : width + 1]
    return np.stack([rows, columns, (37 * rows + 91 * columns) % 200 + 30], 2).astype(np.uint8)


def copies(image, transform, count=DRAWS):
    return ImageArrays(np.broadcast_to(image, (count, *image.shape)), transform=transform)


def traits(image):
    """Numbers that follow a step's geometric and colour parameters, alone and together."""
    levels = pixels(image)
    first, last, filled = levels[:2, 0, 0], levels[:2, -1, -1], levels[2] == 0
    sides, places = last - first, np.argwhere(filled)
    return [
        *levels.shape[1:], *first, *last, *sides, sides.prod(), sides[0] - sides[1], first.sum(),
        *levels.mean((1, 2)), levels[2].std(), filled.mean(), *(places.mean(0) if len(places) else (0, 0)),
    ]  # fmt: skip


def assert_alike(ours, theirs):
    result = stats.ks_2samp(np.round(ours, 6), np.round(theirs, 6), method="asymp")
    assert result.pvalue.min() > UNLIKELY, f"column {result.pvalue.argmin()}"


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomHorizontalFlip(0.3),
        v1.RandomVerticalFlip(0.8),
        v2.RandomCrop((21, 29)),
        v1.RandomCrop((26, 8), padding=[1, 0, 3, 0], pad_if_needed=True),
        v2.RandomCrop((26, 8), padding=[1, 0, 3, 0], pad_if_needed=True),
        v1.RandomResizedCrop(32, interpolation=NEAREST),
        v2.RandomResizedCrop(32, (0.7, 1), (0.3, 1), NEAREST),  # Often falls back on the centre.
        v2.RandomResize(8, 11, NEAREST),
        v2.ScaleJitter((20, 40), (0.5, 1.5), NEAREST),
        v1.RandomRotation((-10, 70)),
        v2.ColorJitter(0.5, (0.5, 2), 0.3, (-0.1, 0.3)),
        v2.RandomGrayscale(0.3),
        v1.GaussianBlur(5, (0.1, 1.5)),
        v2.RandomApply([v2.RandomVerticalFlip(), v2.RandomHorizontalFlip()], 0.6),
        v2.Compose([v2.RandomCrop((18, 26)), v2.RandomCrop((14, 22))]),  # Two steps draw independently.
        v2.Compose([v2.PILToTensor(), v2.RandomErasing(0.7)]),
        v1.Compose([v1.PILToTensor(), v1.RandomErasing(1, (0.6, 1))]),  # Often finds no box.
        v1.RandAugment(2, 20),
        v2.TrivialAugmentWide(),
        v1.AutoAugment(),
        v1.AugMix(8, 2, alpha=0.5),
        v2.AutoAugment(v2.AutoAugmentPolicy.SVHN),
        v1.RandomAffine((-5, 30), (0.1, 0.3), (0.6, 1.2), (0, 20, -10, 0)),
        v2.RandomPerspective(0.6, 0.7, NEAREST),
        v2.RandomZoomOut(side_range=(1.2, 2), p=0.7),
        v2.RandomShortestSize([8, 15, 30], 35, NEAREST),
        v2.RandomPhotometricDistort(p=0.4),
        v1.RandomSolarize(20, 0.3),
        v2.RandomChoice([v2.Pad(1), v2.RandomCrop(9), v2.RandomInvert()], [1, 2, 5]),
        v2.RandomOrder([v2.Pad(1), v2.RandomCrop(15), v2.RandomInvert(1)]),
        RandomScale((0.5, 2)),
        RandomWholeRotation(-3, 3),
    ],
    ids=lambda step: " ".join(repr(step).split()),
)
def test_results_are_distributed_as_torchvisions(step):
    image = chart(23, 31)
    ours = [traits(result) for result, _ in fused_batch(copies(image, step), keyed(range(DRAWS)))]
    torch.manual_seed(0)
    theirs = [traits(step(PIL.Image.fromarray(image))) for _ in range(DRAWS)]
    smooth = "Blur" in repr(step)  # Its error of one level would show in the corners.
    assert_alike(*(np.array(each)[:, 14 if smooth else slice(None)] for each in (ours, theirs)))


def draws(count):
    return Draws(draw_keys(keyed(range(count)))[0], 0)


@pytest.mark.parametrize("size", [(375, 500), (40, 400), (3, 2)], ids=str)
def test_resized_crop_boxes_match_get_params(size):
    step, image, count = v2.RandomResizedCrop(224), torch.empty(1, *size), 1500
    torch.manual_seed(0)
    theirs = np.array([list(step.make_params([image]).values()) for _ in range(count)])
    sizes = np.full((10 * count, 2), size)
    ours = np.hstack(choices.resized_crop_boxes(draws(len(sizes)), sizes, step.scale, np.log(step.ratio), step.ratio))
    assert_alike(*(np.c_[boxes, boxes[:, 2] * boxes[:, 3], boxes[:, 2] / boxes[:, 3]] for boxes in (ours, theirs)))


@pytest.mark.parametrize("size", [(1, 1), (2, 211), (211, 2), (10, 33), (33, 10), (30, 31)], ids=str)
@pytest.mark.parametrize("ratio", [(3 / 4, 4 / 3), (0.4, 0.7), (1.5, 2.5)], ids=str)
def test_the_central_box_where_no_try_fits(size, ratio):
    step = v2.RandomResizedCrop(8, (50, 60), ratio)
    box = choices.resized_crop_boxes(draws(1), np.array([size]), step.scale, np.log(ratio), ratio)
    assert np.ravel(box).tolist() == list(step.make_params([torch.empty(1, *size)]).values())


def test_discrete_choices_are_uniform_and_independent():
    order, _ = choices.jitter(draws(24_000), [None] * 4)
    for drawn, outcomes in (order, 24), (choices.operations(draws(50_000), OPERATIONS, 31), OPERATIONS * 31 * 2):
        counts = np.unique(drawn, axis=0, return_counts=True)[1]
        assert len(counts) == outcomes and stats.chisquare(counts).pvalue > UNLIKELY


@pytest.mark.parametrize("api", [v1, v2])
def test_erased_noise_is_standard_normal_and_new_for_each_sample(api):
    transform = v1.Compose([v1.ToTensor(), api.RandomErasing(1, (0.2, 0.3), value="random"), v1.Normalize([1], [2])])
    batch = fused_batch(copies(np.zeros((20, 20, 3), np.uint8), transform, 20), keyed(range(20)))
    noise = [image[image != -0.5] * 2 + 1 for image, _ in batch]
    assert all(0.15 < len(values) / 1200 < 0.35 for values in noise)
    assert len({values[0].item() for values in noise}) == 20
    assert stats.kstest(torch.cat(noise), "norm").pvalue > UNLIKELY


def _foreign_noise(image):
    return torch.cat([image.flatten(), torch.randint(256, (6,), dtype=torch.uint8)])


def run(epochs=2, **options):
    """For each sample served, six random bytes from fused steps and six from a foreign one."""
    noise = np.random.default_rng(0).integers(0, 256, (250, 250, 3), np.uint8)
    steps = [v2.RandomCrop(200), v2.RandomRotation(180), v2.RandomCrop(60), v2.RandomCrop((1, 2)), v2.PILToTensor()]
    loader = DataLoader(copies(noise, v2.Compose([*steps, _foreign_noise]), 8), **options)
    return torch.cat([images.reshape(-1, 12) for _ in range(epochs) for images, _ in loader])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 2},
        {"batch_size": None},
        {"batch_size": 2, "num_workers": 2, "multiprocessing_context": "fork"},
        {"batch_size": 2, "num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True},
    ],
    ids=["batches", "samples", "workers", "persistent"],
)
def test_nothing_repeats_within_a_run_and_the_seed_repeats_the_run(options):
    torch.manual_seed(1)
    first = run(**options)
    assert len(first[:, :6].unique(dim=0)) == len(first[:, 6:].unique(dim=0)) == 16
    torch.manual_seed(1)
    assert torch.equal(run(**options), first)


def test_ranks_and_seeds_draw_differently(monkeypatch):
    runs = []
    for seed, rank in (1, 0), (2, 0), (1, 1), (1, 2):
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(seed)
        runs.append(run(epochs=1, batch_size=4))
    served = torch.cat(runs)
    assert len(served[:, :6].unique(dim=0)) == len(served[:, 6:].unique(dim=0)) == 32


def test_fuse_follows_torchs_generator():
    transform, image = fuse(v2.RandomCrop(1)), PIL.Image.fromarray(chart(200, 200))

    def corners(seed):
        torch.manual_seed(seed)
        return [transform(image).getpixel((0, 0)) for _ in range(5)]

    assert corners(0) == corners(0) and len({*corners(0), *corners(1)}) == 10
