"""The reference for fused steps: the library's own code, given the parameters that the engine drew."""

import contextlib
import copy
import math
from unittest import mock

import numpy as np
import PIL.Image
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from tests.support.replay_timm import replay_timm
from torchdata_vision.ops.form import IMAGE, IMAGE_AND_MASK
from torchdata_vision.planning import choices
from torchdata_vision.planning.rule import flatten
from torchdata_vision.sampling.draws import Draws, derive
from torchdata_vision.sampling.keys import KeyedIndex, draw_keys
from torchdata_vision.transforms import MultiView

OPERATIONS = 14  # Of RandAugment and TrivialAugmentWide.
BY_CHANCE = {
    f"Random{name}"
    for name in [
        "HorizontalFlip",
        "VerticalFlip",
        "Grayscale",
        "Invert",
        "Solarize",
        "Posterize",
        "Autocontrast",
        "Equalize",
        "AdjustSharpness",
    ]
}


class FixedIndex(KeyedIndex):
    """Gives the same draws however often it is read, so that they can be replayed."""

    def next_stream(self):
        return self.stream


def keyed(indices, stream=0):
    """Indices whose draws are fixed by ``stream``."""
    return [FixedIndex(index, stream) for index in indices]


def replay(transform, value, index, first=0):
    """What ``transform`` makes of an image, or of an (image, mask) tuple, with the draws of a keyed index.

    ``first`` is the position of its first step in the pipeline. Foreign steps must not be random.
    """
    return replay_key(transform, value, draw_keys([index])[0], first)


def replay_key(transform, value, key, first=0):
    paired = isinstance(value, tuple)
    for position, step in enumerate(flatten(transform, IMAGE_AND_MASK if paired else IMAGE), first):
        if type(step) is MultiView:
            keys = [derive(key, (position + 1 << 32) + number) for number in range(len(step.transforms))]
            value = [replay_key(view, value, own) for view, own in zip(step.transforms, keys)]
        else:
            value = _replay_step(step, value, Draws(key, position), paired)
    return value


def _edited(step, **attributes):
    step = copy.copy(step)
    vars(step).update(attributes)
    return step


def _pinned(step, **parameters):
    """The step, always choosing these parameters. v1 takes them in this order."""
    values = tuple(parameters.values())
    drawn = values if len(values) > 1 else values[0]
    return _edited(step, make_params=lambda inputs: parameters, get_params=lambda *_, **__: drawn)


def _random_crop(step, image, draws):
    def corner(padded):
        return draws.below(np.array([padded]) - step.size + 1)[0].tolist()

    if isinstance(step, v2.Transform):
        parameters = step.make_params([image])
        left, top, right, bottom = parameters["padding"]
        height, width = functional.get_size(image)
        parameters["top"], parameters["left"] = corner([top + height + bottom, left + width + right])
        return _pinned(step, **parameters)

    def get_params(padded, size):
        v1.RandomCrop.get_params(padded, size)  # Refuses an image that is too small.
        return *corner(functional.get_size(padded)), *size

    return _edited(step, get_params=get_params)


def _augment(step, image, draws):
    """These steps have no hook for their parameters, so torch's generator is scripted."""
    bins, count = step.num_magnitude_bins, getattr(step, "num_ops", 1)
    for _ in range(count):
        operation, level, negated = choices.operations(draws, OPERATIONS, bins)[0].tolist()
        answers = {OPERATIONS: operation, bins: level, 2: negated}
        with _scripted(randint=lambda high, *_, answers=answers, **__: answers[high], rand=1 - negated):
            image = _edited(step, num_ops=1)(image)
    return image


def _auto_augment(step, draws):
    policy = draws.below(np.array([25])).item()
    lucks, signs = draws.uniform(4).reshape(2, 2).T
    if not isinstance(step, v2.Transform):
        return _pinned(step, policy=policy, lucks=lucks, signs=signs >= 0.5), contextlib.nullcontext()
    answers = []  # v2 draws a sign only for a signed operation that it applies.
    for (name, chance, _), luck, sign in zip(step._policies[policy], lucks, signs):
        answers += [luck, sign] if luck < chance and step._AUGMENTATION_SPACE[name][1] else [luck]
    return step, _scripted(randint=policy, rand=lambda *_: answers.pop(0))


def _aug_mix(step, draws):
    modern, count = isinstance(step, v2.Transform), 13 if step.all_ops else 9
    shares, weights = map(torch.from_numpy, choices.mixing_weights(draws, step.alpha, step.mixture_width))
    numbers, signs = [], []
    for depth in choices.chain_depths(draws, step.mixture_width, step.chain_depth)[0].tolist():
        numbers += [depth] * (step.chain_depth <= 0)
        turns = step.chain_depth if step.chain_depth > 0 else 3
        for operation, level, negated in [choices.operations(draws, count, step.severity)[0] for _ in range(turns)][
            :depth
        ]:
            signed, graded = operation not in range(5, 9), operation not in (7, 8)
            numbers += [operation, *[level] * graded, *[negated] * (signed and not modern)]
            signs += [1 - negated] * signed
    step = _edited(step, _sample_dirichlet=mock.Mock(side_effect=[shares, weights]))
    return step, _scripted(randint=lambda *_, **__: numbers.pop(0), rand=lambda *_: signs.pop(0))


def _perspective(step, sizes, draws):
    step = _edited(step, p=float(draws.chance(step.p)[0]))
    corners, moved = (each[0].tolist() for each in choices.perspective_corners(draws, sizes, step.distortion_scale))
    if not isinstance(step, v2.Transform):
        return _pinned(step, corners=corners, moved=moved)
    return _pinned(step, coefficients=v1.functional._get_perspective_coeffs(corners, moved))


def _distortion(step, image, draws):
    names = "brightness", "contrast", "saturation", "hue"
    drawn = choices.distortions(draws, [getattr(step, name) for name in names], step.p)
    factors, applied, early, order = (each[0].tolist() for each in drawn)
    chosen = {f"{name}_factor": factor if wanted else None for name, factor, wanted in zip(names, factors, applied)}
    permuted = applied[4] and functional.get_num_channels(image) == 3
    return _pinned(step, **chosen, contrast_before=early, channel_permutation=order if permuted else None)


def _replay_all(transforms, value, draws, paired):
    for member in flatten(v2.Compose(list(transforms)), IMAGE_AND_MASK if paired else IMAGE):
        value = _replay_step(member, value, draws, paired)
    return value


def _scripted(**answers):
    def answering(answer):
        return lambda *arguments, **options: torch.tensor(answer(*arguments, **options) if callable(answer) else answer)

    return mock.patch.multiple(torch, **{name: answering(answer) for name, answer in answers.items()})


def _replay_step(step, value, draws, paired):
    image, script = value[0] if paired and isinstance(value, tuple) else value, contextlib.nullcontext()

    def sizes():
        return np.array([functional.get_size(image)])

    def log_ratio():
        return step._log_ratio.tolist() if isinstance(step, v2.Transform) else [*map(math.log, step.ratio)]

    if type(step).__module__.startswith("timm."):
        return replay_timm(step, value, draws)
    match type(step).__name__:
        case name if name in BY_CHANCE:
            step = _edited(step, p=float(draws.chance(step.p)[0]))
        case "RandomApply":
            return _replay_all(step.transforms, value, draws, paired) if draws.chance(step.p)[0] else value
        case "RandomChoice" | "RandomOrder":
            even = [1] * len(step.transforms)
            order = choices.weighted(draws, step.p or even) if hasattr(step, "p") else choices.shuffled(draws, even)[0]
            keys = draws.seeds()
            for number in order.tolist():
                value = _replay_all([step.transforms[number]], value, Draws(keys, number), paired)
            return value
        case "RandomAffine":
            ranges = step.translate or (0, 0), step.scale or (1, 1), [*(step.shear or (0, 0)), 0, 0][:4]
            angle, right, down, scale, *shear = choices.affine(draws, sizes(), step.degrees, *ranges)[0].tolist()
            step = _pinned(step, angle=angle, translate=(int(right), int(down)), scale=scale, shear=shear)
        case "RandomPerspective":
            step = _perspective(step, sizes(), draws)
        case "RandomZoomOut":
            step = _edited(step, p=float(draws.chance(step.p)[0]))
            top, left, bottom, right = np.ravel(choices.zoomed_margins(draws, sizes(), step.side_range)).tolist()
            step = _pinned(step, padding=[left, top, right, bottom])
        case "RandomShortestSize":
            script = _scripted(randint=lambda count, shape: draws.below(np.array([count])).item())
        case "RandomPhotometricDistort":
            step = _distortion(step, image, draws)
        case "AutoAugment":
            step, script = _auto_augment(step, draws)
        case "AugMix":
            step, script = _aug_mix(step, draws)
        case "RandomCrop":
            step = _random_crop(step, image, draws)
        case "RandomResizedCrop":
            box = choices.resized_crop_boxes(draws, sizes(), step.scale, log_ratio(), step.ratio)
            step = _pinned(step, **dict(zip(("top", "left", "height", "width"), np.ravel(box).tolist())))
        case "RandomRotation":
            step = _pinned(step, angle=draws.between(*step.degrees).item())
        case "RandomWholeRotation":
            step = _pinned(step, angle=math.floor(draws.between(step.low, step.high).item()))
        case "RandomScale" | "RandomLinearScale":
            step = _pinned(step, size=(sizes()[0] * draws.between(*step.scale)).astype(int).tolist())
        case "RandomResize":
            script = _scripted(randint=lambda low, high, shape: low + draws.below(np.array([high - low])).item())
        case "ScaleJitter":
            factor = draws.between(*step.scale_range).item()
            step = _edited(step, scale_range=(factor, factor))
        case "GaussianBlur":
            sigma = draws.between(*step.sigma).item()
            step = _pinned(step, sigma=[sigma, sigma] if isinstance(step, v2.Transform) else sigma)
        case "ColorJitter":
            ranges = {name: getattr(step, name) for name in ("brightness", "contrast", "saturation", "hue")}
            order, factors = (each[0].tolist() for each in choices.jitter(draws, list(ranges.values())))
            drawn = {f"{name}_factor": ranges[name] and factor for name, factor in zip(ranges, factors)}
            step = _pinned(step, fn_idx=order, **drawn)
        case "RandomErasing":
            chosen = float(draws.chance(step.p)[0])
            box = np.ravel(choices.erased_boxes(draws, sizes(), step.scale, log_ratio())).tolist()
            draws.seeds()  # The seed of its noise.
            fill = torch.tensor(step.value, dtype=torch.float32).reshape(-1, 1, 1)
            step = _edited(_pinned(step, **dict(zip("ijhw", box)), v=fill), p=chosen)
        case "RandAugment" | "TrivialAugmentWide":
            return _augment(step, value, draws)
    with script:
        return step(*value) if paired else step(value)


@contextlib.contextmanager
def steps_called():
    """Collects the steps that run as written: all are modules, but for v1's Compose and conversions."""
    called = []
    hook = torch.nn.modules.module.register_module_forward_pre_hook(lambda step, inputs: called.append(step))
    try:
        yield called
    finally:
        hook.remove()


def fused_batch(dataset, indices):
    """The samples of one batch, no step of which may run as written."""
    with steps_called() as called:
        samples = dataset.__getitems__(indices)
    assert called == [], dataset.explain()
    return samples


def pixels(image):
    """A PIL image or a tensor as a float64 array, channels first."""
    if isinstance(image, PIL.Image.Image):
        return np.atleast_3d(image).transpose(2, 0, 1).astype(np.float64)
    return image.numpy().astype(np.float64)


def differences(actual, expected):
    """The signed error of the image, once the types, the shapes and any masks are found equal."""
    assert isinstance(actual, tuple) == isinstance(expected, tuple)
    if isinstance(expected, tuple):
        assert_same(actual[1], expected[1])
        actual, expected = actual[0], expected[0]
    if isinstance(expected, PIL.Image.Image):
        assert (type(actual), actual.mode, actual.size) == (PIL.Image.Image, expected.mode, expected.size)
    else:
        assert (type(actual), actual.dtype, actual.shape) == (type(expected), expected.dtype, expected.shape)
    return pixels(actual) - pixels(expected)


def assert_same(actual, expected, tolerance=0.0):
    """Equal in structure, type and value. Only float images get the tolerance."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), tolerance)
    elif isinstance(expected, tuple | list):
        assert isinstance(actual, tuple if isinstance(expected, tuple) else list) and len(actual) == len(expected)
        for ours, theirs in zip(actual, expected):
            assert_same(ours, theirs, tolerance)
    elif isinstance(expected, torch.Tensor | PIL.Image.Image):
        floating = isinstance(expected, torch.Tensor) and expected.is_floating_point()
        assert np.abs(differences(actual, expected)).max() <= (tolerance if floating else 0)
    else:
        assert np.array_equal(actual, expected)


class Gallery:
    """PNG files of noise with masks, and the list ``pairs`` of both. Noise is the hardest case for every filter."""

    def __init__(self, folder, sizes):
        rng = np.random.default_rng(0)
        self.images, self.masks, self.pairs = [], [], folder / "pairs.list"
        self.paths = [folder / f"{number}.png" for number in range(len(sizes))]
        for number, (size, path) in enumerate(zip(sizes, self.paths)):
            low, high = (40, 200) if number % 3 == 2 else (0, 256)  # Room for AutoContrast to stretch.
            self.images.append(PIL.Image.fromarray(rng.integers(low, high, (*size, 3), np.uint8)))
            self.images[-1].save(path)
            ids = rng.integers(0, 1000, size, np.uint16) if number % 2 else rng.integers(0, 256, size, np.uint8)
            self.masks.append(tv_tensors.Mask(ids.astype(np.int64)))
            PIL.Image.fromarray(ids).save(path.with_suffix(".mask.png"))
        self.pairs.write_text("".join(f"{path.name} {path.stem}.mask.png\n" for path in self.paths))
