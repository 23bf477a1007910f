"""The call from Python, which checks and sizes all that the kernel takes on trust."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...kernels.arena import scratch
from . import lanes
from .headers import Header
from .layout import GIVEN, GROUP, JOB, LANES, OVERRUN, WORKSPACE

_GIVEN_FIELDS = np.dtype(GIVEN).itemsize // 8
_SHORTEST_SPLIT = 12 << 10  # Bytes of a scan. In a shorter one, falling into step costs the lanes what they would gain.
_LARGEST_STORE = 64 << 20


class Request(NamedTuple):
    """A window of a file as it is stored, wanted as 1 or 3 interleaved ``channels`` from byte ``to`` onwards.

    The picture is first shrunk by 1, 2, 4 or 8, rounding up, as by Pillow's ``draft``.
    """

    header: Header
    top: int
    left: int
    height: int
    width: int
    channels: int
    to: int
    shrink: int = 1


class _Scratch(threading.local):
    workspace: NDArray[Any] | None = None


_scratch = _Scratch()


def _aligned(memory: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """All but 64 bytes of ``memory``, from the start of a cache line."""
    return memory[-memory.ctypes.data % 64 :][: len(memory) - 64]


def _describe(request: Request, room: int) -> tuple[int, ...]:
    header, top, left, height, width, channels, to, shrink = request
    if not header.can_shrink(shrink):
        raise ValueError(f"This file can't be shrunk by {shrink}.")
    rows, columns = -(-header.height // shrink), -(-header.width // shrink)
    if not (0 <= top < top + height <= rows and 0 <= left < left + width <= columns):
        raise ValueError(f"The window {request[1:5]} doesn't lie in a picture of {rows}×{columns}.")
    if channels not in (1, 3) or not 0 <= to <= room - height * width * channels:
        raise ValueError(f"{height}×{width}×{channels} bytes from {to} onwards don't fit in {room}.")
    address = np.frombuffer(header.data, np.uint8).ctypes.data
    return address, len(header.data), *header[2:-2], *header.steps, *header.codes, *request[1:]


def _store_for(requests: Sequence[Request]) -> NDArray[np.int16]:
    """Room for the coefficients of a lone file that is worth splitting. Each piece may have twice its share."""
    (header, top, _, height, *_, shrink), *others = requests
    units = -(-header.height // (8 * header.down)) * -(-header.width // (8 * header.across))
    nbytes = LANES * (2 * units // LANES + GROUP) * (header.across * header.down + header.components - 1) * 128
    is_long = (len(header.data) - header.scan) * (top + height) * shrink >= _SHORTEST_SPLIT * header.height
    is_split = is_long and not others and not header.interval and nbytes <= _LARGEST_STORE
    return scratch("coefficients", nbytes if is_split else 0).view(np.int16)


def is_ready() -> bool:
    """False while another process compiles the decoder. `decode_windows` would wait for it."""
    return lanes.decode.is_ready()


def decode_windows(requests: Sequence[Request], out: NDArray[np.uint8]) -> list[bool]:
    """Write each window to the flat array ``out``, without the GIL, and say for each whether it was accepted.

    A declined window's bytes are undefined. Nothing outside the windows is touched.
    """
    if not requests:
        return []
    fields = np.zeros((len(requests), JOB.itemsize // 8), np.int64)
    fields[:, :_GIVEN_FIELDS] = [_describe(request, len(out)) for request in requests]
    # Longest first, so that the lanes run dry together.
    order = np.argsort([-len(r.header.data) * (r.top + r.height) * r.shrink // r.header.height for r in requests])
    jobs = fields[order].view(JOB).ravel()
    if _scratch.workspace is None:
        _scratch.workspace = _aligned(np.zeros(WORKSPACE.itemsize + 64, np.uint8)).view(WORKSPACE)
    streams = np.empty(LANES * (max(len(r.header.data) for r in requests) + OVERRUN), np.uint8)
    stride = (max(r.width for r in requests) + lanes.PLANE_PADDING) & -64
    planes = _aligned(np.empty(LANES * lanes.PLANE_ROWS * stride + 64, np.uint8))
    lanes.decode(jobs, _scratch.workspace, streams, planes, _store_for(requests), out)
    accepted = np.empty(len(requests), bool)
    accepted[order] = jobs["accepted"]
    return list(accepted.tolist())
