"""Does a pretrained network give the same answers on our pixels as on torchvision's?

    python -m benchmarks.same_answers DATA

DATA/imagenet/list.txt has ``path label`` rows. timm fetches the weights on first use.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from torchdata_vision import ListFileImages, presets

MODEL = "timm/resnet18.a1_in1k"
LEAST_AGREEMENT = 0.99


class PlainImages(Dataset):
    """What torchvision's ImageFolder does with each file."""

    def __init__(self, paths, targets, transform):
        self.paths, self.targets, self.transform = list(paths), list(targets), transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB")), self.targets[index]


def own_recipe(config):
    """The evaluation recipe that the model's configuration asks for."""
    size = config["input_size"][-1]
    resize = v2.Resize(int(size / config["crop_pct"]), v2.InterpolationMode(config["interpolation"]))
    ending = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(config["mean"], config["std"])
    return v2.Compose([resize, v2.CenterCrop(size), *ending])


@torch.inference_mode()
def compare(model, ours):
    """The labels, torchvision's predictions and ours. The cache must give the bytes that we gave without it."""
    theirs = PlainImages(ours.paths, ours.targets, ours.transform)
    columns = []
    loaders = (DataLoader(dataset, 32) for dataset in (theirs, ours, ours))  # The third reads what the second cached.
    for (expected, labels), (cold, our_labels), (warm, _) in zip(*loaders, strict=True):
        if not (torch.equal(cold, warm) and torch.equal(labels, our_labels)):
            sys.exit("The cached pixels or the labels differ.")
        columns.append((labels, model(expected).argmax(1), model(cold).argmax(1)))
    return map(torch.cat, zip(*columns))


def share(flags):
    return flags.double().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=int, help="use only the first images")
    arguments = parser.parse_args()

    model = timm.create_model(f"hf-hub:{MODEL}", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    recipes = {
        "presets.resize_crop (bilinear)": presets.resize_crop(train=False),
        f"the model's own ({config['interpolation']})": own_recipe(config),
    }
    print(f"{MODEL}\n\n| recipe | images | same prediction | top-1, torchvision | top-1, ours |\n|---|---|---|---|---|")
    agreements = []
    for name, recipe in recipes.items():
        with tempfile.TemporaryDirectory() as cache:
            # torchvision ignores the EXIF orientation.
            dataset = ListFileImages(arguments.data / "imagenet/list.txt", transform=recipe, exif=False, cache=cache)
            if "as written" in dataset.explain():
                sys.exit(
                    f"The recipe is not fused, so this would compare torchvision with itself.\n{dataset.explain()}"
                )
            labels, theirs, ours = compare(model, dataset.subset(range(len(dataset))[: arguments.limit]))
        agreements.append(share(theirs == ours))
        figures = (f"{figure:.1%}" for figure in (agreements[-1], share(theirs == labels), share(ours == labels)))
        print(f"| {name} | {len(labels):,} | {' | '.join(figures)} |", flush=True)
    if min(agreements) < LEAST_AGREEMENT:
        sys.exit(f"Fewer than {LEAST_AGREEMENT:.0%} of the predictions agree.")


if __name__ == "__main__":
    main()
