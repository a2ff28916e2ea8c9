"""SHAP values, with a thread for each tree and row. Trees are padded to one size by nodes that add 0."""

from collections.abc import Iterable, Iterator
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, ExplainedTree, ReadColumns
from gpuami.devices.cuda.grids import item, over_items
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.memory import pieces
from gpuami.rules.common import Array, Branches
from gpuami.rules.shap import PathTables, Scratch, add_point, find_states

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
