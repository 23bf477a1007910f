"""ImageFolder against torchvision's: the same code must get the same samples from both."""

import pickle
import random
import shutil
import warnings

import numpy as np
import pytest
import torch
import torchvision
from fakes import fake_photos
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets.folder import default_loader

from torchdata_vision import ImageFolder

CROP = transforms.Compose([transforms.CenterCrop(20), transforms.PILToTensor()])
BOTH = ImageFolder, torchvision.datasets.ImageFolder


@pytest.fixture
def root(tmp_path):
    root = fake_photos(tmp_path / ".hidden parent" / "photos", ("tern", "Auk", "10", "9"), each=2)
    (root / "tern/deeper").mkdir()
    Image.open(root / "tern/0.jpg").convert("P").save(root / "tern/deeper/a.PNG")
    (root / "tern/notes.txt").touch()
    return root


def served(dataset, **options):
    batches = DataLoader(dataset, 4, **options)
    return [sample for images, labels in batches for sample in zip(images.tolist(), labels.tolist())]


def assert_same(ours, theirs):
    for name in "root", "classes", "class_to_idx", "targets", "samples", "imgs", "extensions", "loader":
        assert getattr(ours, name) == getattr(theirs, name), name
    assert served(ours) == served(theirs)


@pytest.mark.parametrize("kind", [str, lambda path: path, lambda path: f"{path}/"], ids=["str", "Path", "slash"])
def test_attributes_and_samples(root, kind):
    ours, theirs = (each(kind(root), CROP, lambda label: -label) for each in BOTH)
    assert served(ours) == served(theirs)  # Before the list of samples exists.
    assert_same(ours, theirs)
    assert isinstance(ours, torchvision.datasets.ImageFolder) and ours.imgs is ours.samples
    assert ours.transforms.transform is theirs.transforms.transform
    assert "as written" not in ours.explain()


def test_defaults_give_pil_images_and_leave_exif_alone(root):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(root / "9/0.jpg").save(root / "10/0.jpg", exif=exif)
    ours, theirs = (each(root)[0][0] for each in BOTH)
    assert np.array_equal(ours, theirs)
    upright = ImageOps.exif_transpose(theirs)
    assert np.array_equal(ImageOps.exif_transpose(ours), upright)
    assert np.array_equal(ImageOps.exif_transpose(ImageFolder(root, exif=True)[0][0]), upright)


def test_is_valid_file_and_allow_empty(root):
    for each in BOTH:
        with pytest.raises(FileNotFoundError, match="10, 9, Auk"):
            each(root, is_valid_file=lambda path: path.endswith("PNG"))
    assert_same(*(each(root, CROP, is_valid_file=lambda path: path.endswith("PNG"), allow_empty=True) for each in BOTH))


def leave_litter(root):
    for twin in "tern/._0.jpg", "__MACOSX/tern/._0.jpg", "tern/.AppleDouble/0.jpg", ".sync/._0.jpg", ".vscode/a.json":
        (root / twin).parent.mkdir(parents=True, exist_ok=True)
        (root / twin).write_bytes(b"\0\5\26\7")
    for copy in ".ipynb_checkpoints", "Auk/.ipynb_checkpoints", ".Trash-1000/files":
        shutil.copytree(root / "9", root / copy)


@pytest.mark.parametrize("packing", [None, "zip", "tar", "zip of the folder"])
def test_names_may_start_with_a_dot_and_only_what_tools_leave_is_passed_over(root, tmp_path, packing):
    shutil.copytree(root / "9", root / ".38 calibre/deeper")
    shutil.copytree(root / "10", root / "tern/.young")
    shutil.copy(root / "9/0.jpg", root / "Auk/.22.jpg")
    theirs = BOTH[1](root, CROP)
    leave_litter(root)
    if packing == "zip of the folder":
        shutil.copytree(root / "__MACOSX", root.parent / "__MACOSX")
    if packing:
        root = shutil.make_archive(tmp_path / "all", packing[:3], root.parent if packing[3:] else root)
    ours = ImageFolder(root, CROP)
    assert ours.class_to_idx == theirs.class_to_idx and ours.classes[0] == ".38 calibre"
    assert served(ours) == served(theirs)


def test_a_hidden_class_may_be_empty_or_hold_other_files_where_the_arguments_say_so(root):
    (root / ".22").mkdir()
    (root / ".38").mkdir()
    (root / ".38/0.npy").touch()
    options = {"is_valid_file": lambda path: True, "allow_empty": True}
    theirs = BOTH[1](root, **options)
    (root / "tern/.DS_Store").touch()
    ours = pickle.loads(pickle.dumps(ImageFolder(root, **options)))
    assert (ours.classes, ours.samples) == (theirs.classes, theirs.samples)
    assert ImageFolder(root).classes == theirs.classes[2:]
    with pytest.raises(FileNotFoundError, match="no class folder"):
        ImageFolder(root / ".38")


@pytest.mark.parametrize(
    ("loader", "transform"),
    [
        (lambda path: ImageOps.invert(Image.open(path).convert("L")), CROP),
        (lambda path: transforms.PILToTensor()(Image.open(path).convert("RGB")), transforms.CenterCrop(20)),
        (lambda path: np.array([len(path)]), None),
    ],
    ids=["PIL", "tensor", "other"],
)
def test_a_loader_is_called(root, loader, transform):
    ours, theirs = (each(root, transform, loader=loader) for each in BOTH)
    assert_same(ours, theirs)
    assert ("fused" in ours.explain()) == (transform is not None)
    assigned = ImageFolder(root, transform, cache=True)
    assigned.loader = loader
    assert served(assigned) == served(theirs)


def relabel_samples(dataset):
    dataset.samples[2] = dataset.samples[2][0], 50


def relabel_imgs(dataset):
    dataset.imgs[2] = dataset.imgs[2][0], 50


def filter_samples(dataset):
    dataset.samples = [sample for sample in dataset.samples if sample[1] != 1]


def filter_everything(dataset):
    dataset.classes = dataset.classes[2:]
    dataset.class_to_idx = {name: label for label, name in enumerate(dataset.classes)}
    dataset.imgs = dataset.samples = [(path, label - 2) for path, label in dataset.samples if label >= 2]
    dataset.targets = [label for _, label in dataset.samples]


def shuffle_samples(dataset):
    random.Random(0).shuffle(dataset.samples)


def extend_samples(dataset):
    dataset.samples += dataset.samples[:3]


def narrow_classes(dataset):
    dataset.classes = ["Auk", "tern"]
    wanted = {dataset.class_to_idx[name] for name in dataset.classes}
    dataset.samples = [sample for sample in dataset.samples if sample[1] in wanted]


def renumber_classes(dataset):
    dataset.class_to_idx["Auk"] = 70


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "edit",
    [
        relabel_samples,
        relabel_imgs,
        filter_samples,
        filter_everything,
        shuffle_samples,
        extend_samples,
        narrow_classes,
        renumber_classes,
    ],
)
def test_edits_act_as_in_torchvision(root, edit):
    ours, theirs = (each(root, CROP) for each in BOTH)
    edit(ours)
    edit(theirs)
    assert_same(ours, theirs)
    assert list(ours.paths) == [path for path, _ in theirs.samples]
    assert served(ours.with_transform(CROP).subset([2, -1])) == served(theirs, sampler=[2, -1])


def test_edited_samples_reach_workers(root):
    ours, theirs = (each(root, CROP) for each in BOTH)
    filter_samples(ours)
    filter_samples(theirs)
    assert served(ours, num_workers=1) == served(theirs)


def relabel_targets(dataset):
    dataset.targets[1] = 40


def replace_targets_and_reverse_samples(dataset):
    dataset.samples, dataset.targets = dataset.samples[::-1], [7] * len(dataset)


def replace_imgs(dataset):
    dataset.imgs = dataset.imgs[:3]


def relabel_a_copy_of_imgs(dataset):
    dataset.imgs = [(path, label + 1) for path, label in dataset.imgs]


@pytest.mark.parametrize(
    "edit", [relabel_targets, replace_targets_and_reverse_samples, replace_imgs, relabel_a_copy_of_imgs]
)
def test_edits_that_torchvision_ignores_raise(root, edit):
    dataset = ImageFolder(root, CROP)
    edit(dataset)
    with pytest.raises(ValueError, match=r"as in torchvision.*dataset\.samples = "):
        served(dataset)


def test_targets_may_follow_target_transform_or_serve_a_subclass(root):
    class Relabelled(ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], self.targets[index]

    for dataset in Relabelled(root, CROP), ImageFolder(root, CROP, lambda label: label + 10):
        dataset.targets = [label + 10 for label in dataset.targets]
        assert [label for _, label in served(dataset)] == dataset.targets


def test_the_errors_remedy_relabels(root):
    dataset = ImageFolder(root, CROP)
    relabel_targets(dataset)
    dataset.samples = list(zip(dataset.paths, dataset.targets))
    with warnings.catch_warnings(action="error"):
        assert [label for _, label in served(dataset)[:3]] == [0, 40, 1]
    with pytest.raises(AttributeError, match="Assign samples"):
        dataset.paths = []


def test_a_subclass_that_skips_init_and_sets_samples(root):
    def subclass(base):
        class Listed(base):
            def __init__(self):
                self.transform, self.target_transform, self.loader = CROP, None, default_loader
                self.samples = [(str(path), 5) for path in sorted(root.glob("*/0.jpg"))]

        return Listed()

    ours, theirs = map(subclass, BOTH)
    assert served(ours) == served(ours, num_workers=1) == served(theirs) and len(ours) == 4
    assert "fused" in ours.explain() and "CenterCrop" in repr(ours) and ours.verify() == []


def test_a_subclass_may_define_samples_in_its_class(root):
    rows = [(str(path), 5) for path in sorted(root.glob("*/0.jpg"))]

    def subclasses(base):
        class Constant(base):
            samples = rows

            def __init__(self):
                self.transform, self.target_transform, self.loader = CROP, None, default_loader

        class Filtered(base):
            @property
            def samples(self):
                return self.kept

            @samples.setter
            def samples(self, found):
                self.kept = found[::2]

        return Constant(), Filtered(root, CROP)

    for ours, theirs in zip(*map(subclasses, BOTH)):
        assert served(ours) == served(theirs) != []


def filtered_column():
    return pytest.importorskip("pandas").Series([0, 0, 1], index=[7, 1, 0])


@pytest.mark.parametrize("make", [lambda: None, lambda: {4: 2}, filtered_column], ids=["None", "dict", "Series"])
def test_targets_may_be_replaced_by_anything(root, make):
    ours, theirs = (each(root, CROP) for each in BOTH)
    ours.targets = theirs.targets = make()
    with warnings.catch_warnings(action="error"):
        assert served(ours) == served(theirs)


def test_repr_shows_root_and_transform(root):
    text = repr(ImageFolder(root, CROP))
    assert f"Root location: {root}" in text and "CenterCrop(size=(20, 20))" in text and "9 samples" in text


def test_subclass_hooks(root):
    def subclass(base):
        class Birds(base):
            def find_classes(self, directory):
                return ["tern", "Auk"], {"tern": 7, "Auk": 3}

            def make_dataset(self, directory, **options):
                return super().make_dataset(directory, **options)[1:]

        return Birds(root, CROP)

    assert_same(*map(subclass, BOTH))


def test_subclass_that_reads_the_samples_itself(root):
    def subclass(base):
        class Twice(base):
            def __getitem__(self, index):
                path, label = self.imgs[index]
                return torch.cat([self.transform(self.loader(path)), super().__getitem__(index)[0]]), label

        return Twice(root, CROP)

    ours, theirs = map(subclass, BOTH)
    assert_same(ours, theirs)
    assert served(ours.subset([5, 1])) == served(theirs, sampler=[5, 1])


def test_a_loader_gets_the_names_in_samples(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    dataset = ImageFolder("photos", loader=str)
    assert dataset[1] == dataset.subset([1])[0] == torchvision.datasets.ImageFolder("photos", loader=str)[1]
    dataset.samples = [("bucket://key.jpg", 3)]
    assert dataset[0] == ("bucket://key.jpg", 3)


def test_edits_after_filtering_are_served(root):
    def filtered():
        dataset = ImageFolder(root, loader=str)
        dataset.samples = dataset.imgs = np.array(dataset.imgs, object)[2:]
        return dataset

    shuffled, shortened = filtered(), filtered()
    np.random.default_rng(0).shuffle(shuffled.samples)
    shortened.samples = shortened.samples[:3]
    for dataset in shuffled, shortened:
        assert list(dataset) == list(map(tuple, dataset.samples))


def test_a_validation_folder_that_lacks_a_class_serves_no_shifted_id(tmp_path):
    train = ImageFolder(fake_photos(tmp_path / "train", ("auk", "gull", "tern"), each=1), CROP)
    val = fake_photos(tmp_path / "val", ("auk", "tern"), each=1)

    def labels(dataset):
        return next(iter(DataLoader(dataset, 2)))[1].tolist()

    for read in labels, lambda dataset: dataset[1], lambda dataset: dataset.subset([1]):
        with pytest.raises(ValueError, match=r"lacks the class 'gull'.*'tern' would get the id 1 here and 2 there"):
            read(ImageFolder(val, CROP))
    mended = ImageFolder(val, CROP)
    mended.samples = [(path, train.class_to_idx[mended.classes[label]]) for path, label in mended.samples]
    assert labels(mended) == labels(mended.subset([0, 1])) == [0, 2]
    mended.samples = mended.samples * 2
    assert [label for _, label in mended] == [0, 2, 0, 2]
    filtered = ImageFolder(val, CROP)
    filtered.samples = filtered.samples[1:]
    with pytest.raises(ValueError, match="lacks the class 'gull'"):
        filtered[0]
    assert labels(ImageFolder(val, CROP, target_transform=int)) == [0, 1]
    for name, classes in ("test", ("auk", "gull")), ("valid", ("gull", "wren")), ("other", ("auk", "tern")):
        assert labels(ImageFolder(fake_photos(tmp_path / name, classes, each=1), CROP)) == [0, 1]
    (val / "gull").mkdir()
    assert labels(ImageFolder(val, CROP, allow_empty=True)) == [0, 2]
