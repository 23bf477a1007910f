"""Windows of ordinary JPEG files, with the bytes that libjpeg-turbo gives Pillow.

Ordinary means sequential Huffman coding in one scan, 8 bits, and grey or YCbCr whose chroma is whole, halved
across or halved both ways. Anything else, and any anomaly, is declined and left to a library. Section numbers
are those of ITU-T T.81.

    headers.py    marker segments, in Python        lanes.py      the kernel: several files advance together
    stream.py     the scan without its stuffing     tables.py     Huffman codes to look-up tables
    entropy.py    bits to coefficients              transform.py  coefficients to samples
    colour.py     samples to pixels                 layout.py     the memory that they share
    windows.py    the call from Python              splitting.py  a lone file in all the lanes

The kernels check no index as they run. Each module says why its accesses are in bounds, whatever the bytes.
"""

from .headers import Header, read_header
from .windows import Request, decode_windows, is_ready

__all__ = ["Header", "Request", "decode_windows", "is_ready", "read_header"]
