"""Keeps the ids of class names alike in the lists of one data set, such as train.csv and val.csv."""

import os
import re
from typing import NamedTuple

from ...errors import ListError
from ..urls import absolute, is_url, shown, without_query
from .classes import composed

_HELD_OUT = re.compile(
    r"(?<![a-z])(val|valid|validation|test|testing|dev|eval)(?=(set|list|data|labels)?(?![a-z]))", re.IGNORECASE
)
_TRAINING = re.compile(r"(?<![a-z])train", re.IGNORECASE)


class ClassOrder(NamedTuple):
    """The classes of one list, in the order of their ids."""

    file: str
    root: str
    names: list[str]
    given: bool  # By the user.
    label_column: str | None = None  # The user's choice, if any.


_opened: dict[str, ClassOrder] = {}  # By file: the lists with class names that this process has read.


def _parts(file: str) -> tuple[str, str]:
    """A list's path, parted before its own folder: the folders above that say nothing of its split."""
    path = without_query(file) if is_url(file) else os.path.abspath(file)
    above = os.path.dirname(os.path.dirname(path))
    if is_url(path):  # Another host or bucket may be somebody else's, and must not get this one's credentials.
        above = max(above, "/".join(path.split("/")[:3]), key=len)
    return above, path[len(above) :]


def is_for_training(file: str) -> bool:
    return _TRAINING.search(os.path.basename(without_query(file))) is not None


def training_lists(file: str) -> list[str]:
    """The paths that the training list may have, if this one's name or folder says that it is held out."""
    above, rest = _parts(file)
    name = os.path.basename(rest)
    candidates = (
        renamed
        for word in ("train", "training", "Train", "Training", "TRAIN")
        for renamed in (rest.removesuffix(name) + _HELD_OUT.sub(word, name), _HELD_OUT.sub(word, rest))
    )
    return [] if is_for_training(file) else [above + each for each in dict.fromkeys(candidates) if each != rest]


def check_against(order: ClassOrder, other: ClassOrder) -> None:
    """Raise if two lists have mostly the same classes, and the ids of one, which nobody chose, differ."""
    ours, theirs = ({composed(name): at for at, name in enumerate(each.names)} for each in (order, other))
    shared = [name for name in ours if name in theirs]
    if (order.given and other.given) or 2 * len(shared) <= min(len(ours), len(theirs)):
        return
    if name := next((name for name in shared if ours[name] != theirs[name]), None):
        raise ListError(
            f"{shown(order.file)} would give the class {name!r} the id {ours[name]}, but in {shown(other.file)} it is "
            f"{theirs[name]}. Pass the same classes= for both or, if they are unrelated, its own to each."
        )


def remember(order: ClassOrder) -> None:
    """Check a list against those from the same folder or root that this process has read, and add it to them."""
    order = order._replace(file=absolute(without_query(order.file)))
    # A list that comes back changed, as when a notebook's cell is run again, leaves the others out of date too.
    is_changed = _opened.get(order.file, order) != order
    for other in list(_opened.values()):
        if other.root == order.root or os.path.dirname(other.file) == os.path.dirname(order.file):
            if is_changed:
                _opened.pop(other.file, None)
            elif order.label_column == other.label_column or None in (order.label_column, other.label_column):
                check_against(order, other)
    _opened[order.file] = order
