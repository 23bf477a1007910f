"""Carries edits of a data set to persistent workers, which hold the copy that they started with."""

import os
import pickle
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from . import attributes, callers, own_generators
from .attributes import Where
from .digests import Digest

_REMEDY = "Pass persistent_workers=False, or make a new loader and call set_epoch on its sampler."

_watches: "weakref.WeakKeyDictionary[Any, _Watch]" = weakref.WeakKeyDictionary()
_applied: set[Path] = set()  # In a worker.


def collect() -> Path | None:
    """As a pass begins: a file of all that was edited since its workers started, if anything was."""
    iterator = callers.persistent_iterator()
    if iterator is None:
        return None
    if iterator not in _watches:
        _watches[iterator] = _Watch(iterator._dataset)
        return None
    return _watches[iterator].look(iterator._dataset)


def apply(file: Path, dataset: Any, key: int) -> None:
    """In a worker."""
    if file in _applied:
        return
    _applied.add(file)
    try:
        edits = pickle.loads(file.read_bytes())
        for where, value in edits.items():
            attributes.write(dataset, where, value)
        own_generators.renew([edits], key)
    except Exception as error:  # Raised here, it would end the worker without a word in the training process.
        warnings.warn(
            f"A persistent worker could not take over the data set's edits: {error!r}. {_REMEDY}", stacklevel=1
        )


class _Watch:
    def __init__(self, dataset: Any) -> None:
        self._digests = _digests(attributes.read_all(dataset))
        self._edited: set[Where] = set()  # Ever: a worker may get no batch in some pass.
        self._remove_file: Callable[[], object] = lambda: None
        self._file: Path | None = None

    def look(self, dataset: Any) -> Path | None:
        values = attributes.read_all(dataset)
        before, self._digests = self._digests, _digests(values)
        for where in [where for where in values if before.get(where) != self._digests[where]]:
            try:
                cloudpickle.dumps(values[where])
            except Exception as error:
                warnings.warn(
                    f"The data set's {where[1]} has changed, but persistent workers go on with the old one, since it"
                    f" can't be pickled: {error}. {_REMEDY}",
                    stacklevel=1,
                )
                self._edited.discard(where)
            else:
                self._edited.add(where)
        if before != self._digests and self._edited:
            self._write({where: value for where, value in values.items() if where in self._edited})
        return self._file

    def _write(self, edits: dict[Where, Any]) -> None:
        self._remove_file()  # Between passes no worker is reading it.
        self._file = Path(tempfile.mkdtemp(prefix="torchdata-vision-"), "edits")
        self._remove_file = weakref.finalize(self, _remove, self._file.parent, os.getpid())
        self._file.write_bytes(cloudpickle.dumps(edits))


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child's copy of the loader may end first.
        shutil.rmtree(folder, ignore_errors=True)


def _digests(values: dict[Where, Any]) -> dict[Where, Digest]:
    distinct = {id(value): value for value in values.values()}
    digests = {number: Digest(value) for number, value in distinct.items()}
    return {where: digests[id(value)] for where, value in values.items()}
