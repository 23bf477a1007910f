"""The Paddle recipes against plain renderings of the readers, given the same random parameters."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from fakes import fake_cifar, fake_cityscapes, picture
from PIL import Image
from replay import FixedIndex
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from benchmarks import paddle_readers as readers
from torchdata_vision import Cifar100Augmented, CityscapesMultiScale, ImageFiles, ListFileImages, paddle
from torchdata_vision.sampling.draws import Draws
from torchdata_vision.sampling.keys import draw_keys
from torchdata_vision.transforms.geometry import RandomScale, RandomWholeRotation

ROUNDING = 1e-4  # Of float32 arithmetic on levels up to 255.
RANDOM_STEPS = v2.RandomCrop, v2.RandomHorizontalFlip, RandomScale, RandomWholeRotation


def keyed(dataset, streams=1):
    return [FixedIndex(index, stream) for stream in range(streams) for index in range(len(dataset))]


def drawn(recipe, index):
    """What the fused recipe draws for a keyed index, as the readers' arguments."""
    parameters = {}
    for position, step in enumerate(recipe.transforms):
        first, second = Draws(draw_keys([index])[0], position).uniform(2)[0]
        if isinstance(step, v2.RandomCrop):
            parameters["place"] = first, second
        elif isinstance(step, v2.RandomHorizontalFlip):
            parameters["flip"] = first < 0.5
        elif isinstance(step, RandomScale):
            parameters["scale"] = 0.5 + 1.5 * first
        elif isinstance(step, RandomWholeRotation):
            parameters["angle"] = int(30 * first) - 15
    return parameters


def assert_fused(dataset):
    plan = dataset.explain()
    assert "fused" in plan and "as written" not in plan, plan


def assert_close(ours, theirs, levels=0):
    ours = np.asarray(ours)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.abs(ours - theirs).max(initial=0) <= levels + ROUNDING


def batch_of(dataset, indices, **options):
    (batch,) = DataLoader(dataset, len(indices), sampler=indices, **options)
    return batch


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Wide, tall, square, tiny, grey, palette and turned files, and a tab-separated list of them."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    turned = Image.Exif()
    turned[0x0112] = 6
    picture(rng, 61, 97).save(folder / "0.jpg")
    picture(rng, 140, 53).save(folder / "1.jpg")
    Image.fromarray(rng.integers(64, 192, (40, 40, 3), np.uint8)).save(folder / "2.png")
    picture(rng, 9, 14).save(folder / "3.jpg")
    picture(rng, 70, 45).convert("L").save(folder / "4.jpg")
    picture(rng, 50, 64).quantize(32).save(folder / "5.png")
    picture(rng, 48, 83).save(folder / "6.jpg", exif=turned)
    names = sorted(path.name for path in folder.iterdir())
    (folder / "list").write_text("".join(f"{name}\t{label}\n" for label, name in enumerate(names)))
    return folder / "list"


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("sizes", [{}, {"resize": 40, "crop": 33}, {"resize": 21, "crop": 21}], ids=str)
def test_simple_transform(photos, tmp_path, train, sizes):
    recipe = paddle.simple_transform(train, **sizes)
    for cache in False, tmp_path, tmp_path:
        dataset = ListFileImages(photos, transform=recipe, cache=cache)
        indices = keyed(dataset, 2)
        images, labels = batch_of(dataset, indices)
        assert labels.tolist() == indices
        for index, image in zip(indices, images):
            assert_close(image, readers.simple(dataset.paths[index], **drawn(recipe, index), **sizes))
    assert_fused(dataset)
    assert dataset.explain().count(" cached\n") >= 2


MEAN = np.random.default_rng(0).integers(0, 256, (3, 37, 37), np.int32)


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"swap_channel": [2, 1, 0], "mean_value": [104, 117, 124]},
        {"swap_channel": [1, 2, 0], "mean_meta": MEAN},
        {"crop_size": 37, "mean_meta": MEAN},
        {"mean_value": 120},
        {"color": False, "mean_value": [99.5]},
        {"color": False, "mean_meta": MEAN[:1]},
        {"image_size": 25, "mean_value": [1, 2, 3]},
        {"image_size": 25, "swap_channel": [2, 0, 1], "mean_meta": MEAN},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_provider_transform(photos, tmp_path, train, options):
    options = {"image_size": 40, "crop_size": 32} | options
    theirs = {"mean" if name.startswith("mean") else name: value for name, value in options.items()}
    if "mean_meta" in options:
        np.savez(tmp_path / "mean.npz", data_mean=options["mean_meta"].ravel())
        options["mean_meta"] = tmp_path / "mean.npz"
    recipe = paddle.provider_transform(train, **options)
    for cache in False, tmp_path / "cache", tmp_path / "cache":
        dataset = ListFileImages(photos, transform=recipe, exif=False, cache=cache)
        indices = keyed(dataset, 2)
        for index, image in zip(indices, batch_of(dataset, indices)[0]):
            assert_close(image, readers.provider(dataset.paths[index], **drawn(recipe, index), **theirs), levels=1)
    assert_fused(dataset)


@pytest.mark.parametrize(("mean", "expected"), [([128], [72, 22, -28]), ([128, 0, 0], [72, 150, 100])])
def test_one_mean_value_is_subtracted_from_every_channel(tmp_path, mean, expected):
    Image.new("RGB", (8, 8), (200, 150, 100)).save(tmp_path / "flat.png")
    dataset = ImageFiles([tmp_path / "flat.png"], transform=paddle.provider_transform(False, 8, 4, mean_value=mean))
    assert dataset[0][0].reshape(3, 16).tolist() == [[value] * 16 for value in expected]


def test_provider_without_a_resize_is_exact_with_a_pickled_mean(photos, tmp_path):
    (tmp_path / "batches.meta").write_bytes(pickle.dumps({"data_mean": MEAN.ravel()}, 2))
    recipe = paddle.provider_transform(True, 40, 32, swap_channel=[2, 1, 0], mean_meta=tmp_path / "batches.meta")
    dataset = ImageFiles([photos.parent / "2.png"], transform=recipe)
    for index in keyed(dataset, 6):
        options = {"image_size": 40, "crop_size": 32, "swap_channel": [2, 1, 0], "mean": MEAN}
        assert_close(dataset[index][0], readers.provider(dataset.paths[0], **drawn(recipe, index), **options))


@pytest.mark.parametrize("train", [True, False])
def test_photo_recipes_as_written(photos, train):
    """A margin of one pixel leaves a provider's crop few enough outcomes to list."""
    places = itertools.product(itertools.product([0, 0.9], repeat=2), [False, True]) if train else [(None, False)]
    outcomes, path = list(places), photos.parent / "2.png"
    provider = paddle.provider_transform(train, 30, 29, swap_channel=[2, 1, 0], mean_value=[1, 2, 3])
    options = {"image_size": 30, "crop_size": 29, "swap_channel": [2, 1, 0], "mean": [1, 2, 3]}
    for recipe, expected in [
        (paddle.simple_transform(train, 30, 29), [readers.simple(path, *at, resize=30, crop=29) for at in outcomes]),
        (provider, [readers.provider(path, *at, **options) for at in outcomes]),
    ]:
        dataset = ImageFiles([path], transform=recipe, fuse=False)
        seen = {dataset[index][0].numpy().tobytes() for index in keyed(dataset, 60)}
        assert seen == {outcome.tobytes() for outcome in expected}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean_value": 1, "mean_meta": "mean.npy"}, "Both mean_value and mean_meta"),
        ({"mean_value": [1, 2]}, "each of the 3 channels"),
        ({"mean_value": [1, 2, 3], "color": False}, "each of the 1 channels"),
        ({"swap_channel": [0, 0, 1]}, "swap_channel"),
        ({"mean_meta": "mean.npy", "crop_size": 38}, r"mean.npy .*\(3, 37, 37\)"),
        ({"mean_meta": "mean.npy", "color": False}, r"mean.npy .*\(1, 32, 32\)"),
    ],
)
def test_provider_refuses_settings_that_conflict(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    np.save("mean.npy", MEAN)
    with pytest.raises(ValueError, match=message):
        paddle.provider_transform(True, **{"image_size": 40, "crop_size": 32} | options)


def test_simple_transform_refuses_a_crop_that_is_too_large():
    with pytest.raises(ValueError, match="smaller crop"):
        paddle.simple_transform(True, 200)


@pytest.mark.parametrize(("train", "workers"), [(True, 0), (True, 1), (False, 0)])
def test_cifar_transform_and_collate(tmp_path, train, workers):
    dataset = Cifar100Augmented(fake_cifar(tmp_path), train, paddle.cifar_transform(train))
    indices = keyed(dataset, 6)
    images, labels = batch_of(dataset, indices, collate_fn=paddle.collate_cifar, num_workers=workers)
    assert_close(labels, np.array([[dataset.targets[index]] for index in indices], np.int64))
    for index, image in zip(indices, images):
        parameters = drawn(dataset.transform, index)
        if train:
            parameters["offsets"] = [int(8 * share) for share in parameters.pop("place")]
        assert_close(image, readers.cifar(dataset.data[index], **parameters))
    assert_fused(dataset)


def spy_on(recipe):
    """Collect the parameters that the steps draw when they run as written."""
    seen = {}
    for step in recipe.transforms:
        if isinstance(step, RANDOM_STEPS):
            step.make_params = lambda inputs, draw=step.make_params: seen.update(found := draw(inputs)) or found
    return seen


def test_cifar_transform_as_written(tmp_path):
    dataset = Cifar100Augmented(fake_cifar(tmp_path), True, paddle.cifar_transform(True), fuse=False)
    seen, offsets, angles = spy_on(dataset.transform), set(), set()
    for index in keyed(dataset, 5):
        image, corner = dataset[index][0].numpy(), (seen["top"], seen["left"])
        either = [readers.cifar(dataset.data[index], corner, flip, seen["angle"]) for flip in (False, True)]
        assert np.abs(image - either).max((1, 2, 3)).min() < ROUNDING
        offsets.update(corner)
        angles.add(seen["angle"])
    assert (offsets, angles) == (set(range(8)), set(range(-15, 15)))


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    """Frames that are padded on no side, one or both, depending on the scale."""
    return fake_cityscapes(tmp_path_factory.mktemp("streets"), (431, 803))


def assert_icnet_batch(dataset, indices, batch, levels):
    samples = [readers.icnet(dataset.paths[at], dataset.targets[at], **drawn(dataset.transforms, at)) for at in indices]
    images, *labels = readers.icnet_batch(samples)
    assert_close(batch[0], images, levels)
    for ours, theirs in zip(batch[1:], labels, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(("flip", "scaling"), [(True, True), (False, True), (True, False), (False, False)])
def test_icnet_training(streets, tmp_path, flip, scaling):
    recipe = paddle.icnet_transform(True, flip, scaling)
    full = flip and scaling
    dataset = CityscapesMultiScale(streets, transforms=recipe).subset(range(5 if full else 2))
    indices = keyed(dataset)
    assert set(drawn(recipe, indices[0])) == {"place"} | set(["flip"] * flip + ["scale"] * scaling)
    batch = batch_of(dataset, indices, collate_fn=paddle.collate_icnet)
    assert_icnet_batch(dataset, indices, batch, levels=int(scaling))
    assert_fused(dataset)
    for workers in (1, 0) if full else ():
        cached = CityscapesMultiScale(streets, transforms=recipe, cache=tmp_path)
        again = batch_of(cached, indices, collate_fn=paddle.collate_icnet, num_workers=workers)
        assert all(map(torch.equal, again, batch))


def test_icnet_training_as_written(streets):
    dataset = CityscapesMultiScale(streets, transforms=paddle.icnet_transform(True, flip=False), fuse=False)
    seen = spy_on(dataset.transforms)
    for index in keyed(dataset)[:3]:
        batch = paddle.collate_icnet([dataset[index]])
        scale = max(new / old for new, old in zip(seen["size"], (431, 803))) + 1e-9
        place = [(seen[side] + 0.5) / (max(new - 720, 0) + 1) for side, new in zip(["top", "left"], seen["size"])]
        sample = readers.icnet(dataset.paths[index], dataset.targets[index], place, False, scale)
        for ours, theirs in zip(batch, readers.icnet_batch([sample]), strict=True):
            assert_close(ours, theirs)


@pytest.mark.parametrize("options", [{}, {"cache": True}, {"fuse": False}], ids=str)
def test_icnet_evaluation_and_inference(streets, options):
    recipe = paddle.icnet_transform(False)
    dataset = CityscapesMultiScale(streets, "val", transforms=recipe, **options)
    batch = batch_of(dataset, [FixedIndex(1)], collate_fn=paddle.collate_icnet)
    assert batch[1].shape == (1, 431, 803, 1)
    assert_icnet_batch(dataset, [FixedIndex(1)], batch, levels=0)
    alone = CityscapesMultiScale(streets, "test", transforms=recipe, **options)
    (images,) = batch_of(alone, [0], collate_fn=paddle.collate_icnet)
    assert_close(images[0], readers.icnet(alone.paths[0], dataset.targets[0])[0])
    if "fuse" not in options:
        assert_fused(dataset)
        assert_fused(alone)


def test_photo_recipes_in_workers_and_pickled(photos, tmp_path):
    np.save(tmp_path / "caffe.npy", MEAN)
    for recipe in (
        paddle.simple_transform(True, 40, 32),
        paddle.provider_transform(True, 40, 32, mean_meta=tmp_path / "caffe.npy"),
    ):
        dataset = ListFileImages(photos, transform=recipe)
        expected = batch_of(dataset, keyed(dataset))[0]
        copy = pickle.loads(pickle.dumps(dataset))
        assert torch.equal(batch_of(copy, keyed(copy), num_workers=1)[0], expected)


def test_baseline_data_sets_give_the_recipes_shapes(photos, streets):
    paths, frames = [photos.parent / "0.jpg"], CityscapesMultiScale(streets)
    assert readers.Simple(paths, [3])[0][0].shape == readers.Provider(paths, [3])[0][0].shape == (150_528,)
    assert readers.Cifar(np.zeros((1, 32, 32, 3), np.uint8), [3])[0][0].shape == (3, 32, 32)
    image, labels = readers.Icnet(frames.paths, frames.targets)[0]
    assert [each.shape[1] for each in (image, *labels)] == [720, 180, 90, 45]
