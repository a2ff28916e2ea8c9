"""A heavy value takes one bin, and the other values share all the rest."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuami import AMISelector, AMITreeClassifier, score_features
from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_matrix
from gpuami.devices import Hardware
from gpuami.rules.common import MULTIWAY


def edges(X, max_bins, device="numpy", rows=None, whole_tables=True, memory_limit=None):
    """Each column's edges."""
    n, d = X.shape
    rows = np.arange(n, dtype=np.int32) if rows is None else rows
    rule = BinRule.of(max_bins, np.zeros(d, bool), len(rows), whole_tables)
    executor = Hardware(device, memory_limit=memory_limit).open(0)
    with executor.active():
        bins = bin_matrix(executor, X, rows, rule, np.full(d, MULTIWAY)).bins
    return [
        bins.edges[first : first + size].tolist() for first, size in zip(bins.first, bins.size, strict=True)
    ]


def bin_sizes(x, max_bins, **options):
    (found,) = edges(x[:, None], max_bins, **options)
    return np.bincount(np.searchsorted(found, x), minlength=len(found)).tolist()


def with_heavy(light, heavy):
    return np.concatenate([np.array(light, float), np.repeat(list(heavy), list(heavy.values()))])


def lumpy_table(seed, n=400, d=60):
    """Columns of counts, of rounded numbers, and of numbers with a few heavy values and gaps."""
    rng = np.random.default_rng(seed)
    X = np.round(rng.normal(size=(n, d)) * rng.choice([3, 30, 3000], d))
    X[:, ::4] = rng.geometric(rng.uniform(0.03, 0.3, len(X[0, ::4])), X[:, ::4].shape) - 1
    for x in X.T:
        for value in rng.choice([0, 0, -1, 1, 7, -np.inf, np.inf, np.nan], rng.integers(5)):
            x[rng.random(n) < rng.uniform(0.05, 0.6)] = value
    return X


@pytest.mark.parametrize(
    ("light", "heavy", "max_bins", "sizes"),
    [
        (range(1, 61), {0: 940}, 6, [940, 12, 12, 12, 12, 12]),
        (range(1, 61), {0: 940}, 2, [940, 60]),
        (range(1, 61), {99: 940}, 4, [20, 20, 20, 940]),
        (range(1, 61), {20.5: 940}, 7, [10, 10, 940, 10, 10, 10, 10]),
        (range(1, 61), {-np.inf: 300, 0: 300, 20.5: 300, np.inf: 300}, 7, [300, 300, 20, 300, 20, 20, 300]),
        (range(1, 61), {0: 900, 0.5: 40}, 5, [900, 40, 20, 20, 20]),  # 0.5 is heavy once 0 is set aside
        (range(61), {0.5: 900}, 5, [1, 900, 20, 20, 20]),  # one stray value does not join the heavy one
        (range(1, 61), {2.5: 500, 57.5: 500}, 3, [502, 55, 503]),  # unless the bins are too few
    ],
)
def test_the_other_values_share_the_other_bins(light, heavy, max_bins, sizes, device):
    assert bin_sizes(with_heavy(light, heavy), max_bins, device=device) == sizes


@pytest.mark.parametrize("max_bins", [2, 3, 6, 11, 40])
def test_no_bin_is_wasted(max_bins):
    X = lumpy_table(max_bins)
    for x, found in zip(X.T, edges(X, max_bins), strict=True):
        values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
        codes = np.searchsorted(found, values)
        if len(values) > max_bins:
            assert np.unique(codes).tolist() == list(range(max_bins)) and len(found) == max_bins
        if max_bins == 40:
            assert (np.bincount(codes)[codes[counts * max_bins >= 2 * counts.sum()]] == 1).all()


@pytest.mark.parametrize(("max_bins", "whole_tables"), [(None, True), (9, True), (64, False), (None, False)])
def test_every_form_of_a_table_gets_the_same_edges(max_bins, whole_tables, device):
    X, options = lumpy_table(0, n=1500, d=24), {"max_bins": max_bins, "whole_tables": whole_tables}
    expected = edges(X, **options)
    assert all(np.diff(found).min(initial=1) > 0 and len(found) <= (max_bins or 255) for found in expected)
    assert [edges(x[:, None], **options)[0] for x in X.T] == expected
    for form in X, np.asfortranarray(X, np.float32), sparse.csr_array(X):
        assert edges(form, device=device, **options) == expected
    assert edges(X, memory_limit="200KB", **options) == expected


def test_weights_count_as_repeated_rows():
    X = lumpy_table(1, n=3000, d=12)
    rows = np.arange(len(X), dtype=np.int32).repeat(np.arange(len(X)) % 9 + 1)
    assert edges(X, 8, rows=rows) == edges(sparse.csr_array(X), 8, rows=rows) == edges(X[rows], 8)


def test_a_sample_finds_the_heavy_values():
    rng = np.random.default_rng(0)
    zeros, *others = bin_sizes(rng.permutation(with_heavy(rng.random(5000) + 1, {0: 45_000})), 6)
    assert zeros == 45_000 and others == pytest.approx([1000] * 5, rel=0.25)


def test_a_tree_fences_off_a_value_that_holds_many_rows():
    (found,) = edges(with_heavy(range(2, 1014), {0: 4000, 1: 2000})[:, None], None, whole_tables=False)
    assert found[:4] == [np.nextafter(0, -1), 0, np.nextafter(1, 0), 1] and len(found) == 255


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_signal_among_the_few_values_that_are_not_zero(form):
    x = with_heavy(np.linspace(1, 2, 80), {0: 1920})
    X, y = form(x[:, None]), np.where(x > 0, x > 1.6, np.arange(2000) % 5 < 2)
    assert score_features(X, y)[0] > 0.02
    assert AMISelector().fit(X, y).support_[0]
    assert_array_equal(AMITreeClassifier(max_bins=4).fit(X, y).predict(X)[:80], y[:80])


def test_p_values_of_lumpy_noise_are_valid():
    X = lumpy_table(2, n=200, d=1000)
    pvalues = AMISelector().fit(X, np.arange(200) % 3).pvalues_
    assert (pvalues <= 0.05).mean() < 0.07 and (pvalues <= 0.25).mean() < 0.29
