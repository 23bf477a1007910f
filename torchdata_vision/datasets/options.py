"""The keywords that data sets share, and checks of them."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

import torch

from ..pipeline.pipeline import Transform
from ..sources.paths import PathLike
from ..transforms.delivery import HALVES, Delivery


class FileOptions(TypedDict, total=False):
    """The keywords of every source that reads image files; `ImageFiles` describes them."""

    cache: bool | PathLike
    cache_limit: float | str | None
    image_mode: Literal["RGB", "L"]
    exif: bool
    on_error: Literal["raise", "replace"]
    draft: bool
    fuse: bool
    threads: int
    storage_options: Mapping[str, Any] | None
    cache_form: Literal["auto", "decoded", "encoded"]
    dtype: torch.dtype | None
    memory_format: torch.memory_format | None


def check_options(dataset: object, options: Mapping[str, Any]) -> None:
    """Raise TypeError for an unknown keyword, in the name of the data set's own class."""
    for name in options.keys() - FileOptions.__annotations__.keys():
        raise TypeError(f"{type(dataset).__name__}() got an unexpected keyword argument {name!r}")


def check_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}. Pass {' or '.join(map(repr, choices))}.")


def delivery(dtype: torch.dtype | None, memory_format: torch.memory_format | None) -> Delivery | None:
    check_choice("dtype", dtype, *HALVES, torch.float32, None)
    check_choice("memory_format", memory_format, torch.channels_last, torch.contiguous_format, None)
    channels_last = memory_format == torch.channels_last
    return Delivery(dtype, channels_last) if dtype or channels_last else None


def checked(name: str, transform: Transform | None) -> Transform | None:
    """Return the argument ``name`` of a data set. Raises TypeError unless it is callable."""
    if not (transform is None or callable(transform)):
        raise TypeError(f"{name} is a {type(transform).__name__}. Pass a callable, such as v2.Compose([...]).")
    return transform
