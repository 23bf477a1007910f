"""Faults in a loader: no hang, no changed batch, and nothing left behind."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from batching import (
    BATCH_BYTES,
    COUNT,
    EXPECTED,
    PIXELS,
    POOL,
    assert_epoch,
    assert_intact,
    leases,
    loader_of,
    numbered,
    pool_bytes,
    pooled,
    to_float,
)
from processes import FORK, PATIENCE, Child, descriptors, has_ended, in_child, mount_tmpfs, wait_until
from torchvision.transforms import v2

from torchdata_vision import ImageArrays

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The pool needs Linux.")


@pytest.fixture
def dataset():
    return numbered()


@pytest.mark.parametrize("persistent", [False, True])
def test_breaking_early_loses_no_slot(dataset, persistent):
    loader, kept, before = loader_of(dataset, persistent_workers=persistent), None, pool_bytes()
    for _ in range(8):
        for batch in loader:
            assert_intact(*batch)
            kept = kept or batch
            break
    assert_epoch(loader)
    assert pooled(kept[0])
    assert_intact(*kept)
    assert pool_bytes() - before < 14 * BATCH_BYTES  # At least 24 batches were abandoned on the way.


def refuse_multiples_of_24(label):
    if label % 24 == 0:
        raise KeyError(f"no class for {label}")
    return label


def test_an_exception_in_a_worker_arrives_and_frees_its_slot(dataset):
    dataset.target_transform, before = refuse_multiples_of_24, pool_bytes()
    loader = loader_of(dataset, shuffle=False, persistent_workers=True)
    for _ in range(6):
        batches = iter(loader)
        for start in range(0, COUNT, 24):
            with pytest.raises(KeyError, match=f"no class for {start}"):
                next(batches)
            images, labels = next(batches)
            assert pooled(images) and labels[0] == start + 12
            assert_intact(images, labels)
            del images  # The traceback keeps this frame's values.
    assert pool_bytes() - before < 14 * BATCH_BYTES


def test_a_killed_worker_raises_and_changes_no_batch(dataset):
    def load():
        kept = []
        with pytest.raises(RuntimeError, match="worker"):
            for batch in loader_of(dataset, persistent_workers=True):
                kept.append(batch)
                if len(kept) == 2:
                    psutil.Process().children()[0].kill()
                    time.sleep(PATIENCE)  # torch's handler of SIGCHLD raises.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        assert_epoch(loader_of(dataset))
        for images, labels in kept:
            assert pooled(images)
            assert_intact(images, labels)

    in_child(load)


def test_a_dead_workers_batch_is_refused_once_its_slot_has_been_used_again(dataset):
    def load():
        batches = iter(loader_of(dataset, 1, prefetch_factor=1))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # As in a thread other than the main one, which gets no handler.
        (worker,) = psutil.Process().children()
        wait_until(lambda: not batches._data_queue.empty())
        worker.kill()
        wait_until(lambda: has_ended(worker.pid))
        assert_epoch(loader_of(dataset))
        with pytest.raises(RuntimeError, match="worker") as raised:
            next(batches)
        assert "died before its batch arrived" in str(raised.value.__cause__)

    in_child(load)


def test_ctrl_c_ends_the_loop_and_the_next_loader_works(dataset):
    running = FORK.Event()

    def load():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = loader_of(dataset, shuffle=False, sampler=list(range(COUNT)) * 10_000)
        with pytest.raises(KeyboardInterrupt):
            for number, batch in enumerate(endless):
                assert_intact(*batch)
                if number == 5:
                    # It comes during a training step, while the workers wait. Python drops an interrupt that lands in
                    # a finalizer, and one that finds a worker holding torch's lock hangs any DataLoader.
                    kept, workers = batch, psutil.Process().children()
                    wait_until(lambda: all(each.cpu_percent(0.05) == 0 for each in workers))  # noqa: B023
                    running.set()
                    time.sleep(PATIENCE)
        assert_epoch(loader_of(dataset))
        assert pooled(kept[0])
        assert_intact(*kept)

    with Child(load) as child:
        assert running.wait(PATIENCE)
        os.killpg(child.process.pid, signal.SIGINT)  # A terminal signals the workers too.
        child.result()


def test_two_loaders_on_one_dataset_with_batches_of_other_sizes(dataset):
    small = loader_of(dataset, 1, batch_size=5, persistent_workers=True)
    for _ in range(2):
        for batches in zip(small, loader_of(dataset, batch_size=20), loader_of(dataset, 0)):
            assert pooled(batches[0][0]) and pooled(batches[1][0])
            for batch in batches:
                assert_intact(*batch)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_any_view_of_a_batch_keeps_it_across_epochs(dataset, workers, persistent):
    views = [
        lambda images: images,
        lambda images: images[3, 1, 5:7],
        lambda images: images.numpy()[::2],
        lambda images: images.detach().permute(0, 2, 3, 1),
        lambda images: np.from_dlpack(images),
    ]
    loader, before = loader_of(dataset, workers, persistent_workers=persistent), leases()
    kept = [(view, view(images), labels) for view, (images, labels) in zip(views, loader)]
    assert leases() - before >= (len(views) if workers else 0)
    for _ in range(3):
        for batch in loader:
            assert_intact(*batch)
    for view, part, labels in kept:
        assert np.array_equal(part, view(EXPECTED[labels]))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_that_only_a_forked_child_holds_is_not_reused(dataset, workers):
    loader, go_on = loader_of(dataset, workers, persistent_workers=bool(workers)), FORK.Event()
    held = next(iter(loader))

    def look_later():
        assert go_on.wait(PATIENCE) and pooled(held[0]) == bool(workers)
        assert_intact(*held)

    with Child(look_later) as child:
        held.clear()
        for _ in range(3):
            assert_epoch(loader, pool=bool(workers))
        go_on.set()
        child.result()


def test_a_worker_that_is_short_of_descriptors_raises_instead_of_hanging(dataset):
    def use_up_descriptors(worker):
        os.close(lowest_free := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, lowest_free))

    with pytest.raises((OSError, RuntimeError), match="Too many open files"):
        next(iter(loader_of(dataset, 1, worker_init_fn=use_up_descriptors)))


def test_batches_larger_than_a_containers_shared_memory():
    dataset = ImageArrays(PIXELS, range(COUNT), to_float(v2.Pad(272)))

    def load():
        mount_tmpfs("/dev/shm", "size=64m")
        for images, labels in loader_of(dataset, 1, batch_size=15, sampler=range(30), shuffle=False):
            assert images.nbytes > 64 << 20 and pooled(images)
            assert_intact(images[:, :, 272:-272, 272:-272], labels)

    in_child(load)


def test_nothing_goes_to_dev_shm_and_nothing_is_left_after_sigkill(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    running = FORK.Event()

    def load():
        for number, batch in enumerate(loader_of(numbered(), shuffle=False, sampler=list(range(COUNT)) * 10_000)):
            assert pooled(batch[0])
            if number == 5:
                running.set()

    def files_of(pid):
        mapped = (line.split(maxsplit=5)[-1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
        return {*mapped, *descriptors(pid).values()}

    inherited = files_of("self")
    with Child(load) as child:
        assert running.wait(PATIENCE)
        family = [child.process.pid, *(worker.pid for worker in psutil.Process(child.process.pid).children())]
        files = set().union(*map(files_of, family))
    wait_until(lambda: all(map(has_ended, family)))
    assert len(family) == 3 and f"{POOL} (deleted)" in files
    # The queues' semaphores are multiprocessing's own, and have no name left either.
    in_shm = [name for name in files - inherited if name.startswith("/dev/shm/")]
    assert all(name.startswith("/dev/shm/sem.") and name.endswith("(deleted)") for name in in_shm)
    assert not list(tmp_path.iterdir())


def test_a_forked_child_can_run_a_loader_while_its_parent_does(dataset):
    batches = iter(loader_of(dataset))
    first = next(batches)
    with Child(lambda: [len(assert_epoch(loader_of(dataset))) for _ in range(3)]) as child:
        assert_epoch(batches, count=COUNT - len(first[1]))
        assert child.result() == [COUNT] * 3
    assert torch.equal(first[0], EXPECTED[first[1]])
