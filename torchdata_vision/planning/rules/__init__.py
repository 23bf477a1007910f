"""One small rule for each type of step. Importing this package registers them all."""

from . import ours, timm, torchvision  # noqa: F401
