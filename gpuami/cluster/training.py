"""Growing a model on a cluster: a tree by shards of the columns, and a forest by whole trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster.columns import ShardedTable, shares
from gpuami.cluster.engine import ShardedEngine
from gpuami.cluster.shard import Shard
from gpuami.devices import Hardware
from gpuami.rules.draws import ColumnDraws
from gpuami.tree.baseline import read_columns, summarised
from gpuami.tree.candidates import Builder
from gpuami.tree.grower import Progress
from gpuami.tree.model import Model
from gpuami.tree.training import grow_tree
from gpuami.tree.training_set import TrainingSet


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
    workers, params, shared = columns.workers, training.params, columns.workers.share(training)
    shards = [
        workers.submit(i, Shard, matrix, model.schema.categorical[part], shared)
        for i, matrix, part in columns.shards
    ]
    if model.algorithm == "forest":
        numbers = shares(params.n_estimators, len(workers))
        batches = [workers.submit(i, Shard.grow_trees, shards[0], part) for i, part in enumerate(numbers)]
        return workers.gather([workers.submit(0, Shard.judged, shards[0], model, *batches)])[0]
    # The client scores nothing. It takes from its objective only the unit and the order of the columns.
    host, d = Hardware("numpy").open(0), model.schema.n_columns
    plan = params.plan(ColumnDraws.every_column(d))
    engine = ShardedEngine(
        columns, shards, host, plan if model.schema.categorical.any() else plan._replace(subset_searches=[])
    )
    return grow_tree(model, Builder(engine, params, engine.pair_planes), training.root(host, d), progress)
