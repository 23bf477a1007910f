"""No epoch is replayed: new loaders, default seeds, and the frameworks' own counts, in one process."""

import itertools
import os
import pickle
import random

import lightning
import numpy as np
import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.state import AcceleratorState
from torch.utils.data import DataLoader, DistributedSampler, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

from torchdata_vision import ReproducibleSampler, make_loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")
DATA = range(40)


def order(epoch, seed=0):
    sampler = ReproducibleSampler(DATA, seed=seed)
    sampler.set_epoch(epoch)
    return list(sampler)


def flat(loader):
    return torch.cat(list(loader)).tolist()


def draws(_):
    """What MixUp would draw, from each generator that it might use."""
    return torch.rand(()).item(), np.random.rand(), random.random()


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # The frameworks write to it.


@pytest.fixture
def accelerator():
    yield Accelerator(cpu=True)
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize(
    "build",
    [
        lambda: make_loader(list(DATA), 4, num_workers=0),
        lambda: DataLoader(DATA, 4, sampler=ReproducibleSampler(DATA)),
    ],
    ids=["make_loader", "DataLoader"],
)
def test_a_loader_made_anew_goes_on_with_the_next_epoch(build):
    assert [flat(build()) for _ in range(3)] == [order(0), order(1), order(2)]
    resumed = build()
    resumed.sampler.set_epoch(7)
    assert [flat(resumed), flat(build())] == [order(7), order(8)]


def test_loaders_made_together_keep_in_step():
    class Local(list):
        pass

    flat(make_loader(Local(DATA), 4, num_workers=0))
    for epoch in range(2):
        first, second = (make_loader(DATA, 4, num_workers=0) for _ in range(2))
        assert flat(first) == flat(second) == order(epoch)
    assert list(pickle.loads(pickle.dumps(second.sampler))) == order(2)


def test_a_loader_with_a_seed_always_begins_at_the_first_epoch():
    flat(make_loader(DATA, 4, num_workers=0))
    assert [flat(make_loader(DATA, 4, seed=0, num_workers=0)) for _ in range(2)] == [order(0)] * 2


@pytest.mark.parametrize("options", [{"shuffle": False}, {"seed": 0}, {"rank": 0, "num_replicas": 2}], ids=str)
def test_another_kind_of_loader_takes_no_epoch_from_a_new_one(options):
    flat(make_loader(DATA, 4, num_workers=0, **options))
    assert flat(make_loader(DATA, 4, num_workers=0)) == order(0)


@pytest.mark.parametrize("shuffle", [True, False])
def test_loaders_made_anew_repeat_no_draw_in_their_workers(shuffle):
    options = {"shuffle": shuffle, "num_workers": 1, "collate_fn": lambda _: (get_worker_info().seed, draws(_))}
    seeds, drawn = zip(*(batch for _ in range(3) for batch in make_loader(DATA, 40, **options)))
    assert (len(set(seeds)), len(np.unique(drawn))) == (3, 9)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("anew", [False, True])
def test_on_several_ranks_a_peek_takes_no_epoch_but_a_break_does(monkeypatch, anew, workers):
    monkeypatch.setenv("WORLD_SIZE", "2")
    kept = make_loader(DATA, 4, num_workers=workers)

    def take(batches):
        return flat(itertools.islice(make_loader(DATA, 4, num_workers=workers) if anew else kept, batches))

    assert [take(1), take(1), take(None)] == [order(0)[:4], order(0)[:4], order(0)]
    assert [take(1), take(2), take(None)] == [order(1)[:4], order(1)[:8], order(2)]


def test_on_several_ranks_a_loop_of_peeks_moves_on(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = make_loader(DATA, 4, num_workers=0)
    assert [next(iter(loader)).tolist() for _ in range(7)][3:] == [order(epoch)[:4] for epoch in range(4)]


def test_new_loaders_with_their_epochs_set_give_workers_new_seeds():
    def epoch(number, workers):
        loader = make_loader(DATA, 20, num_workers=workers, collate_fn=lambda _: (get_worker_info().seed, draws(_)))
        loader.sampler.set_epoch(number)
        return list(zip(*loader))

    (seeds, drawn), (later_seeds, later_drawn) = epoch(0, 2), epoch(1, 2)
    assert len({*seeds, *later_seeds}) == 4
    assert len(np.unique([drawn, later_drawn])) == 12
    assert epoch(1, 1)[1] == later_drawn


def test_collate_fn_draws_in_a_resumed_run_what_it_would_have_drawn():
    whole, resumed = (make_loader(DATA, 10, num_workers=1, collate_fn=draws) for _ in range(2))
    list(whole)
    resumed.sampler.set_epoch(1, start=20)
    assert list(resumed) == list(whole)[2:]


def test_with_a_generator_of_ones_own_workers_draw_as_in_any_loader():
    options = {"num_workers": 1, "collate_fn": draws}
    ours = make_loader(DATA, 20, generator=torch.Generator().manual_seed(3), **options)
    assert list(ours) == list(DataLoader(DATA, 20, generator=torch.Generator().manual_seed(3), **options))


@pytest.mark.parametrize("sets_epoch", [True, False])
def test_lightning_reloading_each_epoch_repeats_no_draw(tmp_path, sets_epoch):
    seen, drawn = [], []

    class Module(lightning.LightningModule):
        def train_dataloader(self):
            loader = make_loader(DATA, 10, num_workers=1, collate_fn=lambda batch: (batch, draws(batch)))
            if sets_epoch:
                loader.sampler.set_epoch(self.current_epoch)
            return loader

        def training_step(self, batch):
            seen.extend(batch[0])
            drawn.extend(batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1, requires_grad=True)])

    lightning.seed_everything(5)
    options = {"accelerator": "cpu", "barebones": True, "default_root_dir": tmp_path}
    lightning.Trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1, **options).fit(Module())
    assert seen == order(0, 5) + order(1, 5) + order(2, 5)
    assert len(set(drawn)) == 36


def test_seed_everything_chooses_the_seed_until_the_first_pass():
    early, explicit = make_loader(DATA, 4, num_workers=0), make_loader(DATA, 4, num_workers=0, seed=0)
    lightning.seed_everything(3)
    assert (flat(early), flat(explicit)) == (order(0, 3), order(0))
    lightning.seed_everything(4)
    assert (flat(early), early.sampler.state_dict()["seed"]) == (order(1, 3), 3)
    assert flat(make_loader(DATA, 4, num_workers=0)) == order(0, 4)


def test_a_state_with_the_default_seed_goes_on_under_seed_everything():
    state = {"version": 1, "samples": 40, "seed": 0, "shuffle": True, "epoch": 2, "start": 6}
    lightning.seed_everything(3)
    sampler = ReproducibleSampler(DATA)
    sampler.load_state_dict(state)
    assert [list(sampler), list(pickle.loads(pickle.dumps(sampler)))] == [order(2)[6:], order(3)]
    with pytest.raises(ValueError, match="saved with seed=0"):
        ReproducibleSampler(DATA, seed=3).load_state_dict(state)


@pytest.mark.parametrize("workers", [0, 1])
def test_under_accelerate_a_break_ends_the_epoch(accelerator, workers):
    loader = accelerator.prepare(make_loader(DATA, 4, num_workers=workers))
    assert [next(iter(loader)).tolist() for _ in range(3)] == [order(epoch)[:4] for epoch in range(3)]
    loader.set_epoch(1)
    assert [flat(loader), flat(loader)] == [order(1), order(2)]


@pytest.mark.parametrize("workers", [0, 1])
def test_under_accelerate_the_epoch_after_skipped_batches_is_the_next(accelerator, workers):
    loader = accelerator.prepare(make_loader(DATA, 4, num_workers=workers))
    loader.set_epoch(3)
    assert [flat(accelerator.skip_first_batches(loader, 2)), flat(loader)] == [order(3)[8:], order(4)]


def test_skipping_batches_of_an_unknown_epoch_is_refused(accelerator):
    loader = accelerator.prepare(make_loader(DATA, 4, num_workers=0))
    with pytest.raises(ValueError, match="epoch was never set"):
        flat(accelerator.skip_first_batches(loader, 2))
    assert flat(accelerator.skip_first_batches(loader, 0)) == order(0)
    in_order = accelerator.prepare(make_loader(DATA, 4, shuffle=False, num_workers=0))
    assert flat(accelerator.skip_first_batches(in_order, 2)) == list(DATA[8:])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("batches", [3, 10, None])
def test_accelerates_stateful_loader_resumes_in_its_epoch(accelerator, tmp_path, batches, workers):
    def start():
        run = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
        return run, run.prepare(make_loader(DATA, 4, seed=0, num_workers=workers))

    run, loader = start()
    seen = flat(loader) + flat(loader) + flat(itertools.islice(loader, batches))
    run.save_state(tmp_path)
    run, loader = start()
    run.load_state(tmp_path)
    seen += flat(loader) + flat(loader)
    assert seen == [index for epoch in range(4 if batches == 3 else 5) for index in order(epoch)]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("batches", [3, None])
def test_a_stateful_loader_resumes_under_fabric(batches, workers):
    def start():
        loader = StatefulDataLoader(DATA, 4, sampler=ReproducibleSampler(DATA, seed=0), num_workers=workers)
        return loader, lightning.Fabric(accelerator="cpu").setup_dataloaders(loader)

    loader, wrapped = start()
    seen, state = flat(wrapped) + flat(itertools.islice(wrapped, batches)), loader.state_dict()
    loader, wrapped = start()
    loader.load_state_dict(state)
    seen += flat(wrapped) + flat(wrapped)
    assert seen == [index for epoch in range(3 if batches else 4) for index in order(epoch)]


def test_accelerates_dispatching_loader_follows_set_epoch(accelerator):
    dispatching = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=True))
    loader = make_loader(DATA, 4, num_workers=0)
    prepared = dispatching.prepare(loader)
    loader.sampler.set_epoch(5, start=16)
    assert [flat(prepared), flat(itertools.islice(prepared, 2)), flat(prepared)] == [
        order(5)[16:],
        order(6)[:8],
        order(7),
    ]


def test_fabric_serves_new_epochs_from_loaders_made_anew():
    fabric = lightning.Fabric(accelerator="cpu")
    epochs = [flat(fabric.setup_dataloaders(make_loader(DATA, 4, num_workers=0))) for _ in range(2)]
    assert epochs == [order(0), order(1)]


def test_the_frameworks_count_the_epochs_of_other_samplers_as_ever(accelerator):
    ReproducibleSampler(DATA)
    for wrap in accelerator.prepare, lightning.Fabric(accelerator="cpu").setup_dataloaders:
        sampler = DistributedSampler(DATA, 1, 0)
        sampler.set_epoch(5)
        loader = wrap(DataLoader(DATA, 4, sampler=sampler))
        assert [(flat(loader) == list(sampler), sampler.epoch) for _ in range(2)] == [(True, 0), (True, 1)]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("framework", ["accelerate", "fabric"])
def test_a_wrappers_own_count_does_not_overrule_set_epoch(request, framework, workers):
    loader = make_loader(DATA, 4, num_workers=workers)
    if framework == "fabric":
        wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(loader)
    else:
        wrapped = request.getfixturevalue("accelerator").prepare(loader)
    loader.sampler.set_epoch(5, start=16)
    assert [flat(wrapped), flat(wrapped)] == [order(5)[16:], order(6)]
