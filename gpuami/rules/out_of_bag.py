"""What the rows that a tree never saw tell of its splits and its size. These rules have no lanes.

A split earns the covariance, over those rows, between the class rates that it gives a row and the row's own
class. A column that is unrelated to the class earns 0 on average, however many values it has. The sums are
not divided by the rows, so a split earns in proportion to the rows that reach it.

A *limit* is the fewest rows in a node that is split. A row that stops at its first node below one ends where
that limit would have left it, so one pass serves all. The product of two different trees' errors estimates an
endless forest's squared error.
"""

from typing import NamedTuple

from gpuami.rules.common import LEAF, Array, ClassCounts
from gpuami.rules.lanes import int64


class Unseen(NamedTuple):
    """The weight of a tree's unseen rows, as int64: in each node, and in each class that a node has."""

    size: Array
    count: Array


def count_unseen(
    trees: ClassCounts, ends: Array, labels: Array, weights: Array, listed: Array, out: Unseen
) -> None:
    """Adds each row to the leaf at which it ends, and to its class in the nearest node that has it.

    `ends` has shape (trees, rows), and is negative for a row that the tree has seen. `listed` is working
    space, with a place for each row.
    """
    for tree in range(len(ends)):
        n_listed = 0
        for row in range(ends.shape[1]):
            listed[n_listed] = row
            n_listed += ends[tree, row] >= 0
        for i in range(n_listed):
            node, label, weight = int64(ends[tree, listed[i]]), labels[listed[i]], weights[listed[i]]
            if trees.column[node] != LEAF:
                continue
            out.size[node] += weight
            while node >= 0:
                at, last = trees.count_first[node], trees.count_first[node + 1] - 1
                while at < last and trees.count_class[at] < label:
                    at += 1
                out.count[at] += weight * (trees.count_class[at] == label)
                node = -1 if trees.count_class[at] == label else trees.parent[node]


def earn(tree: ClassCounts, unseen: Unseen, place: Array, earned: Array) -> None:
    """Sums `unseen` up the tree, and adds to `earned` what each node's split earns.

    `place` is working space, with an element for each count.
    """
    for node in range(len(tree.parent) - 1, 0, -1):
        parent = tree.parent[node]
        if parent < 0 or not unseen.size[node]:
            continue
        unseen.size[parent], above = unseen.size[parent] + unseen.size[node], tree.count_first[parent]
        for at in range(tree.count_first[node], tree.count_first[node + 1]):
            while tree.count_class[above] < tree.count_class[at]:
                above += 1
            place[at] = above
            unseen.count[above] += unseen.count[at]
    for node in range(1, len(tree.parent)):
        parent, seen, surplus = tree.parent[node], 0.0, 0.0
        if parent >= 0 and 0 < unseen.size[node] < unseen.size[parent]:
            share = unseen.size[node] / unseen.size[parent]
            for at in range(tree.count_first[node], tree.count_first[node + 1]):
                seen += tree.evidence[at]
                surplus += tree.evidence[at] * (unseen.count[at] - share * unseen.count[place[at]])
            earned[parent] += surplus / seen


class Trial(NamedTuple):
    """Some trees and some rows.

    Attributes:
        parent, sizes: Each node's, as in `Trees`.
        shares: Each node's probabilities, shape (nodes, classes).
        ends: Shape (trees, rows). Negative where the tree has seen the row.
        labels, weights: Each row's.
    """

    parent: Array
    sizes: Array
    shares: Array
    ends: Array
    labels: Array
    weights: Array


def sum_errors(trial: Trial, limits: Array, errors: Array, squares: Array, products: Array) -> None:
    """For each ascending limit, adds to `squares` each tree's squared error, and to `products` each row's
    square of their sum. `errors` is working space of zeros, shape (limits, classes)."""
    for row in range(len(trial.labels)):
        for tree in range(len(trial.ends)):
            node = int64(trial.ends[tree, row])
            for at in range(len(limits) if node >= 0 else 0):
                while trial.parent[node] >= 0 and trial.sizes[trial.parent[node]] < limits[at]:
                    node = trial.parent[node]
                own, summed, square = trial.shares[node], errors[at], 0.0
                for label in range(len(own)):
                    error = (label == trial.labels[row]) - own[label]
                    summed[label], square = summed[label] + error, square + error * error
                squares[at] += trial.weights[row] * square
        for at in range(len(limits)):
            summed, square = errors[at], 0.0
            for label in range(len(summed)):
                summed[label], square = 0.0, square + summed[label] * summed[label]
            products[at] += trial.weights[row] * square
