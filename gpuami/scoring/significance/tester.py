"""Which tests a column gets, and how they share the error rate.

The test of *shift* gives each row a score for its rank in the column. The test of *spread* does so for ranks
that count outwards from the middle. The test of the *table* sets each value against the later ones, and so
finds any difference.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from gpuami.scoring.counts import ColumnCounts, Floats, Mask
from gpuami.scoring.significance import effects
from gpuami.scoring.significance.contrasts import Contrasts, Intervals, log_p_values
from gpuami.scoring.significance.views import PATTERNS, Design, View, from_here_on, views_of

SHIFT, SPREAD, TABLE = range(len(PATTERNS))
SHIFT_SHARE = 0.9  # of the error rate; the other tests divide the rest
TREND_SHARE = 2 / 3  # of whole numbers or ordered categories; the rest is for them as mere classes
RANK_SPAN = 0.8  # see `rank_scores`
SCORE_UNIT = 1024
TREND_VALUES = 3


def rank_scores(rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """A whole number for each of the ascending values along the first axis, from their rows.

    It follows the normal quantile of the value's middle rank, with ranks spread from 10% to 90%. That lies
    between normal scores, which suit normal data, and Wilcoxon's ranks, which suit heavy tails. Three
    values are evenly spaced, which for genotypes gives Cochran and Armitage's test of trend.
    """
    scores = (rows > 0).cumsum(axis=0)  # which also keeps close ranks apart
    if (many := scores[-1] > TREND_VALUES).any():
        ranks = (rows.cumsum(axis=0) - rows / 2) / rows.sum(axis=0).clip(min=1)
        scores += many * np.rint(SCORE_UNIT * ndtri(0.5 + RANK_SPAN * (ranks - 0.5))).astype(np.int64)
    return scores


def by_value(tables: NDArray[Any]) -> NDArray[Any]:
    return tables.sum(axis=(1, 2))


def sort_lines(counts: ColumnCounts, keys: NDArray[Any]) -> ColumnCounts:
    order = keys.argsort(axis=0, kind="stable")[:, None, None]
    return counts.map(lambda tables: np.take_along_axis(tables, order, axis=0))


def pool_lone_values(counts: ColumnCounts, columns: Mask) -> ColumnCounts:
    """In these columns, the values that stand in one row each become one value.

    Such a value tells nothing, but identifiers that follow the order of the rows would seem to.
    """
    lone = ((by_value(counts.n_rows) == 1) & columns)[:, None, None]
    if not lone.any():
        return counts
    kept = np.append((counts.tables * ~lone).any(axis=(1, 2, 3)), True)
    return counts.map(lambda part: np.concatenate([part * ~lone, (part * lone).sum(axis=0)[None]])[kept])


def share_out(log_p: Floats, first_share: float) -> Floats:
    """Bonferroni's rule along the first axis, among the tests that apply. The margins alone decide which."""
    n_others = np.count_nonzero(~np.isnan(log_p[1:]), axis=0)
    first = np.where(np.isnan(log_p[0]), 0, np.where(n_others, first_share, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.concatenate([log_p[:1] - np.log(first), log_p[1:] - np.log((1 - first) / n_others)])


class Tester:
    """Takes the tables of a batch of columns at a time, under each of `views`.

    Attributes:
        figures: Arrays of shape (comparisons, d), by their names in `rank_features`.
    """

    def __init__(self, design: Design, test: str, is_ordered: Mask) -> None:
        self.design, self.is_ordered, self.finds_any = design, is_ordered, test == "any"
        self.views = views_of(design, test)
        shape = design.n_comparisons, len(is_ordered)
        self.log_p = np.full((len(self.views), 1 + (TABLE if self.tests_tables else 0), *shape), np.nan)
        self.is_smooth = np.zeros(shape, bool)
        self.figures: dict[str, Any] = {name: np.zeros(shape, np.int64) for name in ("direction", "n")}
        names = ["correlation"] if design.is_ordered else ["auc"] * design.has_direction
        names += ["share_in", "share_out"] * design.per_class
        self.figures |= {name: np.full(shape, np.nan) for name in names}

    @property
    def tests_tables(self) -> bool:
        """Whether any column may need `test_tables`."""
        return self.finds_any or not self.design.omit_missing or not self.is_ordered.all()

    def test_ranks(self, view: View, zero: NDArray[np.intp], counts: ColumnCounts) -> None:
        """Tests ordered columns and measures their effects. `zero` has each column's line for 0, or -1."""
        if view is self.views[0]:
            used = counts.n_rows[: -1 if self.design.omit_missing else None]
            self.figures["n"][:, counts.columns] = used.sum(axis=(0, 1, 2))
        counts = counts.map(lambda tables: tables[:-1]).take(self.is_ordered[counts.columns])
        if not len(columns := counts.columns) or view.groups.shape[0] < 2:
            return
        rows = by_value(counts.tables)
        found = Contrasts(view, counts, rank_scores(rows))
        self._record(view, SHIFT, counts, found.intervals(), 1)
        if view is self.views[0] and self.design.has_direction:
            self._measure(view, counts, found, zero[columns])
        if self.finds_any and (wanted := np.count_nonzero(rows, axis=0) > TREND_VALUES).any():
            # As in Siegel and Tukey's test, the values are ranked by their distance from the median.
            distances = np.abs(2 * rows.cumsum(axis=0) - rows - rows.sum(axis=0))
            counts = sort_lines(counts, distances).take(wanted)
            found = Contrasts(view, counts, rank_scores(by_value(counts.tables)))
            self._record(view, SPREAD, counts, found.intervals(), 1)

    def _measure(self, view: View, counts: ColumnCounts, found: Contrasts, zero: NDArray[np.intp]) -> None:
        figures = {"direction": np.sign(found.sums) * (found.sums**2 > 1e-18 * found.variances)}
        if self.design.is_ordered:
            figures["correlation"] = effects.correlation(found)
        else:
            figures["auc"] = effects.auc(view, counts.tables)
        if view.per_class:
            figures["share_out"], figures["share_in"] = effects.nonzero_shares(view, counts.tables, zero)
        for name, values in figures.items():
            self.figures[name][:, counts.columns] = values

    def test_tables(self, view: View, counts: ColumnCounts) -> None:
        """Values are taken from the one of fewest effective rows up, so that their names do not matter."""
        is_ordered = self.is_ordered[counts.columns]
        has_gaps = counts.tables[-1].any(axis=(0, 1)) & (not self.design.omit_missing)
        counts = pool_lone_values(counts if has_gaps.any() else counts.map(lambda t: t[:-1]), ~is_ordered)
        n_values = np.count_nonzero(by_value(counts.tables), axis=0)
        # Of two ordered values, the table could only repeat the shift.
        wanted = np.where(is_ordered & ~has_gaps, (n_values > 2) & self.finds_any, n_values > 1)
        if not wanted.any() or view.groups.shape[0] < 2:
            return
        counts = counts.take(wanted)
        rows = by_value(counts.tables)
        effective = rows if counts.squares is None else rows**2 / by_value(counts.squares).clip(min=1)
        counts = sort_lines(counts, effective)

        def halves(tables: NDArray[Any]) -> NDArray[Any]:
            both = np.stack([from_here_on(tables, 0)[1:], tables[:-1]])
            return np.moveaxis(both, 1, 3).reshape(2, *tables.shape[1:3], -1)

        pieces = counts.map(halves)
        found = Contrasts(view, pieces, np.arange(2)[:, None].repeat(pieces.tables.shape[-1], axis=1))
        self._record(view, TABLE, counts, found.intervals(), n_values[wanted] - 1)

    def _record(self, view: View, pattern: int, counts: ColumnCounts, found: Intervals, degrees: Any) -> None:
        """`found` has shape (contrasts, columns), or a run of columns for each value."""
        columns, n_comparisons = counts.columns, self.design.n_comparisons
        if view.order is not None:
            degrees = degrees * (np.count_nonzero(counts.tables.any(axis=(0, 2)), axis=0) - 1)
        together = (part.reshape(n_comparisons, -1, len(columns)).swapaxes(0, 1) for part in found)
        degrees = np.broadcast_to(degrees, (n_comparisons, len(columns))).astype(np.float64)
        log_p, is_smooth = log_p_values(Intervals._make(together), degrees)
        self.log_p[self.views.index(view), pattern][:, columns] = log_p
        if view is self.views[0]:
            is_main = np.where(self.is_ordered[columns], SHIFT, TABLE) == pattern
            self.is_smooth[:, columns[is_main]] = is_smooth[:, is_main]

    def results(self) -> dict[str, NDArray[Any]]:
        """`figures`, with `log_p` and `is_smooth`."""
        tests = np.stack([share_out(of_view, SHIFT_SHARE) for of_view in self.log_p])
        is_quantity = self.design.target.is_numeric
        views = share_out(np.fmin.reduce(tests, axis=1), SHIFT_SHARE if is_quantity else TREND_SHARE)
        found = {"log_p": np.fmin(np.fmin.reduce(views), 0), "is_smooth": self.is_smooth, **self.figures}
        if self.finds_any:
            view = np.nan_to_num(views, nan=np.inf).argmin(axis=0)
            pattern = np.choose(view, np.nan_to_num(tests, nan=np.inf).argmin(axis=1))
            # A shift among a quantity's bins that is no trend is a pattern of its table.
            found["pattern"] = np.where(is_quantity & (view > 0) | ~self.is_ordered, TABLE, pattern)
        return found
