"""Configs: the included ones, the format, and mistakes in it."""

import shutil
import textwrap
from pathlib import Path

import fakes
import numpy as np
import pytest
import torch
from storing import write_tar
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from torchdata_vision import ListFileImages, ReproducibleSampler, config, load_config

CONFIGS = Path(__file__).parents[2] / "configs"
SMALL = """\
version: 1
source: list
dataset: {list_file: train.list}
loader: {batch_size: 2, num_workers: 0}
splits:
  train:
    recipe:
      - Resize: [8, 8]
      - ToImage
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("configs") / "data", np.random.default_rng(0)
    fakes.fake_cifar(fakes.fake_flowers(root))
    fakes.fake_cityscapes(root / "cityscapes")
    for split in "train", "val":
        for name in "cat", "dog":
            (root / split / name).mkdir(parents=True)
            fakes.picture(rng, 40, 50).save(root / split / name / "a.jpg")
        (root / f"{split}.list").write_text(f"{split}/cat/a.jpg 0\n{split}/dog/a.jpg 1\n")
        photo = (root / split / "cat" / "a.jpg").read_bytes()
        write_tar(root / f"{split}-0.tar", {"0.jpg": photo, "0.cls": b"0", "1.jpg": photo, "1.cls": b"1"}.items())
        images, masks = (sorted(root.glob(f"cityscapes/{kind}/{split}/*/*")) for kind in ("leftImg8bit", "gtFine"))
        (root / "cityscapes" / f"{split}.list").write_text(f"{images[0]} {masks[0]}\n{images[1]} {masks[1]}\n")
    return root


@pytest.fixture
def load(tmp_path, data):
    def load(text):
        (tmp_path / "my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "my.yaml", root=data)

    return load


def with_recipe(steps):
    return SMALL[: SMALL.index("      - Resize")] + textwrap.indent(textwrap.dedent(steps), " " * 6)


def shapes(batch):
    return [shapes(part) for part in batch] if isinstance(batch, list | tuple) else tuple(batch.shape)


# The folder under the fake data, and the start of a training batch of two. "coco" is tested with its data set.
INCLUDED = {
    "cifar100": ("", [(2, 3, 32, 32), (2,)]),
    "cityscapes": ("cityscapes", [(2, 3, 720, 720), [(2, 180, 180), (2, 90, 90), (2, 45, 45)]]),
    "deit": ("", [(2, 3, 224, 224), (2,)]),
    "dino": ("", [[(2, 3, 224, 224)] * 2 + [(2, 3, 96, 96)] * 8, (2,)]),
    "flowers102": ("", [(2, 3, 224, 224), (2,)]),
    "image-folder": ("", [(2, 3, 224, 224), (2,)]),
    "image-list": ("", [(2, 3, 224, 224), (2,)]),
    "image-records": ("", [(2, 3, 224, 224), (2,)]),
    "paddle-cifar": ("", [(2, 3, 32, 32), (2, 1)]),
    "paddle-flowers": ("", [(2, 150_528), (2,)]),
    "paddle-icnet": ("cityscapes", [(2, 3, 720, 720), (2, 1, 180, 180)]),
    "paddle-list": ("", [(2, 150_528), (2,)]),
    "paddle-provider": ("", [(2, 150_528), (2,)]),
    "segmentation-list": ("cityscapes", [(2, 3, 512, 512), (2, 512, 512)]),
}


@pytest.mark.parametrize("name", sorted({path.stem for path in CONFIGS.iterdir()} - {"coco"} | INCLUDED.keys()))
def test_an_included_config_trains_fused_and_evaluates_every_sample_the_same_way(name, data):
    folder, expected = INCLUDED[name]
    loaded = load_config(name, root=data / folder)
    train = loaded.loader("train", batch_size=2, num_workers=0)
    assert shapes(next(iter(train)))[:2] == expected
    assert "as written" not in train.dataset.explain()
    assert loaded.splits[1:]
    for split in loaded.splits[1:]:
        loader = loaded.loader(split, num_workers=0)
        first, second = (torch.cat([batch[0] for batch in loader]) for _ in range(2))
        assert len(first) == len(loader.dataset) and torch.equal(first, second)


def test_included_configs_are_found_where_a_wheel_puts_them(tmp_path, monkeypatch):
    (tmp_path / "package" / "configs").mkdir(parents=True)
    shutil.copy(CONFIGS / "cifar100.yaml", tmp_path / "package" / "configs" / "only-in-the-wheel.yaml")
    monkeypatch.setattr(config, "__file__", str(tmp_path / "package" / "config" / "__init__.py"))
    assert load_config("only-in-the-wheel").splits == ["train", "test"]


def test_a_relative_root_starts_from_the_working_directory(data, monkeypatch):
    monkeypatch.chdir(data.parent)
    assert len(load_config("cifar100").dataset("test")) == fakes.CIFAR_SIZES["test"]
    assert load_config("paddle-flowers").dataset("val").targets == [2, 77, 40]


def test_steps_by_name_give_the_pixels_of_the_same_steps_in_python(load, data):
    recipe = """
        - Resize: {size: 32, interpolation: bicubic}
        - RandomApply: {p: 1, transforms: [{CenterCrop: [20, 24]}, {Pad: {padding: 2, fill: [1, 2, 3]}}]}
        - ToImage
        - ToDtype: {dtype: float32, scale: yes}
        - Normalize: {mean: [5e-1], std: [0.25]}
    """
    steps = [
        v2.Resize(32, InterpolationMode.BICUBIC),
        v2.RandomApply([v2.CenterCrop((20, 24)), v2.Pad(2, (1, 2, 3))], 1),
    ]
    steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.25])]
    expected = ListFileImages(data / "train.list", transform=v2.Compose(steps))
    assert torch.equal(load(with_recipe(recipe)).dataset("train")[1][0], expected[1][0])


def test_arguments_that_are_objects_are_written_as_words(load):
    recipe = """
        - RandomCrop: {size: 8, fill: {mask: 255, others: 0}}
        - AutoAugment: cifar10
        - ToDtype: {dtype: {image: float16, others: null}}
        - RandomErasing: {value: random}
        - MultiView: [[ToImage, RandomInvert], presets.random_resized_crop]
    """
    crop, augment, convert, erase, views = load(with_recipe(recipe)).dataset("train").transform.transforms
    assert crop.fill == {tv_tensors.Mask: 255, "others": 0} and augment.policy == v2.AutoAugmentPolicy.CIFAR10
    assert convert.dtype == {tv_tensors.Image: torch.float16, "others": None} and erase.value is None
    assert [type(view.transforms[0]) for view in views.transforms] == [v2.ToImage, v2.RandomResizedCrop]


def test_every_step_of_torchvision_can_be_named(load):
    for name in config.recipes._MAKERS:
        with pytest.raises(ValueError, match=f"{name}: unknown key 'nonsense'"):
            load(with_recipe(f"{name}: {{nonsense: 1}}"))


def test_a_split_overrides_shared_settings_and_a_caller_overrides_both(load):
    loaded = load(SMALL + "    dataset: {list_file: val.list}\n    loader: {batch_size: 1, seed: 7}\n")
    loader = loaded.loader("train")
    assert (loader.batch_size, loader.num_workers, loader.sampler.seed) == (1, 0, 7)
    assert isinstance(loader.sampler, ReproducibleSampler) and "val" in Path(loader.dataset.paths[0]).parts
    assert loaded.loader("train", batch_size=5).batch_size == 5
    assert loaded.dataset("train", image_mode="L", transform=None)[0][0].mode == "L"


def test_a_sampler_replaces_the_order_that_a_config_sets(load):
    loaded = load(SMALL + "    loader: {shuffle: false, pad: false, seed: 3, drop_last: true}\n")
    for options in {"sampler": [1, 0]}, {"batch_sampler": [[1, 0]]}:
        assert [labels.tolist() for _, labels in loaded.loader("train", **options)] == [[1, 0]]


def test_a_caller_replaces_the_root_and_the_transforms(data):
    dataset = load_config("cityscapes").dataset("val", root=data / "cityscapes", transforms=None)
    assert dataset.paths[0].startswith(str(data)) and dataset.transforms is None


@pytest.mark.parametrize(
    "saved",
    [SMALL.encode("utf-8-sig"), SMALL.encode("utf-16"), SMALL.replace("\n", "\r\n"), f"---\n# Café\n{SMALL}\n\n...\n"],
    ids=["bom", "utf-16", "crlf", "markers"],
)
def test_a_file_as_editors_save_it(load, saved):
    assert shapes(next(iter(load(saved).loader("train")))) == [(2, 3, 8, 8), (2,)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("splits:", "split:", "unknown key 'split'. Did you mean 'splits'"),
        ("batch_size", "batchsize", "loader: unknown key 'batchsize'. Did you mean 'batch_size'"),
        ("list_file", "listfile", "dataset: unknown key 'listfile'. Did you mean 'list_file'"),
        ("recipe", "recipie", "splits: train: unknown key 'recipie'. Did you mean 'recipe'"),
        ("source: list", "source: lists", "unknown source 'lists'. Did you mean 'list'"),
        ("ToImage", "to_image", "unknown step 'to_image'. Did you mean 'ToImage'"),
        ("ToImage", "resize_crop", "Did you mean 'presets.resize_crop'"),
        ("[8, 8]", "{sise: 8}", "recipe: Resize: unknown key 'sise'. Did you mean 'size'"),
        ("[8, 8]", "{size: 8, interpolation: cubic}", "unknown value 'cubic'. Did you mean 'bicubic'"),
        ("ToImage", "presets.cifar", "presets.cifar: the key 'train' is missing"),
        ("ToImage", "presets.cifar: {train: maybe}", "train is 'maybe'. Input should be a valid boolean"),
        ("ToImage", "RandomInvert:\n        p: 1", "is not one step.*indent"),
        ("batch_size: 2", "batch_size: 0", "batch_size is 0. Input should be greater than 0"),
        ("batch_size: 2", "batch_size: 064", "line 4: YAML reads 064 in another base"),
        ("batch_size: 2", "batch_size: 1.024", "batch_size is 1.024"),
        ("batch_size: 2, ", "", "splits: train: loader: the key 'batch_size' is missing"),
        ("list_file: train.list", "", "the key 'list_file' is missing"),
        ("train.list", "train.list, classes: [no, yes]", "classes is .False, True.*quote"),
        ("train.list", "train.list, cache: None", "line 3: YAML reads None as text. Write false"),
        ("version: 1", "version: 1\nroot: 2020-13-45", "line 2: YAML reads 2020-13-45 as a date. Quote it"),
        ("version: 1\n", "", "the key 'version' is missing"),
        ("version: 1", "version: 2\nnew_key: 1", "has version 2, and this release reads version 1"),
        ("source: list", "source: list\nsource: folder", "line 3: 'source' is given twice"),
        ("  train:", "\ttrain:", "line 6: .*indented with spaces"),
        ("source: ", "source:\xa0", "no-break spaces"),
        (SMALL, "", "the key 'version' is missing"),
        (SMALL, "a.jpg 0", "Give lines of 'key: value'"),
        (SMALL, "#" * 300_000, "larger than 256,000 bytes"),
        (SMALL, "- " * 1_000, "nested too deeply"),
        ("[8, 8]", "&again [*again, *again]", "over 10,000 values"),
        # Nothing that a config names is imported or called.
        ("ToImage", "!!python/object/apply:os.getcwd []", "line 9: .*without tags"),
        ("ToImage", "os.getcwd", "unknown step"),
        ("ToImage", "Lambda: print", "unknown step 'Lambda'"),
        ("num_workers: 0", "collate_fn: os.getcwd", "unknown collate_fn"),
        ("train.list", "train.list, target_transform: print", "unknown key 'target_transform'"),
    ],
    ids=lambda text: repr(text[:24]),
)
def test_a_mistake_is_located_when_the_config_is_loaded(load, old, new, message):
    with pytest.raises(ValueError, match=rf"my\.yaml.*{message}"):
        load(SMALL.replace(old, new))


def test_other_encodings_are_refused(load):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        load(f"# Café au lait\n{SMALL}".encode("windows-1252"))


def test_mistakes_that_show_later_are_located_too(load):
    with pytest.raises(ValueError, match=r"my\.yaml: splits: train: recipe: RandomInvert: .*p"):
        load(with_recipe("RandomInvert: 2")).dataset("train")
    with pytest.raises(ValueError, match=r"unknown split 'trian'\. Did you mean 'train'"):
        load(SMALL).loader("trian")
    with pytest.raises(FileNotFoundError, match=r"other\.list does not exist.*root="):
        load(SMALL.replace("train.list", "other.list")).loader("train")
    with pytest.raises(FileNotFoundError, match="included configs: cifar100, "):
        load_config("cifar")
