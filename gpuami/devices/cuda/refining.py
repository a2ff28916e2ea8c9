"""Each node's final split: the values beside its cut, or its categories, are sorted and scanned again."""

from typing import NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy import inf, nan, uint64

from gpuami.devices.cuda.binning import Dense, read
from gpuami.devices.cuda.frontier import (
    Extents,
    LevelRows,
    Need,
    count_of,
    count_tasks,
    label_of,
    span,
    task_rows,
)
from gpuami.devices.cuda.histogram import PairCells, empty_cells
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import float_of, onward, sort_key, unsigned
from gpuami.devices.cuda.splitting.scans import scan_into
from gpuami.devices.cuda.splitting.winners import Listed, Winners
from gpuami.devices.cuda.teams import (
    Sorting,
    item,
    member,
    n_members,
    over_teams,
    part_from,
    share_of,
    sorting_space,
    team_of,
    team_size,
    team_sort,
    team_sum,
)
from gpuami.devices.cuda.trees import GrowingTrees, Link
from gpuami.rules.common import (
    MISSING,
    MULTIWAY,
    N_FIELDS,
    ONE_VS_REST,
    STOP,
    THRESHOLD,
    Array,
    BinEdges,
    Histograms,
    Nodes,
    Objective,
    Split,
)
from gpuami.rules.lanes import Lane, int64
from gpuami.rules.refining import (
    FEWEST_VALUES,
    Categories,
    list_values,
    lower_edge,
    midway,
    place_values,
    subset_penalty,
    window_of,
)
from gpuami.rules.routing import first_at_least
from gpuami.rules.splitting import no_split, read_split, write_split
from gpuami.rules.ties import score_key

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


MOST_ORDERED = 256  # values of a column; each is ranked by comparing it with all the others


class ListedValues(NamedTuple):
    """Laid out as `Listed` is: working space, and each value's rank. `n_values` is by node."""

    categories: Categories
    ranks: Array
    n_values: Array


def order_values(
    objective: Objective, nodes: Nodes, listed: Listed, values: ListedValues, job: Lane, out: Histograms
) -> tuple[int, int]:
    """Copies the cells with their values' ranks, if the column offers subsets. It has a barrier.

    `job` is (node, its column's split type, its first cell in `out`). Returns the values and the ranks.
    """
    node, split_type, first = job
    origin, whole = listed.first[node], values.categories
    first_cell, place = onward(whole.first_cell, origin), onward(whole.place, origin)
    own = Categories(first_cell, onward(whole.weight, origin), place, onward(whole.direction, origin))
    label, count, n_values = onward(listed.label, origin), onward(listed.count, origin), 0
    if split_type != THRESHOLD and member() == 0:
        n_values = list_values(own, onward(listed.value, origin), listed.length[node])
    if split_type == ONE_VS_REST and n_values >= FEWEST_VALUES:
        classes = nodes.totals, nodes.first_class[node], span(nodes.first_class, node)
        place_values(own, label, count, objective.weight_shift, (0, n_values), classes)
    n_values = team_sum(n_values)[1]
    n_ranks = n_values if split_type == ONE_VS_REST and n_values >= FEWEST_VALUES else 0
    for value in range(member(), n_ranks, n_members()):
        rank, at = 0, first
        for other in range(n_ranks):
            if place[other] < place[value] or (place[other] == place[value] and other < value):
                rank, at = rank + 1, at + span(first_cell, other)
        values.ranks[origin + value] = rank
        for cell in range(first_cell[value], first_cell[value + 1]):
            write_cell(out, at + cell - first_cell[value], rank, label[cell], count[cell])
    return n_values, n_ranks


class Lineage(NamedTuple):
    """Where a level's nodes stand in their trees.

    Attributes:
        depth: All of theirs.
        number: Each one's in `GrowingTrees`, or -1 above a root.
        key, n_weak: As in `Paths`.
        first_class, first_slot: Where each one's segments and slots begin.
        classes: Each segment's.
    """

    depth: int
    number: Array
    key: Array
    n_weak: Array
    first_class: Array
    first_slot: Array
    classes: Array


class OpenLevel(NamedTuple):
    """All that is kept of a level's nodes. `first` has the running sums of its `Extents`."""

    nodes: Nodes
    entries: LevelRows
    lineage: Lineage
    first: Array
    winners: Winners
    windows: Windows


class Refined(NamedTuple):
    """The winners. `records` are from scanning their windows, which are sorted in `space`, or values."""

    columns: RawColumns
    winners: Winners
    windows: Windows
    values: ListedValues
    records: Array
    space: Sorting


class Buckets(NamedTuple):
    """A *bucket* is one class of one child. Each node has room for all that it could need.

    Attributes:
        first: Where each node's begin.
        n_children: Each node's; 0 if it has no split.
        counts: int32. Each bucket's entries.
        sums: int64, shape (3, buckets): their `Sums`. It has no rows without weights.
        totals: For the children's `Needs`.
    """

    first: Array
    n_children: Array
    counts: Array
    sums: Array
    totals: Array


@Kernel
def order_winners(
    objective: Objective, nodes: Nodes, entries: LevelRows, refined: Refined, out: PairCells
) -> None:
    """A team sorts a node's window or its values, and lists them as the cells of a threshold scan."""
    columns, winners, windows, values, records, space = refined
    node, is_real = team_of(len(values.n_values))
    split = read_split(winners.records, node * N_FIELDS)
    first, histograms = windows.first[node], out.histograms
    job = node, columns.split_types[split.column] if is_real and split.score > -inf else THRESHOLD, first
    n_values, n_ranks = order_values(objective, nodes, winners.listed, values, job, histograms)
    n_cells = winners.listed.length[node] if n_ranks > 0 else 0
    team_sort(part_from(space, first), int64(windows.n_rows[node]) * is_real)
    if is_real and has_window(columns, split):
        n_cells = write_window(entries, windows, node, part_from(space, first), histograms)
    if is_real and member() == 0:
        histograms.node[node], histograms.column[node], values.n_values[node] = node, split.column, n_values
        penalty = subset_penalty(objective, nodes.scale[node], n_ranks) if n_ranks > 0 else split.penalty
        histograms.first[node], out.stop[node], histograms.penalty[node] = first, first + n_cells, penalty
        write_split(records, node * N_FIELDS, no_split())


def write_branch(trees: GrowingTrees, branch: int, low: float, high: float, child: int) -> None:
    trees.branches[branch, 0], trees.branches[branch, 1], trees.branches[branch, 2] = low, high, child


@Kernel
def settle_splits(
    objective: Objective, scales: Array, refined: Refined, numbers: Array, trees: GrowingTrees, out: Buckets
) -> None:
    """A team writes a node's split into the trees, and empties its buckets."""
    columns, winners, windows, values, records, space = refined
    node, is_real = team_of(len(numbers))
    split, found = read_split(winners.records, node * N_FIELDS), read_split(records, node * N_FIELDS)
    column, bins = split.column, columns.bins
    n_values, origin = values.n_values[node], winners.listed.first[node]
    codes, first_cell = onward(winners.listed.value, origin), onward(values.categories.first_cell, origin)
    is_subset = n_values > 0 and score_key(found.score) > score_key(split.score)
    is_refined = is_subset or has_window(columns, split)
    final = read_split(records if is_refined else winners.records, node * N_FIELDS)
    n_branches = 1 + (final.high != MISSING) if is_real and split.score > -inf else 0
    if is_real and n_values > 0:
        n_branches = n_values - (codes[first_cell[n_values - 1]] == MISSING)
    links, first = trees.links[numbers[node]], 0
    if n_branches > 0 and member() == 0:
        first = int64(jit.atomic_add(trees.n_claimed, 0, uint64(n_branches)))
        links[Link.TESTED], links[Link.FIRST_BRANCH], links[Link.N_BRANCHES] = column, first, n_branches
        links[Link.MISSING_CHILD] = STOP if n_values > 0 else final.side
        trees.gain[numbers[node]] = final.adjusted_gain / objective.unit / scales[node]
    first, is_multiway = team_sum(first)[1], columns.split_types[column] == MULTIWAY
    if not is_real:
        return
    for value in range(member(), n_values, n_members()):
        code = int64(codes[first_cell[value]])
        side = values.ranks[origin + value] > found.low if is_subset else code != split.low
        child = value if is_multiway else int64(side)
        if code == MISSING or code == bins.missing[column]:
            links[Link.MISSING_CHILD] = child
        if code != MISSING:
            high, below = bins.edges[bins.first[column] + code], lower_edge(bins, column, code)
            low = high if columns.exact[column] else np.nextafter(below, inf) if code > 0 else below
            write_branch(trees, first + value, low, high, child)
    if n_branches > 0 and n_values == 0 and member() == 0:
        keys, n_rows = onward(space.keys, windows.first[node]), int64(windows.n_rows[node])
        high = threshold_of(columns, split, found, keys, n_rows) if n_branches > 1 else inf
        write_branch(trees, first, -inf, high, 0)
        if n_branches > 1:
            write_branch(trees, first + 1, np.nextafter(high, inf), inf, 1)
    if member() == 0:
        out.n_children[node] = n_values if is_multiway else 2 * (n_branches > 0)
    for bucket in range(out.first[node] + member(), out.first[node + 1], n_members()):
        out.counts[bucket] = 0
        for field in range(len(out.sums)):
            out.sums[field, bucket] = 0
    for field in range(member(), len(out.totals) if node == 0 else 0, n_members()):
        out.totals[field] = uint64(0)


def settle(
    objective: Objective, columns: RawColumns, level: OpenLevel, layout: Extents, trees: GrowingTrees
) -> Buckets:
    """Refines the level's winners, and makes them its splits."""
    (nodes, entries, lineage, first, winners, windows), total, most = level, layout.total, layout.most
    n, n_buckets = len(nodes.size), total[Need.BUCKETS]
    n_listed, n_places = total[Need.LISTED], total[Need.PLACES]
    first_cell, ranks = cupy.empty((2, n_listed), np.int64)
    values = ListedValues(Categories(first_cell, *cupy.empty((3, n_listed))), ranks, cupy.empty(n, np.int64))
    refined = Refined(columns, winners, windows, values, cupy.empty(n * N_FIELDS), sorting_space(n_places))
    longest = most[Need.LISTED]
    if columns.fewest_bins:
        longest = max(2 * most[Need.PLACES] // columns.fewest_bins, longest)
        size = team_size(len(entries.node), 2 * len(entries.rows) // len(entries.node), len(entries.rows))
        n_tasks = count_tasks(entries, size * ROWS_PER_MEMBER)
        over_teams(take_windows, n_tasks, size, columns, entries, winners.records, refined.space, windows)
    cells = empty_cells(n, n_places, 1, winners.listed.count.dtype, THRESHOLD, longest)
    over_teams(order_winners, n, (longest, n_places), objective, nodes, entries, refined, cells)
    if n_places:
        scan_into(refined.records.reshape(-1, N_FIELDS), objective, nodes, cells)
    sums = cupy.empty(n_buckets, np.int32), cupy.empty((3 * objective.is_weighted, n_buckets), np.int64)
    out = Buckets(first[Need.BUCKETS], cupy.empty(n, np.int64), *sums, cupy.empty(2 * len(total), uint64))
    lengths = max(most[Need.BUCKETS], most[Need.LISTED]), n_buckets + n_listed
    over_teams(settle_splits, n, lengths, objective, nodes.scale, refined, lineage.number, trees, out)
    return out
