"""What uint8 batches, ``device=``, threads and too many workers gain or lose. It needs no accelerator."""

import argparse
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torchvision.transforms import v2

from torchdata_vision import ListFileImages, make_loader, presets
from torchdata_vision.tools.timing import Consumer, Plain, measure, standard_loader

from .contenders import repeated
from .data import Data, add_data_argument

RECIPES = {"random-resized-crop": presets.random_resized_crop(), "resize-crop": presets.resize_crop(True)}
_BATCH, _WORKERS = 64, 2
_STOCK_EPOCH, _DECODED_EPOCH, _CACHED_EPOCH = 2048, 8192, 32_000


def _without_conversion(recipe: v2.Compose) -> v2.Compose:
    conversion = [type(step) for step in recipe.transforms].index(v2.ToImage)
    return v2.Compose([*recipe.transforms[:conversion], v2.PILToTensor()])


def _loaders(recipe: v2.Compose, data: Data) -> dict[str, Iterable[Any]]:
    """Batches are float32 unless their name says uint8. The baseline comes first."""
    levels, cache = _without_conversion(recipe), data.scratch / "cache"

    def dataset(transform: v2.Compose, count: int, **options: Any) -> Any:
        return repeated(ListFileImages(data.imagenet, transform=transform, **options), count)

    def ours(samples: Any, workers: int = _WORKERS, **options: Any) -> Iterable[Any]:
        return make_loader(samples, _BATCH, num_workers=workers, persistent_workers=workers > 0, **options)

    return {
        "torchvision": standard_loader(Plain(dataset(recipe, _STOCK_EPOCH)), _BATCH, _WORKERS),
        "torchvision, uint8": standard_loader(Plain(dataset(levels, _STOCK_EPOCH)), _BATCH, _WORKERS),
        "no cache": ours(dataset(recipe, _DECODED_EPOCH)),
        "no cache, uint8": ours(dataset(levels, _DECODED_EPOCH)),
        "no cache, two threads": ours(dataset(recipe, _DECODED_EPOCH, threads=_WORKERS), workers=0),
        "no cache, 16 workers": ours(dataset(recipe, _DECODED_EPOCH), workers=16),
        "cached": ours(dataset(recipe, _CACHED_EPOCH, cache=cache)),
        "cached, uint8": ours(dataset(levels, _CACHED_EPOCH, cache=cache)),
        "cached, device='cpu'": ours(dataset(recipe, _CACHED_EPOCH, cache=cache), device="cpu"),
        "cached, 16 workers": ours(dataset(recipe, _CACHED_EPOCH, cache=cache), workers=16),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    for name in options.recipes:
        with tempfile.TemporaryDirectory() as scratch:
            loaders = _loaders(RECIPES[name], Data(options.data, Path(scratch)))
            timings = measure({each: Consumer(loader) for each, loader in loaders.items()}, options.rounds)
            del loaders  # That ends their workers.
        print(f"\n{name:26}{'images/s':>10}{'ratio':>8}{'to uint8':>10}")
        for contender, timing in timings.items():
            ratios = (timing.rate / timings[stock].rate for stock in ("torchvision", "torchvision, uint8"))
            print("  {:24}{:10,.0f}{:7.1f}×{:9.1f}×".format(contender, timing.rate, *ratios), flush=True)


if __name__ == "__main__":
    main()
