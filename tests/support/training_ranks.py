"""What each of two ranks does for test_frameworks.py. Starting them is slow, so one launch records everything."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from training_support import digests, photos, served

from torchdata_vision import Flowers102, ReproducibleSampler, make_loader
from torchdata_vision.datasets.base import ImageDataset
from torchdata_vision.sources.published import flowers

FOLDER, RANK = Path.cwd(), int(os.environ["RANK"])


def came_in_our_buffer(images):
    """Whether a worker's batch lies in the pool's memory, and not in a segment that torch made for it."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(address, 16) for address in line.split()[0].split("-"))
        if low <= images.data_ptr() < high:
            return "memfd:" in line
    return False


def with_a_draw(samples):
    return [digests(zip(*samples)), torch.rand(()).item()]


def refusal(loader):
    """The message with which a pass over the loader fails, or None."""
    try:
        list(loader)
    except ValueError as error:
        return str(error)
    return None


def plain_ranks():
    made_early = make_loader(photos(FOLDER), 2, seed=0, num_workers=0)
    dist.init_process_group("gloo")
    found = {"made before the group": served(made_early)}
    for workers, batch_size in (0, 5), (1, 2), (2, 5), (0, 2), (1, 5), (2, 2):
        loader = make_loader(photos(FOLDER, cache=True), batch_size, seed=0, num_workers=workers)
        found[f"{workers} workers, batches of {batch_size}"] = [served(loader) for _ in range(3)]

    peeked = make_loader(photos(FOLDER), 2, num_workers=1)
    if RANK == 0:
        next(iter(peeked))
    found["after a peek"] = [served(peeked), served(peeked)]

    resumed = make_loader(photos(FOLDER), 2, pad=False)
    resumed.sampler.set_epoch(1, start=6)
    found["resumed"] = served(resumed)

    evaluation = make_loader(photos(FOLDER).subset(range(5)), 2, shuffle=False, pad=False)
    count = torch.tensor(len(served(evaluation)))
    dist.all_reduce(count)
    found["evaluated"] = int(count)

    torch.manual_seed(RANK)
    same = make_loader(photos(FOLDER), 4, seed=0, num_workers=1 + RANK, rank=0, num_replicas=1, collate_fn=with_a_draw)
    found["one replica"] = [list(same), list(same)]

    os.environ["PL_GLOBAL_SEED"] = str(RANK)
    found["differing seed_everything"] = refusal(make_loader(range(8), 1, num_workers=0))
    del os.environ["PL_GLOBAL_SEED"]
    found["differing seed="] = refusal(make_loader(range(9), 1, seed=5 + RANK, num_workers=0))

    torch.manual_seed(0)
    found["ordinary sampler"] = [served(DataLoader(photos(FOLDER), 4, num_workers=workers)) for workers in (0, 1)]
    return found


def shared_files(mirror):
    for path in (FOLDER / "mirror/flowers-102").iterdir():
        flowers.MD5[path.name] = hashlib.md5(path.read_bytes()).hexdigest()
    dist.barrier()
    recipe = photos(FOLDER).transform
    dataset = Flowers102(FOLDER / "download", transform=recipe, download=True, mirror=mirror, cache=True)
    time.sleep(0.05)  # Files that have only just been written are hashed on every read.
    opened = []
    sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0])))
    own_half = served(make_loader(dataset, 2, seed=0, num_workers=0))
    decoded = {"own half": len(set(opened) & set(dataset.paths))}
    dist.barrier()
    opened.clear()
    whole = served(DataLoader(dataset, 2, sampler=ReproducibleSampler(dataset, seed=0, rank=0, num_replicas=1)))
    decoded["whole"] = len(set(opened) & set(dataset.paths))
    return {"own half": own_half, "whole from the cache": whole, "files opened": decoded}


class Recorder(lightning.LightningModule):
    def __init__(self, stateful):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.stateful, self.found = stateful, {"epochs": {}, "evaluated": [], "fast": []}

    def train_dataloader(self):
        loader = make_loader(photos(FOLDER), 2, num_workers=1)
        if self.stateful:
            loader = StatefulDataLoader(loader.dataset, 2, sampler=loader.sampler, num_workers=1)
        return loader

    def val_dataloader(self):
        return make_loader(photos(FOLDER).subset(range(5)), 2, shuffle=False, pad=False, num_workers=0)

    def training_step(self, batch):
        self.found["epochs"].setdefault(self.current_epoch, []).extend(digests(batch))
        if len(batch[0]) > 1:  # One image is small enough to travel by value.
            self.found["fast"].append(came_in_our_buffer(batch[0]))
        return self.weight * batch[0].mean()

    def validation_step(self, batch):
        if self.current_epoch == 0:
            self.found["evaluated"] += batch[1].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def under_lightning():
    def fit(resume=None, stateful=False, **saving):
        module = Recorder(stateful)
        saver = ModelCheckpoint(FOLDER, save_top_k=-1 if saving else 0, auto_insert_metric_name=False, **saving)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            max_epochs=3,
            num_sanity_val_steps=0,
            callbacks=[saver],
            **quiet,
        )
        trainer.fit(module, ckpt_path=resume and FOLDER / resume)
        return module.found

    whole = fit(filename="epoch{epoch}")
    fit(stateful=True, filename="step{step}", every_n_train_steps=2)
    fit(filename="stock{step}", every_n_train_steps=6)
    return {
        "lightning": whole,
        "lightning resumed": fit("epoch0.ckpt"),
        "lightning resumed mid-epoch": fit("step6.ckpt", stateful=True),
        "lightning resumed mid-epoch, stock": fit("stock6.ckpt"),
        "lightning resumed on a last batch": fit("step8.ckpt", stateful=True),
    }


def under_accelerate():
    made_early = make_loader(photos(FOLDER), 2, seed=0, num_workers=1)
    accelerator = Accelerator(cpu=True)
    train = accelerator.prepare(made_early)
    found = {"accelerate": [served(train) for _ in range(3)], "accelerate length": len(train)}
    # Moving a batch to Accelerate's device, cpu:0, would copy it out of the buffer.
    unmoved = accelerator.prepare_data_loader(make_loader(photos(FOLDER), 2, num_workers=1), device_placement=False)
    found["accelerate fast"] = [came_in_our_buffer(images) for images, _ in unmoved]

    loader = make_loader(photos(FOLDER), 2, num_workers=1)
    loader.sampler.set_epoch(1, start=4)
    resumed = accelerator.prepare(loader)
    resumed.set_epoch(1)
    found["accelerate resumed"] = [served(resumed) for _ in range(2)]

    whole = accelerator.prepare(make_loader(photos(FOLDER), 2, num_workers=1))
    rest = accelerator.skip_first_batches(whole, 2)
    rest.set_epoch(1)
    found["accelerate skipped"] = [served(rest), served(whole)]

    evaluation = accelerator.prepare(make_loader(photos(FOLDER).subset(range(5)), 2, shuffle=False, num_workers=0))
    found["accelerate evaluated"] = torch.cat([accelerator.gather_for_metrics(y) for _, y in evaluation]).tolist()

    peeked = accelerator.prepare(make_loader(photos(FOLDER), 2, seed=0, num_workers=1))
    if RANK == 0:
        next(iter(peeked))
    found["accelerate after a peek"] = served(peeked)

    by_hand = make_loader(range(4), 2, shuffle=False, rank=RANK, num_replicas=2, num_workers=0)
    found["accelerate by hand"] = torch.cat(list(by_hand)).tolist()
    found["accelerate divided twice"] = refusal(accelerator.prepare(by_hand))
    return found


def refuse_single_samples(self, index):
    raise AssertionError("A loader fetched sample by sample.")


if __name__ == "__main__":
    ImageDataset.__getitem__ = refuse_single_samples
    record = {**plain_ranks(), **shared_files(sys.argv[1]), **under_lightning(), **under_accelerate()}
    (FOLDER / f"rank{RANK}.json").write_text(json.dumps(record))
    dist.barrier()
    dist.destroy_process_group()
