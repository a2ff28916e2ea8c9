"""What a model keeps of its training table, and what it does not."""

import pickle
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import gpuami
from gpuami.tree.baseline import count_numbers, find_deciles

KINDS = ["AMITreeClassifier", "AID3Classifier", "C45Classifier", "CARTClassifier", "AMIForestClassifier"]


def staff(n=600):
    """The label needs `site`, and at the first site `team`. The other site has teams of its own."""
    site, team = np.arange(n) % 2, np.arange(n) // 2 % 2
    X = pd.DataFrame(
        {
            "site": np.array(["north", "south"])[site],
            "team": np.array([["red", "blue"], ["secret-a", "secret-b"]])[site, team],
            "note": "secret-note",
            "born": pd.Timestamp("1957-01-01"),
        }
    )
    return X.assign(team=X.team.mask((site == 1) & (np.arange(n) % 3 > 0), "red")), np.where(site, 2, team)


@pytest.mark.parametrize("kind", KINDS)
def test_no_copy_of_a_model_holds_values_that_no_branch_uses(kind, tmp_path):
    X, y = staff()
    settings = {"max_features": None, "n_estimators": 3} if "Forest" in kind else {}
    model = getattr(gpuami, kind)(device="numpy", **settings).fit(X, y)
    assert model.score(X, y) == 1
    model.save(tmp_path / "m")
    exports = [model.to_sql().encode(), model.to_onnx().SerializeToString()]
    for content in (tmp_path / "m").read_bytes(), pickle.dumps(model), *exports:
        assert b"blue" in content and b"secret" not in content
    assert not model.model_.schema.years
    assert_array_equal(gpuami.load(tmp_path / "m").predict_proba(X), model.predict_proba(X))


def test_a_selector_holds_no_value():
    X, y = staff()
    selector = gpuami.AMISelector(k="all", device="numpy").fit(X, y)
    content = pickle.dumps(selector)
    assert b"north" not in content and pickle.dumps(1957)[2:-1] not in content
    assert pickle.loads(content).transform(X).shape == X.shape


def test_a_tree_of_a_forest_holds_only_its_own_values():
    X, y = staff()
    forest = gpuami.AMIForestClassifier(20, 0, max_depth=1, max_features=1, device="numpy").fit(X, y)
    held = {b"secret" in pickle.dumps(tree) for tree in forest.estimators_}
    assert held == {False, True}
    shares = np.mean([tree.predict_proba(X) for tree in forest.estimators_], axis=0)
    np.testing.assert_allclose(shares, forest.predict_proba(X))


def test_a_dropped_word_does_not_turn_into_its_twin():
    X, y = staff()
    model = gpuami.AMITreeClassifier(device="numpy").fit(X.replace({"blue": "1.1", "secret-a": "1.10"}), y)
    assert model.model_.schema.vocabularies[1] == ["1.1", "1.10", "red"]
    new = pd.DataFrame({"site": "north", "team": ["1.1", "1.10", "other"]})
    blue, twin, other = model.predict_proba(new).tolist()
    assert blue != twin == other


def test_no_number_of_training_is_kept(tmp_path):
    X = np.random.default_rng(0).lognormal(10, 1, (500, 2))
    X[:, 1] = np.where(X[:, 0] < 20_000, np.arange(500) % 2, X[:, 1] * (np.arange(500) % 9 == 0))
    y = np.where(X[:, 0] < 20_000, X[:, 1], 2)
    gpuami.AMITreeClassifier(device="numpy", categorical_features=[1]).fit(X, y).save(tmp_path / "m")
    content = (tmp_path / "m").read_bytes()
    assert gpuami.load(tmp_path / "m").model_.columns.tolist() == [0, 1]
    assert not any(value.tobytes() in content for value in X[X > 1])


@pytest.mark.parametrize("n", [1, 2, 7, 300])
def test_deciles_count_the_rows_that_they_bound(n):
    rng = np.random.default_rng(n)
    spreads = [rng.normal(size=n), rng.integers(3, size=n), rng.random(n) < 0.97, rng.random(n) < 0.03]
    cells = np.array([*spreads, np.ones(n), rng.choice([-np.inf, 1, np.inf], n), np.full(n, np.nan)])
    for values in cells, np.where(rng.random(cells.shape) < 0.3, np.nan, cells):
        deciles, counts = find_deciles(values.copy())
        assert_array_equal(counts, count_numbers(values, deciles))
    if n == 300:
        assert find_deciles(cells)[1][0, :10].tolist() == [30] * 10


def test_every_device_and_form_of_table_gives_one_baseline(device):
    rng = np.random.default_rng(0)
    X = rng.integers(0, [3, 50, 9, 1, 200], (5000, 5))
    y, settings = (X[:, 0] == 1) ^ (X[:, 1] > 30) ^ (X[:, 2] % 2 == 0), {"categorical_features": [0, 2]}
    expected = asdict(gpuami.CARTClassifier(device="numpy", **settings).fit(X, y).model_.baseline)
    for form in X.astype("u1"), np.asfortranarray(X, "f4"), sparse.csr_array(X), pd.DataFrame(X):
        found = gpuami.CARTClassifier(device=device, **settings).fit(form, y).model_.baseline
        np.testing.assert_equal(asdict(found), expected)


def test_a_frequency_counts_as_repeated_rows():
    X, y, frequency = np.array([[0], [1], [2], [3]]), np.array([0, 1, 1, 0]), np.array([9000, 0, 500, 500])
    short = gpuami.CARTClassifier(device="numpy").fit(X, y, frequency=frequency)
    long = gpuami.CARTClassifier(device="numpy").fit(X.repeat(frequency, axis=0), y.repeat(frequency))
    np.testing.assert_equal(asdict(short.model_.baseline), asdict(long.model_.baseline))
