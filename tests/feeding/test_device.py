"""``make_loader(device=...)`` gives what ``.to(device)`` would. The tests use an accelerator too, if there is one."""

import contextlib
import dataclasses
import gc
import multiprocessing
import random
from collections import OrderedDict, UserDict, UserList, deque, namedtuple
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import torch
from calling import Calling
from fakes import fake_cityscapes, picture
from PIL import Image
from torch.nn.utils.rnn import pack_sequence
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, IterableDataset, Subset, default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdata_vision import CityscapesMultiScale, ImageFiles, fuse_dataset, install, make_loader
from torchdata_vision.feeding import devices
from torchdata_vision.memory.narrowed import Narrowed

NORMALIZE = v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.1])
TO_FLOAT = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
CROP = v2.RandomResizedCrop((33, 40))
RECIPES = {
    "normalize": [CROP, *TO_FLOAT, NORMALIZE],
    "grey": [CROP, v2.Grayscale(), v1.ToTensor(), v1.Normalize([0.3], [0.2])],
    "erasing": [CROP, v1.ToTensor(), v1.RandomErasing(0.7, value=0.3), NORMALIZE, v1.RandomErasing(1, value="random")],
    "padding with floats": [CROP, *TO_FLOAT, NORMALIZE, v2.Pad(3, 0.123)],
    "bfloat16": [CROP, *TO_FLOAT, NORMALIZE, v2.ToDtype(torch.bfloat16)],
    "a step of one's own": [CROP, lambda image: image.transpose(Image.FLIP_TOP_BOTTOM), v1.ToTensor()],
}


@pytest.fixture(params=filter(None, ["cpu", devices.usable_accelerator()]))
def device(request):
    return request.param


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(7):
        picture(rng, *rng.integers(225, 260, 2)).save(folder / f"{number}.jpg")
    return sorted(map(str, folder.iterdir()))


@pytest.fixture
def arrivals(monkeypatch):
    """The type in which each narrowed tensor reached this process."""
    seen, widen = [], Narrowed.widen
    monkeypatch.setattr(Narrowed, "widen", lambda self: seen.append(self.levels.dtype) or widen(self))
    return seen


def assert_delivers(dataset, device, batch_size=4, **options):
    options = {"seed": 1, "num_workers": 1, **options}
    expected = tree_map_only(torch.Tensor, lambda each: each.to(device), [*make_loader(dataset, batch_size, **options)])
    batches = list(make_loader(dataset, batch_size, device=device, **options))
    torch.testing.assert_close(batches, expected, atol=0, rtol=0, check_stride=True)
    assert tree_map_only(torch.Tensor, type, batches) == tree_map_only(torch.Tensor, type, expected)


def own(paths, steps):
    return Calling(paths, lambda path: {"image": steps(Image.open(path).convert("RGB")), "length": len(path)})


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("kind", ["ours", "fuse_dataset"])
def test_pictures_travel_as_bytes_and_arrive_with_the_same_bits(paths, device, arrivals, name, kind):
    steps = v1.Compose(RECIPES[name])
    assert_delivers(ImageFiles(paths, range(7), steps) if kind == "ours" else fuse_dataset(own(paths, steps)), device)
    assert arrivals == [torch.uint8] * 2


@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", [None, torch.channels_last])
def test_type_and_layout_are_given_on_the_device(paths, device, arrivals, dtype, layout):
    steps = v1.Compose(RECIPES["erasing"])
    assert_delivers(Subset(ImageFiles(paths, None, steps, dtype=dtype, memory_format=layout), range(6)), device)
    assert arrivals == [torch.uint8] * 2


def test_under_the_switch_with_spawned_workers_and_without_any(paths, device, arrivals):
    with install(quiet=True):
        assert_delivers(own(paths, v1.Compose(RECIPES["normalize"])), device)
    dataset = ImageFiles(paths, None, v1.Compose(RECIPES["normalize"]))
    assert_delivers(dataset, device, multiprocessing_context="forkserver")
    assert arrivals == [torch.uint8] * 4
    assert_delivers(dataset, device, num_workers=0)


def test_lists_of_pictures_of_several_sizes(paths, device, arrivals):
    assert_delivers(fuse_dataset(own(paths, v2.Compose(TO_FLOAT))), device, collate_fn=list)
    assert arrivals == [torch.uint8] * 7


def test_masks_travel_in_their_narrowest_type(tmp_path, device, arrivals):
    assert_delivers(CityscapesMultiScale(fake_cityscapes(tmp_path / "streets")), device, 5)
    assert arrivals == [torch.uint8] * 4
    arrivals.clear()
    masks = Calling([255, 255, 256, -1, 1 << 20, 0], lambda id: torch.full((300, 300), id))
    assert_delivers(fuse_dataset(masks), device, 2, shuffle=False)
    assert arrivals == [torch.uint8, torch.int16]
    arrivals.clear()
    padded = v2.Compose([v2.Pad(100, {tv_tensors.Mask: -1, "others": 0}), *TO_FLOAT])
    assert_delivers(CityscapesMultiScale(tmp_path / "streets", transforms=padded), device, 5)
    assert arrivals == [torch.uint8, torch.int16]


def test_data_sets_with_different_statistics_or_a_bad_file_share_a_batch(paths, device, tmp_path):
    (bad := tmp_path / "bad.jpg").write_bytes(open(paths[0], "rb").read(700))  # noqa: SIM115
    erased = ImageFiles([*paths, bad], range(8), v1.Compose(RECIPES["erasing"]), on_error="replace")
    assert_delivers(erased + ImageFiles(paths, range(7), v1.Compose([CROP, v1.ToTensor()])), device, 8)


def test_the_users_code_only_ever_sees_finished_tensors(paths, device):
    dataset = ImageFiles(paths, None, v1.Compose(RECIPES["normalize"]))
    assert_delivers(dataset, device, collate_fn=lambda samples: default_collate(samples)[0].cumsum(0))
    inner = make_loader(dataset, 2, seed=0, num_workers=0)
    assert_delivers(Calling(range(2), lambda _: next(iter(inner))[0].sum()), device)


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Record:
    values: torch.Tensor
    name: str

    def pin_memory(self):
        return self


class Movable:
    def __init__(self, device=None):
        self.device = device

    def to(self, device):
        return Movable(device)


def test_any_nesting_arrives_with_its_own_classes():
    boxes = tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(9, 8))
    one = torch.ones(2)
    batch = OrderedDict(a=Pair([one, "text"], (boxes, None)), b=UserDict(c=Record(one, "x")), d=Movable())
    batch["e"] = pack_sequence([one])
    batch["f"] = MappingProxyType({"g": UserList([deque([SimpleNamespace(h=one)])])})
    (got,) = make_loader([0], 1, device="meta", num_workers=0, collate_fn=lambda _: batch)
    assert type(got) is OrderedDict and got["a"].first[1] == "text" and got["b"]["c"].name == "x"
    assert got["a"].first[0].is_meta and got["b"]["c"].values.is_meta and got["d"].device.type == "meta"
    assert got["a"].second[0].is_meta and got["a"].second[0].canvas_size == (9, 8)
    assert got["e"].data.is_meta and got["e"].batch_sizes.is_cpu
    assert got["f"]["g"][0][0].h.is_meta and batch["f"]["g"][0][0].h is one
    assert batch["a"].first[0] is batch["b"]["c"].values is one


def test_kept_batches_never_change(device):
    pictures = np.random.default_rng(0).integers(0, 256, (96, 3, 200, 200), np.uint8)
    dataset = fuse_dataset(Calling(pictures, lambda each: v1.ToTensor()(Image.fromarray(each.transpose(1, 2, 0)))))
    loader = make_loader(dataset, 4, device=device, shuffle=False, num_workers=2, persistent_workers=True)
    kept = [batch for number, batch in enumerate(loader) if number % 3 == 0]
    assert sum(map(len, loader)) == 96
    expected = torch.from_numpy(pictures).view(8, 12, 3, 200, 200)[:, :4] / 255
    torch.testing.assert_close(torch.stack(kept).cpu(), expected)


def test_an_error_comes_at_its_own_batch_and_later_ones_follow(device):
    batches = iter(make_loader(Calling([1, 0, 2], lambda x: 2 // x), 1, device=device, shuffle=False, num_workers=1))
    assert len(batches) == 3 and next(batches).tolist() == [2]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert [batch.tolist() for batch in batches] == [[1]]


def test_an_error_that_was_read_ahead_keeps_no_worker_alive_after_a_break(device):
    before = set(multiprocessing.active_children())
    gc.disable()
    try:
        next(iter(make_loader(Calling([1, 0], lambda x: 2 // x), 1, device=device, shuffle=False, num_workers=1)))
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()


def test_an_iterable_data_set_is_served_once_in_its_own_order(paths, device, arrivals):
    class Stream(IterableDataset):
        def __iter__(self):
            return (v1.ToTensor()(Image.open(path).resize((30, 20))) for path in paths)

    batches = list(make_loader(fuse_dataset(Stream()), 4, device=device))
    torch.testing.assert_close(torch.cat(batches).cpu(), torch.stack(list(Stream())))
    assert arrivals == [torch.uint8] * 2
    with pytest.raises(ValueError, match="an iterable data set decides the order"):
        make_loader(Stream(), 4, shuffle=True)


def test_the_users_worker_init_fn_runs_and_stays_the_loaders(device):
    def start(_):
        random.marked = 7

    loader = make_loader(Calling([0], lambda _: random.marked), 1, device=device, num_workers=1, worker_init_fn=start)
    assert [batch.tolist() for batch in loader] == [[7]]
    assert isinstance(loader, DataLoader) and loader.worker_init_fn is start


def test_accelerate_places_the_batches_itself(paths):
    from accelerate.data_loader import prepare_data_loader

    dataset, options = ImageFiles(paths, range(7), v1.Compose(RECIPES["erasing"])), {"seed": 0, "num_workers": 1}
    prepared = prepare_data_loader(make_loader(dataset, 4, device="cpu", **options), num_processes=1, process_index=0)
    torch.testing.assert_close(list(prepared), list(make_loader(dataset, 4, **options)), atol=0, rtol=0)


@pytest.mark.skipif(devices.usable_accelerator() == "cuda", reason="This machine has one.")
def test_a_device_that_is_not_there_is_refused_at_once():
    with pytest.raises(ValueError, match="finds no such device"):
        make_loader([0], 1, device="cuda")


def test_the_order_of_copies_and_waits_on_a_device_with_streams(monkeypatch):
    log, current = [], ["main"]

    class Stream:
        def wait_stream(self, other):
            log.append(f"{current[0]} waits for {other}")

    def is_pinned(tensor):
        log.append(f"copy {tensor.item()} on {current[0]}")
        return True

    monkeypatch.setattr(devices, "_WITH_STREAMS", ["cpu"])
    monkeypatch.setattr(devices, "_side_stream", lambda device: "side")
    monkeypatch.setattr(torch.accelerator, "device_index", contextlib.nullcontext)
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda *_: Stream())
    monkeypatch.setattr(torch.accelerator, "set_stream", lambda to: current.insert(0, to if to == "side" else "main"))
    monkeypatch.setattr(torch.Tensor, "is_pinned", is_pinned)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, _: log.append(f"record {tensor.item()}"))
    for batch in make_loader(range(2), 1, device="cpu:0", shuffle=False, num_workers=1):
        log.append(f"use {batch.item()} on {current[0]}")
    assert log == [
        *["copy 0 on side", "main waits for side", "record 0", "copy 1 on side", "use 0 on main"],
        *["main waits for side", "record 1", "use 1 on main"],
    ]
