"""`gpuami predict`, and what `evaluate` shares with it."""

import shlex
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.api.predict import predict_proba, shap_values, stops
from gpuami.cli.command import argument, flag, option, output_file
from gpuami.cli.job import DataJob, Dataset, Facts
from gpuami.cli.options import columns_option, find_columns, format_of, format_option
from gpuami.cli.outputs import open_output, write_text
from gpuami.cli.tables import Listing, Predictions, csv_cells, write_lines, write_parquet
from gpuami.data.labels import find_class
from gpuami.data.phrases import counted, listed
from gpuami.devices.memory import parse_size, pieces
from gpuami.exports import explain
from gpuami.exports.wording import class_texts
from gpuami.tree.drift import HANDFUL, Drift, Tally
from gpuami.tree.file import load_model
from gpuami.tree.model import Model
from gpuami.tree.shap import expected_value

MOST_CELLS = 1 << 20  # of probabilities at a time; with many classes they outgrow the chunk that they are for
BYTES_PER_CELL = 256  # of a probability on its way to text
_FORMATS = "csv", "jsonl", "parquet"
_EXTENSIONS = {"ndjson": "jsonl", "json": "jsonl", "pq": "parquet"}


class PredictionJob(DataJob):
    """A job that applies a model to a data file, a chunk at a time."""

    positive: str | None = option("--positive", "The class to detect; of two, the later.", metavar="LABEL")
    threshold: float | None = option(
        "--threshold", "Predict that class where its probability is at least P.", "P", float
    )
    allow_drift: bool = flag("--allow-drift", "Go on even if a column is plainly broken.")
    allow_drift_in: tuple[str, ...] = columns_option("--allow-drift-in", "The same, for these columns alone.")

    def check(self) -> None:
        super().check()
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError("--threshold must be a probability, from 0 to 1")

    def positive_class(self, classes: NDArray[Any], needed_by: str | None = None) -> int | None:
        """The position of the class to detect. Among more than two there is none, unless it is named."""
        if self.positive is not None:
            return find_class(self.positive, classes, "--positive")
        if len(classes) != 2 and (needed_by := needed_by if self.threshold is None else "--threshold"):
            raise ValueError(
                f"{needed_by} is for one class among the {len(classes):,}; name it with --positive"
            )
        return 1 if len(classes) == 2 else None

    def decide(self, shares: NDArray[np.float64], positive: int | None) -> NDArray[np.intp]:
        """Each row's likeliest class, except that a threshold alone decides for or against `positive`."""
        if self.threshold is not None:
            shares = shares.copy()
            shares[:, positive] = np.where(shares[:, positive] >= self.threshold, np.inf, -np.inf)
        return shares.argmax(axis=1)

    def chunks(self, model: Model, labelled: bool = False, **options: Any) -> Iterator[Dataset]:
        self.progress("Reading", None)
        from gpuami.files.reading import read_for_model

        schema = model.schema
        names = list(map(schema.name, range(schema.n_columns))) if self.allow_drift_in else []
        allowed = find_columns("--allow-drift-in", self.allow_drift_in, names)
        self._allowed = set(map(schema.name, allowed))
        known = {} if self.allow_drift else schema.notation.allele_frequencies
        strands = {j: share for j, share in known.items() if j not in allowed}
        schema = replace(schema, notation=replace(schema.notation, allele_frequencies=strands))
        options |= {"target": model.target, "classes": model.classes if labelled else None}
        rows = empty = 0
        for chunk in read_for_model(self.data, schema, self.reading, used=model.columns, **options):
            self.note(chunk.summary)
            yield chunk
            rows, empty = rows + chunk.features.shape[0], empty + chunk.n_empty
            self.progress(f"Predicted {rows:,} rows", None)
        if empty:
            self.note(f"Predicted {counted(empty, 'row')} whose cells are all empty")

    def judge(self, drift: Drift) -> Facts:
        """Notes what is new in the rows, refuses a broken column unless it is allowed, and returns facts."""
        (n_stopped, stopped), faults = drift.stopped(), drift.faults()

        def column(name: str) -> str:
            return f"{name!r} ({', '.join(f'{n:,} {why}' for why, n in stopped[name].items() if n)})"

        if stopped:
            where = " in the average tree" * (drift.model.algorithm == "forest")
            self.note(
                f"{n_stopped:,} of {counted(drift.rows, 'row')} stopped before a leaf{where}, "
                f"at {listed(list(stopped), 10, column)}"
            )
        if odd := drift.odd_spellings():
            words = listed(list(odd), 3, lambda word: f"{word}, which is like {listed(odd[word], 2)}")
            can_merge = self.reading.similar != "merge" and 1 in map(len, odd.values())
            self.note(f"Took as unseen: {words}" + "; to match look-alikes, give --similar merge" * can_merge)
        if shifts := [f"{name!r} ({psi:.2f})" for name, psi in drift.large_shifts()]:
            self.note(f"Far from training, by the stability index: {listed(shifts, 5, str)}")
        self.note(drift.late_dates())
        if refused := [name for name in faults if not self.allow_drift and name not in self._allowed]:
            names = shlex.quote(",".join(name.replace(",", "\\,") for name in refused))
            advice = f"--allow-drift-in {names}" if len(refused) <= 3 else "--allow-drift"
            found = listed([faults[name] for name in refused], 3, str)
            raise ValueError(
                f"{self.data}: {found}. Prepare the data as for training, retrain, or give {advice}"
            )
        if faults:
            self.note(f"Drift: {listed(list(faults.values()), 3, str)}")
        return {"stopped_rows": n_stopped, "stopped": stopped, "drift": bool(faults)}


class PredictCommand(PredictionJob):
    """Apply MODEL to DATA, and write a table with a column `prediction`, a row for each row.

    Columns are found by name. The column of --id is copied to the output.
    """

    model: str = argument("model")
    format: str = format_option(_FORMATS)
    proba: bool = flag("--proba", "Add each class's probability, as proba_LABEL.")
    explain: bool = flag("--explain", "Add the tests that each row passed, as reason.")
    contributions: bool = flag("--contributions", "Add SHAP values, as shap_LABEL_COLUMN and expected_LABEL.")
    rejects: str | None = output_file("--rejects", "Write unreadable rows here, and predict the rest.")
    drift_report: str | None = output_file("--drift-report", "Write how the columns differ from training.")

    def check(self) -> None:
        super().check()
        if self.positive is not None and self.threshold is None:
            raise ValueError("--positive names the class for --threshold, so give that too")
        named = self.format or format_of(self.output, [*_FORMATS, *_EXTENSIONS])
        self.format = _EXTENSIONS.get(named, named)
        if "-" in (self.rejects, self.drift_report):
            raise ValueError("--rejects and --drift-report need a file's name")
        format_of(self.rejects, ["csv"], "--rejects")
        self._report_format = format_of(self.drift_report, ["csv", "json"], "--drift-report")
        # Predictions are written as they come, and would run through a bar on the same terminal.
        self.hides_progress = self.output in (None, "-") and sys.stdout.isatty()

    def work(self) -> Facts:
        model, self._n_rejected = load_model(self.model), 0
        if self.explain and model.algorithm == "forest":
            raise ValueError(f"--explain needs a single tree, but {self.model} is a forest")
        self._positive = self.positive_class(model.classes)
        self._needs_shares = self.proba or self.threshold is not None or model.algorithm == "forest"
        with closing(self._checked(model)) as parts:
            if self.format == "parquet":
                write_parquet(parts, model, self.output)
            else:
                write_lines(parts, model, self.output, self.format == "jsonl")
        if self._n_rejected:
            self.note(f"Rejected {counted(self._n_rejected, 'row')}: see {self.rejects}")
        return self._facts | ({"rejected_rows": self._n_rejected} if self.rejects else {})

    def _checked(self, model: Model) -> Generator[Predictions]:
        """The last part waits for the verdict, so a small file that is refused prints nothing."""
        tally, waiting = Tally(), list[Predictions]()
        with open_output(self.rejects) if self.rejects else nullcontext() as rejects:
            for part in self._parts(model, tally, rejects):
                yield from waiting
                waiting = [part]
        drift = Drift(model, tally)
        if self.drift_report:  # before the verdict, since it tells why a file is refused
            report = Listing(list(drift.report), list(drift.report.values()))
            write_text(report.render(self._report_format), self.drift_report)
        self._facts = {"rows": tally.rows, **self.judge(drift)}
        if self._n_rejected > max(tally.rows, HANDFUL - tally.rows) and not self.allow_drift:
            raise ValueError(
                f"{self.data}: {self._n_rejected:,} of {self._n_rejected + tally.rows:,} rows cannot be "
                f"read; {self.rejects} says why. Correct them, or give --allow-drift"
            )
        yield from waiting

    def _parts(self, model: Model, tally: Tally, rejects: IO[str] | None) -> Iterator[Predictions]:
        limit = self.hardware.memory_limit
        cells = MOST_CELLS if limit is None else min(parse_size(limit) // BYTES_PER_CELL, MOST_CELLS)
        n_values = len(model.columns) + 2 if self.contributions else self._needs_shares
        step = max(cells // (n_values * len(model.classes)), 1) if n_values else None
        for number, chunk in enumerate(self.chunks(model, rejects=rejects is not None)):
            if rejects:
                rows = [chunk.reject_names] * (not number) + [*chunk.rejects.values()]
                rejects.write("".join(",".join(csv_cells(row)) + "\n" for row in rows))
                self._n_rejected += len(chunk.rejects)
            is_read = np.ones(chunk.features.shape[0] + len(chunk.rejects), bool)
            is_read[list(chunk.rejects)] = False
            named, done = {"FID": chunk.families, str(chunk.id_name): chunk.ids}, 0
            for part in pieces(len(is_read), step or len(is_read)) or [slice(0)]:
                ids = {name: column[part] for name, column in named.items() if column is not None}
                X = chunk.features[done : (done := done + int(is_read[part].sum()))]
                outcome = np.full(len(is_read[part]), -1)
                outcome[is_read[part]], classes, details = self._predict(model, X, tally)
                yield Predictions(ids, outcome, classes, details)

    def _predict(self, model: Model, X: Any, tally: Tally) -> tuple[Any, Any, list[tuple[str, Any]]]:
        """The `outcome`, `classes` and `details` of `Predictions`."""
        n_rows, labels, reasons = X.shape[0], class_texts(model), []
        outcome = classes = np.arange(n_rows)
        shares, values = np.zeros((0, len(labels))), np.zeros((0, len(model.columns), len(labels)))
        if n_rows and model.algorithm == "forest":
            shares = predict_proba(model, X, self.hardware, drift=tally)
            classes = self.decide(shares, self._positive)
        elif n_rows:
            ends, is_missing = stops(model, X, self.hardware, drift=tally).T
            occurs = np.bincount(keys := 2 * ends.astype(np.intp) + is_missing) > 0
            nodes, is_missing = np.divmod(np.flatnonzero(occurs), 2)
            outcome, classes = (occurs.cumsum() - 1).take(keys), model.node_classes[nodes]
            if self._needs_shares:
                shares = model.weigh(model.probabilities_at(nodes))
                classes = self.decide(shares, self._positive)
            reasons = list(map(" AND ".join, explain(model, nodes, is_missing))) if self.explain else []
        details: list[Any] = [(f"proba_{text}", shares[:, i]) for i, text in enumerate(labels) if self.proba]
        details += [("reason", np.array(reasons, object))] * self.explain
        if not self.contributions:
            return outcome, classes, details
        values = shap_values(model, X, self.hardware, drift=False) if n_rows else values
        details = [(name, cells[outcome]) for name, cells in details]
        names = list(map(model.schema.name, model.columns.tolist()))
        for i, (label, expected) in enumerate(zip(labels, expected_value(model), strict=True)):
            details.append((f"expected_{label}", np.full(n_rows, expected)))
            details += [(f"shap_{label}_{name}", values[:, j, i]) for j, name in enumerate(names)]
        return np.arange(n_rows), classes[outcome], details
