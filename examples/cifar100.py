"""A plain training loop on CIFAR-100. Stop it at any moment and run it again: it goes on from its last checkpoint.

python examples/cifar100.py data --download
"""

import argparse
from pathlib import Path

import torch
from torch import nn

from torchdata_vision import Cifar100Augmented, make_loader


def network():
    layers = []
    for inputs, outputs in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(128 * 4 * 4, 100))


@torch.inference_mode()
def accuracy(model, loader):
    model.eval()
    right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in loader)
    return right / len(loader.dataset)


def main(args):
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    generators = torch if device.type == "cpu" else torch.get_device_module(device)  # Dropout draws from the device's.
    train = make_loader(Cifar100Augmented(args.root, download=args.download), args.batch_size, device=device)
    test = make_loader(Cifar100Augmented(args.root, train=False), args.batch_size, device=device, shuffle=False)

    torch.manual_seed(0)
    model = network().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(train))
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}

    def save(epoch, consumed):
        state = {name: part.state_dict() for name, part in parts.items()}
        partial = args.checkpoint.with_suffix(".partial")
        torch.save({**state, "epoch": epoch, "consumed": consumed, "random": generators.get_rng_state()}, partial)
        partial.replace(args.checkpoint)  # A kill never leaves half a checkpoint.

    first, consumed = 0, 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        generators.set_rng_state(saved["random"])
        first, consumed = saved["epoch"], saved["consumed"]
        print(f"resuming epoch {first} after {consumed} samples")

    for epoch in range(first, args.epochs):
        train.sampler.set_epoch(epoch, start=consumed)
        model.train()
        for step, (images, labels) in enumerate(train, 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
            consumed += len(labels)
            if step % args.save_every == 0:
                save(epoch, consumed)
        consumed = 0
        save(epoch + 1, consumed)
        print(f"epoch {epoch}: accuracy {accuracy(model, test):.2%} on {len(test.dataset)} images")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root")
    parser.add_argument("--download", action="store_true")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--checkpoint", type=Path, default="cifar100.pt")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    main(parser.parse_args())
