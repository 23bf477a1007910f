"""Timing the selected data beside torchvision."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from ..datasets.base import ImageDataset, explanation_of, pipeline_of
from ..datasets.coco import CocoDetection
from ..datasets.files import ImageFiles
from ..machine import usable_cpus
from ..pipeline.explanation import Explanation
from ..planning.rule import flatten
from ..switch.installing import install
from .caching import drop_from_memory, root_of
from .classes import has_masks
from .selection import Selection, readable
from .timing import Consumer, Plain, measure, standard_loader
from .trial import trying_recipe

_PROBED = 8  # Samples on which costs are estimated.
_MOST_FILES = 1_000  # Far more than the CPU's caches hold, and little enough for a temporary folder.
_LONGEST_EPOCH = 50_000  # A subset of arrays copies its pixels.


def compare(
    selection: Selection,
    workers: int | None,
    batch_size: int | None,
    seconds: float,
    rounds: int,
    with_switch: bool = False,
) -> dict[str, Any]:
    """Time torchvision and our data set and, ``with_switch``, torchvision's own code under the switch."""
    settings = selection.split.loader
    workers = settings.get("num_workers", min(usable_cpus(), 16)) if workers is None else workers
    batch_size, processes = batch_size or settings["batch_size"], max(workers, 1)
    collate = settings.get("collate_fn")

    def epoch_length(cost: float) -> int:
        """Samples that take about one round at ``cost`` seconds each, in whole batches for every worker."""
        unit: int = batch_size * processes
        return unit * max(round(min(seconds * processes / cost, _LONGEST_EPOCH) / unit), 1)

    def loader_of(epoch: Dataset[Any]) -> DataLoader[Any]:
        return standard_loader(epoch, batch_size, workers, collate_fn=collate)

    root = root_of(selection).absolute()
    disk = next((each for each in (root, *root.parents) if each.is_dir()), root)  # The one that the cache would use.
    with tempfile.TemporaryDirectory(dir=disk if os.access(disk, os.W_OK) else None) as folder:
        dataset = selection.open()
        if isinstance(dataset, ImageFiles):
            cached = selection.open(cache=folder)  # On Windows it warns, and has no cache.
            ours = {"no cache": dataset} | ({"cached": cached} if pipeline_of(cached).settings.reader.cache else {})
        else:
            ours = {"torchdata_vision": dataset}
        probe = readable(dataset, _PROBED, warn=False)
        with trying_recipe():
            steps = _step_costs(dataset.subset(probe))
            costs = {name: _batch_cost(source.subset(probe), batch_size, collate) for name, source in ours.items()}
        baseline = epoch_length(sum(cost for _, cost in steps))
        chosen = readable(dataset, min(baseline, _MOST_FILES) if "no cache" in ours else baseline)
        epochs: dict[str, Any] = {
            "torchvision": Plain(dataset.subset(np.resize(chosen, baseline))),
            **{name: source.subset(np.resize(chosen, epoch_length(costs[name]))) for name, source in ours.items()},
        }
        consumers = {name: Consumer(loader_of(epoch)) for name, epoch in epochs.items()}
        if with_switch and "no cache" in ours:
            stock_code = Plain(epochs["no cache"])
            consumers["switch"] = _Switched(loader_of(stock_code), cache=False)
            if "cached" in ours:
                consumers["switch, cached"] = _Switched(loader_of(stock_code), cache=folder)
        plan = replace(explanation_of(ours.get("cached", dataset)), cache_folder="")
        with trying_recipe():
            rates = _rates(consumers, seconds, rounds)
            del consumers  # Ends their workers.
            once = {name: source.subset(np.unique(chosen)) for name, source in ours.items()}
            cold = _cold_rates(once, Path(folder), loader_of)
    return selection.about(dataset) | {
        "timed_samples": len(chosen),
        "batch_size": batch_size,
        "workers": workers,
        "plan": str(plan),
        "images_per_second": rates,
        "torchvision_steps": [{"step": name, "milliseconds": cost * 1000} for name, cost in steps],
        "cached_on_disk": cold.get("cached"),
        "advice": _disk_advice(cold, Path(folder).parent) + _advice(plan, steps, costs, workers),
    }


class _Switched(Consumer):
    """The switch is on during its turns alone, so that it doesn't reach the other contenders."""

    def __init__(self, loader: DataLoader[Any], cache: bool | str) -> None:
        super().__init__(loader)
        self._cache = cache

    def rate(self, seconds: float = 0.0) -> float:
        with install(cache=self._cache, quiet=True):
            return super().rate(seconds)


def _rates(consumers: dict[str, Consumer], seconds: float, rounds: int) -> dict[str, float]:
    with tqdm(total=len(consumers) * (rounds + 1), desc="Timing", unit="round", disable=None, leave=False) as bar:
        # Less than a round, or an epoch that ends just early would be run twice.
        timings = measure(consumers, rounds, seconds * 0.7, lambda _: bar.update())
    return {name: timing.rate for name, timing in timings.items()}


def _cold_rates(epochs: dict[str, Any], folder: Path, loader_of: Callable[[Any], Any]) -> dict[str, float]:
    """With the cache's pages out of memory. An epoch repeats no sample, so it is short, and decoding is timed alike."""
    if "cached" not in epochs or not drop_from_memory(folder):
        return {}
    rates = {}
    for name, epoch in epochs.items():
        consumer = Consumer(loader_of(epoch))
        consumer.rate()  # Starts the workers.
        rates[name] = max(consumer.rate() for _ in range(2) if drop_from_memory(folder))
    return rates


def _disk_advice(cold: dict[str, float], disk: Path) -> list[str]:
    if not cold:
        return []
    found = f"Read from the disk of {disk}, the cache gives {cold['cached']:,.0f} images/s"
    if cold["cached"] < cold["no cache"]:
        return [f"{found}: the disk is slower than decoding. Keep cache_limit within the memory, or use a faster disk."]
    return [f"{found}, which is faster than decoding. So a cache_limit above the memory pays."]


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Its result, and the seconds that it takes once it is warm, on one thread as in a worker."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        function(*arguments)
        start = time.perf_counter()
        return function(*arguments), time.perf_counter() - start
    finally:
        torch.set_num_threads(threads)


def _step_costs(probe: ImageDataset) -> list[tuple[str, float]]:
    """Seconds an image that torchvision spends on decoding and on each step."""
    paired = has_masks(probe) or isinstance(probe, CocoDetection)
    plain, steps = Plain(probe.with_transform(None)), flatten(pipeline_of(probe).transform)
    costs = np.zeros((len(probe), len(steps) + 1))
    for index in range(len(probe)):
        sample, costs[index, 0] = _timed(plain.__getitem__, index)
        value = sample if paired else sample[0]
        for position, step in enumerate(steps, 1):
            value, costs[index, position] = _timed(step, *(value if paired else [value]))
    names = ["decoding" if isinstance(probe, ImageFiles) else "reading", *(type(step).__name__ for step in steps)]
    # Without each step's slowest sample, which on a busy machine is likely to have been interrupted.
    return list(zip(names, np.sort(costs, axis=0)[: max(len(probe) - 1, 1)].mean(0).tolist()))


def _batch_cost(probe: ImageDataset, batch_size: int, collate: Any) -> float:
    """Seconds an image that a batch costs in one process."""
    loader = standard_loader(probe.subset(np.arange(batch_size) % len(probe)), batch_size, 0, collate_fn=collate)
    return _timed(lambda: next(iter(loader)))[1] / batch_size


def _advice(plan: Explanation, steps: list[tuple[str, float]], costs: dict[str, float], workers: int) -> list[str]:
    name, cost = max(steps, key=lambda step: step[1])
    advice = [f"In torchvision, {name} costs most: {cost / sum(cost for _, cost in steps):.0%} of an image's time."]
    least = min(costs.values())
    as_written = {type(row.step).__name__ for row in plan.rows if row.state == "as written"}
    unfused = [step for step in steps if step[0] in as_written]
    name, cost = max(unfused, key=lambda step: step[1], default=("", 0.0))
    if cost > least / 4:
        advice += [
            f"Here, {name} runs as written, and takes about {min(cost / least, 1):.0%} of the time"
            f"{' that the cache leaves' if 'cached' in costs else ''}. The plan says why. "
            "If that can't be mended, replace it, or run it on the batch on the GPU."
        ]
    if "cached" in costs and (saved := 1 - costs["cached"] / costs["no cache"]) > 0.25:
        advice += [
            f"Here, decoding and the fixed steps take about {saved:.0%} of the uncached time. "
            "cache=True saves that for every image that fits."
        ]
    if workers < usable_cpus():
        advice += [f"There are {usable_cpus()} CPUs, so more workers may help."]
    return [*advice, "Loading holds training back only if the model takes images faster than this."]
