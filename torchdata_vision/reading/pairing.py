"""Whether a mask was drawn on its photograph as it is stored, or as its EXIF orientation shows it."""

from ..decoding.orientation import oriented_size
from ..errors import UnreadableError
from .files import Opened


def mask_follows(image: Opened, mask: Opened, exif: bool | None) -> bool | None:
    """Whether the mask is to be turned as its image is, and not by its own tag. None if nothing tells.

    ``exif`` is the data set's argument, or None if it wasn't given.
    """
    ours, theirs = image.total_orientation, mask.total_orientation
    if exif or (ours > 1) == (theirs > 1) or image.size != oriented_size(mask.size, max(ours, theirs)):
        return False
    # With exif=False, one of them is a TIFF, which Pillow has turned all the same.
    return True if exif is False or image.size != mask.size else None


def unknown_orientation(image_name: str, mask_name: str, image: Opened) -> UnreadableError:
    """The error for a pair of which `mask_follows` can't tell."""
    tagged = f"its image {image_name} has" if image.total_orientation > 1 else f"unlike its image {image_name}, it has"
    return UnreadableError.of(
        mask_name,
        f"may lie either way: {tagged} an EXIF tag that turns or mirrors it and keeps its size. Pass exif=True if the "
        "masks were drawn on the upright photographs, or exif=False if on the pixels as they are stored.",
    )


def different_sizes(image_name: str, mask_name: str, image: Opened, mask: Opened) -> UnreadableError:
    """The error for a pair that still differs in size once it is turned."""
    turned = image.size == mask.size[::-1] and image.total_orientation != mask.total_orientation
    return UnreadableError.of(
        mask_name,
        f"is {mask.size[1]}×{mask.size[0]}, but its image {image_name} is {image.size[1]}×{image.size[0]}. "
        + ("EXIF turns one against the other. Pass exif=False." if turned else "Give both the same size."),
    )
