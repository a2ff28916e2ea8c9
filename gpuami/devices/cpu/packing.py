"""Packs trees so that a step down one reads a single short record, and takes no branch.

Each node that is not a leaf has a record of int32 words: a 64-bit test, a column, and *targets*. A
target is the position of the next record, or ~node (numbered through all the trees) where a walk ends.
The first target is for a missing value. The test chooses among the others, in one of three ways:

    threshold   a double                        [at or below it, above it]
    table       NaN with a span and a least     [stop, for least, for least + 1, ...]
    search      NaN with the first branch       [stop, the number of branches, for each branch...]
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float64, int32, uint64

from gpuami.devices.cpu.compiler import inline, kernel
from gpuami.devices.cpu.intrinsics import bare
from gpuami.devices.idioms import lengths, read_only
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, STOP, Array, Branches
from gpuami.rules.lanes import int64, where

COLUMN, ABSENT, FIRST, SECOND, THRESHOLD_WORDS = range(2, 7)
NAN = 0x7FF8 << 48  # its lowest 32 bits hold the least value or the first branch, and the next 19 the span
WIDEST_SPAN = (1 << 19) - 1
LARGEST_CATEGORY = 2.0**30
SPARE_WORDS = 16  # for each branch that shares its child with another

HAS_TABLES, HAS_SEARCHES = 1, 2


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
