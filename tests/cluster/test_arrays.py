import pickle
from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import gpuami
from gpuami.api.training import train
from gpuami.cluster.training import ShardedEngine
from gpuami.cluster.workers import Workers
from gpuami.tree.baseline import summarised
from gpuami.tree.file import save_model
from tests.tables import assert_same_model, random_table, real_table
from tests.tree.test_wide import markers

NUMPY = {"device": "numpy"}


def mixed_table():
    """Real and whole-number columns with holes. The last repeats the first, so shards tie."""
    whole, y = random_table(1, n=400, d=6)
    real = np.random.default_rng(0).standard_normal((400, 2)) + 0.4 * y[:, None]
    return np.column_stack([whole[:, :3], real, whole[:, 3:], whole[:, 0]]), y


@pytest.mark.parametrize("min_samples_leaf", [1, 25])
def test_shards_agree_on_which_column_puts_up_a_subset(client, min_samples_leaf):
    rng = np.random.default_rng(2)
    X = rng.integers([40, 5, 25, 6, 60, 30], size=(600, 6))
    y = np.where(rng.random(600) < 0.1, 0, X[:, 2] % 2 + X[:, 4] % 2)
    settings = {"min_samples_leaf": min_samples_leaf, "categorical_features": "all", "device": "numpy"}
    here, spread = (
        gpuami.AMITreeClassifier(max_depth=3, **settings).fit(table, y)
        for table in (X, da.from_array(X, (600, 3)))
    )
    assert {2, 4} <= set(here.model_.tree.column)
    assert_same_model(here, spread)


@pytest.mark.parametrize("forest", [False, True])
def test_orders_constraints_and_sizes_are_the_same_on_a_cluster(client, forest):
    rng = np.random.default_rng(0)
    X = rng.integers([9, 9, 9, 50], size=(900, 4))
    y, frequency = rng.random(900) < (X[:, 0] + 8 * (X[:, 3] % 2)) / 16, rng.integers(4, size=900)
    settings = {"categorical_features": [3], "monotonic_cst": [1, 0, 0, 0], "max_depth": 5, **NUMPY}
    make = partial(gpuami.AMIForestClassifier, 14, 0) if forest else gpuami.AMITreeClassifier
    here, spread = (
        make(**settings).fit(table, y, frequency=frequency) for table in (X, da.from_array(X, (900, 2)))
    )
    assert here.model_.orders and len(here.model_.trees.rate)
    assert_same_model(here, spread)


def test_a_wide_table_gives_the_same_tree(client):
    X, y = markers(0, 42)
    here, spread = (
        gpuami.AMITreeClassifier(**NUMPY).fit(table, y) for table in (X, da.from_array(X, (42, 300)))
    )
    assert_same_model(here, spread)


@pytest.mark.parametrize("algorithm", ["ami", "aid3", "id3", "c45", "cart", "forest"])
def test_every_algorithm_gives_the_same_model_file(client, tmp_path, algorithm):
    X, y = mixed_table()
    settings = {
        "categorical_features": [1, 7],
        "sample_weight": np.arange(400) % 3,
        "frequency": np.arange(400) % 2 + 1,
        "max_depth": 5,
    }
    settings |= {"n_estimators": 5, "random_state": 3} if algorithm == "forest" else {}
    for name, table in ("here", X), ("spread", da.from_array(X, (150, 4))):
        model = train(table, y, algorithm, hardware=gpuami.devices.Hardware("numpy"), **settings)
        save_model(model, tmp_path / name)
    assert (tmp_path / "here").read_bytes() == (tmp_path / "spread").read_bytes()
    used = np.concatenate([tree.column for tree in model.trees])
    assert ((used >= 0) & (used < 4)).any() and (used >= 4).any()


@pytest.mark.parametrize(
    "case", ["within bins", "rare class", "sparse", "text", "pair", "leaves", "one column"]
)
def test_hard_tables_give_the_same_tree(client, case):
    X, y = real_table(0, 300, 4)
    settings = {"max_depth": 4}
    if case == "within bins":  # two bins are soon used up, in one shard before the other
        settings = {"max_bins": 2, "prune": False, "max_depth": 7}
    elif case == "rare class":
        y = X[:, 3] > 1.8
    elif case == "pair":  # of columns in different shards
        X, settings = real_table(0, 300, 12)[0], {}
        y = (X[:, 1] > 0) ^ (X[:, 10] > 0)
    elif case == "leaves":
        settings = {"max_leaf_nodes": 3}
    elif case == "sparse":
        X = sparse.csr_array(X * (X > 0.3))
    elif case == "text":
        X = np.array(["low", "middle", "high"])[np.digitize(X, [-0.5, 0.5])]
    else:
        X = X[:, :1]
    spread = da.from_array(X, (120, 3), asarray=False)
    here = gpuami.AMITreeClassifier(**settings, **NUMPY).fit(X, y)
    there = gpuami.AMITreeClassifier(**settings, **NUMPY).fit(spread, da.from_array(y, 100))
    assert_same_model(here, there)
    assert here.get_n_leaves() > 1 and here.to_text() == there.to_text()
    np.testing.assert_array_equal(there.predict(spread), here.predict(X))


@pytest.mark.parametrize("chunks", [(-1, 2), (70, -1), (-1, -1)])
def test_scores_and_predictions_are_the_same(client, chunks):
    X, y = mixed_table()
    spread = da.from_array(X, chunks)
    for settings in {}, {"groups": np.arange(400) % 3, "categorical_features": [5], "criterion": "gini"}:
        np.testing.assert_array_equal(
            gpuami.score_features(spread, y, **settings, **NUMPY),
            gpuami.score_features(X, y, **settings, **NUMPY),
        )
    model = gpuami.AMITreeClassifier(**NUMPY).fit(X, y)
    for method in model.predict, model.predict_proba, model.apply:
        np.testing.assert_array_equal(method(spread), method(X), strict=True)


def test_bad_input_is_refused_as_in_one_process(client):
    X, y = mixed_table()
    spread, tree = da.from_array(X, (150, 4)), gpuami.AMITreeClassifier(**NUMPY)
    with pytest.raises(ValueError, match="X has 400 rows, and y has 399"):
        tree.fit(spread, y[1:])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        tree.fit(spread[spread[:, 3] > 0], y)
    with pytest.raises(ValueError, match="max_bins must be"):
        gpuami.score_features(spread, y, max_bins=1)
    with pytest.raises(ValueError, match="X has 8 features, but AMITreeClassifier is expecting 9"):
        tree.fit(X, y).predict(spread[:, 1:])


def test_without_a_client_the_array_is_computed_here():
    X, y = mixed_table()
    np.testing.assert_array_equal(
        gpuami.score_features(da.from_array(X, 100), y), gpuami.score_features(X, y)
    )


def test_shards_stay_put_and_a_level_sends_what_the_docs_say(client, monkeypatch):
    n, d = 20_000, 200
    X = da.random.default_rng(0).integers(0, 3, (n, d), dtype=np.uint8, chunks=(5000, d))
    y = (X[:, :3].sum(axis=1) + X[:, -3:].sum(axis=1) > 6).compute(scheduler="synchronous")
    share, gather, choose = Workers.share, Workers.gather, ShardedEngine.choose
    levels, homes = [{"down": 0, "up": 0}], set()

    def measured_share(self, value):
        levels[-1]["down"] += len(pickle.dumps(value, 5))
        return share(self, value)

    def measured_gather(self, futures):
        results = gather(self, futures)
        levels[-1]["up"] += len(pickle.dumps(results, 5))
        return results

    def measured_choose(self, level, *args):
        levels.append({"down": 0, "up": 0, "rows": level.first_row[-1], "nodes": len(level)})
        records = choose(self, level, *args)
        holders = client.who_has(self.shards)
        homes.add(tuple(tuple(holders[shard.key]) for shard in self.shards))
        return records

    def measured_summary(*args):
        levels.append({"down": 0, "up": 0})
        return summarised(*args)

    monkeypatch.setattr("gpuami.cluster.training.summarised", measured_summary)
    monkeypatch.setattr(Workers, "share", measured_share)
    monkeypatch.setattr(Workers, "gather", measured_gather)
    monkeypatch.setattr(ShardedEngine, "choose", measured_choose)
    model = gpuami.AMITreeClassifier(max_depth=5, prune=False, **NUMPY).fit(X, y).model_
    assert 0 <= levels.pop()["up"] - model.baseline.n_sampled * len(model.columns) < 1000
    assert homes == {tuple((address,) for address in sorted(client.nthreads()))}
    assert len(levels) == 6
    for level in levels[1:]:
        rows, nodes = level["rows"], level["nodes"]
        assert 0 <= level["down"] - (2 * rows + 32 * nodes) < 1000
        assert 0 <= level["up"] - (2 * rows + (64 * 2 + 284) * nodes) < 3000


def test_shap_values_of_a_dask_array(client):
    X, y = mixed_table()
    model = gpuami.AMITreeClassifier(**NUMPY).fit(X, y)
    assert model.shap_values(da.from_array(X, (150, 4))) == pytest.approx(model.shap_values(X), abs=1e-15)


def test_weighted_scores_and_tests_of_a_dask_array(client):
    X, y = mixed_table()
    spread, amounts = da.from_array(X, (150, 4)), np.arange(400) % 4
    settings = {
        "sample_weight": 1 / (1 + np.arange(400) % 7),
        "frequency": amounts,
        "missing": "omit",
        **NUMPY,
    }
    assert (gpuami.score_features(spread, y, **settings) == gpuami.score_features(X, y, **settings)).all()
    assert gpuami.rank_features(spread, y, **settings).equals(gpuami.rank_features(X, y, **settings))
