"""A cache of a million entries, and one that is read from the disk: ``python -m benchmarks.large_cache DATA``.

Linux only. It writes about 2.5 GB under ``--folder``, whose disk it measures.
"""

import argparse
import io
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from torchdata_vision import ImageFiles, ListFileImages, presets
from torchdata_vision.cache.budget import Budget
from torchdata_vision.cache.records import Sighting
from torchdata_vision.cache.store import Cache
from torchdata_vision.tools.caching import drop_from_memory
from torchdata_vision.tools.timing import Consumer, Plain, standard_loader

BATCH = 64
PIXEL, IDENTITY = np.zeros((1, 1, 3), np.uint8), b"identity"


def open_cache(root: Path) -> Cache:
    return Cache(Budget(root, 10**10), "/data", ["one pixel"])


def find(cache: Cache, numbers) -> list:
    return cache.find([f"/data/{number}.jpg" for number in numbers], [IDENTITY] * len(numbers), [0] * len(numbers))


def add(root: Path, numbers: range) -> None:
    """Entries of one pixel, by the calls that a worker makes. Larger ones would only add a pack for every 4 GiB."""
    cache = open_cache(root)
    for start in range(0, len(numbers), 1024):
        cache.catch_up()
        for number in numbers[start : start + 1024]:
            seen = Sighting(f"/data/{number}.jpg", IDENTITY)
            cache.keep(seen, cache.recognise(seen, b"%d" % number), PIXEL, (1, 1), list)
        cache.publish()


def look_up(root: Path, count: int) -> tuple[float, float, int, int]:
    """In a new process: seconds to the first batch's entries, seconds an entry, private bytes, and misses."""
    order = np.random.default_rng(0).integers(count, size=(1000, BATCH)).tolist()
    before, start = psutil.Process().memory_full_info().uss, time.perf_counter()
    find(cache := open_cache(root), order[0])
    opened = time.perf_counter()
    misses = sum(find(cache, batch).count(None) for batch in order)
    each = (time.perf_counter() - opened) / (len(order) * BATCH)
    return opened - start, each, psutil.Process().memory_full_info().uss - before, misses


def report_index(root: Path, counts: list[int], workers: int) -> None:
    print("| Entries | Files | Opening | Finding an entry | Private memory | Shared, in the page cache | Missed |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    fork = multiprocessing.get_context("fork")
    for done, count in zip([0, *counts], counts):
        with ProcessPoolExecutor(workers, fork) as writers:
            list(writers.map(add, [root] * workers, [range(done + at, count, workers) for at in range(workers)]))
        with ProcessPoolExecutor(1, fork) as reader:
            seconds, each, private, misses = reader.submit(look_up, root, count).result()
        files = sum(file.is_file() for file in root.rglob("*"))
        shared = sum(file.stat().st_size for file in root.glob("*/names.table"))
        cells = f"{seconds * 1e3:.0f} ms", f"{each * 1e6:.1f} µs", f"{private / 1e6:.1f} MB", f"{shared / 1e6:.0f} MB"
        print(f"| {count:,} | {files} | {' | '.join(cells)} | {misses} |", flush=True)


def disk_rate(root: Path) -> float:
    """Bytes a second for the packs, each read from start to end."""

    def read(pack: Path) -> int:
        with io.FileIO(pack) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
            buffer = bytearray(1 << 22)
            return sum(iter(lambda: file.readinto(buffer), 0))

    drop_from_memory(root)
    start = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        return sum(pool.map(read, root.glob("*/*.pack"))) / (time.perf_counter() - start)


def distinct_photographs(scratch: Path, listing: Path, count: int) -> list[Path]:
    originals, paths = ListFileImages(listing, label_column=[]).paths, []
    for number in range(count):  # A byte after the picture makes each copy an entry of its own.
        paths.append(scratch / f"{number}.jpg")
        paths[-1].write_bytes(Path(originals[number % len(originals)]).read_bytes() + b"%d" % number)
    return paths


def report_filling(root: Path, paths: list[Path], options: argparse.Namespace) -> None:
    print("\n| A first epoch, images a second | torchvision | Filling the cache | Ratio |\n|---|--:|--:|--:|")
    recipes = {"resize-crop": presets.resize_crop(train=True), "random-resized-crop": presets.random_resized_crop()}
    for name, recipe in recipes.items():
        rounds = []
        for _ in range(options.rounds):
            cached = ImageFiles(paths, None, recipe, cache=root, cache_limit="1TB")
            cached.__getitems__(range(8))  # Loads the kernels before the workers fork.
            both = Plain(cached.subset(range(min(len(paths), 1024)))), cached
            rounds.append([Consumer(standard_loader(each, BATCH, options.workers)).rate() for each in both])
            shutil.rmtree(root)
        stock, ours = map(statistics.median, zip(*rounds))
        print(f"| {name} | {stock:,.0f} | {ours:,.0f} | {ours / stock:.1f}× |", flush=True)


def report_disk(scratch: Path, paths: list[Path], options: argparse.Namespace) -> None:
    root, recipe = scratch / "photographs", presets.resize_crop(train=True)
    plain, cached = (ImageFiles(paths, None, recipe, cache=cache, cache_limit="1TB") for cache in (False, root))
    baseline = Plain(plain.subset(range(min(len(paths), 1024))))
    loaders = {"torchvision": baseline, "no cache": plain, "cached": cached}
    plain.__getitems__(range(8))  # Loads the kernels before the workers fork.
    consumers = {name: Consumer(standard_loader(each, BATCH, options.workers)) for name, each in loaders.items()}
    for consumer in consumers.values():
        consumer.rate()
    entry = sum(pack.stat().st_size for pack in root.glob("*/*.pack")) / len(paths)
    rounds = [
        {
            "torchvision": consumers["torchvision"].rate(),
            "no cache": consumers["no cache"].rate(),
            "the disk's own rate, for whole entries in order": disk_rate(root) / entry,
            "cached, pages dropped": drop_from_memory(root) and consumers["cached"].rate(),
            "cached, in memory": consumers["cached"].rate(1),
        }
        for _ in range(options.rounds)
    ]
    rates = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    print(f"\nresize-crop, {len(paths):,} images of {entry / 1e3:.0f} kB each when cached, {options.workers} workers\n")
    print("| | Images a second | Against torchvision |\n|---|--:|--:|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} | {rate / rates['torchvision']:.1f}× |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds imagenet/list.txt")
    parser.add_argument("--folder", type=Path, help="on the disk to measure; by default the temporary folder")
    parser.add_argument("--entries", type=int, nargs="*", default=[100_000, 1_000_000], help="sizes of the index")
    parser.add_argument("--samples", type=int, default=3072, help="photographs in the cache that is read")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not (listing := options.data / "imagenet" / "list.txt").is_file():
        parser.error(f"{listing} does not exist. Pass a folder that holds imagenet/list.txt.")
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        if not drop_from_memory(Path(scratch)):
            parser.error(f"{scratch} lies in memory, or this isn't Linux. Pass a --folder on a disk.")
        report_index(Path(scratch, "index"), sorted(options.entries), options.workers)
        paths = distinct_photographs(Path(scratch), listing, options.samples)
        report_filling(Path(scratch, "filling"), paths, options)
        report_disk(Path(scratch), paths, options)


if __name__ == "__main__":
    main()
