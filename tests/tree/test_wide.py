"""The default tree on tables with more columns than rows."""

import numpy as np
import pytest
from scipy import sparse

from gpuami import AMITreeClassifier
from tests.tables import assert_same_model


def markers(seed, n=60, n_classes=6):
    """Each class raises 100 of 2,000 columns."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 2000)), np.arange(n) % n_classes
    X[:, : 100 * n_classes] += 2.5 * (np.arange(n_classes).repeat(100) == y[:, None])
    return X, y


def test_many_telling_columns_lower_the_minimum_gain():
    models = [AMITreeClassifier().fit(*markers(seed, 42)) for seed in range(5)]
    assert min(model.get_n_leaves() for model in models) >= 6


def test_noise_is_one_leaf_and_one_true_column_is_two():
    n_leaves = []
    for rng in map(np.random.default_rng, range(20)):
        X = rng.normal(size=(80, 2000))
        n_leaves.append(AMITreeClassifier().fit(X, rng.random(80) < 0.5).get_n_leaves())
        assert AMITreeClassifier().fit(X, X[:, 77] > 0).model_.tree.column.tolist() == [77, -1, -1]
    assert n_leaves.count(1) >= 17


@pytest.mark.parametrize("n_classes", [3, 12, 40])
def test_noise_of_many_classes_is_one_leaf(n_classes):
    rngs = map(np.random.default_rng, range(20))
    trees = (
        AMITreeClassifier().fit(rng.normal(size=(600, 20)), rng.integers(n_classes, size=600)) for rng in rngs
    )
    assert sum(tree.get_n_leaves() == 1 for tree in trees) >= 17


def test_of_columns_that_divide_the_rows_alike_the_widest_gap_is_tested():
    rng = np.random.default_rng(0)
    X, y = rng.random((40, 100)), np.arange(40) % 2
    X[:, [3, 50, 60]] += y[:, None] * [1.1, -9, 2]
    model = AMITreeClassifier().fit(X, y)
    assert model.model_.tree.column.tolist() == [50, -1, -1]
    assert model.score(X, y) == 1


def test_every_device_and_container_gives_the_same_wide_tree(device):
    X, y = markers(0, 42)
    X = X[:, ::10].clip(min=0)
    expected = AMITreeClassifier(device="cpu").fit(X, y)
    for given in X, sparse.csr_array(X):
        assert_same_model(AMITreeClassifier(device=device).fit(given, y), expected)
