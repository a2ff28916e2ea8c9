"""Whatever users pass as `X`, to a schema and one matrix of plain numbers."""

import datetime as dt
import reprlib
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import (
    Block,
    UnreadableValueError,
    batches,
    factorize_sorted,
    is_instance,
    plain,
    read_array,
    to_number,
)
from gpuami.data.frames import as_frame, column_labels, read_frame
from gpuami.data.schema import Kind, Schema

# A 2-D NumPy or CuPy array, or a SciPy `csr_array` with sorted indices, no duplicates and no stored zeros.
Matrix: TypeAlias = Any

_INTEGERS = [np.iinfo(name) for name in ("u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8")]
_EXACT = 2**53  # beyond this, a double cannot tell neighbouring whole numbers apart


def learn_table(X: Any, categorical_features: Any = "auto") -> tuple[Schema, Matrix]:
    """Describe a training table and turn it into numbers, as `Kind` lays down.

    Numeric arrays are passed on as they are. Anything else gets the narrowest dtype that loses nothing.

    Args:
        X: An array, sparse matrix, frame or list of rows, shape (n, d).
        categorical_features: Columns that are unordered besides the text, boolean and category
            ones: "auto" (none), "all", or names, positions or a mask.
    """
    table, names = _open(X)
    shape = _shape(table)
    _require_cells(shape)
    categorical = _chosen_columns(categorical_features, names, shape[1])
    schema = Schema(np.zeros(shape[1], np.uint8), categorical, names)
    content = _read(table, None, schema)
    if isinstance(content, np.ndarray) and content.dtype.kind in "iu" and categorical.any():
        block = Block(np.arange(shape[1]), Kind.NUMBER, content.T)
        if _identifiers(block, categorical).any():
            content = [block]
    if not isinstance(content, list):
        booleans = content.dtype.kind == "b"
        if _is_sparse(content) and content is not table:  # a frame's columns each have a dtype
            booleans = np.array([dtype.kind == "b" for dtype in table.dtypes])
        if booleans is not False:
            schema.kinds[booleans] = Kind.BOOLEAN
            categorical[booleans] = True
        return schema, _as_matrix(content)

    blocks = []
    for whole in content:
        categorical[whole.columns] |= whole.categorical or whole.kind in (Kind.TEXT, Kind.BOOLEAN)
        for block in _split_text(whole, _identifiers(whole, categorical)):
            schema.kinds[block.columns] = block.kind
            blocks.append(_learn_text(block, schema) if block.kind == Kind.TEXT else block)
    return replace(schema, vocabularies=dict(sorted(schema.vocabularies.items()))), _assemble(blocks, shape)


def conform_table(X: Any, schema: Schema, owner: str = "the model") -> Matrix:
    """Turn new rows into the numbers that `learn_table` would have given them.

    Columns are matched by name if both sides have names, else by position. `owner` is who, in error
    messages, expects them.
    """
    table, names = _open(X)
    shape = _shape(table)
    chosen = None
    if names is None or schema.names is None:
        _require_cells(shape, rows=isinstance(table, np.ndarray) or as_frame(table) is None)
        if shape[1] != schema.n_columns:
            raise ValueError(
                f"X has {shape[1]} features, but {owner} is expecting {schema.n_columns} features as input."
            )
    elif names != schema.names:
        chosen = _positions(schema.names, names, f"{owner} was fitted on")
    if not shape[0]:
        return np.empty((0, schema.n_columns), np.uint8)

    content = _read(table, chosen, schema)
    if not isinstance(content, list):
        if not schema.vocabularies:
            return _as_matrix(content)
        if _is_sparse(content):
            name = schema.name(min(schema.vocabularies))
            raise ValueError(f"Column {name!r} held text in training, which sparse input cannot hold.")
        host = content if isinstance(content, np.ndarray) else content.get()
        content = read_array(np.arange(schema.n_columns), host.T)
    blocks = []
    for block in content:
        text = schema.kinds[block.columns] == Kind.TEXT
        if text.any():
            blocks.append(_conform_text(block.select(text), schema))
        if not text.all():
            blocks.append(_conform_numbers(block.select(~text), schema))
    return _assemble(blocks, (shape[0], schema.n_columns))


def _is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def _open(X: Any) -> tuple[Any, list[str] | None]:
    """`X` as an array, sparse matrix or frame, and its column names."""
    if not (isinstance(X, np.ndarray) or is_instance(X, "cupy", "ndarray") or _is_sparse(X)):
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
        raise ValueError(f"Column names must be distinct, but X repeats {_listed(repeated)}.")
    return list(map(str, labels))


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _shape(table: Any) -> tuple[int, int]:
    return table.shape if len(table.shape) == 2 else (len(table), len(table.dtype.names))


def _require_cells(shape: tuple[int, int], rows: bool = True) -> None:
    if not shape[1] or (rows and not shape[0]):
        lacking = "sample" if shape[1] else "feature"
        raise ValueError(f"Found array with 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required.")


def _positions(wanted: Sequence[str], names: list[str], reason: str) -> NDArray[np.intp]:
    index = {name: position for position, name in enumerate(names)}
    if absent := [name for name in wanted if name not in index]:
        raise ValueError(f"X has no column {_listed(absent)}, which {reason}.")
    return np.fromiter(map(index.__getitem__, wanted), np.intp, len(wanted))


def _chosen_columns(choice: Any, names: list[str] | None, n_columns: int) -> NDArray[np.bool_]:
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
            raise ValueError(f"categorical_features names {_listed(named)}, but X has no column names.")
        mask[_positions(named, names, "categorical_features names")] = True
    positions = [item for item in items if not isinstance(item, str)] if named else items
    if positions and not 0 <= min(positions) <= max(positions) < n_columns:
        outside = [int(position) for position in positions if not 0 <= position < n_columns]
        raise ValueError(
            f"categorical_features has {_listed(outside)}; positions run from 0 to {n_columns - 1}."
        )
    mask[positions] = True
    return mask


def _read(table: Any, chosen: NDArray[np.intp] | None, schema: Schema) -> Any:
    """The `chosen` columns, or all: a numeric matrix if they are one already, else a list of blocks."""
    try:
        if not isinstance(table, np.ndarray):
            native = _is_sparse(table) or is_instance(table, "cupy", "ndarray")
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


def _as_matrix(X: Any) -> Matrix:
    if not _is_sparse(X):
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


def _identifiers(block: Block, categorical: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which of the block's columns are categorical, with whole numbers that doubles would confuse."""
    found = np.zeros(len(block.columns), bool)
    chosen, dtype = categorical[block.columns], block.values.dtype
    if block.kind != Kind.NUMBER or dtype.kind not in "iuO" or dtype.itemsize < 8 or not chosen.any():
        return found
    block = block.select(chosen)
    if dtype.kind == "O":
        large = np.abs(block.numbers().astype(np.float64)) >= _EXACT
        large[large] = [
            isinstance(v, int | np.integer | Decimal) and v not in (np.inf, -np.inf) and abs(int(v)) > _EXACT
            for v in block.values[large]
        ]
        found[chosen] = large.any(axis=1)
    elif block.values.min() < -_EXACT or block.values.max() > _EXACT:
        found[chosen] = (((block.values < -_EXACT) | (block.values > _EXACT)) & block.present()).any(axis=1)
    return found


def _split_text(block: Block, text: NDArray[np.bool_]) -> Iterator[Block]:
    if text.any():
        yield block.select(text).as_text()
    if not text.all():
        yield block.select(~text)


def _spelled(word: Any) -> str:
    return word.decode(errors="backslashreplace") if isinstance(word, bytes) else str(word)


def _distinct_cells(codes: NDArray[Any], block: Block) -> tuple[list[list[int]], NDArray[np.int32]]:
    """For each column, the codes in use, in order; and each cell's position in all those lists end to end.

    Missing cells get position -1. Setting each column's codes apart lets one pass serve the whole block.
    """
    n_columns, stride = len(codes), len(block.words) + 1
    starts = np.arange(n_columns + 1, dtype=np.int32 if n_columns * stride < 2**31 else np.int64) * stride
    keys = codes + starts[:-1, None]
    gaps = block.missing is not None and bool(block.missing.any())
    if gaps:
        keys[block.missing] = -1
    distinct, positions = factorize_sorted(keys.ravel())
    if gaps:
        distinct, positions = distinct[1:], positions - 1
    used, bounds = (distinct % stride).tolist(), np.searchsorted(distinct, starts).tolist()
    return [used[bounds[i] : bounds[i + 1]] for i in range(n_columns)], positions.reshape(codes.shape)


def _learn_text(block: Block, schema: Schema) -> Block:
    """Add the block's vocabularies to `schema`, and give each cell's position in its own."""
    spellings = block.words if set(map(type, block.words)) == {str} else list(map(_spelled, block.words))
    ordered = sorted(set(spellings))
    rank = dict(zip(ordered, range(len(ordered)), strict=True))
    ranks = np.array([*map(rank.__getitem__, spellings), 0], np.int32)  # the last serves missing cells
    used, positions = _distinct_cells(ranks.take(block.values), block)
    for column, codes in zip(block.columns.tolist(), used, strict=True):
        schema.vocabularies[column] = [ordered[code] for code in codes]
    positions -= np.cumsum([0, *map(len, used[:-1])], dtype=np.int32)[:, None]
    return replace(block, values=positions)


def _conform_text(block: Block, schema: Schema) -> Block:
    if block.values.dtype.kind in "mM":
        _refuse_values(block, schema)
    block = block.as_text()
    used, positions = _distinct_cells(block.values, block)
    found: list[int] = []
    for column, codes in zip(block.columns.tolist(), used, strict=True):
        found += _look_up([block.words[code] for code in codes], schema.vocabularies[column])
    return replace(block, values=np.array([*found, 0], np.int32).take(positions))


def _look_up(words: list[Any], vocabulary: list[str]) -> list[int]:
    """Each word's position in the sorted vocabulary, or -1."""
    positions = []
    by_meaning: dict[Any, int] | None = None
    for word in words:
        spelling = word if type(word) is str else _spelled(word)
        position = bisect_left(vocabulary, spelling)
        if position == len(vocabulary) or vocabulary[position] != spelling:
            position = -1
            if not isinstance(word, str | bytes):
                # A reader that met no text in this column has parsed it. The shortest spelling wins.
                if by_meaning is None:
                    entries = sorted(enumerate(vocabulary), key=lambda entry: -len(entry[1]))
                    by_meaning = {_meaning(entry): index for index, entry in entries}
                position = by_meaning.get(_meaning(spelling), -1)
        positions.append(position)
    return positions


def _meaning(spelling: str) -> Decimal | str:
    """What "1", "1.0" and "01" share, or "True" and "TRUE"."""
    with suppress(ArithmeticError):
        if not (number := Decimal(spelling)).is_nan():
            return number
    return spelling.lower()


def _conform_numbers(block: Block, schema: Schema) -> Block:
    """Check columns that held no text in training. Text may spell a date (ISO 8601) or a boolean."""
    kinds = schema.kinds[block.columns]
    if block.kind == Kind.DATE:
        _refuse_values(block.select(kinds != Kind.DATE), schema)
    if block.kind != Kind.TEXT:
        return block
    used, positions = _distinct_cells(block.values, block)
    numbers = []
    for column, kind, codes in zip(block.columns.tolist(), kinds.tolist(), used, strict=True):
        for word in (block.words[code] for code in codes):
            try:
                numbers.append(_parsed(word, kind))
            except ValueError:
                raise _wrong_kind(schema, column, word) from None
    return Block(block.columns, Kind.NUMBER, np.array([*numbers, np.nan]).take(positions))


def _parsed(word: Any, kind: int) -> float:
    if not isinstance(word, str | bytes):
        if kind == Kind.DATE or not isinstance(word, dt.date | np.datetime64):
            return to_number(word)
    elif kind == Kind.DATE:
        return to_number(dt.datetime.fromisoformat(_spelled(word)))
    elif kind == Kind.BOOLEAN:
        return ("false", "true").index(_spelled(word).lower())
    raise ValueError(word)


def _refuse_values(block: Block, schema: Schema) -> None:
    """Raise unless every cell is missing."""
    if (present := block.present()).any():
        column, row = np.argwhere(present)[0]
        raise _wrong_kind(schema, int(block.columns[column]), block.values[column, row])


def _wrong_kind(schema: Schema, column: int, value: Any) -> ValueError:
    held = ("numbers", "dates", "text", "booleans")[schema.kinds[column]]
    return ValueError(
        f"Column {schema.name(column)!r} held {held} in training, but now holds {_spelled(value)!r}."
    )


def _assemble(blocks: list[Block], shape: tuple[int, int]) -> NDArray[Any]:
    """One matrix, with each column contiguous."""
    parts = [block.numbers() for block in blocks]
    matrix = np.empty(shape[::-1], _narrowest(parts))
    for block, part in zip(blocks, parts, strict=True):
        matrix[block.columns] = part
    return matrix.T


def _narrowest(parts: list[NDArray[Any]]) -> np.dtype[Any]:
    """The smallest dtype that holds every value; float64 if none does."""
    low, high, whole, single = 0, 0, True, True
    for part in (values[batch] for values in parts for batch in batches(*values.shape)):
        if part.dtype.kind == "f":
            whole = whole and bool((np.rint(part) == part).all())
        if whole:
            low, high = min(low, part.min().item()), max(high, part.max().item())
        if single and not np.can_cast(part.dtype, np.float32):
            with np.errstate(over="ignore"):
                single = not ((part.astype(np.float32) != part) & (part == part)).any()
        if not whole and not single:
            return np.dtype(np.float64)
    # 64-bit integers were compared with float32 as doubles, which proves nothing about the large ones.
    most_bits = 32 if single and max(-low, high) < _EXACT else 64
    for limits in _INTEGERS if whole else ():
        if limits.min <= low and high <= limits.max and limits.bits <= most_bits:
            return limits.dtype
    return np.dtype(np.float32 if single else np.float64)
