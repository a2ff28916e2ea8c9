"""Generated tables on which speed is measured. Sixteen columns decide the class, eight in pairs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# (rows, columns) for a few CPU cores, and for a data-centre GPU
SHAPES = {
    "wide": ((5_000, 20_000), (20_000, 50_000)),  # bytes from 0 to 2, like genotypes
    "dense": ((50_000, 1_000), (200_000, 2_000)),  # float32
    "tall": ((2_000_000, 32), (10_000_000, 32)),  # float32
    "sparse": ((20_000, 50_000), (200_000, 500_000)),  # CSR; which of the words each document has
    "small": ((1_000, 20), (5_000, 500)),  # float32
}
TELLING = 16
WORDS_DRAWN = 120


def documents(rng: np.random.Generator, n: int, d: int) -> Any:
    """Words are drawn by Zipf's law, so a few are in most rows and most in a few."""
    from scipy.sparse import coo_array

    word = np.expm1(rng.uniform(0, np.log(d), n * WORDS_DRAWN)).astype(np.int32)
    row = np.arange(n, dtype=np.int32).repeat(WORDS_DRAWN)
    return (coo_array((np.ones(len(word), np.float32), (row, word)), (n, d)).tocsr() > 0).astype(np.float32)


def generate(
    kind: str, shape: tuple[int, int] | None = None, *, n_classes: int = 2, seed: int = 0
) -> tuple[Any, NDArray[np.int32]]:
    """A table of one of the `SHAPES`' kinds, and noisy classes of equal size."""
    n, d = shape or SHAPES[kind][0]
    rng = np.random.default_rng(seed)
    if kind == "sparse":
        X = documents(rng, n, d)
        causes = X[:, (10 + 2 * np.arange(TELLING)) % d].toarray()
        causes = (causes - causes.mean(axis=0)) / causes.std(axis=0).clip(min=1e-9)
    else:
        X = (
            rng.integers(3, size=(n, d), dtype=np.uint8)
            if kind == "wide"
            else rng.standard_normal((n, d), np.float32)
        )
        causes = X[:, np.arange(TELLING) * d // TELLING].astype(np.float32) - (kind == "wide")
    alone, first, second = np.split(causes, [8, 12], axis=1)
    signal = alone.sum(axis=1) + np.einsum("ij,ij->i", first, second) + rng.standard_normal(n)
    edges = np.quantile(signal, np.arange(1, n_classes) / n_classes)
    return X, np.searchsorted(edges, signal).astype(np.int32)
