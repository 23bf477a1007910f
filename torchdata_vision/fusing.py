"""The kernels alone, for anyone's own Dataset."""

from collections.abc import Callable
from typing import Any

from torchvision.transforms import v2

from .loading.keys import draw_keys
from .pipeline.engine import Engine, as_samples
from .pipeline.seeding import Seeder
from .planning.rule import SEQUENCES, flatten


class FusedCompose(v2.Compose):
    def forward(self, *inputs: Any) -> Any:
        paired = len(inputs) > 1
        keys, seeded = draw_keys([0])
        with Seeder(seeded).restoring() as seeder:
            engine = Engine(flatten(self, paired), seeder, paired, stack=False)
            return as_samples(engine.resume(0, [inputs if paired else inputs[0]], keys))[0]


SEQUENCES.add(FusedCompose)


def fuse(compose: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that gives what ``compose`` gives, through the kernels wherever they apply.

    It is fast on an RGB or grey PIL image or a uint8 tensor, alone or with a ``tv_tensors.Mask``. Anything
    else goes through ``compose`` as written. Edits to ``compose`` take effect.
    """
    if not callable(compose):
        raise TypeError(f"fuse was given a {type(compose).__name__}. Pass a callable, such as v2.Compose([...]).")
    return FusedCompose([compose])
