"""Growing a model's trees in this process."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuami.data.binning import carry_over
from gpuami.data.sparse import drop_empty_columns
from gpuami.devices.auto import restartable
from gpuami.devices.base import Matrix
from gpuami.devices.engines import open_engine
from gpuami.devices.level import Level
from gpuami.devices.memory import Budget
from gpuami.rules.common import LEAF
from gpuami.rules.draws import ColumnDraws
from gpuami.scoring.pairs.node import node_planes
from gpuami.tree.baseline import read_columns, summarised
from gpuami.tree.calibration import calibrated
from gpuami.tree.candidates import Builder
from gpuami.tree.forest import Forest
from gpuami.tree.grower import Progress
from gpuami.tree.lookahead import grow_ahead
from gpuami.tree.model import Model
from gpuami.tree.training_set import TrainingSet

WIDEST_FOREST = 1 << 20  # columns; in a wider sparse matrix, nodes draw only those that store something


def grow_here(
    model: Model, matrix: Matrix, training: TrainingSet, budget: Budget, progress: Progress | None
) -> Model:
    """`model` with its trees."""
    schema = model.schema
    used = None
    if model.algorithm != "forest" or schema.n_columns > WIDEST_FOREST:
        matrix, used = drop_empty_columns(matrix, budget)
    categorical = schema.categorical if used is None else schema.categorical[used]
    model = _grow(model, matrix, categorical, training, budget, progress)
    if used is not None:
        column = np.append(used, LEAF).astype(np.int32)[model.trees.column]
        model = replace(model, trees=replace(model.trees, column=column))

    def read(rows: NDArray[np.int32], columns: NDArray[np.intp]) -> NDArray[np.generic]:
        return read_columns(matrix, rows, columns if used is None else used.searchsorted(columns))

    return summarised(model, training, read)


@restartable
def _grow(
    model: Model,
    matrix: Matrix,
    categorical: NDArray[np.bool_],
    training: TrainingSet,
    budget: Budget,
    progress: Progress | None,
) -> Model:
    device = training.open(matrix)
    carry_over(budget, device)
    with device.active():
        binned, root = training.prepare(device, matrix, categorical)
        if model.algorithm != "forest":
            engine = open_engine(binned, training.params.plan(ColumnDraws.every_column(len(categorical))))
            return grow_tree(
                model, Builder(engine, training.params, partial(node_planes, binned)), root, progress
            )
        forest = Forest(binned, root, training)
        return forest.judged(replace(model, trees=forest.grow(slice(None), progress)))


def grow_tree(model: Model, builder: Builder, root: Level, progress: Progress | None) -> Model:
    model = replace(model, trees=grow_ahead(builder, root, progress))
    is_pruned = model.algorithm == "ami" and builder.params.confidence is not None
    return calibrated(model, builder.engine.device.host) if is_pruned else model
