"""Data sets that read only the part of a JPEG that their steps need."""

import io
import subprocess
import sys

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import simplejpeg
import torch
from test_jpeg import KINDS, encode
from torchvision.transforms import v2

from torchdata_vision import ImageFiles
from torchdata_vision.decoding import jpeg

SIZE = 171, 229


@pytest.fixture
def no_library(monkeypatch):
    monkeypatch.delattr(simplejpeg, "decode_jpeg")


def write(folder, contents):
    paths = [folder / f"{number}.jpg" for number in range(len(contents))]
    for path, content in zip(paths, contents):
        path.write_bytes(content)
    return paths


def turned(orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return encode(*SIZE, KINDS[orientation % 4], orientation, exif=exif)


def check(paths, steps, mode="RGB", **options):
    steps = v2.Compose([*steps, v2.PILToTensor()])
    dataset = ImageFiles(paths, None, steps, image_mode=mode, **options)
    batch = dataset.__getitems__(list(range(len(paths))))
    for index, path in enumerate(paths):
        with PIL.Image.open(path) as image:
            expected = steps(PIL.ImageOps.exif_transpose(image).convert(mode))
        assert torch.equal(batch[index][0], expected)
        assert torch.equal(dataset[index][0], expected)
    return dataset


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("cached", [False, True])
def test_a_window_off_the_centre_follows_the_orientation(tmp_path, no_library, mode, cached):
    xmp = encode(*SIZE, xmp=b'<x tiff:Orientation="6"/>')
    paths = write(tmp_path, [*map(turned, range(1, 9)), xmp, encode(*SIZE)])
    steps = v2.Pad((0, 0, 50, 90)), v2.CenterCrop((61, 83))
    check(paths, steps, mode, cache=cached and tmp_path / "cache")


@pytest.mark.parametrize("side", [40, 20, 10])
def test_draft_gives_what_it_gives_with_the_library(tmp_path, monkeypatch, side):
    paths = write(tmp_path, [turned(orientation) for orientation in range(1, 9) if side > 10 or orientation % 4 != 2])
    steps = v2.Compose([v2.RandomResizedCrop(side // 2, (0.3, 0.35)), v2.PILToTensor()])

    def batch(**options):
        torch.manual_seed(0)
        return torch.stack([image for image, _ in ImageFiles(paths, None, steps, **options).__getitems__(range(6))])

    with monkeypatch.context() as patch:
        patch.setattr(jpeg, "read_header", lambda data: None)
        expected = batch(draft=True)
    monkeypatch.delattr(simplejpeg, "decode_jpeg")
    assert torch.equal(batch(draft=True), expected)
    assert not torch.equal(batch(), expected)


def test_the_first_of_several_pictures_is_read(tmp_path, no_library):
    first, second = (PIL.Image.open(io.BytesIO(encode(*SIZE, seed=seed))) for seed in (0, 1))
    first.save(tmp_path / "pair.jpg", "MPO", save_all=True, append_images=[second])
    check([tmp_path / "pair.jpg"], [v2.CenterCrop(99)])


def test_our_decoder_and_the_libraries_share_a_batch(tmp_path):
    declined_late = encode(*SIZE)[:-2] + b"\xff\xff\xd9"
    contents = [encode(*SIZE), encode(*SIZE, progressive=True), declined_late, encode(90, 90), encode(*SIZE, "grey")]
    paths = write(tmp_path, contents * 2)
    PIL.Image.open(paths[0]).copy().save(paths[0], "PNG")
    dataset = check(paths, [v2.CenterCrop(77)], threads=2)
    assert "50% by our JPEG decoder, 40% by libraries, 10% by our PNG decoder" in str(dataset.explain())


@pytest.mark.parametrize("padding", [b"", bytes(999)])
def test_a_cut_below_the_crop_is_an_error(tmp_path, padding):
    dataset = ImageFiles(write(tmp_path, [encode(*SIZE)[:-500] + padding]), None, v2.CenterCrop(20))
    with pytest.raises(OSError, match=r"0\.jpg is truncated"):
        dataset[0]


def test_verify_finds_the_damage_that_a_crop_misses(tmp_path):
    sound = encode(*SIZE)
    dataset = ImageFiles(write(tmp_path, [sound, sound[:-500] + b"\xff\xd9"]), None, v2.CenterCrop(20))
    assert np.array_equal(dataset[0][0], dataset[1][0])
    assert [fault.index for fault in dataset.verify()] == [1]


def test_neither_timm_nor_the_decoder_is_loaded_where_it_is_not_needed(tmp_path):
    script = """if True:
        import sys
        from torchdata_vision import ImageFiles
        from torchdata_vision.decoding.jpeg.lanes import decode
        list(ImageFiles(sys.argv[1:]))
        assert decode._loaded is None
        assert "torchdata_vision.planning.plan" in sys.modules and "timm" not in sys.modules
    """
    paths = write(tmp_path, [encode(32, 32), encode(*SIZE, progressive=True)])
    subprocess.run([sys.executable, "-c", script, *paths], check=True)
