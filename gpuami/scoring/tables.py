"""The contingency tables of all columns and groups."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.foreign import from_obs
from gpuami.data.schema import Kind
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.idioms import offsets
from gpuami.rules.common import MISSING
from gpuami.scoring.evaluator import filled_cells
from gpuami.scoring.features import BinnedDataset, Scoring, prepare_dataset


class ByColumn(Sequence[NDArray[Any]]):
    """An array for each column, made when it is asked for."""

    def __init__(self, n_columns: int, make: Callable[[int], NDArray[Any]]) -> None:
        self._columns, self._make = range(n_columns), make

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, column: int | slice) -> Any:
        chosen = self._columns[column]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)


class ContingencyTables(ByColumn):
    """For each column, its counts by (group, value, class). Values are sorted, with missing last.

    Only cells that have rows are held; indexing lays one column's table out in full.

    Attributes:
        values: For each column, the label of each value: the value itself, or for a column that was
            cut into bins the bin's upper edge, which it includes. Missing is NaN, NaT or None.
        classes: The classes' labels.
        groups: The groups' labels, or None.
        names: The columns' names, or None.
    """

    def __init__(self, dataset: BinnedDataset) -> None:
        self.classes, self.groups, self.names = dataset.target.classes, dataset.groups, dataset.schema.names
        super().__init__(dataset.schema.n_columns, self._table)
        self.values = ByColumn(len(self), self._labels)
        self._schema, self._bins, level = dataset.schema, dataset.binned.bins, dataset.level
        self._totals = np.zeros((len(level), len(self.classes)), np.int64)
        self._totals[level.segment_node, level.classes] = level.totals
        batches = [np.stack(cells, dtype=np.int32) for cells in filled_cells(dataset.binned, level)]
        cells = np.concatenate([np.empty((5, 0), np.int32), *batches], axis=1)
        self._cells = cells[1:, np.argsort(cells[0], kind="stable")]
        self._first = offsets(np.bincount(cells[0], minlength=self._schema.n_columns))

    def _table(self, column: int) -> NDArray[np.int64]:
        return self._lay_out(column)[1]

    def _edges(self, column: int) -> NDArray[np.float64]:
        return self._bins.edges[self._bins.first[column] :][: self._bins.size[column]]

    def _lay_out(self, column: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The codes that occur, and the table."""
        group, code, label, count = self._cells[:, self._first[column] : self._first[column + 1]]
        unstored = np.bincount(group, minlength=len(self._totals)) == 0  # all zeros of a sparse column
        zero = np.searchsorted(self._edges(column), [0.0] * bool(unstored.any()))
        codes = np.union1d(code, zero)
        table = np.zeros((len(self._totals), len(codes), len(self.classes)), np.int64)
        table[group, np.searchsorted(codes, code), label] = count
        table[unstored, np.searchsorted(codes, zero)] = self._totals[unstored]
        return codes, table

    def _labels(self, column: int) -> NDArray[Any]:
        codes = self._lay_out(column)[0]
        absent = codes == MISSING
        numbers = np.where(absent, np.nan, self._edges(column).take(codes, mode="clip"))
        kind = self._schema.kinds[column]
        if kind == Kind.NUMBER or (kind == Kind.DATE and np.isinf(numbers).any()):
            return numbers
        if kind == Kind.DATE:
            return np.rint(numbers * 1e6).astype("datetime64[us]")
        words = self._schema.vocabularies[column] if kind == Kind.TEXT else [False, True]
        labels = [words[int(number)] for number in numbers[~absent]]
        return np.array(labels + [None] * bool(absent.any()), object)


@restartable
def contingency_tables(
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    categorical_features: Any = "auto",
    max_bins: int | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
) -> ContingencyTables:
    """The tables that `score_features` scores, counted in one pass. The arguments are the same.

    Returns:
        A sequence over columns of integer arrays, shape (n_groups, n_values, n_classes).
    """
    y, groups = from_obs(X, y, groups)
    how, hardware = Scoring(groups=groups, max_bins=max_bins), Hardware(device, n_jobs, memory_limit)
    with prepare_dataset(X, y, how, categorical_features, hardware, 1) as dataset:
        return ContingencyTables(dataset)
