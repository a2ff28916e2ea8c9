"""Searching many columns with few codes, such as genotypes.

The screen has a lane for each column here, and only those that could win are scanned.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import inf
from numpy.typing import NDArray

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cpu.histogram.counting import segments_of
from gpuami.devices.cpu.histogram.tables import FEW_CODES, Codes, Counts, count_rows, count_weights
from gpuami.devices.cpu.jit.compiler import compact, inline, kernel, routine
from gpuami.devices.cpu.jit.intrinsics import bare
from gpuami.devices.cpu.jit.references import by_reference
from gpuami.devices.cpu.jit.simd import LANES, blend, fill, load, store, to_floats
from gpuami.devices.cpu.splitting.dense import SplitOutput, floor_of, scan_lane, write_pair
from gpuami.devices.cpu.splitting.screen import LOWEST, bound_lanes, can_screen, rough_x_log_x
from gpuami.devices.cpu.workspace import LANE_STEP, MOST_CLASSES, MOST_LANES, Search
from gpuami.devices.level import Level
from gpuami.rules.common import MISSING, MULTIWAY, STOP, THRESHOLD, Array, Histograms, Split
from gpuami.rules.criteria import Gain, Parent, parent_of, purity, score_split
from gpuami.rules.expectation import child_expected_mi
from gpuami.rules.lanes import int64

MANY_COLUMNS = 64
FEW_ROWS = 256  # of a node for which the expected MI of every size of child is worth listing
COMPARED_CELLS = 1 << 15  # of one pass, over all its columns


class Columns(NamedTuple):
    """A `DenseBlock`.
    Attributes:
        bound: float32. For each lane, no less than its column's best score.
    """

    codes: Codes
    columns: Array
    missing: int
    bound: Array


@inline
def with_lanes(histograms: Histograms, lanes: int) -> Histograms:
    return Histograms(
        histograms.node,
        histograms.first,
        histograms.value,
        histograms.label,
        histograms.count,
        histograms.column,
        histograms.penalty,
        lanes,
        histograms.split_type,
    )


@routine
def compare_columns(search: Search, block: Columns, node: int, start: int, histograms: Histograms) -> None:
    """Fills one group, with a lane for each column from `start`."""
    (first_class, n_classes), codes, lanes = segments_of(search, node), block.codes, histograms.lanes
    for label in range(n_classes):
        for code in range(codes.width):
            cell = code * n_classes + label
            histograms.value[cell], histograms.label[cell] = MISSING if code == block.missing else code, label
        segment = first_class + label
        into = Counts(histograms.count, label * lanes, n_classes * lanes, start, lanes)
        entries = search.first_entry[segment], search.first_entry[segment + 1]
        if search.objective.is_weighted:
            count_weights(codes, entries, search.weights.count, search.nodes.totals[segment], into)
        else:
            count_rows(codes, entries, into)
    histograms.node[0], histograms.first[1] = node, codes.width * n_classes


@inline
def penalise_columns(search: Search, parent: Parent, width: int, histograms: Histograms) -> None:
    """Fills `screen.penalty`, as `search_penalty` would."""
    n_classes, scale = segments_of(search, parent.node)[1], parent.scale * search.objective.is_penalised
    for lane in range(0, histograms.lanes, LANES):
        n_values = fill(0)
        for code in range(width):
            any_count = fill(0)
            for cell in range(code * n_classes, (code + 1) * n_classes):
                any_count |= load(histograms.count, cell * histograms.lanes + lane)
            n_values = blend(any_count > 0, n_values + 1, n_values)
        offered = to_floats(blend(n_values > 2, n_values - int64(histograms.split_type == THRESHOLD), 1))
        store(search.space.screen.penalty, lane, rough_x_log_x(offered) / offered * scale)
        store(search.space.screen.code, lane, 0)


@routine
def score_whole_tables(search: Search, width: int, histograms: Histograms, output: SplitOutput) -> None:
    """`scan_multiway` for each column of a small, unweighted node, with no branch on its counts."""
    objective, node, lanes = search.objective, histograms.node[0], histograms.lanes
    parent, n_classes = parent_of(objective, search.nodes, node), segments_of(search, node)[1]
    expected_by_rows = search.space.sort.keys
    for rows in range(parent.size + 1):
        expected_by_rows[rows] = child_expected_mi(objective, search.nodes, node, rows) if rows else 0
    for lane in range(lanes):
        gain, split_info, expected, n_large = -parent.purity, objective.x_log_x[parent.size], 0, 0
        for code in range(width):
            rows, terms = 0, 0
            for cell in range(code * n_classes, (code + 1) * n_classes):
                count = histograms.count[cell * lanes + lane]
                rows, terms = rows + count, terms + objective.terms[count]
            gain, split_info = gain + purity(objective, terms, rows), split_info - objective.x_log_x[rows]
            expected = expected + expected_by_rows[rows]
            n_large = n_large + (rows >= objective.min_samples_leaf)
        if n_large > 1:
            score, adjusted = score_split(objective, parent, Gain(gain, split_info), 0, expected)
            write_pair(
                output, node, Split(score, histograms.column[lane], 0, 0, STOP, adjusted, 0, split_info)
            )


@compact
def bound_columns(search: Search, block: Columns, node: int, histograms: Histograms) -> None:
    """Raises `block.bound` by one cut of all the columns at a time."""
    screen, count, lanes, width = search.space.screen, histograms.count, histograms.lanes, block.codes.width
    parent, n_classes = parent_of(search.objective, search.nodes, node), segments_of(search, node)[1]
    is_threshold = histograms.split_type == THRESHOLD
    penalise_columns(search, parent, width, histograms)
    # The codes go left in order. Then the missing code, which is the last, goes first.
    for turn in range(2 if is_threshold and block.missing >= 0 else 1):
        for taken in range(width - is_threshold):
            for label in range(n_classes):
                cell = (taken - turn) % width * n_classes + label
                for lane in range(0, lanes, LANES):
                    at, left = label * LANE_STEP + lane, load(count, cell * lanes + lane)
                    store(screen.left, at, left + load(screen.left, at) if is_threshold and taken else left)
            bound_lanes(search, parent, lanes)
            for lane in range(0, lanes, LANES):
                old, new = load(block.bound, lane), load(screen.bound, lane)
                store(block.bound, lane, blend(new > old, new, old))


@routine
def scan_columns(
    search: Search, block: Columns, histograms: Histograms, output: SplitOutput, job: int
) -> None:
    node, objective = histograms.node[0], search.objective
    is_small = not objective.is_weighted and search.nodes.size[node] <= FEW_ROWS
    if is_small and histograms.split_type == MULTIWAY and output.n_columns:
        score_whole_tables(search, block.codes.width, histograms, output)
        return
    screens = can_screen(objective) and histograms.split_type != MULTIWAY and not output.n_columns
    screens = screens and segments_of(search, node)[1] <= MOST_CLASSES
    for lane in range(0, histograms.lanes, LANES):
        store(block.bound, lane, -inf if screens else inf)
    if screens:
        bound_columns(search, block, node, histograms)
    for lane in range(histograms.lanes):
        if block.bound[lane] >= max(floor_of(output, job), LOWEST):
            scan_lane(objective, search.nodes, histograms, (int64(0), lane), output, job)


@kernel
def compare_jobs(
    given: Search, source: Columns, histograms: Histograms, into: SplitOutput, jobs: Array
) -> None:
    """Each job is (its number, node, first position, end)."""
    search, block, output = by_reference(given), by_reference(source), by_reference(into)
    for job in range(len(jobs)):
        node, stop = jobs[job, 1], jobs[job, 3]
        most = min(
            MOST_LANES, COMPARED_CELLS // (block.codes.width * segments_of(search, node)[1]) // 64 * 64
        )
        for start in range(jobs[job, 2], stop, most):
            group = with_lanes(bare(histograms), min(stop - start, most))
            for j in range(group.lanes):
                group.column[j] = block.columns[start + j]
            compare_columns(search, block, node, start, group)
            scan_columns(search, block, group, output, jobs[job, 0])


def suits(block: DenseBlock, level: Level) -> NDArray[np.bool_]:
    """The nodes whose histograms are best built this way."""
    is_fit = (
        block.width <= FEW_CODES and block.codes.shape[1] >= MANY_COLUMNS and not level.objective.weight_shift
    )
    return is_fit & (block.width * level.n_classes <= np.minimum(2 * level.sizes + 16, COMPARED_CELLS // 64))


def search(
    given: Search, block: DenseBlock, codes: Array, jobs: Array, output_with: Callable[[Array], SplitOutput]
) -> None:
    """`codes` are the block's, flat."""
    n_columns = block.codes.shape[1]
    matches, bound = np.empty(FEW_CODES * MOST_LANES, np.uint8), np.empty(MOST_LANES, np.float32)
    counted = Codes(codes, n_columns, block.width, given.rows, matches)
    source = Columns(counted, block.columns, block.missing, bound)
    value, label, column = np.empty((3, MOST_LANES), np.int32)
    count, moved = np.empty((2, COMPARED_CELLS + LANES), np.int32)
    node, first, penalty = np.zeros(1, np.int64), np.zeros(2, np.int64), np.full(1, -1)
    histograms = Histograms(node, first, value, label, count, column, penalty, 1, block.split_type)
    compare_jobs(given, source, histograms, output_with(moved), jobs)
