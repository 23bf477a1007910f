"""Images with boxes and instance masks, annotated in COCO's format."""

import functools
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, Unpack

import numpy as np
from torchvision.datasets.vision import StandardTransform

from ..hooks.recording import record_batch
from ..kernels.parameters import Integers
from ..lazy.jobs import raise_for_sample
from ..pipeline.joint import JointPipeline
from ..pipeline.pipeline import Transform
from ..sampling.requests import with_keys
from ..sources.coco import read_annotations
from ..sources.files import Files
from ..sources.packed import PackedValues
from ..sources.paths import PackedPaths, PathLike
from ..sources.stores.store import Store
from ..sources.urls import absolute
from ..transforms.albumentations import adapted
from .base import is_subclassed
from .coco_targets import CocoTargets, chosen_keys, fields_for, pycocotools
from .files import ImageFiles
from .options import FileOptions, check_options, checked


@dataclass(frozen=True, eq=False)
class _Ids(Sequence[Any]):
    """The ids at these rows, each read when it is asked for."""

    ids: PackedValues
    rows: Integers

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return [self.ids[row] for row in self.rows[index]] if isinstance(index, slice) else self.ids[self.rows[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} ids>"


class CocoDetection(ImageFiles):
    """Images with boxes and instance masks, annotated in COCO's format.

    It gives what ``wrap_dataset_for_transforms_v2`` makes of torchvision's class. A sample is
    ``transforms(image, target)``, where the image is a PIL image and the target is a dict. docs/detection.md describes
    the target, and the options that differ here.

    Args:
        root: The folder, archive or URL from which each ``file_name`` starts.
        annFile: The JSON file of annotations.
        transform, target_transform: In place of ``transforms``, a function of the image and one of the target.
        transforms: A function of the image and its target, such as a v2 ``Compose``, or an Albumentations pipeline that
            has ``bbox_params``.
        target_keys: The keys of each target, or "all". By default they are ``image_id``, ``boxes`` and ``labels``.
        options: The keywords that every data set of files takes, such as ``cache``. `ImageFiles` describes them.
    """

    _speculates = False

    def __init__(
        self,
        root: PathLike,
        annFile: PathLike,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        *,
        target_keys: Literal["all"] | Collection[str] | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        check_options(self, options)
        if options.pop("draft", False):
            warnings.warn(f"{type(self).__name__} can't shrink boxes, so draft=True has no effect.", stacklevel=2)
        self.transform, self.target_transform = transform, target_transform
        self.transforms = checked("transforms", transforms)
        self._transform_to_run()
        keys, store = chosen_keys(target_keys), Store(options.get("storage_options"))
        self.root, upright = absolute(os.path.expanduser(root)), options.setdefault("exif", False)
        annotations, names = read_annotations(absolute(os.path.expanduser(annFile)), fields_for(keys), store)
        super().__init__(Files(PackedPaths(names, self.root), store), None, transform, target_transform, **options)
        self._coco_targets = CocoTargets(annotations, keys, bool(upright))
        # A sample's label is its row of the annotations, so a subset shares them.
        self._sample_table.labels, self._sample_table.list_file = np.arange(len(names)), annotations.file

    @property
    def ids(self) -> Sequence[Any]:
        """Each sample's ``image_id``. It is read-only; choose samples with `subset`."""
        return _Ids(self._coco_targets.annotations.ids, self._sample_table.labels)

    @property
    def categories(self) -> dict[Any, str]:
        """The name for each category id."""
        return self._coco_targets.annotations.categories

    @functools.cached_property
    def coco(self) -> Any:
        """pycocotools' index of the whole file, which must be local, for evaluation.

        It is read at first use and takes much memory, so don't use it in workers.
        """
        return pycocotools("coco").COCO(self._coco_targets.annotations.file)

    @property
    def targets(self) -> Any:
        """This is None. A target is made with its image, whose size it holds."""
        return None

    @targets.setter
    def targets(self, targets: Any) -> None:
        raise AttributeError("The targets come from annFile. Pass target_transform= or transforms= to change them.")

    def with_transform(self, transform: Transform | None) -> Self:
        """Return a data set with the same samples and other ``transforms``.

        Args:
            transform: A function of the image and its target. It also replaces ``transform`` and ``target_transform``.
        """
        other = self._copy()
        other.transform, other.target_transform, other.transforms = None, None, checked("transform", transform)
        return other

    def _transform_to_run(self) -> Transform | None:
        if self.transform is None and self.target_transform is None:
            joint: Transform | None = adapted(self.transforms)
            return joint
        if self.transforms is not None:
            raise ValueError(
                f"{type(self).__name__} got transforms=, which takes the image and the target together, and "
                "transform= or target_transform=, which take one each. Pass one kind."
            )
        separate: Transform = StandardTransform(adapted(self.transform), self.target_transform)
        return separate

    def _make_pipeline(self) -> JointPipeline:
        self._check_replacing()
        self._sample_table.check()
        return JointPipeline(
            self._sample_table, self._transform_to_run(), None, self._pipeline_settings, make_target=self._coco_targets
        )

    def _batch_pipeline(self) -> None:
        """Its samples can't share one tensor with those of another data set."""

    def _read_batch(self, indices: Sequence[Any], may_collate: bool) -> list[Any]:
        if is_subclassed(self):
            return super()._read_batch(indices, may_collate)
        return self._make_pipeline().fetch(with_keys(indices), self._parent_rank)

    def _fetch(self, indices: Sequence[Any], collate_fn: Callable[[Any], Any]) -> Any:
        pipeline = self._make_pipeline()
        if not is_subclassed(self):
            return pipeline.serve(with_keys(indices), self._parent_rank, collate_fn)
        if not pipeline.settings.fuse:
            return super()._fetch(indices, collate_fn)
        recording = pipeline.new_recording(spans_a_fetch=True)
        return record_batch(recording, lambda: collate_fn(self._read_batch(indices, False)), raise_for_sample)

    def __getstate__(self) -> dict[str, Any]:
        """Without pycocotools' index, which takes gigabytes."""
        return {name: value for name, value in super().__getstate__().items() if name != "coco"}
