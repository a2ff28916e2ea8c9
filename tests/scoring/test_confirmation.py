"""The regressions that confirm a pair, against statsmodels, and on tables that have no interaction."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from statsmodels.discrete.conditional_models import ConditionalLogit

from gpuami.scoring.pairs.confirmation import log_p_value
from gpuami.scoring.pairs.regression import deviance, regress
from tests.scoring.test_interactions import search


def dummies(*columns):
    return np.column_stack([pd.get_dummies(column, drop_first=True).to_numpy(float) for column in columns])


def cohort(n=3000):
    """Two linked variants, the second with failed calls; covariates, of which one has gaps; and log odds."""
    rng = np.random.default_rng(0)
    a = rng.binomial(2, 0.4, n)
    b = np.where(rng.random(n) < 0.3, a, rng.binomial(2, 0.4, n))
    age, site = rng.normal(50, 10, n) + 3 * a, rng.choice(["north", "south", "west"], n)
    effect = 0.3 * (a == 1) + 0.4 * (a - 1) * (b - 1) + 0.05 * (age - 50) + 0.5 * (site == "west")
    X = np.column_stack([a, np.where(rng.random(n) < 0.05, np.nan, b)])
    covariates = pd.DataFrame({"age": np.where(rng.random(n) < 0.02, np.nan, age), "site": site})
    kept = ~np.isnan(X[:, 1] + covariates.age.to_numpy())
    null = np.column_stack([np.ones(n), age, dummies(site, a, b)])[kept]
    return rng, X, covariates, effect, kept, null


def with_product(null, X):
    return np.column_stack([null, X[:, 0] * X[:, 1]])


@pytest.mark.parametrize("n_strata", [1, 40, 1500])
def test_a_quantity_gets_the_linear_regression(n_strata):
    rng, X, covariates, effect, kept, null = cohort()
    strata = np.arange(len(X)) % n_strata
    y = 1000 + 5 * (effect + rng.normal(size=len(X)) + rng.normal(size=n_strata)[strata])
    found = search(X, y, covariates=covariates, strata=strata).iloc[0]
    columns = pd.DataFrame(np.column_stack([y[kept], with_product(null[:, 1:], X[kept])]))
    within = (columns - columns.groupby(strata[kept]).transform("mean")).to_numpy()
    model = sm.OLS(within[:, 0], within[:, 1:])
    model.df_resid = kept.sum() - len(set(strata[kept])) - (within.shape[1] - 1)
    fit = model.fit()
    assert found.n == kept.sum()
    assert (found.beta, found.standard_error) == pytest.approx((fit.params[-1], fit.bse[-1]), rel=1e-6)
    # The allowance for uneven spread and long tails is small where there are none.
    assert 0.9 < np.log(found.p_value * 2 / 3) / np.log(fit.pvalues[-1]) < 1.001


def test_two_classes_get_the_logistic_regression():
    rng, X, covariates, effect, kept, null = cohort()
    y = np.where(rng.random(len(X)) < expit(effect - 1), "well", "ill")
    found, is_later = search(X, y, covariates=covariates).iloc[0], y[kept] == "well"
    small, large = (
        sm.GLM(is_later, design, sm.families.Binomial()).fit()
        for design in (null, with_product(null, X[kept]))
    )
    assert (found.beta, found.standard_error) == pytest.approx((large.params[-1], large.bse[-1]), rel=1e-4)
    score = small.score_test(exog_extra=X[kept].prod(axis=1)[:, None])[0].item()
    statistic = min(score, small.deviance - large.deviance) * (1 - null.shape[1] / kept.sum())
    assert stats.chi2.isf(found.p_value * 2 / 3, 1) == pytest.approx(statistic, rel=1e-3)


def test_matched_pairs_get_the_conditional_logistic_regression():
    rng, X, covariates, effect, kept, null = cohort(1000)
    risks, sets = (2 * effect + rng.gumbel(size=len(X))).reshape(-1, 2), np.arange(len(X)) // 2
    y = (risks == risks.max(axis=1, keepdims=True)).ravel()
    found = search(X, y, covariates=covariates, strata=sets).iloc[0]
    with pytest.warns(UserWarning, match="Dropped"):  # the pairs that have lost a row
        model = ConditionalLogit(1 * y[kept], with_product(null[:, 1:], X[kept]), groups=sets[kept])
    fit = model.fit(method="newton")
    assert (found.beta, found.standard_error) == pytest.approx((fit.params[-1], fit.bse[-1]), rel=1e-3)
    assert np.log(found.p_value) == pytest.approx(np.log(fit.pvalues[-1] * 3 / 2), rel=0.15)


def test_more_classes_get_the_multinomial_regression():
    rng, X, covariates, effect, kept, null = cohort()
    y = (np.outer(effect, [0, 1, -1, 2]) + np.array([0, 1, 0, -1]) + rng.gumbel(size=(len(X), 4))).argmax(
        axis=1
    )
    small, large = (sm.MNLogit(y[kept], design).fit(disp=0) for design in (null, with_product(null, X[kept])))
    outcome, n = 1.0 * (y[kept] == np.arange(4)[:, None]), kept.sum()
    ours = regress(outcome, np.zeros(n, int), null.T[1:])
    assert deviance(outcome, ours.fitted) == pytest.approx(-2 * small.llf, abs=0.01)
    found = search(X, y, covariates=covariates).iloc[0]
    start = np.vstack([small.params, np.zeros(3)]).ravel("F")
    gradient = large.model.score(start)
    score = -gradient @ np.linalg.solve(large.model.hessian(start), gradient)
    statistic = min(score, 2 * (large.llf - small.llf)) * (1 - null.shape[1] / n)
    assert stats.chi2.isf(found.p_value * 2 / 3, 3) == pytest.approx(statistic, rel=2e-3)
    assert np.isnan(found.beta) and np.isnan(found.standard_error)


@pytest.mark.parametrize("missing", ["value", "omit"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_unordered_columns_get_the_test_of_their_table(missing, n_classes):
    rng = np.random.default_rng(1)
    X = rng.integers(0, [3, 5], (1500, 2)).astype(float)
    X[X[:, 0] == 2, 1] %= 3  # two cells are empty
    y = np.digitize(X[:, 0] + 0.4 * X.prod(axis=1) + 2 * rng.normal(size=1500), [1, 2][: n_classes - 1])
    X[rng.random(1500) < 0.1, 1] = np.nan
    found = search(X, y, missing=missing, categorical_features="all").iloc[0]
    kept = ~np.isnan(X[:, 1]) | (missing == "value")
    a, b = np.nan_to_num(X[kept], nan=9).T
    fit = sm.MNLogit(y[kept], sm.add_constant(dummies(a, b))).fit(disp=0)
    observed, expected = pd.crosstab([a, b], y[kept]), pd.DataFrame(fit.predict()).groupby([a, b]).sum()
    tests = [
        stats.power_divergence(observed.to_numpy(), expected.to_numpy(), axis=None, lambda_=k) for k in (0, 1)
    ]
    degrees = (len(observed) - len(set(a)) - len(set(b)) + 1) * (n_classes - 1)
    assert found.p_value == pytest.approx(stats.chi2.sf(min(test[0] for test in tests), degrees), rel=2e-3)
    assert found.n == kept.sum() and np.isnan(found.beta)


def test_the_product_of_measurements_is_in_their_own_units():
    rng = np.random.default_rng(2)
    X = rng.normal([170, 0.002], [10, 0.001], (5000, 2))
    y = np.sin(X[:, 0] / 10) + 30 * X.prod(axis=1) + rng.normal(size=5000)
    found = search(X, y).iloc[0]
    assert found.standard_error == pytest.approx(1 / (10 * 0.001 * 5000**0.5), rel=0.05)
    assert abs(found.beta - 30) < 3 * found.standard_error


def variants(rng, n, rarest=0.05, commonest=0.5):
    return rng.binomial(2, rng.uniform(rarest, commonest, 150), (n, 150))


def spread(rng):
    X = variants(rng, 2000, 0.05, 0.2)
    return X, rng.normal(size=2000) * 2.0 ** X[:, :3].sum(axis=1), None


def matched_sets(rng):
    X = variants(rng, 2000)
    risks = (1.5 * X[:, :5].sum(axis=1) + rng.gumbel(size=2000)).reshape(-1, 5)
    return X, (risks == risks.max(axis=1, keepdims=True)).ravel(), np.arange(2000) // 5


NULLS = {
    "few rows": lambda rng: (variants(rng, 60), np.arange(60) % 2, None),
    "even classes": lambda rng: (variants(rng, 1000), np.arange(1000) % 2, None),
    "a rare class": lambda rng: (variants(rng, 1000), np.arange(1000) < 30, None),
    "a skewed trait": lambda rng: (variants(rng, 2000, 0.02, 0.1), rng.lognormal(size=2000), None),
    "a spread that differs": spread,
    "matched sets": matched_sets,
}


@pytest.mark.parametrize("name", NULLS)
def test_p_values_of_noise_are_valid(name):
    X, y, strata = NULLS[name](np.random.default_rng(5))
    p_values = search(X, y, strata=strata, top=200).p_value
    for level in 1e-2, 1e-3, 1e-4, 1e-6:
        assert (p_values < level).sum() <= stats.poisson.isf(0.002, level * 11_175)
    if name == "even classes":
        assert (p_values < 1e-2).sum() > 0.6 * 112


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize("curve", [np.positive, np.square, np.exp, lambda x: 2 * (x > 0.3)])
def test_the_effects_of_correlated_measurements_are_no_interaction(numeric, curve):
    rng = np.random.default_rng(6)
    X = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 20_000)
    effect = curve(X[:, 0]) + X[:, 1]
    y = effect + rng.exponential(size=len(X)) if numeric else rng.random(len(X)) < expit(effect)
    X[rng.random(len(X)) < 0.1, 0] = np.nan
    assert search(X, y).p_value[0] > 0.003


@pytest.mark.parametrize("edges", [None, [1], [-1, 0, 1]])
def test_a_target_that_main_effects_decide_has_no_interaction(edges):
    X = np.random.default_rng(7).normal(size=(10_000, 2))
    y = X[:, 0] + 0.6 * X[:, 1]
    assert search(X, y if edges is None else np.digitize(y, edges)).p_value[0] > 0.05


def test_the_tail_goes_on_beyond_the_least_double():
    for statistic in 1300.0, 1500.0, 1e6:
        assert log_p_value(statistic, 4) == pytest.approx(np.log1p(statistic / 2) - statistic / 2, rel=1e-8)
