"""Masks in shards and tables, and masks of colours, against Pillow and NumPy."""

import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import torch
from PIL import Image, ImageOps
from serving import http_server
from storing import write_tar
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdata_vision import ImageRecords, ListFileSegmentation, load_config, make_loader

COLOURS = np.array([(128, 64, 128), (0, 128, 0), (128, 0, 0), (0, 0, 0)], np.uint8)
SERVED = np.array([3, 1, 7, 255])
BY_COLOUR = dict(zip(map(tuple, COLOURS.tolist()), SERVED.tolist()))
STEPS = v2.Compose([v2.CenterCrop((11, 17)), v2.RandomHorizontalFlip(1), v2.PILToTensor()])
KINDS = "tar", "parquet", "arrow", "feather", "hub"
COUNT = 12


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def ids_of(seed):
    return np.random.default_rng(seed).integers(0, 4, (13, 19), np.uint8)


def photo(seed, **options):
    return encoded(Image.fromarray(np.random.default_rng(seed).integers(0, 256, (13, 19, 3), np.uint8)), **options)


def pairs():
    return [(photo(at), encoded(Image.fromarray(COLOURS[ids_of(at)]))) for at in range(COUNT)]


def written(kind, folder, rows):
    """The source, and the keywords that read it."""
    path, options = folder / f"data.{kind}", {"mask": "mask.png" if kind == "tar" else "seg", "label_map": BY_COLOUR}
    table = pa.table({"photo": [row[0] for row in rows], "id": range(len(rows)), "seg": [row[1] for row in rows]})
    if kind == "tar":
        members = [zip((f"{at}.png", f"{at}.mask.png", f"{at}.cls"), (*row, b"1")) for at, row in enumerate(rows)]
        write_tar(path, [(name, data) for record in members for name, data in record if data])
    elif kind == "parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=4)
    elif kind == "hub":
        import datasets

        stored = datasets.Dataset(table).cast_column("photo", datasets.Image())
        return stored.cast_column("seg", datasets.Image()), options
    else:
        pyarrow.feather.write_feather(table, path, "uncompressed" if kind == "arrow" else "lz4", chunksize=4)
    return path, options


def assert_right(samples, numbers):
    for (image, mask), at in zip(samples, numbers, strict=True):
        expected = STEPS(Image.open(io.BytesIO(photo(at))), tv_tensors.Mask(SERVED[ids_of(at)]))
        assert torch.equal(image, expected[0])
        assert torch.equal(mask, expected[1])
        assert (type(mask), mask.dtype) == (tv_tensors.Mask, torch.int64)


@pytest.mark.parametrize("form", [None, "auto", "encoded"])
@pytest.mark.parametrize("kind", KINDS)
def test_records_give_the_pairs_that_pillow_reads(kind, form, tmp_path):
    source, options = written(kind, tmp_path, pairs())
    caching = {"cache": tmp_path / "cache", "cache_form": form} if form else {}
    dataset, order = ImageRecords(source, transforms=STEPS, **options, **caching), [7, 0, 11, 7, 3]
    for each in dataset, dataset, pickle.loads(pickle.dumps(dataset)):
        assert_right(each.__getitems__(order), order)
    part = dataset.subset([9, 2])
    assert_right([part[0], part[1]], [9, 2])
    assert part.targets[0] == dataset.targets[9] != dataset.paths[9]
    assert part.with_transform(None)[1][0].size == (19, 13)
    assert dataset.verify() == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_or_unfit_picture_is_one_bad_sample(kind, tmp_path):
    rows = pairs()
    rows[1], rows[4] = (rows[1][0], None), (None, rows[4][1])
    rows[6] = rows[6][0], encoded(Image.new("RGB", (5, 5)))
    source, options = written(kind, tmp_path, rows)
    dataset = ImageRecords(source, transforms=STEPS, **options)
    assert [fault.index for fault in dataset.verify()] == [1, 4, 6]
    with pytest.raises(OSError, match=f"{options['mask']}.* holds no picture"):
        dataset[1]
    with pytest.raises(OSError, match="has no masks called 'nothing'"):
        ImageRecords(source, image="png" if kind == "tar" else "photo", mask="nothing")


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_an_image_and_its_mask_cost_one_request(kind, cached, tmp_path, monkeypatch):
    monkeypatch.setattr("torchdata_vision.sources.records.ranges._GAP", 0)  # As if the records were large.
    monkeypatch.setattr("torchdata_vision.sources.records.row_groups._HELD_BYTES", 0)
    path, options = written(kind, tmp_path, pairs())
    with http_server(tmp_path) as server:
        caching = {"cache": cached and tmp_path / "cache", "cache_form": "encoded"}
        for _ in range(2):  # The second opens the stored index.
            dataset = ImageRecords(f"{server.url}/{path.name}", transforms=STEPS, **options, **caching)
        assert_right([dataset[0]], [0])
        server.requests.clear()
        assert_right(dataset.__getitems__([10, 5]), [10, 5])
        assert [method for method, _ in server.requests].count("GET") == 2


def test_a_subclass_with_masks_runs_in_a_worker(tmp_path):
    class Numbered(ImageRecords):
        def __getitem__(self, index):
            return *super().__getitem__(index), int(index)

    source, options = written("parquet", tmp_path, pairs())
    ((images, masks, numbers),) = make_loader(Numbered(source, transforms=STEPS, **options), COUNT, num_workers=1)
    assert_right(zip(images, map(tv_tensors.Mask, masks)), numbers.tolist())


def test_a_subclass_without_masks_may_have_its_own_transforms(tmp_path):
    dataset = ImageRecords(written("parquet", tmp_path, pairs())[0], image="photo", label="id")
    dataset.transforms, dataset.transform = ["its own"], v2.PILToTensor()
    assert (dataset[2][0].shape, dataset[2][1]) == ((3, 13, 19), 2)


def test_a_mask_follows_a_turned_photograph(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    upright = np.rot90(ids_of(0), -1)
    source, options = written("tar", tmp_path, [(photo(0, exif=exif), pairs()[0][1])])
    image, mask = ImageRecords(source, **options)[0]
    assert np.array_equal(image, ImageOps.exif_transpose(Image.open(io.BytesIO(photo(0, exif=exif)))))
    assert np.array_equal(mask, SERVED[upright])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transforms": STEPS}, "transforms= is for masks"),
        ({"label_map": [0]}, "label_map= is for masks"),
        ({"mask": "seg", "label": "id"}, "Pass one of them"),
        ({"mask": "seg", "image": "seg"}, "other than that of the images"),
        ({"mask": "seg", "transform": v2.RandomCrop(3)}, "would move one and not the other"),
        ({"mask": "seg", "label_map": {(0, 0, 0): 0, 1: 1}}, "mixes colours with the key 1"),
        ({"mask": "seg", "label_map": {(0, 0, 256): 0}}, "each from 0 to 255"),
        ({"mask": "seg", "label_map": {(0, 0, 0, 255): 0}}, r"Map \(red, green, blue\)"),
    ],
)
def test_arguments_that_conflict_are_refused(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ImageRecords(written("parquet", tmp_path, pairs())[0], **options)


def listed(folder, mask, label_map, **options):
    (folder / "photo.png").write_bytes(photo(0))
    (folder / "mask.png").write_bytes(mask)
    (folder / "list.txt").write_text("photo.png mask.png\n")
    return ListFileSegmentation(folder / "list.txt", label_map=label_map, **options)


def with_palette(unused=0):
    image = Image.fromarray(3 - ids_of(0))
    image.putpalette([*COLOURS[::-1].ravel().tolist(), *[9] * 3 * unused])
    return image


STORED = {
    "RGB": lambda: encoded(Image.fromarray(COLOURS[ids_of(0)])),
    "RGBA": lambda: encoded(Image.fromarray(np.dstack([COLOURS[ids_of(0)], (ids_of(0) % 2) * 255]))),
    "palette": lambda: encoded(with_palette(unused=100)),
    "2-bit palette": lambda: encoded(with_palette()),
    "transparent palette": lambda: encoded(with_palette(unused=100), transparency=0),
    "BMP palette": lambda: encoded(with_palette(), "BMP"),
    "grey": lambda: encoded(Image.fromarray(ids_of(0) * 50)),
    "1-bit": lambda: encoded(Image.fromarray(ids_of(0) > 1)),
}


@pytest.mark.parametrize("shift", [0, -4, 1000])
@pytest.mark.parametrize("stored", STORED)
def test_colours_are_those_that_pillow_shows(stored, shift, tmp_path):
    table = BY_COLOUR | {(level,) * 3: level // 50 for level in (50, 100, 150, 255)}
    table, data = {colour: label + shift for colour, label in table.items()}, STORED[stored]()
    shown = np.asarray(Image.open(io.BytesIO(data)).convert("RGBA"))[:, :, :3].tolist()
    expected = [[table[tuple(pixel)] for pixel in row] for row in shown]
    for cache in False, tmp_path / "cache", tmp_path / "cache":
        assert listed(tmp_path, data, table, cache=cache)[0][1].tolist() == expected


@pytest.mark.parametrize("stored", ["RGB", "palette"])
def test_an_unknown_colour_is_named_though_another_map_is_cached(stored, tmp_path):
    listed(tmp_path, STORED[stored](), BY_COLOUR, cache=tmp_path / "cache")[0]
    fewer = {colour: label for colour, label in BY_COLOUR.items() if label != 1}
    with pytest.raises(OSError, match=r"mask\.png.*: \(0, 128, 0\)\. Add them to label_map"):
        listed(tmp_path, STORED[stored](), fewer, cache=tmp_path / "cache")[0]


@pytest.mark.parametrize(
    ("pixels", "kind", "message"),
    [
        (np.zeros((13, 19, 3), np.uint8), "JPEG", "lossy"),
        (np.zeros((13, 19), np.uint16), "PNG", "over 8 bits"),
        (np.dstack([np.zeros((13, 19, 3), np.uint8), ids_of(0)]), "PNG", "shapes in its alpha"),
    ],
)
def test_files_whose_colours_would_mislead_are_refused(pixels, kind, message, tmp_path):
    with pytest.raises(OSError, match=message):
        listed(tmp_path, encoded(Image.fromarray(pixels), kind), BY_COLOUR)[0]


def test_a_config_names_masks_and_colours(tmp_path):
    def config(label_map):
        (tmp_path / "config.yaml").write_text(
            f"version: 1\nsource: records\ndataset:\n  files: data.tar\n  mask: mask.png\n  label_map: {label_map}\n"
            "recipe: [CenterCrop: [11, 17], RandomHorizontalFlip: 1, PILToTensor]\n"
            "loader: {batch_size: 2}\nsplits:\n  train:\n"
        )
        return load_config(tmp_path / "config.yaml", root=tmp_path)

    written("tar", tmp_path, pairs())
    dataset = config('\n    128,64,128: 3\n    0 128 0: 1\n    (128, 0, 0): 7\n    "#000000": 255').dataset("train")
    assert_right([dataset[5]], [5])
    assert config('{"1": 2, 3: 4}')["train"].dataset["label_map"] == {1: 2, 3: 4}
    with pytest.raises(ValueError, match="neither an id nor a colour"):
        config("{0 0 0: 3, red: 1}")
