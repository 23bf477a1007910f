"""Random programs on images and tensors give the same under `fuse_dataset` and the switch as on stock libraries.

A program keeps a pool of values, and calls random functions on random members, so edits in place meet views and copies.
Set PROGRAMS to a range of seeds, such as ``1000:9000``, for a longer search.
"""

import io
import os
import random
import re
import struct
import zlib

import numpy as np
import pytest
import torch
from caching import settle
from calling import Calling
from fakes import picture, png_chunk
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps, PngImagePlugin
from torch.utils.data import DataLoader
from torchvision import io as tv_io
from torchvision import transforms, tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms import functional as f1
from torchvision.transforms.v2 import functional as f2

import torchdata_vision
from torchdata_vision import fuse_dataset

SEEDS = range(*map(int, os.environ.get("PROGRAMS", "0:120").split(":")))
BATCH = 4
ORIENTATION = 0x0112
FILTERS = [Image.BILINEAR, Image.BICUBIC, Image.LANCZOS]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def exif(orientation):
    tags = Image.Exif()
    tags[ORIENTATION], tags[0x010F] = orientation, "maker"
    return tags


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("programs"), np.random.default_rng(0)

    def save(name, mode="RGB", late=b"", **options):
        image = picture(rng, *rng.integers(222, 262, 2).tolist()).convert(mode)
        image.save(file := io.BytesIO(), "PNG" if name.endswith("png") else "JPEG", **options)
        data = file.getvalue()
        (folder / name).write_bytes(data[:-12] + late + data[-12:])

    text = PngImagePlugin.PngInfo()
    text.add_text("early", "text")
    save("colour.jpg", dpi=(72, 72))
    save("full.jpg", subsampling=0)
    save("progressive.jpg", progressive=True)
    save("grey.jpg", "L")
    for orientation in range(1, 9):
        save(f"turned{orientation}.jpg", "L" if orientation == 7 else "RGB", exif=exif(orientation))
    picture(rng, 90, 120).save(folder / "small.jpg")
    save("colour.png", pnginfo=text)
    save("grey.png", "L")
    save("palette.png", "P")
    save("clear_palette.png", "P", transparency=40)
    save("clear_colour.png", transparency=(1, 2, 3))
    save("clear_grey.png", "L", transparency=7)
    save("turned.png", exif=exif(6))
    save("late_text.png", late=png_chunk(b"tEXt", b"late\0text"))
    save("late_exif.png", late=png_chunk(b"eXIf", exif(8).tobytes()[6:]))
    for name, depth, kind, row in ("deep.png", 16, 2, 224 * 6), ("shallow.png", 4, 0, 112):
        rows = np.pad(rng.integers(256, size=(230, row), dtype=np.uint8), ((0, 0), (1, 0)))
        header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 224, 230, depth, kind, 0, 0, 0))
        pixels = png_chunk(b"IDAT", zlib.compress(rows.tobytes()))
        (folder / name).write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + png_chunk(b"IEND", b""))
    settle(folder / name)
    return {path.name: str(path) for path in sorted(folder.iterdir())}


class Draws(random.Random):
    """The arguments of a program's calls. ``pool`` has its values so far."""

    def pick(self, *choices):
        return self.choice(choices)

    def other(self):
        return self.choice(self.pool)

    def side(self):
        return self.pick(self.randint(1, 12), *(self.randint(13, 130) for _ in range(5)), self.randint(200, 300))

    def size(self):
        return self.side(), self.side()

    def span(self, length, whole=True):
        if self.random() < 0.25:
            return 0, length
        begin, end = sorted(self.sample(range(length + 1), 2))
        return (begin, end) if whole else (begin + self.random() / 2, end - self.random() / 3)

    def box(self, image, whole=True):
        (left, right), (top, bottom) = (self.span(length, whole) for length in image.size)
        return left, top, right, bottom

    def window(self, tensor):
        return ..., *(slice(*self.span(length)) for length in tensor.shape[-2:])

    def colour(self, image):
        levels = tuple(self.randrange(256) for _ in image.getbands())
        return self.pick(levels, levels, levels[0], 0, "teal", None)

    def margins(self):
        return self.pick(0, 3, [2, 5], [self.randrange(9) for _ in range(4)], [0, 0, 0, 0], [-1, 2, 0, 3])

    def border(self):
        return self.pick("constant", "constant", "constant", "edge", "reflect", "symmetric")

    def factor(self):
        return self.pick(self.uniform(0, 2), self.uniform(0, 2), self.uniform(0, 2), 0.0, 1, 2, -1.0)

    def constant(self):
        each = torch.tensor([0.5, 2.0, -3.0]).view(3, 1, 1)
        tensors = each, each[None], each.double(), torch.tensor(1.5), torch.tensor([2]), torch.tensor(0.25).double()
        return self.pick(1, 2, 255, 0.5, 127.5, -1.0, 0, True, np.float32(0.3), self.choice(tensors))

    def version(self):
        return self.pick(f1, f2)


def on_a_canvas(r, image):
    canvas = Image.new(r.pick("RGB", "RGB", "L"), (r.randint(64, 300), r.randint(64, 300)), r.pick(0, "teal", 77))
    for _ in range(r.randint(0, 3)):
        canvas.paste(r.pick(image, r.other()), (r.randint(-80, 150), r.randint(-80, 150)))
    return canvas


def write_a_pixel(r, image):
    colour = (9,) * len(image.getbands())
    try:
        image.load()[0, 0] = colour
    except ValueError:  # Where torchvision goes by way of NumPy, its image is read-only. A lazy one never is.
        image.putpixel((0, 0), colour)


def erase(r, tensor):
    window = r.window(tensor)
    noise = torch.randn(tensor[window].shape, generator=torch.Generator().manual_seed(0)).abs()
    tensor[window] = r.pick(0, 7, 0.25, noise, noise[..., :1, :1])


def add_in_place(r, tensor):
    tensor += r.constant()
    return tensor


ON_IMAGES = {
    "convert": lambda r, x: x.convert(r.pick("RGB", "L")),
    "convert twice": lambda r, x: x.convert("L").convert("RGB"),
    "copy": lambda r, x: x.copy(),
    "load": lambda r, x: x.load() and None,
    "getexif": lambda r, x: dict(x.getexif()),
    "info": lambda r, x: dict(x.info),
    "edit info": lambda r, x: x.info.update(note=r.random()),
    "edit exif": lambda r, x: x.getexif().update({ORIENTATION: r.randint(1, 8)}),
    "exif_transpose": lambda r, x: ImageOps.exif_transpose(x),
    "exif_transpose in place": lambda r, x: ImageOps.exif_transpose(x, in_place=True),
    "close": lambda r, x: x.close() if r.random() < 0.3 else None,
    "draft": lambda r, x: x.draft(r.pick(None, "RGB", "L"), r.size()),
    "thumbnail": lambda r, x: x.thumbnail(r.size(), r.pick(*FILTERS, Image.NEAREST), r.pick(2.0, 2.0, 1.0, None)),
    "crop": lambda r, x: x.crop(r.box(x, r.pick(True, False))),
    "crop beyond": lambda r, x: x.crop((-3, 5, x.width - 2, x.height + 4)),
    "resize": lambda r, x: x.resize(r.size(), r.pick(*FILTERS, Image.NEAREST, None)),
    "resize a box": lambda r, x: x.resize(r.pick(r.size(), x.size), r.choice(FILTERS), r.box(x, r.pick(True, False))),
    "resize by a gap": lambda r, x: x.resize(r.size(), r.choice(FILTERS), r.pick(None, r.box(x)), r.pick(1.0, 1.5, 3)),
    "reduce": lambda r, x: x.reduce(
        r.pick(r.randint(1, 6), (r.randint(1, 9), r.randint(1, 9))), r.pick(None, r.box(x))
    ),
    "transpose": lambda r, x: x.transpose(r.randrange(7)),
    "rotate": lambda r, x: x.rotate(r.pick(0, 90, 180, -90, 17), expand=r.pick(True, False)),
    "new": on_a_canvas,
    "paste": lambda r, x: x.paste(r.other(), r.pick(None, (r.randint(-50, 99), r.randint(-50, 99)), r.box(x))),
    "fit": lambda r, x: ImageOps.fit(x, r.size(), r.choice(FILTERS), r.pick(0, 0.1), (r.random(), r.random())),
    "ImageOps.pad": lambda r, x: ImageOps.pad(x, r.size(), color=r.colour(x)),
    "contain": lambda r, x: ImageOps.contain(x, r.size()),
    "expand": lambda r, x: ImageOps.expand(x, r.pick(0, 4, (1, 2, 3, 4), -2), r.colour(x)),
    "pad": lambda r, x: r.version().pad(x, r.margins(), r.pick(0, 9, (1, 2, 3)), r.border()),
    "enhance": lambda r, x: getattr(ImageEnhance, r.pick("Color", "Contrast", "Brightness"))(x).enhance(r.factor()),
    "filter": lambda r, x: x.filter(ImageFilter.GaussianBlur(r.uniform(0, 2))),
    "grey": lambda r, x: r.version().rgb_to_grayscale(x, r.pick(1, 3)),
    "autocontrast": lambda r, x: r.pick(ImageOps.autocontrast, ImageOps.equalize, ImageOps.invert)(x),
    "write a pixel": write_a_pixel,
    "draw": lambda r, x: ImageDraw.Draw(x).line((0, 0, 50, 40)),
    "array": lambda r, x: np.array(x),
    "tensor": lambda r, x: r.pick(f1.to_tensor, f1.pil_to_tensor, f2.to_image)(x),
}
ON_TENSORS = {
    "unsqueeze": lambda r, x: r.pick(lambda: x.unsqueeze(r.pick(0, 0, 1, -4)), lambda: x[None])(),
    "squeeze": lambda r, x: x.squeeze(*r.pick((), (0,), (1,))),
    "reshape": lambda r, x: r.pick(x.reshape, x.view)(*r.pick((-1,), (1, -1), ()), *x.shape[-3:]),
    "flat view": lambda r, x: x.view(-1).shape,
    "member": lambda r, x: r.pick(lambda: x[r.pick(0, -1, 1)], lambda: x.unbind()[-1])(),
    "window": lambda r, x: x[r.window(x)],
    "alias": lambda r, x: r.pick(torch.Tensor.detach, tv_tensors.Image, f2.to_image, v2.ToPureTensor())(x),
    "clone": lambda r, x: x.clone(),
    "to": lambda r, x: x.to(r.pick(torch.float32, torch.uint8, torch.int64, torch.float64, "cpu")),
    "cast": lambda r, x: getattr(x, r.pick("float", "float", "half", "bfloat16", "contiguous"))(),
    "arithmetic": lambda r, x: getattr(x, r.pick("add", "sub", "mul", "div", "__rsub__", "__rmul__"))(r.constant()),
    "in place": lambda r, x: getattr(x, r.pick("add_", "sub_", "mul_", "div_", "__imul__"))(r.constant()),
    "+=": add_in_place,
    "flip": lambda r, x: x.flip(r.pick([-1], [-2], [-1, -2], [0], [-1, -1])),
    "erase": erase,
    "torch's pad": lambda r, x: torch.nn.functional.pad(
        x, r.pick((1, 2), (0, 3, 2, 0), (0, 0, 0, 0), (1, 1, 1, 1, 0, 0), (-1, 2)), value=r.pick(None, 1, 0.3, 255)
    ),
    "stack": lambda r, x: torch.stack(
        [x, *r.pick([], [x.flip(-1)], [torch.ones(x.shape, dtype=x.dtype)], [r.other()])]
    ),
    "cat": lambda r, x: torch.cat(r.pick([x, x], [x[None], x[None]], [x], [x, r.other()])),
    "to_dtype": lambda r, x: f2.to_dtype(x, torch.float32, r.pick(True, True, False)),
    "convert_image_dtype": lambda r, x: f1.convert_image_dtype(x),
    "normalize": lambda r, x: r.version().normalize(
        x, *r.pick(([0.5], [0.2]), ([0.4] * 3, [1, 2, 3])), r.random() < 0.4
    ),
    "pad": lambda r, x: r.version().pad(x, r.margins(), r.pick(0, 0, 9, 0.5, [1, 2, 3], [4], 300), r.border()),
    "crop": lambda r, x: r.version().crop(x, r.randint(-9, 30), r.randint(-9, 30), *r.size()),
    "center_crop": lambda r, x: r.version().center_crop(x, list(r.size())),
    "mirror": lambda r, x: r.pick(f1.hflip, f2.horizontal_flip, f2.vertical_flip)(x),
    "nearest": lambda r, x: r.version().resize(
        x,
        r.pick(list(r.size()), list(x.shape[-2:])),
        r.pick(InterpolationMode.NEAREST, InterpolationMode.NEAREST_EXACT),
    ),
    "force": lambda r, x: x.data_ptr() and None,
}
ON_BYTES = {
    "grayscale_to_rgb": lambda r, x: f2.grayscale_to_rgb(x),
    "permute_channels": lambda r, x: f2.permute_channels(x, r.pick([2, 0, 1], [0, 1, 2], [0], [0, 0, 1])),
    "posterize": lambda r, x: f2.posterize(x, r.randint(0, 9)),
    "solarize": lambda r, x: f2.solarize(x, r.pick(0, 99, 127.5, 255, 256)),
    "remap": lambda r, x: r.pick(f2.invert, f2.autocontrast, f2.equalize)(x),
    "rotate": lambda r, x: f2.rotate(x, r.pick(20, 90, -3.5), fill=r.pick(None, 9, [1, 2, 3])),
    "affine": lambda r, x: f2.affine(x, 10, [1, 2], 1.1, [3, 4], InterpolationMode.BILINEAR, r.pick(None, [9])),
    "perspective": lambda r, x: f2.perspective(x, None, None, coefficients=[1, 0, 1, 0, 1, 2, r.random() / 999, 0]),
}
# These may be a level off, which a later call could magnify. So their results don't join the pool.
SMOOTH = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
INEXACT = {
    "gaussian_blur": lambda r, x: r.version().gaussian_blur(
        x, r.pick(3, [5, 9], [4, 3]), r.pick(None, 0.7, [1.5, 1.5])
    ),
    "adjust": lambda r, x: getattr(
        r.version(), "adjust_" + r.pick("brightness", "contrast", "saturation", "sharpness")
    )(x, r.factor()),
    "hue": lambda r, x: r.version().adjust_hue(x, r.uniform(-0.55, 0.55)),
    "to grey": lambda r, x: f2.rgb_to_grayscale(x, r.pick(1, 3)),
    "resize smoothly": lambda r, x: r.version().resize(x, r.pick(list(r.size()), [r.side()]), r.choice(SMOOTH)),
    "resize aliased": lambda r, x: r.version().resize(x, list(r.size()), antialias=False),
    "resized_crop": lambda r, x: f2.resized_crop(x, r.randint(-2, 9), 0, *r.size(), list(r.size()), r.choice(SMOOTH)),
}


def decoded(r, path):
    mode = r.pick("UNCHANGED", "RGB", "RGB", "GRAY")
    if r.random() < 0.6:
        return r.pick(tv_io.decode_image, tv_io.read_image)(path, mode, apply_exif_orientation=r.random() < 0.2)
    return (tv_io.decode_png if path.endswith("png") else tv_io.decode_jpeg)(tv_io.read_file(path), mode)


def first_value(r, path, of_tensors):
    if not of_tensors:
        return Image.open(path)
    if r.random() < 0.4:
        return decoded(r, path)
    return r.pick(f1.to_tensor, f1.pil_to_tensor, f2.to_image)(Image.open(path).convert(r.pick("RGB", "RGB", "L")))


def run_program(seed, files, of_tensors):
    """The calls in words, and for each its result or the type of its error."""
    r = Draws(seed)
    names = r.choices(list(files), k=r.pick(1, 1, 2))
    r.pool = [first_value(r, files[name], of_tensors) for name in names]
    steps = list(zip(names, r.pool))
    for _ in range(r.randint(1, 7)):
        value = r.pick(r.pool[-1], r.other())
        has_levels = not of_tensors or value.dtype == torch.uint8
        calls = (ON_TENSORS | ON_BYTES if has_levels else ON_TENSORS) if of_tensors else ON_IMAGES
        name, call = r.choice(list((calls | INEXACT if has_levels else calls).items()))
        arguments = Draws(r.random())  # So that an error, which ends a call early, changes no later draw.
        arguments.pool = r.pool
        try:
            result = call(arguments, value)
        except Exception as error:
            result = type(error)
        place = next(at for at, (_, each) in enumerate(steps) if each is value)
        steps.append((f"{name} of {place}", result))
        if name not in INEXACT and isinstance(result, torch.Tensor if of_tensors else Image.Image):
            r.pool.append(result)
    return steps


def samples(dataset):
    return [sample for batch in DataLoader(dataset, BATCH, collate_fn=list) for sample in batch]


def pixels_of(image):
    """With all else that it holds. A file is loaded first, as it is when it leaves a worker."""
    try:
        pixels, palette = np.array(image), image.getpalette()
    except (ValueError, AssertionError):
        pixels, palette = np.zeros(1), "closed"
    return torch.from_numpy(pixels), (image.mode, image.size, image.info, palette)


def layout_of(tensor):
    """Its axes from the slowest to the fastest, with those that are repeated, and whether it can be viewed as flat."""
    strides = {axis: stride for axis, stride in enumerate(tensor.stride()) if tensor.shape[axis] > 1}
    return sorted(strides, key=strides.get), [stride == 0 for stride in strides.values()], tensor.is_contiguous()


def assert_alike(ours, theirs, levels):
    assert type(ours) is type(theirs), f"{type(ours).__mro__[:2]}, not {type(theirs)}"
    if isinstance(ours, Image.Image):
        (ours, facts), (theirs, their_facts) = pixels_of(ours), pixels_of(theirs)
        assert facts == their_facts
    if isinstance(ours, torch.Tensor):
        assert (ours.shape, ours.dtype, layout_of(ours)) == (theirs.shape, theirs.dtype, layout_of(theirs))
        ours, theirs, is_float = ours.double(), theirs.double(), ours.is_floating_point()
        rounding = 1e-5 * max(1, theirs.nan_to_num(0, 0, 0).abs().max()) if is_float and ours.numel() else 0
        assert torch.allclose(ours, theirs, 0, levels + rounding, equal_nan=True), (ours - theirs).abs().max()
    else:
        assert np.array_equal(ours, theirs) if isinstance(ours, np.ndarray) else ours == theirs


def sharing(steps):
    """For each result, the first that is the same image, or a tensor on the same memory."""
    values = [value for _, value in steps if isinstance(value, Image.Image | torch.Tensor)]
    keys = [id(each) if isinstance(each, Image.Image) else each.untyped_storage().data_ptr() for each in values]
    return list(map(keys.index, keys))


def differences(ours, theirs):
    for place, ((call, value), (_, expected)) in enumerate(zip(ours, theirs)):
        try:
            assert_alike(value, expected, levels=int(call.rpartition(" of ")[0] in INEXACT))
        except AssertionError as error:
            return f"result {place}: {str(error).splitlines()[0][:200]}"
    return sharing(ours) != sharing(theirs) and f"memory is shared as {sharing(ours)}, not {sharing(theirs)}"


@pytest.mark.parametrize("of_tensors", [False, True], ids=["images", "tensors"])
@pytest.mark.parametrize("way", ["fuse_dataset", "switch with a cache"])
def test_random_programs_give_what_stock_code_gives(files, of_tensors, way, tmp_path):
    faults = []
    for first in SEEDS[::40]:
        seeds = [f"{way} {seed}" for seed in range(first, min(first + 40, SEEDS.stop))]
        dataset = Calling(seeds, lambda seed: run_program(seed, files, of_tensors))
        if way == "fuse_dataset":
            made = samples(fuse_dataset(dataset))
        else:
            with torchdata_vision.install(cache=tmp_path, quiet=True):
                made = samples(dataset)
        for seed, ours, theirs in zip(seeds, made, samples(dataset), strict=True):
            if difference := differences(ours, theirs):
                faults.append(f"{seed}: {[call for call, _ in ours]}: {difference}")
    assert not faults, "\n".join(faults)


def in_place(edit):
    def call(value):
        edit(value)
        return value

    return call


def letterboxed(image):
    canvas = Image.new("RGB", (300, 300), "grey")
    canvas.paste(image, (5, 5))
    canvas.paste(image.reduce(2), (150, 150))
    return canvas


def closed_after(image):
    copy = image.copy()
    image.close()
    return copy


LAZY_ON_IMAGES = {
    "load": in_place(lambda x: x.load()),
    "getexif": in_place(lambda x: x.getexif().get(ORIENTATION)),
    "exif_transpose": lambda x: ImageOps.exif_transpose(x),
    "exif_transpose in place": in_place(lambda x: ImageOps.exif_transpose(x, in_place=True)),
    "close": closed_after,
    "draft": in_place(lambda x: x.draft(x.mode, (60, 60))),
    "thumbnail": in_place(lambda x: x.thumbnail((40, 50))),
    "box": lambda x: x.resize((30, 40), box=(1.5, 2, 200, 190.25), reducing_gap=2),
    "reduce": lambda x: x.reduce(3),
    "quarter turn": lambda x: x.rotate(90, expand=True),
    "paste": letterboxed,
    "fit": lambda x: ImageOps.fit(x, (90, 70)),
    "pad": lambda x: ImageOps.pad(x, (90, 70)),
    "small pad": lambda x: ImageOps.pad(x, (32, 24)),
    "contain": lambda x: ImageOps.contain(x, (90, 70)),
    "expand": lambda x: ImageOps.expand(x, 5, "red"),
    "enhance": lambda x: ImageEnhance.Contrast(ImageEnhance.Color(x).enhance(0.5)).enhance(1.2),
    "gaussian_blur": lambda x: f1.gaussian_blur(f2.gaussian_blur(x, 5), [3, 3], 0.8),
    "grey and back": lambda x: x.convert("L").resize((50, 60)).convert("RGB"),
    "ColorJitter": transforms.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "ColorJitter in RGB": lambda x: transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)(x.convert("RGB")),
}
LAZY_ON_TENSORS = {
    "arithmetic": lambda x: 1 - (x / 255 * 2 - 1),
    "in place": lambda x: x.float().div_(255).sub_(torch.full((len(x), 1, 1), 0.5)),
    "casts": lambda x: x.to(torch.float32).half(),
    "views": lambda x: x.unsqueeze(0)[..., 3:50, 4:60].squeeze(0).flip(-1),
    "pad": lambda x: torch.nn.functional.pad(x / 255, (1, 2, 3, 4)),
    "stack and cat": lambda x: torch.cat([torch.stack([x, x]), x[None]]) / 255,
    "resize": lambda x: f1.resize(v2.RandomResizedCrop(64)(tv_tensors.Image(x)).as_subclass(torch.Tensor), [32, 32]),
    "ColorJitter": v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "RandomPhotometricDistort": v2.RandomPhotometricDistort(p=1),
    "RandomZoomOut": v2.RandomZoomOut(7, (1.0, 1.5), p=1),
    "RandomGrayscale": v2.RandomGrayscale(1),
    "RGB": v2.RGB(),
    "RandAugment": v2.RandAugment(4),
    "GaussianBlur": v2.GaussianBlur(5),
}


def assert_stays_lazy(function, paths):
    text = fuse_dataset(Calling(paths, function)).explain()
    assert "needs pixels" not in text and re.search(rf"In {len(paths)} samples", text), text


@pytest.mark.parametrize("name", LAZY_ON_IMAGES)
def test_calls_on_images_stay_lazy(files, name):
    names = (
        [f"turned{each}.jpg" for each in range(1, 9)] if "exif" in name else ["colour.jpg", "grey.jpg", "colour.png"]
    )
    assert_stays_lazy(
        lambda path: f1.to_tensor(LAZY_ON_IMAGES[name](Image.open(path))), [files[each] for each in names]
    )


@pytest.mark.parametrize("name", LAZY_ON_TENSORS)
def test_calls_on_tensors_stay_lazy(files, name):
    paths = [files[each] for each in ("colour.jpg", "grey.jpg", "colour.png", "grey.png")]
    assert_stays_lazy(lambda path: LAZY_ON_TENSORS[name](tv_io.decode_image(path)), paths)


@pytest.mark.parametrize("first", [lambda image: image, v2.ToImage()], ids=["images", "tensors"])
def test_a_small_picture_among_large_ones_stays_lazy_and_has_the_librarys_colours(files, first):
    def jittered(path):
        torch.manual_seed(0)
        return f2.to_image(v2.ColorJitter(0.4, 0.4, 0.4, 0.1)(first(Image.open(path))))

    dataset = Calling([files["colour.jpg"], files["small.jpg"]], jittered)
    assert_stays_lazy(jittered, dataset.items)
    assert torch.equal(samples(fuse_dataset(dataset))[1], samples(dataset)[1])
