"""A fitted tree, as flat arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpuami.rules.layout import LEAF, Branches

LOPSIDED = 0.95
TELLING_ROWS = 10.0  # of a rare class: a node that would expect fewer says little by lacking them


def is_lopsided(totals: NDArray[np.int64]) -> bool:
    """Whether all classes but one are rare."""
    return bool(totals.max() >= LOPSIDED * totals.sum())


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in breadth-first order: the root is 0, and `parent` never decreases.

    Attributes:
        parent: Shape (nodes,); -1 for the root. A node has no children or at least two.
        column: The column that each node tests, or `LEAF`. Shape (nodes,).
        branches: Where each node sends a value. Children are node numbers; leaves have no branches.
        count_first: Node i's classes are `count_first[i]:count_first[i + 1]` of the next two arrays.
        count_class: The classes that reach each node, ascending within it.
        count: Their training rows, each at least 1.
        merit: What each split earned, summed over its rows; 0 for leaves. Shape (nodes,). Under AMI
            it is the excess over chance in nats, and may be negative.
    """

    parent: NDArray[np.int32]
    column: NDArray[np.int32]
    branches: Branches
    count_first: NDArray[np.int64]
    count_class: NDArray[np.int32]
    count: NDArray[np.int64]
    merit: NDArray[np.float64]

    @property
    def n_nodes(self) -> int:
        return len(self.parent)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.column == LEAF))

    @property
    def depth(self) -> int:
        return len(self.levels) - 1

    @cached_property
    def first_child(self) -> NDArray[np.intp]:
        """Node i's children are `first_child[i]:first_child[i + 1]`. Shape (nodes + 1,)."""
        return np.searchsorted(self.parent, np.arange(self.n_nodes + 1))

    @cached_property
    def levels(self) -> list[slice]:
        """The nodes at each depth."""
        bounds = [0, 1]
        while bounds[-1] < self.n_nodes:
            bounds.append(int(self.first_child[bounds[-1]]))
        return [slice(*pair) for pair in pairwise(bounds)]

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The training rows of each node."""
        return np.add.reduceat(self.count, self.count_first[:-1])

    @property
    def lopsided(self) -> bool:
        return is_lopsided(self.count[: self.count_first[1]])

    def class_counts(self, nodes: slice, n_classes: int) -> NDArray[np.int64]:
        """The training rows of a range of nodes, shape (nodes, n_classes)."""
        first = self.count_first[nodes.start : nodes.stop + 1]
        stored = slice(first[0], first[-1])
        counts = np.zeros((len(first) - 1, n_classes), np.int64)
        counts[np.arange(len(counts)).repeat(np.diff(first)), self.count_class[stored]] = self.count[stored]
        return counts

    def distributions(self, n_classes: int, shrinkage: float, ranks: bool) -> Iterator[NDArray[np.float64]]:
        """Each level's class probabilities, shape (nodes, n_classes).

        A node's counts gain `shrinkage` pseudo-rows, spread like its parent's probabilities. If the
        tree `ranks` rare classes, their probabilities fall more slowly still. Levels come one at a
        time because nodes x classes can be very large.
        """
        above, above_start = None, 0
        rare = np.arange(n_classes) != self.count_class[self.count[: self.count_first[1]].argmax()]
        for nodes in self.levels:
            counts = self.class_counts(nodes, n_classes)
            shares = counts.astype(np.float64)
            if above is not None and shrinkage:
                parents, sizes = above[self.parent[nodes] - above_start], self.sizes[nodes, None]
                shares = (counts + shrinkage * parents) / (sizes + shrinkage)
                if ranks:
                    rows = np.minimum(sizes, TELLING_ROWS / parents.clip(min=1e-12))
                    shares = np.maximum(shares, rare * (counts + rows * parents) / (sizes + rows))
            shares /= shares.sum(axis=1, keepdims=True)
            above, above_start = shares, nodes.start
            yield shares
