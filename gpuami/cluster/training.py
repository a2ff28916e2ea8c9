"""Growing a model on a cluster: a tree by shards of the columns, and a forest by whole trees."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster.columns import ShardedTable, shares
from gpuami.cluster.engine import ShardedEngine
from gpuami.cluster.shard import Shard
from gpuami.devices import Hardware
from gpuami.rules.draws import ColumnDraws
from gpuami.tree.baseline import read_columns, summarised
from gpuami.tree.growing.grower import Progress
from gpuami.tree.growing.lookahead import Builder
from gpuami.tree.growing.ordering import by_folds
from gpuami.tree.growing.training import grow_tree
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.model import Model


def grow_distributed(
    model: Model, columns: ShardedTable, training: TrainingSet, progress: Progress | None
) -> Model:
    """`model` with its trees and its baseline."""
    workers = columns.workers

    def read(rows: NDArray[Any], wanted: NDArray[np.intp]) -> NDArray[Any]:
        futures = [
            workers.submit(i, read_columns, matrix, rows, own - part.start)
            for i, matrix, part in columns.shards
            if len(own := wanted[(part.start <= wanted) & (wanted < part.stop)])
        ]
        return np.concatenate(workers.gather(futures))

    return summarised(_grow(model, columns, training, progress), training, read)


def _grow(model: Model, columns: ShardedTable, training: TrainingSet, progress: Progress | None) -> Model:
    workers, params, is_forest = columns.workers, training.params, model.algorithm == "forest"
    # Every shard must have the same rows, whether or not it has a column to put in order.
    deals = not is_forest and params.orders_categories and training.categorical.any()
    shared = workers.share(training)
    shards = [workers.submit(i, Shard, matrix, part, shared, deals) for i, matrix, part in columns.shards]
    for orders in workers.gather([workers.submit(i, Shard.orders, shard) for i, shard in enumerate(shards)]):
        model = replace(model, orders=model.orders | orders)
    if is_forest:
        size = workers.submit(0, Shard.forest_size, shards[0], model)
        numbers = shares(params.n_estimators, len(workers))
        batches = [
            workers.submit(i, Shard.grow_trees, shards[0], part, size) for i, part in enumerate(numbers)
        ]
        return workers.gather([workers.submit(0, Shard.judged, shards[0], model, size, *batches)])[0]

    # The client scores nothing. It takes from its objective only the unit and the order of the columns.
    host, (n, d) = Hardware("numpy").open(0), columns.shape
    engine = ShardedEngine(columns, shards, host, params.plan(ColumnDraws.every_column(d)))
    root = (by_folds(training, np.empty((n, 0)))[0] if deals else training).root(host)
    return grow_tree(model, training, Builder(engine, params, engine.pair_planes), root, progress)
