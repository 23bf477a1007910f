"""Archives, shards, tables and HTTP, beside plain files and the usual readers: ``python -m benchmarks.stores DATA``."""

import argparse
import asyncio
import contextlib
import functools
import http.client
import io
import multiprocessing
import os
import socket
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import psutil
from torch.utils.data import Dataset
from torchvision.transforms import v2

from torchdata_vision import ImageFiles, ImageFolder, ImageRecords, ListFileImages, make_loader
from torchdata_vision.tools.timing import Consumer, measure, standard_loader

from .data import Data, add_data_argument
from .workloads import WORKLOADS

BATCH, EPOCH, DELAY = 64, 2048, 0.02
PACKED = "zip", "tar", "WebDataset", "Arrow"
# Ours, what it is held against, and the least ratio.
FLOORS = {
    "local": [
        *((name, "plain files", 0.85) for name in PACKED),
        ("WebDataset", "webdataset", 4),
        ("Hugging Face", "with_transform", 4),
        ("Parquet, in blocks", "plain files", None),
    ],
    "cached": [(f"{name}, cached", "plain files, cached", None) for name in PACKED],
    "http": [("HTTP", "a request a sample", 8), ("shards over HTTP", "a request a sample", None)],
}


def write_shards(rows: Iterator[tuple[bytes, int]], pattern: Path, each: int) -> None:
    import webdataset

    with webdataset.ShardWriter(str(pattern), maxcount=each, verbose=0) as writer:
        for number, (picture, label) in enumerate(rows):
            writer.write({"__key__": f"{number:09}", "jpg": picture, "cls": label})


def hub_dataset(rows: list[tuple[bytes, int]]) -> Any:
    import datasets

    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(1000)})
    columns = {"image": [{"bytes": picture, "path": None} for picture, _ in rows], "label": [y for _, y in rows]}
    return datasets.Dataset.from_dict(columns, features)


def pack(data: Data) -> None:
    """One epoch's pictures in every form."""
    source, folder = ListFileImages(data.imagenet), data.scratch
    rows = [
        (Path(source.paths[at]).read_bytes(), at % 1000) for at in np.resize(np.arange(len(source)), EPOCH).tolist()
    ]
    with zipfile.ZipFile(folder / "all.zip", "w") as zipped, tarfile.open(folder / "all.tar", "w") as tar:
        for number, (picture, _) in enumerate(rows):
            (path := folder / "files" / (name := f"{number % 10}/{number}.jpg")).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(picture)
            zipped.write(path, name)
            tar.add(path, name)
    write_shards(iter(rows), folder / "shard-%d.tar", EPOCH // 8)
    hub_dataset(rows).save_to_disk(folder / "saved", num_shards=2)
    hub_dataset(rows).to_parquet(folder / "all.parquet", batch_size=100)
    for copy in range(3):  # More than a worker holds in memory.
        os.link(folder / "all.parquet", folder / f"all-{copy}.parquet")


def _serve(listener: socket.socket, folder: Path) -> None:
    """As lean as can be: it shares the workers' cores."""
    read = functools.cache(lambda name: memoryview((folder / name).read_bytes()))

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := (await reader.readuntil(b"\r\n\r\n")).decode():
                method, name = request.split()[:2]
                body, status = read(name[1:]), "200 OK"
                if wanted := request.partition("bytes=")[2].partition("\r")[0]:
                    first, last = map(int, wanted.split("-"))
                    status = f"206 Partial Content\r\nContent-Range: bytes {first}-{last}/{len(body)}"
                    body = body[first : last + 1]
                await asyncio.sleep(DELAY)
                writer.write(f'HTTP/1.1 {status}\r\nETag: "1"\r\nContent-Length: {len(body)}\r\n\r\n'.encode())
                writer.write(body if method == "GET" else b"")

    async def run() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(run())


@contextlib.contextmanager
def served(folder: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, folder), daemon=True)
        server.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.kill()


class RequestEach(Dataset):
    """With a connection that stays open."""

    def __init__(self, port: int, names: list[str], transform: v2.Compose) -> None:
        self.connection, self.names, self.transform = http.client.HTTPConnection("127.0.0.1", port), names, transform

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Any:
        self.connection.request("GET", self.names[index])
        return self.transform(PIL.Image.open(io.BytesIO(self.connection.getresponse().read())).convert("RGB")), 0


def _transform_rows(transform: v2.Compose, rows: dict[str, Any]) -> dict[str, Any]:
    return {"image": [transform(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}


def loaders(data: Data, port: int, workers: int) -> dict[str, Callable[[], Any]]:
    import datasets
    import webdataset

    folder, recipe = data.scratch, WORKLOADS["random-resized-crop"].build(data).transform
    shards, table = sorted(map(str, folder.glob("shard-*.tar"))), datasets.load_from_disk(folder / "saved")
    names, url = [f"/{path.relative_to(folder)}" for path in folder.glob("files/*/*")], f"http://127.0.0.1:{port}"
    local = {
        "plain files": (ImageFolder, folder / "files"),
        "zip": (ImageFolder, folder / "all.zip"),
        "tar": (ImageFolder, folder / "all.tar"),
        "WebDataset": (ImageRecords, shards),
        "Arrow": (ImageRecords, folder / "saved" / "*.arrow"),
        "Hugging Face": (ImageRecords, table),
    }

    def stock(dataset: Any, **options: Any) -> Any:
        return standard_loader(dataset, BATCH, workers, **options)

    def ours(name: str, repeats: int = 1, **options: Any) -> Any:
        kind, place = local[name]
        return stock(kind(place, recipe, **options).subset(np.arange(EPOCH * repeats) % EPOCH))

    def in_blocks(source: Any) -> Any:
        return make_loader(
            ImageRecords(source, recipe), BATCH, num_workers=workers, persistent_workers=workers > 0, seed=0
        )

    stream = webdataset.WebDataset(shards, shardshuffle=len(shards)).shuffle(1000).decode("pil")
    return {
        **{name: functools.partial(ours, name) for name in local},
        **{f"{name}, cached": functools.partial(ours, name, 4, cache=folder / "cache") for name in local},
        "webdataset": lambda: stock(stream.to_tuple("jpg", "cls").map_tuple(recipe, None), shuffle=False),
        "with_transform": lambda: stock(table.with_transform(functools.partial(_transform_rows, recipe))),
        "Parquet, in blocks": lambda: in_blocks(folder / "all*.parquet"),
        "HTTP": lambda: stock(ImageFiles([url + name for name in names], None, recipe)),
        "shards over HTTP": lambda: in_blocks(f"{url}/shard-{{0..7}}.tar"),
        "a request a sample": lambda: stock(RequestEach(port, names[: 4 * BATCH], recipe)),
    }


def report_rates(part: str, makers: dict[str, Callable[[], Any]], options: argparse.Namespace) -> None:
    names = dict.fromkeys(name for floor in FLOORS[part] for name in floor[1::-1])
    timings = measure({name: Consumer(makers[name]()) for name in names}, options.rounds, options.seconds)
    print("\n| Source | Images/s | Against | Images/s | Ratio | Floor |\n|---|--:|---|--:|--:|--:|")
    for name, other, floor in FLOORS[part]:
        ours, theirs = timings[name].rate, timings[other].rate
        print(f"| {name} | {ours:,.0f} | {other} | {theirs:,.0f} | {ours / theirs:.2f} | {floor or ''} |", flush=True)


def report_scale(folder: Path, records: int, workers: int) -> None:
    """One small shard is named many times over. Each mention loads its index again, as another shard's would."""
    each, file = 10_000, io.BytesIO()
    PIL.Image.new("RGB", (8, 8)).save(file, "JPEG")
    rows = [(file.getvalue() + number.to_bytes(400), number % 1000) for number in range(each)]
    write_shards(iter(rows), folder / "small-%d.tar", each)
    hub_dataset(rows).save_to_disk(folder / "small")
    hub_dataset(rows).to_parquet(folder / "small.parquet", batch_size=1000)
    print("\n| Format | Records | Opening, once indexed (5 s at most) | A worker's private memory, early | Late |")
    print("|---|--:|--:|--:|--:|")
    for path in folder / "small-0.tar", *folder.glob("small/*.arrow"), folder / "small.parquet":
        ImageRecords(path)
        start = time.perf_counter()
        dataset = ImageRecords([path] * (records // each), v2.PILToTensor())
        seconds, private = time.perf_counter() - start, []
        others = psutil.Process().children()
        for step, _ in zip(range(601), make_loader(dataset, 256, num_workers=workers, seed=0)):
            if step in (100, 600):
                own = [child for child in psutil.Process().children() if child not in others] or [psutil.Process()]
                private.append(f"{max(child.memory_full_info().uss for child in own) / 1e6:,.0f} MB")
        print(f"| {path.suffix[1:]} | {len(dataset):,} | {seconds:.2f} s | {' | '.join(private)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--parts", nargs="+", choices=[*FLOORS, "scale"], default=[*FLOORS, "scale"])
    parser.add_argument("--records", type=int, default=10_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0, help="the least time of a round")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, served(Path(scratch)) as port:
        os.environ.update(XDG_CACHE_HOME=scratch, HF_HUB_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
        if "scale" in options.parts:
            report_scale(Path(scratch), options.records, options.workers)
        if parts := [part for part in options.parts if part in FLOORS]:
            pack(data := Data(options.data, Path(scratch)))
            for part in parts:
                report_rates(part, loaders(data, port, options.workers), options)


if __name__ == "__main__":
    main()
