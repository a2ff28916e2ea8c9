"""Which rows the tests compare, and how they look at the target: by its order, or as classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.columns import factorize_sorted
from gpuami.scoring.counts import Floats, Groups, total
from gpuami.scoring.targets import Target, cross

TESTS = ("shift", "any")
PATTERNS = ("shift", "spread", "table")
FARTHEST = 3  # standard deviations
LEVELS = 3  # to a standard deviation of the target's normal scores; they keep 99% of its variance


def from_here_on(counts: NDArray[Any], axis: int) -> NDArray[Any]:
    """The sum of each element and all later ones."""
    return np.flip(np.flip(counts, axis).cumsum(axis), axis)


def mean_gap(rows: NDArray[Any], scores: NDArray[Any]) -> Floats:
    """The distance between neighbouring scores that have rows. Each pair weighs as much as its rows."""
    lines = np.arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1))
    last = np.maximum.accumulate(lines * (rows > 0), axis=0)[:-1]
    last_rows, last_scores = (np.take_along_axis(part, last, 0) for part in np.broadcast_arrays(rows, scores))
    pairs = (rows[1:] + 1.0 * last_rows) * ((rows[1:] > 0) & (last_rows > 0))
    return total(pairs * (scores[1:] - last_scores)) / total(pairs).clip(min=np.finfo(np.float64).tiny)


@dataclass(frozen=True, eq=False)
class View:
    """One way to look at the target. Its methods take arrays that end in (classes, strata, columns).

    Attributes:
        per_class: Whether each class is set against all the rest.
        scores: If the classes are ordered, their ascending scores, shape (classes, strata).
        gap: The usual distance between those.
        order: If they are not, the order in which they are taken apart.
    """

    groups: Groups
    per_class: bool = False
    scores: Any = None
    gap: float = 1.0
    order: Any = None

    def pools(self, counts: NDArray[Any]) -> NDArray[Any]:
        """The rows of each contrast. Ends in (strata, contrasts or 1, columns)."""
        if self.order is None:
            return counts.sum(axis=-3)[..., None, :]
        return from_here_on(counts.take(self.order, axis=-3), -3)[..., :-1, :, :].swapaxes(-3, -2)

    def sides(self, counts: NDArray[Any]) -> NDArray[Any]:
        """The rows of each contrast by class. Ends in (classes, strata, contrasts, columns)."""
        if self.scores is not None:
            return counts[..., None, :]
        own = (counts if self.order is None else counts.take(self.order[:-1], axis=-3)).swapaxes(-3, -2)
        return np.stack([self.pools(counts) - own, own], axis=-4)


@dataclass(frozen=True, eq=False)
class Design:
    """The comparisons to make in every column: one of all classes, or one for each against the rest.

    Attributes:
        strata: Each row's stratum, shape (n,).
    """

    target: Target
    strata: NDArray[np.int32]
    per_class: bool
    omit_missing: bool

    @property
    def n_comparisons(self) -> int:
        return len(self.target.classes) if self.per_class else 1

    @property
    def is_ordered(self) -> bool:
        """Whether the tests use the target's order."""
        return self.target.numbers is not None and not self.per_class

    @property
    def has_direction(self) -> bool:
        return self.per_class or self.is_ordered or len(self.target.classes) == 2

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.target.codes, self.strata, self.target.weighting)

    def by_comparison(self, tables: NDArray[Any]) -> NDArray[Any]:
        """Tables that end in (classes, strata, columns), with comparisons in place of the strata."""
        tables = tables.sum(axis=-2)
        if not self.per_class:
            return tables[..., None, :]
        return np.stack([tables.sum(axis=-2, keepdims=True) - tables, tables], axis=-3)


def repeats_of(design: Design) -> NDArray[np.int64]:
    weighting = design.target.weighting
    return weighting.frequency if weighting else np.ones(len(design.strata), np.int64)


def aligned(design: Design) -> Floats:
    """An ordered target less its stratum's median, as Hodges and Lehmann aligned ranks."""
    values, strata, repeats = design.target.numbers, design.strata, repeats_of(design)
    assert values is not None
    if not strata.any():
        return values
    order, sizes = np.lexsort((values, strata)), np.bincount(strata, repeats).astype(np.int64)
    middles = sizes.cumsum() - sizes + np.stack([(sizes - 1) // 2, sizes // 2])
    lower, upper = values[order.take(repeats[order].cumsum().searchsorted(middles, "right"), mode="clip")]
    return (values - lower[strata]) - ((upper - lower) / 2)[strata]


def ordered_view(design: Design) -> View:
    """The target's normal scores in levels of equal width, so that its extremes keep their weight.

    Each stratum numbers only the levels that it has, so small strata have small tables.
    """
    from scipy.special import ndtri  # slow to import, and scores alone do not need it

    (values, value), repeats = factorize_sorted(aligned(design)), repeats_of(design)
    rows = np.bincount(value, repeats)
    shares = ((rows.cumsum() - rows / 2) / rows.sum()).clip(0.5 / rows.sum(), 1 - 0.5 / rows.sum())
    scores = ndtri(shares)
    if not design.target.is_numeric:  # ages and grades are spaced as they are, unless some lie far out
        values = values - np.average(values, weights=rows)
        values /= np.sqrt(np.average(values**2, weights=rows)) or 1
        scores = values if np.abs(values[rows > 0]).max() < FARTHEST else scores
    scores = scores[value]
    level = factorize_sorted(np.floor(LEVELS * scores))[1]
    cell, first = cross(design.strata, level), np.full(design.groups.shape[1], len(level))
    np.minimum.at(first, design.strata, cell)
    groups = Groups((cell - first[design.strata]).astype(np.int32), design.strata, design.target.weighting)

    def by(codes: NDArray[np.int32], size: int) -> tuple[NDArray[np.number], Floats]:
        sizes = np.bincount(codes, repeats, size)
        return sizes, np.bincount(codes, repeats * scores, size) / sizes.clip(min=1)

    means = by(groups.codes, groups.size)[1].reshape(groups.shape)
    return View(groups, scores=means, gap=float(mean_gap(*by(level, 2))))


def class_view(design: Design) -> View:
    """Classes are taken apart from the one of fewest effective rows up, so that their names matter least."""
    if design.per_class:
        return View(design.groups, per_class=True)
    sums = design.groups.sums.sum(axis=2).astype(np.float64)
    order = np.argsort(sums[0] ** 2 / sums[-1].clip(min=1), kind="stable")
    return View(design.groups, order=np.array([1, 0]) if len(order) == 2 else order)


def views_of(design: Design, test: str) -> list[View]:
    """The main view first. Whole numbers and ordered categories may be mere classes, so they get both."""
    if not design.is_ordered:
        return [class_view(design)]
    return [ordered_view(design), *[class_view(design)] * (test == "any" or not design.target.is_numeric)]


def least_log_p(design: Design) -> float:
    """No p-value is below the chance of one arrangement of the target, or of two that mirror each other."""
    from scipy.special import gammaln

    view = views_of(design, "shift")[0]
    sizes = view.groups.sums[0 if view.groups.is_even else 1, ..., None]
    sizes = view.sides(sizes)[..., 0] if design.per_class else sizes
    chances = gammaln(sizes + 1).sum(axis=(0, 1)) - gammaln(sizes.sum(axis=0) + 1).sum(axis=0)
    return float((chances + np.log(2) * (sizes == sizes[::-1]).all(axis=(0, 1))).min().clip(max=0))
