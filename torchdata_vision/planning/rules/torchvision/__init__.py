"""torchvision's steps, v1 and v2."""

from . import augment, color, conversion, geometry, resizing  # noqa: F401
