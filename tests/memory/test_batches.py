"""Recycled batches: users must be unable to tell them from torch's own."""

import copy
import errno
import importlib
import io
import multiprocessing
import os
import pickle
import resource
import sys

import numpy as np
import psutil
import pytest
import torch
from batching import (
    BATCH,
    BATCH_BYTES,
    COUNT,
    EXPECTED,
    PIXELS,
    assert_epoch,
    assert_intact,
    fresh_arrays,
    leases,
    loader_of,
    numbered,
    pool_bytes,
    pooled,
    to_float,
)
from fakes import fake_cifar, fake_cityscapes
from processes import descriptors, in_child, mapped_file
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, default_collate, get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdata_vision import Cifar100Augmented, CityscapesMultiScale, ImageArrays

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The pool needs Linux.")


@pytest.fixture
def dataset():
    return numbered()


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("context", ["fork", "forkserver"])
def test_workers_deliver_through_the_pool(dataset, context, persistent):
    loader = loader_of(dataset, context=context, persistent_workers=persistent)
    assert assert_epoch(loader) != assert_epoch(loader)


def test_without_workers_private_memory_is_recycled(dataset):
    assert_epoch(loader_of(dataset, 0), pool=False)
    assert len({images.data_ptr() for images, _ in loader_of(dataset, 0)}) <= 3


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_is_made_of_plain_working_tensors(workers):
    dataset = ImageArrays(PIXELS, range(COUNT), v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)]))
    assert type(dataset[0][0]) is tv_tensors.Image
    batch = next(iter(loader_of(dataset, workers)))
    images, labels = batch
    assert (type(batch), type(labels), labels.dtype) == (list, torch.Tensor, torch.int64)
    assert images.is_contiguous() and pooled(images) == bool(workers)
    for duplicate in copy.deepcopy(images), pickle.loads(pickle.dumps(images)), images.clone():
        assert_intact(duplicate, labels)
    assert_intact(images.share_memory_(), labels)
    images.mul_(2).requires_grad_().sum().backward()
    assert torch.equal(images, 2 * EXPECTED[labels]) and images.grad.eq(1).all()


def test_getitems_gives_a_real_list_of_ordinary_samples(dataset):
    samples = dataset.__getitems__(list(range(BATCH)))
    assert type(samples) is list and len(samples) == BATCH
    for index, (image, label) in enumerate(samples):
        assert label == index and type(label) is int
        assert_intact(image, label)
    assert type(pickle.loads(pickle.dumps(samples[0]))) is tuple
    flipped, label = v2.RandomHorizontalFlip(1)(samples[3])
    assert torch.equal(flipped, EXPECTED[3].flip(-1)) and label == 3


def test_saving_one_sample_does_not_save_its_batch(dataset):
    torch.save(tuple(dataset.__getitems__(list(range(BATCH)))[5]), saved := io.BytesIO())
    assert saved.tell() < 1.1 * EXPECTED[5].nbytes
    saved.seek(0)
    assert_intact(*torch.load(saved, weights_only=True))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_list_of_the_loader_holds_every_batch_intact(dataset, workers):
    loader = loader_of(dataset, workers, persistent_workers=bool(workers))
    before, batches = leases(), [batch for _ in range(4) for batch in list(loader)]
    assert len(batches) == 4 * COUNT // BATCH
    for batch in batches:
        assert_intact(*batch)
    if workers:  # The first ones lie in the pool, and the rest of the hoard is copied.
        assert 0 < sum(pooled(images) for images, _ in batches) == leases() - before <= 10


def test_kept_labels_hold_no_slot_and_share_one_descriptor(dataset):
    loader = loader_of(dataset, persistent_workers=True)
    assert_epoch(loader)
    before, kept = leases(), [labels for _ in range(10) for _, labels in loader]
    assert leases() == before
    assert len({mapped_file(labels.data_ptr()) for labels in kept}) <= 2 and not any(map(pooled, kept))
    assert torch.cat(kept).bincount().tolist() == [10] * COUNT


def test_small_batches_travel_by_value():
    dataset = ImageArrays(PIXELS, range(COUNT), to_float(v2.CenterCrop(8)))
    for images, labels in list(loader_of(dataset)):
        assert torch.equal(images, EXPECTED[labels, :, 44:52, 44:52])
        assert mapped_file(images.data_ptr())[0].startswith("/memfd:torchdata_vision copies")


def test_images_and_masks_share_a_slot_that_a_kept_mask_holds(tmp_path):
    dataset = CityscapesMultiScale(fake_cityscapes(tmp_path), transforms=to_float())
    expected = default_collate([dataset[index] for index in range(4)])
    loader = loader_of(dataset, 1, batch_size=2, sampler=[0, 1, *[2, 3] * 12], shuffle=False)
    batches = iter(loader)
    mask = next(batches)[1]
    for images, masks in batches:
        assert pooled(images) and pooled(masks)
        assert torch.equal(images, expected[0][2:]) and torch.equal(masks, expected[1][2:])
    assert pooled(mask) and torch.equal(mask, expected[1][:2])
    torch.save(mask, saved := io.BytesIO())
    assert saved.tell() < 1.1 * mask.nbytes


class Meddler:
    """A collate_fn that does to each list all that users do, and checks later that its samples are unchanged."""

    def __init__(self):
        self.kept = []

    def __call__(self, samples):
        for image, label in self.kept:
            assert_intact(image, label)
        self.kept.append(samples[-1])
        whole = default_collate(samples)
        scribbled = default_collate(samples)[0].zero_()
        results = {"whole": whole, "filtered": default_collate(samples[1:]), "reversed": default_collate(samples[::-1])}
        samples[0][0].add_(1)
        samples[1] = (-samples[1][0], samples[1][1])
        return {**results, "edited": default_collate(samples), "scribbled": scribbled}


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "forkserver")])
def test_a_collate_fn_may_filter_reorder_edit_and_keep_samples(dataset, workers, context):
    for batch in loader_of(dataset, workers, context, collate_fn=Meddler(), prefetch_factor=1 if workers else None):
        labels = batch["whole"][1]
        for name, expected in ("whole", labels), ("filtered", labels[1:]), ("reversed", labels.flip(0)):
            assert torch.equal(batch[name][1], expected)
            assert_intact(*batch[name])
        edited = EXPECTED[labels]
        edited[0] += 1
        edited[1] *= -1
        assert torch.equal(batch["edited"][0], edited) and not batch["scribbled"].any()
        if workers == 1:  # With more, batches that wait for their turn may count as a hoard.
            assert pooled(batch["whole"][0]) and pooled(batch["edited"][0])
        batch["whole"][0].zero_()  # The samples that the worker keeps mustn't feel this.
        del batch


class Repeater:
    """Sends the previous batch again beside each new one, and a view of it."""

    previous = None

    def __call__(self, samples):
        batch = default_collate(samples)
        previous, self.previous = self.previous or batch, batch
        return batch, previous, [batch[0][3:5], batch[1][3:5]]


def test_a_collate_fn_may_send_a_batch_twice_or_in_views(dataset):
    for parts in loader_of(dataset, 1, collate_fn=Repeater()):
        for images, labels in parts:
            assert_intact(images, labels)
            assert pooled(images)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_collate_fn_may_return_the_samples_themselves(dataset, workers):
    samples = [sample for batch in loader_of(dataset.subset(range(60)), workers, collate_fn=list) for sample in batch]
    assert sorted(label for _, label in samples) == list(range(60))
    for sample in samples:
        assert_intact(*sample)


def test_users_rules_for_collation_are_followed(dataset, monkeypatch):
    rules = {**default_collate_fn_map, int: lambda labels, collate_fn_map: set(labels)}
    images, labels = collate(dataset.__getitems__([4, 2]), collate_fn_map=rules)
    assert labels == {2, 4}
    assert_intact(images, [4, 2])
    dataset.transform = v2.ToImage()
    for kind in tv_tensors.Image, torch.Tensor:
        with monkeypatch.context() as patch:
            patch.setitem(default_collate_fn_map, kind, lambda images, collate_fn_map: len(images))
            assert next(iter(loader_of(dataset, 0)))[0] == BATCH


def test_a_rule_registered_for_labels_is_followed(dataset, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, int, lambda labels, collate_fn_map: len(labels))
    assert next(iter(loader_of(dataset, 0)))[1] == BATCH


class Wrapper(Dataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


class Inspecting(Wrapper):
    def __getitems__(self, indices):
        samples = self.dataset.__getitems__(indices)
        assert [label for _, label in samples] == indices
        return samples


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "forkserver")])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda whole: Subset(Subset(whole, range(COUNT - 1, -1, -1)), np.arange(COUNT)),
        lambda whole: ConcatDataset([whole.subset(range(50)), Subset(whole, range(50, COUNT))]),
        lambda whole: ConcatDataset(
            [Subset(whole, range(50)), Subset(whole.with_transform(to_float()), range(50, 120))]
        ),
        Wrapper,
        Inspecting,
    ],
    ids=["Subset", "ConcatDataset", "two views of one array", "wrapper", "wrapper of __getitems__"],
)
def test_wrapped_datasets_use_the_pool_too(dataset, wrap, workers, context):
    assert_epoch(loader_of(wrap(dataset), workers, context), pool=bool(workers))


@pytest.mark.parametrize("workers", [0, 2])
def test_without_a_batch_size_samples_arrive_one_by_one(dataset, workers):
    samples = list(loader_of(dataset.subset(range(20)), workers, batch_size=None, shuffle=False))
    assert [label for _, label in samples] == list(range(20))
    for sample in samples:
        assert type(sample) is list
        assert_intact(*sample)


class Shards(IterableDataset):
    """Makes a data set for each batch, in the worker, and drops it before the batch has arrived."""

    def __init__(self, kind):
        self.kind = kind

    def __iter__(self):
        for start in range(0, COUNT, BATCH):
            shard = self.kind(PIXELS[start : start + BATCH], range(start, start + BATCH), to_float())
            batch = default_collate(shard.__getitems__(range(BATCH)))
            del shard
            yield batch


def test_a_batch_outlives_a_dataset_that_was_made_in_the_worker():
    def load():
        assert_epoch(loader_of(Shards(fresh_arrays()), 1, batch_size=None, shuffle=False, prefetch_factor=4))

    in_child(load)


class MadeOnArrival:
    """Makes a data set in the child before the parent's arrives, as a script without a guard around it does."""

    def __reduce__(self):
        return numbered, ()


def test_the_parent_owns_the_pool_so_new_workers_start_warm(dataset):
    wrapper = Wrapper(dataset)
    wrapper.__dict__ = {"early": MadeOnArrival(), "dataset": dataset}
    pools = {
        mapped_file(images.data_ptr())
        for loader in (loader_of(dataset), loader_of(dataset), loader_of(wrapper, 1, "forkserver"))
        for images, _ in loader
    }
    assert len(pools) == 1 and pools != {("", 0)}


@pytest.mark.parametrize("persistent", [False, True])
def test_memory_and_descriptors_stay_flat_over_50_epochs(persistent):
    def load():
        dataset = fresh_arrays()(PIXELS[:48], range(48), to_float())
        loader = loader_of(dataset, 2 if persistent else 1, persistent_workers=persistent)
        history, inherited = [], pool_bytes()
        for _ in range(50):
            assert_epoch(loader, count=48)
            family = [psutil.Process(), *psutil.Process().children()]
            history.append([(len(descriptors(each.pid)), each.memory_info().data) for each in family])
        # 200 batches went by. At most the prefetched ones, and those just delivered, need a slot at once.
        assert pool_bytes() - inherited < 10 * BATCH_BYTES
        growth = np.min(history[40:], 0) - np.max(history[5:15], 0)
        assert (growth[:, 0] <= 6).all() and (growth[:, 1] < 8 * BATCH_BYTES).all(), growth

    in_child(load)


def test_the_pool_ends_with_the_last_dataset_and_batch():
    def load():
        dataset = fresh_arrays()(PIXELS, range(COUNT), to_float())
        inherited, (images, labels) = pool_bytes(), next(iter(loader_of(dataset)))
        del dataset
        assert pooled(images) and pool_bytes() > inherited
        assert_intact(images, labels)
        del images
        assert pool_bytes() == inherited

    in_child(load)


@pytest.mark.parametrize("workers", [0, 2])
def test_pinning_copies_batches_out_and_frees_their_slots(dataset, workers, monkeypatch):
    """Without an accelerator, torch's pinning thread runs all the same, with a plain copy for the pinned one."""
    real, routes, pin = torch.accelerator.is_available(), [], torch.Tensor.pin_memory

    def pin_memory(tensor, *device):
        if tensor.ndim == 4:
            routes.append(pooled(tensor))
        return pin(tensor) if real else tensor.clone()

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    if not real:
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: torch.device("cuda"))
        monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
        monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    before, loader = leases(), loader_of(dataset, workers, pin_memory=True)
    batches = [*loader, *loader]
    assert routes == [bool(workers)] * len(batches) and leases() == before
    for batch in batches:
        assert_intact(*batch)


def obstacle():
    return importlib.import_module("torchdata_vision.memory.buffers").pool_obstacle()


def test_the_pool_works_on_a_python_built_for_an_old_c_library(tmp_path):
    def load():
        vars(os).pop("memfd_create", None)
        vars(importlib.import_module("fcntl")).pop("F_OFD_SETLK", None)
        assert_epoch(loader_of(fresh_arrays()(PIXELS, range(COUNT), to_float())))
        assert obstacle() is None
        cifar, _ = large_cifar(tmp_path)
        assert mapped_file(cifar.data.ctypes.data)[0].startswith("/memfd:")

    in_child(load)


def without_memfd():
    def refuse(name):
        raise OSError(errno.ENOSYS, "Function not implemented")

    os.memfd_create = refuse
    return fresh_arrays()


def with_a_limit_on_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))
    return fresh_arrays()


def without_such_locks():
    importlib.import_module("fcntl").F_OFD_SETLK = 9999  # The kernel answers as one that lacks them.
    return fresh_arrays()


@pytest.mark.parametrize(
    ("hinder", "reason"),
    [
        (without_memfd, "not implemented"),
        (with_a_limit_on_file_size, "ulimit -f"),
        (without_such_locks, "Invalid argument"),
    ],
)
def test_where_the_pool_cannot_work_batches_take_the_ordinary_route(hinder, reason):
    def load():
        dataset = hinder()(PIXELS, range(COUNT), to_float())
        assert reason in obstacle()
        assert_epoch(loader_of(dataset), pool=False)
        assert_epoch(loader_of(Wrapper(dataset), 0), pool=False)
        assert torch.equal(v2.RandomHorizontalFlip(1)(dataset.__getitems__([3])[0])[0], EXPECTED[3].flip(-1))

    in_child(load)


def test_where_torchs_fetcher_has_moved_batches_and_samples_stay_right():
    def load():
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(torch.utils.data._utils.fetch, "_MapDatasetFetcher")
            dataset = fresh_arrays()(PIXELS, range(COUNT), to_float())
        for loader in loader_of(dataset), loader_of(Wrapper(dataset), 0):
            images, labels = map(torch.cat, zip(*loader))
            assert sorted(labels.tolist()) == list(range(COUNT))
            assert_intact(images, labels)
        assert torch.equal(v2.RandomHorizontalFlip(1)(dataset[3])[0], EXPECTED[3].flip(-1))

    in_child(load)


def large_cifar(root):
    """Enough images to be shared, labelled 0 to 99 in turn."""
    data, labels = np.random.default_rng(0).integers(0, 256, (1000, 3072), np.uint8), list(range(100)) * 10
    records = {"data": data, "fine_labels": labels, "coarse_labels": [0] * 1000, "filenames": ["a.png"] * 1000}
    (fake_cifar(root) / "cifar-100-python" / "train").write_bytes(pickle.dumps(records, 2))
    return Cifar100Augmented(root, transform=to_float()), torch.from_numpy(data).view(-1, 3, 32, 32).float()


def file_of_the_pixels(label=None):
    return mapped_file(get_worker_info().dataset.data.ctypes.data)[1]


def test_spawned_workers_use_the_pool_and_hold_cifar_once(tmp_path):
    dataset, expected = large_cifar(tmp_path)
    dataset.target_transform, (name, inode) = file_of_the_pixels, mapped_file(dataset.data.ctypes.data)
    assert name.startswith("/memfd:")
    dataset.twin = dataset.with_transform(None)  # The same pixels twice in one start, as in a ConcatDataset.
    loader = loader_of(dataset, 1, "spawn", batch_size=50, shuffle=False, persistent_workers=True)
    for _ in range(2):
        for (images, files), part in zip(loader, expected.split(50), strict=True):
            assert pooled(images) and torch.equal(images, part) and files.eq(inode).all()
    assert torch.equal(torch.cat([images for images, _ in list(loader)]), expected)


def test_cifar_opens_where_it_cannot_be_shared(tmp_path):
    _, expected = large_cifar(tmp_path)

    def load():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        assert torch.equal(Cifar100Augmented(tmp_path, transform=to_float())[999][0], expected[999])

    in_child(load)


def test_a_forked_childs_edit_of_cifar_stays_its_own(tmp_path):
    dataset, expected = large_cifar(tmp_path)
    in_child(dataset.data.fill, 0)
    assert torch.equal(dataset[7][0], expected[7])


def first_images(dataset):
    return next(iter(loader_of(dataset, 1, "forkserver", shuffle=False)))[0]


@pytest.mark.parametrize("kind", ["cifar", "array", "memory map"])
def test_started_workers_see_the_pixels_as_they_are_now(kind, tmp_path):
    dataset, expected = large_cifar(tmp_path)
    if kind == "array":
        dataset.data = dataset.data.copy()
    elif kind == "memory map":
        np.save(tmp_path / "pixels.npy", dataset.data)
        dataset.data = np.load(tmp_path / "pixels.npy", mmap_mode="r+")
    dataset.data, dataset.targets = dataset.data[100:], dataset.targets[100:]
    assert torch.equal(first_images(dataset), expected[100 : 100 + BATCH])
    dataset.data[1] = expected[101] = 9
    assert torch.equal(first_images(dataset), expected[100 : 100 + BATCH])


@pytest.mark.parametrize("fate", ["replaced", "replaced and opened", "removed", "renamed", "link redirected"])
def test_started_workers_map_the_file_that_the_parent_maps_whatever_became_of_its_name(fate, tmp_path):
    path, old, new = tmp_path / "pixels.npy", tmp_path / "old.npy", tmp_path / "new.npy"
    np.save(old, PIXELS)
    np.save(new, 255 - PIXELS)
    path.symlink_to(old) if fate == "link redirected" else old.rename(path)
    dataset = ImageArrays(np.load(str(path), mmap_mode="r"), range(COUNT), to_float(), file_of_the_pixels)
    if fate == "renamed":
        path.rename(old)
    path.unlink() if fate == "removed" else new.replace(path)
    dataset.other = np.load(path, mmap_mode="r") if fate == "replaced and opened" else None
    images, files = next(iter(loader_of(dataset, 1, "forkserver", shuffle=False)))
    assert torch.equal(images, EXPECTED[:BATCH])
    assert files.eq(mapped_file(dataset.data.ctypes.data)[1]).all()  # Not a copy: the file may be larger than memory.


def rank(dataset, results):
    multiprocessing.set_forkserver_preload(["pytest", "scipy.io", "torchdata_vision.datasets.cifar"])
    before = first_images(dataset).numpy().copy()
    dataset.data[1] = 9
    results.send((before, first_images(dataset).numpy().copy()))


def test_a_started_rank_passes_its_own_pixels_on_to_its_workers(tmp_path):
    dataset, expected = large_cifar(tmp_path)
    dataset.data, dataset.targets, expected = dataset.data[100:], dataset.targets[100:], expected[100 : 100 + BATCH]
    context = multiprocessing.get_context("forkserver")
    results, sender = context.Pipe(duplex=False)
    with sender:
        process = context.Process(target=rank, args=(dataset, sender))
        process.start()
    before, after = results.recv()
    process.join()
    assert np.array_equal(before, expected) and torch.equal(dataset[1][0], expected[1])
    expected[1] = 9
    assert np.array_equal(after, expected)


class Cutout:
    """Keeps what it was given, as a memory bank would."""

    def __init__(self, finish):
        self.finish, self.seen = finish, []

    def __call__(self, image):
        self.seen.append(image)
        return self.finish(image * (torch.arange(96) >= 9))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("finish", [torch.clone, torch.Tensor.bfloat16, torch.Tensor.double, lambda image: image.mT])
def test_a_step_of_the_users_at_the_end_keeps_the_recycled_buffer(workers, finish):
    step = Cutout(finish)
    dataset = ImageArrays(PIXELS, range(COUNT), v2.Compose([to_float(), step]))
    for images, labels in loader_of(dataset, workers, shuffle=False):
        expected = torch.stack(list(map(Cutout(finish), EXPECTED[labels])))
        assert images.dtype == expected.dtype and torch.equal(images, expected) and pooled(images) == bool(workers)
        images.zero_()
    assert workers or torch.equal(torch.stack(step.seen), EXPECTED)


def test_a_last_step_whose_results_differ_is_collated_as_torch_would():
    def some_in_halves(image):
        return image.half() if image[0, 0, 0] > 127 else image

    images, labels = next(
        iter(loader_of(ImageArrays(PIXELS, range(COUNT), v2.Compose([to_float(), some_in_halves])), 0))
    )
    assert_intact(images, labels)
    ragged = v2.Compose([to_float(), lambda image: image[:, : 1 + int(image[0, 0, 0]) % 9].clone()])
    with pytest.raises(RuntimeError, match="equal size"):
        next(iter(loader_of(ImageArrays(PIXELS, range(COUNT), ragged), 0)))


def restack(samples):
    images, labels = zip(*samples)
    return torch.stack(images), torch.tensor(labels)


@pytest.mark.parametrize("context", ["fork", "forkserver"])
def test_what_a_collate_fn_stacks_for_itself_travels_through_the_pool(dataset, context):
    loader, before = loader_of(dataset, 1, context, collate_fn=restack, persistent_workers=True), pool_bytes()
    kept = next(iter(loader))
    assert_epoch(loader)
    assert_intact(*kept)
    assert pool_bytes() - before < 8 * BATCH_BYTES
