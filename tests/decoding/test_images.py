"""Image files in the forms that people have them. Pillow says what each one means."""

import struct

import imagecodecs
import numpy as np
import pytest
import simplejpeg
from fakes import picture, png_chunk
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import ImageFiles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PHOTO = picture(np.random.default_rng(0), 21, 34)
DEEP = np.linspace(0, 65535, 21 * 34).astype(np.uint16).reshape(21, 34)
MIRROR = v2.Compose([v2.RandomHorizontalFlip(1), v2.PILToTensor()])


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def meaning(path, mode="RGB", exif=True):
    with Image.open(path) as image:
        image = ImageOps.exif_transpose(image) if exif else image
        image.info.pop("transparency", None)
        return np.asarray(image.convert(mode))


def assert_read_as(path, expected, **options):
    """By every route, and by the cached ones both cold and warm."""
    for route in {}, {"fuse": False}, {"cache": True}, {"cache": True}, {"cache": True, "fuse": False}:
        dataset = ImageFiles([path], **options, **route)
        np.testing.assert_array_equal(dataset[0][0], expected, strict=True)
        ((images, _),) = DataLoader(dataset.with_transform(MIRROR))
        np.testing.assert_array_equal(images[0].permute(1, 2, 0), np.atleast_3d(expected)[:, ::-1])


FORMS = {
    "baseline": ("JPEG", "RGB", {}),
    "4:4:4": ("JPEG", "RGB", {"subsampling": 0}),
    "4:2:2 with restarts": ("JPEG", "RGB", {"subsampling": 1, "restart_marker_blocks": 1}),
    "progressive": ("JPEG", "RGB", {"progressive": True}),
    "stored as RGB": ("JPEG", "RGB", {"keep_rgb": True}),
    "grey": ("JPEG", "L", {}),
    "CMYK": ("JPEG", "CMYK", {}),
    "subsampled CMYK": ("JPEG", "CMYK", {"subsampling": 2}),
    "stereo": ("MPO", "RGB", {"save_all": True, "append_images": [ImageOps.invert(PHOTO)]}),
    "plain": ("PNG", "RGB", {}),
    "grey plain": ("PNG", "L", {}),
    "1-bit": ("PNG", "1", {}),
    "alpha": ("PNG", "RGBA", {}),
    "grey alpha": ("PNG", "LA", {}),
    "palette alpha": ("PNG", "P", {"transparency": bytes(range(200))}),
    "colour key": ("PNG", "RGB", {"transparency": PHOTO.getpixel((0, 0))}),
    "animated": ("PNG", "RGB", {"save_all": True, "append_images": [ImageOps.invert(PHOTO)]}),
    "GIF": ("GIF", "P", {"transparency": 3, "save_all": True, "append_images": [ImageOps.invert(PHOTO)]}),
    "BMP": ("BMP", "RGB", {}),
    "PPM": ("PPM", "RGB", {}),
    "TIFF": ("TIFF", "CMYK", {"compression": "tiff_lzw"}),
    "WebP": ("WEBP", "RGBA", {}),
}


@pytest.mark.parametrize(("kind", "stored", "options"), FORMS.values(), ids=FORMS)
def test_content_decides_whatever_the_name(tmp_path, kind, stored, options):
    image, path = PHOTO.convert(stored), tmp_path / ("a.png" if kind == "JPEG" else "a.JPEG")
    if stored.endswith("A"):
        image.putalpha(PHOTO.getchannel("G"))
    image.save(path, kind, **options)
    for mode in "RGB", "L":
        assert_read_as(path, meaning(path, mode), image_mode=mode)


def test_the_fast_library_takes_the_common_jpegs(tmp_path, monkeypatch):
    decoded, real = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *a, **k: decoded.append(real(*a, **k)) or decoded[-1])
    PHOTO.save(tmp_path / "a.jpg")
    assert np.array_equal(ImageFiles([tmp_path / "a.jpg"])[0][0], decoded.pop())


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation(tmp_path, suffix, orientation):
    PHOTO.save(path := tmp_path / f"a.{suffix}", exif=tagged(orientation))
    expected = meaning(path)
    assert expected.shape[:2] == ((34, 21) if orientation > 4 else (21, 34))
    assert np.array_equal(ImageFiles([path])[0][0], expected)
    if orientation == 6:
        assert_read_as(path, expected)
        assert_read_as(path, meaning(path, exif=False), exif=False)


def test_metadata_that_is_odd_or_damaged_is_no_obstacle(tmp_path):
    PHOTO.save(plain := tmp_path / "plain.jpg")
    PHOTO.save(tmp_path / "zero.jpg", exif=tagged(0))
    PHOTO.save(tmp_path / "nine.jpg", exif=tagged(9))
    PHOTO.save(tmp_path / "damaged.jpg", exif=b"Exif\0\0nonsense")
    (tmp_path / "video behind.jpg").write_bytes(plain.read_bytes() + bytes(2 << 20))
    (tmp_path / "stray bytes.jpg").write_bytes(plain.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
    for path in tmp_path.glob("*.jpg"):
        assert np.array_equal(ImageFiles([path])[0][0], meaning(plain)), path


def test_png_chunks_that_a_decoder_might_heed_or_miss(tmp_path):
    PHOTO.save(path := tmp_path / "a.png")
    content = path.read_bytes()
    head, pixels, end = content[:33], content[33:-12], content[-12:]
    path.write_bytes(
        head + png_chunk(b"gAMA", struct.pack(">I", 250_000)) + png_chunk(b"sBIT", b"\5\5\5") + pixels + end
    )
    assert_read_as(path, np.asarray(PHOTO))
    path.write_bytes(head + pixels + png_chunk(b"eXIf", tagged(3).tobytes()[6:]) + end)
    assert_read_as(path, np.asarray(PHOTO)[::-1, ::-1])


@pytest.mark.parametrize(("suffix", "dtype"), [("png", "<u2"), ("tif", "<u2"), ("tif", ">u2"), ("pgm", "<u2")])
def test_16_bit_grey_is_scaled_not_clipped(tmp_path, suffix, dtype):
    Image.fromarray(DEEP.astype(dtype)).save(path := tmp_path / f"a.{suffix}")
    levels = np.rint(DEEP / 257).astype(np.uint8)
    assert_read_as(path, np.dstack([levels] * 3))
    assert_read_as(path, levels, image_mode="L")


def test_16_bit_colour(tmp_path):
    (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([DEEP, DEEP // 2, ~DEEP])))
    assert_read_as(path, meaning(path))


@pytest.mark.parametrize("values", [DEEP.astype(np.int32), (DEEP / 65535).astype(np.float32)], ids=["int", "float"])
def test_32_bit_values_of_unknown_range_are_refused(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"a.tif holds 32-bit values.*8 or 16 bits"):
        ImageFiles([tmp_path / "a.tif"])[0]


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 1)])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_the_smallest_images(tmp_path, suffix, size):
    PHOTO.resize(size).save(path := tmp_path / f"a.{suffix}", exif=tagged(8))
    assert_read_as(path, meaning(path))


def test_one_batch_holds_files_of_every_kind(tmp_path):
    paths = [tmp_path / f"ü {number}, #1" for number in range(len(FORMS))]
    for path, (kind, stored, options) in zip(paths, FORMS.values()):
        PHOTO.convert(stored).save(path, kind, **options)
    ((images, _),) = DataLoader(ImageFiles(paths, transform=MIRROR), len(paths), num_workers=1)
    assert np.array_equal(images.permute(0, 2, 3, 1).flip(2), [meaning(path) for path in paths])


@pytest.mark.parametrize("orientation", [1, 6])
def test_draft_shrinks_large_jpegs_with_a_small_error(tmp_path, orientation):
    picture(np.random.default_rng(0), 320, 480).save(path := tmp_path / "a.jpg", exif=tagged(orientation))
    recipe = v2.Compose([v2.Resize(32), v2.PILToTensor()])
    exact, draft = (ImageFiles([path], transform=recipe, draft=each, cache=True) for each in (False, True))
    assert "shrinks about 100%" in draft.explain()
    assert 0 < (exact[0][0].float() - draft[0][0]).abs().mean() < 2


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_inks_that_are_stored_as_ycck(tmp_path, mode):
    inks = np.dstack([PHOTO, PHOTO.getchannel("G")])
    (path := tmp_path / "print.jpg").write_bytes(simplejpeg.encode_jpeg(inks, colorspace="CMYK"))
    assert_read_as(path, meaning(path, mode), image_mode=mode)
