"""The splits that a node tries in place of its best one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.engine import Engine
from gpuami.devices.level import Level
from gpuami.devices.splits import Records
from gpuami.rules.common import COLUMN, LOW, SCORE
from gpuami.rules.ties import score_key
from gpuami.scoring.pairs.node import best_node_pairs, most_pair_columns
from gpuami.tree.params import TreeParams

SINGLE, PAIRED = 1, 2  # why a column is tried
LEADING_COLUMNS = 8
SMALLER_CHILD = 0.25, 0.45  # its least share of the node; an even split leaves more to gain below
PAIR_SCAN, BYTES_PER_REPEAT = "the scan for pairs", 40  # it lists every copy of a repeated row
LEADING_PAIRS = 2


class Builder(NamedTuple):
    """What growing one tree takes. `planes` gives `node_planes` for a node and some columns."""

    engine: Engine
    params: TreeParams
    planes: Callable[[Level, NDArray[np.intp]], NDArray[np.uint64]]


def candidates(
    builder: Builder, level: Level, greedy: Records, n_singles: int, pair_work: NDArray[np.int64]
) -> tuple[NDArray[np.intp], Records]:
    """Distinct splits of each node, `greedy` first, and whose they are. They are in order of node.

    Up to `n_singles` are of the leading columns. Others are of columns that pay only as a pair, as far as a
    node's `pair_work` operations can find them. No pairs are tried just below a weak split, since that
    parts the rows by chance, and its node has tried them.
    """
    engine, n, pair_work = builder.engine, len(level), pair_work * (level.paths.n_weak == 0)
    if not (n_singles or pair_work.any()):
        return np.arange(n), greedy
    best = engine.every_split(level)
    order = np.argsort(-score_key(best[..., SCORE]), axis=1, kind="stable")
    tried = np.zeros(order.shape, np.int8)
    tried[np.arange(n)[:, None], order[:, : min(LEADING_COLUMNS, n_singles + 1)]] = SINGLE * (n_singles > 0)
    for own in np.flatnonzero(pair_work).tolist():
        leading, alone = order[own, best[own, order[own], SCORE] > -np.inf], level.select(np.array([own]))
        tried[own, interacting_columns(builder, alone, leading, int(pair_work[own]))] = PAIRED
    node, place = np.take_along_axis(tried, order, axis=1).nonzero()
    if not len(node):
        return np.arange(n), greedy
    column, least = order[node, place], level.objective.min_samples_leaf
    shares = SMALLER_CHILD if n_singles >= LEADING_COLUMNS or pair_work.any() else ()
    even = [engine.splits_of(level.with_least_leaf(least, share), node, column) for share in shares]
    records = np.concatenate([greedy, best[node, column], *even])
    kind = np.concatenate([np.zeros(n, np.int8), *[tried[node, column]] * (1 + len(even))])
    node = np.concatenate([np.arange(n), *[node] * (1 + len(even))])
    # A complex number makes one key of a node's column and its cut.
    (kept,) = (records[:, SCORE] > -np.inf).nonzero()
    keys = node * order.shape[1] + records[:, COLUMN] + 1j * records[:, LOW]
    kept = kept[np.unique(keys[kept], return_index=True)[1]]
    kept = kept[np.lexsort((kept, kind[kept], node[kept]))]
    rank = np.arange(len(kept)) - node[kept].searchsorted(node[kept])
    kept = kept[(rank <= n_singles) | (kind[kept] == PAIRED)]
    return node[kept], records[kept]


def interacting_columns(
    builder: Builder, node: Level, leading: NDArray[np.intp], work: int
) -> NDArray[np.intp]:
    """The columns of the pairs that beat chance. If there are too many to try, the leading ones are."""
    columns = np.sort(leading[: most_pair_columns(node, work)])
    if len(columns) < 2:
        return columns[:0]
    device, n_repeats = builder.engine.device, int(node.sums.rows.sum() - node.totals.sum())
    device.host.budget.reserve(PAIR_SCAN, BYTES_PER_REPEAT * n_repeats)
    pairs = best_node_pairs(device, node, columns, builder.planes(node, columns), LEADING_PAIRS)
    del device.host.budget.reserved[PAIR_SCAN]
    return np.union1d(pairs.first, pairs.second)
