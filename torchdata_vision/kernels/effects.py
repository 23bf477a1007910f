"""Applies one effect to a picture's planes."""

from functools import partial

import numpy as np

from . import parameters as p
from .blur import blur
from .color import enhance, mix, remap, sharpen, turn_hue
from .compiling import part
from .parameters import Bytes, Effect, Singles
from .pixels import copy_bytes
from .warp import warp

_inlined = partial(part, inline="always")  # Numba optimises a part again for each level of calls above it.


@_inlined
def apply_effect(effect: Effect, planes: Bytes, channels: int, height: int, width: int, mixture: Singles) -> None:
    code, area = effect.code, height * width
    if code >= p.MIX_BEGIN:
        mix(planes, channels * area, code, effect.amount, mixture)
    elif code >= p.WARP_NEAREST:
        warp(planes, channels, height, width, effect)
    elif code >= p.SHARPNESS:
        for at in range(0, channels * area, area):
            if code == p.SHARPNESS:
                sharpen(planes[at:], height, width, effect.amount)
            elif code == p.BOX_BLURS:
                blur(planes, at, height, width, effect.amount)
            else:
                remap(planes[at : at + area], code, effect.amount)
    elif code == p.PERMUTE:
        before = np.empty(3 * area, np.uint8)
        copy_bytes(planes, 0, before, 0, 3 * area)
        for channel in range(3):
            copy_bytes(before, effect.order[channel] * area, planes, channel * area, area)
    elif code == p.HUE:
        turn_hue(planes, area, effect.amount, effect.quantised)
    elif code != p.NOTHING:
        enhance(planes, channels, area, effect)
