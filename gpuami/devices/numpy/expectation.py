"""The expected MI of many children at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.memory import batches, pieces
from gpuami.rules.common import Nodes, Objective
from gpuami.rules.expectation import SERIES_FROM, class_expected_mi, margin_expected_mi
from gpuami.rules.weights import effective_child, in_weight

LANES = 1 << 13


def sum_expected_mi(
    objective: Objective, nodes: Nodes, node: NDArray[Any], child: NDArray[Any]
) -> NDArray[np.int64]:
    """For children of so many effective rows, with a lane for each distinct class total of each."""
    n_margins, sums = np.diff(nodes.first_margin)[node], np.empty(len(node), np.int64)
    for batch in batches(n_margins, LANES):
        repeats = n_margins[batch]
        margin = ranges(nodes.first_margin[node[batch]], repeats)
        with np.errstate(all="ignore"):  # lanes compute both sides of a choice
            parts = margin_expected_mi(
                objective, nodes, node[batch].repeat(repeats), child[batch].repeat(repeats), margin
            )
        sums[batch] = np.add.reduceat(parts, offsets(repeats)[:-1])
    return sums


def cache_expected_mi(objective: Objective, nodes: Nodes, entries: NDArray[Any]) -> None:
    node = np.searchsorted(nodes.first_row, entries, side="right") - 1
    nodes.expected_mi[entries] = 1 + sum_expected_mi(
        objective, nodes, node, entries - nodes.first_row[node] + 1
    )


def child_expected_mi(
    objective: Objective, nodes: Nodes, node: NDArray[Any], weight: NDArray[Any]
) -> NDArray[np.int64]:
    """What children of these weights add to a split's expected MI."""
    if not objective.is_adjusted:
        return np.zeros(weight.shape, np.int64)
    # An empty child adds nothing, just as one that takes the whole node.
    child = np.where(weight > 0, effective_child(objective, nodes, node, weight), nodes.effective[node])
    if objective.is_weighted:  # rows that stand for many have no place in the cache
        keys, inverse = np.unique(node << 32 | child, return_inverse=True)
        sums = sum_expected_mi(objective, nodes, keys >> 32, keys & 0xFFFFFFFF)
        return in_weight(objective, nodes.scale[node], sums[inverse].reshape(child.shape))
    entries = nodes.first_row[node] + child - 1
    known = nodes.expected_mi[entries]
    if not known.all():
        cache_expected_mi(objective, nodes, np.unique(entries[known == 0]))
        known = nodes.expected_mi[entries]
    return known - 1


def own_expected_mi(
    objective: Objective, child: NDArray[np.int64], totals: NDArray[np.int64]
) -> NDArray[np.int64]:
    """`Device.expected_mi`. A batch takes as long as its longest tail, so like means go together."""
    size = totals.sum(axis=0)
    cells = np.flatnonzero((totals > 0) & (child > 0) & (child < size))
    owner, total = cells % len(child), totals.take(cells)
    length = np.minimum(child[owner] * total // size[owner], SERIES_FROM).astype(np.uint8)
    order, found = length.argsort(kind="stable"), np.zeros(totals.size, np.int64)
    for same_way in np.split(order, [np.count_nonzero(length < SERIES_FROM)]):
        for part in pieces(len(same_way), LANES):
            at = owner[lanes := same_way[part]]
            with np.errstate(all="ignore"):  # lanes compute both sides of a choice
                found[cells[lanes]] = class_expected_mi(objective, size[at], child[at], total[lanes], 1)
    return found.reshape(totals.shape).sum(axis=0)
