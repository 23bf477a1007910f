"""Results on standard output; warnings and mistakes on standard error."""

import functools
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import typer

from .. import errors

JSON_VERSION = 1
FOUND_FAULTS, MISTAKE = 1, 2  # Exit statuses.

# The library's remedies are for Python.
_SET = "a keyword is given as --set KEY=VALUE"
_HINTS = {
    errors.DataNotFoundError: "--root FOLDER says where the data is",
    errors.NotDownloadedError: "the prepare command downloads it",
    errors.EmptyClassError: "--set allow_empty=true accepts a class folder without images",
    errors.UnreadableError: f"the check command lists such files, and {_SET}",
    errors.ListError: f"--root FOLDER says where the data is, and {_SET}",
    errors.DownloadError: _SET,
}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def say(text: str, err: bool = False) -> None:
    """A file's name may hold bytes that aren't text, or that would command the terminal."""
    typer.echo(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text), err=err)


def show(result: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    say(json.dumps({"version": JSON_VERSION, **result}, indent=1) if as_json else "\n".join(lines))


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first column is set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for first, *rest in rows:
        yield "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()


def heading(result: dict[str, Any]) -> str:
    return f"{result['data']}, split {result['split']}: {counted(result['samples'], 'sample')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def frequencies(classes: list[dict[str, Any]], unit: str) -> Iterator[str]:
    """A table of every class, or of the commonest and the rarest where there are many."""
    total = sum(row["count"] for row in classes) or 1
    rows = [
        (f"{row['id']} {row['name'] or ''}", f"{row['count']:,}", f"{row['count'] / total:.2%}")
        for row in sorted(classes, key=lambda row: -row["count"])
    ]
    if len(rows) > 24:
        rows = [*rows[:5], (f"({len(rows) - 10:,} more in --json)", "", ""), *rows[-5:]]
    if rows:
        yield from ("", *table([("class", unit, "share"), *rows]))


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    text = str(error)
    if "Original Traceback" in text:  # DataLoader's wrapping of an error in a worker.
        text = text.strip().rpartition("\n")[2].partition(": ")[2]
    hints = [hint for kind, hint in _HINTS.items() if isinstance(error, kind)]
    return f"{text}\nOn the command line, {'; '.join(hints)}." if hints else text


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    """The library answers bad input with ValueError or OSError. Any other error is a bug, and keeps its traceback."""

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", err=True)
            try:
                command(*arguments, **options)
            except BrokenPipeError:  # As after "| head". Typer ends quietly.
                raise
            except (ValueError, OSError) as error:
                say(f"Error: {_message(error)}", err=True)
                raise typer.Exit(MISTAKE) from error

    return run
