"""Which of a record's fields are its picture and its label. Only a name or a declared type makes a label."""

import re
from collections.abc import Collection, Sequence

from ...errors import UnreadableError

# The most telling first. A field that matches a later one gives way to one that matches an earlier.
_LABEL_NAMES = (
    re.compile(r"cls|labels?|class|target", re.IGNORECASE),
    re.compile(r"cls2|(label|class|target|category)(e?s)?([ _-]?(id|idx|index|name)s?)?", re.IGNORECASE),
    re.compile(r"txt|text|captions?|transcript", re.IGNORECASE),
)
_FORMAT = re.compile(r"\.(json|npy|txt)$")


def field_error(name: str, problem: str, fields: Collection[str], remedy: str) -> UnreadableError:
    return UnreadableError.of(name, f"{problem}. Its fields are {list(fields)}. {remedy}")


def label_remedy(candidates: Sequence[str]) -> str:
    choices = f"label= with one of {list(candidates)}, a list of them, or " if candidates else "label="
    return f"Pass {choices}[] for no labels."


def _matches(pattern: re.Pattern[str], field: str) -> bool:
    """In a shard, the name may follow another, as in "output.cls", or precede a format, as in "labels.json"."""
    field = field.removesuffix(".gz")
    return any(pattern.fullmatch(name.rpartition(".")[2]) for name in (field, _FORMAT.sub("", field)))


def is_label_name(field: str) -> bool:
    """Whether a field's name says that it is a label or a caption."""
    return any(_matches(pattern, field) for pattern in _LABEL_NAMES)


def choose_image(name: str, asked: str | None, pictures: Sequence[str], fields: Collection[str]) -> str:
    """The one of ``pictures`` that was ``asked`` for, or else the only one. ``name`` is the file's, for errors."""
    if asked in pictures or (asked is None and len(pictures) == 1):
        return asked or pictures[0]
    problem = f"has no pictures called {asked!r}" if asked else f"has {len(pictures)} pictures in each record"
    raise field_error(name, problem, fields, f"Pass image= with one of {list(pictures)}." if pictures else "")


def find_label(
    name: str,
    fields: Sequence[str],
    candidates: Sequence[str],
    declared: Sequence[str] = (),
    above: Collection[str] = (),
) -> list[str]:
    """The label's field where the user named none, or no field if a record holds only its picture.

    Args:
        name: The file's, for errors.
        fields: All but the picture's.
        candidates: Those that can be read as a label.
        declared: Those whose type says that they hold classes. So may a split's, beside a plain column of labels.
        above: Those that come from a folder above all of the files, such as "target=prod", and may be no column.

    Raises:
        UnreadableError: There are ``fields``, and not exactly one says that it is the label.
    """
    plain, others, captions = ([field for field in candidates if _matches(each, field)] for each in _LABEL_NAMES)
    # In "url.txt", "txt" is only the format, and the name before it must say "caption".
    captions = [field for field in captions if is_label_name(field.removesuffix(".gz").removesuffix(".txt"))]
    if declared or set(plain) - set(above):
        plain, others = ([field for field in some if field not in above] for some in (plain, others))
    elif plain:  # A folder's name is too weak to outrank a column such as "class_id".
        plain += [field for field in others if field not in above]
    named = plain or others
    found = [field for field in named if field in declared] or [*(plain if declared else named), *declared] or captions
    if len(found) > 1:
        raise field_error(name, "has several fields that may be the label", fields, label_remedy(candidates))
    if fields and not found:
        raise field_error(name, "has no field whose name says that it is the label", fields, label_remedy(candidates))
    return found
