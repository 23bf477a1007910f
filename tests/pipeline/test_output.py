"""``dtype=`` and ``memory_format=``, held to converting afterwards, and conversions to 16-bit floats."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdata_vision import ImageArrays, ImageFiles, ListFileSegmentation, load_config, make_loader
from torchdata_vision.lazy import tensors
from torchdata_vision.transforms import MultiView
from torchdata_vision.transforms.layout import Flatten, SubtractMeanImage

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 37, 53, 3), np.uint8)
RAMP = np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1).repeat(3, 3).repeat(2, 0)
NORMALIZE = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
CROP = [v2.RandomResizedCrop((19, 33)), v2.RandomHorizontalFlip(), *FLOATS, NORMALIZE]
BOTH = {"dtype": torch.bfloat16, "memory_format": torch.channels_last}
OPTIONS = pytest.mark.parametrize(
    "options",
    [{"dtype": torch.float16}, {"dtype": torch.bfloat16}, {"memory_format": torch.channels_last}, BOTH],
    ids=str,
)


def halve(image):
    return image / 2


def first_batch(dataset, count=6, **loading):
    return next(iter(make_loader(dataset, count, **{"num_workers": 0, "seed": 0, **loading})))


def assert_converted(images, plain, options):
    expected = plain.to(options.get("dtype", plain.dtype))
    assert images.dtype == expected.dtype and torch.equal(images, expected)
    assert images.is_contiguous(memory_format=options.get("memory_format", torch.contiguous_format))


@OPTIONS
@pytest.mark.parametrize(
    ("steps", "fused"),
    [
        (CROP, True),
        ([*CROP, v2.RandomErasing(1, value="random")], True),
        ([*CROP, v2.Pad(3, fill=0.3), v2.RandomErasing(1, value=0.7)], True),
        ([v2.Grayscale(), v1.ToTensor()], True),
        ([v2.Lambda(lambda image: image), *CROP], True),
        ([v2.ToImage(), v2.ToDtype(torch.float16, scale=True), NORMALIZE], True),
        ([*CROP, halve], False),
        ([*CROP, SubtractMeanImage(torch.linspace(0, 1, 3 * 19 * 33).view(3, 19, 33))], False),
    ],
)
def test_a_batch_equals_one_converted_afterwards(steps, fused, options):
    dataset = ImageArrays(PIXELS, range(6), v2.Compose(steps), **options)
    (images, labels), plain = first_batch(dataset), first_batch(ImageArrays(PIXELS, range(6), v2.Compose(steps)))
    assert_converted(images, plain[0], options)
    assert torch.equal(labels, plain[1])
    (row,) = [line for line in dataset.explain().splitlines() if line.startswith(("  dtype=", "  memory_format="))]
    assert row.endswith("fused") == fused


class Numbered(ImageArrays):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image * 2, label, int(index)


@pytest.mark.parametrize(
    ("build", "loading"),
    [
        (ImageArrays, {"num_workers": 1}),
        (ImageArrays, {"collate_fn": lambda samples: default_collate(samples)}),
        (ImageArrays, {"collate_fn": lambda samples: default_collate(samples), "num_workers": 1}),
        (Numbered, {}),
        (Numbered, {"collate_fn": lambda samples: default_collate(samples)}),
        (lambda *data, **options: ImageArrays(*data, fuse=False, **options), {}),
        (lambda *data, **options: ImageArrays(*data, threads=2, **options), {}),
        (lambda *data, **options: pickle.loads(pickle.dumps(ImageArrays(*data, **options))).subset(range(6)), {}),
        (lambda *data, **options: ImageArrays(*data, **options) + ImageArrays(*data, **options), {}),
        (lambda *data, **options: ImageArrays(*data, **options) + ImageArrays(*data, fuse=False, **options), {}),
        (
            lambda *data, **options: (
                ImageArrays(*data, **options) + ImageArrays(*data[:2], v2.Compose([*CROP, halve]), **options)
            ),
            {},
        ),
    ],
)
def test_every_route_to_a_batch_gives_the_type_and_layout(build, loading):
    data = PIXELS, range(6), v2.Compose(CROP)
    assert_converted(first_batch(build(*data, **BOTH), **loading)[0], first_batch(build(*data))[0], BOTH)


@pytest.mark.parametrize("size", [(20, 30), (300, 400)], ids=["copied", "shared"])
def test_files_give_them_with_and_without_a_cache(tmp_path, size):
    paths = [tmp_path / f"{number}.png" for number in range(6)]
    for path, pixels in zip(paths, PIXELS):
        Image.fromarray(pixels).save(path)
    recipe = v2.Compose([v2.Resize(size), *FLOATS])
    plain = first_batch(ImageFiles(paths, None, recipe))[0]
    dataset = ImageFiles(paths, None, recipe, cache=tmp_path / "cache", **BOTH)
    for workers in 0, 1:
        assert_converted(first_batch(dataset, num_workers=workers)[0], plain, BOTH)
    assert_converted(first_batch(dataset, 1)[0], plain[:1], BOTH)
    assert type(dataset[0][0]) is tv_tensors.Image


@pytest.mark.parametrize(
    "views",
    [
        MultiView([v2.Compose(CROP), v2.Compose([v2.RandomCrop(9), *FLOATS, halve])]),
        lambda image: [v2.Compose(CROP)(image), v2.Compose(FLOATS)(image)],
    ],
)
def test_every_view_is_converted(views):
    ours, plain = (first_batch(ImageArrays(PIXELS, None, views, **options))[0] for options in (BOTH, {}))
    for images, expected in zip(ours, plain, strict=True):
        assert_converted(images, expected, BOTH)


class Wrapper:
    def __init__(self, steps, arrange=lambda make: make()):
        self.compose, self.arrange = v2.Compose(steps), arrange

    def __call__(self, image):
        return self.arrange(lambda: self.compose(image))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Files whose tensors may not be made one at a time."""
    monkeypatch.setattr(tensors, "realize_early", lambda *_: pytest.fail("A tensor was made before its batch."))
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    return sorted(tmp_path.glob("*.png"))


@OPTIONS
@pytest.mark.parametrize(
    "arrange", [lambda make: make(), lambda make: {"image": make()}, lambda make: [make(), make()]]
)
def test_steps_inside_an_object_are_converted_with_their_batch(photos, arrange, options):
    ours, plain = (first_batch(ImageFiles(photos, None, Wrapper(CROP, arrange), **each))[0] for each in (options, {}))
    for images, expected in zip(tree_leaves(ours), tree_leaves(plain), strict=True):
        assert_converted(images, expected, options)


def test_steps_inside_an_object_may_convert_to_16_bits(photos):
    wrapper = Wrapper([v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True), NORMALIZE])
    expected = torch.stack([wrapper(Image.fromarray(pixels)) for pixels in PIXELS])
    assert_converted(next(iter(DataLoader(ImageFiles(photos, None, wrapper), 6)))[0], expected, {})


def float_pair(image, mask):
    return v1.ToTensor()(image), v1.ToTensor()(mask)


@pytest.mark.parametrize("recipe", [v2.Compose(CROP), float_pair])
def test_masks_are_left_alone(tmp_path, recipe):
    Image.fromarray(PIXELS[0]).save(tmp_path / "image.png")
    Image.fromarray(PIXELS[1, ..., 0]).save(tmp_path / "mask.png")
    (listed := tmp_path / "pairs.list").write_text("image.png mask.png\n" * 6)
    ours, plain = (first_batch(ListFileSegmentation(listed, transforms=recipe, **options)) for options in (BOTH, {}))
    assert_converted(ours[0], plain[0], BOTH)
    assert_converted(ours[1], plain[1], {})


def test_levels_may_have_their_channels_last_and_flat_floats_a_type():
    for steps, options in (
        ([v2.ToImage(), v2.RandomErasing(1, value=7)], {"memory_format": torch.channels_last}),
        ([v1.ToTensor(), Flatten((3, 37, 53))], {"dtype": torch.float16}),
    ):
        ours, plain = (first_batch(ImageArrays(PIXELS, None, v2.Compose(steps), **each))[0] for each in (options, {}))
        assert_converted(ours, plain, options)


def test_a_layout_that_nobody_asked_for_is_not_kept():
    dataset = ImageArrays(PIXELS, None, lambda image: torch.from_numpy(np.array(image)).permute(2, 0, 1).float())
    assert first_batch(dataset)[0].is_contiguous()


@pytest.mark.parametrize(
    ("transform", "options", "result"),
    [
        (None, BOTH, "a Image with no image tensor"),
        (v2.PILToTensor(), {"dtype": torch.float16}, r"a torch.uint8 tensor of shape \(3, 37, 53\)"),
        (np.array, {"dtype": torch.float16}, "a ndarray"),
        (v2.Compose([v1.ToTensor(), Flatten((3, 37, 53))]), BOTH, r"a torch.float32 tensor of shape \(5883,\)"),
    ],
)
def test_a_result_that_is_no_such_image_is_refused(transform, options, result):
    with pytest.raises(TypeError, match=f"has dtype=.* transform gives {result}.* End the transform with"):
        first_batch(ImageArrays(PIXELS, None, transform, **options))


@pytest.mark.parametrize("options", [{"dtype": torch.uint8}, {"dtype": "float16"}, {"memory_format": "NHWC"}])
def test_other_values_are_refused_at_once(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} is .* Pass torch."):
        ImageArrays(PIXELS, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_conversions_to_16_bits_are_fused_and_exact_at_every_level(dtype):
    for steps in (
        [v2.ToImage(), v2.ToDtype(dtype)],
        [v2.ToImage(), v2.ToDtype(dtype, scale=True), NORMALIZE, v2.ToPureTensor()],
        [v2.ToImage(), v2.ToDtype(dtype, scale=True), NORMALIZE, v2.ToDtype(torch.float32), NORMALIZE],
        [*FLOATS, v2.ToDtype(dtype)],
        [v1.PILToTensor(), v1.ConvertImageDtype(dtype), v1.Normalize(0.4, 0.3)],
    ):
        dataset = ImageArrays(RAMP, None, v2.Compose(steps))
        assert "as written" not in dataset.explain()
        assert_converted(first_batch(dataset, 2)[0][1], v2.Compose(steps)(Image.fromarray(RAMP[0])), {})


def test_a_conversion_that_may_not_happen_runs_as_written():
    recipe = v2.Compose([*FLOATS, v2.RandomApply([v2.ToDtype(torch.float16)], 0)])
    assert next(iter(DataLoader(ImageArrays(PIXELS, None, recipe), 2)))[0].dtype == torch.float32


def test_a_config_names_them(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "image.png")
    (tmp_path / "train.list").write_text("image.png 0\n" * 6)
    (tmp_path / "config.yaml").write_text(
        "version: 1\nsource: list\ndataset: {list_file: train.list, dtype: bfloat16, memory_format: channels_last}\n"
        "loader: {batch_size: 6}\nsplits: {train: {recipe: [ToImage, {ToDtype: {dtype: float32}}]}}\n"
    )
    config, plain = (
        load_config(tmp_path / "config.yaml", root=tmp_path),
        torch.tensor(PIXELS[[0] * 6]).permute(0, 3, 1, 2),
    )
    assert_converted(first_batch(config.dataset("train"))[0], plain, BOTH)
    assert first_batch(config.dataset("train", dtype=torch.float16))[0].dtype == torch.float16
