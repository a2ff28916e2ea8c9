"""The default tree against chance."""

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from gpuami import AMITreeClassifier, C45Classifier, CARTClassifier
from gpuami.tree.growing.pruning import estimated_errors
from tests.tables import real_table


def fit(X, y, **params):
    return AMITreeClassifier(device="cpu", **params).fit(X, y)


def test_one_true_column_among_thousands_gives_two_leaves():
    leaves = []
    for rng in map(np.random.default_rng, range(9)):
        X = rng.integers(3, size=(2000, 2001), dtype=np.uint8)
        model = fit(X, (X[:, 700] > 0) ^ (rng.random(2000) < 0.15))
        assert model.model_.tree.column[0] == 700
        leaves.append(model.get_n_leaves())
    assert np.median(leaves) == 2


@pytest.mark.parametrize("d", [20, 300])
def test_pure_noise_is_usually_one_leaf(d):
    rngs = map(np.random.default_rng, range(100))
    trees = (fit(rng.integers(2, size=(300, d)), rng.integers(2, size=300)) for rng in rngs)
    assert sum(tree.get_n_leaves() == 1 for tree in trees) >= 80


@pytest.mark.parametrize("real", [False, True])
def test_exclusive_or_is_learned(device, real):
    X = np.random.default_rng(0).standard_normal((2400, 2))
    y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
    X = X if real else X > 0
    assert AMITreeClassifier(device=device).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.97


@pytest.mark.parametrize("categorical", ["auto", [30, 31]])
def test_identifiers_are_ignored(categorical):
    X, y = load_breast_cancer(return_X_y=True)
    rng = np.random.default_rng(0)
    noisy = np.column_stack([X, rng.permutation(len(y)), rng.integers(500, size=len(y))])
    importances = fit(noisy, y, categorical_features=categorical).feature_importances_
    assert importances[30] == 0
    assert importances[31] < 0.01
    assert importances.sum() == pytest.approx(1)


@pytest.mark.parametrize(("risky", "safe"), [(800, 192), (1600, 9600)])
def test_a_strong_split_stays_though_both_sides_predict_alike(device, risky, safe):
    x = np.repeat([1, 0], [4000, 96_000])[:, None]
    y = np.concatenate([np.arange(4000) < risky, np.arange(96_000) < safe])
    model = AMITreeClassifier(device=device).fit(x, y)
    assert not model.predict([[1], [0]]).any()
    np.testing.assert_allclose(
        model.predict_proba([[1], [0]])[:, 1], [risky / 4000, safe / 96_000], rtol=0.06
    )


def rare_positives(seed=1):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((120_000, 6), np.float32)
    y = rng.random(len(X)) < 1 / (1 + np.exp(6.5 - 1.3 * X[:, 0] + X[:, 1] - 0.7 * X[:, 2] * X[:, 3]))
    return X[:30_000], y[:30_000], X[30_000:], y[30_000:]


def test_rare_positives_are_ranked_as_well_as_by_a_tuned_rival():
    """One table's ROC-AUC varies by about 0.01, so this takes the mean of several."""
    rivals = [DecisionTreeClassifier(min_samples_leaf=k, random_state=0) for k in (400, 800, 1600)]
    areas = [
        [
            roc_auc_score(truth, model.fit(X, y).predict_proba(new)[:, 1])
            for model in [AMITreeClassifier(), *rivals]
        ]
        for X, y, new, truth in map(rare_positives, range(8))
    ]
    ours, *theirs = np.mean(areas, axis=0)
    assert ours >= max(theirs)


def test_class_weights_move_predictions_but_not_counts():
    X, y, new, truth = rare_positives()
    plain, balanced = fit(X, y), fit(X, y, class_weight="balanced")
    assert recall_score(truth, plain.predict(new)) < 0.1 < 0.5 < recall_score(truth, balanced.predict(new))
    assert balanced.model_.tree.count[:2].tolist() == np.bincount(y).tolist()


def test_probabilities_lean_to_the_parents_by_one_row():
    model = fit([[0]] * 30 + [[1]] * 10, [0] * 30 + [1] * 10, prune=False)
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.25 / 31, 10.25 / 11])


def test_estimated_errors_are_c45s():
    # The upper limits of the rate with no errors are 1 - 0.25 ** (1 / rows).
    rows = np.array([6.0, 9.0, 1.0])
    np.testing.assert_allclose(estimated_errors(rows, 0 * rows, 0.25) / rows, [0.206, 0.143, 0.75], atol=5e-4)
    assert estimated_errors(np.array([16.0]), np.array([1.0]), 0.25)[0] / 16 == pytest.approx(0.155, abs=1e-3)


def test_cart_is_scikit_learns_tree(device):
    X, y = real_table(0, 250, 5, n_classes=3)
    ours, theirs = (
        CARTClassifier(4, 5, device=device),
        DecisionTreeClassifier(max_depth=4, min_samples_leaf=5, random_state=0),
    )
    new = real_table(1, 2000, 5)[0]
    np.testing.assert_allclose(ours.fit(X, y).predict_proba(new), theirs.fit(X, y).predict_proba(new))


def test_c45_passes_over_a_high_ratio_with_low_gain(device):
    y = np.arange(200) % 2
    sliver = np.isin(np.arange(200), np.arange(0, 60, 2))  # gain 0.12, ratio 0.28
    broad = np.where(
        np.arange(200) < 80, np.arange(200) // 2 % 4, 2 * y + np.arange(200) // 2 % 2
    )  # 0.19, 0.14
    model = C45Classifier(max_depth=1, categorical_features="all", device=device)
    assert model.fit(np.column_stack([sliver, broad]), y).model_.tree.column[0] == 1
    useless = np.arange(200) // 2 % 2 ^ (np.arange(200) == 0)  # these pull the average gain down
    assert model.fit(np.column_stack([sliver, broad, useless, useless]), y).model_.tree.column[0] == 0


def test_only_a_pruned_tree_is_cautious_about_a_rare_class():
    X, y = [[0]] * 970 + [[1]] * 30, [0] * 970 + [1] * 30
    rare_rows = 16 * (1 - 2 * entropy([970, 30], base=2))
    common, rare = rare_rows / (970 + rare_rows / 0.03), 30.03 / 31
    for params in {}, {"class_weight": {0: 1, 1: 1.0001}}:
        odds = np.divide(*fit(X, y, **params).predict_proba([[0], [1]]).T[::-1])
        assert odds[0] / odds[1] == pytest.approx(common / (1 - common) / (rare / (1 - rare)), rel=0.01)
    assert fit(X, y, prune=False).predict_proba([[0]])[0, 1] == pytest.approx(0.03 / 971, rel=1e-3)


@pytest.mark.parametrize("share", [0.02, 0.05, 0.11])
def test_one_label_more_or_less_changes_little(share):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 6))
    order = np.argsort(X[:, 0] - X[:, 1] + rng.logistic(size=len(X))).argsort()
    fewer, more = (fit(X, order < round(share * len(X)) + extra) for extra in (0, 1))
    assert abs(fewer.get_n_leaves() - more.get_n_leaves()) <= 2
    assert np.abs(fewer.predict_proba(X) - more.predict_proba(X)).mean() < share / 10
