"""Memory, scaling, awkward shapes and every public function: python -m bench.shapes [SECTION...]"""

import multiprocessing
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpuami
from bench.clock import at_most, heading, row, warm
from gpuami.cli.measuring.timing import SHAPES, best_of, generate

MB = 1e6


def tree(depth: int | None = 8, **settings: Any) -> Any:
    return gpuami.AMITreeClassifier(max_depth=depth, prune=False, device="cpu", **settings)


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure(kind: str, shape: tuple[int, int]) -> tuple[float, int]:
    """A fit's seconds, and its peak bytes above the input, with Numba's own. Needs Linux."""
    X, y = generate(kind, shape)
    model = tree()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS")
    model.fit(X, y)
    peak = resident("VmHWM") - before
    return best_of(partial(model.fit, X, y)).seconds, peak


def apart(kind: str, shape: tuple[int, int]) -> tuple[float, int]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (kind, shape))


def memory() -> None:
    heading("Peak memory above the input", "gpuami", "Limit: the codes, 64 bytes a row and 300 MB")
    for kind in "wide", "dense", "tall":
        n, d = SHAPES[kind][0]
        peak, limit = apart(kind, (n, d))[1], n * d + 64 * n + 300 * MB
        row(f"`{kind}`", f"{peak / MB:.0f} MB", f"{limit / MB:.0f} MB" + " (missed)" * (peak > limit))


def scaling() -> None:
    heading("Ten times as many", "Time", "Target", "Memory", "Target")
    for kind, (n, d) in {
        "wide": (5000, 20_000),
        "dense": (50_000, 200),
        "tall": (1_000_000, 32),
        "sparse": (20_000, 50_000),
    }.items():
        base = apart(kind, (n, d))
        for axis, shape in ("rows", (10 * n, d)), ("columns", (n, 10 * d)):
            more = apart(kind, shape)
            row(
                f"{axis}, from `{kind}` {n:,} x {d:,}",
                *at_most(more[0] / base[0], 12),
                *at_most(more[1] / base[1], 12),
            )


def text_frame(n: int, d: int) -> tuple[pd.DataFrame, Any]:
    X, y = generate("wide", (n, d))
    return pd.DataFrame(np.array(["AA", "Aa", "aa"], object)[X]).add_prefix("x"), y


def awkward(folder: str) -> Iterator[tuple[str, Any, Any, Any]]:
    yield "200 x 1,000,000 bytes", tree(), *generate("wide", (200, 1_000_000))
    yield "200 x 1,000,000 floats", tree(), *generate("dense", (200, 1_000_000))
    X, y = generate("sparse", (20_000, 1_000_000))
    yield "20,000 x 1,000,000 sparse", tree(), X, y
    X.data = np.random.default_rng(0).random(X.nnz, np.float32)
    yield "The same with real values", tree(), X, y
    X, y = generate("tall", (500_000, 16))
    X[:, 0] = np.random.default_rng(0).integers(100_000, size=len(X))
    yield "500,000 x 16, one column of 100,000 categories", tree(categorical_features=[0]), X, y
    yield "200,000 x 32, 1,000 classes", tree(), *generate("tall", (200_000, 32), n_classes=1000)
    yield "1,000,000 x 16, full depth", tree(None), *generate("tall", (1_000_000, 16))
    yield "1,000 x 10,000 text columns in a frame", tree(), *text_frame(1000, 10_000)
    X, y = generate("dense")
    yield "`dense`", tree(), X, y
    yield "`dense` at the default settings", gpuami.AMITreeClassifier(), X, y
    yield "`dense` in Fortran order", tree(), np.asfortranarray(X), y
    yield "`dense` as float64", tree(), X.astype(np.float64), y
    np.save(Path(folder, "X.npy"), X)
    yield "`dense` memory-mapped and read-only", tree(), np.load(Path(folder, "X.npy"), mmap_mode="r"), y
    X, y = generate("wide")
    yield "`wide` in Fortran order", tree(), np.asfortranarray(X), y
    yield "`wide` as int64", tree(), X.astype(np.int64), y


def shapes() -> None:
    heading("Fit of depth 8, unless stated", "Time", "Nodes")
    with tempfile.TemporaryDirectory() as folder:
        for name, model, X, y in awkward(folder):
            row(name, warm(partial(model.fit, X, y)), f"{model.model_.tree.n_nodes:,}")


def functions() -> None:
    tables = {
        "1,000 x 20": generate("small"),
        "200,000 x 100": generate("dense", (200_000, 100)),
        "1,000 x 10,000 text": text_frame(1000, 10_000),
    }
    heading("Call, at the default settings", *tables)
    times: dict[str, list[Any]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for X, y in tables.values():
            model, path = gpuami.AMITreeClassifier(device="cpu").fit(X, y), Path(folder, "model")
            calls = {
                "score_features": partial(gpuami.score_features, X, y),
                "contingency_tables": partial(gpuami.contingency_tables, X, y),
                **{
                    f"{name}.fit": partial(getattr(gpuami, name)().fit, X, y)
                    for name in (
                        "AMITreeClassifier",
                        "AID3Classifier",
                        "C45Classifier",
                        "CARTClassifier",
                        "AMISelector",
                    )
                },
                **{
                    name: partial(getattr(model, name), X) for name in ("predict", "predict_proba", "explain")
                },
                **{
                    name: getattr(model, name)
                    for name in ("to_text", "to_rules", "to_dot", "to_svg", "to_sql")
                },
                "save": partial(model.save, path),
                "load": partial(gpuami.load, path),
            }
            for name, call in calls.items():
                times.setdefault(name, []).append(str(warm(call)))
    for name, cells in times.items():
        row(f"`{name}`", *cells)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (memory, scaling, shapes, functions)}
    for name in sys.argv[1:] or sections:
        sections[name]()
