import numpy as np
import pytest
from scipy import sparse

from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_matrix
from gpuami.devices import Hardware
from gpuami.rules.common import ONE_VS_REST, THRESHOLD
from gpuami.scoring.evaluator import first_level, make_objective
from gpuami.scoring.pairs.node import best_node_pairs, node_planes


def pairs_of(X, y, rows, name, categorical=(), columns=None):
    device, (n, d) = Hardware(name).open(0), X.shape
    unordered = np.isin(np.arange(d), categorical)
    with device.active():
        rule, types = BinRule.of(None, unordered, n, False), np.where(unordered, ONE_VS_REST, THRESHOLD)
        binned = bin_matrix(device, X, np.arange(n, dtype=np.int32), rule, types)
        level = first_level(
            device, make_objective(device, "ami", "min", n, d), rows.astype(np.int32), y[rows]
        )
        columns = np.arange(d) if columns is None else columns
        return best_node_pairs(device, level, columns, node_planes(binned, level, columns), 3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_pair_is_scored_by_its_groups_in_the_nodes_rows(device, form):
    """The table is balanced, so the statistic is Pearson's, with 4 x 2 degrees of freedom."""
    rng, groups = np.random.default_rng(0), np.indices((3, 3, 3)).reshape(3, -1).repeat(10, axis=1).T
    X = groups + rng.random((270, 3)) * [1, 1, 0]
    X[:, 2] = np.where(groups[:, 2] < 2, 9 - groups[:, 2], rng.integers(5, size=270))
    X = np.concatenate([X, np.full((15, 3), 50.0)])  # rows of other nodes
    y = np.append((groups[:, 0] + groups[:, 2]) % 3, [0] * 15).astype(np.int32)
    found = pairs_of(form(X), y, np.arange(270), device, categorical=[2])
    assert (found.first.tolist(), found.second.tolist()) == ([0], [2])
    assert 0.85 < (found.scores[0] + 8**0.5) / (2 * 270) ** 0.5 <= 1  # less, for the residuals' skew


def test_a_pair_is_found_among_more_classes_than_are_looked_at(device):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, 10))
    y = (20 * (X[:, 3] ^ X[:, 8]) + rng.integers(20, size=2000)).astype(np.int32)
    found = pairs_of(X, y, np.arange(2000), device)
    assert (found.first[0], found.second[0]) == (3, 8)


def test_only_the_given_columns_are_tried():
    X = np.random.default_rng(1).normal(size=(500, 50))
    y, rows = ((X[:, 7] > 0) ^ (X[:, 41] > 0)).astype(np.int32), np.arange(500)
    found = pairs_of(X, y, rows, "numpy", columns=np.arange(1, 50, 2))
    assert (found.first[0], found.second[0]) == (7, 41)
    assert not len(pairs_of(X, y, rows, "numpy", columns=np.arange(40)).scores)
