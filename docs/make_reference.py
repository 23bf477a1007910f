"""Write docs/reference.md from the signatures and docstrings of the public names: ``make reference``."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

DOCS = Path(__file__).parent

# A name with a private path is that of an object which users receive and never import.
SECTIONS = {
    "Speeding up your own code": ["install", "switch.installing.Switch", "fuse_dataset", "fuse", "open_image"],
    "Data sets": [
        "datasets.base.ImageDataset",
        "ImageFiles",
        "ListFileImages",
        "ImageFolder",
        "ImageRecords",
        "ImageArrays",
        "Flowers102",
        "Cifar100Augmented",
        "ListFileSegmentation",
        "CityscapesMultiScale",
        "CocoDetection",
    ],
    "Loaders": ["make_loader", "ReproducibleSampler"],
    "Configs": ["load_config", "config.Config"],
    "Recipes and steps": ["presets", "transforms", "paddle"],
}
INTRODUCTION = """\
<!-- Written by `make reference`. Edit the docstrings, not this page. -->

# Reference

This page has every name that you can import from `torchdata_vision`, and the objects that they return. `help()` and
your editor show the same text. An argument that has no default is required.

Some types have short names. A `PathLike` is text or a `Path`, a `Transform` is any callable, and a `Column` is a name
or a position. For any other, the argument's meaning says what to pass. A *recipe* is a whole transform, and `DEFAULT`
stands for a data set's own. A *step* is one member of a
transform, and is either [fused or run as written](from-torchvision.md#what-is-fused)."""


def as_markdown(text: str) -> str:
    """In a docstring, single backticks name one of our objects, and double ones hold any other code."""
    text = re.sub(r"(?<!`)`([\w.]+)`(?!`)", _linked_name, " ".join(text.split())).replace("``", "`")
    return re.sub(r"docs/([\w/-]+\.md)", lambda page: f"[{_title(DOCS / page[1])}]({page[1]})", text)


def _linked_name(name: re.Match[str]) -> str:
    has_entry = any(name[1].partition(".")[0] in paths for paths in SECTIONS.values())
    return f"[{name[0]}](#{name[1].lower().replace('.', '')})" if has_entry else name[0]


def _title(page: Path) -> str:
    return page.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def signature(name: str, parameters: list[griffe.Parameter]) -> str:
    parts = []
    for parameter in parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        parts.append("**" * (parameter.kind is griffe.ParameterKind.var_keyword) + parameter.name)
    return f"`{name}({', '.join(parts)})`"


def type_and_default(parameter: griffe.Parameter) -> tuple[str, str]:
    if parameter.kind is griffe.ParameterKind.var_keyword:
        return "keywords", ""
    return f"`{parameter.annotation}`", "" if parameter.default is None else f"`{parameter.default}`"


def argument_table(name: str, parameters: list[griffe.Parameter], entries: list[griffe.DocstringParameter]) -> str:
    """A row for each entry of the docstring, which may describe several arguments together."""
    undescribed = {parameter.name: parameter for parameter in parameters}
    rows = ["| Argument | Type | Default | Meaning |", "|---|---|---|---|"]
    for entry in entries:
        lines = [(f"`{each}`", *type_and_default(undescribed.pop(each))) for each in entry.name.split(", ")]
        cells = [*map("<br>".join, zip(*lines)), as_markdown(entry.description)]
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    if undescribed:
        raise ValueError(f"The docstring of {name} doesn't describe {', '.join(undescribed)}. Add that under Args.")
    return "\n".join(rows)


def describe(name: str, item: griffe.Object, is_callable: bool) -> Iterator[str]:
    """Yield the paragraphs for a function, a class's constructor or a property."""
    parameters = [each for each in item.parameters if each.name != "self"] if is_callable else []
    if is_callable:
        yield signature(name, parameters)
    entries, closing = [], []
    for section in item.docstring.parse("google", warnings=False):
        if section.kind is griffe.DocstringSectionKind.text:
            yield from map(as_markdown, section.value.split("\n\n"))
        elif section.kind is griffe.DocstringSectionKind.parameters:
            entries = section.value
        elif section.kind is griffe.DocstringSectionKind.raises:
            closing += [f"Raises `{entry.annotation}`: {as_markdown(entry.description)}" for entry in section.value]
    if parameters:
        yield argument_table(name, parameters, entries)
    yield from closing


def entry(name: str, item: griffe.Object, is_imported: bool = True) -> Iterator[str]:
    yield f"### {name}"
    yield from describe(name, item, is_callable=is_imported and not item.is_module)
    if item.is_module:
        for export in item.exports:
            yield from entry(f"{name}.{export}", item[export])
    elif item.is_class:
        for member in item.members.values():
            if not member.name.startswith("_") and member.docstring:
                yield f"#### {name}.{member.name}"
                yield from describe(member.name, member, member.is_function)


def reference() -> str:
    package = griffe.load("torchdata_vision", search_paths=[DOCS.parent], allow_inspection=False)
    paragraphs = [INTRODUCTION]
    for heading, paths in SECTIONS.items():
        paragraphs.append(f"## {heading}")
        for path in paths:
            paragraphs += entry(path.rpartition(".")[2], package[path], is_imported="." not in path)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference(), encoding="utf-8")
