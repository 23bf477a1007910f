"""Programs written against a release keep working, and what it stored keeps opening. It wrote these files itself."""

import importlib
import json
import pickle
from pathlib import Path

import PIL
import pytest

from tests.released import make
from torchdata_vision import ReproducibleSampler, load_config, paddle

RELEASES = sorted(path.parent for path in Path(make.__file__).parent.glob("*/facts.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def facts(release):
    return json.loads((release / "facts.json").read_text())


def test_there_is_a_release():
    assert RELEASES


def test_names_parameters_and_members(facts):
    for place, old in facts["names"].items():
        module, name = place.split(":")
        value = getattr(importlib.import_module(module), name)
        new = make.parameters(value)
        by_position = [each for each in old["parameters"] if each[1].startswith("POSITIONAL")]
        assert new[: len(by_position)] == by_position, place
        assert all(each in new for each in old["parameters"]), place
        assert not [each for each in new if each[2] and each not in old["parameters"]], place
        assert all(hasattr(value, member) for member in old["members"]), place


def test_flags_config_keys_and_json_fields(facts, tmp_path):
    for kind, now in ("flags", make.flags()), ("config keys", make.config_keys()), ("json", make.json_fields(tmp_path)):
        for name, old in facts[kind].items():
            assert set(old) <= set(now[name]), name


def test_pickled_presets_give_the_same_draws_and_pixels(release, facts, tmp_path):
    pickled = pickle.loads((release / "presets.pickle").read_bytes())
    for recipes in pickled, make.recipes():
        digests = {name: make.digest(name, recipe, tmp_path) for name, recipe in recipes.items()}
        changed = {name for name, digest in facts["digests"].items() if digests[name] != digest}
        # Before version 13, Pillow resizes the two axes of one of these crops in the other order, and so do we.
        assert changed == ({"random_resized_crop"} if int(PIL.__version__.split(".")[0]) < 13 else set())


def test_configs(facts, tmp_path):
    for name, text in facts["configs"].items():
        (tmp_path / f"{name}.yaml").write_text(text)
        assert load_config(tmp_path / f"{name}.yaml").splits[0] == "train"


def test_sampler_state(facts):
    sampler = ReproducibleSampler(range(10))
    sampler.load_state_dict(facts["sampler"]["state"])
    assert list(sampler) == facts["sampler"]["order"]


def test_mean_file(release, facts, tmp_path):
    recipe = paddle.provider_transform(False, 8, 8, mean_meta=release / "mean.npz")
    assert make.digest("mean", recipe, tmp_path) == facts["mean"]
