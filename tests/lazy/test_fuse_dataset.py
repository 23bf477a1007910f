"""``fuse_dataset`` beside the data set that it wraps, and users' own steps in our data sets."""

import collections
import copy
import dataclasses
import functools
import pickle
import random
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from caching import counting_decodes, settle
from fakes import picture
from PIL import Image, ImageFilter, ImageOps
from timm.data import create_transform, rand_augment_transform
from torch.utils.data import DataLoader, Dataset, Subset
from torch.utils.dlpack import to_dlpack
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional, v2
from torchvision.transforms.functional import normalize
from torchvision.transforms.v2 import functional as functional2

from torchdata_vision import ImageFiles, ListFileSegmentation, ReproducibleSampler, fuse_dataset, open_image
from torchdata_vision._compat.storages import attached
from torchdata_vision.engine import kernel_calls
from torchdata_vision.memory.buffers import pool_obstacle
from torchdata_vision.transforms import Fixed

COUNT = 12
MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Each has a mask beside it. One is grey, and one is no ordinary file."""
    folder, rng = tmp_path_factory.mktemp("photos") / "class", np.random.default_rng(0)
    folder.mkdir()
    paths = [folder / f"{number}.jpg" for number in range(COUNT)]
    for number, path in enumerate(paths):
        image = picture(rng, *rng.integers(221, 250, 2))
        image.convert({3: "L", 5: "CMYK"}.get(number, "RGB")).save(path)
        ids = image.quantize(20)
        (ids if number % 2 else Image.fromarray(np.asarray(ids))).save(path.with_suffix(".png"))
    (folder / "pairs.txt").write_text("".join(f"{number}.jpg {number}.png\n" for number in range(COUNT)))
    settle(folder / "pairs.txt")
    return paths


class Mine(Dataset):
    def __init__(self, paths, transform, opener=open_image):
        self.paths, self.transform, self.opener = paths, transform, opener

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return {"pixels": self.transform(self.opener(self.paths[index]).convert("RGB")), "index": index}


class Preset:
    def __init__(self, *steps, compose=v2.Compose):
        self._inner = compose(steps)

    def __call__(self, *values):
        return self._inner(*values)


def closing():
    return v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)


def recipe(*steps):
    return v2.Compose([v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), *steps, *closing()])


def epoch(dataset, seed=0, **options):
    """The batches, and the next number of each generator."""
    torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)
    batches = list(DataLoader(dataset, 5, shuffle="sampler" not in options, **options))
    return batches, torch.rand(1), random.random(), np.random.rand()


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    elif dataclasses.is_dataclass(ours):
        assert_same(vars(ours), vars(theirs))
    else:
        assert ours == theirs


def solarized(image):
    return ImageOps.solarize(image) if random.random() < 0.5 else image


def cut_out(tensor):
    if np.random.rand() < 0.5:
        tensor[:, 3:9, 4:11] = 0
    return tensor


def striped(tensor):
    tensor[:, ::2, :] = 0
    return tensor


class Hidden:
    __slots__ = ("_steps",)

    def __init__(self):
        self._steps = collections.deque([v1.CenterCrop(30), v1.Pad(2), v1.ToTensor(), v1.Normalize(MEAN, STD)])

    def get(self, image):
        return functools.reduce(lambda value, step: step(value), self._steps, image)


HIDDEN = Hidden()
VIEWS = recipe(v2.RandomGrayscale(0.5)), recipe(solarized)


def views(image):
    return [step(image) for step in VIEWS * 2]


def by_functions(image):
    image = functional.adjust_contrast(functional.pad(functional.resize(image, [30, 20]), [0, 1, 2, 3], fill=7), 1.2)
    floats = functional.convert_image_dtype(functional.pil_to_tensor(image), torch.float32)
    return floats, normalize(functional.to_tensor(image), mean=MEAN, std=STD, inplace=True)


def by_v2s_functions(image):
    image = functional2.to_image(functional2.pad(functional2.center_crop(image, [20]), [2], padding_mode="edge"))
    return functional2.normalize(functional2.to_dtype(image, scale=True), MEAN, STD)


TIMMS = ["AutoContrast", "Equalize", "Rotate", "SolarizeAdd", "Color", "Contrast", "Brightness", "Sharpness", "ShearX"]
JITTER = 0.4, 0.4, 0.4
RECORDED = {
    "v2": recipe,
    "v1": lambda: v1.Compose([v1.Resize(50), v1.CenterCrop(40), v1.ToTensor(), v1.Normalize(MEAN, STD, inplace=True)]),
    "preset": lambda: Preset(recipe(), v2.ToPureTensor()),
    "v2 colour": lambda: recipe(v2.ColorJitter(*JITTER), v2.RandomAutocontrast(), v2.RandomEqualize()),
    "v2 padding": lambda: recipe(v2.RandomCrop(38, 2, True, fill=9), v2.Pad([1, 2], padding_mode="reflect")),
    "v1 colour and padding": lambda: Preset(
        *(v1.Resize(30), v1.RandomCrop(36, 1, True, (1, 2, 3)), v1.RandomApply([v1.ColorJitter(*JITTER)])),
        *(v1.RandomGrayscale(0.5), v1.RandomRotation(20), v1.Pad(2, padding_mode="edge"), v1.PILToTensor()),
        compose=v1.Compose,
    ),
    "grey": lambda: v1.Compose([v1.RandomResizedCrop(20), v1.Grayscale(), v1.ColorJitter(*JITTER), v1.ToTensor()]),
    "a policy": lambda: recipe(v2.RandAugment(3), lambda image: image.filter(ImageFilter.GaussianBlur(1.5))),
    "functions": lambda: by_functions,
    "v2's functions": lambda: by_v2s_functions,
    "views": lambda: views,
    "cutout": lambda: v2.Compose([recipe(), cut_out]),
    "erasing": lambda: Preset(recipe(), v2.RandomErasing(1)),
    "v1 erasing": lambda: v1.Compose([v1.CenterCrop(30), v1.ToTensor(), v1.RandomErasing(0.7, value="random")]),
    "erasing, then Normalize": lambda: recipe(v2.PILToTensor(), v2.RandomErasing(0.7, value=[3, 4, 5])),
    "a v1 policy": lambda: recipe(v1.RandAugment(9)),
    "timm's policy": lambda: recipe(rand_augment_transform("rand-m9-n4", {"interpolation": 0}, TIMMS)),
    "timm's recipe": lambda: create_transform(32, is_training=True, re_prob=0.5, re_mode="pixel"),
    "steps built for each sample": lambda: lambda image: recipe(v2.ColorJitter(*JITTER))(image),
    "steps held out of sight": lambda: HIDDEN.get,
    "an edit in place": lambda: v2.Compose([recipe(), lambda tensor: tensor.mul_(2)]),
    "tensors first": lambda: v2.Compose([v2.ToImage(), v2.RandomCrop(30), v2.Pad(1, {tv_tensors.Image: 7})]),
}
FORCED = {
    "a filter": lambda: recipe(lambda image: image.filter(ImageFilter.SHARPEN)),
    "a clamp in place": lambda: v2.Compose([recipe(), lambda tensor: tensor.clamp_(0, 1)]),
    "every other row": lambda: v2.Compose([recipe(), striped]),
    "noise": lambda: Preset(recipe(), v2.GaussianNoise(clip=False)),
    "v1 noise": lambda: v1.Compose([v1.CenterCrop(20), v1.ToTensor(), lambda x: x + torch.randn_like(x)]),
}


@pytest.mark.parametrize("name", RECORDED | FORCED)
def test_one_seed_gives_the_batches_of_the_unwrapped_code(paths, name, tmp_path):
    transform = (RECORDED | FORCED)[name]()
    expected, fused = epoch(Mine(paths, transform, Image.open)), fuse_dataset(Mine(paths, transform), cache=tmp_path)
    with counting_decodes() as decodes:
        assert_same(epoch(fused), expected)
        assert_same(epoch(fused), expected)
    assert decodes.value == COUNT - 1
    assert_same(epoch(fuse_dataset(Mine(paths, transform), threads=2)), expected)
    assert ("needs pixels" in fuse_dataset(Mine(paths[:5], transform)).explain()) == (name in FORCED)


@pytest.mark.parametrize("interpolation", [2, 3])
def test_a_smooth_warp_is_within_a_level(paths, interpolation):
    steps = v1.Compose([v1.CenterCrop(60), v1.RandomAffine(40, shear=9, interpolation=interpolation), v1.PILToTensor()])
    fused = fuse_dataset(Mine(paths[:5], steps))
    (ours,), (theirs,) = epoch(fused)[0], epoch(Mine(paths[:5], steps, Image.open))[0]
    torch.testing.assert_close(ours, theirs, atol=1, rtol=0)
    assert "needs pixels" not in fused.explain()


@pytest.mark.parametrize("name", ["v2", "a filter", "a v1 policy", "views"])
def test_small_pictures_give_the_same_batches_whoever_does_the_work(paths, name, tmp_path):
    small, transform = [tmp_path / path.name for path in paths], (RECORDED | FORCED)[name]()
    for path, target in zip(paths, small):
        Image.open(path).convert("RGB").resize((50, 40)).save(target)
    expected = epoch(Mine(small, transform, Image.open))
    with counting_decodes() as decodes:
        assert_same(epoch(fuse_dataset(Mine(small, transform))), expected)
    assert (decodes.value == COUNT) == (name in RECORDED)
    assert_same([epoch(fuse_dataset(Mine(small, transform), cache=tmp_path / "cache")) for _ in "12"], [expected] * 2)


def test_fused_data_sets_that_are_added_share_a_batch_and_keep_their_caches(paths, tmp_path):
    both = fuse_dataset(Mine(paths[:5], recipe()), cache=tmp_path) + fuse_dataset(Mine(paths[6:], recipe()))
    expected = epoch(Mine(paths[:5], recipe(), Image.open) + Mine(paths[6:], recipe(), Image.open))
    with counting_decodes() as decodes:
        assert_same([epoch(both), epoch(both)], [expected] * 2)
    assert decodes.value == 5 + 2 * 6 and "needs pixels" not in both.explain()


def test_torchvisions_folder_takes_it_as_its_loader(paths):
    root, only = paths[0].parent.parent, {str(path) for path in paths[:3]}
    ours, theirs = (
        ImageFolder(root, recipe(), None, each, only.__contains__, True) for each in (open_image, Image.open)
    )
    assert_same(epoch(fuse_dataset(ours)), epoch(theirs))
    assert "needs pixels" not in fuse_dataset(ours).explain() and fuse_dataset(ours).classes == theirs.classes


def test_views_share_one_decode(paths):
    with counting_decodes() as decodes:
        epoch(fuse_dataset(Mine(paths, views)))
    assert decodes.value == COUNT - 1


@dataclasses.dataclass
class Example:
    image: object
    boxes: object
    original: object


class Detection(Mine):
    def __getitem__(self, index):
        image = self.opener(self.paths[index]).convert("RGB")
        boxes = tv_tensors.BoundingBoxes([[5, 9, 99, 80]], format="XYXY", canvas_size=image.size[::-1])
        return Example(*self.transform(image, {"boxes": boxes}), image.resize((5, 4)))


def test_boxes_any_nesting_and_a_collate_fn(paths):
    steps = v2.Compose([v2.RandomZoomOut(), v2.RandomShortestSize([30, 40]), v2.RandomHorizontalFlip(), *closing()])
    expected = epoch(Detection(paths, steps, Image.open), collate_fn=list)
    assert_same(epoch(fuse_dataset(Detection(paths, steps)), collate_fn=list), expected)


def test_tensors_of_many_sizes_leave_a_worker_through_the_pool(paths):
    steps = v2.Compose([v2.RandomShortestSize([130, 140]), *closing(), v2.ToPureTensor()])
    options = {"collate_fn": list, "num_workers": 1, "multiprocessing_context": "fork"}
    batches = epoch(fuse_dataset(Mine(paths, steps)), **options)
    assert_same(batches, epoch(Mine(paths, steps, Image.open), **options))
    if pool_obstacle() is None:
        assert len({id(attached(sample["pixels"].untyped_storage()).region) for sample in batches[0][0]}) == 1


class Reseeding(Mine):
    def __getitem__(self, index):
        seed, path, results = np.random.randint(1 << 30), self.paths[index], []
        for image in self.opener(path).convert("RGB"), self.opener(path.with_suffix(".png")):
            torch.manual_seed(seed)
            results.append(self.transform(image))
        return functional.to_tensor(results[0]), np.array(results[1])


def test_an_image_and_its_mask_reseeded_alike(paths, tmp_path):
    steps = v1.Compose([v1.RandomResizedCrop(30, interpolation=0), v1.RandomHorizontalFlip(), v1.RandomRotation(30)])
    fused, expected = fuse_dataset(Reseeding(paths, steps), cache=tmp_path), epoch(Reseeding(paths, steps, Image.open))
    assert_same([epoch(fused), epoch(fused)], [expected, expected])


def standardized(x):
    return (x - x.mean()) / x.std()


def read_in_inference_mode(x):
    with torch.inference_mode():
        x.mean()
    return x.sub_(0.5)


USES = [
    torch.tensor,
    torch.as_tensor,
    torch.Tensor,
    np.array,
    tv_tensors.Image,
    torch.nn.Parameter,
    torch.from_dlpack,
    copy.deepcopy,
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: torch.cat(tensors=[x, x]),
    lambda x: torch.zeros(x.shape).copy_(x),
    lambda x: torch.zeros(x.shape) + x,
    lambda x: (x.mul_(2), x)[1],
    lambda x: (x.numpy().fill(3), x)[1],
    lambda x: x.data,
    lambda x: torch.jit.script(standardized)(x),
    read_in_inference_mode,
    lambda x: torch.func.grad(lambda own: (own * own).sum())(x),
    lambda x: (setattr(other := torch.zeros(1), "data", x), other)[1],
    lambda x: torch.utils.dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(x)),
    lambda x: (x.as_subclass(torch.Tensor).add_(1), x)[1],
    lambda x: (v2.functional.normalize(x.as_subclass(torch.Tensor), MEAN, STD, inplace=True), x)[1],
    lambda x: (x.clone().zero_(), x)[1],
    lambda x: torch.zeros(x.shape).as_subclass(type(x)) + 1,
    lambda x: x.tolist(),
    lambda x: v2.functional.horizontal_flip(x),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("last", [v2.ToPureTensor(), v2.Identity()])
def test_any_use_of_a_lazy_tensor_meets_real_pixels(paths, last):
    for use in USES:
        steps = v1.Compose(
            [
                recipe(),
                last,
                use,
                lambda x: (type(x).__name__, torch.tensor(np.array(x.tolist() if torch.is_tensor(x) else x))),
            ]
        )
        results = []
        for dataset in Mine(paths, steps, Image.open), fuse_dataset(Mine(paths, steps)):
            torch.manual_seed(0)
            try:
                results.append(dataset[0]["pixels"][1])
            except RuntimeError as error:
                results.append(type(error))
        assert_same(*results)


def edited_after_a_normalize_that_changes_nothing(image):
    clean = functional.to_tensor(image.crop((0, 0, 20, 20)))
    return clean, normalize(clean, [0], [1]).zero_()


def looked_up_by_function(image, factors={functional.adjust_contrast: 2}):  # noqa: B006
    factor, kept = factors[functional.adjust_contrast], pickle.loads(pickle.dumps(functional.to_tensor))
    return kept(functional.adjust_contrast(image.crop((0, 0, 20, 20)), factor))


class ToldApartByIdentity:
    FACTORS = {functional.adjust_brightness: 0.5, functional.adjust_contrast: 0.7}  # noqa: RUF012

    def __call__(self, image):
        adjust, factor = random.choice(list(self.FACTORS.items()))
        return functional.to_tensor(adjust(image.crop((0, 0, 20, 20)), factor + (adjust is functional.adjust_contrast)))


def what_remains_of_info(image):
    results = []
    for each in image.convert("L"), image:
        each.info.update(note=1, transparency=(1, 2, 3) if each.mode == "RGB" else 1)
        results += [functional.pad(each, 1), functional.equalize(each), functional.autocontrast(each)]
        results += [functional.rgb_to_grayscale(each, channels) for channels in (1, 3)]
        for name in "brightness", "contrast", "saturation", "sharpness", "hue":
            results.append(getattr(functional, f"adjust_{name}")(each, 0.3))
    return [[name in each.info for name in ("note", "transparency")] for each in results]


@pytest.mark.parametrize(
    "code",
    [
        edited_after_a_normalize_that_changes_nothing,
        looked_up_by_function,
        ToldApartByIdentity(),
        what_remains_of_info,
    ],
)
def test_code_that_could_notice_the_hooks_gives_the_same_batches(paths, code):
    assert_same(epoch(fuse_dataset(Mine(paths[:5], code))), epoch(Mine(paths[:5], code, Image.open)))


@pytest.mark.parametrize("name", ["v1", "v2", "grey", "views"])
def test_a_collate_fn_draws_the_same_noise(paths, name):
    def noisy(samples):
        return [v2.GaussianNoise(clip=False)(sample["pixels"]) for sample in samples]

    ours, theirs = fuse_dataset(Mine(paths, RECORDED[name]())), Mine(paths, RECORDED[name](), Image.open)
    assert_same(epoch(ours, collate_fn=noisy), epoch(theirs, collate_fn=noisy))


def test_native_code_that_no_hook_sees_gets_an_error_with_a_remedy(paths):
    steps = recipe()
    with pytest.raises(RuntimeError, match=r"tensor\.contiguous\(\)"):
        epoch(fuse_dataset(Mine(paths, lambda image: to_dlpack(steps(image)))))
    mended = fuse_dataset(Mine(paths, lambda image: torch.from_dlpack(to_dlpack(steps(image).contiguous()))))
    assert_same(epoch(mended), epoch(Mine(paths, lambda image: steps(image).as_subclass(torch.Tensor), Image.open)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("compiled", ["a step", "a function", "all"])
def test_compiled_steps_give_the_same_batches(paths, compiled):
    def compile(step):
        return torch.compile(step, backend="eager")

    steps = {
        "a step": lambda: v1.Compose([recipe(), compile(v2.Normalize(MEAN, STD))]),
        "a function": lambda: v1.Compose([recipe(), compile(lambda tensor: tensor * 2 + 1)]),
        "all": lambda: compile(v2.Compose([v2.CenterCrop(20), *closing()])),
    }[compiled]()
    assert_same(epoch(fuse_dataset(Mine(paths[:3], steps))), epoch(Mine(paths[:3], steps, Image.open)))
    ours, plain = (ImageFiles(paths[:3], None, Preset(steps, compose=v1.Compose), fuse=each) for each in (True, False))
    assert_same(*(epoch(each, sampler=ReproducibleSampler(each, seed=1))[0] for each in (ours, plain)))


def test_an_index_may_be_a_list(paths):
    class Several(Mine):
        def __getitem__(self, indices):
            return [Mine.__getitem__(self, index) for index in indices]

    steps = v1.Compose([v1.CenterCrop(20), v1.ToTensor()])
    assert_same(fuse_dataset(Several(paths, steps))[[2, 0]], Several(paths, steps, Image.open)[[2, 0]])


def test_a_copy_has_its_own_transform(paths):
    train = fuse_dataset(Mine(paths, recipe()))
    val = copy.copy(train)
    val.transform = v2.Compose([v2.CenterCrop(20), *closing()])
    assert [each[0]["pixels"].shape[-1] for each in (train, val)] == [32, 20]


class Remembering(Mine):
    def __getitem__(self, index):
        return self.__dict__.setdefault("kept", {}).setdefault(index, super().__getitem__(index))


def test_what_the_user_keeps_is_real_and_apart_from_the_batch(paths):
    fused, plain = fuse_dataset(Remembering(paths, recipe())), Remembering(paths, recipe(), Image.open)
    for batch in epoch(fused)[0]:
        batch["pixels"].zero_()
    epoch(plain)
    assert_same(fused.kept, plain.kept)


def test_steps_are_left_as_found_and_edits_take_effect(paths):
    def fails(tensor):
        assert type(pickle.loads(pickle.dumps(steps.transforms[-1]))) is v2.Normalize
        raise KeyError

    steps = recipe()
    before, fused = pickle.dumps(steps), fuse_dataset(Mine(paths, v2.Compose([steps, fails])))
    with pytest.raises(KeyError):
        epoch(fused)
    assert pickle.dumps(steps) == before
    with pytest.raises(TypeError, match="should be PIL Image or ndarray"):
        epoch(fuse_dataset(Mine(paths, lambda image: functional.to_tensor(by_functions(image)[0]))))
    assert functional is v1.functional and normalize is v1.functional.normalize
    fused.transform = steps
    epoch(fused)
    steps.transforms[-1].mean[0] = 0.1
    assert_same(epoch(fused), epoch(Mine(paths, steps, Image.open)))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_the_same_batches(paths, start, tmp_path):
    expected = epoch(Mine(paths, recipe(), Image.open), num_workers=1, multiprocessing_context="fork")
    fused = Subset(fuse_dataset(Mine(paths, recipe()), cache=tmp_path), range(COUNT))
    assert_same(epoch(fused, num_workers=1, multiprocessing_context=start), expected)


def test_threads_may_share_a_data_set(paths):
    steps, results = v2.Compose([v2.Resize((20, 20)), *closing()]), []
    fused = fuse_dataset(Mine(paths, steps))
    threads = [threading.Thread(target=lambda: results.append(list(DataLoader(fused, 3)))) for _ in range(3)]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert_same(results, [list(DataLoader(Mine(paths, steps, Image.open), 3))] * 3)
    assert type(steps.transforms[-1]) is v2.Normalize


def test_a_reproducible_sampler_decides_every_draw(paths):
    fused = fuse_dataset(Mine(paths, recipe(solarized)))
    first, second = (epoch(fused, seed, sampler=ReproducibleSampler(fused, seed=3))[0] for seed in (1, 2))
    assert_same(first, second)


def damaged(paths, folder):
    """Its two ends are sound."""
    data = paths[0].with_suffix(".png").read_bytes()
    (folder / "bad.png").write_bytes(data[:60] + bytes(len(data) - 90) + data[-30:])
    return [*paths[:2], folder / "bad.png"]


@pytest.mark.parametrize("transform", [recipe(), views, FORCED["a filter"]()])
def test_an_unreadable_file_is_reported_with_its_path_and_index(paths, transform, tmp_path):
    with pytest.raises(OSError, match=r"Sample 2: .*bad\.png"):
        epoch(fuse_dataset(Mine(damaged(paths, tmp_path), transform)))
    with pytest.warns(UserWarning, match="takes its place"):
        (batch,), *_ = epoch(ImageFiles(damaged(paths, tmp_path), [0, 1, 2], Preset(transform), on_error="replace"))
    assert 2 not in batch[1]


def test_a_file_may_be_overwritten_once_it_is_open(paths, tmp_path):
    def through_one_file(path):
        (tmp_path / "download").write_bytes(path.read_bytes())
        settle(tmp_path / "download")  # So that the cache goes by its times.
        return open_image(tmp_path / "download")

    fused = fuse_dataset(Mine(paths, recipe(), through_one_file), cache=tmp_path / "cache")
    assert_same([epoch(fused), epoch(fused)], [epoch(Mine(paths, recipe(), Image.open))] * 2)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda paths: fuse_dataset(Mine(paths, recipe(), lambda _: Image.new("L", (9, 9)))), "No JPEG or PNG came"),
        (lambda paths: fuse_dataset(Mine(paths, lambda image: np.array(image)[:9, :9])), "Nothing is fused"),
        (lambda paths: ImageFiles(paths, transform=lambda image: np.array(image)[:9, :9]), "Nothing is fused"),
    ],
)
def test_there_is_one_warning_when_nothing_fuses(paths, make, advice):
    with pytest.warns(UserWarning, match=advice) as caught:
        epoch(make(paths))
    assert len(caught) == 1


def test_only_a_data_set_of_the_users_is_wrapped(paths):
    for wrong in iter(paths), Mine, ImageFiles(paths):
        with pytest.raises(TypeError):
            fuse_dataset(wrong)


@pytest.mark.parametrize("name", RECORDED | FORCED)
def test_our_data_sets_see_through_wrappers(paths, name, tmp_path):
    preset = Preset((RECORDED | FORCED)[name](), compose=v1.Compose)
    sampler = lambda: ReproducibleSampler(paths, seed=1)  # noqa: E731
    expected = epoch(ImageFiles(paths, transform=preset, fuse=False), sampler=sampler())[0]
    for cache in False, tmp_path, tmp_path:
        assert_same(epoch(ImageFiles(paths, transform=preset, cache=cache), sampler=sampler())[0], expected)
    assert ("needs pixels" in ImageFiles(paths, transform=preset).explain()) == (name in FORCED)


def test_a_wrappers_batch_is_rendered_together(paths):
    ordinary = ImageFiles([paths[0]] * 8, transform=Preset(recipe()))
    with mock.patch.object(kernel_calls, "run_pass", wraps=kernel_calls.run_pass) as kernel:
        ((images, _),) = DataLoader(ordinary, 8)
    assert len(images) == 8 and kernel.call_count == 1


def test_steps_behind_a_wrapper_go_on_from_its_lazy_tensor(paths):
    steps, sampler = recipe(), lambda: ReproducibleSampler(paths, seed=1)
    split = v2.Compose([Preset(*steps.transforms[:3]), *steps.transforms[3:]])
    options = {"dtype": torch.bfloat16, "memory_format": torch.channels_last}
    ours, plain = ImageFiles(paths, None, split, **options), ImageFiles(paths, None, Preset(steps), fuse=False)
    for (images, _), (expected, _) in zip(*(epoch(each, sampler=sampler())[0] for each in (ours, plain))):
        assert images.is_contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(images, expected.bfloat16())
    assert "needs pixels" not in ours.explain() and ours.explain().count("as written") == 1


def test_a_step_between_fused_ones_is_recorded_with_them(paths):
    def steps(middle):
        return v2.Compose([v2.RandomCrop(100), middle, v2.RandomResizedCrop(30), middle, v2.RandomCrop(9), *closing()])

    def trim(image):
        return image.crop((random.randint(0, 5), 2, 25, 28))

    ours, eager = steps(trim), steps(lambda image: trim(Image.fromarray(np.array(image))))
    assert_same(*(epoch(ImageFiles(paths, transform=each)) for each in (ours, eager)))
    assert "needs pixels" not in ImageFiles(paths, transform=ours).explain()


def test_a_wrapped_jitter_waits_for_the_fused_steps_behind_it(paths):
    steps = v2.Compose([Preset(v2.ColorJitter(*JITTER), v2.Pad(2)), recipe()])
    assert "needs pixels" not in ImageFiles(paths, transform=steps).explain()


def test_paired_transforms_get_lazy_images(paths, tmp_path):
    def paired(image, mask):
        size, corner = [random.randint(60, 90)] * 2, (random.randint(0, 20), random.randint(0, 20))
        image, mask = functional.resize(image, size), functional.resize(mask, size, 0)
        image, mask = v2.RandomHorizontalFlip()(*(functional.crop(each, *corner, 40, 40) for each in (image, mask)))
        return functional.to_tensor(image), np.array(mask), mask.mode

    def batches(**options):
        dataset = ListFileSegmentation(paths[0].parent / "pairs.txt", transforms=paired, **options)
        return epoch(dataset, sampler=ReproducibleSampler(dataset, seed=1))[0]

    assert_same([batches(), batches(cache=tmp_path), batches(cache=tmp_path)], [batches(fuse=False)] * 3)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_fixed_step_joins_the_cache(paths, wrapped, tmp_path):
    def make(key, function, **options):
        steps = v1.Compose([Fixed(function, key), v1.CenterCrop(20), v1.ToTensor()])
        return fuse_dataset(Mine(paths, steps), **options) if wrapped else ImageFiles(paths, None, steps, **options)

    def thinned(image):
        calls.append(image.size)
        return Image.fromarray(np.array(image)[::3, ::2])

    paths, calls = paths[:5], []
    expected = list(DataLoader(Mine(paths, v1.Compose([thinned, v1.CenterCrop(20), v1.ToTensor()]), Image.open), 5))
    for cache, runs in (False, True), (tmp_path, True), (tmp_path, False):
        calls.clear()
        (batch,) = DataLoader(make("thin", thinned, cache=cache), 5)
        assert_same(batch["pixels" if wrapped else 0], expected[0]["pixels"])
        assert bool(calls) == runs
    (other,) = DataLoader(make("flip", ImageOps.flip, cache=tmp_path), 5)
    assert not torch.equal(other["pixels" if wrapped else 0], expected[0]["pixels"])
    with pytest.raises(ValueError, match="two results for one picture"):
        epoch(make("random", v1.RandomCrop(30), cache=tmp_path))
    with pytest.raises(TypeError, match="must return a PIL image of mode RGB"):
        epoch(make("array", np.array, cache=tmp_path))
