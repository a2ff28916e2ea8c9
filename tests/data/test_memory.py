"""`memory_limit` covers every copy of the input, and never changes a result."""

import tracemalloc
from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuami import AMIForestClassifier, AMISelector, AMITreeClassifier, pairwise_ami, score_features
from gpuami.data.intake import learn_table
from gpuami.data.lazy import LazyMatrix
from gpuami.data.matching import row_batches
from gpuami.devices.memory import Budget
from tests.naive import nested
from tests.tables import conform_table

N, D, LIMIT = 4000, 80, 2 << 20  # the table takes more than the limit, and its codes far less
NUMBERS = np.random.default_rng(0).integers(0, 40, (N, D)) / 10
Y = (NUMBERS[:, 0] + NUMBERS[:, 41] > 4) ^ (np.arange(N) % 3 == 0)


def mixed_frame():
    return (
        pd.DataFrame(NUMBERS)
        .add_prefix("c")
        .assign(
            kind=pd.Categorical(np.array(["a", "b", "c"])[np.arange(N) % 3]),
            word=[None if i % 7 == 0 else f"w{i % 5}" for i in range(N)],
            count=pd.array([None if i % 11 == 0 else i % 4 for i in range(N)]),
            day=pd.Timestamp("2020") + pd.to_timedelta(np.arange(N) % 9, "D"),
        )
    )


TABLES = {
    "pandas": mixed_frame,
    "pandas in pieces": lambda: pd.concat([pd.Series(x) for x in NUMBERS.T], axis=1),
    "polars": lambda: pl.from_pandas(mixed_frame()),
    "arrow": lambda: pa.table(mixed_frame()),
    "records": lambda: pd.DataFrame(NUMBERS).add_prefix("c").to_records(index=False).view(np.ndarray),
    "lists": lambda: [[*row, "abc"[i % 3]] for i, row in enumerate(NUMBERS.tolist())],
    "arrays": lambda: list(NUMBERS),
    "objects": lambda: NUMBERS.astype(object),
    "masked": lambda: np.ma.masked_equal(NUMBERS, 2),
    "big-endian": lambda: NUMBERS.astype(">f8"),
}
JOBS = {
    "tree": lambda X, **how: nested(AMITreeClassifier(max_depth=3, lookahead=False, **how).fit(X, Y).model_),
    "lookahead": lambda X, **how: nested(AMITreeClassifier(max_depth=2, **how).fit(X, Y).model_),
    "forest": lambda X, **how: (
        AMIForestClassifier(3, max_depth=2, random_state=0, **how).fit(X, Y).model_.out_of_bag_accuracy
    ),
    "scores": lambda X, **how: score_features(X, Y, **how).tolist(),
    "selector": lambda X, **how: AMISelector(k=3, fdr=None, **how).fit(X, Y).support_.tolist(),
    "pairs": lambda X, **how: pairwise_ami(X, Y[:, None], **how).tolist(),
}


@cache
def table(name):
    return TABLES[name]()


def traced(call):
    """What a call gives or raises, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    except MemoryError as error:
        return error, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "job"), [*((name, "tree") for name in TABLES), *(("pandas", job) for job in list(JOBS)[1:])]
)
def test_a_table_larger_than_the_limit_is_read_in_parts(name, job):
    expected = JOBS[job](table(name), device="numpy")
    found, peak = traced(lambda: JOBS[job](table(name), device="numpy", memory_limit=LIMIT))
    assert found == expected and peak <= LIMIT


@pytest.mark.parametrize("name", ["pandas", "masked"])
def test_every_device_takes_a_table_in_parts(name, device):
    assert JOBS["tree"](table(name), device=device, memory_limit=LIMIT) == JOBS["tree"](table(name))


@pytest.mark.parametrize("name", ["pandas", "polars", "arrow", "records", "masked"])
def test_a_lazy_matrix_is_indexed_like_the_copy(name):
    whole, lazy = learn_table(table(name))[1], learn_table(table(name), "auto", Budget.of_host(LIMIT))[1]
    rows, columns = np.array([0, 7, 7, 22, N - 1]), np.array([1, 2, 40, *range(D - 1, whole.shape[1])])
    assert isinstance(lazy, LazyMatrix)
    for key in np.s_[5:30], rows, np.s_[rows, 70:], np.s_[77:78, columns], np.s_[rows[:, None], columns]:
        assert_array_equal(lazy[key], whole[key])


def test_masked_genotypes_are_never_copied_as_floats(monkeypatch):
    monkeypatch.setattr("gpuami.data.intake.SMALL_ARRAY", 0)
    calls = np.ma.masked_less(np.random.default_rng(0).integers(-1, 3, (N, D), np.int8), 0)
    assert isinstance(learn_table(calls, "auto", Budget.of_host(None))[1], LazyMatrix)
    floats = calls.astype(float).filled(np.nan)
    assert_array_equal(score_features(calls, Y, missing="omit"), score_features(floats, Y, missing="omit"))
    assert JOBS["tree"](calls) == JOBS["tree"](floats)


@pytest.mark.parametrize("name", ["pandas", "polars", "arrow", "arrays", "masked"])
def test_new_rows_are_read_in_runs(name):
    schema, whole = learn_table(table(name))
    parts = [conform_table(part, schema) for part in row_batches(table(name), LIMIT)]
    assert len(parts) > 1
    assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "bsr"])
@pytest.mark.parametrize("limit", [LIMIT // 4, LIMIT, 4 * LIMIT])
def test_a_sparse_matrix_fits_the_limit_or_is_refused_in_time(form, limit):
    X = sparse.csr_array(NUMBERS * (NUMBERS > 3)).asformat(form)
    expected = JOBS["tree"](X, device="numpy")
    found, peak = traced(lambda: JOBS["tree"](X, device="numpy", n_jobs=1, memory_limit=limit))
    assert peak <= limit
    assert found == expected or (limit <= LIMIT and "needs at least" in str(found))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: da.from_array(NUMBERS, 500), "Dask array"),
        (lambda: np.random.default_rng(0).random((300, 3000)), "the bins"),
        (lambda: sparse.coo_array(NUMBERS), "CSR"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_taken(make, cause):
    X = make()
    model = AMITreeClassifier(device="numpy", memory_limit=LIMIT)
    error, peak = traced(lambda: model.fit(X, Y[: X.shape[0]]))
    assert isinstance(error, MemoryError) and cause in str(error) and peak <= LIMIT


def scattered(width):
    """The first columns of the table, far apart in a sparse matrix; and their positions."""
    positions, narrow = np.arange(1, 7) * (width // 7), sparse.csr_array(NUMBERS[:300, :6])
    return sparse.csr_array((narrow.data, positions[narrow.indices], narrow.indptr), (300, width)), positions


@pytest.mark.parametrize("model", [AMITreeClassifier(), AMIForestClassifier(3, random_state=0)])
def test_empty_columns_cost_a_few_bytes_each(model):
    (X, positions), narrow, y = scattered(3 << 20), NUMBERS[:300, :6], NUMBERS[:300, 2] > 2
    expected = model.set_params(device="numpy").fit(narrow, y).predict_proba(narrow)
    _, peak = traced(lambda: model.fit(X, y))
    assert peak < 8 * X.shape[1]
    assert_array_equal(model.predict_proba(X), expected)
    assert model.feature_importances_.argmax() == positions[2]


def test_scoring_takes_little_beyond_its_result_for_empty_columns():
    (X, positions), y = scattered(3 << 20), NUMBERS[:300, 2] > 2
    scores, peak = traced(lambda: score_features(X, y, device="numpy"))
    assert peak < 16 * X.shape[1] and scores.argmax() == positions[2]


def test_empty_columns_are_scored_like_any_constant():
    (X, positions), y = scattered(2000), NUMBERS[:300, 2] > 2
    wide, dense = (AMISelector().fit(form, y) for form in (X, X.toarray()))
    assert wide.get_support(indices=True).tolist() == [positions[2]]
    assert_array_equal(wide.scores_, dense.scores_)
    assert_array_equal(wide.pvalues_ == 1, dense.pvalues_ == 1)
    assert_array_equal(score_features(X, y), dense.scores_)


@pytest.mark.parametrize("job", JOBS)
def test_a_claimed_width_is_refused_at_once(job):
    X = sparse.csr_array((np.ones(1), np.zeros(1, int), np.arange(N + 1).clip(max=1)), (N, 10**9))
    with pytest.raises(ValueError, match="1,000,000,000 columns, and at most 134,217,728"):
        JOBS[job](X)


def test_a_forest_of_many_classes_keeps_to_the_limit():
    y = np.arange(N) % 200
    model = AMIForestClassifier(2, 0, max_depth=4, device="numpy")
    X = NUMBERS[:, :3] + y[:, None]
    expected = model.fit(X, y).oob_score_, model.predict(X).tolist()
    model.set_params(memory_limit=LIMIT)
    found, peak = traced(lambda: (model.fit(X, y).oob_score_, model.predict(X).tolist()))
    assert found == expected and peak <= LIMIT


def test_only_as_many_threads_sort_rows_as_the_limit_allows():
    n, limit = 100_000, 26 << 20  # a thread that sorts them all takes 9 MB
    X, y = np.column_stack([np.arange(n) % 20_000, np.arange(n) % 7]), np.arange(n) % 3 == 0
    model = AMIForestClassifier(8, 0, max_depth=1, max_features=2, max_bins=20_000, device="cpu")
    expected = model.fit(X, y).oob_score_
    found, peak = traced(lambda: model.set_params(n_jobs=8, memory_limit=limit).fit(X, y).oob_score_)
    assert found == expected and peak <= limit
    with pytest.raises(MemoryError, match="sorting a node's rows"):
        model.set_params(memory_limit=limit // 2).fit(X, y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_compiled_forest_keeps_its_copy_and_its_scratch_within_the_limit(form):
    X = np.random.default_rng(0).integers(-20, 10, (100_000, 10)).clip(0).astype(np.float32)
    X, y, limit = form(X), X[:, 0] + X[:, 1] > 4, 16 << 20
    model = AMIForestClassifier(4, 0, max_depth=6, device="cpu", n_jobs=2)
    expected = model.fit(X, y).oob_score_
    model.set_params(memory_limit=limit).fit(X, y)  # loading kernels is outside the limit
    found, peak = traced(lambda: model.fit(X, y).oob_score_)
    assert found == expected and peak <= limit


def test_looking_for_pairs_keeps_to_the_limit():
    rng = np.random.default_rng(0)
    model = AMITreeClassifier(max_depth=2, device="numpy", n_jobs=2, memory_limit=1 << 20)
    X, y = rng.integers(0, 3, (400, 300), np.int8), rng.integers(0, 2, 400)
    model.fit(X, y)  # the first fit also loads modules
    assert traced(lambda: model.fit(X, y))[1] <= model.memory_limit

    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]
    error, peak = traced(lambda: model.set_params(memory_limit=8 << 20).fit(X, y, frequency=100_000))
    assert "the scan for pairs" in str(error) and peak <= model.memory_limit
    found, peak = traced(lambda: model.set_params(memory_limit=20 << 20).fit(X, y, frequency=100_000))
    assert found.score(X, y) == 1 and peak <= model.memory_limit


def test_free_memory_is_measured_only_once_a_small_table_needs_much(monkeypatch):
    monkeypatch.setattr("gpuami.devices.memory.available_memory", lambda: 1000)
    budget = Budget.of_host(None, NUMBERS)
    budget.reserve("a little", 1 << 20)
    with pytest.raises(MemoryError, match="the free memory is 1000 B"):
        budget.reserve("a lot", 1 << 28)
    assert Budget.of_host(None, np.broadcast_to(0, (1 << 20, 2))).limit == 1000
