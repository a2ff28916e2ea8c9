"""Growing a model's trees in this process."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpuami.data.binning import carry_over
from gpuami.data.sparse import drop_empty_columns
from gpuami.devices.auto import restartable
from gpuami.devices.base import Matrix
from gpuami.devices.engines import open_engine
from gpuami.devices.level import Level
from gpuami.devices.memory import Budget
from gpuami.rules.common import LEAF, Array
from gpuami.rules.draws import ColumnDraws
from gpuami.scoring.pairs.node import node_planes
from gpuami.tree.baseline import read_columns, summarised
from gpuami.tree.growing.forest import Forest
from gpuami.tree.growing.grower import Progress
from gpuami.tree.growing.lookahead import Builder, grow_ahead
from gpuami.tree.growing.monotone import constrained
from gpuami.tree.growing.ordering import prepare
from gpuami.tree.growing.pruning import calibrated
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.growing.wide import n_telling_columns, with_widest_margins
from gpuami.tree.model import Model

WIDEST_FOREST = 1 << 20  # columns; in a wider sparse matrix, nodes draw only those that store something


def grow_here(
    model: Model, matrix: Matrix, training: TrainingSet, budget: Budget, progress: Progress | None
) -> Model:
    """`model` with its trees."""
    schema = model.schema
    used = None
    if model.algorithm != "forest" or schema.n_columns > WIDEST_FOREST:
        matrix, used = drop_empty_columns(matrix, budget)
    model = _grow(model, matrix, training if used is None else training.of_columns(used), budget, progress)
    if used is not None:
        column = np.append(used, LEAF).astype(np.int32)[model.trees.column]
        orders = {int(used[j]): order for j, order in model.orders.items()}
        model = replace(model, trees=replace(model.trees, column=column), orders=orders)

    def read(rows: Array, columns: Array) -> Array:
        places: Array = columns if used is None else used.searchsorted(columns)
        return read_columns(matrix, rows, places)

    return summarised(model, training, read)


@restartable
def _grow(
    model: Model, matrix: Matrix, training: TrainingSet, budget: Budget, progress: Progress | None
) -> Model:
    device = training.open(matrix)
    carry_over(budget, device)
    with device.active():
        prepared = binned, root, training, orders = prepare(training, device, matrix)
        model = replace(model, orders=orders) if orders else model
        if model.algorithm != "forest":
            engine = open_engine(binned, training.params.plan(ColumnDraws.every_column(matrix.shape[1])))
            builder = Builder(engine, training.params, partial(node_planes, binned))
            return grow_tree(model, training, builder, root, progress)
        forest = Forest(prepared, progress)
        size, parts = forest.sized(model)
        parts += forest.grow(slice(sum(map(len, parts)), None), size)
        return forest.judged(model, size, parts)


def grow_tree(
    model: Model, training: TrainingSet, builder: Builder, root: Level, progress: Progress | None
) -> Model:
    engine, params, host = builder.engine, builder.params, builder.engine.device.host
    if is_wide := params.needs_min_gain and params.n_columns > root.sums.rows.sum() and root.n_classes[0] > 1:
        params = replace(params, n_telling=n_telling_columns(engine, root, params.n_columns))
        engine.plan, builder = engine.plan._replace(limits=params.limits), builder._replace(params=params)
    tree = grow_ahead(builder, root, progress)
    if is_wide:
        is_free = ~training.categorical & (training.direction == 0)
        tree = with_widest_margins(engine, tree, np.sort(engine.device.fetch(root.rows)), is_free)
    model = replace(model, trees=tree)
    is_pruned = model.algorithm == "ami" and builder.params.confidence is not None
    return constrained(calibrated(model, host) if is_pruned else model, host, training)
