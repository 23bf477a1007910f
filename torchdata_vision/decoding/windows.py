"""Parts of several pictures, decoded into one arena."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..errors import UnreadableError
from ..kernels import arena
from ..kernels.arena import Arena
from ..kernels.parameters import Integers
from . import jpeg
from .images import PictureFile
from .orientation import apply_orientation, stored_window

Failures = dict[int, UnreadableError]  # By position among the files. What the arena holds for these is arbitrary.


def decode_windows(files: Sequence[PictureFile], windows: Integers, shrinks: Sequence[int]) -> tuple[Arena, Failures]:
    """Decode one (top, left, height, width) window of each file, and return them with the errors of those that fail.

    Windows count pixels of the upright picture, after it is shrunk by its factor in ``shrinks``. The arena is valid
    until this thread decodes again.
    """
    frames, nbytes = arena.lay_out(windows, np.array([file.depth for file in files]))
    decoded, failures = Arena(arena.scratch("decoded", nbytes), frames), Failures()
    done = _decode_jpegs(files, shrinks, decoded)
    for place, (file, (top, left, height, width)) in enumerate(zip(files, windows.tolist())):
        if place in done:
            continue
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


def _decode_jpegs(files: Sequence[PictureFile], shrinks: Sequence[int], decoded: Arena) -> set[int]:
    """Give our own decoder all the files that it may take, in one call. Returns the places that it filled."""
    requests = {}
    for place, (file, shrink, frame) in enumerate(zip(files, shrinks, decoded.frames.tolist())):
        if (header := file.ordinary_jpeg) and header.can_shrink(shrink) and all(frame[arena.SIZE]):
            window = stored_window(frame[arena.WINDOW], [-(-side // shrink) for side in file.size], file.orientation)
            requests[place] = jpeg.Request(header, *window, file.depth, frame[arena.OFFSET], shrink)
    if not (requests and jpeg.is_ready()):
        return set()
    done = set(itertools.compress(requests, jpeg.decode_windows([*requests.values()], decoded.pixels)))
    for place in done:
        if files[place].orientation > 1:
            picture, request = decoded.picture(place), requests[place]
            stored = picture.reshape(request.height, request.width, -1)
            picture[...] = apply_orientation(stored, files[place].orientation)
    return done
