"""Orientation, with the tag in each place where Pillow looks, held to ``exif_transpose`` on every path."""

import io
import zlib

import numpy as np
import pytest
from fakes import picture, png_chunk
from PIL import Image, ImageOps, features
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from torchdata_vision import ImageFiles, fuse_dataset, open_image

PHOTO = picture(np.random.default_rng(0), 161, 186)  # Large enough for our JPEG decoder.
WINDOW = v2.Compose([v2.CenterCrop((90, 70)), v2.PILToTensor()])
XMP_KEY = b"XML:com.adobe.xmp"


def exif(orientation):
    tags = Image.Exif()
    tags[0x0131] = "camera"
    if orientation:
        tags[0x0112] = orientation
    return tags.tobytes()


def xmp(orientation):
    return b'<rdf:Description tiff:Orientation="%d"/>' % orientation


def profile(orientation):
    return b"\nexif\n%8d\n%s\n" % (len(exif(orientation)), exif(orientation).hex().encode())


def saved(kind, **options):
    PHOTO.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def png(before=b"", after=b""):
    plain = saved("PNG", compress_level=1)
    return plain[:33] + before + plain[33:-12] + after + plain[-12:]


CHUNKS = {
    "eXIf": lambda turn: png_chunk(b"eXIf", exif(turn)[6:]),
    "tEXt exif": lambda turn: png_chunk(b"tEXt", b"exif\0" + exif(turn)),
    "tEXt profile": lambda turn: png_chunk(b"tEXt", b"Raw profile type exif\0" + profile(turn)),
    "zTXt profile": lambda turn: png_chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile(turn))),
    "tEXt XMP": lambda turn: png_chunk(b"tEXt", XMP_KEY + b"\0" + xmp(turn)),
    "iTXt XMP": lambda turn: png_chunk(b"iTXt", XMP_KEY + b"\0\1\0\0\0" + zlib.compress(xmp(turn))),
}
PLACES = {
    "JPEG EXIF": lambda turn: saved("JPEG", exif=exif(turn)),
    "JPEG XMP": lambda turn: saved("JPEG", xmp=xmp(turn)),
    "JPEG XMP element": lambda turn: saved("JPEG", xmp=b"<tiff:Orientation>%d</tiff:Orientation>" % turn),
    "JPEG XMP beside EXIF": lambda turn: saved("JPEG", exif=exif(None), xmp=xmp(turn)),
    "JPEG EXIF against XMP": lambda turn: saved("JPEG", exif=exif(turn), xmp=xmp(4)),
    "progressive JPEG": lambda turn: saved("JPEG", exif=exif(turn), progressive=True),
    "MPO": lambda turn: saved("MPO", exif=exif(turn), save_all=True, append_images=[PHOTO]),
    **{f"PNG {name} before": lambda turn, chunk=chunk: png(before=chunk(turn)) for name, chunk in CHUNKS.items()},
    **{f"PNG {name} after": lambda turn, chunk=chunk: png(after=chunk(turn)) for name, chunk in CHUNKS.items()},
    "PNG XMP after EXIF": lambda turn: png(CHUNKS["eXIf"](None), CHUNKS["iTXt XMP"](turn)),
    "PNG eXIf twice": lambda turn: png(CHUNKS["eXIf"](4), CHUNKS["eXIf"](turn)),
    "TIFF": lambda turn: saved("TIFF", exif=exif(turn)),
    "compressed TIFF": lambda turn: saved("TIFF", exif=exif(turn), compression="tiff_lzw"),
    "TIFF XMP": lambda turn: saved("TIFF", tiffinfo={700: xmp(turn)}),
    "WebP EXIF": lambda turn: saved("WEBP", exif=exif(turn), method=0),
    "WebP XMP": lambda turn: saved("WEBP", xmp=xmp(turn), method=0),
}
if "avif" in features.get_supported_modules():
    PLACES["AVIF"] = lambda turn: saved("AVIF", exif=exif(turn), speed=10)


@pytest.fixture(params=PLACES)
def paths(request, tmp_path):
    """A mirrored and a turned file."""
    for turn in 2, 6:
        (tmp_path / str(turn)).write_bytes(PLACES[request.param](turn))
    return [tmp_path / "2", tmp_path / "6"]


def upright(image):
    return WINDOW(ImageOps.exif_transpose(image).convert("RGB"))


def assert_upright(dataset, paths):
    references = [ImageOps.exif_transpose(Image.open(path)) for path in paths]
    assert [image.size for image in references] == [PHOTO.size, PHOTO.size[::-1]]
    ((images, _),) = DataLoader(dataset, len(paths))
    assert np.array_equal(images, [WINDOW(image) for image in references])


def test_our_data_sets_turn_it_once(paths):
    for route in {}, {"fuse": False}, {"cache": True}, {"cache": True}:
        fused = ImageFiles(paths, None, WINDOW, **route)
        assert_upright(fused, paths)
        for turned_by_us in True, False:
            assert_upright(ImageFiles(paths, None, upright, exif=turned_by_us, **route), paths)
    assert "as written" not in fused.explain()


class Opened(Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(open_image(self.paths[index])), 0


def in_place(image):
    ImageOps.exif_transpose(image, in_place=True)
    return WINDOW(image)


@pytest.mark.parametrize("steps", [upright, lambda image: upright(image.convert("RGB")), in_place])
def test_a_lazy_image_is_turned_by_the_users_own_call(paths, steps):
    dataset = Opened(paths, steps)
    for each in dataset, fuse_dataset(dataset), fuse_dataset(dataset, cache=True), fuse_dataset(dataset, cache=True):
        assert_upright(each, paths)
