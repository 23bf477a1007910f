"""On a torch whose storages behave in another way, batches are not recycled, and stay right."""

import sys
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from batching import COUNT, PIXELS, assert_epoch, assert_intact, fresh_arrays, loader_of, to_float
from processes import in_child

from torchdata_vision._compat.storages import can_customize

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The pool needs Linux.")


def ask_the_class_whether_it_is_shared():
    torch.Tensor.is_shared = lambda self: torch.UntypedStorage.is_shared(self.untyped_storage())


def share_through_the_class():
    def share_memory_(self):
        torch.UntypedStorage.share_memory_(self.untyped_storage())
        return self

    torch.Tensor.share_memory_ = share_memory_


def forget_attributes():
    original = torch.Tensor.untyped_storage

    def untyped_storage(self):
        vars(storage := original(self)).clear()
        return storage

    torch.Tensor.untyped_storage = untyped_storage


def send_tensors_without_their_storages():
    ForkingPickler.register(torch.Tensor, lambda tensor: (torch.tensor, (tensor.numpy(),)))


def test_the_installed_torch_passes_the_self_test():
    assert can_customize()


@pytest.mark.parametrize(
    "alter",
    [
        ask_the_class_whether_it_is_shared,
        share_through_the_class,
        forget_attributes,
        send_tensors_without_their_storages,
    ],
)
def test_batches_take_the_ordinary_route(alter):
    def load():
        arrays = fresh_arrays()
        alter()
        with pytest.warns(UserWarning, match="the recycling of batches' memory is off"):
            dataset = arrays(PIXELS, range(COUNT), to_float())
        assert "internals of torch" in dataset.explain()
        for workers in 0, 2:
            loader = loader_of(dataset, workers)
            images, labels = next(iter(loader))
            kept = images.share_memory_().numpy()
            del images
            assert_epoch(loader, pool=False)
            assert_intact(torch.from_numpy(kept), labels)

    in_child(load)
