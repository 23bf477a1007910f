"""A YAML document as plain values."""

import re
from typing import Any

import yaml

_MOST_VALUES = 10_000


def parse(text: bytes | str, where: str) -> Any:
    """Plain values only. What PyYAML would pass over or misread in silence is refused."""
    try:
        _check(yaml.compose(text, yaml.SafeLoader), where)
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        remedy = "Write plain YAML: 'key: value', indented with spaces, without tags."
        if mark and "\xa0" in (mark.buffer or ""):  # As pasted from a web page.
            remedy = "It holds no-break spaces; replace them with ordinary ones."
        raise ValueError(f"{where}{f', line {mark.line + 1}' if mark else ''}: {error.problem}. {remedy}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{where} is not text in UTF-8: {error.reason}. Save it as UTF-8.") from error
    except RecursionError as error:
        raise ValueError(f"{where} is nested too deeply to be a config.") from error


def _check(root: yaml.Node | None, where: str) -> None:
    # An alias counts each time that it is used: a few lines of them can stand for billions of values.
    nodes = [root] if root else []
    _refuse_none(root, where)
    for node in nodes:
        if len(nodes) > _MOST_VALUES:
            raise ValueError(f"{where} holds over {_MOST_VALUES:,} values, which is the limit for a config.")
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value in seen:
                    raise ValueError(
                        f"{where}, line {key.start_mark.line + 1}: {key.value!r} is given twice. Keep one."
                    )
                seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
                _refuse_none(value, where)
                nodes += key, value
        elif node.tag.endswith(":timestamp"):
            raise ValueError(f"{where}, line {node.start_mark.line + 1}: YAML reads {node.value} as a date. Quote it.")
        elif node.tag.endswith(":int") and re.match(r"[-+]?0\d|.*:", node.value):
            raise ValueError(
                f"{where}, line {node.start_mark.line + 1}: YAML reads {node.value} in another base than ten. "
                "Write the plain number, or quote it if it is text."
            )


def _refuse_none(node: yaml.Node | None, where: str) -> None:
    if isinstance(node, yaml.ScalarNode) and node.style is None and node.value.lower() == "none":
        raise ValueError(
            f"{where}, line {node.start_mark.line + 1}: YAML reads {node.value} as text. "
            "Write false to turn something off or null for no value, or quote it if it is text."
        )
