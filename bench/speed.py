"""Every speed target on the CPU, beside its rival.

    python -m bench.speed [SECTION...] [--tables FOLDER] [--only TABLE...]

FOLDER holds real tables, as for `bench.accuracy`. Without it, the sections that need it are left out.
"""

import argparse
import inspect
import subprocess
import sys
import tempfile
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import gpuami
from bench import real, rivals
from bench.clock import at_most, growth_alone, heading, row, speed_up, warm
from gpuami.cli.measuring.timing import SHAPES, Timed, best_of, generate

FIT_TARGETS = {"wide": 20, "dense": 10, "tall": 3, "sparse": 2, "small": 1}
SPARSE_SHAPES = (20_000, 50_000), (50_000, 50_000), (100_000, 30_000), (200_000, 20_000)
GROWTH_TARGETS = {"tall": 1.5}
COLUMNS = "Task", "gpuami", "Against", "Ratio", "Target"
SAMPLED_COLUMNS = 1000
table = cache(generate)


def fit(X: Any, y: Any, depth: int | None = 8, device: str = "cpu", criterion: str = "ami") -> Timed:
    return warm(lambda: gpuami.AMITreeClassifier(criterion, depth, prune=False, device=device).fit(X, y))


def with_nodes(timed: Timed, nodes: int | None = None) -> str:
    return f"{timed} ({timed.result.model_.tree.n_nodes if nodes is None else nodes:,})"


@cache
def rival_fit(name: str, kind: str) -> tuple[Timed, int]:
    work, count_nodes = rivals.FITS[name]
    timed = best_of(lambda: work(*table(kind), 8))
    return timed, count_nodes(timed.result)


def kinds(only: Collection[str]) -> list[str]:
    return [kind for kind in FIT_TARGETS if not only or kind in only]


def fits(only: Collection[str]) -> None:
    """One unpruned tree of depth 8 from the raw array. Nodes are in brackets."""
    heading("Table", "gpuami", *rivals.FITS, "Against the quickest", "Target")
    for kind in kinds(only):
        ours, theirs = fit(*table(kind)), [rival_fit(name, kind) for name in rivals.FITS]
        quickest = min((timed for timed, _ in theirs), key=lambda timed: timed.seconds)
        cells = [with_nodes(*rival) for rival in theirs]
        row(
            "`{}`, {:,} x {:,}".format(kind, *SHAPES[kind][0]),
            with_nodes(ours),
            *cells,
            *speed_up(ours, quickest, FIT_TARGETS[kind]),
        )


def growth(only: Collection[str]) -> None:
    heading("Growth alone", "gpuami", "XGBoost", "LightGBM", "Against the quicker", "Target")
    for kind in kinds(only):
        X, y = table(kind)
        ours = growth_alone(X, y, "cpu", 8)
        xgboost = warm(partial(rivals.xgboost_round, rivals.xgboost_matrix(X, y), rivals.bins_for(X), 8))
        lightgbm = best_of(partial(rivals.lightgbm_round, rivals.lightgbm_matrix(X, y), 8))
        quicker = min(xgboost, lightgbm, key=lambda timed: timed.seconds)
        row(f"`{kind}`", ours, xgboost, lightgbm, *speed_up(ours, quicker, GROWTH_TARGETS.get(kind)))


def sparse() -> None:
    """One unpruned tree of depth 8, as the rows grow and the columns shrink."""
    heading(*COLUMNS)
    work, count_nodes = rivals.FITS["XGBoost"]
    for shape in SPARSE_SHAPES:
        X, y = generate("sparse", shape)
        ours, theirs = fit(X, y), best_of(partial(work, X, y, 8))
        against = f"XGBoost {with_nodes(theirs, count_nodes(theirs.result))}"
        row("`sparse`, {:,} x {:,}".format(*shape), with_nodes(ours), against, *speed_up(ours, theirs, 2))


def weights(only: Collection[str]) -> None:
    heading("Depth 8", "Weighted", "Unweighted", "Ratio", "Target")
    for kind in kinds(only):
        X, y = table(kind)
        tree = gpuami.AMITreeClassifier(max_depth=8, prune=False, device="cpu")
        weighted, base = warm(partial(tree.fit, X, y, real.uneven_weights(len(y)))), fit(X, y)
        row(
            f"`{kind}`",
            with_nodes(weighted),
            with_nodes(base),
            *at_most(weighted.seconds / base.seconds, 1.5),
        )


def trees() -> None:
    heading(*COLUMNS)
    for task, (X, y), depth, target in [
        ("Full depth, 20,000 x 200", generate("dense", (20_000, 200)), None, 20),
        ("Depth 6, 20,000 x 32, 1,000 classes", generate("dense", (20_000, 32), n_classes=1000), 6, 10),
    ]:
        ours, theirs = fit(X, y, depth), best_of(partial(rivals.scikit_learn_tree, X, y, depth))
        against = f"scikit-learn {with_nodes(theirs, theirs.result.tree_.node_count)}"
        row(task, with_nodes(ours), against, *speed_up(ours, theirs, target))
    ours, (theirs, nodes) = fit(*table("wide"), device="numpy"), rival_fit("scikit-learn", "wide")
    row(
        "Fit `wide` on `numpy`",
        with_nodes(ours),
        f"scikit-learn {with_nodes(theirs, nodes)}",
        *speed_up(ours, theirs, 5),
    )
    ours, base = (
        warm(lambda: gpuami.AID3Classifier(max_depth=5, device="cpu").fit(*table("wide"))),
        fit(*table("wide")),
    )
    row(
        "AID3 of depth 5 on `wide`",
        with_nodes(ours),
        f"our depth 8, {base}",
        *at_most(ours.seconds / base.seconds, 1.2),
    )
    X, y = generate("small", (10_000, 20))
    ours, base = (warm(partial(real.tree([]).set_params(max_depth=depth).fit, X, y)) for depth in (6, 7))
    row(
        "Default tree of depth 6, 10,000 x 20",
        ours,
        f"depth 7, {base}",
        *at_most(ours.seconds / base.seconds, 4),
    )
    for kind in FIT_TARGETS:
        ours, base = fit(*table(kind)), fit(*table(kind), criterion="gain")
        against = f"our fit with gain, {with_nodes(base)}"
        row(f"Fit `{kind}` with AMI", with_nodes(ours), against, *at_most(ours.seconds / base.seconds, 1.25))
    X, y = generate("tall", (1_000_000, 32))
    models = fit(X[:50_000], y[:50_000]).result, rivals.scikit_learn_tree(X[:50_000], y[:50_000], 8)
    ours, theirs = (warm(partial(model.predict, X)) for model in models)
    row("Predict a million rows, depth 8", ours, f"scikit-learn {theirs}", *speed_up(ours, theirs, 2))


def scores() -> None:
    from fastami import adjusted_mutual_info_mc

    heading(*COLUMNS)
    X, y = table("wide")
    ours = warm(lambda: gpuami.score_features(X, y, device="cpu"))
    part = best_of(lambda: [metrics.adjusted_mutual_info_score(y, x) for x in X.T[:SAMPLED_COLUMNS]])
    np.testing.assert_allclose(ours.result[:SAMPLED_COLUMNS], part.result, atol=1e-9, rtol=0)
    theirs = Timed(part.seconds * X.shape[1] / SAMPLED_COLUMNS, None)
    against = f"scikit-learn's AMI, {theirs} (from {SAMPLED_COLUMNS:,} columns)"
    row("`score_features` on `wide`", ours, against, *speed_up(ours, theirs, 1000))
    groups = np.random.default_rng(0).integers(256, size=len(y))
    grouped = warm(lambda: gpuami.score_features(X, y, groups=groups, device="cpu"))
    row("The same with 256 groups", grouped, "no groups", *at_most(grouped.seconds / ours.seconds, 8))
    a, b = np.random.default_rng(0).integers(1000, size=(2, 100_000))
    theirs = warm(lambda: adjusted_mutual_info_mc(a, b, seed=0))
    for device in "cpu", "numpy":
        ours = warm(partial(gpuami.adjusted_mutual_info_score, a, b, device=device))
        task = f"Two labelings, 100,000 rows, 1,000 labels, on `{device}`"
        row(task, ours, f"FastAMI's estimate, {theirs}", *speed_up(ours, theirs, 2))


def forest_fit(X: Any, y: Any, categorical: Any = "auto") -> tuple[Timed, str]:
    """A fit of 100 trees, and its time with its nodes."""
    timed = warm(partial(real.forest(categorical).fit, X, y))
    return timed, with_nodes(timed, timed.result.model_.trees.n_nodes)


def forests() -> None:
    heading(*COLUMNS)
    for task, (X, y) in ("20,000 x 500", generate("dense", (20_000, 500))), ("`wide`", table("wide")):
        (ours, shown), theirs = forest_fit(X, y), best_of(partial(rivals.scikit_learn_forest, X, y))
        their_nodes = sum(tree.tree_.node_count for tree in theirs.result.estimators_)
        against = f"scikit-learn {with_nodes(theirs, their_nodes)}"
        row(f"Forest of 100 trees, {task}", shown, against, *speed_up(ours, theirs, 3))


def forests_onedal(only: Collection[str]) -> None:
    heading(*COLUMNS)
    for kind, shape in ("dense", (20_000, 500)), ("tall", (200_000, 32)):
        if kind in kinds(only):
            X, y = generate(kind, shape)
            rivals.onedal_forest(X[:100], y[:100])  # loads the library
            (ours, shown), theirs = forest_fit(X, y), best_of(partial(rivals.onedal_forest, X, y))
            task = "Forest of 100 trees, `{}` {:,} x {:,}".format(kind, *shape)
            row(task, shown, f"oneDAL {theirs}", *speed_up(ours, theirs, 2))


def access_requests(n_rows: int = 30_000) -> tuple[Any, Any]:
    """Like Amazon's employee access data: nine columns of identifiers, and 6% of requests refused.

    Values are drawn by Zipf's law, and each has an effect of its own. Their order says nothing.
    """
    rng = np.random.default_rng(0)
    columns, signal = [], rng.standard_normal(n_rows)
    for n_values in 7000, 4200, 2400, 450, 340, 340, 180, 130, 70:
        shares = 1 / np.arange(1, n_values + 1)
        ranks = np.r_[:n_values, rng.choice(n_values, n_rows - n_values, p=shares / shares.sum())]
        columns.append(rng.permutation(n_values)[rng.permutation(ranks)])
        signal += 0.6 * rng.standard_normal(n_values)[columns[-1]]
    return np.column_stack(columns).astype(np.float32), signal > np.quantile(signal, 0.94)


def many_categories() -> None:
    heading(*COLUMNS)
    X, y = access_requests()
    (ours, shown), theirs = forest_fit(X, y, list(range(9))), warm(partial(rivals.onedal_forest, X, y))
    task = "Forest of 100 trees, 30,000 x 9 with 70 to 7,000 categories"
    row(task, shown, f"oneDAL on codes, {theirs}", *speed_up(ours, theirs, 2))
    with tempfile.TemporaryDirectory() as folder:
        ours.result.save(path := Path(folder, "model"))
        size = path.stat().st_size / 1e6
    row("Its saved file", f"{size:.1f} MB", "", "", "under 10 MB" + " (missed)" * (size >= 10))


def process(*arguments: str) -> Timed:
    """A whole Python process."""
    run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    return best_of(run, least=3)


def commands() -> None:
    heading(*COLUMNS)
    with tempfile.TemporaryDirectory() as folder:

        def write(kind: str, shape: tuple[int, int]) -> str:
            X, y = generate(kind, shape)
            path = Path(folder, f"{kind}-{shape[0]}.csv")
            pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv(path, index=False)
            return str(path)

        path, read = write("small", (2000, 20)), "import sys, pandas; frame = pandas.read_csv(sys.argv[1])"
        tree = "import sklearn.tree as t; y = frame.pop('label'); t.DecisionTreeClassifier().fit(frame, y)"
        ours, theirs = (
            process("-m", "gpuami", "train", path),
            process("-c", f"{read}; {tree}", path),
        )
        row(
            "`gpuami train`, 2,000 x 20",
            ours,
            f"pandas and scikit-learn, {theirs}",
            *speed_up(ours, theirs, 1),
        )
        path = write("wide", (2000, 20_000))
        ours, theirs = process("-m", "gpuami", "rank", path), process("-c", read, path)
        row(
            "`gpuami rank`, 2,000 x 20,000",
            ours,
            f"`pandas.read_csv`, {theirs}",
            *at_most(ours.seconds / theirs.seconds, 1.5),
        )
        header, body = Path(path).read_text().split("\n", 1)
        Path(path).write_text(f"{header}\n{body * 10}")
        longer = process("-m", "gpuami", "rank", path)
        row(
            "The same with ten times the rows",
            longer,
            "the above",
            *at_most(longer.seconds / ours.seconds, 12),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    generated = (
        fits,
        growth,
        sparse,
        weights,
        trees,
        scores,
        forests,
        forests_onedal,
        many_categories,
        commands,
    )
    sections: dict[str, Any] = {
        each.__name__.replace("_", "-"): each for each in (*generated, *real.SECTIONS)
    }
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="\n".join(sections))
    parser.add_argument("--tables", type=Path, metavar="FOLDER", dest="folder")
    parser.add_argument(
        "--only", nargs="+", default=(), metavar="TABLE", help="real tables, or generated kinds"
    )
    given = parser.parse_args()
    possible = [name for name, section in sections.items() if given.folder or section in generated]
    for name in set(given.sections) - set(possible):
        parser.error(f"{name} needs --tables" if name in sections else f"there is no section {name!r}")
    for section in map(sections.__getitem__, given.sections or possible):
        section(*(getattr(given, name) for name in inspect.signature(section).parameters))


if __name__ == "__main__":
    main()
