"""The cpu device's short cuts change how long growing takes, and never what `numpy` would have grown."""

import numba
import numpy as np
import pytest

from gpuami import AMIForestClassifier, AMITreeClassifier, score_features
from gpuami.devices.cpu import engine
from gpuami.devices.cpu.histogram import large_nodes
from gpuami.rules.expectation import x_log_x
from tests.tables import assert_same_model, real_table

CRITERIA = [
    *({"average_method": mean} for mean in ("auto", "arithmetic", "min", "geometric", "max")),
    *({"criterion": criterion} for criterion in ("gain", "gain_ratio", "gini")),
]
CATEGORICAL = [4, 5, 6, 7]


@numba.njit
def one_log(out, x):
    out[0] = x_log_x(x, 2.0**26)


def mixed_table(seed, n, n_classes, most_values=300):
    """Numbers and categories of many widths, with holes, tied values and a column that repeats another."""
    rng = np.random.default_rng(seed)
    categories = [(rng.random(n) ** 2 * width).astype(int) for width in (5, 12, 60, most_values)]
    numbers = [rng.standard_normal(n), rng.integers(0, 3, n), rng.integers(0, 40, n)]
    effects = sum(rng.standard_normal(column.max() + 1)[column] for column in categories)
    signal = numbers[0] + numbers[2] / 20 + effects + rng.standard_normal(n)
    X = np.column_stack([*numbers, numbers[2], *categories])
    X[(rng.random(X.shape) < 0.08) & (rng.random(8) < 0.5)] = np.nan
    return X, ((signal.argsort().argsort() / n) ** (1 + seed % 3) * n_classes).astype(int)


def amounts(kind, n):
    rng = np.random.default_rng(n)
    return {
        "plain": {},
        "weights": {"sample_weight": rng.lognormal(size=n)},
        "frequencies": {"frequency": rng.integers(1, 4, n)},
    }[kind]


def assert_cpu_agrees(estimator, X, y, **per_row):
    params = estimator.get_params()
    models = (type(estimator)(**params | {"device": name}).fit(X, y, **per_row) for name in ("cpu", "numpy"))
    assert_same_model(*models)


@pytest.mark.parametrize("kind", ["plain", "weights", "frequencies"])
@pytest.mark.parametrize("seed", range(len(CRITERIA)))
def test_the_screen_never_changes_a_tree(seed, kind):
    X, y = mixed_table(seed, 500, (2, 3, 9)[(seed + len(kind)) % 3])
    settings = dict(max_depth=7, prune=False, categorical_features=CATEGORICAL, **CRITERIA[seed])
    assert_cpu_agrees(AMITreeClassifier(**settings), X, y, **amounts(kind, len(y)))


@pytest.mark.parametrize("kind", ["plain", "weights", "frequencies"])
@pytest.mark.parametrize(
    ("seed", "n_classes", "least"), [(0, 2, 1), (2, 2, 1), (1, 5, 1), (3, 2, 3), (3, 140, 1)]
)
def test_forests_are_the_same(seed, n_classes, least, kind):
    X, y = mixed_table(seed, 700, n_classes, most_values=600)
    forest = AMIForestClassifier(
        2, seed, max_depth=8, min_samples_leaf=least, categorical_features=CATEGORICAL
    )
    assert_cpu_agrees(forest, X, y, **amounts(kind, len(y)))


@pytest.mark.parametrize("n_values", [1500, 8703, 8704, 17_000])
def test_each_way_of_counting_many_categories(n_values):
    rng = np.random.default_rng(n_values)
    common = rng.integers(0, 30, 3000)
    column = np.concatenate([np.arange(n_values), common, np.full(50, np.nan)])
    y = np.concatenate([rng.random(n_values) < 0.2, rng.random(3000) < common / 30, np.ones(50, bool)])
    X = np.column_stack([column, rng.integers(0, 4, len(y))])
    assert_cpu_agrees(AMITreeClassifier(max_depth=4, prune=False, categorical_features=[0]), X, y)


def test_a_subset_is_found_among_shares_that_crowd_together():
    """One pure value leaves all the others a single bucket of `order_floats`."""
    rng = np.random.default_rng(0)
    column = np.arange(4000) % 200
    y = (np.arange(4000) >= 2000) | (column == 0)
    weights = np.where(y, 1e-3 * rng.uniform(0.01, 1, 200)[column], 1.0)
    model = AMITreeClassifier(max_depth=2, prune=False, criterion="gain", categorical_features=[0])
    assert_cpu_agrees(model, column[:, None], y, sample_weight=weights)


@pytest.mark.parametrize(
    ("n_columns", "n_jobs", "kind"), [(8, 3, "plain"), (8, 2, "weights"), (70, 2, "plain")]
)
def test_threads_share_the_rows_of_large_nodes(monkeypatch, n_columns, n_jobs, kind):
    found, count = [], large_nodes.count_jobs
    monkeypatch.setattr(large_nodes, "count_jobs", lambda *given: found.append(given[1]) or count(*given))
    monkeypatch.setattr(large_nodes, "SHARED_CELLS", 100)
    monkeypatch.setattr(large_nodes, "ROWS_PER_CLASS", 40)
    monkeypatch.setattr(engine, "SUBTREE_CELLS", 100 * n_columns)
    X, y = mixed_table(3, 1200, 3)
    X = np.column_stack([X, np.random.default_rng(0).integers(0, 50, (len(X), n_columns - 8))])
    model = AMITreeClassifier(max_depth=6, prune=False, categorical_features=CATEGORICAL, n_jobs=n_jobs)
    assert_cpu_agrees(model, X, y, **amounts(kind, len(y)))
    nodes = np.concatenate(found[:2])[:, 0]
    assert len(nodes) > 1 and not nodes.any()  # the first tasks all count the root


@pytest.mark.parametrize("kind", ["plain", "weights"])
def test_growth_goes_on_once_its_arrays_are_larger(monkeypatch, kind):
    calls, grow_trees = [], engine.grow_trees

    def watched(given, *rest):
        calls.append((given.trees.room[0], given.search.space.capacity))
        return grow_trees(given, *rest)

    monkeypatch.setattr(engine, "grow_trees", watched)
    monkeypatch.setattr(engine, "FIRST_CAPACITY", 4)
    monkeypatch.setattr("gpuami.devices.cpu.workspace.KEPT_BYTES", 0)
    X, y = real_table(0, 1500, 4)
    X[:, 1] = X[:, 0] // 1e-3
    forest = AMIForestClassifier(3, 0, max_depth=8, max_bins=4, n_jobs=1)
    assert_cpu_agrees(forest, X, y, **amounts(kind, len(y)))
    room, capacity = zip(*calls, strict=True)
    assert room[-1] > room[0] and capacity[-1] > capacity[0]


@pytest.mark.parametrize("kind", ["plain", "weights"])
@pytest.mark.parametrize("seed", range(len(CRITERIA)))
def test_the_screen_of_columns_with_few_codes_never_changes_a_tree(monkeypatch, seed, kind):
    monkeypatch.setattr(engine, "SUBTREE_CELLS", 0)
    rng = np.random.default_rng(seed)
    X = rng.integers(0, rng.integers(1, 6, 75), (301, 75)).astype(float)
    y = (X[:, :9].sum(axis=1) + rng.integers(0, 3, len(X))).astype(int) // 2 % (2 + seed % 3)
    X[(rng.random(X.shape) < 0.3 * (y[:, None] == 0)) & (rng.random(75) < 0.3 * (seed % 4 < 3))] = np.nan
    categorical = np.full(75, (seed + len(kind)) % 2 == 0)
    model = AMITreeClassifier(max_depth=5, prune=False, categorical_features=categorical, **CRITERIA[seed])
    assert_cpu_agrees(model, X, y, **amounts(kind, len(y)))


def test_the_compiled_x_log_x_has_the_rules_bits_where_its_exponent_changes():
    found = np.zeros(1, np.int64)
    for x in np.add.outer(np.ceil(2 ** np.arange(0.5, 31)), [-1, 0]).astype(int).ravel().tolist():
        one_log(found, x)
        assert found[0] == x_log_x(np.array([x]), 2.0**26)[0], x


@pytest.mark.parametrize("criterion", ["ami", "gain", "gini"])
def test_small_groups_score_columns_with_few_codes_alike(criterion):
    rng = np.random.default_rng(0)
    X = rng.integers(0, rng.integers(1, 4, 70), (900, 70)).astype(float)
    X[rng.random(X.shape) < 0.02] = np.nan
    y, groups = rng.integers(0, 3, 900), (rng.random(900) ** 4 * 20).astype(int)
    found = (
        score_features(X, y, criterion=criterion, groups=groups, device=name) for name in ("cpu", "numpy")
    )
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("weights", [None, np.arange(900) % 3 + 1])
def test_classes_of_equal_size_share_their_expected_mi(weights):
    X, y = real_table(0, 900, 4, n_classes=150)
    trees = (AMITreeClassifier(prune=False, device=name).fit(X, y, weights) for name in ("cpu", "numpy"))
    assert_same_model(*trees)
