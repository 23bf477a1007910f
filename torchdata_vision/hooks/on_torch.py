"""The hooks on torch: its collation, and the ways to a tensor's memory that pass over its class."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._compat import collate_rules, tensor_objects
from ..lazy import finishing, tensor_calls, tensors
from ..lazy.recording import current
from ..memory import buffers, collation
from .hook import Hook
from .recorded import is_recording


def _collating(original: Callable[..., Any]) -> Callable[..., Any]:
    """In a worker, torch stacks a column into fresh shared memory, which would need every tensor's pixels."""

    @functools.wraps(original)
    def collate(column: Any, **options: Any) -> Any:
        stacked = None
        if is_recording() and collate_rules.is_torchs_rule(original):
            stacked = tensor_calls.stack(column)
            if stacked is None and buffers.may_lend():
                stacked = collation.stack(collation.Columns([]), list(column))
        return original(column, **options) if stacked is None else stacked

    vars(collate)["stands_for"] = original
    return collate


def _forcing_data(original: Any) -> property:
    """``other.data = tensor`` takes the tensor's memory without asking it."""

    def assign(other: torch.Tensor, tensor: Any) -> None:
        tensors.force(tensor, "data")
        original.__set__(other, tensor)

    return property(original.__get__, assign)


def _forcing(original: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        tensors.force([arguments, list(keywords.values())], original.__name__)
        return original(*arguments, **keywords)

    return call


def _leaving_compiled_code_alone(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """``torch.compile`` looks into the values that it is given, so it gets real ones, and nothing is recorded in it."""

    def on_entry(callback: Any) -> Any:
        if callback is not None and (recording := current.get()):
            finishing.force_all(recording, "torch.compile")
            recording.pause()
        return original(callback)

    return on_entry


def hooks() -> list[Hook]:
    if not tensor_objects.can_be_lazy():
        return []
    return [
        *(Hook(*site, _collating) for site in collate_rules.rule_for_tensors()),
        Hook(torch.Tensor, "data", _forcing_data),
        Hook(vars(torch), "to_dlpack", _forcing),
        Hook(vars(torch.utils.dlpack), "to_dlpack", _forcing),
        Hook(*tensor_objects.start_of_compiled_code(), _leaving_compiled_code_alone),
    ]
