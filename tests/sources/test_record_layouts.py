"""Records in the layouts that other tools write: no label is guessed, and no picture is dropped."""

import io
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from storing import level_png, write_tar
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import ImageRecords, load_config

os.environ["HF_HUB_OFFLINE"] = "1"  # It is read on import.
datasets, pa, pd, webdataset = map(pytest.importorskip, ["datasets", "pyarrow", "pandas", "webdataset"])
feather, pq = map(pytest.importorskip, ["pyarrow.feather", "pyarrow.parquet"])

PICTURES = [level_png(level) for level in range(4)]


def served(source, **options):
    """Each sample's grey level and target, or None for a bad one."""
    dataset = ImageRecords(source, **options)
    bad = {fault.index for fault in dataset.verify()}
    return [None if at in bad else (dataset[at][0].getpixel((0, 0))[0], dataset[at][1]) for at in range(len(dataset))]


def shard(path, names):
    """A tar from text such as "a.png=1 a.cls=7", in which a picture's number is its grey level."""
    members = (each.split("=") for each in names.split())
    pictures = ".png", ".jpg", ".PNG"
    return write_tar(
        path, [(name, level_png(int(n)) if name.endswith(pictures) else n.encode()) for name, n in members]
    )


def written(path, records):
    with webdataset.TarWriter(str(path)) as writer:
        for key, record in enumerate(records):
            writer.write({"__key__": str(key), **record})
    return path


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ("a.png=1 b.png=2 b.cls=8 a.cls=7", {}, [(1, 7), (2, 8)]),
        ("a.png=1 a.cls=7 b.png=2 b.cls=8 a.png=3 a.cls=9", {}, [(1, 7), (2, 8), (3, 9)]),
        ("a.png=1 a.cls=7 a.v2.png=2 a.v2.cls=8 b.1.2.png=3 b.1.2.cls=9", {}, [(1, 7), (2, 8), (3, 9)]),
        ("a.png=1 a.cls=7 a.v2.png=2 a.v2.cls=8 b.1.2.png=3 b.1.2.cls=9", {"image": "png"}, [(1, 7), (2, 8), (3, 9)]),
        ("a.cls=7 a.v2.png=2 a.v2.cls=8", {}, [None, (2, 8)]),
        ("cat.0.png=1 cat.1.png=2 dog.0.png=3", {"image": "png"}, [(1, -1), (2, -1), (3, -1)]),
        ("a.png=1 a.v2.png=2 b.png=3", {"image": "png"}, [(1, -1), (2, -1), (3, -1)]),
        ("a.png=1 a.mask.png=0 a.cls=7 b.png=2 b.mask.png=0 b.cls=8", {"image": "png"}, [(1, 7), (2, 8)]),
        ("a.png=1 a.mask.png=5 a.cls=7", {"image": "mask.png"}, [(5, 7)]),
        ("a.input.png=1 a.output.cls=7 b.rgb.png=2 b.output.cls=8", {}, [(1, 7), (2, 8)]),
        (".a.png=1 .a.cls=7 ._a.png=0 __MACOSX/._b.png=0 B.PNG=2 B.CLS=8 README.md=x", {}, [(1, 7), (2, 8)]),
        ("a.png=1 a.jpg=2 b.png=3", {"image": "jpg;png"}, [(2, -1), (3, -1)]),
        ("a.jpg=1 b.png=3", {"image": "jpg"}, [(1, -1), None]),
        ("a.png=1 a.label=7 a.txt=x b.png=2 b.label=-8", {}, [(1, 7), (2, -8)]),
        ("a.png=1 a.label.txt=tern a.caption.txt=x", {}, [(1, "tern")]),
        ("a.png=1 a.labels.json=7 a.meta.json=8", {}, [(1, 7)]),
        ("a.png=1 a.label=tern", {}, [(1, "tern")]),
        ("a.png=1 a.score=0.5", {"label": "score"}, [(1, 0.5)]),
        ("a.png=1 a.cls=7 b.png=2 b.class=8", {"label": "cls;class"}, [(1, 7), (2, 8)]),
        ("a.png=1 a.txt=one a.json={} b.png=2 b.json={} c.txt=three", {}, [(1, "one"), None, None]),
        ("a.png=1 a.cls=x b.png=2 b.cls=8", {}, [None, (2, 8)]),
        ('a.png=1 a.json={"Caption":null} b.png=2 b.json={"Caption":"b"}', {"label": "json.Caption"}, [None, (2, "b")]),
        ("a.png=1 a.cls=7 b.png=2 b.cls=8 b.txt=b", {"label": ["cls", "txt"]}, [None, (2, (8, "b"))]),
        ("a.png=1 a.id=7", {"label": []}, [(1, -1)]),
        ("a.png=1 a.cls=7 b.png=2 b.cls=8 b.cls=5 a.cls=9", {}, [(1, 9), (2, 5)]),
        ("a.png=1 a.cls=7 b.png=2 b.cls=8 a.cls=9 b.png=3 b.cls=5", {}, [(1, 7), (2, 8), None, (3, 5)]),
        ("a.png=1 a.label=007 b.png=2 b.label=123", {}, [(1, "007"), (2, "123")]),
        ("a.png=1 a.label=7 b.png=2 b.label=tern", {}, [(1, "7"), (2, "tern")]),
        ("a.png=1 a.cls=007", {}, [(1, 7)]),
        ("a.png=1 a.url.txt=x a.caption.txt=y", {}, [(1, "y")]),
        ("a.png=1 a.url.txt=x", {"label": "url.txt"}, [(1, "x")]),
    ],
)
def test_shard_layouts(tmp_path, names, options, expected):
    assert served(shard(tmp_path / "a.tar", names), **options) == expected


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("a.png=1 a.id=7", {}, r"no field whose name says.*\['id'\].*label="),
        ("a.png=1 b.png=2 b.json={} b.pkl=x", {}, r"fields are \['json', 'pkl'\].*one of \['json'\]"),
        ("a.png=1 a.cls=7 a.label=3", {}, "several fields that may be the label"),
        ("images/a.png=1 labels/a.cls=7", {}, "no label called 'cls'"),
        ("a.input.png=1 a.output.png=2", {}, r"2 pictures called a.*image="),
        ("a.left.png=1 a.right.png=2 a.cls=7", {"image": "png"}, r"no pictures called 'png'.*left\.png"),
        ("a.png=1 a.url.txt=x", {}, r"no field whose name says.*url\.txt"),
        ("a.png=1 a.pyd=x", {"label": "pyd"}, "pickle"),
        ("a.mp4=x a.cls=7", {}, r"has no pictures.*'mp4'"),
    ],
)
def test_shards_in_doubt_are_refused(tmp_path, names, options, message):
    with pytest.raises(ValueError, match=message):
        ImageRecords(shard(tmp_path / "a.tar", names), **options)


@pytest.mark.skipif(not shutil.which("tar"), reason="tar is not installed")
def test_a_folder_packed_by_tar_in_any_order(tmp_path):
    names = [f"{level}.png" for level in range(4)] + [f"{level}.cls" for level in (2, 0, 3, 1)]
    for name in names:
        (tmp_path / name).write_bytes(PICTURES[int(name[0])] if name.endswith("png") else name[0].encode() + b"\n")
    subprocess.run(["tar", "-cf", "a.tar", *names], cwd=tmp_path, check=True)
    assert served(tmp_path / "a.tar") == [(level, level) for level in range(4)]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("npy", np.array([0.5, 2], np.float32)),
        ("npy", np.array([[1, 255]], np.uint8)),
        ("ten", [np.array([1, 2], np.int32)]),
        ("txt.gz", "né"),
        ("json.gz", [1, 2]),
        ("index", 3),
    ],
)
def test_fields_are_decoded_as_webdataset_decodes_them(tmp_path, field, value):
    path = written(tmp_path / "a.tar", [{"png": PICTURES[1], field: value}])
    (theirs,) = (record[field] for record in webdataset.WebDataset(str(path), shardshuffle=False).decode())
    ours = np.asarray(ImageRecords(path, label=field)[0][1])
    assert np.array_equal(ours, theirs) and ours.dtype == np.asarray(theirs).dtype


def test_arrays_may_differ_in_length_but_never_hold_a_pickle(tmp_path):
    np.save(pickled := io.BytesIO(), np.array([{}], object))
    values = [np.arange(2), pickled.getvalue(), np.arange(3)]
    path = written(
        tmp_path / "a.tar", [{"png": PICTURES[1], "npy": each, "npz": {"y": np.array(4)}} for each in values]
    )
    assert served(path, label="npy") == [(1, [0, 1]), None, (1, [0, 1, 2])]
    assert served(path, label="npz.y") == [(1, 4)] * 3


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("kind", ["tar", "parquet", "feather", "loaded"])
def test_a_record_without_its_label_or_picture_is_one_bad_sample(tmp_path, kind, cache):
    pictures, captions = [*PICTURES * 2, None], [None, *"1230123", "x"]
    table = pa.table({"jpg": pictures, "caption": captions, "status": ["a"] * 9})
    source = [tmp_path / f"{part}.{kind}" for part in range(3)]
    for path, part in zip(source, [table[:1], table[1:8], table[8:]]):  # The first has no label, the last no picture.
        if kind == "tar":
            written(path, [{key: row[key] for key in ("jpg", "caption") if row[key]} for row in part.to_pylist()])
        else:
            (pq.write_table if kind == "parquet" else feather.write_feather)(part, path)
    source = datasets.Dataset(table) if kind == "loaded" else source
    dataset = ImageRecords(source, v2.PILToTensor(), label="caption", on_error="replace", cache=cache)
    assert [fault.index for fault in dataset.verify()] == [0, 8]
    for _ in range(2):
        with pytest.warns(UserWarning, match="Another sample takes its place"):
            images, labels = next(iter(DataLoader(dataset.subset(range(9)), 9)))
        assert images[:, 0, 0, 0].tolist() == list(map(int, labels))
    with pytest.raises(ValueError, match=r"Sample 0.*missing or damaged 'caption'"):
        ImageRecords(source, label="caption", cache=cache)[0]


def test_a_column_is_a_label_only_by_its_name_or_type(tmp_path):
    def saved(**columns):
        pd.DataFrame({"image": PICTURES, **columns}).iloc[[3, 0, 1]].to_parquet(tmp_path / "a.parquet")
        return tmp_path / "a.parquet"

    assert served(saved()) == [(3, -1), (0, -1), (1, -1)]
    assert served(saved(id=range(4), class_id=[5, 6, 7, 8], text=list("abcd")))[0] == (3, 8)
    assert served(saved(id=range(4), text=list("abcd")))[0] == (3, "d")
    with pytest.raises(ValueError, match=r"no field whose name says.*\['id'\]"):
        ImageRecords(saved(id=range(4)))
    assert served(saved(id=range(4)), label="id")[0] == (3, 3)


@pytest.mark.parametrize("labels", [[10, 2, 2, -1], ["sea gull", "a/b", "7", "é"]])
def test_partitions_are_read_as_pyarrow_reads_them(tmp_path, labels):
    folder = tmp_path / "lr=0.1" / "set"
    frame = pd.DataFrame({"image": PICTURES, "year": [1, 1, 2, 2], "label": labels})
    frame.to_parquet(folder, partition_cols=["year", "label"])
    theirs = {(PICTURES.index(row["image"]), (row["label"], row["year"])) for row in pq.read_table(folder).to_pylist()}
    assert set(served(folder / "**/*.parquet", label=["label", "year"])) == theirs
    assert sorted(served(folder / "*/*/*.parquet")) == list(enumerate(labels))
    frame[["image"]].to_parquet(folder.parent / "plain.parquet")
    assert served(folder.parent / "plain.parquet")[1] == (1, -1)
    frame[["image", "year"]].to_parquet(tmp_path / "years", partition_cols=["year"])
    with pytest.raises(ValueError, match=r"\['year'\]"):
        ImageRecords(tmp_path / "years/*/*.parquet")


def _binary_columns():
    padded = [each.ljust(200, b"\0") for each in PICTURES] + [None]
    yield from (pa.array(padded, kind) for kind in (pa.large_binary(), pa.binary_view(), pa.binary(200)))
    yield pa.array(padded).dictionary_encode()
    yield pa.array([{"bytes": each} for each in padded], pa.struct({"bytes": pa.binary_view()}))


@pytest.mark.parametrize("column", _binary_columns(), ids=lambda column: str(column.type)[:16])
@pytest.mark.parametrize("writer", ["uncompressed", "lz4", "zstd", "parquet"])
def test_pictures_of_any_binary_type(tmp_path, column, writer):
    table, path = pa.table({"image": column, "label": range(5)}), tmp_path / "a.feather"
    if writer == "parquet":
        pq.write_table(table, path := tmp_path / "a.parquet")
    else:
        feather.write_feather(table, path, compression=writer, chunksize=2)
    assert served(path) == [(level, level) for level in range(4)] + [None]


def test_compressed_feather_in_a_forked_worker_and_a_compressed_stream(tmp_path):
    table = pa.table({"image": PICTURES, "label": range(4)})
    feather.write_feather(table, tmp_path / "a.feather", chunksize=3)
    dataset = ImageRecords(tmp_path / "a.feather", v2.PILToTensor())
    images, labels = next(iter(DataLoader(dataset, 4, num_workers=1, multiprocessing_context="fork", timeout=100)))
    assert torch.equal(images[:, 0, 0, 0].long(), labels)
    with pa.ipc.new_stream(
        tmp_path / "a.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
    ) as out:
        out.write_table(table)
    with pytest.raises(ValueError, match=r"compressed stream.*write_feather"):
        ImageRecords(tmp_path / "a.arrow")


@pytest.mark.parametrize("name", ["run[1]", "run{1,2}", "run?"])
def test_a_folder_that_exists_is_no_pattern(tmp_path, monkeypatch, name):
    for folder, label in (name, 7), ("run1", 0), ("run2", 0):
        (tmp_path / folder).mkdir()
        shard(tmp_path / folder / "train-0.tar", f"a.png=1 a.cls={label}")
    monkeypatch.chdir(tmp_path / name)
    monkeypatch.setenv("HOME", str(tmp_path / name))
    for source in "*.tar", "train-{0..0}.tar", "~/train-[0-9].tar", tmp_path / name / "*.tar":
        assert served(source) == [(1, 7)]
    assert list(load_config("image-records", root=tmp_path / name).dataset("train").targets) == [7]
    assert len(served(tmp_path / "run[12]" / "*.tar")) == 2


def test_patterns_are_joined_as_in_webdataset(tmp_path):
    for level, name in enumerate(["a-0", "a-1", "b"]):
        shard(tmp_path / f"{name}.tar", f"a.png={level}")
    source = f"{tmp_path}/b.tar::{tmp_path}/a-{{0..1}}.tar"
    theirs = [Image.open(io.BytesIO(each["png"])) for each in webdataset.WebDataset(source, shardshuffle=False)]
    assert [level for level, _ in served(source)] == [image.getpixel((0, 0))[0] for image in theirs] == [2, 0, 1]


def test_a_picture_under_an_unknown_extension_is_not_dropped(tmp_path):
    members = {"a.png": PICTURES[1], "b.img": PICTURES[2], "README.md": b"Birds", "c.png": PICTURES[3]}
    path = write_tar(tmp_path / "a.tar", members.items())
    assert served(path) == [(1, -1), (2, -1), (3, -1)]
    assert served(path, image="png") == [(1, -1), None, (3, -1)]


def test_class_names_under_cls_are_refused_with_the_reason(tmp_path):
    with pytest.raises(ValueError, match="must hold a whole number"):
        served(shard(tmp_path / "a.tar", "a.png=1 a.cls=tern"))


def test_a_label_is_text_in_every_shard_or_in_none(tmp_path):
    shards = [shard(tmp_path / f"{at}.tar", f"a.png=1 a.label={text}") for at, text in enumerate(["1.50", "tern"])]
    assert served(shards) == [(1, "1.50"), (1, "tern")]


def test_a_folder_above_all_files_gives_way_to_a_label_column(tmp_path):
    def saved(folder, column):
        (tmp_path / folder).mkdir()
        pq.write_table(pa.table({"image": PICTURES[:1], column: [7]}), tmp_path / folder / "a.parquet")
        return tmp_path / folder / "a.parquet"

    path = saved("target=prod", "label")
    assert served(path) == [(0, 7)]
    assert served(path, label="target") == [(0, "prod")]
    for source in [path, saved("target=test", "label")], saved("target=dev", "class_id"):
        with pytest.raises(ValueError, match="several fields"):
            ImageRecords(source)
