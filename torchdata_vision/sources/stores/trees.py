"""Folders of classes in an archive or a bucket, found in the order that torchvision gives on a disk."""

from collections.abc import Callable, Mapping

from ...errors import EmptyClassError
from ..urls import shown
from .store import ARCHIVE


class Tree(str):
    """A root's path with its listing attached, so that it can pass through torchvision's overridable methods."""

    names: list[str]  # As `Store.walk` gives them.

    def _folders(self) -> dict[str, str]:
        """The folder of each class. Where all are archives, a class is called as its archive less the extension."""
        tops = {name.partition("/")[0] for name in self.names if "/" in name}
        stems = {top[: found.start()]: top for top in tops if (found := ARCHIVE.search(f"{top}/"))}
        return stems if len(stems) == len(tops) else {top: top for top in tops}

    def classes(self) -> list[str]:
        return sorted(self._folders())

    def samples(
        self, class_to_idx: Mapping[str, int], wanted: Callable[[str], bool], allow_empty: bool
    ) -> list[tuple[str, int]]:
        """``(path, class id)`` for each file that is ``wanted``, in torchvision's order."""
        found: dict[str, list[tuple[str, int]]] = {name: [] for name in sorted(class_to_idx)}
        classes = {top: name for name, top in self._folders().items() if name in found}
        for folder, _, file in sorted(name.rpartition("/") for name in self.names):
            if file and (name := classes.get(folder.partition("/")[0])) and wanted(path := f"{self}/{folder}/{file}"):
                found[name].append((path, class_to_idx[name]))
        if not allow_empty and (empty := [name for name, samples in found.items() if not samples]):
            raise EmptyClassError(f"Found no valid file for the classes {', '.join(empty)} in {shown(self)}.")
        return [sample for samples in found.values() for sample in samples]
