"""Sending rows down fitted trees, and their SHAP values.

A thread takes a row through every tree, so its votes add up in order. SHAP values have a thread for each tree
and row, and trees are padded to one size by nodes that add 0.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, ExplainedTree, ReadColumns
from gpuami.devices.cuda.binning import Dense, read
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.teams import item, over_items
from gpuami.devices.memory import pieces
from gpuami.devices.votes import Votes
from gpuami.rules.common import LEAF, STOP, Array, Branches
from gpuami.rules.lanes import int64
from gpuami.rules.routing import child_of
from gpuami.rules.shap import PathTables, Scratch, add_point, find_states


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


THREADS = 128


@Kernel
def shap_values(trees: PathTables, splits: Branches, values: Array, spaces: Scratch, out: Array) -> None:
    """Every array has a first axis of trees. Neighbouring threads take the same steps for other rows."""
    t, row = item() // values.shape[2], item() % values.shape[2]
    if t >= len(values):
        return
    parent, column, previous, child, value, factor, credit = trees
    paths = PathTables(parent[t], column[t], previous[t], child[t], value[t], factor[t], credit[t])
    branches = Branches(splits.first[t], splits.low[t], splits.high[t], splits.child[t], splits.missing[t])
    scratch = Scratch(spaces.state[t], spaces.product[t], spaces.total[t])
    find_states(paths, branches, values[t], scratch, row, row)
    for point in range(len(paths.factor)):
        add_point(paths, scratch, out[t], row, row, point)


def stacked(*arrays: NDArray[Any]) -> NDArray[Any]:
    stack = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), arrays[0].dtype)
    for own, array in zip(stack, arrays, strict=True):
        own[tuple(map(slice, array.shape))] = array
    return stack


def groups(trees: Iterable[ExplainedTree], room: int) -> Iterator[list[ExplainedTree]]:
    group, largest = list[ExplainedTree](), 0
    for tree in trees:
        group.append(tree)
        if len(group) * (largest := max(largest, sum(part.nbytes for part in tree.paths))) >= room:
            yield group
            group, largest = [], 0
    if group:
        yield group


def explain(
    device: Device, trees: Iterable[ExplainedTree], read: ReadColumns, sums: NDArray[Any], room: int
) -> None:
    for group in groups(trees, min(device.budget.free, device.host.budget.free) // 8):
        of_paths, of_branches, tested = zip(*group, strict=True)
        paths, (columns,) = PathTables(*device.send(*map(stacked, *of_paths))), device.send(stacked(*tested))
        branches = Branches(*device.send(*map(stacked, *of_branches)))
        on_host = 8 * (sums.shape[1] + columns.size * sums.shape[2])  # for each row, as is the next
        on_device = on_host + 8 * columns.size + 17 * paths.parent.size
        for rows in pieces(len(sums), min(room // on_host, device.budget.free // (2 * on_device))):
            values = device.send(read(rows, np.arange(sums.shape[1])))[0].take(columns, axis=0)
            shape = *paths.parent.shape, rows.stop - rows.start
            scratch = Scratch(cupy.zeros(shape, np.int8), cupy.ones(shape), cupy.zeros(shape))
            out = cupy.zeros((*columns.shape, sums.shape[2], shape[2]))
            given = paths, branches, values, scratch, out
            over_items(shap_values, len(group) * shape[2], *given, threads=THREADS)
            for own, found in zip(tested, device.fetch(out), strict=True):
                sums[rows, own] += found[: len(own)].transpose(2, 0, 1)
            del values, out, scratch, given
