"""Settings that scikit-learn's users bring with them."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

import gpuami
from gpuami import AID3Classifier, AMIForestClassifier, AMITreeClassifier, C45Classifier, CARTClassifier
from tests.tables import assert_same_model, real_table

X, Y = real_table(0, 250, 5, n_classes=3)


@pytest.mark.parametrize("kind", [AMITreeClassifier, AID3Classifier, C45Classifier, CARTClassifier])
def test_a_seed_does_not_change_a_tree(kind):
    assert_same_model(kind(random_state=np.random.RandomState(1)).fit(X, Y), kind().fit(X, Y))


@pytest.mark.parametrize(
    "params",
    [
        {"criterion": "entropy", "min_samples_leaf": 15},
        {"criterion": "log_loss", "min_samples_leaf": 0.07},
        {"min_samples_split": 60},
        {"min_samples_split": 0.3},
        {"min_samples_split": 1.0},
    ],
)
def test_the_tree_is_scikit_learns(params):
    theirs = DecisionTreeClassifier(random_state=0, **params).fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(CARTClassifier(**params).fit(X, Y).predict_proba(X), theirs)
    ours = AMITreeClassifier(**{"criterion": "gini"} | params, prune=False)
    assert_same_model(ours.fit(X, Y), CARTClassifier(**params).fit(X, Y))


def test_a_share_is_of_the_repeated_rows():
    model = CARTClassifier(min_samples_leaf=0.1).fit(X, Y, frequency=np.full(len(Y), 4))
    assert 100 <= model.model_.tree.sizes.min() < 150


def test_no_max_samples_is_the_default_share():
    forest = AMIForestClassifier(2, 0, max_samples=None).fit(X, Y)
    assert [tree.sizes[0] for tree in forest.model_.trees] == [200, 200]


def test_out_of_bag_accuracy_can_be_left_out(tmp_path):
    with_it, without = (AMIForestClassifier(5, 0, oob_score=wanted).fit(X, Y) for wanted in (True, False))
    assert_same_model(with_it, without)
    without.save(tmp_path / "model")
    assert with_it.oob_score_ > 0.4
    assert not hasattr(without, "oob_score_") and not hasattr(gpuami.load(tmp_path / "model"), "oob_score_")


@pytest.mark.parametrize("weights", [{}, {"sample_weight": np.arange(250) % 3, "frequency": 2}])
def test_each_tree_balances_the_rows_that_it_drew(device, weights):
    y, settings = np.digitize(X[:, 0], [0.5, 1.3]), {"class_weight": "balanced_subsample", "max_depth": 3}
    forest = AMIForestClassifier(3, 0, device=device, **settings).fit(X, y, **weights)
    for tree in forest.model_.trees:
        assert np.ptp(tree.count[:3]) > 50
        np.testing.assert_allclose(tree.effective[:3], tree.effective[0], rtol=1e-5)
    assert_same_model(forest, AMIForestClassifier(3, 0, device="numpy", **settings).fit(X, y, **weights))


def test_a_tree_of_a_balanced_forest_can_be_fitted_again():
    tree = AMIForestClassifier(1, 0, class_weight="balanced_subsample").fit(X, Y).estimators_[0]
    assert_same_model(
        clone(tree).fit(X, Y), AMITreeClassifier(prune=False, class_weight="balanced").fit(X, Y)
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [AMITreeClassifier, CARTClassifier, AMIForestClassifier])
def test_log_probabilities(kind):
    model = kind().fit(X, Y)
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


def test_out_of_bag_probabilities(tmp_path):
    forest = AMIForestClassifier(3, 0).fit(X, Y)
    shares = forest.oob_decision_function_
    has_votes = ~np.isnan(shares).all(axis=1)
    assert shares.shape == (len(X), 3) and 0.3 < has_votes.mean() < 0.7
    np.testing.assert_allclose(shares[has_votes].sum(axis=1), 1)
    assert (forest.classes_[shares.argmax(axis=1)] == Y)[has_votes].mean() == pytest.approx(forest.oob_score_)
    forest.save(tmp_path / "m")
    for other in gpuami.load(tmp_path / "m"), forest.set_params(oob_score=False).fit(X, Y):
        assert not hasattr(other, "oob_decision_function_")
