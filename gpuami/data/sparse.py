"""Sparse matrices of any format, checked and brought to CSR.

SciPy checks little when a matrix is made and nothing once it has been changed, and its compiled
conversions trust every index. So each format is checked here before any of them runs.
"""

import sys
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Column, Positions, native_numbers
from gpuami.data.schema import Kind, Schema
from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.memory import Budget
from gpuami.devices.numpy.arrays import count_indices

MOST_COLUMNS = 1 << 27  # a schema, a model file and a list of scores each have an entry for every column


def check_sparse(X: Any) -> None:
    """Raises a ValueError unless the matrix's arrays agree with each other and with its shape."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array of rows and columns, got a sparse array of shape {X.shape}.")
    n, d = X.shape
    if X.format in ("csr", "csc"):
        _require(X.data.ndim == 1, "its data is not 1D")
        _check_compressed(X, *((n, d, "column") if X.format == "csr" else (d, n, "row")))
    elif X.format == "bsr":
        _require(X.data.ndim == 3 and 0 not in X.data.shape[1:], "its data is not a list of blocks")
        height, width = X.data.shape[1:]
        _require(n % height == d % width == 0, "its blocks do not tile it")
        _check_compressed(X, n // height, d // width, "block")
    elif X.format == "coo":
        _require(X.data.shape == X.row.shape == X.col.shape, "its data, row and col differ in length")
        _check_indices(X.row, n, "row")
        _check_indices(X.col, d, "column")
    elif X.format == "dia":
        _require(X.data.ndim == 2 and X.offsets.shape == X.data.shape[:1], "it needs one offset a diagonal")
        _require(len(np.unique(X.offsets)) == len(X.offsets), "an offset is repeated")
        _check_indices(X.offsets, 2**31 - max(n, d), "diagonal", lowest=max(n, d) - 2**31)
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        agree = len(lengths) == n and lengths == list(map(len, X.data))
        _require(agree, "its rows and data differ in length")
        _check_range(chain.from_iterable(X.rows), d, "column")
    else:
        _check_range((row for row, _ in X.keys()), n, "row")  # noqa: SIM118 (iterating gives rows)
        _check_range((column for _, column in X.keys()), d, "column")  # noqa: SIM118


def with_checked_chunks(X: Any) -> Any:
    """A Dask array whose chunks, if they are sparse, are checked before they are cut or joined."""
    from dask.array.utils import meta_from_array

    def checked(chunk: Any) -> Any:
        check_sparse(chunk)
        return chunk

    return X.map_blocks(checked, meta=meta) if is_sparse(meta := meta_from_array(X)) else X


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(f"The sparse matrix is damaged: {fault}.")


def _check_range(indices: Any, end: int, name: str, lowest: int = 0) -> None:
    stray = next((i for i in indices if not isinstance(i, int | np.integer) or not lowest <= i < end), None)
    _require(stray is None, f"it has the {name} index {stray}, but these run from {lowest} to {end - 1}")


def _check_indices(indices: NDArray[Any], end: int, name: str, lowest: int = 0) -> None:
    _require(indices.ndim == 1 and indices.dtype.kind in "iu", f"its {name} indices are not whole numbers")
    if len(indices):
        _check_range((int(indices.min()), int(indices.max())), end, name, lowest)


def _check_compressed(X: Any, n_lines: int, end: int, name: str) -> None:
    indptr = X.indptr
    _require(
        indptr.shape == (n_lines + 1,) and indptr.dtype.kind in "iu",
        f"its indptr is not {n_lines + 1} whole numbers",
    )
    _require(indptr[0] == 0 and (indptr[:-1] <= indptr[1:]).all(), "its indptr does not rise from 0")
    _require(X.indices.shape == X.data.shape[:1], "its indices and data differ in length")
    _require(indptr[-1] <= len(X.indices), "its indptr points past its entries")
    _check_indices(X.indices[: indptr[-1]], end, name)


def require_width(X: Any) -> None:
    if X.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"The sparse matrix has {X.shape[1]:,} columns, and at most {MOST_COLUMNS:,} are supported. "
            "Drop the columns that store nothing."
        )


def row_lengths(X: Any) -> NDArray[Any]:
    """The entries that each row of a CSR, CSC or LIL matrix stores."""
    if X.format == "lil":
        return np.fromiter(map(len, X.rows), np.int64)
    return np.diff(X.indptr) if X.format == "csr" else count_indices(X.indices[: X.nnz], X.shape[0])


def csr_bytes(X: Any) -> int:
    """The most that a checked matrix takes as CSR."""
    entries = X.data.size if X.format in ("dia", "bsr") else X.nnz
    # SciPy keeps wide indices wide, and takes a dict through a copy in COO.
    given = getattr(X, "indices", getattr(X, "row", np.empty(0, np.int32)))
    index = 8 if max(entries, *X.shape) >= 2**31 else given.itemsize
    return (entries * (X.dtype.itemsize + index) + (X.shape[0] + 1) * index) * (3 if X.format == "dok" else 1)


def is_canonical(X: Any) -> bool:
    """Whether a checked matrix is CSR with sorted indices and no duplicates or stored zeros."""
    if X.format != "csr" or not all(array.flags.c_contiguous for array in (X.data, X.indices, X.indptr)):
        return False
    # A new object over the same arrays: SciPy caches what it finds, and the user's cache may be stale.
    return type(X)(X).has_canonical_format and bool(X.data[: X.nnz].all())


def as_csr(X: Any, budget: Budget | None = None) -> Matrix:
    """A checked matrix as canonical CSR, copied only if it must be."""
    csr_array = sys.modules["scipy.sparse"].csr_array
    if is_canonical(X):
        matrix = csr_array(X)
    else:
        if budget is not None:
            budget.reserve("a copy of the data in CSR format", csr_bytes(X))
        matrix = csr_array(X.tocsr(copy=True))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    matrix.data = native_numbers(matrix.data)
    return matrix


def drop_empty_columns(matrix: Matrix, budget: Budget) -> tuple[Matrix, NDArray[np.intp] | None]:
    """Drops the empty columns of a sparse matrix that has more columns than entries. Says which remain.

    Any other matrix is returned as it is, with None. One column is always kept.
    """
    if not is_sparse(matrix) or matrix.shape[1] <= matrix.nnz:
        return matrix, None
    budget.reserve("the stored entries' columns", 32 * matrix.nnz)
    used = np.unique(matrix.indices) if matrix.nnz else np.zeros(1, np.intp)
    indices = np.searchsorted(used, matrix.indices).astype(matrix.indices.dtype)
    budget.reserve("the stored entries' columns", indices.nbytes + 8 * len(used))
    narrow = type(matrix)((matrix.data, indices, matrix.indptr), (matrix.shape[0], len(used)))
    return narrow, used.astype(np.intp)


def with_text_columns(
    matrix: Matrix, positions: Positions, schema: Schema, convert: Callable[[Column, Schema], Column]
) -> Matrix:
    """A CSR matrix of integers, with those in text columns replaced by their positions in the vocabulary.

    Such columns hold identifiers that doubles would confuse. `convert` learns or matches the words.
    """
    text = schema.kinds[positions] == Kind.TEXT
    columns, csr_array = np.flatnonzero(text), sys.modules["scipy.sparse"].csr_array
    stack = Column(matrix[:, columns].T.toarray(), kind=Kind.NUMBER, positions=positions[columns])
    codes = csr_array(convert(stack, schema).cells.T)
    others = np.where(text[matrix.indices], 0.0, matrix.data)
    placed = csr_array((codes.data, columns[codes.indices], codes.indptr), matrix.shape)
    return as_csr(csr_array((others, matrix.indices, matrix.indptr), matrix.shape) + placed)
