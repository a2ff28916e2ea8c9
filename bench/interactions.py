"""The error rates and the power of `interactions`: python -m bench.interactions STUDY [WORD] [--bed FILE]

    false   how often a table with no interaction gives a pair
    lost    how many pairs that are significant when tested alone a scan of 2,000 variants loses
    power   how many planted products are found, beside statsmodels' regression on the product

WORD chooses the cases with it in their names. With `--bed`, genotypes are runs of that file's variants.
A pair is significant if its p-value is under 5% after Bonferroni's correction.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import statsmodels.api as sm
from bed_reader import open_bed
from scipy.special import expit

from bench.clock import heading, row
from gpuami import interactions

Rng = np.random.Generator
Study = tuple[Any, Any, dict[str, Any]]
D, RUNS = 200, 100
WIDE, PLANTED, SCANS = 2000, 12, 8
real: Any = None  # the genotypes of --bed


def variants(rng: Rng, n: int, rarest: float = 0.05, commonest: float = 0.5, d: int = D) -> Any:
    if real is not None:
        return real[:, (start := rng.integers(real.shape[1] - d)) : start + d].copy()
    frequencies = rng.uniform(rarest, commonest, d)
    return (rng.random((2, n, d), np.float32) < frequencies).sum(axis=0, dtype=np.uint8)


def linked(rng: Rng, n: int) -> Any:
    """Blocks of ten variants, each of which copies 85% of its neighbour's calls."""
    X = variants(rng, n)
    for j in range(D * (real is None)):
        if j % 10:
            X[:, j] = np.where(rng.random(n) < 0.85, X[:, j - 1], X[:, j])
    return X


def correlated(rng: Rng, n: int) -> Any:
    """Blocks of ten real columns with a correlation of 0.7."""
    return (
        rng.normal(size=(n, D // 20)).repeat(10, axis=1) * 0.7**0.5 + rng.normal(size=(n, D // 2)) * 0.3**0.5
    )


def centred(X: Any) -> Any:
    return np.nan_to_num(X - np.nanmean(X, axis=0))


def effects(X: Any) -> Any:
    """Five columns, of which two are neighbours, each with an odds ratio of 2.7 a unit."""
    return centred(X[:, [0, 1, 20, 40, 60]]).sum(axis=1)


def classes(rng: Rng, log_odds: Any) -> Any:
    return rng.random(len(log_odds)) < expit(log_odds)


def normal(rng: Rng, mean: Any) -> Any:
    return mean + rng.normal(size=len(mean))


def exponential(rng: Rng, mean: Any) -> Any:
    return mean + rng.exponential(size=len(mean))


def lognormal(rng: Rng, mean: Any) -> Any:
    return mean + rng.lognormal(size=len(mean))


def rare_class(rng: Rng, log_odds: Any) -> Any:
    return classes(rng, log_odds - 3.2)


def four_classes(rng: Rng, log_odds: Any) -> Any:
    return (np.outer(log_odds, [0, 1, -0.5, 0.5]) + rng.gumbel(size=(len(log_odds), 4))).argmax(axis=1)


def study(table: Callable[[Rng], Any], target: Any, effect: Callable[[Any], Any] | None = None) -> Any:
    def make(rng: Rng) -> Study:
        X = table(rng)
        return X, target(rng, np.zeros(len(X)) if effect is None else effect(X)), {}

    return make


def curves(X: Any) -> Any:
    return 0.5 * X[:, 0] ** 2 + np.sin(2 * X[:, 1]) + 2 * (X[:, 20] > 0.3) + 0.3 * np.exp(X[:, 40])


def spread(rng: Rng) -> Study:
    """Three variants change the spread, and none the mean."""
    X = linked(rng, 2000)
    return X, rng.normal(size=len(X)) * np.exp(0.4 * centred(X[:, [0, 20, 40]]).sum(axis=1)), {}


def with_gaps(rng: Rng) -> Study:
    X = correlated(rng, 2000)
    y = classes(rng, effects(X))
    return np.where(rng.random(X.shape) < 0.1, np.nan, X), y, {}


def failed_calls(rng: Rng) -> Study:
    """Among the cases, a tenth of the people have many failed calls."""
    y = classes(rng, effects(X := linked(rng, 2000)))
    is_poor = (rng.random(len(X)) < 0.1) & y
    return np.ma.MaskedArray(X, rng.random(X.shape) < 0.01 + 0.2 * is_poor[:, None]), y, {}


def tagged(rng: Rng) -> Any:
    """Variant 0 lies on the haplotypes that have both of the next two."""
    X, haplotypes = variants(rng, 4000), rng.random((2, 4000, 2)) < 0.5
    if real is None:
        X[:, 0], X[:, 1:3] = haplotypes.all(axis=2).sum(axis=0), haplotypes.sum(axis=0)
    return X


def stratified(rng: Rng, n_strata: int) -> Study:
    """Strata differ in their frequencies, in their share of cases, and in one variant's effect."""
    strata = rng.integers(n_strata, size=2000)
    X = rng.binomial(2, rng.uniform(0.05, 0.95, (n_strata, D))[strata]).astype(np.uint8)
    level, slope = (np.linspace(-1.5, 1.5, n_strata)[rng.permutation(n_strata)][strata] for _ in range(2))
    return X, classes(rng, level + slope * (X[:, 0] - 1.0)), {"strata": strata}


def matched(rng: Rng, size: int) -> Study:
    """One case in each set."""
    X = variants(rng, 2000)
    risks = (effects(X) + rng.gumbel(size=len(X))).reshape(-1, size)
    return X, (risks == risks.max(axis=1, keepdims=True)).ravel(), {"strata": np.arange(len(X)) // size}


def with_covariates(rng: Rng) -> Study:
    covariates = rng.normal(size=(len(X := variants(rng, 400)), 20))
    return X, classes(rng, 0.3 * covariates.sum(axis=1)), {"covariates": covariates}


NULLS: dict[str, Callable[[Rng], Study]] = {
    "Noise, 2,000 rows": study(lambda rng: variants(rng, 2000), classes),
    "Noise, 100 rows": study(lambda rng: variants(rng, 100), classes),
    "Noise, measurements, 200 rows": study(lambda rng: rng.lognormal(size=(200, D)), classes),
    "Rare alleles, 4% cases": study(lambda rng: variants(rng, 2000, 0.01, 0.1), rare_class),
    "Rare alleles, a normal trait": study(lambda rng: variants(rng, 2000, 0.01, 0.1), normal),
    "Rare alleles, an exponential trait": study(lambda rng: variants(rng, 2000, 0.01, 0.1), exponential),
    "Main effects, a log-normal trait": study(lambda rng: variants(rng, 2000), lognormal, effects),
    "Main effects, linked variants": study(lambda rng: linked(rng, 2000), classes, effects),
    "Main effects, four classes": study(lambda rng: linked(rng, 1000), four_classes, effects),
    "Variants that change the spread": spread,
    "Curved effects, two classes": study(lambda rng: correlated(rng, 3000), classes, lambda X: curves(X) - 2),
    "Curved effects, a quantity": study(lambda rng: correlated(rng, 3000), normal, curves),
    "Missing values in correlated measurements": with_gaps,
    "Failed calls that differ by class": failed_calls,
    "Linkage to one strong variant": study(tagged, normal, lambda X: centred(X[:, 0])),
    "2 strata": lambda rng: stratified(rng, 2),
    "40 strata": lambda rng: stratified(rng, 40),
    "Matched pairs": lambda rng: matched(rng, 2),
    "Matched sets of five": lambda rng: matched(rng, 5),
    "20 covariates, 400 rows": with_covariates,
}
# The target, the strata, the size of an effect in standard errors, and whether it is a product.
ALTERNATIVES: dict[str, tuple[Any, int, float, bool]] = {
    "Two classes": (classes, 1, 2.15, True),
    "Two classes, 40 strata": (classes, 40, 2.35, True),
    "Two classes, no trend": (classes, 1, 2.35, False),
    "4% cases": (rare_class, 1, 4.5, True),
    "Four classes": (four_classes, 1, 1.9, True),
    "A quantity": (normal, 1, 1.05, True),
    "A quantity, 40 strata": (normal, 40, 1.05, True),
    "A quantity, no trend": (normal, 3, 1.15, False),
    "An exponential trait": (exponential, 1, 1.1, True),
    "A log-normal trait": (lognormal, 1, 2.3, True),
}


def planted(rng: Rng, name: str, d: int) -> Study:
    """The first columns interact in pairs, so that about two in three pairs are significant."""
    target, n_strata, size, is_product = ALTERNATIVES[name]
    strata = rng.integers(n_strata, size=6000)
    shifts = rng.normal(0, 0.5 * (n_strata > 1), (n_strata, d + 1))
    X = rng.binomial(2, expit(rng.uniform(-1.5, 0, d) + shifts[:, 1:])[strata]).astype(np.uint8)
    sides = centred(X[:, : 2 * PLANTED] if is_product else 1.0 * (X[:, : 2 * PLANTED] == 1))
    products = sides[:, ::2] * sides[:, 1::2]
    effect = 6.1 * size * (products / np.linalg.norm(products, axis=0)).sum(axis=1)
    return X, target(rng, effect + shifts[strata, 0]), {"strata": strata} if n_strata > 1 else {}


def significant(found: Any, d: int) -> set[tuple[int, int]]:
    hits = found[found.p_value < 0.05 / math.comb(d, 2)]
    return set(zip(hits["first"], hits["second"], strict=True))


PAIRS = np.arange(2 * PLANTED).reshape(-1, 2)


def false(name: str) -> tuple[str, ...]:
    runs = (NULLS[name](np.random.default_rng([*name.encode(), seed])) for seed in range(RUNS))
    found = [significant(interactions(X, y, top=1, **options), X.shape[1]) for X, y, options in runs]
    return (f"{np.mean(list(map(bool, found))):.0%}",)


def lost(name: str) -> tuple[int, ...]:
    n_alone = n_lost = 0
    for seed in range(SCANS):
        X, y, options = planted(np.random.default_rng(seed), name, WIDE)
        alone = significant(interactions(X, y, pairs=PAIRS, **options), WIDE)
        n_alone += len(alone)
        n_lost += len(alone - significant(interactions(X, y, **options), WIDE))
    return n_alone, n_lost


def power(name: str) -> tuple[Any, ...]:
    target, n_strata, _, is_product = ALTERNATIVES[name]
    if not is_product or target is four_classes:
        return ()
    ours = theirs = 0
    for seed in range(RUNS // 2):
        X, y, options = planted(np.random.default_rng(seed), name, 2 * PLANTED)
        ours += len(significant(interactions(X, y, pairs=PAIRS, **options), WIDE))
        constants = np.eye(n_strata)[options.get("strata", np.zeros(len(y), int))]
        for a, b in PAIRS:
            design = np.column_stack([constants, X[:, a], X[:, b], X[:, a] * X[:, b]])
            fit = sm.Logit(y, design).fit(disp=0) if y.dtype == bool else sm.OLS(y, design).fit()
            theirs += fit.pvalues[-1] < 0.05 / math.comb(WIDE, 2)
    return ours, theirs, f"{ours / theirs:.0%}"


STUDIES = {
    "false": (false, NULLS, ["Runs with a false pair"]),
    "lost": (lost, ALTERNATIVES, ["Significant alone", "Lost by the scan"]),
    "power": (power, ALTERNATIVES, ["Found", "By the product's regression", "Share"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--bed")
    parser.add_argument("--runs", type=int, default=RUNS)
    given = parser.parse_args()
    RUNS = given.runs
    real = given.bed and open_bed(given.bed).read()
    measure, cases, titles = STUDIES[given.study]
    heading("Case", *titles)
    for name in cases:
        if given.word in name and (figures := measure(name)):
            row(name, *figures)
