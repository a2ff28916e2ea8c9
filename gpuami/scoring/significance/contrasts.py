"""Sums of scores that compare classes within strata, and the p-values that they give together.

A *contrast* adds up, over all rows, the score of the row's value times that of its class, with both measured
from their stratum's mean. Over shuffles its mean is 0 and its variance is exact, however small the strata,
as in Cochran, Mantel and Haenszel's test. An ordered target gives one contrast. Other classes are taken
apart, as Lancaster (1949) did, into contrasts of one class against the later ones. Each is independent given
those before it, so their squares add up to a chi-squared variable.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfcx, gammaincc, gammaln, log_ndtr

from gpuami.scoring.counts import ColumnCounts, Floats, Mask, total
from gpuami.scoring.significance.saddlepoint import TINY, Margins, upper_tail
from gpuami.scoring.significance.views import View, mean_gap

TAIL = 1.9  # standard deviations; no p-value below 0.05 rests on the normal approximation
WIDEST = 8.0  # standard deviations; more of an interval changes none of its moments
NARROWEST = 1e-4  # below this width, rounding would swamp an interval's moments
MOST_BLUR = 0.02  # beyond this, a p-value takes too few values to be near uniform
SMALLEST_TAIL = 1e-290
FEW_ROWS = 30  # a stratum with fewer effective rows cannot tell how its weights go with its values


class Intervals(NamedTuple):
    """Each contrast as the size of a standard normal variable, which ties blur into an interval.

    Attributes:
        is_one_sided: Whether no sum of the other sign is as unlikely.
    """

    near: Floats
    far: Floats
    is_one_sided: Mask
    varies: Mask


class Contrasts:
    """Those of some columns under a view. Attributes end in (contrasts, columns).

    Args:
        scores: Whole numbers that ascend, shape (values, columns).

    Attributes:
        sums, variances: Of the contrasts.
        value_squares, class_squares: Each stratum's sums of squares of the two kinds of scores.
    """

    def __init__(self, view: View, counts: ColumnCounts, scores: NDArray[np.int64]) -> None:
        self.view, self.scores, self.rows = view, scores[:, None, None], view.pools(counts.tables)
        # Whole numbers add up alike in any order.
        sizes = view.sides(counts.tables.sum(axis=0)).astype(np.float64)
        sums = view.sides(np.einsum("vc,vksc->ksc", scores, counts.tables)).astype(np.float64)
        squares = np.einsum("vc,vspc->spc", scores**2, self.rows)
        size = sizes.sum(axis=0).clip(min=1)
        class_scores = np.arange(2.0)[:, None] if view.scores is None else view.scores
        class_scores = class_scores[..., None, None]
        self.class_scores = class_scores - total(sizes * class_scores) / size
        self.means = total(sums) / size
        self.scales = np.ones(1) if counts.squares is None else self._weight_of_a_row(counts)
        varies = (sizes.max(axis=0) < size) & (self.rows.max(axis=0) < size)
        self.sizes, size = sizes / self.scales, size / self.scales
        self.value_squares = varies * (squares - self.means * total(sums)) / self.scales
        self.class_squares = total(self.sizes * self.class_scores**2)
        self.sums = total(varies * total((sums - sizes * self.means) * self.class_scores) / self.scales)
        self.variances = total(self.value_squares * self.class_squares / np.maximum(size - 1, size / 2))

    def _weight_of_a_row(self, counts: ColumnCounts) -> Floats:
        """What turns each stratum's weights into effective rows.

        It is the mean weight, where each cell counts by the square of what it adds to the contrast. That
        gives the contrast the sandwich variance of surveys. A heavy cell that happens to have few rows or
        none would make it too small, so it is also taken with the cells that independence predicts.
        """
        weights, squares = (1.0 * self.view.sides(part) for part in (counts.tables, counts.squares))
        sizes, of_classes = total(weights), total(squares)
        size = total(sizes).clip(min=1)
        influence = ((self.scores - self.means)[:, None] * self.class_scores) ** 2
        of_values = total(squares.swapaxes(0, 1)) / self.rows.clip(min=1)
        guess = np.maximum(of_values[:, None], of_classes / sizes.clip(min=1))
        mean_weights = np.where(weights > 0, squares / weights.clip(min=1), guess)
        scale = np.ones(1)
        for cells in weights * influence, self.rows[:, None] * (sizes / size) * influence:
            heavy, plain = (total(total(total(part))) for part in (cells * mean_weights, cells))
            scale = np.maximum(scale, heavy / plain.clip(min=TINY))
        kish = total(of_classes) / size
        return np.where(size < FEW_ROWS * kish, np.maximum(scale, kish), scale)

    def margins(self, chosen: Mask, unit: Any = 1.0) -> Margins:
        """Those of some contrasts, with the values' scores in this unit. A negative one turns them round."""

        def of_chosen(part: NDArray[Any]) -> Floats:
            return np.broadcast_to(part, (*part.shape[:-2], *chosen.shape))[..., chosen]

        scales = of_chosen(self.scales) if self.scales.ndim > 1 else 1.0
        scores = (of_chosen(self.scores) - of_chosen(self.means)) / np.abs(unit)
        sizes, class_scores = of_chosen(self.sizes), of_chosen(self.class_scores)
        turned = np.where(unit < 0, sizes[::-1], sizes), np.where(unit < 0, -class_scores[::-1], class_scores)
        return Margins(*map(np.ascontiguousarray, (of_chosen(self.rows) / scales, scores, *turned)))

    def intervals(self) -> Intervals:
        varies = self.variances > 0
        unit = np.sqrt(np.where(varies, self.variances, 1))
        gap = mean_gap(self.rows.sum(axis=1), self.scores[:, 0]) * self.view.gap / unit
        size = np.abs(self.sums) / unit
        near, far, is_one_sided = size - gap / 2, size + gap / 2, np.zeros(size.shape, bool)
        if (tail := size > TAIL).any():
            margins = self.margins(tail, np.copysign(unit, self.sums)[tail])
            near[tail], is_last, is_one_sided[tail] = upper_tail(margins, size[tail], gap[tail])
            far[tail] = np.where(is_last, np.inf, near[tail] + gap[tail] * np.abs(near[tail]) / size[tail])
        return Intervals(near, far, is_one_sided, varies)


def moments(near: Floats, far: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a standard normal variable within an interval that lies mostly above 0."""
    near = near.clip(min=-WIDEST)
    far = far.clip(near + NARROWEST, near.clip(min=0) + WIDEST)
    # Everything is relative to the density at the nearer end, so that nothing underflows.
    ratio = np.exp((near**2 - far**2) / 2)
    mass = (erfcx(near / np.sqrt(2)) - ratio * erfcx(far / np.sqrt(2))) * np.sqrt(np.pi / 2)
    mean = (1 - ratio) / mass
    return mean, (1 + (near - far * ratio) / mass - mean**2).clip(min=0)


def log_chi2_tail(degrees: Floats, statistic: Floats) -> Floats:
    shape, x = degrees / 2, statistic.clip(min=0) / 2
    tail = gammaincc(shape, x)
    logs, far = np.log(tail.clip(min=SMALLEST_TAIL)), tail < SMALLEST_TAIL
    shape, x = shape[far], x[far]
    logs[far] = shape * np.log(x) - x - gammaln(shape) - np.log(x - shape + 1)
    return logs


def log_p_values(found: Intervals, degrees: Floats) -> tuple[Floats, Mask]:
    """Of the contrasts along the first axis together; NaN if none varies. Also whether each is *smooth*.

    Ties count against a column. But where they hardly matter, the p-value is smooth, and they are phased
    out between 0.2 and 0.5, so that in noise the median p-value is a half.

    Args:
        degrees: Contrasts beyond so many must be such as do not vary.
    """
    near, far, is_one_sided, varies = found
    strict = np.where(varies, log_ndtr(-near) + np.log(2) * ~is_one_sided, 0).min(axis=0).clip(max=0)
    middle = np.log(2) + log_ndtr(-np.where(varies, (near + far) / 2, 0).max(axis=0).clip(min=0))
    blur = np.where(varies, (far - near) ** 2 / 12, 0).max(axis=0)
    if (many := degrees > 1).any():
        near, far, varied = near[:, many], far[:, many], varies[:, many]
        mean, variance = moments(near, far)
        squares, count = np.where(varied, mean**2 + variance, 1), degrees[many]
        statistic = count + total(squares - 1)
        slack = (varied * (squares - near.clip(min=0) ** 2)).max(axis=0)  # if the coarsest is at its least
        strict[many], middle[many] = log_chi2_tail(count, statistic - slack), log_chi2_tail(count, statistic)
        blur[many] = total(varied * variance) / count
    is_smooth = (blur < MOST_BLUR) & varies.any(axis=0)
    middle = np.where(is_smooth, middle, strict)
    leniency = ((np.exp(middle) - 0.2) / 0.3).clip(0, 1)
    return np.where(varies.any(axis=0), strict + leniency * (middle - strict), np.nan), is_smooth
