"""Jobs: the commands that `batch` can run too."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.cli.command import Command, argument, option
from gpuami.cli.options import HARDWARE, READING, output_option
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
    allow_drift: bool = option(
        "--allow-drift", "Accept far more missing or unseen values than training had.", is_flag=True
    )

    def check(self) -> None:
        super().check()
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError("--threshold must be a probability, from 0 to 1")
        self.reading = replace(self.reading, allow_flips=self.allow_drift)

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

        classes, rows, empty = model.classes if labelled else None, 0, 0
        settings: Any = {
            "target": model.target,
            "classes": classes,
            "used": model.columns,
            "rejects": rejects,
        }
        for chunk in read_for_model(self.data, model.schema, self.reading, **settings):
            self.note(chunk.summary)
            yield chunk
            rows, empty = rows + chunk.features.shape[0], empty + chunk.n_empty
            self.progress(f"Predicted {rows:,} rows", None)
        if empty:
            self.note(f"Predicted {counted(empty, 'row')} whose cells are all empty")

    def report_drift(self, model: Model, tally: Tally) -> dict[str, Any]:
        """Notes the rows that stopped, refuses drift unless it is allowed, and returns facts on both."""
        stopped, n_stopped, drift = tally.stopped(model), tally.n_stopped(model), tally.drift(model)

        def column(name: str) -> str:
            return f"{name!r} ({', '.join(f'{n:,} {why}' for why, n in stopped[name].items() if n)})"

        if stopped:
            where = " in the average tree" * (model.algorithm == "forest")
            self.note(
                f"{n_stopped:,} of {counted(tally.rows, 'row')} stopped before a leaf{where}, "
                f"at {listed(list(stopped), 10, column)}"
            )
        if drift and not self.allow_drift:
            advice = "Prepare the data as for training, retrain, or give --allow-drift"
            raise ValueError(f"{self.data}: {drift}. {advice}")
        if drift:
            self.note(f"Drift: {drift}")
        return {"stopped_rows": n_stopped, "stopped": stopped, "drift": drift is not None}
