"""`gpuami bench`."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from gpuami.cli.options import bundle, hardware_options, option, plot_option, read_options
from gpuami.cli.terminal import note, progress
from gpuami.devices import Hardware
from gpuami.experiments import report
from gpuami.experiments.folder import plan_outputs
from gpuami.experiments.problem import Problem
from gpuami.experiments.sheet import as_text
from gpuami.experiments.timing import Bench, Timing, sweeps
from gpuami.experiments.workloads import SHAPES, generate
from gpuami.exports.charts import save_figure
from gpuami.files.reading import ReadOptions, read_training
from gpuami.jobs.outputs import write_text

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


def _devices(hardware: Hardware, large: bool) -> dict[str, Hardware]:
    """`cpu` comes first, as the one that the others are held against."""
    everything = ["cuda"] if large else ["cuda", "numpy"]
    names = ["cpu", *(everything if hardware.device == "auto" else [hardware.device])]
    return {name: replace(hardware, device=name) for name in names}


def _forget_compiled_code(ctx: click.Context) -> None:
    """Numba reads its variable when it is imported, which has not happened yet."""
    folder = ctx.with_resource(TemporaryDirectory(prefix="gpuami-", ignore_cleanup_errors=True))
    os.environ.update(NUMBA_CACHE_DIR=folder, CUPY_CACHE_DIR=folder)


@click.command("bench")
@click.argument("data", required=False, type=click.Path(readable=False, allow_dash=True))
@bundle(
    "workload",
    Workload,
    option("--kind", "Generate this workload at its size for CPUs.", type=click.Choice(list(SHAPES))),
    option("--large", "Generate at the size for a data-centre GPU, and leave out numpy.", is_flag=True),
    option("--rows", f"Rows to generate. [default: {QUICK_SHAPE[0]}]", type=click.IntRange(4), metavar="N"),
    option(
        "--columns", f"Columns to generate. [default: {QUICK_SHAPE[1]}]", type=click.IntRange(1), metavar="N"
    ),
    option("--classes", "Classes to generate. [default: 2]", type=click.IntRange(2), metavar="N"),
)
@click.option("--depth", type=click.IntRange(1), default=8, show_default=True, help="Of the unpruned tree.")
@click.option(
    "--points", type=click.IntRange(1, 16), default=4, show_default=True, help="Sizes on each curve."
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True, help="The most warm calls.")
@click.option("--cold", is_flag=True, help="Compile afresh, not loading the code that earlier runs left.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, readable=False),
    metavar="FOLDER",
    help=f"Also write {RECORD} and {PICTURE} here.",
)
@plot_option("Draw time against rows, columns and classes to this file.")
@read_options
@hardware_options
@click.pass_context
def command(
    ctx: click.Context,
    data: str | None,
    workload: Workload,
    depth: int,
    points: int,
    repeats: int,
    cold: bool,
    as_json: bool,
    output: str | None,
    plot: str | None,
    reading: ReadOptions,
    hardware: Hardware,
) -> None:
    """Time scoring and a fit on each device that works here, on DATA or on a generated table.

    With --device, only that device and cpu are timed. It fails if the devices' results differ.
    """
    if data is not None and workload != Workload():
        raise click.UsageError("--kind, --large, --rows, --columns and --classes do not go with DATA")
    if data is None and reading != ReadOptions():
        raise click.UsageError("options for reading a file need DATA")
    paths = plan_outputs(output, [RECORD, PICTURE], plot, [data, reading.labels])
    if cold:
        _forget_compiled_code(ctx)
    devices = _devices(hardware, workload.large)
    working, absent = report.survey(devices)
    if hardware.device in absent or not working:
        raise ValueError(absent.get(hardware.device) or absent["cpu"])
    for name in devices:
        note(f"{name}: {working[name]}" if name in working else f"{name}: not timed, since {absent[name]}")

    relabel = None
    if data is None:
        problem, relabel = workload.make()
    else:
        dataset = read_training(data, reading)
        note(dataset.summary)
        problem = Problem.of(dataset)
    bench = Bench({name: devices[name] for name in working}, depth, repeats)
    tables = [(None, lambda: problem), *sweeps(problem, points, relabel)]
    timings: list[Timing] = []
    with progress("Compiling, and timing the main table") as show:
        for done, (axis, make) in enumerate(tables):
            if axis:
                show(f"Varying the {axis}", done / len(tables))
            timings += bench.measure(make(), axis)

    source = data or f"generated: {workload.kind or 'dense'}"
    record = report.as_record(bench, timings, data=source, devices=working, unavailable=absent, cold=cold)
    _deliver(record, timings, paths, as_json)


def _deliver(record: dict[str, Any], timings: Sequence[Timing], paths: dict[str, str], as_json: bool) -> None:
    """A disagreement is raised last, since the files are the evidence of it."""
    text = json.dumps(record, indent=1)
    if RECORD in paths:
        write_text(text, paths[RECORD])
    if PICTURE in paths:
        from gpuami.experiments.figures import time_curves

        save_figure(time_curves(timings), paths[PICTURE])
    write_text(text if as_json else as_text(report.sheets(timings)))
    if paths:
        note(f"Wrote {', '.join(paths.values())}")
    for timing in timings:
        if not timing.agrees:
            raise ValueError(
                f"results differ: {timing.task} on {timing.device} against the first call on "
                f"{timings[0].device}, at {report.shape_text(timing)}"
            )
    note("All devices gave the same scores and trees." if record["agree"] else "Only one device was timed.")
