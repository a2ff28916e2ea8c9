from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_selection import SelectFromModel

import gpuami
from gpuami import AMIForestClassifier
from gpuami.tree.growing import out_of_bag
from gpuami.tree.growing.forest import Forest


def one_signal(seed, n=3000):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=n), rng.integers([2, 2, 5, 20], size=(n, 4)), rng.normal(size=n)])
    return X, rng.random(n) < 1 / (1 + np.exp(-X[:, 0]))


@pytest.mark.parametrize("oob_score", [True, False])
def test_the_only_useful_column_is_selected(oob_score):
    forest = AMIForestClassifier(50, 0, oob_score=oob_score, categorical_features=[3, 4])
    selector = SelectFromModel(forest).fit(*one_signal(0))
    assert selector.get_support(indices=True).tolist() == [0]
    assert selector.estimator_.feature_importances_[0] > 0.8
    assert selector.estimator_.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("n_classes", [2, 7])
def test_a_split_earns_its_covariance_with_the_unseen_rows(device, monkeypatch, n_classes):
    X, y = one_signal(1, 400)
    y, weights = y * (1 + np.arange(len(y)) % (n_classes - 1)), 1 + np.arange(len(y)) % 3
    forests, grow = [], Forest.grow
    monkeypatch.setattr(Forest, "grow", lambda self, *a: forests.append(self) or grow(self, *a))
    forest = AMIForestClassifier(4, 0, max_depth=6, device=device).fit(X, y, weights)
    bags = np.unpackbits(forests[0].bags.in_bag.view(np.uint8), axis=1, count=len(y), bitorder="little") > 0
    expected, amounts = np.zeros(6), np.eye(n_classes)[y] * weights[:, None]
    for tree, bag in zip(forest.estimators_, bags, strict=True):
        paths, nodes = tree.decision_path(X), tree.model_.tree
        seen, unseen = paths[bag].T @ amounts[bag], paths[~bag].T @ amounts[~bag]
        for child, parent in enumerate(nodes.parent[1:], 1):
            surplus = unseen[child] - unseen[child].sum() * unseen[parent] / max(unseen[parent].sum(), 1)
            expected[nodes.column[parent]] += seen[child] / seen[child].sum() @ surplus
    np.testing.assert_allclose(
        forest.feature_importances_, expected.clip(0) / expected.clip(0).sum(), atol=1e-6
    )


def test_frequencies_earn_as_repeated_rows_do():
    X, y = one_signal(2, 500)
    frequency = np.random.default_rng(0).integers(4, size=len(y))
    given = AMIForestClassifier(10, 0).fit(X, y, frequency=frequency)
    repeated = AMIForestClassifier(10, 0).fit(X.repeat(frequency, axis=0), y.repeat(frequency))
    np.testing.assert_array_equal(given.feature_importances_, repeated.feature_importances_)
    assert given.feature_importances_.any()


def strobl(seed):
    """Strobl and others' null case: a real column, and categories of 2 to 20 values."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=120), rng.integers([2, 4, 10, 20], size=(120, 4))])
    forest = AMIForestClassifier(20, seed, categorical_features=[1, 2, 3, 4], device="cpu")
    return forest.fit(X, rng.integers(2, size=120))


def test_noise_earns_nothing():
    assert sum(strobl(seed).feature_importances_.any() for seed in range(100)) <= 10


def test_no_column_of_noise_is_favoured(monkeypatch):
    monkeypatch.setattr(out_of_bag, "STANDARD_ERRORS", -np.inf)
    earned = np.array([strobl(seed).model_.earned for seed in range(300)])
    assert (abs(earned.mean(axis=0)) < 3 * earned.std(axis=0) / np.sqrt(len(earned))).all()


def test_importances_are_saved(tmp_path):
    forest = AMIForestClassifier(10, 0).fit(*one_signal(3))
    forest.save(tmp_path / "model")
    np.testing.assert_array_equal(
        gpuami.load(tmp_path / "model").feature_importances_, forest.feature_importances_
    )


@pytest.mark.parametrize("source", ["format1", "format2", None])
def test_a_forest_without_importances_says_why_and_works_otherwise(source):
    if source:
        forest = gpuami.load(Path(__file__).parent / "saved" / source / "forest.gpuami")
    else:
        forest = AMIForestClassifier(3, max_samples=1.0).fit(*one_signal(0, 100))
    with pytest.raises(ValueError, match=r"drew every row.*earlier gpuami.*Train it again"):
        forest.feature_importances_  # noqa: B018
    assert not hasattr(forest, "feature_importances_") and forest.to_text().startswith("Forest of")
