"""``ToTensor``, ``Normalize`` and their kin on a pending value: the planner's rules say what tensor it will be."""

from typing import Any

import PIL.Image
import torch
from torchvision import tv_tensors

from ...planning.form import Form, ImageField
from ...planning.rule import Unfusable, fuse_step
from ...planning.snapshot import Snapshot
from .deferral import current
from .images import PendingImage, pixels_of
from .pictures import in_memory
from .tensors import PendingTensor, pending_tensor

PIL_FORMS = {mode: Form(ImageField(len(mode))) for mode in ("RGB", "L")}
_TENSORS = torch.Tensor, tv_tensors.Image
_MOST_KNOWN = 256
_known: dict[tuple[int, Form], tuple[Snapshot, Form | None]] = {}  # By a step's id, which its snapshot keeps in use.


def _form_after(step: Any, form: Form) -> Form | None:
    snapshot, after = _known.get((id(step), form), (None, None))
    if snapshot is None or not snapshot.unchanged(step):
        try:
            fused = fuse_step(step, form)
            after = None if fused.action or fused.form.image.container not in _TENSORS else fused.form
        except Unfusable:
            after = None
        if len(_known) > _MOST_KNOWN:
            _known.clear()
        _known[id(step), form] = Snapshot(step), after
    return after


def closed(step: Any, value: Any) -> PendingTensor | None:
    """What a closing step makes of a value, unless it must run as written."""
    if (deferral := current.get()) is None:
        return None
    if isinstance(value, PendingTensor):
        before: Form | None = value._form
    else:
        before = PIL_FORMS.get(value.mode) if isinstance(value, PIL.Image.Image) and all(value.size) else None
    if before is None or (form := _form_after(step, before)) is None:
        return None
    deferral.record(type(step).__name__)
    if isinstance(value, PendingTensor) and vars(step).get("inplace", form == before):
        value._form = form
        return value
    recorded = isinstance(value, PendingImage | PendingTensor)
    picture = value._picture if recorded else in_memory(pixels_of(value), value.mode)
    # From a PIL image, only ToTensor makes floats, and only it reorders them.
    interleaved = value._interleaved if isinstance(value, PendingTensor) else form.dtype == torch.uint8
    return pending_tensor(picture, form, interleaved, deferral)
