"""A table whose numbers are worked out as they are needed, because a copy of them all would be too large."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import Positions, read_array, to_matrix
from gpuami.data.inputs import InputTable
from gpuami.data.matching import match_stacks
from gpuami.data.schema import Schema
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.memory import pieces


@dataclass(frozen=True, eq=False)
class LazyMatrix:
    """Stands for the matrix that `learn_table` would have made of `table`. Indexing gives an array.

    Attributes:
        schema: What was learnt from the table.
        dtype: One that holds all its numbers.
        batch_cells: How many cells to read at once.
    """

    table: InputTable
    schema: Schema
    dtype: np.dtype[Any]
    batch_cells: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape

    @property
    def size(self) -> int:
        return len(self) * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def is_array(self) -> bool:
        """Whether the table is an array of numbers or times, whose cells can be read in any order."""
        data = self.table.data
        return isinstance(data, np.ndarray) and data.dtype.kind in "biufmM" and not self.schema.vocabularies

    def __getitem__(self, key: Any) -> NDArray[Any]:
        """`[rows]`, `[rows, a:b]`, `[a:b, columns]` or `[rows[:, None], columns]`. Columns must ascend."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if self.is_array:
            return self._numbers(self.table.data[rows, columns])
        if not isinstance(rows, slice) and not isinstance(columns, slice):
            rows = rows.squeeze(axis=1)
        if isinstance(columns, slice):
            columns = np.arange(*columns.indices(self.shape[1]))
        table, picked = self.table, rows
        if isinstance(rows, slice) and rows.indices(len(self)) != (0, len(self), 1):
            table, picked = table[rows], slice(None)
        height = table.shape[0]
        out = np.empty((len(columns), height if isinstance(rows, slice) else len(rows)), self.dtype)
        for part in pieces(len(columns), self.batch_cells // height):
            out[part] = self._read(table, columns[part])[:, picked]
        return out.T

    def _numbers(self, cells: NDArray[Any]) -> NDArray[Any]:
        return read_array(np.empty(0, np.intp), cells)[0].numbers().astype(self.dtype, copy=False)

    def _read(self, table: InputTable, columns: Positions) -> NDArray[Any]:
        """Shape (columns, rows). The columns must ascend."""
        stacks = table.read(columns, columns, self.schema)
        return to_matrix(list(match_stacks(stacks, self.schema, exact=True)), columns, lambda _: self.dtype).T

    def take_by_node(
        self, rows: NDArray[Any], sizes: NDArray[Any], columns: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Each row's value in its node's column. Node i has `columns[i]` and the next `sizes[i]` rows."""
        if self.is_array:
            return self._numbers(self.table.data[rows, columns.repeat(sizes)]).astype(np.float64)
        values, first = np.empty(len(rows)), offsets(sizes)
        distinct, place = np.unique(columns, return_inverse=True)
        for part in pieces(len(distinct), self.batch_cells // len(self)):
            nodes = np.flatnonzero((part.start <= place) & (place < part.stop))
            at, read = ranges(first[nodes], sizes[nodes]), self._read(self.table, distinct[part])
            values[at] = read[(place[nodes] - part.start).repeat(sizes[nodes]), rows[at]]
        return values

    def tiles(self, n_columns: int) -> list[tuple[slice, slice]]:
        """Rows and positions that cover so many columns, in the shape that is quickest to read."""
        width = min(n_columns, 512) if self.is_array else max(self.batch_cells // len(self), 1)
        heights = pieces(len(self), self.batch_cells // width if self.is_array else len(self))
        return [(rows, positions) for positions in pieces(n_columns, width) for rows in heights]
