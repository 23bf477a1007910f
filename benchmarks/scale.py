"""What very long lists cost, and a cache that is too small: ``python -m benchmarks.scale DATA``. Linux only."""

import argparse
import json
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import psutil

from torchdata_vision import CocoDetection, ImageFiles, ListFileImages, presets
from torchdata_vision.cache.listing import list_caches
from torchdata_vision.datasets.base import pipeline_of
from torchdata_vision.tools.timing import Consumer, measure, standard_loader

from .large_cache import distinct_photographs

CLASSES, BATCH = 1000, 64


def write_list(folder: Path, lines: int) -> Path:
    """A list laid out like ImageNet's. Only its first image exists, so opening it can't depend on the others."""
    listing = folder / f"{lines}.txt"
    with listing.open("w") as rows:
        for line in range(lines):
            label = line * CLASSES // lines
            rows.write(f"train/n{1440764 + label:08d}/n{1440764 + label:08d}_{line}.JPEG {label}\n")
    first = folder / "train/n01440764/n01440764_0.JPEG"
    first.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.new("RGB", (500, 375)).save(first)
    return listing


def resident(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def read_index(dataset: ListFileImages, order: np.ndarray, results) -> None:
    """Look up every path and target as a worker does, a shuffled batch at a time, without opening images."""
    before, table = psutil.Process().memory_full_info().uss, pipeline_of(dataset).table
    for start in range(0, len(order), BATCH):
        table.images.names(order[start : start + BATCH])
        table.labels_at(order[start : start + BATCH])
    results.put(psutil.Process().memory_full_info().uss - before)


def open_list(listing: Path, cache: Path | bool) -> tuple[float, int, int]:
    """Seconds and added peak bytes to open the list, and the private bytes that a forked worker then adds."""
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of the imports.
    before, start = resident("VmRSS"), time.perf_counter()
    dataset = ListFileImages(listing, cache=cache)
    seconds, peak = time.perf_counter() - start, resident("VmHWM") - before
    fork = multiprocessing.get_context("fork")
    results, order = fork.SimpleQueue(), np.random.default_rng(0).permutation(len(dataset))
    worker = fork.Process(target=read_index, args=(dataset, order, results))
    worker.start()
    worker.join()
    if worker.exitcode:
        raise RuntimeError(f"The worker ended with status {worker.exitcode}.")
    return seconds, peak, results.get()


def report_lists(scratch: Path, lengths: list[int]) -> None:
    print("| Lines | Cache | Opening | Added peak memory | Private memory a worker |\n|--:|---|--:|--:|--:|")
    for lines in lengths:
        listing = write_list(scratch, lines)
        for cache in False, scratch / "cache":
            # A new process for each, or memory that the one before freed would hide a part of the peak.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, peak, private = process.submit(open_list, listing, cache).result()
            cells = f"{lines:,}", "on" if cache else "off", f"{seconds:.2f} s", f"{peak / 1e6:,.0f} MB"
            print(f"| {' | '.join(cells)} | {private / 1e6:.1f} MB |", flush=True)
        listing.unlink()


def write_annotations(folder: Path, pictures: int) -> Path:
    """As many objects a picture as COCO's training set has, each with a polygon of 24 points. No picture exists."""
    rng, file = np.random.default_rng(0), folder / "instances.json"
    images = [{"id": at, "file_name": f"{at:012d}.jpg", "width": 640, "height": 480} for at in range(pictures)]
    outlines = [json.dumps(each) for each in rng.uniform(0, 480, (1000, 1, 48)).round(2).tolist()]
    with file.open("w") as text:
        text.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for at, owner in enumerate(rng.integers(pictures, size=pictures * 860 // 118).tolist()):
            text.write(
                f'{"," * bool(at)}{{"id": {at}, "image_id": {owner}, "category_id": {at % 80}, "iscrowd": 0, '
                f'"bbox": [{at % 300}.5, 20.25, 99.5, 80.75], "area": 4000.5, "segmentation": {outlines[at % 1000]}}}'
            )
        text.write("]}")
    return file


def read_annotations(dataset: CocoDetection, results) -> None:
    """Read every row and make some targets, without opening images. Gives the private bytes afterwards."""
    pipeline = pipeline_of(dataset)
    for row in np.random.default_rng(0).permutation(len(dataset)):
        pipeline.table.images.names([row])
        pipeline.make_target.annotations[row]
        if row % 20 == 0:
            pipeline.make_target(row, (640, 480))
    results.put(psutil.Process().memory_full_info().uss)


def private_bytes(dataset: CocoDetection, method: str) -> int:
    context = multiprocessing.get_context(method)
    results = context.SimpleQueue()
    worker = context.Process(target=read_annotations, args=(dataset, results))
    worker.start()
    worker.join()
    if worker.exitcode:
        raise RuntimeError(f"The worker ended with status {worker.exitcode}.")
    return results.get()


def report_coco(scratch: Path, pictures: int) -> None:
    """A spawned worker holds its own torch, so each is compared with a worker of a data set of ten pictures."""
    keys = ["image_id", "boxes", "labels", "segmentation"]
    tiny = CocoDetection(scratch, write_annotations(scratch, 10), target_keys=keys)
    # A shared page counts as private while only one process has read it. Spawning has this process read them all.
    bare = {method: private_bytes(tiny, method) for method in ("spawn", "fork")}
    file = write_annotations(scratch, pictures)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    dataset = CocoDetection(scratch, file, target_keys=keys)
    peak, kept = resident("VmHWM") - before, resident("VmRSS") - before
    print(f"\nCocoDetection, {pictures:,} pictures with polygons, {file.stat().st_size / 1e6:,.0f} MB of JSON")
    print(f"Opening adds {peak / 1e6:,.0f} MB at its peak, and keeps {kept / 1e6:,.0f} MB\n")
    print("| Worker | Private memory | With ten pictures | Added |\n|---|--:|--:|--:|")
    for method, least in bare.items():
        private = private_bytes(dataset, method)
        print(
            f"| {method} | {private / 1e6:.1f} MB | {least / 1e6:.1f} MB | {(private - least) / 1e6:.1f} MB |",
            flush=True,
        )
    file.unlink()


def report_small_cache(scratch: Path, listing: Path, options: argparse.Namespace) -> None:
    paths = distinct_photographs(scratch, listing, options.samples)

    def dataset(**cache) -> ImageFiles:
        return ImageFiles(paths, None, presets.resize_crop(train=True), **cache)

    def held(name: str) -> tuple[int, int]:
        found = list_caches(scratch / name)
        return sum(each.entries for each in found), sum(each.nbytes for each in found)

    full = dataset(cache=scratch / "full")
    full.prepare()
    images, needed = held("full")
    limits = {f"{percent}%": needed * percent // 100 for percent in options.shares}
    small = {name: dataset(cache=scratch / name, cache_limit=limit) for name, limit in limits.items()}
    datasets = {"none": dataset(), **small, "full": full}
    consumers = {name: Consumer(standard_loader(each, BATCH, options.workers)) for name, each in datasets.items()}
    rates = {name: timing.rate for name, timing in measure(consumers, options.rounds, options.seconds).items()}
    print(f"\nresize-crop, {images:,} images, {needed / 1e6:,.0f} MB when all are cached, {options.workers} workers\n")
    print("| Cache | Images held | Images a second | Against none | Expected from the share |\n|---|--:|--:|--:|--:|")
    for name, rate in rates.items():
        share = held(name)[0] / images
        expected = 1 / (share / rates["full"] + (1 - share) / rates["none"])  # Times add up, not rates.
        print(f"| {name} | {share:.0%} | {rate:,.0f} | {rate / rates['none']:.2f}× | {expected:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds imagenet/list.txt")
    parser.add_argument("--lines", type=int, nargs="*", default=[1_280_000, 12_800_000], help="lengths of the lists")
    parser.add_argument("--coco", type=int, default=118_000, help="pictures in the annotation file, or 0")
    parser.add_argument("--shares", type=int, nargs="+", default=[5, 33], help="percentages that a small cache holds")
    parser.add_argument(
        "--samples", type=int, default=8000, help="photographs, of which a full cache takes 0.3 MB each"
    )
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0, help="least time of a round")
    options = parser.parse_args()
    if not (listing := options.data / "imagenet" / "list.txt").is_file():
        parser.error(f"{listing} does not exist. Pass a folder that holds imagenet/list.txt.")
    with tempfile.TemporaryDirectory() as scratch:
        if options.lines:
            report_lists(Path(scratch), options.lines)
        if options.coco:
            report_coco(Path(scratch), options.coco)
        report_small_cache(Path(scratch), listing, options)


if __name__ == "__main__":
    main()
