"""Draw the manual's two charts from the JSON that benchmarks.speed and benchmarks.switch write."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .shapes import SHAPES

_HERE = Path(__file__).parent
_LEFT_OUT = {"ceiling", *SHAPES}
_WORKLOADS = "resize-crop", "random-resized-crop", "cifar", "cityscapes"
_OURS = {"no cache": "#6baed6", "cached": "#08519c", "in memory": "#08519c"}
_SCRIPTS = {
    "folder": "torchvision's ImageFolder",
    "timm": "timm, with DeiT's recipe",
    "hugging-face": "A Hugging Face data set",
    "webdataset": "WebDataset",
    "clip-processor": "Transformers' CLIP processor",
    "diffusion": "Diffusion, at 512 pixels",
    "dino": "DINO's ten views",
    "multiscale": "Detection, multiscale",
    "detr": "Detection, DETR's recipe",
    "opencv": "OpenCV and Albumentations",
    "small-files": "64-pixel JPEGs with Cutout",
}


def peers_chart(report: dict) -> Figure:
    figure = Figure(figsize=(10, 5.8), layout="constrained")
    figure.suptitle(f"Our data sets and their peers, against torchvision: {report['workers']} workers", weight="bold")
    for axes, name in zip(figure.subplots(2, 2, height_ratios=(5, 3)).flat, _WORKLOADS):
        ratios = {each: row["ratio"] for each, row in report["workloads"][name].items() if each not in _LEFT_OUT}
        order = sorted(ratios, key=ratios.__getitem__)
        bars = axes.barh(
            [f"ours, {each}" if each in _OURS else each for each in order],
            [ratios[each] for each in order],
            color=[_OURS.get(each, "#bdbdbd") for each in order],
        )
        axes.bar_label(bars, fmt="%.1f×", padding=3)
        axes.set(title=name, xticks=[], xmargin=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def switch_chart(results: dict) -> Figure:
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    figure.suptitle("Unedited scripts under the switch, against the same scripts without it", weight="bold")
    axes, places = figure.subplots(), np.arange(len(_SCRIPTS))
    for offset, contender in (-0.2, "no cache"), (0.2, "cached"):
        ratios = [results[name][contender] for name in _SCRIPTS]
        bars = axes.barh(places + offset, ratios, 0.4, color=_OURS[contender], label=contender)
        axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.set(yticks=places, yticklabels=_SCRIPTS.values(), xticks=[], xmargin=0.08, ymargin=0.01)
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def main() -> None:
    for draw, results, picture in (
        (peers_chart, "results.json", "peers.png"),
        (switch_chart, "switch.json", "switch.png"),
    ):
        draw(json.loads((_HERE / results).read_text())).savefig(_HERE.parent / "docs" / picture, dpi=110)


if __name__ == "__main__":
    main()
