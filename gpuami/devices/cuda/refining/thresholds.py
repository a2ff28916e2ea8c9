"""Listing the raw values around each node's winning cut. `rules.thresholds` describes the method."""

from typing import NamedTuple

from cupyx import jit
from numpy import inf, nan, uint64

from gpuami.devices.cuda.binning import Dense, read
from gpuami.devices.cuda.frontier import LevelRows, count_of, label_of, span, task_rows
from gpuami.devices.cuda.grids import item
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import float_of, onward, sort_key, unsigned
from gpuami.devices.cuda.sorting import Sorting
from gpuami.devices.cuda.teams import member, n_members, share_of, team_sum
from gpuami.rules.common import MISSING, N_FIELDS, THRESHOLD, Array, BinEdges, Histograms, Split
from gpuami.rules.lanes import Lane, int64
from gpuami.rules.routing import first_at_least
from gpuami.rules.splitting import read_split
from gpuami.rules.thresholds import midway, window_of

ROWS_PER_MEMBER = 16
N_ZONES = 3  # outside a window: below, above and missing


class RawColumns(NamedTuple):
    """Those arrays of `BinnedMatrix`, `DECIMALS`, and the fewest bins of a column that has windows, or 0."""

    matrix: Dense
    bins: BinEdges
    exact: Array
    split_types: Array
    decimals: Array
    fewest_bins: int


class Windows(NamedTuple):
    """The bins on either side of each node's cut.

    Attributes:
        first: Where each node's list begins, in `Sorting` and as cells.
        n_rows: int32. Each node's rows inside its window.
        outside: int64. Each segment's count in each of the zones outside it.
    """

    first: Array
    n_rows: Array
    outside: Array


def has_window(columns: RawColumns, split: Split) -> bool:
    is_rough = columns.split_types[split.column] == THRESHOLD and not columns.exact[split.column]
    return split.score > -inf and is_rough and split.high != MISSING


def window_ends(bins: BinEdges, split: Split) -> tuple[float, float]:
    """(low, high), where low < value <= high is inside. With no bin below, `low` is NaN."""
    low, high = window_of(bins, split.column, split.low, split.high)
    edges = onward(bins.edges, bins.first[split.column])
    return edges[low - 1] if low > 0 else nan, edges[high] if high < bins.size[split.column] - 1 else inf


@Kernel
def take_windows(
    columns: RawColumns, entries: LevelRows, records: Array, space: Sorting, out: Windows
) -> None:
    """Puts the rows inside each node's window in its part of `space`, and counts the others."""
    segment, start, stop = task_rows(entries, item(), n_members() * ROWS_PER_MEMBER)
    node = entries.node[segment]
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
                at = out.first[node] + jit.atomic_add(out.n_rows, node, 1)
                space.keys[at], space.payload[at] = sort_key(value), entry
    for zone in range(N_ZONES):
        count = team_sum(below if zone == 0 else above if zone == 1 else missing)[1]
        if member() == 0 and count > 0:
            jit.atomic_add(unsigned(out.outside), N_ZONES * segment + zone, uint64(count))


def write_cell(histograms: Histograms, cell: int, value: Lane, label: Lane, count: Lane) -> None:
    histograms.value[cell], histograms.label[cell], histograms.count[cell] = value, label, count


def write_window(
    entries: LevelRows, windows: Windows, node: int, own: Sorting, histograms: Histograms
) -> int:
    """Gives each row of a sorted window a cell, between those of the rows outside. Returns how many in all.

    All lower rows have the value 0. A row inside has 1 more than the place of the first that equals it.
    """
    first, n_rows = windows.first[node], int64(windows.n_rows[node])
    n_classes = span(entries.first_class, node)
    start, stop = share_of(n_rows)
    equal = first_at_least(own.keys, 0, start + 1, own.keys[start]) if start < stop else 0
    for i in range(start, stop):
        equal = equal if own.keys[i] == own.keys[equal] else i
        entry = int64(own.payload[i])
        label = label_of(entries, node, entry)
        write_cell(histograms, first + n_classes + i, equal + 1, label, count_of(entries, entry))
    for label in range(member(), n_classes, n_members()):
        outside = onward(windows.outside, N_ZONES * (entries.first_class[node] + label))
        write_cell(histograms, first + label, 0, label, outside[0])
        write_cell(histograms, first + n_rows + n_classes + label, n_rows + 1, label, outside[1])
        write_cell(histograms, first + n_rows + 2 * n_classes + label, MISSING, label, outside[2])
    return n_rows + N_ZONES * n_classes


def threshold_of(columns: RawColumns, split: Split, found: Split, keys: Array, n_rows: int) -> float:
    """Between the raw values on either side of the cut that was `found` in a window, or else of `split`."""
    edges = onward(columns.bins.edges, columns.bins.first[split.column])
    low = float_of(keys[found.low - 1]) if n_rows > 0 and found.low > 0 else edges[split.low]
    high = float_of(keys[found.high - 1]) if n_rows > 0 and found.high <= n_rows else edges[split.high]
    return midway(columns.decimals, low, high)
