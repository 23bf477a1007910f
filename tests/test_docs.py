"""The manual's code runs, and its links lead somewhere."""

import gc
import importlib
import io
import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import tarfile
import types
from pathlib import Path
from urllib.parse import unquote

import fakes
import numpy as np
import pytest
from PIL import Image
from processes import in_child
from typer.testing import CliRunner

import torchdata_vision
from torchdata_vision import load_config
from torchdata_vision.cli.app import app

TOP = Path(__file__).parent.parent
PAGES = sorted([*TOP.glob("*.md"), *TOP.glob("docs/**/*.md")])
FENCED = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    """Each block after as many blank lines as precede it, so that a traceback shows the page's own lines."""
    text = text_of(page)
    return [
        "\n" * text.count("\n", 0, block.start("code")) + re.sub(f"(?m)^{block['indent']}", "", block["code"])
        for block in FENCED.finditer(text)
        if block["language"] == language
    ]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The working directory, with the files that the manual's examples name."""
    monkeypatch.chdir(tmp_path)
    rng, rows, pairs = np.random.default_rng(0), [], []
    Path("masks").mkdir()
    for number in range(12):
        label, size = number % 3, (240 + number, 300 - number)  # The switch leaves smaller ones to Pillow.
        image, mask = f"photos/{('bird', 'cat', 'dog')[label]}/{number}.jpg", f"masks/{number}.png"
        Path(image).parent.mkdir(parents=True, exist_ok=True)
        fakes.picture(rng, *size).save(image)
        Image.fromarray(rng.integers(0, 3, size, np.uint8)).save(mask)
        rows.append(f"{image} {label}\n")
        pairs.append(f"{image} {mask}\n")
    for name, lines in ("train.list", rows[:9]), ("val.list", rows[9:]), ("pairs.list", pairs):
        Path(name).write_text("".join(lines))
    Path("cut.jpg").write_bytes(Path("photos/cat/1.jpg").read_bytes()[:1000])
    named = [f"{path},{path.parent.name}\n" for path in sorted(Path("photos").glob("*/*"))]
    Path("train.csv").write_text("".join(["image,label\n", *named, "cut.jpg,cat\n"]))
    with tarfile.open("train-000.tar", "w") as shard:
        for number, row in enumerate(rows):
            image, label = row.split()
            Path("label").write_text(label)
            shard.add(image, f"{number}.jpg")
            shard.add("label", f"{number}.cls")
    Path("label").unlink()
    fakes.fake_cityscapes(fakes.fake_cifar(fakes.fake_flowers(Path("data"))) / "cityscapes")


@pytest.fixture
def forkserver_by_default():
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("forkserver", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@each([page for page in PAGES if blocks(page, "python") and not blocks(page, "console")])
def test_the_python_blocks_run_in_order(page, readers_folder, forkserver_by_default, monkeypatch):
    """As one script, which each worker imports again: a block that starts workers needs a ``__main__`` guard."""
    script, lines = Path("script.py").absolute(), []
    for code in blocks(page, "python"):
        lines += code.splitlines()[len(lines) :]
    script.write_text("\n".join(lines), encoding="utf-8")
    module = types.ModuleType("__main__")
    module.__file__ = str(script)
    monkeypatch.setitem(sys.modules, "__main__", module)
    try:
        exec(compile(text_of(script), page, "exec"), vars(module))
    finally:  # Ends any persistent workers.
        vars(module).clear()
        gc.collect()


def wording(line):
    """A line of output without what depends on the data and the machine: numbers, sizes, paths and alignment."""
    if share := re.search(r"\d+% of the pictures were fused", line):
        return share[0]
    line = re.sub(r"\S*(/\S*/|\.jpg)\S*", "PATH", line)
    return " ".join(re.sub(r"-?\d[\d,.]*( [kMG]?B)?", "0", line).split())


def outcome(command):
    """The exit status and the output. Where a fork can stand for a new Python, it spares importing torch again."""
    program, *arguments = command.split()

    def in_this_python():
        if program == "python":
            sys.argv, sys.stdout = arguments, io.StringIO()
            sys.path.insert(0, os.getcwd())
            runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
            return 0, sys.stdout.getvalue()
        result = CliRunner().invoke(app, arguments)
        return result.exit_code, result.output

    if program in ("python", "torchdata-vision") and arguments[0] != "run":
        return in_child(in_this_python)
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    result = subprocess.run(command.split(), env=environment, capture_output=True, text=True, timeout=200)
    return result.returncode, result.stdout + result.stderr


@each([page for page in PAGES if blocks(page, "console")])
def test_the_commands_print_what_the_page_shows(page, readers_folder):
    """A block that begins with a comment such as ``# train.py`` is that file. ``...`` stands for lines left out."""
    for code in blocks(page, "python"):
        Path(code.split()[1]).write_text(code, encoding="utf-8")
    for session in blocks(page, "console"):
        command, *shown = session.strip().removeprefix("$ ").splitlines()
        status, output = outcome(command)
        assert status == (" check " in command), output  # That one finds the damaged file.
        assert shown and set(map(wording, shown)) <= {"...", *map(wording, output.splitlines())}, output


def test_the_reference_has_every_public_name_as_its_docstring_describes_it():
    reference = runpy.run_path(TOP / "docs" / "make_reference.py")["reference"]()
    assert text_of(TOP / "docs" / "reference.md") == reference, "Run make reference."
    assert all(re.search(rf"(?m)^### {name}\b", reference) for name in torchdata_vision.__all__)


def test_the_example_config_gives_batches(readers_folder):
    (example,) = blocks(TOP / "docs" / "configs.md", "yaml")
    Path("my.yaml").write_text(example)
    config = load_config("my.yaml")
    shapes = [next(iter(config.loader(split, num_workers=0)))[0].shape for split in config.splits]
    assert shapes == [(9, 3, 224, 224), (3, 3, 224, 224)]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", text_of(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES)
def test_relative_links_resolve(page):
    prose, broken = re.sub(r"`[^`\n]*`", "", FENCED.sub("", text_of(page))), []
    for link in re.findall(r'(?:\]\(|src=")(?!\w+:)([^\s)"]+)', prose):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_manuals_benchmarks_import_without_the_tests_helpers():
    names = {path.stem for path in TOP.glob("benchmarks/*.py")} - {"__init__", "chart"}  # The chart needs an extra.

    def import_them():
        support = str(TOP / "tests" / "support")
        sys.path.remove(support)
        for name in {path.stem for path in Path(support).glob("*.py")} | {f"benchmarks.{name}" for name in names}:
            sys.modules.pop(name, None)
        for name in names:
            importlib.import_module(f"benchmarks.{name}")

    in_child(import_them)
