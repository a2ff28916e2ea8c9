"""Seeded jobs on which `cpu` must equal `numpy`: python -m tests.devices.differential FIRST_SEED STOP

Sizes lie at the edges of the integer types and of the thresholds at which the kernels change method. Run it
with NUMBA_BOUNDSCHECK=1, or an overrun may pass unseen.
"""

import sys
import warnings

import numpy as np
from scipy.sparse import csr_array

import gpuami
from gpuami.devices.memory import NotEnoughMemoryError
from tests.tables import assert_same_model

ROWS = 2, 17, 63, 64, 65, 255, 256, 257, 513, 2047, 2049, 4096, 4097, 8193, 32_767, 32_768, 33_001, 65_537
VALUES = 1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 254, 255, 256, 257, 1023, 1025, 8703, 8704, 16_385, 65_536
CLASSES = 2, 2, 2, 2, 3, 4, 5, 8, 9, 32, 33, 128, 129, 255, 256, 257, 4097
COLUMNS = 1, 2, 3, 5, 31, 32, 33, 63, 64, 65, 129, 2049
BINS = None, None, None, 2, 7, 8, 63, 64, 254, 255, 256, 257, 1000
MOST_CELLS = 300_000


def table(rng, n):
    d = rng.choice([d for d in COLUMNS if n * d <= MOST_CELLS])
    n_values = rng.choice(VALUES, rng.choice([1, d])) + np.zeros(d, int)
    X = rng.permuted(np.arange(n)[:, None] % n_values, axis=0).astype(float)  # with every value, if n allows
    n_classes = min(rng.choice(CLASSES), max(n // 2, 2))
    y = np.where(rng.random(n) < 0.6, X[:, 0], rng.integers(n_classes, size=n)).astype(int) % n_classes
    categorical = np.flatnonzero(rng.random(d) < rng.choice([0, 0.5, 1])).tolist()
    match rng.integers(6):
        case 0:
            X = X.astype(np.min_scalar_type(n_values.max() - 1))
        case 1:
            X = csr_array(X * (rng.random(X.shape) < rng.choice([0.02, 0.5])))
        case 2:
            X = np.asfortranarray(X / 7, np.float32)
        case 3 | 4:
            X[(rng.random(X.shape) < 0.05) & (rng.random(d) < 0.5)] = np.nan
    return X, y, categorical


def job(seed):
    """A function of the device and the memory limit, which gives a model or arrays."""
    rng = np.random.default_rng(seed)
    n = ROWS[seed % len(ROWS)]
    X, y, categorical = table(rng, n)
    per_row = rng.choice(
        [{}, {}, {"sample_weight": rng.lognormal(size=n)}, {"frequency": rng.integers(1, 4, n)}]
    )
    bins, depth = (
        {"max_bins": rng.choice(BINS)},
        {"max_depth": int(rng.choice([2, 3, 9] if n < 3000 else [2, 3]))},
    )
    least = {"min_samples_leaf": int(rng.choice([1, 1, 5]))}
    makers = [
        lambda **where: gpuami.AMITreeClassifier(prune=False, **bins, **depth, **least, **where),
        lambda **where: gpuami.AMITreeClassifier(lookahead=n < 300, **bins, **depth, **where),
        lambda **where: gpuami.AMIForestClassifier(3, seed, **depth, **least, **where),
        lambda **where: gpuami.AMIForestClassifier(2, seed, class_weight="balanced", **depth, **where),
        lambda **where: gpuami.AID3Classifier(max_depth=2, **bins, **where),
        lambda **where: gpuami.C45Classifier(max_depth=2, **bins, **where),
    ]
    if (kind := rng.integers(len(makers) + 2)) < len(makers):
        return lambda **where: makers[kind](categorical_features=categorical, **where).fit(X, y, **per_row), X
    score = gpuami.score_features if kind == len(makers) else gpuami.rank_features
    return lambda **where: np.asarray(
        score(X, y, categorical_features=categorical, **bins, **per_row, **where)
    ), X


def check(seed):
    run, X = job(seed)
    expected, results = run(device="numpy"), [run(device="cpu", n_jobs=1 + seed % 3)]
    for limit in 1 << np.arange(18, 30):  # the tightest that is not refused
        try:
            results.append(run(device="cpu", memory_limit=int(limit)))
            break
        except NotEnoughMemoryError:
            continue
    for result in results:
        if isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(result, expected)
        else:
            assert_same_model(result, expected)
            np.testing.assert_array_equal(result.predict_proba(X[:999]), expected.predict_proba(X[:999]))
            np.testing.assert_equal(result.model_.out_of_bag_accuracy, expected.model_.out_of_bag_accuracy)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end=" ", flush=True)
        check(seed)
