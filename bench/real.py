"""The sections of `bench.speed` that need real tables. Each times both sides on one table, then the next."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer

from bench import accuracy, rivals
from bench.clock import heading, row
from gpuami import AMIForestClassifier, AMITreeClassifier
from gpuami.cli.measuring.timing import best_of

PATIENCE = 0.25  # seconds for each side on each table
Work = Callable[[], Any]


class Table(NamedTuple):
    """`X` is float32, with a code for each category and NaN where missing. `filled` has -1 there."""

    name: str
    X: Any
    filled: Any
    y: Any
    categorical: list[int]


def tables(folder: Path, only: Collection[str]) -> Iterator[Table]:
    for name, X, y, categorical in accuracy.tables(folder, only):
        for column in np.flatnonzero(categorical):
            codes = pd.factorize(X[:, column], sort=True)[0]
            X[:, column] = np.where(codes < 0, np.nan, codes)
        X = X.astype(np.float32)
        yield Table(name, X, np.where(np.isnan(X), -1, X), y, np.flatnonzero(categorical).tolist())


def tree(categorical: Any) -> Any:
    return AMITreeClassifier(categorical_features=categorical, device="cpu")


def forest(categorical: Any) -> Any:
    return AMIForestClassifier(100, 0, categorical_features=categorical, device="cpu")


def uneven_weights(n_rows: int) -> Any:
    return np.random.default_rng(0).lognormal(size=n_rows)


def compare(
    titles: tuple[str, str, str],
    found: Iterator[Table],
    sides: Callable[[Table], tuple[Work, Work]],
    target: float,
    floor: float | None = None,
) -> None:
    """How many times as fast the first side is as the second. `floor` is the target for the worst table."""
    heading(*titles, "Times as fast", "Target")
    ratios = {}
    for table in found:
        ours, theirs = (best_of(work, least=2, patience=PATIENCE) for work in sides(table))
        ratios[table.name] = theirs.seconds / ours.seconds
        row(table.name, ours, theirs, f"{ratios[table.name]:.2f}x", "")
    if not ratios:
        return
    worst = min(ratios, key=ratios.__getitem__)
    for name, ratio, least in [
        (f"Geometric mean of {len(ratios)}", geometric_mean(ratios.values()), target),
        (f"Worst: {worst}", ratios[worst], floor),
    ]:
        if least is not None:
            row(name, "", "", f"{ratio:.2f}x", f"{least:.2g}x" + " (missed)" * (ratio < least))


def trees(t: Table, depth: int | None) -> tuple[Work, Work]:
    ours = tree(t.categorical).set_params(max_depth=depth)
    return partial(ours.fit, t.X, t.y), partial(rivals.scikit_learn_tree, t.filled, t.y, depth)


def real_tree(folder: Path, only: Collection[str]) -> None:
    titles = "Default tree, categories declared", "gpuami", "scikit-learn"
    compare(titles, tables(folder, only), partial(trees, depth=None), 6, 1)


def real_small_tree(folder: Path, only: Collection[str]) -> None:
    compare(("Depth 3", "gpuami", "scikit-learn"), tables(folder, only), partial(trees, depth=3), 1)


def forests(t: Table, rival: Callable[[Any, Any], Any]) -> tuple[Work, Work]:
    return partial(forest([]).fit, t.filled, t.y), partial(rival, t.filled, t.y)


def real_forest(folder: Path, only: Collection[str]) -> None:
    for name, rival, target in ("oneDAL", rivals.onedal_forest, 3), ("fastforest", rivals.fast_forest, 5):
        titles = "Forest, the same numbers", "gpuami", name
        compare(titles, tables(folder, only), partial(forests, rival=rival), target, 1)


def real_forest_categories(folder: Path, only: Collection[str]) -> None:
    def sides(t: Table) -> tuple[Work, Work]:
        return partial(forest(t.categorical).fit, t.X, t.y), partial(rivals.onedal_forest, t.filled, t.y)

    compare(("Forest, categories declared", "gpuami", "oneDAL on codes"), tables(folder, only), sides, 1, 0.4)


def predictions(t: Table, declared: bool) -> tuple[Work, Work]:
    X, categorical = (t.X, t.categorical) if declared else (t.filled, [])
    ours, theirs = forest(categorical).fit(X, t.y), rivals.onedal_forest(t.filled, t.y)
    return partial(ours.predict_proba, X), partial(theirs.predict_proba, t.filled)


def real_predict(folder: Path, only: Collection[str]) -> None:
    titles = "Forest's `predict_proba`, the same numbers", "gpuami", "oneDAL"
    compare(titles, tables(folder, only), partial(predictions, declared=False), 2)


def real_predict_categories(folder: Path, only: Collection[str]) -> None:
    titles = "Forest's `predict_proba`, categories declared", "gpuami", "oneDAL on codes"
    compare(titles, tables(folder, only), partial(predictions, declared=True), 2)


def real_text(folder: Path) -> None:
    def sides(t: Table) -> tuple[Work, Work]:
        X = TfidfTransformer().fit_transform(csr_array(t.filled))
        return partial(forest([]).fit, X, t.y), partial(rivals.scikit_learn_forest, X, t.y)

    compare(("Forest, sparse TF-IDF", "gpuami", "scikit-learn"), tables(folder, ["pcmac"]), sides, 2)


def weighings(t: Table, make: Callable[[Any], Any]) -> tuple[Work, Work]:
    fit = partial(make(t.categorical).fit, t.X, t.y)
    return partial(fit, sample_weight=uneven_weights(len(t.y))), fit


def real_tree_weights(folder: Path, only: Collection[str]) -> None:
    titles = "Default tree", "Weighted", "Unweighted"
    compare(titles, tables(folder, only), partial(weighings, make=tree), 1 / 1.5, 1 / 1.5)


def real_forest_weights(folder: Path, only: Collection[str]) -> None:
    titles = "Forest", "Weighted", "Unweighted"
    compare(titles, tables(folder, only), partial(weighings, make=forest), 1 / 1.5, 1 / 1.5)


SECTIONS = (
    *(real_tree, real_small_tree, real_forest, real_forest_categories, real_predict, real_predict_categories),
    *(real_text, real_tree_weights, real_forest_weights),
)
