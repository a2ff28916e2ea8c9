"""`gpuami bench`."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from gpuami import __version__
from gpuami.cli.command import argument, bundle, option
from gpuami.cli.info import probe
from gpuami.cli.measuring.experiment import Experiment
from gpuami.cli.measuring.problem import Problem
from gpuami.cli.measuring.timing import AXES, TASKS, Race, Timing, sweeps
from gpuami.cli.measuring.workloads import SHAPES, generate
from gpuami.cli.options import AS_JSON, choice_option, count_option, plot_option
from gpuami.cli.outputs import write_text
from gpuami.cli.tables import Table
from gpuami.cli.terminal import note, progress
from gpuami.devices.cpu import store
from gpuami.exports.charts import save_figure
from gpuami.files.options import ReadOptions

QUICK_SHAPE = (32_000, 128)
FINE_CLASSES = 1 << 14
RECORD, PICTURE = "bench.json", "bench.png"


@dataclass(frozen=True)
class Workload:
    """What to generate. None is the default, so that options which would be ignored can be refused."""

    kind: str | None = None
    large: bool = False
    rows: int | None = None
    columns: int | None = None
    classes: int | None = None

    def make(self) -> tuple[Problem, Callable[[int], Any]]:
        """The table, and a function that gives it labels of any number of classes."""
        kind = self.kind or "dense"
        rows, columns = SHAPES[kind][self.large] if self.kind or self.large else QUICK_SHAPE
        shape = (self.rows or rows, self.columns or columns)
        # Classes are quantiles of one signal, so fine ones can be merged into any smaller number.
        X, ranks = generate(kind, shape, n_classes=min(shape[0], max(FINE_CLASSES, self.classes or 2)))

        def relabel(classes: int) -> Any:
            return (ranks.astype(np.int64) * classes // (int(ranks.max()) + 1)).astype(np.int32)

        return Problem(X, relabel(self.classes or 2), np.zeros(shape[1], bool)), relabel


class Bench(Experiment):
    """Time scoring, a fit and interactions on each device that works here, on DATA or on a generated table.

    With --device, only that device and cpu are timed. It fails if the devices' results differ in any bit.
    """

    data: str | None = argument("data", required=False)
    workload: Workload = bundle(
        Workload,
        choice_option("--kind", "Generate this workload at its size for CPUs.", SHAPES),
        option("--large", "Generate at the size for a data-centre GPU, and leave out numpy.", is_flag=True),
        count_option("--rows", f"Rows to generate. [default: {QUICK_SHAPE[0]}]", least=4),
        count_option("--columns", f"Columns to generate. [default: {QUICK_SHAPE[1]}]"),
        count_option("--classes", "Classes to generate. [default: 2]", least=2),
    )
    depth: int = count_option("--depth", "The depth of the unpruned tree.", default=8)
    points: int = option("--points", "Sizes on each curve.", type=click.IntRange(1, 16), default=4)
    repeats: int = count_option("--repeats", "The most warm calls.", default=3)
    cold: bool = option("--cold", "Compile afresh, not loading what earlier runs left.", is_flag=True)
    as_json: bool = AS_JSON
    plot = plot_option("Draw time against rows, columns and classes to this file.")

    def check(self) -> None:
        if self.data is not None and self.workload != Workload():
            raise ValueError("--kind, --large, --rows, --columns and --classes do not go with DATA")
        if self.data is None and self.reading != ReadOptions():
            raise ValueError("options for reading a file need DATA")

    def main(self) -> None:
        self.plan_outputs([RECORD], PICTURE, [self.data])
        if self.cold:
            temporary = TemporaryDirectory(prefix="gpuami-", ignore_cleanup_errors=True)
            folder = click.get_current_context().with_resource(temporary)
            store.STORES, os.environ["CUPY_CACHE_DIR"] = [Path(folder)], folder
        working, absent = self._survey()
        problem, relabel = self.workload.make() if self.data is None else (self.read(self.data), None)
        race = Race([replace(self.hardware, device=name) for name in working], self.depth, self.repeats)
        problems = [(None, lambda: problem), *sweeps(problem, self.points, relabel)]
        timings: list[Timing] = []
        with progress("Compiling, and timing the main table") as show:
            for done, (axis, make) in enumerate(problems):
                if axis:
                    show(f"Varying the {axis}", done / len(problems))
                timings += race.measure(make(), axis)

        odd = next((timing for timing in timings if not timing.agrees), None)
        record = {
            "gpuami": __version__,
            "data": self.data or f"generated: {self.workload.kind or 'dense'}",
            "devices": working,
            "unavailable": absent,
            **{name: getattr(self, name) for name in ("cold", "depth", "repeats")},
            "agree": None if not odd and len(working) == 1 else not odd,
            "timings": list(map(asdict, timings)),
        }
        self._write(json.dumps(record, indent=1), timings)
        if odd:  # only now, since the files are the evidence
            first = f"the first call on {timings[0].device}"
            raise ValueError(f"results differ: {odd.task} on {odd.device} against {first}, at {_shape(odd)}")
        note(
            "All devices gave the same scores, trees and pairs."
            if record["agree"]
            else "Only one device was timed."
        )

    def _survey(self) -> tuple[dict[str, str], dict[str, str]]:
        """What each device that works runs on, and why each other does not. `cpu` comes first."""
        asked, working, absent = self.hardware.device, dict[str, str](), dict[str, str]()
        others = [asked] if asked != "auto" else ["cuda"] if self.workload.large else ["cuda", "numpy"]
        for name in dict.fromkeys(["cpu", *others]):
            found = probe(replace(self.hardware, device=name))
            (working if found["usable"] else absent)[name] = found["detail"]
        if asked in absent or not working:
            raise ValueError(absent.get(asked) or absent["cpu"])
        for name, detail in (working | absent).items():
            note(f"{name}: {'not timed, since ' * (name in absent)}{detail}")
        return working, absent

    def _write(self, record: str, timings: Sequence[Timing]) -> None:
        if RECORD in self.paths:
            write_text(record, self.paths[RECORD])
        if PICTURE in self.paths:
            from gpuami.cli.measuring.figures import time_curves

            save_figure(time_curves(timings), self.paths[PICTURE])
        self.finish(record if self.as_json else "\n\n".join(table.render() for table in _tables(timings)))


def _shape(timing: Timing) -> str:
    return ", ".join(f"{getattr(timing, axis):,} {axis}" for axis in AXES)


def _tables(timings: Sequence[Timing]) -> Iterator[Table]:
    """The main table's costs, then the warm time of every table."""
    main = [timing for timing in timings if timing.axis is None]
    devices = list(dict.fromkeys(timing.device for timing in main))
    base = {timing.task: timing.total for timing in main if timing.device == devices[0]}
    header = ["Task", "Device", "Compile", "Transfer", "Compute", "Warm call", f"Speed ({devices[0]} = 1)"]
    rows = []
    for t in main:
        costs = (seconds and 1000.0 * seconds for seconds in (t.compile, t.transfer, t.compute, t.total))
        rows.append([t.task, t.device, *costs, f"{base[t.task] / t.total:,.2f}", t.nodes])
    yield Table([*header, "Nodes"], rows, f"Times in ms on {_shape(main[0])}", labels=2, decimals=1)
    rows = []
    for axis in AXES:
        if swept := [timing for timing in timings if timing.axis == axis]:
            for size, group in groupby(sorted(swept + main, key=attrgetter(axis)), attrgetter(axis)):
                rows.append([axis, size, *(1000 * timing.total for timing in group)])
    if rows:
        header = ["Varying", "Size", *(f"{task} {device}" for task in TASKS for device in devices)]
        yield Table(header, rows, "Warm calls in ms, as one size varies", decimals=1)
