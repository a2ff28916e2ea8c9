"""Binned columns, as devices build histograms from them. A value's *code* is the number of its bin."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.rules.common import Array

FEW_VALUES = 7  # columns with no more may share their edges, and are counted by comparing whole rows


def code_type(width: int) -> Any:
    return np.uint8 if width <= 256 else np.int32


@dataclass(frozen=True)
class DenseBlock:
    """Columns that have about as many bins, and one split type.

    Attributes:
        codes: Shape (rows, k), C order; uint8 if `width` allows, else int32. On the device, or on
            the host if it has to be streamed.
        columns: Shape (k,), the table's column at each position. Shape (nodes, k) in a *sampled*
            block, where each node has its own columns and `codes` has a row for each element of
            `Level.rows`.
        width: Every code is below this.
        missing: The code for missing values, which is the highest, or -1 if there are none.
        split_type: `THRESHOLD`, `ONE_VS_REST` or `MULTIWAY`.
    """

    codes: Array
    columns: NDArray[np.int32]
    width: int
    missing: int
    split_type: int

    @property
    def sampled(self) -> bool:
        return self.columns.ndim == 2


@dataclass(frozen=True)
class SparseBlock:
    """Columns in CSR form. Bins are numbered through all of them, and a column's last is for missing.

    The rows that a column does not store are never visited: a node's counts for `zero_bin` are
    what the column's other bins leave of its class totals.

    Attributes:
        indptr: int64, shape (rows + 1,).
        bins: int32. Each stored entry's bin, ascending within a row.
        bin_position: int32. Each bin's position in `columns`.
        first_bin: int32, shape (k + 1,).
        zero_bin: int32, shape (k,). The bin that holds the value 0.
        columns: On the host, shape (k,). The table's column at each position.
        share_before: On the host, the share of the entries that lies before each position.
        split_type: `THRESHOLD`, `ONE_VS_REST` or `MULTIWAY`.
    """

    indptr: Array
    bins: Array
    bin_position: Array
    first_bin: Array
    zero_bin: Array
    columns: NDArray[np.int32]
    share_before: NDArray[np.float64]
    split_type: int


Block = DenseBlock | SparseBlock
