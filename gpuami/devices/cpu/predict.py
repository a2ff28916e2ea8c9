"""Sending rows down fitted trees, which are packed so that a step reads one short record and takes no branch.

Each node that is not a leaf has a record of int32 words: a 64-bit test, a column, and *targets*. A
target is the position of the next record, or ~node (numbered through all the trees) where a walk ends.
The first target is for a missing value. The test chooses among the others, in one of three ways:

    threshold   a double                        [at or below it, above it]
    table       NaN with a span and a least     [stop, for least, for least + 1, ...]
    search      NaN with the first branch       [stop, the number of branches, for each branch...]

A *lane* is one row in one tree. Many lanes move a level at a time, so that their loads overlap. A block of
rows stays in the cache while every tree passes over it.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, int32, uint64

from gpuami.devices.cpu.jit.compiler import inline, kernel
from gpuami.devices.cpu.jit.intrinsics import bare, lowest_bit
from gpuami.devices.cpu.matrix import FLOAT32, FLOAT64, RawMatrix, as_dense, is_dense, raw_value
from gpuami.devices.idioms import lengths, read_only
from gpuami.devices.trees import Trees
from gpuami.devices.votes import Votes
from gpuami.rules.common import LEAF, STOP, Array, Branches, ClassCounts
from gpuami.rules.lanes import int64, where
from gpuami.rules.probabilities import Smoothing, class_share
from gpuami.rules.routing import first_at_least

COLUMN, ABSENT, FIRST, SECOND, THRESHOLD_WORDS = range(2, 7)
NAN = 0x7FF8 << 48  # its lowest 32 bits hold the least value or the first branch, and the next 19 the span
WIDEST_SPAN = (1 << 19) - 1
LARGEST_CATEGORY = 2.0**30
SPARE_WORDS = 16  # for each branch that shares its child with another

HAS_TABLES, HAS_SEARCHES = 1, 2
LANES = 1024
SPARE_LANES = 80  # arrays a multiple of 4 KB apart would compete for the cache
BLOCK_BYTES = 1 << 19
BLOCK_BYTES_PER_NODE = 256  # a large tree is read from memory for each block, so its blocks are larger
SMALLEST_BLOCK = 64  # rows
SMALLEST_SHARE = 12_000  # lanes; waking a thread costs about as much


class PackedTrees(NamedTuple):
    """Trees as the walk reads them.

    Attributes:
        first_node: As in `Trees`, like `low` and `high`.
        root: int32. The position of each tree's first record. A tree that is one leaf has a record too.
        needs: int32. For each tree, the flags `HAS_TABLES` and `HAS_SEARCHES`.
        words: int32. The records, each at an even position.
        tests: The same as int64.
        probabilities: Each node's, flat; empty if the trees do not vote.
    """

    first_node: Array
    root: Array
    needs: Array
    words: Array
    tests: Array
    low: Array
    high: Array
    probabilities: Array


def pack(trees: Trees, probabilities: Array) -> PackedTrees:
    """A table has a word for each whole number in its span, so the nodes nearest the root get them first."""
    first_node, branches = trees.first_node, Branches(*map(read_only, trees.branches))
    n_nodes, n_branches = lengths(first_node), lengths(branches.first[first_node])
    spare = 2 * n_nodes + SPARE_WORDS * np.maximum(n_branches - n_nodes, 0) + 64  # for the gaps in tables
    n_words = (THRESHOLD_WORDS + 1) * (trees.n_nodes // 2 + len(trees)) + len(branches.low) + spare.sum()
    tests = np.empty(n_words // 2 + 1, np.int64)  # the pages that are not touched cost nothing
    root, needs = np.empty((2, len(trees)), np.int32)
    words, ends = tests.view(np.int32), (branches.low, branches.high)
    packed = PackedTrees(first_node, root, needs, words, tests, *ends, probabilities.reshape(-1))
    fill_records(
        read_only(trees.column), branches, packed, spare, *np.empty((2, n_nodes.max() + 1), np.int32)
    )
    return packed


@inline
def span_of(test: int) -> int:
    """Of a table; 0 for the other tests."""
    return (test - NAN) >> 32 if test >= NAN else 0


@inline
def is_search(test: int) -> bool:
    return test >> 32 == NAN >> 32


@inline
def is_threshold(trees: Branches, first: int, last: int) -> bool:
    """Whether one or two branches take every number."""
    gap = float64(trees.low[last]).view(int64) - float64(trees.high[first] + 0.0).view(int64)
    is_whole = (trees.low[first] == -np.inf) & (trees.high[last] == np.inf)
    return bool(is_whole & ((last == first) | ((last == first + 1) & ((gap == 1) | (gap == -1)))))


@inline
def table_span(trees: Branches, first: int, last: int, most: int) -> int:
    """The span of branches that are each one whole number; 0 if they are not, or it is over `most`."""
    least = trees.low[first]
    if not (abs(least) < LARGEST_CATEGORY and trees.high[last] - least < most):
        return 0
    are_whole = True
    for branch in range(first, last + 1):
        are_whole &= (trees.low[branch] == trees.high[branch]) & (
            trees.low[branch] == int64(trees.low[branch])
        )
    return int64(trees.high[last] - least + 1) if are_whole else 0


@inline
def fill_targets(
    trees: Branches, packed: PackedTrees, target: Any, root: int, node: int, record: int
) -> None:
    """`target` has each node's, from the tree's `root` on."""
    first, last, words = trees.first[node], trees.first[node + 1] - 1, packed.words
    test, missing = packed.tests[record >> 1], int64(trees.missing[node])
    words[record + ABSENT] = where(missing == STOP, ~node, target[uint64(max(missing - root, 0))])
    if test < NAN:
        words[record + FIRST] = target[uint64(trees.child[first] - root)]
        words[record + SECOND] = target[uint64(trees.child[last] - root)]
        return
    for word in range(record + FIRST, record + SECOND + span_of(test)):
        words[word] = ~node
    if is_search(test):
        words[record + SECOND] = last + 1 - first
    for branch in range(first, last + 1):
        place = branch + 1 - first if is_search(test) else int64(trees.low[branch]) - int32(test)
        words[record + SECOND + place] = target[uint64(trees.child[branch] - root)]


@kernel
def fill_records(
    columns: Array, branches: Branches, out: PackedTrees, spare_words: Array, target: Array, inner: Array
) -> None:
    """Fills `out`. `target` and `inner` are int32 working space, with room for any tree's nodes."""
    trees, packed, (column,), record = bare(branches), bare(out), bare((columns,)), 0
    for tree in range(len(out.root)):
        root, spare, n_inner, needs = packed.first_node[tree], spare_words[tree], 0, 0
        for node in range(packed.first_node[tree + 1] - root):
            target[uint64(node)], inner[uint64(n_inner)] = ~(root + node), node
            n_inner += column[root + node] != LEAF
        packed.root[tree] = record
        if not n_inner:
            packed.tests[record >> 1], packed.words[record + COLUMN] = 0, 0
            for word in range(record + ABSENT, record + THRESHOLD_WORDS):
                packed.words[word] = ~root
            record += THRESHOLD_WORDS
        for i in range(n_inner):
            node = root + inner[uint64(i)]
            first, last = trees.first[node], trees.first[node + 1] - 1
            test, n_words = float64(trees.high[first]).view(int64), THRESHOLD_WORDS
            if not is_threshold(trees, first, last):
                size = last + 1 - first
                span = table_span(trees, first, last, min(size + spare, WIDEST_SPAN))
                test = NAN | span << 32 | (int64(trees.low[first]) & 0xFFFFFFFF if span else first)
                n_words = SECOND + (span if span else size + 1) + 1 & ~1
                spare, needs = spare - max(span - size, 0), needs | (HAS_TABLES if span else HAS_SEARCHES)
            packed.tests[record >> 1], packed.words[record + COLUMN] = test, column[node]
            target[uint64(node - root)] = record
            record += n_words
        packed.needs[tree] = needs
        for i in range(n_inner):
            node = int64(inner[uint64(i)])
            fill_targets(trees, packed, target, root, root + node, int64(target[uint64(node)]))


class Lanes(NamedTuple):
    """A thread's working space.

    Attributes:
        row, tree: int32. Each lane's.
        target: int32. Where each lane is.
        moving: int32. The lanes that have not ended. The other arrays have an element for each of those.
        word: int32. The position of the lane's record, and then of the word that has its next target.
        searching: int32. The positions in `moving` of the lanes that must search.
        test: int64. The record's test.
        value: float64. The lane's value in the record's column.
    """

    row: Array
    tree: Array
    target: Array
    moving: Array
    word: Array
    searching: Array
    test: Array
    value: Array


class OwnLanes(threading.local):
    def __init__(self) -> None:
        self.lanes = Lanes(
            *(np.zeros(LANES + SPARE_LANES, kind) for kind in [np.int32] * 6 + [np.int64, float])
        )


OWN = OwnLanes()


def block_rows(n_rows: int, row_bytes: int, tree_nodes: int, threads: int, task_rows: int) -> int:
    """Threads take several blocks each, in turn, since some stretches of rows have longer paths."""
    cached = max(BLOCK_BYTES, BLOCK_BYTES_PER_NODE * tree_nodes) // max(row_bytes, 1)
    most = max(min(cached, task_rows, max(n_rows // (4 * threads), 2 * tree_nodes)), SMALLEST_BLOCK)
    return n_rows // (threads * (n_rows // (threads * most) + 1)) + 1


@inline
def choose_ways(lanes: Lanes, n_moving: int, has_tables: bool) -> None:
    """A loop that the compiler turns into vector instructions. Lanes past the last fill the vector."""
    for i in range(n_moving + 7 & ~7):
        value, test = lanes.value[i], lanes.test[i]
        way: Any = SECOND if value > int64(test).view(float64) else FIRST
        if has_tables:
            least = float64(int32(test))
            inside = (value >= least) & (value - least < int32(span_of(test)))
            place = int32(value - least if inside else 0.0)
            way = SECOND + place if inside & (least + place == value) else way
        lanes.word[i] += way if value == value else ABSENT


@inline
def search_ways(trees: PackedTrees, lanes: Lanes, n_moving: int) -> None:
    """Moves on the lanes that `choose_ways` left at a search's stop, if a branch has their value."""
    n_searching = 0
    for i in range(n_moving):
        lanes.searching[n_searching] = i
        n_searching += is_search(lanes.test[i])
    for j in range(n_searching):
        i = lanes.searching[j]
        value, first = lanes.value[i], int64(int32(lanes.test[i]))
        size_word = lanes.word[i] + (SECOND - FIRST if value == value else SECOND - ABSENT)
        branch = first_at_least(trees.high, first, int64(trees.words[size_word]), value)
        inside = (trees.low[branch] <= value) & (value <= trees.high[branch])
        lanes.word[i] = where(inside, size_word + 1 + branch - first, lanes.word[i])


@inline
def read_values(matrix: RawMatrix, trees: PackedTrees, lanes: Lanes, n_moving: int) -> None:
    for i in range(n_moving):
        record = lanes.word[i]
        lanes.value[i] = raw_value(matrix, lanes.row[lanes.moving[i]], trees.words[record + COLUMN])
        lanes.test[i] = trees.tests[record >> 1]


@inline
def walk(matrix: RawMatrix, trees: PackedTrees, lanes: Lanes, n_moving: int, needs: int) -> None:
    """Each part of a step is a loop of its own. Short loops keep more lanes in flight than one long one."""
    while n_moving:
        if is_dense(matrix, FLOAT32):
            read_values(as_dense(matrix, FLOAT32), trees, lanes, n_moving)
        elif is_dense(matrix, FLOAT64):
            read_values(as_dense(matrix, FLOAT64), trees, lanes, n_moving)
        else:
            read_values(matrix, trees, lanes, n_moving)
        if needs & HAS_TABLES:
            choose_ways(lanes, n_moving, True)
        else:
            choose_ways(lanes, n_moving, False)
        if needs & HAS_SEARCHES:
            search_ways(trees, lanes, n_moving)
        n_left = 0
        for i in range(n_moving):
            lane, target = lanes.moving[i], trees.words[lanes.word[i]]
            lanes.target[lane], lanes.moving[n_left], lanes.word[n_left] = target, lane, target
            n_left += target >= 0
        n_moving = n_left


@inline
def list_voters(lanes: Lanes, n_lanes: int, in_bag: Array, tree: int, top: int, bottom: int) -> int:
    """Adds a lane for each of these rows on which the tree votes, and returns how many lanes there are."""
    if not in_bag.size:
        for row in range(top, bottom):
            lanes.row[n_lanes + row - top] = row
        return n_lanes + bottom - top
    for first in range(top & -64, bottom, 64):
        drawn: Any = 0
        for byte in range(first >> 3, min(first + 64, bottom + 7) >> 3):
            drawn |= int64(in_bag[uint64(tree), uint64(byte)]) << 8 * (byte & 7)
        voters = ~drawn & -1 << max(top - first, 0) & ~(-2 << min(bottom - first - 1, 63))
        while voters:
            lanes.row[n_lanes] = first + lowest_bit(voters)
            n_lanes, voters = n_lanes + 1, voters & voters - 1
    return n_lanes


@inline
def add_votes(lanes: Lanes, n_lanes: int, probabilities: Array, sums: Array, n_classes: int) -> None:
    for lane in range(n_lanes):
        voter, node = lanes.row[lane] * n_classes, ~lanes.target[lane] * n_classes
        for label in range(n_classes):
            sums[voter + label] += probabilities[node + label]


@kernel
def route(
    matrix: RawMatrix,
    packed: PackedTrees,
    votes: Votes,
    ends: Array,
    space: Lanes,
    tops: tuple[int, int, int],
    block: int,
) -> None:
    """Takes a block of rows from each of `range(*tops)`. Lanes are in order of tree, and so are votes.

    `votes.sums` is flat.
    """
    trees, lanes, (sums,) = bare(packed), bare(space), bare((votes.sums,))
    n_trees, n_classes = len(packed.root), len(votes.sums) // max(ends.shape[1], 1)
    for top in range(*tops):
        tree, row, bottom = 0, top, min(top + block, tops[1])
        while tree < n_trees:
            n_lanes, n_kept, needs = 0, 0, 0
            while tree < n_trees and n_lanes < LANES * 3 // 4:
                first, until = n_lanes, min(row + LANES - n_lanes, bottom)
                n_lanes = list_voters(lanes, first, votes.in_bag, tree, row, until)
                root = trees.root[tree]
                for lane in range(first, n_lanes):
                    lanes.tree[lane], lanes.moving[lane], lanes.word[lane] = tree, lane, root
                n_kept = n_lanes if tree < len(ends) else n_kept
                needs |= trees.needs[tree]
                tree, row = (tree, until) if until < bottom else (tree + 1, top)
            walk(matrix, trees, lanes, n_lanes, needs)
            for lane in range(n_kept):
                ends[uint64(lanes.tree[lane]), uint64(lanes.row[lane])] = ~lanes.target[lane]
            if n_classes == 2:  # a constant leaves no loop over classes
                add_votes(lanes, n_lanes, trees.probabilities, sums, 2)
            elif n_classes:
                add_votes(lanes, n_lanes, trees.probabilities, sums, n_classes)


MOST_CLASSES = 128  # NumPy sums a longer row in yet another order


@inline
def row_sum(table: Array, at: int, size: int) -> float:
    """In NumPy's order: eight running sums, those in pairs, and then the rest one by one."""
    a = b = c = d = e = f = g = h = 0.0
    for i in range(at, at + (size & ~7), 8):
        a, b, c, d = a + table[i], b + table[i + 1], c + table[i + 2], d + table[i + 3]
        e, f, g, h = e + table[i + 4], f + table[i + 5], g + table[i + 6], h + table[i + 7]
    total = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for i in range(at + (size & ~7), at + size):
        total += table[i]
    return total


@inline
def fill_nodes(trees: ClassCounts, smoothing: Smoothing, table: Array, start: int, stop: int) -> None:
    n_classes, commonest = smoothing.n_classes, 0
    for node in range(start, stop):
        at, above, size = node * n_classes, trees.parent[node] * n_classes, 0.0
        for entry in range(trees.count_first[node], trees.count_first[node + 1]):
            table[at + trees.count_class[entry]] = trees.evidence[entry]
            size += trees.evidence[entry]
        if above < 0:
            commonest = 0
            for label in range(n_classes):
                commonest = label if table[at + label] > table[at + commonest] else commonest
        elif smoothing.shrinkage:
            for label in range(n_classes):
                count, prior = table[at + label], table[above + label]
                table[at + label] = class_share(smoothing, count, size, prior, label != commonest)
        total = row_sum(table, at, n_classes)
        for label in range(n_classes):
            table[uint64(at + label)] /= total


@kernel
def fill_probabilities(trees: ClassCounts, smoothing: Smoothing, table: Array, start: int, stop: int) -> None:
    """Fills the rows of some whole trees' nodes in the flattened table, which starts as zeros."""
    (cells,), (n_classes, shrinkage, rare_rows) = bare((table,)), smoothing
    if n_classes == 2 and not rare_rows:  # constants leave no loops over classes
        fill_nodes(bare(trees), Smoothing(2, shrinkage, 0.0), cells, start, stop)
    else:
        fill_nodes(bare(trees), smoothing, cells, start, stop)
