"""``RandomIoUCrop``'s choice of a window, from torchvision's very draws.

It rejects about a hundred windows for each that it takes. Judging them with torch costs more than the picture's pixels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from torch.overrides import has_torch_function
from torchvision import tv_tensors
from torchvision.transforms import v2

from .._compat.assumptions import assumption
from .stock_draws import DrawingApart

_AXIS_ALIGNED = "XYXY", "XYWH", "CXCYWH"


def choose_window(step: Any, inputs: list[Any]) -> dict[str, Any] | None:
    """The step's ``make_params``. None, with nothing drawn, unless the boxes and the draws are float32 on the CPU."""
    boxes, (height, width) = v2.get_bounding_boxes(inputs), v2.query_size(inputs)
    is_usual = boxes.dtype == torch.get_default_dtype() == torch.float32 and boxes.is_cpu and not boxes.requires_grad
    if not is_usual or boxes.format.name not in _AXIS_ALIGNED or boxes.ndim != 2:
        return None
    plain = v2.functional.convert_bounding_box_format(boxes.as_subclass(torch.Tensor), boxes.format, "XYXY").numpy()
    with np.errstate(all="ignore"):  # torch is silent about boxes that aren't finite.
        return _first_accepted(step, plain, width, height)


def _first_accepted(step: Any, boxes: NDArray[np.float32], width: int, height: int) -> dict[str, Any]:
    """Every sum is in float32, as torch's are, so that a window on the edge is judged alike."""
    centres = ((boxes[:, :2] + boxes[:, 2:]) * np.float32(0.5)).tolist()
    smallest, spread = np.float32(step.min_scale), np.float32(step.max_scale - step.min_scale)
    sides = np.array([width, height], np.float32)
    while (needed := step.options[int(torch.randint(len(step.options), (1,)))]) < 1:
        for _ in range(step.trials):
            wide, high = map(int, (sides * (smallest + spread * torch.rand(2).numpy())).tolist())
            if not step.min_aspect_ratio <= wide / high <= step.max_aspect_ratio:
                continue
            room = np.array([width - wide, height - high], np.float32)
            left, top = map(int, (room * torch.rand(2).numpy()).tolist())
            inside = [left < x < left + wide and top < y < top + high for x, y in centres]
            window = left, top, left + wide, top + high
            if any(inside) and not _best_overlap(boxes[inside], np.array(window, np.float32)) < np.float32(needed):
                chosen = {"top": top, "left": left, "height": high, "width": wide}
                return {**chosen, "is_within_crop_area": torch.tensor(inside)}
    return {}


def _best_overlap(boxes: NDArray[np.float32], window: NDArray[np.float32]) -> Any:
    """The largest intersection over union."""
    shared = np.maximum(np.minimum(boxes[:, 2:], window[2:]) - np.maximum(boxes[:, :2], window[:2]), 0)
    own, whole = boxes[:, 2:] - boxes[:, :2], window[2:] - window[:2]
    intersections = shared[:, 0] * shared[:, 1]
    return (intersections / (own[:, 0] * own[:, 1] + whole[0] * whole[1] - intersections)).max()


def choosing(original: Callable[..., Any], is_wanted: Callable[[], bool]) -> Callable[..., Any]:
    """What stands in for ``make_params``."""

    @assumption(f"torchvision {torchvision.__version__}", "the quick form of RandomIoUCrop")
    def agrees() -> bool:
        boxes = tv_tensors.BoundingBoxes([[3.5, 4, 30, 21], [20, 9, 15, 30]], format="XYWH", canvas_size=(41, 53))
        step, inputs, results = v2.RandomIoUCrop(trials=6), [torch.zeros(3, 41, 53), boxes], []
        for choose in original, choose_window:
            with DrawingApart() as apart:
                results.append([repr([choose(step, inputs) for _ in range(12)]), apart.generator.get_state().tolist()])
        return results[0] == results[1]

    def make_params(step: Any, flat_inputs: list[Any]) -> Any:
        # A default device, or another mode, may change what torch draws.
        is_quick = is_wanted() and not has_torch_function((torch.empty(0),)) and agrees()
        window = choose_window(step, flat_inputs) if is_quick else None
        return original(step, flat_inputs) if window is None else window

    return make_params
