"""However samples are asked for, they are the same, and they are made in as few kernel calls as the call allows."""

import os
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from fakes import fake_cityscapes, fake_photos
from PIL import Image
from processes import in_child
from replay import assert_same
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset
from torchvision.transforms import v2

from torchdata_vision import (
    CityscapesMultiScale,
    ImageArrays,
    ImageFiles,
    ImageFolder,
    ReproducibleSampler,
    presets,
    transforms,
)
from torchdata_vision.engine import kernel_calls
from torchdata_vision.reading import reader

NOISE = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
CROP = presets.random_resized_crop(16)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return fake_photos(tmp_path_factory.mktemp("photos"), each=8)


@pytest.fixture
def kernel_threads():
    """The thread of each call of the kernel."""
    threads, run_pass = [], kernel_calls.run_pass
    with mock.patch.object(
        kernel_calls, "run_pass", lambda *args: threads.append(threading.get_ident()) or run_pass(*args)
    ):
        yield threads


def keyed_epoch(dataset, batch_size=12, **options):
    return list(DataLoader(dataset, batch_size, sampler=ReproducibleSampler(dataset, seed=1), **options))


def test_pictures_of_any_sizes_take_one_kernel_call(photos, kernel_threads):
    keyed_epoch(ImageFolder(photos, CROP), 24)
    assert len(kernel_threads) == 1


def test_a_batch_past_the_budget_goes_in_chunks_to_the_same_bytes(photos, monkeypatch, kernel_threads):
    expected = keyed_epoch(ImageFolder(photos, CROP), 24)
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 4000)
    assert_same(keyed_epoch(ImageFolder(photos, CROP), 24), expected)
    assert 3 < len(kernel_threads) < 24


@pytest.mark.filterwarnings("ignore:.*takes its place")
def test_a_bad_file_costs_only_its_own_sample(photos, tmp_path):
    paths = [*sorted(photos.glob("*/*.jpg")), tmp_path / "cut.jpg", tmp_path / "missing.jpg"]
    paths[-2].write_bytes(paths[0].read_bytes()[:-60])
    dataset = ImageFiles(paths, range(26), CROP, on_error="replace")
    keyed_epoch(dataset, 26)  # The first report surveys the files.
    with mock.patch.object(reader, "ImageFile", wraps=reader.ImageFile) as opened:
        ((_, labels),) = keyed_epoch(dataset, 26)
    assert set(labels.tolist()) == set(range(24)) and opened.call_count <= 24 + 1 + 4


def in_calling_thread(image):
    assert threading.current_thread() is threading.main_thread()
    return image


RECIPES = {
    "fused": CROP,
    "as written": v2.Compose([v2.Resize(30), in_calling_thread, CROP]),
    "views": transforms.MultiView([CROP, CROP]),
}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("cache", [False, True])
def test_any_number_of_threads_gives_the_same_bytes(photos, recipe, cache, kernel_threads):
    expected = keyed_epoch(ImageFolder(photos, recipe))
    assert set(kernel_threads) == {threading.get_ident()}
    for threads in 2, 5, 40:
        assert_same(keyed_epoch(ImageFolder(photos, recipe, threads=threads, cache=cache)), expected)
    assert len(set(kernel_threads)) > 2


def test_threads_on_arrays_and_masks(tmp_path):
    streets, recipe = fake_cityscapes(tmp_path), presets.cityscapes(True, 48)
    for make in (
        lambda threads: ImageArrays(NOISE, range(24), presets.cifar(True), threads=threads),
        lambda threads: CityscapesMultiScale(streets, transforms=recipe, threads=threads),
    ):
        assert_same(keyed_epoch(make(3)), keyed_epoch(make(1)))


def test_threads_that_the_parent_used_do_not_hang_a_worker(photos):
    def load():
        dataset = ImageFolder(photos, CROP, threads=2)
        expected = keyed_epoch(dataset)
        assert_same(keyed_epoch(dataset, num_workers=2, multiprocessing_context="fork", timeout=60), expected)

    in_child(load)


def test_an_error_in_a_thread_names_its_sample(photos, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"Sample 24: .*gone\.jpg"):
        keyed_epoch(ImageFiles([*photos.glob("*/*.jpg"), tmp_path / "gone.jpg"], None, CROP, threads=3), 25)
    with pytest.raises(ValueError, match="threads is 0"):
        ImageFolder(photos, threads=0)


def parts(*bounds):
    return [ImageArrays(NOISE[begin:end], range(begin, end), presets.cifar(True)) for begin, end in bounds]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sum_draws_as_one_data_set_does(workers, kernel_threads):
    first, second, third, whole = parts((0, 5), (5, 14), (14, 24), (0, 24))
    joined = first + second + third
    assert isinstance(joined, ConcatDataset)
    served = keyed_epoch(joined, num_workers=workers)
    assert len(kernel_threads) <= 2 * 3
    assert_same(served, keyed_epoch(whole))


def test_a_data_set_added_to_itself_has_new_draws():
    (dataset,) = parts((0, 4))
    ((images, labels),) = keyed_epoch(dataset + dataset)
    assert sorted(labels.tolist()) == [0, 0, 1, 1, 2, 2, 3, 3] and len(images.unique(dim=0)) == 8


def test_a_sum_does_not_read_beyond_a_member_that_has_shrunk():
    first, second = ImageArrays(NOISE, transform=CROP), ImageArrays(NOISE, transform=CROP)
    joined = first + second
    first.data = first.data[:3].copy()
    with pytest.raises(IndexError, match="Join it again"):
        keyed_epoch(joined)


def test_a_sum_of_unlike_data_sets(photos, kernel_threads):
    (ours,), small = parts((0, 20)), ImageFolder(photos, CROP, lambda label: -label)
    theirs = TensorDataset(torch.zeros(4, 3, 32, 32), torch.arange(4))
    for joined, calls in (ours + theirs, 1), (ours + small, 1 + len(small)):
        kernel_threads.clear()
        samples = keyed_epoch(joined, 50, collate_fn=list)
        assert len(kernel_threads) <= calls
        assert_same(samples, keyed_epoch(ConcatDataset(joined.datasets), 50, collate_fn=list))


def subclass(before=lambda self, index: index):
    class AsDict(ImageArrays):
        def __getitem__(self, index):
            image, label = super().__getitem__(before(self, index))
            return {"pixels": image * 2, "label": label}

    return AsDict(NOISE.copy(), range(24), presets.cifar(True), lambda label: label + 1)


def draw(self, index):
    torch.rand(1)
    return index


def reseed(self, index):
    torch.manual_seed(5)
    return index


def edit_a_step(self, index):
    self.transform.transforms[1].p = index % 2
    return index


def swap_the_transform(self, index):
    self.transform = presets.cifar(index % 2 == 0)
    return index


def edit_the_picture(self, index):
    self.data[index, 8:24] = 255
    return index


@pytest.mark.parametrize(
    "before",
    [
        lambda self, index: index,
        lambda self, index: index // 2,
        draw,
        reseed,
        edit_a_step,
        swap_the_transform,
        edit_the_picture,
    ],
)
def test_a_subclass_gets_what_it_would_one_sample_at_a_time(before):
    torch.manual_seed(0)
    samples, dataset = subclass(before).__getitems__(list(range(24))), subclass(before)
    torch.manual_seed(0)
    assert_same(samples, [dataset[index] for index in range(24)])


def test_a_subclass_keeps_one_kernel_call_a_batch(kernel_threads):
    dataset = subclass()
    batches = keyed_epoch(dataset) + list(DataLoader(dataset, 12, shuffle=True))
    assert len(kernel_threads) == len(batches) == 4 and "AsDict.__getitem__ runs for each sample" in dataset.explain()
    assert_same(keyed_epoch(dataset, num_workers=1), batches[:2])


def test_a_batch_that_was_made_ahead_in_vain_is_the_last():
    with mock.patch.object(kernel_calls, "run_pass", wraps=kernel_calls.run_pass) as run_pass:
        assert len(list(DataLoader(subclass(reseed), 8))) == 3
    pictures = [len(call.args[1]) for call in run_pass.call_args_list]
    assert pictures[0] == 8 and set(pictures[1:]) == {1}


def test_a_subclass_may_make_its_file_when_it_is_asked_for(tmp_path):
    class OnDemand(ImageFiles):
        def __getitem__(self, index):
            Image.fromarray(NOISE[index]).save(self.paths[index])
            return super().__getitem__(index)

    paths = [tmp_path / f"{number}.png" for number in range(4)]
    ((images, _),) = DataLoader(OnDemand(paths, transform=v2.PILToTensor()), 4)
    assert np.array_equal(images.permute(0, 2, 3, 1), NOISE[:4])


def test_explain_folds_repeated_views_and_says_when_samples_take_turns(photos):
    local = [presets.random_resized_crop(8) for _ in range(8)]
    text = ImageFolder(photos, transforms.MultiView([CROP, CROP, *local])).explain()
    assert text.count("RandomResizedCrop") == 2 and "1-2: " in text and "3-10: " in text and "one at a time" not in text
    for dataset in ImageFolder(photos, CROP, fuse=False), ImageFolder(photos, os.fspath, abs):
        assert "Samples run one at a time" in dataset.explain()


@pytest.mark.parametrize("between", [[], [v2.Resize((8, 8))], [v2.RandomCrop(9), v2.PILToTensor()]], ids=len)
@pytest.mark.parametrize("last", ["a step", "in a container", "target_transform"])
def test_steps_that_share_state_see_one_sample_at_a_time_in_order(photos, between, last):
    calls = []

    def remember(image):
        calls.append(("remember", image.size))
        return image

    def recall(value):
        calls.append(("recall", calls[-1][1]))
        return value

    ending = {"a step": [recall], "in a container": [v2.RandomApply([recall], 1)], "target_transform": []}[last]
    steps = v2.Compose([remember, *between, *ending, v2.Resize((5, 5)), v2.PILToTensor()])
    dataset = ImageFolder(photos, steps, None if ending else recall)
    list(DataLoader(dataset, 12))
    assert calls == [(name, Image.open(path).size) for path in dataset.paths for name in ("remember", "recall")]
