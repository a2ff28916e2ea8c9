"""What a pruned AMI tree does differently on a table with more columns than rows.

Thousands of columns may matter there, so the minimum gain is lowered. Dozens may divide a node's rows in
the very same way, so the one that does it by the widest margin is tested.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import FEW_VALUES
from gpuami.devices.engine import Engine
from gpuami.devices.idioms import lengths
from gpuami.devices.level import Level
from gpuami.devices.memory import pieces
from gpuami.devices.trees import Trees, extract
from gpuami.devices.votes import NO_SHARES, NONE_IN_BAG, Votes
from gpuami.rules.common import LEAF, SCORE, STOP
from gpuami.rules.refining import DECIMALS, midway
from gpuami.tree.baseline import read_columns
from gpuami.tree.orders import read_cells

MOST_ROWS = 1024  # with more, columns seldom tie
BLOCK_CELLS = 1 << 20


def n_telling_columns(engine: Engine, root: Level, n_columns: int) -> int:
    """How many beat, at the root, what the best of all would reach by chance."""
    best = engine.every_split(root)[0]
    return int(np.sum((best[:, SCORE] > -np.inf) & (root.adjusted_gains(best) > math.log(n_columns))))


def with_widest_margins(
    engine: Engine, tree: Trees, rows: NDArray[np.int32], is_free: NDArray[np.bool_]
) -> Trees:
    """The same division of the rows at every node. Only thresholds on columns that are `is_free` change."""
    first, low, high, child, missing = tree.branches
    is_cut = (lengths(first) == 2) & (missing == STOP) & is_free[tree.column]
    if tree.sizes[0] > MOST_ROWS or not is_cut.any():
        return tree
    host, tested = engine.device.host, np.unique(tree.column)[1:]
    cells = np.concatenate(engine.over_columns(cells_of_columns, rows, tested)).T
    places = np.where(tree.column == LEAF, LEAF, tested.searchsorted(tree.column)).astype(np.int32)
    packed = host.pack(replace(tree, column=places), NO_SHARES)
    [ends] = host.route(cells, packed, 1, Votes(NO_SHARES, NONE_IN_BAG))
    offers = np.concatenate(engine.over_columns(widest_margins, tree, rows, ends, is_free))
    widest = offers[offers[:, 0].argmax(axis=0), :, np.arange(tree.n_nodes)]
    margin, column, below, above, is_flipped = widest.T
    (nodes,) = (is_cut & (margin > 0)).nonzero()
    tree.column[nodes], high[first[nodes]] = column[nodes], midway(DECIMALS, below[nodes], above[nodes])
    low[first[nodes] + 1] = np.nextafter(high[first[nodes]], np.inf)
    order, flipped = [0], nodes[is_flipped[nodes] > 0]
    child[first[flipped]], child[first[flipped] + 1] = child[first[flipped] + 1], child[first[flipped]]
    for node in order:  # the child with the lower values must come first
        order += list(range(*tree.first_child[node : node + 2]))[:: -1 if node in flipped else 1]
    numbers = np.append(np.argsort(order), -1).astype(np.int32)
    return extract(tree, np.array(order), tree.column[order] != LEAF, numbers)


def cells_of_columns(
    binned: BinnedMatrix, start: int, rows: NDArray[np.int32], columns: NDArray[Any]
) -> NDArray[Any]:
    own = columns[(start <= columns) & (columns < start + len(binned.exact))]
    return read_columns(binned.matrix, rows, own - start) if len(own) else np.empty((0, len(rows)), np.int8)


@np.errstate(all="ignore")  # infinite and missing values give no margin
def widest_margins(
    binned: BinnedMatrix,
    start: int,
    tree: Trees,
    rows: NDArray[np.int32],
    ends: NDArray[np.int32],
    is_free: NDArray[np.bool_],
) -> NDArray[np.float64]:
    """For each block of columns and each node, the widest gap between its children, over the column's range.

    Shape (blocks, 5, nodes): that, the column, the values below the gap and above it, and whether it is the
    second child that lies below.
    """
    own, nodes = np.arange(start, start + len(binned.exact)), np.arange(tree.n_nodes)
    columns = own[is_free[own] & ((binned.bins.size > FEW_VALUES) | np.isin(own, tree.column))]
    offers, left = [np.zeros((5, tree.n_nodes))], tree.first_child[:-1].clip(max=tree.n_nodes - 2)
    for part in pieces(len(columns), BLOCK_CELLS // len(rows)):
        cells = read_cells(binned.matrix, slice(None), columns[part] - start)
        least, most = np.empty((2, tree.n_nodes, cells.shape[1]))
        for node in nodes[::-1]:
            if tree.column[node] == LEAF:
                reached = cells[rows[ends == node]]
                least[node], most[node] = reached.min(axis=0), reached.max(axis=0)
            else:
                children = slice(left[node], left[node] + 2)
                least[node], most[node] = least[children].min(axis=0), most[children].max(axis=0)
        below, above = np.minimum(most[left], most[left + 1]), np.maximum(least[left], least[left + 1])
        margins = np.fmax((above - below) / (np.fmax.reduce(most) - np.fmin.reduce(least)), 0)
        at = nodes, margins.argmax(axis=1)
        is_flipped = most[left, at[1]] > below[at]
        offers.append(np.array([margins[at], columns[part][at[1]], below[at], above[at], is_flipped]))
    return np.array(offers)
