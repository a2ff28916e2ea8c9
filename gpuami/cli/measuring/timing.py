"""Timing the devices side by side, from outside the engine, and checking that they agree.

Three kinds of call tell the costs apart. A device's first call also loads or compiles its code; a
warm call on a host array also copies it; a warm call on an array that is on the device only computes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuami.api.pairs import interactions
from gpuami.api.scoring import score_features
from gpuami.cli.measuring.problem import Problem
from gpuami.cli.measuring.timer import best_of
from gpuami.devices import Hardware
from gpuami.devices.base import Device, Matrix, is_sparse
from gpuami.devices.trees import Trees, stored_fields

TASKS = ("score", "fit", "interactions")
AXES = ("rows", "columns", "classes")
STEP = 4  # the ratio between the sizes of a sweep
PAIR_WORK = 1 << 33  # rows times columns squared, of the columns whose interactions are timed
PAIR_WORK_WITHOUT_NUMPY = 1 << 39
ENOUGH_SECONDS = 2.0  # repeats stop once they have taken this long, when noise matters little


@dataclass(frozen=True)
class Timing:
    """One task, on one device and one table. Times are in seconds, and None where they do not apply.

    Attributes:
        axis: Which of `AXES` this table varies; None for the main table.
        total: The quickest warm call on a host array.
        compile: What the first call took beyond `total`. On the main table only.
        transfer: `total` less `compute`, on a GPU.
        compute: The quickest warm call on input that is on the device. A GPU takes no sparse input so.
        nodes: Of the fitted tree.
        agrees: Whether every call gave the result of the first device's first call.
    """

    axis: str | None
    rows: int
    columns: int
    classes: int
    task: str
    device: str
    total: float
    compile: float | None
    transfer: float | None
    compute: float | None
    nodes: int | None
    agrees: bool


def sweeps(
    problem: Problem, points: int, relabel: Callable[[int], Any] | None
) -> list[tuple[str, Callable[[], Problem]]]:
    """For each axis, makers of up to `points - 1` tables that differ from `problem` in that alone.

    Rows and columns are cut down. Classes multiply if `relabel` can give labels of any number of them,
    and else are merged. The tables are made one at a time, since they may be large.
    """
    shape = problem.shape

    def alike(part: Matrix) -> Matrix:  # in the same memory order, which bears on the time
        if is_sparse(part):
            return part
        return np.asarray(part, order="F" if problem.matrix.flags.f_contiguous else "C")

    def with_rows(n: int) -> Problem:  # spread evenly, since files are often sorted by class
        part = problem.take(np.arange(n) * shape["rows"] // n)
        return replace(part, matrix=alike(part.matrix))

    def with_columns(d: int) -> Problem:
        return Problem(alike(problem.matrix[:, :d]), problem.labels, problem.categorical[:d])

    def with_classes(k: int) -> Problem:
        return replace(problem, labels=relabel(k) if relabel else problem.labels % k)

    def fewer(axis: str, least: int) -> list[int]:
        sizes = {max(shape[axis] // STEP**step, least) for step in range(1, points)}
        return sorted(size for size in sizes if size < shape[axis])

    classes = fewer("classes", 2)
    if relabel:
        more = (shape["classes"] * STEP**step for step in range(1, points - len(classes)))
        classes += [k for k in more if k <= shape["rows"] // 2]
    plans = (with_rows, fewer("rows", 2)), (with_columns, fewer("columns", 1)), (with_classes, classes)
    return [
        (axis, partial(make, size)) for axis, (make, sizes) in zip(AXES, plans, strict=True) for size in sizes
    ]


def same(a: Any, b: Any) -> bool:
    """Whether two arrays of scores, or two trees, are equal in every bit."""
    if isinstance(a, Trees):
        return same(tuple(stored_fields(a).values()), tuple(stored_fields(b).values()))
    return all(map(same, a, b)) if isinstance(a, tuple) else a.shape == b.shape and a.tobytes() == b.tobytes()


@dataclass(frozen=True)
class Race:
    """Times `score_features`, an unpruned tree of `depth` levels and `interactions` on each device."""

    devices: Sequence[Hardware]
    depth: int
    repeats: int

    def measure(self, problem: Problem, axis: str | None = None) -> Iterator[Timing]:
        """Give the main table first, so that its first calls are the ones that compile."""
        for task in TASKS:
            reference = None
            for hardware in self.devices:
                times, results = self._time(task, problem, hardware, cold=axis is None)
                reference = results[0] if reference is None else reference
                yield Timing(
                    axis,
                    **problem.shape,
                    task=task,
                    device=hardware.device,
                    **times,
                    nodes=results[0].n_nodes if task == "fit" else None,
                    agrees=all(same(reference, result) for result in results),
                )

    def _time(self, task: str, problem: Problem, hardware: Hardware, cold: bool) -> tuple[Any, list[Any]]:
        device, results = hardware.open(0), []

        def quickest(given: Problem, repeats: int) -> float:
            def work() -> None:
                results.append(self.run(task, given, hardware))

            return best_of(work, most=repeats, patience=ENOUGH_SECONDS, device=device).seconds

        # Any new shape may need a kernel of its own, except on NumPy, which compiles nothing.
        first = None if device.name == "numpy" else quickest(problem, 1)
        total = quickest(problem, self.repeats)
        compute: float | None = total
        transfer = None
        if device.host is not device:
            resident = on_device(problem, device)
            compute = None
            if resident is not None:
                quickest(resident, 1)
                compute = quickest(resident, self.repeats)
                transfer = max(total - compute, 0.0)
        compiling = max(first - total, 0.0) if cold and first is not None else None
        return {"total": total, "compile": compiling, "transfer": transfer, "compute": compute}, results

    def run(self, task: str, problem: Problem, hardware: Hardware) -> Any:
        if task == "fit":
            return problem.fit("ami", hardware, max_depth=self.depth, prune=False).tree
        if task == "interactions":
            return self._interactions(problem, hardware)
        settings = {"categorical_features": problem.categorical, **asdict(hardware)}
        return score_features(problem.matrix, problem.labels, **settings)

    def _interactions(self, problem: Problem, hardware: Hardware) -> Any:
        """Pairs grow with the square of the columns, so a large table gives only its first."""
        n, _, n_classes = problem.shape.values()
        has_numpy = any(each.device == "numpy" for each in self.devices)
        first = slice(math.isqrt((PAIR_WORK if has_numpy else PAIR_WORK_WITHOUT_NUMPY) // n))
        labels = problem.labels if 2 <= n_classes <= n // 2 else np.arange(n) % 2
        settings = {"categorical_features": problem.categorical[first], "max_bins": 4, **asdict(hardware)}
        return interactions(problem.matrix[:, first], labels, **settings).to_numpy(np.float64)


def on_device(problem: Problem, device: Device) -> Problem | None:
    """The problem with its matrix on a GPU, unless it is sparse or would leave no room to work."""
    if is_sparse(problem.matrix) or 2 * problem.matrix.nbytes > device.budget.free:
        return None
    with device.active():
        return replace(problem, matrix=device.xp.asarray(problem.matrix))
