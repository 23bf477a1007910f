"""Does a network learn as well from our loader as from torchvision's, and how much sooner?

    python -m benchmarks.same_learning DATA

DATA holds cifar-100-python. Both sides get presets.cifar, the same loader settings and, for each seed, the same
initial weights. The wall time covers training, with the start of the workers, and leaves out the final evaluation.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

from torchdata_vision import Cifar100Augmented, make_loader


class PlainCifar(Dataset):
    """What torchvision's CIFAR100 does with each sample."""

    def __init__(self, source):
        self.data, self.targets, self.transform = source.data, source.targets, source.transform

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.data[index])), self.targets[index]


def through_torchvision(dataset, seed, **options):
    return DataLoader(PlainCifar(dataset), generator=torch.Generator().manual_seed(seed), **options)


def through_ours(dataset, seed, **options):
    return make_loader(dataset, seed=seed, **options)


LOADERS = {"torchvision": through_torchvision, "torchdata_vision": through_ours}


class Run(NamedTuple):
    accuracy: float
    seconds: float
    waiting: float  # The share of those seconds spent asking the loader for a batch.


def network():
    layers = []
    for inputs, outputs in (3, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 100))


def run(loader_for, train, test, seed, arguments):
    torch.manual_seed(seed)
    model = network()
    settings = {"batch_size": 256, "num_workers": arguments.workers, "pin_memory": False}
    loader = loader_for(train, seed, shuffle=True, persistent_workers=arguments.workers > 0, **settings)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=arguments.epochs * len(loader))

    waited = 0.0
    began = asked = time.perf_counter()
    for _ in range(arguments.epochs):
        for images, labels in loader:
            waited += time.perf_counter() - asked
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
            asked = time.perf_counter()
    seconds = asked - began

    model.eval()
    with torch.inference_mode():
        batches = loader_for(test, seed, shuffle=False, persistent_workers=False, **settings)
        right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in batches)
    return Run(right / len(test), seconds, waited / seconds)


def row(name, seed, result):
    return f"| {name} | {seed} | {result.accuracy:.2%} | {result.seconds:.1f} s | {result.waiting:.0%} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of the network; more would spin on the workers' cores")
    parser.add_argument("--limit", type=int, help="use only the first images of each split")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    splits = (Cifar100Augmented(arguments.data, train) for train in (True, False))
    train, test = (split.subset(range(len(split))[: arguments.limit]) for split in splits)
    train[0], test[0]  # Kernels compile once for each installation, which is no part of a training run.
    print(f"{len(train):,} images, {arguments.epochs} epochs, {arguments.workers} workers, on the CPU\n")
    print("| loader | seed | test accuracy | wall time | waiting for data |\n|---|---|---|---|---|")
    runs = {name: [] for name in LOADERS}
    for seed in range(arguments.seeds):
        for name, loader_for in LOADERS.items():
            runs[name].append(run(loader_for, train, test, seed, arguments))
            print(row(name, seed, runs[name][-1]), flush=True)
    theirs, ours = means = [Run(*map(statistics.mean, zip(*results))) for results in runs.values()]
    for name, mean in zip(runs, means):
        print(row(name, "mean", mean))
    spreads = (max(results).accuracy - min(results).accuracy for results in runs.values())
    print(
        f"\nOur mean accuracy differs by {100 * (ours.accuracy - theirs.accuracy):+.2f} points. The seeds span"
        f" {' and '.join(f'{100 * spread:.2f}' for spread in spreads)} points."
        f" torchvision takes {theirs.seconds / ours.seconds:.2f} times as long."
    )


if __name__ == "__main__":
    main()
