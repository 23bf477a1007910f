"""Images that are held in memory."""

from typing import Any

import numpy as np
import torch

from ..kernels.parameters import Bytes, Integers
from ..pipeline.layers import ArrayLayer, Pictures
from ..planning.form import Form
from ..planning.segment import Segment
from .base import ImageSource, Transform
from .targets import pack


class ImageArrays(ImageSource):
    """Images of one size in a uint8 array or tensor, N×H×W×3, or N×H×W or N×H×W×1 for grey.

    Contiguous ``data`` is not copied, and may be a memory map. Without ``targets``, every label is -1.
    """

    def __init__(
        self,
        data: Any,
        targets: Any = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        fuse: bool = True,
    ) -> None:
        self.data = data
        super().__init__(None if targets is None else pack(targets), transform, target_transform, fuse)

    @property
    def data(self) -> Bytes:
        """Edit it in place, or assign another array."""
        return self._held_data

    @data.setter
    def data(self, data: Any) -> None:
        array = np.asarray(data.numpy() if isinstance(data, torch.Tensor) else data)
        if array.dtype != np.uint8 or array.ndim < 3 or array.shape[3:] not in ((), (1,), (3,)) or 0 in array.shape[1:]:
            raise ValueError(
                f"data is {array.dtype} of shape {array.shape}. Pass uint8 levels from 0 to 255, shaped "
                "N×H×W×3 or N×H×W; for N×C×H×W, that is data.transpose(0, 2, 3, 1)."
            )
        self._held_data: Bytes = np.ascontiguousarray(array)

    def _records(self) -> int:
        return len(self._held_data)

    def _form(self) -> Form:
        return Form(self._held_data.shape[3] if self._held_data.ndim == 4 else 1)

    def _pictures(self, indices: Integers, segment: Segment) -> Pictures:
        return Pictures(ArrayLayer(self._held_data.reshape(*self._held_data.shape[:3], -1), indices))

    def _keep(self, indices: Integers) -> None:
        self._held_data = self._held_data[indices]
        self._keep_targets(indices)
