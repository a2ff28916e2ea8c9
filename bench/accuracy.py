"""Accuracy and size on real tables: python -m bench.accuracy FOLDER [STUDY] [--seeds 2 3 4 5]

FOLDER holds NAME.csv.gz with the label in a column `class`, and an index.json that lists each table
as {"name": ..., "categorical": [...]}. Only empty cells are missing. With no index, it holds .npz files.
"""

import argparse
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from bench.clock import heading, row
from gpuami import AMIForestClassifier, AMITreeClassifier, C45Classifier, CARTClassifier
from gpuami.data.intake import learn_table

FOLDS = 5
SEEDS = [2, 3, 4, 5]  # the defaults were not chosen on these
MOST_ONE_HOT = 32
ONE_THREAD: dict[str, Any] = {"device": "cpu", "n_jobs": 1}

Table = tuple[str, Any, Any, Any]


def tables(folder: Path, only: Collection[str] = ()) -> Iterator[Table]:
    """Each table's name, numbers, labels and categorical columns."""
    for entry in json.loads((folder / "index.json").read_text()):
        if only and entry["name"] not in only:
            continue
        frame = pd.read_csv(folder / f"{entry['name']}.csv.gz", keep_default_na=False, na_values=[""])
        y = pd.factorize(frame.pop("class"), sort=True)[0]
        schema, X = learn_table(frame, entry["categorical"])
        yield entry["name"], np.ascontiguousarray(X, np.float64), y, schema.categorical


def wide_tables(folder: Path) -> Iterator[Table]:
    """The arrays `X` and `y` of each .npz file that has them."""
    for path in sorted(folder.glob("*.npz")):
        if "X" in (arrays := np.load(path)):
            X, y = arrays["X"].astype(np.float32), pd.factorize(arrays["y"].ravel(), sort=True)[0]
            yield path.stem, X, y, np.zeros(X.shape[1], bool)


def one_hot(X: Any, categorical: Any) -> Any:
    """The table as scikit-learn needs it."""
    columns = []
    for x, unordered in zip(X.T, categorical, strict=True):
        codes, values = pd.factorize(x, sort=True, use_na_sentinel=False)
        columns.append(
            codes[:, None] == np.arange(len(values)) if unordered and len(values) <= MOST_ONE_HOT else x
        )
    return np.column_stack(columns)


def folds(n_rows: int, seeds: Iterable[int]) -> Iterator[Any]:
    """Each fold's mask of the rows that are held out."""
    for seed in seeds:
        yield from np.random.RandomState(seed).permutation(n_rows) % FOLDS == np.arange(FOLDS)[:, None]


def accuracy(model: Any, X: Any, y: Any) -> float:
    return 100 * np.mean(model.predict(X) == y)


def cross_validate(
    model: Any,
    X: Any,
    y: Any,
    seeds: list[int],
    note: Callable[[Any], float],
    score: Callable[[Any, Any, Any], float] = accuracy,
) -> Any:
    """The mean over folds of the score, and of something noted about each fitted model."""
    fits = ((model.fit(X[~held], y[~held]), held) for held in folds(len(y), seeds))
    return np.mean([(score(fit, X[held], y[held]), note(fit)) for fit, held in fits], axis=0)


def leaves(model: Any) -> float:
    return model.get_n_leaves() if hasattr(model, "get_n_leaves") else np.nan


def as_taken(model: Any, X: Any, categorical: Any) -> tuple[Any, Any]:
    """The model and its table. Ours are told the categorical columns, and rivals get them one-hot."""
    if hasattr(model, "categorical_features"):
        return model.set_params(categorical_features=categorical, **ONE_THREAD), X
    return model, one_hot(X, categorical)


def compare(folder: Path, seeds: list[int], models: dict[str, Any]) -> Any:
    """Prints each table's accuracy and leaves. Returns the accuracies, shape (tables, models)."""
    heading("Table", *models)

    def show(name: str, results: Any) -> None:
        row(name, *(f"{right:.2f}" + f" ({size:,.1f})" * (not np.isnan(size)) for right, size in results))

    everything = []
    for name, X, y, categorical in (tables if (folder / "index.json").exists() else wide_tables)(folder):
        everything.append(
            [cross_validate(*as_taken(model, X, categorical), y, seeds, leaves) for model in models.values()]
        )
        show(name, everything[-1])
    right, size = np.transpose(everything, (2, 0, 1))
    show("**All**", zip(right.mean(axis=0), np.exp(np.log(size).mean(axis=0)), strict=True))
    return right


def trees(folder: Path, seeds: list[int]) -> None:
    ours = {"Default": AMITreeClassifier(), "C4.5": C45Classifier(), "CART": CARTClassifier()}
    compare(folder, seeds, {**ours, "scikit-learn": DecisionTreeClassifier(random_state=0)})


def forests(folder: Path, seeds: list[int]) -> None:
    ours, theirs = AMIForestClassifier(random_state=0), RandomForestClassifier(random_state=0)
    compare(folder, seeds, {"Forest": ours, "scikit-learn": theirs})


def lookahead(folder: Path, seeds: list[int]) -> None:
    settings = False, "auto", True
    compare(folder, seeds, {f"lookahead={each}": AMITreeClassifier(lookahead=each) for each in settings})


def distractions(folder: Path, seeds: list[int]) -> None:
    """What a row identifier and a 500-valued noise column do to the default tree."""
    heading("Added as", "Mean change in accuracy", "Worst table", "Roots taken")
    for unordered in False, True:
        changes, roots = {}, []
        for name, X, y, categorical in tables(folder):
            rng, d = np.random.default_rng(0), X.shape[1]
            noisy = np.column_stack([X, rng.permutation(len(y)), rng.integers(500, size=len(y))])
            (plain, _), (distracted, root) = (
                cross_validate(
                    AMITreeClassifier(categorical_features=mask, **ONE_THREAD),
                    table,
                    y,
                    seeds,
                    lambda model, d=d: model.model_.tree.column[0] >= d,
                )
                for table, mask in [(X, categorical), (noisy, np.append(categorical, [unordered] * 2))]
            )
            changes[name] = distracted - plain
            roots.append(root)
        worst = min(changes, key=changes.__getitem__)
        mean = f"{np.mean(list(changes.values())):+.2f}"
        row(
            "categories" if unordered else "numbers",
            mean,
            f"{worst}, {changes[worst]:+.2f}",
            f"{np.mean(roots):.0%}",
        )


def argument_parser(description: str, studies: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("study", nargs="?", choices=studies, default=next(iter(studies)))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    return parser


if __name__ == "__main__":
    studies = {study.__name__: study for study in (trees, forests, lookahead, distractions)}
    arguments = argument_parser(__doc__, studies).parse_args()
    studies[arguments.study](arguments.folder, arguments.seeds)
