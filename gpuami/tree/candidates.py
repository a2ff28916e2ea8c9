"""The splits that a node tries in place of its best one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.engine import Engine
from gpuami.devices.level import Level
from gpuami.devices.splits import Records
from gpuami.rules.common import COLUMN, LOW, SCORE
from gpuami.rules.ties import score_key
from gpuami.rules.weights import rows_of
from gpuami.scoring.pairs.node import best_node_pairs, most_pair_columns
from gpuami.tree.params import TreeParams

LEADING_COLUMNS = 8
SMALLER_CHILD = 0.25, 0.45  # its least share of the node; an even split leaves more to gain below
PAIR_SCAN, BYTES_PER_REPEAT = "the scan for pairs", 40  # it lists every copy of a repeated row
LEADING_PAIRS = 2


class Builder(NamedTuple):
    """What growing one tree takes. `planes` gives `node_planes` for a node and some columns."""

    engine: Engine
    params: TreeParams
    planes: Callable[[Level, NDArray[np.intp]], NDArray[np.uint64]]


def candidates(builder: Builder, node: Level, greedy: Records, n_singles: int, pair_work: int) -> Records:
    """Distinct splits of one node, `greedy` first.

    Those of the leading columns follow, up to `n_singles`, and those of columns that pay only as a pair,
    as far as `pair_work` operations can find them.
    """
    n_rows, least = int(rows_of(node.sums.count.sum())), node.objective.min_samples_leaf
    best = builder.engine.every_split(node)[0]
    leading = np.argsort(-score_key(best[:, SCORE]), kind="stable")
    leading = leading[best[leading, SCORE] > -np.inf]
    paired = interacting_columns(builder, node, leading, pair_work) if pair_work else leading[:0]
    if not n_singles and not len(paired):
        return greedy[None]
    leading = leading[:LEADING_COLUMNS]
    tried = np.append(leading, paired)
    cuts = [best[tried]]
    del best  # it has a record for every column
    for share in SMALLER_CHILD:
        even = node.with_least_leaf(max(math.ceil(share * n_rows), least))
        cuts.append(builder.engine.every_split(even)[0, tried])
    singles = distinct([greedy[None], *(cut[: len(leading)] for cut in cuts)])
    return distinct([singles[: n_singles + 1], *(cut[len(leading) :] for cut in cuts)])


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


def distinct(parts: list[Records]) -> Records:
    """The first record of each (column, low), in order. A complex number makes one key of the two."""
    records = np.concatenate(parts)
    records = records[records[:, SCORE] > -np.inf]
    return records[np.sort(np.unique(records[:, COLUMN] + 1j * records[:, LOW], return_index=True)[1])]
