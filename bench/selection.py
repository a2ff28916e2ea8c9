"""What `AMISelector`, `rank_features` and the panels find, beside the usual tests: python -m bench.selection

Generated tables need nothing. The real ones are read from `--data`; docs/selection.md says which they are.
No result depends on the hardware.
"""

import argparse
import tarfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.significance import Study, trend_test
from gpuami import AMISelector, rank_features
from gpuami.files.reading import read_training
from gpuami.scoring.ranking import InflationWarning

Array = NDArray[Any]

FDR, COLUMNS, TRUE = 0.05, 10_000, 300
EXPRESSION = ("allaml", "prostate-ge", "tox-171", "warpar10p", "warppie10p")
PLINK_HITS = ("rs870041", "rs10882596", "rs7088765", "rs4918933", "rs4918928", "rs2025850")


def pvalues(X: Array, y: Array, strata: Array | None = None, **options: Any) -> Array:
    return np.asarray(AMISelector(**options).fit(X, y, strata=strata).pvalues_)


def discoveries(p: Array) -> Array:
    return stats.false_discovery_control(np.nan_to_num(p, nan=1)) <= FDR


def kruskal(X: Array, y: Array) -> Array:
    return stats.kruskal(*(X[y == label] for label in np.unique(y))).pvalue


def two_classes(rng: np.random.Generator, n: int, change: Callable[[Array], Array]) -> tuple[Any, ...]:
    X, y = rng.standard_normal((2 * n, COLUMNS)), np.arange(2 * n) % 2
    X[1::2, :TRUE] = change(X[1::2, :TRUE])
    return X, y, None, kruskal(X, y)


def genotypes(rng: np.random.Generator, n_strata: int) -> tuple[Any, ...]:
    strata = np.arange(1000) % n_strata
    y = (rng.random(1000) < 0.5 + 0.2 * (strata - strata.mean())).astype(int)
    odds = rng.uniform(0.1, 1, (n_strata, COLUMNS))[strata]
    odds[y == 1, :TRUE] *= 1.35
    X = np.where(rng.random(odds.shape) < 0.02, np.nan, rng.binomial(2, odds / (1 + odds)))
    return X, y, strata if n_strata > 1 else None, trend_test(Study(X, y, strata))


def quantity(rng: np.random.Generator) -> tuple[Any, ...]:
    X, y = rng.standard_normal((200, COLUMNS)), rng.standard_normal(200)
    X[:, :TRUE] += 0.25 * y[:, None]
    return X, y, None, trend_test(Study(stats.rankdata(X, axis=0), stats.rankdata(y)))


def power(runs: int) -> None:
    print(f"True columns found of {TRUE} in {COLUMNS:,} (false share): any pattern, shift, the usual test")
    cases: dict[str, Callable[[np.random.Generator], tuple[Any, ...]]] = {
        "shifted": lambda rng: two_classes(rng, 50, lambda z: z + 0.7),
        "wider": lambda rng: two_classes(rng, 100, lambda z: 2.2 * z),
        "a quarter shifted": lambda rng: two_classes(
            rng, 100, lambda z: z + 2.5 * (rng.random(z.shape) < 0.25)
        ),
        "two modes": lambda rng: two_classes(rng, 100, lambda z: z / 2 + rng.choice([-1.2, 1.2], z.shape)),
        "genotypes": partial(genotypes, n_strata=1),
        "genotypes in 3 strata": partial(genotypes, n_strata=3),
        "a numeric target": quantity,
    }
    for name, make in cases.items():
        results = []
        for seed in range(runs):
            X, y, strata, rival = make(np.random.default_rng(seed))
            found = [
                discoveries(p)
                for p in (*(pvalues(X, y, strata, test=test) for test in ("any", "shift")), rival)
            ]
            results.append([(part[:TRUE].sum(), part[TRUE:].sum() / max(part.sum(), 1)) for part in found])
        print(
            f"  {name}: {', '.join(f'{true:.0f} ({false:.1%})' for true, false in np.mean(results, axis=0))}"
        )


def load(path: Path) -> tuple[Array, Array]:
    with np.load(path) as file:
        return file["X"].astype(float), file["y"].ravel()


def markers(data: Path) -> None:
    X = sparse.load_npz(data / "pbmc.npz")
    with np.load(data / "pbmc.npz") as file:
        y, genes = file["y"], file["genes"]
    doubted, errors = [], []
    for label, part in rank_features(X, y, per_class=True).groupby("class"):
        print(f"  pbmc, {label}: {' '.join(genes[part.feature[:10]])}")
        theirs = stats.mannwhitneyu(X[y == label].toarray(), X[y != label].toarray())
        doubted += list(theirs.pvalue[part.feature[part.q_value < 0.01]] > 0.05)
        errors.append(
            np.abs(theirs.statistic[part.feature] / (y == label).sum() / (y != label).sum() - part.auc).max()
        )
    print(f"    of {len(doubted):,} markers at q < 0.01, Wilcoxon's p is over 0.05 for {sum(doubted)}")
    print(f"    the AUC is within {max(errors):.4f} of the exact one")


def real(data: Path, runs: int) -> None:
    print("Discoveries: by any pattern, by shift, and Kruskal and Wallis's")
    for name in EXPRESSION:
        X, y = load(data / f"{name}.npz")
        found = pvalues(X, y), pvalues(X, y, test="shift"), kruskal(X, y)
        print(f"  {name}: {', '.join(f'{discoveries(p).sum():,}' for p in found)}")
    markers(data)
    with TemporaryDirectory() as folder, tarfile.open(data / "two-ancestries.tar.xz") as archive:
        archive.extractall(folder, filter="data")
        study = read_training(Path(folder, "study.bed"))
        ancestry = pd.read_csv(Path(folder, "ancestry.txt"), sep=" ", index_col="IID").ancestry[study.ids]
    found = rank_features(study.X, study.y, strata=ancestry.to_numpy())
    names = np.array(study.names)[found.feature].tolist()
    print(f"  study.bed within ancestry: PLINK's hits are at {[names.index(hit) + 1 for hit in PLINK_HITS]}")
    print(f"    {(found.q_value <= FDR).sum()} discoveries; the least p-value is {found.p_value[0]:.2g}")
    is_first, draws = (ancestry == ancestry.iloc[0]).to_numpy(), 10 * runs
    phenotypes = np.random.default_rng(0).random((draws, len(is_first))) < np.where(is_first, 0.6, 0.4)
    clean = sum(not discoveries(Study(study.X, y, is_first).pvalues()).any() for y in phenotypes)
    print(f"    a phenotype from ancestry alone has no discovery in {clean} of {draws} draws")


def usual_mrmr(X: Array, y: Array) -> Sequence[int]:
    """The F statistic over the mean correlation with the chosen columns."""
    with warnings.catch_warnings(action="ignore"):  # of constant columns
        relevance, standard = np.nan_to_num(f_classif(X, y)[0]), StandardScaler().fit_transform(X)
    chosen, redundancy = [int(relevance.argmax())], np.zeros(X.shape[1])
    while len(chosen) < 10:
        redundancy += np.abs(standard.T @ standard[:, chosen[-1]] / len(y)).clip(min=0.001)
        merit = relevance / redundancy
        merit[chosen] = -1
        chosen.append(int(merit.argmax()))
    return chosen


def accuracy(X: Array, y: Array, method: str, seed: int) -> float:
    """Of a logistic regression on ten columns, which are chosen within each training fold."""
    scores = []
    for train, test in RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=seed).split(X, y):
        if method == "usual mRMR":
            kept = usual_mrmr(X[train], y[train])
        else:
            kept = AMISelector(10, None, method=method).fit(X[train], y[train]).order_
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[train][:, kept], y[train])
        scores.append(model.score(X[test][:, kept], y[test]))
    return float(np.mean(scores))


def panels(data: Path, seed: int) -> None:
    print(f"Accuracy with ten columns, on {', '.join(EXPRESSION)}")
    tables = [load(data / f"{name}.npz") for name in EXPRESSION]
    for method in "cmim", "jmi", "mrmr", "marginal", "usual mRMR":
        scores = [accuracy(X, y, method, seed) for X, y in tables]
        print(f"  {method}: {', '.join(f'{score:.1%}' for score in scores)}; mean {np.mean(scores):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    parser.add_argument("--runs", type=int, default=5, help="seeded tables for each figure")
    parser.add_argument("--seed", type=int, default=0, help="of the panels' folds")
    parser.add_argument("--only", choices=["power", "real", "panels"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", InflationWarning)
    studies: dict[str, Callable[[], None]] = {
        "power": partial(power, options.runs),
    }
    if options.data is not None:
        studies["real"] = partial(real, options.data, options.runs)
        studies["panels"] = partial(panels, options.data, options.seed)
    elif options.only not in (None, *studies):
        parser.error(f"--only {options.only} needs --data")
    for name in [options.only] if options.only else studies:
        studies[name]()


if __name__ == "__main__":
    main()
