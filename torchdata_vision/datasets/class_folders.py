"""Which folders under a root are classes: all that torchvision counts, less those that tools leave behind."""

import numbers
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torchvision.datasets.folder import is_image_file

from ..sources.lists.splits import training_lists
from ..sources.paths import PathLike
from ..sources.stores.store import Store
from ..sources.stores.trees import Tree
from ..sources.urls import absolute

# These may hold copies of pictures, or metadata under a picture's name.
_LEFTOVER_FOLDER = re.compile(r"\.ipynb_checkpoints|__MACOSX|\.AppleDouble|\.git|\.Trash(es|-\d+)?")


def is_leftover(path: str) -> bool:
    """Whether a tool left this file behind. ``path`` is relative to the data's root, which may itself be hidden."""
    if not path.startswith((".", "_")) and "/." not in path and "/_" not in path and os.sep == "/":
        return False  # The quick answer for nearly all paths.
    *folders, name = path.replace(os.sep, "/").split("/")
    is_marker = name.rfind(".") == 0 and not is_image_file(name)  # Such as .DS_Store and .gitkeep.
    return is_marker or name.startswith("._") or any(map(_LEFTOVER_FOLDER.fullmatch, folders))


class ShiftedIds(NamedTuple):
    """A held-out folder lacks a class of its training folder, so its later ids stand for other classes."""

    folders: dict[int, str]  # For each such id, how the paths of its class begin.
    message: str

    def check(self, label: Any, path: PathLike | None) -> None:
        """Raise if ``label`` is the shifted id of the file at ``path``. None stands for a sample as it was found."""
        folder = self.folders.get(int(label)) if isinstance(label, numbers.Integral) else None
        if folder and (path is None or os.path.abspath(path).startswith(folder)):
            raise ValueError(self.message)


def shifted_ids(root: str, classes: list[str]) -> ShiftedIds | None:
    """Compare a local folder whose name says "val", "test" or the like with the training folder beside it."""
    for training in filter(os.path.isdir, training_lists(root)):
        trained = class_folders(training, allow_empty=True) if os.access(training, os.R_OK) else []
        first = next((place for place, (ours, theirs) in enumerate(zip(classes, trained)) if ours != theirs), None)
        if first is not None and set(classes) < set(trained):
            return ShiftedIds(
                {at: os.path.join(os.path.abspath(root), classes[at], "") for at in range(first, len(classes))},
                f"{root} lacks the class {trained[first]!r} of {training}, so {classes[first]!r} would get the id "
                f"{first} here and {trained.index(classes[first])} there. Make an empty folder for each missing class, "
                "and pass allow_empty=True. To keep this folder's own ids, pass target_transform=int.",
            )
    return None


def class_folders(
    root: PathLike, is_valid_file: Callable[[str], bool] | None = None, allow_empty: bool = False
) -> list[str]:
    """The sorted names of the classes in a local folder or a `Tree`.

    A folder whose name starts with a dot, such as ".38 calibre", is a class if it holds a picture or a file that
    ``is_valid_file`` accepts. With ``allow_empty``, it may also hold no file at all.
    """

    def is_sample(name: str) -> bool:
        return is_image_file(name) or (is_valid_file is not None and is_valid_file(os.path.join(root, name)))

    def is_class(folder: str) -> bool:
        if _LEFTOVER_FOLDER.fullmatch(folder):
            return False
        if not folder.startswith("."):
            return True
        if allow_empty and not any(_files_in(root, folder)):
            return True
        return any(is_sample(name) for name in _files_in(root, folder) if not is_leftover(name))

    if isinstance(root, Tree):
        return list(filter(is_class, root.classes()))
    with os.scandir(root) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir() and is_class(entry.name))


def _files_in(root: PathLike, folder: str) -> Iterator[str]:
    """Yield the path from ``root`` of each file in ``folder``, at any depth."""
    if isinstance(root, Tree):
        yield from (name for name in root.names if name.startswith(f"{folder}/") and not name.endswith("/"))
        return
    for parent, _, names in os.walk(os.path.join(root, folder), followlinks=True):
        below = os.path.relpath(parent, root)
        yield from (os.path.join(below, name) for name in names)


def has_classes(root: PathLike, folder: str) -> bool:
    """Whether one of the folders in ``root`` holds class folders of its own."""
    return bool(class_folders(_subtree(root, folder) if isinstance(root, Tree) else os.path.join(root, folder)))


def list_tree(root: str, store: Store) -> Tree | None:
    """The listing of an archive or a bucket, or None for a local folder."""
    if (names := store.walk(root := absolute(root))) is None:
        return None
    tree = Tree(root)
    tree.names = [name for name in names if name != "./"]  # A tar's entry for its own top.
    if store.is_archive(root) and len(tops := class_folders(tree)) == 1 and has_classes(tree, tops[0]):
        return _subtree(tree, tops[0])  # An archive of the folder itself, and not of its contents.
    return tree


def _subtree(tree: Tree, folder: str) -> Tree:
    inner = Tree(f"{tree}/{folder}")
    inner.names = [name[len(folder) + 1 :] for name in tree.names if name.startswith(f"{folder}/")]
    return inner
