"""Faults that other trees have shipped."""

import gc
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import gpuami
from gpuami import AID3Classifier, AMITreeClassifier, CARTClassifier
from tests.tables import real_table


@pytest.fixture
def tree(device):
    return AMITreeClassifier(prune=False, device=device)


def column(values, dtype=None):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize(
    "x",
    [
        column([16777216, 16777217]),
        column([1e-9, 3e-9]),
        column([1.0, np.nextafter(1, 2)]),
        column([1.2e308, 1.6e308]),
        column([-1.6e308, 1.6e308]),
        column([0, 5e-324]),
        column([1e-45, 3e-45], np.float32),
        column([-np.inf, 3]),
        column([3, np.inf]),
        column([-np.inf, np.inf]),
    ],
    ids=lambda x: str(x.ravel()),
)
def test_neighbouring_values_are_separated(tree, x, tmp_path):
    tree.fit(x, [0, 1]).save(tmp_path / "model")
    assert float(x[0, 0]) <= tree.model_.tree.branches.high[0] < float(x[1, 0])
    assert tree.predict(x).tolist() == gpuami.load(tmp_path / "model").predict(x).tolist() == [0, 1]


def test_a_threshold_lies_midway_between_the_nodes_own_values(tree):
    X = [[0, 0], [0, 0], [0, 10], [1, 3], [1, 4], [1, 5]]
    assert tree.fit(X, [0, 0, 1, 2, 2, 2]).model_.tree.branches.high.tolist() == [0.5, np.inf, 5, np.inf]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(1.57, 1.58, 1.575), (0.1, 0.2, 0.15), (-2e-9, -1e-9, -1.5e-9), (0, 1e-30, 5e-31)],
)
def test_a_threshold_has_no_stray_digits(tree, low, high, expected):
    assert tree.fit([[low], [high]], [0, 1]).model_.tree.branches.high[0] == expected


def test_missing_values_can_stand_alone(tree):
    x = column([5, 5, np.nan, np.nan])
    assert tree.fit(x, [0, 0, 1, 1]).predict(x).tolist() == [0, 0, 1, 1]
    assert tree.get_n_leaves() == 2
    assert tree.explain(x)[-1] == ["x0 is missing"]


def test_a_rare_value_survives_sampling(tree):
    X = np.zeros((500_000, 2), np.float32)
    X[:, 0] = np.random.default_rng(0).standard_normal(500_000)
    X[np.arange(20) * 24_989 + 7, 1] = 1
    assert tree.fit(X, X[:, 1]).model_.tree.column.tolist() == [1, -1, -1]


def test_a_threshold_is_exact_and_not_a_bin_edge(tree):
    X = np.random.default_rng(1).lognormal(size=(500_000, 2))
    y = X[:, 1] > np.quantile(X[:, 1], 0.999)
    assert (tree.fit(X, y).get_n_leaves(), tree.score(X, y)) == (2, 1)


def test_rows_that_share_every_bin_are_still_told_apart(tree):
    rng = np.random.default_rng(2)
    X, y = rng.standard_normal((400, 2)), rng.integers(0, 2, 400)
    X[::9, 0], X[5, 1], X[6, 1] = np.nan, np.inf, -np.inf
    assert tree.set_params(max_bins=3).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("kind", [AMITreeClassifier, AID3Classifier])
def test_more_categories_than_a_byte_holds(device, kind):
    x = column(np.arange(300).repeat(16), float)
    model = kind(categorical_features="all", device=device)
    assert model.fit(x, x[:, 0] >= 256).score(x, x[:, 0] >= 256) == 1


def test_a_full_byte_of_categories_and_missing(tree):
    x = column(np.append(np.arange(256), np.nan).repeat(16))
    y = np.isnan(x[:, 0]) | (x[:, 0] == 1)
    assert tree.set_params(categorical_features="all").fit(x, y).score(x, y) == 1


@pytest.mark.parametrize("labels", [[-7, 40], ["no", "yes"], [False, True]])
def test_labels_come_back_as_they_were_given(tree, labels):
    predicted = tree.fit([[0], [1]], labels).predict([[0], [1]])
    assert (predicted.tolist(), predicted.dtype) == (labels, np.array(labels).dtype)


def test_columns_are_matched_by_name(tree):
    frame = pd.DataFrame({"a": [0, 0, 1, 1], "b": ["u", "v", "u", "v"]})
    assert tree.fit(frame, [0, 1, 2, 3]).predict(frame[["b", "a"]]).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="'a'"):
        tree.predict(frame[["b"]])


def test_a_row_predicts_the_same_alone_and_under_other_category_codes(tree):
    frame = pd.DataFrame({"c": pd.Categorical(list("xyzxyz"))})
    tree.fit(frame, [0, 1, 2, 0, 1, 2])
    assert [tree.predict(frame[i : i + 1])[0] for i in range(3)] == [0, 1, 2]
    assert tree.predict(pd.DataFrame({"c": pd.Categorical(list("zy"), categories=list("zwy"))})).tolist() == [
        2,
        1,
    ]


@pytest.mark.parametrize("common", [0, 1])
def test_what_a_node_never_saw_stops_there(tree, common):
    y, expected = [common] * 6 + [1 - common] * 2, [[0.75, 0.25][:: 1 - 2 * common]]
    tree.fit(pd.DataFrame({"c": ["red"] * 6 + ["blue"] * 2}), y)
    assert tree.predict_proba(pd.DataFrame({"c": ["green"]})).tolist() == expected
    assert tree.fit(column([1.0] * 6 + [2.0] * 2), y).predict_proba([[np.nan]]).tolist() == expected


def test_aid3_gives_a_missing_value_its_columns_mode(device):
    model = AID3Classifier(device=device).fit(column([1, 2, 2, 2, 3, 3, 4]), [0, 1, 1, 1, 0, 0, 0])
    assert model.predict([[np.nan], [9]]).tolist() == [1, 0]


@pytest.mark.parametrize("n_jobs", [1, 4])
def test_of_relabelled_columns_the_first_wins(tree, n_jobs):
    X, y = real_table(3, 3000, 1)
    X = np.round(X).repeat(200, axis=1) * np.where(np.arange(200) % 2, -1, 1)
    assert set(tree.set_params(n_jobs=n_jobs).fit(X, y).model_.tree.column) == {0, -1}


def test_a_tree_three_thousand_levels_deep(tmp_path):
    x, y = column(np.arange(3001)), np.arange(3001) % 2
    model = AMITreeClassifier("gain", prune=False, max_bins=4000, device="cpu").fit(x, y)
    assert model.get_depth() == 3000
    model.save(tmp_path / "model")
    loaded = gpuami.load(tmp_path / "model", device="numpy")
    assert loaded.score(x, y) == 1
    assert len(loaded.to_text().splitlines()) > 6000


def test_memory_stays_flat_over_many_fits(tree):
    X, y = real_table(4, 2000, 3)
    tree.set_params(max_depth=1).fit(X, y)
    tracemalloc.start()
    held = []
    for fits in 20, 180:
        for _ in range(fits):
            tree.fit(X, y)
        gc.collect()
        sys._clear_type_cache()  # it holds on to a few thousand names that Numba looks up
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 100_000  # one fit's codes and tables are about as much


@pytest.mark.parametrize("kind", [AMITreeClassifier, CARTClassifier])
@pytest.mark.parametrize("n_values", [6, 50])
def test_categories_smaller_than_a_leaf_are_split_as_subsets(device, kind, n_values):
    x = column(np.arange(n_values).repeat(80))
    model = kind(min_samples_leaf=81, categorical_features="all", device=device).fit(x, x[:, 0] % 2)
    assert (model.get_n_leaves(), model.score(x, x[:, 0] % 2)) == (2, 1)


def test_a_column_of_many_small_categories_beats_a_weak_one(device):
    rng = np.random.default_rng(5)
    category = np.arange(60).repeat(20)
    X = np.column_stack([category % 2 ^ (rng.random(1200) < 0.4), category, rng.random(1200)])
    model = AMITreeClassifier(categorical_features=[0, 1], device=device).fit(X, category % 2)
    assert model.model_.tree.column.tolist() == [1, -1, -1]
