"""Whether an optional library is there to be hooked."""

import sys


def is_imported(name: str) -> bool:
    """False while another thread is still importing the module or its package."""
    modules = [sys.modules.get(each) for each in (name, name.partition(".")[0])]
    return all(module and not getattr(getattr(module, "__spec__", None), "_initializing", False) for module in modules)
