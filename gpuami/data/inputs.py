"""Opening and checking whatever users pass as `X`, and the columns that they name in it."""

import reprlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import (
    UnreadableValueError,
    is_instance,
    plain,
    read_array,
)
from gpuami.data.frames import as_frame, column_labels, read_frame
from gpuami.data.phrases import listed
from gpuami.data.schema import Schema
from gpuami.devices.base import Matrix, is_sparse


def open_table(X: Any) -> tuple[Any, list[str] | None]:
    """`X` as an array, sparse matrix or frame, and its column names."""
    if not (isinstance(X, np.ndarray) or is_instance(X, "cupy", "ndarray") or is_sparse(X)):
        if (frame := as_frame(X)) is not None:
            return frame, _names(column_labels(frame))
        X = _as_array(X)
    if X.dtype.names and X.ndim == 1:
        return X, list(X.dtype.names)
    if X.ndim != 2:
        advice = " Reshape your data: reshape(-1, 1) makes one column, and reshape(1, -1) one row."
        raise ValueError(
            f"Expected a 2D array of rows and columns, got a {X.ndim}D array of shape {X.shape} instead."
            + (advice if X.ndim < 2 else "")
        )
    return X, None


def _as_array(X: Any) -> NDArray[Any]:
    if is_instance(X, "cupyx.scipy.sparse", "spmatrix"):
        raise TypeError("CuPy sparse matrices are not supported: pass X.get(), which is a SciPy one.")
    if hasattr(X, "__array__"):
        return np.asarray(X)
    if X is None or isinstance(X, str | bytes | Mapping | Iterator | set):
        raise TypeError(f"X must be an array, a data frame or a list of rows, not {type(X).__name__}.")
    if isinstance(X, list | tuple) and X and all(isinstance(row, list | tuple | np.ndarray) for row in X):
        for number, row in enumerate(X):
            if len(row) != len(X[0]):
                raise ValueError(
                    f"X is ragged: row {number} has {len(row)} values, and row 0 has {len(X[0])}."
                )
        if type(X[0]) is np.ndarray and all(type(row) is np.ndarray and row.dtype == X[0].dtype for row in X):
            return np.array(X)
    # As objects, because NumPy would turn the numbers beside text into text.
    return np.array(X, dtype=object)


def _names(labels: list[Any]) -> list[str] | None:
    if not all(issubclass(cls, str) for cls in set(map(type, labels))):
        return None
    if len(set(labels)) < len(labels):
        repeated = [name for name, times in Counter(labels).items() if times > 1]
        raise ValueError(f"Column names must be distinct, but X repeats {listed(repeated)}.")
    return list(map(str, labels))


def shape_of(table: Any) -> tuple[int, int]:
    return table.shape if len(table.shape) == 2 else (len(table), len(table.dtype.names))


def require_cells(shape: tuple[int, int], rows: bool = True) -> None:
    if not shape[1] or (rows and not shape[0]):
        lacking = "sample" if shape[1] else "feature"
        raise ValueError(f"Found array with 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required.")


def positions_of(wanted: Sequence[str], names: list[str], reason: str) -> NDArray[np.intp]:
    index = {name: position for position, name in enumerate(names)}
    if absent := [name for name in wanted if name not in index]:
        raise ValueError(f"X has no column {listed(absent)}, which {reason}.")
    return np.fromiter(map(index.__getitem__, wanted), np.intp, len(wanted))


def chosen_columns(choice: Any, names: list[str] | None, n_columns: int) -> NDArray[np.bool_]:
    """`categorical_features` as a new mask."""
    usage = "categorical_features must be 'auto', 'all', a list of names or positions, or a mask"
    if isinstance(choice, str) and choice in ("auto", "all"):
        return np.full(n_columns, choice == "all")
    if isinstance(choice, str | bytes | Mapping) or not isinstance(choice, Iterable):
        raise ValueError(f"{usage}, not {choice!r}.")
    items = choice.tolist() if hasattr(choice, "tolist") else list(choice)
    classes = set(map(type, items))
    if classes and classes <= {bool, np.bool_}:
        if len(items) != n_columns:
            raise ValueError(f"categorical_features is a mask of {len(items)} for {n_columns} columns.")
        return np.array(items)
    if bool in classes or not all(issubclass(cls, str | int | np.integer) for cls in classes):
        raise ValueError(f"{usage}, not {reprlib.repr(items)}.")
    mask = np.zeros(n_columns, bool)
    if named := [item for item in items if isinstance(item, str)]:
        if names is None:
            raise ValueError(f"categorical_features names {listed(named)}, but X has no column names.")
        mask[positions_of(named, names, "categorical_features names")] = True
    positions = [item for item in items if not isinstance(item, str)] if named else items
    if positions and not 0 <= min(positions) <= max(positions) < n_columns:
        outside = [int(position) for position in positions if not 0 <= position < n_columns]
        raise ValueError(
            f"categorical_features has {listed(outside)}; positions run from 0 to {n_columns - 1}."
        )
    mask[positions] = True
    return mask


def read_table(table: Any, chosen: NDArray[np.intp] | None, schema: Schema) -> Any:
    """The `chosen` columns, or all: a numeric matrix if they are one already, else a list of blocks."""
    try:
        if not isinstance(table, np.ndarray):
            native = is_sparse(table) or is_instance(table, "cupy", "ndarray")
            return table if native else read_frame(table, chosen)
        if fields := table.dtype.names:
            blocks = []
            for column, position in enumerate(range(len(fields)) if chosen is None else chosen):
                values = table[fields[position]] if table.ndim == 1 else table
                if values.ndim != 1:
                    raise ValueError(
                        f"A structured X must be 1D, with one value a row in {fields[position]!r}."
                    )
                blocks += read_array(np.array([column]), values[None])
            return blocks
        masked = is_instance(table, "numpy.ma", "MaskedArray") and np.ma.is_masked(table)
        if table.dtype.kind in "biufc" and not masked:
            return np.asarray(table)
        return read_array(np.arange(table.shape[1]), (table if masked else np.asarray(table)).T)
    except UnreadableValueError as error:
        raise TypeError(
            f"Column {schema.name(error.column)!r} holds {reprlib.repr(error.value)} in row {error.row}: "
            f"each argument must be a string, number, boolean or date, not {type(error.value).__name__}."
        ) from None


def as_matrix(X: Any) -> Matrix:
    if not is_sparse(X):
        return plain(X)
    csr_array = sys.modules["scipy.sparse"].csr_array
    # A new object over the same arrays: SciPy caches what it finds, and the user's cache may be stale.
    matrix = csr_array(X)
    matrix.check_format(full_check=True)  # compiled code trusts the indices
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    matrix.data = plain(matrix.data)
    return matrix
