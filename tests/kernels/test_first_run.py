"""While the slowest kernels are compiled, the stock libraries make the very same bytes."""

import numpy as np
import pytest
import torch
from calling import Calling
from fakes import fake_cityscapes, picture
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from torchdata_vision import CityscapesMultiScale, ImageFiles, fuse_dataset, make_loader, presets
from torchdata_vision.decoding.jpeg import lanes
from torchdata_vision.kernels.passes import run_pass

CLOSING = v1.ToTensor(), v1.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.1])
RECIPES = {
    "random resized crop": [v1.RandomResizedCrop((31, 40), interpolation=3), v1.RandomHorizontalFlip(), *CLOSING],
    "resize and crop": [v1.Resize(50), v1.RandomCrop(48, 5, padding_mode="reflect"), v1.RandomVerticalFlip(), *CLOSING],
    "erasing": [v1.Resize((30, 30), v1.InterpolationMode.NEAREST), *CLOSING, v1.RandomErasing(1, value="random")],
    "bytes": [v2.CenterCrop(300), v2.ToImage()],
    "an early use": [v1.RandomResizedCrop(20), lambda image: torch.from_numpy(np.array(image))],
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("first"), np.random.default_rng(0)
    for number, mode in enumerate(["RGB", "RGB", "L", "RGB"]):
        picture(rng, *rng.integers(225, 280, 2)).convert(mode).save(folder / f"{number}.jpg")
    return sorted(map(str, folder.iterdir()))


def batch_of(dataset, **options):
    return next(iter(make_loader(dataset, 4, seed=0, num_workers=0, **options)))


def without_the_kernels(monkeypatch, may_wait=False):
    for kernel in run_pass, lanes.decode:
        monkeypatch.setattr(kernel, "is_ready", lambda: False)
        if not may_wait:
            monkeypatch.setattr(kernel, "_loaded", lambda *_: pytest.fail("The batch has waited for a kernel."))


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("kind", ["ours", "cached", "channels last", "fuse_dataset"])
def test_the_first_batches_have_the_bytes_of_later_ones(paths, name, kind, monkeypatch):
    steps = v1.Compose(RECIPES[name])
    options = {"cached": {"cache": True}, "channels last": {"memory_format": torch.channels_last}}.get(kind, {})
    dataset = ImageFiles(paths, range(4), steps, **options)
    if kind == "fuse_dataset":
        dataset = fuse_dataset(Calling(paths, lambda path: steps(Image.open(path).convert("RGB"))))
    with monkeypatch.context() as patch:
        without_the_kernels(patch)
        first = batch_of(dataset)
    torch.testing.assert_close(first, batch_of(dataset), atol=0, rtol=0, check_stride=True)


def test_what_could_be_a_level_off_waits_for_the_kernel(paths, tmp_path, monkeypatch):
    blurred = ImageFiles(paths, range(4), v2.Compose([v2.CenterCrop(99), v2.GaussianBlur(23, 2), v2.ToImage()]))
    masked = CityscapesMultiScale(fake_cityscapes(tmp_path), transforms=presets.cityscapes(True))
    expected = batch_of(blurred), batch_of(masked)
    without_the_kernels(monkeypatch, may_wait=True)
    torch.testing.assert_close((batch_of(blurred), batch_of(masked)), expected, atol=0, rtol=0)
