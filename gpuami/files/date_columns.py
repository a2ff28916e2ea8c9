"""Settling what a column of dates leaves open: the order of day and month, and the century."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from gpuami.data.schema import Schema
from gpuami.files.dates import POSIX_FIRST_YEAR, plausible_orders, to_dates, within
from gpuami.files.numerals import NO_NUMBER
from gpuami.files.options import ReadOptions

Dates = NDArray[np.datetime64]
# Says where a value is, given its position among the texts.
PointAt = Callable[[int], str]
_CLOSE_YEARS = 20


class DateReader:
    """Reads one column's dates, chunk after chunk. Options count first, then the values, then training.

    Args:
        schema, column: The model's column, if the dates are read for one.

    Attributes:
        order: The order of day, month and year, once some value has needed it.
        trained_order: The order in the model's training file.
        follows_training: Whether `order` rests on `trained_order` alone.
        short_years: The two-digit years that have been met.
    """

    def __init__(self, options: ReadOptions, schema: Schema | None = None, column: int = 0) -> None:
        self._given_order, self._first_year = options.date_order, options.first_year
        self.order: str | None = None
        self.trained_order: str | None = None
        self.follows_training = False
        self.short_years: set[int] = set()
        self._trained_years: tuple[int, int] | None = None
        self._century_was_assumed = False
        if schema is not None:
            self.trained_order = schema.notation.date_orders.get(column)
            self._trained_years = schema.years.get(column)
            first_years = schema.notation.first_years
            self._century_was_assumed = column in first_years and first_years[column] is None
            self._first_year = self._first_year or first_years.get(column)

    def read(self, texts: list[str], point_at: PointAt) -> Dates:
        """The dates, with NaT for other text. If some is not just missing, no ambiguity is refused."""
        plausible, settled = plausible_orders(texts), self._given_order or self.order
        readings = {order: self._read(texts, order) for order in ([settled] if settled else plausible)}
        failures = {order: np.isnat(dates).sum() for order, (dates, _) in readings.items()}
        fitting = [order for order in readings if failures[order] == min(failures.values())]
        best = self.trained_order if self.trained_order in fitting else fitting[0]
        assert best is not None
        dates, short_years = readings[best]
        if any(texts[i].lower() not in NO_NUMBER for i in np.flatnonzero(np.isnat(dates)).tolist()):
            return dates
        for rival in fitting:
            differ = dates.view(np.int64) != readings[rival][0].view(np.int64)
            if differ.any() and best != self.trained_order:
                raise ValueError(
                    f"{point_at(int(differ.argmax()))} does not show which is the day and which "
                    f"the month; give --date-order {best} or --date-order {rival}"
                )
            self.follows_training |= bool(differ.any())
        if len(plausible) > 1 and (len(fitting) == 1 or self.follows_training):
            self.order = best
        self.short_years |= short_years
        self._check_century(dates, short_years, point_at)
        return dates

    def _read(self, texts: list[str], order: str) -> tuple[Dates, set[int]]:
        """The dates in that order, and their two-digit years."""
        met: dict[int, int] = {}
        assumed = within(self._first_year or POSIX_FIRST_YEAR)

        def century(short: int) -> int:
            return met.get(short) or met.setdefault(short, self._year_near_training(short) or assumed(short))

        return to_dates(texts, order, century), set(met)

    def _year_near_training(self, short: int) -> int | None:
        """The year with those last digits that is clearly nearest to the years of training, if one is."""
        if self._first_year or not self._trained_years:
            return None
        first, last = self._trained_years
        before = within(first - 99)(short)
        (near, year), (far, _), _ = sorted(
            (max(first - y, y - last, 0), y) for y in range(before, before + 201, 100)
        )
        return year if 2 * near < far else None

    def _check_century(self, dates: Dates, short_years: set[int], point_at: PointAt) -> None:
        if not short_years and not self._century_was_assumed:
            return
        years = dates.astype("M8[Y]").view(np.int64) + 1970
        known = ~np.isnat(dates)
        if self._century_was_assumed and self._trained_years:
            first, last = self._trained_years
            # Check only a century earlier: 55 may have meant 1955, while a date in 2095 is a placeholder.
            if (shifted := known & (years >= max(first, 2030) - 100) & (years <= last - 100)).any():
                raise ValueError(
                    f"{point_at(int(shifted.argmax()))} is a century from the years {first} to {last}, which "
                    "training assumed for two digits; train again with --first-year"
                )
        if self._first_year:
            return
        unclear = []
        if self._trained_years:
            unclear = [short for short in short_years if self._year_near_training(short) is None]
        elif _straddles_centuries(self.short_years):
            unclear = sorted(short_years, key=lambda short: abs(short - 68.4))[:1]
        if unclear:
            value = int((known & np.isin(years % 100, unclear)).argmax())
            raise ValueError(
                f"{point_at(value)} does not show its century; give --first-year, such as 1930 (to 2029)"
            )


def _straddles_centuries(short_years: Collection[int]) -> bool:
    """Whether POSIX's rule, that 68 is 2068 and 69 is 1969, would cut through years that belong together."""
    early, late = [y for y in short_years if y < 69], [y for y in short_years if y >= 69]
    if not early or not late:
        return False
    at_cut, at_turn = min(late) - max(early), min(early) + 100 - max(late)
    return at_cut <= _CLOSE_YEARS or (at_cut < at_turn and max(early) > 35)
