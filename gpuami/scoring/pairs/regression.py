"""Linear and logistic regression with a constant for each stratum, on the host.

Arrays have a column for each row of the data, and those are in order of stratum. An *outcome* has one row
for a quantity, and else a row of 0 and 1 for each class. The first class is the reference, so a model of
k classes has k - 1 *layers* of log odds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats = NDArray[np.float64]

RIDGE = 1e-10  # of a term's own size. It shortens steps, so terms may repeat each other, and biases nothing
PENALTY = 1e-3  # on the squared slopes of three classes or more, some of which are often set wholly apart
TINY = 1e-12
SETTLED = 1e-3  # a fit ends when a step would take less than this from the deviance, for each layer
MOST_STEPS = 50
LONGEST_STEP = 1000  # in log odds, which is what a row that was thought impossible may ask for

_blas, _blas_lock = cache(ThreadpoolController), RLock()


@contextmanager
def repeatable() -> Iterator[None]:
    """Keeps BLAS to one thread a call. With more, the order of its sums depends on their number."""
    with _blas_lock, _blas().limit(limits=1, user_api="blas"):
        yield


class LeastSquares:
    """Weighted least squares in each layer. Strata are taken out by their means, so they may be many.

    Attributes:
        inverses: Of the terms' information, shape (layers, terms, terms).
        rank: The terms that repeat neither others nor the strata.
    """

    def __init__(self, terms: Floats, weights: Floats, sizes: NDArray[np.intp]) -> None:
        self.terms, self.weights, self.sizes, self.starts = terms, weights, sizes, sizes.cumsum() - sizes
        self.totals = np.add.reduceat(weights, self.starts, axis=1)
        self.penalty = PENALTY * (len(weights) > 1)
        self.means = np.empty((len(weights), len(terms), len(sizes)))
        self.inverses = np.empty((len(weights), len(terms), len(terms)))
        for layer in reversed(range(len(weights))):
            weighted, totals = terms * weights[layer], self.totals[layer]
            self.means[layer] = means = np.add.reduceat(weighted, self.starts, axis=1) / totals
            products = weighted @ terms.T
            ridge = np.diag(RIDGE * products.diagonal() + self.penalty + TINY**2)
            self.inverses[layer] = np.linalg.inv(products - (means * totals) @ means.T + ridge)
        self.rank = round(len(terms) - np.vdot(ridge, self.inverses[0]))

    def fit(self, weighted: Floats, pull: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The fit to values that come times their weights, and its slopes, on which `pull` acts too."""
        sums = np.add.reduceat(weighted, self.starts, axis=1)
        gradient = weighted @ self.terms.T + pull - (self.means @ sums[..., None])[..., 0]
        slopes = gradient[:, None] @ self.inverses
        constants = sums / self.totals - (slopes @ self.means)[:, 0]
        return slopes[:, 0] @ self.terms + constants.repeat(self.sizes, axis=1), slopes[:, 0]


class Regression(NamedTuple):
    """A fitted model.

    Attributes:
        strata: Each row's, ascending.
        linear, slopes: The linear predictor, shape (layers, rows), and its slopes, shape (layers, terms).
        fitted: The outcome's expectation.
        solver: Of the terms, under the weights of this fit.
        stretch: As in `fit_classes`.
        score, gain: For classes, the score statistic and the likelihood ratio against where the fit began.
    """

    outcome: Floats
    strata: NDArray[Any]
    linear: Floats
    slopes: Floats
    fitted: Floats
    solver: LeastSquares
    stretch: Floats | float = 1.0
    score: float = 0.0
    gain: float = 0.0

    @property
    def is_linear(self) -> bool:
        return len(self.outcome) == 1

    @property
    def residuals(self) -> Floats:
        """Shape (layers, rows)."""
        return (self.outcome - self.fitted)[-len(self.linear) :]

    @property
    def n_free(self) -> int:
        """The residual degrees of freedom."""
        return len(self.strata) - len(self.solver.sizes) - self.solver.rank

    @property
    def slack(self) -> float:
        """What a step without the penalty would gain. It is next to nothing unless classes are set apart."""
        if not self.solver.penalty:
            return 0.0
        return newton_step(self.solver, self.fitted[1:], self.stretch, self.residuals, 0 * self.slopes)[2]

    def refit(self, terms: Floats, rows: NDArray[np.bool_] | None = None) -> "Regression":
        """With more terms, and on only some of the rows."""
        slopes = np.hstack([self.slopes, np.zeros((len(self.slopes), len(terms)))])
        arrays = [self.outcome, self.strata, np.concatenate([self.solver.terms, terms]), self.linear]
        if rows is not None and not rows.all():
            arrays = [array.compress(rows, axis=-1) for array in arrays]
        return regress(arrays[0], arrays[1], arrays[2], (arrays[3], slopes))


def regress(outcome: Floats, strata: NDArray[Any], terms: Floats, start: Any = None) -> Regression:
    """Maximum likelihood. `start` is a linear predictor and its slopes."""
    n_layers, sizes = max(len(outcome) - 1, 1), np.bincount(strata)
    linear, slopes = start or (np.zeros((n_layers, len(strata))), np.zeros((n_layers, len(terms))))
    if len(outcome) > 1:
        return fit_classes(outcome, strata, sizes[sizes > 0], terms, linear, slopes)
    solver = LeastSquares(terms, np.ones(outcome.shape), sizes[sizes > 0])
    step, change = solver.fit(outcome - linear)
    return Regression(outcome, strata, linear + step, slopes + change, linear + step, solver)


def class_shares(log_odds: Floats) -> Floats:
    powers = np.concatenate([np.zeros((1, log_odds.shape[1])), log_odds])
    powers = np.exp(powers - powers.max(axis=0)) + TINY**2
    return powers / powers.sum(axis=0)


def deviance(outcome: Floats, shares: Floats, stretch: Floats | float = 1.0) -> float:
    return -2 * float((np.log((outcome * shares).sum(axis=0)) / stretch).sum())


def fit_classes(
    outcome: Floats, strata: NDArray[Any], sizes: NDArray[Any], terms: Floats, linear: Floats, slopes: Floats
) -> Regression:
    """Newton's method.

    A constant fitted to each stratum of m rows would exaggerate every effect by about m / (m - 1). So the
    log odds are *stretched* by that, and the rows count for as much less. For matched pairs this is exactly
    conditional logistic regression, and with no effects it has the variance of Mantel and Haenszel's test.
    """
    stretch = (sizes / (sizes - (len(sizes) > 1)).clip(min=1)).repeat(sizes)
    shares, settled = class_shares(stretch * linear), SETTLED * len(linear)
    lowest, gain, scores = deviance(outcome, shares, stretch), 0.0, []
    for _ in range(MOST_STEPS):
        residuals = outcome[1:] - shares[1:]
        variances = np.maximum(shares[1:] * (1 - shares[1:]), residuals**2 / LONGEST_STEP) + TINY
        solver = LeastSquares(terms, stretch * variances, sizes)
        step, change, promised = newton_step(solver, shares[1:], stretch, residuals, -solver.penalty * slopes)
        scores.append(promised)
        while promised >= settled:
            reached = deviance(outcome, tried := class_shares(stretch * (linear + step)), stretch)
            if (gained := lowest - reached - solver.penalty * np.vdot(change, 2 * slopes + change)) > 0:
                linear, shares, lowest, gain = linear + step, tried, reached, gain + gained
                break
            step, change, promised = step / 2, change / 2, promised / 2
        slopes = slopes + change  # the last step is too short to matter to anything else
        if not promised >= settled:
            break
    return Regression(outcome, strata, linear, slopes, shares, solver, stretch, scores[0], gain)


def newton_step(
    solver: LeastSquares, shares: Floats, stretch: Floats | float, residuals: Floats, pull: Floats
) -> tuple[Floats, Floats, float]:
    """The step in the log odds and in the slopes, and what it promises to take from the deviance.

    `solver` takes each class alone. Conjugate gradients join them, in a time linear in their number.
    """
    direction, turn = solver.fit(residuals, pull)
    left = np.vdot(direction, residuals) + np.vdot(turn, pull)
    if len(shares) == 1:
        return direction, turn, float(left)
    step, change, promised, enough = 0 * direction, 0 * turn, 0.0, max(left / 200, TINY)
    for _ in range(MOST_STEPS):
        if left <= enough:
            break
        weighted = shares * direction
        bend = solver.weights * direction - stretch * shares * (weighted.sum(axis=0) - weighted)
        length = left / (np.vdot(direction, bend) + solver.penalty * np.vdot(turn, turn))
        step, change, promised = step + length * direction, change + length * turn, promised + length * left
        residuals, pull = residuals - length * bend, pull - length * solver.penalty * turn
        (fitted, slopes), before = solver.fit(residuals, pull), left
        left = np.vdot(fitted, residuals) + np.vdot(slopes, pull)
        direction, turn = fitted + left / before * direction, slopes + left / before * turn
    return step, change, promised
