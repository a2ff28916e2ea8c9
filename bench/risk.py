"""Noisy classes and many categories, beside what people deploy: python -m bench.risk FOLDER [STUDY]

FOLDER holds Parquet files. Each has two classes in `target`, and marks its test rows in `is_test`. Text
columns are categories. Every model runs on one thread, from the frame.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from bench.accuracy import ONE_THREAD
from bench.clock import heading, row
from gpuami import AMIForestClassifier, AMITreeClassifier

LEAST_PROBABILITY = 0.001
CONSTRAINED_COLUMNS = 3

Part = tuple[pd.DataFrame, Any]


def tables(folder: Path) -> Iterator[tuple[str, Part, Part]]:
    """Each table's name, its training rows and its test rows."""
    for path in sorted(folder.glob("*.parquet")):
        frame = pd.read_parquet(path)
        is_test, y = frame.pop("is_test").to_numpy(), frame.pop("target").to_numpy()
        text = frame.select_dtypes(exclude="number").astype("str").fillna("").astype("category")
        frame[text.columns] = text
        yield path.stem, (frame[~is_test], y[~is_test]), (frame[is_test], y[is_test])


def encoded_tree(X: pd.DataFrame) -> Any:
    encoder = TargetEncoder(cv=StratifiedKFold(shuffle=True, random_state=0))
    return make_pipeline(
        make_column_transformer(
            (encoder, make_column_selector(dtype_include="category")), remainder="passthrough"
        ),
        DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=16, min_samples_leaf=0.01, random_state=0),
    )


def lightgbm(X: pd.DataFrame) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_jobs=1, verbose=-1)


def catboost(X: pd.DataFrame) -> Any:
    from catboost import CatBoostClassifier

    text = X.select_dtypes("category").columns.tolist()
    return CatBoostClassifier(200, cat_features=text, thread_count=1, verbose=0, allow_writing_files=False)


OURS: dict[str, Callable[..., Any]] = {
    "Default tree": partial(AMITreeClassifier, **ONE_THREAD),
    "Tree of 16 leaves": partial(AMITreeClassifier, max_leaf_nodes=16, **ONE_THREAD),
    "Default forest": partial(AMIForestClassifier, random_state=0, **ONE_THREAD),
}
RIVALS = {"scikit-learn, 16 leaves": encoded_tree, "LightGBM": lightgbm, "CatBoost, 200 rounds": catboost}


def judge(model: Any, training: Part, test: Part) -> tuple[float, float, float]:
    """ROC-AUC, log loss and the seconds of the fit. All but slow fits are timed three times."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 2:
        start = perf_counter()
        model.fit(*training)
        times.append(perf_counter() - start)
    rates = model.predict_proba(test[0])[:, 1]
    clipped = rates.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return roc_auc_score(test[1], rates), log_loss(test[1], clipped), min(times)


def compare(folder: Path, makers: dict[str, Callable[[Part], Any]]) -> None:
    def show(name: str, results: Any) -> None:
        row(name, *(f"{area:.4f}, {loss:.4f}, {1000 * seconds:,.0f} ms" for area, loss, seconds in results))

    heading("Table: ROC-AUC, log loss, fit", *makers)
    everything = []
    for name, training, test in tables(folder):
        everything.append([judge(make(training), training, test) for make in makers.values()])
        show(name, everything[-1])
    areas, losses, times = np.transpose(everything, (2, 0, 1))
    show("**All**", zip(areas.mean(axis=0), losses.mean(axis=0), gmean(times), strict=True))


def rivals(folder: Path) -> None:
    ours = {name: lambda _, make=make: make() for name, make in OURS.items()}
    compare(folder, ours | {name: lambda part, make=make: make(part[0]) for name, make in RIVALS.items()})


def monotone(folder: Path) -> None:
    """The columns of numbers with the strongest rank correlation are constrained in its direction."""

    def constrained(make: Callable[..., Any], training: Part) -> Any:
        X, y = training
        trend = X.select_dtypes("number").rank().corrwith(pd.Series(y, X.index, float)).dropna()
        strongest = trend[trend.abs().nlargest(CONSTRAINED_COLUMNS).index]
        return make(monotonic_cst=np.sign(strongest).astype(int).to_dict())

    makers: dict[str, Any] = {}
    for name, make in OURS.items():
        makers |= {name: lambda _, make=make: make(), f"{name}, constrained": partial(constrained, make)}
    compare(folder, makers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("study", nargs="?", choices=["rivals", "monotone"], default="rivals")
    given = parser.parse_args()
    (rivals if given.study == "rivals" else monotone)(given.folder)
