"""`gpuami bench`: timing the devices side by side, from outside the engine, and checking that they agree.

Three kinds of call tell the costs apart. A device's first call also loads or compiles its code; a
warm call on a host array also copies it; a warm call on an array that is on the device only computes.
"""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import pandas as pd

from gpuami import __version__
from gpuami.api.pairs import interactions
from gpuami.api.scoring import score_features
from gpuami.cli.command import argument, choice, count, flag, option
from gpuami.cli.job import Facts
from gpuami.cli.machine import probe
from gpuami.cli.measuring import Experiment, Problem, draw_line, panels, with_legend
from gpuami.cli.measuring.timing import SHAPES, Timed, best_of, generate
from gpuami.cli.options import AS_JSON, plot_option
from gpuami.cli.tables import Listing
from gpuami.devices import Hardware
from gpuami.devices.base import is_sparse
from gpuami.devices.cpu import store
from gpuami.devices.trees import Trees, stored_fields
from gpuami.exports.charts import MUTED, set_title
from gpuami.files.options import ReadOptions

TASKS = {"score": "Scoring every column", "fit": "Fitting a tree", "interactions": "Testing pairs"}
AXES = ("rows", "columns", "classes")
STEP = 4  # the ratio between the sizes of a sweep
PAIR_WORK = 1 << 33  # rows times columns squared, of the columns whose interactions are timed
PAIR_WORK_WITHOUT_NUMPY = 1 << 39
ENOUGH_SECONDS = 2.0  # repeats stop once they have taken this long, when noise matters little
QUICK_SHAPE = (32_000, 128)
FINE_CLASSES = 1 << 14


class BenchCommand(Experiment):
    """Time scoring, a fit and interactions on each device that works here, on DATA or on a generated table.

    With --device, only that device and cpu are timed. It fails if the devices' results differ in any bit.
    """

    FILES = "bench.png", "bench.json"
    data = argument("data", required=False)
    kind: str | None = choice("--kind", "Generate this workload at its size for CPUs.", SHAPES)
    large: bool = flag("--large", "Generate at the size for a data-centre GPU, and leave out numpy.")
    rows: int | None = count("--rows", f"Rows to generate. [default: {QUICK_SHAPE[0]}]", least=4)
    columns: int | None = count("--columns", f"Columns to generate. [default: {QUICK_SHAPE[1]}]")
    classes: int | None = count("--classes", "Classes to generate. [default: 2]", least=2)
    depth: int = count("--depth", "The depth of the unpruned tree.", default=8)
    points: int = option("--points", "Sizes on each curve.", type=click.IntRange(1, 16), default=4)
    repeats: int = count("--repeats", "The most warm calls.", default=3)
    cold: bool = flag("--cold", "Compile afresh, not loading what earlier runs left.")
    as_json: bool = AS_JSON
    plot = plot_option("Draw time against rows, columns and classes to this file.")

    def check(self) -> None:
        super().check()
        if self.data is not None and any((self.kind, self.large, self.rows, self.columns, self.classes)):
            raise ValueError("--kind, --large, --rows, --columns and --classes do not go with DATA")
        if self.data is None and self.reading != ReadOptions():
            raise ValueError("options for reading a file need DATA")

    def work(self) -> Facts:
        if self.cold:
            temporary = TemporaryDirectory(prefix="gpuami-", ignore_cleanup_errors=True)
            folder = click.get_current_context().with_resource(temporary)
            store.STORES, os.environ["CUPY_CACHE_DIR"] = [Path(folder)], folder
        self.devices, absent = self._survey()
        timings = list[dict[str, Any]]()
        for axis, problem in self.problems():
            self.progress(f"Varying the {axis}" if axis else "Compiling, and timing the main table", None)
            timings += self.measure(problem, axis)
        odd = next((timing for timing in timings if not timing["agrees"]), None)
        record = {
            "gpuami": __version__,
            "data": self.data or f"generated: {self.kind or 'dense'}",
            "devices": self.devices,
            "unavailable": absent,
            **{name: getattr(self, name) for name in ("cold", "depth", "repeats")},
            "agree": None if not odd and len(self.devices) == 1 else not odd,
            "timings": timings,
        }
        frame, text = pd.DataFrame(timings, dtype=object), json.dumps(record, indent=1)
        self.save(lambda: time_curves(frame), text)
        self.printed = text if self.as_json else "\n\n".join(listing.render() for listing in _listings(frame))
        if odd:  # only now, since the files are the evidence
            where = f"against the first call on {timings[0]['device']}, at {_shape(odd)}"
            raise ValueError(f"results differ: {odd['task']} on {odd['device']} {where}")
        self.note("All devices gave the same results." if record["agree"] else "Only one device was timed.")
        return record

    def _survey(self) -> tuple[dict[str, str], dict[str, str]]:
        """What each device that works runs on, and why each other does not. `cpu` comes first."""
        asked, working, absent = self.hardware.device, dict[str, str](), dict[str, str]()
        others = [asked] if asked != "auto" else ["cuda"] if self.large else ["cuda", "numpy"]
        for name in dict.fromkeys(["cpu", *others]):
            found = probe(replace(self.hardware, device=name))
            (working if found["usable"] else absent)[name] = found["detail"]
        if asked in absent or not working:
            raise ValueError(absent.get(asked) or absent["cpu"])
        for name, detail in (working | absent).items():
            self.note(f"{name}: {'not timed, since ' * (name in absent)}{detail}")
        return working, absent

    def problems(self) -> Iterator[tuple[str | None, Problem]]:
        """The main table, and for each axis up to `points - 1` that differ from it in that alone.

        Rows and columns are cut down. A file's classes are merged, and generated ones also multiply.
        """

        def labels(k: int) -> Any:  # generated classes are quantiles of one signal, so neighbours can merge
            return (fine % k if self.data else fine * np.int64(k) // (fine.max() + 1)).astype(np.int32)

        def fewer(size: int, least: int) -> list[int]:
            sizes = {max(size // STEP**step, least) for step in range(1, self.points)}
            return sorted(each for each in sizes if each < size)

        if self.data:
            fine = (main := Problem.of(self.read())).labels
        else:
            kind = self.kind or "dense"
            n, d = SHAPES[kind][self.large] if self.kind or self.large else QUICK_SHAPE
            n, d = self.rows or n, self.columns or d
            X, fine = generate(kind, (n, d), n_classes=min(n, max(FINE_CLASSES, self.classes or 2)))
            main = Problem(X, labels(self.classes or 2), np.zeros(d, bool))
        yield None, main
        n, d, k = _sizes(main).values()
        for rows in fewer(n, 2):  # spread evenly, since files are often sorted by class
            yield "rows", main.part(np.arange(rows) * n // rows)
        for columns in fewer(d, 1):
            yield "columns", main.part(columns=slice(columns))
        more = [] if self.data else [k * STEP**step for step in range(1, self.points - len(fewer(k, 2)))]
        for classes in fewer(k, 2) + [size for size in more if size <= n // 2]:
            yield "classes", main._replace(labels=labels(classes))

    def measure(self, problem: Problem, axis: str | None) -> Iterator[dict[str, Any]]:
        """A timing for each task and device, with the keys that docs/bench-command.md describes."""
        for task in TASKS:
            first = None
            for name in self.devices:
                times, results = self._time(task, problem, replace(self.hardware, device=name), axis is None)
                first = results[0] if first is None else first
                times["nodes"] = results[0].n_nodes if task == "fit" else None
                times["agrees"] = all(same(first, result) for result in results)
                yield {"axis": axis, **_sizes(problem), "task": task, "device": name, **times}

    def _time(self, task: str, problem: Problem, hardware: Hardware, cold: bool) -> tuple[Any, list[Any]]:
        device, results = hardware.open(0), []

        def quickest(given: Problem, repeats: int) -> float:
            def work() -> None:
                results.append(self.call(task, given, hardware))

            return best_of(work, most=repeats, patience=ENOUGH_SECONDS, device=device).seconds

        # Any new shape may need a kernel of its own, except on NumPy, which compiles nothing.
        first = None if device.name == "numpy" else quickest(problem, 1)
        total = quickest(problem, self.repeats)
        times: dict[str, Any] = {"total": total, "compile": None, "transfer": None, "compute": total}
        if cold and first is not None:
            times["compile"] = max(first - total, 0.0)
        if device.host is not device:
            times["compute"] = None
            if not is_sparse(problem.matrix) and 2 * problem.matrix.nbytes <= device.budget.free:
                with device.active():
                    resident = problem._replace(matrix=device.xp.asarray(problem.matrix))
                quickest(resident, 1)
                times["compute"] = compute = quickest(resident, self.repeats)
                times["transfer"] = max(total - compute, 0.0)
        return times, results

    def call(self, task: str, problem: Problem, hardware: Hardware) -> Any:
        (X, y, categorical), settings = problem, asdict(hardware)
        if task == "fit":
            return problem.fit("ami", hardware, max_depth=self.depth, prune=False).tree
        if task == "score":
            return score_features(X, y, categorical_features=categorical, **settings)
        # Pairs grow with the square of the columns, so a large table gives only its first.
        n, _, k = _sizes(problem).values()
        d = math.isqrt((PAIR_WORK if "numpy" in self.devices else PAIR_WORK_WITHOUT_NUMPY) // n)
        settings |= {"categorical_features": categorical[:d], "max_bins": 4}
        return interactions(X[:, :d], y if 2 <= k <= n // 2 else np.arange(n) % 2, **settings).to_numpy(float)


def same(a: Any, b: Any) -> bool:
    """Whether two arrays of scores, or two trees, are equal in every bit."""
    if isinstance(a, Trees):
        return same(tuple(stored_fields(a).values()), tuple(stored_fields(b).values()))
    return all(map(same, a, b)) if isinstance(a, tuple) else a.shape == b.shape and a.tobytes() == b.tobytes()


def _sizes(problem: Problem) -> dict[str, int]:
    rows, columns = problem.matrix.shape
    return {"rows": rows, "columns": columns, "classes": int(np.count_nonzero(np.bincount(problem.labels)))}


def _shape(timing: Any, without: str = "") -> str:
    return ", ".join(f"{timing[axis]:,} {axis}" for axis in AXES if axis != without)


def _curves(timings: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each axis that was swept, its timings and the main table's, by size."""
    swept, is_main = timings["axis"].dropna().unique(), timings["axis"].isna()
    return {x: timings[is_main | (timings["axis"] == x)].sort_values(x, kind="stable") for x in swept}


def _listings(timings: pd.DataFrame) -> Iterator[Listing]:
    """The main table's costs, then the warm time of every table."""
    main = timings[timings["axis"].isna()]
    speeds = (main.groupby("task")["total"].transform("first") / main["total"]).map("{:,.2f}".format)
    costs = 1000 * main[["compile", "transfer", "compute", "total"]].to_numpy(float).T
    header = ["Task", "Device", "Compile", "Transfer", "Compute", "Warm call"]
    header += [f"Speed ({main['device'][0]} = 1)", "Nodes"]
    columns = [main["task"], main["device"], *costs, speeds, main["nodes"]]
    yield Listing(header, columns, f"Times in ms on {_shape(main.iloc[0])}", 2, decimals=1)
    curves = _curves(timings).items()
    if rows := [[axis, size, *1000 * at["total"]] for axis, own in curves for size, at in own.groupby(axis)]:
        header = ["Varying", "Size", *(main["task"] + " " + main["device"])]
        yield Listing.of_rows(header, rows, "Warm calls in ms, as one size varies", decimals=1)


def time_curves(timings: pd.DataFrame) -> Any:
    """A figure of warm time against each axis that was swept, with a row of panels for each task."""
    from matplotlib.ticker import LogLocator, NullFormatter

    curves = _curves(timings) or {AXES[0]: timings}
    axes = panels(len(TASKS), len(curves), sharey="row")
    for ax, (task, axis) in zip(axes, product(TASKS, curves), strict=True):
        shown = curves[axis][curves[axis]["task"] == task]
        ax.set(xscale="log", yscale="log", xlabel=axis.capitalize())
        for number, (device, own) in enumerate(shown.groupby("device", sort=False)):
            draw_line(ax, number, own[axis], own["total"], str(device))
            if own["transfer"].notna().any():
                label, style = f"{device}, input on GPU", {"linestyle": "--", "markerfacecolor": "white"}
                draw_line(ax, number, own[axis], own["compute"].astype(float), label, **style)
        set_title(ax, _shape(shown.iloc[0], without=axis), size=9, color=MUTED)
        ax.set_ylabel(TASKS[task] * (axis == next(iter(curves))), weight="bold")
        ax.yaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        ax.yaxis.set_major_formatter(lambda seconds, _: str(Timed(seconds, None)))
        ax.tick_params(which="minor", length=0)
    return with_legend(axes[0])
