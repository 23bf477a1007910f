"""Rotations, affine maps and perspectives of a PIL image and its mask."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional

from ....kernels.parameters import Bytes, Flags, Floats, Integers
from ....ops.effects import WARPS, Effect
from ....ops.form import Form
from ....ops.library import LibraryCall
from ....ops.op import OpList
from ....sampling.draws import Draws
from ... import choices, matrices
from ...choices import Range
from ...rule import Fused, Unfusable, rule
from .options import fill_of, interpolation_of, levels_of, mask_fill_of

OnMask = Callable[[torch.Tensor, list[float], Any], torch.Tensor]  # Takes a mask, its sample's arguments and a fill.
Centre = tuple[float, float] | None  # As torchvision gives it: x, then y.


def warp_of(step: Any, form: Form) -> tuple[int, tuple[int, ...]]:
    """The effect and the fill with which a step warps."""
    if not form.image.pil:
        raise Unfusable("it is fused only on a PIL image; move it before the conversion")
    if (mode := interpolation_of(step)) not in WARPS:
        raise Unfusable(f"it is fused with nearest, bilinear or bicubic interpolation, not {mode}")
    return WARPS[mode], levels_of(fill_of(step, form.image.container), form)


class _Warp(NamedTuple):
    code: int
    fill: tuple[int, ...]
    mask_fill: int | None  # None without a mask.

    @classmethod
    def of(cls, step: Any, form: Form) -> "_Warp":
        return cls(*warp_of(step, form), mask_fill_of(form, fill_of(step, tv_tensors.Mask)) if form.mask else None)

    def draw(
        self, ops: OpList, coefficients: Floats, on_mask: OnMask, arguments: Floats, chosen: Flags | None = None
    ) -> None:
        """Warp by Pillow's 6 coefficients of AFFINE or 8 of PERSPECTIVE, and a mask by torchvision's own function.

        Which pixel is nearest depends there on how the machine's BLAS rounds, so no kernel could give equal masks.
        """
        # Pillow rounds a perspective otherwise than an affine map, and the kernel knows one by numbers other than 0.
        perspective = coefficients[:, 6:] + 1e-300 if coefficients.shape[1] == 8 else (0.0, 0.0)
        ops.add(Effect(self.code, matrix=coefficients[:, :6], perspective=perspective, fill=self.fill), chosen)
        if self.mask_fill is not None:
            warp_mask = partial(_warp_mask, on_mask, self.mask_fill)
            ops.add(LibraryCall("warp the mask", None, warp_mask, arguments, ops.sizes), chosen)


def _warp_mask(on_mask: OnMask, mask_fill: int, ids: Bytes, *arguments: float) -> Bytes:
    fill = [mask_fill, 0, 0, 0][: ids.shape[2]] if mask_fill else None  # An id's bytes are planes.
    planes = on_mask(torch.from_numpy(ids.transpose(2, 0, 1).copy()), list(arguments), fill)
    return np.ascontiguousarray(planes.numpy().transpose(1, 2, 0))


def _centre_of(step: Any) -> Centre:
    if step.center is None:
        return None
    x, y = map(float, step.center)
    return x, y


def _centres(ops: OpList, centre: Centre) -> Floats:
    return ops.sizes / 2 if centre is None else np.broadcast_to(centre[::-1], ops.sizes.shape)


@rule("RandomRotation")
def random_rotation(step: Any, form: Form) -> Fused:
    if step.expand:
        raise Unfusable("expand has no kernel")
    action = partial(_rotate, degrees=tuple(step.degrees), centre=_centre_of(step), warp=_Warp.of(step, form))
    return Fused(form, action, "random")


def _rotate(ops: OpList, draws: Draws, degrees: Range, centre: Centre, warp: _Warp) -> None:
    angles = draws.between(*degrees)

    def on_mask(mask: torch.Tensor, own: list[float], fill: Any) -> Any:
        return functional.rotate_mask(mask, own[0], center=centre, fill=fill)

    warp.draw(ops, matrices.rotation(angles, _centres(ops, centre)), on_mask, angles[:, None])


@rule("RandomAffine")
def random_affine(step: Any, form: Form) -> Fused:
    shear = (*(step.shear or (0, 0)), 0, 0)[:4]
    ranges = [tuple(map(float, each)) for each in (step.degrees, step.translate or (0, 0), step.scale or (1, 1), shear)]
    if min(ranges[2]) <= 0:
        raise Unfusable("torchvision refuses this scale")
    return Fused(form, partial(_affine, ranges=ranges, centre=_centre_of(step), warp=_Warp.of(step, form)), "random")


def _affine(ops: OpList, draws: Draws, ranges: Sequence[Range], centre: Centre, warp: _Warp) -> None:
    drawn = choices.affine(draws, ops.sizes, *ranges)
    (angle, shear_x, shear_y), (right, down, scale) = np.radians(drawn[:, [0, 4, 5]].T), drawn[:, 1:4].T
    # The two shears and the rotation have determinant 1, so the inverse is their adjugate over the scale.
    cosine, sine = np.cos(angle - shear_y) / np.cos(shear_y), np.sin(angle - shear_y) / np.cos(shear_y)
    slope, (y, x) = np.tan(shear_x), _centres(ops, centre).T
    a, b, d, e = np.array([np.cos(angle) - sine * slope, cosine * slope + np.sin(angle), -sine, cosine]) / scale
    c, f = x - a * (x + right) - b * (y + down), y - d * (x + right) - e * (y + down)

    def on_mask(mask: torch.Tensor, own: list[float], fill: Any) -> Any:
        return functional.affine_mask(mask, own[0], own[1:3], own[3], own[4:], fill=fill, center=centre)

    warp.draw(ops, np.array([a, b, c, d, e, f]).T, on_mask, drawn)


@rule("RandomPerspective")
def random_perspective(step: Any, form: Form) -> Fused:
    if not 0 <= step.distortion_scale <= 1:
        raise Unfusable("its distortion_scale lies outside 0 to 1")
    action = partial(_tilt, distortion=step.distortion_scale, probability=float(step.p), warp=_Warp.of(step, form))
    return Fused(form, action, "random")


def _tilt(ops: OpList, draws: Draws, distortion: float, probability: float, warp: _Warp) -> None:
    chosen = draws.chance(probability)
    coefficients, solved = _perspectives(*choices.perspective_corners(draws, ops.sizes, distortion))

    def on_mask(mask: torch.Tensor, own: list[float], fill: Any) -> Any:
        return functional.perspective_mask(mask, None, None, fill=fill, coefficients=own)

    warp.draw(ops, coefficients, on_mask, coefficients, chosen & solved)


def _perspectives(corners: Integers, moved: Integers) -> tuple[Floats, Flags]:
    """The coefficients that take ``moved`` back to ``corners``, as float32 rounds them, and whether there are any."""
    equations: Floats = np.zeros((len(corners), 4, 2, 8))
    for axis in range(2):
        equations[:, :, axis, 3 * axis : 3 * axis + 2], equations[:, :, axis, 3 * axis + 2] = moved, 1
    equations[..., 6:] = -corners[..., None] * moved[:, :, None]
    equations = equations.reshape(-1, 8, 8)
    solved = np.abs(np.linalg.det(equations)) > 0.5  # The determinant is a whole number.
    equations[~solved] = np.eye(8)
    solution = np.linalg.solve(equations, corners.reshape(-1, 8, 1))
    return solution[:, :, 0].astype(np.float32).astype(np.float64), solved
