"""Nodes' probabilities, sending rows down fitted trees, and explaining where they end."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.memory import batches, pieces
from gpuami.devices.numpy.arrays import by_lanes, read
from gpuami.devices.trees import Trees
from gpuami.devices.votes import Votes, out_of_bag
from gpuami.rules.common import LEAF, STOP, Branches
from gpuami.rules.probabilities import Smoothing, class_share
from gpuami.rules.routing import child_of
from gpuami.rules.shap import PathTables, add_point, find_states, make_scratch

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


LANES = 1 << 12  # with fewer rows, several trees are walked together


def route(device: Device, matrix: Matrix, packed: Any, n_ends: int, votes: Votes) -> NDArray[np.int32]:
    (trees, probabilities), n_rows, roots = packed, matrix.shape[0], packed[0].first_node[:-1]
    ends, every_row = np.full((n_ends, n_rows), -1, np.int32), np.arange(n_rows)
    for part in pieces(len(roots), LANES * (4 if votes.in_bag.size else 1) // max(n_rows, 1)):
        voters = [out_of_bag(votes.in_bag, tree, n_rows) for tree in range(part.start, part.stop)]
        rows = [every_row[chosen] for chosen in voters]
        nodes = _walk(device, matrix, trees, np.concatenate(rows), roots[part].repeat([*map(len, rows)]))
        for tree, chosen, walked in zip(range(part.start, part.stop), voters, rows, strict=True):
            own, nodes = nodes[: len(walked)], nodes[len(walked) :]
            if tree < n_ends:
                ends[tree, chosen] = own
            if votes.sums.size:
                votes.sums[chosen] += probabilities.take(own, axis=0)
    return ends


def _walk(
    device: Device, matrix: Matrix, trees: Trees, rows: NDArray[np.intp], roots: NDArray[np.int64]
) -> NDArray[np.int32]:
    """The node at which each row ends, from its root."""

    def walk_lanes(part: slice) -> NDArray[Any]:
        ends, row = roots[part], rows[part]
        moving = np.flatnonzero(trees.column[ends] != LEAF)
        while len(moving):
            node = ends[moving]
            child = child_of(trees.branches, node, read(matrix, row[moving], trees.column[node]))
            ends[moving] = np.where(child == STOP, node, child)
            moving = moving[(child != STOP) & (trees.column[child] != LEAF)]
        return ends

    return by_lanes(device, walk_lanes, len(rows), np.int32)


def shap_values(
    device: Device, paths: PathTables, branches: Branches, values: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Every row and point at once: where a rule reads one lane, these arrays hold (points, rows)."""
    lanes, every = (len(paths.factor), values.shape[1]), slice(None)
    scratch, out = make_scratch(np, paths, *lanes), np.zeros((len(values), len(paths.value), *lanes))
    find_states(paths, branches, values, scratch, every, every)
    add_point(paths, scratch, out, every, every, every)
    return out.sum(axis=2)
