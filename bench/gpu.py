"""Every speed target on a GPU, beside its rival: python -m bench.gpu [--shrink N]"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import gpuami
from bench import rivals
from bench.clock import at_most, growth_alone, heading, prepared, row, speed_up, warm
from bench.planted import genotypes
from gpuami.cli.measuring.bench import same
from gpuami.cli.measuring.timing import SHAPES, Timed, best_of, generate
from gpuami.devices import Hardware

GENOTYPES = 10_000, 40_000


def on_gpu(work: Callable[[], Any]) -> Timed:
    return best_of(work, least=2, device=Hardware("cuda").open(0))


def has_xgboost() -> bool:
    """A build without CUDA would train on the CPU in silence."""
    if not find_spec("xgboost"):
        return False
    import xgboost

    return bool(xgboost.build_info()["USE_CUDA"])


def against_xgboost(kind: str, X: Any, y: Any, fit: Timed) -> None:
    import cupy

    labels, bins = cupy.asarray(y), rivals.bins_for(X)
    grown = growth_alone(X, y, "cuda", 8)
    cupy.get_default_memory_pool().free_all_blocks()
    theirs = on_gpu(lambda: rivals.xgboost_round(rivals.xgboost_matrix(X, labels), bins, 8, "cuda"))
    ours = f"{fit} ({fit.result.model_.tree.n_nodes} nodes)"
    against = f"XGBoost {theirs} ({rivals.xgboost_nodes(theirs.result)} nodes)"
    row(f"Fit `{kind}`", ours, against, *speed_up(fit, theirs, 5))
    one_round = on_gpu(partial(rivals.xgboost_round, rivals.xgboost_matrix(X, labels), bins, 8, "cuda"))
    row(
        "Growth alone",
        grown,
        f"one round, {one_round}",
        *speed_up(grown, one_round, None if kind == "tall" else 2),
    )


def counting(X: Any, y: Any) -> None:
    with prepared(X, y, "cuda", 1) as (splitter, root):
        blocks, device = splitter.binned.blocks, root.device
        counted = on_gpu(
            lambda: [device.count_tables(b, root, root.rows, slice(0, len(b.columns))) for b in blocks]
        )
        copied = on_gpu(lambda: [block.codes.copy() for block in blocks])
        size = sum(block.codes.nbytes for block in blocks) / 1e9
    rates = f"{size / counted.seconds:,.0f} GB/s", f"a copy reads {size / copied.seconds:,.0f} GB/s"
    row("Counting the root", *rates, *speed_up(counted, copied, 0.5))


def against_cpu(host: Any, X: Any, y: Any) -> None:
    tasks: dict[str, Callable[[Any, str], Any]] = {
        "`score_features`": lambda X, device: gpuami.score_features(X, y, device=device),
        "AID3 of depth 5": lambda X, device: (
            gpuami.AID3Classifier(max_depth=5, device=device).fit(X, y).model_.tree
        ),
    }
    for name, task in tasks.items():
        ours, theirs = on_gpu(partial(task, X, "cuda")), warm(partial(task, host, "cpu"))
        if not same(ours.result, theirs.result):
            raise SystemExit(f"{name} differs between cuda and cpu")
        row(name, ours, f"our `cpu` on {rivals.CORES} cores, {theirs}", *speed_up(ours, theirs, 10))


def pairs(shrink: int) -> None:
    import cupy

    host, y = genotypes(*(max(size // shrink, 32) for size in GENOTYPES))
    heading("Genotypes, {:,} x {:,}".format(*host.shape), "gpuami", "Against", "Ratio", "Target")
    ours = on_gpu(partial(gpuami.interactions, cupy.asarray(host), y, device="cuda"))
    theirs = warm(partial(gpuami.interactions, host, y, device="cpu"))
    if not ours.result.equals(theirs.result):
        raise SystemExit("`interactions` differs between cuda and cpu")
    row("`interactions`", ours, f"our `cpu` on {rivals.CORES} cores, {theirs}", *speed_up(ours, theirs, 20))


def measure(kind: str, shrink: int) -> None:
    import cupy

    host, y = generate(kind, tuple(np.maximum(np.array(SHAPES[kind][1]) // shrink, 32).tolist()))
    heading("`{}`, {:,} x {:,}".format(kind, *host.shape), "gpuami", "Against", "Ratio", "Target")
    copied = on_gpu(partial(cupy.asarray, host))
    X, tree = copied.result, partial(gpuami.AMITreeClassifier, max_depth=8, prune=False, device="cuda")
    fit, from_host = on_gpu(partial(tree().fit, X, y)), on_gpu(partial(tree().fit, host, y))
    if has_xgboost():
        against_xgboost(kind, X, y, fit)
    else:
        row(f"Fit `{kind}`", fit, "no XGBoost with CUDA is installed", "", "")
    counting(X, y)
    beyond = at_most((from_host.seconds - fit.seconds) / copied.seconds, 1.5)
    row("Fit from a host array", from_host, f"beyond the fit above, a bare copy of {copied}", *beyond)
    if kind == "wide":
        against_cpu(host, X, y)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows and the columns by this")
    shrink = parser.parse_args().shrink
    Hardware("cuda").open(0)
    for kind in "wide", "dense", "tall":
        measure(kind, shrink)
    pairs(shrink)
