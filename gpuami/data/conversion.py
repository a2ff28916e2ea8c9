"""Turning stacks of columns into numbers, as `Kind` describes, and joining those into one matrix."""

import datetime as dt
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import (
    DATES,
    DURATIONS,
    EXACT,
    Column,
    Positions,
    as_double,
    column_batches,
)
from gpuami.data.schema import DURATION, PERCENT, Kind, Schema
from gpuami.data.sparse import as_csr
from gpuami.data.spelling import matcher, meaning, spelled
from gpuami.devices.base import Matrix

_INTEGERS = [np.iinfo(name) for name in ("u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8")]


def _map_words(stack: Column, convert: Callable[[int, list[Any]], list[Any]], n_codes: int | None) -> Column:
    """Calls `convert` with each column's position and distinct words, and gives each row its number.

    The numbers are doubles, or else codes from -1 to below `n_codes`.
    """
    words, has_gaps = stack.words, stack.cells.min() < 0
    dtype = np.float64 if n_codes is None else np.min_scalar_type(-n_codes - 1)
    numbers = np.empty(len(words) + 1, np.result_type(dtype, np.float32) if has_gaps else dtype)
    numbers[-1] = np.nan if has_gaps else 0  # a missing cell has the code -1
    cells = np.empty(stack.cells.shape, numbers.dtype)
    for position, codes, out in zip(stack.positions.tolist(), stack.cells, cells, strict=True):
        seen, codes = np.zeros(len(numbers), bool), codes.astype(np.intp)
        seen[codes] = True
        (used,) = seen[:-1].nonzero()
        numbers[used] = convert(position, [words[code] for code in used.tolist()])
        out[:] = numbers.take(codes)
    return Column(cells, kind=Kind.NUMBER, positions=stack.positions)


def learn_text(stack: Column, schema: Schema) -> Column:
    """Adds the columns' vocabularies to `schema`, and gives each cell's position in its own."""

    def learn(position: int, words: list[Any]) -> list[int]:
        spellings = words if set(map(type, words)) == {str} else list(map(spelled, words))
        schema.vocabularies[position] = vocabulary = sorted(dict.fromkeys(spellings))
        return list(map(dict(zip(vocabulary, count(), strict=False)).__getitem__, spellings))

    stack = stack.as_text()
    return _map_words(stack, learn, len(stack.words))


def match_text(stack: Column, schema: Schema, exact: bool = False) -> Column:
    """Each cell's position in its column's vocabulary, or -1. `exact` is as for `match_stacks`."""
    if stack.cells.dtype.kind in "mM":
        _refuse_values(stack, schema)

    def find(position: int, words: list[Any]) -> list[float]:
        known, parsed = matcher(schema, position), stack.kind != Kind.TEXT and not exact
        gaps = schema.notation.missing_words.get(position, ())
        return [np.nan if word in gaps else known.find(word, parsed) for word in words]

    longest = max(len(schema.vocabularies[position]) for position in stack.positions.tolist())
    return _map_words(stack.as_text(), find, None if schema.notation.missing_words else longest)


def _match_numbers(stack: Column, schema: Schema) -> Column:
    """Checks columns that held no text in training. Text may spell an ISO date, a boolean or a percentage."""
    if stack.kind == Kind.TEXT:
        return _map_words(stack, lambda j, words: [_parsed(word, schema, j) for word in words], None)
    wrong = (schema.kinds[stack.positions] == Kind.DATE) != (stack.kind == Kind.DATE)
    if not schema.checks_units:
        wrong &= stack.kind == Kind.DATE
    elif schema.units or stack.is_duration:
        wrong |= np.isin(stack.positions, schema.columns_in(DURATION)) != stack.is_duration
    if wrong.any():
        _refuse_values(stack.select(wrong), schema)
    return stack


def match_stacks(stacks: list[Column], schema: Schema, exact: bool = False) -> Iterator[Column]:
    """The stacks as numbers, coded as in training. `exact` says that they come from the training table."""
    for stack in stacks:
        text = schema.kinds[stack.positions] == Kind.TEXT
        if text.any():
            yield match_text(stack.select(text), schema, exact)
        if not text.all():
            yield stack.select(~text) if exact else _match_numbers(stack.select(~text), schema)


def _parsed(word: Any, schema: Schema, column: int) -> float:
    kind, unit = int(schema.kinds[column]), schema.units.get(column)
    try:
        if not isinstance(word, str | bytes):
            is_date, is_duration = isinstance(word, DATES), isinstance(word, DURATIONS)
            fits = (is_date, is_duration) == (kind == Kind.DATE, unit == DURATION) and unit != PERCENT
            if fits or (not schema.checks_units and (kind == Kind.DATE or not is_date)):
                return as_double(word)
        elif kind == Kind.DATE:
            return as_double(dt.datetime.fromisoformat(spelled(word)))
        elif kind == Kind.BOOLEAN:
            return [meaning("false"), meaning("true")].index(meaning(spelled(word)))
        elif unit == PERCENT and (text := spelled(word).strip()).endswith(PERCENT):
            return float(text[:-1].rstrip() + "e-2")
    except ValueError:
        pass
    raise _wrong_kind(schema, column, word)


def _refuse_values(stack: Column, schema: Schema) -> None:
    """Raises unless every cell is missing."""
    if (present := stack.present()).any():
        column, row = np.argwhere(present)[0]
        raise _wrong_kind(schema, int(stack.positions[column]), stack.cells[column, row])


def _wrong_kind(schema: Schema, column: int, value: Any) -> ValueError:
    held = ("numbers", "dates", "text", "booleans")[schema.kinds[column]]
    held = {DURATION: "durations", PERCENT: "percentages"}.get(schema.units.get(column, ""), held)
    return ValueError(
        f"Column {schema.name(column)!r} held {held} in training, but now holds {spelled(value)!r}."
    )


def with_text_columns(
    matrix: Matrix, positions: Positions, schema: Schema, convert: Callable[[Column, Schema], Column]
) -> Matrix:
    """A CSR matrix of integers, with those in text columns replaced by their positions in the vocabulary.

    Such columns hold identifiers that doubles would confuse. `convert` is `learn_text` or `match_text`.
    """
    text = schema.kinds[positions] == Kind.TEXT
    columns, csr_array = np.flatnonzero(text), sys.modules["scipy.sparse"].csr_array
    stack = Column(matrix[:, columns].T.toarray(), kind=Kind.NUMBER, positions=positions[columns])
    codes = csr_array(convert(stack, schema).cells.T)
    others = np.where(text[matrix.indices], 0.0, matrix.data)
    placed = csr_array((codes.data, columns[codes.indices], codes.indptr), matrix.shape)
    return as_csr(csr_array((others, matrix.indices, matrix.indptr), matrix.shape) + placed)


def to_matrix(stacks: list[Column], positions: Positions, dtype: Any = None) -> NDArray[Any]:
    """One matrix of the ascending `positions`, by default in the narrowest dtype. Columns are contiguous."""
    parts = [stack.numbers() for stack in stacks]
    matrix = np.empty((len(positions), len(stacks[0])), dtype or narrowest(parts))
    for stack, part in zip(stacks, parts, strict=True):
        matrix[positions.searchsorted(stack.positions)] = part
    return matrix.T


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
