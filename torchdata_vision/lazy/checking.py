"""Holds each recorded op to the stock libraries, on the user's own pictures."""

from contextvars import Context
from typing import Any

import numpy as np
import PIL.Image
import torch

from ..engine.values import as_pil, as_tensor
from ..errors import CheckError
from ..kernels import parameters as p
from ..kernels.parameters import Bytes
from ..ops.effects import Blur, Effect
from ..ops.geometry import Resize
from ..ops.op import Op
from ..ops.tensors import Paste
from .jobs import Picture
from .trace import Trace

_EXACT_EFFECTS = {p.PERMUTE, p.POSTERIZE, p.SOLARIZE, p.SOLARIZE_ADD, p.AUTOCONTRAST, p.EQUALIZE, p.WARP_NEAREST}
_FLOAT_ROUNDING = 1e-5  # As a share of the largest value.


class StockChecker:
    """A `Checker` that raises `CheckError` at the first difference beyond the manual's bounds.

    Attributes:
        error: That error. The user's code may have caught it, so whoever checks a batch raises it again.
    """

    error: CheckError | None = None

    def levels(self, trace: Trace, made: Bytes) -> None:
        expected = Context().run(self._op_by_op, trace)  # Apart from the batch, so that nothing is recorded.
        self._require(trace, f"the fused pass of {', '.join(map(repr, trace.ops))}", made, expected, 0)

    def tensor(self, picture: Picture, made: Any) -> None:
        trace, table = picture
        levels = Context().run(self._op_by_op, picture.as_levels().trace)
        expected = table.look_up(torch.from_numpy(levels.transpose(2, 0, 1).copy())).double().numpy()
        for paste in trace.ops:
            if type(paste) is Paste and paste.units and table.units:
                (top, left), (height, width) = paste.corner, paste.size
                (old_scale, old_shift), (scale, shift) = (
                    np.array([units.scale, units.shift])[:, : len(expected), None, None]
                    for units in (paste.units, table.units)
                )
                patch = (paste.block.values - old_shift) / old_scale * scale + shift
                expected[:, top : top + height, left : left + width] = patch
        bound = _FLOAT_ROUNDING * np.nan_to_num(np.abs(expected), posinf=0).max()
        what = f"{' > '.join(map(repr, [*trace.ops, table.linear]))} in one pass"
        self._require(trace, what, as_tensor(made, table.dtype).double().numpy(), expected, bound)

    def _op_by_op(self, trace: Trace) -> Bytes:
        """The trace's levels. Each op is given the same input on both sides, since a later one can magnify an error."""
        origin, mode = trace.origin, "RGB" if trace.origin.channels == 3 else "L"
        pixels = Trace(origin, mode, origin.size).pixels() if origin.pixels is None else origin.pixels
        if origin.by_stock_code:
            self._require(trace, "decoding", pixels, _levels(origin.by_stock_code()), 0)
        for op in trace.ops:
            expected = _levels(op.reference(as_pil(np.ascontiguousarray(pixels))))
            pixels = Trace.of_array(pixels, mode).then(op, expected.shape[1::-1]).pixels()
            self._require(trace, repr(op), pixels, expected, _bound(op))
        return pixels[:, :, : len(trace.mode)]

    def _require(self, trace: Trace, what: str, made: Any, expected: Any, bound: float) -> None:
        if made.shape != expected.shape:
            problem = f"the shape {made.shape}, where the stock library gives {expected.shape}"
        elif not np.allclose(made, expected, 0, bound, equal_nan=True):
            largest = np.abs(made.astype(np.float64) - expected).max()
            problem = (
                f"values that differ from the stock library's by up to {largest:.3g}, where {bound:.3g} is allowed"
            )
        else:
            return
        error = CheckError(
            f"{trace.origin.name or 'A picture in memory'}: {what} gives {problem}. This is a fault of "
            "torchdata_vision. Please report it with that picture, and run without the switch meanwhile."
        )
        self.error = self.error or error
        raise error


def _levels(image: PIL.Image.Image) -> Bytes:
    return np.atleast_3d(np.asarray(image))


def _bound(op: Op) -> int:
    """In levels."""
    if isinstance(op, Effect):
        return int(op.code not in _EXACT_EFFECTS)
    return int(isinstance(op, Blur) or (isinstance(op, Resize) and not isinstance(op.resampling.image, str)))
