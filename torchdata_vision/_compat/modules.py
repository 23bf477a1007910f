"""Knowing an optional library and its classes without importing it."""

import sys
from typing import Any


def is_imported(name: str) -> bool:
    """False while another thread is still importing the module or its package."""
    modules = [sys.modules.get(each) for each in (name, name.partition(".")[0])]
    return all(module and not getattr(getattr(module, "__spec__", None), "_initializing", False) for module in modules)


def qualified_name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
