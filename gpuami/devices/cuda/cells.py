"""A dense block's histograms for a level, in batches, with no wait for the device.

A node with rows enough to fill its table is counted into it, unless the table is its parent's less its
sibling's. Any other pair is sorted, so that it costs no more than its rows.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import batches_of
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.entries import Entries, count_of, entries_of, label_of
from gpuami.devices.cuda.grids import item, over_items, over_tiles, owner, quotient
from gpuami.devices.cuda.histogram import count_into, count_type, segment_places
from gpuami.devices.cuda.intrinsics import onward, unsigned
from gpuami.devices.cuda.sorting import Sorting, part_from, sorting_space, team_sort
from gpuami.devices.cuda.subtraction import KeptTables, plan_differences, subtract_tables
from gpuami.devices.cuda.teams import member, over_teams, share_of, team_of, team_size, team_sum
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.rules.common import MISSING, Array, Histograms, Nodes
from gpuami.rules.lanes import int64

LABEL_BITS = 32
SPARE_CELLS = 448  # sorting is slow here, so 255 bins x 2 classes get a dense table from 31 rows up


class Cells(NamedTuple):
    """Histograms whose group g ends at `stop[g]`, and the most cells that one of them is likely to have."""

    histograms: Histograms
    stop: Array
    longest: int


class Source(NamedTuple):
    """Some positions of a `DenseBlock` on the device.

    Attributes:
        codes, missing: The block's.
        rows: The row of `codes` for each element of `Level.rows`.
        columns: int32, shape (nodes, k), or (1, k) if all nodes have the same.
        first_position: The first lane's.
    """

    codes: Array
    rows: Array
    columns: Array
    first_position: int
    missing: int


def column_of(source: Source, node: int, lane: int) -> int:
    return source.columns[min(node, len(source.columns) - 1), source.first_position + lane]


@Kernel
def clear_tables(source: Source, first_class: Array, out: Histograms) -> None:
    """Empties the counts, and says what each cell and each pair stands for."""
    i = item()
    if i < len(out.count):
        out.count[i] = 0
    if i < len(out.value):
        group = owner(out.first, i)
        n_classes = first_class[out.node[group] + 1] - first_class[out.node[group]]
        code = quotient(i - out.first[group], n_classes)
        out.value[i] = MISSING if code == source.missing else code
        out.label[i] = i - out.first[group] - code * n_classes
    if i < len(out.column):
        group = quotient(i, out.lanes)
        out.column[i] = column_of(source, out.node[group], i - group * out.lanes)


def table_cells(
    block: DenseBlock,
    source: Source,
    level: Level,
    nodes: NDArray[np.intp],
    lanes: int,
    kept: KeptTables | None,
) -> Cells:
    n_cells, origin = block.width * level.n_classes[nodes], np.full(len(level), -1)
    first = offsets(n_cells)
    origin[nodes] = first[:-1]
    places = segment_places(level, origin)
    counted, differences = places.copy(), plan_differences(kept, level, places, block.width)
    counted[0, differences.segments] = -1
    node, firsts, penalty, subtracted = level.device.send(
        nodes, first, np.full(len(nodes), -1), differences.places
    )
    tables = cupy.empty((int(first[-1]), lanes), count_type(level.objective))
    value, label = cupy.empty(len(tables), np.int32), cupy.empty(len(tables), np.int32)
    column = cupy.empty(len(nodes) * lanes, np.int32)
    out = Histograms(node, firsts, value, label, tables.ravel(), column, penalty, lanes, block.split_type)
    over_items(clear_tables, tables.size, source, level.nodes.first_class, out)
    count_into(tables, block, level, source.rows, source.first_position, counted)
    if kept:
        if n_subtracted := len(differences.segments) * block.width:
            over_tiles(subtract_tables, (n_subtracted, lanes), subtracted, block.width, kept.tables, tables)
        kept.replace(tables, level, places)
    return Cells(out, firsts[1:], int(n_cells.max()))


@Kernel
def sort_cells(
    source: Source, entries: Entries, nodes: Nodes, members: Array, first: Array, space: Sorting, out: Cells
) -> None:
    """A team sorts a pair's rows by (code, label), and sums each run into a cell.

    `members` are the batch's nodes, and `first` is where each begins in the batch's rows.
    """
    histograms = out.histograms
    pair, is_real = team_of(len(histograms.node))
    lanes = len(histograms.node) // len(members)
    node, lane = members[pair // lanes], pair % lanes
    size = nodes.first_row[node + 1] - nodes.first_row[node] if is_real else 0
    origin = first[pair // lanes] * lanes + lane * size
    own, counts = part_from(space, origin), onward(histograms.count, origin)
    start, stop = share_of(size)
    for i in range(start, stop):
        entry = nodes.first_row[node] + i
        code = int64(source.codes[source.rows[entry], source.first_position + lane])
        own.keys[i], own.payload[i] = code << LABEL_BITS | label_of(entries, nodes, node, entry), entry
        counts[i] = 0
    team_sort(own, size)
    n_runs = 0
    for i in range(start, stop):
        n_runs += i == 0 or own.keys[i] != own.keys[i - 1]
    cell, n_cells = team_sum(n_runs)
    for i in range(start, stop):
        key = own.keys[i]
        if i == 0 or key != own.keys[i - 1]:
            code = key >> LABEL_BITS
            histograms.value[origin + cell] = MISSING if code == source.missing else code
            histograms.label[origin + cell] = key - (code << LABEL_BITS)
            cell += 1
        jit.atomic_add(unsigned(counts), cell - 1, np.uint64(count_of(entries, own.payload[i])))
    if is_real and member() == 0:
        histograms.node[pair] = node
        histograms.column[pair] = column_of(source, node, lane)
        histograms.penalty[pair] = -1
        histograms.first[pair], out.stop[pair] = origin, origin + n_cells


def sorted_cells(
    block: DenseBlock, source: Source, level: Level, nodes: NDArray[np.intp], lanes: int
) -> Cells:
    sizes, n_pairs = level.sizes[nodes], len(nodes) * lanes
    first = offsets(sizes)
    n_cells, longest = int(first[-1]) * lanes, int(sizes.max())
    node, start, stop, penalty = (cupy.empty(n_pairs, np.int64) for _ in range(4))
    value, label, column = (cupy.empty(length, np.int32) for length in (n_cells, n_cells, n_pairs))
    count = cupy.empty(n_cells, count_type(level.objective))
    out = Cells(
        Histograms(node, start, value, label, count, column, penalty, 1, block.split_type), stop, longest
    )
    arguments = (
        source,
        entries_of(level),
        level.nodes,
        *level.device.send(nodes, first),
        sorting_space(n_cells),
        out,
    )
    over_teams(sort_cells, n_pairs, team_size(n_pairs, longest, n_cells), *arguments)
    return out


def dense_cells(
    block: DenseBlock, level: Level, limit: int, kept: KeptTables | None = None, rows: Any = None
) -> Iterator[Cells]:
    """Batches of about `limit` cells, which between them hold every pair. Only one need be alive at a time.

    If `rows` is given, it and `block.columns` are on the device already, as `Source` describes them.
    """
    device, n_columns = level.device, block.codes.shape[1]
    columns = device.send(np.atleast_2d(block.columns))[0] if rows is None else block.columns
    if rows is None:
        rows = cupy.arange(len(level.rows), dtype=np.int32) if block.sampled else level.rows
    n_cells = block.width * level.n_classes
    is_tabled = n_cells <= 2 * level.sizes + SPARE_CELLS
    if kept and not 0 < int(n_cells @ is_tabled) * n_columns <= min(limit, kept.room):
        kept.clear()
        kept = None
    for build, chosen, costs in (
        (partial(table_cells, kept=kept), is_tabled, n_cells),
        (sorted_cells, ~is_tabled, level.sizes),
    ):
        for nodes, each in batches_of(np.flatnonzero(chosen), costs, n_columns, limit):
            for positions in each:
                source = Source(block.codes, rows, columns, positions.start, block.missing)
                yield build(block, source, level, nodes, positions.stop - positions.start)


def whole_groups(histograms: Histograms) -> Cells:
    """As `Cells`, for histograms in which each group ends where the next begins."""
    return Cells(histograms, histograms.first[1:], len(histograms.value))
