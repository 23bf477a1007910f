"""A detection target, as torchvision's v2 has it, on its way through an Albumentations pipeline."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

# Each of the library's formats in torchvision's terms, and whether it counts in shares of the picture.
_FORMATS = {
    "pascal_voc": ("XYXY", False),
    "coco": ("XYWH", False),
    "albumentations": ("XYXY", True),
    "yolo": ("CXCYWH", True),
}
_OF_EACH_OBJECT = {"labels", "area", "iscrowd", "category_id", "num_keypoints", "id", "bbox"}
_OF_THE_PICTURE = {"image_id", "size", "orig_size"}
_KINDS = {"bboxes": tv_tensors.BoundingBoxes, "keypoints": tv_tensors.KeyPoints, "masks": tv_tensors.Mask}


class Target:
    """A dict with at most one ``BoundingBoxes``, one ``KeyPoints`` and one ``Mask``.

    Where the pipeline drops a box, its row also leaves the masks, the keypoints, the pipeline's ``label_fields``,
    COCO's own entries and any list with an item for each box. Boxes come back as floats.

    Raises:
        ValueError: The pipeline isn't set up to move what the dict holds.
    """

    def __init__(self, entries: Mapping[str, Any], compose: Any) -> None:
        self._entries, self._processors = entries, getattr(compose, "processors", {})
        self._keys: dict[str, str] = {}
        for name, kind in _KINDS.items():
            keys = [key for key, value in entries.items() if isinstance(value, kind)]
            if len(keys) > 1:
                raise ValueError(
                    f"The target's {' and '.join(keys)} are both {kind.__name__}. Albumentations takes one."
                )
            self._keys.update(zip([name], keys))
        if "bboxes" in self._keys and "bboxes" not in self._processors:
            raise ValueError(
                'The target has boxes. Give the Compose bbox_params=BboxParams("pascal_voc"), or another format.'
            )
        points = getattr(self._processors.get("keypoints"), "params", None)
        if "keypoints" in self._keys and not (points and points.format == "xy" and not points.remove_invisible):
            raise ValueError(
                'The target has keypoints. Pass keypoint_params=KeypointParams("xy", remove_invisible=False).'
            )

    def for_library(self) -> dict[str, Any]:
        """The pipeline's keywords. Each box is followed by its label, which steps may read, and its row's number."""
        rows = {"bboxes": np.zeros((0, 6), np.float32), "keypoints": np.zeros((0, 2), np.float32)}
        if boxes_key := self._keys.get("bboxes"):
            boxes, (layout, scale) = self._entries[boxes_key], self._format(self._entries[boxes_key].canvas_size)
            corners = convert_bounding_box_format(boxes.to(torch.float32), new_format=layout).numpy() / scale
            rows["bboxes"] = np.column_stack([corners, self._labels(len(boxes)), range(len(boxes))]).astype(np.float32)
        if points_key := self._keys.get("keypoints"):
            rows["keypoints"] = self._entries[points_key].numpy().reshape(-1, 2).astype(np.float32)
        keywords: dict[str, Any] = {}
        for name, processor in self._processors.items():
            keywords |= {field: [0] * len(rows[name]) for field in processor.params.label_fields or ()}
            keywords[name] = rows[name]
        if masks_key := self._keys.get("masks"):
            masks = self._entries[masks_key].numpy()
            masks = masks.astype(
                np.uint8 if masks.dtype == bool else np.int32 if masks.dtype == np.int64 else masks.dtype
            )
            keywords |= {"mask": masks} if masks.ndim == 2 else {"masks": masks} if len(masks) else {}
        return keywords

    def from_library(self, result: Mapping[str, Any], size: tuple[int, int]) -> dict[str, Any]:
        """The target for the pipeline's result, whose picture has this height and width."""
        entries = dict(self._entries)
        if key := self._keys.get("keypoints"):
            points = torch.as_tensor(np.asarray(result["keypoints"], np.float32))
            if points.numel() != entries[key].numel():
                raise ValueError("A step has mirrored keypoints into its padding. Give it a constant border_mode.")
            entries[key] = tv_tensors.KeyPoints(
                points.view(entries[key].shape), dtype=entries[key].dtype, canvas_size=size
            )
        if key := self._keys.get("masks"):
            masks = result.get("mask", result.get("masks", np.zeros((0, *size))))
            entries[key] = tv_tensors.Mask(np.ascontiguousarray(masks), dtype=entries[key].dtype)
        if not (key := self._keys.get("bboxes")):
            return entries
        rows, before = np.asarray(result["bboxes"], np.float32).reshape(-1, 6), entries.pop(key)
        for name, value in entries.items():
            if self._is_of_each_object(name, value) and len(value) == len(before):
                entries[name] = _rows_of(value, rows[:, 5].astype(int).tolist())
        layout, scale = self._format(size)
        boxes = convert_bounding_box_format(torch.from_numpy(rows[:, :4] * scale), layout, before.format)
        boxes = boxes.to(before.dtype) if before.is_floating_point() else boxes  # Rounded, a thin one would vanish.
        entries[key] = tv_tensors.wrap(boxes, like=before, canvas_size=size)
        return {name: entries[name] for name in self._entries}

    def _label_fields(self) -> list[str]:
        return [*(self._processors["bboxes"].params.label_fields or ())]

    def _labels(self, count: int) -> Any:
        """A number for each box, from the first of the ``label_fields`` that the target has, or its ``labels``."""
        given = (np.asarray(self._entries.get(name)) for name in (*self._label_fields(), "labels"))
        return next((each for each in given if each.shape == (count,) and each.dtype.kind in "iuf"), np.zeros(count))

    def _is_of_each_object(self, name: str, value: Any) -> bool:
        """A length alone doesn't tell: a picture's ``size`` has as many entries as two boxes."""
        if isinstance(value, list):
            return name not in _OF_THE_PICTURE
        if isinstance(value, tv_tensors.Mask | tv_tensors.KeyPoints):
            return bool(value.ndim > 2 or isinstance(value, tv_tensors.KeyPoints))
        return getattr(value, "ndim", 0) > 0 and (name in _OF_EACH_OBJECT or name in self._label_fields())

    def _format(self, size: tuple[int, int]) -> tuple[Any, Any]:
        layout, is_relative = _FORMATS[self._processors["bboxes"].params.format]
        return tv_tensors.BoundingBoxFormat[layout], np.array(size[::-1] * 2 if is_relative else 1, np.float32)


def _rows_of(value: Any, kept: list[int]) -> Any:
    if isinstance(value, list):
        return [value[row] for row in kept]
    return tv_tensors.wrap(value[kept], like=value) if isinstance(value, tv_tensors.TVTensor) else value[kept]
