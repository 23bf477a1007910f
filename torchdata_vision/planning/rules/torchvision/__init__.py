"""torchvision's steps, v1 and v2."""

from . import augment, color, containers, conversion, geometry, resizing, warps  # noqa: F401
