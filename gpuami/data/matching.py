"""Matching new rows to the columns that a model was trained on."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import (
    DATES,
    DURATIONS,
    Column,
    Positions,
    as_double,
    bits_of,
    map_words,
    native_numbers,
    to_matrix,
    widest,
)
from gpuami.data.foreign import is_anndata
from gpuami.data.frames import as_frame, header_of
from gpuami.data.inputs import (
    BYTES_PER_BATCH_CELL,
    BYTES_PER_COPIED_CELL,
    InputTable,
    open_table,
    positions_of,
    require_cells,
)
from gpuami.data.schema import DURATION, PERCENT, Kind, Schema
from gpuami.data.sparse import as_csr
from gpuami.data.spelling import UNSEEN, matcher, meaning, missing_numbers, spelled
from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.memory import PRESUMED_MEMORY, Budget, pieces
from gpuami.rules.common import LEAF


class Rows(NamedTuple):
    """New rows as the numbers that trees test.

    Attributes:
        matrix: Only the columns that were asked for; or all, where that saves a copy.
        kept: The positions of its columns in the schema, ascending. None if it has all.
        bits: Each column's precision, as in `Schema.float_bits`. None if all have that of training.
        stacks: The columns as they were given, unless they were one matrix of numbers.
    """

    matrix: Matrix
    kept: Positions | None
    bits: NDArray[np.uint8] | None
    stacks: Sequence[Column] = ()

    def unseen_words(self, column: int, rows: Positions) -> dict[Any, int]:
        """The words in some rows of a column that match no category, and the rows of each."""
        for stack in (stack for stack in self.stacks if column in stack.positions):
            rows = rows[self.matrix[rows, self.places(np.array([column]))[0]] == UNSEEN]
            text = stack.take(rows).select(stack.positions == column).as_text()
            return Counter(spelled(text.words[code]) for code in text.cells[0].tolist())
        return {}

    def places(self, columns: NDArray[Any]) -> NDArray[Any]:
        """Where some of the schema's columns are in `matrix`. `LEAF` stays as it is."""
        if self.kept is None:
            return columns
        return np.where(columns == LEAF, LEAF, self.kept.searchsorted(columns)).astype(columns.dtype)


def match_table(X: Any, schema: Schema, owner: str, used: Positions) -> Rows:
    """Reads the `used` columns, ascending. The others need not be there, and are not looked at.

    Columns are matched by name if both sides have names, else by position. `owner` is who, in error
    messages, expects them.
    """
    table, d = open_table(X), schema.n_columns
    n_rows, width = table.shape
    chosen, kept = _find_by_name(table, schema, used, owner), None if len(used) == d else used
    if chosen is None:
        require_cells((n_rows, width), rows=table.header is None)
        if width != d:
            raise ValueError(f"X has {width} features, but {owner} is expecting {d} features as input.")
        chosen = used
    if not n_rows or not len(used):
        return Rows(np.zeros((n_rows, max(len(used), 1)), np.uint8), kept, None)

    # Picking columns costs a copy. It pays only in a frame of which under a quarter is used.
    whole = chosen is used and (table.header is None or 4 * len(used) >= d)
    if _are_plain(schema, used) and (matrix := table.matrix(None if whole else chosen)) is not None:
        numbers = as_csr(matrix) if is_sparse(matrix) else native_numbers(matrix)
        return Rows(numbers, None if whole else kept, _changed_bits(schema, used, bits_of(matrix.dtype)))
    for j in used.tolist() if is_sparse(table.data) else ():  # whole numbers beyond 2**53 are held as text
        if not all(word.removeprefix("-").isdecimal() for word in schema.vocabularies.get(j, ())):
            raise ValueError(f"Column {schema.name(j)!r} held text in training, so X cannot be sparse.")
    stacks, bits = table.read(chosen, used, schema), np.full(len(used), 64, np.uint8)
    matched = list(match_stacks(stacks, schema))
    for stack in (stack for stack in stacks if stack.kind != Kind.TEXT):
        numeric = stack.positions[schema.kinds[stack.positions] != Kind.TEXT]
        bits[used.searchsorted(numeric)] = bits_of(stack.cells.dtype)
        _refuse_percentage_points(stack, schema, table.signed)
    return Rows(to_matrix(matched, used, widest), kept, _changed_bits(schema, used, bits), stacks)


def row_batches(X: Any, memory_limit: int | str | None) -> Iterable[InputTable]:
    """`X` if reading it takes at most half of the memory, or else runs of its rows that each do."""
    budget = None if memory_limit is None else Budget.of_host(memory_limit)
    table = open_table(X, budget)
    if budget and is_sparse(table.data):
        return [replace(table, data=as_csr(table.data, budget))]
    # The cheapest tests come first: measuring the free memory takes longer than predicting a small table.
    if (budget is None and table.copy_bytes <= PRESUMED_MEMORY // 2) or table.is_matrix():
        return [table]
    budget, (n, d) = budget or Budget.of_host(None), table.shape
    if table.copy_bytes <= budget.free // 2:
        return [table]
    most = budget.free // 2 // (d * (BYTES_PER_COPIED_CELL + BYTES_PER_BATCH_CELL))
    budget.reserve("reading one row", d * BYTES_PER_COPIED_CELL)
    return (table[rows] for rows in pieces(n, most))


def unmatched_names(X: Any, schema: Schema, owner: str) -> str:
    """scikit-learn's warning, if only one of `X` and the training table has names; else ""."""
    if is_anndata(X):
        named = True
    elif (frame := as_frame(X)) is None:
        named = bool(getattr(getattr(X, "dtype", None), "names", None))
    elif _known_and_given(table := InputTable(frame, header_of(frame)), schema):
        return ""
    else:
        named = table.names is not None and (schema.matches_any_names or table.text_names)
    if named == (schema.names is not None):
        return ""
    if named:
        return f"X has feature names, but {owner} was fitted without feature names"
    return f"X does not have valid feature names, but {owner} was fitted with feature names"


def require_same_columns(X: Any, schema: Schema) -> None:
    if (both := _known_and_given(open_table(X), schema)) and both[0] != both[1]:
        raise ValueError("X must have the columns that it had in fit, in the same order.")


def _changed_bits(schema: Schema, used: Positions, given: Any) -> NDArray[np.uint8] | None:
    """`Rows.bits`, from the precision that the `used` columns were `given` in."""
    trained = 64 if schema.float_bits is None else schema.float_bits[used]
    if not schema.matches_precision or np.all(given == trained):
        return None
    bits = schema.bits.copy()
    bits[used] = given
    return bits


def _are_plain(schema: Schema, used: Positions) -> bool:
    """Whether the `used` columns take any numbers as they come."""
    kinds = schema.kinds[used]
    if schema.notation.markers or (schema.units and {*schema.columns_in(DURATION, PERCENT)} & {*used}):
        return False
    return not (kinds.any() and (Kind.TEXT in kinds or (Kind.DATE in kinds and schema.checks_units)))


def _known_and_given(table: InputTable, schema: Schema) -> tuple[list[str], list[str]] | None:
    """The model's names and the table's, if both have some."""
    known = schema.names
    if known and table.header and known == table.header:
        return known, known
    given = table.names
    if not schema.matches_any_names and not table.text_names:
        return None
    # pandas' default numbers are names only beside other names that are not text.
    if not schema.text_names and not table.text_names:
        if known is None and given is not None:
            return list(map(str, range(schema.n_columns))), given
        if known is not None and table.header == list(range(table.shape[1])):
            given = list(map(str, table.header))
            return None if len(given) == len(known) and set(given) != set(known) else (known, given)
    return None if known is None or given is None else (known, given)


def _find_by_name(table: InputTable, schema: Schema, used: Positions, owner: str) -> Positions | None:
    """Where the `used` columns are in the table; None if names cannot tell."""
    if not (both := _known_and_given(table, schema)):
        return None
    known, given = both
    if given is known or given == known:
        return used
    if schema.names is None and len(given) == len(known):  # refuse columns 1 to d for a model of 0 to d - 1
        positions_of(known, given, f"{owner} was fitted on")
    return positions_of([known[column] for column in used.tolist()], given, f"{owner} tests")


def _refuse_percentage_points(stack: Column, schema: Schema, signed: Any) -> None:
    """Refuses numbers so large that 5 must mean 5%, where the model expects 0.05."""
    largest = schema.notation.largest_shares
    for column in sorted(largest.keys() & set(stack.positions.tolist()) - set(signed)) if largest else ():
        sizes = np.abs(stack.select(stack.positions == column).numbers().astype(np.float64))
        if len(sizes := sizes[sizes > 0]) and (usual := np.median(sizes)) > 2 * largest[column]:
            raise ValueError(
                f"Column {schema.name(column)!r} held percentages of up to {100 * largest[column]:g}% in "
                f"training, but now holds numbers such as {usual:g}: give 5% as 0.05 or as the text '5%'."
            )


def match_stacks(stacks: list[Column], schema: Schema, exact: bool = False) -> Iterator[Column]:
    """The stacks as numbers, coded as in training. `exact` says that they come from the training table."""
    for stack in stacks:
        text = schema.kinds[stack.positions] == Kind.TEXT
        if text.any():
            yield _match_text(stack.select(text), schema, exact)
        if not text.all():
            numbers = stack.select(~text)
            yield numbers if exact else _with_gaps(_match_numbers(numbers, schema), schema)


def _match_text(stack: Column, schema: Schema, exact: bool = False) -> Column:
    """Each cell's position in its column's vocabulary, or -1. `exact` is as for `match_stacks`."""
    if stack.cells.dtype.kind in "mM":
        _refuse_values(stack, schema)

    def find(position: int, words: list[Any]) -> list[float]:
        code, parsed = matcher(schema, position).code, stack.kind != Kind.TEXT and not exact
        return [code(word, parsed) for word in words]

    longest = max(len(schema.vocabularies[position]) for position in stack.positions.tolist())
    return map_words(stack.as_text(), find, np.float32 if longest < 2**24 else np.float64)


def _with_gaps(stack: Column, schema: Schema) -> Column:
    """A stack of numbers in which those that meant no value in training are missing."""
    if not schema.notation.markers:
        return stack
    pairs = zip(stack.positions.tolist(), stack.numbers(), strict=True)
    marked = [np.isin(x, np.array(missing_numbers(schema, j), np.result_type(x, 0.5))) for j, x in pairs]
    return replace(stack, missing=~stack.present() | marked)


def _match_numbers(stack: Column, schema: Schema) -> Column:
    """Checks columns that held no text in training. Text may spell an ISO date, a boolean or a percentage."""
    if stack.kind == Kind.TEXT:
        return map_words(stack, lambda j, words: [_parsed(word, schema, j) for word in words], np.float64)
    wrong = (schema.kinds[stack.positions] == Kind.DATE) != (stack.kind == Kind.DATE)
    if not schema.checks_units:
        wrong &= stack.kind == Kind.DATE
    elif schema.units or stack.is_duration:
        wrong |= np.isin(stack.positions, schema.columns_in(DURATION)) != stack.is_duration
    if wrong.any():
        _refuse_values(stack.select(wrong), schema)
    return stack


def _parsed(word: Any, schema: Schema, column: int) -> float:
    kind, unit = int(schema.kinds[column]), schema.units.get(column)
    try:
        if spelled(word).strip() in schema.notation.markers:
            return np.nan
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
