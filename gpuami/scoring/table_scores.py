"""Scoring tables of counts on the host, by the rules with which devices score their histograms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Host
from gpuami.devices.idioms import offsets
from gpuami.rules.common import Objective
from gpuami.rules.criteria import Gain, Parent, purity, score_split, term
from gpuami.rules.expectation import log_term
from gpuami.rules.weights import design_term, effective_rows, in_weight, node_scale
from gpuami.scoring.counts import ColumnCounts

Ints = NDArray[np.int64]


def scales_of(weights: Ints, squares: Ints) -> NDArray[np.float64]:
    """The weight of one effective row, from each class's sums along the first axis, as in a tree's node."""
    size, n_classes = weights.sum(axis=0), np.count_nonzero(weights, axis=0)
    design = design_term(size, weights.clip(min=1), squares).sum(axis=0)
    return node_scale(size.clip(min=1), squares.sum(axis=0), design, n_classes).clip(min=1)


class TableScorer:
    """Scores the tables of nodes that have known class totals, and remembers their expected MI.

    A table's last three axes are the classes, the nodes and the columns.

    Args:
        objective: On the host.
        totals: Shape (classes, nodes).
    """

    def __init__(self, host: Host, objective: Objective, totals: Ints) -> None:
        self.host, self.objective, self.totals = host, objective, totals
        self.distinct, self.kind = np.unique(totals, axis=1, return_inverse=True)
        # Larger children have no place in the cache, so frequencies and many nodes cannot swell it.
        self.most = 16 * host.budget.cells() // self.distinct.shape[1]
        self.first = offsets(self.distinct.sum(axis=0).clip(max=self.most) + 1)
        self.cache = np.zeros(self.first[-1], np.int64)  # 1 more than the expected MI, once that is known

    def expected_mi(self, sizes: NDArray[Any], totals: Ints | None = None) -> Ints:
        """What children of these sizes, shape (..., nodes, columns), add to their tables' expected MI.

        `totals`, shape (classes, nodes, columns), is for tables that may lack some of their nodes' rows.
        """
        is_cached, known = sizes <= self.most, self.totals[..., None]
        if totals is not None:
            is_cached &= (totals == known).all(axis=0)
        entries = sizes * is_cached + self.first[self.kind.ravel(), None]
        found = self.cache.take(entries)
        if not found.all():
            is_new = np.zeros(len(self.cache), bool)
            is_new[entries] = found == 0
            new = np.flatnonzero(is_new)
            kind = np.searchsorted(self.first, new, side="right") - 1
            children, of_nodes = new - self.first[kind], self.distinct.take(kind, axis=1)
            self.cache[new] = 1 + self.host.expected_mi(self.objective, children, of_nodes)
            found = self.cache.take(entries)
        if not is_cached.all():
            at = np.flatnonzero(~is_cached)
            own = np.broadcast_to(known if totals is None else totals, (len(known), *sizes.shape[-2:]))
            own = own.reshape(len(own), -1).take(at % own[0].size, axis=1)
            found.flat[at] = 1 + self.host.expected_mi(self.objective, sizes.take(at).astype(np.int64), own)
        return found - 1

    def purity(self, children: NDArray[Any]) -> Ints:
        """Minus the impurity of each set of rows whose class counts these are."""
        return purity(self.objective, term(self.objective, children).sum(axis=-3), children.sum(axis=-3))

    def adjusted_purity(self, children: NDArray[Any]) -> Ints:
        """The same, less what chance would add to it."""
        return self.purity(children) - self.expected_mi(children.sum(axis=-3))

    def scores(self, counts: ColumnCounts) -> NDArray[np.float64]:
        """Each table's score under its own class totals, shape (nodes, columns). Every line is a value."""
        objective, tables = self.objective, counts.tables.astype(np.int64, copy=False)
        sizes, totals = tables.sum(axis=1), tables.sum(axis=0)
        size, scale, chance = totals.sum(axis=0), np.ones(1), (sizes, totals)
        if counts.squares is not None:
            scale = scales_of(totals, counts.squares.sum(axis=0))
            chance = effective_rows(sizes, scale) * (sizes > 0), effective_rows(totals, scale) * (totals > 0)
        expected = self.expected_mi(*chance).sum(axis=0) if objective.is_adjusted else 0
        whole = log_term(objective, size)
        entropy, split_info = (whole - log_term(objective, part).sum(axis=0) for part in (totals, sizes))
        parent = Parent(0, size, size, scale, entropy, self.purity(totals), 0.0)
        split = Gain(self.purity(tables).sum(axis=0) - parent.purity, split_info)
        scores, _ = score_split(objective, parent, split, 0, in_weight(objective, scale, expected))
        return np.where(np.count_nonzero(sizes, axis=0) > 1, scores, 0.0)
