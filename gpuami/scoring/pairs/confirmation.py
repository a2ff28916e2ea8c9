"""The tests of one pair of columns, by regression on the rows. No result depends on another pair.

The null model has the base model's terms and each column's own effect. One test adds the product of the two
columns, and the other a constant for each cell of their table.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.scoring.pairs.regression import SETTLED, TINY, Floats, Regression, deviance

PRODUCT_SHARE = 2 / 3  # of the error rate; the table has the rest
MOST_SPLINES = 24
MOST_SWEEPS = 20
ALIASED = 1e-7  # the share of a product's variance under which other terms are taken to explain it all
TILTS = np.concatenate([-np.geomspace(1e3, 1e-2, 50), np.geomspace(1e-2, 1e3, 50)])


class Variable(NamedTuple):
    """One column, on the rows of the base model.

    Attributes:
        values: NaN where missing.
        groups: Its bins or values as the scan has them, from 0 with no gaps. -1 is a row to omit.
        is_exact: Whether the groups tell all its values apart.
    """

    values: NDArray[Any]
    groups: NDArray[np.int16]
    is_ordered: bool
    is_exact: bool

    @property
    def most_terms(self) -> int:
        return int(self.groups.max()) + MOST_SPLINES * (not self.is_exact)

    def own_terms(self, n_layers: int) -> Floats:
        """A constant for each group, and a spline if they are bins. Missing values take each term's mean.

        Where two columns are correlated, a curve in one that went unfitted would pass for their interaction.
        """
        terms = (self.groups == np.arange(1, self.groups.max() + 1)[:, None]).astype(np.float64)
        fill_gaps(terms, self.groups >= 0)
        if self.is_exact or not self.is_ordered:
            return terms
        from scipy.interpolate import BSpline

        present = ~np.isnan(self.values)
        x = standardised(self.values)[0][present]
        count = min(1 + round((len(x) / n_layers) ** (1 / 3) / 2), MOST_SPLINES)
        degree = min(count, 3)
        # Knots lie closer in rank toward the ends, where a product has most of its weight.
        knots = np.unique(np.quantile(x, (1 - np.cos(np.linspace(0, np.pi, count - degree + 2))) / 2))
        splines = np.zeros((len(knots) + degree - 1, len(present)))
        if len(knots) > 1:
            splines[:, present] = BSpline.design_matrix(x, np.pad(knots, degree, "edge"), degree).toarray().T
            fill_gaps(splines, present)
        return np.concatenate([terms, splines[1:]])


def fill_gaps(terms: Floats, present: NDArray[np.bool_]) -> None:
    if present.any() and not present.all():
        terms[:, ~present] = (terms @ present / np.count_nonzero(present))[:, None]


def standardised(values: NDArray[Any]) -> tuple[Floats, float]:
    """Standard scores, with 0 for NaN and the ends of the others for infinities; and their unit."""
    values = values.astype(np.float64)
    finite = values[np.isfinite(values)]
    if not len(finite) or (low := finite.min()) == (high := finite.max()):
        return np.zeros(len(values)), 1.0
    reach = max(-low, high)  # squares might overflow
    finite /= reach
    scaled = (values.clip(low, high) / reach - finite.mean()) / (spread := finite.std())
    return np.where(np.isnan(scaled), 0, scaled), float(reach * spread)


def log_p_value(statistic: float, degrees: int) -> float:
    """The logarithm of the chi-squared tail, also where the tail itself would underflow."""
    from scipy.special import chdtrc

    if degrees < 1 or not statistic > 0:
        return 0.0
    if (tail := chdtrc(degrees, statistic)) > 1e-300:
        return math.log(tail)
    x, k = statistic / 2, degrees / 2
    return (k - 1) * math.log(x) - x - math.lgamma(k) - math.log1p((1 - k) / x)


class Tails:
    """How much longer the tails of a linear model's residuals are than normal ones. Classes need none."""

    def __init__(self, model: Regression) -> None:
        if model.is_linear:
            self.unit = model.residuals.std() + TINY
            z = model.residuals[0] / self.unit
            peaks = np.where(TILTS > 0, z.max(), z.min())
            logs = [np.log(np.exp(tilt * (z - peak)).mean()) for tilt, peak in zip(TILTS, peaks, strict=True)]
            # The cumulant generating function, over that of a normal distribution.
            self.lengths = np.maximum(2 * (logs + TILTS * peaks) / TILTS**2, 1)

    def statistic(self, departure: Floats) -> float:
        """Chernoff's bound for such a fit to such residuals. If they are normal, it is the sum of squares."""
        z, best = departure / self.unit, 0.0
        for tilt in 0.9 ** np.arange(100):
            bound = tilt * z**2 @ (2 - tilt * np.interp(tilt * z, TILTS, self.lengths))
            if bound <= best > 0:
                break
            best = max(best, bound)
        return best


def linear_statistic(null: Regression, full: Regression, degrees: int, tails: Tails) -> float:
    """The F test as a chi-squared, lowered where the residuals' spread or their tails would overstate it."""
    departure, squares, n_free = (full.fitted - null.fitted)[0], full.residuals[0] ** 2, null.n_free - degrees
    if n_free < 1 or not (gain := departure @ departure) > TINY:
        return 0.0
    # The variance where the departure lies, as far as the null model's terms can tell it, over the mean.
    excess = max(null.solver.fit(departure[None] ** 2 / gain)[0][0] @ squares / (squares.mean() + TINY), 1)
    statistic = (n_free + degrees / 2 - 1) * math.log1p(gain / (excess * squares.sum() + TINY))
    return min(statistic, tails.statistic(departure / math.sqrt(excess)))


def statistic_of(null: Regression, full: Regression, degrees: int, tails: Tails) -> float:
    """Chi-squared with so many degrees of freedom, if the terms that `full` adds have no effect.

    For classes it is the smaller of the likelihood ratio and the score statistic. In sparse cells the first
    has too long a tail when classes are even, and the second when they are not.
    """
    if null.is_linear:
        return linear_statistic(null, full, degrees, tails)
    # Each term that was fitted takes one row's variance. A stratum's constant takes more than the stretch
    # allows for if a few of its rows have most of its weight.
    solver = null.solver
    taken = np.add.reduceat(solver.weights**2, solver.starts, axis=1) / solver.totals
    share = (solver.totals - taken).sum() / (solver.weights / null.stretch).sum()
    share *= null.n_free / max(null.n_free + solver.rank, 1)
    # A new term can also gain by doing more cheaply what the penalty kept the others from.
    return share * (min(full.gain, full.score) - 2 * null.slack)


def has_effect(null: Regression, full: Regression, tails: Tails, level: float) -> bool:
    degrees = (full.solver.rank - null.solver.rank) * len(null.linear)
    return log_p_value(statistic_of(null, full, degrees, tails), degrees) < math.log(level)


def table_statistic(null: Regression, cells: NDArray[np.intp], degrees: int, tails: Tails) -> float:
    """The cells' constants are fitted to what the null model leaves, so a large table costs no more.

    That can only lower the statistic. For classes, Pearson's stands in for the score statistic.
    """
    if null.is_linear:
        means = np.bincount(cells, null.residuals[0]) / np.bincount(cells).clip(min=1)
        return linear_statistic(null, null.refit(means[cells][None]), degrees, tails)
    # Iterative proportional fitting, which is done in one sweep if a cell's rows are alike.
    places = (cells + (cells.max() + 1) * np.arange(len(null.outcome))[:, None]).ravel()
    observed, shares = np.bincount(places, null.outcome.ravel()), null.fitted
    for _ in range(MOST_SWEEPS):
        expected = np.bincount(places, shares.ravel()) + TINY
        if ((observed - expected) ** 2 / expected).sum() < SETTLED:
            break
        shares = shares * ((observed + TINY) / expected)[places].reshape(shares.shape)
        shares /= shares.sum(axis=0)
    pearson = ((shares - null.fitted) ** 2 / null.fitted).sum()
    return min(deviance(null.outcome, null.fitted) - deviance(null.outcome, shares), pearson)


def free_cells(first: NDArray[np.intp], second: NDArray[np.intp]) -> int:
    """How many of the cells at these rows and columns main effects cannot fit."""
    effects = np.concatenate([np.eye(side.max() + 1)[side] for side in (first, second)], axis=1)
    return len(effects) - int(np.linalg.matrix_rank(effects))


class Confirmed(NamedTuple):
    """`beta` and its error are for one of each column's own units, and one of the outcome's."""

    log_p: float
    beta: float
    standard_error: float
    n: int


def confirm(base: Regression, first: Variable, second: Variable, tails: Tails) -> Confirmed:
    present = (first.groups >= 0) & (second.groups >= 0)
    n, n_layers = int(np.count_nonzero(present)), len(base.linear)
    beta = error = of_product = of_table = math.nan
    if not n:
        return Confirmed(0.0, beta, error, n)
    null = base.refit(np.concatenate([first.own_terms(n_layers), second.own_terms(n_layers)]), present)
    degrees = 1 if null.is_linear else int(np.count_nonzero(null.outcome.any(axis=1))) - 1

    if first.is_ordered and second.is_ordered:
        (a, unit_a), (b, unit_b) = standardised(first.values), standardised(second.values)
        product, weights = (a * b)[present][None], null.solver.weights
        own = product - null.solver.fit(weights * product)[0]
        if np.vdot(weights, own**2) > ALIASED * np.vdot(weights, np.broadcast_to(product**2, own.shape)):
            full = null.refit(product)
            of_product = log_p_value(statistic_of(null, full, degrees, tails), degrees)
            if n_layers == 1 and full.n_free > 0:
                variance = np.vdot(full.residuals, full.residuals) / full.n_free if full.is_linear else 1
                beta = full.slopes[0, -1] / unit_a / unit_b
                error = math.sqrt(variance * full.solver.inverses[0, -1, -1]) / unit_a / unit_b

    width = int(second.groups.max()) + 1
    cells = (first.groups * width + second.groups)[present].astype(np.intp)
    n_free = free_cells(*np.divmod(np.flatnonzero(np.bincount(cells)), width))
    # With one free cell and no bins, the two tests are the same.
    if n_free > (first.is_exact and second.is_exact and not math.isnan(of_product)):
        of_table = log_p_value(table_statistic(null, cells, n_free * degrees, tails), n_free * degrees)
    log_p = min(of_product - math.log(PRODUCT_SHARE), of_table - math.log(1 - PRODUCT_SHARE))
    if math.isnan(of_product) or math.isnan(of_table):
        log_p = np.nansum([of_product, of_table])
    return Confirmed(min(log_p, 0.0), beta, error, n)
