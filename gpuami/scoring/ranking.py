"""Columns in order of the evidence that they tell about the target, and what their p-values say together."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.schema import Schema
from gpuami.scoring.significance.views import PATTERNS, Design, least_log_p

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


SMALLEST_P = np.finfo(np.float64).tiny
USUAL_FDR = 0.05
FIGURES = "n", "auc", "share_in", "share_out", "correlation", "frequency", "beta", "standard_error"

Findings = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Ranking:
    """What was found in a table. Arrays have shape (comparisons, d).

    Attributes:
        findings: `score`; `is_genotype`, whether a column holds nothing but 0, 1 and 2; and as was asked
            for, `information` or `Tester.results`.
        matrix: The table's numbers. `matrix[:, ascending]` is a table of those columns.
    """

    schema: Schema
    design: Design
    findings: Findings
    matrix: Any

    @cached_property
    def p_values(self) -> NDArray[np.float64]:
        return np.exp(self.findings["log_p"]).clip(min=SMALLEST_P)

    @cached_property
    def q_values(self) -> NDArray[np.float64]:
        return np.stack([q_values(p_values) for p_values in self.p_values])

    @property
    def smooth_p_values(self) -> NDArray[np.float64]:
        """Those that are about uniform in noise, which the p-values of rare values are not."""
        return self.p_values[self.findings["is_smooth"]]

    def warn_if_inflated(self) -> None:
        """For genotypes, of which few have an effect."""
        if self.findings["is_genotype"].all() and is_inflated(p_values := self.smooth_p_values):
            advice = "finer strata" if self.design.strata.any() else "strata"
            message = (
                "Most p-values are smaller than chance would give (genomic inflation "
                f"{inflation(p_values):.2f}). If the people differ in ancestry or batch, give {advice}, "
                "or many hits will be false."
            )
            warnings.warn(message, InflationWarning, stacklevel=3)

    def warn_if_too_few_rows(self, fdr: float) -> None:
        if self.q_values.min() <= fdr or len(self.design.target.classes) < 2:
            return
        least, d = math.exp(least_log_p(self.design)), self.schema.n_columns
        if (needed := math.ceil(least * d / fdr)) > 1:
            unless = f" unless {needed:,} of the {d:,} columns reach that" * (needed <= d)
            message = (
                f"The rows are too few: no p-value can be below {least:.2g}, so at a false discovery rate "
                f"of {fdr:g} no discovery is possible{unless}."
            )
            warnings.warn(message, FewRowsWarning, stacklevel=3)

    def by_evidence(self, comparison: int = 0) -> NDArray[np.intp]:
        """All the columns, the smallest p-value first and then the highest score; a class's markers first."""
        score, log_p, direction = (self.findings[key][comparison] for key in ("score", "log_p", "direction"))
        return np.lexsort([-score, log_p, direction <= 0] if self.design.per_class else [-score, log_p])

    def table(self, listed: list[NDArray[np.intp]]) -> dict[str, NDArray[Any]]:
        """The columns of `rank_features` for each comparison's `listed` positions, which are `feature`."""
        comparison, column = np.arange(len(listed)).repeat(list(map(len, listed))), np.concatenate(listed)
        found = self.findings | {"p_value": self.p_values, "q_value": self.q_values}
        at = comparison * self.schema.n_columns + column
        table = {"class": self.design.target.classes[comparison]} if self.design.per_class else {}
        table["feature"] = column
        for name in "score", "p_value", "q_value", "direction", "pattern", *FIGURES:
            if name in found:
                table[name] = found[name].take(at)
        if "pattern" in table:
            table["pattern"] = np.array(PATTERNS, object)[table["pattern"]]
        return table
