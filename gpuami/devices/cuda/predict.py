"""Sending rows down fitted trees. A thread takes a row through every tree, so its votes add up in order."""

from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.binning import Dense, read
from gpuami.devices.cuda.grids import item
from gpuami.devices.flat import Votes
from gpuami.rules.common import LEAF, STOP, Array, Branches
from gpuami.rules.lanes import int64
from gpuami.rules.routing import child_of


@Kernel
def route(
    matrix: Dense, first_node: Array, columns: Array, branches: Branches, votes: Votes, ends: Array
) -> None:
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
            ends[tree, row] = node - first_node[tree]
        for label in range(votes.sums.shape[1]):
            votes.sums[row, label] += votes.probabilities[node, label]
