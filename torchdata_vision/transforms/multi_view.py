"""Several views of one image."""

from collections.abc import Callable, Iterable
from typing import Any

from torchvision.transforms import v2

from .albumentations import adapted


class MultiView(v2.Transform):
    """Give a list with the result of each transform on the same image, as SimCLR and DINO need.

    The image is decoded once, and the steps before this one are shared and can be cached.

    Args:
        transforms: A transform for each view. Each view has its own random draws, even where a transform is repeated.
    """

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        self.transforms = list(transforms)
        if not self.transforms:
            raise ValueError("MultiView got no transform. Pass one for each view.")

    def forward(self, *inputs: Any) -> list[Any]:
        return [adapted(transform)(*inputs) for transform in self.transforms]

    def extra_repr(self) -> str:
        return f"{len(self.transforms)} views"
