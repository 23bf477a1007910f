"""Which of a record's fields are its picture and its label."""

from collections.abc import Collection, Sequence

from ...errors import UnreadableError

_LABELS = "cls", "label", "labels", "class", "target"


def _ask(name: str, problem: str, fields: Collection[str], remedy: str) -> UnreadableError:
    return UnreadableError.of(name, f"{problem}. Its fields are {list(fields)}. {remedy}")


def choose_image(name: str, asked: str | None, pictures: Sequence[str], fields: Collection[str]) -> str:
    if asked in pictures or (asked is None and len(pictures) == 1):
        return asked or pictures[0]
    problem = f"has no pictures called {asked!r}" if asked else f"has {len(pictures)} pictures in each record"
    raise _ask(name, problem, fields, f"Pass image= with one of {list(pictures)}." if pictures else "")


def choose_labels(
    name: str, asked: Sequence[str] | None, others: Sequence[str], fields: Collection[str], classed: Sequence[str] = ()
) -> list[str]:
    """``classed`` are declared to hold classes. So may a split or a source be, beside a plain column of labels."""
    remedy = f"Pass label= with one of {list(others)}, a list of them, or [] for no labels."
    if asked is None:
        named = [field for field in others if field.lower() in _LABELS]
        found = [field for field in named if field in classed] or [*named, *classed] or list(others)
        if len(found) > 1:
            raise _ask(name, "has several fields that may be the label", fields, remedy)
        return found
    if unknown := [field for field in asked if field not in others]:
        raise _ask(name, f"has no label called {unknown[0]!r}", fields, remedy)
    return list(asked)
