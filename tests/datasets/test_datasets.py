"""The classification data sets: what they serve, and what edits, subsets and subclasses do to it."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torchvision
from caching import entries
from fakes import fake_cifar, fake_flowers, fake_photos
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import (
    Cifar100Augmented,
    Flowers102,
    ImageArrays,
    ImageFiles,
    ImageFolder,
    ListFileImages,
    presets,
)

CROP = v2.Compose([v2.CenterCrop(20), v2.PILToTensor()])
SMALL_CROP = v2.Compose([v2.CenterCrop(9), v2.PILToTensor()])
NOISE = np.random.default_rng(0).integers(0, 256, (9, 23, 31, 3), np.uint8)
LABELS = [0, 0, 0, 1, 1, 1, 2, 2, 2]
ONE_LEVEL = 1 / 255 / 0.224 + 1e-5  # After ImageNet's normalisation.


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = fake_cifar(fake_flowers(tmp_path_factory.mktemp("data")))
    fake_photos(root / "photos")
    return root


@pytest.fixture
def paths(root):
    return sorted(root.glob("photos/*/*.jpg"))


@pytest.fixture(params=[ImageFiles, ImageArrays, ListFileImages, ImageFolder, Flowers102, Cifar100Augmented])
def source(request, root, paths):
    """A class, and the arguments that open it."""
    arguments = {
        ImageFiles: (paths, LABELS),
        ImageArrays: (NOISE.copy(), LABELS),
        ListFileImages: (root / "photos/list.txt",),
        ImageFolder: (root / "photos",),
    }
    return request.param, arguments.get(request.param, (root,))


@pytest.fixture
def dataset(source):
    return source[0](*source[1], transform=CROP)


def plain(dataset, transform=CROP):
    """What a hand-written data set would serve from the same records."""
    images = map(Image.fromarray, dataset.data) if hasattr(dataset, "data") else map(Image.open, dataset.paths)
    return [(transform(image).tolist(), int(label)) for image, label in zip(images, dataset.targets, strict=True)]


def served(dataset, **options):
    batches = DataLoader(dataset, 4, **options)
    return [sample for images, labels in batches for sample in zip(images.tolist(), labels.tolist())]


def test_samples_and_batches_are_the_plain_ones(source, dataset):
    expected = plain(dataset)
    assert "as written" not in dataset.explain()
    assert [(image.tolist(), label) for image, label in dataset] == expected
    assert served(dataset) == served(source[0](*source[1], transform=CROP, fuse=False)) == expected
    assert {type(label) for _, label in dataset} == {int}
    assert dataset.verify() == []


def test_copies_serve_the_same(dataset):
    assert served(pickle.loads(pickle.dumps(dataset))) == served(copy.deepcopy(dataset)) == plain(dataset)


def test_indices(dataset):
    last = len(dataset) - 1
    for index in -1, np.int32(last), torch.tensor(last):
        assert torch.equal(dataset[index][0], dataset[last][0])
    for index in len(dataset), -len(dataset) - 1:
        with pytest.raises(IndexError, match=f"Index {index} "):
            dataset[index]
    with pytest.raises(TypeError):
        dataset[1.0]


def test_no_transform_gives_a_pil_image(source, dataset):
    image, _ = source[0](*source[1], transform=None)[2]
    assert isinstance(image, Image.Image) and CROP(image).tolist() == plain(dataset)[2][0]


def test_subset(dataset):
    expected = plain(dataset)
    for indices in [4, 0, 4, -1], range(1, 5), np.array([3, 1]), torch.tensor([5]), []:
        part = dataset.subset(indices)
        assert type(part) is type(dataset) and part.classes == dataset.classes
        assert served(part) == plain(part) == [expected[index] for index in indices]
        assert "fused" in part.explain()
    assert served(dataset.subset(np.arange(len(dataset)) % 2 == 1).subset([2, 0])) == [expected[5], expected[1]]
    with pytest.raises(IndexError):
        dataset.subset([len(dataset)])
    with pytest.raises(IndexError):
        dataset.subset([True, False])


def test_random_split_is_torchs(dataset):
    theirs = torch.utils.data.random_split(plain(dataset), [0.7, 0.3], torch.Generator().manual_seed(5))
    assert [served(part) for part in dataset.random_split([0.7, 0.3], seed=5)] == [list(part) for part in theirs]


def test_derived_data_sets_leave_the_original_alone(dataset):
    expected, other = plain(dataset), dataset.with_transform(SMALL_CROP)
    assert served(other) == plain(dataset, SMALL_CROP)
    other.targets[0] = dataset.subset([0, 1]).targets[1] = 99
    if isinstance(other, ImageFolder):
        other.samples[0] = other.samples[0][0], 99
    assert other[0][1] == 99
    assert served(dataset) == expected


@pytest.fixture
def labelled_by_targets(dataset):
    if isinstance(dataset, ImageFolder):
        pytest.skip("Its edits are held to torchvision's, in test_folder.py.")


@pytest.mark.usefixtures("labelled_by_targets")
def test_edited_targets_are_served(dataset):
    dataset.targets[1] = 77
    assert dataset[1][1] == served(dataset)[1][1] == dataset.subset([1])[0][1] == 77
    fresh = list(range(len(dataset)))[::-1]
    for kind in list, tuple, torch.tensor, lambda labels: np.array(labels, np.uint8):
        dataset.targets = kind(fresh)
        labels = next(iter(DataLoader(dataset, len(dataset))))[1]
        assert (labels.tolist(), labels.dtype) == (fresh, torch.int64)
    dataset.targets = fresh[1:]
    with pytest.raises(ValueError, match="one for each"):
        dataset[0]


def test_edited_transforms_are_used(dataset):
    dataset.transform = v2.Compose([v2.CenterCrop(9), v2.PILToTensor()])
    assert served(dataset) == plain(dataset, SMALL_CROP)
    dataset.transform.transforms[0].size = 20, 20
    dataset.target_transform = lambda label: label + 10
    assert served(dataset) == [(image, label + 10) for image, label in plain(dataset)]


@pytest.mark.usefixtures("labelled_by_targets")
def test_class_to_idx_follows_classes_and_refuses_edits(dataset, tmp_path):
    dataset.classes = ["b", "a"]
    torch.save(dataset.class_to_idx, tmp_path / "checkpoint.pt")
    assert torch.load(tmp_path / "checkpoint.pt", weights_only=True) == {"b": 0, "a": 1}
    dataset.class_to_idx = {"a": 0, "b": 1}
    with pytest.raises(ValueError, match="assign classes"):
        dataset[0]
    dataset.classes = ["a", "b"]
    assert len(dataset[0]) == 2
    dataset.class_to_idx["a"] = 5
    with pytest.raises(ValueError, match="assign classes"):
        dataset[0]


def test_a_subclass_getitem_runs(source, dataset):
    class Indexed(source[0]):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], index

    indexed = Indexed(*source[1], transform=CROP)
    expected = [(image, index) for index, (image, _) in enumerate(plain(dataset))]
    assert served(indexed) == served(indexed.with_transform(CROP)) == expected
    assert served(indexed.subset([3])) == [(expected[3][0], 0)]
    assert served(torch.utils.data.Subset(indexed, [3])) == [expected[3]]


def test_a_subclass_may_repeat_its_epoch(source, dataset):
    class Repeated(source[0]):
        def __init__(self, times):
            super().__init__(*source[1], transform=CROP)
            self.times = times

        def __len__(self):
            return self.times * super().__len__()

        def __getitem__(self, index):
            return super().__getitem__(index // self.times)

    repeated = Repeated(2)
    assert served(repeated)[1::2] == plain(dataset)
    assert repeated.verify() == [] and "fused" in repeated.explain()
    with pytest.raises(TypeError, match=r"Repeated.__len__.*Subset"):
        repeated.subset([0])


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_a_subset_never_pairs_a_subclass_labels_with_other_images(paths, kind):
    class Noisy(ImageFiles):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], self.noisy[index]

    dataset = Noisy(paths)
    dataset.noisy = kind(LABELS)
    with pytest.raises(TypeError, match=r"Noisy.noisy.*Subset"):
        dataset.random_split([0.5, 0.5])


def test_edits_reach_workers(paths):
    dataset = ImageFiles(paths, LABELS, CROP)
    dataset.paths, dataset.targets = paths[:2:-1], [5, 6, 7, 8, 9, 10]
    assert dataset.paths == list(map(str, paths[:2:-1]))
    assert served(dataset, num_workers=1) == plain(dataset)
    with pytest.raises(TypeError):
        dataset.paths[0] = paths[0]


def test_relative_paths_outlive_a_change_of_directory(root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    datasets = ImageFiles(["photos/auk/0.jpg"]), ListFileImages("photos/list.txt"), ImageFolder("photos")
    assert datasets[2].samples[0] == ("photos/auk/0.jpg", 0)
    monkeypatch.chdir(tmp_path)
    expected = CROP(Image.open(root / "photos/auk/0.jpg"))
    for dataset in datasets:
        assert torch.equal(dataset.with_transform(CROP).subset([0])[0][0], expected)


class Series:
    """Like a column of a shuffled pandas table: indexed by row label, and iterated by position."""

    def __init__(self, values):
        self.values = values

    def __iter__(self):
        return iter(self.values)

    def __getitem__(self, row_label):
        return self.values[::-1][row_label]

    def to_numpy(self):
        return np.array(self.values)


def test_table_columns_are_read_by_position(paths):
    dataset = ImageFiles(Series(paths), Series(LABELS), CROP)
    assert served(dataset) == plain(ImageFiles(paths, LABELS))
    dataset.targets = Series(range(9))
    assert [label for _, label in dataset] == list(range(9))


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        (None, torch.tensor([-1, -1])),
        (np.array([3, 4], np.uint8), torch.tensor([3, 4])),
        (iter([3, 4]), torch.tensor([3, 4])),
        (np.array([0.5, 2], np.float32), torch.tensor([0.5, 2])),
        ([True, False], torch.tensor([True, False])),
        ([[0, 1], [1, 1]], torch.tensor([[0, 1], [1, 1]])),
        (torch.eye(2), torch.eye(2)),
        ([(1, 2), (3, 4)], [torch.tensor([1, 3]), torch.tensor([2, 4])]),
        ([{"id": 1}, {"id": 2}], {"id": torch.tensor([1, 2])}),
    ],
)
def test_kinds_of_target(targets, expected):
    ((_, labels),) = DataLoader(ImageArrays(NOISE[:2], targets, CROP), 2)
    torch.testing.assert_close(labels, expected)


def test_targets_that_are_not_numbers_stay_as_they_are():
    for targets in ["007", "b"], ["a", 1], [[1], [2, 3]]:
        assert [label for _, label in ImageArrays(NOISE[:2], targets)] == targets


def test_editing_a_served_sample_changes_no_record():
    dataset = ImageArrays(NOISE.copy(), np.ones((9, 2)), v2.PILToTensor())
    for part in dataset[0]:
        part.zero_()
    assert np.array_equal(dataset.data, NOISE) and dataset.targets.all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ImageFiles("a.jpg"), "Put it in a list"),
        (lambda: ImageFiles(["a.jpg"], [1, 2]), "1 images and 2 targets"),
        (lambda: ImageFiles(["a.jpg"], {"a.jpg": 1}), "targets is a dict"),
        (lambda: ImageFiles(["a.jpg"], transform=[v2.ToImage()]), "transform is a list.*Compose"),
        (lambda: ImageFiles(["a.jpg"]).with_transform([]), "transform is a list"),
        (lambda: ImageFiles(["a.jpg"], image_mode="BGR"), "'RGB' or 'L'"),
        (lambda: ImageFiles(["a.jpg"], on_error="skip"), "'raise' or 'replace'"),
        (lambda: ImageFiles(["a.jpg"]).prepare(), "cache=True"),
        (lambda: ImageArrays(NOISE / 255), "float64.*uint8"),
        (lambda: ImageArrays(NOISE.transpose(0, 3, 1, 2)), "transpose"),
        (lambda: ImageArrays(NOISE.reshape(9, -1)), "N×H×W×3"),
        (lambda: ListFileImages("list.txt", transform=CROP, train=True), "Pass one of them"),
        (lambda: Flowers102(".", label_base=2), "0 or 1"),
        (lambda: Cifar100Augmented(".", "test"), "True or False"),
    ],
)
def test_mistakes_are_refused_with_a_remedy(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    "data", [NOISE[..., 0], NOISE[..., :1], NOISE[::-1, :, ::2], torch.from_numpy(NOISE)], ids=lambda d: str(d.shape)
)
def test_array_layouts(data):
    expected = [CROP(Image.fromarray(np.asarray(image).squeeze())).tolist() for image in data]
    assert [image for image, _ in served(ImageArrays(data, transform=CROP))] == expected


def test_a_read_only_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "data.npy", NOISE)
    data = np.load(tmp_path / "data.npy", mmap_mode="r")
    dataset = ImageArrays(data, LABELS, CROP)
    assert np.shares_memory(dataset.data, data) and served(dataset) == plain(dataset)


def test_an_image_that_is_too_small_is_named(root):
    dataset = ListFileImages(root / "photos/list.txt", transform=v2.RandomCrop(64))
    with pytest.raises(ValueError, match=r"Sample 0 \(.*list.txt, line 1\).*auk/0.jpg.*pad_if_needed"):
        served(dataset)


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_default_recipe_of_a_list(root, train, mode):
    dataset = ListFileImages(root / "photos/list.txt", train=train, image_mode=mode)
    assert repr(dataset.transform) == repr(presets.resize_crop(train))
    (first, labels), (second, _) = (next(iter(DataLoader(dataset, 4))) for _ in range(2))
    assert (first.shape, first.dtype, labels.dtype) == ((4, 3, 224, 224), torch.float32, torch.int64)
    assert torch.equal(first, second) != train
    if not train:
        assert (first[3] - dataset.transform(Image.open(dataset.paths[3]).convert(mode))).abs().max() <= ONE_LEVEL


def test_every_preset_is_fused_and_gives_plain_tensors(paths):
    for recipe, size in [
        (presets.resize_crop(True, 40, 33), 33),
        (presets.resize_crop(False, 40, 33), 33),
        (presets.random_resized_crop(17), 17),
        (presets.cifar(True), 32),
    ]:
        dataset = ImageFiles(paths, transform=recipe)
        assert "as written" not in dataset.explain()
        assert type(dataset[0][0]) is torch.Tensor and dataset[0][0].shape == (3, size, size)


def test_derived_data_sets_share_the_cache(root, tmp_path):
    dataset = ListFileImages(root / "photos/list.txt", transform=CROP, cache=tmp_path)
    dataset.prepare()
    filled = entries(tmp_path)
    assert len(filled) == len(dataset)
    flipped = v2.Compose([v2.CenterCrop(20), v2.RandomHorizontalFlip(1), v2.PILToTensor()])
    for part in dataset.random_split([0.5, 0.5]):
        assert served(part.with_transform(flipped)) == plain(part, flipped)
    assert entries(tmp_path) == filled


def test_flowers(root):
    train, val = Flowers102(root), Flowers102(root, "val", label_base=1)
    assert [repr(each.transform) for each in (train, val)] == [repr(presets.resize_crop(each)) for each in (1, 0)]
    assert train.classes == torchvision.datasets.Flowers102.classes
    assert val.targets == [2, 77, 40]
    assert [val.classes[label] for label in val.targets] == [train.classes[label - 1] for label in val.targets]


def test_unaugmented_cifar_is_normalised(root):
    dataset = Cifar100Augmented(root, train=False)
    mean, deviation = torch.tensor([[0.5071, 0.4865, 0.4409], [0.2673, 0.2564, 0.2762]])
    expected = ((torch.from_numpy(dataset.data) / 255 - mean) / deviation).permute(0, 3, 1, 2)
    torch.testing.assert_close(next(iter(DataLoader(dataset, 12)))[0], expected, atol=1e-3, rtol=0)


def test_each_cifar_image_of_a_batch_has_its_own_draws(root):
    images = next(iter(DataLoader(Cifar100Augmented(root).subset([0] * 16), 16)))[0]
    assert len(images.unique(dim=0)) > 12


def test_long_tailed_cifar(root):
    class LongTailed(Cifar100Augmented):
        def __init__(self):
            super().__init__(root, transform=CROP, labels="coarse")
            labels = np.array(self.targets)
            kept = [np.flatnonzero(labels == label)[: 3 - label // 7] for label in range(20)]
            self.data = np.vstack([self.data[rows] for rows in kept])
            self.targets = [label for label, rows in enumerate(kept) for _ in rows]

    dataset, whole = LongTailed(), plain(Cifar100Augmented(root, labels="coarse"))
    samples = served(dataset, num_workers=1)
    assert samples == plain(dataset) and len(samples) < len(whole)
    assert all(sample in whole for sample in samples)
    dataset.data[0] = 7
    assert (dataset[0][0] == 7).all()
    dataset.data = dataset.data[:5]
    with pytest.raises(ValueError, match="5 images"):
        served(dataset)
