"""Huffman codes (annex C) as tables that the stream's next BITS bits index.

An entry stands for one step, which takes one or more symbols of a block together with their values:

    bytes 0-3   LEADING coefficients, as int8: those of all symbols but the last, and zeros
    byte  4     minus the number of bits consumed
    byte  5     how far the last symbol's coefficient lies beyond the position before the step
    bytes 6-7   what to add to the consumed bits, read as a number, to get that coefficient

The addend takes away the codes and applies EXTEND (F.2.2.1), for which the index has to include the value's
first bit. An entry that consumes nothing is a link: bytes 0-3 say where a second table starts, which the next
MORE_BITS index. Bits that are no code link to table 0, whose entries are all zero.

Bounds: the header has checked that the counts and at most 256 symbols lie in the file. A code is entered only if
it fits its length, so its entries lie within its table. The layout has room for a second table for every code.
"""

from typing import Any

from numba import int64, uint64

from .layout import BITS, LEADING, LONGEST_STEP, MORE_BITS, part

_END_OF_BLOCK = 64  # Far enough to reach a block's end from anywhere in it.
_SIZE = 1 << BITS


@part
def fill(array: Any, start: int, count: int, value: int) -> None:
    for index in range(start, start + count):
        array[uint64(index)] = value  # Unsigned, or Numba tests for a negative index and LLVM can't use vectors.


@part
def enter_codes(data: Any, at: int, is_ac: int, tables: Any, table: int, free: int) -> int:
    """Fill ``table`` with one symbol an entry. Return the next free second table, or 0 for an illegal code."""
    fill(tables, table, _SIZE, int64(0))
    code, symbol_at = 0, at + 16
    for length in range(1, 17):
        for _ in range(data[at + length - 1]):
            run, size = data[symbol_at] >> 4, data[symbol_at] & 15
            if code + 1 >= 1 << length or (run and not is_ac):  # No code is all ones (C.2).
                return 0
            advance = _END_OF_BLOCK if is_ac and size == 0 and run < 15 else run + 1  # F.2.2.2
            signed = 1 if size else 0
            for positive in range(signed + 1 if length + size <= LONGEST_STEP else 0):
                addend = (0 if positive else 1 - (1 << size)) - (code << size)
                first, span = (code << signed | positive) << 17 - length - signed, 1 << 17 - length - signed
                index = table + (first >> MORE_BITS)
                if span >> MORE_BITS:
                    span >>= MORE_BITS
                else:
                    if tables[index] == 0:
                        fill(tables, free, 1 << MORE_BITS, int64(0))
                        tables[index] = free
                        free += 1 << MORE_BITS
                    index = tables[index] + (first & (1 << MORE_BITS) - 1)
                fill(tables, index, span, (-length - size & 255) << 32 | advance << 40 | addend << 48)
            code, symbol_at = code + 1, symbol_at + 1
        code <<= 1
    return free


@part
def join_symbols(tables: Any, first: int, following: int, joined: int) -> None:
    """Write ``first``'s entries to ``joined``, each with as many of ``following``'s as its index decides."""
    for index in range(_SIZE):
        entry = tables[uint64(first + index)]
        while True:
            used, advance = -(entry >> 32) & 255, entry >> 40 & 255
            if used == 0 or used >= BITS or advance > LEADING:
                break
            rest, consumed = following + (index << used & _SIZE - 1), index >> BITS - used
            after, value = tables[uint64(rest)], consumed + (entry >> 48)
            more = -(after >> 32) & 255
            # The next symbol is known if it is the same whether zeros or ones follow the index.
            known = after == tables[uint64(rest + (1 << used) - 1)]
            if not known or more == 0 or used + more > LONGEST_STEP or not -128 <= value < 128:
                break
            leading = entry & 0xFFFFFFFF | (value & 255) << 8 * (advance - 1)
            addend = (after >> 48) - (consumed << more)
            entry = leading | (-used - more & 255) << 32 | advance + (after >> 40 & 255) << 40 | addend << 48
        tables[uint64(joined + index)] = entry
