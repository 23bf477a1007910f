"""Shards and tables, as webdataset and datasets write them."""

import json
import os
import pickle
import shutil
import sys

import numpy as np
import pytest
import torch
from fakes import fake_photos
from storing import CROP, assert_same, batches, hub_dataset, rows_of, write_shards, write_tar
from typer.testing import CliRunner

from torchdata_vision import ImageFolder, ImageRecords, ReproducibleSampler, load_config, make_loader
from torchdata_vision.cli.app import app
from torchdata_vision.sources.records import parquet, row_groups

os.environ["HF_HUB_OFFLINE"] = "1"  # It is read on import.
datasets, pa = pytest.importorskip("datasets"), pytest.importorskip("pyarrow")
pytest.importorskip("webdataset")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return fake_photos(tmp_path_factory.mktemp("records") / "photos", each=4)


@pytest.fixture(scope="module")
def sources(photos):
    folder, table = photos.parent, hub_dataset(photos)
    table.save_to_disk(folder / "saved", num_shards=2)
    for part in range(2):
        table.shard(2, part, contiguous=True).to_parquet(folder / f"train-{part}.parquet", batch_size=2)
    return {
        "shards": write_shards(photos, folder),
        "range": f"{folder}/train-{{00..02}}.tar",
        "parquet": sorted(folder.glob("*.parquet")),
        "arrow": folder / "saved" / "*.arrow",
        "memory": table,
        "loaded": datasets.load_from_disk(str(folder / "saved")),
        "paths": datasets.Dataset.from_dict(
            {"image": list(ImageFolder(photos).paths), "label": ImageFolder(photos).targets}
        ).cast_column("image", datasets.Image()),
    }


@pytest.mark.parametrize("kind", ["shards", "range", "parquet", "arrow", "memory", "loaded", "paths"])
def test_records_give_what_files_give(photos, sources, kind):
    dataset = ImageRecords(sources[kind], CROP)
    assert dataset.classes == (None if kind in ("shards", "range", "paths") else ["auk", "gull", "tern"])
    assert type(dataset[0][1]) is int and dataset.verify() == [] and "fused" in dataset.explain()
    assert_same(pickle.loads(pickle.dumps(dataset)), photos)
    assert_same(dataset, photos, "fork")
    for form in "auto", "auto", "encoded", "encoded":
        cached = ImageRecords(sources[kind], CROP, cache=True, cache_form=form, threads=2)
        assert_same(cached, photos)
    assert batches(cached.subset([9, 2, 2, 5]).subset([0, 1, 2])) == batches(
        ImageFolder(photos, CROP).subset([9, 2, 2])
    )


def test_records_reach_a_worker_that_is_not_forked(photos, sources):
    joined = torch.utils.data.ConcatDataset([ImageRecords(sources[kind], CROP) for kind in sources])
    assert batches(joined, "forkserver") == batches(joined)


def test_a_dataset_keeps_its_selection_and_order(sources):
    chosen = sources["loaded"].shuffle(seed=0, keep_in_memory=True).select([7, 1, 4, 1], keep_in_memory=True)
    ours = ImageRecords(chosen, label="text")
    assert len(ours) == 4
    for (image, text), row in zip(ours, chosen):
        assert np.array_equal(image, row["image"]) and text == row["text"]
    assert ImageRecords(chosen).targets.tolist() == list(chosen["kind"])
    relabelled = chosen.with_transform(lambda rows: 1 / 0)
    with pytest.raises(ValueError, match=r"would not be run.*with_format\(None\)"):
        ImageRecords(relabelled)
    assert ImageRecords(relabelled.with_format(None))[0][1] == chosen[0]["kind"]
    with pytest.raises(TypeError, match=r"splits: \['train'\]"):
        ImageRecords(datasets.DatasetDict(train=chosen))
    with pytest.raises(TypeError, match="streaming"):
        ImageRecords(sources["memory"].to_iterable_dataset())


@pytest.mark.parametrize(
    ("kind", "label", "expected"),
    [
        ("shards", "txt", "né 5"),
        ("shards", "json", {"score": 2.5, "tags": ["a"]}),
        ("shards", "json.score", 2.5),
        ("shards", "json.tags", ["a"]),
        ("shards", ["cls", "txt"], (1, "né 5")),
        *((kind, label, expected) for kind in ("parquet", "arrow", "loaded") for label, expected in [([], -1)]),
        *((kind, ["text", "kind"], ("né 5", 1)) for kind in ("parquet", "arrow", "loaded")),
        ("shards", [], -1),
    ],
)
def test_labels(sources, kind, label, expected):
    dataset = ImageRecords(sources[kind], label=label)
    assert dataset[5][1] == dataset.subset([5])[0][1] == expected


def test_rows_of_numbers_collate_as_a_matrix(sources):
    assert sorted(batches(ImageRecords(sources["parquet"], CROP, label="box"))[0][1])[3] == [3, 1.5]


def test_doubt_lists_the_choices(photos, sources, tmp_path):
    data = rows_of(photos)[0][0]
    path = write_tar(tmp_path / "a.tar", {"0.jpg": data, "0.mask.png": data, "0.txt": b"a", "0.json": b"1"}.items())
    for options, message in [
        ({}, r"image= with one of \['jpg', 'mask.png'\]"),
        ({"image": "gif;webp"}, "no pictures called 'gif;webp'"),
        ({"image": "jpg", "label": "cls"}, "no label called 'cls'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ImageRecords(path, **options)
    with pytest.raises(ValueError, match=r"no pictures called 'img'.*\['image'\]"):
        ImageRecords(sources["parquet"], image="img")
    with pytest.raises(ValueError, match="give a pattern"):
        ImageRecords(tmp_path)
    with pytest.raises(FileNotFoundError, match="No file matches"):
        ImageRecords(tmp_path / "*.parquet")
    with pytest.raises(FileNotFoundError, match=r"train-03\.tar does not exist"):
        ImageRecords(sources["range"].replace("02}", "03}"))
    sources["memory"].cast_column("kind", datasets.ClassLabel(names=["a", "b", "c"])).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="other fields or classes"):
        ImageRecords([*sources["parquet"], tmp_path / "b.parquet"])


def test_a_column_of_classes_does_not_displace_the_one_called_label(sources):
    both = sources["memory"].add_column("label", range(len(sources["memory"])))
    with pytest.raises(ValueError, match=r"several fields that may be the label.*'kind'.*'label'"):
        ImageRecords(both)
    named = both.rename_columns({"kind": "class"})
    assert list(ImageRecords(named).targets) == list(named["class"])


def test_a_field_may_have_dots_in_its_name(photos, tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.b/0.x.jpg": rows_of(photos)[0][0], "a.b/0.x.json": b'{"y": 3}'}.items())
    assert ImageRecords(path, image="x.jpg", label="x.json.y")[0][1] == 3


def test_incomplete_records_are_not_passed_over(photos, tmp_path):
    data = rows_of(photos)[0][0]
    members = {"README.md": b"", "0.jpg": data, "0.cls": b"0", "1.cls": b"1", "2.cls": b"2", "2.png": data}
    dataset = ImageRecords(write_tar(tmp_path / "a.tar", members.items()))
    assert dataset.targets.tolist() == [0, 1, 2] and [fault.index for fault in dataset.verify()] == [1]
    dataset = ImageRecords(write_tar(tmp_path / "b.tar", [*members.items(), ("3.jpg", data)]))
    assert [fault.index for fault in dataset.verify()] == [1, 3]


def test_other_writers_tables(photos, tmp_path):
    data, labels = zip(*rows_of(photos))
    table = pa.table({"png": pa.array([b"", *data, None], pa.large_binary()), "target": [0, *labels, 0]}).slice(1)
    for name, compression in ("a.arrow", None), ("b.arrow", "zstd"):
        with pa.ipc.new_file(
            tmp_path / name, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
        ) as f:
            f.write_table(table, 5)
    datasets.Dataset(table).to_parquet(tmp_path / "a.parquet")
    for name in "a.arrow", "b.arrow", "a.parquet":
        dataset = ImageRecords(tmp_path / name, CROP)
        assert [fault.index for fault in dataset.verify()] == [12]
        assert_same(dataset.subset(range(12)), photos)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
        with pytest.raises(ValueError, match=f"{name} can't be read"):
            ImageRecords(tmp_path / name)


def test_a_row_group_is_read_once_with_a_cache_and_waste_is_reported_without(photos, sources, monkeypatch):
    monkeypatch.setattr(row_groups._RecentGroups, "get", lambda *_: None)
    monkeypatch.setattr(row_groups, "_GROUPS_TO_JUDGE", 1)
    monkeypatch.setattr(row_groups, "_WASTE_TO_WARN", 1.5)
    with pytest.warns(UserWarning, match="whole row group.*cache=True"):
        ImageRecords(sources["parquet"])[0]
    dataset, opened, original = ImageRecords(sources["parquet"], cache=True), [], parquet._open
    monkeypatch.setattr(parquet, "_open", lambda *given: opened.extend(given[1:]) or original(*given))
    for index in np.random.default_rng(0).permutation(12):
        dataset[index]
    assert len(opened) == 6


@pytest.fixture
def large(photos, tmp_path, monkeypatch):
    """Parquet of which a process may hold about twelve of the fifty row groups."""
    data = [each for each, _ in rows_of(photos)]
    table = pa.table(
        {"image": [data[at % 12] for at in range(499)], "label": range(499), "sorted": np.arange(499) // 99}
    )
    datasets.Dataset(table).to_parquet(path := tmp_path / "large.parquet", batch_size=10)
    monkeypatch.setattr(row_groups, "_HELD_BYTES", 12 * path.stat().st_size // 50)
    return path


def test_parquet_with_no_cache_is_shuffled_in_blocks(large, monkeypatch):
    dataset, opened, original = ImageRecords(large, CROP, label="label"), [], parquet._open
    monkeypatch.setattr(parquet, "_open", lambda *given: opened.extend(given[1:]) or original(*given))
    loader = make_loader(dataset, 16, num_workers=0)
    first = torch.cat([labels for _, labels in loader]).tolist()
    assert sorted(first) == list(range(499)) and len(opened) <= 50 + 8  # A group may be shared by two lanes.
    assert len({index // 10 for index in first[:8]}) == 8
    assert [index for index in first if index < 10] != list(range(10))
    assert list(loader.sampler)[:50] != first[:50]
    for rank in range(4):
        assert len({index // 10 for index in ReproducibleSampler(dataset, seed=0, rank=rank, num_replicas=4)}) < 18
    with pytest.warns(UserWarning, match="sorted by label"):
        list(ReproducibleSampler(ImageRecords(large, label="sorted"), seed=0))


def test_blocks_are_found_behind_wrappers(large, photos):
    class Wrapper(torch.utils.data.Dataset):
        def __init__(self, inner):
            self.inner = inner

        def __len__(self):
            return len(self.inner)

    dataset, some = ImageRecords(large), np.random.default_rng(0).permutation(499)[:400]
    for wrapped, rows in [
        (dataset.subset(some), some),
        (torch.utils.data.Subset(dataset, some), some),
        (Wrapper(dataset), np.arange(499)),
        (ImageFolder(photos) + dataset, np.r_[[-10] * 12, :499]),
    ]:
        order = list(ReproducibleSampler(wrapped, seed=0))
        assert sorted(order) == list(range(len(wrapped))) and len(set(rows[order[:40]] // 10)) <= 17


def test_an_order_in_blocks_resumes_exactly_or_not_at_all(large):
    dataset = ImageRecords(large)
    whole = ReproducibleSampler(dataset, seed=3)
    whole.set_epoch(2)
    order, state = list(whole), json.loads(json.dumps(whole.state_dict() | {"start": 101}))
    assert order[:4] == [7, 112, 198, 365]  # A saved position means nothing in another order.
    for rank in range(3):
        resumed = ReproducibleSampler(ImageRecords(large), seed=3, rank=rank, num_replicas=3, pad=False)
        resumed.load_state_dict(state)
        assert list(resumed) == order[101 + rank :: 3]
    cached, plain = (ReproducibleSampler(each, seed=3) for each in (ImageRecords(large, cache=True), range(499)))
    assert list(cached) == list(plain)
    for sampler, other in (cached, state), (whole, cached.state_dict()):
        with pytest.raises(ValueError, match="same files and cache="):
            sampler.load_state_dict(other)


def test_sizes_past_the_limits_are_refused(sources, tmp_path, monkeypatch):
    data = sources["parquet"][0].read_bytes()
    (tmp_path / "a.parquet").write_bytes(data[:-8] + (0x7FFFFFFF).to_bytes(4, "little") + data[-4:])
    with pytest.raises(ValueError, match=r"a\.parquet can't be read"):
        ImageRecords(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="the limit is 16,777,216"):
        ImageRecords(write_tar(tmp_path / "a.tar", {"0.jpg": b"a", "0.txt": bytes(17 << 20)}.items()))
    monkeypatch.setattr(row_groups, "LARGEST_GROUP", 100)
    with pytest.raises(ValueError, match="row group of over 100 bytes"):
        ImageRecords(sources["parquet"])


def test_a_missing_extra_is_named(sources, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "torchdata_vision.sources.records.arrow", raising=False)
    monkeypatch.delattr("torchdata_vision.sources.records.arrow", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'torchdata-vision\[arrow\]'"):
        ImageRecords(sources["parquet"])


def test_configs_and_commands(photos, sources, tmp_path):
    assert next(iter(load_config("image-records", root=photos.parent).loader("train", num_workers=0)))[1].shape == (12,)
    shutil.copytree(photos, tmp_path / "set" / "train")
    shutil.copytree(photos / "auk", tmp_path / "set" / "val" / "auk")
    archive, tar = (
        shutil.make_archive(tmp_path / "a", "zip", tmp_path / "set"),
        shutil.make_archive(tmp_path / "a", "tar", photos),
    )
    for data, count in [
        *((sources[kind], 12) for kind in ("shards", "range", "arrow")),
        (sources["parquet"][0], 6),
        (photos.parent / "train-00.tar", 5),
        *((each, 12) for each in (archive, tar, f"{tar}/list.txt")),
        (f"{archive}/val", 4),
    ]:
        result = CliRunner().invoke(app, ["check", str(data), "--json"])
        assert result.exit_code == 0, result.output
        assert json.loads(result.stdout)["samples"] == count
    for command in ["prepare"], ["stats"], ["preview", "--out", str(tmp_path / "sheet.png")]:
        for label in "cls", "txt", "json", "[cls, txt]":
            result = CliRunner().invoke(app, [*command, sources["shards"], "--set", f"label={label}"])
            assert result.exit_code == 0, (label, result.output, result.exception)
    assert CliRunner().invoke(app, ["check", sources["shards"], "--set", "label=[cls, json]"]).exit_code == 0
    for data in sources["shards"], archive:
        result = CliRunner().invoke(
            app, ["bench", data, "--workers=0", "--batch-size=2", "--seconds=0.01", "--rounds=1"]
        )
        assert result.exit_code == 0 and "no cache" in result.output, (result.output, result.exception)
