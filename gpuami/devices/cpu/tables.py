"""Whole tables for the statistics that the host works out: their counts, and their expected MI."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cpu.comparing import FEW_CODES, Codes, Counts, count_rows
from gpuami.devices.cpu.compiler import kernel
from gpuami.devices.cpu.intrinsics import bare
from gpuami.devices.cpu.references import by_reference
from gpuami.devices.cpu.workspace import MOST_LANES
from gpuami.devices.idioms import offsets, read_only
from gpuami.devices.level import Level
from gpuami.rules.common import Array, Objective
from gpuami.rules.expectation import class_expected_mi

ADDED_COLUMNS = 128  # of one pass, where codes are too many to compare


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
    """`Device.expected_mi`."""
    out = np.zeros(len(child), np.int64)
    fill_expected_mi(
        objective, np.ascontiguousarray(child, np.int64), np.ascontiguousarray(totals, np.int64), out
    )
    return out
