"""The column type that files, frames and arrays are all read into: from NumPy arrays, and to one matrix."""

import datetime as dt
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import compress, count
from numbers import Complex, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuami.data.schema import Kind
from gpuami.devices.memory import pieces

Positions = NDArray[np.intp]

# Enough cells to hide the cost of a call, and few enough for temporaries to stay in cache.
BATCH_CELLS = 1 << 18
EXACT = 2**53  # beyond this, a double cannot tell neighbouring whole numbers apart
DATES = (dt.date, np.datetime64)
DURATIONS = (dt.timedelta, dt.time, np.timedelta64)
_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.UTC)
_INTEGERS = [np.iinfo(name) for name in ("u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8")]


class UnreadableValueError(TypeError):
    """A cell that is no text, number, boolean or date. Its `args` are the value, its column and its row."""


@dataclass(frozen=True, eq=False)
class Column:
    """A column whose values are still exact.

    A NumPy call costs as much as a thousand cells, so a table is read as stacks of k like columns. A stack
    is one `Column` whose arrays have shape (k, n) in place of (n,).

    Attributes:
        cells: The values. For text, positions in `words`, with -1 for missing.
        words: For text, the objects that `cells` points to.
        kind: What it holds. None is a file's text as written, whose kind is still to be decided: its
            words are in order of appearance, all of them occur, and an empty cell is "".
        missing: For other kinds than text, the cells that mean nothing. NaN and NaT need no mark.
        categorical: Whether its dtype declares it unordered.
        positions: Where the columns of a stack are in the schema, shape (k,).
    """

    cells: NDArray[Any]
    words: Sequence[Any] = ()
    kind: Kind | None = None
    missing: NDArray[np.bool_] | None = None
    categorical: bool = False
    positions: Positions = field(default_factory=lambda: np.zeros(1, np.intp))

    @classmethod
    def of(cls, texts: Any) -> Self:
        """A file's text, from strings or a pandas column of them. None and NaN are empty cells."""
        import pandas as pd

        codes, distinct = pd.factorize(texts if hasattr(texts, "isna") else np.asarray(texts, object))
        words = distinct.tolist()
        if (empty := codes < 0).any():
            codes[empty] = len(words)
            words.append("")
        return cls(codes, words)

    def __len__(self) -> int:
        return self.cells.shape[-1]

    def _index(self, key: Any, **changes: Any) -> Self:
        missing = None if self.missing is None else self.missing[key]
        return replace(self, cells=self.cells[key], missing=missing, **changes)

    def take(self, rows: Positions | slice) -> Self:
        if self.kind is not None:
            return self._index((..., rows))
        import pandas as pd

        codes, used = pd.factorize(self.cells[rows])
        return type(self)(codes, [self.words[code] for code in used.tolist()])

    def take_or_gap(self, rows: Positions) -> Self:
        """Those rows, with a gap for -1."""
        if self.kind is None:
            return type(self)(np.append(self.cells, -1), [*self.words, ""]).take(rows)
        if self.kind == Kind.TEXT:
            return replace(self, cells=np.append(self.cells, -1)[rows])
        return replace(self, cells=self.cells[rows], missing=~np.append(self.present(), False)[rows])

    def stacked(self, position: int) -> Self:
        """One column as a stack of one."""
        return self._index(None, positions=np.array([position]))

    def unstacked(self) -> Self:
        return self._index(0)

    def select(self, chosen: NDArray[np.bool_]) -> Self:
        """The columns of a stack that are marked in `chosen`, shape (k,)."""
        return self if chosen.all() else self._index(chosen, positions=self.positions[chosen])

    @property
    def is_duration(self) -> bool:
        """Whether it holds durations or times of day. The columns of a stack hold the same classes."""
        if self.kind == Kind.NUMBER and self.cells.dtype.kind == "O":
            return any(issubclass(cls, DURATIONS) for cls in set(map(type, self.cells.flat)))
        return self.cells.dtype.kind == "m"

    @property
    def is_plain(self) -> bool:
        """Whether its cells say all there is to know of it."""
        return self.kind == Kind.NUMBER and self.missing is None and not self.categorical

    def present(self) -> NDArray[np.bool_]:
        """Which cells hold a value."""
        if self.kind == Kind.TEXT:
            return self.cells >= 0
        known = np.ones(self.cells.shape, bool) if self.missing is None else ~self.missing
        return known & (self.cells == self.cells) if self.cells.dtype.kind in "fmM" else known

    def numbers(self) -> NDArray[Any]:
        """The values in a native dtype, with times in seconds and NaN for missing. Not for text."""
        values = self.cells
        if values.dtype.kind == "O":
            values = _object_numbers(values if self.missing is None else np.where(self.missing, 0, values))
        values = _seconds(values) if values.dtype.kind in "mM" else native_numbers(values)
        if self.missing is None or not self.missing.any():
            return values
        values = values.astype(np.result_type(values.dtype, np.float32))
        np.copyto(values, np.nan, where=self.missing)
        return values

    def as_text(self) -> Self:
        """The same cells, with each distinct value as a word."""
        if self.kind == Kind.TEXT:
            return self
        words: Sequence[Any]
        if self.cells.dtype.kind == "O":
            # 1, 1.0 and True are equal but spelled differently, so each cell's class is part of its key.
            items = self.cells.ravel().tolist()
            keys, codes = factorize_hashed(zip(map(type, items), items, strict=True), len(items))
            words = [item for _, item in keys]
        else:
            distinct, codes = factorize_sorted(self.cells.ravel())
            words = list(distinct)
        return self._as_words(codes, words)

    def _as_words(self, codes: NDArray[np.int32], words: Sequence[Any]) -> Self:
        codes = np.where(self.present(), codes.reshape(self.cells.shape), -1)
        return replace(self, cells=codes, words=words, kind=Kind.TEXT, missing=None)


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether compiled code takes numbers of this dtype without a copy."""
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def native_numbers(array: Any) -> Any:
    """A numeric NumPy or CuPy array in a dtype that compiled code takes, copied only if it must be."""
    dtype = array.dtype
    if dtype.kind == "c":
        raise ValueError("Complex data not supported: pass the real and imaginary parts as columns.")
    if is_native(dtype):
        return array.view(np.uint8) if dtype.kind == "b" else array
    if dtype.kind == "f":
        return array.astype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return array.astype(dtype.newbyteorder("="))


def bits_of(dtype: np.dtype[Any]) -> int:
    """16 or 32 for floats that narrow; 64 for all else, which is compared as doubles."""
    return 8 * min(dtype.itemsize, 8) if dtype.kind == "f" else 64


def has_large_integers(array: Any) -> bool:
    """Whether a NumPy or CuPy array holds whole numbers that doubles would confuse."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8 or not array.size:
        return False
    return int(array.min()) < -EXACT or int(array.max()) > EXACT


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` without importing `module`. If it is not loaded yet, `value` cannot be of its class."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_index(positions: Any) -> Any:
    """Consecutive positions as a slice, which indexes without a copy. Others come back as they are."""
    is_run = len(positions) and (np.subtract(positions[1:], positions[:-1]) == 1).all()
    return slice(positions[0], positions[-1] + 1) if is_run else positions


def column_batches(n_columns: int, n_rows: int) -> list[slice]:
    """Runs of columns that hold about `BATCH_CELLS` cells each."""
    return pieces(n_columns, BATCH_CELLS // max(1, n_rows))


def factorize_hashed(items: Iterable[Any], n_items: int) -> tuple[list[Any], NDArray[np.int32]]:
    """The distinct items in order of appearance, and each item's position among them."""
    positions: defaultdict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(positions.__getitem__, items), np.int32, n_items)
    return list(positions), codes


def factorize_sorted(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The sorted distinct values of a non-empty 1-D array, and each value's position among them."""
    if values.dtype.kind in "biuf":
        low, high = values.min().item(), values.max().item()
        small = high - low <= 4 * len(values) + 256 and -(2**31) < low <= high < 2**31 and high - low < 2**31
        if small and (values.dtype.kind != "f" or (np.rint(values) == values).all()):
            offsets = values.astype(np.int32)
            if low:
                offsets -= int(low)
            seen = np.zeros(int(high - low) + 1, bool)
            # Labels usually take every value in their range, and a short prefix is enough to show that.
            prefix = 16 * len(seen) + 1024
            seen[offsets[:prefix].astype(np.intp)] = True
            if len(values) > prefix and not seen.all():
                seen[offsets[prefix:].astype(np.intp)] = True
            (used,) = seen.nonzero()
            if len(used) < len(seen):
                offsets = (seen.cumsum(dtype=np.int32) - 1).take(offsets)
            return (used + int(low)).astype(values.dtype), offsets
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct, codes.astype(np.int32)


def read_array(
    positions: Positions, cells: NDArray[Any], missing: NDArray[np.bool_] | None = None
) -> list[Column]:
    """`cells`, which has a row for each of `positions`, as stacks. A mask counts as `missing`."""
    if is_instance(cells, "numpy.ma", "MaskedArray"):
        cells, missing = np.ma.getdata(cells), np.ma.getmaskarray(cells)
    if cells.dtype.kind in "biufcmM":
        kind = {"b": Kind.BOOLEAN, "M": Kind.DATE}.get(cells.dtype.kind, Kind.NUMBER)
        return [Column(np.asarray(cells), (), kind, missing, positions=positions)]
    stacks: list[Column] = []
    for batch in column_batches(*cells.shape):
        objects = np.asarray(cells[batch]).astype(object, order="C", copy=missing is not None)
        if missing is not None:
            objects[missing[batch]] = None
        stacks += _read_objects(positions[batch], objects)
    return stacks


def kind_of(cls: type) -> Kind | None:
    """What objects of this class count as; None if nothing."""
    if issubclass(cls, str | bytes):
        return Kind.TEXT
    if issubclass(cls, bool | np.bool_):
        return Kind.BOOLEAN
    if issubclass(cls, DATES):
        return Kind.DATE
    return Kind.NUMBER if issubclass(cls, (Real, Decimal, *DURATIONS)) else None


def _read_objects(positions: Positions, cells: NDArray[np.object_]) -> Iterable[Column]:
    """Stacks the columns whose cells have the same classes. A column that mixes kinds is text."""
    items = cells.ravel().tolist()
    classes, class_codes = list(set(map(type, items))), np.zeros(len(items), np.int32)
    if len(classes) > 1:
        classes, class_codes = factorize_hashed(map(type, items), len(items))
    missing, holds = np.zeros(cells.shape, bool), np.zeros((len(cells), len(classes)), bool)
    for code, cls in enumerate(classes):
        where = class_codes.reshape(cells.shape) == code
        if cls.__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant"):
            missing |= where
        elif kind_of(cls) is None:
            column, row = np.argwhere(where)[0]
            if issubclass(cls, Complex):
                raise ValueError(f"Complex data not supported: row {row} holds {cells[column, row]}.")
            raise UnreadableValueError(cells[column, row], int(positions[column]), int(row))
        elif issubclass(cls, float | np.floating | Decimal | np.datetime64 | np.timedelta64):
            missing[where] = cells[where] != cells[where]
        holds[:, code] = (where & ~missing).any(axis=1)

    # Every NaN is a different dictionary key, and some marks of missing have no hash.
    cells = np.where(missing, np.array(None), cells) if missing.any() else cells
    whole = Column(cells, (), Kind.NUMBER, missing, positions=positions)
    combinations, groups = factorize_hashed(map(tuple, holds.tolist()), len(holds))
    for group, combination in enumerate(combinations):
        stack, held = whole.select(groups == group), set(compress(classes, combination))
        kind, *others = set(map(kind_of, held)) or {Kind.NUMBER}
        if others:
            yield stack.as_text()
        elif kind == Kind.TEXT:
            words, codes = factorize_hashed(stack.cells.ravel().tolist(), stack.cells.size)
            yield stack._as_words(codes, words)
        else:
            values = stack.cells.astype(np.float32) if held == {np.float32} else stack.cells
            yield replace(stack, kind=kind, cells=values)


def _seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    """Whole seconds and the fraction are rounded apart, so that every unit gives the same double."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    seconds = whole.view(np.int64).astype(np.float64)
    if np.datetime_data(times.dtype)[0] in ("ms", "us", "ns", "ps"):
        seconds += (times - whole) / np.timedelta64(1, "s")
    seconds[np.isnat(times)] = np.nan
    return seconds


def as_double(value: Any) -> float:
    """One number, boolean, date or duration, as `Column.numbers` gives it. Naive times count as UTC."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(_seconds(np.array([value]))[0])
    if isinstance(value, dt.datetime):
        value = value - (_EPOCH if value.utcoffset() is None else _UTC_EPOCH)
    elif isinstance(value, dt.date):
        value = value - _EPOCH.date()
    elif isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value, tzinfo=None) - _EPOCH
    if isinstance(value, dt.timedelta):
        nanoseconds = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
        return value.days * 86400 + value.seconds + nanoseconds / 1e9
    try:
        return float(value)
    except OverflowError:
        return np.inf if value > 0 else -np.inf


def _object_numbers(cells: NDArray[np.object_]) -> NDArray[Any]:
    items = cells.ravel().tolist()
    classes = set(map(type, items))
    if not any(issubclass(cls, DATES + DURATIONS) for cls in classes):
        with suppress(OverflowError):
            if all(issubclass(cls, int | np.integer) for cls in classes):
                return cells.astype(np.int64 if min(items) < 0 else np.uint64)
            return cells.astype(np.float64)
    return np.fromiter(map(as_double, items), np.float64, len(items)).reshape(cells.shape)


def map_words(stack: Column, convert: Callable[[int, list[Any]], list[Any]], dtype: Any) -> Column:
    """Calls `convert` with each column's position and distinct words, and gives each row its number."""
    words, has_gaps = stack.words, stack.cells.min() < 0
    numbers = np.empty(len(words) + 1, np.result_type(dtype, np.float32) if has_gaps else dtype)
    numbers[-1] = np.nan if has_gaps else 0  # a missing cell has the code -1
    cells = np.empty(stack.cells.shape, numbers.dtype)
    for position, codes, out in zip(stack.positions.tolist(), stack.cells, cells, strict=True):
        seen, codes = np.zeros(len(numbers), bool), codes.astype(np.intp)
        seen[codes] = True
        (used,) = seen[:-1].nonzero()
        numbers[used] = convert(position, [words[code] for code in used.tolist()])
        numbers.take(codes, out=out, mode="wrap")
    return Column(cells, kind=Kind.NUMBER, positions=stack.positions)


def to_matrix(stacks: list[Column], positions: Positions, choose_dtype: Callable[..., Any]) -> NDArray[Any]:
    """One matrix of the ascending `positions`, in the dtype chosen for its parts. Columns are contiguous."""
    parts = [stack.numbers() for stack in stacks]
    matrix = np.empty((len(positions), len(stacks[0])), choose_dtype(parts))
    for stack, part in zip(stacks, parts, strict=True):
        matrix[positions.searchsorted(stack.positions)] = part
    return matrix.T


def widest(parts: Iterable[NDArray[Any]]) -> np.dtype[Any]:
    """A dtype that holds these arrays, found without a look at their values."""
    return np.result_type(*{part.dtype for part in parts})


def narrowest(parts: Iterable[NDArray[Any]]) -> np.dtype[Any]:
    """The smallest dtype that holds every value of these 2-D arrays; float64 if none does."""
    low, high, whole, single = 0, 0, True, True
    for part in (values[batch] for values in parts for batch in column_batches(*values.shape)):
        if part.dtype.kind == "f":
            whole = whole and bool((np.rint(part) == part).all())
        if whole:
            low, high = min(low, part.min().item()), max(high, part.max().item())
        if single and not (np.can_cast(part.dtype, np.float32) or (whole and max(-low, high) <= 2**24)):
            with np.errstate(over="ignore"):
                single = not ((part.astype(np.float32) != part) & (part == part)).any()
    # 64-bit integers were compared with float32 as doubles, which proves nothing about the large ones.
    most_bits = 32 if single and max(-low, high) < EXACT else 64
    for limits in _INTEGERS if whole else ():
        if limits.min <= low and high <= limits.max and limits.bits <= most_bits:
            return limits.dtype
    return np.dtype(np.float32 if single else np.float64)
