"""Where a sum of scores stands among the sums that shuffles within strata would give.

Each row adds its value's score times its class's. The tail of that sum is Lugannani and Rice's saddlepoint
approximation with a correction for continuity, whose relative error stays small however far out the sum
lies. The two extreme sums are counted exactly. Arrays have a *lane* for each sum, and no lane's result
depends on another.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, ndtri_exp

from gpuami.scoring.counts import Floats, Mask, total

SOLVED = 1e-5  # the deviance that one more step of Newton's method may still gain
LONGEST_STEP = 3.0  # in log odds
MOST_STEPS = 60
TINY = 1e-200  # in place of a divisor of 0, for a stratum that shuffles cannot change


class Margins(NamedTuple):
    """What shuffles leave alone. In each stratum both kinds of scores ascend, and average 0 over the rows.

    Attributes:
        rows, scores: Of each value, shape (values, strata, lanes).
        sizes, class_scores: Of each class, shape (classes, strata, lanes).
    """

    rows: Floats
    scores: Floats
    sizes: Floats
    class_scores: Floats

    def select(self, lanes: Mask) -> "Margins":
        return self if lanes.all() else Margins(*(part.compress(lanes, axis=-1) for part in self))


class Tilt(NamedTuple):
    """The shuffles, weighed by exp(slope x their sum) so that the observed sum is their mean.

    Attributes:
        deviance: Twice the log likelihood ratio of that against equal weights.
        variance: Of the sum, under those weights.
    """

    slope: Floats
    deviance: Floats
    variance: Floats


def over_all(cells: Floats) -> Floats:
    """Each lane's sum."""
    return total(cells.reshape(-1, cells.shape[-1]))


def log_factorials(counts: Floats) -> Any:
    """Each lane's sum of them."""
    filled = np.flatnonzero(counts)
    return np.bincount(filled % counts.shape[-1], gammaln(counts.take(filled) + 1), counts.shape[-1])


def extremes(margins: Margins) -> tuple[Floats, Floats]:
    """The highest and the lowest sum, and the logarithms of their chances. Each has shape (2, lanes)."""
    rows, scores, sizes, class_scores = margins
    ways = log_factorials(rows) + log_factorials(sizes) - log_factorials(total(sizes)[None])
    upto, sums, log_chances = rows.cumsum(axis=0)[:, None], [], []
    for order in np.s_[:], np.s_[::-1]:
        ends = sizes[order].cumsum(axis=0)
        table = np.minimum(upto, ends) - np.maximum(upto - rows[:, None], ends - sizes[order])
        table = table.clip(min=0)
        sums.append(over_all(total(table * scores[:, None]) * class_scores[order]))
        log_chances.append(ways - log_factorials(table))
    return np.stack(sums), np.stack(log_chances)


def tilt_two_classes(margins: Margins, sums: Floats) -> Tilt:
    """Fits a logistic regression with an intercept for each stratum. Its slope is the log odds ratio.

    The smaller class of a stratum takes m of its n rows. Each row is made to count m (n - 1) / n (m - 1)
    times, which gives the sum its exact variance, and for m = 1, as in matched sets, its exact distribution.
    """
    rows, scores, sizes, class_scores = margins
    size, marks = sizes[0] + sizes[1], sizes.min(axis=0)
    scores = scores * (class_scores[1] - class_scores[0]) * np.where(sizes[1] <= sizes[0], 1, -1)
    share = ((marks - 1) / (size - 1).clip(min=1)).clip(min=1e-6)
    rows, even = rows * (marks / share / size.clip(min=TINY)), np.log(share / (1 - share))
    null = total(marks * even + marks / share * np.log1p(-share))
    level, slope, lanes, found = even, np.zeros(len(sums)), np.arange(len(sums)), np.empty((3, len(sums)))
    for step in range(MOST_STEPS):
        log_odds = level + slope * scores
        odds = np.exp(log_odds.clip(max=300))
        spared = 1 / (1 + odds)
        expected = rows * odds * spared
        variances = expected * spared
        weight = total(variances).clip(min=TINY)
        centre = total(variances * scores) / weight
        offsets = scores - centre
        variance = over_all(variances * offsets**2).clip(min=TINY)
        excess = marks - total(expected)
        score_excess = sums - total(total(expected * scores) + centre * excess)
        gain = total(excess**2 / weight) + score_excess**2 / variance
        turn = score_excess / variance
        if (done := (gain < SOLVED) | (step == MOST_STEPS - 1)).any():
            partition = over_all(rows[..., done] * np.logaddexp(0, log_odds[..., done]))
            fit = (total(level * marks) + slope * sums - null)[done] - partition
            found[:, lanes[done]] = (slope + turn)[done], 2 * fit + gain[done], variance[done]
        if done.all():
            break
        # Rows that are as good as all marked, or all unmarked, may move further out freely.
        change = np.abs(excess / weight + turn * offsets) / (LONGEST_STEP + np.abs(log_odds - even) / 2)
        length = 1 / (change * (rows > 0)).max(axis=(0, 1)).clip(min=1)
        level, slope = level + length * (excess / weight - turn * centre), slope + length * turn
        if done.any():
            parts = rows, scores, marks, even, null, sums, level, slope, lanes
            rest = (part.compress(~done, -1) for part in parts)
            rows, scores, marks, even, null, sums, level, slope, lanes = rest
    return Tilt(*found)


def tilt_many_classes(margins: Margins, sums: Floats) -> Tilt:
    """For sums above 0. Each row draws a class of its stratum afresh, with scores that keep the variance."""
    low, high, slope = np.zeros(len(sums)), np.full(len(sums), np.inf), np.zeros(len(sums))
    lanes, found = np.arange(len(sums)), np.empty((3, len(sums)))
    for step in range(MOST_STEPS):
        rows, scores, sizes, class_scores = margins
        size = total(sizes).clip(min=TINY)
        stretch = np.sqrt(size / np.maximum(size - 1, size / 2))
        terms = (class_scores * (sizes > 0))[:, None] * (scores * stretch)
        peak = slope * terms.max(axis=0)
        chances = (sizes / size)[:, None] * np.exp(slope * terms - peak)
        mass = total(chances).clip(min=TINY)
        means = total(chances * terms) / mass
        variance = over_all(rows * total(chances * (terms - means) ** 2) / mass).clip(min=TINY)
        excess = sums - over_all(rows * means)
        deviance = 2 * (slope * sums - over_all(rows * (peak + np.log(mass)))) + excess**2 / variance
        low, high = np.where(excess > 0, slope, low), np.where(excess > 0, high, slope)
        newton = slope + excess / variance
        done = (excess**2 / variance < SOLVED) | (step == MOST_STEPS - 1)
        found[:, lanes[done]] = newton[done], deviance[done], variance[done]
        if done.all():
            break
        slope = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
        margins = margins.select(~done)
        sums, low, high, slope, lanes = (part[~done] for part in (sums, low, high, slope, lanes))
    return Tilt(*found)


def upper_tail(margins: Margins, sums: Floats, gap: Floats) -> tuple[Floats, Mask, Mask]:
    """The normal quantile that cuts off the chance of a sum as high.

    Also whether no sum is higher, and whether even the lowest sum is likelier than this tail.

    Args:
        sums: Well above 0, in units of their standard deviation, as the scores must be.
        gap: The usual distance from one possible sum to the next.
    """
    (highest, _), (top, bottom) = extremes(margins)
    quantile, is_highest = -ndtri_exp(top), sums > highest * (1 - 1e-11)
    if (inside := ~is_highest).any():
        gap, tilt = gap[inside], tilt_two_classes if len(margins.sizes) == 2 else tilt_many_classes
        between = np.maximum(sums[inside] - gap / 2, sums[inside] / 8)
        slope, deviance, variance = tilt(margins.select(inside), between)
        root, step = np.sqrt(deviance), slope * gap
        wald = step / 2 + np.log(-np.expm1(-step) / gap) + np.log(variance) / 2  # of 2 sinh(step / 2) / gap
        quantile[inside] = np.minimum(root + (wald - np.log(root)) / root, quantile[inside])
    return quantile, is_highest, quantile > 1e-9 - ndtri_exp(bottom)


def log_odds_ratios(margins: Margins, sums: Floats) -> tuple[Floats, Floats]:
    """For a step of 1 in the values' scores, and their standard errors. NaN where they would be infinite."""
    (highest, lowest), found = extremes(margins)[0], np.full((2, len(sums)), np.nan)
    if (inside := (lowest + 1e-6 < sums) & (sums < highest - 1e-6)).any():
        slope, _, variance = tilt_two_classes(margins.select(inside), sums[inside])
        found[:, inside] = slope, variance**-0.5
    return found[0], found[1]
