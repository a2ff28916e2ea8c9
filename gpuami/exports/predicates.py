"""Conditions in SQL that match a table's values as `predict` does, whatever types its columns have."""

import math
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property

import numpy as np

from gpuami.data.columns import as_double
from gpuami.data.schema import DURATION, Kind, Schema
from gpuami.data.spelling import DAY, matcher, missing_numbers
from gpuami.exports.dialects import Dialect
from gpuami.exports.wording import ANY_VALUE, Condition, Interval, below, printable
from gpuami.tree.model import Model
from gpuami.tree.routing import as_decimals

_LARGEST = sys.float_info.max
_TICK = timedelta(microseconds=1)
# The ends of the intervals into which a tree can cut a column of zeros and ones.
_FLAG_ENDS = {-math.inf, 0, math.nextafter(0, 1), 0.5, math.nextafter(0.5, 1), 1, math.inf}


@dataclass
class SqlColumn:
    """A column that the tree tests, in a table that the query calls `t`.

    Attributes:
        intervals: Those of all the tree's branches on this column.
        value: The expression that tests compare; NULL where the value is missing.
        checks: For each kind of invalid value that the database would accept, a WHEN that describes it.
    """

    dialect: Dialect
    schema: Schema
    position: int
    intervals: list[Interval]
    value: str = ""
    checks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Sets `value` and `checks`."""

    @cached_property
    def name(self) -> str:
        """Qualified, because SQLite takes an unknown quoted name for a string."""
        return f"t.{self.dialect.name(self.schema.name(self.position))}"

    def test(self, condition: Condition) -> str:
        """True where the condition holds; false or NULL elsewhere."""
        terms = [f"NOT ({self.is_missing})"] if condition.intervals == ANY_VALUE else self._terms(condition)
        return _any_of(terms + [self.is_missing] * condition.missing)

    @property
    def is_missing(self) -> str:
        return f"{self.value} IS NULL"

    def stop_test(self, conditions: list[Condition], last: Condition) -> str | None:
        """The test for rows that stop at a split, once every child but `last` has been ruled out."""
        intervals = sorted(pair for condition in conditions for pair in condition.intervals)
        lows, highs = zip(*intervals or [(0.0, 0.0)], strict=True)
        has_gaps = [(lows[0], highs[-1])] != ANY_VALUE or tuple(map(below, lows[1:])) != highs[:-1]
        if has_gaps:
            return f"NOT COALESCE({self.test(last)}, FALSE)"
        return None if any(c.missing for c in conditions) else self.is_missing

    def _refuse(self, test: str, problem: str) -> None:
        message = f"Column {printable(self.schema.name(self.position))} holds {problem}"
        self.checks.append(f"    WHEN {test} THEN {self.dialect.string(message)}")

    def _terms(self, condition: Condition) -> list[str]:
        """Tests of which one holds for each value in the condition's intervals."""
        raise NotImplementedError


class NumberColumn(SqlColumn):
    """Numbers and booleans, compared as doubles."""

    def __post_init__(self) -> None:
        dialect, schema, column, intervals = self.dialect, self.schema, self.position, self.intervals
        is_boolean, source = schema.kinds[column] == Kind.BOOLEAN, self.name
        if is_boolean or (not dialect.casts_booleans and all(map(_FLAG_ENDS.issuperset, intervals))):
            source = f"REPLACE(REPLACE(LOWER({dialect.text.format(source)}), 'true', '1'), 'false', '0')"
        if schema.units.get(column) == DURATION:
            source = dialect.seconds.format(self.name)
        self.value = dialect.without_nan.format(f"CAST({source} AS {dialect.double})")
        for number in missing_numbers(schema, column):
            self.value = f"NULLIF({self.value}, {dialect.number(number)})"
        if dialect.is_untyped:  # it would read '' and 'n/a' as 0
            is_text = f"TYPEOF({self.name}) IN ('text', 'blob') AND {source} <> CAST({source} AS NUMERIC)"
            self._refuse(is_text, "text that is no number; store NULL for a missing value")
        if is_boolean:
            self._refuse(f"{self.value} NOT IN (0, 1)", "a number that is neither 0 nor 1")
        if largest := schema.notation.largest_shares.get(column):
            is_too_large = f"ABS({self.value}) > {dialect.number(10 * largest)}"
            self._refuse(is_too_large, "a percentage far above those of training; give 5% as 0.05")

        self._is_float32 = dialect.is_float32 and dialect.is_float32.format(self.name)
        self._may_be_narrower = schema.matches_precision and schema.bits[column] == 64
        rounded = Counter(map(_float32, {low for low, high in intervals if low == high}))
        self._ambiguous = {value for value, n in rounded.items() if n > 1 and math.isfinite(value)}
        if self._may_be_narrower and self._is_float32 and self._ambiguous:
            is_ambiguous = f"{self._is_float32} AND {self._among(self._ambiguous)[0]}"
            self._refuse(is_ambiguous, "a float32 that could be either of two categories")

    def _terms(self, condition: Condition) -> list[str]:
        points = {point for point in condition.points if math.isfinite(point)}
        terms = [self._between(a, b) for a, b in condition.intervals if a < b or math.isinf(a)]
        if not self._may_be_narrower:
            return self._among(points) + terms
        # A float32 matches the category that rounds to it, and a range that holds its shortest decimal.
        included = set(filter(math.isfinite, map(_float32, points))) - points - self._ambiguous
        if self.dialect.is_untyped or not self._is_float32:
            # The type is unknown, but a value as long as 0.10000000149011612 must have been a float32.
            points |= {value for value in included if len(Decimal(value).as_tuple().digits) > 11}
            included -= points
        if not self._is_float32:
            return self._among(points) + terms
        excluded = set()
        for low, high in condition.ranges:
            values = np.array([_float32(low), _float32(high)], np.float32)
            for value, decimal in zip(values.tolist(), as_decimals(values).tolist(), strict=True):
                if low <= decimal <= high and not low <= value <= high:
                    included.add(value)
                elif low <= value <= high and not low <= decimal <= high:
                    excluded.add(value)
        terms = self._among(points) + terms
        if excluded:
            terms = [f"({_any_of(terms)}) AND NOT ({self._is_float32} AND {self._among(excluded)[0]})"]
        return terms + [f"{self._is_float32} AND {among}" for among in self._among(included)]

    def _among(self, numbers: set[float]) -> list[str]:
        return _among(self.value, map(self.dialect.number, sorted(numbers)))

    def _between(self, low: float, high: float) -> str:
        """Infinity has no portable literal, so it is compared with the largest finite double."""
        number, ends = self.dialect.number, []
        if low > -math.inf:
            ends.append(f">= {number(low)}" if low == -_LARGEST else f"> {number(below(low))}")
        if high < math.inf:
            ends.append(f"< {number(-_LARGEST)}" if high == -math.inf else f"<= {number(high)}")
        return " AND ".join(f"{self.value} {end}" for end in ends)


class RankColumn(NumberColumn):
    """The ranks that the query has looked up, which need no cast and no check."""

    def __post_init__(self) -> None:
        self.value, self._may_be_narrower = self.name, False


class DateColumn(SqlColumn):
    """Dates and times, compared to the microsecond. A time without a zone counts as UTC."""

    def __post_init__(self) -> None:
        self.value = self.dialect.date.format(self.name)
        if self.dialect.is_untyped:  # it would read a number as a Julian day, and other text as NULL
            is_sqlite_value = f"TYPEOF({self.name}) IN ('text', 'blob', 'integer', 'real')"
            is_date = f"CAST({self.name} AS TEXT) GLOB '????-??-??*' AND {self.value} IS NOT NULL"
            self._refuse(f"{is_sqlite_value} AND NOT ({is_date})", "a value that is no ISO 8601 date")

    def _terms(self, condition: Condition) -> list[str]:
        terms = []
        for low, high in condition.intervals:
            ends = [f">= {self._first_after(below(low))}"] if low > -math.inf else []
            ends += [f"< {self._first_after(high)}"] if high < math.inf else []
            terms.append(" AND ".join(f"{self.value} {end}" for end in ends))
        return terms

    def _first_after(self, seconds: float) -> str:
        """The first microsecond that `predict` reads as more than `seconds`."""
        ticks = range((datetime.max - datetime.min) // _TICK)
        first = bisect_right(ticks, seconds, key=lambda tick: as_double(datetime.min + tick * _TICK))
        text = (datetime.min + first * _TICK).isoformat(" ", "microseconds").rstrip("0").removesuffix(".")
        # As text, the shortest spelling of an instant sorts before its other spellings, so >= and < hold.
        return self.dialect.instant.format(text)


class TextColumn(SqlColumn):
    """Categories, found as `Matcher` finds them: by their spelling, or failing that their meaning."""

    def __post_init__(self) -> None:
        dialect, self._known = self.dialect, matcher(self.schema, self.position)
        is_padded = any(word.endswith(" ") for word in self._known.vocabulary)
        self.value = ((is_padded and dialect.padded_text) or dialect.text).format(self.name)
        for word in self.schema.notation.markers:
            self.value = f"NULLIF({self.value}, {dialect.string(word)})"
        self._doubles = Counter(float(key) for key in self._known.by_meaning if isinstance(key, Decimal))
        spaces = dialect.spaces_literal or dialect.string(dialect.spaces)
        self._trimmed = dialect.trim.format(self.value, spaces)

    @property
    def is_missing(self) -> str:
        gaps = map(self.dialect.string, sorted(self._known.gaps))
        return _any_of([super().is_missing, *_among(self._trimmed, gaps)])

    def _terms(self, condition: Condition) -> list[str]:
        dialect, known, text = self.dialect, self._known, self._trimmed
        exact, spellings, lowered, days, numbers = [], set(), set[str](), set(), set()
        for code in map(int, condition.points):
            word, key, usual = known.vocabulary[code], known.sole_meaning(code), known.spellings(code)
            if not usual:
                exact.append(word)
                continue
            spellings.add(word.strip(dialect.spaces))
            if isinstance(key, Decimal):
                if abs(key) < 2**53 and self._doubles[float(key)] == 1:  # a cast finds every plain numeral
                    numbers.add(float(key))
                    usual = [other for other in usual if other.lower().islower()]
                lowered.update(map(str.lower, usual))
            elif key and DAY.fullmatch(key):
                days.add(key)
            else:
                spellings.update(usual)
        time = dialect.trim.format(f"SUBSTR({text}, 11)", "'T 0:.'")
        as_day = f"CASE WHEN {time} = '' THEN SUBSTR({text}, 1, 10) END"
        as_number = f"CASE WHEN {dialect.is_numeral.format(text)} THEN CAST({text} AS {dialect.double}) END"
        return [
            *_among(self.value, map(dialect.string, exact)),
            *_among(text, map(dialect.string, sorted(spellings))),
            *_among(f"LOWER({text})", map(dialect.string, sorted(lowered))),
            *_among(as_day, map(dialect.string, sorted(days))),
            *_among(as_number, map(dialect.number, sorted(numbers))),
        ]


def tested_columns(model: Model, dialect: Dialect) -> dict[int, SqlColumn]:
    schema, (_, lows, highs, _, _) = model.schema, model.trees.branches
    found = {j: list[Interval]() for j in model.columns.tolist()}
    for j, low, high in zip(model.trees.branch_columns.tolist(), lows.tolist(), highs.tolist(), strict=True):
        found[j].append((low, high))
    by_kind = {Kind.DATE: DateColumn, Kind.TEXT: TextColumn}
    kinds = {j: by_kind.get(schema.kinds[j], NumberColumn) for j in found}
    kinds |= dict.fromkeys(model.orders, RankColumn)
    return {j: kinds[j](dialect, schema, j, intervals) for j, intervals in found.items()}


@np.errstate(over="ignore")
def _float32(value: float) -> float:
    return float(np.float32(value))


def _among(value: str, choices: Iterable[str]) -> list[str]:
    """The test that `value` is one of some literals, or no test if there are none."""
    literals = list(choices)
    if len(literals) > 1:
        return [f"{value} IN ({', '.join(literals)})"]
    return [f"{value} = {literal}" for literal in literals]


def _any_of(terms: list[str]) -> str:
    return chain(" OR ", terms) or "FALSE"


def chain(operator: str, terms: list[str], group: int = 50) -> str:
    """Long chains are grouped, as each operator counts toward SQLite's limit of 1,000 on expression depth."""
    while len(terms) > group:
        terms = [f"({operator.join(terms[i : i + group])})" for i in range(0, len(terms), group)]
    return operator.join(terms)
