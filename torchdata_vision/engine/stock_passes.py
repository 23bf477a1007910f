"""Makes a batch with Pillow and torchvision, for the first seconds in which the kernel is still being compiled."""

from contextvars import Context

import numpy as np
import PIL.Image

from ..kernels import arena
from ..kernels import parameters as p
from ..kernels.arena import Arena
from ..kernels.parameters import Bytes, Integers, Singles
from ..ops.op import OpList
from .kernel_calls import Passes


class StockPasses(Passes):
    """Runs each op's reference. It gives the kernel's bytes if every op `is_exact`."""

    def __init__(self, ops: OpList) -> None:
        super().__init__(ops.fold())
        self._ops = ops

    def windows(self) -> Integers:
        return arena.whole(self._ops.first_sizes)

    def _results(self, pictures: Arena, first: int) -> list[Bytes]:
        results = []
        for place in range(len(pictures.frames)):
            pixels = pictures.picture(place)
            image = PIL.Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[:, :, 0])
            for op in self._ops.of_sample(first + place):
                if not op.ON_OUTPUT:
                    image = Context().run(op.reference, image)  # Apart from the batch, so that nothing is recorded.
            results.append(np.atleast_3d(np.asarray(image)))
        return results

    def levels(self, pictures: Arena, first: int) -> Arena:
        return Arena.of(self._results(pictures, first))

    def write(
        self, pictures: Arena, first: int, scaling: Singles, layout: int, out: Bytes, offsets: Integers
    ) -> int | Integers:
        results = self._results(pictures, first)
        for levels, offset in zip(results, offsets.tolist()):
            values = levels if layout == p.INTERLEAVED else levels.transpose(2, 0, 1)
            if layout >= p.FLOAT:
                scale, shift = scaling[:, : len(values), None, None]
                values = values * scale + shift
            out[offset : offset + values.nbytes] = values.ravel().view(np.uint8)
        return np.array([levels.shape[2] for levels in results])
