"""Columns of many categories, as a model tests them: by each category's rank in one order."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import is_instance
from gpuami.data.matching import Rows
from gpuami.data.schema import Schema
from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.trees import Trees


class Order(NamedTuple):
    """One column's. Its thresholds lie between whole ranks, and a missing value stays missing.

    Attributes:
        values: Some of its categories, ascending. Those of a text column are positions in its vocabulary.
        ranks: Each one's.
        others: The rank of every other category, whether rare or unseen.
    """

    values: NDArray[np.float64]
    ranks: NDArray[np.int32]
    others: int

    def ranks_of(self, cells: NDArray[Any]) -> NDArray[np.float32]:
        ranks = np.append(self.ranks, self.others).astype(np.float32)[positions_among(self.values, cells)]
        ranks[cells != cells] = np.nan
        return ranks


def positions_among(values: NDArray[Any], cells: NDArray[Any]) -> NDArray[np.intp]:
    """Where each cell is among some ascending values, or their number if it is not."""
    if len(values) and values[-1] - values[0] < len(cells) and (values == np.rint(values)).all():
        with np.errstate(invalid="ignore"):  # a cell that is no whole number is ruled out below
            offsets = (cells - values[0]).astype(np.intp)
        at = values.searchsorted(values[0] + np.arange(values[-1] - values[0] + 1)).take(offsets, mode="clip")
    else:
        at = values.searchsorted(cells)
    return np.where(np.append(values, np.nan)[at] == cells, at, len(values))


def read_cells(matrix: Matrix, rows: Any, columns: NDArray[Any]) -> NDArray[Any]:
    """`matrix[rows, columns]` as a dense array on the host."""
    if is_instance(matrix, "cupy", "ndarray"):
        with matrix.device:
            return matrix[rows, columns].get()
    cells = matrix[rows, columns]
    return cells.toarray() if is_sparse(cells) else cells


def with_columns(matrix: Matrix, places: NDArray[Any], values: NDArray[np.float32]) -> Matrix:
    """A copy of a matrix, with the rows of `values` in place of some columns."""
    if is_sparse(matrix):
        from scipy import sparse

        others = np.setdiff1d(np.arange(matrix.shape[1]), places)
        joined = sparse.hstack([matrix[:, others], sparse.csr_array(values.T)], format="csr")
        return joined[:, np.append(others, places).argsort()].sorted_indices()
    dtype = np.promote_types(matrix.dtype, np.float32)
    if is_instance(matrix, "cupy", "ndarray"):
        import cupy

        with matrix.device:
            matrix = matrix.astype(dtype)
            matrix[:, places] = cupy.asarray(values.T)
            return matrix
    matrix = matrix.astype(dtype)
    matrix[:, places] = values.T
    return matrix


def ranked(table: Rows, schema: Schema, orders: dict[int, Order], columns: NDArray[np.intp]) -> Rows:
    """The tested `columns` of some rows, with ranks in place of the categories that have an order."""
    if not orders:
        return table
    if table.kept is None and 2 * len(columns) < table.matrix.shape[1]:
        table = table._replace(matrix=table.matrix[:, columns], kept=columns)
    places = table.places(np.array(list(orders)))
    cells, ranks = read_cells(table.matrix, slice(None), places).T, []
    for (column, order), own in zip(orders.items(), cells, strict=True):
        if table.bits is not None and (bits := min(table.bits[column], schema.bits[column])) < 64:
            # As in `branches_for`, the same decimal is the same category at any precision.
            dtype = f"f{bits // 8}"
            order, own = order._replace(values=order.values.astype(dtype)), own.astype(dtype)
            if (order.values[1:] == order.values[:-1]).any():
                raise ValueError(
                    f"Column {schema.name(column)!r} is float{bits}, which cannot tell the model's "
                    f"categories apart: give it as float{schema.bits[column]}."
                )
        ranks.append(order.ranks_of(own))
    return table._replace(matrix=with_columns(table.matrix, places, np.array(ranks)))


def coarsened(trees: Trees, orders: dict[int, Order], n_columns: int) -> tuple[Trees, dict[int, Order]]:
    """With one rank for each run that no threshold divides, and no category that ranks as the others do."""
    (_, low, high, _, _), slot = trees.branches, np.full(n_columns, -1)
    slot[list(orders)] = np.arange(len(orders))
    owner = slot[trees.branch_columns]
    (cuts,) = ((owner >= 0) & (high < np.inf)).nonzero()  # the branch after each has the ranks above it
    last = high[cuts].astype(np.intp)
    n_ranks = 1 + max(order.ranks.max(initial=order.others) for order in orders.values())
    begins = np.zeros((len(orders), max(n_ranks, last.max(initial=0) + 2)), np.int32)
    begins[owner[cuts], last + 1] = 1
    new_ranks, low, high = begins.cumsum(axis=1, dtype=np.int32), low.copy(), high.copy()
    high[cuts] = new_ranks[owner[cuts], last] + 0.5
    low[cuts + 1] = np.nextafter(high[cuts], np.inf)
    kept, is_tested = {}, np.bincount(owner + 1, minlength=len(orders) + 1)[1:] > 0
    for (column, order), new, tested in zip(orders.items(), new_ranks, is_tested, strict=True):
        if tested:
            differs = new[order.ranks] != new[order.others]
            kept[column] = Order(order.values[differs], new[order.ranks[differs]], int(new[order.others]))
    return replace(trees, branches=trees.branches._replace(low=low, high=high)), kept
