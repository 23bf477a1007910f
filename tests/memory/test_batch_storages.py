"""Each way in which torch moves, resizes or shares a storage, on a stock worker's batch and on ours."""

import copy
import gc
import io
import multiprocessing
import os
import pickle
import sys
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from batching import COUNT, EXPECTED, assert_epoch, assert_intact, leases, loader_of, numbered, pooled
from processes import FORK, PATIENCE, Child, descriptors, in_child
from torch.utils.data import TensorDataset, default_collate

from torchdata_vision.memory import copies

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The pool needs Linux.")


@pytest.fixture(params=["file_descriptor", "file_system"])
def strategy(request):
    torch.multiprocessing.set_sharing_strategy(request.param)
    yield request.param
    torch.multiprocessing.set_sharing_strategy("file_descriptor")


def sent(value):
    return ForkingPickler.loads(ForkingPickler.dumps(value))


def saved(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def on_storage(tensor, storage):
    return tensor.new_empty(0).set_(storage, 0, tensor.shape)


def through_a_queue(tensor):
    (queue := FORK.Queue()).put(tensor)
    return queue.get(timeout=PATIENCE)


def as_a_buffer(tensor):
    (module := torch.nn.Module()).register_buffer("batch", tensor)
    return module.share_memory().batch


def edited_by_a_forked_child(tensor):
    in_child(lambda: tensor.add_(1) is None)
    return tensor


def edited_by_a_receiver(tensor):
    message = ForkingPickler.dumps(tensor[1:])
    in_child(lambda: ForkingPickler.loads(message).add_(1) is None)
    return tensor


def swapped(tensor):
    torch.utils.swap_tensors(tensor.detach(), other := torch.zeros(1))
    return other


USES = {
    "share_memory_": lambda x: x.share_memory_(),
    "share_memory_ of a view": lambda x: x[2:].share_memory_(),
    "share_memory_ of the storage": lambda x: on_storage(x, x.untyped_storage().share_memory_()),
    "share_memory_ of the typed storage": lambda x: on_storage(x, x.storage().share_memory_().untyped()),
    "share_memory of a module": as_a_buffer,
    "Queue.put": through_a_queue,
    "sending twice over": lambda x: sent(sent(x)),
    "sending the storage": lambda x: on_storage(x, sent(x.untyped_storage())),
    "a receiver's edit": edited_by_a_receiver,
    "a forked child's edit": edited_by_a_forked_child,
    "resize_ down": lambda x: x.detach().resize_(3),
    "resize_ up": lambda x: x.detach().resize_(2 * x.numel()),
    "resize_ of the storage": lambda x: x.untyped_storage().resize_(0),
    "out= of another size": lambda x: torch.cat([x, x], out=x.detach().resize_(0)),
    "set_ to another": lambda x: x.detach().set_(torch.ones_like(x)),
    "set_ from it": lambda x: x.new_empty(0).set_(x),
    "swap_tensors": swapped,
    "torch.save": saved,
    "torch.save, old format": lambda x: saved(x, _use_new_zipfile_serialization=False),
    "torch.save of the storage": lambda x: on_storage(x, saved(x.untyped_storage()).untyped()),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
    "copy of the storage": lambda x: on_storage(x, copy.copy(x.untyped_storage())),
    "DLPack": torch.from_dlpack,
}


def outcome(use, tensor):
    """All that a user can see of it."""
    address, view = tensor.data_ptr(), tensor.numpy()
    try:
        result = use(tensor)
        seen = result.numpy().tobytes(), result.is_shared()
        result.add_(1)
    except RuntimeError as error:
        seen = str(error).splitlines()[0]
    return seen, tensor.is_shared(), tensor.data_ptr() == address, tensor.numpy().tobytes(), view.tobytes()


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
def test_every_use_has_the_outcome_that_it_has_on_a_stock_batch(strategy):
    options = {"shuffle": False, "batch_size": 4, "sampler": range(4 * len(USES))}
    stock = loader_of(TensorDataset(EXPECTED, torch.arange(COUNT)), 1, **options)
    for (name, use), theirs, ours in zip(USES.items(), stock, loader_of(numbered(), 1, **options), strict=True):
        assert pooled(ours[0]), name
        for their, our in zip(theirs, ours):
            assert outcome(use, our) == outcome(use, their), name


def test_batches_that_are_all_kept_are_shared_too():
    images, labels = list(loader_of(numbered(), 1))[-1]
    assert not pooled(images) and images.is_shared()
    assert_intact(images, labels)
    sent(images).zero_()
    assert not images.any()


def test_past_the_limit_on_copies_they_are_private_and_outlast_a_move(monkeypatch):
    monkeypatch.setattr(copies, "_MOST_REGIONS", 0)
    images, labels = list(loader_of(numbered(), 1))[-1]
    view = images.numpy()
    assert not images.is_shared() and images.share_memory_().is_shared()
    litter = [np.ones_like(view) for _ in range(4)]
    assert np.array_equal(view, EXPECTED[labels]) and litter
    assert_intact(images, labels)


@pytest.mark.parametrize(
    ("workers", "move"), [(1, "_share_fd_cpu_"), (1, "_share_filename_cpu_"), (0, "share_memory_")]
)
def test_a_forced_move_frees_no_buffer_under_live_pointers(workers, move):
    loader = loader_of(numbered(), workers, persistent_workers=bool(workers))
    images, labels = next(iter(loader))
    view = images.numpy()
    getattr(images.untyped_storage(), move)()
    gc.collect()
    assert_epoch(loader, pool=bool(workers))
    assert np.array_equal(view, EXPECTED[labels])
    assert torch.equal(sent(images.add_(1)), EXPECTED[labels] + 1)


def test_a_batch_that_is_sent_on_holds_its_slot_on_the_way_and_there(strategy):
    loader, (theirs, ours) = loader_of(numbered(), 1, persistent_workers=True), FORK.Pipe()

    def receive():
        batch = ForkingPickler.loads(theirs.recv_bytes())
        theirs.send("arrived")
        theirs.recv()
        assert pooled(batch[0])
        assert_intact(*batch)

    with Child(receive) as child:
        before, message = leases(), ForkingPickler.dumps(next(iter(loader)))
        assert_epoch(loader)
        ours.send_bytes(message)
        assert ours.poll(PATIENCE)
        assert_epoch(loader)
        assert leases() == before
        ours.send("look")
        child.result()


def test_a_batch_that_is_sent_in_pieces_is_mapped_once():
    images, _ = next(iter(loader_of(numbered(), 1)))
    pieces = [sent(image) for image in images]
    assert len({piece.untyped_storage().data_ptr() for piece in pieces}) == 1
    assert torch.equal(torch.stack(pieces), images)


def test_a_batch_outlives_its_sender_where_a_stock_one_does(strategy):
    keep_torchs_manager = torch.ones(1).share_memory_()
    batch, (reader, writer) = next(iter(loader_of(numbered(), 1))), FORK.Pipe(duplex=False)
    (sender := FORK.Process(target=writer.send, args=(batch,))).start()
    sender.join()
    if strategy == "file_system":
        assert_intact(*reader.recv())
    else:
        with pytest.raises(ConnectionError, match="has ended"):
            reader.recv()
    del keep_torchs_manager


def add_one(*tensors):
    for tensor in tensors:
        tensor.add_(1)


def test_batches_are_shared_as_arguments_of_a_spawned_process():
    loader = loader_of(numbered(), 1, shuffle=False)
    (images, labels), (_, more), *_ = loader
    (process := multiprocessing.get_context("spawn").Process(target=add_one, args=(images, labels, more))).start()
    process.join(PATIENCE)
    assert torch.equal(images, EXPECTED[:12] + 1) and torch.cat([labels, more]).tolist() == list(range(1, 25))


def sharing_collate(samples):
    images, labels = default_collate(samples)
    assert images.is_shared()
    return images.share_memory_(), labels


def test_a_collate_fn_gets_a_shared_batch_that_stays_in_the_pool():
    assert_epoch(loader_of(numbered(), 1, collate_fn=sharing_collate))


def test_a_forked_child_and_its_parent_never_put_labels_in_one_place():
    loader = loader_of(numbered(), 1, shuffle=False)
    kept, go_on = [next(iter(loader))[1]], FORK.Event()
    with Child(lambda: go_on.wait(PATIENCE) and len(assert_epoch(loader_of(numbered(), 1)))) as child:
        kept += [labels for _, labels in loader]
        go_on.set()
        assert child.result() == COUNT
    assert torch.cat(kept[1:]).tolist() == list(range(COUNT))


def test_descriptors_of_sent_batches_are_closed():
    def send_many():
        counts = []
        for batch in loader_of(numbered(), 1, sampler=[0] * 600, shuffle=False):
            assert_intact(*sent(batch))
            counts.append(len(descriptors(os.getpid())))
        return counts

    counts = in_child(send_many)
    assert min(counts[-10:]) <= max(counts[:15]) + 4
