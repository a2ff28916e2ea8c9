from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import mutual_info_score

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
def test_the_gains_are_the_interaction_information_of_the_nodes_groups(device, form):
    rng, rows = np.random.default_rng(0), np.arange(240)
    groups = rng.permuted(np.arange(240).repeat(5).reshape(240, 5) % 3, axis=0)
    groups[:, 4] = rng.choice(3, 240, p=[0.4, 0.35, 0.25])
    X = groups + rng.random((240, 5)) * [1, 1, 0, 0, 0]
    X[:, 4] = np.where(groups[:, 4] < 2, 9 - groups[:, 4], rng.integers(5, size=240))
    X = np.concatenate([X, np.full((15, 5), 50.0)])  # rows of other nodes
    y = np.append((groups[:, 0] + groups[:, 4] + (groups[:, 1] == groups[:, 2])) % 3, [0] * 15).astype(
        np.int32
    )
    found = pairs_of(form(X), y, rows, device, categorical=[4])

    def gain(pair):
        a, b = groups[:, pair].T
        alone = mutual_info_score(a, y[rows]) + mutual_info_score(b, y[rows])
        return 240 * (mutual_info_score(3 * a + b, y[rows]) - alone) - 4

    expected = sorted(combinations(range(5), 2), key=gain, reverse=True)[:3]
    assert list(zip(found.first, found.second, strict=True)) == expected
    np.testing.assert_allclose(found.scores, list(map(gain, expected)), atol=1e-8)


def test_only_the_given_columns_are_tried():
    X = np.random.default_rng(1).normal(size=(500, 50))
    y, rows = ((X[:, 7] > 0) ^ (X[:, 41] > 0)).astype(np.int32), np.arange(500)
    found = pairs_of(X, y, rows, "numpy", columns=np.arange(1, 50, 2))
    assert (found.first[0], found.second[0]) == (7, 41) and found.scores[0] > 100
    assert (pairs_of(X, y, rows, "numpy", columns=np.arange(40)).scores < 12).all()
