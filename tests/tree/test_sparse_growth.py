"""The `cpu` device grows the same trees from a sparse matrix as NumPy does from its dense form."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from gpuami import AMIForestClassifier, AMITreeClassifier, CARTClassifier
from tests.tables import assert_same_model
from tests.tree.test_growth import KINDS, variant

CATEGORICAL = [1, 5]


@pytest.fixture(autouse=True)
def forests_make_no_dense_copy(monkeypatch):
    monkeypatch.setattr("gpuami.devices.cpu.engine.CELLS_PER_STORED", 0)


def sparse_table(seed, n=600, d=120, n_classes=3):
    """Columns from full to empty: of real values on both sides of 0, of counts, and with holes.

    The strongest are rare and come late, so that a column skipped wrongly changes the tree.
    """
    rng = np.random.default_rng(seed)
    y = rng.choice(n_classes, n, p=rng.dirichlet(np.ones(n_classes)))
    X = rng.normal(size=(n, d)) + 0.4 * y[:, None]
    X[:, 1::2] = np.ceil(2 * np.abs(X[:, 1::2]))
    X[:, ::5][rng.random(X[:, ::5].shape) < 0.2] = np.nan
    X[rng.random((n, d)) > 1 / np.arange(1, d + 1)] = 0
    for column in range(d // 2, d, 3):
        X[:, column] = (y == column % n_classes - (column % 2)) & (rng.random(n) < rng.uniform(0, 0.2))
    X[:, -2] = 0
    return X, y, rng


def assert_same_on_cpu(estimator, X, y, *weights, **settings):
    settings["categorical_features"] = CATEGORICAL
    found = variant(estimator, device="cpu", n_jobs=2, **settings).fit(csr_array(X), y, *weights)
    assert_same_model(found, variant(estimator, device="numpy", **settings).fit(X, y, *weights))
    assert len(found.model_.trees[0].parent) > 3


@pytest.mark.parametrize("estimator", KINDS, ids=lambda estimator: type(estimator).__name__)
@pytest.mark.parametrize("n_classes", [2, 5])
def test_every_kind_of_tree(estimator, n_classes):
    X, y, _ = sparse_table(n_classes, n_classes=n_classes)
    assert_same_on_cpu(estimator, X, y, max_depth=8)


@pytest.mark.parametrize(
    "estimator", [AMITreeClassifier(prune=False), CARTClassifier(), AMIForestClassifier(3, 0)]
)
@pytest.mark.parametrize("least", [1, 4])
def test_weights(estimator, least):
    X, y, rng = sparse_table(0)
    weights, frequency = rng.lognormal(size=len(y)), rng.integers(0, 3, len(y))
    assert_same_on_cpu(estimator, X, y, weights, frequency, min_samples_leaf=least, max_depth=8)


@pytest.mark.parametrize("max_bins", [None, 3])
def test_a_forest_of_full_depth(max_bins):
    X, y, _ = sparse_table(1, 400)
    assert_same_on_cpu(AMIForestClassifier(3, 0), X, y, max_bins=max_bins)


def test_threads_share_the_columns_of_a_large_node():
    X, y, _ = sparse_table(2, 30_000, 40)
    assert_same_on_cpu(AMITreeClassifier(prune=False), X, y, max_depth=2)
