"""A picture's annotations as the target that torchvision's v2 steps take."""

import importlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

from ..errors import ListError
from ..sources.coco import Annotations
from ..sources.urls import shown

_MADE_FROM = {"boxes": "bbox", "masks": "segmentation", "labels": "category_id"}
_AS_STORED = "segmentation", "area", "iscrowd", "bbox", "category_id"
_KEYS = "image_id", *_MADE_FROM, *_AS_STORED


def pycocotools(module: str) -> Any:
    """That module of the optional library. Raises ImportError, with the remedy."""
    try:
        return importlib.import_module(f"pycocotools.{module}")
    except ImportError as error:
        raise ImportError("Masks and .coco need pycocotools. Run: pip install 'torchdata-vision[coco]'") from error


def chosen_keys(target_keys: Collection[str] | None) -> tuple[str, ...]:
    """The keys of a target. Raises unless each is known, and can be made here."""
    if target_keys is None:
        return "image_id", "boxes", "labels"
    given = _KEYS if target_keys == "all" else target_keys
    if isinstance(given, str) or not isinstance(given, Collection) or not given or not set(given) <= set(_KEYS):
        raise ValueError(f'target_keys is {target_keys!r}. Pass None, "all", or a list from: {", ".join(_KEYS)}.')
    if "masks" in given:
        pycocotools("mask")
    return tuple(key for key in _KEYS if key in given)


def fields_for(keys: Collection[str]) -> list[str]:
    """The fields of an object from which these keys are made."""
    return sorted({_MADE_FROM.get(key, key) for key in keys} - {"image_id"})


@dataclass(frozen=True)
class CocoTargets:
    """Makes targets with these keys. ``upright`` says that pictures are turned as their EXIF tags ask."""

    annotations: Annotations
    keys: tuple[str, ...]
    upright: bool

    def __call__(self, row: int, size: tuple[int, int]) -> dict[str, Any]:
        """The target of this row's picture, which has this width and height."""
        image_id, (stated, columns), canvas = self.annotations.ids[row], self.annotations[row], size[::-1]
        if not columns:
            return {"image_id": image_id}
        if self.upright and stated == canvas != size:
            raise ListError(
                f"{shown(self.annotations.file)}: image {image_id!r} was annotated at {stated[0]}×{stated[1]}, and is "
                f"{size[0]}×{size[1]} when upright, so its boxes would miss their objects. Leave out exif=True."
            )
        target: dict[str, Any] = {}
        for key in self.keys:
            if key == "image_id":
                target[key] = image_id
            elif key == "boxes":
                stored = tv_tensors.BoundingBoxes(columns["bbox"], format="XYWH", canvas_size=canvas)
                target[key] = convert_bounding_box_format(stored, new_format=tv_tensors.BoundingBoxFormat.XYXY)
            elif key == "masks":
                masks = [self._mask(*each, canvas) for each in zip(columns["id"], columns["segmentation"])]
                target[key] = tv_tensors.Mask(torch.stack(list(map(torch.from_numpy, masks))))
            elif key == "labels":
                target[key] = torch.tensor(columns["category_id"])
            else:
                target[key] = columns[key]
        return target

    def _mask(self, object_id: Any, outline: Any, canvas: tuple[int, int]) -> NDArray[np.uint8]:
        """Polygons, run lengths or compressed run lengths as H×W zeros and ones."""
        codec = pycocotools("mask")
        try:
            is_compressed = isinstance(outline, dict) and isinstance(outline["counts"], str)
            runs = outline if is_compressed else codec.frPyObjects(outline, *canvas)
            mask: NDArray[np.uint8] = codec.decode(codec.merge(runs) if isinstance(outline, list) else runs)
        except Exception as error:  # pycocotools raises the base class itself.
            raise ListError(
                f'{shown(self.annotations.file)}: the "segmentation" of annotation {object_id!r} can\'t be drawn '
                f'({error}). Give it polygons of three points or more, or leave "masks" out of target_keys.'
            ) from error
        return mask
