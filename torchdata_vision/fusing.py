"""The kernels alone, for anyone's own Dataset."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from torchvision.transforms import v2

from .pipeline.batch import Batch
from .pipeline.run import Run
from .planning.form import IMAGE, IMAGE_AND_MASK
from .planning.plan import Planner
from .planning.rule import SEQUENCES
from .sampling.keys import draw_keys
from .sampling.seeding import Seeder

_ONLY_SLOT = np.zeros(1, np.int64)


class FusedCompose(v2.Compose):
    @cached_property
    def _planner(self) -> Planner:
        return Planner()

    def forward(self, *inputs: Any) -> Any:
        whole = self.transforms[0] if len(self.transforms) == 1 else v2.Compose(self.transforms)
        plan = self._planner.plan(whole, IMAGE if len(inputs) == 1 else IMAGE_AND_MASK)
        (keys, seeded), batch = draw_keys([0]), Batch(1)
        with Seeder(seeded) as seeder:
            Run(plan, batch, keys, seeder).resume(0, [inputs[0] if len(inputs) == 1 else inputs], _ONLY_SLOT)
        return batch.values()[0]


SEQUENCES.add(FusedCompose)


def fuse(compose: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that gives what ``compose`` gives, through the kernels wherever they apply.

    It is fast on an RGB or grey PIL image or a uint8 tensor, alone or with a ``tv_tensors.Mask``. Anything
    else goes through ``compose`` as written. Edits to ``compose`` take effect.
    """
    if not callable(compose):
        raise TypeError(f"fuse was given a {type(compose).__name__}. Pass a callable, such as v2.Compose([...]).")
    return FusedCompose([compose])
