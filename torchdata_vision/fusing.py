"""``fuse``: one transform, run on lazy images."""

from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision.transforms import v2

from .engine.values import as_tensor
from .hooks.recording import recording_with
from .lazy.composing import is_large_picture, lazy_if_large, run_steps
from .lazy.conversions import TensorSpec
from .lazy.finishing import finish
from .lazy.recording import Recording, current, is_small
from .lazy.trace import raise_it
from .memory.buffers import as_array
from .planning.rule import SEQUENCES, flatten, may_be_users
from .transforms.albumentations import adapted


class FusedCompose(v2.Compose):
    def forward(self, *inputs: Any) -> Any:
        whole = adapted(self.transforms[0]) if len(self.transforms) == 1 else super().forward
        if current.get():  # It joins the batch that is being made.
            return _call(whole, inputs)
        if not any(map(is_large_picture, inputs)):
            return run_steps(flatten(whole), inputs[0], _to_tensor_now) if len(inputs) == 1 else whole(*inputs)
        with recording_with(recording := Recording(torchvision_strides=True)):
            result = _call(whole, inputs)
        finish(recording, raise_it)
        return result


def _call(whole: Any, inputs: tuple[Any, ...]) -> Any:
    """A step of the user's gets the very images that were given: it may read their ``format``, say."""
    if len(inputs) == 1:
        return run_steps(flatten(whole), inputs[0])
    return whole(*(inputs if may_be_users(whole) else map(lazy_if_large, inputs)))


def _to_tensor_now(image: PIL.Image.Image, spec: TensorSpec) -> Any:
    """A small picture is left to Pillow, and its conversions to one look-up in their table."""
    if spec.table.dtype == torch.uint8 or not is_small(image.size):
        return None
    table, levels = spec.table.values[:, 0], np.atleast_3d(np.asarray(image))
    places = levels + np.arange(0, 256 * len(table), 256)
    tensor = as_tensor(as_array(table).take(places), table.dtype).permute(2, 0, 1)
    tensor = tensor if spec.interleaved else tensor.contiguous()
    return tensor if spec.container is torch.Tensor else tensor.as_subclass(spec.container)


SEQUENCES.add(FusedCompose)


def fuse(compose: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that gives what ``compose`` gives, with its work on RGB and grey PIL images done by our
    kernels.

    The steps draw the numbers that they would draw without it, so reseeding between an image and its mask lines them up
    as before. Any other input goes through ``compose`` as written. It works on one image at a time, and so gains less
    than `fuse_dataset`.

    Args:
        compose: Any transform. Later edits to it take effect.
    """
    if not callable(compose):
        raise TypeError(f"fuse was given a {type(compose).__name__}. Pass a callable, such as v2.Compose([...]).")
    return FusedCompose([compose])
