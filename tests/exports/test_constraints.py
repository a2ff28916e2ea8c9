"""Monotonic constraints hold exactly in every export, and the rates that are shown are those predicted."""

import re
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

from gpuami import AMIForestClassifier, AMITreeClassifier
from gpuami.exports.text import percent
from tests.exports.test_onnx import run as run_onnx
from tests.exports.test_orders import run_sql

STEPS = np.linspace(-2, 2, 15)
GRID = pd.DataFrame(product(["a", "b", "c"], STEPS, STEPS), columns=["plan", "debt", "age"])


@cache
def fitted(kind, is_constrained=True):
    rng = np.random.default_rng(0)
    X = GRID.sample(1500, replace=True, random_state=0)
    y = X.debt + np.sin(4 * X.debt) - X.age * (1 + (X.plan == "a")) + 2 * rng.normal(size=len(X)) > 0
    model = (
        AMIForestClassifier(4, 0, max_depth=6)
        if kind == "forest"
        else AMITreeClassifier(max_depth=6, prune=False)
    )
    model.set_params(device="numpy", monotonic_cst={"debt": 1, "age": -1} if is_constrained else None)
    return model.fit(X, y.astype(int), 1 + rng.random(len(X)))


def is_monotone(rates):
    rates = np.reshape(rates, (3, len(STEPS), len(STEPS)))
    return (np.diff(rates, axis=1) >= 0).all() and (np.diff(rates, axis=2) <= 0).all() and np.ptp(rates) > 0.5


@pytest.mark.parametrize("kind", ["tree", "forest"])
def test_in_sql(database, kind):
    found = run_sql(database, fitted(kind).model_, GRID)
    assert is_monotone(found[2]) and is_monotone(found[0])
    np.testing.assert_allclose(found[2], fitted(kind).predict_proba(GRID)[:, 1], rtol=0, atol=1e-15)


@pytest.mark.parametrize("kind", ["tree", "forest"])
def test_in_onnx_and_shap_values(kind):
    assert not is_monotone(fitted(kind, False).predict_proba(GRID)[:, 1])
    model = fitted(kind)
    labels, shares = run_onnx(model.to_onnx(), GRID)
    assert is_monotone(shares[:, 1]) and is_monotone(labels)
    np.testing.assert_allclose(shares, model.predict_proba(GRID), rtol=0, atol=1e-15)
    np.testing.assert_allclose(
        model.shap_values(GRID).sum(axis=1) + model.expected_value_, shares, atol=1e-12
    )


def test_in_each_of_a_forests_trees():
    assert all(is_monotone(tree.predict_proba(GRID)[:, 1]) for tree in fitted("forest").estimators_)


def test_text_rules_and_pictures_show_the_predicted_rates():
    model = fitted("tree")
    tree, shares, stack, leaves = model.model_.tree, model.predict_proba(GRID), [0], []
    while stack:
        children = range(*tree.first_child[(node := stack.pop()) : node + 2])
        stack += reversed(children)
        leaves += [node] * (not children)
    by_leaf = dict(zip(model.apply(GRID), shares, strict=True))
    rates = [(str(by_leaf[leaf].argmax()), percent(by_leaf[leaf][1])) for leaf in leaves]
    assert re.findall(r"-> (\d)  \(1: ([\d.]+%)", model.to_text()) == rates
    assert re.findall(r"(\d) \(1: ([\d.]+%)", model.to_dot()) == rates
    assert re.findall(r">(\d)</text>\s*<text[^>]*>\(1: ([\d.]+%)", model.to_svg()) == rates
    assert re.findall(r"confidence ([\d.]+%)", model.to_rules()) == [
        percent(by_leaf[i].max()) for i in leaves
    ]
