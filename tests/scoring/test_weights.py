import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import mutual_info_score

from gpuami import AMISelector, rank_features, score_features

NUMPY = {"device": "numpy"}


def table(n=300, seed=0):
    """Whole numbers and reals with holes; the first two of each tell about three classes."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n)
    signal = np.outer(y, [1, 0.5, 0, 0]) + rng.normal(size=(n, 4))
    X = np.hstack([signal.round().clip(0, 3), signal + rng.normal(size=(n, 4))])
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y, rng


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("missing", ["value", "omit"])
def test_frequency_gives_the_scores_of_the_repeated_rows(device, form, missing):
    X, y, rng = table()
    groups = rng.integers(3, size=len(y))
    frequency = rng.integers(4, size=len(y)) * (groups != 1)
    rows, settings = np.arange(len(y)).repeat(frequency), {"missing": missing, "device": device}
    found = score_features(form(X), y, groups=groups, frequency=frequency, **settings)
    assert found[[0, 2]] == pytest.approx(score_features(X[rows], y[rows], groups=groups[rows], **settings))
    assert not found[1].any() and found[0, 0] > 0.1


@pytest.mark.parametrize("missing", ["value", "omit"])
def test_weighted_scores_are_free_of_scale_and_device(device, missing):
    X, y, rng = table()
    weights = rng.lognormal(size=len(y))
    expected = score_features(X, y, sample_weight=weights, missing=missing, **NUMPY)
    assert (
        score_features(X, y, sample_weight=1e6 * weights, missing=missing, device=device) == expected
    ).all()
    assert (
        score_features(X, y, sample_weight=np.full(len(y), 7), **NUMPY) == score_features(X, y, **NUMPY)
    ).all()


def test_weighted_gain_is_the_information_of_the_weighted_table():
    X, y, rng = table()
    x, weights = np.nan_to_num(X[:, 0], nan=9).astype(int), rng.integers(1, 50, size=len(y))
    expected = mutual_info_score(x.repeat(weights), y.repeat(weights))
    found = score_features(x[:, None], y, criterion="gain", sample_weight=weights / 7, **NUMPY)
    assert found == pytest.approx([expected], rel=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_omitting_is_scoring_the_rows_that_are_left_though_the_heavy_ones_go(form):
    X, y, rng = table()
    X, weights = X[:, :4], rng.lognormal(size=len(y)) * np.where(np.isnan(X[:, 0]), 30, 1)
    found = score_features(form(X), y, sample_weight=weights, missing="omit", **NUMPY)
    for j, present in enumerate(~np.isnan(X.T)):
        alone = score_features(X[present][:, [j]], y[present], sample_weight=weights[present], **NUMPY)
        assert found[j] == pytest.approx(alone[0], abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"per_class": True}, {"missing": "omit"}, {"is_quantity": True}])
def test_frequency_gives_the_tests_of_the_repeated_rows(options):
    X, y, rng = table()
    options, frequency, strata = dict(options), rng.integers(4, size=len(y)), rng.integers(2, size=len(y))
    y = y + rng.normal(size=len(y)) if options.pop("is_quantity", False) else y
    rows = np.arange(len(y)).repeat(frequency)
    pd.testing.assert_frame_equal(
        rank_features(X, y, strata=strata, frequency=frequency, **options, **NUMPY),
        rank_features(X[rows], y[rows], strata=strata[rows], **options, **NUMPY),
    )


@pytest.mark.parametrize("method", ["marginal", "cmim", "jmi", "mrmr"])
def test_the_selector_follows_frequencies_and_weights(method):
    X, y, rng = table()
    frequency, selector = rng.integers(4, size=len(y)), AMISelector(5, method=method, **NUMPY)
    rows = np.arange(len(y)).repeat(frequency)
    assert (
        selector.fit(X, y, frequency=frequency).order_.tolist()
        == selector.fit(X[rows], y[rows]).order_.tolist()
    )
    is_heavy = np.arange(len(y)) < 50
    X[is_heavy], X[is_heavy, 3] = rng.permutation(X[is_heavy]), y[is_heavy]
    weights = np.where(is_heavy, 100, 1) * rng.uniform(0.5, 1, len(y))
    assert selector.fit(X, y).order_[0] != 3 == selector.fit(X, y, sample_weight=weights).order_[0]


@pytest.mark.parametrize("method", ["cmim", "jmi", "mrmr"])
def test_a_panel_needs_no_memory_for_repeats(method):
    X, y, rng = table()
    frequency, selector = rng.integers(1, 4, size=len(y)), AMISelector(3, method=method, **NUMPY)
    expected = selector.fit(X[:, :4], y, frequency=1000 * frequency).order_.tolist()
    selector.set_params(memory_limit="3MB").fit(X[:, :4], y, frequency=10**6 * frequency)
    assert selector.order_.tolist() == expected and expected[0] == 0


@pytest.mark.parametrize("kind", ["lognormal", "balanced", "one heavy row"])
def test_weights_make_no_discoveries_in_noise(kind):
    rng, n = np.random.default_rng(0), 600
    y = rng.random(n) < (0.05 if kind == "balanced" else 0.5)
    X = np.hstack(
        [rng.normal(size=(n, 300)), rng.random((n, 700)) < 0.02, y[:, None] + 0.3 * rng.normal(size=(n, 1))]
    )
    weights = {
        "lognormal": rng.lognormal(size=n),
        "balanced": np.where(y, 19, 1),
        "one heavy row": np.where(np.arange(n) == 0, 25, 1),
    }[kind]
    selector = AMISelector(**NUMPY).fit(X, y, sample_weight=weights)
    assert selector.order_.tolist() == [1000]
    assert (selector.pvalues_ < 0.01).mean() < 0.02


def test_weighted_p_values_are_the_same_on_every_device(device):
    X, y, rng = table()
    weights = rng.lognormal(size=len(y))
    found = AMISelector(device=device).fit(X, y, sample_weight=weights).pvalues_
    assert (found == AMISelector(**NUMPY).fit(X, y, sample_weight=weights).pvalues_).all()
    assert found[0] < 1e-6


def test_weights_that_undo_a_biased_sample_undo_its_discovery():
    x, y = np.repeat([0, 0, 1, 1], [400, 100, 100, 400]), np.repeat([0, 1, 0, 1], [400, 100, 100, 400])
    selector = AMISelector(**NUMPY)
    assert selector.fit(x[:, None], y).pvalues_ < 1e-50
    assert selector.fit(x[:, None], y, sample_weight=np.where(x == y, 1, 4)).pvalues_ > 0.5
