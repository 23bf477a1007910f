"""The operation for what no kernel reproduces, but which still belongs between fused ones."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from ..kernels.parameters import Bytes, Flags, Integers
from .op import Op, Pairs, shown
from .passes import PassBuilder

# From a whole H×W×C picture, and one sample's arguments, to another such picture. A mask's channels are its ids' bytes.
Function = Callable[..., Bytes]


@dataclass(slots=True, repr=False, eq=False)
class LibraryCall(Op):
    """Have another library's function make each picture. Without a function, that field is left alone."""

    name: str
    on_images: Function | None
    on_masks: Function | None
    arguments: Any  # A row of numbers.
    size: Pairs  # Of the result.

    PER_SAMPLE: ClassVar = {"arguments": 1, "size": 1}
    READS_ALL: ClassVar = True

    def size_after(self, sizes: Integers) -> Pairs:
        return self.size

    def fold(self, builder: PassBuilder, active: Flags) -> None:
        if (function := self.on_images) is None:
            return
        rows = np.broadcast_to(self.arguments, (len(active), np.shape(self.arguments)[-1]))

        def call(picture: Bytes, sample: int) -> Bytes:
            return function(picture, *rows[sample].tolist()) if active[sample] else picture

        builder.call(call, np.where(active[:, None], self.size, builder.sizes))

    def reference(self, image: PIL.Image.Image) -> Any:
        if self.on_images is None:
            return image
        pixels = self.on_images(np.atleast_3d(np.asarray(image)), *np.asarray(self.arguments).tolist())
        return PIL.Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[:, :, 0])

    def for_masks(self) -> Op | None:
        return replace(self, on_images=self.on_masks) if self.on_masks else None

    @property
    def settings(self) -> Hashable:
        return self.on_images, self.on_masks

    def __repr__(self) -> str:
        return f"LibraryCall({self.name}, {shown(self.arguments)})"
