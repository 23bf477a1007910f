"""Images that are held in memory."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..kernels.parameters import Bytes
from ..pipeline.pipeline import Settings, Transform
from ..sources.arrays import Arrays
from ..sources.labels import pack
from ..sources.table import Table
from .base import ImageDataset
from .options import delivery


class ImageArrays(ImageDataset):
    """Images of one size that are held in an array.

    Args:
        data: A uint8 array or tensor of shape N×H×W×3, or N×H×W or N×H×W×1 for grey. Contiguous data is not copied, and
            may be a memory map.
        targets: The target of each image, as in `ImageFiles`.
        transform: A function that is applied to each PIL image, such as a torchvision ``Compose``. With None, the
            sample holds the PIL image.
        target_transform: A function that is applied to each target.
        fuse, threads, dtype, memory_format: These are as in `ImageFiles`.
    """

    def __init__(
        self,
        data: Any,
        targets: Any = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        *,
        fuse: bool = True,
        threads: int = 1,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
    ) -> None:
        table = Table(_arrays(data), None if targets is None else pack(targets))
        settings = Settings(fuse=fuse, threads=threads, delivery=delivery(dtype, memory_format))
        super().__init__(table, transform, target_transform, settings)

    @property
    def data(self) -> Bytes:
        """The pixels. You can edit them in place, or assign another array."""
        assert isinstance(self._sample_table.images, Arrays)
        return self._sample_table.images.data

    @data.setter
    def data(self, data: Any) -> None:
        self._sample_table = replace(self._sample_table, images=_arrays(data))


def _arrays(data: Any) -> Arrays:
    array = np.asarray(data.numpy() if isinstance(data, torch.Tensor) else data)
    if array.dtype != np.uint8 or array.ndim < 3 or array.shape[3:] not in ((), (1,), (3,)) or 0 in array.shape[1:]:
        raise ValueError(
            f"data is {array.dtype} of shape {array.shape}. Pass uint8 levels from 0 to 255, shaped "
            "N×H×W×3 or N×H×W; for N×C×H×W, that is data.transpose(0, 2, 3, 1)."
        )
    return Arrays(np.ascontiguousarray(array))
