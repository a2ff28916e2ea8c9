"""How each database writes a name or a literal, and reads a column of whatever type."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from gpuami.data.labels import label_text
from gpuami.exports.wording import printable

_SCALE = 2.0**500
# Bounded, so that no numeral is beyond the range of a double, which PostgreSQL takes for an error.
_NUMERAL = "'^[+-]?([0-9]{{1,99}}([.][0-9]{{0,99}})?|[.][0-9]{{1,99}})([eE][+-]?[0-9]{{1,2}})?$'"


def plain_double(value: float) -> str:
    """A finite double. The exponent keeps DuckDB from reading a DECIMAL."""
    text = repr(value)
    return text if "e" in text else f"{text.removesuffix('.0')}e0"


def sqlite_double(value: float) -> str:
    """A finite double, for a parser that does not round correctly.

    SQLite can be one bit off for a decimal nearly halfway between two doubles, or near their limits.
    """
    if value and not 1e-200 < abs(value) < 1e200:
        scale = _SCALE if abs(value) > 1 else 1 / _SCALE  # a power of two, so the product is exact
        return f"({sqlite_double(value / scale)} * {sqlite_double(scale)})"
    is_close = abs(Fraction(repr(value)) - Fraction(value)) <= 0.4 * math.ulp(math.nextafter(value, 0))
    return plain_double(value) if is_close else f"{value:.17e}"


def _json_string(text: str) -> str:
    """SQLite's literals have no escapes, but JSON's do, and DuckDB reads them alike."""
    return "('" + json.dumps(text).replace("'", "''") + "' ->> '$')"


def _with_escapes(text: str, special: str, escape: str = "\\u{:04x}") -> str:
    """`text` with the code points of its control characters, and of those in `special`, in their place."""
    return "".join(escape.format(ord(c)) if c in special or printable(c) != c else c for c in text)


def _seconds(is_duration: str) -> str:
    """The template for seconds. Both branches must type-check for any column, so both cast through text."""
    return (
        f"CASE WHEN {is_duration} THEN EXTRACT(EPOCH FROM CAST(CAST({{0}} AS TEXT) AS INTERVAL))"
        " ELSE CAST(CAST({0} AS TEXT) AS DOUBLE PRECISION) END"
    )


@dataclass(frozen=True)
class Dialect:
    """One database's SQL. In the templates, {0} is a column unless they say otherwise.

    Attributes:
        quoting: The sqlglot dialect that quotes its names and plain text.
        text: A column as text that compares exactly, whatever its collation.
        is_numeral: Whether the text {0} is a number.
        date: A column as an instant, in a form that compares with `instant`.
        instant: The literal for {0}, a time in UTC.
        seconds: A column of durations or times of day as seconds. A number is left as it is.
        escaped: Writes the literal for text with control characters.
        escaped_name: The same for a name, if the database has a way.
        double: The type of a double.
        number: Writes the literal for a finite double.
        as_double: The expression {0}, whose values are such literals, as a double.
        no_inlining: Ends a subquery, so that its columns are computed once however often they are used.
        without_nan: The double {0}, or NULL for NaN, which most databases rank above infinity.
        is_float32: Whether a column has that type. None if the database has no such type.
        padded_text: Like `text`, but keeps the spaces that pad a CHAR(n), if `text` drops them.
        trim: The text {0} without the characters {1} at its ends.
        spaces: The characters that are trimmed from a category.
        spaces_literal: Those characters in SQL, where `string` will not do for them.
        fail: Raises an error that shows the text {0}, unless that is NULL.
        is_untyped: Whether, as in SQLite, a column can hold any type and a cast never fails.
        casts_booleans: Whether a boolean can be cast to a double.
        ignores_case: Whether quoted names that differ only in case are one name.
    """

    quoting: str
    text: str
    is_numeral: str
    date: str = "CAST({0} AS TIMESTAMP)"
    instant: str = "TIMESTAMP '{0}'"
    seconds: str = "{0}"
    escaped: Callable[[str], str] = lambda text: "'" + _with_escapes(text, "'\\$\xa0") + "'"
    escaped_name: Callable[[str], str] | None = None
    double: str = "DOUBLE"
    number: Callable[[float], str] = plain_double
    as_double: str = "{0}"
    no_inlining: str = ""
    without_nan: str = "NULLIF({0}, 'NaN')"
    is_float32: str | None = None
    padded_text: str | None = None
    trim: str = "TRIM({0}, {1})"
    spaces: str = " \t\n\r\xa0"
    spaces_literal: str | None = None
    fail: str = "CAST({0} AS INTEGER)"
    is_untyped: bool = False
    casts_booleans: bool = True
    ignores_case: bool = True

    def name(self, name: str) -> str:
        from sqlglot import exp

        _check_characters(name)
        if self.escaped_name and printable(name) != name:
            return self.escaped_name(name)
        return exp.to_identifier(name, quoted=True).sql(self.quoting, copy=False)

    def string(self, text: str) -> str:
        from sqlglot import exp

        _check_characters(text)
        # Spark substitutes ${name}, and a setting can make PostgreSQL take a backslash for an escape.
        if printable(text) != text or (self.escaped is not _json_string and re.search(r"\\|\$\{", text)):
            return self.escaped(text)
        return exp.Literal.string(text).sql(self.quoting, copy=False)

    def label(self, label: Any) -> str:
        if isinstance(label, bool | np.bool_):
            return str(label).upper()
        if isinstance(label, float | np.floating):
            return self.as_double.format(self.number(float(label)))
        return str(label) if isinstance(label, int | np.integer) else self.string(label_text(label))


def _check_characters(text: str) -> None:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"SQL cannot hold a NUL character or a lone surrogate, as in {text!r}")


_SQLITE_AND_DUCKDB = Dialect(
    "sqlite",
    text='(CAST({0} AS TEXT) COLLATE "binary")',
    is_numeral="{0} GLOB '*[0-9]*' AND NOT {0} GLOB '?*[-+]*'"
    " AND RTRIM(LTRIM({0}, '+-0123456789'), '0123456789') IN ('', '.')",
    # SQLite holds dates as text, and DuckDB cuts a literal to the day to compare it with a DATE. So both
    # compare text: up to the minute from STRFTIME, which applies a UTC offset, then the seconds as they
    # are written, because the two format fractions differently. Where SQLite has rounded 59.9999 up to
    # the next minute, there are no seconds, which sorts just before that minute's :00.
    date="STRFTIME('%Y-%m-%d %H:%M', {0}) || CASE WHEN SUBSTR(CAST({0} AS TEXT), 17, 1) <> ':' THEN ':00'"
    " WHEN SUBSTR(CAST({0} AS TEXT), 18, 2) = '59' AND STRFTIME('%S', {0}) = '00' THEN ''"
    " ELSE RTRIM(SUBSTR(CAST({0} AS TEXT), 17), 'Z') END",
    instant="'{0}'",
    escaped=_json_string,
    number=sqlite_double,
    is_float32="TYPEOF({0}) = 'FLOAT'",
    spaces=" ",  # any other would need the operator ->>, which SQLite has only from 3.38
    fail="JSON_EXTRACT('null', '$ ' || {0})",  # SQLite has no RAISE here, but shows a bad JSON path
    is_untyped=True,
    no_inlining=f" LIMIT {2**61} OFFSET 0",
)
_DIALECTS = {
    None: _SQLITE_AND_DUCKDB,
    "sqlite": replace(
        _SQLITE_AND_DUCKDB,
        is_numeral="{0} = CAST({0} AS NUMERIC)",
        double="REAL",
        without_nan="{0}",
        is_float32=None,
        spaces=Dialect.spaces,
        spaces_literal=f"CHAR({', '.join(str(ord(space)) for space in Dialect.spaces)})",
    ),
    "duckdb": Dialect(
        "duckdb",
        text=_SQLITE_AND_DUCKDB.text,
        is_numeral="{0} ~ " + _NUMERAL,
        date="MAKE_TIMESTAMP(EPOCH_US({0}))",
        seconds=_seconds("TYPEOF({0}) IN ('INTERVAL', 'TIME')"),
        escaped=_json_string,
        is_float32=_SQLITE_AND_DUCKDB.is_float32,
    ),
    "postgres": Dialect(
        "postgres",
        text='(CAST({0} AS TEXT) COLLATE "C")',
        is_numeral="{0} ~ " + _NUMERAL,
        # The sum is a timestamp even for a date. The literal takes its type, with a zone or without.
        date="({0} + INTERVAL '0')",
        instant="'{0}+00'",
        seconds=_seconds("PG_TYPEOF({0}) IN (CAST('interval' AS REGTYPE), CAST('time' AS REGTYPE))"),
        escaped=lambda text: "E'" + _with_escapes(text, "'\\\xa0") + "'",
        escaped_name=lambda name: 'U&"' + _with_escapes(name, '"\\', "\\{:04x}") + '"',
        double="DOUBLE PRECISION",
        as_double="CAST({0} AS DOUBLE PRECISION)",
        no_inlining=" OFFSET 0",
        is_float32="PG_TYPEOF({0}) = CAST('real' AS REGTYPE)",
        padded_text='(CASE WHEN {0} IS NOT NULL THEN CONCAT({0}) END COLLATE "C")',
        casts_booleans=False,
        ignores_case=False,
    ),
    "snowflake": Dialect(
        "snowflake",
        text="COLLATE(CAST({0} AS TEXT), '')",
        is_numeral="{0} RLIKE " + _NUMERAL,
        date="TO_TIMESTAMP_NTZ(DATE_PART(EPOCH_MICROSECOND, DATEADD(MICROSECOND, 0, {0})), 6)",
        instant="TO_TIMESTAMP_NTZ('{0}')",
        casts_booleans=False,
        ignores_case=False,
    ),
    "spark": Dialect(
        "spark",
        text="CAST(CAST(CAST({0} AS STRING) AS BINARY) AS STRING)",  # Spark 3 has no COLLATE
        is_numeral="{0} RLIKE " + _NUMERAL,
        is_float32="TYPEOF({0}) = 'float'",
        trim="BTRIM({0}, {1})",
        fail="IF({0} IS NULL, NULL, RAISE_ERROR({0}))",
    ),
    "bigquery": Dialect(
        "bigquery",
        text="COLLATE(CAST({0} AS STRING), '')",
        is_numeral="REGEXP_CONTAINS({0}, " + _NUMERAL + ")",
        escaped_name=lambda name: "`" + _with_escapes(name, "`\\") + "`",
        double="FLOAT64",
        without_nan="IF(IS_NAN({0}), NULL, {0})",
        casts_booleans=False,
    ),
}
DIALECTS = tuple(name for name in _DIALECTS if name)


def dialect_named(name: str | None) -> Dialect:
    if name not in _DIALECTS:
        raise ValueError(f"dialect must be None or one of {', '.join(DIALECTS)}, not {name!r}")
    return _DIALECTS[name]
