"""Choosing a few columns that do not repeat each other: CMIM, JMI and mRMR, corrected for chance.

A column's *information* is its mutual information with the classes, less the exact expectation of that
over shuffles. An ordered column's is the mean over all its cuts, since a table of bins would ignore their
order. Information *given* a chosen column is summed over the groups of rows that the column makes.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import factorize_sorted
from gpuami.data.weights import Weighting
from gpuami.devices.base import Host
from gpuami.rules.common import Objective
from gpuami.rules.expectation import SUMMED_ROWS
from gpuami.scoring.counts import (
    ColumnCounts,
    Floats,
    Groups,
    Mask,
    TableScorer,
    map_counts,
    scales_of,
    total,
)
from gpuami.scoring.evaluator import make_objective
from gpuami.scoring.features import BinnedDataset
from gpuami.scoring.significance.views import Design
from gpuami.scoring.targets import Target, cross

Codes = NDArray[np.int32]

GIVEN_BINS = 3  # of a chosen column; more would leave few rows in each
GIVEN_CATEGORIES = 32  # the commonest; the others are one group
TARGET_CUTS = (0.25, 0.5, 0.75)


def cut_weights(rows: NDArray[Any]) -> NDArray[Any]:
    """For the cut after each value but the last, the rows of the values beside it; 0 if it parts none."""
    following = np.zeros_like(rows[1:])
    for line in range(len(following) - 1, -1, -1):
        beyond = following[line + 1] if line + 1 < len(following) else 0
        following[line] = np.where(rows[line + 1] > 0, rows[line + 1], beyond)
    return np.where((rows[:-1] > 0) & (following > 0), rows[:-1] + following, 0)


def target_cuts(design: Design) -> list[int]:
    """The bins of a quantity that begin nearest to its quartiles. Classes have no cuts."""
    sizes = design.groups.sums[0].sum(axis=1)
    shares = sizes.cumsum()[:-1] / sizes.sum()
    is_cut = design.target.is_numeric and len(shares)
    return sorted({int(np.abs(shares - share).argmin()) + 1 for share in TARGET_CUTS}) if is_cut else []


def rows_objective(host: Host, target: Target) -> Objective:
    """For tables of rows. Many repeats of few rows get their logarithms computed, not listed."""
    n_rows, weighting, repeats = len(target.listed), target.weighting, None
    if weighting and weighting.has_repeats and n_rows > SUMMED_ROWS:
        n_rows, repeats = len(target.codes), Weighting(np.sign(weighting.weight), weighting.frequency)
    if weighting and not weighting.is_even:  # each class's effective rows may be rounded up
        n_rows += max(len(target.classes), GIVEN_CATEGORIES + 2)
    return make_objective(host, "ami", "arithmetic", n_rows, 1, repeats)


class Information:
    """Measures the tables of `groups` on the host, in nats times the rows.

    Args:
        objective: From `rows_objective`.
        cuts: If there are any, the classes are ordered, and each cut makes two classes in turn.
    """

    def __init__(
        self, host: Host, objective: Objective, groups: Groups, cuts: list[int], omit_missing: bool
    ) -> None:
        self.cuts, self.omit_missing, self.unit = cuts, omit_missing, objective.unit
        self.scales = None if groups.is_even else scales_of(groups.sums[0], groups.sums[-1])[:, None]
        everyone = self._by_cut(self._in_rows(groups.sums[:1, ..., None])[..., 0])
        self.purities = [TableScorer(host, objective, table[0]).adjusted_purity for table in everyone]

    def __call__(self, counts: ColumnCounts, is_ordered: Mask) -> Floats:
        """`is_ordered` is for all the table's columns."""
        pairs = zip(self.purities, self._by_cut(self._in_rows(counts.tables)), strict=True)
        found = [self._measure(*pair, is_ordered[counts.columns]) for pair in pairs]
        return reduce(np.add, found) / len(found)

    def _in_rows(self, tables: NDArray[Any]) -> NDArray[Any]:
        """Weights as whole effective rows. Running sums are rounded, so that errors do not add up."""
        if self.scales is None:
            return tables
        return np.diff(np.rint(tables.cumsum(axis=0) / self.scales), axis=0, prepend=0).astype(np.int64)

    def _by_cut(self, tables: NDArray[Any]) -> list[NDArray[Any]]:
        return [np.add.reduceat(tables, [0, cut], axis=1) for cut in self.cuts] or [tables]

    def _measure(self, purity: Callable[..., Any], tables: NDArray[Any], is_ordered: Mask) -> Floats:
        values, present = tables[:-1], tables[:-1].sum(axis=0)
        before, gain = purity(present), np.zeros(present.shape[1:])
        if is_ordered.any() and len(values) > 1:
            left, weights = values[:-1].cumsum(axis=0), cut_weights(values.sum(axis=1))
            gains = purity(left) + purity(present - left) - before
            gain = total(weights * gains.astype(np.float64)) / weights.sum(axis=0).clip(min=1)
        if not is_ordered.all():
            gain = np.where(is_ordered, gain, purity(values).sum(axis=0) - before)
        if not self.omit_missing and tables[-1].any():
            gain += before + purity(tables[-1]) - purity(present + tables[-1])
        return total(gain) / self.unit


def groups_of(values: NDArray[Any], is_ordered: bool, weighting: Weighting | None = None) -> Codes:
    """The groups of rows that a chosen column makes. Missing is one of them."""
    present = values == values
    codes = np.full(len(values), -1)
    if present.any():
        value = factorize_sorted(values[present])[1]
        weights = None if weighting is None else weighting.arrays(0).count[present]
        rows = np.bincount(value, weights).astype(np.int64)
        if not is_ordered:
            group = np.argsort(-rows, kind="stable").argsort().clip(max=GIVEN_CATEGORIES)
        elif len(rows) > GIVEN_BINS:
            group = (2 * rows.cumsum() - rows) * GIVEN_BINS // (2 * rows.sum())
        else:
            group = np.arange(len(rows))
        codes[present] = group[value]
    return factorize_sorted(codes)[1]


class Candidates:
    """Finely binned columns, whose information can be asked for under any classes and strata."""

    def __init__(self, dataset: BinnedDataset) -> None:
        self.dataset, self.binned = dataset, dataset.finer()
        self.objective = rows_objective(self.binned.device.host, dataset.target)

    def information(self, classes: Codes, strata: Codes, cuts: list[int]) -> Floats:
        """Shape (d,)."""
        dataset, groups = self.dataset, Groups(classes, strata, self.dataset.target.weighting)
        tells = Information(self.binned.device.host, self.objective, groups, cuts, dataset.omit_missing)
        found = np.zeros(len(self.binned.exact))

        def measure(counts: ColumnCounts) -> None:
            found[counts.columns] = tells(counts, dataset.is_ordered)

        map_counts(measure, self.binned, dataset.level.objective, groups)
        return found

    def groups(self, column: int) -> Codes:
        level, values = self.dataset.level, np.full(self.binned.matrix.shape[0], np.nan)
        taken = self.binned.take(level, np.array([column]))
        values[level.device.fetch(level.rows)] = level.device.fetch(taken)
        return groups_of(values, self.dataset.is_ordered[column], self.dataset.target.weighting)


def choose_panel(candidates: Candidates, design: Design, method: str, k: int) -> list[int]:
    """The positions of `k` candidates, in the order chosen. Ties go to the earlier.

    Args:
        method: "cmim" takes the column whose least information, given any one chosen column or none, is
            highest; "jmi" the highest sum given each; "mrmr" the highest information less the mean of its
            information about each chosen column.
    """
    classes, strata, cuts = design.target.codes, design.strata, target_cuts(design)
    relevance = candidates.information(classes, strata, cuts)
    merit, sums, chosen = relevance, np.zeros(len(relevance)), list[int]()
    while True:
        open_merit = merit.copy()
        open_merit[chosen] = -np.inf
        chosen.append(last := int(open_merit.argmax()))
        if len(chosen) == min(k, len(merit)):
            return chosen
        groups = candidates.groups(last)
        if method == "mrmr":
            sums += candidates.information(groups, strata, [])
            merit = relevance - sums / len(chosen)
            continue
        within = cross(strata, groups)
        given = candidates.information(classes, within, cuts)
        sums += given
        merit = np.minimum(merit, given) if method == "cmim" else sums
