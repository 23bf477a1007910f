"""Steps that torchvision lacks. Each also works outside this package's data sets."""

from .albumentations import Albumentations
from .fixed import Fixed
from .multi_view import MultiView

__all__ = ["Albumentations", "Fixed", "MultiView"]
