"""Steps that torchvision lacks. Each works anywhere, and its plain code is the reference for its fused form."""

from .albumentations import Albumentations
from .fixed import Fixed
from .multi_view import MultiView

__all__ = ["Albumentations", "Fixed", "MultiView"]
