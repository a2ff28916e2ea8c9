"""A training table, to a schema and one matrix of plain numbers."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import (
    EXACT,
    Column,
    Positions,
    bits_of,
    has_large_integers,
    map_words,
    narrowest,
    native_numbers,
    to_matrix,
)
from gpuami.data.inputs import (
    BYTES_PER_COPIED_CELL,
    COPY,
    InputTable,
    open_table,
    positions_of,
    require_cells,
)
from gpuami.data.lazy import LazyMatrix
from gpuami.data.phrases import listed
from gpuami.data.schema import DURATION, Kind, Schema
from gpuami.data.sparse import as_csr
from gpuami.data.spelling import spelled
from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.memory import BYTES_PER_CELL, BYTES_PER_ROW, ROWS, Budget, pieces

IN_PARTS = "reading the data in parts"
SMALL_ARRAY = 1 << 22  # cells; a larger array of masked or unusual numbers is never copied
BYTES_PER_WORD = 72  # a short string, and its place in a vocabulary


def learn_table(
    X: Any, categorical_features: Any = "auto", budget: Budget | None = None
) -> tuple[Schema, Matrix]:
    """Describes a training table and turns it into numbers, as `Kind` describes.

    Numeric arrays are passed on as they are. Anything else gets the narrowest dtype that loses nothing.

    Args:
        X: An array, sparse matrix, frame or list of rows, shape (n, d).
        categorical_features: Columns that are unordered besides the text, boolean and category
            ones: "auto" or None (none), "all", or names, positions or a mask.
        budget: Pays for every copy. If a copy would leave too little for the rest of a job, the matrix is a
            `LazyMatrix`.
    """
    table = open_table(X, budget)
    n, d = table.shape
    require_cells((n, d))
    is_array = isinstance(table.data, np.ndarray) and table.data.dtype.kind in "biuf"
    may_copy = budget is None or not (is_array and n * d > SMALL_ARRAY)
    budget = budget or Budget(2**62, "no limit", 0)
    budget.reserve(ROWS, BYTES_PER_ROW * n)
    budget.reserve(f"the kinds of {d:,} columns", 4 * d)
    may_copy = may_copy and table.copy_bytes <= budget.free
    categorical = categorical_mask(categorical_features, table.names, d)
    schema = Schema(np.zeros(d, np.uint8), categorical, table.names, text_names=table.text_names)

    if is_sparse(table.data):
        table, dtype = replace(table, data=as_csr(table.data, budget)), table.data.dtype
        if not _has_identifiers(table.data.data, categorical):
            return _with_dtype(schema, table, dtype), table.data
    matrix = table.matrix() if may_copy or table.is_matrix() else None
    if matrix is not None and not _has_identifiers(matrix, categorical):
        schema, matrix = _with_dtype(schema, table, matrix.dtype), native_numbers(matrix)
    elif may_copy:
        schema, everything = replace(schema, float_bits=schema.bits.copy()), np.arange(d)
        matrix = to_matrix(list(_learn_columns(table, everything, schema)), everything, narrowest)
        schema = _finished(schema)
    elif is_array and not _has_identifiers(np.asarray(table.data), categorical):
        schema = _with_dtype(schema, table, table.data.dtype)
        dtype = np.dtype(np.float32 if np.can_cast(table.data.dtype, np.float32) else np.float64)
        return schema, LazyMatrix(table, schema, dtype, 4 * _reserve_reading(budget, n))  # few temporaries
    else:
        return _learn_in_parts(table, replace(schema, float_bits=schema.bits.copy()), budget)
    if may_copy and isinstance(matrix, np.ndarray) and not (is_array and table.is_matrix()):
        budget.reserve(COPY, matrix.nbytes)
    return schema, matrix


def categorical_mask(choice: Any, names: list[str] | None, n_columns: int) -> NDArray[np.bool_]:
    """`categorical_features` as a new mask."""
    usage = "categorical_features must be None, 'auto', 'all', a list of names or positions, or a mask"
    if choice is None or (isinstance(choice, str) and choice in ("auto", "all")):
        return np.full(n_columns, choice == "all")
    if isinstance(choice, str | bytes | Mapping) or not isinstance(choice, Iterable):
        raise ValueError(f"{usage}, not {choice!r}.")
    if isinstance(choice, np.ndarray) and choice.dtype == bool and choice.shape == (n_columns,):
        return choice.copy()
    items = choice.tolist() if hasattr(choice, "tolist") else list(choice)
    classes = set(map(type, items))
    if classes and classes <= {bool, np.bool_}:
        if len(items) != n_columns:
            raise ValueError(f"categorical_features is a mask of {len(items)} for {n_columns} columns.")
        return np.array(items)
    if bool in classes or not all(issubclass(cls, str | int | np.integer) for cls in classes):
        raise ValueError(f"{usage}, not {reprlib.repr(items)}.")
    mask = np.zeros(n_columns, bool)
    if any(issubclass(cls, str) for cls in classes):
        named = [item for item in items if isinstance(item, str)]
        if names is None:
            raise ValueError(f"categorical_features names {listed(named)}, but X has no column names.")
        mask[positions_of(named, names, "categorical_features names")] = True
        items = [item for item in items if not isinstance(item, str)]
    if items and not 0 <= min(items) <= max(items) < n_columns:
        outside = listed([int(position) for position in items if not 0 <= position < n_columns])
        raise ValueError(f"categorical_features has {outside}; positions run from 0 to {n_columns - 1}.")
    mask[items] = True
    return mask


def _with_dtype(schema: Schema, table: InputTable, dtype: np.dtype[Any]) -> Schema:
    """The schema of a table that is one matrix of this dtype."""
    booleans: Any = dtype.kind == "b"
    if is_sparse(table.data) and table.dtypes:  # a frame's columns each have their own
        booleans = np.array([own.kind == "b" for own in table.dtypes])
    if booleans is not False:
        schema.kinds[booleans], schema.categorical[booleans] = Kind.BOOLEAN, True
    bits = bits_of(dtype)
    return schema if bits == 64 else replace(schema, float_bits=np.full(schema.n_columns, bits, np.uint8))


def _reserve_reading(budget: Budget, n_rows: int) -> int:
    """Returns how many cells to read at once."""
    cells = budget.cells(8)
    budget.reserve(IN_PARTS, BYTES_PER_CELL * cells + BYTES_PER_COPIED_CELL * n_rows)
    return cells


def _learn_in_parts(table: InputTable, schema: Schema, budget: Budget) -> tuple[Schema, Matrix]:
    """Reads a batch of columns at a time, and copies the table only if that leaves room for the job."""
    n, d = table.shape
    cells = _reserve_reading(budget, n)

    def parts() -> Iterator[NDArray[Any]]:
        words = 0
        for part in pieces(d, cells // n):
            columns = np.arange(part.start, part.stop)
            yield from (stack.numbers() for stack in _learn_columns(table, columns, schema))
            words += sum(len(schema.vocabularies.get(column, ())) for column in columns.tolist())
            budget.reserve("the distinct words", BYTES_PER_WORD * words)

    dtype = narrowest(parts())
    lazy = LazyMatrix(table, _finished(schema), dtype, cells)
    if (dtype.itemsize + 1) * n * d > budget.free // 2:  # with a byte for each code
        return lazy.schema, lazy
    budget.reserve(COPY, dtype.itemsize * n * d)
    matrix = lazy[:]
    del budget.reserved[IN_PARTS]
    return lazy.schema, matrix


def _learn_columns(table: InputTable, columns: Positions, schema: Schema) -> Iterator[Column]:
    """Those columns as stacks, with codes for text. Records in `schema` what each column holds."""
    for stack in table.read(columns, columns, schema):
        at = stack.positions
        assert stack.kind is not None
        schema.kinds[at], schema.bits[at] = stack.kind, bits_of(stack.cells.dtype)
        if stack.categorical or stack.kind in (Kind.TEXT, Kind.BOOLEAN):
            schema.categorical[at] = True
        if stack.kind == Kind.DATE:
            schema.years.update(_years(stack))
        elif stack.is_duration:
            schema.units.update(dict.fromkeys(at.tolist(), DURATION))
        elif stack.kind == Kind.NUMBER and (large := _identifiers(stack, schema.categorical[at])).any():
            schema.kinds[at[large]] = Kind.TEXT
            yield _learn_text(stack.select(large), schema)
            if large.all():
                continue
            stack = stack.select(~large)
        yield _learn_text(stack, schema) if stack.kind == Kind.TEXT else stack


def _finished(schema: Schema) -> Schema:
    bits = schema.bits if (schema.bits < 64).any() else None
    return replace(schema, vocabularies=dict(sorted(schema.vocabularies.items())), float_bits=bits)


def _years(stack: Column) -> dict[int, tuple[int, int]]:
    """The first and last year of each column of dates that has any."""
    seconds = stack.numbers()
    ends = np.array([np.fmin.reduce(seconds, axis=1), np.fmax.reduce(seconds, axis=1)], np.float64).T
    known = ~np.isnan(ends[:, 0])
    years = np.floor(ends[known]).astype("M8[s]").astype("M8[Y]").astype(np.int64) + 1970
    return dict(zip(stack.positions[known].tolist(), map(tuple, years.tolist()), strict=True))


def _has_identifiers(values: Any, categorical: NDArray[np.bool_]) -> bool:
    """Whether an array may hold categories that doubles would confuse."""
    return values.dtype.kind in "iu" and bool(categorical.any()) and has_large_integers(values)


def _identifiers(stack: Column, categorical: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which of a stack's `categorical` columns hold whole numbers that doubles would confuse."""
    cells = stack.cells
    if cells.dtype.kind != "O" and not _has_identifiers(cells, categorical):
        return np.zeros(len(cells), bool)
    large = stack.present() & categorical[:, None]
    values = cells[large]
    found = (values < -EXACT) | (values > EXACT)
    found[found] = [isinstance(v, int | np.integer | Decimal) and abs(v) != np.inf for v in values[found]]
    large[large] = found
    return np.asarray(large.any(axis=1))


def _learn_text(stack: Column, schema: Schema) -> Column:
    """Adds the columns' vocabularies to `schema`, and gives each cell's position in its own."""

    def learn(position: int, words: list[Any]) -> list[int]:
        spellings = words if set(map(type, words)) == {str} else list(map(spelled, words))
        schema.vocabularies[position] = vocabulary = sorted(dict.fromkeys(spellings))
        return list(map(dict(zip(vocabulary, count(), strict=False)).__getitem__, spellings))

    stack = stack.as_text()
    return map_words(stack, learn, np.min_scalar_type(-len(stack.words) - 1))
