import numpy as np
import pytest

from gpuami import AMIForestClassifier, AMITreeClassifier
from gpuami.devices import Hardware
from gpuami.rules.draws import column_order, derived_key, drawn_column
from gpuami.tree.growing import forest
from tests.tables import assert_same_model, real_table


def fit(X, y, n_estimators=20, random_state=0, **params):
    return AMIForestClassifier(n_estimators, random_state, device="cpu", **params).fit(X, y)


def test_beats_one_tree_and_knows_its_accuracy_out_of_bag():
    X, y = real_table(0, 6000, 8)
    model = fit(X[:2000], y[:2000], 60)
    accuracy = model.score(X[2000:], y[2000:])
    assert accuracy > AMITreeClassifier(prune=False).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) + 0.03
    assert model.oob_score_ == pytest.approx(accuracy, abs=0.025)
    assert np.isnan(fit(X[:50], y[:50], max_samples=1.0).oob_score_)


def test_the_seed_alone_decides_the_forest(monkeypatch):
    X, y = real_table(1, 300, 9)
    together = fit(X, y)
    assert not np.array_equal(fit(X, y, random_state=1).predict_proba(X), together.predict_proba(X))
    monkeypatch.setattr(forest, "MOST_ROWS", 700)
    assert_same_model(AMIForestClassifier(20, 0, device="numpy").fit(X, y), together)


def test_with_every_row_and_column_a_tree_is_the_plain_tree():
    X, y = real_table(2, 500, 5)
    ours = fit(X, y, 1, max_features=None, max_samples=1.0, max_depth=3)
    assert_same_model(ours, AMITreeClassifier(max_depth=3, prune=False).fit(X, y))


def test_nodes_draw_distinct_columns_evenly():
    seed = np.zeros(1, np.uint64)
    draws, keys = forest.column_draws(seed, 30, 5), derived_key(seed + np.uint64(1), np.arange(6000))
    columns = drawn_column(draws, column_order(draws, keys[:, None]), np.arange(30))
    assert (np.sort(columns) == np.arange(30)).all()
    np.testing.assert_allclose(np.bincount(columns[:, :5].ravel()), 1000, rtol=0.12)


@pytest.mark.parametrize(("n_rows", "n_drawn"), [(1, 1), (5, 3), (64, 51), (130, 2), (200, 160), (200, 200)])
def test_trees_draw_so_many_rows_and_each_as_often(n_rows, n_drawn):
    keys = derived_key(np.zeros(1, np.uint64), np.arange(4000))
    draws = keys, np.arange(-(-n_rows // 64)), n_rows, n_drawn
    bits, compiled = (Hardware(name).open(0).drawn_rows(*draws) for name in ("numpy", "cpu"))
    np.testing.assert_array_equal(bits, compiled)
    drawn, share = np.unpackbits(bits.view(np.uint8), axis=1, bitorder="little"), n_drawn / n_rows
    assert (drawn.sum(axis=1) == n_drawn).all()
    np.testing.assert_allclose(
        drawn[:, :n_rows].mean(axis=0), share, atol=4 * np.sqrt(share * (1 - share) / 4000)
    )


def test_a_node_draws_again_until_a_column_varies():
    X = np.zeros((40, 100))
    X[:, 63] = y = np.arange(40) % 2
    assert {tree.column[0] for tree in fit(X, y).model_.trees} == {63}


def test_a_weak_binary_column_outranks_noise_of_many_values():
    rng = np.random.default_rng(3)
    X = rng.integers([2, 2, 10, 100, 1000], size=(1000, 5))
    assert fit(X, X[:, 0] ^ (rng.random(1000) < 0.4), 50).feature_importances_.argmax() == 0


@pytest.mark.parametrize(
    "params", [{"max_features": 0}, {"max_samples": 1.5}, {"n_estimators": 0}, {"random_state": -1}]
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))} must be"):
        fit([[0], [1]], [0, 1], **params)
