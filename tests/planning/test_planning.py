"""What is fused, what runs as written, and that a user can't tell the difference."""

import copy
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from fakes import picture
from replay import Gallery, assert_same, differences, fused_batch, keyed, replay, steps_called
from torch.utils.data import DataLoader, default_collate
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from torchdata_vision import ImageArrays, ImageFiles, ListFileSegmentation, presets
from torchdata_vision.pipeline import run

SIZES = [(37, 53), (64, 33), (24, 24), (45, 40)]
ALL = keyed(range(len(SIZES)))
ROUNDING = 1e-5
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
NORMALISED = [*FLOATS, v2.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))]


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    return Gallery(tmp_path_factory.mktemp("gallery"), SIZES)


def check(gallery, steps, as_written=(), **options):
    """Hold a pipeline to torchvision, in a batch and alone, and say which steps must run as written."""
    transform = v1.Compose(steps)
    dataset = ImageFiles(gallery.paths, transform=transform, **options)
    with steps_called() as called:
        batch = [image for image, _ in dataset.__getitems__(ALL)]
    assert set(called) == set(as_written), dataset.explain()
    assert_same(batch, [replay(transform, gallery.images[index], index) for index in ALL], ROUNDING)
    assert_same(dataset[ALL[1]][0], batch[1])
    return dataset


def states(dataset):
    """How explain() says that each step runs."""
    lines = [line for line in dataset.explain().splitlines() if line.startswith("  ") and "decode  " not in line]
    return [line.rsplit("  ", 1)[1] for line in lines]


@pytest.mark.parametrize(
    ("before", "kind", "dtype"),
    [
        ([], PIL.Image.Image, None),
        ([v2.Grayscale()], PIL.Image.Image, None),
        ([v2.PILToTensor()], torch.Tensor, torch.uint8),
        ([v2.ToImage()], tv_tensors.Image, torch.uint8),
    ],
)
def test_a_function_gets_the_usual_type_and_fusion_resumes(gallery, before, kind, dtype):
    seen = set()

    def invert(image):
        seen.add((type(image), getattr(image, "dtype", None)))
        return v2.functional.invert(image)

    steps = [v2.RandomResizedCrop(20), *before, invert, v2.RandomCrop(16, 2), v2.RandomHorizontalFlip(), *FLOATS]
    assert (
        states(check(gallery, steps))
        == ["fused"] * (1 + len(before)) + ["as written: it has no kernel"] + ["fused"] * 4
    )
    assert seen == {(kind, dtype)}


class Mirrored(v2.CenterCrop):
    def transform(self, value, params):
        return v2.functional.horizontal_flip(super().transform(value, params))


def hooked():
    step = v2.CenterCrop(9)
    step.register_forward_hook(lambda step, inputs, output: v2.functional.invert(output))
    return step


def resized(step, size):
    step.size = size
    return step


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (Mirrored(11), "CenterCrop itself is fused"),
        (hooked(), "hook"),
        (v1.Resize(15, InterpolationMode.BOX), "box interpolation has no kernel"),
        (v2.Pad([-2, 3]), "negative"),
        (v2.RandomRotation((30, 30), expand=True), "expand"),
        (v2.JPEG((50, 50)), "no kernel"),
        (resized(v1.RandomResizedCrop(9, (50, 60)), 12), "assign two"),
    ],
    ids=["subclass", "hook", "box", "negative", "expand", "jpeg", "edited"],
)
def test_what_the_kernels_do_not_reproduce_runs_as_written(gallery, step, reason):
    steps = [v2.Resize(30), step, v2.CenterCrop(8), *NORMALISED]
    dataset = ImageFiles(gallery.paths, transform=v2.Compose(steps))
    with steps_called() as called:
        batch = [image for image, _ in dataset.__getitems__(ALL)]
    assert called == [step] * len(ALL)
    assert_same(batch, list(map(dataset.transform, gallery.images)), ROUNDING)
    assert reason in states(dataset)[1] and states(dataset).count("fused") == len(steps) - 1


def test_steps_after_a_function_that_gives_floats_run_as_written(gallery):
    last = v2.Normalize([0.5], [0.5])
    dataset = check(gallery, [v2.RandomCrop(20), *FLOATS, torch.sqrt, last], [last])
    assert "not given an RGB or grey PIL image" in states(dataset)[-1]


def test_a_setting_that_no_rule_expects(gallery):
    by_pixel = v1.Normalize(torch.linspace(0, 1, 3 * 8 * 8).reshape(3, 8, 8), [1])
    dataset = check(gallery, [v1.RandomCrop(8), v1.ToTensor(), by_pixel], [by_pixel])
    assert "not understood" in states(dataset)[-1]


def test_floats_padded_with_a_value_that_is_no_level(gallery):
    padded = [*NORMALISED, v2.RandomCrop(40, 3, pad_if_needed=True, fill=0.123), v2.RandomVerticalFlip()]
    check(gallery, [*padded, v2.RandomCrop(38), v2.RandomErasing(1, value=2), v2.Normalize([1], [3])])
    second = v2.Pad(1)
    check(gallery, [*padded, second], [second])


def test_steps_after_erasing(gallery):
    crop = v2.CenterCrop(20)
    check(gallery, [v2.ToImage(), v2.RandomErasing(1, value=200), *NORMALISED[1:], v2.RandomErasing(1)])
    assert "move it earlier" in states(check(gallery, [*FLOATS, v2.RandomErasing(1), crop], [crop]))[-1]


def test_any_output_is_served_and_collated(gallery):
    def as_dict(image):
        return {"pixel_values": image, "shape": list(image.shape), "name": "x"}

    dataset = check(gallery, [v2.RandomResizedCrop(8), *NORMALISED, as_dict])
    ((batch, _),) = DataLoader(dataset, batch_sampler=[ALL])
    assert_same(batch, default_collate([dataset[index][0] for index in ALL]))
    check(gallery, [v2.Resize(12), np.array, lambda array: array[::-1].copy(), v1.ToTensor()])
    crops = v1.FiveCrop(5)
    check(gallery, [v1.Resize(12), crops, lambda images: torch.stack(list(map(v1.ToTensor(), images)))], [crops])


def test_a_function_may_give_each_sample_another_type(gallery):
    def vary(image):
        tensor = v2.functional.pil_to_tensor(image)
        return {37: image, 64: image.convert("L"), 24: tensor, 45: tensor}[image.height]

    check(gallery, [vary, v2.RandomCrop(20), v2.RandomVerticalFlip(), *FLOATS])


def test_a_function_may_reuse_its_memory_or_edit_its_input(gallery):
    scratch = torch.empty(3, 20, 20, dtype=torch.uint8)
    check(gallery, [v2.CenterCrop(20), v2.PILToTensor(), scratch.copy_, v2.RandomCrop(9), *FLOATS])
    data = np.full((1, 4, 4, 3), 9, np.uint8)
    for steps in [lambda image: image.paste(0, (0, 0, 4, 4))], [v2.PILToTensor(), torch.Tensor.zero_]:
        ImageArrays(data, transform=v2.Compose(steps))[0]
    assert (data == 9).all()


def test_a_batch_too_large_to_hold_between_steps(gallery, monkeypatch):
    monkeypatch.setattr(run, "_WAITING_BYTES", 7000)
    dataset = check(gallery, [copy.copy, v2.RandomResizedCrop(8), *NORMALISED])
    ((images, _),) = DataLoader(dataset, batch_sampler=[ALL])
    assert torch.equal(images, torch.stack([dataset[index][0] for index in ALL]))


def test_nested_sequences_of_both_apis(gallery):
    inner = torch.nn.Sequential(v1.RandomCrop(9), v2.Compose([v2.RandomHorizontalFlip()]))
    check(gallery, [v2.Compose([v1.Resize(12), v1.Compose([inner])]), v1.ToTensor(), v1.Normalize([0.5], [0.5])])


@pytest.mark.parametrize("cache", [False, True])
def test_edits_take_effect(gallery, cache):
    resize, crop, steps = v2.Resize(20), v1.RandomResizedCrop(8), [*NORMALISED]
    dataset = ImageFiles(gallery.paths, transform=v2.Compose([resize, crop, v2.Compose(steps)]), cache=cache)
    edits = [
        lambda: None,
        lambda: setattr(crop, "size", (12, 10)),
        lambda: setattr(resize, "size", [31]),
        lambda: setattr(resize, "interpolation", InterpolationMode.NEAREST),
        lambda: steps.pop(),
        lambda: dataset.transform.transforms.insert(0, v2.Pad(5)),
        lambda: setattr(dataset, "transform", v2.CenterCrop(3)),
        lambda: setattr(dataset, "transform", None),
    ]
    for edit in edits:
        edit()
        expected = [replay(dataset.transform, gallery.images[index], index) for index in ALL]
        assert_same([image for image, _ in fused_batch(dataset, ALL)], expected, ROUNDING)


def test_fuse_false_runs_the_transform_itself(gallery):
    transform = presets.resize_crop(False, 20, 16)
    dataset = ImageFiles(gallery.paths, transform=transform, fuse=False)
    with steps_called() as called:
        batch = [image for image, _ in dataset.__getitems__(ALL)]
    assert called == [transform, *transform.transforms] * len(ALL)
    assert_same(batch, list(map(transform, gallery.images)))
    assert states(dataset) == ["as written: fuse=False"]


def test_an_image_that_is_too_small_is_named(gallery):
    dataset = ImageFiles(gallery.paths, transform=v2.Compose([copy.copy, v2.RandomCrop(30)]))
    with pytest.raises(ValueError, match=r"2\.png.* 24 high and 24 wide.*pad_if_needed"):
        dataset.__getitems__(ALL)


def test_explain_marks_the_cached_steps_and_disturbs_no_generator(gallery):
    steps = [v2.Resize(30), v2.CenterCrop(24), v2.RandomCrop(20), v2.Resize(9), v2.JPEG((9, 90)), v2.ToImage()]
    dataset, state = ImageFiles(gallery.paths, transform=v2.Compose(steps), cache=True), torch.get_rng_state()
    assert states(dataset) == ["cached", "cached", "fused", "fused", "as written: it has no kernel", "fused"]
    assert torch.equal(torch.get_rng_state(), state) and "Nothing is fused" not in dataset.explain()


def test_explain_says_what_to_change_where_nothing_is_fused(gallery):
    def my_pipeline(image):
        return np.array(image)[:8, :8]

    text = ImageFiles(gallery.paths, transform=my_pipeline).explain()
    assert "my_pipeline" in text and "Nothing is fused" in text and "Fixed" in text


def test_explain_reports_a_step_that_fails_and_needs_no_sample(gallery):
    steps = [v2.Resize(8), v2.Normalize([0.5], [0.5]), v2.ToImage()]
    assert "TypeError" in states(ImageFiles(gallery.paths, transform=v2.Compose(steps)))[-1]
    empty = ImageArrays(np.zeros((0, 8, 8, 3), np.uint8), transform=v2.Compose([v2.Resize(8), abs, v2.ToImage()]))
    assert states(empty)[:2] == ["fused", "as written: it has no kernel"]


@pytest.mark.parametrize(
    "weights",
    [models.ResNet50_Weights.DEFAULT, models.EfficientNet_B0_Weights.DEFAULT, models.ViT_B_16_Weights.DEFAULT],
)
def test_the_transforms_of_pretrained_weights(gallery, weights):
    transform = weights.transforms()
    dataset = ImageFiles(gallery.paths[:2], transform=transform, cache=True)
    for _ in "cold", "warm":
        for (image, _), original in zip(fused_batch(dataset, [0, 1]), gallery.images):
            error = differences(image, transform(original)) * 255 * np.array(transform.std)[:, None, None]
            assert np.abs(error).mean() < 0.3 and (weights.name == "IMAGENET1K_V1" or np.abs(error).max() < 1.001)
    assert states(dataset) == ["cached"]


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomResize(20, 70), v2.RandomHorizontalFlip(), v2.RandomCrop(48, pad_if_needed=True, fill=255)],
        [
            v2.ScaleJitter((48, 48), (0.5, 2)),
            v2.RandomCrop((40, 56), pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": (124, 116, 104)}),
            v2.ColorJitter(0.3, 0.3, 0.3),
        ],
        [v2.Resize(30), v2.RandomResizedCrop(24, interpolation=InterpolationMode.NEAREST_EXACT)],
        presets.cityscapes(True, (32, 48)).transforms[:-4],
    ],
    ids=["RandomResize", "ScaleJitter", "RandomResizedCrop", "cityscapes"],
)
def test_segmentation_pipelines(gallery, steps):
    transform = v2.Compose([*steps, *NORMALISED, v2.ToPureTensor()])
    expected = [replay(transform, (gallery.images[index], gallery.masks[index]), index) for index in ALL]
    for cache in False, True, True:
        dataset = ListFileSegmentation(gallery.pairs, transforms=transform, cache=cache)
        assert_same(fused_batch(dataset, ALL), expected, ROUNDING)
    assert_same(next(iter(DataLoader(dataset, batch_sampler=[ALL]))), default_collate(expected), ROUNDING)


@pytest.mark.parametrize(
    "foreign",
    [
        v2.RandomRotation((20, 20)),
        v2.Pad(3, fill={tv_tensors.Mask: -100, "others": 0}),
        lambda image, mask: (image, tv_tensors.Mask(mask * 1000 - 5)),
        lambda image, mask: (image, tv_tensors.Mask(mask.to(torch.int16) - 300)),
    ],
    ids=["rotation", "negative fill", "wide ids", "int16"],
)
def test_fusion_resumes_with_a_mask(gallery, foreign):
    transform = v2.Compose([v2.Resize(30), foreign, v2.RandomCrop(40, pad_if_needed=True, fill=255), *FLOATS])
    with steps_called() as called:
        batch = ListFileSegmentation(gallery.pairs, transforms=transform).__getitems__(ALL)
    assert set(called) <= {foreign}
    expected = [replay(transform, (gallery.images[index], gallery.masks[index]), index) for index in ALL]
    assert_same(batch, expected, ROUNDING)


@pytest.mark.parametrize("mix", [v2.MixUp(num_classes=4), v2.CutMix(num_classes=4)], ids=["MixUp", "CutMix"])
def test_batches_can_be_mixed_in_the_loop_or_in_a_collate_function(gallery, mix):
    def mixed(images, labels):
        torch.manual_seed(0)
        return list(mix(images, labels))

    dataset = ImageFiles(gallery.paths, [2, 0, 3, 1], v2.Compose([v2.RandomResizedCrop(16), *NORMALISED]))
    expected = mixed(*default_collate([dataset[index] for index in ALL]))
    for options in {}, {"num_workers": 1, "multiprocessing_context": "fork"}:
        options["batch_sampler"] = [ALL] * 3
        assert_same([mixed(*batch) for batch in DataLoader(dataset, **options)], [expected] * 3)
        collating = DataLoader(dataset, collate_fn=lambda samples: mixed(*default_collate(samples)), **options)
        assert_same(list(collating), [expected] * 3)


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """Shrinkable by 2, 4 and 8 for a 16-pixel result; too small; grey; turned by EXIF; not a JPEG."""
    folder, rng, turned = tmp_path_factory.mktemp("photographs"), np.random.default_rng(0), PIL.Image.Exif()
    turned[0x0112] = 6
    names = [f"{number}.jpg" for number in range(6)] + ["6.png"]
    for name, size in zip(names, [(67, 91), (171, 130), (301, 403), (60, 75), (131, 150), (264, 328), (131, 150)]):
        image = picture(rng, *size).convert("L" if name == "4.jpg" else "RGB")
        image.save(folder / name, quality=95, **({"exif": turned} if name == "5.jpg" else {}))
    return [folder / name for name in names]


def test_draft_changes_only_large_jpegs_and_only_slightly(photographs):
    indices, transform = keyed(range(len(photographs))), v2.Compose([v2.Resize(16), v2.RandomCrop(14)])
    exact = ImageFiles(photographs, transform=transform)
    assert "draft=True would" in exact.explain()
    drafted = fused_batch(ImageFiles(photographs, transform=transform, draft=True), indices)
    errors = [np.abs(differences(ours[0], full[0])).mean() for ours, full in zip(drafted, fused_batch(exact, indices))]
    assert [error > 0 for error in errors] == [True, True, True, False, True, True, False] and max(errors) < 2


@pytest.mark.parametrize("step", [v2.Resize(16), v2.RandomResizedCrop(6), v2.Resize((9, 16))], ids=str)
def test_draft_gives_the_same_bytes_with_a_cache_that_others_share(photographs, step):
    indices = keyed(range(len(photographs)))
    for draft in True, False:
        expected = fused_batch(ImageFiles(photographs, transform=step, draft=draft), indices)
        for _ in "cold", "warm":
            assert_same(
                fused_batch(ImageFiles(photographs, transform=step, draft=draft, cache=True), indices), expected
            )


@pytest.mark.parametrize(
    "steps",
    [
        [v2.Resize(16, InterpolationMode.NEAREST)],
        [v2.CenterCrop(60), v2.Resize(8)],
        [copy.copy, v2.Resize(8)],
        [v2.ToImage(), v2.Resize(8, antialias=False)],
    ],
    ids=["nearest", "cropped", "foreign", "aliased"],
)
def test_draft_leaves_alone_what_needs_the_full_image(photographs, steps):
    exact, drafted = (ImageFiles(photographs, transform=v2.Compose(steps), draft=draft) for draft in (False, True))
    assert_same(fused_batch(drafted, [1, 2]), fused_batch(exact, [1, 2]))
    assert "draft=True would" not in exact.explain()


def test_a_pickled_dataset_is_still_fused(gallery):
    dataset = ImageFiles(gallery.paths, transform=presets.cifar(train=True))
    assert_same(fused_batch(pickle.loads(pickle.dumps(dataset)), ALL[:2]), fused_batch(dataset, ALL[:2]))


@pytest.mark.parametrize("fused", [True, False])
def test_target_transform_sees_the_state_of_its_own_sample(fused):
    seen = []

    def note_level(image):
        seen.append(image.getpixel((0, 0)))
        return image

    data = np.arange(4, dtype=np.uint8).reshape(4, 1, 1)
    dataset = ImageArrays(data, [0] * 4, v2.Compose([note_level, v2.ToImage()]), lambda _: seen[-1], fuse=fused)
    images, labels = next(iter(DataLoader(dataset, 4)))
    assert labels.tolist() == images.flatten().tolist() == [0, 1, 2, 3]
