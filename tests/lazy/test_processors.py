"""Transformers' image processors on lazy images, held to what they make of real ones."""

import numpy as np
import pytest
import torch
import transformers
from caching import counting_decodes
from fakes import picture
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from torchdata_vision import ImageFiles, fuse_dataset, install

SMALL = {"size": {"shortest_edge": 60, "longest_edge": 70}}
PROCESSORS = {
    "ViT": {},
    "CLIP": {},
    "Siglip": {},
    "ConvNext": {},
    "Bit": {},
    "Detr": SMALL,
    "Qwen2VL": {},
}  # Bit's is DINOv2's.
BACK_ENDS = pytest.mark.parametrize("back_end", ["", "Pil"])


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("processors"), np.random.default_rng(0)
    for number, (size, mode) in enumerate([((230, 300), "RGB"), ((310, 225), "RGB"), ((240, 240), "L")]):
        picture(rng, *size).convert(mode).save(folder / f"{number}.jpg")
    return sorted(folder.iterdir())


class Opened(Dataset):
    def __init__(self, paths, transform=lambda image: image.convert("RGB")):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index])), -1


def batch_of(dataset, process=None, **options):
    collate = process and (lambda samples: process([image for image, _ in samples], **options))
    return next(iter(DataLoader(dataset, len(dataset), collate_fn=collate)))


def assert_same(ours, theirs):
    assert type(ours) is type(theirs) and list(ours) == list(theirs)
    for name, value in theirs.items():
        assert type(ours[name]) is type(value) and type(ours[name][0]) is type(value[0])
        torch.testing.assert_close(ours[name], value, atol=2e-6, rtol=0)


@BACK_ENDS
@pytest.mark.parametrize("name", PROCESSORS)
def test_a_processor_in_the_collate_fn_gives_its_own_result(paths, name, back_end):
    process = getattr(transformers, f"{name}ImageProcessor{back_end}")(**PROCESSORS[name])
    expected = batch_of(Opened(paths), process, return_tensors="pt")
    with install(quiet=True) as switch, counting_decodes() as decodes:
        assert_same(batch_of(Opened(paths), process, return_tensors="pt"), expected)
    assert decodes.value == len(paths)
    assert ("needed pixels early" in switch.report()) == (name == "Qwen2VL")  # It cuts its patches from real pixels.
    assert "Image." not in switch.report() and "numpy.array" not in switch.report()
    assert_same(batch_of(ImageFiles(paths), process, return_tensors="pt"), expected)


@BACK_ENDS
@pytest.mark.parametrize("return_tensors", [None, "np"])
def test_lists_and_arrays_are_real_ones(paths, back_end, return_tensors):
    process = getattr(transformers, f"CLIPImageProcessor{back_end}")()
    ours, theirs = (
        batch_of(each, process, return_tensors=return_tensors) for each in (fuse_dataset(Opened(paths)), Opened(paths))
    )
    assert_same(ours, theirs)


@BACK_ENDS
def test_a_processor_as_the_transform(paths, back_end):
    process = getattr(transformers, f"CLIPImageProcessor{back_end}")()

    def transform(image):
        return process(image, return_tensors="pt")["pixel_values"][0]

    expected = batch_of(Opened(paths, transform))[0]
    for dataset in ImageFiles(paths, None, transform), fuse_dataset(Opened(paths, transform)):
        torch.testing.assert_close(batch_of(dataset)[0], expected, atol=2e-6, rtol=0)
        assert "needs pixels" not in dataset.explain()


def test_our_data_sets_leave_the_decoding_until_the_collate_fn_has_run(paths):
    with counting_decodes() as decodes:
        before, images = batch_of(ImageFiles(paths), lambda images: (decodes.value, images))
    assert before == 0 and [type(image) for image in images] == [Image.Image] * 3
    assert [image.tobytes() for image in images] == [
        image.tobytes() for image, _ in map(Opened(paths).__getitem__, range(3))
    ]


@BACK_ENDS
def test_a_transparent_colour_is_laid_on_white(tmp_path, back_end):
    image = picture(np.random.default_rng(0), 230, 230).quantize(4).convert("RGB")
    image.save(tmp_path / "a.png", transparency=image.getpixel((115, 115)))
    process, dataset = (
        getattr(transformers, f"CLIPImageProcessor{back_end}")(),
        Opened([tmp_path / "a.png"], lambda image: image),
    )
    assert_same(batch_of(fuse_dataset(dataset), process), batch_of(dataset, process))


@pytest.mark.parametrize("needs", ["native code", "keeping"])
@pytest.mark.parametrize("module", ["transformers.models.new", "train"])
def test_a_processor_that_needs_real_arrays_gets_them_with_the_same_draws(paths, needs, module):
    kept = []

    class Own(transformers.ViTImageProcessorPil):
        __module__ = module

        def rescale(self, image, scale, **options):
            shift = torch.rand(()).item()
            kept.append(image if needs == "keeping" else torch.from_numpy(image).numpy())
            return super().rescale(image, scale, **options) + shift

    results = []
    for dataset in Opened(paths), fuse_dataset(Opened(paths)):
        torch.manual_seed(0)
        results.append(batch_of(dataset, Own(), return_tensors="pt"))
    assert_same(*results)
    assert [type(each) for each in kept[-3:]] == [np.ndarray] * 3
    assert len(kept) == 6 or module != "train"  # A user's own code never meets a stand-in.
