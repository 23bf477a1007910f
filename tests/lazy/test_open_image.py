"""``open_image`` beside ``PIL.Image.open``."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
from caching import counting_decodes
from fakes import picture, png_chunk
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from serving import http_server
from torchvision.transforms import v2

from torchdata_vision import open_image
from torchdata_vision.lazy import recording


@pytest.fixture(autouse=True)
def no_picture_is_too_small_to_be_lazy(monkeypatch):
    monkeypatch.setattr(recording, "SMALL_PIXELS", 0)


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def make_files():
    rng = np.random.default_rng(0)
    noise, large = Image.fromarray(rng.integers(0, 256, (37, 53, 3), np.uint8)), picture(rng, 170, 181)
    exif = Image.Exif()
    exif[0x0112] = 6
    png = encoded(noise, "PNG")
    return {
        "jpeg": encoded(large, "JPEG"),
        "progressive": encoded(noise, "JPEG", progressive=True),
        "turned": encoded(large, "JPEG", exif=exif, icc_profile=bytes(9000)),
        "grey jpeg": encoded(large.convert("L"), "JPEG"),
        "cmyk": encoded(noise.convert("CMYK"), "JPEG"),
        "png": png,
        "late exif": png[:-12] + png_chunk(b"eXIf", exif.tobytes()[6:]) + png[-12:],
        "keyed": encoded(noise, "PNG", transparency=(1, 2, 3)),
        "grey png": encoded(noise.convert("L"), "PNG"),
        "palette": encoded(noise.quantize(200), "PNG"),
        "few colours": encoded(noise.quantize(4), "PNG", transparency=1),
        "alpha": encoded(noise.convert("RGBA"), "PNG"),
        "deep": encoded(Image.fromarray(rng.integers(0, 600, (20, 30), np.uint16)), "PNG"),
        "gif": encoded(noise, "GIF"),
    }


FILES = make_files()


def in_place(edit):
    return lambda image, rng: (edit(image), image)[1]


def box(image, rng, beyond=0):
    xs, ys = (sorted(rng.sample(range(-beyond, side + beyond + 1), 2)) for side in image.size)
    return xs[0], ys[0], xs[1], ys[1]


def colour(image, rng):
    return (9, 80, 200) if image.mode == "RGB" and rng.random() < 0.8 else rng.choice([None, 0, 77])


RECORDED = [
    lambda image, rng: image.crop(box(image, rng)),
    lambda image, rng: image.crop(box(image, rng, 9)),
    lambda image, rng: image.crop([side + 0.5 for side in box(image, rng)]),
    lambda image, rng: image.resize((rng.randint(1, 70), rng.randint(1, 70)), rng.choice([None, 0, 1, 2, 3])),
    lambda image, rng: image.transpose(rng.choice([0, 1, 3])),
    lambda image, rng: image.convert(rng.choice(["RGB", "L"])),
    lambda image, rng: image.rotate(rng.uniform(-90, 90), fillcolor=colour(image, rng)),
    lambda image, rng: image.rotate(rng.uniform(-90, 90), rng.choice([2, 3])),
    lambda image, rng: image.transform(image.size, 0, (1, rng.random(), 0, 0, 1, 0), 3, fillcolor=colour(image, rng)),
    lambda image, rng: image.filter(ImageFilter.GaussianBlur(rng.choice([0, 0.3, 1.7, 9, 40, (1, 2)]))),
    lambda image, rng: image.rotate(0, translate=(rng.randint(-5, 5), 3)),
    lambda image, rng: ImageOps.solarize(image, rng.randint(0, 256)),
    lambda image, rng: ImageOps.posterize(image, rng.randint(1, 8)),
    lambda image, rng: rng.choice([ImageOps.mirror, ImageOps.invert, copy.copy, Image.Image.copy])(image),
]
OTHERS = [
    lambda image, rng: image.resize((21, 17), rng.choice([4, 5, 99])),
    lambda image, rng: image.resize((9, 7), box=box(image, rng), reducing_gap=2),
    lambda image, rng: image.crop((5, 5, rng.choice([5, 2]), 9)),
    lambda image, rng: image.transpose(rng.choice([2, 4, 5, 6])),
    lambda image, rng: image.convert(rng.choice(["RGBA", "1", "P", "F"])),
    lambda image, rng: image.rotate(30, expand=True),
    lambda image, rng: image.filter(ImageFilter.SHARPEN),
    lambda image, rng: image.point(lambda level: level // 2),
    lambda image, rng: ImageOps.expand(image, 3),
    lambda image, rng: ImageOps.fit(image, (15, 19)),
    lambda image, rng: ImageOps.exif_transpose(image),
    lambda image, rng: ImageEnhance.Contrast(image).enhance(1.3),
    lambda image, rng: ImageChops.difference(image, ImageOps.flip(image)),
    lambda image, rng: Image.merge(image.mode, image.split()[::-1]),
    lambda image, rng: Image.fromarray(np.asarray(image)[::2]),
    lambda image, rng: pickle.loads(pickle.dumps(image)),
    lambda image, rng: copy.deepcopy(image),
    in_place(lambda image: ImageDraw.Draw(image).line((0, 0, 30, 20), "white")),
    in_place(lambda image: image.paste(7, (1, 1, 9, 9))),
    in_place(lambda image: image.putpixel((0, 0), 3)),
    in_place(lambda image: image.putalpha(100)),
    in_place(lambda image: image.putpalette(list(range(255, -1, -1)) * 3)),
    in_place(lambda image: image.thumbnail((20, 20))),
    in_place(lambda image: image.draft("L", (40, 40))),
    in_place(lambda image: image.load()),
    in_place(lambda image: np.array(image).fill(0)),
    in_place(lambda image: np.asarray(image).fill(0)),
    in_place(lambda image: image.info.update(note="mine")),
]


def outcome(opened, seed):
    """Every image along a random chain, looked at only at the end, so that edits show in any that they reach."""
    rng, images, errors = random.Random(seed), [opened], []
    for _ in range(rng.randint(1, 5)):
        call = rng.choice(RECORDED if rng.random() < 0.75 else OTHERS)
        try:
            images.append(call(rng.choice(images[-2:]), rng))
        except Exception as error:
            errors.append(type(error))
    return errors, [(each.mode, each.size, each.tobytes(), each.getpalette(), each.info) for each in images[::-1]]


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("name", sorted(FILES.keys() - {"late exif"}))  # Pillow's info then depends on when it loads.
def test_random_chains_of_calls_give_what_pillow_gives(name):
    for seed in range(60):
        seed = f"{name} {seed}"
        assert outcome(open_image(FILES[name]), seed) == outcome(Image.open(io.BytesIO(FILES[name])), seed), seed


@pytest.mark.parametrize("name", FILES)
def test_the_opened_file_has_pillows_attributes(name, tmp_path):
    (path := tmp_path / "picture").write_bytes(FILES[name])
    for attribute in "mode", "size", "info", "format", "filename", "n_frames", "has_transparency_data", "nonsense":
        with open_image(path) as ours, Image.open(path) as theirs:
            assert getattr(ours, attribute, "lacking") == getattr(theirs, attribute, "lacking")
            assert ours.getexif() == theirs.getexif()
            assert ours == theirs
    with path.open("rb") as file:
        file.read(3)
        ours = open_image(file).convert("RGB")
    path.unlink()
    assert Image.open(io.BytesIO(FILES[name])).convert("RGB") == ours


def test_a_url_is_read(tmp_path):
    (tmp_path / "picture.png").write_bytes(FILES["png"])
    with http_server(tmp_path) as server:
        image = open_image(f"{server.url}/picture.png")
        with pytest.raises(FileNotFoundError, match=r"missing\.png"):
            open_image(f"{server.url}/missing.png")
    assert image.tobytes() == Image.open(tmp_path / "picture.png").tobytes()


def test_nothing_is_decoded_until_pixels_are_needed():
    with counting_decodes() as decodes:
        with open_image(FILES["jpeg"]) as opened:
            image = opened.convert("RGB").crop((3, 4, 90, 80)).resize((20, 30)).rotate(9)
            assert (opened.format, image.size, image.getbands(), decodes.value) == ("JPEG", (20, 30), tuple("RGB"), 0)
        assert np.asarray(image).shape == (30, 20, 3)
        assert decodes.value == 1
        for _ in range(3):  # A picture that is wanted again is kept.
            assert np.asarray(image)[9, 9].tolist() == list(image.copy().getpixel((9, 9))) != [0, 0, 0]
    assert decodes.value == 2


def test_a_fill_that_is_chosen_by_type_applies():
    padded = v2.Pad(2, fill={Image.Image: 200, "others": 0})(open_image(FILES["png"]).convert("RGB"))
    assert padded.getpixel((0, 0)) == (200, 200, 200)


def test_errors_come_where_pillows_come(tmp_path):
    with pytest.raises(FileNotFoundError):
        open_image(tmp_path / "missing.jpg")
    (tmp_path / "text.jpg").write_text("no picture")
    with pytest.raises(Image.UnidentifiedImageError, match=r"text\.jpg"):
        open_image(tmp_path / "text.jpg")
    for name in "jpeg", "png":
        with pytest.raises(OSError, match="truncated"):
            open_image(FILES[name][:-900]).convert("RGB")
    with pytest.raises(TypeError, match="Pass a path, URL, bytes or binary file"):
        open_image(3)
