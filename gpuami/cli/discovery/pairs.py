"""`gpuami pairs`."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuami.api.pairs import score_all_pairs
from gpuami.cli.command import argument, count, flag
from gpuami.cli.discovery.rank import ListingJob
from gpuami.cli.job import Dataset, Facts
from gpuami.cli.options import plot_option
from gpuami.cli.tables import Listing
from gpuami.cli.train import scoring_options
from gpuami.data.phrases import listed
from gpuami.devices.base import is_sparse
from gpuami.exports import heat_map, save_figure


class PairsCommand(ListingJob):
    """The AMI of every pair of columns of DATA, or of each of them with each column of OTHER.

    The last column takes part like the rest. For clusterings, give --categorical all.
    """

    other: str | None = argument("other", required=False)
    top: int | None = count("--top", "List only the K best.", "K")
    matrix: bool = flag("--matrix", "Write the whole matrix, not a list of pairs.")
    plot: str | None = plot_option("Draw the matrix as a heat map.")
    scoring: dict[str, Any] = scoring_options("average_method", "max_bins")

    def check(self) -> None:
        super().check()
        if self.matrix and self.top is not None:
            raise ValueError("give --matrix or --top, not both")

    def work(self) -> Facts:
        if self.scheduler is not None:  # genotypes then stay in their file, for each worker to read its own
            self.reading = replace(self.reading, discovery=True)
        first = self.read(labelled=False)
        second = first if self.other is None else self.read(self.other, labelled=False)
        tables = {"X": (first.features, first.categorical)}
        if second is not first:
            tables["Y"] = self._in_order_of(first, second), second.categorical
        self.progress("Scoring", None)
        scores = score_all_pairs(tables, self.hardware, self.scheduler is not None, **self.scoring)
        rows, columns = first.names or [], second.names or []
        if self.plot is not None:
            save_figure(heat_map(rows, columns, scores), self.plot)
        self.progress("Writing", None)
        if self.matrix:
            self.deliver(Listing(["", *columns], [rows, *scores.T]).render(self.format))
        else:
            wanted = ~np.tri(len(rows), dtype=bool) if second is first else np.ones(scores.shape, bool)
            cells = np.flatnonzero(wanted)
            cells = cells[np.argsort(-scores.take(cells), kind="stable")[: self.top]]
            left, right = np.divmod(cells, len(columns))
            names = {"first": np.array(rows, object)[left], "second": np.array(columns, object)[right]}
            self.deliver_table(names | {"score": scores.take(cells)})
        return {"rows": first.features.shape[0], "columns": len(rows)}

    def _in_order_of(self, first: Dataset, second: Dataset) -> Any:
        """`second.X`, with a row for each of `first`'s: by their ids if both have some, else in order."""
        import pandas as pd

        from gpuami.files.ids import are_ids, is_id_name, may_be_ids, to_keys

        def rows(X: Any, at: Any, column: Any = slice(None)) -> Any:
            return getattr(X, "iloc", X)[at, column]

        files = f"{self.data} and {self.other}"
        if (n := first.X.shape[0]) != second.X.shape[0]:
            raise ValueError(f"{self.data} has {n:,} rows, but {self.other} has {second.X.shape[0]:,}")
        if first.ids is not None and second.ids is not None:
            ours, theirs = (
                pd.Index(to_keys(d.ids) if d.families is None else to_keys(d.families) + " " + to_keys(d.ids))
                for d in (first, second)
            )
            if ours.equals(theirs):
                return second.X
            if len(alone := ours.difference(theirs)):
                sides = f"{listed(list(alone), 3)} against {listed(list(theirs.difference(ours)), 3)}"
                raise ValueError(f"{files} have different ids: {sides}")
            if not ours.is_unique:
                raise ValueError(f"{files} repeat ids, so their rows must be in the same order")
            return rows(second.X, theirs.get_indexer(ours))
        places = {name: j for j, name in enumerate(second.names or [])}
        for i, name in enumerate([] if is_sparse(first.X) or is_sparse(second.X) else first.names or []):
            if name in places and (is_id_name(name) or first.categorical[i]):
                ours, theirs = rows(first.X, slice(None), i), rows(second.X, slice(None), places[name])
                is_id = may_be_ids(ours) and are_ids(to_keys(ours), name, is_first=False)
                if is_id and (to_keys(ours) != to_keys(theirs)).any():
                    raise ValueError(
                        f"{files} differ in their ids, {name!r}; give --id {name!r} to match the rows by "
                        f"them, or --ignore {name!r} to pair the rows in order"
                    )
        return second.X
