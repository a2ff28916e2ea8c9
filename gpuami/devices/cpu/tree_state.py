"""The arrays of the trees that one thread is growing, and how nodes are added to them."""

from typing import NamedTuple

import numpy as np
from numpy import inf, nextafter
from numpy.typing import NDArray

from gpuami.devices.cpu.jit.compiler import inline
from gpuami.devices.cpu.matrix import raw_value
from gpuami.devices.cpu.refining import NO_ROW, Values
from gpuami.devices.cpu.splitting.dense import SplitOutput
from gpuami.devices.cpu.workspace import Search
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, STOP, Array, Branches, Nodes
from gpuami.rules.draws import ColumnDraws
from gpuami.rules.pruning import Limits
from gpuami.rules.refining import midway
from gpuami.rules.weights import weight_of

# How many nodes, branches, counts, cuts and trees are written; the last tree's root; the next node to split.
N_CURSORS = 7
NODES, BRANCHES, COUNTS, CUTS, TREES, ROOT, NEXT = range(N_CURSORS)
Triple = tuple[int, int, int]  # the fields of `Sums`


class Growing(NamedTuple):
    """The arrays of `Trees`, up to `adjusted_gain`, and what is needed to go on growing the last tree.

    Attributes:
        count: The number of elements of `rows`, however many rows each stands for.
        sums: With weights, the three `Sums` of each count in turn.
        cuts: int32. The node of each of the last tree's thresholds, and the `Side.row` below it and above.
        start: For each of its nodes, from its root on, where the rows begin.
        depth, n_weak, key, constant: Likewise, each one's `Path`.
        used: The cursors.
        room: For nodes, branches and counts.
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
    cuts: Array
    start: Array
    depth: Array
    n_weak: Array
    key: Array
    constant: Array
    used: Array
    room: Array


class Path(NamedTuple):
    """A node's `Paths`, and the bits of `Workspace.constant` that its ancestors found."""

    depth: int
    n_weak: int
    key: int
    constant: int


class Sides(NamedTuple):
    """Working space for sending a node's rows to its children.

    Attributes:
        n_left: For each class, its rows on the left.
        right_sums: With weights, the three `Sums` of its rows on the right.
        right_rows: int32. The rows on the right, meanwhile.
        of_code: uint8. The side of each code of a categorical column.
    """

    n_left: Array
    right_sums: Array
    right_rows: Array
    of_code: Array


class Growth(NamedTuple):
    """All that growing reads. `search.nodes` has one node, which is the one being split.

    Attributes:
        position: Each column's in `search.columns`.
        searches_subsets: As in `Plan`.
        has_repeats: Whether some row stands for several.
        most_cached: The places in the node's cache of the expected MI.
        label_of: Working space for sparse columns.
        is_cancelled: See `threads.Task`.
    """

    search: Search
    values: Values
    limits: Limits
    draws: ColumnDraws
    position: Array
    searches_subsets: bool
    most_cached: int
    has_repeats: bool
    no_output: SplitOutput
    trees: Growing
    sides: Sides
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
def has_room(trees: Growing, n_nodes: int, n_branches: int, n_counts: int) -> bool:
    used, room = trees.used, trees.room
    fits = (used[NODES] + n_nodes <= room[NODES]) & (used[BRANCHES] + n_branches <= room[BRANCHES])
    return fits & (used[COUNTS] + n_counts <= room[COUNTS])


@inline
def add_count(growth: Growth, label_class: int, length: int, sums: Triple) -> None:
    """Gives the newest node a class that has `length` rows, unless there are none."""
    trees, used = growth.trees, growth.trees.used
    trees.count_class[used[COUNTS]], trees.count[used[COUNTS]] = label_class, length
    write_sums(growth.search, trees.sums, used[COUNTS], sums)
    used[COUNTS] += length > 0


@inline
def add_node(trees: Growing, parent: int, start: int, path: Path) -> None:
    """Ends a node, after its counts."""
    node, own = trees.used[NODES], trees.used[NODES] - trees.used[ROOT]
    trees.parent[node], trees.start[own] = parent, start
    trees.column[node], trees.missing[node], trees.adjusted_gain[node] = LEAF, STOP, 0.0
    trees.depth[own], trees.n_weak[own], trees.key[own], trees.constant[own] = path
    trees.count_first[node + 1] = trees.used[COUNTS]
    trees.used[NODES] = node + 1


@inline
def add_branch(trees: Growing, low: float, high: float, child: int) -> None:
    at = trees.used[BRANCHES]
    trees.low[at], trees.high[at], trees.child[at] = low, high, child
    trees.used[BRANCHES] = at + 1


@inline
def place_thresholds(growth: Growth) -> None:
    """Puts each threshold midway between its sides. This is left to the end, where many reads overlap."""
    trees, cuts, values = growth.trees, growth.trees.cuts, growth.values
    n_cuts, trees.used[CUTS] = trees.used[CUTS], 0
    for at in range(0, 3 * n_cuts, 3):
        branch, column = trees.branch_first[cuts[at]], trees.column[cuts[at]]
        if cuts[at + 1] != NO_ROW:
            trees.high[branch] = raw_value(values.raw, cuts[at + 1], column)
        if cuts[at + 2] != NO_ROW:
            trees.low[branch + 1] = raw_value(values.raw, cuts[at + 2], column)
    for at in range(0, 3 * n_cuts, 3):
        branch = trees.branch_first[cuts[at]]
        trees.high[branch] = midway(values.decimals, trees.high[branch], trees.low[branch + 1])
        trees.low[branch + 1] = nextafter(trees.high[branch], inf)


def make_growing(room: NDArray[np.int64], is_weighted: bool) -> Growing:
    """With room for so many nodes, branches and counts."""
    nodes, branches, counts = (size + 1 for size in room.tolist())
    growing = Growing(
        parent=np.empty(nodes, np.int32),
        column=np.empty(nodes, np.int32),
        branch_first=np.empty(nodes, np.int64),
        low=np.empty(branches),
        high=np.empty(branches),
        child=np.empty(branches, np.int32),
        missing=np.empty(nodes, np.int32),
        count_first=np.empty(nodes, np.int64),
        count_class=np.empty(counts, np.int32),
        count=np.empty(counts, np.int64),
        adjusted_gain=np.empty(nodes),
        sums=np.empty(3 * counts * is_weighted, np.int64),
        cuts=np.empty(2 * nodes, np.int32),
        start=np.empty(nodes, np.int32),
        depth=np.empty(nodes, np.int32),
        n_weak=np.empty(nodes, np.int32),
        key=np.empty(nodes, np.uint64),
        constant=np.empty(nodes, np.int64),
        used=np.zeros(N_CURSORS, np.int64),
        room=room,
    )
    growing.count_first[0] = 0
    return growing


def doubled(growing: Growing) -> Growing:
    """The same with twice the room."""
    larger = make_growing(2 * growing.room, len(growing.sums) > 0)
    for old, new in zip(growing[:-1], larger, strict=False):
        new[: len(old)] = old
    return larger


def grown_trees(growing: Growing) -> tuple[Trees, NDArray[np.int64]]:
    """The trees, whose `count` is of elements of `Level.rows`, and with weights the three `Sums` of each."""
    nodes, branches, counts = (slice(growing.used[kind]) for kind in (NODES, BRANCHES, COUNTS))
    first, count_first = growing.branch_first[: nodes.stop + 1], growing.count_first[: nodes.stop + 1]
    trees = Trees(
        growing.parent[nodes],
        growing.column[nodes],
        Branches(
            first,
            growing.low[branches],
            growing.high[branches],
            growing.child[branches],
            growing.missing[nodes],
        ),
        count_first,
        growing.count_class[counts],
        growing.count[counts],
        growing.adjusted_gain[nodes],
    )
    return trees, growing.sums[: 3 * counts.stop].reshape(-1, 3)


def make_sides(n_rows: int, n_classes: int, n_codes: int) -> Sides:
    return Sides(
        n_left=np.empty(n_classes, np.int64),
        right_sums=np.empty(3 * n_classes, np.int64),
        right_rows=np.empty(n_rows + 1, np.int32),
        of_code=np.empty(n_codes, np.uint8),
    )


def one_node(n_classes: int, n_cached: int) -> Nodes:
    first_row, first_class, first_margin, size, rows, effective, terms, entropy = np.zeros((8, 2), np.int64)
    totals, margin, repeats = np.ones((3, n_classes), np.int64)
    counts = first_row, first_class, totals, size, rows, effective, np.ones(1), terms, entropy
    return Nodes(*counts, first_margin, margin, repeats, np.empty(n_cached, np.int64))
