import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.tree import DecisionTreeClassifier

import gpuami
from gpuami import AMIForestClassifier, AMITreeClassifier, C45Classifier, CARTClassifier
from tests.tables import assert_same_model, real_table
from tests.tree.test_growth import KINDS, variant

every_kind = pytest.mark.parametrize("estimator", KINDS, ids=lambda estimator: type(estimator).__name__)


def mixed_table(seed, n=400):
    """Real columns with holes, and a narrow and a wide categorical one."""
    X, y = real_table(seed, n, 5, n_classes=3)
    rng = np.random.default_rng(seed)
    X[:, 1], X[:, 3] = rng.integers(5, size=n), (rng.integers(12, size=n) + 4 * y) % 20
    X[::11, 0] = np.nan
    return X, y, rng


def tree(**params):
    return AMITreeClassifier(device="cpu", **params)


@every_kind
@pytest.mark.parametrize("uneven", [False, True])
def test_frequency_means_repeated_rows(device, estimator, uneven):
    X, y, rng = mixed_table(7)
    frequency, weights = rng.integers(0, 4, len(y)), rng.lognormal(size=len(y)) ** uneven
    settings = {"categorical_features": [1, 3], "max_depth": 5}
    repeated = variant(estimator, device="numpy", **settings)
    repeated.fit(X.repeat(frequency, axis=0), y.repeat(frequency), weights.repeat(frequency))
    assert_same_model(variant(estimator, device=device, **settings).fit(X, y, weights, frequency), repeated)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("least", [1, 6])
def test_weighted_trees_are_the_same_on_every_device(device, form, least):
    X, y, rng = mixed_table(1, 700)
    weights = rng.lognormal(size=len(y)) * (rng.random(len(y)) < 0.9)
    settings = {"categorical_features": [1, 3], "min_samples_leaf": least, "prune": False, "max_depth": 7}
    ours = AMITreeClassifier(device=device, **settings).fit(form(X), y, weights)
    assert_same_model(ours, AMITreeClassifier(device="numpy", **settings).fit(X, y, weights))
    assert np.unique(ours.apply(X[weights > 0]), return_counts=True)[1].min() >= least


def test_frequency_costs_no_memory():
    X, y = real_table(0, 500, 4)
    frequency = np.full(500, 4_000_000)
    for estimator in tree(), AMIForestClassifier(3, 0, device="cpu"):
        estimator.fit(X, y, frequency=frequency)
        tracemalloc.start()
        estimator.fit(X, y, frequency=frequency)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4 << 20
        assert estimator.score(X, y) == 1
    assert estimator.model_.trees[0].sizes[0] == 0.8 * frequency.sum()


def test_heavy_rows_are_judged_out_of_bag():
    X, y = np.arange(40.0)[:, None], np.arange(40) // 20
    y[5] = 1  # it shares its value with a heavier row of the other class, so it is always wrong
    X[5], frequency = X[6], np.where(np.arange(40) == 6, 5000, 1000)
    forest = AMIForestClassifier(60, 0, device="cpu").fit(X, y, frequency=frequency)
    assert forest.oob_score_ == pytest.approx(1 - 1000 / frequency.sum())


@every_kind
@pytest.mark.parametrize("factor", [1e-9, 0.37, 2, 1e12])
def test_the_scale_of_weights_changes_nothing(estimator, factor):
    X, y, rng = mixed_table(2)
    fit = lambda weights: variant(estimator, device="cpu").fit(X, y, weights)  # noqa: E731
    assert_same_model(fit(np.full(len(y), factor)), fit(None))
    weights = rng.integers(1, 9, len(y))
    assert_same_model(fit(weights * factor), fit(weights))


def test_a_row_of_no_weight_is_left_out():
    X, y, rng = mixed_table(3)
    kept = rng.random(len(y)) < 0.7
    assert_same_model(tree().fit(X, y, kept * 0.5), tree().fit(X[kept], y[kept]))


@pytest.mark.parametrize("kind", [AMITreeClassifier, AMIForestClassifier])
def test_a_class_weight_is_a_sample_weight_and_moves_splits(kind):
    X, y = real_table(4, 900, 3)
    make = lambda **params: variant(kind(max_depth=1, device="cpu", **params), **seed)  # noqa: E731
    seed = {"random_state": 0, "max_features": None} if kind is AMIForestClassifier else {}
    weighted = make(class_weight={1: 8}).fit(X, y)
    assert_same_model(weighted, make().fit(X, y, np.where(y, 8, 1)))
    assert weighted.model_.trees[0].branches.high[0] < make().fit(X, y).model_.trees[0].branches.high[0] - 0.2


def test_weighted_cart_matches_scikit_learn():
    (X, y), weights = real_table(0, 250, 5, n_classes=3), np.random.default_rng(0).lognormal(size=250)
    ours = CARTClassifier(3, 5, device="cpu").fit(X, y, weights)
    theirs = DecisionTreeClassifier(max_depth=3, min_samples_leaf=5, random_state=0).fit(X, y, weights)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("weighting", ["log-normal", "bootstrap", "balanced"])
def test_weighted_noise_is_one_leaf(weighting):
    leaves = []
    for rng in map(np.random.default_rng, range(50)):
        X, y = rng.standard_normal((600, 8)), rng.random(600) < (0.05 if weighting == "balanced" else 0.5)
        weights = {"log-normal": rng.lognormal(size=600), "bootstrap": rng.poisson(size=600)}.get(weighting)
        model = tree(class_weight="balanced" if weights is None else None).fit(X, y, weights)
        leaves.append(model.get_n_leaves())
    assert leaves.count(1) >= 40


def test_scikit_learns_ensembles_take_our_trees():
    X, y = real_table(5, 3000, 5)
    noise = np.random.default_rng(5).permutation(y)
    bagged = BaggingClassifier(tree(), 10, random_state=0).fit(X, noise)
    assert sum(each.get_n_leaves() == 1 for each in bagged.estimators_) >= 8
    ours, theirs = (
        AdaBoostClassifier(base, n_estimators=40, random_state=0)
        .fit(X[:1000], y[:1000])
        .score(X[1000:], y[1000:])
        for base in (tree(max_depth=2), DecisionTreeClassifier(max_depth=2))
    )
    assert ours > theirs - 0.02


def test_a_weighted_model_is_saved_whole(tmp_path):
    X, y, rng = mixed_table(6)
    model = AMIForestClassifier(3, 0, class_weight={2: 3}, device="cpu").fit(X, y, rng.random(len(y)))
    model.save(tmp_path / "model")
    loaded = gpuami.load(tmp_path / "model")
    assert_same_model(loaded, model)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.class_weight == {0: 1, 1: 1, 2: 3}


def test_class_weights_sway_a_forest_of_pure_leaves():
    X, y = real_table(0, 3000, 4, n_classes=20)
    rare, recalls = y == 19, []
    for class_weight in None, "balanced":
        forest = AMIForestClassifier(20, 0, class_weight=class_weight, device="cpu").fit(X[::2], rare[::2])
        recalls.append(forest.predict(X[1::2])[rare[1::2]].mean())
    assert recalls[1] > recalls[0] + 0.15


HEAVY = {
    "one row": lambda rng, n: np.r_[10_000, np.ones(n - 1)],
    "amounts": lambda rng, n: rng.lognormal(0, 3, n),
    "Pareto": lambda rng, n: 1 + rng.pareto(0.8, n),
}


@pytest.mark.parametrize("heavy", HEAVY)
@pytest.mark.parametrize("kind", [AMITreeClassifier, AMIForestClassifier, C45Classifier])
def test_a_few_heavy_rows_do_not_hide_a_rule(heavy, kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 4))
    y = (X[:, 0] > 0) & (X[:, 1] > -0.5) | (X[:, 2] > 1)
    model = kind(random_state=0, device="cpu").fit(X[:2000], y[:2000], HEAVY[heavy](rng, 2000))
    assert model.score(X[2000:], y[2000:]) > 0.97


@pytest.mark.parametrize("heavy", HEAVY)
@pytest.mark.parametrize("share", [0.5, 0.03])
def test_noise_under_a_few_heavy_rows_is_one_leaf(heavy, share):
    def leaves(rng):
        y = np.r_[True, rng.random(599) < share]
        return tree().fit(rng.standard_normal((600, 8)), y, HEAVY[heavy](rng, 600)).get_n_leaves()

    assert [leaves(np.random.default_rng(seed)) for seed in range(50)].count(1) >= 40


def test_heavy_rows_give_the_same_tree_on_every_device(device):
    X, y, rng = mixed_table(8)
    weights = HEAVY["amounts"](rng, len(y))
    models = (AMITreeClassifier(max_depth=7, prune=False, device=name) for name in (device, "numpy"))
    assert_same_model(*(model.fit(X, y, weights) for model in models))


def test_weights_that_undo_an_association_leave_one_leaf():
    x, y = np.repeat([0, 0, 1, 1], [400, 100, 100, 400]), np.repeat([0, 1, 0, 1], [400, 100, 100, 400])
    assert tree().fit(x[:, None], y, np.where(x == y, 1, 4)).get_n_leaves() == 1
