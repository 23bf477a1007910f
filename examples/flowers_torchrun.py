"""Fine-tune a ResNet-18 on Flowers-102 with several ranks, which share one download and one cache.

    torchrun --nproc-per-node 2 examples/flowers_torchrun.py data --download

Batches travel as uint8, a quarter of the bytes of float32, and are normalised on the device.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torchvision.models import resnet18
from torchvision.transforms import v2

from torchdata_vision import Flowers102, make_loader

normalise = v2.Compose(
    [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)


def join_ranks():
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or accelerator.type == "mps":  # Apple's has no collectives.
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device(accelerator.type, int(os.environ["LOCAL_RANK"]))
    torch.accelerator.set_device_index(device)
    dist.init_process_group(dist.get_default_backend_for_device(device))
    return device


def network(weights):
    model = resnet18(weights="DEFAULT" if weights == "imagenet" else None)
    if weights not in ("imagenet", "none"):
        model.load_state_dict(torch.load(weights, map_location="cpu"))
    model.fc = nn.Linear(model.fc.in_features, 102)
    return model


@torch.no_grad()
def evaluate(model, loader, device):
    model.eval()
    for buffer in model.buffers():  # Each rank has its own batch-norm statistics. Judge rank 0's model.
        dist.broadcast(buffer, 0)
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for images, labels in loader:
        counts[0] += (model(normalise(images.to(device))).argmax(1) == labels.to(device)).sum()
        counts[1] += len(labels)
    dist.all_reduce(counts)
    return counts.tolist()


def main(args):
    device = join_ranks()

    def flowers(split, *cropping):
        recipe = v2.Compose([v2.Resize(args.size * 8 // 7), *cropping, v2.PILToTensor()])
        return Flowers102(args.root, split, recipe, download=args.download, cache=True)

    train = make_loader(flowers("train", v2.RandomCrop(args.size), v2.RandomHorizontalFlip()), args.batch_size)
    val = make_loader(flowers("val", v2.CenterCrop(args.size)), args.batch_size, shuffle=False, pad=False)
    model = nn.parallel.DistributedDataParallel(network(args.weights).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4)

    for epoch in range(args.epochs):
        train.sampler.set_epoch(epoch)
        model.train()
        for images, labels in train:
            images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(normalise(images)), labels).backward()
            optimizer.step()
        # The bare module: without padding, ranks may have different numbers of batches, and the wrapper would wait.
        right, seen = evaluate(model.module, val, device)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: accuracy {right / seen:.2%} on {seen} images")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root")
    parser.add_argument("--download", action="store_true")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32, help="for each rank")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--weights", default="imagenet", help="imagenet (downloaded), none, or a state dict's file")
    main(parser.parse_args())
