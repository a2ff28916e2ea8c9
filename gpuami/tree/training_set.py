"""What a fit starts from: its rows, their binned table, and the root."""

import math
from dataclasses import dataclass, replace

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
    """

    params: TreeParams
    rows: NDArray[np.int32]
    labels: NDArray[np.int32]
    weighting: Weighting | None
    hardware: Hardware
    seed: int | None

    def open(self, matrix: Matrix) -> Device:
        params, (n, d) = self.params, matrix.shape
        passes, cells = min(math.log2(len(self.rows)), params.limits.max_depth) + 1, cells_of(matrix)
        if self.seed is not None:
            passes, cells = (
                passes * params.n_estimators,
                cells * columns_per_node(params.max_features, d) // d,
            )
        if params.suits_gpu and self.seed is None and not is_sparse(matrix):
            return self.hardware.open(passes * (cells + ROW_CELLS * n), matrix, may_copy=True)
        return self.hardware.open(passes * (cells + ROW_CELLS * n))

    def root(self, device: Device, n_columns: int) -> Level:
        params, weighting, is_auto = self.params, self.weighting, self.params.average_method == "auto"
        average_method = "arithmetic" if is_auto else params.average_method
        objective = make_objective(
            device, params.criterion, average_method, len(self.rows), n_columns, weighting
        )
        counts_rows = weighting is not None and not weighting.is_even and params.min_samples_leaf > 1
        objective = objective._replace(
            normaliser=LEANING if is_auto and objective.is_adjusted else objective.normaliser,
            is_penalised=params.is_penalised,
            min_samples_leaf=params.min_samples_leaf,
            weight_shift=ROW_BITS * counts_rows,
            bounds_scale=True,
        )
        return first_level(device, objective, self.rows, self.labels, weighting=weighting)

    def prepare(
        self, device: Device, matrix: Matrix, categorical: NDArray[np.bool_]
    ) -> tuple[BinnedMatrix, Level]:
        """The binned table and its root."""
        params, root = self.params, self.root(device, len(categorical))
        rows = self.weighting.listed if self.weighting else self.rows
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
