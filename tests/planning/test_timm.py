"""timm's steps against timm: pixels with the drawn parameters replayed, then the draws, then its loader."""

import os
import pickle
import random
import re
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import timm
import torch
from replay import Gallery, assert_same, differences, keyed, replay
from test_random import DRAWS, assert_alike, chart, copies, traits
from timm.data import auto_augment, create_loader, create_transform
from timm.data import transforms as steps
from timm.data.random_erasing import RandomErasing
from torchvision import transforms as v1

from torchdata_vision import ImageFiles, ImageFolder, load_config
from torchdata_vision._compat.modules import qualified_name
from torchdata_vision.ops.form import Form, ImageField
from torchdata_vision.planning.plan import Plan
from torchdata_vision.planning.rule import _RULES
from torchdata_vision.planning.rules.timm import probe

SIZES = [(37, 53), (64, 33), (24, 24), (11, 9), (97, 131)]
NORMALIZE = v1.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
DEIT = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic"}


def settings(interpolation=PIL.Image.NEAREST, **more):
    return {"translate_const": 9, "img_mean": (124, 116, 104), "interpolation": interpolation, **more}


def rand(config, **more):
    return auto_augment.rand_augment_transform(config, settings(**more))


def auto(config, **more):
    return auto_augment.auto_augment_transform(config, settings(**more))


def mix(config):
    return auto_augment.augment_and_mix_transform(config, settings())


def erasing(*arguments, **options):
    return v1.Compose([steps.MaybeToTensor(), NORMALIZE, RandomErasing(*arguments, device="cpu", **options)])


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    return Gallery(tmp_path_factory.mktemp("gallery"), SIZES)


def obstacle(transform, channels=3):
    then = Plan(transform).segment(0, Form(ImageField(channels))).then
    return then and then.reason


def errors(gallery, transform, rounds, mode="RGB"):
    assert not obstacle(transform, len(mode))
    indices = [index for stream in range(rounds) for index in keyed(range(len(SIZES)), stream)]
    dataset = ImageFiles(gallery.paths, transform=transform, image_mode=mode)
    actual = [image for image, _ in dataset.__getitems__(indices)]
    assert_same(dataset[indices[-1]][0], actual[-1])
    expected = [replay(transform, gallery.images[index].convert(mode), index) for index in indices]
    return np.abs(np.concatenate([differences(*pair).ravel() for pair in zip(actual, expected)]))


EXACT = [
    steps.RandomResizedCropAndInterpolation((23, 35), interpolation="random"),
    steps.RandomResizedCropAndInterpolation(16, (0.9, 1), (0.2, 0.5), "nearest"),
    steps.ResizeKeepRatio((20, 30), interpolation="bicubic"),
    steps.ResizeKeepRatio(41, 1.0, "lanczos"),
    steps.ResizeKeepRatio(30, 0.4, "random", 0.6, (0.5, 1.5), True, 0.6),
    steps.ResizeKeepRatio(30, random_scale_prob=0.7),
    steps.CenterCropOrPad((30, 40), fill=[9, 99, 199]),
    steps.CenterCropOrPad(35, padding_mode="reflect"),
    steps.RandomCropOrPad((30, 40), 77),
    steps.RandomCropOrPad(35, padding_mode="reflect"),
    steps.TrimBorder(3),
    steps.MaybeToTensor(),
    steps.MaybePILToTensor(),
    steps.ToTensor(),
    v1.Compose([v1.PILToTensor(), steps.MaybeToTensor(), RandomErasing(0.9, device="cpu")]),
    erasing(0.8, max_count=3),
    erasing(1, 0.5, 1, min_count=2),
    *map(rand, ["rand-m9-mstd0.5-inc1", "rand-m7-n3-p0.9", "rand-m20-mmax30-inc1", "rand-mstd101-tweights"]),
    *map(rand, ["rand-m6-t3a", "rand-m8-mstd2-t3aw"]),
    *map(auto, ["original-mstd0.5", "originalr", "v0", "v0r", "3a"]),
    *map(mix, ["augmix-m5-w4-d2", "augmix-a0.3-mstd1"]),
]


@pytest.mark.parametrize("step", EXACT, ids=lambda step: type(step).__name__)
def test_step_gives_timms_pixels(gallery, step):
    assert errors(gallery, step, rounds=8).max() < 1e-4


@pytest.mark.parametrize("name", auto_augment.NAME_TO_OP)
def test_each_operation_at_any_magnitude_with_any_filter(gallery, name):
    filters = PIL.Image.NEAREST, PIL.Image.BILINEAR, PIL.Image.BICUBIC
    for mode, fill in ("RGB", (1, 99, 255)), ("L", (70,)):
        options = settings(filters, img_mean=fill, magnitude_std=float("inf"), magnitude_max=25)
        step = auto_augment.RandAugment([auto_augment.AugmentOp(name, 1.0, 28, options)], 1)
        found = errors(gallery, step, rounds=3, mode=mode)
        assert found.max() <= name.startswith(("Rotate", "Shear", "Translate")) and found.mean() < 0.01


def test_to_numpy_gives_arrays(gallery):
    transform = v1.Compose([v1.CenterCrop(9), steps.ToNumpy()])
    dataset = ImageFiles(gallery.paths, transform=transform)
    assert not obstacle(transform)
    for (image, _), original in zip([dataset[0], *dataset.__getitems__([1, 2])], gallery.images):
        assert type(image) is np.ndarray and image.dtype == np.uint8 and np.array_equal(image, transform(original))
    batch, _ = next(iter(torch.utils.data.DataLoader(dataset, 3)))
    assert np.array_equal(batch.numpy(), [transform(image) for image in gallery.images[:3]])
    dataset.transform = v1.Compose([transform, steps.MaybeToTensor()])  # Which takes an array for H×W×C.
    assert_same(dataset[0][0], dataset.transform(gallery.images[0]))


def test_every_rule_has_been_tried():
    tried = {qualified_name(type(step)) for each in [*EXACT, steps.ToNumpy()] for step in Plan(each).steps}
    assert {name for name in _RULES if str(name).startswith("timm.")} <= tried


def test_the_manual_names_the_steps_that_have_rules():
    page = (Path(__file__).parents[2] / "docs" / "from-torchvision.md").read_text(encoding="utf-8")
    section = page.partition("### timm")[2].partition("\n#")[0]
    ruled = {name.rpartition(".")[2] for name in _RULES if str(name).startswith("timm.")}
    assert set(re.findall(r"`([A-Z]\w+)`", section)) - {"ImageFolder"} == ruled
    assert all(each in section for each in probe.CHECKED_VERSIONS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crop_mode": "border", "crop_border_pixels": 2},
        {"crop_mode": "squash", "use_prefetcher": True},
        {"is_training": True, "no_aug": True},
        {"is_training": True, "train_crop_mode": "rkrr", "interpolation": "random", "grayscale_prob": 0.3},
        {**DEIT, "re_prob": 0.25},
    ],
    ids=str,
)
def test_create_transform_is_fused(gallery, options):
    assert errors(gallery, create_transform(32, **options), rounds=4).mean() < 1e-3


@pytest.mark.parametrize(
    "step",
    [
        steps.RandomResizedCropAndInterpolation(32, interpolation="nearest"),
        steps.ResizeKeepRatio(20, 0.5, "nearest", 0.7, (0.5, 2), True, 0.4, (0.5, 2)),
        steps.RandomCropOrPad((30, 20)),
        v1.Compose([steps.MaybePILToTensor(), RandomErasing(0.7, max_count=3, device="cpu")]),
        rand("rand-m5-mstd3-inc1"),
        rand("rand-n3-p0.9-mstd101-tweights"),
        auto("v0-mstd0.5"),
        mix("augmix-m7-a0.5"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_results_are_distributed_as_timms(step):
    image = chart(23, 31)
    assert not obstacle(step)
    ours = [traits(result) for result, _ in copies(image, step).__getitems__(keyed(range(DRAWS)))]
    random.seed(0), np.random.seed(0)
    assert_alike(ours, [traits(step(PIL.Image.fromarray(image))) for _ in range(DRAWS)])


@pytest.mark.parametrize("mode", ["pixel", "rand"])
def test_erasing_with_noise(mode):
    transform = erasing(1, 0.2, 0.3, mode=mode)
    plain = NORMALIZE(v1.ToTensor()(image := chart(23, 31)))
    erased = [result for result, _ in copies(image, transform).__getitems__(keyed(range(DRAWS)))]
    noise = [result[:, ((result - plain).abs() > 1e-4).any(0)].numpy() for result in erased]
    assert all((np.ptp(each, axis=1) > 0).all() == (mode == "pixel") for each in noise)
    assert_alike(np.array([each[:, 0] for each in noise]), np.random.default_rng(0).normal(size=(3000, 3)))
    assert abs(np.corrcoef([each[:2, 0] for each in noise], rowvar=False)[0, 1]) < 0.2


def test_edits_take_effect_and_what_no_kernel_does_runs_as_written(gallery):
    step = auto_augment.RandAugment([op := auto_augment.AugmentOp("Invert", 1.0)], 1)
    dataset, image = pickle.loads(pickle.dumps(ImageFiles(gallery.paths, transform=step))), gallery.images[0]
    step, (op,) = dataset.transform, dataset.transform.ops
    assert_same(dataset[0][0], step(image))
    op.prob = 0.0
    assert_same(dataset[0][0], image)
    op.prob, op.aug_fn = 1.0, lambda image, **_: image.rotate(90)
    assert "has no kernel" in dataset.explain()
    assert np.array_equal(dataset[0][0], image.rotate(90))
    assert "img_mean" in obstacle(rand("rand", img_mean=128))  # Pillow would take it for red.
    assert "cpu" in obstacle(v1.Compose([v1.ToTensor(), RandomErasing()]))


def test_the_probe_admits_another_version_only_if_it_behaves_alike(monkeypatch, tmp_path):
    monkeypatch.setattr(timm, "__version__", "9.9")
    probe._behaves.cache_clear()
    before = random.getstate(), np.random.get_state()[1].tolist()
    assert [obstacle(step) for step in [*EXACT, steps.ToNumpy()] if obstacle(step)] == []
    assert before == (random.getstate(), np.random.get_state()[1].tolist())

    with open(auto_augment.__file__) as source:
        (tmp_path / "changed.py").write_text(source.read() + "\n_LEVEL_DENOM = 11.0\n")
    monkeypatch.setattr(auto_augment.__spec__.loader, "path", str(tmp_path / "changed.py"))
    probe._behaves.cache_clear()
    assert "timm 9.9" in obstacle(rand("rand"))
    probe._behaves.cache_clear()


@pytest.fixture
def folder(gallery, tmp_path):
    for number, image in enumerate(gallery.images[:4]):
        (tmp_path / f"class{number % 2}").mkdir(exist_ok=True)
        image.save(tmp_path / f"class{number % 2}" / f"{number}.png")
    return tmp_path


@pytest.mark.parametrize("use_prefetcher", [True, False])
def test_create_loader_gives_the_batches_of_timms_own_data_set(folder, use_prefetcher):
    options = {"num_workers": 1, "device": torch.device("cpu"), "use_prefetcher": use_prefetcher}
    ours, theirs = ImageFolder(folder), timm.data.ImageDataset(str(folder))
    assert_same(*(list(create_loader(dataset, (3, 16, 16), 3, **options)) for dataset in (ours, theirs)), 1e-5)
    assert not obstacle(ours.transform)
    for form in {}, {"basename": True}, {"absolute": True}:
        assert ours.filenames(**form) == theirs.filenames(**form)
        assert ours.filename(-1, **form) == theirs.filename(-1, **form)
    assert ImageFiles(ours.paths).filenames() == list(map(os.fspath, ours.paths))


def test_repeated_augmentation_draws_anew_for_each_repeat(folder):
    dataset = ImageFolder(folder)
    dataset.transform = create_transform(16, **DEIT, use_prefetcher=True)
    sampler = timm.data.distributed_sampler.RepeatAugSampler(dataset, 1, 0, False, 2, selected_round=0)
    images, labels = next(
        iter(torch.utils.data.DataLoader(dataset, 4, sampler=sampler, collate_fn=timm.data.loader.fast_collate))
    )
    assert list(sampler) == [0, 0, 1, 1] and labels.tolist() == [0] * 4
    assert len({image.numpy().tobytes() for image in images}) == 4


def test_a_config_names_timms_transform(tmp_path, monkeypatch):
    (tmp_path / "train" / "class").mkdir(parents=True)
    PIL.Image.new("RGB", (9, 9)).save(tmp_path / "train" / "class" / "0.png")
    config = load_config("deit", root=tmp_path)
    (built,) = config.dataset("train", cache=False).transform.transforms
    assert repr(built) == repr(create_transform(224, **DEIT, re_prob=0.25, re_mode="pixel"))
    monkeypatch.setitem(sys.modules, "timm.data.transforms_factory", None)
    with pytest.raises(ValueError, match=r"timm\.create_transform: .*pip install timm"):
        config.dataset("train")


@pytest.mark.parametrize(
    "options",
    [
        {"collate_fn": timm.data.FastCollateMixup(0.8, 1.0, num_classes=2), "num_workers": 1},
        {"num_aug_splits": 2, "num_workers": 0},
    ],
    ids=["mixup", "splits"],
)
def test_create_loader_with_timms_other_ways_to_a_batch(folder, options):
    splits = options.get("num_aug_splits", 1)
    dataset = timm.data.AugMixDataset(ImageFolder(folder)) if splits > 1 else ImageFolder(folder)
    ((images, labels),) = create_loader(dataset, (3, 16, 16), 4, device=torch.device("cpu"), **DEIT, **options)
    assert images.shape == (4 * splits, 3, 16, 16) and len(images.flatten(1).unique(dim=0)) > 1
    assert labels.sum().item() == pytest.approx(4)
