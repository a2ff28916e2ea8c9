import numpy as np
import pytest

from gpuami import interactions
from gpuami.devices import Hardware
from gpuami.devices.blocks import DenseBlock
from gpuami.rules.common import MULTIWAY
from gpuami.scoring.pairs import screen
from gpuami.scoring.pairs.planes import RowSegments, make_bands, pack_block
from gpuami.scoring.pairs.scan import BestPairs, PairScan


def scores(name, X, y, weights, floor=-np.inf):
    """Of the pairs that reach the floor, the best first. `weights` has shape (layers, classes)."""
    device, d, weights = Hardware(name).open(0), X.shape[1], np.array(weights, np.int32)
    segments = RowSegments.of(np.argsort(y), np.bincount(y), weights[0] > 0, weights[1:])
    segments = segments._replace(weights=weights, tails=0 * segments.tails, scale=float(weights[0, 0]))
    block, best = DenseBlock(X, np.arange(d), 3, -1, MULTIWAY), BestPairs(d * d, d * d, floor=floor)
    (band,) = make_bands(pack_block(block, segments.rows, False, True, []), segments, 1 << 24)
    with device.active():
        PairScan(device, segments).run(band, band, best)
    return best.pairs


@pytest.mark.parametrize("n", [70, 100_000])
def test_a_scan_keeps_exactly_the_pairs_that_reach_its_floor(device, n):
    """Each floor is some pair's very score, which an estimate with too little margin would miss."""
    rng, weights = np.random.default_rng(0), [[900, 900, 900], [1100, 0, -1100], [640, -1280, 640]]
    X, y = rng.integers(3, size=(n, 6), dtype=np.uint8), rng.integers(3, size=n)
    X[:, 1], y = X[:, 0], np.where(rng.random(n) < 0.3, X[:, 2], y)
    expected = scores("numpy", X, y, weights)
    assert len(expected.scores) == 15
    for floor in expected.scores.tolist()[:: 1 if n < 100 else 5]:
        for found, everything in zip(scores(device, X, y, weights, floor), expected, strict=True):
            np.testing.assert_array_equal(found, everything[expected.scores >= floor])


def test_the_screens_statistics_are_the_sums_of_squares_of_a_balanced_table():
    a, b = np.indices((3, 3)).reshape(2, -1).repeat(100, axis=1)
    for effect, degrees in ((a - 1) * (b - 1), 1), ((3 * (a == 1) - 1) * (3 * (b == 1) - 1), 4):
        values, y = np.unique(effect + 5 * a + 7 * (b == 1), return_inverse=True)
        found = scores(
            "numpy", np.column_stack([a, b]).astype(np.uint8), y, [1000 + 0 * values, 1000 * values]
        )
        assert found.scores[0] == pytest.approx(np.linalg.norm(effect) - degrees**0.5, rel=1e-3)


def test_a_scan_sends_its_planes_once(counters, monkeypatch):
    monkeypatch.setattr(screen, "BAND_BYTES", 1)  # so there are 4 bands, and 10 pairs of them
    X, y = np.random.default_rng(0).integers(3, size=(128 * 64, 128), dtype=np.uint8), np.arange(128 * 64) % 2
    counters.reset()
    interactions(X, y, top=1, device="cuda")
    assert counters.launches >= 20 and X.size // 4 < counters.bytes_to_device < 1.05 * X.size // 4
