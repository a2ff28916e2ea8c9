"""Every device sends rows where a naive walk does, and gives probabilities the same bits."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuami import AMIForestClassifier
from gpuami.api.predict import apply, predict_proba
from gpuami.data.schema import Kind
from gpuami.data.weights import Weighting
from gpuami.devices import Hardware
from gpuami.devices.trees import concatenate, stored_fields
from gpuami.tree import routing
from gpuami.tree.growing.out_of_bag import Bags, judged
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.params import make_params
from tests.exports import handmade
from tests.tables import real_table

CATEGORIES = [-(2.0**40), -3.0, -1.0, -0.0, 0.5, 1.0, 2.0, 7.0, 90.0, 5000.0, 2.0**30 - 1, 2.0**31]


def category_tree(rng, n_classes, depth=3):
    """Subsets that are dense, spread out, fractional and huge, so that every form of record is packed."""
    if depth == 0:
        return {int(label): int(rng.integers(1, 50)) for label in rng.integers(n_classes, size=9)}
    start, n_children = rng.integers(len(CATEGORIES) - 1), int(rng.integers(2, 4))
    values = CATEGORIES[start : start + rng.integers(2, 5)]
    children = [category_tree(rng, n_classes, depth - 1) for _ in range(min(n_children, len(values)))]
    child_of = {value: i % len(children) for i, value in enumerate(values)}
    return handmade.points(int(rng.integers(2)), child_of, children, int(rng.integers(-1, 2)))


def category_forest(n_classes=3, n_trees=30):
    rng = np.random.default_rng(n_classes)
    roots = [category_tree(rng, n_classes, depth=number % 4) for number in range(n_trees)]
    model = handmade.model_of(*roots, columns=dict.fromkeys("ab", Kind.NUMBER), classes=range(n_classes))
    others = [np.nan, np.inf, -np.inf, 1e-20, -1e-20, 3.0, 2.5, 2.0**32 + 1, 1e300, -4.0, 91.0]
    return model, rng.choice(CATEGORIES * 2 + others, (150, 2))


def naive_probabilities(model, tree):
    table = np.zeros((tree.n_nodes, len(model.classes)))
    table[np.arange(tree.n_nodes).repeat(np.diff(tree.count_first)), tree.count_class] = tree.evidence
    for node, shares in enumerate(table):
        if node and model.shrinkage:
            size = shares.cumsum()[-1]
            shares[:] = (table[tree.parent[node]] * model.shrinkage + shares) / (size + model.shrinkage)
        shares /= shares.sum()
    return table


def naive_votes(model, X):
    """Shape (trees, rows, classes)."""
    return np.array([naive_probabilities(model, t)[[handmade.route(t, x) for x in X]] for t in model.trees])


def test_rows_end_where_a_naive_walk_does(device):
    model, X = category_forest()
    schema = handmade.schema_of(dict.fromkeys("abcd", Kind.NUMBER))
    every_form = replace(handmade.random_forest(range(25)), schema=schema), handmade.random_rows(0, 120)
    for forest, rows in every_form, (model, X):
        ends = apply(forest, rows, Hardware(device))
        assert_array_equal(ends, [[handmade.route(tree, row) for tree in list(forest.trees)] for row in rows])


@pytest.mark.parametrize("n_classes", [1, 2, 3, 8, 15, 26, 128, 140])
def test_probabilities_have_the_same_bits_everywhere(device, n_classes):
    model, X = category_forest(n_classes, 8)
    for changed in model, replace(model, shrinkage=0.3), replace(model, shrinkage=0):
        expected = sum(naive_votes(changed, X[:40])) / 8
        assert_array_equal(predict_proba(changed, X[:40], Hardware(device)), expected)


@pytest.mark.parametrize("n_classes", [2, 11])
def test_weighted_probabilities_have_the_same_bits_everywhere(device, n_classes):
    model, X = category_forest(n_classes, 8)
    effective = np.random.default_rng(0).lognormal(size=len(model.trees.count))
    model = replace(
        model, trees=replace(model.trees, effective=effective, scale=np.ones(model.trees.n_nodes))
    )
    assert_array_equal(predict_proba(model, X[:40], Hardware(device)), sum(naive_votes(model, X[:40])) / 8)


def test_rare_classes_are_raised_in_each_tree_as_they_are_alone(device):
    model, X = category_forest(n_trees=8)
    model = replace(model, rare_rows=10.0)
    alone = [predict_proba(replace(model, algorithm="ami", trees=tree), X) for tree in model.trees]
    assert_array_equal(predict_proba(model, X, Hardware(device)), sum(alone) / 8)


@pytest.mark.parametrize("threads", [1, 3])
def test_many_rows_meet_the_same_ends_in_blocks_and_threads(threads):
    model, X = category_forest()
    rows = np.random.default_rng(0).integers(len(X), size=5003)
    hardware, single = Hardware("cpu", threads), replace(model, algorithm="ami", trees=model.trees[3:4])
    for wanted, fitted in (predict_proba, model), (apply, model), (apply, single):
        assert_array_equal(wanted(fitted, X[rows], hardware), wanted(fitted, X, Hardware("numpy"))[rows])


@pytest.mark.parametrize("n_classes", [3, 40])
@pytest.mark.parametrize("nodes_per_row", [0, 16])
def test_groups_of_trees_give_the_same_bits(device, monkeypatch, n_classes, nodes_per_row):
    model, X = category_forest(n_classes)
    monkeypatch.setattr(routing, "NODES_PER_ROW", nodes_per_row)
    monkeypatch.setattr(routing, "BYTES_PER_NODE", 2000)
    found = predict_proba(model, X[:20], Hardware(device, memory_limit="1MB"))
    assert not model.prepared
    assert_array_equal(found, sum(naive_votes(model, X[:20])) / 30)


def test_what_is_kept_follows_the_device_and_the_form_of_the_rows():
    X, y = real_table(0, 300, 6)
    X = X.astype(float).round(1)
    X[:, 0] = 0
    forest = AMIForestClassifier(5, 0, device="numpy").fit(X, y)
    expected = sum(naive_votes(forest.model_, X)) / 5
    for device in "cpu", "numpy":
        for given in X, X.astype(np.float32), X.astype(object), sparse.csr_array(X), X:
            assert_array_equal(forest.set_params(device=device).predict_proba(given), expected)


def test_a_large_forest_is_not_packed_at_once_under_a_limit():
    X, y = real_table(1, 2000, 4)
    forest = AMIForestClassifier(2, 0, min_samples_split=2, device="numpy")
    model = forest.fit(X, np.random.default_rng(0).permutation(y)).model_
    model, limit = replace(model, trees=concatenate([model.trees] * 50), baseline=None), 1 << 20
    assert 16 * model.trees.n_nodes > limit
    expected = predict_proba(replace(model), X[:300], Hardware("cpu"))
    tracemalloc.start()
    try:
        found = predict_proba(model, X[:300], Hardware("cpu", memory_limit=limit))
        assert tracemalloc.get_traced_memory()[1] <= limit
    finally:
        tracemalloc.stop()
    assert_array_equal(found, expected)


def bags(in_bag, labels, frequency):
    rows, weighting = frequency.nonzero()[0], Weighting(np.sign(frequency), frequency)
    training = TrainingSet(make_params("forest"), rows, labels[rows], weighting, Hardware(), 0, None, None)
    made = Bags(None, None, training, len(labels))
    made.in_bag, made.has_repeats = in_bag, False
    return made


@pytest.mark.parametrize(("threads", "limit", "n_classes"), [(1, None, 3), (3, None, 2), (2, "600KB", 40)])
def test_only_trees_that_did_not_draw_a_row_judge_it(device, threads, limit, n_classes):
    model, X = category_forest(n_classes)
    rng, votes = np.random.default_rng(0), naive_votes(model, X)
    chosen = rng.integers(len(X), size=301 if limit else 9001)
    drawn = rng.random((30, len(chosen))) < 0.9
    sums = ((votes[:, chosen] * 2**32).round() * ~drawn[..., None]).sum(axis=0)
    frequency, labels = rng.integers(3, size=len(chosen)), rng.integers(n_classes, size=len(chosen))
    assert 0 < sums.any(axis=1).mean() < 1
    runner, in_bag = Hardware(device, threads, limit).open(0), np.packbits(drawn, axis=1, bitorder="little")
    found = judged(model, runner, X[chosen], bags(in_bag, labels, frequency)).out_of_bag_accuracy
    assert found == np.average(sums.argmax(axis=1) == labels, weights=frequency * sums.any(axis=1))


@pytest.mark.parametrize("dense_bytes", [0, 400])
def test_sparse_rows_vote_as_dense_ones_whether_or_not_they_are_made_dense(monkeypatch, dense_bytes):
    monkeypatch.setattr("gpuami.devices.cpu.device.DENSE_BYTES", dense_bytes)
    (model, X), hardware = category_forest(), Hardware("cpu")
    rng, ones, single = np.random.default_rng(0), np.ones(len(X), int), model.trees[3:4]
    in_bag, labels = rng.integers(256, size=(30, 19), dtype=np.uint8), rng.integers(3, size=len(X))

    def results(given):
        ends = apply(replace(model, algorithm="ami", trees=single), given, hardware)
        accuracy = judged(model, hardware.open(0), given, bags(in_bag, labels, ones)).out_of_bag_accuracy
        return ends, predict_proba(model, given, hardware), accuracy

    np.testing.assert_equal(results(sparse.csr_array(X)), results(X))


def test_indexing_gives_the_trees_that_were_joined():
    given = [handmade.random_model(seed).tree for seed in range(9)]
    joined = pickle.loads(pickle.dumps(concatenate(given)))
    assert len(joined) == 9 and len(joined[7:]) == 2
    for made, tree in zip([*joined, joined[7:][-1]], [*given, given[-1]], strict=True):
        np.testing.assert_equal(stored_fields(made), stored_fields(tree), strict=True)


@pytest.mark.parametrize("n_columns", [3, 40, 100_000])
def test_a_column_that_only_the_last_node_tests_is_found(n_columns):
    common, last = (handmade.flatten(handmade.threshold(j, 0.0, {0: 1}, {1: 1})) for j in (0, 2))
    model = handmade.small_forest()
    schema = replace(model.schema, kinds=np.zeros(n_columns, np.uint8))
    assert replace(model, schema=schema, trees=concatenate([common] * 2000 + [last])).columns.tolist() == [
        0,
        2,
    ]
