"""Albumentations' pipelines as a data set's transform, held to the library's own results."""

import functools
import os
import pickle
import warnings

import numpy as np
import pytest
import torch
from caching import counting_decodes
from fakes import fake_cityscapes
from PIL import Image
from scipy.stats import kstest
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import (
    CityscapesMultiScale,
    ImageArrays,
    ImageFiles,
    ImageFolder,
    ListFileSegmentation,
    fuse,
    make_loader,
)
from torchdata_vision.engine.realize import observed
from torchdata_vision.ops.geometry import Flip
from torchdata_vision.transforms import Albumentations, MultiView

# Otherwise importing it asks the network for its latest version, and AlbumentationsX reports each pipeline.
os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", ALBUMENTATIONS_NO_TELEMETRY="1")
import albumentations as A

SIZES = (37, 53), (60, 41), (24, 24), (45, 90)
CLOSING = [A.Normalize(), A.ToTensorV2()]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("albumentations"), np.random.default_rng(0)
    for folder in "images/cat", "masks":
        (root / folder).mkdir(parents=True)
    for number, size in enumerate(SIZES):
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(root / f"images/cat/{number}.png")
        ids = rng.integers(0, 19, size, np.uint8) if number % 2 else rng.integers(0, 999, size, np.uint16)
        Image.fromarray(ids).save(root / f"masks/{number}.png")
    (root / "pairs.list").write_text("".join(f"images/cat/{n}.png masks/{n}.png\n" for n in range(len(SIZES))))
    return root


def paths(root):
    return sorted(root.glob("images/cat/*"))


def library(compose, root, number, mode="RGB"):
    image, mask = (Image.open(root / f"{folder}/{number}.png") for folder in ("images/cat", "masks"))
    return compose(image=np.array(image.convert(mode)), mask=np.array(mask, np.int16))


def states(dataset):
    rows = [line.strip().rsplit(")", 1) for line in dataset.explain().splitlines() if line.startswith("  Album")]
    return [state.strip().split(":")[0] for _, state in rows]


def assert_same(ours, theirs):
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    assert np.allclose(np.asarray(ours), np.asarray(theirs), rtol=0, atol=1e-5)


def first_batch(dataset, **loading):
    return next(iter(make_loader(dataset, 4, **{"num_workers": 0, "seed": 0, **loading})))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([A.Resize(20, 31), A.Normalize(0.4, 0.3), A.ToTensorV2()], ["cached", "fused"]),
        ([A.Resize(50, 50, interpolation=2), A.Transpose(p=1), A.ToTensorV2()], ["cached", "as written", "fused"]),
        ([A.SmallestMaxSize(33), A.CenterCrop(30, 27), A.ToTensorV2()], ["cached", "cached", "fused"]),
        ([A.LongestMaxSize(45), A.PadIfNeeded(48, 47, fill=9, fill_mask=255)], ["cached", "cached", "as written"]),
        ([A.PadIfNeeded(None, None, 16, 7, border_mode=4), A.Normalize()], ["cached", "as written"]),
        ([A.CenterCrop(40, 40, pad_if_needed=True), A.ToFloat(), A.ToTensorV2()], ["cached", *["as written"] * 2]),
        ([A.PadIfNeeded(70, 70, fill_mask=-1), A.Resize(9, 9), A.ToTensorV2()], ["as written", "fused"]),
        ([A.Resize(9, 9), A.Normalize(normalization="min_max"), A.ToTensorV2()], ["cached", "as written"]),
    ],
)
def test_a_bare_pipeline_gives_the_librarys_results(root, tmp_path, steps, expected, mode):
    compose = A.Compose(steps)
    for options in {"fuse": False}, {}, {"cache": tmp_path}, {"cache": tmp_path}:
        pairs = ListFileSegmentation(root / "pairs.list", transforms=compose, image_mode=mode, **options)
        images = ImageFiles(paths(root), None, compose, image_mode=mode, **options)
        for number, (pair, alone) in enumerate(zip(pairs.__getitems__(range(4)), images.__getitems__(range(4)))):
            theirs = library(compose, root, number, mode)
            assert_same(pair[0], theirs["image"])
            assert_same(alone[0], theirs["image"])
            ids = theirs["mask"]
            assert_same(pair[1], ids.long() if torch.is_tensor(ids) else ids.astype(np.int64))
    assert states(pairs) == expected


@pytest.mark.parametrize(
    "step",
    [
        A.SmallestMaxSize([20, 30]),
        A.Resize(9, 9, p=0.5),
        A.PadIfNeeded(99, 99, position="random"),
        A.CenterCrop(99, 99, pad_if_needed=True, pad_position="random"),
        A.Compose([A.Resize(9, 9)], p=0.5),
    ],
)
def test_a_leading_step_that_draws_is_not_cached(root, tmp_path, step):
    dataset = ImageFiles(paths(root), None, step if isinstance(step, A.Compose) else A.Compose([step]), cache=tmp_path)
    torch.manual_seed(0)
    assert states(dataset) == ["as written"] and len({dataset[0][0].tobytes() for _ in range(12)}) > 1


def test_the_cache_is_used_and_follows_edits(root, tmp_path):
    compose = A.Compose([A.Resize(20, 20), A.HorizontalFlip(p=1), A.Normalize(), A.ToTensorV2()])
    dataset = ImageFiles(paths(root), None, compose, cache=tmp_path)
    dataset.prepare()
    with counting_decodes() as decodes:
        first_batch(dataset)
    assert decodes.value == 0
    compose.transforms[0].interpolation = 3
    assert_same(dataset[0][0], library(compose, root, 0)["image"])
    if isinstance(compose.transforms, list):  # AlbumentationsX has a tuple.
        compose.transforms[2] = A.Normalize(0.5, 0.5)
        assert_same(dataset[0][0], library(compose, root, 0)["image"])


def test_an_equal_pipeline_shares_the_cache(root, tmp_path):
    first, second = (ImageFiles(paths(root), None, A.Compose([A.Resize(20, 20)]), cache=tmp_path) for _ in range(2))
    first.prepare()
    with counting_decodes() as decodes:
        first_batch(second)
    assert decodes.value == 0


def random_steps():
    return [A.Resize(30, 30), A.Affine(rotate=(-30, 30), p=0.9), A.InvertImg(), A.GaussNoise(), *CLOSING]


def test_random_steps_give_the_librarys_results_with_their_parameters_replayed(root):
    compose = A.Compose(random_steps())
    dataset, applied = ImageFiles(paths(root), None, compose), set()
    for number in range(4):
        torch.manual_seed(number)
        ours = dataset[number][0]
        sample = compose[0](image=np.array(Image.open(paths(root)[number])))
        for step in compose[1:-2]:
            sample = step.apply_with_params(step.params, **sample) if step.params else sample
            applied.update([type(step)] * bool(step.params))
        assert_same(ours, A.Compose(CLOSING)(**sample)["image"])
    assert len(applied) == 3


def test_seeding_keeps_the_librarys_distribution():
    compose = A.Compose([A.Rotate((-30, 30), p=0.5), A.GaussNoise((0.1, 0.1), p=1), A.ToTensorV2()])
    dataset, angles, pixels = ImageArrays(np.full((1, 3, 3, 3), 128, np.uint8), None, compose), [], []
    torch.manual_seed(0)
    for _ in range(300):
        pixels.append(float(dataset[0][0][0, 1, 1]))
        angles += [np.degrees(np.arcsin(compose[0].params["matrix"][0, 1]))] if compose[0].params else []
    assert 120 < len(angles) < 180 and kstest(angles, "uniform", (-30, 60)).pvalue > 0.01
    assert kstest(pixels, "norm", (128, 25.5)).pvalue > 0.01


class Whole(Albumentations):
    """A subclass is never split."""


@pytest.mark.filterwarnings("ignore:A step holds a generator", "ignore:Nothing is fused")
@pytest.mark.parametrize(
    "recipe",
    [
        lambda wrap: wrap(A.Compose(random_steps())),
        lambda wrap: v2.Compose([v2.RandomCrop(22), wrap(A.Compose(random_steps()))]),
        lambda wrap: v2.Compose([wrap(A.Compose(random_steps()[:-2])), v2.RandomCrop(9)]),
        lambda wrap: v2.Compose([wrap(A.Compose(random_steps()[:1])), lambda image: image + torch.rand(())]),
        lambda wrap: v2.Compose(
            [wrap(A.Compose(random_steps()[:2])), MultiView([v2.RandomCrop(9)]), lambda views: views[0]]
        ),
    ],
)
def test_splitting_a_pipeline_changes_no_draw(root, recipe):
    ours, whole = (first_batch(ImageFiles(paths(root), None, recipe(wrap)))[0] for wrap in (Albumentations, Whole))
    assert_same(ours, whole)


def test_workers_a_cache_and_pickling_change_no_byte_and_nothing_warns(root, tmp_path):
    compose = A.Compose(random_steps(), seed=1)
    with warnings.catch_warnings(action="error", category=UserWarning):
        expected = first_batch(ImageFolder(root / "images", compose))[0]
    cached = pickle.loads(pickle.dumps(ImageFolder(root / "images", compose, cache=tmp_path, threads=2)))
    for workers in 1, 0:
        assert torch.equal(first_batch(cached, num_workers=workers)[0], expected)
    halves = ImageFolder(root / "images", compose, dtype=torch.float16, memory_format=torch.channels_last)
    assert torch.equal(first_batch(halves)[0], expected.half())


def test_fuse_and_the_image_of_a_pair_take_one_too(root):
    compose = A.Compose([A.Resize(20, 31), A.VerticalFlip(p=1), *CLOSING])
    expected = library(compose, root, 0)["image"]
    assert_same(fuse(compose)(Image.open(paths(root)[0])), expected)
    for fused in True, False:
        image, mask = ListFileSegmentation(root / "pairs.list", transform=compose, fuse=fused)[0]
        assert_same(image, expected)
        assert_same(mask, library(compose, root, 0)["mask"].long())


def test_a_pipeline_that_cannot_reach_the_mask_may_not_move_the_image_at_random(root):
    flip, fixed = A.Compose([A.OneOf([A.HorizontalFlip()])]), A.Compose([A.Resize(9, 9), A.GaussNoise(), *CLOSING])
    for options in {"transform": flip, "target_transform": np.array}, {"transform": v2.Compose([Albumentations(flip)])}:
        with pytest.raises(ValueError, match=r"HorizontalFlip would move one and not the other.*transforms="):
            ListFileSegmentation(root / "pairs.list", **options)
    image, mask = ListFileSegmentation(root / "pairs.list", transform=fixed, target_transform=np.array)[1]
    assert image.shape == (3, 9, 9) and np.array_equal(mask, Image.open(root / "masks/1.png"))


def test_cityscapes_is_not_padded_with_road(tmp_path):
    root = fake_cityscapes(tmp_path)
    with pytest.raises(ValueError, match=r"PadIfNeeded pads the mask with 0.*fill_mask=255"):
        CityscapesMultiScale(root, transforms=A.Compose([A.PadIfNeeded(70, 70)]))
    recipe = A.Compose([A.RandomCrop(9, 9), A.Rotate(border_mode=4), A.PadIfNeeded(70, 70, fill_mask=255)])
    assert CityscapesMultiScale(root, transforms=recipe)[0][1][0, 0] == 255


@pytest.mark.parametrize("route", [{}, {"fuse": False}, {"cache": True}])
@pytest.mark.parametrize(
    ("stored", "fill", "expected"),
    [("u1", 255, "u1"), ("u2", 255, "u2"), ("i4", 0, "i4"), ("f4", 0, "f4"), ("u1", -1, "i2"), ("u1", 999, "u2")],
)
def test_a_mask_arrives_in_its_stored_type_unless_a_fill_needs_more(root, tmp_path, route, stored, fill, expected):
    Image.fromarray(np.tri(24, dtype=stored)).save(tmp_path / "mask.tif")
    (tmp_path / "pairs.list").write_text(f"{paths(root)[2]} mask.tif\n")
    seen = []
    watch = A.Lambda(mask=lambda mask, **_: seen.append(mask.dtype) or mask)
    recipe = A.Compose([A.CenterCrop(20, 20), watch, A.PadIfNeeded(22, 22, fill_mask=fill), A.ToTensorV2()])
    mask = ListFileSegmentation(tmp_path / "pairs.list", transforms=recipe, **route)[0][1]
    assert seen == [expected]
    assert_same(mask, torch.from_numpy(np.pad(np.tri(20, dtype=np.int64), 1, constant_values=fill)))


def noisy_epochs(seed, make=DataLoader, options=None, **loading):
    """Two epochs of four identical pictures, under a new pipeline. Torch's own seed differs in every call."""
    torch.default_generator.seed()
    recipe = A.Compose([A.Resize(8, 8), A.GaussNoise(p=1), *CLOSING], seed=seed)
    loader = make(ImageArrays(np.full((4, 9, 9, 3), 99, np.uint8), None, recipe, **options or {}), 2, **loading)
    return torch.cat([batch for _ in range(2) for batch, _ in loader])


@pytest.mark.parametrize("loading", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_a_seed_repeats_a_run_whose_samples_all_differ(loading):
    first = noisy_epochs(7, **loading)
    assert len(first.unique(dim=0)) == 8
    assert_same(noisy_epochs(7, options={"fuse": False}, **loading), first)
    assert len(torch.cat([first, noisy_epochs(8, **loading)]).unique(dim=0)) == 16


def test_without_a_seed_no_worker_or_epoch_repeats_another():
    assert len(noisy_epochs(None, num_workers=2).unique(dim=0)) == 8


def test_a_seed_gives_workers_that_are_not_forked_the_same_draws():
    forked, started = (noisy_epochs(7, num_workers=1, multiprocessing_context=how) for how in ("fork", "forkserver"))
    assert torch.equal(forked, started)


def test_a_seed_counts_under_the_sampler_and_the_number_of_workers_does_not():
    make = functools.partial(make_loader, seed=0)
    first, second, other = (noisy_epochs(seed, make, num_workers=count) for seed, count in [(7, 0), (7, 2), (8, 0)])
    assert torch.equal(first, second) and len(torch.cat([first, other]).unique(dim=0)) == 16


def test_each_step_runs_once_where_compose_keeps_the_steps_that_it_was_made_with(root, monkeypatch):
    """AlbumentationsX does so from 2.4 on. It can't be installed beside Albumentations."""
    make, call = A.Compose.__init__, A.Compose.__call__

    @functools.wraps(make)
    def remember(self, transforms, **options):
        make(self, transforms, **options)
        self.compiled = tuple(transforms)

    def run_compiled(self, **data):
        with monkeypatch.context() as patch:
            patch.setattr(self, "transforms", self.compiled)
            return call(self, **data)

    monkeypatch.setattr(A.Compose, "__init__", remember)
    monkeypatch.setattr(A.Compose, "__call__", run_compiled)
    compose = A.Compose([A.Resize(20, 31), A.InvertImg(p=1), A.HorizontalFlip(p=1), *CLOSING])
    dataset = ImageFiles(paths(root), None, compose)
    assert_same(dataset[0][0], library(compose, root, 0)["image"])
    assert states(dataset) == ["fused", "as written", "fused"]


@pytest.mark.parametrize("channels", [3, 4])
def test_a_loader_may_give_arrays(root, channels):
    def load(path):
        return np.array(Image.open(path).convert("RGBA"))[:, :, :channels]

    compose = A.Compose([A.Resize(20, 31), A.VerticalFlip(p=1), A.Normalize(0.4, 0.3), A.ToTensorV2()])
    images = next(iter(DataLoader(ImageFolder(root / "images", compose, loader=load), 4)))[0]
    assert_same(images, torch.stack([compose(image=load(path))["image"] for path in paths(root)]))


@pytest.mark.parametrize("fused", [True, False])
def test_each_view_may_be_a_bare_pipeline(root, fused):
    views = [A.Compose([A.Resize(size, size), A.HorizontalFlip(p=1), *CLOSING]) for size in (9, 20)]
    ours = ImageFiles(paths(root), None, MultiView(views), fuse=fused)[0][0]
    for image, view in zip(ours, views, strict=True):
        assert_same(image, library(view, root, 0)["image"])


def test_a_batch_that_is_converted_in_parts_keeps_its_order_and_its_source():
    def negate(image, **_):
        return np.subtract(255, image, out=image)

    pixels = np.random.default_rng(0).integers(0, 256, (7, 500, 500, 3), np.uint8)
    loader = DataLoader(ImageArrays(pixels, None, A.Compose([A.Lambda(image=negate), A.ToTensorV2()])), 7)
    assert np.array_equal(next(iter(loader))[0].permute(0, 2, 3, 1), 255 - pixels)


def test_a_crop_that_does_not_fit_names_the_file(root):
    with pytest.raises(ValueError, match=r"2\.png.* 24 high and 24 wide, less than the crop"):
        first_batch(ImageFiles(paths(root), None, A.Compose([A.CenterCrop(30, 30), *CLOSING])))


@pytest.mark.parametrize(
    "crop", [A.RandomCrop(20, 22), A.RandomResizedCrop((20, 22), interpolation=2, area_for_downscale="image")], ids=str
)
def test_leading_crops_and_flips_are_ops_with_the_librarys_pixels(root, crop):
    steps = A.Compose([crop, A.HorizontalFlip(0.3), A.VerticalFlip(), A.ToTensorV2()])
    dataset = ListFileSegmentation(root / "pairs.list", transforms=steps)
    assert states(dataset) == ["fused"] * 4
    seen = []
    for number in [*range(len(SIZES))] * 30:
        token = observed.set(lists := [])
        image, mask = dataset[number]
        observed.reset(token)
        window, *others = lists[0].of_sample(0)
        (top, left), (height, width), axes = window.corner, window.size, [op.axis for op in others if type(op) is Flip]
        replay = [A.Crop(left, top, left + width, top + height), A.Resize(20, 22, 2, area_for_downscale="image")]
        replay += [[A.VerticalFlip, A.HorizontalFlip][axis](1) for axis in axes]
        expected = library(A.Compose([*replay, A.ToTensorV2()]), root, number)
        assert torch.equal(image, expected["image"]) and torch.equal(mask, expected["mask"].long())
        seen.append((int(top), int(left), 1 in axes))
    assert len(set(seen)) > 60 and 20 < sum(flipped for *_, flipped in seen) < 55
