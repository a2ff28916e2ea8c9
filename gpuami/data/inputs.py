"""Whatever users pass as `X`, behind one interface."""

import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuami.data import frames
from gpuami.data.columns import (
    BATCH_CELLS,
    Column,
    Positions,
    UnreadableValueError,
    as_index,
    is_instance,
    is_native,
    read_array,
)
from gpuami.data.foreign import from_tensor, is_anndata, matrix_of, on_host
from gpuami.data.phrases import listed
from gpuami.data.schema import Schema
from gpuami.data.sparse import check_sparse, with_checked_chunks
from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.memory import Budget

BYTES_PER_COPIED_CELL = 32  # as it was given, in a `Column`, as a number, and in the matrix
BYTES_PER_BATCH_CELL = 128  # the temporaries of reading objects and text
MOST_COLUMNS = 1 << 27  # a schema, a model file and a list of scores each have an entry for every column
COPY = "a copy of the data"
SIGNED = "gpuami.signed"  # the key of `DataFrame.attrs` that keeps `InputTable.signed`


@dataclass(frozen=True, eq=False)
class InputTable:
    """A NumPy, CuPy or checked sparse matrix. The subclasses wrap other containers.

    Attributes:
        header: The columns' names, of any type, if the container has some.
        dtypes: Each column's, if the container is a frame.
        signed: The model's columns whose numbers had percent signs in a file.
    """

    data: Any
    header: list[Any] | None = None
    dtypes: Any = None
    signed: Sequence[int] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape

    @cached_property
    def text_names(self) -> bool:
        return self.header is None or all(issubclass(cls, str) for cls in set(map(type, self.header)))

    @cached_property
    def names(self) -> list[str] | None:
        """The header as text. None if it has pandas' default 0 to d - 1, or numbers with repeats."""
        if (header := self.header) is None:
            return None
        are_numbers = not self.text_names and set(map(type, header)) == {int}
        if are_numbers and (header == list(range(len(header))) or len(set(header)) < len(header)):
            return None
        names = list(map(str, header if self.text_names else map(_one_form, header)))
        if len(set(names)) < len(names):
            repeated = [name for name, times in Counter(names).items() if times > 1]
            raise ValueError(f"Column names must be distinct, but X repeats {listed(repeated)}.")
        return names

    @property
    def copy_bytes(self) -> int:
        """The most that turning all its cells into numbers takes at once."""
        n, d = self.shape
        return BYTES_PER_COPIED_CELL * n * d + BYTES_PER_BATCH_CELL * min(n * d, max(BATCH_CELLS, n))

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, data=getattr(self.data, "iloc", self.data)[rows])

    def is_matrix(self) -> bool:
        """Whether it is a matrix of numbers already, which needs no dense copy."""
        data = self.data
        return not isinstance(data, np.ndarray) or (is_native(data.dtype) and not _is_masked(data))

    def matrix(self, columns: Positions | None = None) -> Matrix | None:
        """Those columns, or all, as one matrix; None unless they are numbers of one dtype."""
        data = self.data
        if isinstance(data, np.ndarray):
            if data.dtype.kind not in "biufc" or _is_masked(data):
                return None
            data = np.asarray(data)
        return data if columns is None else (data.tocsr() if is_sparse(data) else data)[:, columns]

    def read(self, columns: Positions, positions: Positions, schema: Schema) -> list[Column]:
        """Those columns, which have these `positions` in the schema, as stacks."""
        try:
            return self.stacks(columns, positions)
        except UnreadableValueError as error:
            value, column, row = error.args
            raise TypeError(
                f"Column {schema.name(column)!r} holds {reprlib.repr(value)} in row {row}: "
                f"each argument must be a string, number, boolean or date, not {type(value).__name__}."
            ) from None

    def stacks(self, columns: Positions, positions: Positions) -> list[Column]:
        """The part of `read` that differs between containers."""
        part = (self.data.tocsr() if is_sparse(self.data) else self.data)[:, as_index(columns)]
        return read_array(positions, (part.toarray() if is_sparse(part) else on_host(part)).T)


class FrameTable(InputTable):
    """A pandas, Polars or Arrow frame."""

    def is_matrix(self) -> bool:
        head = self[:1].matrix()  # two copies would share no memory
        return head is not None and is_native(head.dtype) and np.may_share_memory(head, self[:1].data)

    def matrix(self, columns: Positions | None = None) -> Matrix | None:
        first = self.dtypes[0]
        is_numeric = columns is None and isinstance(first, np.dtype) and first.kind in "biuf"
        return self.data.to_numpy() if is_numeric and len(set(map(type, self.dtypes))) == 1 else None

    def stacks(self, columns: Positions, positions: Positions) -> list[Column]:
        return frames.read_frame(self.data, self.dtypes, columns, positions)


class RowTable(InputTable):
    """A list of rows."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.data), len(self.data[0])

    def is_matrix(self) -> bool:
        return False

    def matrix(self, columns: Positions | None = None) -> Matrix | None:
        rows = self.data
        alike = all(type(row) is np.ndarray and row.dtype == rows[0].dtype for row in rows)
        return InputTable(np.array(rows)).matrix(columns) if alike else None

    def stacks(self, columns: Positions, positions: Positions) -> list[Column]:
        # As objects, because NumPy would turn the numbers beside text into text, and drop masks.
        cells = (row[column] for column in columns.tolist() for row in self.data)
        objects = np.fromiter(cells, object, len(columns) * len(self.data))
        return read_array(positions, objects.reshape(len(columns), -1))


def is_row_list(X: Any) -> bool:
    if not isinstance(X, list | tuple) or not X:
        return False
    return all(isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim == 1) for row in X)


def open_table(X: Any, budget: Budget | None = None) -> InputTable:
    """Checks the form of `X`. `budget` pays for computing a Dask array, or joining a sparse frame."""
    if isinstance(X, InputTable):
        return X
    if is_anndata(X):
        return replace(open_table(matrix_of(X), budget), header=X.var_names.tolist())
    if is_instance(X, "dask.array", "Array"):
        X = _compute(with_checked_chunks(X), budget)
    if is_sparse(X):
        check_sparse(X)
        if X.shape[1] > MOST_COLUMNS:
            raise ValueError(
                f"The sparse matrix has {X.shape[1]:,} columns, and at most {MOST_COLUMNS:,} are supported. "
                "Drop the columns that store nothing."
            )
    elif is_row_list(X):
        for number, row in enumerate(X):
            if len(row) != len(X[0]):
                raise ValueError(
                    f"X is ragged: row {number} has {len(row)} values, and row 0 has {len(X[0])}."
                )
        return RowTable(X)
    elif (frame := frames.as_frame(X)) is not None:
        header, is_pandas = frames.header_of(frame), frames.is_pandas(frame)
        dtypes = frame.dtypes if hasattr(type(frame), "dtypes") else frame.schema.types
        dtypes = dtypes.tolist() if is_pandas else dtypes
        if is_pandas and (matrix := frames.as_sparse(frame, dtypes, budget)) is not None:
            return InputTable(matrix, header, dtypes)
        return FrameTable(frame, header, dtypes, frame.attrs.get(SIGNED, ()) if is_pandas else ())
    elif not is_instance(X := from_tensor(X), "cupy", "ndarray"):
        X = _as_array(X)
    if X.dtype.names:
        import pandas as pd

        return open_table(pd.DataFrame({name: X[name] for name in X.dtype.names}, copy=False))
    if X.ndim != 2:
        advice = " Reshape your data: reshape(-1, 1) makes one column, and reshape(1, -1) one row."
        raise ValueError(
            f"Expected a 2D array of rows and columns, got a {X.ndim}D array of shape {X.shape} instead."
            + (advice if X.ndim < 2 else "")
        )
    return InputTable(X)


def require_cells(shape: tuple[int, int], rows: bool = True) -> None:
    if not shape[1] or (rows and not shape[0]):
        lacking = "sample" if shape[1] else "feature"
        raise ValueError(f"Found array with 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required.")


def positions_of(wanted: list[str], names: list[str], reason: str) -> Positions:
    index = dict(zip(names, range(len(names)), strict=True))
    if absent := [name for name in wanted if name not in index]:
        raise ValueError(f"X has no column {listed(absent)}, which {reason}.")
    return np.fromiter(map(index.__getitem__, wanted), np.intp, len(wanted))


def _compute(X: Any, budget: Budget | None) -> Any:
    """A Dask array as one array of its chunks' type. `np.asarray` would drop their masks."""
    if budget is None or np.isnan(X.nbytes):
        return X.compute()
    budget.reserve("the computed Dask array", 2 * X.nbytes)  # its chunks, and then the whole
    whole = X.compute()
    budget.reserve("the computed Dask array", X.nbytes)
    return whole


def _as_array(X: Any) -> NDArray[Any]:
    if hasattr(X, "__array__"):
        return np.asanyarray(X)
    if is_instance(X, "cupyx.scipy.sparse", "spmatrix"):
        raise TypeError("CuPy sparse matrices are not supported: pass X.get(), which is a SciPy one.")
    if X is None or isinstance(X, str | bytes | Mapping | Iterator | set):
        raise TypeError(f"X must be an array, a data frame or a list of rows, not {type(X).__name__}.")
    return np.array(X, dtype=object)


def _is_masked(array: NDArray[Any]) -> bool:
    return is_instance(array, "numpy.ma", "MaskedArray") and bool(np.ma.getmask(array).any())


def _one_form(name: Any) -> Any:
    """One object for names that pandas takes as equal: 1, 1.0 and np.int64(1)."""
    if isinstance(name, tuple):
        return tuple(map(_one_form, name))
    if isinstance(name, np.number | np.str_ | np.bool_):
        name = name.item()
    return int(name) if isinstance(name, float) and name.is_integer() else name
