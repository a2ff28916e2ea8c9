"""A forest that chooses its own `min_samples_split`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss

import gpuami
from gpuami import AMIForestClassifier
from tests.tables import assert_same_model


def table(seed, n, noise):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + noise * rng.normal(size=n) > noise


def test_noisy_classes_get_large_leaves_and_better_probabilities():
    (X, y), (rows, labels) = table(0, 5000, 3), table(1, 5000, 3)
    sized, whole = (AMIForestClassifier(50, 0, min_samples_split=size).fit(X, y) for size in ("auto", 2))
    assert sized.min_samples_split_ > 30 and whole.min_samples_split_ == 2
    assert 4 * sized.model_.trees.n_nodes < whole.model_.trees.n_nodes
    assert log_loss(labels, sized.predict_proba(rows)) < log_loss(labels, whole.predict_proba(rows))


@pytest.mark.parametrize(
    ("n", "noise", "settings"), [(3000, 0, {}), (150, 3, {}), (1000, 3, {"max_samples": 1.0})]
)
def test_clean_classes_few_rows_and_whole_samples_get_no_limit(n, noise, settings):
    assert AMIForestClassifier(30, 0, **settings).fit(*table(0, n, noise)).min_samples_split_ == 2


def test_the_size_that_it_chose_gives_the_same_forest(device, tmp_path):
    X, y = table(0, 600, 3)
    sized = AMIForestClassifier(14, 0, max_depth=6, device=device).fit(X, y)
    assert sized.min_samples_split_ > 2
    assert_same_model(sized, AMIForestClassifier(14, 0, max_depth=6, device="cpu").fit(X, y))
    given = AMIForestClassifier(14, 0, max_depth=6, min_samples_split=sized.min_samples_split_).fit(X, y)
    assert_array_equal(given.predict_proba(X), sized.predict_proba(X))
    sized.save(tmp_path / "model")
    assert gpuami.load(tmp_path / "model").min_samples_split_ == sized.min_samples_split_
