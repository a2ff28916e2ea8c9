"""What the commands `compare` and `bench` share."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from gpuami.cli.command import Command, option
from gpuami.cli.measuring.problem import Problem
from gpuami.cli.options import HARDWARE, READING
from gpuami.cli.outputs import check_outputs, write_text
from gpuami.cli.terminal import note
from gpuami.devices import Hardware
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_training


class Experiment(Command):
    plot: str | None
    output: str | None = option(
        "-o --output",
        "Also write the figures and a picture here.",
        type=click.Path(file_okay=False, readable=False),
        metavar="FOLDER",
    )
    reading: ReadOptions = READING
    hardware: Hardware = HARDWARE

    def plan_outputs(self, names: Sequence[str], picture: str, inputs: Iterable[str | None]) -> None:
        """Sets `paths` for those of the named files that are wanted, and checks them before any work."""
        self.paths = {}
        if self.output is not None:
            Path(self.output).mkdir(parents=True, exist_ok=True)
            self.paths = {name: str(Path(self.output, name)) for name in (*names, picture)}
        if self.plot is not None:
            self.paths[picture] = self.plot
        check_outputs(["-", *self.paths.values()], [*inputs, self.reading.labels])

    def read(self, file: str) -> Problem:
        data = read_training(file, self.reading)
        note(data.summary)
        return Problem.of(data)

    def finish(self, text: str) -> None:
        """Call it once the files are written, so that a reader that closes the pipe does not lose them."""
        write_text(text)
        if self.paths:
            note(f"Wrote {', '.join(self.paths.values())}")
