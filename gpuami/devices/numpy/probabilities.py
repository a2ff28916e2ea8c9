"""The class probabilities of nodes, a level at a time."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.memory import batches
from gpuami.devices.trees import Trees
from gpuami.rules.probabilities import Smoothing, class_share

CELLS = 1 << 16  # of the trees that are computed together


def probabilities(trees: Trees, smoothing: Smoothing) -> NDArray[np.float64]:
    first, table = trees.first_node, np.empty((trees.n_nodes, smoothing.n_classes))
    for part in batches(np.diff(first) * smoothing.n_classes, CELLS):
        nodes = np.arange(first[part.start], first[part.stop])
        table[nodes] = _by_levels(trees, smoothing, nodes, nodes)
    return table


def node_probabilities(trees: Trees, smoothing: Smoothing, nodes: NDArray[Any]) -> NDArray[np.float64]:
    """Of some distinct, ascending nodes, shape (nodes, n_classes).

    Only their ancestors are computed, because all nodes x classes can be very large.
    """
    needed, above = np.zeros(trees.n_nodes + 1, bool), nodes
    needed[-1] = True  # a root's parent
    while len(above):
        needed[above] = True
        above = trees.parent[above]
        above = above[~needed[above] & bool(smoothing.shrinkage)]
    return _by_levels(trees, smoothing, np.flatnonzero(needed[:-1]), nodes)


def _by_levels(
    trees: Trees, smoothing: Smoothing, nodes: NDArray[Any], wanted: NDArray[Any]
) -> NDArray[np.float64]:
    """`nodes` ascend, and include `wanted`. With shrinkage, they include their own ancestors."""
    parent, own = trees.parent[nodes], np.arange(len(nodes))
    parent = np.where((parent < 0) | (smoothing.shrinkage == 0), own, nodes.searchsorted(parent))
    depth, ancestor = (parent != own).astype(np.intp), parent
    while (further := depth[ancestor]).any():  # each round doubles the steps to the ancestor
        depth, ancestor = depth + further, ancestor[ancestor]
    order, place, output = depth.argsort(kind="stable"), np.empty_like(own), np.full(len(own), -1)
    place[order], output[nodes.searchsorted(wanted)] = own, np.arange(len(wanted))
    nodes, parent, output = nodes[order], place[parent[order]], output[order]

    n_counts = trees.count_first[nodes + 1] - trees.count_first[nodes]
    stored, first, owner = ranges(trees.count_first[nodes], n_counts), offsets(n_counts), own.repeat(n_counts)
    amounts, classes = trees.evidence[stored], trees.count_class[stored]
    sizes, found = np.bincount(owner, amounts)[:, None], np.empty((len(wanted), smoothing.n_classes))
    shares, commonest, above = found, own, 0  # of the level above
    for start, stop in pairwise(offsets(np.bincount(depth)).tolist()):
        counts, at = np.zeros((stop - start, smoothing.n_classes)), slice(first[start], first[stop])
        counts[owner[at] - start, classes[at]] = amounts[at]
        if start:
            ups = parent[start:stop] - above
            commonest = commonest[ups]
            is_rare = smoothing.rare_rows and np.arange(smoothing.n_classes) != commonest[:, None]
            shares = class_share(smoothing, counts, sizes[start:stop], shares.take(ups, axis=0), is_rare)
        else:
            shares, commonest = counts, counts.argmax(axis=1)
        shares /= shares.sum(axis=1, keepdims=True)
        is_wanted, above = output[start:stop] >= 0, start
        found[output[start:stop][is_wanted]] = shares[is_wanted]
    return found
