"""OpenCV's reading and Albumentations' pipelines under the switch, held to the libraries alone."""

import io
import os

import cv2
import numpy as np
import pytest
import torch
from caching import counting_decodes, settle
from calling import Calling
from fakes import picture
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors

from torchdata_vision import ImageFiles, install
from torchdata_vision._compat.storages import attached
from torchdata_vision.memory.buffers import pool_obstacle
from torchdata_vision.reading import files
from torchdata_vision.transforms import Albumentations

os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", ALBUMENTATIONS_NO_TELEMETRY="1")
import albumentations as A

FLAGS = (
    cv2.IMREAD_COLOR,
    cv2.IMREAD_GRAYSCALE,
    cv2.IMREAD_UNCHANGED,
    1 | cv2.IMREAD_IGNORE_ORIENTATION,
    256,
    cv2.IMREAD_REDUCED_COLOR_2,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, image = tmp_path_factory.mktemp("opencv"), picture(np.random.default_rng(0), 231, 250)
    for orientation in range(1, 10):
        (exif := Image.Exif())[0x0112] = orientation
        image.save(folder / f"turned-{orientation}.jpg", exif=exif)
    exif[0x0112] = 6
    image.save(folder / "turned.png", exif=exif)
    image.save(folder / "xmp.jpg", xmp=b'<x tiff:Orientation="6"/>')
    image.save(folder / "progressive.jpg", progressive=True)
    image.save(folder / "transparent.png", transparency=(1, 2, 3))
    image.save(folder / "other.webp")
    for mode, ending in ("RGB", "jpg"), ("L", "jpg"), ("CMYK", "jpg"), ("RGB", "png"), ("L", "png"), ("P", "png"):
        image.convert(mode).save(folder / f"{mode}.{ending}")
    (folder / "cut.jpg").write_bytes((folder / "RGB.jpg").read_bytes()[:3000])
    settle(folder / "cut.jpg")
    return folder


def in_a_batch(function, items, **options):
    return next(iter(DataLoader(items, len(items), collate_fn=lambda items: list(map(function, items)), **options)))


@pytest.mark.parametrize("cache", [False, True])
def test_imread_and_imdecode_give_opencvs_arrays(folder, cache, tmp_path):
    def read(path):
        data = np.fromfile(path, np.uint8) if path.exists() else np.zeros(1, np.uint8)
        return [each for flags in FLAGS for each in (cv2.imread(str(path), flags), cv2.imdecode(data, flags))]

    paths = [*folder.iterdir(), folder / "missing.jpg"]
    expected = in_a_batch(read, paths)
    with install(cache=cache and tmp_path, quiet=True):
        for ours, theirs in zip(in_a_batch(read, paths), expected):
            np.testing.assert_equal(ours, theirs)
            assert all(each is None or (each.flags.c_contiguous and each.flags.writeable) for each in ours)


def test_imread_uses_our_decoder_and_then_the_cache(folder, tmp_path):
    paths = [str(folder / name) for name in ("RGB.jpg", "turned-6.jpg", "L.png")]
    with install(cache=tmp_path, quiet=True) as switch, counting_decodes() as decodes:
        for _ in range(2):
            in_a_batch(lambda path: cv2.imread(path).fill(0), paths)
        np.testing.assert_equal(in_a_batch(lambda path: cv2.imread(path), paths), list(map(cv2.imread, paths)))
    assert decodes.value == len(paths)
    assert "They still gain from our decoder and from the cache" in switch.report()


def test_a_pipelines_closing_steps_write_into_the_batch_with_the_librarys_draws(folder):
    def batches(lazy):
        steps = [
            A.RandomResizedCrop((224, 230)),
            A.HorizontalFlip(),
            A.RandomBrightnessContrast(),
            A.Normalize(),
            A.ToTensorV2(),
        ]
        pipeline = A.Compose(steps, bbox_params=A.BboxParams("coco"), seed=3)

        def sample(path):
            image = cv2.imread(str(path))
            result = pipeline(image=image, mask=image[:, :, 0].copy(), bboxes=[[5, 5, 200, 200, 7]])
            assert (type(result["image"]) is not torch.Tensor) == lazy
            return result["image"], result["mask"], torch.tensor(result["bboxes"])

        return in_a_batch(sample, sorted(folder.glob("turned-*")))

    expected = batches(lazy=False)
    with install(quiet=True):
        torch.testing.assert_close(batches(lazy=True), expected, atol=2e-6, rtol=0)


def test_a_padded_batch_leaves_a_worker_through_the_pool(folder):
    def padded(paths):
        batch = torch.zeros(len(paths), 3, 260, 260), torch.zeros(len(paths), 260, 260)
        for slot, image in enumerate(map(cv2.imread, paths)):
            batch[0][slot, :, : len(image), : image.shape[1]] = torch.from_numpy(image).permute(2, 0, 1)
            batch[1][slot, : len(image), : image.shape[1]] = 1
        return batch

    paths = list(map(str, folder.glob("turned-*")))
    with install(quiet=True):
        (batch,) = DataLoader(paths, len(paths), collate_fn=padded, num_workers=1, multiprocessing_context="fork")
    torch.testing.assert_close(batch, padded(paths))
    assert pool_obstacle() or len({id(attached(each.untyped_storage()).region) for each in batch}) == 1


@pytest.mark.parametrize("crop", [A.RandomResizedCrop((30, 40), (0.05, 0.2)), A.RandomCrop(30, 40)])
def test_a_leading_random_crop_decodes_only_its_window(folder, crop, monkeypatch):
    def batch(**options):
        torch.manual_seed(0)
        pipeline = A.Compose([crop, A.HorizontalFlip(), A.Normalize(), A.ToTensorV2()], seed=1)
        return next(iter(DataLoader(ImageFiles(sorted(folder.glob("turned-*")), None, pipeline, **options), 9)))[0]

    def whole_picture(*_):
        return None

    areas, decode = [], files.decode_windows
    monkeypatch.setattr(
        files,
        "decode_windows",
        lambda own, windows, shrinks: areas.extend(windows[:, 2:].prod(1)) or decode(own, windows, shrinks),
    )
    ours = batch()
    assert len(areas) == 9 and max(areas) < 231 * 250 / 4
    monkeypatch.setattr("torchdata_vision.transforms.albumentations_windows.foresee", whole_picture)
    torch.testing.assert_close(ours, batch(), atol=0, rtol=0)
    monkeypatch.setattr("torchdata_vision.transforms.albumentations_windows.foresee", lambda *_: (0, 0, 5, 5))
    torch.testing.assert_close(ours, batch(), atol=0, rtol=0)


def detection_target():
    size, masks = (100, 120), torch.zeros(3, 100, 120, dtype=torch.uint8)
    masks[1, 20:30, 30:50] = 1
    return {
        "boxes": tv_tensors.BoundingBoxes(
            [[90.0, 80, 110, 95], [30, 20, 50, 30], [5, 40, 70, 60]], format="XYXY", canvas_size=size
        ),
        "labels": torch.tensor([7, 8, 9]),
        "masks": tv_tensors.Mask(masks),
        "keypoints": tv_tensors.KeyPoints([[[100.0, 90]], [[35, 25]], [[10, 45]]], canvas_size=size),
        "image_id": 4,
    }


@pytest.mark.parametrize("layout", ["pascal_voc", "coco", "yolo", "albumentations"])
def test_boxes_keypoints_and_masks_pass_through_a_pipeline(layout):
    boxes, points = A.BboxParams(layout, ["classes"]), A.KeypointParams("xy", remove_invisible=False)
    step = Albumentations(A.Compose([A.Crop(10, 10, 60, 50)], bbox_params=boxes, keypoint_params=points))
    image, target = step(Image.new("RGB", (120, 100)), detection_target())
    assert image.shape == (3, 40, 50) == (3, *target["boxes"].canvas_size) and list(target) == list(detection_target())
    torch.testing.assert_close(
        target["boxes"].data, torch.tensor([[20.0, 10, 40, 20], [0, 30, 50, 40]]), atol=1e-3, rtol=0
    )
    assert target["labels"].tolist() == [8, 9] and target["image_id"] == 4
    assert target["keypoints"].tolist() == [[[25, 15]], [[0, 35]]]
    assert torch.equal(target["masks"], detection_target()["masks"][1:, 10:50, 10:60])
    assert [type(target[name]) for name in target] == [type(each) for each in detection_target().values()]


def test_a_pipeline_that_would_leave_boxes_or_keypoints_behind_says_what_it_lacks():
    for options, remedy in ({}, "bbox_params="), ({"bbox_params": A.BboxParams("coco")}, "keypoint_params="):
        with pytest.raises(ValueError, match=remedy):
            Albumentations(A.Compose([A.HorizontalFlip()], **options))(Image.new("RGB", (120, 100)), detection_target())


def test_a_batch_that_is_edited_in_the_worker_arrives_as_edited():
    class Editing(torch.utils.data.IterableDataset):
        def __iter__(self):
            inner = Calling(range(4), lambda _: torch.from_numpy(np.array(Image.open(io.BytesIO(file.getvalue())))))
            yield from (batch.mul_(5) for batch in DataLoader(inner, 2, collate_fn=torch.stack))

    Image.new("L", (300, 300), 1).save(file := io.BytesIO(), "PNG")
    with install(quiet=True):
        batches = list(DataLoader(Editing(), None, num_workers=1, multiprocessing_context="fork"))
    assert [batch.unique().tolist() for batch in batches] == [[5], [5]]
