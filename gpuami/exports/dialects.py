"""Names, values and conditions in SQL that a database reads exactly as `predict` does."""

import math
import sys
from bisect import bisect_right
from datetime import datetime, timedelta
from fractions import Fraction
from typing import Any

import numpy as np

from gpuami.data.columns import to_number
from gpuami.data.schema import Kind, Schema
from gpuami.exports.conditions import ANY_VALUE, Condition, Interval, below
from gpuami.exports.wording import label_text

# A number, with NaN turned to NULL: most databases that have NaN rank it above infinity.
# In SQLite, which has none, the text 'NaN' equals no number.
_BY_EQUALITY, _BY_FUNCTION = "NULLIF({0}, 'NaN')", "IF(IS_NAN({0}), NULL, {0})"
# SQLite holds dates as text, and DuckDB cuts a literal to the day to compare it with a DATE. So both
# compare text: up to the minute from STRFTIME, which applies a UTC offset, then the seconds as they
# are written, because the two format fractions differently.
_DATE_AS_TEXT = "STRFTIME('%Y-%m-%d %H:%M', {0}) || RTRIM(SUBSTR(CAST({0} AS TEXT), 17), 'Z')"
_AS_TEXT, _AS_TIMESTAMP = "CAST({0} AS TEXT)", "CAST({0} AS TIMESTAMP)"
# For each dialect: the type of a double, the treatment of NaN, a date and a text.
_READERS = {
    None: ("DOUBLE", _BY_EQUALITY, _DATE_AS_TEXT, _AS_TEXT),
    "sqlite": ("REAL", "{0}", _DATE_AS_TEXT, _AS_TEXT),
    "duckdb": ("DOUBLE", _BY_EQUALITY, _AS_TIMESTAMP, _AS_TEXT),
    "postgres": ("DOUBLE PRECISION", _BY_EQUALITY, _AS_TIMESTAMP, _AS_TEXT),
    "snowflake": ("DOUBLE", _BY_EQUALITY, _AS_TIMESTAMP, _AS_TEXT),
    "spark": ("DOUBLE", _BY_EQUALITY, _AS_TIMESTAMP, "CAST({0} AS STRING)"),
    "bigquery": ("FLOAT64", _BY_FUNCTION, _AS_TIMESTAMP, "CAST({0} AS STRING)"),
}
DIALECTS = tuple(name for name in _READERS if name)
_LARGEST = sys.float_info.max
_SCALE = 2.0**500
_OR_GROUP = 50
_TICK = timedelta(microseconds=1)


def _double(value: float) -> str:
    """A finite double. The exponent keeps DuckDB from reading a DECIMAL."""
    text = repr(value)
    return text if "e" in text else f"{text.removesuffix('.0')}e0"


def sqlite_double(value: float) -> str:
    """A finite double, for a parser that does not round correctly.

    SQLite can miss when the decimal is nearly halfway between two doubles, or at the ends of their range.
    """
    if value and not 1e-200 < abs(value) < 1e200:
        scale = _SCALE if abs(value) > 1 else 1 / _SCALE  # a power of two, so the product is exact
        return f"({sqlite_double(value / scale)} * {sqlite_double(scale)})"
    is_close = abs(Fraction(repr(value)) - Fraction(value)) <= 0.4 * math.ulp(math.nextafter(value, 0))
    return _double(value) if is_close else f"{value:.17e}"


class Writer:
    """Writes SQL in one dialect, about a table that the query calls `t`."""

    def __init__(self, schema: Schema, dialect: str | None) -> None:
        if dialect not in _READERS:
            raise ValueError(f"dialect must be None or one of {', '.join(DIALECTS)}, not {dialect!r}")
        import sqlglot

        self._schema, self._exp = schema, sqlglot.exp
        self._generator = sqlglot.Dialect.get_or_raise(dialect or "sqlite").generator()
        self._type, self._without_nan, self._date, self._text = _READERS[dialect]
        self._number = sqlite_double if dialect in (None, "sqlite") else _double

    def name(self, name: str) -> str:
        return self._quote(name, self._exp.to_identifier(name, quoted=True))

    def string(self, text: str) -> str:
        return self._quote(text, self._exp.Literal.string(text))

    def _quote(self, text: str, expression: Any) -> str:
        if "\0" in text:
            raise ValueError(f"SQL cannot hold the NUL character in {text!r}")
        return self._generator.sql(expression)

    def label(self, label: Any) -> str:
        if isinstance(label, bool | np.bool_):
            return str(label).upper()
        if isinstance(label, float | np.floating):
            return self._number(float(label))
        return str(label) if isinstance(label, int | np.integer) else self.string(label_text(label))

    def value(self, column: int) -> str:
        """A column in the form that is compared, and NULL where it is missing."""
        # Unless a quoted name is qualified, SQLite takes an unknown one for a string.
        name, kind = f"t.{self.name(self._schema.name(column))}", self._schema.kinds[column]
        if kind == Kind.NUMBER:
            return self._without_nan.format(f"CAST({name} AS {self._type})")
        return (
            name if kind == Kind.BOOLEAN else (self._text if kind == Kind.TEXT else self._date).format(name)
        )

    def test(self, condition: Condition) -> str:
        """True where the condition holds; false or NULL elsewhere."""
        value, kind = self.value(condition.column), self._schema.kinds[condition.column]
        if condition.intervals == ANY_VALUE:
            terms = [f"{value} IS NOT NULL"]
        elif kind == Kind.TEXT:
            vocabulary = self._schema.vocabularies[condition.column]
            terms = _among(value, [self.string(vocabulary[int(code)]) for code in condition.points])
        elif kind == Kind.BOOLEAN:
            terms = _among(value, [self.label(bool(point)) for point in condition.points])
        elif kind == Kind.DATE:
            terms = [self._between_dates(value, interval) for interval in condition.intervals]
        else:
            terms = _among(value, [self._number(point) for point in condition.points if math.isfinite(point)])
            terms += [self._between(value, (a, b)) for a, b in condition.intervals if a < b or math.isinf(a)]
        return _any_of(terms + [f"{value} IS NULL"] * condition.missing)

    def _between(self, value: str, interval: Interval) -> str:
        """Infinity has no common literal, so it is told by the largest double."""
        low, high = interval
        ends = []
        if low > -math.inf:
            ends.append(f">= {self._number(low)}" if low == -_LARGEST else f"> {self._number(below(low))}")
        if high < math.inf:
            ends.append(f"< {self._number(-_LARGEST)}" if high == -math.inf else f"<= {self._number(high)}")
        return " AND ".join(f"{value} {end}" for end in ends)

    def _between_dates(self, value: str, interval: Interval) -> str:
        low, high = interval
        ends = [f"{value} >= {self._instant(below(low))}"] if low > -math.inf else []
        ends += [f"{value} < {self._instant(high)}"] if high < math.inf else []
        return " AND ".join(ends)

    def _instant(self, seconds: float) -> str:
        """The first microsecond that `predict` reads as more than `seconds`."""
        ticks = range((datetime.max - datetime.min) // _TICK)
        first = bisect_right(ticks, seconds, key=lambda tick: to_number(datetime.min + tick * _TICK))
        text = (datetime.min + first * _TICK).isoformat(" ", "microseconds").rstrip("0").removesuffix(".")
        if self._date == _DATE_AS_TEXT:
            # The shortest spelling of an instant sorts before its other spellings, so >= and < hold.
            return f"'{text.removesuffix(':00')}'"
        return f"TIMESTAMP '{text}'"


def _among(value: str, literals: list[str]) -> list[str]:
    if len(literals) > 1:
        return [f"{value} IN ({', '.join(literals)})"]
    return [f"{value} = {literal}" for literal in literals]


def _any_of(terms: list[str]) -> str:
    """Each OR in a row counts toward SQLite's limit on depth, 1,000, so long rows are grouped."""
    while len(terms) > _OR_GROUP:
        terms = [f"({' OR '.join(terms[i : i + _OR_GROUP])})" for i in range(0, len(terms), _OR_GROUP)]
    return " OR ".join(terms) or "FALSE"
