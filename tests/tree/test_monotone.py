import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

import gpuami
from gpuami import AMIForestClassifier, AMITreeClassifier
from tests.tables import assert_same_model

DIRECTIONS = [1, -1, 0, 0]
KINDS = {
    "tree": AMITreeClassifier(),
    "unpruned": AMITreeClassifier(prune=False),
    "look-ahead": AMITreeClassifier(max_depth=4),
    "leaves": AMITreeClassifier(max_leaf_nodes=9, class_weight="balanced"),
    "forest": AMIForestClassifier(5, 0),
    "forest of pure leaves": AMIForestClassifier(3, 0, min_samples_split=2, max_depth=8),
}


def table(seed, n=2000, waves=1.5):
    """With `waves`, the truth itself is not monotone."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 3)), rng.integers(5, size=n)])
    logit = X[:, 0] + waves * np.sin(4 * X[:, 0]) - X[:, 1] * (1 + waves * X[:, 2]) + X[:, 3] % 2
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, rng.random(n) < 1 / (1 + np.exp(-logit))


def constrained(estimator, **settings):
    given = {"monotonic_cst": DIRECTIONS, "categorical_features": [3]} | settings
    return type(estimator)(**estimator.get_params() | given)


def steps(model, X, column):
    """How each row's probability changes along a grid of one column."""
    grid = np.tile(X, (41, 1))
    grid[:, column] = np.linspace(-3, 3, 41).repeat(len(X))
    return np.diff(model.predict_proba(grid)[:, 1].reshape(41, -1), axis=0)


@pytest.mark.parametrize("estimator", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.filterwarnings("ignore::gpuami.DriftWarning")
def test_no_step_goes_the_wrong_way(estimator, is_weighted):
    (X, y), (rows, _) = table(0), table(1, 300)
    weights = np.random.default_rng(0).lognormal(size=len(y)) if is_weighted else None
    rows[::7, 3] = 9  # an unseen category stops a row early
    model = constrained(estimator).fit(X, y, weights)
    assert steps(model, rows, 0).min() >= 0 >= steps(model, rows, 1).max()
    assert steps(model, rows, 0).max() > 0
    free = constrained(estimator, monotonic_cst=None).fit(X, y, weights)
    assert steps(free, rows, 0).min() < 0 or steps(free, rows, 1).max() > 0


def test_true_constraints_cost_nothing():
    rows, labels = table(9, 5000, waves=0)

    def area(directions):
        trees = (
            constrained(KINDS["tree"], monotonic_cst=directions).fit(*table(seed, 5000, 0))
            for seed in range(4)
        )
        return np.mean([roc_auc_score(labels, tree.predict_proba(rows)[:, 1]) for tree in trees])

    assert area(DIRECTIONS) > area(None) - 0.005


@pytest.mark.parametrize("name", ["look-ahead", "forest of pure leaves"])
def test_every_device_gives_the_same_constrained_model(device, name, tmp_path):
    X, y = table(2, 600)
    ours, expected = (constrained(KINDS[name], device=own).fit(X, y) for own in (device, "cpu"))
    assert_same_model(ours, expected)
    ours.save(tmp_path / "model")
    assert_array_equal(gpuami.load(tmp_path / "model").predict_proba(X), expected.predict_proba(X))


def test_columns_may_be_named_and_true_is_above_false():
    X, y = table(0)
    frame = pd.DataFrame({"low": X[:, 0] < 0})
    assert AMITreeClassifier(monotonic_cst={"low": -1}).fit(frame, y).get_n_leaves() == 2
    assert AMITreeClassifier(monotonic_cst={"low": 1}).fit(frame, y).get_n_leaves() == 1


@pytest.mark.parametrize(
    ("given", "n_classes", "message"),
    [
        ([1], 2, "has 1 values, but X has 2 columns"),
        ([2, 0], 2, "only 1, 0 and -1, not 2"),
        ({"z": 1}, 2, "'z'"),
        ({"c": 1}, 2, "'c', whose categories have no order"),
        ([1, 0], 3, "needs two classes"),
    ],
)
def test_bad_constraints_are_refused(given, n_classes, message):
    frame = pd.DataFrame({"a": range(6), "c": list("xyzxyz")})
    with pytest.raises(ValueError, match=message):
        AMITreeClassifier(monotonic_cst=given).fit(frame, np.arange(6) % n_classes)
