"""Every fused step against torchvision, on every type that it can receive. Run with NUMBA_BOUNDSCHECK=1 too."""

import contextlib
import copy
import platform
import random
import re
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from replay import Gallery, assert_same, differences, fused_batch, keyed, replay, steps_called
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from torchdata_vision import ImageArrays, ImageFiles, ListFileSegmentation
from torchdata_vision.engine.outputs import _STREAMED
from torchdata_vision.ops.form import Form, ImageField, MaskField
from torchdata_vision.planning.plan import Plan
from torchdata_vision.planning.rule import _RULES
from torchdata_vision.transforms import geometry, layout, opencv

pytestmark = pytest.mark.filterwarnings("ignore:.*(is deprecated|passing through|Anti-alias).*")

SIZES = [(37, 53), (1, 1), (64, 33), (2, 211), (211, 2), (24, 24), (5, 9), (97, 131)]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
REFUSALS = ValueError, TypeError, RuntimeError, IndexError, cv2.error
ROUNDING = 1e-3  # Of float32 arithmetic, in levels.


@dataclass(frozen=True, eq=False)
class Input:
    """A type that a step can receive, and the steps that lead to it."""

    lead: tuple = ()
    mode: str = "RGB"
    masked: bool = False
    unit: object = 1.0  # One level.


_TO_FLOAT = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
INPUTS = {
    "pil": Input(),
    "pil-grey": Input(mode="L"),
    "pil-mask": Input(masked=True),
    "uint8": Input((v1.PILToTensor(),)),
    "uint8-grey": Input((v1.PILToTensor(),), mode="L"),
    "uint8-mask": Input((v2.ToImage(),), masked=True),
    "float": Input((v1.ToTensor(), v1.Normalize(MEAN, STD)), unit=1 / 255 / np.array(STD)[:, None, None]),
    "float-grey": Input((v1.ToTensor(),), mode="L", unit=1 / 255),
    "float-mask": Input(_TO_FLOAT, masked=True, unit=1 / 255),
}
ALL = frozenset(INPUTS)
PIL_, UINT8, FLOAT, GREY, MASK = (
    {name for name in ALL if word in name} for word in ("pil", "uint8", "float", "grey", "mask")
)
LEVELS, TENSOR, COLOUR = PIL_ | UINT8, UINT8 | FLOAT, ALL - GREY
SMOOTH = "mean under 0.3 levels, and no bias"


@dataclass(frozen=True)
class Row:
    step: object
    fused_on: frozenset
    bound: object
    unit: object  # Of the output, where the step changes it.
    rounds: int  # Steps that choose among many operations need more draws.
    fits: object  # Which image sizes the step takes.

    def __str__(self):
        return ("v2." if isinstance(self.step, v2.Transform) else "v1.") + " ".join(repr(self.step).split())


def rows(kind, *arguments, on=ALL, bound=0, apis=(v1, v2), unit=None, rounds=1, fits=lambda size: True, **options):
    """A name stands for the steps of both APIs. ``arguments`` may be one function of the API."""
    if not isinstance(kind, str):
        return [Row(kind(*arguments, **options), on, bound, unit, rounds, fits)]
    late = arguments and callable(arguments[0])
    made = [getattr(api, kind)(*([arguments[0](api)] if late else arguments), **options) for api in apis]
    return [Row(step, on if api is v2 else on - MASK, bound, unit, rounds, fits) for api, step in zip(apis, made)]


with warnings.catch_warnings(action="ignore"):
    DEPRECATED_TO_TENSOR = rows(v2.ToTensor, unit=1 / 255)
FILLS = {tv_tensors.Mask: 255, "others": 9}
TABLE = [
    *rows("RandomHorizontalFlip"),
    *rows("RandomVerticalFlip", p=0.7),
    *rows("CenterCrop", 20),
    *rows("CenterCrop", (7, 40)),
    *rows("RandomCrop", (2, 5)),
    *rows("RandomCrop", 24, padding=4),
    *rows("RandomCrop", (30, 41), padding=[1, 2, 3, 4], pad_if_needed=True, fill=77),
    *rows("RandomCrop", 32, padding=[3, 1], pad_if_needed=True, padding_mode="reflect"),
    *rows("RandomCrop", 30, padding=1, pad_if_needed=True, padding_mode="symmetric"),
    *rows(v2.RandomCrop, 40, pad_if_needed=True, fill=FILLS),
    *rows("Pad", 3),
    *rows("Pad", [1, 0, 35, 2], fill=(200, 10, 90), apis=[v1], on={"pil"}),
    *rows(v2.Pad, [1, 0, 35, 2], fill=(200, 10, 90), on=COLOUR - MASK),
    *rows("Pad", [2, 5], fill=0.5, on=ALL - MASK),
    *(row for mode in ("edge", "reflect", "symmetric") for row in rows("Pad", [4, 1, 0, 7], padding_mode=mode)),
    *rows("Resize", 17, bound=1),
    *rows("Resize", [40], max_size=61, bound=1),
    *rows("Resize", (24, 71), interpolation=PIL.Image.BILINEAR, bound=1),
    *rows("Resize", (19, 45), antialias=False, bound=1),
    *rows("Resize", (1, 1), bound=1),
    *rows(v2.Resize, None, max_size=50, bound=1),
    *(
        row
        for mode in (Mode.NEAREST, Mode.NEAREST_EXACT)
        for size in ((22, 46), (74, 82))  # torch samples small outputs with another kernel.
        for row in rows("Resize", size, mode)
    ),
    *rows("Resize", (29, 47), Mode.BICUBIC, apis=[v1], on=PIL_, bound=SMOOTH),
    *rows(v2.Resize, (29, 47), Mode.BICUBIC, on=LEVELS, bound=SMOOTH),
    *rows("Resize", (29, 47), Mode.LANCZOS, on=PIL_, bound=SMOOTH),
    *rows("RandomResizedCrop", (23, 35), bound=1),
    *rows("RandomResizedCrop", 16, scale=(0.5, 1), ratio=(0.5, 3), interpolation=Mode.NEAREST),
    *rows("RandomResizedCrop", 70, interpolation=Mode.NEAREST_EXACT),
    *rows(v2.RandomResizedCrop, 33, interpolation=Mode.BICUBIC, on=LEVELS, bound=SMOOTH),
    *rows(v2.RandomResize, 3, 20, bound=1),
    *rows(v2.ScaleJitter, (60, 90), (0.5, 2.0), bound=1),
    *rows(v2.RandomShortestSize, [9, 20, 31], max_size=300, bound=1),
    *rows(v2.RandomShortestSize, 25, 40, Mode.NEAREST),
    *rows(v2.RandomZoomOut, FILLS, (1, 2.5), 0.8),
    *rows("RandomRotation", 180, on=PIL_, rounds=3),
    *(row for turn in (0, 45, 90, 180, -90) for row in rows(v2.RandomRotation, (turn, turn), on=PIL_)),
    *rows("RandomRotation", 30, fill=(1, 99, 255), on={"pil"}),
    *rows("RandomRotation", 60, Mode.BILINEAR, fill=128, on=PIL_, bound=1),
    *rows("RandomRotation", 60, Mode.BICUBIC, center=(3, 11.5), on=PIL_, bound=1),
    *rows("RandomAffine", 40, (0.1, 0.3), (0.5, 2), (-20, 30, 0, 15), on=PIL_, rounds=2),
    *rows("RandomAffine", 0, (0.2, 0), (0.7, 1.3), on=PIL_, rounds=2),  # Pillow treats an upright map otherwise.
    *rows("RandomAffine", 10, shear=9, interpolation=Mode.BILINEAR, center=(0, 5), fill=70, on=PIL_, bound=1),
    *rows(v2.RandomAffine, 90, interpolation=Mode.BICUBIC, fill=FILLS, on=PIL_, bound=1),
    *rows("RandomPerspective", 0.6, 0.8, fill=200, on=PIL_, bound=1, rounds=2, fits=lambda size: min(size) > 2),
    *rows(v2.RandomPerspective, 0.3, 1, Mode.NEAREST, FILLS, on=PIL_, fits=lambda size: min(size) > 2),
    *rows(v2.RandomPerspective, 0.4, 1, Mode.BICUBIC, on=PIL_, bound=1, fits=lambda size: min(size) > 2),
    *rows("RandomInvert", on=LEVELS),
    *rows("RandomSolarize", 99.5, 0.9, on=LEVELS),
    *rows("RandomPosterize", 3, 0.9, on=LEVELS),
    *rows("RandomEqualize", 0.9, on=LEVELS),
    *rows("RandomAutocontrast", 0.9, on=LEVELS),
    *rows("RandomAdjustSharpness", 2.3, 0.9, on=LEVELS, bound=1),
    *rows(v2.RandomPhotometricDistort, on=LEVELS, bound=SMOOTH, rounds=3),
    *rows(v2.RGB, on=ALL - {"float-grey"}),
    *rows(v2.Identity),
    *rows("Grayscale", on=LEVELS, bound=1),
    *rows("Grayscale", 3, on=LEVELS, bound=1),
    *rows("RandomGrayscale", 0.6, on=LEVELS, bound=1),
    *rows("ColorJitter", brightness=0.9, on=LEVELS, bound=1),
    *rows("ColorJitter", contrast=0.9, on=LEVELS, bound=1),
    *rows("ColorJitter", saturation=(0, 3), on=LEVELS, bound=1),
    *rows("ColorJitter", hue=0.5, on=LEVELS, bound=1),
    *rows("ColorJitter", 0.4, 0.4, 0.4, 0.1, on=LEVELS, bound=SMOOTH),
    *rows("GaussianBlur", 23, bound=1),
    *rows("GaussianBlur", (3, 9), sigma=(0.5, 6), bound=1),
    *rows("RandomErasing", 0.8, on=TENSOR),
    *rows("RandomErasing", 1, (0.1, 0.9), value=(3, 250, 70), on=TENSOR - GREY),
    *rows("TrivialAugmentWide", on=PIL_ - MASK, bound=1, rounds=8),
    *rows("TrivialAugmentWide", 9, Mode.BILINEAR, fill=[128], on=PIL_ - MASK, bound=1, rounds=8),
    *rows("TrivialAugmentWide", interpolation=Mode.BICUBIC, on=PIL_ - MASK, bound=1, rounds=4),
    *rows("TrivialAugmentWide", interpolation=Mode.BILINEAR, on=LEVELS - MASK, bound=1, rounds=5),
    *rows("AugMix", 10, 1, 1, 0.3, on=LEVELS - MASK, bound=1, rounds=5),
    *rows("AugMix", on=LEVELS - MASK, bound=SMOOTH, rounds=2),
    *rows("AugMix", 7, 2, 2, 4, False, on=LEVELS - MASK, bound=SMOOTH),
    *rows("AutoAugment", on=PIL_ - MASK, rounds=5),
    *rows("AutoAugment", v2.AutoAugmentPolicy.CIFAR10, on=PIL_ - MASK, rounds=5),
    *rows("AutoAugment", v2.AutoAugmentPolicy.SVHN, Mode.BICUBIC, [99], on=PIL_ - MASK, bound=SMOOTH, rounds=5),
    *rows("RandomChoice", lambda api: [api.Resize((9, 8), Mode.NEAREST), api.Pad(2), api.RandomVerticalFlip()]),
    *rows("RandomChoice", lambda api: [api.RandomRotation(9), api.RandomInvert(1)], p=[1, 3], on=PIL_),
    *rows("RandomOrder", lambda api: [api.RandomVerticalFlip(), api.Resize((9, 8), Mode.NEAREST)]),
    *rows("RandomOrder", lambda api: [api.Pad(3), api.RandomInvert(0.9), api.CenterCrop(30)], on=LEVELS),
    *rows("RandAugment", 1, 30, on=PIL_ - MASK, bound=1, rounds=5),
    *rows("RandAugment", on=PIL_ - MASK, bound=SMOOTH, rounds=3),
    *rows("RandomApply", lambda api: [api.Pad(2), api.RandomCrop(5), api.RandomVerticalFlip()], on=ALL),
    *rows("RandomApply", lambda api: torch.nn.ModuleList([api.GaussianBlur(3)]), bound=1),
    *rows("RandomApply", lambda api: [api.RandomApply([api.Resize((9, 8), Mode.NEAREST)], 0.8)], p=0.7),
    *rows("RandomApply", lambda api: [api.Compose([api.ColorJitter(0.5)])], on=LEVELS, bound=1),
    *rows("ToTensor", apis=[v1], on=PIL_, unit=1 / 255),
    *DEPRECATED_TO_TENSOR,
    *rows("PILToTensor", apis=[v1], on=PIL_),
    *rows(v2.PILToTensor),
    *rows(v2.ToImage),
    *rows(v2.ToPureTensor),
    *rows(v2.ToDtype, torch.float32, on=TENSOR),
    *rows(v2.ToDtype, torch.float32, scale=True, on=TENSOR, unit=1 / 255),
    *rows(v2.ToDtype, torch.uint8, scale=True, on=UINT8),
    *rows(v2.ToDtype, {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int32, "others": None}),
    *rows("ConvertImageDtype", torch.float32, on=TENSOR - MASK, unit=1 / 255),
    *rows("Normalize", MEAN, STD, on=FLOAT - GREY, unit=1 / 16),
    *rows("Normalize", [0.5], [0.25], inplace=True, on=FLOAT, unit=1 / 16),
    *rows(geometry.RandomScale, (0.5, 2.0), bound=1),
    *rows(geometry.PadTo, 40),
    *rows(geometry.PadTo, 41, centred=True, mask_fill=7),
    *rows(geometry.FlooredCenterCrop, 26),
    *rows(geometry.RandomWholeRotation, -15, 15, on=PIL_ - MASK),
    *rows(opencv.CubicResize, 9, on=LEVELS - MASK),
    *rows(opencv.RandomLinearScale, (0.5, 2.0), bound=1),
    *rows(layout.ReduceMask, (1, 2, 3), fits=lambda size: min(size) >= 3),
    *rows(layout.ReduceMask, (4, 8, 16), centres=False, fits=lambda size: min(size) >= 16),
    *rows(layout.ReorderChannels, (2, 0, 1), on=UINT8 - GREY),
    *rows(layout.SubtractMeanImage, torch.linspace(0, 1, 37 * 53).reshape(1, 37, 53), on=FLOAT, fits=(37, 53).__eq__),
    *rows(layout.Flatten, (3, 37, 53), on=TENSOR - MASK, unit=1 / 255),
]


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    return Gallery(tmp_path_factory.mktemp("gallery"), SIZES)


def dataset_of(gallery, given, steps, **options):
    transform = v2.Compose([*given.lead, *steps]) if given.lead or steps else None
    if given.masked:
        return ListFileSegmentation(gallery.pairs, transforms=transform, **options)
    return ImageFiles(gallery.paths, transform=transform, image_mode=given.mode, **options)


def outputs(dataset, given, indices):
    return [sample if given.masked else sample[0] for sample in fused_batch(dataset, indices)]


@cache
def inputs_of(gallery, given):
    images = [image.convert(given.mode) for image in gallery.images]
    values = zip(images, gallery.masks) if given.masked else images
    return [replay(v2.Compose(given.lead) if given.lead else None, value, *keyed([0])) for value in values]


def references(step, indices, values, position):
    """torchvision's result for each index that it accepts: it refuses some images as too small."""
    results, inplace = {}, getattr(step, "inplace", False)
    for number, (index, value) in enumerate(zip(indices, values)):
        with contextlib.suppress(*REFUSALS):
            results[number] = replay(step, copy.deepcopy(value) if inplace else value, index, position)
    return results


def assert_within(bound, actual, expected, unit, context):
    errors = [differences(*pair) / unit for pair in zip(actual, expected, strict=True)]
    # torch's antialiased resize of floats to a single column is wrong: it disagrees with its own transpose.
    floats = "float" in str(getattr(expected[0][0] if isinstance(expected[0], tuple) else expected[0], "dtype", ""))
    floats |= platform.machine() != "x86_64" and "uint8" in str(context)  # There, uint8 goes through floats.
    sound = [error.ravel() for error in errors if not (bound and floats and error.shape[-1] == 1 < error.shape[-2])]
    errors = np.concatenate([np.zeros(1), *sound])
    if bound == SMOOTH:
        assert np.abs(errors).mean() < 0.3 and abs(errors.mean()) < 0.1, context
    else:
        assert np.abs(errors).max() <= bound + ROUNDING, context


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_step_matches_torchvision_on_each_type(gallery, row):
    fitting = [number for number, size in enumerate(SIZES) if row.fits(size)]
    for name in sorted(row.fused_on):
        given = INPUTS[name]
        indices = [index for stream in range(row.rounds) for index in keyed(fitting, stream)]
        values = [inputs_of(gallery, given)[index] for index in indices]
        expected = references(row.step, indices, values, len(given.lead))
        assert len(expected) >= min(3, len(fitting)), name
        indices, dataset = [indices[number] for number in expected], dataset_of(gallery, given, [row.step])
        actual = outputs(dataset, given, indices)
        assert_within(row.bound, actual, list(expected.values()), row.unit or given.unit, name)
        alone = dataset[indices[0]]
        assert_same(alone if given.masked else alone[0], actual[0])


def test_the_table_has_a_row_for_every_rule():
    untried = {kind for kind in _RULES if isinstance(kind, type)} - {type(row.step) for row in TABLE}
    elsewhere = {"ImageClassification", "Delivery", "_Leading", "_Drawn", "_ToArrays", "_Closing"}
    assert {kind.__name__ for kind in untried if not hasattr(kind, "_stands_for")} <= elsewhere


def is_fused(step, given):
    start = Form(ImageField(len(given.mode)), MaskField() if given.masked else None)
    return not Plan(v2.Compose([*given.lead, step]), start.fields).segment(0, start).then


def test_the_manuals_table_is_that_of_the_rules():
    page = (Path(__file__).parents[2] / "docs" / "from-torchvision.md").read_text(encoding="utf-8")
    claimed = {
        name: [bool(mark.strip()) for mark in marks]
        for names, *marks in re.findall(r"(?m)^\| (`.*?) \|(.*?)\|(.*?)\|(.*?)\|(.*?)\|.*\|$", page)
        for name in re.findall(r"`(\w+)`", names)
    }
    steps = [row.step for row in TABLE if type(row.step).__module__.startswith("torchvision.")]
    steps = [step for step in steps if not isinstance(getattr(step, "dtype", None), dict)]  # Passes over a PIL image.
    steps += [v2.AutoAugment(interpolation=Mode.BILINEAR), v2.RandAugment(interpolation=Mode.BILINEAR)]
    found = {}
    for step in steps:
        fused = [any(is_fused(step, INPUTS[name]) for name in names) for names in (["pil"], ["uint8"], ["float"], MASK)]
        found[type(step).__name__] = np.logical_or(found.get(type(step).__name__, False), fused).tolist()
    assert claimed == found


def test_steps_run_as_written_on_the_other_types(gallery):
    for row in TABLE:
        for name in sorted(ALL - row.fused_on - MASK) if isinstance(row.step, torch.nn.Module) else ():
            if str(row).startswith("v1.Pad(") and name not in GREY:
                continue  # v1 refuses a colour as the fill of a tensor. The kernels serve it.
            with steps_called() as called, contextlib.suppress(*REFUSALS, AttributeError):
                dataset_of(gallery, INPUTS[name], [row.step])[0]
            assert row.step in called, (str(row), name)


def grow(rng, gallery, given, indices, length):
    """Add random rows to a pipeline for as long as all of it is fused, holding each to its bound. Returns the steps."""
    steps, values = [], [inputs_of(gallery, given)[index] for index in indices]
    start = Form(ImageField(len(given.mode)), MaskField() if given.masked else None)
    for row in rng.choices([row for row in TABLE if row.fits((1, 1))], k=10 * length):
        segment = Plan(v2.Compose([*given.lead, *steps, row.step]), start.fields).segment(0, start)
        if len(steps) == length or segment.then or segment.form.output.flat:
            continue
        if expected := references(row.step, indices, values, len(given.lead) + len(steps)):
            steps.append(row.step)
            indices = [indices[number] for number in expected]
            values = outputs(dataset_of(gallery, given, steps), given, indices)
            unit = np.array(segment.form.image.scale[: segment.form.image.channels])[:, None, None]
            # These images may have too few pixels for a mean; the table's test takes it.
            assert_within(15 if row.bound == SMOOTH else row.bound, values, list(expected.values()), unit, steps)
    return steps, indices


@pytest.mark.parametrize("seed", range(27))
def test_each_step_of_a_random_pipeline_is_right_for_what_it_is_given(gallery, seed):
    given = INPUTS[sorted(ALL)[seed % len(ALL)]]
    steps, _ = grow(random.Random(seed), gallery, given, keyed(range(len(SIZES) - 1), seed), 6)
    assert steps


@pytest.mark.parametrize("seed", range(18))
def test_arrays_files_and_the_cache_give_the_same_bytes_in_any_batch(tmp_path, seed):
    """Arrays take one kernel call a batch, files one a sample, and the cache cuts the plan in two."""
    rng, given = random.Random(seed), INPUTS[sorted(ALL)[seed % len(ALL)]]
    gallery = Gallery(tmp_path, [rng.choice([(32, 32), (35, 19), (70, 17)])] * 4)
    steps, indices = grow(rng, gallery, given, keyed([3, 0, 1, 2, 0], seed), 5)
    files = dataset_of(gallery, given, steps)
    batch = fused_batch(files, indices)
    cached = dataset_of(gallery, given, steps, cache=tmp_path / "cache")
    sources = [cached, cached]  # Cold, then warm.
    if not given.masked:
        data = np.stack([image.convert(given.mode) for image in gallery.images])
        sources.append(ImageArrays(data, transform=files.transform))
    for source in sources:
        assert_same(fused_batch(source, indices), batch)
    assert_same([sources[-1][index] for index in indices], batch)


@pytest.mark.parametrize("size", [(1, 700), (700, 1), (700, 5), (3, 1500), (300, 451)], ids=str)
@pytest.mark.parametrize("mode", [Mode.BILINEAR, Mode.BICUBIC, Mode.LANCZOS, Mode.NEAREST])
def test_large_ratios_and_extreme_aspects(size, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (1, *size, 3), np.uint8)
    for target in (1, 1), (7, 160), (224, 3), (size[0], 65), (65, size[1]):
        step = v2.Resize(target, mode)
        actual = outputs(ImageArrays(pixels, transform=step), INPUTS["pil"], [0])
        bound = {Mode.BILINEAR: 1, Mode.NEAREST: 0}.get(mode, SMOOTH)
        assert_within(bound, actual, [step(PIL.Image.fromarray(pixels[0]))], 1, target)


@pytest.mark.parametrize(
    "step",
    [
        v2.Pad(0),
        v2.RandomCrop((200, 202)),
        v2.RandomCrop((208, 224), padding=12, fill=(1, 2, 3)),
        v2.RandomResizedCrop((216, 226)),
        v2.Compose([v2.Resize(200), v2.RandomCrop(208, padding=20, padding_mode="reflect")]),
        v2.Compose([v2.Resize(220), v2.RandomCrop(208, padding=4)]),
        v2.Resize((1440, 30)),
        v2.Grayscale(3),
    ],
)
def test_a_batch_too_large_for_the_processors_caches(step):
    """Its floats are written with other instructions: row by row where sizes allow, else at the end."""
    pixels = np.random.default_rng(0).integers(0, 256, (18, 223, 227, 3), np.uint8)
    ending = v2.PILToTensor(), layout.ReorderChannels((2, 1, 0)), v2.ToDtype(torch.float32, scale=True)
    transform = v2.Compose([step, v2.RandomHorizontalFlip(), *ending, v2.Normalize(MEAN, STD)])
    indices = keyed(range(18))
    expected = [replay(transform, PIL.Image.fromarray(pixels[index]), index) for index in indices]
    assert sum(image.nbytes for image in expected) > _STREAMED
    dataset = ImageArrays(pixels, transform=transform)
    level = 1 / 255 / min(STD) if "Resize" in str(step) else 0
    assert_same(outputs(dataset, INPUTS["pil"], indices), expected, level + 1e-5)


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="torchvision may go through floats")
@pytest.mark.parametrize("antialias", [True, False])
def test_uint8_tensors_are_resized_with_torchs_own_weights(gallery, antialias):
    """With finer weights, a pixel can be off by a level on each axis: too rare to find, but two in all."""
    given, step = INPUTS["uint8"], v2.Resize((45, 71), antialias=antialias)
    actual = outputs(dataset_of(gallery, given, [step]), given, range(len(SIZES)))
    assert_same(actual, list(map(step, inputs_of(gallery, given))))
