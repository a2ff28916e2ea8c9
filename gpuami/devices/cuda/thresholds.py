"""Listing the raw values around each node's winning cut. `rules.thresholds` describes the method."""

from typing import NamedTuple

from cupyx import jit
from numpy import inf, nan, uint64

from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.binning import Dense, read
from gpuami.devices.cuda.cells import Cells
from gpuami.devices.cuda.entries import Entries, RowTasks, count_of, label_of, own_task
from gpuami.devices.cuda.intrinsics import float_of, onward, sort_key, unsigned
from gpuami.devices.cuda.sorting import Sorting, part_from, team_sort
from gpuami.devices.cuda.teams import member, n_members, share_of, team_of, team_sum
from gpuami.rules.common import MISSING, N_FIELDS, Array, BinEdges, Histograms, Nodes, Split
from gpuami.rules.lanes import Lane, int64
from gpuami.rules.routing import first_at_least
from gpuami.rules.splitting import read_split
from gpuami.rules.thresholds import midway, window_of

EXACT, INEXACT, CATEGORICAL = range(3)  # a column's kind; an inexact one has bins of several values
N_ZONES = 3  # outside a window: below, above and missing


class Columns(NamedTuple):
    """A table's raw values, its bins, each column's kind as int8, and `DECIMALS`."""

    matrix: Dense
    bins: BinEdges
    kind: Array
    decimals: Array


class Windows(NamedTuple):
    """The bins on either side of each node's cut.

    Attributes:
        n_rows: int32. Each node's rows inside its window.
        outside: int64. Each segment's count in each of the zones outside it.
    """

    n_rows: Array
    outside: Array


def has_window(columns: Columns, split: Split) -> bool:
    return split.score > -inf and columns.kind[split.column] == INEXACT and split.high != MISSING


def window_ends(bins: BinEdges, split: Split) -> tuple[float, float]:
    """(low, high), where low < value <= high is inside. With no bin below, `low` is NaN."""
    low, high = window_of(bins, split.column, split.low, split.high)
    edges = onward(bins.edges, bins.first[split.column])
    return edges[low - 1] if low > 0 else nan, edges[high] if high < bins.size[split.column] - 1 else inf


@Kernel
def take_windows(
    columns: Columns,
    entries: Entries,
    tasks: RowTasks,
    records: Array,
    first: Array,
    space: Sorting,
    out: Windows,
) -> None:
    """Puts the rows inside each node's window in its part of `space`, from `first`, and counts the others."""
    segment, start, stop = own_task(entries, tasks)
    node = tasks.node[segment]
    split = read_split(records, node * N_FIELDS)
    below, above, missing = 0, 0, 0
    if has_window(columns, split):
        low, high = window_ends(columns.bins, split)
        for entry in range(start + member(), stop, n_members()):
            value = read(columns.matrix, entries.rows[entry], split.column)
            if value <= low:
                below += count_of(entries, entry)
            elif value > high:
                above += count_of(entries, entry)
            elif value != value:
                missing += count_of(entries, entry)
            else:
                at = first[node] + jit.atomic_add(out.n_rows, node, 1)
                space.keys[at], space.payload[at] = sort_key(value), entry
    for zone in range(N_ZONES):
        count = team_sum(below if zone == 0 else above if zone == 1 else missing)[1]
        if member() == 0 and count > 0:
            jit.atomic_add(unsigned(out.outside), N_ZONES * segment + zone, uint64(count))


def write_cell(histograms: Histograms, cell: int, value: Lane, label: Lane, count: Lane) -> None:
    histograms.value[cell], histograms.label[cell], histograms.count[cell] = value, label, count


@Kernel
def order_windows(
    columns: Columns,
    entries: Entries,
    nodes: Nodes,
    records: Array,
    windows: Windows,
    space: Sorting,
    out: Cells,
) -> None:
    """A team sorts a node's window, and gives each row a cell, between those of the rows outside.

    All lower rows have the value 0. A row inside has 1 more than the place of the first that equals it.
    """
    node, is_real = team_of(len(windows.n_rows))
    histograms, split = out.histograms, read_split(records, node * N_FIELDS)
    n_rows, first = int64(windows.n_rows[node]) if is_real else 0, histograms.first[node]
    own = part_from(space, first)
    team_sort(own, n_rows)
    if not is_real or not has_window(columns, split):
        return
    n_classes = nodes.first_class[node + 1] - nodes.first_class[node]
    start, stop = share_of(n_rows)
    equal = first_at_least(own.keys, 0, start + 1, own.keys[start]) if start < stop else 0
    for i in range(start, stop):
        equal = equal if own.keys[i] == own.keys[equal] else i
        entry = int64(own.payload[i])
        label = label_of(entries, nodes, node, entry)
        write_cell(histograms, first + n_classes + i, equal + 1, label, count_of(entries, entry))
    for label in range(member(), n_classes, n_members()):
        outside = onward(windows.outside, N_ZONES * (nodes.first_class[node] + label))
        write_cell(histograms, first + label, 0, label, outside[0])
        write_cell(histograms, first + n_rows + n_classes + label, n_rows + 1, label, outside[1])
        write_cell(histograms, first + n_rows + 2 * n_classes + label, MISSING, label, outside[2])
    if member() == 0:
        out.stop[node], histograms.penalty[node] = first + n_rows + N_ZONES * n_classes, split.penalty


def threshold_of(columns: Columns, split: Split, found: Split, keys: Array, n_rows: int) -> float:
    """Between the raw values on either side of the cut that was `found` in a window, or else of `split`."""
    edges = onward(columns.bins.edges, columns.bins.first[split.column])
    low = float_of(keys[found.low - 1]) if n_rows > 0 and found.low > 0 else edges[split.low]
    high = float_of(keys[found.high - 1]) if n_rows > 0 and found.high <= n_rows else edges[split.high]
    return midway(columns.decimals, low, high)
