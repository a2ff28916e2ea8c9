"""The validity and the power of `rank_features`' p-values: python -m bench.significance

Every table is generated from a seed, and no result depends on the hardware.
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats

from gpuami import rank_features
from gpuami.scoring.ranking import FewRowsWarning, InflationWarning, inflation
from gpuami.scoring.significance.views import TESTS

Array = NDArray[Any]
Generator = np.random.Generator

LEVELS = (0.05, 0.001, 0.00001)
GENOME_WIDE = 5e-8
MARGINS = [
    ((49, 42, 9), (50, 50)),
    ((25, 50, 25), (30, 70)),
    ((162, 36, 2), (40, 160)),
    ((98, 84, 18), (100, 100)),
    ((980, 19, 1), (50, 950)),
    ((490, 420, 90), (14, 986)),
    ((250, 250, 100), (300, 300)),
    ((320, 160, 100), (120, 460)),
]


class Study(NamedTuple):
    X: Any
    y: Any
    strata: Any = None
    weights: Any = None

    def pvalues(self, **options: Any) -> Array:
        found = rank_features(self.X, self.y, strata=self.strata, sample_weight=self.weights, **options)
        return found.sort_values("feature").p_value.to_numpy()


def centred(values: Array, strata: Any) -> Array:
    """Less the mean of each stratum. Missing values become 0."""
    codes = np.zeros(len(values), int) if strata is None else strata
    members, present = sparse.csr_array(codes == np.arange(codes.max() + 1)[:, None]) * 1.0, values == values
    means = members @ np.where(present, values, 0) / (members @ present).clip(min=1)
    return np.where(present, values - means[codes], 0)


def trend_test(study: Study) -> Array:
    """Cochran, Mantel and Haenszel's; without strata, Cochran and Armitage's."""
    x, y = centred(study.X, study.strata), centred(study.y, study.strata)
    codes = np.zeros(len(y), int) if study.strata is None else study.strata
    variances = np.bincount(codes, y**2) / (np.bincount(codes) - 1)
    return stats.chi2.sf((y @ x) ** 2 / (variances[codes] @ x**2), 1)


def regression(study: Study) -> Array:
    """The t test of a linear regression with an intercept for each stratum."""
    x, y = centred(study.X, study.strata), centred(np.asarray(study.y, float), study.strata)
    explained = (y @ x) ** 2 / (x**2).sum(axis=0) / (y @ y)
    degrees = len(y) - len(np.unique(study.strata if study.strata is not None else 0)) - 1
    return stats.f.sf(degrees * explained / (1 - explained), 1, degrees)


def fisher(study: Study) -> Array:
    carriers, cases, hits = study.X[:, 0].sum(), study.y.sum(), study.y @ study.X
    tables = (
        [[k, carriers - k], [cases - k, len(study.y) - cases - carriers + k]] for k in range(carriers + 1)
    )
    return np.array([stats.fisher_exact(table).pvalue for table in tables])[hits]


def sandwich(study: Study) -> Array:
    """The score test of a weighted regression, with the variance that surveys use."""
    x, y = (part - np.average(part, axis=0, weights=study.weights) for part in (study.X, study.y))
    terms = x * (study.weights * y)[:, None]
    return stats.chi2.sf(terms.sum(axis=0) ** 2 / (terms**2).sum(axis=0), 1)


def alleles(rng: Generator, d: int, log_odds: Array, least: float = 0.3, most: float = 0.3) -> Array:
    """Genotypes with allele frequencies from `least` to `most`, moved by each row's `log_odds`."""
    odds = np.exp(log_odds, dtype=np.float32)[:, None] / (
        1 / rng.uniform(least, most, d).astype(np.float32) - 1
    )
    return sum((rng.random(odds.shape, np.float32) < odds / (1 + odds)).view(np.uint8) for _ in range(2))  # type: ignore[return-value]


def carriers(rng: Generator, d: int, count: int, log_odds: Array) -> Array:
    """So many rows of each column have a 1."""
    keys = rng.gumbel(size=(len(log_odds), d)) + log_odds[:, None]
    return (keys >= np.partition(keys, -count, axis=0)[-count]).astype(int)


def matched(rng: Generator, d: int, sets: int, size: int, effect: float, *frequencies: float) -> Study:
    """One case in each set."""
    strata, y = np.divmod(np.arange(sets * size), size)
    return Study(
        alleles(rng, d, effect * (y == 0) + rng.normal(0, 0.3, sets)[strata], *frequencies),
        1 * (y == 0),
        strata,
    )


def trait(rng: Generator, d: int, n: int, n_strata: int, effect: float, *frequencies: float) -> Study:
    """The strata differ by three times as much as the rows within them."""
    strata, own = np.arange(n) % n_strata, rng.standard_normal(n)
    X = alleles(rng, d, effect * own + rng.normal(0, 0.3, n_strata)[strata], *frequencies)
    return Study(X, own + rng.normal(0, 3, n_strata)[strata], strata)


def survey(rng: Generator, d: int, effect: float) -> Study:
    """A fifth of the population is a group, which makes half of the sample. Weights also vary at random."""
    y = np.arange(2000) % 2
    return Study(alleles(rng, d, effect * y), y, None, np.where(y, 1, 4) * rng.lognormal(0, 0.5, len(y)))


def power(d: int) -> None:
    print(f"Power at {GENOME_WIDE:g}, ours and the usual test's")
    rng = np.random.default_rng(0)
    normal, ill, age, grade = (
        rng.standard_normal(5000),
        1 * (np.arange(5000) < 250),
        rng.integers(20, 80, 2000),
        rng.integers(5, size=2000),
    )
    pairs = np.arange(200) // 2
    paired = (
        rng.normal(0, 2, (100, d))[pairs]
        + rng.standard_normal((200, d))
        + 0.95 * (np.arange(200) % 2)[:, None]
    )
    cases: list[tuple[str, Study, Callable[[Study], Array]]] = [
        ("1,000 matched pairs", matched(rng, d, 1000, 2, 0.41), trend_test),
        ("400 sets of a case and four controls", matched(rng, d, 400, 5, 0.49), trend_test),
        ("100 pairs, normal columns", Study(paired, np.arange(200) % 2, pairs), trend_test),
        ("a quantity in 20 strata", trait(rng, d, 2000, 20, 0.21), regression),
        ("a quantity in 1,000 pairs", trait(rng, d, 2000, 1000, 0.3), regression),
        ("10 carriers and a quantity", Study(carriers(rng, d, 10, 1.95 * normal), normal), regression),
        ("20 carriers and 5% cases", Study(carriers(rng, d, 20, 3.05 * ill), ill), fisher),
        ("age in years", Study(alleles(rng, d, 0.0122 * (age - 50)), age), regression),
        ("five ordered grades", Study(alleles(rng, d, 0.15 * (grade - 2)), grade), regression),
        ("survey weights", survey(rng, d, 0.46), sandwich),
        (
            "lognormal weights",
            Study(alleles(rng, d, 0.15 * normal), normal, None, rng.lognormal(0, 0.7, 5000)),
            sandwich,
        ),
    ]
    for name, study, usual in cases:
        given = study._replace(y=pd.Categorical(grade, ordered=True)) if study.y is grade else study
        ours, theirs = (np.mean(p <= GENOME_WIDE) for p in (given.pvalues(), usual(study)))
        print(f"  {name}: {ours:.2f}, {theirs:.2f} by {usual.__name__}; {ours / theirs:.0%}", flush=True)


def nonresponse(rng: Generator, share: float) -> Study:
    """In the population the column and the class are independent. Those with both answer a fifth as often."""
    chances = np.outer([1 - share, share], [0.8, 0.2]).ravel() * [1, 1, 1, 0.2]
    cells = rng.choice(4, 2000, p=chances / chances.sum())
    return Study((cells // 2)[:, None], cells % 2, None, np.where(cells == 3, 5.0, 1))


def shares(p_values: Array) -> str:
    return ", ".join(f"{np.mean(p_values <= level):.2g}" for level in LEVELS)


def calibration(d: int, runs: int, test: str) -> None:
    print(f"Noise: the share of p-values at or below {', '.join(map(str, LEVELS))}, and their inflation")

    def common(rng: Generator, n: int) -> Array:
        return alleles(rng, d, np.zeros(n), 0.05, 0.5)

    def rare(rng: Generator, n: int) -> Array:
        return alleles(rng, d, np.zeros(n), 0.001, 0.01)

    def mostly_zero(rng: Generator, n: int) -> Array:
        return rng.random((n, d)) * (rng.random((n, d)) < 0.3 * rng.random(d))

    row = np.arange(1000)
    cases: dict[str, Callable[[Generator], Study]] = {
        "common variants, 2 classes": lambda rng: Study(common(rng, 1000), row % 2),
        "common variants, 3 classes": lambda rng: Study(common(rng, 1000), row % 3),
        "common variants, 200 matched pairs": lambda rng: matched(rng, d, 200, 2, 0, 0.05, 0.5),
        "common variants, a quantity in 20 strata": lambda rng: trait(rng, d, 1000, 20, 0, 0.05, 0.5),
        "common variants, lognormal weights": lambda rng: Study(
            common(rng, 1000), row % 2, None, rng.lognormal(size=1000)
        ),
        "rare variants, 10% cases": lambda rng: Study(rare(rng, 1000), row % 10 == 0),
        "rare variants, 200 sets of five": lambda rng: matched(rng, d, 200, 5, 0, 0.005, 0.05),
        "rare variants, a quantity that is mostly 0": lambda rng: Study(
            rare(rng, 1000), rng.random(1000) * (row < 50)
        ),
        "rare variants, 10% cases, lognormal weights": lambda rng: Study(
            rare(rng, 1000), row % 10 == 0, None, rng.lognormal(size=1000)
        ),
        "normal, 40 rows in 2 classes": lambda rng: Study(rng.standard_normal((40, d)), row[:40] % 2),
        "normal, 30 rows in 3 classes": lambda rng: Study(rng.standard_normal((30, d)), row[:30] % 3),
        "normal, a quantity in 100 rows": lambda rng: Study(rng.standard_normal((100, d)), row[:100] + 0.5),
        "mostly zero, 3% cases": lambda rng: Study(mostly_zero(rng, 500), row[:500] < 15),
    }
    for name, make in cases.items():
        found = np.concatenate([make(np.random.default_rng(seed)).pvalues(test=test) for seed in range(runs)])
        print(f"  {name}: {shares(found)}; {inflation(found):.2f}", flush=True)
    draws = (nonresponse(np.random.default_rng(seed), 0.2).pvalues() for seed in range(400 * runs))
    print(f"  weights for nonresponse, {400 * runs:,} tables: {shares(np.concatenate(list(draws)))}")


def every_table(values: Sequence[int], classes: Sequence[int]) -> tuple[Array, Array]:
    """All the tables with these margins, shape (tables, values, classes), and the chance of each."""
    free = np.indices(np.minimum.outer(values[:-1], classes[:-1]).ravel() + 1)
    tables = np.zeros((free[0].size, len(values), len(classes)), int)
    tables[:, :-1, :-1] = free.reshape(len(values) - 1, len(classes) - 1, -1).transpose(2, 0, 1)
    tables[:, :-1, -1] = values[:-1] - tables[:, :-1].sum(axis=2)
    tables[:, -1] = classes - tables.sum(axis=1)
    tables = tables[tables.min(axis=(1, 2)) >= 0]
    return tables, stats.random_table(values, classes).pmf(tables)


def of_each_table(tables: Array) -> tuple[Array, Array]:
    """A column for each table, and the classes that they share."""
    n_tables, n_values, n_classes = tables.shape
    values = np.tile(np.arange(n_values, dtype=np.uint8), n_tables * n_classes)
    X = values.repeat(tables.swapaxes(1, 2).ravel()).reshape(n_tables, -1).T
    return X, np.arange(n_classes).repeat(tables[0].sum(axis=0))


def exact_pvalues(found: Array, chance: Array) -> Array:
    """For each table, the chance of those whose p-value is as small."""
    order = found.argsort()
    return chance[order].cumsum()[np.searchsorted(found[order], found * (1 + 1e-7), side="right") - 1]


def tail() -> None:
    print("Every genotype table with these margins: p-values from 1e-12 to 1e-6 over the exact ones")
    for margins in MARGINS:
        tables, chance = every_table(*margins)
        found = Study(*of_each_table(tables)).pvalues()
        ratios = (found / exact_pvalues(found, chance))[(found > 1e-12) & (found < 1e-6)]
        print(f"  {margins}: {ratios.min():.2f} to {ratios.max():.2f} in {len(ratios):,} tables")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=10, help="tables of 10,000 columns of noise for each figure"
    )
    parser.add_argument("--test", choices=TESTS, default="shift", help="for the noise")
    parser.add_argument("--only", choices=["power", "calibration", "tail"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", FewRowsWarning)
    warnings.simplefilter("ignore", InflationWarning)
    studies = {
        "power": partial(power, 2000),
        "calibration": partial(calibration, 10_000, options.runs, options.test),
        "tail": tail,
    }
    for name in [options.only] if options.only else studies:
        studies[name]()


if __name__ == "__main__":
    main()
