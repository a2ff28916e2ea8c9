"""Trees as they grow on the device, a level of all of them at a time, and their one trip to the host."""

from typing import NamedTuple

import cupy
import numpy as np

from gpuami.devices.cuda.frontier import span
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import accumulate
from gpuami.devices.cuda.teams import item, over_items
from gpuami.devices.memory import Memory
from gpuami.devices.trees import Trees
from gpuami.rules.common import STOP, Array, Branches

NUMBER_BITS = 32


class Link:
    """The fields of a node's links. `MISSING_CHILD` counts from its first child, as its branches do."""

    PARENT, TESTED, MISSING_CHILD, FIRST_CHILD, FIRST_COUNT, N_COUNTS, FIRST_BRANCH, N_BRANCHES = range(8)


class GrowingTrees(NamedTuple):
    """Arrays with room to spare.

    Attributes:
        links: int64, shape (nodes, fields).
        gain: Each node's adjusted gain, in nats.
        order: int64. Each node's tree, above its own number.
        counts: int64. For each class of each node: the class, and its rows or with weights its `Sums`.
        branches: float64, shape (branches, 3): low, high and child. Nodes claim theirs in no fixed order.
        n_claimed: uint64, shape (1,).
    """

    links: Array
    gain: Array
    order: Array
    counts: Array
    branches: Array
    n_claimed: Array

    @classmethod
    def empty(cls, is_weighted: bool) -> "GrowingTrees":
        widths = Link.N_BRANCHES + 1, 4 if is_weighted else 2
        links, counts = (cupy.empty((0, width), np.int64) for width in widths)
        return cls(links, cupy.empty(0), links.ravel(), counts, cupy.empty((0, 3)), cupy.zeros(1, np.uint64))

    def with_room(self, n_nodes: int, n_counts: int, n_branches: int) -> "GrowingTrees":
        arrays = list(self)
        for i, length in enumerate([n_nodes, n_nodes, n_nodes, n_counts, n_branches]):
            if length > len(old := self[i]):
                arrays[i] = cupy.empty((2 * length, *old.shape[1:]), old.dtype)
                arrays[i].data.copy_from_device_async(old.data, old.nbytes)
        return GrowingTrees(*arrays)


class NodeArrays(NamedTuple):
    """Those of `Trees`. `sums` has a row for each of the sums in `GrowingTrees.counts`."""

    parent: Array
    column: Array
    gain: Array
    count_first: Array
    count_class: Array
    sums: Array


@Kernel
def number_nodes(trees: GrowingTrees, numbers: Array, n_counts: Array, n_branches: Array) -> None:
    i = item()
    if i < len(numbers):
        old = trees.order[i] & (1 << NUMBER_BITS) - 1
        trees.order[i], numbers[old] = old, i
        n_counts[i + 1] = trees.links[old, Link.N_COUNTS]
        n_branches[i + 1] = trees.links[old, Link.N_BRANCHES]


@Kernel
def copy_nodes(trees: GrowingTrees, numbers: Array, out: NodeArrays, branches: Branches) -> None:
    i = item()
    if i >= len(numbers):
        return
    links = trees.links[trees.order[i]]
    first_child = numbers[links[Link.FIRST_CHILD]] if links[Link.N_BRANCHES] > 0 else numbers[i]
    out.parent[i] = numbers[links[Link.PARENT]] if links[Link.PARENT] >= 0 else np.int32(-1)
    out.column[i], out.gain[i] = links[Link.TESTED], trees.gain[trees.order[i]]
    missing = links[Link.MISSING_CHILD]
    branches.missing[i] = STOP if missing == STOP else first_child + missing
    for label in range(span(out.count_first, i)):
        at, own = out.count_first[i] + label, trees.counts[links[Link.FIRST_COUNT] + label]
        out.count_class[at] = own[0]
        for field in range(len(out.sums)):
            out.sums[field, at] = own[field + 1]
    for branch in range(span(branches.first, i)):
        at, ends = branches.first[i] + branch, trees.branches[links[Link.FIRST_BRANCH] + branch]
        branches.low[at], branches.high[at] = ends[0], ends[1]
        branches.child[at] = first_child + np.int32(ends[2])


def fetch_trees(device: Memory, trees: GrowingTrees, n_nodes: int, n_counts: int) -> tuple[Trees, Array]:
    """Each tree's nodes together, still breadth first, and the sums of their classes."""
    numbers, parent, column, missing = cupy.empty((4, n_nodes), np.int32)
    count_first, first = cupy.zeros((2, n_nodes + 1), np.int64)
    trees.order[:n_nodes].sort()
    over_items(number_nodes, n_nodes, trees, numbers, count_first, first)
    accumulate(count_first)
    accumulate(first)
    low, high = cupy.empty((2, int(device.fetch(first[-1]))))
    branches = Branches(first, low, high, cupy.empty(len(low), np.int32), missing)
    counts = cupy.empty(n_counts, np.int32), cupy.empty((trees.counts.shape[1] - 1, n_counts), np.int64)
    out = NodeArrays(parent, column, cupy.empty(n_nodes), count_first, *counts)
    over_items(copy_nodes, n_nodes, trees, numbers, out, branches)
    parent, column, gain, count_first, classes, sums = map(device.fetch, out)
    branches = Branches(*map(device.fetch, branches))
    return Trees(parent, column, branches, count_first, classes, sums[0], gain), sums
