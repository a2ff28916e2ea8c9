"""Budgets, streaming, and the traffic between host and GPU."""

import gc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuami import AID3Classifier, AMIForestClassifier, AMITreeClassifier, score_features
from tests.tables import assert_same_model, real_table

LIMIT = 1_000_000
KINDS = {
    "tree": lambda **how: AMITreeClassifier(prune=False, max_depth=3, **how),
    "aid3": lambda **how: AID3Classifier(max_depth=2, **how),
    "forest": lambda **how: AMIForestClassifier(2, 0, max_depth=3, **how),
}


def oversized(form):
    """A table whose codes alone exceed `LIMIT`."""
    X, y = real_table(0, 2000, 600)
    if form == "bytes":
        return np.digitize(X, [-0.5, 0.5]).astype(np.uint8), y
    X[:, 10:] = np.round(4 * X[:, 10:]) / 4  # or the bins' edges would take the whole limit
    X[::9, ::50] = np.nan
    return (scipy.sparse.csr_array(np.where(abs(X) < 1.1, 0, X.round())) if form == "sparse" else X), y


@pytest.fixture
def spilled(cupy, monkeypatch):
    """The sizes of the arrays that were put in pinned memory."""
    from gpuami.devices.cuda import store

    sizes, pin = [], store.pin
    monkeypatch.setattr(store, "pin", lambda array: sizes.append(array.nbytes) or pin(array))
    return sizes


@pytest.fixture
def growth(cupy):
    """After each allocation, how many more bytes of CuPy's pool are in use than at the start."""
    pool, sizes = cupy.get_default_memory_pool(), []

    class Watch(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, **_):
            sizes.append(pool.used_bytes() - before)

    gc.collect()
    before = pool.used_bytes()
    with Watch():
        yield sizes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["floats", "bytes", "sparse"])
def test_streamed_codes_give_the_same_model_within_the_limit(spilled, growth, kind, form):
    X, y = oversized(form)
    model = KINDS[kind](device="cuda", memory_limit=LIMIT).fit(X, y)
    expected = KINDS[kind](device="numpy").fit(X, y)
    assert len(spilled) > 3
    assert_same_model(model, expected)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert LIMIT / 4 < max(growth) <= LIMIT


@pytest.mark.parametrize(
    ("limit", "routed_by"),
    [(900_000, {"assign"}), (3_400_000, {"assign", "assign_children"}), (5_000_000, {"assign_children"})],
)
def test_levels_stay_on_the_gpu_only_if_that_fits_the_limit(driver, growth, limit, routed_by):
    X, y = real_table(1, 6000, 3)
    X[:, 1] = np.floor(abs(X[:, 1]) * 6)
    settings = {"prune": False, "max_depth": 11, "categorical_features": [1]}
    with driver.counting() as work:
        model = AMITreeClassifier(device="cuda", memory_limit=limit, **settings).fit(X, y)
    assert {launch.kernel for launch in work if launch.kernel.startswith("assign")} == routed_by
    assert max(growth) <= limit
    assert_same_model(model, AMITreeClassifier(device="numpy", **settings).fit(X, y))


def test_scores_that_exceed_the_limit_come_back_in_parts(spilled):
    X, y = oversized("bytes")
    groups = np.arange(len(y)) % 250
    scores = score_features(X, y, groups=groups, device="cuda", memory_limit=LIMIT)
    assert scores.nbytes > LIMIT
    assert_array_equal(scores, score_features(X, y, groups=groups, device="numpy"))


def test_codes_stay_on_the_gpu_when_only_the_raw_table_is_too_large(spilled):
    X, y = oversized("floats")
    model = KINDS["aid3"](device="cuda", memory_limit=X.nbytes // 2).fit(X, y)
    assert not spilled
    assert_same_model(model, KINDS["aid3"](device="numpy").fit(X, y))


def test_free_memory_is_the_default_limit(cupy, driver, counters, spilled, monkeypatch):
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    taken = driver.machine.memory_bytes - cupy.cuda.Device().mem_info[0] - pool.free_bytes()
    monkeypatch.setattr(driver.machine, "memory_bytes", taken + LIMIT)
    X, y = oversized("bytes")
    assert_same_model(KINDS["tree"](device="cuda").fit(X, y), KINDS["tree"](device="numpy").fit(X, y))
    assert spilled
    counters.reset()
    with pytest.raises(MemoryError, match=r"needs at least 6\.\d MB .* the GPU's free memory is 8\d\d"):
        KINDS["tree"](device="cuda", memory_limit="1GB").fit(*real_table(1, 100_000, 2))
    assert counters.launches == counters.uploads == 0


def test_codes_that_the_host_cannot_hold_either_are_refused(cupy, monkeypatch):
    import psutil

    little = psutil.virtual_memory()._replace(available=100 << 10)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: little)
    with pytest.raises(MemoryError, match=r"needs at least 9\d\d.* KB of host memory .* is 100 KB"):
        KINDS["tree"](device="cuda", memory_limit=LIMIT).fit(*oversized("bytes"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_gives_all_its_device_memory_back_at_once(cupy, kind):
    X, y = real_table(2, 300, 4)
    gc.collect()
    pool, model = cupy.get_default_memory_pool(), KINDS[kind](device="cuda")
    at_first = pool.used_bytes()
    model.fit(X, y).predict(X)  # after which it keeps its packed trees there
    gc.collect()
    before = pool.used_bytes()
    gc.disable()
    try:
        for _ in range(20):
            model.fit(X, y).predict(X)
        assert pool.used_bytes() == before
        del model
        assert pool.used_bytes() == at_first
    finally:
        gc.enable()
