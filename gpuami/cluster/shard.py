"""What a worker does with its columns. Column numbers here count from the shard's first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from dask.sizeof import sizeof
from numpy.typing import NDArray

from gpuami.cluster.workers import own_share
from gpuami.data.binning import BinnedMatrix
from gpuami.devices.base import Matrix, R
from gpuami.devices.flat import FlatTrees
from gpuami.devices.level import Level, offsets
from gpuami.devices.splits import Records
from gpuami.rules.common import Branches
from gpuami.scoring.evaluator import cells_of
from gpuami.tree.forest import Forest
from gpuami.tree.model import Model
from gpuami.tree.splitter import DeviceSplitter
from gpuami.tree.training_set import TrainingSet
from gpuami.tree.tree import SharedTrees, concatenate


class SentLevel(NamedTuple):
    """A `Level` without its device, and with its row numbers as narrow as they can be."""

    rows: NDArray[Any]
    classes: NDArray[Any]
    totals: NDArray[np.int64]
    first_class: NDArray[np.int64]
    min_samples_leaf: int

    @classmethod
    def of(cls, level: Level) -> Self:
        rows = level.rows.astype(np.min_scalar_type(level.rows.max()))
        return cls(rows, level.classes, level.totals, level.first_class, level.objective.min_samples_leaf)


class SentSplit(NamedTuple):
    """A `RowSplit` as it travels.

    Attributes:
        children: Each row's child within its node; a bit each if no node has more than two.
    """

    records: Records
    branches: Branches
    n_children: NDArray[np.int64]
    children: NDArray[Any]

    def child_of_rows(self, n_rows: int) -> NDArray[Any]:
        return np.unpackbits(self.children, count=n_rows) if self.n_children.max() <= 2 else self.children


def split_to_send(splitter: DeviceSplitter, level: Level, records: Records) -> SentSplit:
    records, branches, n_children, buckets = splitter.split_rows(level, records.copy())
    child = buckets.child - offsets(n_children)[level.segment_node[buckets.segment]]
    children = child.astype(np.min_scalar_type(n_children.max() - 1))[level.device.fetch(buckets.of_entry)]
    return SentSplit(
        records, branches, n_children, np.packbits(children) if n_children.max() <= 2 else children
    )


@dataclass(eq=False)
class Shard:
    """Some columns, binned on first use. Codes belong to a device, so a shard that moves is binned anew."""

    matrix: Matrix
    categorical: NDArray[np.bool_]
    training: TrainingSet

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.matrix, self.categorical, self.training)

    def __sizeof__(self) -> int:
        """Dask weighs this before it moves a task away from its data. Most codes are one byte."""
        return sizeof(self.matrix) + cells_of(self.matrix)

    @cached_property
    def prepared(self) -> tuple[BinnedMatrix, Level]:
        training = self.training
        device = replace(training, hardware=own_share(training.hardware)).open(self.matrix)
        with device.active():
            return training.prepare(device, self.matrix, self.categorical)

    def call(
        self, method: Callable[..., R], sent: SentLevel, nodes: NDArray[np.intp] | None, *args: Any
    ) -> R:
        """`method(splitter, level, *args)`, for a whole level or for some of its nodes."""
        binned, root = self.prepared
        with binned.device.active():
            (rows,) = binned.device.send(sent.rows.astype(np.int32))
            # Arrays come off the wire read-only, and Numba would compile everything again for those.
            counts = sent.classes.copy(), sent.totals.copy(), sent.first_class.copy()
            objective = root.objective._replace(min_samples_leaf=sent.min_samples_leaf)
            level = Level(binned.device, objective, rows, *counts, root.weights)
            splitter = DeviceSplitter(binned, self.training.params)
            return method(splitter, level if nodes is None else level.select(nodes), *args)

    def grow_trees(self, numbers: slice) -> FlatTrees:
        """Those trees of a forest. The shard must have all the columns."""
        binned, root = self.prepared
        with binned.device.active():
            return Forest(binned, root, self.training).grow(numbers, None)

    def judged(self, model: Model, *parts: FlatTrees) -> Model:
        """The forest that these parts make up, with what its out-of-bag rows tell."""
        binned, root = self.prepared
        with binned.device.active():
            whole = replace(model, trees=SharedTrees(concatenate(parts)))
            return Forest(binned, root, self.training).judged(whole)
