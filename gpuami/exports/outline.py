"""Which nodes of a large tree to show, and in what order."""

import heapq
from numbers import Integral
from typing import NamedTuple

import numpy as np

from gpuami.data.phrases import counted
from gpuami.devices.trees import Trees
from gpuami.exports.conditions import Condition, child_conditions
from gpuami.rules.common import LEAF
from gpuami.tree.model import Model

# If not all of a node's children fit, at most this many of the largest are shown.
_FEW_CHILDREN = 8


class Entry(NamedTuple):
    """A node that is shown, or a `note` that stands for what is left out below `node`.

    `parent` is a position in the outline, or -1 for the root. `condition` leads to the node from there.
    """

    node: int
    parent: int
    depth: int
    condition: Condition | None = None
    note: str = ""


def outline(model: Model, max_depth: int | None = None, max_nodes: int | None = None) -> list[Entry]:
    """The entries in depth-first order. To meet `max_nodes`, the nodes with the most rows open first."""
    for name, limit, least in (("max_depth", max_depth, 0), ("max_nodes", max_nodes, 1)):
        if limit is not None and not (isinstance(limit, Integral) and limit >= least):
            raise ValueError(f"{name} must be None or a whole number of at least {least}, not {limit!r}")
    shown, leaves = _shown(model.tree, max_depth, max_nodes), leaves_below(model.tree)
    entries: list[Entry] = []
    pending = [Entry(0, -1, 0)]
    while pending:
        entry = pending.pop()
        entries.append(entry)
        if entry.note:
            continue
        here, depth = len(entries) - 1, entry.depth + 1
        children = child_conditions(model.tree, model.schema, entry.node)
        if hidden := sum(leaves[child] for child in children if not shown[child]):
            note = f"... {counted(hidden, 'more leaf', 'more leaves')}"
            pending.append(Entry(entry.node, here, depth, note=note))
        pending += [Entry(c, here, depth, test) for c, test in reversed(children.items()) if shown[c]]
    return entries


def _shown(tree: Trees, max_depth: int | None, max_nodes: int | None) -> list[bool]:
    n_shallow = tree.n_nodes if max_depth is None else tree.levels[min(max_depth, tree.depth)].stop
    if max_nodes is None or n_shallow <= max_nodes:
        return (np.arange(tree.n_nodes) < n_shallow).tolist()
    shown = [True] + [False] * (tree.n_nodes - 1)
    room, frontier = max_nodes - 1, [(0, 0)]
    while frontier and room >= 2:
        _, node = heapq.heappop(frontier)
        children = range(tree.first_child[node], min(tree.first_child[node + 1], n_shallow))
        largest = sorted((-int(tree.sizes[child]), child) for child in children)
        for rows, child in largest if len(largest) <= room else largest[: min(room, _FEW_CHILDREN)]:
            shown[child], room = True, room - 1
            heapq.heappush(frontier, (rows, child))
    return shown


def leaves_below(tree: Trees) -> list[int]:
    """The number of leaves at or below each node."""
    leaves, parent = (tree.column == LEAF).astype(int).tolist(), tree.parent.tolist()
    for node in range(tree.n_nodes - 1, 0, -1):
        leaves[parent[node]] += leaves[node]
    return leaves
