"""Growing a forest: the columns that its nodes draw, its size, and which trees grow together."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuami.data.matching import Rows
from gpuami.data.weights import Weighting, weigh_rows
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.engine import Progress, Roots
from gpuami.devices.engines import open_engine
from gpuami.devices.level import Level, Paths
from gpuami.devices.memory import BYTES_PER_ROW, pieces
from gpuami.devices.trees import Trees, concatenate, keep_splits
from gpuami.devices.votes import bags_of
from gpuami.rules.common import LEAF
from gpuami.rules.draws import STRATUM, ColumnDraws, derived_key
from gpuami.rules.out_of_bag import Trial, sum_errors
from gpuami.scoring.evaluator import first_level
from gpuami.tree.baseline import sample_rows
from gpuami.tree.growing.grower import grow
from gpuami.tree.growing.monotone import constrained
from gpuami.tree.growing.ordering import Prepared
from gpuami.tree.growing.out_of_bag import Bags, as_flags, judged
from gpuami.tree.growing.pruning import strongest
from gpuami.tree.model import FEW_CLASSES, Model
from gpuami.tree.params import columns_per_node
from gpuami.tree.routing import MOST_BATCH_BYTES, route

N_TRIAL_TREES = 12
FEWEST_ROWS = 200  # with fewer, the choice is noise
TOLERANCE = 0.003  # of the best score, within which the smaller forest is taken
MOST_STRATA = 512  # of the rows that judge the trial trees, times the classes
MOST_ROWS = 1 << 21  # in the trees that share levels
SHUFFLED_COLUMNS, MOST_SHUFFLES, MOST_STEPS = 2048, 64, 256


def can_size(model: Model, bags: Bags) -> bool:
    has_unseen_rows = FEWEST_ROWS <= bags.n_positions > bags.n_drawn
    return bags.training.params.sizes_itself and has_unseen_rows and len(model.classes) <= FEW_CLASSES


def best_size(trial: Model, binned: BinnedMatrix, bags: Bags) -> int:
    """The limit under which the whole forest should have the least Brier score on unseen rows."""
    device, trees, params = binned.device, trial.trees, bags.training.params
    limits = 2 * 4 ** np.arange(max(bags.n_drawn.bit_length() - 2, 2) // 2)
    strata = sample_rows(-(-bags.n_positions // STRATUM), MOST_STRATA // len(trial.classes))
    positions = (STRATUM * strata[:, None] + np.arange(STRATUM)).ravel()
    rows = bags.training.listed[positions[positions < bags.n_positions]]
    labels, weights = bags.labels[rows], bags.weighting.weight[rows].astype(np.float64)
    if params.balances_each_tree:
        weights /= np.bincount(labels, weights)[labels]
    in_bag = bags.of_strata(slice(len(trees)), strata).view(np.uint8)
    room, ends = min(device.budget.free // 3, MOST_BATCH_BYTES), np.empty((len(trees), len(rows)), np.int32)
    step = 8 * max(room // (64 * binned.matrix.shape[1]), 1)
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        table = Rows(binned.matrix[rows[part]], None, None)
        ends[:, part] = route(device, trial, table, room, len(trees), bags_of(in_bag, part)).ends
    (squares, products), errors = np.zeros((2, len(limits))), np.zeros((len(limits), len(trial.classes)))
    shares = device.host.probabilities(trees, trial.smoothing)
    judges = Trial(trees.parent, trees.sizes, shares, ends, labels, weights)
    device.host.run(sum_errors, judges, limits, errors, squares, products)
    n_votes = np.count_nonzero(ends >= 0, axis=0)
    if not (n_pairs := np.sum(weights * n_votes * (n_votes - 1))):
        return 2
    of_one, of_endless = squares / np.sum(weights * n_votes), (products - squares) / n_pairs
    scores = of_endless + (of_one - of_endless) / params.n_estimators
    return int(limits[scores <= scores.min() + TOLERANCE * abs(scores.min())][-1])


def column_draws(key: NDArray[np.uint64], n_columns: int, per_node: int) -> ColumnDraws:
    """A narrow table gets many shuffles. A wide one needs few: its steps and origins give enough orders."""
    n_shuffles = min(max(SHUFFLED_COLUMNS // n_columns, 1), MOST_SHUFFLES)
    shuffles = derived_key(key, np.arange(n_shuffles * n_columns)).reshape(n_shuffles, -1).argsort(axis=1)
    steps = np.arange(1, min(n_columns, MOST_STEPS) + 1)
    steps = steps[np.gcd(steps, n_columns) == 1]
    return ColumnDraws(shuffles.astype(np.int32).ravel(), steps, n_shuffles, len(steps), n_columns, per_node)


def at_root_scale(trees: Trees, root: Level) -> Trees:
    """Counts every node's weight in the root's effective rows.

    In its own, a pure leaf would be as sure of its class whatever its rows weigh, and weights could not
    sway a forest's vote.
    """
    if not trees.is_weighted:
        return trees
    effective = trees.effective * (trees.scale / root.scales[0]).repeat(trees.n_classes)
    return replace(trees, effective=effective, scale=np.full(trees.n_nodes, root.scales[0]))


class Forest:
    """Grows any of one forest's trees. They come in parts, so that they need be joined only once."""

    def __init__(self, prepared: Prepared, progress: Progress | None = None) -> None:
        self.progress, self.n_done = progress, [0]
        self.binned, self.root, self.training, _ = prepared
        self.params, self.device = self.training.params, self.binned.device
        (n, d), seed = self.binned.matrix.shape, np.full(1, self.training.seed, np.uint64)
        keys = derived_key(seed, np.arange(self.params.n_estimators + 1))
        draws = column_draws(keys[:1], d, columns_per_node(self.params.max_features, d))
        self.bags = Bags(self.device.host, keys[1:], self.training, n)
        self.engine = open_engine(self.binned, self.params.plan(draws))
        self.root.objective = self.root.objective._replace(priority=self.device.send(draws.shuffles[:d])[0])

    def sized(self, model: Model) -> tuple[int, list[Trees]]:
        """The rows that a node needs to be split, and the first trees if some were grown to find that out."""
        if not can_size(model, self.bags):
            return self.params.min_samples_split, []
        trial = concatenate(self.grow_whole(np.arange(min(N_TRIAL_TREES, self.params.n_estimators))))
        size = best_size(replace(model, trees=trial, algorithm="ami"), self.binned, self.bags)  # so none vote
        if size > 2:
            trial = keep_splits(trial, (trial.column != LEAF) & (trial.sizes >= size))
        return size, [self.within_leaf_limit(trial)]

    def grow(self, part: slice, size: int) -> list[Trees]:
        """Some of the trees, given that size."""
        self.engine.plan = replace(self.params, min_samples_split=size).plan(self.engine.plan.draws)
        numbers = np.arange(self.params.n_estimators)[part]
        return list(map(self.within_leaf_limit, self.grow_whole(numbers))) if len(numbers) else []

    def judged(self, model: Model, size: int, parts: list[Trees]) -> Model:
        """The forest that these parts make up, with what its out-of-bag rows tell."""
        model = replace(model, trees=concatenate(parts, self.device.map), least_split=size)
        parts.clear()
        model = constrained(model, self.device.host, self.training)
        return judged(model, self.device, self.binned.matrix, self.bags)

    def within_leaf_limit(self, trees: Trees) -> Trees:
        if (most := self.params.max_leaf_nodes) is None:
            return trees
        return keep_splits(
            trees, np.concatenate([strongest(tree, tree.adjusted_gain, most - 1) for tree in trees])
        )

    def report(self, depth: int, share: float = 0.0, n_trees: int = 0) -> None:
        if self.progress:
            self.progress(depth, (sum(self.n_done) + share * n_trees) / self.params.n_estimators)

    def done(self, n_trees: int) -> None:
        self.n_done.append(n_trees)
        self.report(0)

    def grow_whole(self, numbers: NDArray[np.int64]) -> list[Trees]:
        bags, is_one_call, parts = self.bags, self.engine.can_finish(self.root)[0], []
        if bags.has_repeats or self.params.balances_each_tree:
            # Trees can grow in parallel only if each takes one compiled call.
            each = self.device.map if is_one_call and not self.params.balances_each_tree else map
            return list(each(self.grow_alone, numbers.tolist()))
        if is_one_call:
            roots = Roots(np.zeros_like(numbers), Paths.of_roots(bags.keys[numbers]), bags.in_bag[numbers])
            parts = self.engine.finish(self.root, roots, partial(self.report, n_trees=len(numbers)))
            self.n_done.append(len(numbers))
        else:
            for batch in self.batches(numbers):
                parts.append(grow(self.engine, self.roots(batch), partial(self.report, n_trees=len(batch))))
                self.n_done.append(len(batch))
        return [at_root_scale(part, self.root) for part in parts]

    def batches(self, numbers: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
        """As many trees at a time as memory allows."""
        budget, size = self.device.budget, self.bags.n_drawn
        most_rows = min(MOST_ROWS, max(budget.free // (4 * BYTES_PER_ROW), size))
        budget.reserve("the trees", BYTES_PER_ROW * min(most_rows - size, size * len(numbers)))
        return (numbers[part] for part in pieces(len(numbers), most_rows // size))

    def roots(self, trees: NDArray[np.int64]) -> Level:
        rows, labels = self.training.rows, self.training.labels
        tree, chosen = as_flags(self.bags.in_bag[trees])[:, rows].nonzero()
        level = first_level(self.device, self.root.objective, rows[chosen], labels[chosen], tree)
        return replace(level, weights=self.root.weights, growing=Paths.of_roots(self.bags.keys[trees]))

    def grow_alone(self, tree: int) -> Trees:
        """A tree with a weighting of its own: the copies of each row that it draws, or its class weights."""
        bags, root, frequency = self.bags, self.root, self.bags.drawn_copies(tree)
        rows, weight = np.flatnonzero(frequency).astype(np.int32), bags.weighting.weight
        if self.params.balances_each_tree:
            classes = np.arange(bags.labels.max() + 1)
            _, weighting, _ = weigh_rows(bags.labels, classes, weight, frequency, "balanced")
            own = replace(self.training, rows=rows, labels=bags.labels[rows], weighting=weighting)
            level = root = own.root(self.device)
            level.objective = level.objective._replace(priority=self.root.objective.priority)
        else:
            level = first_level(
                self.device, root.objective, rows, bags.labels[rows], None, Weighting(weight, frequency)
            )
        grown = grow(self.engine, replace(level, growing=Paths.of_roots(bags.keys[tree : tree + 1])))
        self.done(1)
        return at_root_scale(grown, root)
