"""What a worker does with its columns. Column numbers here count from the shard's first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from dask.sizeof import sizeof
from numpy.typing import NDArray

from gpuami.cluster.workers import own_share
from gpuami.devices.arrays.engine import ArrayEngine
from gpuami.devices.base import Matrix
from gpuami.devices.engines import open_engine
from gpuami.devices.level import Level, Sums
from gpuami.devices.splits import Records
from gpuami.devices.trees import Trees, concatenate
from gpuami.rules.draws import ColumnDraws
from gpuami.scoring.evaluator import cells_of
from gpuami.scoring.pairs.node import node_planes
from gpuami.tree.growing.forest import Forest
from gpuami.tree.growing.ordering import Prepared, by_folds, prepare
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.model import Model
from gpuami.tree.orders import Order


class SentLevel(NamedTuple):
    """A `Level` without its device, and with its row numbers as narrow as they can be."""

    rows: NDArray[Any]
    classes: NDArray[Any]
    totals: NDArray[np.int64]
    first_class: NDArray[np.int64]
    known_sums: Sums | None
    least: dict[str, Any]  # the objective's limits on a leaf

    @classmethod
    def of(cls, level: Level) -> Self:
        rows = level.device.fetch(level.rows)
        counts = level.classes, level.totals, level.first_class, level.weights and level.sums
        least = {name: getattr(level.objective, name) for name in ("min_samples_leaf", "least_share")}
        return cls(rows.astype(np.min_scalar_type(rows.max())), *counts, least)

    def beside(self, other: Level) -> Level:
        """On another level's device, and with its weights."""
        # Arrays come off the wire read-only, and Numba would compile everything again for those.
        return replace(
            other,
            objective=other.objective._replace(**self.least),
            rows=other.device.send(self.rows.astype(np.int32))[0],
            classes=self.classes.copy(),
            totals=self.totals.copy(),
            first_class=self.first_class.copy(),
            known_sums=self.known_sums,
        )


def split_to_send(engine: ArrayEngine, level: Level, records: Records) -> tuple[Trees, SentLevel]:
    [step] = engine.split(level, records.copy())
    return step.trees, SentLevel.of(step.children)


def planes_of(engine: ArrayEngine, level: Level, columns: NDArray[np.intp]) -> NDArray[np.uint64]:
    return node_planes(engine.binned, level, columns)


@dataclass(eq=False)
class Shard:
    """Some columns, binned on first use. Codes belong to a device, so a shard that moves is binned anew.

    Attributes:
        columns: Those of the table that `matrix` has.
        deals: Whether rows are dealt to folds, even if no column here needs that.
    """

    matrix: Matrix
    columns: slice
    training: TrainingSet
    deals: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.matrix, self.columns, self.training, self.deals)

    def __sizeof__(self) -> int:
        """Dask weighs this before it moves a task away from its data. Most codes are one byte."""
        return sizeof(self.matrix) + cells_of(self.matrix)

    @cached_property
    def prepared(self) -> Prepared:
        training = replace(self.training.of_columns(self.columns), hardware=own_share(self.training.hardware))
        training, matrix = by_folds(training, self.matrix) if self.deals else (training, self.matrix)
        device = training.open(matrix)
        with device.active():
            return prepare(training, device, matrix)

    @cached_property
    def engine(self) -> ArrayEngine:
        draws = ColumnDraws.every_column(self.matrix.shape[1])
        return open_engine(self.prepared.binned, self.training.params.plan(draws))

    def orders(self) -> dict[int, Order]:
        """By the table's column numbers."""
        return {self.columns.start + column: order for column, order in self.prepared.orders.items()}

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self.prepared.binned.device.active():
            return function(self.prepared.binned, self.columns.start, *arguments)

    def call(self, method: Callable[..., Any], sent: SentLevel, nodes: Any, *args: Any) -> Any:
        """`method(engine, level, *args)`, for a whole level or for some of its nodes."""
        binned, root, _, _ = self.prepared
        with binned.device.active():
            level = sent.beside(root) if nodes is None else sent.beside(root).select(nodes)
            return method(self.engine, level, *args)

    # For a forest, whose one shard has all the columns

    def forest_size(self, model: Model) -> int:
        with self.prepared.binned.device.active():
            return Forest(self.prepared).sized(model)[0]

    def grow_trees(self, numbers: slice, size: int) -> Trees:
        with self.prepared.binned.device.active():
            return concatenate(Forest(self.prepared).grow(numbers, size))

    def judged(self, model: Model, size: int, *parts: Trees) -> Model:
        with self.prepared.binned.device.active():
            return Forest(self.prepared).judged(model, size, list(parts))
