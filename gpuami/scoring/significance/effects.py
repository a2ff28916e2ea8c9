"""How large an effect is. Each figure is taken within strata, on the rows that have the column."""

import numpy as np
from numpy.typing import NDArray

from gpuami.data.genotypes import PackedGenotypes
from gpuami.devices.blocks import DenseBlock
from gpuami.scoring.columns import NO_CALL, block_rows
from gpuami.scoring.counts import ColumnCounts, Floats, total
from gpuami.scoring.significance.contrasts import Contrasts
from gpuami.scoring.significance.saddlepoint import log_odds_ratios
from gpuami.scoring.significance.views import Design, View, aligned


def ratio(part: NDArray[np.number], whole: NDArray[np.number]) -> Floats:
    return part / np.where(whole > 0, whole, np.nan)


def auc(view: View, tables: NDArray[np.int32]) -> Floats:
    """The chance that a row of the class has the higher value than one of the rest, with ties as a half."""
    rows = tables.sum(axis=1)
    twice_ranks = 2 * rows.cumsum(axis=0) - rows - rows.sum(axis=0)  # from the middle
    rest, own = view.sides(tables.sum(axis=0))
    _, ranks = view.sides(np.einsum("vsc,vksc->ksc", twice_ranks, tables))
    size = (rest + own).clip(min=1)
    return 0.5 + ratio(total(ranks / size), total(own * (rest / size))) / 2


def nonzero_shares(view: View, tables: NDArray[np.int32], zero: NDArray[np.intp]) -> Floats:
    """Of the rest and of the class, over all strata. `zero` has each column's line for 0, or -1."""
    zeros = np.take_along_axis(tables, zero[None, None, None], axis=0)[0] * (zero >= 0)
    sizes = view.sides(tables.sum(axis=0)).sum(axis=1)
    return ratio(sizes - view.sides(zeros).sum(axis=1), sizes)


def correlation(found: Contrasts) -> Floats:
    return ratio(found.sums, np.sqrt(total(found.value_squares) * total(found.class_squares)))


class AlleleEffects:
    """Each variant's `frequency`, and the `beta` of one copy with its `standard_error`.

    `beta` is a log odds ratio, or for an ordered target the slope of a linear regression in the target's own
    units. Either has an intercept for each stratum.
    """

    def __init__(self, design: Design, view: View, genotypes: PackedGenotypes) -> None:
        names = ["frequency", *["beta", "standard_error"] * design.has_direction]
        self.figures = {name: np.full((design.n_comparisons, genotypes.shape[1]), np.nan) for name in names}
        self.design, self.view = design, view
        if design.is_ordered:
            values, weights = aligned(design), design.groups.amounts[0]
            values = values - (values * weights).sum() / weights.sum()
            rows, n_rows = block_rows(genotypes), 4 * genotypes.variant_bytes
            self.strata, self.amounts = np.zeros(n_rows, np.intp), np.zeros((2, n_rows))
            self.strata[rows], self.amounts[:, rows] = design.strata, (weights * values, weights * values**2)
            self.totals = np.stack([np.bincount(self.strata, part) for part in self.amounts])[..., None]
            self.unit = np.abs(self.amounts[0]).sum() / 2**50 or 1  # whole numbers add up alike in any order
            self.whole = np.rint(self.amounts[0] / self.unit).astype(np.int64)

    def sums(self, block: DenseBlock) -> list[Floats]:
        """Of an ordered target times the copies; and by stratum, of it and its square where calls are."""
        if not self.design.is_ordered:
            return []
        codes, lanes = block.codes, len(block.columns)
        row, column = np.divmod(np.flatnonzero(codes == NO_CALL), lanes)
        cells, n_cells = self.strata[row] * lanes + column, self.totals.shape[1] * lanes
        failed = np.reshape([np.bincount(cells, part[row], n_cells) for part in self.amounts], (2, -1, lanes))
        products = np.einsum("r,rc->c", self.whole, codes) * self.unit - NO_CALL * total(failed[0])
        return [products, *(self.totals - failed)]

    def record(self, counts: ColumnCounts, *sums: Floats) -> None:
        """From the tables of the view, and from what the method `sums` gave."""
        calls, copies = counts.map(lambda tables: tables[:-1]), np.arange(NO_CALL)[:, None]
        people = calls.tables.sum(axis=(1, 2))
        found = [ratio((copies * people).sum(axis=0), 2 * people.sum(axis=0))]
        if self.design.has_direction and self.view.groups.shape[0] > 1:
            contrasts = Contrasts(self.view, calls, copies.repeat(len(calls.columns), axis=1))
            found += list(slopes(contrasts, *sums) if sums else log_odds(contrasts))
        for figure, values in zip(self.figures.values(), found, strict=False):
            figure[:, calls.columns] = values


def log_odds(found: Contrasts) -> Floats:
    figures, varies = np.full((2, *found.sums.shape), np.nan), found.variances > 0
    if varies.any():
        figures[:, varies] = log_odds_ratios(found.margins(varies), found.sums[varies])
    return figures


def slopes(found: Contrasts, products: Floats, sums: Floats, squares: Floats) -> Floats:
    weights, copies = found.rows.sum(axis=0)[:, 0], total(found.value_squares * found.scales)[0]
    slope = ratio(products - total(found.means[:, 0] * sums), copies)
    residual = ratio(total(squares - sums**2 / weights.clip(min=1)), copies) - slope**2
    degrees = total((total(found.sizes) - 1).clip(min=0))[0] - 1
    return np.stack([slope, np.sqrt(ratio(residual.clip(min=0), degrees))])
