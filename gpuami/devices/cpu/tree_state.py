"""The arrays of a tree that one thread is growing, and how nodes are added to them."""

from typing import NamedTuple

from numpy import inf, nextafter

from gpuami.devices.cpu.compiler import inline
from gpuami.devices.cpu.intrinsics import copy
from gpuami.devices.cpu.matrix import raw_value
from gpuami.devices.cpu.refining import (
    NO_ROW,
    Values,
)
from gpuami.devices.cpu.splitting import SplitOutput
from gpuami.devices.cpu.workspace import Search
from gpuami.rules.common import LEAF, STOP, Array
from gpuami.rules.draws import ColumnDraws
from gpuami.rules.stopping import Limits
from gpuami.rules.thresholds import midway
from gpuami.rules.weights import weight_of

NODES, BRANCHES, COUNTS, CUTS = range(4)
Triple = tuple[int, int, int]  # the fields of `Sums`


class TreeArrays(NamedTuple):
    """The arrays of `FlatTrees` from `parent` on, and room for so many nodes, branches and counts.

    Attributes:
        count: The number of elements of `rows`, however many rows each stands for.
        sums: With weights, the three `Sums` of each count in turn.
    """

    parent: Array
    column: Array
    branch_first: Array
    low: Array
    high: Array
    child: Array
    missing: Array
    count_first: Array
    count_class: Array
    count: Array
    adjusted_gain: Array
    sums: Array
    room: Array


class Path(NamedTuple):
    """A node's `Paths`, and the bits of `Workspace.constant` that its ancestors found."""

    depth: int
    n_weak: int
    key: int
    constant: int


class Growing(NamedTuple):
    """The tree that is being grown.

    Attributes:
        used: How many of its nodes, branches, counts and cuts are written.
        cuts: int32. The node of each threshold, and the `Side.row` below it and above.
        start: Where each node's rows begin.
        depth, n_weak, key, constant: Each node's `Path`.
        n_left: For each class of the node that is being split, its rows on the left.
        right_sums: With weights, the three `Sums` of its rows on the right.
        spare: int32. The rows on the right, meanwhile.
        goes_right: uint8. For each code of a categorical column.
    """

    tree: TreeArrays
    used: Array
    cuts: Array
    start: Array
    depth: Array
    n_weak: Array
    key: Array
    constant: Array
    n_left: Array
    right_sums: Array
    spare: Array
    goes_right: Array


class RowCodes(NamedTuple):
    """The addresses of the first row's first code and its last, and the bytes from one row to the next."""

    first: int
    last: int
    stride: int


class Growth(NamedTuple):
    """All that growing reads. `search.nodes` has one node, which is the one being split.

    Attributes:
        position: Each column's in `search.columns`.
        n_subset_searches: The length of `TreeParams.subset_searches`.
        has_repeats: Whether some row stands for several.
        fetched: Zeros, unless rows are worth prefetching.
        most_cached: The places in the node's cache of the expected MI.
        label_of: Working space for sparse columns.
        is_cancelled: See `threads.Task`.
    """

    search: Search
    values: Values
    limits: Limits
    draws: ColumnDraws
    position: Array
    n_subset_searches: int
    most_cached: int
    has_repeats: bool
    fetched: RowCodes
    no_output: SplitOutput
    growing: Growing
    label_of: Array
    is_cancelled: Array


@inline
def sums_of(growth: Growth, start: int, length: int) -> Triple:
    """The `Sums` of a stretch of `search.rows`, or zeros if there are no weights."""
    search, weights, count, rows, square = growth.search, growth.search.weights, 0, 0, 0
    for i in range(start, start + length * search.objective.is_weighted):
        row = search.rows[i]
        count += weights.count[row]
        rows += weights.rows[row] if growth.has_repeats else 1
        weight = weight_of(search.objective, weights.count[row])
        square += weights.square[row] if growth.has_repeats else weight * weight
    return count, rows, square


@inline
def read_sums(search: Search, sums: Array, at: int) -> Triple:
    return (sums[3 * at], sums[3 * at + 1], sums[3 * at + 2]) if search.objective.is_weighted else (0, 0, 0)


@inline
def write_sums(search: Search, sums: Array, at: int, values: Triple) -> None:
    if search.objective.is_weighted:
        sums[3 * at], sums[3 * at + 1], sums[3 * at + 2] = values


@inline
def less(whole: Triple, part: Triple) -> Triple:
    return whole[0] - part[0], whole[1] - part[1], whole[2] - part[2]


@inline
def add_count(growth: Growth, label_class: int, length: int, sums: Triple) -> None:
    """Gives the newest node a class that has `length` rows, unless there are none."""
    tree, used = growth.growing.tree, growth.growing.used
    tree.count_class[used[COUNTS]], tree.count[used[COUNTS]] = label_class, length
    write_sums(growth.search, tree.sums, used[COUNTS], sums)
    used[COUNTS] += length > 0


@inline
def add_node(growing: Growing, parent: int, start: int, path: Path) -> None:
    """Ends a node, after its counts."""
    tree, node = growing.tree, growing.used[NODES]
    tree.parent[node], growing.start[node] = parent, start
    tree.column[node], tree.missing[node], tree.adjusted_gain[node] = LEAF, STOP, 0.0
    growing.depth[node], growing.n_weak[node], growing.key[node], growing.constant[node] = path
    tree.count_first[node + 1] = growing.used[COUNTS]
    growing.used[NODES] = node + 1


@inline
def add_branch(growing: Growing, low: float, high: float, child: int) -> None:
    tree, at = growing.tree, growing.used[BRANCHES]
    tree.low[at], tree.high[at], tree.child[at] = low, high, child
    growing.used[BRANCHES] = at + 1


@inline
def place_thresholds(growth: Growth) -> None:
    """Puts each threshold midway between its sides. This is left to the end, where many reads overlap."""
    tree, cuts, values = growth.growing.tree, growth.growing.cuts, growth.values
    n_cuts = growth.growing.used[CUTS]
    for at in range(0, 3 * n_cuts, 3):
        branch, column = tree.branch_first[cuts[at]], tree.column[cuts[at]]
        if cuts[at + 1] != NO_ROW:
            tree.high[branch] = raw_value(values.raw, cuts[at + 1], column)
        if cuts[at + 2] != NO_ROW:
            tree.low[branch + 1] = raw_value(values.raw, cuts[at + 2], column)
    for at in range(0, 3 * n_cuts, 3):
        branch = tree.branch_first[cuts[at]]
        tree.high[branch] = midway(values.decimals, tree.high[branch], tree.low[branch + 1])
        tree.low[branch + 1] = nextafter(tree.high[branch], inf)


@inline
def append_tree(growth: Growth, out: TreeArrays, index: int, node: int, branch: int, count: int) -> None:
    tree, used = growth.growing.tree, growth.growing.used
    copy(out.parent, node, tree.parent, 0, used[NODES])
    copy(out.column, node, tree.column, 0, used[NODES])
    copy(out.missing, node, tree.missing, 0, used[NODES])
    copy(out.adjusted_gain, node, tree.adjusted_gain, 0, used[NODES])
    copy(out.branch_first, node + index, tree.branch_first, 0, used[NODES] + 1)
    copy(out.count_first, node + index, tree.count_first, 0, used[NODES] + 1)
    copy(out.low, branch, tree.low, 0, used[BRANCHES])
    copy(out.high, branch, tree.high, 0, used[BRANCHES])
    copy(out.child, branch, tree.child, 0, used[BRANCHES])
    copy(out.count_class, count, tree.count_class, 0, used[COUNTS])
    copy(out.count, count, tree.count, 0, used[COUNTS])
    if growth.search.objective.is_weighted:
        copy(out.sums, 3 * count, tree.sums, 0, 3 * used[COUNTS])
