"""Rows that a spreadsheet leaves among the data: empty ones, and those of units or totals."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.phrases import quote
from gpuami.files.table import GLANCE, FileTable, exact_values
from gpuami.files.text.numerals import NO_NUMBER, is_number

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def empty_rows(table: FileTable) -> NDArray[np.bool_]:
    """Which rows have no value at all, in a table of text and numbers."""
    empty, texts, matrix = np.zeros(len(table), bool), table.texts, table.matrix
    if not isinstance(matrix, np.ndarray) or len(texts) < len(table.columns):
        return empty
    # The cheapest columns go first, and usually leave no row for a long column of ids to settle.
    numeric = [j for j in range(matrix.shape[1]) if j not in texts]
    rows = np.flatnonzero(np.isnan(matrix[:, numeric[:1]]).all(axis=1))
    for column in sorted(texts.values(), key=lambda column: len(column.words)):
        rows = rows[pd.isna(exact_values(column.take(rows)))] if len(rows) else rows
    empty[rows] = np.isnan(matrix[rows][:, numeric]).all(axis=1)
    return empty


def refuse_units(table: FileTable, as_text: Collection[int]) -> None:
    """Refuse a first row that has words above columns of numbers, and no number.

    A model may need none of those columns, so that nothing else would notice. The columns `as_text`
    are ids or categories, and may mix the two.
    """
    firsts = {j: c.words[c.cells[0]].strip() for j, c in table.texts.items() if j not in as_text}
    if not table.written or any(map(is_number, firsts.values())) or _sums(table, slice(1)).any():
        return
    for j, first in firsts.items():
        below = [text.strip() for text in table.columns[j].take(slice(1, GLANCE)).words]
        values = [text for text in below if text.lower() not in NO_NUMBER]
        if first.lower() not in NO_NUMBER and values and all(map(is_number, values)):
            raise ValueError(f"{table.locate(0)} is a row of units, such as {quote(first)}; remove it")


class Totals:
    """Sums a file's columns of numbers table by table, to know a row of totals when it comes."""

    def __init__(self) -> None:
        self._sums, self._n_rows = np.zeros(1), 0

    def add(self, table: FileTable) -> None:
        if table.written:
            self._sums, self._n_rows = self._sums + _sums(table, slice(None)), self._n_rows + len(table)

    def refuse_last_row(self, table: FileTable) -> None:
        """Refuse a last row that says "Total" and holds the sum of a column."""
        cells = (column.words[column.cells[-1]].strip() for column in table.texts.values())
        if table.written and any(map(_TOTAL.fullmatch, cells)) and self._n_rows + len(table) > 2:
            above, last = self._sums + _sums(table, slice(-1)), _sums(table, slice(-1, None))
            if (np.isclose(above, last) & (last != 0)).any():
                raise ValueError(f"{table.locate(len(table) - 1)} is a row of totals; remove it")


def _sums(table: FileTable, rows: slice) -> NDArray[np.float64]:
    """Each column's. The matrix has 0 in the place of text."""
    part = table.matrix[rows]
    with np.errstate(invalid="ignore", over="ignore"):
        return part.sum(axis=0, dtype=np.float64, where=part == part if part.dtype.kind == "f" else True)
