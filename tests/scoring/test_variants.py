"""Genotypes at two bits give what the same genotypes give as an array."""

import numpy as np
import pytest

from gpuami import AMISelector, rank_features, score_features
from gpuami.data.genotypes import HEADER, PackedGenotypes, pack
from gpuami.devices import Hardware
from gpuami.scoring.findings import Request, examine

RNG = np.random.default_rng(0)
CALLS = RNG.binomial(2, RNG.uniform(0, 0.6, 30), (203, 30)).astype(np.int8)
SIGNAL = CALLS[:, 5] + RNG.standard_normal(203)
CALLS[RNG.random(CALLS.shape) < np.linspace(-0.2, 0.2, 30)] = -1
CALLS[:, 9] = -1
PEOPLE, VARIANTS = RNG.permutation(203)[:190], np.r_[20:30, 2:12]


@pytest.fixture(params=["memory", "file"])
def stored(request, tmp_path):
    store, path = pack(CALLS.T), tmp_path / "calls.bed"
    path.write_bytes(HEADER + store.tobytes())
    return PackedGenotypes.of(store if request.param == "memory" else path, *CALLS.shape)[PEOPLE, VARIANTS]


def as_array():
    return np.ma.masked_less(CALLS[PEOPLE][:, VARIANTS], 0)


def test_calls_come_back_as_they_went_in(stored):
    assert stored.unpack().tolist() == stored.portable().unpack().tolist() == as_array().tolist()


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (SIGNAL > 1, {"missing": "value", "test": "any"}),
        (SIGNAL, {"frequency": np.arange(190) % 3}),
        (SIGNAL > 1, {"missing": "omit", "memory_limit": "200KB"}),
        (SIGNAL > 1, {"max_bins": 2}),
        (SIGNAL, {"strata": np.arange(190) % 7, "missing": "omit"}),
        (np.digitize(SIGNAL, [0, 1]), {"per_class": True, "strata": np.arange(190) % 2}),
        (np.digitize(SIGNAL, [0, 1]), {"categorical_features": "all"}),
    ],
)
def test_rankings_are_those_of_the_array(stored, y, options):
    found = rank_features(stored, y[PEOPLE], device="numpy", **options)
    expected = rank_features(as_array(), y[PEOPLE], device="numpy", **options)
    assert found[list(expected)].equals(expected)
    assert found.feature[0] == 13 or "per_class" in options


def test_scores_and_panels_are_those_of_the_array(device):
    stored, y = PackedGenotypes.of(pack(CALLS.T), *CALLS.shape)[PEOPLE, VARIANTS], SIGNAL[PEOPLE]
    found, expected = (
        AMISelector(4, method="cmim", missing="omit", device=device).fit(X, y) for X in (stored, as_array())
    )
    assert found.order_.tolist() == expected.order_.tolist()
    assert found.scores_.tolist() == score_features(as_array(), y, missing="omit", device="numpy").tolist()


@pytest.mark.parametrize("criterion", ["gain", "gain_ratio", "gini"])
def test_every_criterion_scores_as_for_the_array(stored, criterion):
    y, request = SIGNAL[PEOPLE] > 1, Request(criterion=criterion)
    found = examine(stored, y, None, request, "auto", Hardware("numpy")).findings["score"][0]
    assert found.tolist() == score_features(as_array(), y, criterion=criterion, device="numpy").tolist()


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    (path := tmp_path / "calls.bed").write_bytes(HEADER + pack(CALLS.T).tobytes()[:-1])
    with pytest.raises(ValueError, match="shorter than"):
        rank_features(PackedGenotypes.of(path, *CALLS.shape), SIGNAL, device="numpy")
