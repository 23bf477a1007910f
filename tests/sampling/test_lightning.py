"""Lightning's Trainer serves the batches of an uninterrupted run from any checkpoint, with no line added for it."""

import os

import lightning
import pytest
import pytorch_lightning
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from torchdata_vision import ReproducibleSampler, make_loader
from torchdata_vision.sampling.epochs import latest_passes

pytestmark = pytest.mark.filterwarnings("ignore")  # Lightning has advice on every choice made here.
DATA, BATCH, STEPS, EPOCHS = range(19), 4, 5, 3
WORKERS = [{"num_workers": 0}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]
LOADERS = {
    "make_loader": lambda **options: make_loader(DATA, BATCH, **options),
    "device": lambda **options: make_loader(DATA, BATCH, device="cpu", **options),
    "DataLoader": lambda **options: DataLoader(DATA, BATCH, sampler=ReproducibleSampler(DATA), **options),
    "stateful": lambda **options: StatefulDataLoader(DATA, BATCH, sampler=ReproducibleSampler(DATA), **options),
}


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Lightning writes to it.


def batches(epochs, data=DATA):
    loader = make_loader(data, BATCH, seed=0, num_workers=0)
    return [batch.tolist() for _ in range(epochs) for batch in loader]


def fit(folder, build, *, resume=None, saving=None, package=lightning, **options):
    """Run as a new process would, and return the batches that were trained on."""
    seen = []

    class Module(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def train_dataloader(self):
            return build()

        def val_dataloader(self):
            return make_loader(range(2), 2, shuffle=False, num_workers=0)

        def training_step(self, batch):
            seen.append([part.tolist() for part in batch] if isinstance(batch, list) else batch.tolist())
            return self.weight * 1

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    latest_passes.clear()
    checkpoint = (lightning.pytorch if package is lightning else package).callbacks.ModelCheckpoint
    saver = checkpoint(folder, "{step}", save_top_k=0 if saving is None else -1, **saving or {})
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = package.Trainer(accelerator="cpu", max_epochs=EPOCHS, callbacks=[saver], **quiet, **options)
    trainer.fit(Module(), ckpt_path=resume and folder / f"step={resume}.ckpt")
    return seen


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.parametrize(
    ("saving", "steps"), [({}, [STEPS]), ({"every_n_train_steps": 1}, [2, STEPS, STEPS + 3])], ids=["epochs", "steps"]
)
def test_a_resumed_run_goes_on_with_the_next_batch(tmp_path, saving, steps, kind, workers):
    def build():
        return LOADERS[kind](**workers)

    assert fit(tmp_path, build, saving=saving) == batches(EPOCHS)
    for step in steps:
        assert fit(tmp_path, build, resume=step) == batches(EPOCHS)[step:]


@pytest.mark.parametrize("kind", ["make_loader", "stateful"])
@pytest.mark.parametrize(
    ("options", "saving", "step"),
    [
        ({"reload_dataloaders_every_n_epochs": 1}, {}, 2 * STEPS),
        ({"limit_val_batches": 0}, {}, 2 * STEPS),
        ({}, {"save_on_train_epoch_end": False}, STEPS),
        ({"val_check_interval": 2}, {}, STEPS + 2),
        ({"package": pytorch_lightning}, {"every_n_train_steps": 7}, 7),
    ],
    ids=["reloading", "no validation", "after validation", "validation mid-epoch", "pytorch_lightning"],
)
def test_it_does_so_however_the_trainer_is_set_up(tmp_path, options, saving, step, kind):
    def build():
        return LOADERS[kind](num_workers=1)

    assert fit(tmp_path, build, saving=saving, **options) == batches(EPOCHS)
    assert fit(tmp_path, build, resume=step, **options) == batches(EPOCHS)[step:]


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_a_peek_before_fitting_changes_no_epoch(tmp_path, workers):
    loader = make_loader(DATA, BATCH, **workers)
    next(iter(loader))
    assert fit(tmp_path, lambda: loader) == batches(EPOCHS)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_shorter_loader_that_is_cycled_repeats_no_pass(tmp_path, workers):
    def build():
        return [make_loader(data, BATCH, num_workers=workers) for data in (DATA, range(8))]

    cycled = batches(3 * EPOCHS, range(8))  # Three passes of two batches an epoch, of which five batches are used.
    del cycled[STEPS :: STEPS + 1]
    expected = [list(pair) for pair in zip(batches(EPOCHS), cycled, strict=True)]
    assert fit(tmp_path, build, saving={"every_n_train_steps": 8}) == expected
    assert fit(tmp_path, build, resume=8) == expected[8:]


@pytest.mark.parametrize("name", ["make_loader", "device"])
def test_predicting_makes_the_loader_again(name):
    class Module(lightning.LightningModule):
        def predict_dataloader(self):
            return LOADERS[name](shuffle=False, num_workers=1)

        def predict_step(self, batch):
            return batch

    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    assert torch.cat(trainer.predict(Module())).tolist() == list(DATA)
