"""What a fit asks of the GPU, counted on the simulator. These are counts, not times."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuami import AMIForestClassifier, AMITreeClassifier
from gpuami.api.training import train
from gpuami.cli.measuring.timing import generate
from gpuami.devices import Hardware
from tests.tables import assert_same_model, real_table

MOST_LAUNCHES = 25
MOST_LOADS = 20_000


def traffic_by_level(counters, X, y, algorithm="ami", **settings):
    """For each level but the last: its launches, with CuPy's fills and library calls, and its waits."""
    marks = []

    def mark(*_):
        marks.append((counters.launches + counters.library_calls + counters.memsets, counters.waits))

    train(X, y, algorithm, hardware=Hardware("cuda"), progress=mark, **settings)
    assert len(marks) == settings["max_depth"]
    return np.diff(marks, axis=0)


def table_of(kind, n, d):
    X, _ = real_table(3, n, d)
    y = (X[:, :8].sum(axis=1) > 0).astype(int)
    if kind == "few":
        return np.digitize(X, [-0.5, 0.5]).astype(np.uint8), y, {}
    if kind == "categories":
        return np.floor(X.clip(-2, 2) * 7) + 14, y, {"categorical_features": "all"}
    return X, y, {"sample_weight": 1 + np.arange(n) % 3} if kind == "weighted" else {}


@pytest.mark.parametrize(("n", "d", "depth"), [(3000, 8, 9), (1500, 100, 3)])
@pytest.mark.parametrize("kind", ["few", "real", "categories", "weighted"])
def test_a_level_takes_a_fixed_few_launches_and_one_wait(counters, kind, n, d, depth):
    X, y, settings = table_of(kind, n, d)
    launches, waits = traffic_by_level(counters, X, y, prune=False, max_depth=depth, **settings).T
    assert launches.max() <= MOST_LAUNCHES
    assert (waits == 1).all()


def test_the_host_does_little_for_a_level(counters):
    """Its time goes on copies and on Python's calls. `bench.gpu_host` measures the time itself."""
    X, y, _ = table_of("real", 3000, 8)
    calls, marks = [], []

    def mark(*_):
        marks.append((counters.uploads, len(calls)))

    train(X, y, hardware=Hardware("cuda"), prune=False, max_depth=9)  # compiles
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        train(X, y, hardware=Hardware("cuda"), progress=mark, prune=False, max_depth=9)
    finally:
        sys.setprofile(None)
    uploads, n_calls = np.diff(marks, axis=0).max(axis=0)
    assert uploads == 0
    assert n_calls <= 700


def test_a_level_of_a_forest_takes_no_more(counters):
    X, y, _ = table_of("real", 2000, 9)
    launches, waits = traffic_by_level(
        counters, X, y, "forest", n_estimators=3, random_state=0, max_depth=8
    ).T
    assert launches.max() <= MOST_LAUNCHES
    assert (waits == 1).all()


@pytest.mark.parametrize("kind", ["few", "real", "weighted"])
def test_a_level_of_aid3_takes_no_more(counters, kind):
    X, y, settings = table_of(kind, 3000, 8)
    launches, waits = traffic_by_level(counters, X, y, "aid3", max_depth=3, **settings).T
    assert launches.max() <= MOST_LAUNCHES
    assert (waits == 1).all()


def test_nothing_crosses_for_each_node_until_the_trees_are_grown(counters):
    X, y, _ = table_of("real", 2000, 9)
    marks = []

    def mark(*_):
        marks.append((counters.bytes_to_device, counters.bytes_to_host))

    train(
        X, y, "forest", hardware=Hardware("cuda"), progress=mark, n_estimators=8, random_state=0, max_depth=8
    )
    sent, fetched = np.diff(marks, axis=0).T
    assert not sent.any()
    assert len(set(fetched)) == 1


def test_shap_values_fill_the_gpu_with_rows_and_trees(driver):
    X, y, _ = table_of("real", 1000, 9)
    forest = AMIForestClassifier(random_state=0, max_depth=3, device="cpu").fit(X, y)
    expected = forest.shap_values(X)
    with driver.counting() as work:
        assert_array_equal(forest.set_params(device="cuda").shap_values(X), expected)
    (n_blocks,) = (launch.n_blocks for launch in work if launch.kernel == "shap_values")
    assert n_blocks > 500


def test_a_models_trees_are_sent_once(counters):
    X, y, _ = table_of("real", 1000, 9)
    forest = AMIForestClassifier(5, 0, device="numpy").fit(X, y).set_params(device="cuda")
    forest.predict(X[:2])
    counters.reset()
    forest.predict(X[2:4])
    assert counters.bytes_to_device < 2 * X[2:4].nbytes


@pytest.mark.parametrize(
    ("n_classes", "n_categories"), [(100, 0), (2, 50_000), (3, 50_000)], ids=["classes", "tabled", "sorted"]
)
def test_no_warp_is_left_with_a_long_scan(driver, n_classes, n_categories):
    rng, n = np.random.default_rng(0), 100_000
    X = rng.standard_normal((n, 2), np.float32)
    rank = np.argsort(np.argsort(X[:, 0] + rng.standard_normal(n))) / n
    y = (n_classes * rank**1.3).astype(int)  # classes of equal size would share their expected MI
    settings = {"max_depth": 1, "prune": False}
    if n_categories:
        X[:, 1], settings["categorical_features"] = rng.integers(0, n_categories, n), [1]
    with driver.counting() as work:
        model = AMITreeClassifier(device="cuda", **settings).fit(X, y)
    assert max(launch.most_loads for launch in work) <= MOST_LOADS
    assert_same_model(model, AMITreeClassifier(device="numpy", **settings).fit(X, y))


def test_a_tall_fit_takes_little_arithmetic_on_doubles(driver):
    """At most 2e8 at 10 million rows, by a straight line from two sizes. A division counts as eight."""
    counts = []
    for n in 100_000, 200_000:
        with driver.counting() as work:
            AMITreeClassifier(max_depth=8, prune=False, device="cuda").fit(*generate("tall", (n, 32)))
        counts.append(sum(launch.fp64 + 8 * launch.fp64_divisions for launch in work))
    assert counts[0] + 99 * (counts[1] - counts[0]) <= 2e8
