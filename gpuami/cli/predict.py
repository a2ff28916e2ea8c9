"""`gpuami predict`."""

import sys
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.api.predict import predict_proba, shap_values, stops
from gpuami.cli.command import FILE, argument, option
from gpuami.cli.job import PredictionJob, Result
from gpuami.cli.options import format_of, format_option
from gpuami.cli.outputs import open_output, write_text
from gpuami.cli.tables import Table
from gpuami.cli.writers import WRITERS, Batch, reject_lines
from gpuami.data.phrases import counted
from gpuami.devices.memory import parse_size, pieces
from gpuami.exports import explain
from gpuami.exports.wording import class_texts
from gpuami.tree.drift import HANDFUL, Tally
from gpuami.tree.file import load_model
from gpuami.tree.model import Model
from gpuami.tree.shap import expected_value

MOST_CELLS = 1 << 20  # of probabilities at a time; with many classes they outgrow the chunk that they are for
BYTES_PER_CELL = 256  # of a probability on its way to text
_EXTENSIONS = {"ndjson": "jsonl", "json": "jsonl", "pq": "parquet"}


class Predict(PredictionJob):
    """Apply MODEL to DATA, and write a table with a column `prediction`, a row for each row.

    Columns are found by name. The column of --id is copied to the output.
    """

    model: str = argument("model")
    format: str = format_option(WRITERS)
    proba: bool = option("--proba", "Add each class's probability, as proba_LABEL.", is_flag=True)
    explain: bool = option("--explain", "Add the tests that each row passed, as reason.", is_flag=True)
    contributions: bool = option(
        "--contributions", "Add SHAP values, as shap_LABEL_COLUMN, and expected_LABEL.", is_flag=True
    )
    rejects: str | None = option(
        "--rejects", "Write rows that cannot be read here, and predict the rest.", type=FILE, metavar="FILE"
    )
    drift_report: str | None = option(
        "--drift-report", "Write how each tested column differs from training.", type=FILE, metavar="FILE"
    )

    @property
    def outputs(self) -> list[str]:
        return [*super().outputs, *filter(None, [self.rejects, self.drift_report])]

    def check(self) -> None:
        super().check()
        if self.positive is not None and self.threshold is None:
            raise ValueError("--positive names the class for --threshold, so give that too")
        named = self.format or format_of(self.output, [*WRITERS, *_EXTENSIONS])
        self.format = _EXTENSIONS.get(named, named)
        if "-" in (self.rejects, self.drift_report):
            raise ValueError("--rejects and --drift-report need a file's name")
        format_of(self.rejects, ["csv"], "--rejects")
        self._report_format = format_of(self.drift_report, ["csv", "json"], "--drift-report")
        # Predictions are written as they come, and would run through a bar on the same terminal.
        self.hides_progress = self.output in (None, "-") and sys.stdout.isatty()

    def work(self) -> Result:
        model, tally, facts = load_model(self.model), Tally(), dict[str, Any]()
        if self.explain and model.algorithm == "forest":
            raise ValueError(f"--explain needs a single tree, but {self.model} is a forest")
        self._positive = self.positive_class(model.classes)

        def checked() -> Generator[Batch]:
            """The last batch waits for the verdict, so a small file that is refused prints nothing."""
            waiting: list[Batch] = []
            with open_output(self.rejects) if self.rejects else nullcontext() as rejects:
                for batch in self._batches(model, tally, rejects):
                    yield from waiting
                    waiting = [batch]
            if self.drift_report:  # before the verdict, since it tells why a file is refused
                names, *figures = report = tally.report(model)[0]
                columns = [names, *(np.where(np.isnan(own), np.array(None), own).tolist() for own in figures)]
                write_text(
                    Table(report._fields, columns=columns).render(self._report_format), self.drift_report
                )
            facts.update(self.report_drift(model, tally))
            if self._n_rejected > max(tally.rows, HANDFUL - tally.rows) and not self.allow_drift:
                raise ValueError(
                    f"{self.data}: {self._n_rejected:,} of {self._n_rejected + tally.rows:,} rows cannot be "
                    f"read; {self.rejects} says why. Correct them, or give --allow-drift"
                )
            yield from waiting

        self._n_rejected = 0
        with closing(checked()) as batches:
            WRITERS[self.format](batches, model, self.output)
        if self.rejects:
            facts["rejected_rows"] = self._n_rejected
        if self._n_rejected:
            self.note(f"Rejected {counted(self._n_rejected, 'row')}: see {self.rejects}")
        return Result({"rows": tally.rows, **facts})

    def _needs_shares(self, model: Model) -> bool:
        return self.proba or self.threshold is not None or model.algorithm == "forest"

    def _batches(self, model: Model, tally: Tally, rejects: IO[str] | None) -> Iterator[Batch]:
        limit = self.hardware.memory_limit
        cells = MOST_CELLS if limit is None else min(parse_size(limit) // BYTES_PER_CELL, MOST_CELLS)
        n_values = len(model.columns) + 2 if self.contributions else self._needs_shares(model)
        step = max(cells // (n_values * len(model.classes)), 1) if n_values else None
        for number, chunk in enumerate(self.chunks(model, rejects=rejects is not None)):
            if rejects:
                rejects.write(reject_lines([chunk.reject_names] * (not number) + [*chunk.rejects.values()]))
                self._n_rejected += len(chunk.rejects)
            is_read = np.ones(chunk.features.shape[0] + len(chunk.rejects), bool)
            is_read[list(chunk.rejects)] = False
            named, done = {"FID": chunk.families, str(chunk.id_name): chunk.ids}, 0
            for part in pieces(len(is_read), step or len(is_read)) or [slice(0)]:
                ids = {name: column[part] for name, column in named.items() if column is not None}
                X = chunk.features[done : (done := done + int(is_read[part].sum()))]
                batch = self._predict(model, X, ids, tally)
                batch = self._with_contributions(batch, model, X) if self.contributions else batch
                outcome = np.full(len(is_read[part]), -1)
                outcome[is_read[part]] = batch.outcome
                yield batch._replace(outcome=outcome)

    def _with_contributions(self, batch: Batch, model: Model, X: Any) -> Batch:
        """Adds each class's expected value, then a column for each column that the model tests."""
        values, expected = np.zeros((0, len(model.columns), len(model.classes))), expected_value(model)
        if X.shape[0]:
            values = shap_values(model, X, self.hardware, drift=False)
        names, columns = [model.schema.name(column) for column in model.columns.tolist()], []
        for i, label in enumerate(class_texts(model)):
            columns.append((f"expected_{label}", np.full(len(values), expected[i])))
            columns += [(f"shap_{label}_{name}", values[:, j, i]) for j, name in enumerate(names)]
        return batch.by_rows()._replace(contributions=tuple(columns))

    def _predict(self, model: Model, X: Any, ids: dict[str, NDArray[Any]], tally: Tally) -> Batch:
        if not X.shape[0]:
            none, chances = np.zeros(0, np.intp), np.zeros((0, len(model.classes)))
            return Batch(ids, none, none, chances if self.proba else None, [] if self.explain else None)
        if model.algorithm == "forest":
            shares = predict_proba(model, X, self.hardware, drift=tally)
            if self.proba:
                return Batch(ids, np.arange(len(shares)), self.decide(shares, self._positive), shares)
            return Batch(ids, self.decide(shares, self._positive), np.arange(len(model.classes)))
        ends, missing = stops(model, X, self.hardware, drift=tally)
        keys = 2 * ends.astype(np.intp) + missing
        occurs = np.bincount(keys) > 0
        nodes, missing = np.divmod(np.flatnonzero(occurs), 2)
        classes, shown = model.node_classes[nodes], None
        if self._needs_shares(model):
            shown = model.weigh(model.probabilities_at(nodes))
            classes = self.decide(shown, self._positive)
        return Batch(
            ids,
            (occurs.cumsum() - 1).take(keys),
            classes,
            shown if self.proba else None,
            list(map(" AND ".join, explain(model, nodes, missing))) if self.explain else None,
        )
