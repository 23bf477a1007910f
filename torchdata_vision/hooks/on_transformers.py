"""The hooks on what Transformers' image processors share.

The torchvision back end only has to be given lazy tensors. The PIL back end works on arrays, and gets `Planes`.
"""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch

from .._compat import processors
from .._compat.assumptions import assumption
from ..lazy import composing, conversions, planes
from ..lazy.images import may_be_transparent, trace_of
from ..lazy.planes import Planes, with_arrays
from ..lazy.recording import Recording
from ..sampling import generators
from .hook import Hook
from .recorded import is_recording

_needing_arrays: weakref.WeakSet[type] = weakref.WeakSet()  # Classes of processors that have refused `Planes`.


def _allows_planes() -> bool:
    return planes.made.get(None) is not None


def _levels_of(image: Any, do_convert_rgb: Any, interleaved: bool) -> torch.Tensor | None:
    """A PIL image as a lazy C×H×W tensor, unless the library would lay it on white."""
    if not (trace_of(image) or composing.is_large_picture(image)) or (do_convert_rgb and may_be_transparent(image)):
        return None
    image = image.convert("RGB") if do_convert_rgb and image.mode != "RGB" else image
    spec = conversions.tensor_spec(image.mode, scaled=False)
    return conversions.to_lazy_tensor(image, spec and spec._replace(interleaved=interleaved))


def _processing(stand_in: Callable[[torch.Tensor], Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def process_image(processor: Any, image: Any, *arguments: Any, **keywords: Any) -> Any:
        may_wait = not arguments and str(keywords.get("device") or "cpu") == "cpu" and is_recording()
        may_wait = may_wait and (stand_in is not Planes or _allows_planes()) and _are_as_known()
        tensor = _levels_of(image, keywords.get("do_convert_rgb"), stand_in is Planes) if may_wait else None
        return original(processor, image, *arguments, **keywords) if tensor is None else stand_in(tensor)

    return process_image


def _on_planes(record: Callable[..., Planes | None], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(image: Any, *arguments: Any, **keywords: Any) -> Any:
        if type(image) is Planes:
            own = dict(keywords)
            try:
                is_first = own.pop("data_format", None) == own.pop("input_data_format", None) == "channels_first"
                if is_first and (result := record(image, *arguments, **own)) is not None:
                    return result
            except (TypeError, ValueError, LookupError):  # The library has the last word on arguments.
                pass
        return original(with_arrays(image), *arguments, **keywords)

    return call


def _converting(original: Callable[..., Any]) -> Callable[..., Any]:
    """A ``BatchFeature`` stacks its lists here. No `Planes` gets past it."""

    @functools.wraps(original)
    def convert_to_tensors(features: Any, tensor_type: Any = None, *arguments: Any, **keywords: Any) -> Any:
        for name, value in list(features.items()) if _allows_planes() else ():
            are_planes = type(value) is list and value and all(type(each) is Planes for each in value)
            is_skipped = arguments or keywords or getattr(features, "skip_tensor_conversion", None)
            stacks = are_planes and tensor_type == "pt" and not is_skipped
            features[name] = torch.stack([each.tensor for each in value]) if stacks else with_arrays(value)
        return original(features, tensor_type, *arguments, **keywords)

    return convert_to_tensors


def _is_extended(kind: type) -> bool:
    """Whether it has methods of the user's, which could tell `Planes` from an array."""
    own = (each for each in kind.__mro__[:-1] if each.__module__.partition(".")[0] != "transformers")
    return any(inspect.isroutine(value) for each in own for name, value in vars(each).items() if name != "__init__")


def _trying_planes(original: Callable[..., Any]) -> Callable[..., Any]:
    """A processor that raises, or lets a `Planes` out, runs again on real arrays, and always does from then on."""

    @functools.wraps(original)
    def preprocess(processor: Any, *arguments: Any, **keywords: Any) -> Any:
        if (
            not is_recording()
            or _allows_planes()
            or type(processor) in _needing_arrays
            or _is_extended(type(processor))
        ):
            return original(processor, *arguments, **keywords)
        before, token = generators.states(), planes.made.set([])
        try:
            result = original(processor, *arguments, **keywords)
            if all(reference() is None for reference in planes.made.get()):
                return result
        except Exception:  # If the input is at fault, the second run says so in the library's own words.
            pass
        finally:
            planes.made.reset(token)
        generators.restore(before)
        result = original(processor, *arguments, **keywords)
        _needing_arrays.add(type(processor))
        return result

    return preprocess


@assumption("Transformers", "the recording of its image processors")
def _are_as_known() -> bool:
    backends = sys.modules[processors.BACKENDS]
    image = PIL.Image.fromarray((np.arange(230 * 241 * 3) ** 2 % 251).astype(np.uint8).reshape(230, 241, 3))
    settings = {"size": {"height": 21, "width": 26}, "crop_size": {"height": 16, "width": 19}, "resample": 3}
    settings |= {"rescale_factor": 0.004, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
    settings |= dict.fromkeys(("do_convert_rgb", "do_resize", "do_center_crop", "do_rescale", "do_normalize"), True)
    for processor in backends.TorchvisionBackend(**settings), backends.PilBackend(**settings):
        expected = processor(image, return_tensors="pt")["pixel_values"]
        with Recording():
            ours = processor(image, return_tensors="pt")["pixel_values"]
        if ours.shape != expected.shape or not torch.allclose(ours, expected, 0, 0.011):  # About a level.
            return False
    return True


def hooks() -> list[Hook]:
    if not processors.are_in_place():
        return []
    backends = sys.modules[processors.BACKENDS]
    functions = planes.resize, planes.center_crop, planes.rescale, planes.normalize
    return [
        Hook(backends.TorchvisionBackend, "process_image", functools.partial(_processing, lambda tensor: tensor)),
        Hook(backends.PilBackend, "process_image", functools.partial(_processing, Planes)),
        Hook(backends.PilBackend, "preprocess", _trying_planes),
        Hook(backends.BatchFeature, "convert_to_tensors", _converting),
        *(Hook(*processors.on_arrays(each.__name__), functools.partial(_on_planes, each)) for each in functions),
    ]
