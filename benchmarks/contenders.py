"""Who runs a workload, each in a process of its own, so that no library's threads or settings reach another."""

import importlib.util
import multiprocessing
import os
from collections.abc import Iterable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset
from torchvision.transforms import v2

from torchdata_vision import ImageArrays
from torchdata_vision.sources.published.cityscapes import TRAIN_IDS
from torchdata_vision.tools.timing import Consumer, Plain, standard_loader

from .data import Data
from .peers import PEERS, Job, Peer
from .shapes import SHAPES
from .workloads import WORKLOADS, Workload


def own_contenders(workload: Workload) -> list[str]:
    """The baseline comes first."""
    baseline = workload.baseline or ("Paddle reader" if workload.reader else "torchvision")
    ours = ["in memory"] if workload.in_memory else ["no cache", "draft" if workload.draft else "cached"]
    ours += workload.shapes
    return [baseline, *ours, *(() if workload.draft else ["ceiling"])]


def is_installed(peer: Peer) -> bool:
    try:
        return importlib.util.find_spec(peer.package) is not None
    except ModuleNotFoundError:  # Its parent package.
        return False


def repeated(dataset: Any, count: int) -> Any:
    """Every sample equally often, or a random part of them."""
    return dataset.subset(np.resize(np.random.default_rng(0).permutation(len(dataset)), count))


def _blank(like: Any, count: int) -> Subset:
    """One blank picture of the output's size, which leaves the loader nothing to do but fill its buffers."""
    views = image if isinstance(image := like[0][0], list) else [image]
    side = round((sum(view.numel() for view in views) / 3) ** 0.5)
    to_float = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)])
    return Subset(ImageArrays(np.zeros((1, side, side, 3), np.uint8), None, to_float), [0] * count)


def _peer_loader(peer: Peer, name: str, data: Data, workers: int) -> Iterable[Any]:
    workload = WORKLOADS[name]
    # FFCV restarts its threads each epoch, and DALI is too fast on CIFAR for a short one.
    long = not peer.reads_originals or (workload.in_memory and peer.package == "nvidia.dali")
    source = repeated(workload.build(data), min(workload.long_epoch, 10_240) if long else workload.short_epoch)
    if workload.in_memory:
        source = workload.build(data) if long else source
        records = [], source.targets, [], None, source.data
    elif name == "cityscapes":
        train_ids = np.array([TRAIN_IDS.get(label, 255) for label in range(256)], np.uint8)
        records = list(source.paths), [], list(source.targets), train_ids, None
    else:
        records = list(source.paths), source.targets, [], None, None
    (scratch := data.scratch / f"{name} {peer.name}").mkdir()
    return peer.build(Job(name, workload.batch_size, workers, *records, scratch))


def _loader(contender: str, name: str, data: Data, workers: int) -> Iterable[Any]:
    if peer := next((peer for peer in PEERS if peer.name == contender), None):
        return _peer_loader(peer, name, data, workers)
    workload = WORKLOADS[name]
    keywords = {"cached": {"cache": data.scratch / "cache"}, "draft": {"draft": True}}
    options = keywords.get(contender, {})
    shape, long = SHAPES.get(contender, (lambda dataset: dataset, contender in ("cached", "in memory")))
    dataset = repeated(workload.build(data, **options), workload.long_epoch if long else workload.short_epoch)
    if contender == "ceiling":
        return standard_loader(_blank(dataset, workload.long_epoch), workload.batch_size, workers)
    if contender == own_contenders(workload)[0]:
        collate = None if workload.reader else workload.collate
        return standard_loader((workload.reader or Plain)(dataset), workload.batch_size, workers, collate_fn=collate)
    return standard_loader(shape(dataset), workload.batch_size, workers, collate_fn=workload.collate)


def _serve(pipe: Connection, start_method: str, *arguments: Any) -> None:
    multiprocessing.set_start_method(start_method, force=True)  # Or its workers would be spawned, as it was.
    consumer = Consumer(_loader(*arguments))
    pipe.send("ready")
    while (seconds := pipe.recv()) is not None:
        pipe.send((consumer.rate(seconds), consumer.first_batch))


class Remote(Consumer):
    def __init__(self, contender: str, name: str, data: Data, workers: int) -> None:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
        os.environ["OMP_WAIT_POLICY"] = "passive"  # FFCV's idle threads would spin on the others' cores.
        self._pipe, theirs = multiprocessing.Pipe()
        arguments = theirs, multiprocessing.get_start_method(), contender, name, data, workers
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()

    def wait(self) -> None:
        self._pipe.recv()

    def rate(self, seconds: float = 0.0) -> float:
        self._pipe.send(seconds)
        rate, self.first_batch = self._pipe.recv()
        return rate

    def close(self) -> None:
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join(30)
        self._process.kill()
