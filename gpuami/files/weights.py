"""Reading how much each row matters, and how many identical rows it stands for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.labels import read_column
from gpuami.data.schema import Kind
from gpuami.data.weights import MOST_ROWS
from gpuami.files.cells import ColumnReader
from gpuami.files.options import ReadOptions
from gpuami.files.table import Table

Amounts = NDArray[np.float64] | None


def read_weights(
    sides: dict[str, Any], table: Table, wanted: NDArray[np.bool_], options: ReadOptions, decimal: str | None
) -> tuple[Amounts, Amounts]:
    """The weights and the frequencies of a table's rows, each None if there are none.

    Args:
        sides: The columns of "weight" and "frequency", if they were given.
        wanted: The rows that must have valid values.
    """

    def checked(numbers: NDArray[np.float64], title: str, whole: bool = False) -> NDArray[np.float64]:
        valid = np.isfinite(numbers) & (numbers >= 0) & (np.floor(numbers) == numbers if whole else True)
        if len(invalid := np.flatnonzero(wanted & ~valid)):
            found = "nothing" if np.isnan(value := numbers[invalid[0]]) else f"{value:g}"
            rule = "a whole number from 0 up; fractions belong in --weight" if whole else "a number from 0 up"
            raise ValueError(f"{table.locate(invalid[0])}: {title} is {found}, and must be {rule}")
        if whole and (total := numbers[wanted].sum()) > MOST_ROWS:
            raise ValueError(
                f"--frequency adds up to {total:,.0f} rows, and at most {MOST_ROWS:,} are supported"
            )
        return numbers

    def read(role: str) -> Amounts:
        if (column := sides.get(role)) is None:
            return None
        title = f"the column of --{role}"
        if isinstance(column, Column):
            (reader := ColumnReader(title, options, decimal)).instead = ""
            column = reader.infer(column, table.locate)
        else:
            column = read_column(column, title)
        if column.kind in (Kind.TEXT, Kind.DATE):
            raise ValueError(f"{title} holds {'text' if column.kind == Kind.TEXT else 'dates'}, not numbers")
        return checked(
            np.asarray(column.numbers(), np.float64), f"the value for --{role}", role == "frequency"
        )

    weights = read("weight")
    if table.weights is not None:
        weights = checked(table.weights, "the row weight") * (1 if weights is None else weights)
    return weights, read("frequency")
