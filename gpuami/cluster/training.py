"""Growing a model on a cluster: a tree by shards of the columns, and a forest by whole trees."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from gpuami.cluster.columns import ShardedTable, shares
from gpuami.cluster.shard import SentLevel, Shard, planes_of, split_to_send
from gpuami.devices import Hardware
from gpuami.devices.arrays.engine import ArrayEngine, by_gain_ratio, gain_totals
from gpuami.devices.base import Device
from gpuami.devices.engine import Plan, Step
from gpuami.devices.level import Level
from gpuami.devices.memory import pieces
from gpuami.devices.splits import Records, best_offer
from gpuami.rules.common import COLUMN, LEAF
from gpuami.rules.draws import ColumnDraws
from gpuami.tree.baseline import read_columns, summarised
from gpuami.tree.growing.grower import Progress
from gpuami.tree.growing.lookahead import Builder
from gpuami.tree.growing.ordering import by_folds
from gpuami.tree.growing.training import grow_tree
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.model import Model

HELD_PAIRS = 1 << 20  # the records that a worker keeps while C4.5's average gain is found


class ShardedEngine(ArrayEngine):
    """Asks every shard, and keeps the best answers. Its levels are on `device`, which is the host."""

    def __init__(self, columns: ShardedTable, shards: list[Future], device: Device, plan: Plan) -> None:
        self.workers, self.shards, self.device, self.plan = columns.workers, shards, device, plan
        self.first_column = np.array([part.start for part in columns.parts])
        self.widest = max(part.stop - part.start for part in columns.parts)
        self.sent: tuple[Level, Future] | None = None

    def best_splits(self, level: Level, blocks: object = None) -> Records:
        return self.best_of(ArrayEngine.best_splits, level)

    def subset_candidates(self, level: Level, blocks: object = None) -> Records:
        offers = self.offers(self.ask_all(ArrayEngine.subset_candidates, level))
        return offers[np.arange(len(level)), best_offer(offers[:, :, 0], level.objective.priority)]

    def best_within_bins(self, level: Level) -> Records:
        return self.best_of(ArrayEngine.best_within_bins, level)

    def every_split(self, level: Level) -> Records:
        records = np.concatenate(self.workers.gather(self.ask_all(ArrayEngine.every_split, level)), axis=1)
        records[..., COLUMN] = np.arange(records.shape[1])
        return records

    def over_columns(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.workers.gather(self.workers.on_each(Shard.apply, self.shards, function, *arguments))

    def pair_planes(self, level: Level, columns: NDArray[np.intp]) -> NDArray[np.uint64]:
        owned = enumerate(np.split(columns, columns.searchsorted(self.first_column[1:])))
        futures = [self.ask(i, planes_of, level, None, own - self.first_column[i]) for i, own in owned]
        return np.concatenate(self.workers.gather(futures))

    def best_of(self, method: Callable[..., Any], level: Level) -> Records:
        offers = self.offers(self.ask_all(method, level))
        return offers[np.arange(len(level)), best_offer(offers, level.objective.priority)]

    def best_gain_ratios(self, level: Level) -> Records:
        parts = pieces(len(level), HELD_PAIRS // self.widest)
        return np.concatenate([self.gain_ratio_round(level, np.arange(len(level))[part]) for part in parts])

    def gain_ratio_round(self, level: Level, nodes: NDArray[np.intp]) -> Records:
        """The average gain is over all the columns, so it takes a round of its own."""
        held = self.ask_all(ArrayEngine.every_split, level, nodes)
        totals = np.sum(self.workers.gather(self.workers.on_each(gain_totals, held)), axis=0)
        return by_gain_ratio(self.offers(self.workers.on_each(by_gain_ratio, held, totals)), totals)

    def split(self, level: Level, records: Records) -> list[Step]:
        """Each shard takes the step of the nodes that test its columns."""
        owner = np.searchsorted(self.first_column, records[:, COLUMN], side="right") - 1
        records[:, COLUMN] -= self.first_column[owner]
        owned = {i: np.flatnonzero(owner == i) for i in np.unique(owner).tolist()}
        futures = [self.ask(i, split_to_send, level, nodes, records[nodes]) for i, nodes in owned.items()]
        steps = []
        for (shard, nodes), (trees, children) in zip(
            owned.items(), self.workers.gather(futures), strict=True
        ):
            column = np.where(trees.column == LEAF, LEAF, trees.column + self.first_column[shard])
            trees = replace(trees, column=column.astype(np.int32), adjusted_gain=trees.adjusted_gain.copy())
            steps.append(Step(level.paths.select(nodes), trees, children.beside(level)))
        return steps

    def ask(self, shard: int, method: Callable[..., Any], level: Level, nodes: Any, *args: Any) -> Future:
        if self.sent is None or self.sent[0] is not level:
            self.sent = level, self.workers.share(SentLevel.of(level))
        return self.workers.submit(shard, Shard.call, self.shards[shard], method, self.sent[1], nodes, *args)

    def ask_all(self, method: Callable[..., Any], level: Level, nodes: Any = None) -> list[Future]:
        return [self.ask(shard, method, level, nodes) for shard in range(len(self.shards))]

    def offers(self, futures: list[Future]) -> Records:
        """The shards' records with the table's column numbers, shape (nodes, shards, ..., N_FIELDS)."""
        records = np.stack(self.workers.gather(futures), axis=1)
        np.moveaxis(records, 1, -1)[..., COLUMN, :] += self.first_column
        return records


def grow_distributed(
    model: Model, columns: ShardedTable, training: TrainingSet, progress: Progress | None
) -> Model:
    """`model` with its trees and its baseline."""
    workers, params, is_forest = columns.workers, training.params, model.algorithm == "forest"
    # Every shard must have the same rows, whether or not it has a column to put in order.
    deals = not is_forest and params.orders_categories and training.categorical.any()
    shards = columns.each(Shard, workers.share(training), deals)
    for orders in workers.gather(workers.on_each(Shard.orders, shards)):
        model = replace(model, orders=model.orders | orders)
    if is_forest:
        size = workers.submit(0, Shard.forest_size, shards[0], model)
        numbers = enumerate(shares(params.n_estimators, len(workers)))
        batches = [workers.submit(i, Shard.grow_trees, shards[0], part, size) for i, part in numbers]
        [model] = workers.gather([workers.submit(0, Shard.judged, shards[0], model, size, *batches)])
    else:
        # The client scores nothing. It takes from its objective only the unit and the order of the columns.
        host, (n, d) = Hardware("numpy").open(0), columns.shape
        engine = ShardedEngine(columns, shards, host, params.plan(ColumnDraws.every_column(d)))
        root = (by_folds(training, np.empty((n, 0)))[0] if deals else training).root(host)
        model = grow_tree(model, training, Builder(engine, params, engine.pair_planes), root, progress)
    return summarised(model, training, lambda rows, wanted: columns.read(read_columns, wanted, rows))
