"""Cutting a tree back to a number of leaves. Every split has two children."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.editing import keep_splits
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF

Floats = NDArray[np.float64]

SHORTLIST = 3  # splits that are considered, for each that may be kept


def strongest(tree: Trees, worth: Floats, count: int) -> NDArray[np.bool_]:
    """Up to `count` splits: those of most worth, and all that lead to them."""
    best_below = np.where(tree.column == LEAF, -np.inf, worth)
    for level in tree.levels[:0:-1]:
        np.maximum.at(best_below, tree.parent[level], best_below[level])
    splits = np.zeros(tree.n_nodes, bool)
    splits[np.argsort(-best_below, kind="stable")[:count]] = True
    return splits & (tree.column != LEAF)


class BestSubtrees(NamedTuple):
    """For each number of splits, the subtree of most worth.

    Attributes:
        totals: That worth, for no split, one split and so on.
        on_left: For each node, and each number of splits below it, how many of those its first child takes.
    """

    tree: Trees
    totals: Floats
    on_left: dict[int, NDArray[np.intp]]

    @classmethod
    def of(cls, tree: Trees, worth: Floats, most_splits: int) -> "BestSubtrees":
        totals, on_left, of_leaf = dict[int, Floats](), {}, np.zeros(1)
        for node in np.flatnonzero(strongest(tree, worth, SHORTLIST * most_splits))[::-1].tolist():
            left, right = (totals.pop(int(tree.first_child[node]) + side, of_leaf) for side in (0, 1))
            below, on_left[node] = best_sums(left, right, most_splits)
            totals[node] = np.append(0.0, below + worth[node])
        return cls(tree, totals.get(0, of_leaf), on_left)

    @property
    def marginal_worth(self) -> float:
        """The highest minimum worth of a split under which the largest subtree is still the best."""
        return float(((self.totals[-1] - self.totals[:-1]) / np.arange(len(self.totals) - 1, 0, -1)).min())

    def largest(self) -> Trees:
        splits, pending = np.zeros(self.tree.n_nodes, bool), [(0, len(self.totals) - 1)]
        for node, count in pending:
            if count:
                splits[node], child = True, int(self.tree.first_child[node])
                left = int(self.on_left[node][count - 1])
                pending += [(child, left), (child + 1, count - 1 - left)]
        return keep_splits(self.tree, splits)


def best_sums(left: Floats, right: Floats, most: int) -> tuple[Floats, NDArray[np.intp]]:
    """For each k below `most`, the largest `left[i] + right[k - i]`, and its i."""
    if len(left) > len(right):
        sums, on_right = best_sums(right, left, most)
        return sums, np.arange(len(sums)) - on_right
    sums = np.full(min(len(left) + len(right) - 1, most), -np.inf)
    on_left = np.zeros(len(sums), np.intp)
    for i in range(min(len(left), most)):
        offered = left[i] + right[: len(sums) - i]
        better = np.flatnonzero(offered > sums[i : i + len(offered)])
        sums[i + better], on_left[i + better] = offered[better], i
    return sums, on_left
