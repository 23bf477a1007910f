"""The hooks that are in place while users' code runs for a batch.

Most of what steps do to a lazy value needs no hook, since they call its methods. The hooks are on the functions that
open a picture, and on the few that would read its pixels instead.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..lazy.finishing import finish
from ..lazy.jobs import Blame
from ..lazy.recording import Recording
from . import on_pillow, on_torch, on_torchvision
from .hook import Hooks

Batch = TypeVar("Batch")

_hooks = Hooks(lambda: [*on_pillow.hooks(), *on_torchvision.hooks(), *on_torch.hooks()])


@contextlib.contextmanager
def recording_with(recording: Recording) -> Iterator[None]:
    """Users' code runs within this. Call `finishing.finish` afterwards."""
    with _hooks, recording:
        yield


def record_batch(recording: Recording, make: Callable[[], Batch], blame: Blame) -> Batch:
    """What ``make()`` returns, with the work on its pictures done together. Nothing in it is lazy."""
    try:
        with recording_with(recording):
            batch = make()
    except StopIteration:  # An iterable has ended, and may have kept some of its samples.
        finish(recording, blame, leaving=())
        raise
    finish(recording, blame, leaving=batch)
    return batch
