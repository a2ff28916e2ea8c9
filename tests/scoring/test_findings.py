"""What `rank_features` finds by default, its power beside the usual tests, and its effects."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from bench import significance as studies
from bench.significance import Study
from gpuami import rank_features
from gpuami.data.genotypes import PackedGenotypes, pack
from gpuami.scoring.ranking import FewRowsWarning, InflationWarning, inflation

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def rank(X, y, **options):
    """In the order of the columns."""
    found = rank_features(X, y, device="numpy", **options)
    return found.sort_values(["class", "feature"] if "class" in found else "feature", ignore_index=True)


def test_only_a_shift_is_a_finding_unless_any_pattern_is_asked_for(rng):
    y, noise = np.arange(600) % 2, rng.standard_normal((4, 600))
    gaps = np.where((noise[1] > 0) & (y == 1), np.nan, noise[2])
    X = np.c_[
        noise[0] + y, noise[0] * (1 + 2 * y), 2 * rng.integers(5, size=600) + (y == (noise[3] > -1)), gaps
    ]
    X[:, 2] = np.where(y, X[:, 2], X[:, 2] + rng.choice([0, 2], 600))
    found = rank(X, y)
    assert (found.p_value < 0.01).tolist() == [True, False, False, False] and "pattern" not in found
    assert found.n.tolist() == [600, 600, 600, np.isfinite(gaps).sum()]
    assert (rank(X, y, missing="value").p_value < 0.01).tolist() == [True, False, False, True]
    found = rank(X, y, test="any", missing="value")
    assert found.p_value.max() < 1e-6 and found.pattern.tolist() == ["shift", "spread", "table", "table"]


def test_shallower_cells_give_no_markers(rng):
    y = np.arange(600) < 300
    counts = rng.poisson(
        np.outer(rng.lognormal(0, 0.3, 600) * np.where(y, 0.8, 1), rng.lognormal(-1, 1, 500))
    )
    X = sparse.csr_array(counts / counts.sum(axis=1, keepdims=True))
    assert (rank(X, y).q_value <= 0.05).sum() <= 5 < 50 < (rank(X, y, test="any").q_value <= 0.05).sum()


def test_any_pattern_includes_one_that_rises_and_falls_with_a_quantity(rng):
    age = rng.uniform(0, 30, 1000)
    x = (rng.standard_normal(1000) + (np.abs(age - 15) < 5))[:, None]
    found = rank(x, age, test="any")
    assert found.p_value[0] < 1e-20 and found.pattern[0] == "table" and rank(x, age).p_value[0] > 0.01


NORMAL, AGE = stats.norm.ppf(np.arange(0.5, 2000) / 2000), np.arange(600) % 60
POWER = {
    "pairs": (lambda rng: studies.matched(rng, 600, 300, 2, 0.62), studies.trend_test),
    "sets": (lambda rng: studies.matched(rng, 600, 150, 4, 0.68), studies.trend_test),
    "a quantity in strata": (lambda rng: studies.trait(rng, 600, 800, 20, 0.27), studies.regression),
    "a quantity in pairs": (lambda rng: studies.trait(rng, 600, 800, 400, 0.4), studies.regression),
    "carriers": (lambda rng: Study(studies.carriers(rng, 600, 10, 1.6 * NORMAL), NORMAL), studies.regression),
    "age": (lambda rng: Study(studies.alleles(rng, 600, 0.019 * (AGE - 30)), AGE), studies.regression),
    "weights": (lambda rng: studies.survey(rng, 600, 0.38), studies.sandwich),
}


@pytest.mark.parametrize("case", POWER)
def test_the_power_is_that_of_the_usual_test(rng, case):
    make, usual = POWER[case]
    study = make(rng)
    ours, theirs = (np.mean(p < 1e-5) for p in (study.pvalues(device="numpy"), usual(study)))
    assert ours >= 0.9 * theirs and 0.4 < theirs < 0.9


def test_matched_pairs_have_mcnemars_exact_pvalue():
    y, agreeing = np.arange(80) % 2, np.array([28, 33, 38, 40])
    X = np.where(np.arange(80)[:, None] // 2 < agreeing, y[:, None], 1 - y[:, None])
    expected = [stats.binomtest(k, 40).pvalue for k in agreeing]
    np.testing.assert_allclose(rank(X, y, strata=np.arange(80) // 2).p_value, expected, rtol=0.03)


def test_many_whole_numbers_are_still_tested_as_classes(rng):
    y = np.arange(600) % 20
    assert rank((rng.standard_normal(600) + y % 2)[:, None], y).p_value[0] < 1e-10


@pytest.mark.parametrize(
    "ordered",
    [
        pd.Series,
        lambda grades: pd.DataFrame({"grade": grades}),
        lambda grades: pa.array(grades),
        lambda grades: pl.Series(list(grades), dtype=pl.Enum(grades.categories)),
    ],
)
@pytest.mark.parametrize("levels", [["low", "high"], ["none", "mild", "bad", "worst"]])
def test_ordered_categories_keep_their_order(rng, ordered, levels):
    codes = np.arange(200) % len(levels)
    X = np.outer(codes, [0.6, -0.6]) + rng.standard_normal((200, 2))
    found = rank(X, ordered(pd.Categorical.from_codes(codes, levels, ordered=True)))
    assert found.direction.tolist() == [1, -1]
    assert (found.p_value <= rank(X, codes).p_value).all()


@pytest.mark.parametrize("target", ["two", "three", "quantity", "pairs", "weights"])
def test_the_pvalues_of_common_variants_are_not_deflated(rng, target):
    row, X = np.arange(400), studies.alleles(rng, 12_000, np.zeros(400), 0.1, 0.5)
    y = {"three": row % 3, "quantity": row + 0.5}.get(target, row % 2)
    options = {"pairs": {"strata": row // 2}, "weights": {"sample_weight": 1 + row % 5}}.get(target, {})
    assert 0.94 < inflation(rank(X, y, **options).p_value) < 1.06


def test_the_inflation_that_is_reported_is_that_of_the_pvalues_within_strata_too(rng):
    ancestry = np.arange(400) % 2
    X, y = rng.binomial(2, rng.uniform(0.3, 0.4, (2, 1500))[ancestry]), rng.random(400) < 0.2 + 0.6 * ancestry
    with pytest.warns(InflationWarning, match="finer strata") as said:
        found = rank(X, y, strata=np.arange(400) // 100)
    assert f"inflation {inflation(found.p_value):.2f}" in str(said[0].message)


def test_survey_weights_give_valid_pvalues_and_find_what_the_sample_hides():
    found = np.array(
        [studies.nonresponse(np.random.default_rng(i), 0.2).pvalues(device="numpy") for i in range(200)]
    )
    assert 3 <= (found < 0.05).sum() <= 16
    x, y = np.arange(400) % 2, np.arange(400) // 200
    assert rank(x[:, None], y, sample_weight=np.where(x == y, 3, 1)).p_value[0] < 1e-10


def test_too_few_rows_for_any_discovery_are_pointed_out(rng):
    X, y = rng.standard_normal((30, 500)), np.arange(30) % 2
    X[:, 0] += 100 * y
    with pytest.warns(FewRowsWarning, match="below 0.1, .* no discovery is possible"):
        assert rank(X[:6], y[:6]).p_value[0] == pytest.approx(0.1)
    with pytest.warns(FewRowsWarning, match="80 of the 500 columns"):
        rank(X[:10], y[:10])
    with pytest.warns(FewRowsWarning, match="below 0.25"):
        rank(X[:6], y[:6], strata=np.arange(6) // 2)
    assert rank(X[:, 1:], y).q_value.min() > 0.05


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_markers_have_their_auc_and_their_shares(rng, form):
    y = np.arange(900) % 3
    X = rng.standard_normal((900, 5)) + y[:, None]
    X = np.c_[
        X * (rng.random(X.shape) < [0.05, 0.5, 0.99, 1, 0] + 0.01 * (y == 1)[:, None]), rng.poisson(1 + y)
    ]
    X[:30, 1] = np.nan
    for row in rank(form(X), y, per_class=True).to_dict("records"):
        x = X[:, row["feature"]]
        x, inside = x[x == x], y[x == x] == row["class"]
        assert row["auc"] == pytest.approx(roc_auc_score(inside, x), abs=0.003)
        assert [row["share_in"], row["share_out"]] == [np.mean(x[inside] != 0), np.mean(x[~inside] != 0)]


def test_effects_are_taken_within_strata(rng):
    batch, y = np.arange(1000) % 2, rng.standard_normal(1000)
    X = np.c_[y + rng.standard_normal(1000), rng.standard_normal(1000) + 3 * batch]
    assert rank(X, y).correlation[0] == pytest.approx(stats.spearmanr(X[:, 0], y).statistic, abs=0.02)
    assert rank(X, y + 3 * batch, strata=batch).correlation.tolist() == pytest.approx(
        [0.7, 0], abs=3 / 1000**0.5
    )
    assert rank(X, y + batch > 0.5, strata=batch).auc[1] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("is_quantity", [False, True])
def test_an_allele_has_the_effect_that_a_regression_gives_it(rng, is_quantity):
    strata, calls = rng.integers(3, size=1500), rng.binomial(2, [0.1, 0.3, 0.5, 0], (1500, 4)).astype(np.int8)
    y = calls @ [1.5, -0.3, 0, 0] + strata + rng.logistic(size=1500)
    y = np.exp(y / 3) if is_quantity else y > 1
    calls[(rng.random(calls.shape) < 0.2) & (y > 0.5)[:, None]] = -1
    found = rank(PackedGenotypes.of(pack(calls.T), *calls.shape), y, strata=strata)
    assert found.iloc[3][["beta", "standard_error"]].isna().all()
    for j, called in enumerate(calls.T[:3] >= 0):
        terms = np.c_[calls[called, j], np.eye(3)[strata[called]]]
        if is_quantity:
            (beta, *_), (squares,), *_ = np.linalg.lstsq(terms, y[called])
            information = terms.T @ terms * (called.sum() - 4) / squares
        else:
            model = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-8).fit(terms, y[called])
            beta, information = model.coef_[0, 0], terms.T * model.predict_proba(terms).prod(axis=1) @ terms
        expected = [terms[:, 0].mean() / 2, beta, np.linalg.inv(information)[0, 0] ** 0.5]
        figures = found.loc[j, ["frequency", "beta", "standard_error"]].tolist()
        assert figures == pytest.approx(expected, rel=1e-9 if is_quantity else 0.01)


def test_matched_pairs_have_the_conditional_odds_ratio():
    y = np.arange(80) % 2
    calls = np.where(np.arange(80) < 60, y, 1 - y).astype(np.int8)
    found = rank(PackedGenotypes.of(pack(calls[None]), 80, 1), y, strata=np.arange(80) // 2)
    assert [found.beta[0], found.standard_error[0]] == pytest.approx(
        [np.log(3), (1 / 30 + 1 / 10) ** 0.5], rel=1e-3
    )
