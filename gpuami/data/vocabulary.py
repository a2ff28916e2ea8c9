"""Text to numbers: learning each column's vocabulary, and reading new cells as a schema knows them."""

import datetime as dt
from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import (
    Block,
    factorize_sorted,
    to_number,
)
from gpuami.data.schema import Kind, Schema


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


def learn_text(block: Block, schema: Schema) -> Block:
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


def conform_text(block: Block, schema: Schema) -> Block:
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


def conform_numbers(block: Block, schema: Schema) -> Block:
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
