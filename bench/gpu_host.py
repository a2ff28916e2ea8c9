"""The host's own time in a fit on `cuda`, with the simulator's time left out: python -m bench.gpu_host"""

from collections.abc import Callable
from contextlib import suppress
from time import thread_time
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from bench.clock import heading, row
from gpuami.api.training import train
from gpuami.cli.measuring.timing import generate
from gpuami.devices import Hardware
from tests import simulator

simulated_seconds = [0.0]


class Enough(Exception):
    """Ends a fit early."""


def left_out(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        start = thread_time()
        result = function(*arguments, **options)
        simulated_seconds[0] += thread_time() - start
        return result

    return call


def leave_out_the_gpu() -> None:
    """The simulator runs kernels only when the host waits for them, or calls Thrust or CUB."""
    from cupy.cuda import cub, get_current_stream, thrust

    from gpuami.devices.cuda.device import CudaDevice

    for library, name in (thrust, "sort"), (thrust, "argsort"), (cub, "cub_scan"), (cub, "cub_reduction"):
        setattr(library, name, left_out(getattr(library, name)))
    wait, fetch = left_out(get_current_stream().synchronize), CudaDevice.fetch
    CudaDevice.fetch = lambda device, array: wait() or fetch(device, array)  # type: ignore[method-assign,assignment]


def milliseconds(X: Any, y: Any, n_levels: int, runs: int, **settings: Any) -> NDArray[np.float64]:
    """Before the first level, and then in each. The least of some runs."""
    marks: list[float] = []

    def mark(depth: int = -1, share: float = 0.0) -> None:
        marks.append(thread_time() - simulated_seconds[0])
        if depth == n_levels:
            raise Enough

    for _ in range(runs):
        mark()
        with suppress(Enough):
            train(X, y, hardware=Hardware("cuda"), progress=mark, prune=False, **settings)
    return 1000 * np.diff(np.reshape(marks, (runs, n_levels + 2))).min(axis=0)


def forest_costs(X: Any, y: Any, **settings: Any) -> tuple[float, float, float]:
    """Milliseconds in a level, and microseconds a node in the rest of growth and in the rest of the fit."""
    from gpuami.devices.cuda.engine import CudaEngine

    marks: list[float] = []
    finish = CudaEngine.finish

    def mark(*_: Any) -> None:
        marks.append(thread_time() - simulated_seconds[0])

    def marked(engine: CudaEngine, level: Any, roots: Any, progress: Any) -> Any:
        mark()
        parts = finish(engine, level, roots, mark)
        mark()
        return parts

    with patch.object(CudaEngine, "finish", marked):
        train(X, y, "forest", hardware=Hardware("cuda"), **settings)  # compiles, and fills CuPy's pool
        marks.clear()
        mark()
        model = train(X, y, "forest", hardware=Hardware("cuda"), **settings)
        mark()
    before, start, *levels, end, after = np.diff(marks)
    per_node = 1e6 / model.trees.n_nodes
    return 1000 * float(np.median(levels)), (start + end) * per_node, (before + after) * per_node


if __name__ == "__main__":
    simulator.install()
    import cupy

    leave_out_the_gpu()
    heading("The host's time", "Measured")
    X, y = generate("tall", (60_000, 32))
    categories = np.floor(X[:, :8].clip(-2, 2) * 5) + 10
    for name, times in {
        "A level of real values": milliseconds(X, y, 7, 5)[1:],
        "A level of categories": milliseconds(categories, y, 7, 5, categorical_features="all")[1:],
        "A level of AID3": milliseconds(categories, y, 3, 5, algorithm="aid3")[1:],
    }.items():
        row(name, f"{np.median(times):.2f} ms")
    level, growth, rest = forest_costs(X, y, n_estimators=10, min_samples_split=2, random_state=0)
    row("A level of a forest", f"{level:.2f} ms")
    row("The rest of its growth", f"{growth:.3f} µs a node")
    row("The rest of its fit", f"{rest:.2f} µs a node")
    on_gpu = map(cupy.asarray, generate("tall", (10_000_000, 2)))
    row("Before the first level, at 10 million rows", f"{milliseconds(*on_gpu, 0, 3)[0]:.2f} ms")  # type: ignore[call-arg]
