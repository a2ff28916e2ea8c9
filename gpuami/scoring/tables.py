"""The contingency tables of all columns and groups."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from gpuami.data.annotated import from_obs
from gpuami.data.schema import Kind
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.idioms import offsets
from gpuami.rules.common import MISSING
from gpuami.scoring.evaluator import filled_cells
from gpuami.scoring.features import BinnedDataset, prepare_dataset


class ContingencyTables(Sequence[NDArray[np.int64]]):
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
        self.values = ValueLabels(self)
        self._schema, self._bins, level = dataset.schema, dataset.binned.bins, dataset.level
        self._totals = np.zeros((len(level), len(self.classes)), np.int64)
        self._totals[level.segment_node, level.classes] = level.totals
        batches = [np.stack(cells, dtype=np.int32) for cells in filled_cells(dataset.binned, level)]
        cells = np.concatenate([np.empty((5, 0), np.int32), *batches], axis=1)
        self._cells = cells[1:, np.argsort(cells[0], kind="stable")]
        self._first = offsets(np.bincount(cells[0], minlength=self._schema.n_columns))

    def __len__(self) -> int:
        return self._schema.n_columns

    @overload
    def __getitem__(self, column: int) -> NDArray[np.int64]: ...
    @overload
    def __getitem__(self, column: slice) -> list[NDArray[np.int64]]: ...
    def __getitem__(self, column: int | slice) -> Any:
        chosen = range(len(self))[column]
        return [self[j] for j in chosen] if isinstance(chosen, range) else self._lay_out(chosen)[1]

    def _edges(self, column: int) -> NDArray[np.float64]:
        return self._bins.edges[self._bins.first[column] :][: self._bins.size[column]]

    def _lay_out(self, column: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The codes that occur, and the table."""
        group, code, label, count = self._cells[:, self._first[column] : self._first[column + 1]]
        unstored = (
            np.bincount(group, minlength=len(self._totals)) == 0
        )  # groups that are all zeros of a sparse column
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
        return np.array(
            [words[int(number)] for number in numbers[~absent]] + [None] * bool(absent.any()), object
        )


class ValueLabels(Sequence[NDArray[Any]]):
    """Each column's labels, made when they are asked for."""

    def __init__(self, tables: ContingencyTables) -> None:
        self._tables = tables

    def __len__(self) -> int:
        return len(self._tables)

    def __getitem__(self, column: int | slice) -> Any:
        chosen = range(len(self))[column]
        return [self[j] for j in chosen] if isinstance(chosen, range) else self._tables._labels(chosen)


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
    hardware = Hardware(device, n_jobs, memory_limit)
    with prepare_dataset(
        X, y, groups, hardware, categorical_features=categorical_features, max_bins=max_bins, keep_empty=True
    ) as dataset:
        return ContingencyTables(dataset)
