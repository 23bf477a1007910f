"""Folders of classes in an archive or a bucket, found in the order that torchvision gives on a disk."""

from collections.abc import Callable, Mapping

from ...errors import EmptyClassError
from ..urls import absolute, shown
from .store import Store


class Tree(str):
    """A root that brings its listing along, through methods that a subclass of ImageFolder may override."""

    names: list[str]

    @classmethod
    def at(cls, root: str, store: Store) -> "Tree | None":
        if (names := store.walk(root := absolute(root))) is None:
            return None
        names = [name for name in names if "/." not in f"/{name}" and not name.startswith("__MACOSX/")]
        tree = cls._of(root, names)
        if store.is_archive(root) and len(tops := tree.classes()) == 1:
            # An archive of the folder itself, and not of its contents.
            below = [name[len(tops[0]) + 1 :] for name in names if name.startswith(f"{tops[0]}/")]
            if (inner := cls._of(f"{root}/{tops[0]}", below)).classes():
                return inner
        return tree

    @classmethod
    def _of(cls, root: str, names: list[str]) -> "Tree":
        tree = cls(root)
        tree.names = names
        return tree

    def classes(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.names if "/" in name})

    def has_folders_in(self, folder: str) -> bool:
        return any(name.startswith(f"{folder}/") and name.count("/") > 1 for name in self.names)

    def samples(
        self, class_to_idx: Mapping[str, int], wanted: Callable[[str], bool], allow_empty: bool
    ) -> list[tuple[str, int]]:
        found: dict[str, list[tuple[str, int]]] = {name: [] for name in sorted(class_to_idx)}
        for folder, _, file in sorted(name.rpartition("/") for name in self.names):
            if file and (top := folder.partition("/")[0]) in found and wanted(path := f"{self}/{folder}/{file}"):
                found[top].append((path, class_to_idx[top]))
        if not allow_empty and (empty := [name for name, samples in found.items() if not samples]):
            raise EmptyClassError(f"Found no valid file for the classes {', '.join(empty)} in {shown(self)}.")
        return [sample for samples in found.values() for sample in samples]
