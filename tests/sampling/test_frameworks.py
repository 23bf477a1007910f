"""Two ranks under torchrun, Lightning and Accelerate, each held to what one process without workers serves."""

import json
import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from fakes import fake_flowers
from filelock import FileLock
from training_support import COUNT, photos, served, torchrun, write_photos

from torchdata_vision import make_loader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The ranks read /proc to tell how a batch arrived.")


def launch(folder):
    write_photos(folder)
    requests = []

    class Mirror(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    files = fake_flowers(folder / "mirror", archive=True) / "flowers-102"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Mirror, directory=files)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            torchrun(
                Path(__file__).parents[1] / "support" / "training_ranks.py",
                f"http://127.0.0.1:{server.server_port}",
                cwd=folder,
            )
        finally:
            server.shutdown()
    (folder / "requests.json").write_text(json.dumps(requests))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The records of one launch, which the processes of pytest-xdist share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "two-ranks"
    with FileLock(folder.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "user-cache"))
        if not folder.exists():
            folder.mkdir()
            launch(folder)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]


@pytest.fixture(scope="module")
def epochs(folder):
    loader = make_loader(photos(folder), 4, seed=0, num_workers=0)
    return [served(loader) for _ in range(3)]


def share(samples, rank):
    """Of 13 samples on two ranks, the first is served again as padding."""
    return [*samples, samples[0]][rank::2]


def batches_of(samples, rank):
    """Accelerate deals out whole batches, here of two, and fills the last ones from the first."""
    filled = samples + samples[: -len(samples) % 4]
    return [sample for place, sample in enumerate(filled) if place // 2 % 2 == rank]


@pytest.mark.parametrize("batch_size", [2, 5])
@pytest.mark.parametrize("workers", [0, 1, 2])
def test_two_ranks_serve_the_pixels_of_one(ranks, epochs, workers, batch_size):
    for rank, found in enumerate(ranks):
        assert found[f"{workers} workers, batches of {batch_size}"] == [share(epoch, rank) for epoch in epochs]


def test_a_loader_made_before_the_process_group_is_divided_too(ranks, epochs):
    assert [found["made before the group"] for found in ranks] == [share(epochs[0], rank) for rank in (0, 1)]


def test_resumed_on_two_ranks_each_remaining_sample_comes_once(ranks, epochs):
    assert [found["resumed"] for found in ranks] == [epochs[1][6::2], epochs[1][7::2]]


def test_five_samples_evaluated_on_two_ranks_count_five(ranks):
    assert [found["evaluated"] for found in ranks] == [5, 5]


def test_ranks_that_share_a_seed_draw_differently_with_an_ordinary_sampler(ranks):
    assert len({digest for found in ranks for run in found["ordinary sampler"] for _, digest in run}) == 4 * COUNT


def test_the_ranks_of_one_replica_get_the_same_batches_and_the_same_draws_in_collate_fn(ranks, epochs):
    first, second = (found["one replica"] for found in ranks)
    assert first == second
    assert [[sample for batch, _ in epoch for sample in batch] for epoch in first] == epochs[:2]
    assert len({draw for epoch in first for _, draw in epoch}) == 8


@pytest.mark.parametrize("source", ["seed_everything", "seed="])
def test_ranks_with_different_seeds_are_refused(ranks, source):
    (message,) = filter(None, (found[f"differing {source}"] for found in ranks))
    assert "Pass the same seed=" in message


def test_a_peek_on_one_rank_leaves_the_ranks_in_step(ranks, epochs):
    for rank, found in enumerate(ranks):
        assert found["after a peek"] == [share(epoch, rank) for epoch in epochs[:2]]
        assert found["accelerate after a peek"] == batches_of(epochs[0], rank)


def test_ranks_share_one_download(folder):
    requests = json.loads((folder / "requests.json").read_text())
    assert sorted(requests) == ["/102flowers.tgz", "/imagelabels.mat", "/setid.mat"]


def test_each_rank_reads_what_the_other_cached(ranks):
    for found in ranks:
        whole = found["whole from the cache"]
        assert found["files opened"] == {"own half": 3, "whole": 0}
        assert [whole[0::2], whole[1::2]] == [other["own half"] for other in ranks]


def test_lightning_divides_once_and_its_epochs_differ(ranks, epochs):
    for rank, found in enumerate(ranks):
        assert found["lightning"]["epochs"] == {str(number): share(epochs[number], rank) for number in range(3)}
    assert [found["lightning"]["evaluated"] for found in ranks] == [[0, 2, 4], [1, 3]]


def test_lightning_resumes_with_workers_in_the_right_epoch(ranks, epochs):
    for rank, found in enumerate(ranks):
        assert found["lightning resumed"]["epochs"] == {"1": share(epochs[1], rank), "2": share(epochs[2], rank)}


def test_lightning_resumes_mid_epoch_with_a_stateful_loader_or_a_stock_one(ranks, epochs):
    for rank, found in enumerate(ranks):
        expected = {"1": share(epochs[1], rank)[4:], "2": share(epochs[2], rank)}
        assert found["lightning resumed mid-epoch"]["epochs"] == expected
        assert found["lightning resumed mid-epoch, stock"]["epochs"] == expected
        assert found["lightning resumed on a last batch"]["epochs"] == {"2": expected["2"]}


def test_accelerate_divides_once_and_its_epochs_differ(ranks, epochs):
    for rank, found in enumerate(ranks):
        assert found["accelerate"] == [batches_of(epoch, rank) for epoch in epochs]
        assert found["accelerate length"] == 4
        assert found["accelerate evaluated"] == [0, 1, 2, 3, 4]


def test_accelerate_resumes_mid_epoch_with_workers(ranks, epochs):
    for rank, found in enumerate(ranks):
        assert found["accelerate resumed"] == [batches_of(epochs[1][4:], rank), batches_of(epochs[2], rank)]


def test_accelerate_goes_on_after_skip_first_batches(ranks, epochs):
    for rank, found in enumerate(ranks):
        assert found["accelerate skipped"] == [batches_of(epochs[1], rank)[4:], batches_of(epochs[2], rank)]


def test_ranks_given_by_hand_are_obeyed_under_accelerate_and_never_divided_again(ranks):
    for rank, found in enumerate(ranks):
        assert found["accelerate by hand"] == [rank, rank + 2]
        assert "serves 1/2 of the data, and accelerator.prepare() divides" in found["accelerate divided twice"]


def test_batches_take_the_fast_path_under_both_frameworks(ranks):
    for found in ranks:
        assert found["lightning"]["fast"] == [True] * 9
        assert found["accelerate fast"] == [True] * 4
