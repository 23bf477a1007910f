"""Imports go one way, between packages and between modules."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "torchdata_vision"
MODULES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}


def imported_by(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            yield from (own if (own := (*base, alias.name)) in MODULES or not base else base for alias in node.names)


def test_no_imports_go_in_a_circle():
    modules = {module: set(imported_by(module)) for module in MODULES}
    packages = {}
    for module, imported in modules.items():
        packages.setdefault(module[0], set()).update({other[0] for other in imported} - {module[0]})
    for graph in modules, packages:
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)
