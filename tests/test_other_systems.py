"""The paths that macOS and Windows take, in processes from which Linux's own calls are removed."""

import json
import os
from pathlib import Path

import pytest
from training_support import python

HERE = Path(__file__).parent / "support"


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_imports_spawned_workers_threads_the_cache_and_the_commands(system, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [HERE / "other_systems", HERE, HERE.parents[1]])))
    monkeypatch.setenv("PRETEND", system)
    found = json.loads(python(HERE / "other_systems" / "session.py", cwd=tmp_path))
    assert "it needs Linux" in found["explanation"]
    assert found["links preadv"] == (system == "darwin")  # LLVM ends the process if a symbol is missing.
    if system == "darwin":
        assert found["packs"] and (found["warnings"], found["entries"]) == ([], [4])
        assert found["timed"] == ["torchvision", "no cache", "cached"]
    else:
        assert (found["packs"], found["entries"], found["timed"]) == (0, [], ["torchvision", "no cache"])
        assert found["warnings"] == ["The cache needs Linux or macOS. Images are decoded each time."]
