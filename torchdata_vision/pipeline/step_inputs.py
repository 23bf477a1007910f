"""What a step that runs as written is handed: lazy images where that may pay, and otherwise real values."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from .._compat import image_objects
from ..engine.source import PixelSource
from ..engine.values import Pictures, as_values
from ..errors import UnreadableError
from ..lazy.images import Info, lazy_image
from ..lazy.masks import LazyMask
from ..lazy.recording import is_left_to_pillow
from ..lazy.trace import BatchProvider, Origin, Trace
from ..planning.plan import AsWritten, Plan, Segment
from .pairs import OnPILImages, mask_image

InfoOf = Callable[[int], Info]  # From a picture's place to its ``info``.


def inputs_for_step(
    plan: Plan, segment: Segment, pictures: Pictures, info: InfoOf, slots: Sequence[int], threads: int
) -> Iterator[Any]:
    """Each sample's value after the segment, or its `UnreadableError`. The segment's ops are in ``pictures``."""
    masks = pictures.masks
    as_two_images = masks is not None and bool(plan.steps) and type(plan.steps[0]) is OnPILImages
    to_users_code = plan.fuse and segment.form.image.pil and isinstance(segment.then, AsWritten)
    if to_users_code and image_objects.can_be_lazy():
        mode = segment.form.image.mode
        if masks is None:
            return _lazy_while_it_pays(segment, pictures, mode, info, slots, threads)
        if as_two_images and masks.depth() == 1:
            return zip(lazy_images(pictures._replace(masks=None), mode, info, slots), _lazy_masks(masks, slots))
    values = as_values(pictures, segment.conversion, info, threads)
    return _with_mask_images(values, masks) if masks and as_two_images else values


def _origins(pictures: Pictures, channels: int, slots: Sequence[int]) -> list[Origin]:
    provider = BatchProvider(pictures)
    return [
        Origin((provider, place), channels, (width, height), sample=slot)
        for place, ((height, width), slot) in enumerate(zip(pictures.ops.sizes.tolist(), slots))
    ]


def lazy_images(pictures: Pictures, mode: str, info: InfoOf, slots: Sequence[int]) -> Iterator[Any]:
    """A lazy PIL image for each picture. ``slots`` are what errors call their samples."""
    origins = _origins(pictures, len(mode), slots)
    for origin, following in pairwise(origins):
        origin.following = following
    origins.reverse()
    for place in range(len(origins)):
        origin = origins.pop()  # Letting go of it, and of any pixels that it comes to hold.
        yield lazy_image(Trace(origin, mode, origin.size), partial(info, place))


def _lazy_while_it_pays(
    segment: Segment, pictures: Pictures, mode: str, info: InfoOf, slots: Sequence[int], threads: int
) -> Iterator[Any]:
    """Small pictures in memory are real from the moment that too many of them have needed their pixels."""
    images = lazy_images(pictures, mode, info, slots)
    for place, size in enumerate(pictures.ops.sizes.tolist()):
        if pictures.images.budget is None and (len(slots) == 1 or is_left_to_pillow(size)):
            rest = range(place, len(slots))
            yield from as_values(pictures.take(rest), segment.conversion, lambda at: info(rest[at]), threads)  # noqa: B023
            return
        yield next(images)


def _lazy_masks(masks: PixelSource, slots: Sequence[int]) -> Iterator[Any]:
    """For ids of one byte."""
    for place, origin in enumerate(_origins(Pictures(masks, masks.new_ops()), 1, slots)):
        origin.palette = partial(masks.info(place).get, "palette")
        yield lazy_image(Trace(origin, "P" if origin.palette() else "L", origin.size), dict, LazyMask)


def _with_mask_images(pairs: Iterator[Any], masks: PixelSource) -> Iterator[Any]:
    for place, pair in enumerate(pairs):
        try:
            if not isinstance(pair, UnreadableError):
                pair = pair[0], mask_image(pair[1], masks.info(place).get("palette"))
        except UnreadableError as error:
            pair = error
        yield pair
