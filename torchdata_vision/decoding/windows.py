"""Parts of several pictures, decoded into one arena."""

from collections.abc import Sequence

import numpy as np

from ..errors import UnreadableError
from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Integers
from .images import PictureFile

Failures = dict[int, UnreadableError]  # By place. What the arena holds for these is arbitrary.


def decode_windows(files: Sequence[PictureFile], windows: Integers, shrinks: Sequence[int]) -> tuple[Arena, Failures]:
    """Windows are of the upright pictures, after shrinking. The arena is valid until this thread decodes again."""
    frames, nbytes = arena.lay_out(windows, np.array([file.depth for file in files]))
    decoded, failures = Arena(arena.scratch("decoded", nbytes), frames), Failures()
    for place, (file, (top, left, height, width)) in enumerate(zip(files, windows.tolist())):
        try:
            if file.write_window(top, left, decoded.picture(place)):
                continue
            pixels = file.decode(shrinks[place])[top : top + height, left : left + width]
        except UnreadableError as error:
            failures[place] = error
            continue
        frames[place, arena.CHANNELS] = pixels.shape[2]
        decoded.picture(place)[...] = pixels
    return decoded, failures
