"""Columns of many categories, which the default tree and the forest put in one order."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import check_random_state

import gpuami
from gpuami import AMIForestClassifier, AMITreeClassifier, CARTClassifier
from tests.tables import assert_same_model

KINDS = {"tree": AMITreeClassifier, "forest": lambda **given: AMIForestClassifier(20, 0, **given)}
both = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def shops(seed, n=4000, n_shops=200):
    """Each shop has a rate of its own, and age adds to it."""
    rng = np.random.default_rng(seed)
    effect = np.random.default_rng(0).normal(size=n_shops) * 1.5
    shop, age = rng.integers(n_shops, size=n), rng.normal(size=n).round(1)
    rate = 1 / (1 + np.exp(-effect[shop] - age))
    return pd.DataFrame({"shop": [f"s{i}" for i in shop], "age": age}), rng.random(n) < rate


@both
def test_many_noisy_categories_rank_new_rows(kind):
    model, (X, y) = kind().fit(*shops(1)), shops(2)
    check_random_state(None).seed(0)  # the encoder's own ways to fix its folds differ between versions
    encoder = make_column_transformer((TargetEncoder(), ["shop"]), remainder="passthrough")
    rival = make_pipeline(encoder, DecisionTreeClassifier(min_samples_leaf=50)).fit(*shops(1))
    ours, theirs = (roc_auc_score(y, each.predict_proba(X)[:, 1]) for each in (model, rival))
    assert ours > theirs - 0.015


@both
def test_an_unseen_category_goes_on_down_the_tree(kind):
    model = kind().fit(*shops(1))
    young, old = model.predict_proba(pd.DataFrame({"shop": ["new", "newer"], "age": [-2.0, 2.0]}))[:, 1]
    assert old > young + 0.3


@both
def test_a_rare_category_is_not_stored_and_counts_as_unseen(kind):
    X, y = shops(1)
    X.loc[:3, "shop"], y[:4] = "the corner shop", True
    model = kind().fit(X, y)
    assert b"corner" not in pickle.dumps(model)
    rare, unseen = model.predict_proba(pd.DataFrame({"shop": ["the corner shop", "new"], "age": 0.0}))
    assert_array_equal(rare, unseen)


@pytest.mark.parametrize("rows_each", [1, 2, 8])
def test_an_identifier_changes_nothing(rows_each):
    X, y = shops(1)
    ids = np.random.default_rng(3).permutation(len(y)) // rows_each
    plain, more = AMITreeClassifier().fit(X, y), AMITreeClassifier().fit(X.assign(id=ids.astype(str)), y)
    assert more.feature_importances_[2] == 0
    assert abs(more.get_n_leaves() - plain.get_n_leaves()) <= 3


def test_out_of_bag_rows_do_not_see_their_own_labels():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"id": (np.arange(3000) // 6).astype(str)}), rng.random(3000) < 0.5
    assert AMIForestClassifier(30, 0).fit(X, y).oob_score_ < 0.55


@both
@pytest.mark.parametrize("n_classes", [3, 12])
def test_categories_tell_many_classes_apart(kind, n_classes):
    shop = np.random.default_rng(0).integers(120, size=4000)
    X = pd.DataFrame({"shop": shop.astype(str)})
    assert kind().fit(X, shop % n_classes).score(X, shop % n_classes) == 1


@both
def test_frequencies_act_as_repeated_rows(kind):
    X, y = shops(1, 1000, 50)
    frequency = np.random.default_rng(0).integers(6, size=len(y))
    rows = np.arange(len(y)).repeat(frequency)
    given, repeated = kind().fit(X, y, frequency=frequency), kind().fit(X.iloc[rows], y[rows])
    assert_array_equal(given.predict_proba(X), repeated.predict_proba(X))


@both
@pytest.mark.parametrize(("n_classes", "is_weighted"), [(2, False), (4, True)])
def test_every_device_finds_the_same_order(device, kind, n_classes, is_weighted):
    X, y = shops(1, 1200, 60)
    X.loc[::9, "shop"], y = None, y * (1 + np.arange(len(y)) % (n_classes - 1))
    weights = 1 + np.arange(len(y)) % 7 if is_weighted else None
    ours, expected = (kind(device=own, max_depth=4).fit(X, y, weights) for own in (device, "cpu"))
    assert list(ours.model_.orders) == [0]
    assert_same_model(ours, expected)
    assert_array_equal(ours.predict_proba(X), expected.predict_proba(X))


@both
def test_codes_give_one_model_in_any_container(kind, tmp_path):
    X, y = shops(1, 1500, 60)
    X = np.column_stack([X.shop.str[1:].astype(int), X.age.round()]).astype(np.int8)
    model = kind(categorical_features=[0]).fit(X, y)
    model.save(tmp_path / "model")
    for given in X.astype(np.float32), sparse.csr_array(X):
        expected = model.predict_proba(X)
        assert_array_equal(kind(categorical_features=[0]).fit(given, y).predict_proba(given), expected)
        assert_array_equal(gpuami.load(tmp_path / "model").predict_proba(given), expected)


def test_shap_values_add_up():
    X, y = shops(1, 1500, 60)
    model = AMIForestClassifier(3, 0).fit(X, y)
    added = model.shap_values(X[:50]).sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(added, model.predict_proba(X[:50]), atol=1e-9)


def test_cart_keeps_its_subsets():
    X, y = shops(1, 1000, 50)
    assert not CARTClassifier(max_depth=2).fit(X, y).model_.orders
