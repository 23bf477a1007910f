import gc
import multiprocessing

import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from torchdata_vision.hooks import recording as hooks
from torchdata_vision.lazy.recording import Recording
from torchdata_vision.sampling import epochs
from torchdata_vision.tools.compiling import compile_kernels

torch.set_num_threads(1)  # The tensors are tiny, and idle threads would spin on the cores that workers need.
if multiprocessing.get_start_method() == "forkserver":  # Python 3.14's default. Many tests give workers local classes.
    multiprocessing.set_start_method("fork", force=True)
# One server then imports these for all the workers that it starts.
multiprocessing.set_forkserver_preload(["pytest", "scipy.io", "torchdata_vision.datasets.cifar"])


@pytest.fixture(autouse=True, scope="session")
def self_tests_are_done():
    """They call steps and kernels at their first use, which a test that counts such calls would see."""
    compile_kernels()  # Or the stock libraries would stand in for them.
    with hooks.recording_with(Recording()):
        for version in v1, v2:
            version.Compose([version.RandomHorizontalFlip()])(Image.new("RGB", (2, 2)))
        for hook in hooks._hooks._all():
            getattr(hook._replacement, "agrees", bool)()


@pytest.fixture(autouse=True, scope="session")
def libraries_are_not_collected(self_tests_are_done):
    """Each full collection would walk their millions of objects, and in a forked worker copy all their pages."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """Keep ``cache=True`` out of the user's own cache folder, in child processes too."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("user-cache")))
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(autouse=True)
def no_earlier_loaders():
    """Each test is a run of its own, whose first loader begins at epoch 0."""
    epochs.latest_passes.clear()
