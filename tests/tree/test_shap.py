import math
import tracemalloc
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine

from gpuami import AID3Classifier, AMIForestClassifier, AMITreeClassifier, C45Classifier, CARTClassifier
from gpuami.api.predict import predict_proba, shap_values
from gpuami.data.schema import Kind
from gpuami.devices import Hardware
from gpuami.rules.common import LEAF
from gpuami.tree.shap import expected_value
from tests.exports import handmade


def given_only(tree, outputs, row, known, node=0):
    """The expected output if only the `known` columns are: at any other, rows divide as in training."""
    if tree.column[node] == LEAF:
        return outputs[node]
    if tree.column[node] in known:
        child = handmade.step(tree, node, row)
        return outputs[node] if child == handmade.STOP else given_only(tree, outputs, row, known, child)
    children = np.flatnonzero(tree.parent == node)
    below = [given_only(tree, outputs, row, known, child) for child in children]
    return np.average(below, axis=0, weights=tree.weights[children])


def brute_force(model, row):
    """Shapley's formula, over every subset of the columns."""
    d, outputs = len(row), [replace(model, trees=tree).node_probabilities() for tree in model.trees]
    worth = {
        frozenset(known): np.mean(
            [given_only(*t, row, known) for t in zip(model.trees, outputs, strict=True)], 0
        )
        for size in range(d + 1)
        for known in combinations(range(d), size)
    }
    assert expected_value(model) == pytest.approx(worth[frozenset()], abs=1e-12)
    return [
        sum((worth[s | {j}] - worth[s]) / (d * math.comb(d - 1, len(s))) for s in worth if j not in s)
        for j in range(d)
    ]


@pytest.mark.parametrize("seeds", [[1], [2], [3, 0, 4]])
def test_every_form_of_split_against_brute_force(device, seeds):
    schema = handmade.schema_of(dict.fromkeys("abcd", Kind.NUMBER))
    model = replace(handmade.random_forest(seeds, depth=5), schema=schema)
    tree, rows = model.trees[0], handmade.random_rows(0, 16)
    assert any(tree.column[handmade.route(tree, row)] != LEAF for row in rows)  # some stop early
    expected = np.array([brute_force(model, row) for row in rows])
    for part in (slice(None), ~np.isnan(rows).any(axis=1)):
        found = shap_values(model, rows[part], Hardware(device))
        assert found == pytest.approx(expected[part][:, model.columns], abs=1e-12)


def for_shap_package(model, tree):
    is_leaf, first = tree.column == LEAF, tree.first_child[:-1]
    left, right = np.where(is_leaf, -1, first), np.where(is_leaf, -1, first + 1)
    return {
        "children_left": left,
        "children_right": right,
        "children_default": left,
        "features": tree.column,
        "thresholds": np.append(tree.branches.high, 0)[tree.branches.first[:-1]],
        "values": replace(model, trees=tree).node_probabilities() / len(model.trees),
        "node_sample_weight": tree.weights.astype(float),
    }


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("estimator", [CARTClassifier(), AMIForestClassifier(5, 0)], ids=["tree", "forest"])
def test_numeric_trees_against_the_shap_package(load, estimator):
    import shap

    X, y = load(return_X_y=True)
    y[::7] = 0  # noise makes the trees deep
    model = estimator.set_params(device="numpy").fit(X, y).model_
    explainer = shap.TreeExplainer({"trees": [for_shap_package(model, tree) for tree in model.trees]})
    theirs = explainer.shap_values(X[::9], check_additivity=False)
    assert estimator.shap_values(X[::9]) == pytest.approx(theirs, abs=1e-12)


def mixed_table(seed, plans):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"size": rng.normal(size=300), "idle": 1.0, "plan": rng.choice(list(plans), 300)})
    y = (X["size"] + rng.normal(size=300) > 0).astype(int) + X.plan.isin(["a", "c"])
    return X.assign(size=X["size"].mask(rng.random(300) < 0.1)), y


@pytest.mark.filterwarnings("ignore::gpuami.DriftWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        AMITreeClassifier(),
        AMITreeClassifier(class_weight={0: 5}),
        AMITreeClassifier(min_samples_leaf=300),
        AID3Classifier(),
        C45Classifier(),
        AMIForestClassifier(3, 0),
        AMIForestClassifier(3, 0, class_weight="balanced"),
    ],
)
def test_contributions_sum_to_the_probabilities(estimator):
    estimator.set_params(device="numpy").fit(*mixed_table(0, "abcd"))
    new, _ = mixed_table(1, "abcde")
    values = estimator.shap_values(new)
    assert values.shape == (300, 3, 3) and not values[:, 1].any()
    assert values.sum(axis=1) + estimator.expected_value_ == pytest.approx(estimator.predict_proba(new))
    assert estimator.shap_values(new[:0]).shape == (0, 3, 3)


def test_rows_divide_by_their_weight():
    X, y = np.repeat([[0.0], [1.0]], 50, axis=0), np.repeat([0, 1], 50)
    model = CARTClassifier(device="numpy").fit(X, y, sample_weight=1 + 2 * y)
    assert model.expected_value_ == pytest.approx([0.25, 0.75])
    assert model.shap_values([[0.0], [1.0]])[:, 0, 1] == pytest.approx([-0.75, 0.25])


def test_a_path_through_hundreds_of_columns_loses_no_precision():
    model, rows = handmade.chain(600, 300), np.array([[1000.0], [450.0], [np.nan]]).repeat(300, axis=1)
    total = shap_values(model, rows, Hardware("numpy")).sum(axis=1) + expected_value(model)
    assert total == pytest.approx(predict_proba(model, rows, Hardware("numpy")), abs=1e-10)


def test_sparse_rows_and_a_memory_limit_change_nothing():
    X = sparse.random_array((1500, 12), density=0.4, format="csr", random_state=0)
    model = CARTClassifier(max_depth=7, device="numpy").fit(X, np.arange(1500) % 2)
    dense = model.shap_values(X.toarray())
    tracemalloc.start()
    limited = model.set_params(memory_limit="4MB").shap_values(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert limited == pytest.approx(dense, abs=1e-14) and peak < 4e6


def test_a_forest_that_weighs_classes_after_averaging_is_refused():
    model = replace(handmade.small_forest(), class_weight=np.array([1.0, 3.0]))
    with pytest.raises(ValueError, match="train it again"):
        shap_values(model, np.zeros((1, 1)))
