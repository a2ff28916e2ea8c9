"""Every short cut of the `cpu` device gives the edges and codes that sorting and searching give."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_blocks, bin_matrix
from gpuami.devices import Hardware
from gpuami.devices.cpu.columns import column_major
from gpuami.rules.common import ONE_VS_REST, THRESHOLD

# The values of each column, around the limits of a mask of 64 bits and of a table of 1,024 slots.
VALUES = [
    [0, 1],
    [-0.0, 3, np.nan],
    [np.nan],
    [-7],
    [-2, 61],
    [-2, 62, np.nan],
    [1000, 1500, 2023],
    [1000, 1500, 2024],
    [0, 0.5, 1],
    [0, 1e-300, 1],
    [0, 1, np.inf],
    [-np.inf, 0],
    [np.inf],
    [2.0**50 - 1, 2.0**50],
    [2.0**52, 2.0**52 + 1],
    [-(2.0**63)],
    range(20),
    range(255),
    [*range(256), np.nan],
    range(-300, 300),
    np.arange(100) / 7,
]


def table(values, n=1500):
    rng = np.random.default_rng(0)
    return np.column_stack([rng.permutation(np.resize(np.array(own, float), n)) for own in values])


def binned_on(name, X, rows=None, categorical=False):
    rows = np.arange(X.shape[0], dtype=np.int32) if rows is None else rows.astype(np.int32)
    categorical = np.resize(categorical, X.shape[1])
    rule, device = BinRule.of(None, categorical, len(rows), False), Hardware(name, 2).open(0)
    return bin_matrix(device, X, rows, rule, np.where(categorical, ONE_VS_REST, THRESHOLD))


def edges_of(binned):
    bins = binned.bins
    return [
        bins.edges[first : first + size].tolist() for first, size in zip(bins.first, bins.size, strict=True)
    ]


def assert_codes_follow_edges(binned, X):
    """Also checks the copy that forests read."""
    edges, seen = edges_of(binned), []
    for block in column_major(binned.device, binned.blocks):
        absent = np.isnan(X[:, block.columns])
        assert block.codes.flags.f_contiguous and block.codes.max() < block.width
        assert block.missing == (block.width - 1 if absent.any() else -1)
        expected = np.column_stack([np.searchsorted(edges[j][:-1], X[:, j]) for j in block.columns])
        assert_array_equal(block.codes, np.where(absent, block.missing, expected))
        seen += block.columns.tolist()
    assert sorted(seen) == list(range(X.shape[1]))


def check(X, form=np.asarray, **options):
    found, expected = binned_on("cpu", form(X), **options), binned_on("numpy", form(X), **options)
    assert edges_of(found) == edges_of(expected)
    assert_array_equal(found.exact, expected.exact)
    assert_codes_follow_edges(found, X)
    return found


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("categorical", [False, True, [False, True]])
def test_columns_at_the_limits_of_the_tables(form, categorical):
    X = table(VALUES * 2)
    found = check(X, form, categorical=categorical)
    for x, edges, exact, is_category in zip(
        X.T, edges_of(found), found.exact, found.split_types, strict=True
    ):
        values = np.unique(x[x == x]).tolist() or [0]
        assert exact == (len(values) <= 255 or is_category)
        assert edges == values or not exact


def test_rows_that_the_edges_do_not_suit():
    X = table([[0, 2, 4, 9]] * 3 + [range(30)], 200)
    X[::2, 0] = np.resize([-5, 1, 2.5, 10, 1e9, np.inf, -np.inf, np.nan], 100)
    assert edges_of(check(X, rows=np.arange(1, 200, 2)))[0] == [0, 2, 4, 9]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("last", [1, np.nan, 2, 0.25])
def test_shared_edges_hold_only_if_no_cell_has_another_value(form, last):
    X = table([[0, 1, 3], [0, 1]] * 30, 20_000)  # enough for two threads
    X[-1, -1] = last
    assert edges_of(check(X, form))[-1] == (sorted([0, 1, last]) if last in (2, 0.25) else [0, 1, 3])


def test_missing_values_take_the_code_that_they_are_given():
    X = table([[0, 1, 5, np.nan], [0.5, 1.5, 2.5, np.nan], range(9)], 100)
    filled, _ = bin_blocks(binned_on("cpu", X), np.array([2, 1, 0]))
    assert_codes_follow_edges(filled, np.where(X == X, X, [5, 1.5, 0]))
