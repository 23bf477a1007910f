"""The commands, through Typer's runner, on small generated data."""

import hashlib
import json
import os
import pkgutil
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fakes
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import torchdata_vision
from torchdata_vision import CityscapesMultiScale, ImageFolder, ListFileImages, load_config
from torchdata_vision.cache.budget import default_root
from torchdata_vision.cache.listing import list_caches
from torchdata_vision.cli.app import app
from torchdata_vision.sources.published import cifar
from torchdata_vision.tools.caching import drop_from_memory

COLOUR = 200, 90, 30
BRIEFLY = "--seconds 0 --rounds 1 --batch-size 2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory, with two classes in photos/, a list of them, and a list of one plain colour."""
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), []
    for number, name in enumerate(["cat", "cat", "cat", "dog", "dog"]):
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        fakes.picture(rng, 30 + number, 50 + 2 * number).save(f"photos/{name}/{number}.jpg")
        rows.append(f"photos/{name}/{number}.jpg {int(name == 'dog')}\n")
    Path("train.list").write_text("".join(rows))
    Image.new("RGB", (40, 40), COLOUR).save("plain.png")
    Path("plain.list").write_text("plain.png 3\n")
    return tmp_path


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def result_of(line, status=0):
    result = json.loads(run(f"{line} --json", status).stdout)
    assert result["version"] == 1
    return result


def counts(result):
    return {row["name"] or row["id"]: row["count"] for row in result["classes"]}


def area_of(colour, path="preview.png"):
    return (np.abs(np.asarray(Image.open(path), int) - colour).max(2) <= 1).sum()


def write_provider(mean):
    Path("provider.yaml").write_text(
        "{version: 1, source: list, dataset: {list_file: plain.list}, loader: {batch_size: 1}, splits: {train: "
        "{recipe: {paddle.provider_transform: {train: no, image_size: 20, crop_size: 16, swap_channel: [1, 2, 0], "
        f"{mean}}}}}}}}}}}"
    )


@pytest.mark.parametrize("data", ["all", "all.zip"])
def test_the_commands_find_classes_that_start_with_a_dot(data):
    for name in ".22", ".38", ".ipynb_checkpoints":
        shutil.copytree("photos/dog", f"all/train/{name}")
    shutil.copytree("all/train", "all/val")
    shutil.make_archive("all", "zip", "all")
    assert counts(result_of(f"check {data}")) == {".22": 2, ".38": 2}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "torchdata_vision", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and imported.isdisjoint({"torch", "numpy", "pydantic", "PIL"})
    assert all(name in done.stdout for name in ("bench", "preview", "check", "stats", "prepare", "cache", "demo"))


def test_a_mistake_in_a_real_process_is_one_line():
    command = [sys.executable, "-m", "torchdata_vision", "cache", "--root", "photos"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: --root") and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check nothing.list", "included configs: cifar100"),
        ("check ''", "is empty"),
        ("check plain.png", "is one image"),
        ("check photos/cat", "has no folder in it"),
        ("check train.list --split tran", "train.list: unknown split 'tran'. Did you mean 'train'?"),
        ("check train.list --root photos", "--root FOLDER says where the data is"),
        ("check train.list --set label_colum=1", "Did you mean 'label_column'?"),
        ("check train.list --set header", "KEY=VALUE"),
        ("check train.list --write-list train.list", "never overwritten"),
        ("check train.list --write-list nowhere/new.list", "there is no folder nowhere"),
        ("check photos --root elsewhere", "Leave out --root"),
        ("prepare photos --set cache=None", "Write false"),
        ("preview train.list --recipe 'CenterCrop: 0'", "gives an empty picture"),
        ("preview train.list --recipe 'RandomResizedCrop: {size: 10, ratio: [0, 1]}'", "The recipe can't be run"),
        ("stats cifar100", "the prepare command downloads it"),
        ("stats image-list", "train.list does not exist"),
        ("stats train.list --mean-image ./train.list", "part of the data"),
        ("preview plain.list --out plain.png", "part of the data"),
        ("preview --root photos", "none was given"),
        ("preview photos --out sheet", "End its name with .png"),
        ("preview photos --recipe 'Normalize: {mean: [0], std: [1]}'", "The recipe can't be run"),
        ("preview photos --recipe 'RandomCrop: 99'", "smaller than"),
        (f"bench photos --recipe ToImage {BRIEFLY}", "tensors of one size"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(line, message, folder):
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    result = run(line, 2)
    assert message in result.stderr and "Traceback" not in result.stderr and not result.stdout
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


def test_folders_are_recognised_by_their_layout(folder):
    for split in "train", "val":
        shutil.copytree("photos", f"splits/{split}")
    Path("splits/val/cat/0.jpg").unlink()
    assert counts(result_of("check photos")) == counts(result_of("check splits")) == {"cat": 3, "dog": 2}
    assert counts(result_of("check splits --split val")) == {"cat": 2, "dog": 2}
    assert result_of(f"check {fakes.fake_flowers(folder / 'f')} --split test")["samples"] == 5
    assert result_of(f"check {fakes.fake_cifar(folder / 'c')}/cifar-100-python")["samples"] == 40


@pytest.mark.parametrize(("first", "second", "split"), [("Train", "Test", "test"), ("training", "validation", "val")])
def test_folders_of_splits_are_not_classes(first, second, split):
    shutil.copytree("photos", f"splits/{first}")
    shutil.copytree("photos/dog", f"splits/{second}/dog")
    assert counts(result_of("check splits")) == {"cat": 3, "dog": 2}
    assert counts(result_of(f"check splits --split {split}")) == {"dog": 2}


def test_an_empty_class_folder_gets_a_remedy():
    Path("photos/emu").mkdir()
    assert "--set allow_empty=true" in run("check photos", 2).stderr
    assert result_of("check photos --set allow_empty=true")["samples"] == 5


def test_a_tab_can_be_typed():
    Path("tabs.list").write_text("plain.png\t4\n")
    assert counts(result_of(r"check tabs.list --set 'delimiter=\t'")) == {4: 1}


def test_keywords_settle_how_a_list_is_read():
    Path("ids.txt").write_text("id|a|b\nplain|4|é\n", "windows-1252")
    line = "check ids.txt --set suffix=.png --set delimiter=| --set label_column=1 --set encoding=windows-1252"
    assert counts(result_of(line)) == {4: 1}


@pytest.mark.parametrize(
    "recipe",
    [
        "presets.resize_crop: false",
        "paddle.simple_transform: false",
        "paddle.icnet_transform: false",
        "paddle.cifar_transform: false",
        "paddle.provider_transform: {train: no, image_size: 9, crop_size: 8, swap_channel: [1, 2, 0], mean_value: 99}",
        "MultiView: [presets.random_resized_crop, [Resize: 224, PILToTensor]]",
        "[PILToTensor, ToDtype: float32]",
        "[PILToTensor, ToDtype: {dtype: uint8, scale: true}, ToDtype: float32]",
        "FiveCrop: 8",
    ],
)
def test_preview_undoes_the_recipe(recipe):
    run(f"preview plain.list --recipe '{recipe}'")
    assert area_of(COLOUR) == 2 * 224 * 224  # The original, and one view since all are alike.


def test_preview_shows_several_augmentations_and_follows_its_seed():
    def sheet(seed):
        (shown,) = result_of(f"preview photos --samples 1 --views 3 --seed {seed} --out {seed}.png")["shown"]
        assert shown["label"] == Path(shown["path"]).parent.name
        return np.asarray(Image.open(f"{seed}.png"))

    first = sheet(0)
    assert np.array_equal(first, sheet(0)) and not np.array_equal(first, sheet(1))
    assert len({first[30:254, -232 * column :][:, :224].tobytes() for column in (1, 2, 3)}) == 3


def test_preview_lays_masks_over_their_images_and_leaves_ignored_pixels_clear():
    mask = np.zeros((40, 40), np.uint8)
    mask[:, 10:] = 255
    Image.fromarray(mask).save("mask.png")
    Path("pairs.list").write_text("plain.png mask.png\n")
    run("preview cityscapes --root . --set list_file=pairs.list --split val")
    assert area_of(COLOUR) == 2 * 224 * 168
    assert area_of((np.array(COLOUR) + CityscapesMultiScale.palette[0]) / 2) == 2 * 224 * 56


def test_preview_needs_no_data_and_passes_over_faulty_files_with_a_warning():
    assert len(result_of("preview --samples 1")["shown"]) == 1 and Image.open("preview.png").width > 5 * 224
    Path("photos/cat/0.jpg").write_bytes(b"")
    result = run("preview train.list --samples 5 --views 1")
    assert "with 4 samples" in result.stdout and "0.jpg is empty" in result.stderr


def test_check_reports_faults_and_rotation_and_cleans_a_list():
    assert "Every sample can be read" in run("check train.list").stdout
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open("plain.png").save("photos/cat/1.jpg", exif=exif)
    Path("photos/cat/0.jpg").write_bytes(Path("photos/cat/0.jpg").read_bytes()[:-60])
    kept = ["# Pets\r\n", "file,label,note\r\n", 'photos/cat/1.jpg,0,"a,\r\nb"\r\n', "photos/dog/3.jpg,1,=é"]
    rows = [*kept[:2], "photos/cat/0.jpg,0,\r\n", kept[2], 'gone.jpg,1,"c\r\nd"\r\n', kept[3]]
    Path("pets.csv").write_bytes("".join(rows).encode())

    result = result_of("check pets.csv --write-list clean.csv", 1)
    assert [(fault["index"], Path(fault["path"]).name) for fault in result["faults"]] == [(0, "0.jpg"), (2, "gone.jpg")]
    assert [Path(path).name for path in result["rotated"]] == ["1.jpg"] and counts(result) == {0: 1, 1: 1}
    assert Path("clean.csv").read_bytes() == "".join(kept).encode()
    assert "served upright" in run("check clean.csv").stdout

    assert "served as stored" in run("check photos --write-list folder.list", 1).stdout
    cleaned, whole = ListFileImages("folder.list"), ImageFolder("photos")
    assert (list(cleaned.paths), cleaned.targets) == (whole.paths[1:], whole.targets[1:])


def test_a_folder_of_class_tars_is_checked():
    for name in ImageFolder("photos").classes:
        shutil.make_archive(f"tars/{name}", "tar", f"photos/{name}")
    assert counts(result_of("check tars")) == counts(result_of("check photos"))


@pytest.mark.parametrize("faulty", ['gone.jpg,1,says "stop\n', 'gone.jpg,1,"5"" by\n\n7"\n', 'gone.jpg,1,a;"b\r'])
def test_a_cleaned_list_lacks_exactly_the_faulty_rows(faulty):
    header, kept = "file,label,note\n", 'plain.png,0,5" wide\nplain.png,1,\n'
    Path("notes.csv").write_bytes((header + faulty + kept).encode())
    run("check notes.csv --write-list clean.csv", 1)
    assert Path("clean.csv").read_text() == header + kept


@pytest.mark.parametrize(("mark", "codec"), [("\ufeff", "utf-8"), ("\ufeff", "utf-16-be"), ("", "windows-1252")])
def test_a_cleaned_list_keeps_its_encoding(mark, codec):
    Path("old.list").write_text(f"{mark}gone.jpg 1\n# é\nplain.png 0\n", codec)
    run("check old.list --set encoding=windows-1252 --write-list new.list", 1)
    assert Path("new.list").read_bytes() == f"{mark}# é\nplain.png 0\n".encode(codec)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse these names.")
def test_names_that_a_list_cannot_hold_are_left_out_with_a_warning():
    for name in b"caf\xe9.jpg", b"a\\b.jpg":
        shutil.copy("plain.png", f"photos/cat/{os.fsdecode(name)}")
    result = run("check photos --write-list new.list")
    assert "7 samples" in result.stdout and "with 5 samples" in result.stdout
    assert result.stderr.count("Rename it") == 2 and not ListFileImages("new.list").verify()


def test_a_cleaned_list_of_cityscapes_says_how_to_read_it(folder):
    fakes.fake_cityscapes(folder / "city")
    assert "CityscapesMultiScale(root, list_file=" in run("check city --split val --write-list city.list").stderr
    listed = CityscapesMultiScale("city", "val", list_file="city.list")
    assert listed[0][1].equal(CityscapesMultiScale("city", "val")[0][1])


def test_check_writes_no_list_that_would_shift_class_ids():
    Path("names.list").write_text("gone.jpg ant\nplain.png bee\n")
    command = "check names.list --write-list photos/clean.list"
    assert "No sample of 'ant' can be read" in run(command, 2).stderr and not Path("photos/clean.list").exists()
    assert "Give that as its root" in run(f"{command} --set 'classes=[ant, bee]'", 1).stderr


def test_check_finds_faulty_masks_and_counts_pixels(folder):
    fakes.fake_cityscapes(folder / "city")
    masks = sorted(folder.glob("city/gtFine/val/*/*"))
    Image.new("L", (128, 64), 77).save(masks[0])
    Image.new("L", (9, 9), 7).save(masks[1])
    Image.new("L", (128, 64), 26).save(masks[2])
    result = result_of("check city --split val --write-list clean.list", 1)
    assert "77" in result["faults"][0]["reason"] and "9×9" in result["faults"][1]["reason"]
    assert {name: count for name, count in counts(result).items() if count} == {"car": 128 * 64}
    assert counts(result_of("stats clean.list")) == {26: 128 * 64}


def test_a_name_that_would_command_the_terminal_is_printed_as_text():
    Path("photos/cat/\x1b[2J.jpg").touch()
    assert "\\x1b[2J.jpg is empty" in run("check photos", 1).stdout


def test_stats_match_numpy(folder):
    pixels = np.concatenate([np.asarray(Image.open(path)).reshape(-1, 3) for path in folder.glob("photos/*/*")]) / 255
    result = result_of("stats train.list")
    assert result["mean"] == pytest.approx(pixels.mean(0)) and result["std"] == pytest.approx(pixels.std(0))
    assert result["width"] == {"least": 50, "median": 54, "most": 58} and result["height"]["most"] == 34
    assert counts(result) == {0: 3, 1: 2} and f"{pixels.std(0)[0]:.4f}" in run("stats train.list").stdout
    assert result_of("stats photos --samples 2")["measured"] == 2

    data = load_config("cifar100", root=fakes.fake_cifar(folder)).dataset("test").data / 255
    assert result_of("stats cifar100 --root . --split test")["std"] == pytest.approx(data.std((0, 1, 2)))


def test_the_mean_image_is_in_the_order_of_the_recipe_that_reads_it():
    write_provider("mean_meta: mean.npz")
    run("stats provider.yaml --mean-image mean.npz")
    assert not load_config("provider.yaml").dataset("train")[0][0].any()
    run("preview provider.yaml")
    assert area_of(COLOUR) == 2 * 224 * 224


def test_prepare_fills_the_cache_that_training_reads_and_cache_clears_only_caches(folder):
    assert result_of("prepare train.list")["cache"]["entries"] == 5
    filled = list_caches()
    ListFileImages("train.list", train=True, cache=True)[0]
    assert list_caches() == filled
    run("prepare plain.list")
    (default_root() / "notes.txt").write_text("mine")

    assert {each["source"] for each in result_of("cache")["caches"]} == {str(folder), str(folder / "photos")}
    run("cache train.list --clear")
    (left,) = list_caches()
    assert left.source == str(folder) and left.path.name in run("cache").stdout
    assert "Cleared 1 cache" in run(f"cache {left.path.name} --clear").stdout

    run("prepare photos --set cache=elsewhere")
    assert not list_caches() and len(list_caches("elsewhere")) == 1
    run("cache --folder elsewhere --clear")
    assert not any(Path("elsewhere").iterdir()) and (default_root() / "notes.txt").exists()
    assert "The cache is off" in run("prepare photos --set cache=false").stderr


def test_prepare_downloads_from_a_mirror(folder, monkeypatch):
    archive = fakes.fake_cifar(folder / "mirror", archive=True) / cifar.ARCHIVE
    monkeypatch.setattr(cifar, "MD5", hashlib.md5(archive.read_bytes()).hexdigest())
    line = f"prepare cifar100 --set mirror={archive.parent}"
    run(f"{line} --no-download", 2)
    assert result_of(line)["samples"] == 40 and Path("data", cifar.ARCHIVE).exists()


def test_bench_times_each_loader_and_leaves_nothing_behind(folder, monkeypatch):
    (folder / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "temporary"))
    result = result_of(f"bench train.list --workers 0 {BRIEFLY}")
    assert list(result["images_per_second"]) == ["torchvision", "no cache", "cached"]
    assert min(result["images_per_second"].values()) > 0
    assert "fused" in result["plan"] and "temporary" not in result["plan"]
    assert [step["step"] for step in result["torchvision_steps"]][:3] == ["decoding", "Resize", "RandomCrop"]
    assert not any(default_root().parent.iterdir()) and not any((folder / "temporary").iterdir())


@pytest.mark.parametrize("slow", ["cache.packs._read", "reading.files.decode_windows"])
def test_bench_says_whether_the_caches_disk_is_slower_than_decoding(folder, monkeypatch, slow):
    real = pkgutil.resolve_name(f"torchdata_vision.{slow}")
    monkeypatch.setattr(f"torchdata_vision.{slow}", lambda *given, **more: time.sleep(0.02) or real(*given, **more))
    (folder / "disk").mkdir()
    if not drop_from_memory(folder / "disk"):
        pytest.skip("This file system keeps its files in memory.")
    result = result_of(f"bench train.list --workers 0 --set cache=disk/cache {BRIEFLY}")
    assert f"the disk of {folder / 'disk'}, the cache gives {result['cached_on_disk']:,.0f}" in result["advice"][0]
    assert ("slower than decoding" in result["advice"][0]) == (slow == "cache.packs._read")
    assert not any((folder / "disk").iterdir())


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="Needs a file system in memory.")
def test_bench_takes_no_memory_for_a_disk():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        result = result_of(f"bench train.list --workers 0 --set cache={memory} {BRIEFLY}")
    assert result["cached_on_disk"] is None and "disk" not in " ".join(result["advice"])


def test_cache_lists_and_clears_any_version(folder):
    (other := Path("both/pixels-v7-0123456789abcdef/ab")).mkdir(parents=True)
    (other / "entry").write_bytes(bytes(1000))
    run("prepare train.list --set cache=both")
    current, other = result_of("cache --folder both --clear")["caches"]
    assert (current["entries"], other["entries"], other["nbytes"]) == (5, 0, 1000)
    assert not any(Path("both").iterdir())


def test_bench_names_a_costly_step_that_runs_as_written():
    recipe = "[Resize: [64, 64], ElasticTransform: {sigma: 5}, ToImage]"
    result = result_of(f"bench photos --recipe '{recipe}' --workers 0 {BRIEFLY}")
    assert any("ElasticTransform runs as written" in line for line in result["advice"])


def test_bench_prints_the_plan_the_rates_and_each_steps_share():
    printed = run(f"bench train.list --workers 0 {BRIEFLY}").stdout
    assert sum(int(line.split()[-1][:-1]) for line in printed.splitlines() if " ms " in line) in range(96, 105)
    assert "fused" in printed and len([line for line in printed.splitlines() if line.endswith("×")]) == 3


def test_bench_takes_arrays_masks_and_workers(folder):
    fakes.fake_cityscapes(fakes.fake_cifar(folder))
    assert "torchdata_vision" in result_of(f"bench paddle-cifar --root . --workers 1 {BRIEFLY}")["images_per_second"]
    assert "cached" in result_of(f"bench paddle-icnet --root . --split val --workers 0 {BRIEFLY}")["images_per_second"]


def test_demo_ends_in_one_table_and_the_next_step(monkeypatch):
    monkeypatch.setattr("torchdata_vision.tools.speed.usable_cpus", lambda: 1)
    switches = []

    def install(**options):
        switches.append(switch := torchdata_vision.install(**options))
        return switch

    monkeypatch.setattr("torchdata_vision.tools.speed.install", install)
    heading, table, advice = run("demo --quick").stdout.split("\n\n")
    assert heading.startswith("Generated pictures") and advice.endswith("torchdata-vision run python train.py\n")
    assert [row.endswith("×") for row in table.splitlines()] == [False] + [True] * 5 and "run --cache" in table
    # The first two turns start the workers, which go on counting there.
    assert [switch.report()[:20] for switch in switches[:2]] == ["100% of the pictures"] * 2
    assert not list_caches()
