"""Cutting back a grown tree."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Host
from gpuami.devices.editing import keep_splits
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, Array
from gpuami.rules.pruning import cut_back
from gpuami.tree.params import TreeParams
from gpuami.tree.weighting import evidence_of_splits, search_scales

LOWEST_MIN_GAIN = math.log(2)  # nats; where the discount on the minimum gain stops
BEYOND_DOUBT = 10.0  # nats above the minimum gain at which a split stays even if it changes no prediction


def estimated_errors(rows: NDArray[Any], errors: NDArray[Any], confidence: float) -> NDArray[np.float64]:
    """C4.5's estimate of a leaf's errors: the upper confidence limit of their binomial rate."""
    z = NormalDist().inv_cdf(1 - confidence)
    at_least_one = np.maximum(errors, 1)
    rate = np.minimum((at_least_one + 0.5) / rows, 1)
    margin = z * np.sqrt(rate * (1 - rate) / rows + (z / (2 * rows)) ** 2)
    limit = np.minimum(rows * (rate + z * z / (2 * rows) + margin) / (1 + z * z / rows), rows)
    # The normal approximation fails below one error, but with none the limit is known exactly.
    with_none = rows * (1 - confidence ** (1 / rows))
    return np.where(errors < 1, with_none + errors * (limit - with_none), limit)


def prune(tree: Trees, params: TreeParams, host: Host) -> Trees:
    """Keeps a subtree that is expected to make fewer errors and whose splits average the minimum gain."""
    if params.confidence is None or tree.n_nodes == 1:
        return tree
    starts, evidence, gain = tree.count_first[:-1], tree.evidence, evidence_of_splits(tree)
    if tree.is_weighted:
        evidence = evidence * (tree.scale / search_scales(tree)).repeat(np.diff(tree.count_first))
    rows = np.add.reduceat(evidence, starts, dtype=np.float64)
    row_weight = tree.weights / rows if tree.is_weighted else 1.0  # of an effective row
    errors = row_weight * estimated_errors(
        rows, rows - np.maximum.reduceat(evidence, starts), params.confidence
    )
    sure = BEYOND_DOUBT * tree.balance**2

    def kept(surplus: Array, errors: Array) -> Array:
        splits = tree.column != LEAF
        host.run(cut_back, tree.parent, surplus, errors, sure, np.zeros(3 * tree.n_nodes), splits)
        return splits

    if not params.needs_min_gain:
        return keep_splits(tree, kept(errors * np.nan, errors))
    min_gain = params.min_gain
    surplus = gain - min_gain
    surplus[0] -= min(min_gain / 2, 1.0)  # or one table of pure noise in five would still get a split
    splits = kept(surplus, errors)
    if splits[0]:
        # The less noise the classes turn out to have, the likelier that a mixed leaf hides structure.
        unexplained = (tree.entropies @ (splits[tree.parent] > splits) + 1) / (tree.entropies[0] + 1)
        discounted = min_gain + math.log(min(2 * unexplained, 1.0))
        splits = kept(gain - max(discounted, min(min_gain, LOWEST_MIN_GAIN)), errors)
    return keep_splits(tree, splits)
