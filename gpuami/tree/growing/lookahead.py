"""Choosing a split by the subtree that follows it.

A node tries several splits, finishes each greedily, and keeps the one whose pruned subtree is worth most.
The candidates of a whole level grow together, as the roots of one more level.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Host
from gpuami.devices.engine import Engine, Roots, Step
from gpuami.devices.level import Level, Paths
from gpuami.devices.memory import BYTES_PER_ROW, batches, pieces
from gpuami.devices.splits import Records, first_of_each
from gpuami.devices.trees import Trees
from gpuami.rules.common import COLUMN, LEAF, LOW, SCORE
from gpuami.rules.pruning import cut_back
from gpuami.rules.ties import score_key
from gpuami.scoring.pairs.node import best_node_pairs, most_pair_columns
from gpuami.tree.growing.grower import Progress, grow
from gpuami.tree.growing.pruning import BestSubtrees, prune
from gpuami.tree.params import TreeParams

SINGLE, PAIRED = 1, 2  # why a column is tried
LEADING_COLUMNS = 8
SMALLER_CHILD = 0.25, 0.45  # its least share of the node; an even split leaves more to gain below
PAIR_SCAN, BYTES_PER_REPEAT = "the scan for pairs", 40  # it lists every copy of a repeated row
LEADING_PAIRS = 2
Floats = NDArray[np.float64]

LEVEL_WORK = 1 << 27  # the cells (rows times columns) that the candidates of one level may visit
CLASSES_PER_VISIT = 32  # scoring slows with more classes, so a row counts once for every so many of them
# A root may spend so many operations on pairs for each of its cells, and each level below half as many.
PAIR_WORK_PER_CELL = 64
PAIR_WORK = 1 << 20, 1 << 27  # the least and the most for any node
HORIZON = 4  # levels of a candidate's subtree
FEW_SINGLES = 3  # are tried, unasked, in a tree that may be larger than that: more gain it little
RIGHT_ROW = 6.0  # nats that a small tree of balanced classes is credited for each row that it gets right
# A node is *stuck* if it has so many rows and this share of the root's entropy, and its best split beats
# what chance would give by no more than this many nats.
STUCK_ROWS, STUCK_SHARE, STUCK_MARGIN = 200, 0.4, 2.0
DECIMALS = 6  # worths, in nats, that agree to this many places are tied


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


def grow_ahead(builder: Builder, root: Level, progress: Progress | None) -> Trees:
    """One tree, pruned and within its limits: the greedy one, unless looking ahead finds a better."""
    engine, params, host = builder.engine, builder.params, builder.engine.device.host
    greedy = grow(engine, root, progress)
    if greedy.n_nodes == 1:
        return greedy
    tree, most_leaves = prune(greedy, params, host), params.max_leaf_nodes or math.inf
    tries_singles = params.tries_singles
    tries_pairs = params.looks_ahead and is_stuck_somewhere(greedy, params.n_columns)
    if not (tries_singles or tries_pairs or tree.n_leaves > most_leaves):
        return tree

    credit = params.is_small * RIGHT_ROW * (greedy.balance * clarity(tree)) ** 2 / root.scales[0]
    valuation = Valuation(credit, min_worth=max(params.min_gain - 1, 0.0))

    def within_limit(tree: Trees) -> tuple[Trees, float]:
        """Its best subtree under `max_leaf_nodes`, and the minimum worth of a split that this implies."""
        if tree.n_leaves <= most_leaves:
            return tree, 0.0
        best = BestSubtrees.of(tree, valuation.worth(tree), int(most_leaves) - 1)
        return best.largest(), best.marginal_worth

    tree, min_worth = within_limit(tree)
    if not (tries_singles or tries_pairs):
        return tree
    valuation.min_worth = max(valuation.min_worth, min_worth)
    is_thorough = params.most_leaves <= 2**HORIZON or params.lookahead != "auto"
    most_singles = (LEVEL_WORK if is_thorough else FEW_SINGLES) * tries_singles
    stepper = Lookahead(builder, valuation, float(root.entropies[0]), most_singles)
    ahead = grow(engine, root, stepper=stepper)
    if not stepper.has_differed:
        return tree
    return max(tree, within_limit(prune(ahead, params, host))[0], key=valuation.total)


def clarity(tree: Trees) -> float:
    """1 if the tree explains half of the classes' entropy or more, and falling to 0 as they get noisier.

    A tree of noisy classes is used for its probabilities, which the adjusted gain serves by itself. But
    weights say what each error costs, as in boosting, and then errors count in full.
    """
    explained = 1 - tree.entropies @ (tree.column == LEAF) / tree.entropies[0]
    return 1.0 if tree.is_weighted else min(round(2 * float(explained), DECIMALS), 1.0)


def is_stuck(
    rows: NDArray[np.int64], entropy_share: Floats, gain: Floats | float, n_columns: int
) -> NDArray[np.bool_]:
    is_large = (rows >= STUCK_ROWS) & (entropy_share >= STUCK_SHARE)
    return is_large & (gain <= math.log(n_columns) + STUCK_MARGIN)


def is_stuck_somewhere(tree: Trees, n_columns: int) -> bool:
    stuck = is_stuck(tree.sizes, tree.entropies / tree.entropies[0], tree.adjusted_gain, n_columns)
    return bool((stuck & (tree.column != LEAF)).any())


@dataclass
class Valuation:
    """What splits are worth, in nats: their adjusted gain, and a credit for the weight that they put right.

    Attributes:
        credit: For each unit of weight.
        min_worth: What a split must be worth to be kept.
    """

    credit: float
    min_worth: float

    def worth(self, grove: Trees) -> Floats:
        right = np.maximum.reduceat(grove.evidence, grove.count_first[:-1]) * grove.scales
        in_children = np.bincount(grove.parent + 1, right, grove.n_nodes + 1)[1:]
        worth = grove.adjusted_gain + self.credit * (in_children - right)
        return np.where(grove.column == LEAF, 0.0, worth.round(DECIMALS))

    def total(self, tree: Trees) -> float:
        return round(float(self.worth(tree).sum()) - self.min_worth * (tree.n_leaves - 1), DECIMALS)

    def of_roots(self, grove: Trees, host: Host) -> Floats:
        """The worth of each root's split and of all that is worth keeping below it, less `min_worth` each."""
        surplus, below = self.worth(grove) - self.min_worth, np.zeros(3 * grove.n_nodes)
        no_errors = np.full(grove.n_nodes, np.nan)
        host.run(cut_back, grove.parent, surplus, no_errors, 0.0, below, grove.column != LEAF)
        return (surplus + below[::3])[grove.parent < 0].round(DECIMALS)


class Advice(NamedTuple):
    """The split that each node of a level is to take, and the nats to take off its adjusted gain."""

    records: Records
    penalty: Floats

    def followed(self, engine: Engine, level: Level) -> list[Step]:
        steps, by_number = engine.step(level, self.records), np.bincount(level.paths.number, self.penalty)
        for step in steps:
            step.trees.adjusted_gain[step.trees.parent < 0] -= by_number[step.paths.number]
        return steps


@dataclass
class Lookahead:
    """Splits each level for the grower, until no node is left that could gain by it.

    Attributes:
        root_entropy: As `Level.entropies` gives it.
        most_singles: The splits of its best columns that every node may try. Stuck ones try pairs too.
        active_parents: The nodes of the last level whose children may look ahead; None before the root.
        has_differed: Whether any node has taken another split than the greedy one.
    """

    builder: Builder
    valuation: Valuation
    root_entropy: float
    most_singles: int
    active_parents: set[int] | None = None
    has_differed: bool = False

    def __call__(self, level: Level) -> list[Step] | None:
        engine, d, parent = self.builder.engine, self.builder.params.n_columns, level.paths.parent
        is_active = np.array(
            [self.active_parents is None or above in self.active_parents for above in parent.tolist()]
        )
        rows, share = level.of_nodes(level.sums.rows), level.entropies / self.root_entropy
        depth = int(level.paths.depth[0])
        horizon = min(engine.plan.limits.max_depth - depth, HORIZON)
        visits = rows * -(-level.n_classes // CLASSES_PER_VISIT)
        affordable = LEVEL_WORK // max(int(visits @ is_active) * d * horizon, 1)
        n_singles = min(max(affordable - 1, 0), self.most_singles)
        if not n_singles:
            is_active &= is_stuck(rows, share, 0.0, d) & (horizon > 1)
        if not is_active.any():
            # If no choice has differed, the rest would be the greedy tree again, so growth stops.
            return None if self.has_differed else []
        advice = Advice(engine.choose(level), np.zeros(len(level)))
        is_active &= advice.records[:, SCORE] > -np.inf
        with_pairs = is_stuck(rows, share, level.adjusted_gains(advice.records), d) & (horizon > 1)
        pair_work = with_pairs * np.clip(PAIR_WORK_PER_CELL * rows * (d * 0.5**depth), *PAIR_WORK).astype(int)
        (trying,) = (is_active & (with_pairs | (n_singles > 0))).nonzero()
        for part in pieces(len(trying), engine.device.budget.cells() // d):
            nodes = trying[part]
            own = level if len(nodes) == len(level) else level.select(nodes)
            node, records = candidates(self.builder, own, advice.records[nodes], n_singles, pair_work[nodes])
            if (has_choice := np.bincount(node)[node] > 1).any():
                node, worth = self.compare(
                    level, nodes[node[has_choice]], records[has_choice], horizon, advice
                )
                is_active[node] = worth > 0
        self.active_parents = set(level.paths.number[is_active].tolist())
        return advice.followed(engine, level)

    def compare(
        self, level: Level, node: NDArray[np.intp], records: Records, horizon: int, advice: Advice
    ) -> tuple[NDArray[np.intp], Floats]:
        """Writes each node's best candidate to `advice`, and returns those nodes and what that is worth.

        All but the greedy split are penalised by ln(candidates): what the best of so many gains by chance.
        """
        penalty = np.log(np.bincount(node)[node]) * (node.searchsorted(node) < np.arange(len(node)))
        parts = batches(level.sizes[node], level.device.budget.free // (4 * BYTES_PER_ROW))
        worth = np.concatenate([self.finish(level, node[part], records[part], horizon) for part in parts])
        best = first_of_each(node, -(worth := (worth - penalty).round(DECIMALS)))
        advice.records[node[best]], advice.penalty[node[best]] = records[best], penalty[best]
        self.has_differed |= bool(penalty[best].any())
        return node[best], worth[best]

    def finish(self, level: Level, nodes: NDArray[np.intp], splits: Records, horizon: int) -> Floats:
        """What each of these nodes is worth if it takes its split, and grows greedily from there."""
        engine, given = self.builder.engine, [splits]
        paths = Paths.of_roots(np.zeros(len(nodes), np.uint64), engine.plan.limits.max_depth - horizon)
        grove = engine.finish_from(level, Roots(nodes, paths), splits) or grow(
            engine,
            replace(level.select(nodes), growing=paths),
            stepper=lambda roots: engine.step(roots, given.pop()) if given else None,
        )
        return self.valuation.of_roots(grove, engine.device.host)
