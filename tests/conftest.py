import pytest
import torch

torch.set_num_threads(1)  # The tensors are tiny, and idle threads would spin on the cores that workers need.


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """Keep ``cache=True`` out of the user's own cache folder, in child processes too."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("user-cache")))
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
