"""Replies that RFC 9110 allows, and files that change, from servers on loopback."""

import contextlib
import copy
import gzip
import io
import json
import re
import types

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image
from serving import scripted_server
from storing import level_png, write_tar
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from torchdata_vision import ImageFiles, ImageRecords, ListFileImages
from torchdata_vision.errors import MachineError
from torchdata_vision.sources.stores import remote
from torchdata_vision.sources.stores.replies import Version

pytest.importorskip("aiohttp")

TENSOR = v2.PILToTensor()
MONDAY, TUESDAY = "Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"
VALIDATORS = {
    "ETag": lambda version: {"ETag": f'"{version}"'},
    "weak ETag": lambda version: {"ETag": f'W/"{version}"'},
    "date": lambda version: {"Last-Modified": [MONDAY, TUESDAY][version]},
    "date of this second": lambda version: {"Last-Modified": MONDAY, "Date": MONDAY},
    "none": lambda version: {},
}


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with contextlib.ExitStack() as servers:
        yield lambda reply: servers.enter_context(scripted_server(reply))


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each pause between tries. None is really made."""
    monkeypatch.setattr(remote, "time", types.SimpleNamespace(sleep=(seconds := []).append))
    return seconds


def levels(dataset, context=None):
    options = {"num_workers": 1, "multiprocessing_context": context, "timeout": 100} if context else {}
    return next(iter(DataLoader(dataset, len(dataset), **options)))[0][:, 0, 0, 0].tolist()


def ranged(request, data, headers=(), most=1 << 30):
    if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
        return 200, dict(headers), data
    start = int(asked[1])
    part = data[start : int(asked[2]) + 1][:most]
    return 206, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}", **dict(headers)}, part


def shard(folder, *values):
    """Whatever the values, it has the same headers."""
    fields = ({"png": level_png(value).ljust(200, b"\0"), "cls": b"%d" % value} for value in values)
    members = [(f"{key}.{field}", data) for key, record in enumerate(fields) for field, data in record.items()]
    return write_tar(folder / "a.tar", members).read_bytes()


@pytest.mark.parametrize("form", ["decoded", "encoded"])
@pytest.mark.parametrize("validator", VALIDATORS)
def test_a_cached_url_is_checked_once_for_each_data_set(serve, validator, form):
    version = 0
    server = serve(lambda request: (200, VALIDATORS[validator](version), level_png(version).ljust(200, b"\0")))

    def opened():
        return ImageFiles([f"{server.url}/a.png"], None, TENSOR, cache=True, cache_form=form)

    first = opened()
    assert levels(first, "fork") == [0]
    server.requests.clear()
    assert levels(first, "fork") == levels(first) == [0] and server.requests == []
    assert levels(opened()) == [0]
    assert bool(server.gets()) == (validator in ("none", "date of this second"))
    version = 1
    assert levels(opened()) == levels(copy.deepcopy(first)) == [1]


def test_workers_that_are_not_forked_share_what_was_checked(serve):
    server = serve(lambda request: (200, {}, level_png(5)))
    dataset = ImageFiles([f"{server.url}/a.png"], None, TENSOR, cache=True)
    assert levels(dataset, "forkserver") == [5]
    server.requests.clear()
    assert levels(dataset) == [5] and server.requests == []


def test_a_file_that_changes_between_its_check_and_its_read_is_not_kept_as_the_old(serve):
    changed = True

    def reply(request):
        version = int(changed and request.command == "GET")
        return 200, {"ETag": f'"{version}"'}, level_png(version).ljust(200, b"\0")

    url = f"{serve(reply).url}/a.png"
    assert levels(ImageFiles([url], None, TENSOR, cache=True)) == [1]
    changed = False
    assert levels(ImageFiles([url], None, TENSOR, cache=True)) == [0]


@pytest.mark.parametrize("harm", ["page", "cut"])
def test_only_what_decodes_is_kept(serve, harm):
    Image.new("RGB", (64, 64), (128,) * 3).save(file := io.BytesIO(), "JPEG")
    body = b"<html>Try again later</html>" if harm == "page" else file.getvalue()[:-30]
    server = serve(lambda request: (200, {"ETag": '"1"', "Content-Length": None}, body))
    dataset = ImageFiles([f"{server.url}/a.jpg"], None, TENSOR, cache=True, cache_form="encoded")
    with pytest.raises(OSError, match=r"a\.jpg"):
        levels(dataset)
    body = file.getvalue()
    assert levels(dataset) == [128]


@pytest.mark.parametrize("validator", VALIDATORS)
def test_a_shard_replaced_during_a_run_raises(serve, tmp_path, validator):
    versions, now = [shard(tmp_path, 10, 20), shard(tmp_path, 20, 10)], 0
    server = serve(lambda request: ranged(request, versions[now], VALIDATORS[validator](now)))
    dataset = ImageRecords(f"{server.url}/a.tar", TENSOR, on_error="replace")
    assert levels(dataset) == [10, 20]
    now = 1
    with pytest.raises(MachineError, match=r"a\.tar has changed since"):
        dataset[0]


@pytest.mark.parametrize(
    ("validator", "condition"),
    [("ETag", {"If-Match": '"0"'}), ("weak ETag", {}), ("date", {"If-Unmodified-Since": MONDAY})],
)
def test_range_reads_are_conditional(serve, tmp_path, validator, condition):
    data, sent, refusing = shard(tmp_path, 10), [], False

    def reply(request):
        sent.append({name: value for name, value in request.headers.items() if name.startswith("If-")})
        return (412, {}, b"") if refusing else ranged(request, data, VALIDATORS[validator](0))

    dataset, refusing = ImageRecords(f"{serve(reply).url}/a.tar"), True
    with pytest.raises(MachineError, match="has changed since"):
        dataset[0]
    assert sent[-1] == condition


def test_files_that_differ_only_in_their_query_are_not_confused(serve, tmp_path):
    parts = {"1": shard(tmp_path, 10), "2": shard(tmp_path, 20)}
    server = serve(lambda request: ranged(request, parts[request.path[-1]], {"ETag": '"same time and size"'}))
    dataset = ImageRecords(f"{server.url}/a.tar?part={{1,2}}", TENSOR, cache=True)
    assert levels(dataset) == levels(dataset) == list(dataset.targets) == [10, 20]


@pytest.mark.parametrize("habit", ["short parts", "no HEAD", "no length", "compresses"])
def test_servers_that_send_ranges_in_their_own_way(serve, tmp_path, habit):
    data = shard(tmp_path, 10, 20, 30)

    def reply(request):
        if habit == "no HEAD" and request.command == "HEAD":
            return 403, {}, b""
        if habit == "compresses" and request.headers.get("Accept-Encoding") != "identity":
            return ranged(request, gzip.compress(data), {"Content-Encoding": "gzip"})
        headers = {"Content-Length": None} if habit == "no length" else {}
        return ranged(request, data, headers, 700 if habit == "short parts" else len(data))

    assert levels(ImageRecords(f"{serve(reply).url}/a.tar", TENSOR)) == [10, 20, 30]


@pytest.mark.parametrize(
    ("location", "requested"), [("/b%2Bc.png?sig=x%2Fy%3Az%7E", None), ("/a b.png?sig=%2F", "/a%20b.png?sig=%2F")]
)
def test_a_redirect_is_followed_as_it_is_spelled(serve, location, requested):
    def reply(request):
        if request.path == "/start.png":
            return 302, {"Location": location}, b""
        return (200, {}, level_png(70)) if request.path == (requested or location) else (403, {}, b"")

    assert levels(ImageFiles([f"{serve(reply).url}/start.png"], None, TENSOR)) == [70]


def test_a_hash_is_part_of_a_name_unless_it_follows_a_pictures(serve, tmp_path):
    files = {"/a": 1, "/a%231.png": 2, "/b.png": 3}
    server = serve(
        lambda request: (200, {}, level_png(files[request.path])) if request.path in files else (404, {}, b"")
    )
    (tmp_path / "list.csv").write_text("a#1.png,0\na%231.png,0\nb.png,0\n")
    assert levels(ListFileImages(tmp_path / "list.csv", server.url, TENSOR)) == [2, 2, 3]
    assert levels(ImageFiles([f"{server.url}/b.png#top"], None, TENSOR)) == [3]


@pytest.mark.parametrize(("asked", "seconds"), [("7", 7), ("Mon, 01 Jan 2024 00:00:09 GMT", 9), (TUESDAY, 60)])
def test_retry_after_is_seconds_or_a_date(serve, pauses, asked, seconds):
    replies = [(503, {"Retry-After": asked, "Date": MONDAY}, b""), (200, {}, level_png(5))]
    assert levels(ImageFiles([f"{serve(lambda request: replies.pop(0)).url}/a.png"], None, TENSOR)) == [5]
    assert pauses == [seconds]


def test_the_proxy_variables_are_honoured(serve, monkeypatch):
    origin, proxy = (serve(lambda request, level=level: (200, {}, level_png(level))) for level in (1, 2))
    dataset = ImageFiles([f"{origin.url}/a.png"], None, TENSOR)
    monkeypatch.setenv("http_proxy", proxy.url)
    assert levels(dataset) == [1]  # no_proxy names it.
    monkeypatch.setenv("no_proxy", "")
    assert levels(dataset) == [2] and proxy.gets() == [f"{origin.url}/a.png"]


def with_attributes(**attributes):
    vars(error := Exception("denied")).update(attributes)
    return error


@pytest.mark.parametrize(
    "error",
    [
        OSError("Forbidden: b/bucket/o/a.png"),
        with_attributes(status_code=403),
        with_attributes(response=types.SimpleNamespace(status_code=403)),
    ],
    ids=["gcsfs", "adlfs", "huggingface_hub"],
)
def test_no_store_is_asked_again_after_a_403(monkeypatch, pauses, error):
    def refuse(*_, **__):
        raise error

    monkeypatch.setattr(MemoryFileSystem, "cat_file", refuse)
    with pytest.raises(MachineError, match="credentials"):
        ImageFiles(["memory://bucket/a.png"])[0]
    assert pauses == []


def test_the_hubs_api_is_not_asked_for_each_row_group(serve, monkeypatch):
    pa, pq, hub = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet", "huggingface_hub"])
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    table = pa.table({"image": list(map(level_png, range(6))), "label": range(6)})
    pq.write_table(table, file := io.BytesIO(), row_group_size=1)

    def reply(request):
        if request.headers["Authorization"] != "Bearer dummy-token":
            return 401, {}, b""
        if request.path == "/datasets/me/set/resolve/main/a.parquet":
            return ranged(request, file.getvalue(), {"ETag": '"1"'})
        listing = [{"type": "file", "path": "a.parquet", "size": file.tell(), "oid": "1"}]
        return 200, {}, json.dumps(listing if "/tree/" in request.path else {"id": "me/set"}).encode()

    server = serve(reply)
    options = {"endpoint": server.url, "token": "dummy-token"}
    dataset = ImageRecords("hf://datasets/me/set/*.parquet", TENSOR, storage_options=options)
    server.requests.clear()
    assert levels(dataset, "fork") == levels(dataset) == list(range(6))
    assert server.requests and not [path for _, path in server.requests if path.startswith("/api/")]


@pytest.mark.parametrize(
    ("first", "second", "differ"),
    [
        ('W/"a"', '"a"', False),
        ('W/"a"', '"b"', True),
        ('"a"', "Sun, 09 Sep 2001 01:46:40 GMT", False),
        ("Sun, 09 Sep 2001 01:46:41 GMT", "Sun, 09 Sep 2001 01:46:40 GMT", True),
    ],
)
def test_only_validators_of_one_kind_show_a_change(first, second, differ):
    assert Version(9, first).contradicts(Version(9, second)) == differ
