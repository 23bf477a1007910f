"""Operations that keep a picture's size: colour, blur and warps. They leave a mask alone."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import PIL.Image
import torch
from numpy.typing import ArrayLike
from PIL import ImageFilter
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional

from ..kernels import parameters as p
from ..kernels.parameters import Flags, Floats
from .op import Op, OpList, Pairs, shown
from .passes import PassBuilder

# The weights of red, green and blue in Pillow's grey, and what it adds before it floors their sum.
PILLOW_GREY = 19595 / 65536, 38470 / 65536, 7471 / 65536, 0.5
TENSOR_GREY = 0.2989, 0.587, 0.114, 0.0  # The same for torchvision's functions on tensors.
FIRST_PLANE = 1.0, 0.0, 0.0, 0.0  # The grey of one channel. Those weights for three add up to less than 1.
WARPS = {"nearest": p.WARP_NEAREST, "bilinear": p.WARP_BILINEAR, "bicubic": p.WARP_BICUBIC}
LARGEST_BLUR = 32  # The kernel's time grows with the radius and Pillow's doesn't, so wider blurs are left to it.


@dataclass(slots=True, repr=False, eq=False)
class Effect(Op):
    """A change of colour, a blur or a warp. They are one op because RandAugment picks another for each sample.

    `kernels.parameters` lists the codes and the fields that each reads. The ``amount`` of BOX_BLURS is the radius of
    ``ImageFilter.GaussianBlur``, from 0 to LARGEST_BLUR. The defaults give Pillow's rounding.
    """

    code: Any
    amount: Any = 0.0
    grey: Any = PILLOW_GREY
    matrix: Any = (0.0,) * 6
    perspective: Any = (0.0, 0.0)
    fill: Any = (0, 0, 0)
    order: Any = (0, 1, 2)
    quantised: Any = True

    PER_SAMPLE: ClassVar = {"code": 0, "amount": 0, "matrix": 1, "perspective": 1, "fill": 1, "order": 1}
    RANK: ClassVar = 4

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        effects = np.zeros(len(active), p.EFFECT)
        for name in p.EFFECT.names or ():
            effects[name] = getattr(self, name)
        effects["code"] *= active
        if np.count_nonzero(blurred := effects["code"] == p.BOX_BLURS):
            effects["amount"][blurred] = _box_radius(effects["amount"][blurred])
        builder.add_effect(effects)

    def reference(self, image: PIL.Image.Image) -> Any:
        return _EFFECTS[int(self.code)][1](self, image)

    def does_nothing(self) -> bool:
        return bool(self.code == p.NOTHING)

    @property
    def settings(self) -> Hashable:
        return self.grey, self.quantised

    def __repr__(self) -> str:
        if np.ndim(self.code):
            return f"Effect({shown(self.code)})"
        numbers = self.matrix if self.code >= p.WARP_NEAREST else self.order if self.code == p.PERMUTE else self.amount
        return f"Effect({_EFFECTS[int(self.code)][0]}, {shown(numbers)})"


def _box_radius(deviations: ArrayLike) -> Floats:
    """The radius of three boxes that add up to a Gaussian (Gwosdek et al., 2011), in Pillow's float32."""
    variance = np.square(np.asarray(deviations, np.float32)) / np.float32(3)
    length = np.sqrt(12 * variance.astype(np.float64) + 1).astype(np.float32)
    whole, one = np.floor((length.astype(np.float64) - 1) / 2).astype(np.float32), np.float32(1)
    excess = (whole + whole + one) * (whole * (whole + one) - np.float32(3) * variance)
    return np.asarray(whole + excess / (np.float32(6) * (variance - np.square(whole + one))), np.float64)


def _on_tensor(function: Callable[..., torch.Tensor], image: PIL.Image.Image, *arguments: Any) -> Any:
    return functional.to_pil_image(function(functional.pil_to_tensor(image), *arguments))


def _adjusting(function: Callable[..., Any]) -> Callable[[Effect, PIL.Image.Image], Any]:
    """torchvision rounds a PIL image and a tensor differently, and an effect's grey tells which it stands for."""

    def reference(effect: Effect, image: PIL.Image.Image) -> Any:
        amount = float(effect.amount)
        return function(image, amount) if effect.grey == PILLOW_GREY else _on_tensor(function, image, amount)

    return reference


def _permute(effect: Effect, image: PIL.Image.Image) -> Any:
    return functional.permute_channels(image, list(map(int, effect.order)))


def _solarize_add(effect: Effect, image: PIL.Image.Image) -> Any:
    return image.point(lambda level: level + int(effect.amount) * (level < 128))


def _autocontrast(effect: Effect, image: PIL.Image.Image) -> Any:
    if effect.amount == p.AS_PILLOW:
        return functional.autocontrast(image)
    return _on_tensor(v1.autocontrast if effect.amount == p.AS_V1_TENSOR else functional.autocontrast, image)


def _warp(effect: Effect, image: PIL.Image.Image) -> Any:
    (mode,) = (PIL.Image.Resampling[name.upper()] for name, code in WARPS.items() if code == effect.code)
    tilted, fill = any(effect.perspective), tuple(map(int, effect.fill[: len(image.getbands())]))
    method = PIL.Image.Transform.PERSPECTIVE if tilted else PIL.Image.Transform.AFFINE
    return image.transform(image.size, method, [*effect.matrix, *effect.perspective], mode, fillcolor=fill)


def _warp_on_black(effect: Effect, image: PIL.Image.Image) -> Any:
    """torchvision's affine map of a tensor, which comes down to ``grid_sample``."""
    x, y = torch.meshgrid(torch.arange(image.width) + 0.5, torch.arange(image.height) + 0.5, indexing="xy")
    a, b, c, d, e, f = map(float, effect.matrix)
    grid = torch.stack([(a * x + b * y + c) / image.width, (d * x + e * y + f) / image.height], -1) * 2 - 1
    levels = functional.pil_to_tensor(image).float()[None]
    warped = torch.nn.functional.grid_sample(levels, grid[None], align_corners=False)
    return functional.to_pil_image(warped[0].round().byte())


# Each code's name and reference.
_EFFECTS: dict[int, tuple[str, Callable[[Effect, PIL.Image.Image], Any]]] = {
    p.NOTHING: ("nothing", lambda effect, image: image),
    p.BRIGHTNESS: ("brightness", _adjusting(functional.adjust_brightness)),
    p.CONTRAST: ("contrast", _adjusting(functional.adjust_contrast)),
    p.SATURATION: ("saturation", _adjusting(functional.adjust_saturation)),
    p.HUE: ("hue", _adjusting(functional.adjust_hue)),
    p.SHARPNESS: ("sharpness", _adjusting(functional.adjust_sharpness)),
    p.PERMUTE: ("permute channels", _permute),
    p.BOX_BLURS: ("blur", lambda effect, image: image.filter(ImageFilter.GaussianBlur(float(effect.amount)))),
    p.POSTERIZE: ("posterize", lambda effect, image: functional.posterize(image, int(effect.amount))),
    p.SOLARIZE: ("solarize", lambda effect, image: functional.solarize(image, float(effect.amount))),
    p.SOLARIZE_ADD: ("solarize add", _solarize_add),
    p.AUTOCONTRAST: ("autocontrast", _autocontrast),
    p.EQUALIZE: ("equalize", lambda effect, image: functional.equalize(image)),
    **{code: (f"{name} warp", _warp) for name, code in WARPS.items()},
    p.WARP_ON_BLACK: ("bilinear warp", _warp_on_black),
}


@dataclass(slots=True, repr=False, eq=False)
class Blur(Op):
    """torchvision's Gaussian blur: a deviation of ``sigma`` pixels, cut off at ``radius``, mirrored at the edges."""

    sigma: Any
    radius: Pairs

    PER_SAMPLE: ClassVar = {"sigma": 0, "radius": 1}

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        geometry = builder.resample(builder.sizes, p.GAUSSIAN, active)
        geometry[p.DETAIL], geometry[p.RADIUS] = np.reshape(self.sigma, (-1, 1)), active[:, None] * self.radius

    def reference(self, image: PIL.Image.Image) -> Any:
        return functional.gaussian_blur(image, [2 * int(side) + 1 for side in self.radius[::-1]], [float(self.sigma)])


@dataclass(slots=True, repr=False, eq=False)
class Channels(Op):
    """Make channel i of the result from channel ``order[i]``. It applies to every sample of a batch."""

    order: tuple[int, ...]

    EXACT: ClassVar = True

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        builder.reorder(self.order)

    def reference(self, image: PIL.Image.Image) -> Any:
        return PIL.Image.merge("RGB" if len(self.order) == 3 else "L", [image.getchannel(at) for at in self.order])

    @property
    def settings(self) -> Hashable:
        return self.order


@dataclass(slots=True, repr=False, eq=False)
class Mix(Op):
    """AugMix: a weighted sum of the picture and of what several chains of effects make of it, blended with it again."""

    chains: tuple[OpList, ...]  # Of effects alone.
    weights: Any  # The picture's, and then each chain's.
    share: Any  # That of the sum in the last blend.

    PER_SAMPLE: ClassVar = {"weights": 1, "share": 0}

    def take(self, samples: Any) -> Self:
        places = [samples] if isinstance(samples, int) else samples
        return replace(Op.take(self, samples), chains=tuple(chain.take(places) for chain in self.chains))

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        own, *weights = np.transpose(self.weights)
        Effect(p.MIX_BEGIN, own).fold(builder, active)
        for chain, weight in zip(self.chains, weights):
            for effect, chosen in chain.ops:
                effect.fold(builder, active & chosen)
            Effect(p.MIX_ADD, weight).fold(builder, active)
        Effect(p.MIX_END, self.share).fold(builder, active)

    def reference(self, image: PIL.Image.Image) -> Any:
        parts = [image, *(chain.reference(0, image) for chain in self.chains)]
        total = sum(np.float32(weight) * np.asarray(part, np.float32) for weight, part in zip(self.weights, parts))
        return PIL.Image.blend(image, PIL.Image.fromarray(np.clip(total, 0, 255).astype(np.uint8)), float(self.share))

    def __repr__(self) -> str:
        return f"Mix({', '.join(str(chain.of_sample(0)) for chain in self.chains)})"
