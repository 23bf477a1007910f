"""One small rule for each type of step. Importing this package registers them all."""

from . import augment, color, conversion, geometry, ours, resizing  # noqa: F401
