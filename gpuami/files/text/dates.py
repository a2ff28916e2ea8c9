"""How dates and durations are spelled, and what a column of them leaves open: their order and century.

Each date is rewritten as ISO 8601 to be checked and converted. A general parser would
guess the order of day and month value by value.
"""

import datetime as dt
import re
from collections.abc import Callable, Collection
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.schema import Notation, Schema
from gpuami.files.options import ReadOptions
from gpuami.files.text.numerals import NO_NUMBER, shapes

_EPOCH, _UTC_EPOCH = dt.datetime(1970, 1, 1), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
_NOT_A_TIME = np.iinfo(np.int64).min
MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: str(i) for i, name in enumerate(MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
_NAME = "|".join(_MONTHS)
# RFC 2822's and central Europe's. Most other abbreviations stand for several zones.
ZONES = {"z": "", "utc": "", "gmt": "", "cet": "+01", "cest": "+02", "edt": "-04", "est": "-05"}
ZONES |= {"cdt": "-05", "cst": "-06", "mdt": "-06", "mst": "-07", "pdt": "-07", "pst": "-08"}
_YEAR, _MONTH = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:(?P<ymd>\d{{4}}(?P<a>[-/.]|\. )(?:\d\d?|{_NAME})(?P=a)\d\d?\.?"
    r"|\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일])"
    # With points and a short year, all three parts need two digits: 1.2.10 is a version number.
    r"|(?P<any>\d\d?(?P<b>[-/])\d\d?(?P=b)(?:\d\d){1,2}|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d)"
    rf"|(?P<dmy>\d\d?(?:st|nd|rd|th|\.)?[- /]?(?:{_NAME})\.?,?[- /]?(?:\d\d){{1,2}})"
    rf"|(?P<mdy>(?:{_NAME})\.?[- /]\d\d?(?:st|nd|rd|th)?,?[- /](?:\d\d){{1,2}})"
    rf"|(?P<ym>{_YEAR}[-/](?:{_MONTH}|{_NAME}))|(?P<my>(?:{_MONTH}[-/]|(?:{_NAME})\.?[- /]){_YEAR}))"
    r"(?:(?:[t:]|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?|(?= ?[ap]m)) ?(?P<half>[ap]m)?"
    rf" ?(?:(?P<named>{'|'.join(ZONES)})|(?:utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?))?)?",
    re.IGNORECASE | re.ASCII,
)
# Forms that are rearranged to fit `_DATE`: C's Thu Jan  5 10:00:00 2023, and 20230105T100000.
_CTIME = re.compile(r"([A-Z][a-z]{2} [A-Z][a-z]{2}) +(\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})", re.ASCII)
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d\S*)", re.ASCII)
_PART = re.compile(rf"\d+|(?:{_NAME})(?![a-z])")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_PLAIN_ISO = re.compile(r"1111-11-11(?:[T ]11:11(?::11(?:\.1{1,6})?)?)?")  # as a shape
# As Python, pandas and spreadsheets write them. Without seconds, 12:30 could be hours or minutes.
_DURATION = re.compile(r"(?:(-?\d{1,6}) days?,? \+?|(-))?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
_POSIX_FIRST_YEAR, _CLOSE_YEARS = 1969, 20

# The year that two digits stand for.
Century = Callable[[int], int]
Dates = NDArray[np.datetime64]
# Says where a value is, given its position among the texts.
PointAt = Callable[[int], str]


def _match(text: str) -> re.Match[str] | None:
    if match := _CTIME.fullmatch(text):
        text = "{0} {1} {3} {2}".format(*match.groups())
    elif match := _COMPACT.fullmatch(text):
        text = "{}-{}-{}T{}:{}:{}".format(*match.groups())
    return _DATE.fullmatch(text)


def is_date(text: str) -> bool:
    return _match(text) is not None


def _shapes(texts: list[str]) -> set[str]:
    return set(shapes(texts, "023456789"))


def _plausible_orders(texts: list[str]) -> list[str]:
    """The orders that are worth trying: one, if the order makes no difference."""
    days = [match["any"] for match in map(_DATE.fullmatch, _shapes(texts)) if match and match["any"]]
    if not days:
        return ["ymd"]
    year_may_lead = all(re.fullmatch(r"\d\d-\d\d-\d\d", day) for day in days)
    return ["dmy", "mdy", "ymd"] if year_may_lead else ["dmy", "mdy"]


def _from(first_year: int, short: int) -> int:
    """The year with those last digits, in the hundred years that start with `first_year`."""
    return first_year + (short - first_year) % 100


def is_duration(text: str) -> bool:
    return _DURATION.fullmatch(text) is not None


def to_durations(texts: list[str]) -> NDArray[np.timedelta64]:
    """Durations and times of day, to the microsecond; NaT for what is neither."""

    def duration(match: re.Match[str]) -> dt.timedelta:
        days, minus, hours, minutes, seconds = match.groups()
        span = dt.timedelta(int(days or 0), float(seconds), hours=int(hours), minutes=int(minutes))
        return -span if minus else span

    return np.array([match and duration(match) for match in map(_DURATION.fullmatch, texts)], "m8[us]")


def _to_dates(texts: list[str], order: str, century: Century) -> Dates:
    """Times in UTC, to the microsecond; NaT for what is no date. Times with no zone count as UTC."""
    dates = np.full(len(texts), "NaT", "M8[us]")
    # pandas converts the commonest form far faster. Before 3.0 it leaves out the years after 2262.
    if all(_PLAIN_ISO.fullmatch(shape) or shape.lower() in NO_NUMBER for shape in _shapes(texts)):
        dates[:] = pd.to_datetime(texts, format="ISO8601", errors="coerce", cache=False)
    rest = np.flatnonzero(np.isnat(dates))
    iso = (texts[i] if _ISO.fullmatch(texts[i]) else _to_iso(texts[i], order, century) for i in rest.tolist())
    dates[rest] = np.fromiter(map(_microseconds, iso), np.int64, len(rest)).view("M8[us]")
    return dates


def _microseconds(iso: str) -> int:
    try:
        time = dt.datetime.fromisoformat(iso)
    except ValueError:
        return _NOT_A_TIME
    return (time - (_UTC_EPOCH if time.tzinfo else _EPOCH)) // _MICROSECOND


def _to_iso(text: str, order: str, century: Century) -> str:
    if not (match := _match(text)):
        return ""
    form = next(form for form in ("ymd", "any", "dmy", "mdy", "ym", "my") if match[form])
    parts = dict(zip(order if form == "any" else form, _PART.findall(match[form].lower()), strict=True))
    year, month = int(parts["y"]), _MONTHS.get(parts["m"], parts["m"])
    if len(parts["y"]) <= 2:
        year = century(year)
    day = f"{year:04}-{month:0>2}-{parts.get('d', '1'):0>2}"
    if not match["hour"]:
        return day
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    zone = match["zone"] or ZONES[(match["named"] or "z").lower()]
    return f"{day}T{hour:02}{match['rest'].replace(',', '.') or ':00'}{zone}"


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
        trained = schema.notation if schema else Notation()
        self._given_order, self.trained_order = options.date_order, trained.date_orders.get(column)
        self._first_year = options.first_year or trained.first_years.get(column)
        self.order: str | None = None
        self.follows_training, self.short_years = False, set[int]()
        self._trained_years = schema.years.get(column) if schema else None
        self._century_was_assumed = trained.first_years.get(column, 0) is None

    def read(self, texts: list[str], point_at: PointAt) -> Dates:
        """The dates, with NaT for other text. If some is not just missing, no ambiguity is refused."""
        plausible, settled = _plausible_orders(texts), self._given_order or self.order
        readings = {order: self._read(texts, order) for order in ([settled] if settled else plausible)}
        failures = {order: np.isnat(dates).sum() for order, (dates, _) in readings.items()}
        fitting = [order for order in readings if failures[order] == min(failures.values())]
        best = max(fitting, key=lambda order: order == self.trained_order)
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
        met = set[int]()

        @cache
        def century(short: int) -> int:
            met.add(short)
            return self._year_near_training(short) or _from(self._first_year or _POSIX_FIRST_YEAR, short)

        return _to_dates(texts, order, century), met

    def _year_near_training(self, short: int) -> int | None:
        """The year with those last digits that is clearly nearest to the years of training, if one is."""
        if self._first_year or not self._trained_years:
            return None
        first, last = self._trained_years
        years = (_from(first - 99, short) + 100 * i for i in range(3))
        (near, year), (far, _), _ = sorted((max(first - y, y - last, 0), y) for y in years)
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
        unclear = [short for short in short_years if self._year_near_training(short) is None]
        if unclear and not self._trained_years:  # the one that is nearest to the cut
            unclear = [min(unclear, key=lambda year: abs(year - 68.4))] * _straddles_centuries(
                self.short_years
            )
        if unclear and not self._first_year:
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
