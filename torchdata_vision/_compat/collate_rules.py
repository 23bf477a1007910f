"""The table of rules by which ``default_collate`` treats each type, and the one by which v2's steps open containers."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import default_collate
from torchvision import tv_tensors

from .assumptions import assumption

Rules = dict[Any, Any]  # A ``collate_fn_map``.
Stack = Callable[[list[torch.Tensor]], torch.Tensor | None]  # It gives None to leave a column to torch.

_IN_SAMPLES = frozenset({tuple, tv_tensors.Image, tv_tensors.Mask})


def _module() -> Any:
    return importlib.import_module("torch.utils.data._utils.collate")


def _pytree() -> Any:
    return importlib.import_module("torch.utils._pytree")


@assumption(f"torch {torch.__version__}", "collating into recycled memory")
def can_be_extended() -> bool:
    """``default_collate`` follows a table, and so does ``collate`` with one that it is given."""
    module, rules = _module(), {int: lambda column, collate_fn_map: sum(column)}
    known = torch.Tensor in module.default_collate_fn_map and callable(module.collate_tensor_fn)
    return (
        known and callable(_pytree().register_pytree_node) and module.collate([[1], [2]], collate_fn_map=rules) == [3]
    )


def is_stock(collate_fn: Any) -> bool:
    """Whether it is ``default_collate``, with no rule of the user's for tensors or for the tuples that hold them."""
    if collate_fn is not default_collate or not can_be_extended():
        return False
    rules = _module().default_collate_fn_map
    return is_torchs_rule(rules.get(torch.Tensor)) and _IN_SAMPLES.isdisjoint(rules)


def is_torchs_rule(rule: Any) -> bool:
    """Whether it is torch's own rule for tensors, or our hook on that."""
    return bool(getattr(rule, "stands_for", rule) is _module().collate_tensor_fn)


def rule_for_tensors() -> list[tuple[Rules, type]]:
    """Where ``default_collate`` looks up how to stack tensors, unless that has moved."""
    return [(_module().default_collate_fn_map, torch.Tensor)] if can_be_extended() else []


def collate_with(samples: list[Any], stack: Stack, rules: Rules | None = None) -> Any:
    """Collate by ``rules``, or else as ``default_collate`` does, with each column of tensors offered to ``stack``."""
    module = _module()
    rules = rules or module.default_collate_fn_map
    if not is_torchs_rule(rules.get(torch.Tensor)):
        return module.collate(samples, collate_fn_map=rules)

    def tensors(column: list[torch.Tensor], **options: Any) -> Any:
        stacked = stack(column)
        return module.collate_tensor_fn(column, **options) if stacked is None else stacked

    return module.collate(samples, collate_fn_map={**rules, torch.Tensor: tensors})


def register_tuple(kind: type, collate: Callable[[list[Any], Rules | None], Any]) -> None:
    """Give a subclass of tuple a rule, and let v2's steps look inside it as they do inside a tuple."""
    _module().default_collate_fn_map[kind] = lambda column, *, collate_fn_map=None: collate(column, collate_fn_map)
    _pytree().register_pytree_node(kind, lambda items: (list(items), None), lambda items, _: tuple(items))
