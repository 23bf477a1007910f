"""Generated pictures that cost a decoder about what photographs do, for the demo and the benchmark."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

_SIZES = (375, 500), (333, 500), (500, 375), (500, 333), (500, 500), (300, 400)  # The commonest in ImageNet.


def photograph(rng: np.random.Generator, height: int, width: int) -> PIL.Image.Image:
    """Soft colours, shapes with sharp edges, and texture at several scales."""
    size = width, height
    image = PIL.Image.fromarray(rng.integers(30, 226, (3, 4, 3), np.uint8)).resize(size)
    pen = PIL.ImageDraw.Draw(image)
    for _ in range(14):
        corner, sides = rng.random(2) * size * 0.9, rng.uniform(0.05, 0.35, 2) * size
        shape = pen.ellipse if rng.random() < 0.6 else pen.rectangle
        shape([*corner, *(corner + sides)], fill=tuple(rng.integers(0, 256, 3).tolist()))
    texture = np.zeros((height, width), np.float32)
    for cell, strength in (24, 12), (6, 10), (2, 9), (1, 3):
        noise = rng.standard_normal((height // cell + 1, width // cell + 1), np.float32) * strength
        texture += np.asarray(PIL.Image.fromarray(noise).resize(size))
    return PIL.Image.fromarray((np.asarray(image) + texture[:, :, None]).clip(0, 255).astype(np.uint8))


def write_photographs(folder: Path, count: int) -> Path:
    """Write JPEGs of ImageNet's usual sizes, and return their ``path label`` list."""
    rng, rows = np.random.default_rng(0), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        photograph(rng, *_SIZES[number % len(_SIZES)]).save(folder / f"{number:05d}.jpg", quality=92)
        rows.append(f"{number:05d}.jpg {number % 10}\n")
    (folder / "list.txt").write_text("".join(rows))
    return folder / "list.txt"
