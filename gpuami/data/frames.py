"""Reading pandas, Polars and Arrow columns. Narwhals brings the frames of other libraries to Arrow.

A call into any of these libraries costs as much as a thousand cells, so columns of one dtype are laid
end to end and read as one series.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import (
    Column,
    Positions,
    as_index,
    column_batches,
    factorize_hashed,
    has_large_integers,
    is_instance,
    kind_of,
    read_array,
)
from gpuami.data.schema import Kind


def is_pandas(frame: Any) -> bool:
    return is_instance(frame, "pandas", "DataFrame")


def is_polars(frame: Any) -> bool:
    return is_instance(frame, "polars", "DataFrame")


def as_frame(X: Any) -> Any:
    """`X` as a pandas, Polars or Arrow frame; None if it is no frame."""
    if not hasattr(type(X), "columns"):
        return None
    if is_pandas(X) or is_polars(X) or any(is_instance(X, "pyarrow", n) for n in ("Table", "RecordBatch")):
        return X
    import narwhals

    frame = narwhals.from_native(X, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(f"A lazy {type(X).__name__} holds no rows yet: collect or compute it first.")
    if not isinstance(frame, narwhals.DataFrame):
        return None
    return as_frame(frame.to_native()) if frame is X else frame.to_arrow()


def header_of(frame: Any) -> list[Any]:
    if is_pandas(frame):
        return frame.columns.tolist()
    return frame.columns if is_polars(frame) else frame.schema.names


def column_dtypes(frame: Any) -> list[Any]:
    if is_pandas(frame):
        return frame.dtypes.tolist()
    return frame.dtypes if is_polars(frame) else frame.schema.types


def select_columns(frame: Any, columns: Positions) -> Any:
    """Of a pandas or Polars frame, as a view where that is possible."""
    if is_polars(frame):
        return type(frame)([frame.to_series(position) for position in columns.tolist()])
    if not isinstance(index := as_index(columns), slice):
        return frame.take(columns, axis=1)
    return frame if len(columns) == frame.shape[1] else frame.iloc[:, index]


def sparse_arrays(frame: Any, dtypes: list[Any]) -> list[Any]:
    """The columns of a sparse pandas frame that leaves out zeros. Empty unless one dtype holds them all."""
    if not dtypes or not all(
        is_instance(dtype, "pandas", "SparseDtype")
        and dtype.kind in "biuf"
        and dtype.fill_value is not sys.modules["pandas"].NA
        and dtype.fill_value == 0
        for dtype in dtypes
    ):
        return []
    arrays = [column.array for _, column in frame.items()]
    rounds = np.result_type(*{dtype.subtype for dtype in dtypes}).kind == "f"
    return [] if rounds and any(has_large_integers(array.sp_values) for array in arrays) else arrays


def as_csc(arrays: list[Any]) -> Any:
    """`sparse_arrays` as one matrix."""
    from scipy.sparse import csc_array

    values = np.concatenate([array.sp_values for array in arrays])
    rows = np.concatenate([array.sp_index.to_int_index().indices for array in arrays])
    first = np.cumsum([0, *(array.npoints for array in arrays)], dtype="i4" if len(rows) < 2**31 else "i8")
    return csc_array((values, rows, first), (len(arrays[0]), len(arrays)))


def is_uniform(frame: Any, dtypes: list[Any]) -> bool:
    """Whether the frame's own `to_numpy` gives a matrix of numbers that loses nothing."""
    if len(set(map(type, dtypes))) != 1:
        return False
    if is_polars(frame):
        return _is_polars_number(dtypes[0]) and not any(column.has_nulls() for column in frame.get_columns())
    return isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "biuf"


def holds_matrix(frame: Any) -> bool:
    """Whether `to_numpy` of a uniform frame copies nothing."""
    if is_pandas(frame):
        head = frame.iloc[:1]  # two copies would share no memory
        return np.may_share_memory(head.to_numpy(), head.to_numpy())
    try:
        return frame.to_numpy(allow_copy=False) is not None
    except RuntimeError:
        return False


def read_frame(frame: Any, dtypes: list[Any], columns: Positions, positions: Positions) -> list[Column]:
    """Those columns as stacks. `positions` says where each is in the schema."""

    def read(at: Positions) -> list[Column]:
        if not is_pandas(frame):
            get, reader = (frame.to_series, _read_polars) if is_polars(frame) else (frame.column, _read_arrow)
            return reader(positions[at], list(map(get, columns[at].tolist())))
        part = select_columns(frame, columns[at])
        if isinstance(dtypes[columns[at[0]]], np.dtype):  # with no Series made for each column
            return read_array(positions[at], part.to_numpy().T)
        return _read_pandas(positions[at], [column.array for _, column in part.items()])

    # Hashing a category dtype would hash all its categories.
    categories = sys.modules["pandas"].CategoricalDtype if is_pandas(frame) else None
    own = map(dtypes.__getitem__, columns.tolist())
    keys, groups = factorize_hashed((type(t) is categories or (type(t), t) for t in own), len(columns))
    alike = (np.flatnonzero(groups == group) for group in range(len(keys)))
    return [
        stack for at in alike for batch in column_batches(len(at), len(frame)) for stack in read(at[batch])
    ]


def read_series(series: Any) -> Column | None:
    """A pandas, Polars or Arrow series; None if it is something else."""
    if is_instance(series, "narwhals", "Series"):
        series = series.to_native()
    if is_instance(series, "pandas", "Series") or is_instance(series, "pandas", "Index"):
        series = series.array
    for library, name, read in (
        ("pandas.api.extensions", "ExtensionArray", _read_pandas),
        ("polars", "Series", _read_polars),
        ("pyarrow", "Array", _read_arrow),
        ("pyarrow", "ChunkedArray", _read_arrow),
    ):
        if is_instance(series, library, name):
            return read(np.zeros(1, np.intp), [series])[0].unstacked()
    return None


def _read_flat(positions: Positions, cells: NDArray[Any], missing: Any = None) -> list[Column]:
    shape = len(positions), -1
    return read_array(positions, cells.reshape(shape), None if missing is None else missing.reshape(shape))


def _text(positions: Positions, codes: NDArray[Any], words: Sequence[Any]) -> list[Column]:
    return [Column(codes.reshape(len(positions), -1), words, Kind.TEXT, positions=positions)]


def _categorical(stacks: list[Column]) -> list[Column]:
    return [replace(stack, categorical=True) for stack in stacks]


def _read_pandas(positions: Positions, arrays: list[Any]) -> list[Column]:
    pandas, dtype = sys.modules["pandas"], arrays[0].dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return _read_pandas_categories(positions, arrays)
    if isinstance(arrays[0], pandas.arrays.ArrowExtensionArray):
        return _read_arrow(positions, [array.__arrow_array__() for array in arrays])
    if isinstance(dtype, np.dtype) or isinstance(arrays[0], pandas.arrays.NumpyExtensionArray):
        return _read_flat(positions, np.asarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays))
    array = pandas.concat([pandas.Series(array, copy=False) for array in arrays], ignore_index=True).array
    if isinstance(dtype, pandas.DatetimeTZDtype):
        array = array.tz_convert(None)
    elif isinstance(dtype, pandas.PeriodDtype):
        array = array.to_timestamp()
    elif isinstance(dtype, pandas.IntervalDtype):
        codes, intervals = array.factorize()
        return _text(positions, codes, list(map(str, intervals)))
    elif hasattr(dtype, "numpy_dtype"):
        return _read_flat(positions, array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna())
    return _read_flat(positions, np.asarray(array))


def _read_pandas_categories(positions: Positions, arrays: list[Any]) -> list[Column]:
    stacks: list[Column] = []
    words: dict[str, int] = {}
    text, text_codes = [], []
    for index, array in enumerate(arrays):
        categories, codes = array.categories, array.codes
        if categories.inferred_type in ("string", "interval") or not len(categories):
            merged = [words.setdefault(str(word), len(words)) for word in categories.tolist()]
            text.append(index)
            text_codes.append(np.array([*merged, -1], np.min_scalar_type(-len(words) - 1)).take(codes))
        elif categories.dtype == object:  # the kind must follow from the values in use alone
            cells = np.array([c if kind_of(type(c)) is not None else str(c) for c in categories], object)
            stacks += _read_flat(positions[[index]], cells[codes], codes < 0)
        else:
            (stack,) = _read_pandas(positions[[index]], [categories.array])
            stacks.append(replace(stack, cells=stack.cells.take(codes, axis=1), missing=codes[None] < 0))
    if text:
        stacks += _text(positions[text], np.concatenate(text_codes), list(words))
    return _categorical(stacks)


def _read_arrow(positions: Positions, arrays: list[Any]) -> list[Column]:
    arrow, dtype = sys.modules["pyarrow"], arrays[0].type
    types = arrow.types
    array = arrow.chunked_array([chunk for a in arrays for chunk in getattr(a, "chunks", [a])], dtype)
    if types.is_dictionary(dtype):
        # Arrow cannot take from string views.
        plain = arrow.large_string() if types.is_string_view(dtype.value_type) else dtype.value_type
        decoded = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in array.chunks]
        return _categorical(_read_arrow(positions, decoded))
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        encoded = array.cast(arrow.large_string()).combine_chunks().dictionary_encode()
        return _text(positions, encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist())
    if array.null_count and (types.is_integer(dtype) or types.is_boolean(dtype)):
        filled = array.fill_null(False if types.is_boolean(dtype) else 0)
        return _read_flat(positions, filled.to_numpy(), array.is_null().to_numpy())
    if types.is_primitive(dtype) and not types.is_time(dtype):
        return _read_flat(positions, array.to_numpy())
    return _read_flat(positions, np.fromiter(array.to_pylist(), object, len(array)))


def _is_polars_number(dtype: Any) -> bool:
    """Whether it is a type of number that NumPy has too."""
    return dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype))


def _read_polars(positions: Positions, arrays: list[Any]) -> list[Column]:
    polars, dtype = sys.modules["polars"], arrays[0].dtype
    series = arrays[0] if len(arrays) == 1 else polars.concat(arrays, rechunk=True)
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        series = series.cast(polars.String)
        words = series.unique().drop_nulls()
        codes = series.cast(polars.Enum(words)).to_physical().cast(polars.Int32).fill_null(-1)
        return _text(positions, codes.to_numpy(), words.to_list())
    if dtype.is_float() or dtype in (polars.Date, polars.Datetime, polars.Duration):
        return _read_flat(positions, series.to_numpy())
    if dtype == polars.Boolean or _is_polars_number(dtype):
        filled = series.fill_null(strategy="zero")
        return _read_flat(positions, filled.to_numpy(), series.is_null().to_numpy())
    return _read_flat(positions, np.fromiter(series.to_list(), object, len(series)))
