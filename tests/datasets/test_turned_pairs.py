"""A photograph with an EXIF orientation, and its mask. The picture is painted from the ids, so a mismatch shows."""

import re
from unittest import mock

import numpy as np
import pytest
from caching import settle
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import CityscapesMultiScale, ListFileSegmentation, load_config
from torchdata_vision.decoding.masks import MaskFile

OBLONG = np.random.default_rng(0).integers(0, 19, (20, 30), np.uint8)
SQUARE = OBLONG[:, :20]
STEPS = v2.Compose([v2.CenterCrop((13, 16)), v2.PILToTensor()])


def save(ids, path, orientation=1):
    image = Image.fromarray(ids)
    if orientation > 1:
        image.getexif()[0x0112] = orientation
    image.save(path, exif=image.getexif())


def turned(ids, orientation):
    image = Image.fromarray(ids)
    image.getexif()[0x0112] = orientation
    return np.array(ImageOps.exif_transpose(image))


@pytest.fixture
def pair(tmp_path):
    """Save an image and a mask, each as (ids, orientation) or (ids, orientation, suffix), and return their list."""

    def write(image, mask):
        names = [f"{name}.{(*given, 'png')[2]}" for name, given in (("image", image), ("mask", mask))]
        for name, (ids, orientation, *_) in zip(names, (image, mask)):
            save(ids, tmp_path / name, orientation)
        (listing := tmp_path / "pairs.txt").write_text(" ".join(names) + "\n")
        settle(listing)
        return listing

    return write


def routes(listing, **options):
    """Fused, as written and handed to a function; then through a cache, cold and warm."""
    cached = {"cache": listing.parent / "cache"}
    for route in {}, {"fuse": False}, {"transforms": lambda *both: tuple(map(STEPS, both))}, cached, cached:
        yield ListFileSegmentation(listing, image_mode="L", **{"transforms": STEPS, **options, **route})


def assert_served(listing, ids, **options):
    expected = STEPS(Image.fromarray(ids))[0]
    for dataset in routes(listing, **options):
        (sample,) = DataLoader(dataset)
        assert all(np.array_equal(field.squeeze(), expected) for field in sample)
        assert dataset.verify() == []


def assert_refused(listing, message, **options):
    errors = set()
    for dataset in routes(listing, **options):
        with pytest.raises(ValueError, match=message) as caught:
            list(DataLoader(dataset))
        errors.add(str(caught.value))
    assert len(errors) == 1 and re.search(message, dataset.verify()[0].reason)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_after_a_quarter_turn_the_sizes_tell(pair, orientation, suffix):
    upright = turned(OBLONG, orientation)
    for drawn in OBLONG, upright:
        assert_served(pair((OBLONG, orientation, suffix), (drawn, 1)), upright)
        assert_served(pair((drawn, 1), (OBLONG, orientation, suffix)), drawn)


@pytest.mark.parametrize(("ids", "orientation"), [(OBLONG, 2), (OBLONG, 3), (OBLONG, 4), (SQUARE, 6), (SQUARE, 7)])
def test_otherwise_exif_must_settle_it(pair, ids, orientation):
    upright = turned(ids, orientation)
    listing = pair((ids, orientation), (upright, 1))
    assert_served(listing, upright, exif=True)  # Its entries are in the cache that the default reads.
    assert_refused(listing, r"mask\.png may lie either way: its image .*image\.png.*exif=True.*exif=False")
    assert_served(pair((ids, orientation), (ids, 1)), ids, exif=False)
    assert_refused(pair((ids, 1), (ids, orientation)), r"may lie either way: unlike its image")


def test_files_that_both_have_a_tag_are_each_turned_by_their_own(pair):
    assert_served(pair((OBLONG, 3), (OBLONG, 3)), turned(OBLONG, 3))
    assert_served(pair((OBLONG, 6), (turned(OBLONG, 3), 8)), turned(OBLONG, 6))


def test_a_size_that_contradicts_exif_is_refused(pair):
    assert_refused(pair((OBLONG, 6), (OBLONG, 1)), r"is 30×20, but its image .* is 20×30.*exif=False", exif=True)
    assert_refused(pair((OBLONG, 6), (turned(OBLONG, 6), 1)), r"is 20×30, but its image .* is 30×20", exif=False)


def test_a_mask_drawn_on_a_tiffs_stored_pixels_turns_with_it(pair):
    listing = pair((OBLONG, 3, "tif"), (OBLONG, 1))
    assert_refused(listing, "may lie either way")
    assert_served(listing, turned(OBLONG, 3), exif=False)


def test_one_mask_has_an_entry_for_each_way_that_it_is_turned(tmp_path):
    save(OBLONG, tmp_path / "mask.png")
    for orientation in 1, 6, 8:
        save(OBLONG, tmp_path / f"{orientation}.png", orientation)
    (listing := tmp_path / "pairs.txt").write_text("1.png mask.png\n6.png mask.png\n8.png mask.png\n")
    settle(listing)
    dataset = ListFileSegmentation(listing, cache=tmp_path / "cache")

    def decodes_in_a_right_batch():
        with mock.patch.object(MaskFile, "_write_png", autospec=True, side_effect=MaskFile._write_png) as decode:
            masks = [mask for _, mask in dataset.__getitems__(range(3))]
        assert all(np.array_equal(mask, turned(OBLONG, way)) for mask, way in zip(masks, (1, 6, 8)))
        return decode.call_count

    assert [decodes_in_a_right_batch() for _ in range(2)] == [3, 0]
    for pack in tmp_path.glob("cache/*/*.pack"):
        pack.write_bytes(bytes(pack.stat().st_size))
    assert [decodes_in_a_right_batch() for _ in range(2)] == [3, 0]


def test_configs_and_cityscapes_ask_for_exif_and_take_it(pair, tmp_path):
    listing = pair((OBLONG, 3), (OBLONG, 1))
    config = load_config("segmentation-list", root=tmp_path)
    for make in (
        lambda **options: config.dataset("val", list_file=listing, transform=None, **options),
        lambda **options: CityscapesMultiScale(tmp_path, list_file=listing, transforms=None, **options),
    ):
        with pytest.raises(ValueError, match="may lie either way"):
            make()[0]
        for exif in True, False:
            image, mask = make(exif=exif)[0]
            assert np.array_equal(image.getchannel(0), turned(OBLONG, 3) if exif else OBLONG)
            assert np.array_equal(mask, OBLONG)
