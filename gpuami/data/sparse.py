"""Sparse matrices of any format, checked and brought to CSR.

SciPy checks little when a matrix is made and nothing once it has been changed, and its compiled
conversions trust every index. So each format is checked here before any of them runs.
"""

import copy
import sys
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import native_numbers
from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.memory import Budget


def check_sparse(X: Any) -> None:
    """Raises a ValueError unless the matrix's arrays agree with each other and with its shape."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array of rows and columns, got a sparse array of shape {X.shape}.")
    try:
        if X.format == "lil" and list(map(len, X.rows)) != list(map(len, X.data)):
            raise ValueError("its rows and data differ in length")
        if X.format in ("csr", "csc", "bsr"):
            _check_compressed(X)
        elif X.format == "coo":
            type(X)((X.data, X.coords), X.shape)
        elif X.format == "dia":
            type(X)((X.data, X.offsets), X.shape)
            _check_range(X.offsets, 2**31 - max(X.shape), "diagonal", max(X.shape) - 2**31)
        elif X.format == "lil":
            _check_range([len(X.rows)], X.shape[0] + 1, "last row", X.shape[0])
            _check_range(chain.from_iterable(X.rows), X.shape[1], "column")
        else:
            for axis, name in enumerate(["row", "column"]):
                _check_range(map(itemgetter(axis), X.keys()), X.shape[axis], name)
    except ValueError as error:
        raise ValueError(f"The sparse matrix is damaged: {error}.") from None


def _check_compressed(X: Any) -> None:
    """SciPy's own full check converts the arrays in place, and passes a matrix that claims no entries."""
    indptr, indices = X.indptr, X.indices
    if not (indptr.dtype.kind in "iu" and indices.dtype.kind in "iu" and (indptr[:-1] <= indptr[1:]).all()):
        raise ValueError("its indices must be whole numbers, and its indptr must rise")
    if np.remainder(X.shape, getattr(X, "blocksize", 1)).any():
        raise ValueError("its blocks do not tile it")
    copy.copy(X).check_format(full_check=True)


def _check_range(indices: Any, end: int, name: str, lowest: int = 0) -> None:
    for index in (i for i in indices if not isinstance(i, int | np.integer) or not lowest <= i < end):
        raise ValueError(f"it has the {name} index {index}, but these run from {lowest} to {end - 1}")


def with_checked_chunks(X: Any) -> Any:
    """A Dask array whose chunks, if they are sparse, are checked before they are cut or joined."""
    from dask.array.utils import meta_from_array

    def checked(chunk: Any) -> Any:
        check_sparse(chunk)
        return chunk

    return X.map_blocks(checked, meta=meta) if is_sparse(meta := meta_from_array(X)) else X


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
