"""What a fit starts from: its rows, their binned table, and the root."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_blocks, bin_matrix
from gpuami.data.weights import Weighting
from gpuami.devices import Hardware
from gpuami.devices.base import Device, Matrix, is_sparse
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.splits import first_of_each
from gpuami.rules.common import LEANING, MISSING, MULTIWAY
from gpuami.rules.weights import ROW_BITS, weight_of
from gpuami.scoring.evaluator import cells_of, filled_cells, first_level, make_objective
from gpuami.tree.params import TreeParams, columns_per_node

ROW_CELLS = 16  # NumPy's work on a row at each level, beside counting its cells


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """All that a fit needs beside the table.

    Attributes:
        rows: The table's rows that count.
        labels: The class of each of those.
        weighting: None if the rows have equal weights and no repeats.
        seed: A forest's; None for one tree.
        categorical: Whether each column is unordered.
        direction: Each column's, as in `Objective`.
        ranked: The categorical columns that hold ranks in place of their categories.
        fold: Each row's, once they are dealt to the folds from which ranks are taken.
        source: If that parted a row's repeats, the row of the user's table that each row stands for.
        copies: And then the row that each repeat went to, unless they are too many to list.
    """

    params: TreeParams
    rows: NDArray[np.int32]
    labels: NDArray[np.int32]
    weighting: Weighting | None
    hardware: Hardware
    seed: int | None
    categorical: NDArray[np.bool_]
    direction: NDArray[np.int8]
    ranked: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    fold: NDArray[np.uint8] | None = None
    source: NDArray[np.int32] | None = None
    copies: NDArray[np.int32] | None = None

    @property
    def listed(self) -> Any:
        """The rows, each as often as its frequency, in the order of the table that repeats them."""
        if self.copies is not None:
            return self.copies
        return self.weighting.listed if self.weighting else self.rows

    def of_columns(self, columns: Any) -> "TrainingSet":
        return replace(self, categorical=self.categorical[columns], direction=self.direction[columns])

    def open(self, matrix: Matrix) -> Device:
        params, (n, d) = self.params, matrix.shape
        passes, cells = min(math.log2(len(self.rows)), params.limits.max_depth) + 1, cells_of(matrix)
        if self.seed is not None:
            passes = passes * params.n_estimators
            cells = cells * columns_per_node(params.max_features, d) // d
        # A GPU takes such forests a tree at a time, or by array operations.
        has_repeats = self.weighting is not None and self.weighting.has_repeats
        is_slow = self.seed is not None and (
            has_repeats or (params.min_samples_leaf > 1 and self.categorical.any())
        )
        if params.suits_gpu and not is_slow and not is_sparse(matrix):
            return self.hardware.open(passes * (cells + ROW_CELLS * n), matrix, may_copy=True)
        return self.hardware.open(passes * (cells + ROW_CELLS * n))

    def root(self, device: Device) -> Level:
        params, weighting, is_auto = self.params, self.weighting, self.params.average_method == "auto"
        average_method = "arithmetic" if is_auto else params.average_method
        objective = make_objective(
            device, params.criterion, average_method, len(self.rows), len(self.categorical), weighting
        )
        counts_rows = weighting is not None and not weighting.is_even and params.min_samples_leaf > 1
        objective = objective._replace(
            normaliser=LEANING if is_auto and objective.is_adjusted else objective.normaliser,
            is_penalised=params.is_penalised,
            min_samples_leaf=params.min_samples_leaf,
            weight_shift=ROW_BITS * counts_rows,
            bounds_scale=True,
        )
        if self.direction.any():
            objective = objective._replace(direction=device.send(self.direction)[0], has_directions=True)
        return first_level(device, objective, self.rows, self.labels, weighting=weighting)

    def binned(self, device: Device, matrix: Matrix) -> tuple[BinnedMatrix, Level]:
        """The binned table and its root."""
        params, root, rows, categorical = self.params, self.root(device), self.listed, self.categorical.copy()
        categorical[self.ranked] = False
        rule = BinRule.of(params.max_bins, categorical, len(rows), params.numeric_split == MULTIWAY)
        split_types = np.where(categorical, params.categorical_split, params.numeric_split)
        binned = bin_matrix(device, matrix, rows, rule, split_types)
        return fill_missing(binned, root) if params.fills_missing else binned, root


def fill_missing(binned: BinnedMatrix, root: Level) -> BinnedMatrix:
    """Gives missing values their column's commonest code, the lowest on a tie."""
    keys, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for column, _, code, _, count in filled_cells(binned, root):
        keys.append((column.astype(np.int64) << 32 | code)[code != MISSING])
        counts.append(weight_of(root.objective, count)[code != MISSING])
    values, at = np.unique(np.concatenate(keys), return_inverse=True)
    commonest = values[first_of_each(values >> 32, -np.bincount(at, np.concatenate(counts)))]
    modes = np.zeros(len(binned.exact), np.int64)
    modes[commonest >> 32] = commonest & MISSING
    if all(isinstance(block, DenseBlock) and block.missing < 0 for block in binned.blocks):
        return replace(binned, bins=binned.bins._replace(missing=modes))
    binned.blocks.clear()  # the budget has room for one set
    return bin_blocks(binned, modes)[0]
