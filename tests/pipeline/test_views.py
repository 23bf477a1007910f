"""fuse() and MultiView: the kernels for pipelines that are not one Compose in one of our datasets."""

import copy
import itertools
import pickle
from unittest import mock

import numpy as np
import PIL.Image
import pytest
import torch
from caching import counting_decodes
from replay import Gallery, assert_same, fused_batch, keyed, replay
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdata_vision import ImageArrays, ImageFiles, ListFileSegmentation, fuse, presets
from torchdata_vision.engine import kernel_calls
from torchdata_vision.transforms import MultiView
from torchdata_vision.transforms.opencv import RandomLinearScale

ALL = keyed(range(3))
ROUNDING = 1e-5
CROPPING = [v2.RandomCrop(30, 4), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    return Gallery(tmp_path_factory.mktemp("gallery"), [(37, 53), (64, 33), (24, 24)])


def check_fuse(compose, value):
    """One seed gives what the steps give by themselves."""
    results = []
    for transform in fuse(compose), compose:
        torch.manual_seed(0)
        results.append(transform(*value) if isinstance(value, tuple) else transform(value))
    assert_same(*results, ROUNDING)


def test_fuse_takes_a_photograph_through_the_kernels_in_one_call(gallery):
    with mock.patch.object(kernel_calls, "run_pass", wraps=kernel_calls.run_pass) as kernel:
        check_fuse(presets.random_resized_crop(16), gallery.images[0].resize((300, 250)))
    assert kernel.call_count == 1


@pytest.mark.parametrize("other", ["P", "L", "I", "I;16", "F", "a float tensor", "a Mask"])
@pytest.mark.parametrize("size", [(60, 50), (300, 250)])
def test_reseeding_lines_up_an_image_with_its_mask_or_depth_map(other, size):
    ids = np.random.default_rng(0).integers(0, 256, size[::-1], np.uint8)
    tensors = {"a float tensor": torch.from_numpy(ids)[None].float(), "a Mask": tv_tensors.Mask(ids)}
    companion = tensors[other] if other in tensors else PIL.Image.fromarray(ids).convert(other)
    steps = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomCrop(40), v2.RandomVerticalFlip()])
    for seed, second in itertools.product(range(4), [fuse(steps), steps]):
        torch.manual_seed(seed)
        image = fuse(steps)(PIL.Image.fromarray(ids).convert("RGB"))
        torch.manual_seed(seed)
        assert np.array_equal(np.asarray(image)[:, :, 0], np.squeeze(second(companion)))


def test_fuse_hands_your_step_the_very_image(gallery):
    image, seen = gallery.images[0].resize((300, 250)), []
    fuse(v2.Compose([lambda given: seen.append(given) or given, v2.Resize(9)]))(image)
    assert seen[0] is image


def test_fuse_on_pil_images(gallery):
    with PIL.Image.open(gallery.paths[0]) as unread:
        check_fuse(presets.random_resized_crop(16), unread)
    check_fuse(v1.Compose([v1.Resize(20), v1.RandomRotation(30), v1.ToTensor()]), gallery.images[1].convert("L"))
    check_fuse(v2.RandomCrop(9), gallery.images[1])


def test_fuse_on_tensors_of_any_layout_leaves_them_alone(gallery):
    tensor = v2.functional.pil_to_tensor(gallery.images[0])
    for value in tensor, tensor.contiguous(), tensor[:1, ::1, 3:].transpose(1, 2), tv_tensors.Image(tensor):
        before = value.clone()
        check_fuse(v2.Compose(CROPPING), value)
        assert torch.equal(value, before)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_fuse_with_a_mask(gallery, dtype):
    mask = tv_tensors.Mask(gallery.masks[1].to(dtype) - 7)
    check_fuse(v2.Compose([v2.RandomResize(30, 50), *CROPPING]), (gallery.images[1], mask))


def test_fuse_with_a_mask_made_from_a_pil_image(gallery):
    """Such a mask has a channel."""
    pair = gallery.images[0], tv_tensors.Mask(gallery.images[0].convert("L"))
    check_fuse(presets.cityscapes(True, 32), pair)
    check_fuse(v2.Compose([RandomLinearScale((1, 1)), v2.RandomResizedCrop(30), *CROPPING]), pair)


def test_fuse_runs_anything_else_as_written(gallery):
    compose, image = v2.Compose([v2.Resize(20), v2.CenterCrop(16)]), gallery.images[0]
    boxes = tv_tensors.BoundingBoxes([[1, 2, 30, 20]], format="XYXY", canvas_size=(37, 53))
    for inputs in [
        [image.convert("RGBA")],
        [image.convert("P")],
        [torch.rand(3, 30, 40)],
        [torch.zeros(2, 3, 30, 40, dtype=torch.uint8)],
        [{"image": image, "label": 3}],
        [image, boxes, "name"],
        [image, image],
        [image, 3],
        [image, tv_tensors.Mask(torch.full((37, 53), 2**40))],
        [image, tv_tensors.Mask(torch.ones(2, 37, 53))],
    ]:
        assert_same(fuse(compose)(*inputs), compose(*inputs))


def test_fuse_sees_edits_pickles_and_stays_fused_in_our_datasets(gallery):
    compose = v2.Compose([v2.CenterCrop(9)])
    fused = fuse(compose)
    compose.transforms[0].size = (5, 4)
    assert fused(gallery.images[0]).size == pickle.loads(pickle.dumps(fused))(gallery.images[0]).size == (4, 5)
    assert fused_batch(ImageFiles(gallery.paths, transform=fused), ALL)[0][0].size == (4, 5)


def test_fuse_refuses_what_is_not_a_transform():
    with pytest.raises(TypeError, match=r"list.*Compose"):
        fuse([v2.CenterCrop(9)])


def test_results_of_fuse_own_their_memory(gallery):
    fused = fuse(v2.Compose([v2.RandomCrop(9), v2.PILToTensor()]))
    results = [fused(gallery.images[0]) for _ in range(4)]
    assert len({result.data_ptr() for result in results}) == 4
    assert {result.untyped_storage().nbytes() for result in results} == {3 * 9 * 9}


def simclr(size):
    steps = [v2.RandomResizedCrop(size), v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)]
    return v2.Compose([*steps, v2.RandomGrayscale(0.2), *CROPPING[1:]])


@pytest.mark.parametrize(
    "transform",
    [
        MultiView([simclr(16)] * 2 + [simclr(8)]),
        v2.Compose([v2.Resize(30), v2.RandomVerticalFlip(), MultiView([simclr(16)] * 2), torch.stack]),
        v2.Compose(
            [copy.copy, v2.ToImage(), v2.Pad(1), MultiView([v2.RandomCrop(9), MultiView([v2.RandomCrop(5)] * 2)])]
        ),
    ],
    ids=["alone", "between steps", "nested"],
)
@pytest.mark.parametrize("cache", [False, True])
def test_views_match_torchvision(gallery, transform, cache):
    dataset = ImageFiles(gallery.paths, transform=transform, cache=cache)
    expected = [replay(transform, gallery.images[index], index) for index in ALL]
    assert_same([views for views, _ in fused_batch(dataset, ALL)], expected, ROUNDING)
    assert_same(dataset[ALL[1]][0], expected[1], ROUNDING)
    ((batch, _),) = DataLoader(dataset, batch_sampler=[ALL])
    assert_same(batch, default_collate(expected), ROUNDING)


def test_steps_in_views_see_one_sample_at_a_time(gallery):
    seen = []
    views = MultiView([v2.Compose([lambda image: seen.append(image.width) or image, simclr(9)]), lambda _: seen[-1]])
    samples = ImageFiles(gallery.paths, transform=views).__getitems__([0, 1, 2])
    assert [width for (_, width), _ in samples] == [image.width for image in gallery.images]


def test_views_share_one_decode_and_no_draw(gallery):
    dataset = ImageFiles(gallery.paths, transform=MultiView([simclr(16)] * 4))
    with counting_decodes() as decodes:
        batch = fused_batch(dataset, [0, 1, 2])
    assert decodes.value == 3
    assert len({view.numpy().tobytes() for views, _ in batch for view in views}) == 12
    text = dataset.explain()
    assert "one decode for all views" in text and "4: RandomResizedCrop" in text and "as written" not in text


def test_batches_of_views_stay_intact_across_workers():
    data = np.random.default_rng(0).integers(0, 256, (12, 24, 24, 3), np.uint8)
    dataset = ImageArrays(data, range(12), MultiView([simclr(16), simclr(16), simclr(8)]))
    batches = [keyed(range(first, first + 3)) for first in range(0, 12, 3)] * 2
    loader = DataLoader(dataset, batch_sampler=batches, num_workers=2, multiprocessing_context="fork")
    assert_same(list(loader), [default_collate([dataset[index] for index in batch]) for batch in batches])


def test_views_of_an_image_with_its_mask(gallery):
    transform = MultiView([v2.Compose(CROPPING)] * 2)
    expected = [replay(transform, (gallery.images[index], gallery.masks[index]), index) for index in ALL]
    assert_same(fused_batch(ListFileSegmentation(gallery.pairs, transforms=transform), ALL), expected, ROUNDING)


def test_views_work_anywhere(gallery):
    views, image = MultiView([v2.CenterCrop(4), v2.Resize((3, 5))]), gallery.images[0]
    assert [view.size for view in views(image)] == [(4, 4), (5, 3)]
    check_fuse(views, image)
    with pytest.raises(ValueError, match="one for each view"):
        MultiView([])
