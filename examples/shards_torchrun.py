"""Train on shards in a bucket, with several ranks. Kill it and run it again: it goes on with the same samples.

    torchrun --nproc-per-node 2 examples/shards_torchrun.py 's3://bucket/train-*.tar'

Credentials come from where boto finds them, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from torchdata_vision import ImageRecords, make_loader, presets


def network(classes):
    layers = []
    for inputs, outputs in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.GroupNorm(8, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes))


def main(args):
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)  # Or every rank would also open the first GPU.
    dist.init_process_group(dist.get_default_backend_for_device(device))
    dataset = ImageRecords(
        args.shards,
        presets.random_resized_crop(args.size),
        storage_options={"endpoint_url": args.endpoint_url} if args.endpoint_url else None,
        cache=args.cache,
    )
    loader = make_loader(dataset, args.batch_size, device=device)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(network(int(dataset.targets.max()) + 1).to(device))
    optimizer = torch.optim.AdamW(model.parameters())

    def save(epoch, consumed):
        if dist.get_rank() == 0:
            order = loader.sampler.state_dict() | {"epoch": epoch, "start": consumed}
            partial = args.checkpoint.with_suffix(".partial")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "order": order}, partial)
            partial.replace(args.checkpoint)  # A kill never leaves half a checkpoint.

    first, consumed = 0, 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location="cpu")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.sampler.load_state_dict(saved["order"])  # It raises if the order would be another.
        first, consumed = saved["order"]["epoch"], saved["order"]["start"]
        print(f"rank {dist.get_rank()} resumes epoch {first} after {consumed} samples")

    for epoch in range(first, args.epochs):
        loader.sampler.set_epoch(epoch, start=consumed)
        for step, (images, labels) in enumerate(loader, 1):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            consumed += len(labels) * dist.get_world_size()
            if step % args.save_every == 0:
                save(epoch, consumed)
                print(f"rank {dist.get_rank()}, epoch {epoch}, {consumed} samples: loss {loss.item():.3f}")
        consumed = 0
        save(epoch + 1, consumed)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards", help="a pattern of WebDataset, Parquet or Arrow files with class ids")
    parser.add_argument("--endpoint-url", help="of an S3 server other than Amazon's")
    parser.add_argument("--cache", action="store_true", help="keep what is fetched on this machine")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64, help="for each rank")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--checkpoint", type=Path, default="shards.pt", help="where every rank can read it")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    main(parser.parse_args())
