"""Draw the README's chart from the JSON that benchmarks.speed writes."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from .shapes import SHAPES

_LEFT_OUT = {"ceiling", *SHAPES}
_WORKLOADS = "resize-crop", "random-resized-crop", "cifar", "cityscapes"
_OURS = {"no cache": "#6baed6", "cached": "#08519c", "in memory": "#08519c"}


def draw(report: dict) -> Figure:
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    figure.suptitle(f"Speed against torchvision: {report['data']} data, {report['workers']} workers", weight="bold")
    for axes, name in zip(figure.subplots(2, 2).flat, _WORKLOADS):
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.results.read_text())).savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
