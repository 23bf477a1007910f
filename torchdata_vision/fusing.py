"""The kernels alone, for anyone's own Dataset."""

from collections.abc import Callable
from typing import Any

import PIL.Image
from torchvision.transforms import v2

from .hooks import recording_with
from .lazy.finishing import finish
from .lazy.images import image_of, info_as_now, trace_of, trace_of_any
from .lazy.recording import Recording, current, is_small
from .lazy.trace import raise_it
from .planning.rule import SEQUENCES
from .transforms.albumentations import adapted


class FusedCompose(v2.Compose):
    def forward(self, *inputs: Any) -> Any:
        whole = adapted(self.transforms[0]) if len(self.transforms) == 1 else super().forward
        if current.get():  # It joins the batch that is being made.
            return whole(*map(_as_lazy, inputs))
        with recording_with(recording := Recording()):
            result = whole(*map(_as_lazy, inputs))
        finish(recording, raise_it)
        return result


def _as_lazy(value: Any) -> Any:
    if (
        not isinstance(value, PIL.Image.Image)
        or value.mode not in ("RGB", "L")
        or is_small(value.size)
        or trace_of(value)
    ):
        return value
    return image_of(trace_of_any(value), info_as_now(value))


SEQUENCES.add(FusedCompose)


def fuse(compose: Callable[..., Any]) -> Callable[..., Any]:
    """A callable that gives what ``compose`` gives, with its work on RGB and grey PIL images done by the kernels.

    The steps run as written, on lazy images, so they draw the numbers that they would draw without this. Edits to
    ``compose`` take effect.
    """
    if not callable(compose):
        raise TypeError(f"fuse was given a {type(compose).__name__}. Pass a callable, such as v2.Compose([...]).")
    return FusedCompose([compose])
