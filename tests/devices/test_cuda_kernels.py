"""Kernels against the NumPy device, on the cases that whole fits seldom reach."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuami import AMIForestClassifier, AMITreeClassifier
from gpuami.devices import Hardware
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.idioms import offsets, range_sums, repeat
from gpuami.devices.level import Level
from gpuami.devices.numpy.splitting import cache_expected_mi
from gpuami.rules.common import MISSING, THRESHOLD, Branches, Histograms
from gpuami.scoring.evaluator import make_objective
from tests.tables import assert_same_model, random_table, real_table

HOST = Hardware("numpy").open(0)
DEVICES = "cuda", "numpy"


def level_on(device, totals, rows=None, criterion="ami", **settings):
    """A level from each node's list of class totals."""
    flat = np.concatenate(totals)
    objective = make_objective(device, criterion, "arithmetic", int(flat.sum()), 1)._replace(**settings)
    classes = np.concatenate([np.arange(len(node)) for node in totals])
    rows = None if rows is None else device.send(rows)[0]
    return Level(device, objective, rows, classes, flat, offsets([len(node) for node in totals]))


@pytest.mark.parametrize(("width", "dtype"), [(3, "u1"), (256, "u1"), (256, "i4")])
@pytest.mark.parametrize(
    ("n_columns", "positions", "skew"),
    [
        (40, slice(0, 40), 0),
        (40, slice(8, 27), 0),
        (40, slice(3, 40), 0),
        (37, slice(0, 37), 3),
        (1, slice(0, 1), 5),
    ],
)
def test_counts_at_any_width_and_alignment(gpu, width, dtype, n_columns, positions, skew):
    rng = np.random.default_rng(0)
    totals = [[1, 4097, 127], [128], [129, 2, 3, 700]]
    n = sum(map(sum, totals))
    flat, rows = rng.integers(0, width, skew + n * n_columns).astype(dtype), rng.permutation(n).astype("i4")
    flat[skew + 3 % n_columns :: n_columns] = width - 1  # one column takes the largest counts there are
    tables = []
    for device in gpu, HOST:
        codes = device.send(flat)[0][skew:].reshape(n, n_columns)
        block = DenseBlock(codes, np.arange(n_columns, dtype=np.int32), width, -1, THRESHOLD)
        level = level_on(device, totals, rows)
        tables.append(device.fetch(device.count_tables(block, level, level.rows, positions)))
    assert_array_equal(*tables)


def test_chance_is_equal_bit_for_bit(gpu):
    from gpuami.devices.cuda.splitting.cuts import fill_asked

    totals = [[3, 4], [900, 1100, 1], [30_000, 9_000], list(range(1, 60))]
    level, expected = level_on(gpu, totals), level_on(HOST, totals)
    entries = np.arange(level.first_row[-1], dtype=np.int32)
    level.nodes.expected_mi[:] = 1  # as asking leaves them
    fill_asked(level.objective, level.nodes, *gpu.send(np.insert(entries, 0, len(entries))))
    cache_expected_mi(expected.objective, expected.nodes, np.arange(expected.first_row[-1]))
    assert_array_equal(gpu.fetch(level.nodes.expected_mi), expected.nodes.expected_mi)


@pytest.mark.parametrize("items_per_member", [1, 10**6], ids=["large teams", "teams of one"])
def test_the_size_of_teams_changes_nothing(gpu, monkeypatch, items_per_member):
    monkeypatch.setattr("gpuami.devices.cuda.teams.ITEMS_PER_MEMBER", items_per_member)
    monkeypatch.setattr("gpuami.devices.cuda.teams.SPARE_THREADS", 1)
    X, y = random_table(3, n=700, d=3, n_classes=5, most_values=60)
    X = np.column_stack(
        [X, np.where(y == 1, np.nan, X[:, 0] + np.sin(np.arange(700))), y // 2 + np.arange(700) % 5]
    )
    settings = {"prune": False, "max_depth": 5, "max_bins": 8}
    trees = (AMITreeClassifier(categorical_features=[0, 2, 4], device=name, **settings) for name in DEVICES)
    assert_same_model(*(tree.fit(X, y) for tree in trees))


@pytest.mark.parametrize(
    "kind", [AMITreeClassifier, partial(AMIForestClassifier, 14, 0)], ids=["tree", "forest"]
)
def test_orders_sizing_and_constraints_give_the_hosts_model(gpu, kind):
    X, y = real_table(1, 900, 4, n_classes=2)
    X[:, 0], X[::7, 1] = np.floor(abs(X[:, 0] + X[:, 3]) * 30), np.nan
    settings = {"categorical_features": [0], "monotonic_cst": [0, 1, -1, 0], "max_depth": 7, "max_bins": 32}
    models = [kind(device=name, **settings).fit(X, y) for name in ("cuda", "cpu")]
    assert list(models[0].model_.orders) == [0]
    assert_same_model(*models)
    assert_array_equal(*(model.predict_proba(X) for model in models))


def test_shap_values_in_groups_of_trees_and_rows_have_the_hosts_bits(gpu, driver):
    X, y = random_table(2, n=300, d=5, n_classes=3, most_values=9)
    forest = AMIForestClassifier(12, 0, categorical_features=[0], device="cpu").fit(X, y)
    expected = forest.set_params(memory_limit="2MB").shap_values(X + 1)
    with driver.counting() as work:
        assert_array_equal(forest.set_params(device="cuda").shap_values(X + 1), expected)
    assert sum(launch.kernel == "shap_values" for launch in work) > 3


@pytest.mark.parametrize("sample_weight", [None, 1 + np.arange(400) % 3], ids=["plain", "weighted"])
def test_nodes_that_draw_again_or_share_every_bin_rejoin_their_level(gpu, sample_weight):
    X, y = real_table(2, 400, 2)
    X = np.column_stack([X, np.zeros((400, 7))])
    forests = (
        AMIForestClassifier(2, 0, max_features=1, max_bins=4, max_depth=7, device=name) for name in DEVICES
    )
    assert_same_model(*(forest.fit(X, y, sample_weight=sample_weight) for forest in forests))


@pytest.mark.parametrize("criterion", ["ami", "gini"])
@pytest.mark.parametrize("seed", range(6))
def test_a_team_finds_the_split_that_one_walk_finds(gpu, criterion, seed):
    rng = np.random.default_rng(seed)
    groups = []
    for n_cells, n_values, n_missing in [
        (700, 9999, 0),
        (5, 5, 1),
        (900, 6, 300),
        (513, 9999, 1),
        (400, 1, 9),
    ]:
        value = np.append(np.sort(rng.integers(0, n_values, n_cells)), np.full(n_missing, MISSING))
        label = {
            0: np.arange(len(value)) // 3 % 2,  # cuts tie
            1: value == MISSING if n_missing else value > 5000,  # the missing rows stand alone
            2: (np.arange(len(value)) < n_cells // 3) | (value == MISSING),  # they go left
        }.get(seed, rng.integers(0, seed + 1, len(value)))
        count = rng.integers(1, 4 if seed else 2, len(value))
        groups.append(np.array([value, np.unique(label, return_inverse=True)[1], count], np.int32))
    totals = [np.bincount(label, count).astype(np.int64) for _, label, count in groups]
    first, penalty = offsets([group.shape[1] for group in groups]), np.array([0, 7, 1 << 40, -(seed == 5), 0])
    arrays = np.arange(5), first, *np.hstack(groups), np.zeros(5, np.int32), penalty
    records = [
        device.scan_histograms(
            Histograms(*device.send(*arrays), 1, THRESHOLD),
            level_on(device, totals, criterion=criterion, is_penalised=criterion == "ami"),
        )
        for device in (gpu, HOST)
    ]
    assert_array_equal(*records)


@pytest.mark.parametrize("n_children", [2, 1500])
def test_rows_reach_their_slots_inside_and_outside_a_blocks_window(gpu, n_children):
    rng = np.random.default_rng(1)
    totals, n = [[3000, 1], [2, 2500, 600]], 6103
    values, bounds = rng.integers(0, n_children, n).astype(float), np.tile(np.arange(n_children * 1.0), 2)
    branches = Branches(np.arange(3) * n_children, bounds, bounds, bounds.astype("i4"), np.zeros(2, "i4"))
    rows, first_bucket = np.arange(n, dtype=np.int32), np.array([0, 1, *(2 * n_children + np.arange(3))])
    expected, counts = HOST.assign(
        values, level_on(HOST, totals, rows), branches, first_bucket, 5 * n_children
    )
    level = level_on(gpu, totals, rows)
    buckets, found = gpu.assign(*gpu.send(values), level, branches, first_bucket, 5 * n_children)
    assert_array_equal(gpu.fetch(buckets), expected)
    assert_array_equal(found, counts, strict=True)
    kept = np.arange(len(counts)) % 3 > 0
    regrouped = gpu.fetch(gpu.partition(level.rows, buckets, counts, kept))
    assert_array_equal(np.sort(regrouped), rows[kept[expected]])
    assert (np.diff(expected[regrouped]) >= 0).all()


def test_ranges_may_be_empty_and_sums_may_wrap(gpu):
    repeated = repeat(*gpu.send(np.arange(5), np.array([0, 2, 0, 1, 0])), 3)
    assert gpu.fetch(repeated).tolist() == [1, 1, 3]
    sums = range_sums(*gpu.send(np.full(9, 1 << 61), np.array([0, 3, 4, 7, 9])))
    assert (gpu.fetch(sums) >> 61).tolist() == [3, 1, 3, 2]


def test_arrays_of_any_layout_cross_in_pieces(gpu, monkeypatch):
    monkeypatch.setattr("gpuami.devices.cuda.store.PIECE_BYTES", 700)
    X = np.arange(6000.0).reshape(120, 50)
    arrays = [
        X,
        X[0, :3] > 1,
        X.T,
        X[::-2, ::3],
        X[:0],
        X.T[::2],
        X[:, 7],
        X.astype("u1")[0, :5],
        X[:2, :2].T,
    ]
    for sent, array in zip(gpu.send(*arrays), arrays, strict=True):
        assert_array_equal(gpu.fetch(sent), array, strict=True)
