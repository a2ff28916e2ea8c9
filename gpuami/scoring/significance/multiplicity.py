"""What many p-values say together."""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

FEWEST_TESTS = 1000  # of fewer, many may well be real
MOST_INFLATION = 1.1
STANDARD_ERRORS = 4


class InflationWarning(UserWarning):
    """The bulk of the p-values of genotypes is too small, as when ancestry or batch goes with the target."""


class FewRowsWarning(UserWarning):
    """Nothing was discovered, and the rows are so few that no column alone could have been."""


def q_values(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The least false discovery rate at which Benjamini and Hochberg's procedure rejects each.

    SciPy has this too, but importing `scipy.stats` would take longer than ranking a small study.
    """
    order, found = np.argsort(-p_values), np.empty(len(p_values))
    found[order] = np.minimum.accumulate(p_values[order] * (len(order) / np.arange(len(order), 0, -1)))
    return found


def inflation(p_values: NDArray[np.float64]) -> float:
    """Genomic inflation: the median p-value as a chi-squared of one degree, over what chance would give."""
    if not len(p_values):
        return np.nan
    return (NormalDist().inv_cdf(float(np.median(p_values)) / 2) / NormalDist().inv_cdf(0.25)) ** 2


def is_inflated(p_values: NDArray[np.float64]) -> bool:
    count = len(p_values)
    excess = np.count_nonzero(p_values < 0.5) - count / 2
    is_clear = count >= FEWEST_TESTS and excess > STANDARD_ERRORS * np.sqrt(count) / 2
    return bool(is_clear and inflation(p_values) > MOST_INFLATION)
