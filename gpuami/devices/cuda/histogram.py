"""Each pair's class counts by value, with no wait for the device. A *pair* is a node and a column.

Each segment is cut into tasks of a few rows, so a large node is spread over many blocks, which add their
counts to the tables with atomics. A weighted row adds its `Weights.count`.

A node with rows enough to fill its table is counted into it. Any other pair is sorted, so that it costs no
more than its rows.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy import uint32, uint64

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cuda.binning import Dense, dense, read
from gpuami.devices.cuda.frontier import (
    N_PAIR_FIELDS,
    Extents,
    LevelRows,
    Need,
    before,
    count_of,
    count_tasks,
    entries_of,
    label_of,
    span,
    task_rows,
)
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import HIGHEST_KEY, onward, sort_key, unsigned
from gpuami.devices.cuda.teams import (
    THREADS,
    Sorting,
    item,
    member,
    over_items,
    over_teams,
    over_tiles,
    owner,
    part_from,
    quotient,
    share_of,
    sorting_space,
    team_of,
    team_sort,
    team_sum,
    tile_place,
)
from gpuami.devices.level import Level
from gpuami.devices.memory import pieces
from gpuami.rules.common import MISSING, Array, Histograms, Objective
from gpuami.rules.draws import ColumnDraws, column_order, drawn_column
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least

SHARED_ROWS, DIRECT_ROWS = 2048, 8  # of a task
BANKS = 32  # of shared memory, and so the columns of a block's histogram


def count_type(objective: Objective) -> Any:
    return np.int64 if objective.weight_shift else np.int32


class CodeSource(NamedTuple):
    """A level's rows, the columns that a batch's lanes stand for, and their codes.

    Attributes:
        matrix: A block's codes, or if `is_raw` the table itself.
        columns: int32. Each lane's. If nodes draw: each of the table's columns' position in the block, or -1.
        keys: Each node's, if nodes draw their columns; else empty. A lane is then one draw.
        missing: The block's.
    """

    entries: LevelRows
    matrix: Dense
    columns: Array
    draws: ColumnDraws
    keys: Array
    missing: int
    first_lane: int
    is_raw: bool


def source_of(entries: LevelRows, block: DenseBlock, columns: Array, is_raw: bool = False) -> CodeSource:
    """For nodes that all have these columns."""
    no_draws = ColumnDraws(columns, entries.node, 0, 0, 0, 0), cupy.empty(0, uint64)
    return CodeSource(entries, dense(block.codes), columns, *no_draws, block.missing, 0, is_raw)


def column_at(source: CodeSource, node: int, lane: int) -> tuple[int, int]:
    """A pair's column, and its position in the codes or -1."""
    if len(source.keys) > 0:
        order = column_order(source.draws, source.keys[node])
        column = int64(drawn_column(source.draws, order, source.first_lane + lane))
        return column, int64(source.columns[column])
    column = int64(source.columns[source.first_lane + lane])
    return column, column if source.is_raw else source.first_lane + lane


@Kernel
def count_rows(source: CodeSource, first_cell: Array, n_staged: int, tables: Array) -> None:
    """A thread counts one column of a task. If `n_staged` codes fit shared memory, a block shares the task.

    `first_cell` has the running sums of the nodes' cells, and `tables` has shape (cells, lanes).
    """
    staged, entries, lanes = jit.shared_memory(np.int32, None), source.entries, int64(tables.shape[1])
    task, lane = tile_place(lanes)
    step = jit.blockDim.y if n_staged > 0 else uint32(1)
    segment, start, stop = task_rows(
        entries, task // int64(step), SHARED_ROWS if n_staged > 0 else DIRECT_ROWS
    )
    node = entries.node[segment]
    if start >= stop or span(first_cell, node) == 0:
        return
    position = column_at(source, node, lane)[1] if lane < lanes else -1
    first = (before(first_cell, node) + segment - entries.first_class[node]) * lanes + lane
    counts, stride = unsigned(onward(tables, first)), span(entries.first_class, node) * lanes
    codes, width = onward(source.matrix.cells, position), uint32(source.matrix.cells.shape[1])
    if n_staged == 0:
        for entry in range(start, stop if position >= 0 else 0):
            code = int64(codes[entries.rows[entry] * int64(width)])
            jit.atomic_add(counts, code * stride, uint64(count_of(entries, entry)))
        return
    bank, own, across = onward(staged, jit.threadIdx.x), jit.threadIdx.y, jit.blockDim.x
    for code in range(int64(own), n_staged, step):
        bank[code * across] = 0
    jit.syncthreads()
    for at in jit.range(uint32(start) + own, uint32(stop if position >= 0 else 0), step):  # may be unrolled
        cell = codes[uint64(uint32(entries.rows[at])) * width] * across
        jit.atomic_add(bank, cell, count_of(entries, at))
    jit.syncthreads()
    for code in range(int64(own), n_staged, step):
        if bank[code * across] > 0:
            jit.atomic_add(counts, code * stride, uint64(bank[code * across]))


def count_into(tables: Array, source: CodeSource, width: int, first_cell: Array) -> None:
    """Wide codes or counts are not staged, nor are segments too small to repay clearing a histogram."""
    entries, lanes = source.entries, tables.shape[1]
    is_narrow = source.matrix.cells.dtype == np.uint8 and tables.dtype == np.int32
    if is_narrow and 4 * len(entries.rows) >= width * len(entries.node):
        n_blocks = count_tasks(entries, SHARED_ROWS) * -(-lanes // (across := min(lanes, BANKS)))
        given = source, first_cell, width, tables
        count_rows.launch(n_blocks, (across, THREADS // across), *given, shared_bytes=4 * across * width)
    else:
        over_tiles(count_rows, (count_tasks(entries, DIRECT_ROWS), lanes), source, first_cell, 0, tables)


def count_tables(block: DenseBlock, level: Level, rows: Array, positions: slice) -> Array:
    """`Device.count_tables`."""
    first_cell, columns = level.device.send(block.width * level.first_class, block.columns.ravel())
    source = source_of(entries_of(level, rows), block, columns)._replace(first_lane=positions.start)
    shape = block.width * len(level.totals), positions.stop - positions.start
    count_into(tables := cupy.zeros(shape, count_type(level.objective)), source, block.width, first_cell)
    return tables.ravel()


LABEL_BITS = 32
MISSING_KEY = HIGHEST_KEY - 1  # of a raw value


class PairCells(NamedTuple):
    """Histograms whose group g ends at `stop[g]`, and the most cells that one of them is likely to have."""

    histograms: Histograms
    stop: Array
    longest: int


class Members(NamedTuple):
    """The running sums of the nodes that are tabled, or sorted, and of their cells; and a batch's lanes."""

    first_group: Array
    first_cell: Array
    lanes: int


def node_of(first: Array, position: int) -> int:
    return owner(first, first[0] + position)


@Kernel
def clear_tables(source: CodeSource, members: Members, out: PairCells) -> None:
    """Empties the counts, and says what each cell and each pair stands for."""
    i, tables, first_cell = item(), out.histograms, members.first_cell
    if i < len(tables.count):
        tables.count[i] = 0
    if i < len(tables.value):
        node = node_of(first_cell, i)
        own, n_classes = i - before(first_cell, node), span(source.entries.first_class, node)
        code = quotient(own, n_classes)
        tables.value[i], tables.label[i] = MISSING if code == source.missing else code, own - code * n_classes
    if i < len(tables.column):
        group = quotient(i, tables.lanes)
        node = node_of(members.first_group, group)
        tables.column[i] = column_at(source, node, i - group * tables.lanes)[0]
        if i == group * tables.lanes:
            tables.node[group], tables.penalty[group] = node, -1
            tables.first[group], out.stop[group] = before(first_cell, node), before(first_cell, node + 1)


@Kernel
def sort_cells(source: CodeSource, members: Members, space: Sorting, out: PairCells) -> None:
    """A team sorts a pair's rows by (code, label), and sums each run into a cell.

    Raw values give each row a cell, whose value is the place of the first row that equals it.
    """
    histograms, entries, lanes = out.histograms, source.entries, members.lanes
    pair, is_real = team_of(len(histograms.node))
    node, lane = node_of(members.first_group, pair // lanes), pair % lanes
    column, position = column_at(source, node, lane)
    origin = before(members.first_cell, node) * lanes + lane * span(members.first_cell, node)
    size = span(members.first_cell, node) if is_real and position >= 0 else 0
    own, counts = part_from(space, origin), onward(histograms.count, origin)
    start, stop = share_of(size)
    for i in range(start, stop):
        entry = entries.first_entry[entries.first_class[node]] + i
        if source.is_raw:
            value = read(source.matrix, entries.rows[entry], position)
            own.keys[i] = sort_key(value) if value == value else MISSING_KEY
        else:
            code = int64(source.matrix.cells[entries.rows[entry], position])
            own.keys[i] = code << LABEL_BITS | label_of(entries, node, entry)
        own.payload[i], counts[i] = entry, 0
    team_sort(own, size)
    n_runs = 0
    for i in range(start, stop):
        n_runs += source.is_raw or i == 0 or own.keys[i] != own.keys[max(i - 1, 0)]
    cell, n_cells = team_sum(n_runs)
    for i in range(start, stop):
        key = own.keys[i]
        if source.is_raw or i == 0 or key != own.keys[max(i - 1, 0)]:
            code = first_at_least(own.keys, 0, size, key) if source.is_raw else key >> LABEL_BITS
            is_missing = code == source.missing or key == MISSING_KEY
            histograms.value[origin + cell] = MISSING if is_missing else code
            histograms.label[origin + cell] = label_of(entries, node, int64(own.payload[i]))
            cell += 1
        jit.atomic_add(unsigned(counts), cell - 1, np.uint64(count_of(entries, own.payload[i])))
    if is_real and member() == 0:
        histograms.node[pair], histograms.column[pair], histograms.penalty[pair] = node, column, -1
        histograms.first[pair], out.stop[pair] = origin, origin + n_cells


def empty_cells(
    n_groups: int, n_cells: int, lanes: int, counts: type, split_type: int, longest: int
) -> PairCells:
    node, first, stop, penalty = cupy.empty((4, n_groups), np.int64)
    value, label = cupy.empty((2, n_cells), np.int32)
    count, column = cupy.empty(n_cells * lanes, counts), cupy.empty(n_groups * lanes, np.int32)
    histograms = Histograms(node, first, value, label, count, column, penalty, lanes, split_type)
    return PairCells(histograms, stop, longest)


def dense_cells(
    layout: Extents, block: DenseBlock, source: CodeSource, lanes: range, counts: type, limit: int
) -> Iterator[PairCells]:
    """Batches of about `limit` cells, which hold every pair. Only one need be alive at a time."""
    widths, first, total, most = layout
    tabled = Need.PAIRS + N_PAIR_FIELDS * widths.index(block.width)
    for field in tabled, tabled + 2:
        n_groups, n_cells, kind = total[field], total[field + 1], (counts, block.split_type, most[field + 1])
        for part in pieces(len(lanes), limit // n_cells) if n_cells else ():
            own, k = source._replace(first_lane=lanes[part.start]), part.stop - part.start
            members = Members(first[field], first[field + 1], k)
            if field == tabled:
                out = empty_cells(n_groups, n_cells, k, *kind)
                over_items(clear_tables, n_cells * k, own, members, out)
                count_into(out.histograms.count.reshape(-1, k), own, block.width, members.first_cell)
            else:
                out = empty_cells(n_groups * k, n_cells * k, 1, *kind)
                size = out.longest, n_cells * k
                over_teams(sort_cells, n_groups * k, size, own, members, sorting_space(n_cells * k), out)
            yield out
            del out


def whole_groups(histograms: Histograms) -> PairCells:
    """As `PairCells`, for histograms in which each group ends where the next begins."""
    return PairCells(histograms, histograms.first[1:], len(histograms.value))
