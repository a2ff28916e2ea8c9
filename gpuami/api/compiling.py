"""Compiling every `cpu` kernel ahead of time, by running a small job of each kind.

The wheel's build runs this too, so it imports no more than the build's requirements bring.
"""

import multiprocessing
import signal
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gpuami.api import predict
from gpuami.api.pairs import interactions, pairwise_ami
from gpuami.api.scoring import rank_features, score_features
from gpuami.api.training import train
from gpuami.devices import Hardware
from gpuami.devices.cpu import store
from gpuami.devices.threads import thread_count

CPU = Hardware("cpu", 1)
USUAL_TYPES = "f4", "f8", "i1", "u1", "i2", "i4", "i8"


def table(n_rows: int, n_columns: int, n_values: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Whole numbers, and two noisy classes that follow the first column."""
    random = np.random.default_rng(0)
    X = random.integers(n_values, size=(n_rows, n_columns)).astype(np.float64)
    return X, X[:, 0] + random.integers(n_values, size=n_rows) >= n_values


def subtrees() -> None:
    train(*table(100, 4, 9), "forest", n_estimators=2, hardware=CPU)


def levels() -> None:
    X, y = table(20_000, 30, 1000)
    for algorithm in "c45", "aid3":
        train(X, y, algorithm, max_depth=2, categorical_features=[1], hardware=CPU)
    score_features(X.astype(np.float32), y, device="cpu")


def few_codes() -> None:
    X, y = table(100, 70, 3)
    for dtype in USUAL_TYPES:
        score_features((X - 1).astype(dtype), y, device="cpu")


def sparse() -> None:
    X, y = table(100, 200, 50)
    train(csr_array(X * (X > 48)), y, "c45", hardware=CPU)


def predictions() -> None:
    X, y = table(100, 4, 9)
    model = train(X, y, "c45", hardware=CPU)
    predict.shap_values(model, X, CPU)


def pairs() -> None:
    X, y = table(200, 70, 3)
    interactions(X, y, device="cpu")
    pairwise_ami(X, device="cpu")
    X, _ = table(2000, 8, 2)
    train(X, X[:, 0] == X[:, 1], max_depth=2, hardware=CPU)  # no column tells alone, so it looks for pairs


def the_rest() -> None:
    """Jobs that add little to the kernels of the others."""
    X, y = table(3000, 4, 1000)
    for columns in [0], [0, 1]:
        rank_features(X, y, strata=X[:, 2] % 2, categorical_features=columns, per_class=True, device="cpu")
    for weight in None, X[:, 1] + 1:
        settings: Any = {"n_estimators": 2, "categorical_features": [1], "monotonic_cst": [1, 0, 0, 0]}
        model = train(X, y, "forest", sample_weight=weight, hardware=CPU, **settings)
        predict.predict_proba(model, X, CPU)
    train(X, y, max_depth=2, hardware=CPU)
    train(X // 20, X[:, 0] // 400, categorical_features="all", hardware=CPU)
    train(csr_array(X % 9), y, categorical_features="all", hardware=CPU)
    for matrix in csr_array(X * (X > 990)), csr_array(X):
        train(matrix, y, "forest", n_estimators=2, hardware=CPU)


JOBS = subtrees, levels, few_codes, pairs, sparse, predictions  # the slowest first


def run(job: Callable[[], None]) -> None:
    with warnings.catch_warnings(action="ignore"):
        job()


def compile_kernels(n_jobs: int | None = None) -> list[Path]:
    """Stores each kernel that is not stored yet, and returns the folders that hold them.

    Numba compiles on one thread, so the jobs run in processes. Ctrl-C is for the parent, which ends them.
    """
    CPU.open(0)
    if not store.builds() and not store.save("writable", b""):
        raise PermissionError(
            "the kernels cannot be stored: set NUMBA_CACHE_DIR to a folder that can be written"
        )
    n_processes, quiet = min(thread_count(n_jobs), len(JOBS)), (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"), signal.signal, quiet) as pool:
        try:
            list(pool.map(run, JOBS))
        except KeyboardInterrupt:
            for process in multiprocessing.active_children():
                process.kill()
            raise
    run(the_rest)
    return store.builds()


if __name__ == "__main__":
    print(*compile_kernels(), sep="\n")
