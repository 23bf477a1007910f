"""Files and code that could give a wrong picture or label without a word."""

import errno
import io
import os
import pickle
import resource
import warnings

import numpy as np
import pytest
import torch
import torchvision
from fakes import fake_cityscapes, fake_photos
from PIL import Image
from processes import in_child
from replay import assert_same
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from torchdata_vision import CityscapesMultiScale, ImageArrays, ImageFiles, ImageFolder, ListFileSegmentation, fuse

FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.2] * 3)]


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    root = fake_cityscapes(tmp_path_factory.mktemp("streets"))
    pairs = zip(*(sorted(root.glob(f"{kind}/train/*/*")) for kind in ("leftImg8bit", "gtFine")))
    (root / "pairs.txt").write_text("".join(f"{image} {mask}\n" for image, mask in pairs))
    return root


def first_pair(dataset):
    return Image.open(dataset.paths[0]), Image.open(dataset.targets[0])


def test_transform_and_target_transform_mean_what_they_do_in_torchvision(streets):
    separate = {"transform": v2.Compose([v2.Resize(16), *FLOATS]), "target_transform": np.array}
    for dataset in (
        CityscapesMultiScale(streets, labels="raw", **separate),
        ListFileSegmentation(streets / "pairs.txt", **separate),
    ):
        image, mask = first_pair(dataset)
        assert_same(dataset[0], (separate["transform"](image), np.array(mask)), 1e-5)
    image, mask = CityscapesMultiScale(streets, transform=v2.PILToTensor())[0]
    assert image.shape == (3, 64, 128) and set(np.unique(mask)) <= {*range(19), 255}


def test_where_that_meaning_is_unclear_they_raise(streets):
    with pytest.raises(ValueError, match=r'CityscapesMultiScale gives train ids.*labels="raw"'):
        CityscapesMultiScale(streets, target_transform=np.array)
    with pytest.raises(ValueError, match=r"ListFileSegmentation got transforms=.*Pass one kind"):
        ListFileSegmentation(streets / "pairs.txt", transforms=v2.ToImage(), transform=v2.ToImage())


@pytest.mark.parametrize("cache", [False, True])
def test_raw_ids_can_be_padded_with_unlabelled(streets, cache):
    CityscapesMultiScale(streets, transforms=v2.Pad(2), labels="train", cache=cache)[0]  # Not an entry for raw ids.
    dataset = CityscapesMultiScale(streets, transforms=v2.Pad(2), labels="raw", cache=cache)
    assert np.array_equal(dataset[0][1], np.pad(first_pair(dataset)[1], 2))
    assert (dataset.classes[0], dataset.classes[7], dataset.num_classes) == ("unlabeled", "road", 34)


def test_raw_ids_come_from_the_raw_files(tmp_path):
    raw = next(fake_cityscapes(tmp_path).glob("gtFine/val/frankfurt/*000000_000019*"))
    Image.new("L", (128, 64), 3).save(str(raw).replace("labelIds", "labelTrainIds"))
    assert np.array_equal(CityscapesMultiScale(tmp_path, "val", labels="raw")[0][1], Image.open(raw))


class Preset:
    def __init__(self, *steps):
        self.transforms = v2.Compose(steps)

    def __call__(self, image, target):
        return self.transforms(image, target)


@pytest.mark.parametrize(
    "step",
    [
        v2.Pad(2),
        v2.RandomCrop(80, pad_if_needed=True),
        v2.RandomCrop(8, padding=2, fill={tv_tensors.Image: 9, "others": 0}),
        v2.RandomApply([v2.RandomRotation(10)]),
        Preset(v2.RandomZoomOut()),
    ],
)
def test_padding_that_would_make_road_is_refused(streets, step):
    with pytest.raises(ValueError, match=r'pads the mask with 0.*"road".*255'):
        CityscapesMultiScale(streets, transforms=step)
    with pytest.raises(ValueError, match="pads the mask with 0"):
        CityscapesMultiScale(streets).with_transform(step)
    assert CityscapesMultiScale(streets, "test", transforms=step)[0][1] == -1


def test_padding_that_makes_no_road_is_accepted(streets):
    steps = v2.RandomCrop(8), v2.Pad(1, padding_mode="edge"), v2.Pad(1, {tv_tensors.Mask: 255, "others": 0})
    assert (CityscapesMultiScale(streets, transforms=v2.Compose(steps))[0][1][0] == 255).all()


@pytest.mark.parametrize("keyword", ["transform", "target_transform"])
@pytest.mark.parametrize(
    "step", [torchvision.transforms.RandomHorizontalFlip(), v2.Compose([v2.RandomResizedCrop(9)]), v2.RandAugment()]
)
def test_a_random_move_of_only_the_image_or_the_mask_is_refused(streets, keyword, step):
    with pytest.raises(ValueError, match=r"Rand\w+ would move one and not the other.*transforms="):
        ListFileSegmentation(streets / "pairs.txt", **{keyword: step})


@pytest.mark.parametrize("base", [ImageFolder, ImageFiles])
def test_no_sample_is_replaced_where_a_subclass_keeps_its_own_records(tmp_path, base):
    class Captioned(base):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], index

    root = fake_photos(tmp_path)
    dataset = Captioned(root if base is ImageFolder else sorted(root.glob("*/*.jpg")), on_error="replace")
    assert dataset[2][1] == 2
    dataset.captions = ["a bird"] * len(dataset)
    with pytest.raises(ValueError, match=r"Captioned\.captions would not follow.*verify"):
        dataset[2]


@pytest.mark.parametrize(
    "steps",
    [
        [v2.Resize(20), *FLOATS],
        [v2.RandomHorizontalFlip(1), v2.Pad(3, {tv_tensors.Mask: 255, "others": 0}), *FLOATS],
        [v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, True)],
        [v2.RandomInvert(1), v2.PILToTensor()],
    ],
)
def test_a_v2_pipeline_inside_an_object_treats_the_mask_as_one(streets, steps):
    dataset = ListFileSegmentation(streets / "pairs.txt", transforms=Preset(*steps))
    image, mask = first_pair(dataset)
    expected = Preset(*steps)(image, tv_tensors.Mask(mask))
    assert_same(dataset[0], expected, 1e-5)
    ((_, masks),) = DataLoader(dataset.subset([0]), num_workers=1)
    assert torch.equal(masks[0], expected[1])


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("again", [Image.Image.copy, lambda mask: Image.fromarray(np.array(mask))])
def test_a_flipped_copy_of_the_mask_or_a_rebuilt_one_is_a_mask_too(streets, fused, again):
    steps = Preset(v2.Resize(20), *FLOATS)

    def paired(image, mask):
        return steps(image, again(mask).transpose(Image.Transpose.FLIP_TOP_BOTTOM))

    dataset = ListFileSegmentation(streets / "pairs.txt", transforms=paired, fuse=fused)
    image, mask = first_pair(dataset)
    assert_same(dataset[0], steps(image, tv_tensors.Mask(np.flipud(mask)[None].copy())), 1e-5)


def rebuilt(mask):
    return Image.fromarray(np.array(mask))


SHRINK = v2.Resize(20)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    "paired",
    [
        lambda image, mask: SHRINK.forward(image, mask),
        lambda image, mask: fuse(SHRINK)(image.resize((300, 300)), mask.resize((300, 300), 0).point(lambda id: id)),
        lambda image, mask: SHRINK(v2.functional.to_image(image), rebuilt(mask)),
        lambda image, mask: SHRINK(v2.functional.to_image(image), mask.rotate(10)),
        lambda image, mask: SHRINK(image.convert("L"), rebuilt(mask)),
        lambda image, mask: SHRINK({"mask": rebuilt(mask), "views": [image.convert("RGBA"), image]}),
    ],
)
def test_no_way_to_a_v2_step_blends_the_ids(tmp_path, paired, fused):
    ids = np.random.default_rng(0).choice(np.uint8([0, 90, 200]), (40, 50))
    Image.fromarray(ids).save(tmp_path / "mask.png")
    Image.new("RGB", (50, 40)).save(tmp_path / "image.png")
    (tmp_path / "pairs.txt").write_text("image.png mask.png")
    dataset = ListFileSegmentation(tmp_path / "pairs.txt", transforms=lambda *pair: paired(*pair), fuse=fused)
    sample = dataset[0]
    assert set(np.unique(sample["mask"] if isinstance(sample, dict) else sample[1])) == {0, 90, 200}


def test_code_that_counts_on_a_pil_mask_keeps_it(streets):
    def paired(image, mask):
        image, mask = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize(20, InterpolationMode.NEAREST)])(image, mask)
        assert type(pickle.loads(pickle.dumps(mask))) is Image.Image
        return v2.PILToTensor()(image), v2.PILToTensor()(mask), np.array(mask)

    dataset = ListFileSegmentation(streets / "pairs.txt", transforms=paired)
    assert_same(dataset[0], paired(*first_pair(dataset)))


@pytest.mark.parametrize("options", [{}, {"on_error": "replace"}, {"loader": lambda path: Image.open(path)}])
def test_running_out_of_descriptors_blames_no_image(tmp_path, options):
    def load():
        dataset = ImageFolder(fake_photos(tmp_path), **options)
        dataset[0]
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        for read in lambda: dataset[1], dataset.verify:
            with pytest.raises(OSError, match="ulimit -n") as caught, warnings.catch_warnings(action="error"):
                read()
            assert caught.value.errno == errno.EMFILE and "Replace it" not in str(caught.value)

    in_child(load)


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.ENOMEM, errno.ETIMEDOUT])
def test_no_sample_is_replaced_for_a_fault_of_the_machine(tmp_path, code):
    def loader(path):
        if path.endswith("auk/0.jpg"):
            raise OSError(code, os.strerror(code))
        return Image.open(path)

    with pytest.raises(OSError, match=r"auk/0\.jpg\. The file itself may be sound"):
        ImageFolder(fake_photos(tmp_path), loader=loader, on_error="replace")[0]


@pytest.mark.parametrize(
    ("kind", "options"),
    [("JPEG", {}), ("WEBP", {}), ("WEBP", {"icc_profile": bytes(200)}), ("TIFF", {"compression": "jpeg"})],
)
def test_a_mask_in_a_lossy_format_needs_a_label_map(tmp_path, kind, options):
    Image.new("RGB", (16, 16)).save(tmp_path / "a.png")
    ids = np.tri(16, dtype=np.uint8)
    Image.fromarray(ids * 255).save(tmp_path / "b.png", kind, **options)
    (tmp_path / "pairs.txt").write_text("a.png b.png\n")
    with pytest.raises(ValueError, match=r"b\.png is a mask in a lossy format.*PNG.*label_map"):
        ListFileSegmentation(tmp_path / "pairs.txt")[0]
    if kind == "JPEG":  # WebP has no grey, and tints it.
        assert np.array_equal(ListFileSegmentation(tmp_path / "pairs.txt", label_map=[0] * 128 + [1] * 128)[0][1], ids)


@pytest.mark.parametrize("padding", [b"\0", b" "])
@pytest.mark.parametrize("seed", range(3))
def test_a_whole_jpeg_with_padding_in_place_of_its_end_marker(tmp_path, padding, seed):
    image = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (48, 64, 3), np.uint8))
    image.save(whole := io.BytesIO(), "JPEG")
    (tmp_path / "a.jpg").write_bytes(whole.getvalue()[:-2] + padding * 512)
    assert np.array_equal(ImageFiles([tmp_path / "a.jpg"])[0][0], Image.open(whole))
    (tmp_path / "a.jpg").write_bytes(whole.getvalue()[:-40] + padding * 512)
    assert "truncated" in ImageFiles([tmp_path / "a.jpg"]).verify()[0].reason


@pytest.mark.parametrize("brightest", [255, 4095])
def test_sixteen_bits_that_would_be_black_are_refused(tmp_path, brightest):
    Image.fromarray(np.full((4, 4), brightest, np.uint16)).save(tmp_path / "scan.png")
    with pytest.raises(ValueError, match=rf"scan\.png is 16-bit.* is {brightest}.*nearly black"):
        ImageFiles([tmp_path / "scan.png"])[0]


def test_signed_sixteen_bits_are_called_that(tmp_path):
    Image.fromarray(np.array([[-1000, 900]], np.int16).view(np.uint16)).save(tmp_path / "ct.tif", tiffinfo={339: 2})
    assert "signed 16-bit values from -1000 to 900" in ImageFiles([tmp_path / "ct.tif"]).verify()[0].reason


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize(("mode", "transparency"), [("P", bytes(range(99))), ("P", 5), ("L", 3), ("RGB", (1, 2, 3))])
def test_transparency_is_what_converting_leaves(tmp_path, mode, transparency, cache):
    (tmp_path / "a").mkdir()
    Image.radial_gradient("L").convert("RGB").convert(mode).save(tmp_path / "a/0.png", transparency=transparency)
    ours, theirs = ImageFolder(tmp_path, cache=cache)[0][0], torchvision.datasets.ImageFolder(tmp_path)[0][0]
    assert ours.info == theirs.info and np.array_equal(ours.convert("RGBA"), theirs.convert("RGBA"))


def test_a_file_is_never_mapped_so_rewriting_it_cannot_kill_the_reader(tmp_path):
    Image.new("L", (1500, 1500), 9).save(path := tmp_path / "large.bmp")

    def empty_the_file(image):
        path.write_bytes(b"")
        return np.array(image)

    assert in_child(lambda: ImageFiles([path], transform=empty_the_file, image_mode="L")[0][0].min()) == 9


def test_soft_labels_are_never_cut_to_booleans():
    dataset = ImageArrays(np.zeros((2, 4, 4), np.uint8), [True, False])
    with pytest.raises(ValueError, match="astype"):
        dataset.targets[1] = 0.25
    dataset.targets[0] = False
    assert dataset[0][1] is False


def test_soft_labels_are_never_cut_to_whole_numbers():
    dataset = ImageArrays(np.zeros((2, 4, 4), np.uint8), [[0, 1], [1, 0]])
    for other in dataset, dataset.subset([1, 0]), pickle.loads(pickle.dumps(dataset)):
        with pytest.raises(ValueError, match="astype"):
            other.targets[0] = [0.1, 0.9]
    dataset.targets[1] = [1.0, 1.0]
    dataset.targets = dataset.targets.astype("float32")
    dataset.targets[0] = [0.25, 0.75]
    assert [label.tolist() for _, label in dataset] == [[0.25, 0.75], [1, 1]]
