"""Counting many columns' whole tables. With few codes, rows are compared with each, which vectorises."""

from typing import Any, NamedTuple

import numpy as np
from numpy import int32, uint8
from numpy.typing import NDArray

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cpu.jit.compiler import inline, kernel
from gpuami.devices.cpu.jit.intrinsics import bare, prefetch
from gpuami.devices.cpu.jit.references import by_reference
from gpuami.devices.cpu.workspace import MOST_LANES
from gpuami.devices.idioms import offsets, read_only
from gpuami.devices.level import Level
from gpuami.rules.common import Array, Objective
from gpuami.rules.expectation import class_expected_mi

FEW_CODES = 8
ADDED_COLUMNS = 128  # of one pass, where codes are too many to compare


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
        a_weight = int32(weights[block.rows[i]])
        b_weight = int32(weights[block.rows[i + 1]] if i < last else 0)
        for code in range(1, block.width):
            for j in range(lanes):
                in_a, in_b = uint8(codes[a + j]) == uint8(code), uint8(codes[b + j]) == uint8(code)
                count[first + code * step + j] += a_weight * in_a + b_weight * in_b
    take_from_first_code(block, into)


class SegmentCells(NamedTuple):
    """A segment's counts for code c begin at `first[segment] + c * step[segment]` of `count`."""

    count: Array
    first: Array
    step: Array


@kernel
def count_segments(given: Codes, first_entry: Array, out: SegmentCells, start: int, n_lanes: int) -> None:
    block, cells, is_few = bare(given), bare(out), given.width <= FEW_CODES
    most = MOST_LANES if is_few else ADDED_COLUMNS
    for lane in range(0, n_lanes, most):
        lanes = min(n_lanes - lane, most)
        for segment in range(len(out.first)):
            first, step = cells.first[segment] + lane, cells.step[segment]
            entries = first_entry[segment], first_entry[segment + 1]
            if is_few:
                count_rows(block, entries, Counts(cells.count, first, step, start + lane, lanes))
                continue
            for i in range(entries[0], entries[1]):
                line = block.rows[i] * block.row_step + start + lane
                for j in range(lanes):
                    cells.count[first + block.codes[line + j] * step + j] += 1


def count_tables(block: DenseBlock, level: Level, rows: Array, positions: slice) -> Array:
    """`Device.count_tables`."""
    lanes, first_cell = positions.stop - positions.start, offsets(block.width * level.n_classes)
    out = SegmentCells(
        np.zeros(first_cell[-1] * lanes, np.int32),
        (first_cell[level.segment_node] + level.segment_label) * lanes,
        level.n_classes[level.segment_node] * lanes,
    )
    codes = read_only(block.codes.reshape(-1))
    matches = np.empty(FEW_CODES * min(lanes, MOST_LANES), np.uint8)
    given = Codes(codes, block.codes.shape[1], block.width, rows, matches)
    count_segments(given, level.first_entry, out, positions.start, lanes)
    return out.count


@kernel
def fill_expected_mi(given: Objective, child: Array, totals: Array, out: Array) -> None:
    objective = by_reference(given)
    for i in range(len(out)):
        size = 0
        for label in range(len(totals)):
            size += totals[label, i]
        for label in range(len(totals)):
            if totals[label, i] > 0 and 0 < child[i] < size:
                out[i] += class_expected_mi(objective, size, child[i], totals[label, i], 1)


def expected_mi(objective: Objective, child: NDArray[Any], totals: NDArray[Any]) -> NDArray[np.int64]:
    """`Host.expected_mi`."""
    out = np.zeros(len(child), np.int64)
    fill_expected_mi(
        objective, np.ascontiguousarray(child, np.int64), np.ascontiguousarray(totals, np.int64), out
    )
    return out
