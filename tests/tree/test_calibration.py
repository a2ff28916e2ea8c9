import re

import numpy as np
import pytest

import gpuami
from gpuami import AMITreeClassifier


def risks(seed, n, intercept):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 6))
    return X, rng.random(n) < 1 / (1 + np.exp(intercept - 1.5 * X[:, 0] + X[:, 1] - (X[:, 2] > 1)))


@pytest.mark.parametrize("intercept", [0, 3, 5.5, 7])
@pytest.mark.parametrize("settings", [{}, {"max_depth": 3}, {"class_weight": {True: 3}}])
def test_the_mean_probability_is_the_rate_in_training(intercept, settings):
    X, y = risks(0, 8000, intercept)
    model = AMITreeClassifier(**settings).fit(X, y)
    weights = np.where(y, settings.get("class_weight", {True: 1})[True], 1)
    assert model.get_n_leaves() > 2
    found = np.average(model.predict_proba(X)[:, 1], weights=weights)
    assert found == pytest.approx(np.average(y, weights=weights), rel=0.01)


def test_each_of_several_rare_classes_keeps_its_rate():
    X, y = risks(1, 8000, 4)
    y = y * (1 + (X[:, 3] > 1))
    np.testing.assert_allclose(
        AMITreeClassifier().fit(X, y).predict_proba(X).mean(axis=0), np.bincount(y) / len(y), 0.01
    )


def test_a_row_that_stops_at_the_root_gets_the_rate_in_training():
    X, y = risks(2, 8000, 5.5)
    assert AMITreeClassifier().fit(X, y).predict_proba(np.full((1, 6), np.nan))[0, 1] == pytest.approx(
        y.mean()
    )


def test_three_rows_of_a_rare_class_are_not_a_certainty():
    x = np.repeat([0, 1, 2], [4000, 400, 3])
    y = np.r_[np.arange(4000) < 20, np.arange(400) < 65, np.ones(3)]
    model = AMITreeClassifier().fit(x[:, None], y)
    assert model.get_n_leaves() == 3 and 0.2 < model.predict_proba([[2]])[0, 1] < 0.6


def test_text_and_rules_give_first_what_is_predicted(tmp_path):
    X, y = risks(3, 8000, 4)
    AMITreeClassifier().fit(X, y).save(tmp_path / "model")
    model = gpuami.load(tmp_path / "model")
    rates = model.predict_proba(X)[np.unique(model.apply(X), return_index=True)[1], 1]
    printed = [float(rate) / 100 for rate in re.findall(r"->.*?([\d.]+)%", model.to_text())]
    confidences = [float(rate) / 100 for rate in re.findall(r"confidence ([\d.]+)%", model.to_rules())]
    np.testing.assert_allclose(sorted(printed), sorted(rates), atol=5e-4)
    np.testing.assert_allclose(sorted(confidences), sorted(np.maximum(rates, 1 - rates)), atol=5e-4)
    assert rates @ np.unique(model.apply(X), return_counts=True)[1] == pytest.approx(y.sum(), rel=0.01)
