"""Generated genotypes with one pair of variants that interact."""

import numpy as np
from numpy.typing import NDArray

PLANTED = 3, 7


def genotypes(n: int, d: int, seed: int = 0) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Variants with allele frequencies from 0.1 to 0.5, and classes that only the `PLANTED` pair tells."""
    rng = np.random.default_rng(seed)
    frequencies = rng.integers(26, 129, d, np.uint8)  # of 256
    frequencies[list(PLANTED)] = 128
    X = np.zeros((n, d), np.uint8)
    for _ in range(2):
        X += rng.integers(256, size=(n, d), dtype=np.uint8) < frequencies
    return X, (rng.random(n) < np.where(X[:, PLANTED].sum(axis=1) % 2, 0.6, 0.4)).astype(np.int32)
