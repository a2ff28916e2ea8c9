"""Growing a forest: the rows that each tree draws, and which trees grow together."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from gpuami.data.weights import Weighting, weigh_rows
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.editing import concatenate, keep_splits
from gpuami.devices.engine import Roots
from gpuami.devices.engines import open_engine
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level, Paths
from gpuami.devices.memory import BYTES_PER_ROW, pieces
from gpuami.devices.trees import Trees
from gpuami.rules.draws import STRATUM, ColumnDraws, derived_key, drawn_before, drawn_rows
from gpuami.scoring.evaluator import first_level
from gpuami.tree.grower import Progress, grow
from gpuami.tree.leaf_limit import strongest
from gpuami.tree.model import Model
from gpuami.tree.out_of_bag import Bags, judged
from gpuami.tree.params import columns_per_node, sample_size
from gpuami.tree.training_set import TrainingSet

MOST_ROWS = 1 << 21  # in the trees that share levels
SHUFFLED_COLUMNS, MOST_SHUFFLES, MOST_STEPS = 2048, 64, 256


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


@dataclass(eq=False)
class Forest:
    """Grows any of one forest's trees."""

    binned: BinnedMatrix
    root: Level
    training: TrainingSet

    def __post_init__(self) -> None:
        self.params, self.weighting = self.training.params, self.training.weighting
        self.rows, self.labels = self.training.rows, self.training.labels
        d, seed = len(self.binned.exact), np.full(1, self.training.seed, np.uint64)
        keys = derived_key(seed, np.arange(self.params.n_estimators + 1))
        self.keys, draws = keys[1:], column_draws(keys[:1], d, columns_per_node(self.params.max_features, d))
        self.engine = open_engine(self.binned, self.params.plan(draws))
        [priority] = self.root.device.send(draws.shuffles[:d])
        self.root.objective = self.root.objective._replace(priority=priority)
        self.has_repeats = self.weighting is not None and self.weighting.has_repeats
        self.n_rows = len(self.rows) if self.weighting is None else self.weighting.n_rows
        self.n_drawn = sample_size(self.params.max_samples, self.n_rows)

    @cached_property
    def in_bag(self) -> NDArray[np.uint64]:
        """For each tree, a bit for each row of the table that it draws; of a repeated row, the first copy."""
        n = self.binned.matrix.shape[0]
        if self.n_rows == len(self.rows) == n:
            return self.binned.device.host.draw_rows(self.keys, n, self.n_drawn)
        first_copy = offsets(self.frequency[self.rows])[:-1]
        n_words = -(-n // STRATUM)
        bits, drawn = np.empty((len(self.keys), n_words), np.uint64), np.zeros(n_words * STRATUM, bool)
        for tree in range(len(self.keys)):
            before, after = (self.drawn_so_far(tree, ends) for ends in (first_copy, first_copy + 1))
            drawn[self.rows] = after > before
            bits[tree] = np.packbits(drawn, bitorder="little").view(np.uint64)
        return bits

    @cached_property
    def frequency(self) -> NDArray[np.int64]:
        if self.weighting is not None:
            return self.weighting.frequency
        return np.bincount(self.rows, minlength=self.binned.matrix.shape[0])

    def drawn_so_far(self, tree: int, ends: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many of the repeated rows before each of some ascending `ends` a tree draws."""
        key, stratum = self.keys[tree : tree + 1], np.maximum(ends - 1, 0) // STRATUM
        is_new = np.diff(stratum, prepend=-1) > 0
        bits = drawn_rows(key, stratum[is_new], self.n_rows, self.n_drawn)[is_new.cumsum() - 1]
        earlier = bits << (STRATUM * (stratum + 1) - ends).astype(np.uint64)  # NumPy's shift by 64 gives 0
        return drawn_before(key, stratum * STRATUM, self.n_rows, self.n_drawn) + np.bitwise_count(earlier)

    def drawn_copies(self, tree: int) -> NDArray[np.int64]:
        return np.diff(self.drawn_so_far(tree, offsets(self.frequency)))

    def grow(self, trees: slice, progress: Progress | None) -> Trees:
        grown, most = self.grow_whole(trees, progress), self.params.max_leaf_nodes
        if most is None:
            return grown
        return keep_splits(
            grown, np.concatenate([strongest(tree, tree.adjusted_gain, most - 1) for tree in grown])
        )

    def grow_whole(self, trees: slice, progress: Progress | None) -> Trees:
        numbers, n_done = np.arange(len(self.keys))[trees], [0]
        is_one_call = self.engine.can_finish(self.root)[0]

        def report(depth: int, share: float = 0.0, n_trees: int = 0) -> None:
            if progress:
                progress(depth, (sum(n_done) + share * n_trees) / len(numbers))

        def done(n_trees: int) -> None:
            n_done.append(n_trees)
            report(0)

        def grow_one(tree: int) -> Trees:
            grown = self.grow_alone(tree)
            done(1)
            return grown

        if self.has_repeats or self.params.balances_each_tree:
            # Trees can grow in parallel only if each takes one compiled call.
            each = self.binned.device.map if is_one_call and not self.params.balances_each_tree else map
            return concatenate(list(each(grow_one, numbers.tolist())))
        if is_one_call:
            roots = Roots(np.zeros_like(numbers), Paths.of_roots(self.keys[trees]), self.in_bag[trees])
            return at_root_scale(self.engine.finish(self.root, roots, done), self.root)
        parts = []
        for batch in self.batches(numbers):
            parts.append(grow(self.engine, self.roots(batch), partial(report, n_trees=len(batch))))
            n_done.append(len(batch))
        return at_root_scale(concatenate(parts), self.root)

    def batches(self, numbers: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
        """As many trees at a time as memory allows."""
        budget, size = self.root.device.budget, self.n_drawn
        most_rows = min(MOST_ROWS, max(budget.free // (4 * BYTES_PER_ROW), size))
        budget.reserve("the trees", BYTES_PER_ROW * min(most_rows - size, size * len(numbers)))
        return (numbers[part] for part in pieces(len(numbers), most_rows // size))

    def roots(self, trees: NDArray[np.int64]) -> Level:
        drawn = np.unpackbits(self.in_bag[trees].view(np.uint8), axis=1, bitorder="little")
        tree, chosen = drawn[:, self.rows].nonzero()
        level = first_level(
            self.binned.device, self.root.objective, self.rows[chosen], self.labels[chosen], tree
        )
        return replace(level, weights=self.root.weights, growing=Paths.of_roots(self.keys[trees]))

    def grow_alone(self, tree: int) -> Trees:
        """A tree with a weighting of its own: the copies of each row that it draws, or its class weights."""
        frequency, root = self.drawn_copies(tree), self.root
        chosen = frequency[self.rows] > 0
        rows, labels = self.rows[chosen], self.labels[chosen]
        weight = self.weighting.weight if self.weighting else None
        if self.params.balances_each_tree:
            of_row = np.zeros(len(frequency), np.int32)
            of_row[rows] = labels
            _, weighting, _ = weigh_rows(of_row, np.arange(labels.max() + 1), weight, frequency, "balanced")
            own = replace(self.training, rows=rows, labels=labels, weighting=weighting)
            level = own.root(self.binned.device, len(self.binned.exact))
            level.objective = level.objective._replace(priority=root.objective.priority)
        else:
            assert weight is not None
            level = first_level(
                self.binned.device, root.objective, rows, labels, None, Weighting(weight, frequency)
            )
        grown = grow(self.engine, replace(level, growing=Paths.of_roots(self.keys[tree : tree + 1])))
        return at_root_scale(grown, level if self.params.balances_each_tree else root)

    def judged(self, model: Model) -> Model:
        """The whole forest, with what its out-of-bag rows tell."""
        labels = np.zeros(len(self.frequency), np.int32)
        labels[self.rows] = self.labels
        weighting = self.weighting or Weighting(self.frequency, self.frequency)
        unseen_copies = (lambda tree: self.frequency - self.drawn_copies(tree)) if self.has_repeats else None
        bags = Bags(self.in_bag.view(np.uint8), labels, weighting, unseen_copies)
        return judged(model, self.binned.device, self.binned.matrix, bags)
