"""Train a small network with three heads on Cityscapes, with ICNet's loss, and report its mIoU.

python examples/cityscapes.py data/cityscapes
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

from torchdata_vision import CityscapesMultiScale, make_loader, presets

CLASSES, IGNORED = CityscapesMultiScale.num_classes, CityscapesMultiScale.ignore_index
LOSS_WEIGHTS = 1.0, 0.4, 0.16  # At strides 4, 8 and 16.


def halving(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def enlarged(maps, size):
    return functional.interpolate(maps, size, mode="bilinear")


class ThreeHeads(nn.Module):
    """Scores at strides 4, 8 and 16. Each coarser map is added to the next finer one."""

    def __init__(self, width=64):
        super().__init__()
        self.stem = nn.Sequential(halving(3, 16), halving(16, width))
        self.to8, self.to16 = halving(width, width), halving(width, width)
        self.heads = nn.ModuleList(nn.Conv2d(width, CLASSES, 1) for _ in LOSS_WEIGHTS)

    def forward(self, images):
        at4 = self.stem(images)
        at8 = self.to8(at4)
        at16 = self.to16(at8)
        at8 = at8 + enlarged(at16, at8.shape[2:])
        at4 = at4 + enlarged(at8, at4.shape[2:])
        return [head(maps) for head, maps in zip(self.heads, (at4, at8, at16))]


def pixel_loss(scores, mask):
    # A plain mean would be NaN where every pixel is ignored.
    total = functional.cross_entropy(scores, mask, ignore_index=IGNORED, reduction="sum")
    return total / (mask != IGNORED).sum().clamp(min=1)


@torch.inference_mode()
def mean_iou(model, loader, device):
    model.eval()
    confusion = torch.zeros(CLASSES, CLASSES, dtype=torch.int64, device=device)
    for images, masks in loader:
        masks = masks.to(device)
        predicted = enlarged(model(images.to(device))[0], masks.shape[1:]).argmax(1)
        pairs = (masks * CLASSES + predicted)[masks != IGNORED]
        confusion += pairs.bincount(minlength=CLASSES**2).view_as(confusion)
    union = confusion.sum(0) + confusion.sum(1) - confusion.diag()
    return (confusion.diag() / union)[union > 0].mean().item()


def main(args):
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    recipe = presets.cityscapes(train=True, crop_size=args.crop_size)
    train = make_loader(CityscapesMultiScale(args.root, transforms=recipe, cache=True), args.batch_size)
    val = make_loader(CityscapesMultiScale(args.root, "val", cache=True), 1, shuffle=False)
    model = ThreeHeads().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    for epoch in range(args.epochs):
        model.train()
        for images, masks in train:
            heads = zip(LOSS_WEIGHTS, model(images.to(device, non_blocking=True)), masks)
            loss = sum(weight * pixel_loss(scores, mask.to(device)) for weight, scores, mask in heads)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: last loss {loss.item():.3f}, mIoU {mean_iou(model, val, device):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--crop-size", type=int, default=720, help="a multiple of 16")
    arguments = parser.parse_args()
    if arguments.crop_size % 16:
        parser.error("--crop-size must be a multiple of 16, the coarsest stride")
    main(arguments)
