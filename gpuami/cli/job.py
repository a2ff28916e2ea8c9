"""Jobs: the commands that `batch` can run too."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.cli.command import Command, argument, option
from gpuami.cli.options import HARDWARE, READING, columns_option, output_option
from gpuami.cli.outputs import check_outputs, write_text
from gpuami.cli.terminal import note, progress
from gpuami.cluster import connect
from gpuami.data.labels import find_class
from gpuami.data.phrases import counted, listed
from gpuami.devices import Hardware
from gpuami.files.formats import side_files
from gpuami.files.options import ReadOptions
from gpuami.tree.drift import Tally
from gpuami.tree.model import Model

if TYPE_CHECKING:
    from gpuami.files.dataset import Dataset


class Result(NamedTuple):
    """A job's main figures as JSON values, and the text that it leaves for standard output."""

    facts: dict[str, Any]
    text: str = ""


class Job(Command):
    """Work that reads files and writes files.

    Attributes:
        note: While it runs, takes a note for the user.
        progress: While it runs, takes the stage, and the share that is done or None if that is unknown.
    """

    output: str | None = output_option()
    plot: str | None = None
    model: str | None = None
    scheduler: str | None = None
    hides_progress = False

    @property
    def inputs(self) -> list[str]:
        return [] if self.model is None else [self.model]

    @property
    def outputs(self) -> list[str]:
        return [path for path in (self.output, self.plot) if path is not None]

    def main(self) -> None:
        check_outputs(["-"], self.inputs)  # as in `>> data.csv`
        with progress("Starting", self.hides_progress) as update:
            result = self.run(note, update)
        if result.text:
            write_text(result.text)

    def run(self, note: Callable[[str], None], progress: Callable[[str, float | None], None]) -> Result:
        self.note, self.progress = note, progress
        check_outputs(self.outputs, self.inputs)
        with nullcontext() if self.scheduler is None else connect(self.scheduler), _relaying_devices(self):
            return self.work()

    def work(self) -> Result:
        raise NotImplementedError

    def deliver(self, facts: dict[str, Any], text: str) -> Result:
        if self.output in (None, "-"):
            return Result(facts, text)
        write_text(text, self.output)
        return Result(facts)


@contextmanager
def _relaying_devices(job: Job) -> Iterator[None]:
    """Passes on what the devices log: warnings as notes, and the rest as progress."""

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                job.note(record.getMessage())
            else:
                job.progress(record.getMessage(), None)

    logger, relay = logging.getLogger("gpuami.devices"), Relay(logging.INFO)
    level, propagates = logger.level, logger.propagate
    logger.propagate = False  # bed-reader gives the root logger a handler, which would repeat each note
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(relay)
    try:
        yield
    finally:
        logger.removeHandler(relay)
        logger.setLevel(level)
        logger.propagate = propagates


class DataJob(Job):
    """A job on a data file. The readers are imported late, as they bring pandas."""

    data: str = argument("data")
    reading: ReadOptions = READING
    hardware: Hardware = HARDWARE

    @property
    def inputs(self) -> list[str]:
        labels = [self.reading.labels] if self.reading.labels else []
        return [*self.files_of(self.data), *labels, *super().inputs]

    def files_of(self, data: str) -> list[str]:
        is_plink = Path(data).suffix.lower() == ".bed" or self.reading.input_format == "bed"
        beside = [Path(data).with_suffix(suffix) for suffix in (".bim", ".fam") if is_plink]
        return [data, *map(str, [*beside, *side_files(Path(data)).values()])]

    def read(self, source: str | None = None, labelled: bool = True) -> "Dataset":
        self.progress("Reading", None)
        from gpuami.files.reading import read_training

        if self.scheduler is None or not labelled:
            data = read_training(source or self.data, self.reading, labelled=labelled)
        else:
            from gpuami.cluster.files import read_spread

            data = read_spread(self.data, self.reading)
        self.note(data.summary)
        if labelled and data.classes and len(data.classes.texts) == 1:
            self.note("All rows have the same label, so there is nothing to learn; is --target right?")
        return data


class WeightedJob(DataJob):
    """A job that can weigh the rows of its file."""

    weight: str | None = option(
        "--weight", "A column that says how much each row matters. It adds no evidence.", metavar="COL"
    )
    frequency: str | None = option(
        "--frequency", "A column that says how many identical rows each row stands for.", metavar="COL"
    )

    def check(self) -> None:
        super().check()
        self.reading = replace(self.reading, weight=self.weight, frequency=self.frequency, file_weights=True)


class PredictionJob(DataJob):
    """A job that applies a model to a data file, a chunk at a time."""

    positive: str | None = option("--positive", "The class to detect; of two, the later.", metavar="LABEL")
    threshold: float | None = option(
        "--threshold", "Predict that class where its probability is at least P.", type=float, metavar="P"
    )
    allow_drift: bool = option("--allow-drift", "Go on even if a column is plainly broken.", is_flag=True)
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

    def chunks(self, model: Model, labelled: bool = False, rejects: bool = False) -> Iterator["Dataset"]:
        self.progress("Reading", None)
        from gpuami.files.reading import read_for_model
        from gpuami.files.roles import look_up

        schema, allowed = model.schema, set[int]()
        for name in self.allow_drift_in:
            names = list(map(schema.name, range(schema.n_columns)))
            if not (found := look_up(name, names)):
                raise ValueError(f"--allow-drift-in {name!r} is none of the model's columns: {listed(names)}")
            allowed.update(found)
        self._allowed = set(map(schema.name, allowed))
        known = {} if self.allow_drift else schema.notation.allele_frequencies
        strands = {j: share for j, share in known.items() if j not in allowed}
        schema = replace(schema, notation=replace(schema.notation, allele_frequencies=strands))
        classes, rows, empty = model.classes if labelled else None, 0, 0
        settings: Any = {
            "target": model.target,
            "classes": classes,
            "used": model.columns,
            "rejects": rejects,
        }
        for chunk in read_for_model(self.data, schema, self.reading, **settings):
            self.note(chunk.summary)
            yield chunk
            rows, empty = rows + chunk.features.shape[0], empty + chunk.n_empty
            self.progress(f"Predicted {rows:,} rows", None)
        if empty:
            self.note(f"Predicted {counted(empty, 'row')} whose cells are all empty")

    def report_drift(self, model: Model, tally: Tally) -> dict[str, Any]:
        """Notes what is new in the rows, refuses a broken column unless it is allowed, and returns facts."""
        (n_stopped, stopped), faults = tally.stopped(model), tally.faults(model)

        def column(name: str) -> str:
            return f"{name!r} ({', '.join(f'{n:,} {why}' for why, n in stopped[name].items() if n)})"

        if stopped:
            where = " in the average tree" * (model.algorithm == "forest")
            self.note(
                f"{n_stopped:,} of {counted(tally.rows, 'row')} stopped before a leaf{where}, "
                f"at {listed(list(stopped), 10, column)}"
            )
        if odd := tally.odd_spellings(model):
            words = listed(list(odd), 3, lambda word: f"{word}, which is like {listed(odd[word], 2)}")
            can_merge = self.reading.similar != "merge" and 1 in map(len, odd.values())
            self.note(f"Took as unseen: {words}" + "; to match look-alikes, give --similar merge" * can_merge)
        report, is_large = tally.report(model)
        if large := sorted(np.flatnonzero(is_large).tolist(), key=lambda at: -report.psi[at]):
            shifts = listed(large, 5, lambda at: f"{report.feature[at]!r} ({report.psi[at]:.2f})")
            self.note(f"Far from training, by the stability index: {shifts}")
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
