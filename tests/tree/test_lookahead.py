"""Looking ahead, and limits on leaves."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_digits

from gpuami import AMIForestClassifier, AMITreeClassifier
from gpuami.tree.growing import lookahead
from gpuami.tree.growing.pruning import BestSubtrees
from tests.tables import assert_same_model, random_table, real_table


def tree(**params):
    return AMITreeClassifier(**{"device": "cpu"} | params)


def decoy_table(n=600):
    """Column 0 tells most alone, but columns 1 and 2 together tell all."""
    rng = np.random.default_rng(0)
    X = (rng.random((n, 6)) < 0.35).astype(float)
    y = X[:, 1] != X[:, 2]
    X[:, 0] = y ^ (rng.random(n) < 0.2)
    return X, y


def exclusive_or(seed, n=1000, d=22):
    X = np.random.default_rng(seed).standard_normal((n, d))
    return X, (X[:, 3] > 0) ^ (X[:, d - 2] > 0)


@pytest.mark.parametrize("limit", [{"max_depth": 2}, {"max_leaf_nodes": 4}])
def test_a_small_tree_passes_over_the_best_single_column(device, limit):
    X, y = decoy_table()
    assert tree(device=device, **limit).fit(X, y).score(X, y) == 1
    assert tree(lookahead=False, **limit).fit(X, y).score(X, y) < 0.9


@pytest.mark.parametrize("params", [{"prune": False}, {"criterion": "gini"}])
def test_only_a_pruned_ami_tree_looks_ahead_unasked(params):
    X, y = decoy_table()
    assert tree(max_depth=2, **params).fit(X, y).model_.tree.column[0] == 0
    assert tree(max_depth=2, lookahead=True, **params).fit(X, y).score(X, y) == 1


def test_exclusive_or_is_found_among_noise():
    new, truth = exclusive_or(100)
    scores = [tree().fit(*exclusive_or(seed)).score(new, truth) for seed in range(20)]
    assert sum(score > 0.9 for score in scores) >= 18


def test_a_pair_of_variants_is_found_among_a_thousand():
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.5, (1600, 1000)).astype(np.int8)
    y = ((X[:, 10] + X[:, 900]) % 2 > 0) ^ (rng.random(1600) < 0.2)
    assert tree().fit(X, y).model_.columns.tolist() == [10, 900]
    assert tree(lookahead=False).fit(X, y).get_n_leaves() == 1


def test_pairs_are_tried_only_among_the_columns_that_the_work_allows(monkeypatch):
    tried, search = [], lookahead.best_node_pairs
    monkeypatch.setattr(lookahead, "best_node_pairs", lambda *a: tried.append(len(a[2])) or search(*a))
    rng = np.random.default_rng(0)
    tree().fit(rng.normal(size=(320, 3000)), rng.integers(2, size=320))
    operations = tried[0] ** 2 // 2 * (4 * (320 // 64 + 2) + 18)
    assert 0.99 * 64 * 320 * 3000 < operations <= 64 * 320 * 3000
    assert tried[0] < 3000 and all(n < 0.75 * tried[0] for n in tried[1:])


def test_pairs_are_not_tried_again_below_a_weak_split(monkeypatch):
    tried, search = [], lookahead.best_node_pairs
    monkeypatch.setattr(lookahead, "best_node_pairs", lambda *a: tried.append(a[1].sizes[0]) or search(*a))
    rng = np.random.default_rng(1)
    tree().fit(rng.normal(size=(2000, 20)), rng.integers(2, size=2000))
    assert tried == [2000]


@pytest.mark.parametrize(("n_classes", "n_singles"), [(32, 11), (100, 2)])
def test_many_classes_leave_work_for_fewer_candidates(monkeypatch, n_classes, n_singles):
    asked, offer = [], lookahead.candidates
    monkeypatch.setattr(lookahead, "LEVEL_WORK", 12 * 600 * 4 * 2)
    monkeypatch.setattr(lookahead, "candidates", lambda *a: asked.append(a[3]) or offer(*a))
    tree(max_depth=2).fit(*real_table(0, 600, 4, n_classes))
    assert asked[0] == n_singles


@pytest.mark.parametrize("limit", [{}, {"max_depth": 3}, {"max_leaf_nodes": 8}])
def test_looking_ahead_finds_nothing_in_noise(limit):
    rngs = map(np.random.default_rng, range(50))
    trees = (tree(**limit).fit(rng.normal(size=(400, 20)), rng.integers(2, size=400)) for rng in rngs)
    assert sum(each.get_n_leaves() == 1 for each in trees) >= 40


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("params", [{"max_depth": 3}, {"max_leaf_nodes": 5}, {"lookahead": True}])
def test_every_device_looks_ahead_alike(device, form, params):
    X, y = random_table(3, n=400)
    X[:, 2], X[:, 3] = real_table(0, 400, 1)[0][:, 0] + y, 0
    ours = tree(device=device, categorical_features=[1], **params).fit(form(X), y)
    assert_same_model(ours, tree(device="numpy", categorical_features=[1], **params).fit(X, y))


@pytest.mark.parametrize("weighted", [False, True])
def test_pairs_count_frequency_as_repeated_rows(device, weighted):
    X, y = exclusive_or(1, n=150, d=40)
    frequency, weight = 1 + np.arange(150) % 2, 1 + np.arange(150) % 3 * weighted
    ours = tree(device=device).fit(X, y, weight, frequency)
    assert_same_model(ours, tree().fit(*(part.repeat(frequency, axis=0) for part in (X, y, weight))))
    assert ours.model_.tree.column[0] in (3, 38)


def test_memory_does_not_change_the_choice():
    X, y = real_table(0, 20_000, 8)
    assert_same_model(tree(max_depth=3, memory_limit="8MB").fit(X, y), tree(max_depth=3).fit(X, y))


@pytest.mark.parametrize("most", [2, 3, 7, 20])
def test_leaves_are_limited(most):
    X, y = load_digits(return_X_y=True)
    for params in {}, {"prune": False}, {"criterion": "gini"}:
        assert tree(max_leaf_nodes=most, **params).fit(X, y).get_n_leaves() == most
    forest = AMIForestClassifier(3, 0, max_leaf_nodes=most, device="cpu").fit(X, y)
    assert [each.get_n_leaves() for each in forest.estimators_] == [most] * 3


@pytest.mark.parametrize("name", ["max_depth", "max_leaf_nodes", "min_samples_leaf", "max_bins"])
@pytest.mark.parametrize("value", [np.uint8(3), np.int8(127)])
def test_small_numpy_integers_act_as_pythons(name, value):
    X, y = real_table(0, 300, 3)
    for make in tree, lambda **params: AMIForestClassifier(np.int8(127), 0, device="cpu", **params):
        assert_same_model(make(**{name: value}).fit(X, y), make(**{name: int(value)}).fit(X, y))


def test_a_limit_that_is_not_reached_changes_nothing():
    X, y = real_table(0, 500, 5)
    assert_same_model(tree(max_leaf_nodes=1000).fit(X, y), tree().fit(X, y))


@pytest.mark.parametrize("seed", range(5))
def test_the_subtree_of_most_worth_is_found(seed):
    grown = tree(max_depth=4, prune=False).fit(*real_table(seed, 90, 3, n_classes=3)).model_.tree
    inner, most = np.flatnonzero(grown.column >= 0), 5
    best = 0.0
    for chosen in product([False, True], repeat=len(inner)):
        kept = inner[list(chosen)]
        if len(kept) == most and set(grown.parent[kept]) <= {-1, *kept}:
            best = max(best, grown.adjusted_gain[kept].sum())
    found = BestSubtrees.of(grown, grown.adjusted_gain, most).largest()
    assert found.n_leaves == most + 1 and found.adjusted_gain.sum() == pytest.approx(best)


@pytest.mark.parametrize("seed", [18, 28, 175, 221])
def test_an_even_split_is_refined_alike_though_a_better_cut_lies_beside_it(device, seed):
    """It lies at the window's edge, or has the missing values on the other side, or has them alone."""
    rng = np.random.default_rng(seed)
    n = rng.choice([60, 200, 400, 900])
    X = rng.standard_normal((n, 4))
    y = X[:, 0] * X[:, 1] + 0.4 * X[:, 2] + 0.5 * rng.standard_normal(n) > 0
    if seed % 3:
        is_missing = rng.random((n, 4)) < rng.choice([0.05, 0.2])
        is_missing[:, 3] |= (seed % 3 == 2) & y & (rng.random(n) < 0.15)
        X[is_missing] = np.nan
    settings = {"max_depth": 3, "max_bins": 16 if seed % 2 else None}
    model = tree(device=device, **settings).fit(X, y)
    assert_same_model(model, tree(device="numpy", **settings).fit(X, y))
    assert model.decision_path(X).sum(axis=0).tolist() == [model.model_.tree.sizes.tolist()]
