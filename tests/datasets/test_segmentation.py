"""Images with masks: the ids that are served, where they lie, and what happens to a bad mask."""

import pickle
import struct
import zlib

import numpy as np
import pytest
import torch
from fakes import fake_cityscapes, picture, png_chunk
from PIL import Image, ImageOps
from replay import FixedIndex
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import Cityscapes
from torchvision.transforms import v2

from torchdata_vision import CityscapesMultiScale, ListFileSegmentation, presets

TRAIN_IDS = np.array([row.train_id for row in Cityscapes.classes[:34]])
IDS = np.random.default_rng(0).integers(0, 21, (19, 30)).astype(np.uint8)
CROP = v2.Compose([v2.CenterCrop((11, 14)), v2.RandomHorizontalFlip(1), v2.ToImage()])
ROUTES = pytest.mark.parametrize("route", [{}, {"fuse": False}, {"cache": True}], ids=["fused", "unfused", "cached"])


@pytest.fixture
def pairs(tmp_path):
    """Save masks, arrays or PIL images, each with a 30×19 image, and return their list."""

    def save(*masks, suffix="png", **options):
        for number, mask in enumerate(masks):
            picture(np.random.default_rng(number), *IDS.shape).save(tmp_path / f"image{number}.jpg")
            mask = Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask
            mask.save(tmp_path / f"mask{number}.{suffix}", **options)
        (tmp_path / "pairs.txt").write_text("".join(f"image{n}.jpg mask{n}.{suffix}\n" for n in range(len(masks))))
        return tmp_path / "pairs.txt"

    return save


@pytest.fixture
def streets(tmp_path):
    return fake_cityscapes(tmp_path / "streets")


def paletted(ids):
    mask = Image.fromarray(ids)
    mask.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return mask


def train_ids(path):
    return torch.from_numpy(TRAIN_IDS[np.asarray(Image.open(path))])


@ROUTES
def test_masks_give_their_stored_ids(pairs, route):
    deep = IDS.astype(np.uint16) * 3001
    masks = IDS, paletted(IDS), deep, IDS.astype(np.uint16), IDS > 9, np.dstack([IDS] * 3), np.dstack([IDS, IDS // 2])
    expected = torch.from_numpy(np.array([IDS, IDS, deep, IDS, IDS > 9, IDS, IDS], np.int64))
    dataset = ListFileSegmentation(pairs(*masks), transforms=CROP, **route)
    for _ in range(2):
        ((images, served),) = DataLoader(dataset, len(masks))
        torch.testing.assert_close(served, expected[:, 4:15, 8:22].flip(2))
        assert torch.equal(images[2], CROP(Image.open(dataset.paths[2])))
    assert ("as written" in dataset.explain()) == ("fuse" in route)


@ROUTES
@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (IDS.astype(np.int32) * 70_000 - 1, {"suffix": "tif"}),
        (IDS.astype(np.float32), {"suffix": "tif"}),
        (paletted(IDS % 4), {"bits": 2}),
        (paletted(IDS), {"transparency": 0}),
    ],
    ids=["32-bit", "float", "2-bit palette", "transparent palette"],
)
def test_no_transforms_give_a_pil_image_and_a_mask(pairs, route, mask, options):
    image, served = ListFileSegmentation(pairs(mask, **options), **route)[0]
    assert isinstance(image, Image.Image) and type(served) is tv_tensors.Mask and served.dtype == torch.int64
    assert np.array_equal(served, mask)


@pytest.mark.parametrize("bits", [2, 4])
def test_shallow_grey_masks_are_not_stretched(pairs, tmp_path, bits):
    path, ids = pairs(IDS), IDS % (1 << bits)
    rows = np.packbits(np.unpackbits(ids[:, :, None], 2)[:, :, -bits:].reshape(len(ids), -1), 1)
    header = png_chunk(b"IHDR", struct.pack(">IIBxxxx", 30, 19, bits))
    pixels = png_chunk(b"IDAT", zlib.compress(np.pad(rows, [(0, 0), (1, 0)])))
    (tmp_path / "mask0.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + png_chunk(b"IEND", b""))
    assert np.array_equal(ListFileSegmentation(path)[0][1], ids)


def test_label_maps_do_not_share_cache_entries(pairs):
    path = pairs(IDS)
    for table in None, list(range(21))[::-1], {old: old * 100 - 1 for old in range(21)}:
        dataset = ListFileSegmentation(path, label_map=table, cache=True)
        expected = [[table[old] if table else old for old in row] for row in IDS.tolist()]
        assert dataset[0][1].tolist() == dataset[0][1].tolist() == expected
    with pytest.raises(ValueError, match="label_map must be"):
        ListFileSegmentation(path, label_map={"road": 0})


def test_a_plain_callable_gets_two_pil_images(pairs):
    dataset = ListFileSegmentation(pairs(paletted(IDS)), transforms=lambda *pair: tuple(map(ImageOps.mirror, pair)))
    image, mask = dataset[0]
    assert np.array_equal(image, np.fliplr(Image.open(dataset.paths[0]))) and np.array_equal(mask, np.fliplr(IDS))


@pytest.mark.parametrize("cache", [False, True])
def test_a_plain_callable_gets_a_palette_mask_as_one(pairs, cache):
    """As grey, Pillow would interpolate its ids."""
    halve = lambda *pair: tuple(each.resize((15, 9), Image.Resampling.BILINEAR) for each in pair)  # noqa: E731
    dataset = ListFileSegmentation(pairs(paletted(IDS)), transforms=halve, cache=cache)
    (expected,), (image, mask) = halve(Image.open(dataset.targets[0])), dataset[0]
    assert np.array_equal(mask, expected) and mask.getpalette() == expected.getpalette()
    assert image.info == Image.open(dataset.paths[0]).info


@ROUTES
@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (IDS[:, 1:], r"is 29×19, but its image .*image1.jpg is 30×19"),
        (IDS.T, r"is 19×30.*the same size"),
        (IDS + 2, r"holds ids that are not in the table: 21, 22\. Add them to label_map"),
        (np.dstack([IDS, IDS, IDS // 2]), "holds colours"),
        (np.dstack([IDS * 0] * 3 + [IDS]), "has shapes in its alpha channel"),
        (np.dstack([IDS * 0 + 255, IDS * 0, IDS * 0, IDS]), "has shapes in its alpha channel"),
        (np.dstack([IDS // 2, IDS]), "has shapes in its alpha channel"),
        (None, "does not exist"),
    ],
    ids=["size", "turned", "id", "colours", "alpha on black", "alpha on red", "alpha beside grey", "missing"],
)
def test_a_bad_mask_is_named(pairs, tmp_path, route, mask, message):
    path = pairs(IDS, IDS if mask is None else mask, IDS)
    if mask is None:
        (tmp_path / "mask1.png").unlink()
    options = {"transforms": CROP, "label_map": range(21), **route}
    dataset = ListFileSegmentation(path, **options)
    for _ in range(2):
        with pytest.raises(OSError, match=rf"Sample 1 \(.*pairs.txt, line 2\): .*mask1.png {message}"):
            list(DataLoader(dataset, 3))
    assert [fault[:2] for fault in dataset.verify()] == [(1, str(tmp_path / "mask1.png"))]
    with pytest.warns(UserWarning, match="mask1.png"):
        image, _ = ListFileSegmentation(path, on_error="replace", **options)[1]
    assert torch.equal(image, dataset[0][0]) or torch.equal(image, dataset[2][0])


def test_subsets_and_edits_keep_masks_with_their_images(pairs):
    dataset = ListFileSegmentation(pairs(IDS, IDS + 1, IDS + 2))
    part = pickle.loads(pickle.dumps(dataset.subset([2, 0]).with_transform(CROP)))
    for sample, index in zip(part, [2, 0], strict=True):
        assert all(map(torch.equal, sample, CROP(*dataset[index])))
    dataset.targets, dataset.transforms = dataset.targets[::-1], v2.ToPureTensor()
    assert torch.equal(dataset[0][1], torch.from_numpy(IDS + 2).long()) and type(dataset[0][1]) is torch.Tensor
    for name in "transform", "target_transform":
        with pytest.raises(AttributeError, match="Assign transforms"):
            setattr(dataset, name, CROP)
    with pytest.raises(TypeError):
        dataset.targets[0] = "other.png"
    with pytest.raises(TypeError, match="transforms is a list"):
        dataset.with_transform([CROP])
    dataset.targets = dataset.targets[1:]
    with pytest.raises(ValueError, match="3 images and 2 targets"):
        dataset[0]


def test_a_subclass_getitem_runs(pairs):
    class Binary(ListFileSegmentation):
        def __getitem__(self, index):
            image, mask = super().__getitem__(index)
            return image, mask > 9

    ((_, masks),) = DataLoader(Binary(pairs(IDS, IDS), transforms=v2.ToImage()).subset([1]), 2)
    assert np.array_equal(masks, [IDS > 9])


def test_cityscapes_training_batches(streets):
    dataset = CityscapesMultiScale(streets)
    assert (dataset.num_classes, dataset.ignore_index, len(dataset.palette)) == (19, 255, 19)
    assert dataset.class_to_idx["car"] == 13 and "as written" not in dataset.explain()
    images, labels = next(iter(DataLoader(dataset, 2, num_workers=1)))
    assert (images.shape, images.dtype) == ((2, 3, 720, 720), torch.float32)
    assert [(label.shape, label.dtype) for label in labels] == [((2, n, n), torch.int64) for n in (180, 90, 45)]
    assert set(labels[0].unique().tolist()) <= {*range(19), 255}
    assert type(dataset[0][1]) is tuple


@ROUTES
def test_cityscapes_validation_and_test(streets, route):
    val, test = (CityscapesMultiScale(streets, split, **route) for split in ("val", "test"))
    for dataset, label in (val, train_ids(val.targets[1])), (test, -1):
        expected = presets.cityscapes(False)(Image.open(dataset.paths[1]))
        torch.testing.assert_close(tuple(dataset[1]), (expected, label))


@ROUTES
def test_reduced_labels_are_the_centres_of_cells(streets, route):
    recipe = presets.cityscapes(True, (64, 128), scale=None, flip=False, strides=(1, 4, 5, 16))
    dataset = CityscapesMultiScale(streets, transforms=recipe, **route)
    ids = train_ids(dataset.targets[3])
    torch.testing.assert_close(dataset[3][1], (ids, ids[2::4, 2::4], ids[2:60:5, 2:125:5], ids[8::16, 8::16]))


@ROUTES
@pytest.mark.parametrize(
    "recipe",
    [
        presets.cityscapes(True, (48, 80), strides=None),
        v2.Compose(
            [v2.RandomResize(40, 130), v2.RandomCrop(56, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})]
        ),
        v2.Compose([v2.ScaleJitter((128, 128), (0.6, 2)), v2.RandomHorizontalFlip(), v2.RandomCrop(32)]),
    ],
    ids=["preset", "RandomResize", "ScaleJitter"],
)
def test_labels_lie_on_their_objects(streets, route, recipe):
    """The image is painted from its mask, so away from edges each pixel tells its own label."""
    dataset = CityscapesMultiScale(streets, transforms=recipe, **route).subset([0])
    ids = train_ids(dataset.targets[0])
    Image.fromarray(torch.where(ids == 255, 0, 20 + 10 * ids).byte().numpy()).convert("RGB").save(dataset.paths[0])
    assert ("as written" in dataset.explain()) == ("fuse" in route)
    for stream in range(8):
        image, mask = dataset[FixedIndex(0, stream)]
        red = (image[0] * 0.229 + 0.485) * 255 if torch.is_tensor(image) else v2.PILToTensor()(image)[0].float()
        painted = torch.where(mask == 255, 0, 20 + 10 * mask).float()[None]
        inside = (torch.max_pool2d(painted, 5, 1) == -torch.max_pool2d(-painted, 5, 1))[0]
        assert inside.any() and (red - painted[0])[2:-2, 2:-2][inside].abs().max() < 1


def test_the_cache_changes_no_byte(streets, tmp_path):
    recipe, keys = presets.cityscapes(True, (48, 80)), [FixedIndex(index, 1) for index in range(5)]
    batches = [
        next(iter(DataLoader(CityscapesMultiScale(streets, transforms=recipe, cache=cache), 5, sampler=keys)))
        for cache in (False, tmp_path / "cache", tmp_path / "cache")
    ]
    torch.testing.assert_close(batches[1:], batches[:1] * 2, rtol=0, atol=0)


def test_train_id_files_are_taken_as_they_are_and_checked(streets):
    ready = streets / "gtFine/val/frankfurt/frankfurt_000001_000019_gtFine_labelTrainIds.png"
    Image.new("L", (128, 64), 7).save(ready)
    dataset = CityscapesMultiScale(streets, "val", cache=True)
    assert (dataset[1][1] == 7).all() and torch.equal(dataset[0][1], train_ids(dataset.targets[0]))
    Image.new("L", (128, 64), 19).save(ready)
    Image.new("L", (128, 64), 34).save(dataset.targets[0])
    with pytest.raises(ValueError, match=r"labelTrainIds.png holds ids .*: 19\. Train ids are 0 to 18"):
        dataset[1]
    with pytest.raises(ValueError, match=r"labelIds.png holds ids .*: 34"):
        dataset[0]


def test_cityscapes_list_files(streets):
    whole = CityscapesMultiScale(streets, "val")
    image, mask = (path.removeprefix(f"{streets}/") for path in (whole.paths[2], whole.targets[2]))
    (streets / "val.list").write_text(f"{image} {mask}\n")
    (streets.parent / "infer.list").write_text(f"{image}\n")
    torch.testing.assert_close(list(CityscapesMultiScale(streets, "val", list_file="val.list")), [whole[2]])
    alone = CityscapesMultiScale(streets, "test", list_file=streets.parent / "infer.list")
    torch.testing.assert_close(list(alone), [(whole[2][0], -1)])


@pytest.mark.skipif(".avif" not in Image.registered_extensions(), reason="Pillow lacks AVIF")
def test_an_avif_mask_needs_a_label_map(pairs):
    with pytest.raises(ValueError, match=r"lossy format.*label_map=range"):
        ListFileSegmentation(pairs(IDS, suffix="avif"))[0]
    dataset = ListFileSegmentation(pairs(IDS, suffix="avif", quality=100), label_map=range(256))
    assert np.array_equal(dataset[0][1], IDS)


def test_cityscapes_accepts_steps_that_never_pad(tmp_path):
    albumentations = pytest.importorskip("albumentations")
    dataset, pad = CityscapesMultiScale(fake_cityscapes(tmp_path)), v2.Pad(2)
    assert dataset.with_transform(albumentations.Compose([albumentations.Rotate(p=0)]))[0][1].shape == (64, 128)
    for step in v2.RandomPerspective(p=0), v2.RandomApply([pad], p=0):
        assert dataset.with_transform(step)[0][1].shape == (64, 128)
    for step in (
        albumentations.Compose([albumentations.Rotate(crop_border=True)]),
        v2.Compose([v2.RandomApply([pad], p=0), pad]),
    ):
        with pytest.raises(ValueError, match="pads the mask with 0"):
            dataset.with_transform(step)


def test_cityscapes_refuses_a_centre_crop_that_pads(tmp_path):
    dataset, state = CityscapesMultiScale(fake_cityscapes(tmp_path)), torch.get_rng_state()
    for steps in (
        [v2.CenterCrop(65)],
        [v2.Resize(32), v2.ToImage(), v2.CenterCrop(40)],
        [v2.RandomResize(20, 60), v2.CenterCrop(50)],
    ):
        with pytest.raises(ValueError, match=r"larger than the picture.*road"):
            dataset.with_transform(v2.Compose(steps))
    assert torch.equal(state, torch.get_rng_state())
    for steps in [v2.CenterCrop((64, 128))], [v2.Resize(80), v2.CenterCrop(80)], [v2.Pad(8, 255), v2.CenterCrop(80)]:
        assert dataset.with_transform(v2.Compose(steps))[0][1].shape == steps[-1].size
