"""Every public job on `cuda` and on `cpu`, compared bit for bit and timed: python -m bench.gpu_jobs"""

import argparse
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.datasets import load_digits

import gpuami
from bench.clock import heading, row
from bench.planted import genotypes
from bench.rivals import CORES
from gpuami.cli.measuring.timing import SHAPES, best_of, generate

Job = Callable[..., Any]  # of X, y and `device`
FEWEST_ROWS, FEWEST_COLUMNS = 300, 16
PATIENCE = 0.1  # seconds for which a quick job is repeated


def mixed(n: int, d: int) -> tuple[pd.DataFrame, Any]:
    """A frame of numbers, some missing, and of categories, with three classes."""
    X, y = generate("dense", (n, d), n_classes=3)
    frame = pd.DataFrame(X).add_prefix("x")
    for name in frame.columns[::4]:
        frame[name] = (frame[name] * 4).round().astype("category")
    frame.iloc[::9, 1::4] = np.nan
    return frame, y


def generated(kind: str, n: int, d: int) -> tuple[Any, Any]:
    return generate(kind, (n, d))


def digits(n: int, d: int) -> tuple[Any, Any]:
    X, y = load_digits(return_X_y=True)
    return X[:n, :d], y[:n]


# Each table's maker, rows and columns
TABLES: dict[str, tuple[Callable[[int, int], tuple[Any, Any]], int, int]] = {
    "digits": (digits, 1_797, 64),
    "mixed": (mixed, 50_000, 32),
    "genotypes": (genotypes, 10_000, 20_000),
    "sparse": (partial(generated, "sparse"), *SHAPES["sparse"][0]),
    **{kind: (partial(generated, kind), *SHAPES[kind][1]) for kind in ("wide", "dense", "tall")},
}


def cycle(y: Any) -> Any:
    """1, 2, 3, 1, 2...: groups, strata or weights."""
    return 1 + np.arange(len(y)) % 3


def fitting(estimator: type, weighted: bool = False, **settings: Any) -> Job:
    def fit(X: Any, y: Any, device: str) -> Any:
        return estimator(device=device, **settings).fit(X, y, sample_weight=cycle(y) if weighted else None)

    return fit


def applying(method: str, estimator: type, n_rows: int | None = None, **settings: Any) -> Job:
    """The job's first call, which is on `cpu`, also fits the model and takes it through a file."""
    models = []

    def apply(X: Any, y: Any, device: str) -> Any:
        if not models:
            with TemporaryDirectory() as folder:
                estimator(device="cpu", **settings).fit(X, y).save(path := Path(folder, "model"))
                models.append(gpuami.load(path))
        return getattr(models[0].set_params(device=device), method)(X if n_rows is None else X[:n_rows])

    return apply


def with_cycle(function: Job, argument: str) -> Job:
    return lambda X, y, device: function(X, y, device=device, **{argument: cycle(y)})


def all_jobs() -> list[tuple[str, str, Job]]:
    """Each job's name, its table and the job. Those of one table stand together."""
    tree, forest, few_trees = gpuami.AMITreeClassifier, gpuami.AMIForestClassifier, {"n_estimators": 10}
    deep = fitting(tree, max_depth=8, prune=False)

    def labelings(X: Any, y: Any, device: str) -> float:
        return gpuami.adjusted_mutual_info_score(y, X[:, 0] // 0.1, device=device)

    def pairwise(X: Any, y: Any, device: str) -> Any:
        return gpuami.pairwise_ami(X[:, :3_000], device=device)

    return [
        ("Default tree", "digits", fitting(tree)),
        ("Forest", "digits", fitting(forest, random_state=0, **few_trees)),
        ("A forest's `predict`", "digits", applying("predict", forest, random_state=0)),
        ("`rank_features` per class", "digits", partial(gpuami.rank_features, per_class=True)),
        ("A panel", "digits", fitting(gpuami.AMISelector, k=5, method="cmim")),
        ("Default tree", "mixed", fitting(tree)),
        ("Tree with weights", "mixed", fitting(tree, weighted=True)),
        ("Tree with look-ahead", "mixed", fitting(tree, max_depth=3, lookahead=True)),
        ("AID3", "mixed", fitting(gpuami.AID3Classifier, max_depth=4)),
        ("C4.5", "mixed", fitting(gpuami.C45Classifier, max_depth=6)),
        ("CART", "mixed", fitting(gpuami.CARTClassifier, max_depth=8)),
        ("Forest", "mixed", fitting(forest, random_state=0, **few_trees)),
        ("A forest's `predict_proba`", "mixed", applying("predict_proba", forest, random_state=0)),
        ("`apply`", "mixed", applying("apply", tree)),
        ("`drift`", "mixed", applying("drift", tree)),
        ("`decision_path`", "mixed", applying("decision_path", tree)),
        ("`shap_values` of 2,000 rows", "mixed", applying("shap_values", tree, 2_000)),
        ("`score_features` in groups", "mixed", with_cycle(gpuami.score_features, "groups")),
        ("`score_features` with weights", "mixed", with_cycle(gpuami.score_features, "sample_weight")),
        ("`contingency_tables`", "mixed", gpuami.contingency_tables),
        ("`rank_features` in strata", "mixed", with_cycle(gpuami.rank_features, "strata")),
        ("`interactions`", "mixed", gpuami.interactions),
        ("`interactions`", "genotypes", gpuami.interactions),
        ("`pairwise_ami` of 3,000 columns", "genotypes", pairwise),
        ("`rank_features`", "genotypes", gpuami.rank_features),
        ("`AMISelector`", "genotypes", fitting(gpuami.AMISelector, k=10)),
        ("Tree of depth 8", "sparse", deep),
        ("`score_features`", "sparse", gpuami.score_features),
        ("Tree of depth 8", "wide", deep),
        ("`score_features`", "wide", gpuami.score_features),
        ("Tree of depth 8", "dense", deep),
        ("Tree of depth 8", "tall", deep),
        ("`predict`", "tall", applying("predict", tree, max_depth=8, prune=False)),
        ("`adjusted_mutual_info_score`", "tall", labelings),
    ]


def bits(result: Any) -> Any:
    """All that a result holds, as values that are equal only if every bit is."""
    if hasattr(result, "save"):
        with TemporaryDirectory() as folder:
            result.save(path := Path(folder, "model"))
            return path.read_bytes()
    if isinstance(result, gpuami.AMISelector):
        return bits([result.scores_, result.pvalues_, result.qvalues_, result.order_])
    if isinstance(result, pd.DataFrame):
        return {name: bits(column.to_numpy()) for name, column in result.items()}
    if issparse(result):
        return bits([result.indptr, result.indices, result.data])
    if isinstance(result, Sequence) and not isinstance(result, str):
        return list(map(bits, result))
    array = np.asarray(result)
    return array.dtype, array.shape, repr(array.tolist()) if array.dtype == object else array.tobytes()


def measure(job: Job, X: Any, y: Any, on_gpu: Any, patience: float) -> tuple[bool, list[Any]]:
    """Whether all runs agree, and the job's cells of the table.

    Results are on the host, so a call that has returned leaves no work on the GPU.
    """
    first, best = [], []
    for given, device in [(X, "cpu"), (X, "cuda"), *[(on_gpu, "cuda")] * (on_gpu is not None)]:
        work = partial(job, given, y, device=device)
        first.append(best_of(work, most=1))
        best.append(best_of(work, patience=patience))
    expected, *others = (bits(run.result) for run in first + best)
    cpu, cuda, resident = [*best, ""][:3]
    cells = [cpu, cuda, f"{cpu.seconds / cuda.seconds:.2g}x", resident, first[1]]
    return all(other == expected for other in others), cells


def compare(jobs: list[tuple[str, str, Job]], shrink: int) -> int:
    """Prints a row for each job as it ends, and returns how many failed."""
    import cupy

    times = f"`cpu`, {CORES} cores", "`cuda`", "Ratio", "`cuda`, X on the GPU", "First `cuda` call"
    heading("Job", "Table", "Bits", *times)
    n_failed = 0
    for kind, its_jobs in groupby(jobs, key=itemgetter(1)):
        make, n, d = TABLES[kind]
        X, y = make(max(n // shrink, FEWEST_ROWS), max(d // shrink, FEWEST_COLUMNS))
        on_gpu = cupy.asarray(X) if isinstance(X, np.ndarray) else None
        for name, _, job in its_jobs:
            try:
                agrees, cells = measure(job, X, y, on_gpu, PATIENCE * (shrink == 1))
                outcome = "equal" if agrees else "FAILED: they differ"
            except Exception as error:  # the other jobs may still have something to tell
                traceback.print_exc()
                agrees, cells, outcome = False, [""] * len(times), f"FAILED: {type(error).__name__}"
            n_failed += not agrees
            row(name, "`{}`, {:,} x {:,}".format(kind, *X.shape), outcome, *cells)
    return n_failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows and the columns by this")
    warnings.simplefilter("ignore", UserWarning)  # advice about the data
    sys.exit(compare(all_jobs(), parser.parse_args().shrink) > 0)
