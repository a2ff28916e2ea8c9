"""The AMI of all pairs of a file's columns, or of its columns with another file's."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuami.exports import heat_map, save_figure
from gpuami.jobs.job import DataJob, Listener, Result, column_names
from gpuami.jobs.tables import format_table
from gpuami.scoring.pairwise import pairwise_ami


@dataclass(frozen=True, kw_only=True)
class Pairs(DataJob):
    """Lists each pair once, the best first; or with `matrix`, a row and a column for each column.

    Attributes:
        scoring: Those of `average_method` and `max_bins` that were given.
    """

    other: str | None = None
    scoring: dict[str, Any] = field(default_factory=dict)
    matrix: bool = False
    top: int | None = None
    format: str = "table"

    @property
    def inputs(self) -> list[str]:
        return super().inputs + ([] if self.other is None else self._files_of(self.other))

    def _work(self, listener: Listener) -> Result:
        first = self._read(listener, labelled=False)
        second = first if self.other is None else self._read(listener, self.other, labelled=False)
        if (n := first.X.shape[0]) != second.X.shape[0]:
            raise ValueError(f"{self.data} has {n:,} rows, but {self.other} has {second.X.shape[0]:,}")
        if first.ids is not None and second.ids is not None and (first.ids != second.ids).any():
            raise ValueError(f"{self.data} and {self.other} must have the same ids in the same order")
        listener.progress("Scoring", None)
        kinds = {"X": first.categorical} | ({} if second is first else {"Y": second.categorical})
        Y = None if second is first else second.X
        scores = pairwise_ami(first.X, Y, categorical_features=kinds, **self.scoring, **vars(self.hardware))
        rows, columns = column_names(first), column_names(second)
        if self.plot is not None:
            save_figure(heat_map(rows, columns, scores), self.plot)
        listener.progress("Writing", None)
        if self.matrix:
            lines = ([name, *line.tolist()] for name, line in zip(rows, scores, strict=True))
            text = format_table(["", *columns], lines, self.format)
        else:
            listed = ~np.tri(len(rows), dtype=bool) if second is first else np.ones(scores.shape, bool)
            cells = np.flatnonzero(listed)
            cells = cells[np.argsort(-scores.take(cells), kind="stable")[: self.top]]
            left, right = np.divmod(cells, len(columns))
            names = np.array(rows, object)[left], np.array(columns, object)[right]
            pairs = zip(*names, scores.take(cells).tolist(), strict=True)
            text = format_table(["first", "second", "score"], pairs, self.format)
        return self._deliver({"rows": n, "columns": len(rows)}, text)
