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
    column_batches,
    factorize_hashed,
    has_large_integers,
    is_instance,
    kind_of,
    read_array,
)
from gpuami.data.schema import Kind
from gpuami.devices.memory import Budget

_FRAMES = "pandas.DataFrame", "polars.DataFrame", "pyarrow.Table", "pyarrow.RecordBatch"


def is_pandas(frame: Any) -> bool:
    return is_instance(frame, "pandas", "DataFrame")


def as_frame(X: Any) -> Any:
    """`X` as a pandas, Polars or Arrow frame; None if it is no frame."""
    if not hasattr(type(X), "columns"):
        return None
    if any(is_instance(X, *name.split(".")) for name in _FRAMES):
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
    return frame.column_names if hasattr(frame, "column_names") else frame.columns


def as_sparse(frame: Any, dtypes: list[Any], budget: Budget | None) -> Any:
    """A pandas frame whose columns all leave out zeros, as one matrix; None unless one dtype holds them."""
    pandas = sys.modules["pandas"]
    if not dtypes or not all(isinstance(t, pandas.SparseDtype) and t.kind in "biuf" for t in dtypes):
        return None
    arrays = [column.array for _, column in frame.items()]
    common = np.result_type(*{dtype.subtype for dtype in dtypes})
    for array in arrays:
        is_rounded = common.kind == "f" and has_large_integers(array.sp_values)
        if is_rounded or array.fill_value is pandas.NA or array.fill_value != 0:
            return None
    if budget is not None:
        budget.reserve("the sparse columns", 32 * sum(array.npoints for array in arrays))
    return frame.astype(pandas.SparseDtype(common, common.type(0).item())).sparse.to_coo()


def read_frame(frame: Any, dtypes: list[Any], columns: Positions, positions: Positions) -> list[Column]:
    """Those columns as stacks. `positions` says where each is in the schema."""
    if is_pandas(frame):  # every public way makes a Series, which costs more than reading a small column
        get, reader = frame._get_column_array, _read_pandas
    elif hasattr(frame, "column"):
        get, reader = frame.column, _read_arrow
    else:
        get, reader = frame.to_series, _read_polars

    def read(at: Positions) -> list[Column]:
        return reader(positions[at], list(map(get, columns[at].tolist())))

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


def _read_pandas(positions: Positions, arrays: list[Any]) -> list[Column]:
    pandas, dtype = sys.modules["pandas"], arrays[0].dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return [replace(stack, categorical=True) for stack in _read_pandas_categories(positions, arrays)]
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
    return stacks


def _read_arrow(positions: Positions, arrays: list[Any]) -> list[Column]:
    arrow, dtype = sys.modules["pyarrow"], arrays[0].type
    types = arrow.types
    array = arrow.chunked_array([chunk for a in arrays for chunk in getattr(a, "chunks", [a])], dtype)
    is_encoded = types.is_dictionary(dtype)
    if str(dtype.value_type if is_encoded else dtype) in ("string", "large_string", "string_view"):
        wanted = arrow.dictionary("int32", "large_string")
        array = array.cast(wanted) if is_encoded else array.cast(wanted.value_type).dictionary_encode()
        if not any(chunk.dictionary.null_count for chunk in array.chunks):
            whole = array.combine_chunks()
            codes = whole.indices.fill_null(-1) if whole.null_count else whole.indices
            return _text(positions, codes.to_numpy(), whole.dictionary.to_pylist())
    if is_encoded:
        decoded = [chunk.dictionary_decode() for chunk in array.chunks]
        return [replace(stack, categorical=True) for stack in _read_arrow(positions, decoded)]
    if array.null_count and (types.is_integer(dtype) or types.is_boolean(dtype)):
        filled = array.fill_null(False if types.is_boolean(dtype) else 0)
        return _read_flat(positions, filled.to_numpy(), array.is_null().to_numpy())
    if types.is_time(dtype):
        array = array.cast(f"int{dtype.bit_width}").cast(arrow.int64()).cast(arrow.duration(dtype.unit))
    if types.is_primitive(dtype):
        return _read_flat(positions, array.to_numpy())
    return _read_flat(positions, np.fromiter(array.to_pylist(), object, len(array)))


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
    if dtype == polars.Boolean or (dtype.is_integer() and "128" not in str(dtype)):
        filled = series.fill_null(strategy="zero")
        return _read_flat(positions, filled.to_numpy(), series.is_null().to_numpy())
    return _read_flat(positions, np.fromiter(series.to_list(), object, len(series)))
