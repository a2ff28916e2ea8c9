import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_mutual_info_score as reference

from gpuami import adjusted_mutual_info_score, contingency_tables, pairwise_ami
from gpuami.scoring.pairs.pairwise import BinnedLabelsWarning
from tests.tables import random_table

pytestmark = pytest.mark.filterwarnings("error::gpuami.scoring.pairs.pairwise.BinnedLabelsWarning")


def looped(X, Y, score=reference, **options):
    X, Y = np.nan_to_num(X, nan=-99).astype(int), np.nan_to_num(Y, nan=-99).astype(int)
    return np.array([[score(a, b, **options) for b in Y.T] for a in X.T])


@pytest.mark.parametrize("average_method", ["min", "geometric", "arithmetic", "max"])
def test_each_entry_is_scikit_learns(device, average_method):
    X, _ = random_table(1, d=5)
    found = pairwise_ami(X, average_method=average_method, device=device)
    np.testing.assert_allclose(found, looped(X, X, average_method=average_method), atol=1e-10, rtol=0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("average_method", ["min", "arithmetic"])
def test_constants_and_identifiers_follow_the_conventions(device, form, average_method):
    rows = np.arange(12.0)
    holed = np.where(rows == 3, np.nan, rows)
    X = np.stack([0 * rows, 0 * rows + 7, rows * np.nan, rows, holed, rows % 3], axis=1)
    expected = np.zeros((6, 6))
    expected[:3, :3] = expected[3:5, 3:5] = expected[5, 5] = 1
    options = {"categorical_features": "all", "average_method": average_method, "device": device}
    np.testing.assert_array_equal(pairwise_ami(form(X), **options), expected)
    np.testing.assert_allclose(pairwise_ami(form(X), form(X[:, 1:]), **options), expected[:, 1:], atol=1e-15)
    scored = looped(X, X, adjusted_mutual_info_score, average_method=average_method)
    np.testing.assert_allclose(scored, expected, atol=1e-15)


def test_one_row_makes_every_column_constant(device):
    assert pairwise_ami([[1, 2]], device=device).tolist() == [[1, 1], [1, 1]]


def test_device_tiles_threads_and_form_change_no_bit(device):
    X, _ = random_table(2, n=90, d=36)
    X[X > 8] = 0
    expected = pairwise_ami(X, device="numpy")
    np.testing.assert_array_equal(expected, expected.T)
    np.testing.assert_allclose(expected[[0, 20, 35]], looped(X[:, [0, 20, 35]], X), atol=1e-10, rtol=0)
    np.testing.assert_array_equal(pairwise_ami(X, device=device, n_jobs=3), expected)
    np.testing.assert_array_equal(pairwise_ami(sparse.csr_array(X), device=device), expected)
    np.testing.assert_array_equal(pairwise_ami(X, device=device, n_jobs=1, memory_limit="300KB"), expected)


def test_without_room_for_a_copy_every_column_is_scanned():
    X = np.random.default_rng(0).integers(0, 3, (1000, 70), np.uint8)
    expected = pairwise_ami(X, device="cpu")
    np.testing.assert_array_equal(pairwise_ami(X, device="cpu", memory_limit="120KB"), expected)


def test_two_sets_of_clusterings_in_either_order(device):
    rng = np.random.default_rng(3)
    X = rng.integers(0, [2, 40, 400], (900, 3)) * 1000 - 1
    Y = np.stack([X[:, 1] // 4000, rng.integers(0, 90, 900)], axis=1)
    expected, options = looped(X, Y), {"categorical_features": "all", "device": device}
    np.testing.assert_allclose(pairwise_ami(X, Y, **options), expected, atol=1e-9, rtol=0)
    np.testing.assert_allclose(pairwise_ami(Y, X, **options), expected.T, atol=1e-9, rtol=0)


def test_measurements_are_binned_as_for_contingency_tables(device):
    X = np.random.default_rng(4).standard_normal((300, 3)).cumsum(axis=1)
    edges = contingency_tables(X, np.zeros(300, int)).values
    codes = np.stack([np.searchsorted(edges[j], X[:, j]) for j in range(3)], axis=1)
    np.testing.assert_allclose(pairwise_ami(X, device=device), looped(codes, codes), atol=1e-10, rtol=0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_whole_numbers_are_never_binned_in_silence(device, form):
    rows = np.arange(200.0)
    X = form(np.stack([rows / 7, rows % 50, rows % 20], axis=1))
    with pytest.warns(
        BinnedLabelsWarning, match="'x1' of the second table .* 6 bins.*categorical_features='all'"
    ):
        warned = pairwise_ami(X, X, categorical_features={"X": [1]}, device=device)
    sixth = np.searchsorted([8, 16, 24, 33, 41], rows % 50)
    assert warned[1, 1] == pytest.approx(looped((rows % 50)[:, None], sixth[:, None])[0, 0], abs=1e-10)
    assert pairwise_ami(X, X, categorical_features=[1], device=device)[1, 1] == pytest.approx(1)
    assert pairwise_ami(X, max_bins=4, device=device)[1, 1] == 1


def test_text_columns_are_labels():
    frame = pd.DataFrame({"a": list("xxyyzz") * 5, "b": ["p", "p", None, None, "q", "q"] * 5})
    np.testing.assert_allclose(pairwise_ami(frame), np.ones((2, 2)))


@pytest.mark.parametrize(
    ("Y", "options", "message"),
    [
        ([[1], [2], [3]], {}, "X has 2 rows, but Y has 3"),
        ([1, 2], {}, "In the second table: Expected a 2D array"),
        (None, {"average_method": "mean"}, "average_method must be"),
        (None, {"categorical_features": {"Z": "all"}}, "categorical_features must be"),
        (None, {"memory_limit": 100}, "needs at least"),
    ],
)
def test_mistakes_are_named(Y, options, message):
    with pytest.raises(ValueError, match=message):
        pairwise_ami([[0], [1]], Y, **options)


def test_a_result_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="TB of memory for the result"):
        pairwise_ami(sparse.csr_array((2, 3_000_000)))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_codes_that_outgrow_the_gpu_are_streamed(device):
    X = np.random.default_rng(0).integers(0, 9, (600, 700), np.uint8)
    found = pairwise_ami(X, X[:, :2], device=device, memory_limit="400KB")
    np.testing.assert_array_equal(found, pairwise_ami(X, X[:, :2], device="numpy"))


@pytest.mark.parametrize("average_method", ["min", "geometric"])
def test_dense_and_sparse_genotypes_agree_in_every_bit(device, average_method):
    """The cells' means lie on both sides of the switch from a sum to a series."""
    rng = np.random.default_rng(5)
    X = rng.binomial(2, rng.uniform(0.02, 0.5, 45), (1100, 45)).astype(float)
    X[:, 3], X[:, 4], X[:, 20], X[::9, 30:33] = 1, np.nan, X[:, 21], np.nan
    X[:, 10:12] = rng.normal(size=(1100, 2))
    tables = [(X,), (X[:, :12], X), (X, X[:, [3] * 8])]
    expected = [
        pairwise_ami(*map(sparse.csr_array, given), average_method=average_method, device="numpy")
        for given in tables
    ]
    for given, scores in zip(tables, expected, strict=True):
        np.testing.assert_array_equal(
            pairwise_ami(*given, average_method=average_method, device=device), scores
        )
