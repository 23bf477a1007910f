"""Code that runs on lazy images and tensors can't tell them from Pillow's and torch's."""

import gc
import io
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from caching import counting_decodes, settle
from fakes import picture
from PIL import Image, ImageEnhance, ImageFile, ImageOps, JpegImagePlugin, PngImagePlugin
from replay import assert_same
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as v1
from torchvision.transforms import functional, v2

from torchdata_vision import ImageFiles, fuse_dataset, open_image
from torchdata_vision.reading import lazy_files

STEPS = v1.Compose([v1.RandomResizedCrop(24), v1.ToTensor(), v1.Normalize([0.5] * 3, [0.5] * 3)])


def encoded(kind, seed=0, size=(230, 240)):
    picture(np.random.default_rng(seed), *size).save(file := io.BytesIO(), kind)
    return file.getvalue()


class Calls(Dataset):
    def __init__(self, function, files, opener):
        self.function, self.files, self.opener = function, files, opener

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.function(lambda at=index: self.opener(io.BytesIO(self.files[at])), index)


def assert_as_stock(function, files, **options):
    """``function`` takes a function that opens a file, by default its sample's, and the index."""
    batches = []
    for dataset in fuse_dataset(Calls(function, files, open_image), **options), Calls(function, files, Image.open):
        torch.manual_seed(0)
        batches.append(list(DataLoader(dataset, len(files))))
    assert_same(*batches, 1e-5)


def test_classes_are_the_real_ones():
    def sample(open_file, index):
        image = open_file()
        kinds = JpegImagePlugin.JpegImageFile, PngImagePlugin.PngImageFile, ImageFile.ImageFile
        small = image.convert("RGB").resize((9, 9))
        names = [type(each).__name__ for each in (image, small, functional.to_tensor(small))]
        return [isinstance(each, kind) for kind in kinds for each in (image, small)], names, STEPS(small)

    with counting_decodes() as decodes:
        assert_as_stock(sample, [encoded("JPEG"), encoded("PNG")])
    assert decodes.value == 2


def test_a_lazy_values_class_has_real_instances_and_pickles_as_the_real_one():
    def sample(open_file, index):
        image = open_file().convert("RGB")
        values = image, functional.to_tensor(image), v2.functional.to_image(image)
        reals = Image.new("L", (1, 1)), torch.ones(1, 1), v2.functional.to_image(np.ones((1, 1)))
        with pytest.raises(TypeError, match="supports inputs of type"):
            v2.functional.get_num_frames(values[2])
        kinds = pickle.loads(pickle.dumps(list(map(type, values))))
        return [isinstance(real, type(value)) for real in reals for value in values], list(map(repr, kinds))

    assert_as_stock(sample, [encoded("JPEG")])


def test_a_pngs_text_and_a_patched_method():
    (info := PngImagePlugin.PngInfo()).add_text("by", "me")
    picture(np.random.default_rng(0), 230, 240).save(file := io.BytesIO(), "PNG", pnginfo=info)

    def sample(open_file, index):
        loaded, patched = open_file(0), open_file(1)
        loaded.load()
        draft = patched.draft
        patched.draft = lambda *arguments: draft(*arguments)
        patched.thumbnail((50, 50))
        return open_file(0).text, loaded.text, patched.size

    assert_as_stock(sample, [file.getvalue(), encoded("JPEG")])


def test_open_image_takes_pillows_arguments():
    data = encoded("JPEG")
    assert open_image(data, mode="r").size == open_image(data, "r", ["JPEG"]).size == (240, 230)
    with pytest.raises(Image.UnidentifiedImageError):
        open_image(data, formats=["PNG"])
    with pytest.raises(ValueError, match="bad mode"):
        open_image(data, "w")


@pytest.mark.parametrize("cache", [False, True])
def test_what_pillow_accepts_is_served_and_what_it_refuses_is_caught_in_place(cache, tmp_path):
    jpeg, png = encoded("JPEG"), encoded("PNG")
    middle = len(jpeg) * 2 // 3
    files = [
        jpeg[:middle] + b"\xff\xd9",
        png[:-16] + b"1234" + png[-12:],
        jpeg[:middle],
        jpeg[:middle] + b"\xff\xc0\0\2" + jpeg[middle:],
        png[:500] + bytes(range(64)) + png[564:],
        jpeg,
    ]

    def sample(open_file, index):
        try:
            return STEPS(open_file().convert("RGB")), index
        except OSError:
            return STEPS(open_file(-1)), -1

    for _ in range(2):
        assert_as_stock(sample, files, cache=cache and tmp_path)
    assert next(iter(DataLoader(Calls(sample, files, Image.open), 6)))[1].tolist() == [0, 1, -1, -1, -1, 5]
    (tmp_path / "closed early.jpg").write_bytes(files[0])
    with pytest.raises(OSError, match="truncated or damaged"):  # Our own data sets still refuse it.
        ImageFiles([tmp_path / "closed early.jpg"], cache=cache and tmp_path)[0]


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("PNG", "RGB"), ("PNG", "L"), ("PNG", "P")])
def test_a_large_cached_file_is_left_unread_and_may_vanish(kind, mode, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (600, 700, 3), np.uint8))
    noise.convert(mode).save(original := tmp_path / "original", kind, quality=95)
    (link := tmp_path / "link").symlink_to(original)
    settle(original)

    def sample(opener, vanish):
        images = [opener(link) for _ in range(3)]
        if vanish:
            link.unlink()
        small = images[0].resize((9, 9), Image.NEAREST)
        return images[0].format, small.info, np.array(small), np.array(images[1].convert("RGBA")), images[2].getexif()

    dataset = fuse_dataset(Calls(lambda _, index: sample(open_image, index), "ab", None), cache=tmp_path / "cache")
    expected = sample(Image.open, False)
    np.testing.assert_equal(dataset[0], expected)
    with mock.patch.object(lazy_files, "read_header", side_effect=AssertionError("The whole file was read.")):
        np.testing.assert_equal([dataset[0], dataset[1]], [expected] * 2)


@pytest.mark.filterwarnings("ignore:The given NumPy array")
def test_an_array_is_a_copy():
    def sample(open_file, index):
        image = open_file().resize((225, 225))
        torch.from_numpy(np.asarray(image)).zero_()
        return STEPS(image)

    assert_as_stock(sample, [encoded("JPEG")] * 2)


@pytest.mark.parametrize(
    "kind", [ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color, ImageEnhance.Sharpness]
)
def test_an_enhancer_has_its_degenerate_image(kind):
    assert_as_stock(lambda open_file, _: functional.to_tensor(kind(open_file()).degenerate), [encoded("JPEG")] * 2)


def test_an_enhancer_may_outlive_its_batch():
    kept = []
    fuse_dataset(
        Calls(lambda open_file, _: kept.append(ImageEnhance.Contrast(open_file())), [encoded("PNG")], open_image)
    )[0]
    assert kept[0].enhance(1.5) == ImageEnhance.Contrast(Image.open(io.BytesIO(encoded("PNG")))).enhance(1.5)


@pytest.mark.parametrize(
    "derive", [lambda image: image, lambda image: image.resize((400, 300))], ids=["file", "resized"]
)
def test_threads_may_share_an_image(derive):
    data = encoded("JPEG", size=(480, 640))
    expected = derive(Image.open(io.BytesIO(data)))
    uses = [Image.Image.tobytes, lambda image: np.array(image).tobytes(), lambda image: image.copy().tobytes()] * 2
    with ThreadPoolExecutor(6) as pool:
        for _ in range(30):
            image = derive(open_image(data))
            assert set(pool.map(lambda use, image=image: use(image), uses)) == {expected.tobytes()}


def test_threads_may_share_a_tensor():
    def sample(open_file, index):
        tensor = STEPS(open_file())
        return list(pool.map(lambda _: tensor + 1, range(4)))

    with ThreadPoolExecutor(4) as pool:
        assert_as_stock(sample, [encoded("JPEG")] * 20)


@pytest.mark.parametrize("in_a_batch", [False, True])
def test_kept_thumbnails_hold_no_files(in_a_batch, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (600, 800, 3), np.uint8)).save(path := tmp_path / "a.jpg")
    kept = []
    dataset = Calls(lambda *_: kept.append(open_image(path).convert("RGB").resize((32, 32))) or 0, range(20), None)
    read = (
        (lambda: list(DataLoader(fuse_dataset(dataset), 20))) if in_a_batch else lambda: [dataset[0] for _ in range(20)]
    )
    read()
    tracemalloc.start()
    read()
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(kept) == 40 and held < 2 * path.stat().st_size


def hooked_places():
    places = ImageOps.equalize, ImageEnhance.Color.__init__, functional.to_tensor, v2.Compose.forward, torch.to_dlpack
    return [*map(id, places), "data" in vars(torch.Tensor), id(v2.Transform.forward)]


def test_libraries_are_as_they_were_after_a_batch_and_act_so_for_other_threads():
    before, seen, image = hooked_places(), [], picture(np.random.default_rng(0), 230, 230)

    def elsewhere():
        tensor = v2.Compose([v2.ToImage(), v2.ToPureTensor()])(image)
        seen.append((type(tensor) is torch.Tensor, type(functional.to_tensor(image)) is torch.Tensor))

    def sample(open_file, index):
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        raise KeyError(hooked_places() != before)

    with pytest.raises(KeyError, match="True"):
        fuse_dataset(Calls(sample, [b""], open_image))[0]
    assert seen == [(True, True)] and hooked_places() == before
