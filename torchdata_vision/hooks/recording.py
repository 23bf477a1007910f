"""The hooks that are in place while users' code runs for a batch.

Most of what steps do to a lazy value needs no hook, since they call its methods. The hooks are on the functions that
open a picture, and on the few that would read its pixels instead.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from .._compat import modules, processors
from ..lazy.finishing import finish
from ..lazy.jobs import Blame
from ..lazy.narrowing import narrowed
from ..lazy.recording import Recording
from ..memory.narrowed import is_wanted
from . import on_albumentations, on_opencv, on_pillow, on_torch, on_torchvision, on_transformers
from .hook import Hooks

Batch = TypeVar("Batch")

_hooks = Hooks(lambda: [*on_pillow.hooks(), *on_torchvision.hooks(), *on_torch.hooks()])
# These libraries are optional, and are hooked once the user's code has imported these modules.
_optional_hooks = {
    "cv2": Hooks(on_opencv.hooks),
    "albumentations.pytorch": Hooks(on_albumentations.hooks),
    processors.BACKENDS: Hooks(on_transformers.hooks),
}


@contextlib.contextmanager
def recording_with(recording: Recording) -> Iterator[None]:
    """Users' code runs within this. Call `finishing.finish` afterwards."""
    with contextlib.ExitStack() as stack:
        for hooks in _hooks, *(hooks for name, hooks in _optional_hooks.items() if modules.is_imported(name)):
            stack.enter_context(hooks)
        with recording:
            yield


def record_batch(recording: Recording, make: Callable[[], Batch], blame: Blame) -> Batch:
    """What ``make()`` returns, with the work on its pictures done together. Nothing in it is lazy."""
    try:
        with recording_with(recording):
            batch = make()
            if recording.spans_a_fetch and is_wanted.get():
                batch = narrowed(batch)
    except StopIteration:  # An iterable has ended, and may have kept some of its samples.
        finish(recording, blame, leaving=())
        raise
    finish(recording, blame, leaving=batch)
    return batch
