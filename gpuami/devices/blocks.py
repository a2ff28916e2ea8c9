"""Coded columns, in the forms that devices count."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.rules.layout import Array


def code_type(width: int) -> Any:
    return np.uint8 if width <= 256 else np.int32


@dataclass(frozen=True)
class DenseBlock:
    """Columns of like width that are scanned in one style.

    Attributes:
        codes: Shape (rows, k), C order; uint8 if `width` allows, else int32. On the device, or on
            the host if it has to be streamed.
        columns: Shape (k,), the table's column at each position. Shape (nodes, k) in a *sampled*
            block, where each node has its own columns and `codes` has a row for each element of
            `Level.rows`.
        width: Every code is below this.
        missing: The code for missing values, which is the highest, or -1 if there are none.
        style: `THRESHOLD`, `ONE_VALUE` or `EVERY_VALUE`.
    """

    codes: Array
    columns: NDArray[np.int32]
    width: int
    missing: int
    style: int

    @property
    def sampled(self) -> bool:
        return self.columns.ndim == 2


@dataclass(frozen=True)
class SparseBlock:
    """Columns in CSR form. Every (column, code) has a *slot*; a column's last slot is for missing.

    The rows that a column does not store are never visited: a node's counts for `zero_slot` are
    what the column's other slots leave of its class totals.

    Attributes:
        indptr: int64, shape (rows + 1,).
        slots: int32. Each stored entry's slot, ascending within a row.
        slot_position: int32. Each slot's position in `columns`.
        first_slot: int32, shape (k + 1,).
        zero_slot: int32, shape (k,). The slot that holds the value 0.
        columns: On the host, shape (k,). The table's column at each position.
        share_before: On the host, the share of the entries that lies before each position.
        style: `THRESHOLD`, `ONE_VALUE` or `EVERY_VALUE`.
    """

    indptr: Array
    slots: Array
    slot_position: Array
    first_slot: Array
    zero_slot: Array
    columns: NDArray[np.int32]
    share_before: NDArray[np.float64]
    style: int


Block = DenseBlock | SparseBlock
