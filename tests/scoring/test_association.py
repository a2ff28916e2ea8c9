"""The p-values, against every table that has the same margins, and against SciPy's tests."""

import numpy as np
import pytest
from scipy import stats

from bench.significance import every_table, exact_pvalues, of_each_table
from gpuami import AMISelector
from gpuami.scoring.ranking import q_values
from gpuami.scoring.significance.contrasts import log_chi2_tail, moments

pytestmark = pytest.mark.filterwarnings("ignore:The rows are too few")


def pvalues(X, y, strata=None, **options):
    return AMISelector(device="numpy", **options).fit(X, y, strata=strata).pvalues_


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ((20, 20), (20, 20)),
        ((5, 95), (30, 70)),
        ((49, 42, 9), (50, 50)),
        ((162, 36, 2), (40, 160)),
        ((490, 420, 90), (14, 986)),
        ((980, 19, 1), (50, 950)),
        ((4, 4, 4, 4, 4), (10, 10)),
        ((200, 3, 3, 3, 3), (8, 204)),
        ((3,) * 7, (2, 19)),
        ((6, 6, 12), (6, 9, 9)),
        ((10, 90), (10, 20, 30, 40)),
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["ordered", "categorical", "quantity"])
def test_pvalues_are_valid_at_every_level(values, classes, kind):
    tables, chance = every_table(values, classes)
    X, y = of_each_table(tables)
    y = y + 0.5 if kind == "quantity" else y
    found = pvalues(X, y, categorical_features="all" if kind == "categorical" else "auto")
    assert (exact_pvalues(found, chance) <= 1.06 * found)[found < 0.2].all()


@pytest.mark.parametrize(
    ("values", "classes"), [((49, 42, 9), (50, 50)), ((162, 36, 2), (40, 160)), ((980, 19, 1), (50, 950))]
)
def test_far_in_the_tail_a_small_genotype_table_has_nearly_its_exact_pvalue(values, classes):
    tables, chance = every_table(values, classes)
    found = pvalues(*of_each_table(tables), test="shift")
    far = (found < 1e-6) & (found > 1e-12)
    ratios = (found / exact_pvalues(found, chance))[far]
    assert far.sum() >= 5 and 1 <= ratios.min() <= ratios.max() < 1.15


def test_two_values_have_fishers_pvalue():
    tables, _ = every_table((30, 30), (30, 30))
    expected = [stats.fisher_exact(table).pvalue for table in tables]
    np.testing.assert_allclose(pvalues(*of_each_table(tables)), expected, rtol=0.04)


def test_a_large_genotype_table_has_the_pvalue_of_the_trend_test():
    tables = np.array([[[2500 + s, 2500 - s], [5000, 5000], [2500 - s, 2500 + s]] for s in (100, 160, 250)])
    X, y = of_each_table(tables)
    trend = stats.chi2.sf([len(y) * np.corrcoef(x, y)[0, 1] ** 2 for x in X.T], 1)
    np.testing.assert_allclose(pvalues(X, y) * 0.9, trend, rtol=0.15)
    assert trend[-1] < 1e-20


@pytest.mark.parametrize(("n", "n_strata"), [(24, 2), (200, 3), (60, 30)])
@pytest.mark.parametrize("target", ["two", "three", "quantity"])
def test_noise_that_follows_the_strata_gives_valid_pvalues(n, n_strata, target):
    rng, strata = np.random.default_rng(n), np.arange(n) % n_strata
    signal = rng.standard_normal(n) + strata % 2
    y = {"two": signal > 0.5, "three": np.digitize(signal, [0, 1]), "quantity": signal}[target]
    shares = rng.uniform(0.01, 0.5, (n_strata, 1500))[strata]
    X = np.c_[rng.binomial(2, shares), rng.standard_normal((n, 500)) + 5 * shares[:, :500]]
    found = pvalues(X, y, strata)
    for level in 0.002, 0.01, 0.05, 0.2:
        assert (found <= level).sum() <= stats.binom.isf(1e-3, len(found), level)
    if n == 200:
        assert (found <= 0.05).mean() > 0.025 and (pvalues(X, y) <= 0.05).mean() > 0.1


def test_strata_add_up_as_in_cochran_mantel_and_haenszels_test():
    tables = np.array([[[900, 700], [300, 330]], [[200, 500], [400, 1200]], [[800, 800], [750, 850]]])
    stratum, x, y = (axis.ravel().repeat(tables.ravel()) for axis in np.indices(tables.shape))
    nulls = [stats.hypergeom(table.sum(), table[0].sum(), table[:, 0].sum()) for table in tables]
    departure = sum(table[0, 0] - null.mean() for table, null in zip(tables, nulls, strict=True))
    expected = stats.chi2.sf((departure - 0.5) ** 2 / sum(null.var() for null in nulls), 1)
    assert expected < 1e-4 and pvalues(x[:, None], y, stratum)[0] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_shift_is_found_as_by_kruskal_and_wallis(n_classes):
    rng, y = np.random.default_rng(0), np.arange(120) % n_classes
    X = rng.logistic(size=(120, 400)) + 1.4 * (y == 1)[:, None]
    rival = stats.kruskal(*(X[y == label] for label in range(n_classes))).pvalue
    assert (pvalues(X, y) < 1e-3).sum() >= 0.9 * (rival < 1e-3).sum() > 100


def test_a_quantity_is_found_as_by_spearman():
    rng = np.random.default_rng(0)
    y = rng.standard_normal(150)
    X = rng.standard_normal((150, 400)) + 0.3 * y[:, None]
    rival = np.array([stats.spearmanr(x, y).pvalue for x in X.T])
    assert (pvalues(X, np.exp(y)) < 1e-3).sum() >= 0.8 * (rival < 1e-3).sum() > 100


@pytest.mark.parametrize("quantity", [False, True])
def test_differences_that_are_no_shift_are_found(quantity):
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    noise = rng.standard_normal((4, 400))
    wider, gaps = noise[0] * (1 + 2 * y), np.where((noise[1] > 0) & (y == 1), np.nan, noise[2])
    X = np.c_[wider, gaps, 2 * rng.integers(5, size=400) + (y == (noise[3] > -1))]
    assert (pvalues(X, y + rng.random(400) * quantity) < 1e-6).all()


def test_columns_that_cannot_inform_have_a_pvalue_of_one():
    y = np.arange(60) // 30
    X = np.c_[0 * y, np.arange(60), np.arange(60) == 5, np.full(60, np.nan), y]
    assert pvalues(X, y, categorical_features="all").round(12).tolist() == [1, 1, 1, 1, 0]
    assert pvalues(X, 0 * y).tolist() == [1] * 5


def test_moments_are_those_of_the_truncated_normal():
    low, high = np.array([[-np.inf, -1, 0.5, 3, 30], [np.inf, 2, 0.6, np.inf, np.inf]])
    np.testing.assert_allclose(moments(low, high), stats.truncnorm.stats(low, high), atol=1e-8)


def test_the_tail_goes_on_where_doubles_end():
    found = log_chi2_tail(np.array([1.0, 2.0]), np.array([3600.0, 3000.0]))
    np.testing.assert_allclose(found, [np.log(2) + stats.norm.logsf(60), -1500], atol=1e-5)


def test_q_values_are_benjamini_and_hochbergs():
    given = (np.random.default_rng(2).random(300) ** 3).round(3)
    np.testing.assert_allclose(q_values(given), stats.false_discovery_control(given))
