"""Data behind HTTP and S3 servers that the tests start."""

import functools
import hashlib
import json
import os
import re
import shutil
import signal
import threading
import traceback
from pathlib import Path

import fsspec
import numpy as np
import psutil
import pytest
import torch
from caching import counting_decodes, entries, files_under
from fakes import fake_cityscapes, fake_photos
from PIL import Image
from serving import KEY, RCLONE, SECRET, http_server, s3_server
from storing import CROP, assert_same, batches, check_listing, hub_dataset, write_numbered, write_shards, write_tar
from torchvision.transforms import v2
from training_watched import watch_two_ranks
from typer.testing import CliRunner

from torchdata_vision import (
    CityscapesMultiScale,
    Flowers102,
    ImageFiles,
    ImageFolder,
    ImageRecords,
    ListFileImages,
    load_config,
    make_loader,
    presets,
)
from torchdata_vision.cli.app import app
from torchdata_vision.errors import MachineError
from torchdata_vision.sources.lists.splits import training_lists
from torchdata_vision.sources.stores import remote

os.environ["HF_HUB_OFFLINE"] = "1"  # It is read on import.
pytest.importorskip("aiohttp")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0.001,) * 6)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def photos(tmp_path):
    return fake_photos(tmp_path / "served" / "bucket" / "photos", each=4)


@pytest.fixture
def web(photos):
    with http_server(photos) as server:
        yield server


@pytest.fixture
def s3(photos):
    pytest.importorskip("s3fs")
    if not RCLONE:
        pytest.skip("rclone, which serves S3 for this test, is not installed. Run: make rclone")
    with s3_server(photos.parent.parent) as options:
        yield options


def test_a_url_may_be_the_list_the_root_or_a_row(photos, web, tmp_path):
    rows = (photos / "list.txt").read_text().splitlines()
    (tmp_path / "signed.txt").write_text("".join(f"{web.url}/{row.replace(' ', '?sig=a%2F%3Ab ')}\n" for row in rows))
    for place in (f"{web.url}/list.txt?sig=a", None), (photos / "list.txt", web.url), (tmp_path / "signed.txt", None):
        dataset = ListFileImages(*place, CROP)
        web.gets()
        assert_same(dataset, photos)
        assert sorted(web.requests) == [("GET", row.split()[0]) for row in rows]
    assert web.query == "sig=a%2F%3Ab"
    assert_same(dataset, photos, "fork")
    assert_same(dataset, photos)  # The worker has left the parent's connections alone.
    assert len(load_config("image-list", root=web.url).dataset("train", list_file="list.txt")) == 12


def test_a_held_out_list_looks_for_its_training_list_on_its_own_host():
    found = training_lists("https://me:pw@test.invalid/val.csv?sig=a")
    assert "https://me:pw@test.invalid/train.csv" in found and all("@test.invalid/" in url for url in found)


def test_a_batch_is_fetched_at_once(photos, web):
    dataset, web.gate = ListFileImages(f"{web.url}/list.txt", None, CROP), threading.Barrier(12)
    assert_same(dataset, photos)
    assert not web.gate.broken


def test_faults_of_the_network_are_retried_and_never_replaced(photos, web, monkeypatch):
    dataset = ListFileImages(f"{web.url}/list.txt", None, CROP, on_error="replace")
    web.faults = {"auk/0.jpg": [429, 500, "reset", "short", 503]}
    assert_same(dataset, photos)
    assert web.faults == {"auk/0.jpg": []}
    with monkeypatch.context() as patch:
        patch.setattr(remote, "_PATIENCE", 0.5)
        web.faults = {"auk/0.jpg": ["stall"]}
        assert dataset[0][1] == 0
    for fault, message in (503, "after 7 tries.*503"), ("short", "after 7 tries"), (403, "403.*credentials"):
        web.faults = {"auk/0.jpg": [fault] * 20}
        with pytest.raises(MachineError, match=f"{web.url}/auk/0.jpg can't be read.*{message}"):
            dataset[0]
    web.faults = {"auk/0.jpg": [404]}
    assert [fault.index for fault in dataset.verify()] == [0]


def test_a_zip_is_not_blamed_for_the_network(photos, web):
    shutil.move(shutil.make_archive(photos.parent / "a", "zip", photos), photos)
    dataset = ImageFiles([photos / "auk/0.jpg", f"{web.url}/a.zip/auk/1.jpg"], on_error="replace")
    web.faults = {"a.zip": [None, None, *[503] * 7]}  # Once its size is known.
    with pytest.raises(MachineError, match=r"a\.zip can't be read after 7 tries.*503"):
        dataset[1]


def test_secrets_are_never_shown_or_kept(photos, web, tmp_path):
    base = web.url.replace("//", "//me:hush-1@")
    (photos / "signed.txt").write_text("".join(f"{base}/auk/{number}.jpg?sig=hush-2 0\n" for number in range(5)))
    dataset = ListFileImages(f"{base}/signed.txt?sig=hush-3", None, CROP, cache=tmp_path / "cache")
    dataset[0]
    said = [dataset.explain(), repr(dataset), repr(dataset.paths), repr(dataset.verify())]
    for fault in 403, 500, 404, "reset":
        web.faults = {"auk/0.jpg": [fault] * 99}
        with pytest.raises(OSError, match=r"auk/0\.jpg") as caught:
            ImageFiles(dataset.paths)[0]
        said += traceback.format_exception(caught.value)
    (photos / "signed.txt").write_text(f"{base}/none.jpg?sig=hush-2 0\n")
    with pytest.raises(ValueError, match="does not exist") as caught:
        ListFileImages(f"{base}/signed.txt")
    kept = [file.read_bytes().decode("latin-1") for file in files_under(tmp_path / "cache")]
    assert kept and "hush" not in "".join([*said, *kept, str(caught.value)])


@pytest.mark.parametrize(
    ("form", "limit", "decodes"), [("auto", None, 0), ("auto", "400kB", 12), ("encoded", None, 12)]
)
def test_a_second_epoch_makes_no_request(photos, web, tmp_path, form, limit, decodes):
    for number, path in enumerate(photos.glob("*/*.jpg")):
        Image.open(path).resize((150 + number, 150)).save(path)

    def opened():
        return ListFileImages(
            photos / "list.txt", web.url, CROP, cache=tmp_path / "cache", cache_form=form, cache_limit=limit
        )

    first, expected = opened(), batches(ImageFolder(photos, CROP))
    assert batches(first, "fork") == expected
    second = opened()
    web.gets()
    with counting_decodes() as count:
        assert batches(second) == expected
    assert (web.gets(), count.value) == ([], decodes)
    assert ("keeps the files encoded" in second.explain()) == bool(decodes)
    for pack in {entry.pack for entry in entries(tmp_path / "cache")}:
        pack.write_bytes(pack.read_bytes()[::-1])
    assert batches(second) == expected
    web.gets()
    assert batches(second) == expected and web.gets() == []


@pytest.mark.parametrize("transform", [None, v2.Resize(8)])
def test_pil_images_keep_their_info_with_no_second_request(photos, web, tmp_path, transform):
    paths = [photos / f"{number}.png" for number in range(40)]  # More than are looked at to choose the form.
    for number, path in enumerate(paths):
        Image.new("RGB", (12, 10), number).save(path, icc_profile=b"%d" % number)

    def epoch():
        dataset = ImageFiles([f"{web.url}/{path.name}" for path in paths], None, transform, cache=tmp_path / "cache")
        return [(image.tobytes(), image.info) for image, _ in dataset]

    expected = [(image.tobytes(), image.info) for image, _ in ImageFiles(paths, None, transform)]
    assert epoch() == expected and expected[39][1]["icc_profile"] == b"39"
    web.gets()
    assert epoch() == expected and web.gets() == []


def test_asking_fsspec_for_fresh_clients_leaks_no_connections(photos, web):
    dataset = ListFileImages(f"{web.url}/list.txt", None, CROP, storage_options={"skip_instance_cache": True})
    dataset[0]
    before = psutil.Process().num_fds()
    for _ in range(20):
        dataset[0]
    assert psutil.Process().num_fds() < before + 10


def test_rows_may_lead_out_of_their_folder_in_a_bucket(photos, s3, tmp_path):
    (lists := photos.parent / "lists").mkdir()
    (lists / "list.txt").write_text(re.sub(r"(?m)^(?=.)", "../photos/./", (photos / "list.txt").read_text()))
    dataset = ListFileImages("s3://bucket/lists/list.txt", None, CROP, storage_options=s3, cache=tmp_path / "cache")
    assert_same(dataset, photos)
    expected = batches(dataset)
    shutil.rmtree(photos)  # The listing has vouched for the entries.
    assert batches(dataset) == expected


def test_archives_and_shards_are_read_in_ranges(photos, web):
    pytest.importorskip("datasets"), pytest.importorskip("webdataset")
    shutil.move(shutil.make_archive(photos.parent / "a", "zip", photos), photos)
    write_shards(photos, photos)
    hub_dataset(photos).to_parquet(photos / "a.parquet", batch_size=4)
    hub_dataset(photos).save_to_disk(photos / ".saved")
    assert_same(ImageFolder(f"{web.url}/a.zip", CROP), photos)
    for name in "a.parquet", ".saved/data-00000-of-00001.arrow", "train-{00..02}.tar?sig=a":
        ImageRecords(f"{web.url}/{name}")
        web.gets()
        dataset = ImageRecords(f"{web.url}/{name}", CROP)
        assert web.gets() == []
        assert_same(dataset, photos)
    web.ranges = False
    with pytest.raises(MachineError, match="ignores Range"):
        dataset[0]
    web.faults = {"train-00.tar": ["short"] * 20}  # Which only reading the body would show.
    with pytest.raises(MachineError, match="ignores Range"):
        dataset[0]
    web.ranges, web.faults = True, {}
    shutil.copy(photos / "train-01.tar", photos / "train-00.tar")
    with pytest.raises(MachineError, match="has changed since"):
        dataset[0]
    with pytest.raises(ValueError, match="no listings"):
        ImageFolder(web.url)


def test_a_bucket_is_a_folder_whose_changes_show(photos, s3):
    def opened():
        return [
            ImageFolder("s3://bucket/photos/", CROP, storage_options=s3, cache=True),
            ListFileImages("s3://bucket/photos/list.txt", None, CROP, storage_options=s3, cache=True),
        ]

    for dataset in opened():
        assert_same(dataset, photos, "fork")
    shutil.copy(photos / "tern/0.jpg", photos / "auk/0.jpg")
    later, expected = opened(), batches(ImageFolder(photos, CROP))
    assert batches(later[0]) == expected
    shutil.rmtree(photos / "gull")  # All is in the cache.
    assert batches(later[1]) == expected


def test_an_object_restored_to_its_listed_version_is_not_served_as_the_one_between(photos, s3):
    def opened():
        return ImageFolder("s3://bucket/photos", v2.PILToTensor(), storage_options=s3, cache=True)

    original, listed = (photos / "auk/0.jpg").read_bytes(), opened()
    shutil.copy(photos / "tern/0.jpg", photos / "auk/0.jpg")
    between = listed[0][0]
    (photos / "auk/0.jpg").write_bytes(original)
    restored = opened()[0][0]
    assert torch.equal(restored, ImageFolder(photos, v2.PILToTensor())[0][0]) and not torch.equal(restored, between)


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_shard_replaced_in_a_bucket_is_noticed(photos, s3, kind):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    (folder := photos.parent / "run[1]").mkdir()

    def write(label):
        data = (photos / "auk/0.jpg").read_bytes()
        write_tar(folder / "a.tar", [("0.jpg", data), ("0.cls", b"%d" % label)])
        pq.write_table(pa.table({"image": [data], "label": [label]}), folder / "a.parquet")

    write(1)
    dataset = ImageRecords(f"s3://bucket/run[1]/*.{kind}", storage_options=s3)
    write(2)
    with pytest.raises(MachineError, match="has changed since"):
        dataset[0]


def test_listings_of_several_pages_and_spawned_workers(photos, s3):
    for number in range(1100):
        os.link(photos / "auk/0.jpg", photos / f"auk/more-{number}.jpg")
    dataset, plain = ImageFolder("s3://bucket/photos", CROP, storage_options=s3), ImageFolder(photos, CROP)
    assert [Path(path).name for path in dataset.paths] == [Path(path).name for path in plain.paths]
    some = np.arange(1100, 1112)
    first_page = fsspec.filesystem("s3", **s3).call_s3("list_objects_v2", Bucket="bucket", Prefix="photos/auk/")
    assert first_page["IsTruncated"]
    listing = functools.partial(check_listing, "s3://bucket/photos", s3, len(plain))
    for context in "fork", "spawn":
        assert batches(dataset.subset(some), context, worker_init_fn=listing) == batches(plain.subset(some))


def test_shards_in_a_bucket_and_its_refusals(photos, s3):
    pytest.importorskip("webdataset")
    write_shards(photos, photos.parent)
    assert_same(ImageRecords("s3://bucket/train-*.tar", CROP, storage_options=s3), photos, "fork")
    with pytest.raises(FileNotFoundError, match="s3://bucket/none does not exist"):
        ImageFolder("s3://bucket/none", storage_options=s3)
    wrong = s3 | {"secret": f"{SECRET}-2"}
    with pytest.raises(MachineError, match="credentials") as caught:
        ListFileImages(photos / "list.txt", "s3://bucket/photos", storage_options=wrong)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_the_manuals_bucket(photos, s3, monkeypatch):
    pytest.importorskip("webdataset")
    write_shards(photos, photos.parent)
    monkeypatch.setitem(fsspec.config.conf, "s3", s3)
    (code,) = re.findall(r"(?m)^.*s3://bucket.*$", (Path(__file__).parents[2] / "docs/stores.md").read_text("utf-8"))
    exec(code, names := {"ImageRecords": ImageRecords, "transform": v2.PILToTensor()})
    assert torch.equal(names["image"], ImageRecords(photos.parent / "train-*.tar", v2.PILToTensor())[0][0])


def test_remote_shards_are_shuffled_in_runs_that_share_requests(photos, web):
    write_numbered(photos, photos)
    dataset, local = ImageRecords(f"{web.url}/{{0..3}}.tar", CROP), ImageRecords(photos / "*.tar", CROP)
    web.gets()
    ours, theirs = (
        {int(label): image for batch in make_loader(each, 128, num_workers=0, seed=0) for image, label in zip(*batch)}
        for each in (dataset, local)
    )
    assert len(web.gets()) <= len(ours) / 8 and len(ours) == 1024
    assert all(torch.equal(ours[label], theirs[label]) for label in theirs)


def test_a_shard_signed_anew_is_neither_scanned_nor_fetched_again(photos, web, tmp_path):
    write_numbered(photos, photos, 12)
    first = batches(ImageRecords(f"{web.url}/{{0..3}}.tar?sig=hush", CROP, cache=True))
    web.gets()
    assert batches(ImageRecords(f"{web.url}/{{0..3}}.tar?sig=other", CROP, cache=True)) == first and not web.gets()
    kept = files_under(Path(os.environ["XDG_CACHE_HOME"]))
    assert any("indexes" in str(file) for file in kept) and not any(b"hush" in file.read_bytes() for file in kept)


def test_named_data_sets_in_a_bucket(photos, s3):
    root = fake_cityscapes(photos.parent / "city")
    ours = CityscapesMultiScale("s3://bucket/city", "val", transforms=None, storage_options=s3)
    assert all(np.array_equal(*pair) for pair in zip(ours[1], CityscapesMultiScale(root, "val", transforms=None)[1]))
    with pytest.raises(ValueError, match="local root"):
        Flowers102("s3://bucket", storage_options=s3)


def test_commands_on_a_bucket(photos, s3, tmp_path):
    write_numbered(photos, photos.parent, 12)
    shutil.make_archive(photos.parent / "all", "zip", photos)
    commands = ["check"], ["stats"], ["prepare"], ["preview", "--out", str(tmp_path / "sheet.png"), "--samples=2"]
    for data in "photos", "photos/list.txt", "all.zip", "*.tar":
        for command in commands:
            arguments = f"s3://bucket/{data}", "--json", "--set", f"storage_options={json.dumps(s3)}"
            result = CliRunner().invoke(app, [*command, *arguments])
            assert result.exit_code == 0, (data, command, result.output, result.exception)
            assert json.loads(result.stdout)["samples"] == 12 and SECRET not in result.output


def test_the_example_is_killed_and_resumes_on_the_same_samples(photos, s3, tmp_path, monkeypatch):
    write_numbered(photos, photos.parent)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    monkeypatch.chdir(tmp_path)
    example = str(Path(__file__).parents[2] / "examples" / "shards_torchrun.py")
    options = f"--endpoint-url={s3['endpoint_url']}", "--epochs=1", "--size=16", "--save-every=3"
    assert watch_two_ranks("killed", 5, example, "s3://bucket/*.tar", *options) == [-signal.SIGKILL] * 2
    assert watch_two_ranks("resumed", None, example, "s3://bucket/*.tar", *options) == [0, 0]
    dataset = ImageRecords("s3://bucket/*.tar", presets.random_resized_crop(16), storage_options=s3)
    for rank in range(2):
        loader = make_loader(dataset, 64, num_workers=0, seed=0, rank=rank, num_replicas=2)
        whole = [hashlib.sha256(images.numpy().tobytes()).hexdigest() for images, _ in loader]
        killed, resumed = ((tmp_path / f"{name}-{rank}.out").read_text() for name in ("killed", "resumed"))
        assert resumed.startswith(f"rank {rank} resumes epoch 0 after 384 samples")
        assert [re.findall(r"batch (\w+)", each) for each in (killed, resumed)] == [whole[:5], whole[3:]]


def test_a_missing_back_end_is_named(monkeypatch):
    def missing(*_, **__):
        raise ImportError

    monkeypatch.setattr("fsspec.url_to_fs", missing)
    with pytest.raises(ImportError, match=r"pip install 'torchdata-vision\[s3\]'"):
        ImageFolder("s3://bucket/photos")
