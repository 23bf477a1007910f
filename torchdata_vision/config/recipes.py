"""Recipes written as names and plain values. Only what `_MAKERS` lists can be named."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torchvision import tv_tensors
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

from .. import paddle, presets
from ..transforms import MultiView
from .checking import checked, choose, model, parameters


def _timm_transform(
    input_size: int | tuple[int, int] = 224,
    is_training: bool = False,
    auto_augment: str | None = None,
    interpolation: InterpolationMode = InterpolationMode.BILINEAR,
    scale: tuple[float, float] | None = None,
    ratio: tuple[float, float] | None = None,
    hflip: float = 0.5,
    vflip: float = 0.0,
    color_jitter: float | None = 0.4,
    re_prob: float = 0.0,
    re_mode: Literal["const", "rand", "pixel"] = "const",
    re_count: int = 1,
    crop_pct: float | None = None,
    mean: tuple[float, ...] = (0.485, 0.456, 0.406),
    std: tuple[float, ...] = (0.229, 0.224, 0.225),
) -> Any:
    """The arguments are spelt out so that a config can be checked without timm."""
    arguments = locals() | {"interpolation": interpolation.value}
    try:
        from timm.data.transforms_factory import create_transform
    except ImportError as error:
        raise ValueError("it needs timm. Run: pip install timm") from error
    try:
        return create_transform(**arguments)
    except (AssertionError, KeyError) as error:
        raise ValueError(f"timm refuses this auto_augment or interpolation ({error})") from error


_MAKERS: dict[str, Callable[..., Any]] = {
    **{
        name: kind
        for name, kind in vars(v2).items()
        if inspect.isclass(kind) and issubclass(kind, v2.Transform) and name not in ("Transform", "Lambda")
    },
    "MultiView": MultiView,
    "timm.create_transform": _timm_transform,
    **{f"presets.{name}": getattr(presets, name) for name in presets.__all__},
    **{f"paddle.{name}": getattr(paddle, name) for name in paddle.__all__ if name.endswith("_transform")},
}
# Arguments that are objects in Python and words in a config.
_WORDS: dict[str, Mapping[str, Any]] = {
    "interpolation": {mode.value: mode for mode in InterpolationMode},
    "policy": {policy.value: policy for policy in AutoAugmentPolicy},
    "dtype": {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "float64", "uint8", "int64")},
}
_BY_TYPE = {"image": tv_tensors.Image, "mask": tv_tensors.Mask, "others": "others"}
_FILL = int | float | list[int | float] | None
_SPECIAL = {"fill": _FILL | dict[str, _FILL], "transforms": list[Any]}
_ERASING_VALUE = float | list[float] | Literal["random"]  # torchvision's annotation admits only the first.


@dataclass(frozen=True)
class Step:
    """A checked step. It is built only when needed, since it may read a file that has yet to be written."""

    name: str
    arguments: dict[str, Any]
    where: str

    def build(self) -> Any:
        arguments = dict(self.arguments)
        if "transforms" in arguments:
            members = arguments["transforms"]
            arguments["transforms"] = [member[0].build() if len(member) == 1 else build(member) for member in members]
        try:
            return _MAKERS[self.name](**arguments)
        except (TypeError, ValueError, OSError, ArithmeticError) as error:
            raise ValueError(f"{self.where}: {error}") from error


def build(recipe: list[Step]) -> v2.Compose:
    steps = [step.build() for step in recipe]
    return steps[0] if len(steps) == 1 and type(steps[0]) is v2.Compose else v2.Compose(steps)


def read_recipe(given: Any, where: str) -> list[Step]:
    """One step, or a list of them."""
    if not given:
        raise ValueError(f"{where} is empty. Name a preset, or list the steps.")
    return [_read_step(step, where) for step in (given if isinstance(given, list) else [given])]


def _read_step(given: Any, where: str) -> Step:
    given = {given: None} if isinstance(given, str) else given
    if not isinstance(given, dict) or len(given) != 1:
        raise ValueError(
            f"{where}: {reprlib.repr(given)} is not one step. Start each step with '- ', and indent its "
            "arguments further than its name."
        )
    ((name, arguments),) = given.items()
    kinds, required = parameters(_MAKERS[choose(name, _MAKERS, "step", where)])
    where = f"{where}: {name}"
    if kinds and arguments is not None and not isinstance(arguments, dict):
        arguments = {next(iter(kinds)): arguments}
    special = kinds.keys() & {*_WORDS, *_SPECIAL}
    kinds |= {key: _SPECIAL.get(key, Any) for key in special} | (
        {"value": _ERASING_VALUE} if name == "RandomErasing" else {}
    )
    values = checked(arguments, model(kinds, required), where)
    converted = {key: _convert(key, values[key], f"{where}: {key}") for key in special & values.keys()}
    return Step(name, values | converted, where)


def _convert(key: str, value: Any, where: str) -> Any:
    if key == "transforms":
        return [read_recipe(member, where) for member in value]
    if isinstance(value, dict) and key in ("fill", "dtype"):
        return {
            _BY_TYPE[choose(kind, _BY_TYPE, "key", where)]: None if each is None else _convert(key, each, where)
            for kind, each in value.items()
        }
    if key == "fill":
        return value
    return _WORDS[key][choose(value, _WORDS[key], "value", where)]
