"""A file's feature columns, as one table."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gpuami.data.columns import Column, Positions, as_index
from gpuami.data.inputs import SIGNED, InputTable, open_table
from gpuami.data.schema import Kind
from gpuami.files.table import Table

MAX_DENSIFIED_CELLS = 1 << 28


@dataclass(frozen=True, eq=False)
class TypedTable(InputTable):
    """A table in which some columns have been read already.

    Attributes:
        data: The other columns, as an `InputTable`.
        typed: Those columns, by ascending position.
    """

    typed: dict[int, Column] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape[0], self.data.shape[1] + len(self.typed)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, data=self.data[rows], typed={j: c.take(rows) for j, c in self.typed.items()})

    def is_matrix(self) -> bool:
        return False

    def matrix(self, columns: Positions | None = None) -> None:
        return None

    def stacks(self, columns: Positions, positions: Positions) -> list[Column]:
        is_typed = np.isin(columns, list(self.typed))
        pairs = zip(columns[is_typed].tolist(), positions[is_typed].tolist(), strict=True)
        stacks = [self.typed[column].stacked(position) for column, position in pairs]
        if len(others := columns[~is_typed]):
            in_data = others - np.searchsorted(list(self.typed), others)
            stacks += self.data.stacks(in_data, positions[~is_typed])
        return stacks

    def to_pandas(self) -> pd.DataFrame:
        others = pd.DataFrame(self.data.data, copy=False)
        others.columns = pd.Index(np.setdiff1d(np.arange(self.shape[1]), list(self.typed)))
        typed = pd.DataFrame({j: to_pandas(column) for j, column in self.typed.items()}, others.index)
        frame = pd.concat([others, typed], axis=1).sort_index(axis=1).set_axis(self.labels, axis=1)
        frame.attrs = {SIGNED: self.signed} if self.signed else {}
        return frame


def to_pandas(column: Column) -> Any:
    if column.kind == Kind.TEXT:
        codes, categories = pd.factorize(np.array(column.words, object), sort=True)
        cells = np.append(codes, -1)[column.cells]
        return pd.Categorical.from_codes(cells, categories).remove_unused_categories()
    if column.missing is None or not column.missing.any():
        return column.cells
    values = pd.array(column.cells)
    values[column.missing] = None
    return values


def feature_table(
    table: Table, positions: list[int], typed: dict[int, Column], names: list[str] | None
) -> Any:
    """Those columns as one `X`, taking the ones in `typed` from there.

    An array or a sparse matrix stays one unless `typed` has columns, and a run of an array's columns is
    a view, so a memory map stays on disk.
    """
    others = [j for j in positions if j not in typed]
    labels: list[Any] = list(range(len(positions))) if names is None else [*names]
    body = table.cells[:, as_index(others)]
    if is_frame := isinstance(body, pd.DataFrame):
        body = body.reset_index(drop=True)
    if not typed:
        return body.set_axis(labels, axis=1) if is_frame else body
    if table.is_sparse and table.n_rows * len(others) > MAX_DENSIFIED_CELLS:
        raise ValueError("a sparse table of this size cannot hold text columns; --ignore them")
    own = {i: typed[j] for i, j in enumerate(positions) if j in typed}
    return TypedTable(open_table(body.toarray() if table.is_sparse else body), labels, typed=own)
