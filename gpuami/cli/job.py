"""Jobs: the commands that read files and write files."""

import logging
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuami.cli.command import Command, argument, option, output_file
from gpuami.cli.options import HARDWARE, READING
from gpuami.cli.outputs import check_outputs, note, progress, write_text
from gpuami.cluster import connect
from gpuami.devices import Hardware
from gpuami.files.formats import side_files
from gpuami.files.options import ReadOptions

if TYPE_CHECKING:
    from gpuami.files.dataset import Dataset
else:  # the readers bring pandas, which `--help` and `show` do without
    Dataset = Any

Facts = dict[str, Any]  # a job's main figures, as JSON values


class Job(Command):
    """Work that a user at a shell, or a batch, can run.

    Attributes:
        note: While it runs, takes a note for the user.
        progress: While it runs, takes the stage, and the share that is done or None if that is unknown.
        printed: What it leaves for standard output.
    """

    output: str | None = output_file("-o --output", "Write to this file, not to standard output.")
    scheduler: str | None = None
    hides_progress, printed = False, ""

    def main(self) -> None:
        check_outputs(["-"], self.inputs)  # as in `>> data.csv`
        try:
            with progress("Starting", self.hides_progress) as update:
                self.run(note, update)
        finally:
            if self.printed:
                write_text(self.printed)

    def run(self, note: Callable[[str], None], progress: Callable[[str, float | None], None]) -> Facts:
        self.note, self.progress = note, progress
        check_outputs(self.outputs, self.inputs)
        logger = logging.getLogger("gpuami.devices")
        with connect(self.scheduler), ExitStack() as afterwards:
            afterwards.callback(logger.setLevel, logger.level)
            afterwards.callback(logger.removeFilter, self._relay)
            logger.setLevel(logging.INFO)
            logger.addFilter(self._relay)
            return self.work()

    def _relay(self, record: logging.LogRecord) -> bool:
        """Takes what the devices log, ahead of any handler: warnings as notes, and the rest as progress."""
        if record.levelno >= logging.WARNING:
            self.note(record.getMessage())
        else:
            self.progress(record.getMessage(), None)
        return False

    def work(self) -> Facts:
        raise NotImplementedError

    def deliver(self, text: str) -> None:
        if self.output in (None, "-"):
            self.printed = text
        else:
            write_text(text, self.output)


class DataJob(Job):
    """A job on a data file. The readers are imported late, as they bring pandas."""

    data: str = argument("data")
    reading: ReadOptions = READING
    hardware: Hardware = HARDWARE

    def check(self) -> None:
        for path in list(map(Path, self.inputs)):  # some tables lie in several files
            is_plink = path.suffix.lower() == ".bed" or (self.reading.input_format == "bed" and path.name)
            self.inputs += [str(path.with_suffix(suffix)) for suffix in (".bim", ".fam") if is_plink]
            self.inputs += map(str, side_files(path).values())

    def read(self, source: str | None = None, labelled: bool = True) -> Dataset:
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
        "--weight", "A column that says how much each row matters. It adds no evidence.", "COL"
    )
    frequency: str | None = option(
        "--frequency", "A column that says how many identical rows each row stands for.", "COL"
    )

    def check(self) -> None:
        super().check()
        self.reading = replace(self.reading, weight=self.weight, frequency=self.frequency, file_weights=True)


def is_table(path: Path) -> bool:
    """Whether it is a file, or a folder that bears the marks of one table in several Parquet files."""
    if not path.is_dir():
        return path.is_file()
    marks = ["_SUCCESS", "part[-.]*.parquet", "*=*/"]
    return path.suffix.lower() in (".parquet", ".pq") or any(any(path.glob(mark)) for mark in marks)


def stem(path: str) -> str:
    """The name without its folder and extension: `a` for `data/a.csv.gz`."""
    return Path(re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", path)).stem
