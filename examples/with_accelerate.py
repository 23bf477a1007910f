"""CIFAR-100 under Accelerate, which divides the batches among the ranks itself.

accelerate launch examples/with_accelerate.py data --download
"""

import argparse

import torch
from accelerate import Accelerator
from torch import nn

from torchdata_vision import Cifar100Augmented, make_loader


def network():
    layers = []
    for inputs, outputs in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 100))


def main(args):
    accelerator = Accelerator()
    train = make_loader(Cifar100Augmented(args.root, download=args.download), args.batch_size)
    test = make_loader(Cifar100Augmented(args.root, train=False), args.batch_size, shuffle=False)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    model, optimizer, train, test = accelerator.prepare(model, optimizer, train, test)

    for epoch in range(args.epochs):
        model.train()
        for images, labels in train:
            optimizer.zero_grad()
            accelerator.backward(nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
        model.eval()
        with torch.no_grad():  # gather_for_metrics drops the samples that Accelerate repeats to fill the last batches.
            right = torch.cat([accelerator.gather_for_metrics(model(x).argmax(1) == y) for x, y in test])
        accelerator.print(f"epoch {epoch}: accuracy {right.float().mean():.2%} on {len(right)} images")
    accelerator.end_training()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root")
    parser.add_argument("--download", action="store_true")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=128, help="for each rank")
    main(parser.parse_args())
