"""Our own data sets' pictures as pending images, for the steps that run as written."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from ...kernels.parameters import Integers
from ...reading.layers import Layer
from .images import PendingImage, pending
from .pictures import Chunk, Origin, Picture


def images_of(chunk: Chunk, sizes: Integers, mode: str, slots: Sequence[int]) -> Iterator[PendingImage]:
    """``sizes`` are those after the chunk's own actions."""
    origins = [
        Origin(chunk, sample, len(mode), (width, height), partial(chunk.layer.info, sample), sample=slot)
        for sample, ((height, width), slot) in enumerate(zip(sizes.tolist(), slots))
    ]
    for origin, following in pairwise(origins):
        origin.following = following
    origins.reverse()
    while origins:  # Letting go of each, and of any pixels that it has come to hold.
        origin = origins.pop()
        yield pending(Picture(origin, mode, origin.size), origin.describe)


def masks_of(layer: Layer, slots: Sequence[int]) -> Iterator[Picture]:
    """For ids of one byte. Pillow never interpolates a palette image, and users' code relies on that."""
    chunk = Chunk(layer)
    for sample, ((height, width), slot) in enumerate(zip(layer.sizes.tolist(), slots)):
        palette = partial(layer.info(sample).get, "palette")
        origin = Origin(chunk, sample, 1, (width, height), palette=palette, sample=slot)
        yield Picture(origin, "P" if palette() else "L", origin.size)


def is_as_read(value: Any) -> bool:
    """Whether it is a pending image whose ``info`` is still that of the layer that it is read from."""
    if not isinstance(value, PendingImage) or value._picture.origin.held:
        return False
    return vars(value)["_describe"] is value._picture.origin.describe and "info" not in vars(value)
