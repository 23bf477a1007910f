"""Where torch, torchvision or Pillow is not as a shortcut assumes, that shortcut is off and the results stay right."""

import importlib
import inspect
import sys
import warnings

import numpy as np
import pytest
import torch
from fakes import picture
from PIL import Image, ImageEnhance, ImageOps
from processes import in_child
from replay import assert_same
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision.transforms import _functional_pil, functional, v2

STEPS = [
    *(
        v2.RandomResizedCrop(40),
        v2.RandomHorizontalFlip(),
        v2.Pad(2, fill=9),
        v2.ColorJitter(0.4),
        v2.RandomEqualize(1),
    ),
    *(v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)),
]


class Own(Dataset):
    def __init__(self, paths, opener):
        self.paths, self.opener = paths, opener

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = self.opener(self.paths[index]).convert("RGB")
        return v2.Compose(STEPS)(image), functional.to_tensor(image.resize((9, 9)))


class Forwarding:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __getitem__(self, index):
        return self.inner[index][0], 7


def then(patch, owner, name, change):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **keywords: change(original(*arguments, **keywords)))


def another_crop(patch):
    then(patch, v2.RandomResizedCrop, "make_params", lambda params: params | {"top": 0})


def another_brightness(patch):
    patch.setattr(ImageEnhance.Brightness, "enhance", lambda self, factor: self.image.point(lambda level: level // 2))


def another_equalize(patch):
    then(patch, ImageOps, "equalize", ImageOps.invert)


def another_to_tensor(patch):
    then(patch, functional, "to_tensor", lambda tensor: tensor * 2)


def another_normalize(patch):
    then(patch, v2.Normalize, "transform", lambda tensor: tensor + 1)


def pad_moved(patch):
    patch.delattr(_functional_pil, "pad")


def fills_kept_elsewhere(patch):
    patch.setattr(v2.Pad, "transform", lambda self, image, _: v2.functional.pad(image, self.padding, fill=200))


def no_swapping_of_tensors(patch):
    patch.delattr(torch._C, "_swap_tensor_impl")


def size_kept_elsewhere(patch):
    patch.setattr(
        Image.Image, "_size", property(lambda self: self.sides, lambda self, size: setattr(self, "sides", size)), False
    )


def collation_moved(patch):
    patch.delattr(torch.utils.data._utils.collate, "collate_tensor_fn")


def another_fetcher(patch):
    module = torch.utils.data._utils.fetch
    kinds = torch.utils.data.dataloader._DatasetKind
    stock = module._MapDatasetFetcher
    patch.setattr(kinds, "create_fetcher", lambda _, *arguments: type("Fetcher", (stock,), {})(*arguments))


def hooks_kept_elsewhere(patch):
    patch.setattr(torch.nn.Module, "register_forward_hook", lambda self, hook: None)


def imported_anew():
    fetcher = torch.utils.data._utils.fetch._MapDatasetFetcher
    fetcher.fetch = inspect.unwrap(fetcher.fetch)
    for name in [
        name for name in sys.modules if name.partition(".")[0] == "torchdata_vision" and ".kernels" not in name
    ]:
        del sys.modules[name]
    return importlib.import_module("torchdata_vision")


def epoch(dataset):
    torch.manual_seed(0)
    return list(DataLoader(dataset, 3))


@pytest.mark.parametrize(
    ("alter", "shortcut"),
    [
        (another_crop, "the quick form of RandomResizedCrop"),
        (another_brightness, "ImageEnhance.Brightness"),
        (another_equalize, "the recording of that function"),
        (another_to_tensor, "the recording of that function"),
        (another_normalize, "the short cut through Compose"),
        (pad_moved, "the recording of its padding"),
        (fills_kept_elsewhere, "the fusing of steps that pad"),
        (no_swapping_of_tensors, "the recording of ToTensor"),
        (size_kept_elsewhere, "the recording of calls on images"),
        (collation_moved, "collating into recycled memory"),
        (another_fetcher, "reading a whole batch at once"),
        (hooks_kept_elsewhere, "the fusing of steps is off"),
    ],
)
def test_the_shortcut_is_off_with_one_notice_and_the_batches_are_stock(alter, shortcut, tmp_path):
    paths = [tmp_path / f"{number}.jpg" for number in range(3)]
    for number, path in enumerate(paths):
        picture(np.random.default_rng(number), 230, 240).save(path)

    def run():
        alter(pytest.MonkeyPatch())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ours = imported_anew()
            assert_same(epoch(ours.fuse_dataset(Own(paths, ours.open_image))), epoch(Own(paths, Image.open)), 1e-5)
            fixed = v2.Compose([v2.CenterCrop(20), v2.Pad(2, fill=9), v2.PILToTensor()])
            ((images, labels),) = epoch(Subset(Forwarding(ours.ImageFiles(paths, None, fixed)), range(3)))
        assert_same(images, torch.stack([fixed(Image.open(path)) for path in paths]))
        assert labels.tolist() == [7] * 3
        assert sum(shortcut in str(each.message) for each in caught) == 1

    in_child(run)
