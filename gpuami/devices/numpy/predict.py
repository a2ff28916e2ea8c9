"""Sending rows down fitted trees, and explaining where they end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.memory import pieces
from gpuami.devices.numpy.arrays import by_lanes, read
from gpuami.devices.trees import Trees
from gpuami.devices.votes import Votes, out_of_bag
from gpuami.rules.common import LEAF, STOP, Branches
from gpuami.rules.routing import child_of
from gpuami.rules.shap import PathTables, add_point, find_states, make_scratch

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
