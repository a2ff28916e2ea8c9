"""A dense block's histograms for a level, in batches of columns, with no wait for the device.

A node with rows enough to fill its table is counted into it. Any other pair is sorted, so that it costs no
more than its rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cupy
import numpy as np
from cupyx import jit

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cuda.binning import read
from gpuami.devices.cuda.frontier import N_PAIR_FIELDS, Extents, Need, before, count_of, label_of, span
from gpuami.devices.cuda.grids import item, over_items, owner, quotient
from gpuami.devices.cuda.histogram.counting import CodeSource, column_at, count_into
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import HIGHEST_KEY, onward, sort_key, unsigned
from gpuami.devices.cuda.sorting import Sorting, part_from, sorting_space, team_sort
from gpuami.devices.cuda.teams import member, over_teams, share_of, team_of, team_sum
from gpuami.devices.memory import pieces
from gpuami.rules.common import MISSING, Array, Histograms
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least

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
