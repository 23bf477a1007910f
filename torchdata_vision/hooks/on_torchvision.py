"""The hooks on torchvision, and on our own steps, which lie below `lazy` and can't import it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional, v2

from .._compat import torchvision_functions as torchvisions
from .._compat.assumptions import assumption
from .._compat.torchvision_functions import Site, for_pil_images, for_tensors, in_v2
from ..kernels import parameters as p
from ..lazy import composing, conversions, functions, iou_crop, tensor_functions
from ..reading import decode_image
from ..reading.lazy_files import fixed_through_cache
from ..transforms.delivery import Delivery
from ..transforms.fixed import Fixed
from .hook import Hook
from .recorded import Example, Recorded, agree, is_recording

Row = tuple[Callable[..., Any], list[Site], Example]  # What records a function, where that is looked up, and its test.

_MOST_TABLES = 64
_ADJUSTMENTS = {"adjust_brightness": p.BRIGHTNESS, "adjust_contrast": p.CONTRAST, "adjust_saturation": p.SATURATION}


def _with_image(*arguments: Any) -> Example:
    return lambda image: [image, *arguments]


def _with_bytes(*arguments: Any) -> Example:
    return lambda image: [_bytes_of(image), *arguments]


def _bytes_of(image: Any) -> Any:
    lazy = conversions.pil_to_tensor(image)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) if lazy is None else lazy


def _for_pil_images() -> list[Row]:
    def both(name: str) -> list[Site]:
        return for_pil_images(name) + in_v2(name, PIL.Image.Image)

    return [
        (functions.pad, both("pad"), _with_image([1, 2, 3, 4], 9)),
        (functions.adjust_hue, both("adjust_hue"), _with_image(0.2)),
        # These call ImageEnhance, which is hooked too. That way costs more.
        *((functions.enhancing(code, name), both(name), _with_image(1.4)) for name, code in _ADJUSTMENTS.items()),
        (
            functions.gaussian_blur,
            [(vars(functional), "gaussian_blur"), *in_v2("gaussian_blur", PIL.Image.Image)],
            _with_image([5, 3], [1.2, 1.2]),
        ),
        (functions.permute_channels, in_v2("permute_channels", PIL.Image.Image), _with_image([2, 0, 1])),
        (functions.to_grayscale, for_pil_images("to_grayscale"), _with_image(3)),
        (conversions.to_tensor, [(vars(functional), "to_tensor")], _with_image()),
        (
            conversions.pil_to_tensor,
            [(vars(each), "pil_to_tensor") for each in (functional, v2.functional)],
            _with_image(),
        ),
        (conversions.to_image, [(vars(v2.functional), "to_image")], _with_image()),
    ]


def _for_plain_tensors(record: Callable[..., Any]) -> Callable[..., Any]:
    """v1's functions don't keep the class of a ``tv_tensors.Image``, and some take only one batch axis."""

    @functools.wraps(record)
    def for_v1(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(tensor, tv_tensors.Image) or getattr(tensor, "ndim", 0) > 4:
            return None
        return record(tensor, *arguments, **keywords)

    return for_v1


def _for_tensors() -> list[Row]:
    def kernels(name: str) -> list[Site]:
        return in_v2(name, torch.Tensor, tv_tensors.Image)

    def normalizing(image: Any) -> list[Any]:
        return [_bytes_of(image) / 255, [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]

    on = tensor_functions
    adjustments = (_ADJUSTMENTS | {"adjust_sharpness": p.SHARPNESS}).items()
    of_v1: list[tuple[Callable[..., Any], str, Example]] = [
        (conversions.normalize, "normalize", normalizing),
        *((on.adjusting(code, name, of_v2=False), name, _with_bytes(1.4)) for name, code in adjustments),
        (on.pad_with_a_number, "pad", _with_bytes([1, 2, 3, 4], 9)),
        (conversions.convert_image_dtype, "convert_image_dtype", _with_bytes()),
        (on.resize_through_floats, "resize", _with_bytes([9, 13])),
    ]
    return [
        *((_for_plain_tensors(record), for_tensors(name), example) for record, name, example in of_v1),
        (conversions.normalize, kernels("normalize"), normalizing),
        *((on.adjusting(code, name, of_v2=True), kernels(name), _with_bytes(1.4)) for name, code in adjustments),
        (conversions.to_dtype, kernels("to_dtype"), _with_bytes(torch.float32, True)),
        (on.pad, kernels("pad"), _with_bytes([1, 2, 3, 4], 9)),
        (on.resize, kernels("resize"), _with_bytes([9, 13])),
        (on.resized_crop, kernels("resized_crop"), _with_bytes(1, 2, 15, 17, [9, 13])),
        (on.horizontal_flip, kernels("horizontal_flip"), _with_bytes()),
        (on.adjust_hue, kernels("adjust_hue"), _with_bytes(0.2)),
        (on.rgb_to_grayscale, kernels("rgb_to_grayscale"), _with_bytes(3)),
        (on.grayscale_to_rgb, kernels("grayscale_to_rgb"), _with_bytes()),
        (on.permute_channels, kernels("permute_channels"), _with_bytes([2, 0, 1])),
        (on.posterize, kernels("posterize"), _with_bytes(3)),
        (on.solarize, kernels("solarize"), _with_bytes(99)),
        (on.invert, kernels("invert"), _with_bytes()),
        (on.autocontrast, kernels("autocontrast"), _with_bytes()),
        (on.equalize, kernels("equalize"), _with_bytes()),
        (on.gaussian_blur, kernels("gaussian_blur"), _with_bytes([5, 3], [1.2, 1.2])),
        (on.rotate, kernels("rotate"), _with_bytes(20)),
        (on.affine, kernels("affine"), _with_bytes(20, [1, 2], 1.2, [3, 4])),
        (
            on.perspective,
            kernels("perspective"),
            _with_bytes(None, None, "bilinear", None, [1, 0, 1, 0, 1, 2, 0.01, 0]),
        ),
    ]


def _compose(kind: type, method: str, example: Callable[[], Any]) -> Hook:
    """``example`` makes a ``Compose`` that draws nothing, for the self-test."""

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @assumption("torchvision", "the short cut through Compose")
        def agrees() -> bool:
            ours = functools.partial(composing.run_steps, (compose := example()).transforms)
            return agree(ours, functools.partial(original, compose), _with_image())

        def call(compose: Any, *inputs: Any, **keywords: Any) -> Any:
            lone = len(inputs) == 1 and not keywords and type(compose.transforms) in (list, tuple)
            if lone and is_recording() and agrees():
                return composing.run_steps(compose.transforms, inputs[0])
            return original(compose, *inputs, **keywords)

        return call

    return Hook(kind, method, wrap)


def _v1_example() -> Any:
    return v1.Compose([v1.ToTensor(), v1.Normalize([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])])


def _v2_example() -> Any:
    closing = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.1], [0.4]), v2.ToPureTensor()
    return v2.Compose([v2.CenterCrop(9), v2.Resize((5, 7)), *closing])


def _remembering(kind: type, original: Callable[..., Any]) -> Callable[..., Any]:
    """v1's policies work out their table of magnitudes for each picture, which costs more than CIFAR's pixels."""
    tables: dict[str, Any] = {}

    def table(step: Any, *arguments: Any) -> Any:
        if type(step) is not kind or not is_recording():
            return original(step, *arguments)
        if (key := repr((arguments, torch.get_default_dtype()))) not in tables:
            if len(tables) >= _MOST_TABLES:
                tables.clear()
            tables[key] = original(step, *arguments)
        return tables.get(key) or original(step, *arguments)

    return table


def _our_method(record: Callable[[Any, Any], Any], original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(step: Any, value: Any) -> Any:
        result = record(step, value)
        return original(step, value) if result is None else result

    return method


class _Operator:
    """Stands in for one of torchvision's native operators, which ``decode_image`` and its kin look up at each call."""

    def __init__(self, record: Callable[..., Any], original: Any) -> None:
        self._record, self._original = record, original

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if is_recording() and not keywords:
            return self._record(self._original, *arguments)
        return self._original(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def hooks() -> list[Hook]:
    rows = _for_pil_images() + _for_tensors()
    return [
        *(
            Hook(*site, functools.partial(Recorded, record, example))
            for record, sites, example in rows
            for site in sites
        ),
        *(
            Hook(*site, functools.partial(_Operator, record))
            for name, record in decode_image.OPERATORS.items()
            for site in torchvisions.image_operator(name)
        ),
        _compose(v1.Compose, "__call__", _v1_example),
        _compose(v2.Compose, "forward", _v2_example),
        *(Hook(kind, name, functools.partial(_remembering, kind)) for kind, name in torchvisions.magnitude_tables()),
        Hook(v2.RandomIoUCrop, "make_params", functools.partial(iou_crop.choosing, is_wanted=is_recording)),
        Hook(Fixed, "__call__", functools.partial(_our_method, fixed_through_cache)),
        Hook(Delivery, "converted", functools.partial(_our_method, conversions.deliver)),
    ]
