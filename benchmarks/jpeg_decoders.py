"""CPU time of our JPEG decoder, beside libjpeg-turbo's decoding of the whole picture and of the crop alone."""

import argparse
import ctypes
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import PIL.Image
import simplejpeg
import torch
from torchvision.transforms import RandomResizedCrop

from torchdata_vision import ListFileImages
from torchdata_vision.decoding import jpeg

from .data import Data, add_data_argument

Window = tuple[int, int, int, int]
Batch = list[jpeg.Request]
_ROUNDS, _BATCH = 5, 32


class _Region(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "xywh"]


class Turbo:
    """The TurboJPEG 3 interface, whose crops must start at a whole unit on the left."""

    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._library.tj3Init.restype = ctypes.c_void_p
        self._handle = ctypes.c_void_p(self._library.tj3Init(1))

    def decode(self, batch: Batch, out: np.ndarray) -> None:
        library, handle, pixels = self._library, self._handle, ctypes.c_void_p(out.ctypes.data)
        for header, top, left, height, width, *_ in batch:
            file, spare = (header.data, ctypes.c_size_t(len(header.data))), left % (8 * header.across)
            if (
                library.tj3DecompressHeader(handle, *file)
                or library.tj3SetCroppingRegion(handle, _Region(left - spare, top, width + spare, height))
                or library.tj3Decompress8(handle, *file, pixels, 0, 0)
            ):
                raise RuntimeError("libjpeg-turbo refused a file.")


def whole(height: int, width: int) -> Window:
    return 0, 0, height, width


def random_crop(height: int, width: int) -> Window:
    return RandomResizedCrop.get_params(torch.empty(0, height, width), (0.08, 1), (3 / 4, 4 / 3))


def centre_crop(height: int, width: int) -> Window:
    side = min(height, width) * 224 // 256
    return (height - side) // 2, (width - side) // 2, side, side


def batches(files: list[bytes], choose: Callable[[int, int], Window], size: int) -> list[Batch]:
    torch.manual_seed(0)
    made: list[Batch] = []
    for number, header in enumerate(filter(None, map(jpeg.read_header, files))):
        if number % size == 0:
            made.append([])
            to = 0
        made[-1].append(request := jpeg.Request(header, *choose(header.height, header.width), 3, to))
        to += request.height * request.width * 3
    return made


def ours(batch: Batch, out: np.ndarray) -> list[bool]:
    """With reading the headers, which the others do too."""
    return jpeg.decode_windows([jpeg.Request(jpeg.read_header(each.header.data), *each[1:]) for each in batch], out)


def library_whole(batch: Batch, out: np.ndarray) -> None:
    for request in batch:
        simplejpeg.decode_jpeg(request.header.data, buffer=out)


def identical(batch: Batch, out: np.ndarray) -> int:
    count = 0
    for accepted, (header, top, left, height, width, _, to, _) in zip(ours(batch, out), batch):
        expected = np.asarray(PIL.Image.open(io.BytesIO(header.data)).convert("RGB"))[top:, left:][:height, :width]
        count += accepted and np.array_equal(out[to : to + expected.size], expected.ravel())
    return count


def compare(title: str, files: list[bytes], work: list[Batch], turbo: Turbo | None) -> None:
    out = np.zeros(max(sum(3 * each.header.height * each.header.width for each in batch) for batch in work), np.uint8)
    same = sum(identical(batch, out) for batch in work)
    decoders = {"ours": ours, "simplejpeg, whole": library_whole} | (
        {"libjpeg-turbo, crop": turbo.decode} if turbo else {}
    )
    seconds = np.empty((_ROUNDS, len(work), len(decoders)))
    for cell in np.ndindex(seconds.shape):
        decode, start = list(decoders.values())[cell[2]], time.process_time()
        decode(work[cell[1]], out)
        seconds[cell] = time.process_time() - start
    each = seconds.min(0).sum(0) / sum(map(len, work)) * 1e3
    times = "; ".join(f"{name} {ms:.3f} ms ({ms / each[0]:.2f}×)" for name, ms in zip(decoders, each))
    print(f"{title}: {times}. We gave Pillow's bytes for {same} of {len(files)} files.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--turbojpeg", type=Path, help="libturbojpeg's shared library, version 3 or later")
    parser.add_argument("--files", type=int, default=1000, help="how many photographs to take")
    options = parser.parse_args()
    turbo = options.turbojpeg and Turbo(options.turbojpeg)
    with tempfile.TemporaryDirectory() as scratch:
        data = Data(options.data, Path(scratch))
        usual = [Path(path).read_bytes() for path in ListFileImages(data.imagenet).paths[: options.files]]
        large = [path.read_bytes() for path in data.large[:4]]
    for title, files, choose, size in (
        ("Random resized crop", usual, random_crop, _BATCH),
        ("Centre crop", usual, centre_crop, _BATCH),
        ("Whole", usual, whole, _BATCH),
        ("Whole, one at a time", usual, whole, 1),
        ("12 megapixels, random resized crop", large, random_crop, 4),
        ("12 megapixels, whole, one at a time", large, whole, 1),
    ):
        compare(title, files, batches(files, choose, size), turbo)


if __name__ == "__main__":
    main()
