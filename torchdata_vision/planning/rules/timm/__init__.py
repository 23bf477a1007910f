"""timm's steps. They are known by name, so timm is neither imported nor required."""

from . import augment, transforms  # noqa: F401
