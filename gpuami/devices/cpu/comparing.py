"""Counting many columns with few codes. Whole rows are compared with each code, which vectorises."""

from typing import NamedTuple

from numpy import int32, uint8

from gpuami.devices.cpu.compiler import inline
from gpuami.devices.cpu.intrinsics import prefetch
from gpuami.rules.common import Array

FEW_CODES = 8


class Codes(NamedTuple):
    """A `DenseBlock`'s codes, flat, and a level's rows. `matches` is uint8, for each code of each lane."""

    codes: Array
    row_step: int
    width: int
    rows: Array
    matches: Array


class Counts(NamedTuple):
    """Code c of column `start + j` is counted at `first + c * step + j` of `count`, for j below `lanes`."""

    count: Array
    first: int
    step: int
    start: int
    lanes: int


@inline
def line_of(block: Codes, entry: int, last: int, into: Counts) -> int:
    """Where an entry's codes begin. Those of a later entry start loading."""
    ahead = block.rows[min(entry + 2, last)] * block.row_step + into.start
    for j in range(0, into.lanes, 64):
        prefetch(block.codes, ahead + j)
    return block.rows[entry] * block.row_step + into.start


@inline
def clear(block: Codes, into: Counts, total: int) -> None:
    """Gives the whole total to code 0, until `take_from_first_code`."""
    for code in range(block.width):
        for j in range(into.lanes):
            into.count[into.first + code * into.step + j] = 0 if code else total


@inline
def take_from_first_code(block: Codes, into: Counts) -> None:
    for code in range(1, block.width):
        for j in range(into.lanes):
            into.count[into.first + j] -= into.count[into.first + code * into.step + j]


@inline
def count_rows(block: Codes, entries: tuple[int, int], into: Counts) -> None:
    """Of a range of `block.rows`."""
    (count, first, step, _, lanes), codes, matches = into, block.codes, block.matches
    clear(block, into, entries[1] - entries[0])
    for top in range(entries[0], entries[1], 255):  # as many as a byte can count
        for j in range(block.width * lanes):
            matches[j] = 0
        for i in range(top, min(top + 255, entries[1])):
            line = line_of(block, i, entries[1] - 1, into)
            for code in range(1, block.width):
                for j in range(lanes):
                    matches[code * lanes + j] += uint8(uint8(codes[line + j]) == uint8(code))
        for code in range(1, block.width):
            for j in range(lanes):
                count[first + code * step + j] += matches[code * lanes + j]
    take_from_first_code(block, into)


@inline
def count_weights(block: Codes, entries: tuple[int, int], weights: Array, total: int, into: Counts) -> None:
    """Of a range of `block.rows` that weighs `total`. Two rows at a time halve the writes."""
    (count, first, step, _, lanes), codes, last = into, block.codes, entries[1] - 1
    clear(block, into, total)
    for i in range(entries[0], entries[1], 2):
        a, b = line_of(block, i, last, into), line_of(block, min(i + 1, last), last, into)
        a_weight, b_weight = (
            int32(weights[block.rows[i]]),
            int32(weights[block.rows[i + 1]] if i < last else 0),
        )
        for code in range(1, block.width):
            for j in range(lanes):
                in_a, in_b = uint8(codes[a + j]) == uint8(code), uint8(codes[b + j]) == uint8(code)
                count[first + code * step + j] += a_weight * in_a + b_weight * in_b
    take_from_first_code(block, into)
