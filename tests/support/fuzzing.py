"""What the decoders' fuzzers share. A case is a function of a seeded generator, and returns what became of it.

A long run, for instance::

    NUMBA_BOUNDSCHECK=1 PYTHONPATH=tests/decoding python tests/support/fuzzing.py test_png 1000000
"""

import contextlib
import importlib
import math
import random
import sys
from collections import Counter

import numpy as np

GUARD, GUARD_BYTES = 0xA5, 256


def run(case, count, first=0):
    """How often each outcome came up."""
    outcomes = Counter()
    for seed in range(first, first + count):
        try:
            outcomes[case(random.Random(seed))] += 1
        except Exception as error:
            error.add_note(
                f"To repeat it: PYTHONPATH=tests/decoding python tests/support/fuzzing.py {case.__module__} 1 {seed}"
            )
            raise
    return outcomes


@contextlib.contextmanager
def guarded(*shape):
    """An array of GUARD bytes, with more on both sides that must stay as they are."""
    memory = np.full(math.prod(shape) + 2 * GUARD_BYTES, GUARD, np.uint8)
    yield memory[GUARD_BYTES:-GUARD_BYTES].reshape(shape)
    assert memory[:GUARD_BYTES].tobytes() == memory[-GUARD_BYTES:].tobytes() == bytes([GUARD]) * GUARD_BYTES


def window(rng, height, width):
    """(top, left, height, width), often at an edge."""

    def span(size):
        start = rng.choice([0, rng.randrange(size)])
        return start, rng.choice([size - start, rng.randint(1, size - start)])

    (top, rows), (left, columns) = span(height), span(width)
    return top, left, rows, columns


def mutated(rng, content):
    """With up to three flipped bits, extreme bytes, or runs that are cut out, put in, repeated or zeroed."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        at = rng.randrange(len(content) + 1)
        one, several = slice(at, at + 1), slice(at, at + rng.choice([1, 2, 4, 9, 40, len(content)]))
        match rng.randrange(10):
            case 0 | 1 | 2:
                content[one] = [byte ^ 1 << rng.randrange(8) for byte in content[one]]
            case 3 | 4:
                content[one] = [rng.choice([0, 1, 2, 3, 4, 5, 127, 128, 254, 255])]
            case 5:
                content[several] = rng.randbytes(len(content[several]))
            case 6:
                content[several] = bytes(len(content[several]))
            case 7:
                del content[several]
            case 8:
                content[at:at] = rng.randbytes(rng.randint(1, 8))
            case 9:
                content[at:at] = content[several]
    return bytes(content)


if __name__ == "__main__":
    print(dict(run(importlib.import_module(sys.argv[1]).fuzz_case, *map(int, sys.argv[2:]))))
