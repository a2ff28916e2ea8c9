"""The timer behind every figure that this project gives, and the generated tables that it is used on."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device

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
    """A table of one of the `SHAPES`' kinds, and noisy classes of equal size.

    Sixteen columns decide the class, eight in pairs.
    """
    n, d = shape or SHAPES[kind][0]
    rng = np.random.default_rng(seed)
    if kind == "sparse":
        X = documents(rng, n, d)
        causes = X[:, (10 + 2 * np.arange(TELLING)) % d].toarray()
        causes = (causes - causes.mean(axis=0)) / causes.std(axis=0).clip(min=1e-9)
    else:
        is_wide = kind == "wide"
        X = rng.integers(0, 3, (n, d), np.uint8) if is_wide else rng.standard_normal((n, d), np.float32)
        causes = X[:, np.arange(TELLING) * d // TELLING].astype(np.float32) - is_wide
    alone, first, second = np.split(causes, [8, 12], axis=1)
    signal = alone.sum(axis=1) + np.einsum("ij,ij->i", first, second) + rng.standard_normal(n)
    edges = np.quantile(signal, np.arange(1, n_classes) / n_classes)
    return X, np.searchsorted(edges, signal).astype(np.int32)


class Timed(NamedTuple):
    seconds: float
    result: Any

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s" if self.seconds >= 1 else f"{1000 * self.seconds:.3g} ms"


def best_of(
    work: Callable[[], Any],
    least: int = 1,
    most: int = 200,
    patience: float = 1.0,
    device: Device | None = None,
) -> Timed:
    """The quickest of `least` to `most` runs, and the last one's result.

    Runs stop once those from number `least` on have taken `patience` seconds. Ask for two or more where
    the first compiles. A GPU runs behind its host, so give the `device` to be waited for.
    """

    def now() -> float:
        if device is not None and device.host is not device:
            with device.active():
                device.xp.cuda.Device().synchronize()
        return perf_counter()

    times: list[float] = []
    while len(times) < least or (len(times) < most and sum(times[least - 1 :]) < patience):
        start = now()
        result = work()
        times.append(now() - start)
    return Timed(min(times), result)
