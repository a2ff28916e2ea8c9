"""Matching new rows to the columns that a model was trained on."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.annotated import is_anndata
from gpuami.data.columns import Column, Positions, bits_of, native_numbers
from gpuami.data.conversion import match_stacks, match_text, to_matrix, with_text_columns
from gpuami.data.frames import as_frame, column_labels
from gpuami.data.inputs import InputTable, open_table, positions_of, require_cells
from gpuami.data.schema import DURATION, PERCENT, Kind, Schema
from gpuami.data.sparse import as_csr
from gpuami.data.spelling import UNSEEN, spelled
from gpuami.devices.base import Matrix, is_sparse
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


def conform_table(X: Any, schema: Schema, owner: str = "the model") -> Matrix:
    """Turns new rows into the numbers that `learn_table` would have given them."""
    return match_table(X, schema, owner, np.arange(schema.n_columns)).matrix


def match_table(X: Any, schema: Schema, owner: str, used: Positions) -> Rows:
    """Reads the `used` columns, ascending. The others need not be there, and are not looked at.

    Columns are matched by name if both sides have names, else by position. `owner` is who, in error
    messages, expects them.
    """
    table, d = open_table(X), schema.n_columns
    n_rows, width = table.shape
    chosen, kept = _find_by_name(table, schema, used, owner), None if len(used) == d else used
    if chosen is None:
        require_cells((n_rows, width), rows=table.labels is None)
        if width != d:
            raise ValueError(f"X has {width} features, but {owner} is expecting {d} features as input.")
        chosen = used
    if not n_rows or not len(used):
        return Rows(np.zeros((n_rows, max(len(used), 1)), np.uint8), kept, None)

    typed = _typed_columns(schema, used)
    # Picking columns costs a copy. It pays only in a frame of which under a quarter is used.
    whole = chosen is used and (table.labels is None or 4 * len(used) >= d)
    if not len(typed) and (matrix := table.matrix(None if whole else chosen)) is not None:
        numbers = as_csr(matrix) if is_sparse(matrix) else native_numbers(matrix)
        return Rows(numbers, None if whole else kept, _changed_bits(schema, used, bits_of(matrix.dtype)))
    if is_sparse(table.data):
        are_identifiers = all(_holds_identifiers(schema, j) for j in typed.tolist())
        if table.data.dtype.kind not in "iu" or not are_identifiers:
            held = "text" if schema.kinds[typed[0]] == Kind.TEXT else "times or percentages"
            name = schema.name(typed[0])
            raise ValueError(f"Column {name!r} held {held} in training, which sparse input cannot hold.")
        numbers = with_text_columns(as_csr(table.data)[:, chosen], used, schema, match_text)
        return Rows(numbers, kept, _changed_bits(schema, used, 64))
    stacks, bits = table.read(chosen, used, schema), np.full(len(used), 64, np.uint8)
    matched = list(match_stacks(stacks, schema))
    for stack in (stack for stack in stacks if stack.kind != Kind.TEXT):
        numeric = stack.positions[schema.kinds[stack.positions] != Kind.TEXT]
        bits[used.searchsorted(numeric)] = bits_of(stack.cells.dtype)
        _refuse_percentage_points(stack, schema, table.signed)
    return Rows(to_matrix(matched, used), kept, _changed_bits(schema, used, bits), stacks)


def unmatched_names(X: Any, schema: Schema, owner: str) -> str:
    """scikit-learn's warning, if only one of `X` and the training table has names; else ""."""
    if is_anndata(X):
        named = True
    elif (frame := as_frame(X)) is None:
        named = bool(getattr(getattr(X, "dtype", None), "names", None))
    elif _known_and_given(table := InputTable(frame, column_labels(frame)), schema):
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


def _typed_columns(schema: Schema, used: Positions) -> Positions:
    """Those of the `used` columns that held text, dates, durations or percentages in training."""
    kinds = schema.kinds[used]
    if not schema.units and not kinds.any():
        return used[:0]
    typed = (kinds == Kind.TEXT) | ((kinds == Kind.DATE) & schema.checks_units)
    return used[typed | np.isin(used, schema.columns_in(DURATION, PERCENT)) if schema.units else typed]


def _holds_identifiers(schema: Schema, column: int) -> bool:
    """Whether a column is text that spells whole numbers, as those beyond 2**53 become."""
    return all(word.removeprefix("-").isdecimal() for word in schema.vocabularies.get(column, [""]))


def _known_and_given(table: InputTable, schema: Schema) -> tuple[list[str], list[str]] | None:
    """The model's names and the table's, if both have some."""
    known = schema.names
    if known and table.labels and known == table.labels:
        return known, known
    given = table.names
    if not schema.matches_any_names and not table.text_names:
        return None
    # pandas' default numbers are names only beside other names that are not text.
    if not schema.text_names and not table.text_names:
        if known is None and given is not None:
            return list(map(str, range(schema.n_columns))), given
        if known is not None and table.labels == list(range(table.shape[1])):
            given = list(map(str, table.labels))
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
