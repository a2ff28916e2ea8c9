"""Counting a level into dense tables.

Each segment is cut into tasks of a few rows, so a large node is spread over many blocks, which add their
counts to the tables with atomics. A weighted row adds its `Weights.count`.
"""

from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy import uint32, uint64

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cuda.binning import Dense, dense
from gpuami.devices.cuda.frontier import LevelRows, before, count_of, count_tasks, entries_of, span, task_rows
from gpuami.devices.cuda.grids import THREADS, over_tiles, tile_place
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import onward, unsigned
from gpuami.devices.level import Level
from gpuami.rules.common import Array, Objective
from gpuami.rules.draws import ColumnDraws, column_order, drawn_column
from gpuami.rules.lanes import int64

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
