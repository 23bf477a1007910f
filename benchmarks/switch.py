"""Training scripts of many kinds, as they are and under the switch."""

import argparse
import contextlib
import importlib.util
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

import torchdata_vision
from torchdata_vision.tools.timing import Consumer, measure, standard_loader, tensors_in

from .data import Data, add_data_argument
from .scripts import SCRIPTS, Script

_FILES_FOR_A_BATCH = 16  # An epoch has so many batches.


class _Counting(Consumer):
    """It counts batches, since the first tensor's length isn't always that of the batch."""

    def take(self, batch: Any) -> int:
        super().take(batch)
        return 1


def _started(script: Script, workers: int) -> tuple[Any, list[torch.Tensor]]:
    """A loader whose workers run, and so keep the switch if it is on, and the tensors of its first batch."""
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    shuffle = not isinstance(script.dataset, IterableDataset)
    loader = standard_loader(script.dataset, script.batch_size, workers, shuffle=shuffle, collate_fn=script.collate)
    return loader, [tensor.clone() for tensor in tensors_in(next(iter(loader)))]


def _largest_difference(stock: list[torch.Tensor], ours: list[torch.Tensor]) -> float:
    """Stops the benchmark unless the batches agree. A level is about 0.017 after ``Normalize``."""
    errors = [(theirs.double() - mine).abs() for theirs, mine in zip(stock, ours, strict=True) if theirs.numel()]
    if max(error.mean() for error in errors) > 1e-3:
        raise SystemExit("The batches differ.")
    return float(max(error.max() for error in errors))


def _contenders(scratch: Path) -> Iterator[tuple[str, Any]]:
    yield "stock", contextlib.nullcontext()
    yield "no cache", torchdata_vision.install(quiet=True)
    yield "cached", torchdata_vision.install(cache=scratch / "cache", quiet=True)


def run(name: str, paths: list[Path], scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    make, started = SCRIPTS[name][0], {}
    batch_size = make(paths[:2], Path(tempfile.mkdtemp(dir=scratch))).batch_size
    for contender, switch in _contenders(scratch):
        with switch:
            script = make(paths[: _FILES_FOR_A_BATCH * (batch_size or 32)], Path(tempfile.mkdtemp(dir=scratch)))
            started[contender] = _started(script, options.workers)
    (_, expected), *others = started.values()
    difference = max(_largest_difference(expected, first) for _, first in others)
    consumers = {contender: _Counting(loader) for contender, (loader, _) in started.items()}
    stock, plain, cached = (each.rate for each in measure(consumers, options.rounds, options.seconds).values())
    return {
        "stock": stock * (batch_size or 1),
        "no cache": plain / stock,
        "cached": cached / stock,
        "difference": difference,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--scripts", nargs="+", choices=SCRIPTS, default=list(SCRIPTS), metavar="NAME")
    parser.add_argument("--workers", type=int, default=2, help="1 or more")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0, help="the least that a round lasts")
    parser.add_argument("--json", type=Path, help="a file whose results are updated")
    options = parser.parse_args()
    if options.workers < 1:
        parser.error("Contenders take turns, so each needs workers of its own.")
    torch.set_num_threads(1)
    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    print(f"{'samples/s':20}{'stock':>8}{'no cache':>10}{'cached':>10}  largest difference")
    for name in options.scripts:
        if importlib.util.find_spec(library := SCRIPTS[name][1]) is None:
            print(f"{name} is skipped: {library} is not installed.")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            data = Data(options.data, Path(scratch))
            paths = list(map(Path, torchdata_vision.ListFileImages(data.imagenet, label_column=[]).paths))
            results[name] = result = run(name, paths, Path(scratch), options)
        stock, plain, cached, difference = result.values()
        print(f"{name:20}{stock:8,.0f}{plain:9.1f}×{cached:9.1f}×  {difference:.0e}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
