"""The memory that the kernels share: a job for each window, and a workspace for each thread, divided into lanes."""

import functools

import numpy as np

from ...kernels import compiling

LANES = 4  # Files that advance together.
GROUP = 16  # Units decoded before they are transformed, and blocks transformed at once.
BITS = 10  # Bits that index a Huffman table.
MORE_BITS = 17 - BITS  # Bits that index a second table: the rest of a 16-bit code, and the sign that follows it.
LONGEST_STEP = 28  # Bits that one entry may consume, so that a 64-bit load holds two steps at any alignment.
LEADING = 4  # Coefficients that an entry can hold ready.
MARKS = 64  # Ends of runs that a lane remembers, when it decodes a piece of a lone file.
RUN = 32  # Pixels or bytes handled at once.

# Positions index `coefficients` and `selectors` alike. A lane has a spare block on each side of its units.
LANE_POSITIONS = 64 * (6 * GROUP + 2)
# Table 0 stays empty. Each lane has three for luma and three for chroma. Second tables follow them all:
# each holds a code that no other holds, and a lane has four sets of at most 256 codes.
DC, AC, LAST_AC, TABLES = range(4)
SECOND_TABLES = (1 + 2 * TABLES * LANES) << BITS
LANE_SECOND_TABLES = 4 * 256 << MORE_BITS
# Each step fills at least one position, so this is the most that a lane can read before it stops.
OVERRUN = LANE_POSITIONS * LONGEST_STEP // 8
MARGIN = 64  # Bytes before each row of samples.


def _integers(names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names.split()]


GIVEN = [
    *_integers("address length"),  # The file.
    *_integers("height width components across down interval scan"),  # Its header. `scan` moves on as it is read.
    ("steps", np.int64, 3),
    ("codes", np.int64, 4),
    *_integers("top left rows columns channels to"),  # The window, and where its pixels go.
    *_integers("shrink"),  # 1, 2, 4 or 8. The kernel applies it to `height` and `width`.
]
JOB = np.dtype(
    [
        *GIVEN,
        *_integers("lane blocks"),  # Blocks in a unit.
        *_integers("side chroma_side"),  # The samples that a block gives, each way.
        *_integers("half_width half_height"),  # 1 where chroma has half as many samples as luma.
        *_integers("units_across units"),  # The picture, in units.
        *_integers("first_row end_row first_column end_column"),  # The units that the window needs.
        *_integers("stream stream_end restart marker"),  # The interval: its bytes, its end as a unit, its marker.
        *_integers("unit count slot kept"),  # The units being decoded, their place in the group, and if they're needed.
        *_integers("planes stride ring"),  # Three planes of `ring` rows each, which are used in rotation.
        *_integers("stored_units"),  # For a lone file, how many of its first units `splitting` has decoded.
        *_integers("written accepted"),  # Rows of the window that are done, and whether all went well.
        ("means", np.int64, 3),
    ]
)
WORKSPACE = np.dtype(
    [
        ("tables", np.int64, SECOND_TABLES + LANES * LANE_SECOND_TABLES),
        ("coefficients", np.int16, LANES * LANE_POSITIONS),  # In zigzag order, block after block.
        ("selectors", np.uint16, LANES * LANE_POSITIONS),  # The table for whatever follows each position.
        ("steps", np.int16, LANES * 3 * 64),
        ("spare", np.uint8, 4 * RUN),
        ("bits", np.int64, LANES),  # The next bit of each lane's stream.
        ("positions", np.int64, LANES),  # The last position that each lane has filled.
        ("owners", np.int64, LANES),  # Each lane's job.
        ("order", np.int64, LANES),  # The busy lanes, then the idle ones.
        # The rest is for `splitting`. First, each lane's piece: its last bit, the units in the store, the bit behind
        # them, the position at which its run ends, and the first unit that is right, or -1 until it is joined.
        *((name, np.int64, LANES) for name in ("piece_ends", "stored", "end_bits", "run_ends", "joins")),
        ("piece_order", np.int64, LANES),
        ("marks", np.int64, LANES),  # How many ends of runs each lane has noted, as a bit and as a count of units.
        *((name, np.int64, LANES * MARKS) for name in ("mark_bits", "mark_units")),
    ]
)

# Nothing here allocates, so arrays need no counting of references.
part = functools.partial(compiling.part, _nrt=False)
