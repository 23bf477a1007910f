"""Makes torch treat memory of ours as a shared storage, and lets us choose how a storage is sent to another process.

torch takes a storage for shared only if it mapped the file itself, which it does anew for every batch. Any other it
moves when asked to share it, even from a queue's thread while an operation runs, and then frees the old memory.

Call the other functions only if `can_customize` is true.
"""

import io
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from .assumptions import assumption

Reduction = tuple[Callable[..., Any], tuple[Any, ...]]  # As pickle wants it: a function and its arguments.

_installed_reducer: object = None


@assumption(f"torch {torch.__version__}", "the recycling of batches' memory")
def can_customize() -> bool:
    memory = np.arange(8, dtype=np.uint8)
    view = torch.from_numpy(memory)[2:]
    # No reference to the Python object remains, so what is put on it must live with the storage itself.
    attach(view.untyped_storage(), memory)
    mark_as_shared(view.untyped_storage())
    stays = view.is_shared() and view.share_memory_().data_ptr() == memory[2:].ctypes.data
    remembers = attached(view.untyped_storage()) is memory
    return stays and remembers and torch.UntypedStorage in _reducers() and _is_sent_by_its_storage(view)


def _is_sent_by_its_storage(tensor: torch.Tensor) -> bool:
    """Whether a tensor that is pickled for another process arrives on whatever its storage's reducer gives."""
    pickler = ForkingPickler(file := io.BytesIO())
    pickler.dispatch_table[torch.UntypedStorage] = lambda storage: (_zeros, (storage.nbytes(),))
    pickler.dump(tensor)
    return bool(ForkingPickler.loads(file.getvalue()).tolist() == [0] * len(tensor))


def _zeros(nbytes: int) -> torch.UntypedStorage:
    return torch.from_numpy(np.zeros(nbytes, np.uint8)).untyped_storage()


def _reducers() -> dict[type, Any]:
    return ForkingPickler._extra_reducers  # type: ignore[attr-defined, no-any-return]


def attach(storage: torch.UntypedStorage, owner: object) -> None:
    """Keep ``owner`` alive for as long as any tensor uses the storage, even if torch moves it to other memory."""
    vars(storage)["_torchdata_vision_owner"] = owner


def attached(storage: torch.UntypedStorage) -> object:
    """What `attach` was given for this storage, or None."""
    return vars(storage).get("_torchdata_vision_owner")


def mark_as_shared(storage: torch.UntypedStorage) -> None:
    """Make ``is_shared()`` true, and ``share_memory_()`` do nothing, for the storage and its tensors."""
    # Not a subclass, which torch's saving and copying refuse. Calling the weak reference returns the storage.
    vars(storage).update(is_shared=_always, share_memory_=weakref.ref(storage))


def _always() -> bool:
    return True


def is_shared_by_torch(storage: torch.UntypedStorage) -> bool:
    """Whether torch has put it in shared memory of its own, whatever `mark_as_shared` says."""
    return bool(torch.UntypedStorage.is_shared(storage))


def send_with(reduce: Callable[[torch.UntypedStorage], Reduction | None]) -> None:
    """Offer ``reduce`` every storage that this process sends to another. If it gives None, torch sends the storage."""
    global _installed_reducer
    reducers = _reducers()
    if (previous := reducers[torch.UntypedStorage]) is not _installed_reducer:
        _installed_reducer = reducers[torch.UntypedStorage] = lambda storage: reduce(storage) or previous(storage)
