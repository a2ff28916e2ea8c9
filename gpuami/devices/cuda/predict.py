"""Sending rows down fitted trees. A thread takes a row through every tree, so its votes add up in order."""

from typing import NamedTuple

from gpuami.devices.cuda.binning import Dense, read
from gpuami.devices.cuda.grids import item
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.votes import Votes
from gpuami.rules.common import LEAF, STOP, Array, Branches
from gpuami.rules.lanes import int64
from gpuami.rules.routing import child_of


class SentTrees(NamedTuple):
    """Those arrays of `Trees`, and each node's probabilities if the trees vote."""

    first_node: Array
    column: Array
    probabilities: Array
    branches: Branches


@Kernel
def route(matrix: Dense, trees: SentTrees, votes: Votes, ends: Array) -> None:
    first_node, columns, probabilities, branches = trees
    row = item()
    if row >= len(matrix.cells):
        return
    for tree in range(len(first_node) - 1):
        if tree < len(ends):
            ends[tree, row] = -1
        if votes.in_bag.size > 0:  # noqa: SIM102 (`cupyx.jit` computes both sides of an `and`)
            if (votes.in_bag[tree, row >> 3] >> (row & 7)) & 1 == 1:
                continue
        node = int64(first_node[tree])
        while columns[node] != LEAF:
            child = child_of(branches, node, read(matrix, row, columns[node]))
            if child == STOP:
                break
            node = child
        if tree < len(ends):
            ends[tree, row] = node
        for label in range(votes.sums.shape[1]):
            votes.sums[row, label] += probabilities[node, label]
