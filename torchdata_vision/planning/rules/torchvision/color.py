"""Colour, blur and erasing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from torchvision.transforms import v2

from ....kernels import parameters as p
from ....ops.effects import FIRST_PLANE, PILLOW_GREY, TENSOR_GREY, Blur, Channels, Effect
from ....ops.form import Fill, Form, Stage
from ....ops.op import OpList, spelled
from ....ops.tensors import Erase
from ....sampling.draws import Draws
from ... import choices
from ...choices import Range
from ...rule import Fused, Unfusable, is_v2, rule
from .geometry import Pair
from .options import levels_of, per_channel, size_of
from .resizing import log_ratio_of

Grey = tuple[float, float, float, float]


def grey_of(form: Form) -> Grey:
    """The weights of red, green and blue, and what is added before the sum is floored."""
    if form.image.floating:
        raise Unfusable("it is fused only on a PIL image or a uint8 tensor; move it before the conversion to float")
    if form.image.pil:
        return PILLOW_GREY
    return TENSOR_GREY if form.image.channels == 3 else FIRST_PLANE


@rule("Grayscale")
def grayscale(step: Any, form: Form) -> Fused:
    if step.num_output_channels not in (1, 3):
        raise Unfusable("torchvision refuses this number of channels")
    # v1 leaves a grey tensor its one channel, whatever is asked.
    channels = step.num_output_channels if is_v2(step) or form.image.pil or form.image.channels == 3 else 1
    action = partial(_grayscale, grey=grey_of(form), before=form.image.channels, after=channels)
    key = f"grey({spelled(*grey_of(form))}, {form.image.channels} to {channels} channels)"
    return Fused(form.with_image(channels=channels), action, key=key)


def _grayscale(ops: OpList, grey: Grey, before: int, after: int) -> None:
    if before == 3:
        ops.add(Effect(p.SATURATION, grey=grey))
    if before != after:
        ops.add(Channels((0,) * after))


@rule(v2.RGB)
def rgb(step: Any, form: Form) -> Fused:
    if form.image.channels == 3:
        return Fused(form)
    action = partial(_grayscale, grey=grey_of(form), before=1, after=3)
    return Fused(form.with_image(channels=3), action, key="grey to 3 channels")


@rule("RandomGrayscale")
def random_grayscale(step: Any, form: Form) -> Fused:
    probability = float(step.p) if form.image.channels == 3 else 0.0
    return Fused(form, partial(_random_grayscale, grey=grey_of(form), probability=probability), "random")


def _random_grayscale(ops: OpList, draws: Draws, grey: Grey, probability: float) -> None:
    ops.add(Effect(p.SATURATION * draws.chance(probability).astype(np.int64), grey=grey))


@rule("ColorJitter")
def color_jitter(step: Any, form: Form) -> Fused:
    ranges = (
        step.brightness,
        step.contrast,
        *((step.saturation, step.hue) if form.image.channels == 3 else (None, None)),
    )
    return Fused(form, partial(_jitter, ranges=ranges, grey=grey_of(form), pillow=form.image.pil), "random")


def _jitter(ops: OpList, draws: Draws, ranges: tuple[Range | None, ...], grey: Grey, pillow: bool) -> None:
    order, factors = choices.jitter(draws, ranges)
    codes = np.array([p.BRIGHTNESS, p.CONTRAST, p.SATURATION, p.HUE]) * [each is not None for each in ranges]
    for code, factor in zip(codes[order].T, np.take_along_axis(factors, order, 1).T):
        ops.add(Effect(code, amount=factor, grey=grey, quantised=pillow))


@rule(v2.RandomPhotometricDistort)
def photometric_distort(step: Any, form: Form) -> Fused:
    ranges = [tuple(each) for each in (step.brightness, step.contrast, step.saturation, step.hue)]
    if np.min(ranges[:3]) < 0 or np.abs(ranges[3]).max() > 0.5:
        raise Unfusable("torchvision refuses these ranges")
    return Fused(form, partial(_distort, ranges=ranges, chance=float(step.p), grey=grey_of(form), form=form), "random")


def _distort(ops: OpList, draws: Draws, ranges: Sequence[Range], chance: float, grey: Grey, form: Form) -> None:
    factors, applied, early, order = choices.distortions(draws, ranges, chance)
    applied[:, 2:] &= form.image.channels == 3
    codes = applied * (p.BRIGHTNESS, p.CONTRAST, p.SATURATION, p.HUE, p.PERMUTE)
    for column, now in (0, True), (1, early), (2, True), (3, True), (1, ~early):
        ops.add(Effect(codes[:, column] * now, amount=factors[:, column], grey=grey, quantised=form.image.pil))
    ops.add(Effect(codes[:, 4], order=order))


def stretch_of(step: Any, pil: bool) -> int:
    return p.AS_PILLOW if pil else p.AS_V2_TENSOR if is_v2(step) else p.AS_V1_TENSOR


@rule("RandomInvert", "RandomSolarize", "RandomPosterize", "RandomAutocontrast", "RandomEqualize")
@rule("RandomAdjustSharpness")
def adjustment(step: Any, form: Form) -> Fused:
    grey_of(form)  # Refuses floats.
    match type(step).__name__:
        case "RandomSolarize":
            code, amount, sound = p.SOLARIZE, step.threshold, 0 <= step.threshold <= 255 + form.image.pil
        case "RandomPosterize":
            code, amount, sound = p.POSTERIZE, step.bits, isinstance(step.bits, int) and 1 <= step.bits <= 8
        case "RandomAdjustSharpness":
            code, amount, sound = p.SHARPNESS, step.sharpness_factor, step.sharpness_factor >= 0
        case "RandomAutocontrast":
            code, amount, sound = p.AUTOCONTRAST, stretch_of(step, form.image.pil), True
        case name:
            code, amount, sound = p.SOLARIZE if name == "RandomInvert" else p.EQUALIZE, 0, True
    if not sound:
        raise Unfusable(f"{amount} is out of its range")
    return Fused(form, partial(_adjust, code=code, amount=float(amount), probability=float(step.p)), "random")


def _adjust(ops: OpList, draws: Draws, code: int, amount: float, probability: float) -> None:
    ops.add(Effect(code * draws.chance(probability).astype(np.int64), amount=amount))


@rule("GaussianBlur")
def gaussian_blur(step: Any, form: Form) -> Fused:
    width, height = size_of(step.kernel_size)
    return Fused(form, partial(_blur, radii=(height // 2, width // 2), sigma=tuple(step.sigma)), "random")


def _blur(ops: OpList, draws: Draws, radii: Pair, sigma: Range) -> None:
    ops.require(ops.sizes > radii, "too small for GaussianBlur. Use a smaller kernel_size")
    sigmas = draws.between(*sigma)
    # Taps beyond four deviations add up to less than a fiftieth of a level.
    ops.add(Blur(sigmas, np.minimum(radii, np.ceil(4 * sigmas).astype(np.int64)[:, None])))


@rule("RandomErasing", until=Stage.PATCHED)
def random_erasing(step: Any, form: Form) -> Fused:
    noise = step.value is None if is_v2(step) else isinstance(step.value, str)
    if form.image.pil or (noise and not form.image.floating):
        raise Unfusable("it is fused only on a tensor, and with random values on a float tensor")
    numbers = None if noise else (per_channel if form.image.floating else levels_of)(step.value, form)
    value, scale = Fill(numbers, form.image), tuple(step.scale)
    action = partial(_erase, value=value, probability=float(step.p), scale=scale, log_ratio=log_ratio_of(step))
    return Fused(form.at(Stage.PATCHED), action, "random")


def _erase(ops: OpList, draws: Draws, value: Fill, probability: float, scale: Range, log_ratio: Range) -> None:
    chosen = draws.chance(probability)
    corners, sizes = choices.erased_boxes(draws, ops.sizes, scale, log_ratio)
    ops.add(Erase(corners, sizes * chosen[:, None], value, draws.seeds()))
