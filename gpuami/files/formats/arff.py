"""Weka's ARFF, as Weka reads it.

Any run of spaces and commas separates values. `%` starts a comment. Only a `?` without quotes is missing.
"""

import datetime as dt
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import call
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuami.data.columns import Column
from gpuami.data.phrases import quote, quote_some
from gpuami.data.schema import Kind, Schema
from gpuami.files.guards import check_rows, check_width
from gpuami.files.options import ReadOptions
from gpuami.files.table import DataFile, FileTable, Wanted, dense
from gpuami.files.text.dates import MONTH_NAMES, is_date
from gpuami.files.text.lines import Lines, TextBlock, batched
from gpuami.files.text.numerals import to_number

_BYTES_PER_ROW = 200  # as Python objects
_LEFT_OUT = {"numeric": "0", "date": "1970-01-01"}  # what a sparse row means where it has no value
_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_TOKEN = re.compile(rf"""[^\0- ,%'"{{}}]+|{_QUOTED}|%.*|[{{}}]|['"].*""")
_IS_CLOSED = re.compile(_QUOTED).fullmatch
_SPECIAL = re.compile(r"[^\t\n !#$&(-z|~]")  # quotes, braces, % and whatever str.split would treat otherwise
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
_ESCAPED = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
# Java's SimpleDateFormat: a run of one letter is a field, and the rest is literal. Names are English.
_DATE_PIECE = re.compile(r"([a-zA-Z])\1*|'((?:[^']|'')*+)'|.", re.DOTALL)
_NUMERIC_FIELD = re.compile(r"[yYdDHkKhmsSuwWF]+|[ML]{1,2}")
_WORDS = dict.fromkeys("zZX", r"[a-z]*(?:[+-]\d\d?(?::?\d\d)?)?") | dict.fromkeys("EML", "[a-z]+")
_WORDS |= {"G": "ad", "a": "[ap]m"}
_MONTHS = [name[:3] for name in MONTH_NAMES.split()]
_ISO_PATTERN = re.compile(r"(yyyy-MM-dd(('T'| )HH:mm(:ss)?)?)?")

TokenLines = Iterator[tuple[int, list[str]]]


class Attribute(dict[str, float]):
    """Maps its tokens to numbers, or else to positions in `words`.

    Attributes:
        kind: "numeric", "nominal", "string" or "date".
        declared: The values of a nominal attribute.
        words: Empty if it is held as numbers. The first is what a sparse row leaves out.
    """

    def __init__(self, tokens: list[str]) -> None:
        """What follows a type, such as a range or an attribute's weight, is ignored."""
        if len(tokens) < 2:
            raise ValueError("an @attribute needs a name and a type")
        self.name, kind, rest = _unquote(tokens[0]), tokens[1].lower(), tokens[2:]
        self.kind, self.declared, self.words = kind, dict[str, None](), list[str]()
        if re.fullmatch(r"(numeric|real|integer)([\[(].*)?", kind):
            self.kind = "numeric"
        elif kind == "date":
            self._respell = _date_speller(_unquote(rest[0]) if rest and rest[0] != "{" else "")
        elif kind == "{" and "}" in rest:
            self.kind, self.declared = "nominal", dict.fromkeys(map(_unquote, rest[: rest.index("}")]))
        elif kind != "string":
            advice = "flatten it in Weka" if kind == "relational" else "a name with spaces needs quotes"
            raise ValueError(
                f"attribute {quote(self.name)} is {quote(kind)[1:-1]}, and gpuami reads numeric, string, "
                f"date and {{values}}; {advice}"
            )

    def __missing__(self, token: str) -> float:
        text = _unquote(token)
        if token == "?":
            return -1 if self.words else np.nan
        try:
            if token in ("{", "}"):
                raise ValueError("needs quotes")
            if self.kind == "nominal" and text not in self.declared:
                raise ValueError(f"is not among its declared values ({quote_some(list(self.declared))})")
            if not self.words:
                return self.setdefault(token, _number(text)) if self.declared else _number(text)
            if self.kind == "numeric" and not (len(text) > 15 and text.removeprefix("-").isdigit()):
                text = repr(_number(text)).removesuffix(".0")
            self.words.append(self._respell(text) if self.kind == "date" else text)
        except ValueError as error:
            raise ValueError(f"{quote(text)} in column {quote(self.name)} {error}") from None
        return self.setdefault(token, len(self.words) - 1)

    def take_column(self, codes: Any) -> Column:
        """Its rows with those codes. It then forgets their words."""
        words, self.words = self.words, self.words[:1]
        self.clear()
        if self.kind in ("numeric", "date"):
            return Column(codes, [*words, ""]).take(slice(None))
        return Column(codes if self.declared else np.where(codes, codes, -1), words, Kind.TEXT)


class Instance(NamedTuple):
    """A row, as Weka calls it."""

    line: int
    indices: Any  # None if it is dense
    values: Any
    weight: float


def open_arff(text: Lines, options: ReadOptions, schema: Schema | None) -> DataFile:
    """The table is sparse if its first row is."""
    lines = _token_lines(text.blocks(None if schema is None else 1 << 18, _BYTES_PER_ROW))
    attributes = _read_header(lines)
    check_width(width := len(attributes))

    def read(wanted: Wanted) -> Iterator[FileTable]:
        if (first := next(lines, None)) is None:
            return
        is_sparse = first[1][0] == "{"
        for j, each in enumerate(attributes):
            is_exact = j in wanted.as_text and not is_sparse  # long ids would be rounded
            is_kept_sparse = is_sparse and _counts_from_zero([*each.declared])
            if is_exact if each.kind == "numeric" else not is_kept_sparse:
                each.words = [_LEFT_OUT.get(each.kind, next(iter(each.declared), ""))]
        texts = [j for j, each in enumerate(attributes) if each.words]
        quick = [each.__getitem__ if each.words or each.declared else float for each in attributes]
        rows = (_read_row(*line, attributes, quick) for line in chain([first], lines))
        held = len(texts) if is_sparse else width
        for batch in batched(rows, lambda row: max(len(row.values), held, 1), wanted.chunk_cells):
            check_rows(len(batch), 8 * held)
            yield _join(batch, attributes, texts, is_sparse)

    nominal = [j for j, attribute in enumerate(attributes) if attribute.kind == "nominal"]
    return DataFile([each.name for each in attributes], width, read, categorical=nominal, decimal=".")


def _token_lines(blocks: Iterable[TextBlock]) -> TokenLines:
    """The number and the tokens of each line that has any."""
    for block in blocks:
        for number, line in enumerate(block.lines(), block.first_line):
            if not _SPECIAL.search(line):
                tokens = line.replace(",", " ").split()
            elif tokens := _TOKEN.findall(line):
                if tokens[-1][0] == "%":
                    tokens.pop()
                elif tokens[-1][0] in "'\"" and not _IS_CLOSED(tokens[-1]):
                    raise ValueError(f"line {number} opens a quote that is never closed")
            if tokens:
                yield number, tokens


def _unquote(token: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        return chr(int(match[1], 8)) if match[1][0] in "01234567" else _ESCAPED.get(match[1], match[1])

    return _ESCAPE.sub(unescape, token[1:-1]) if token[0] in "'\"" else token


def _read_header(lines: TokenLines) -> list[Attribute]:
    """Take the lines up to @data."""
    attributes: list[Attribute] = []
    for number, (keyword, *rest) in lines:
        if keyword.lower() == "@data" and attributes and not rest:
            return attributes
        if keyword.lower() == "@attribute":
            try:
                attributes.append(Attribute(rest))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
        elif keyword.lower() != "@relation" or attributes:
            expected = "@attribute" + ", or @data alone" * bool(attributes)
            raise ValueError(f"line {number} starts with {quote(keyword)}, not ARFF's {expected}")
    raise ValueError("this ARFF file has no @data line; is it cut off?")


def _read_row(number: int, tokens: list[str], attributes: list[Attribute], quick: list[Any]) -> Instance:
    """`quick` has a function for each attribute that reads its usual tokens."""
    weight, indices, width = 1.0, None, len(attributes)
    if len(tokens) > 3 and tokens[-1] == "}" and tokens[-3] == "{":
        if (given := to_number(tokens[-2], ".")) is None:
            raise ValueError(f"line {number} has the row weight {quote(tokens[-2])}, which is no number")
        tokens, weight = tokens[:-3], given
    if tokens[0] == "{":
        places = " ".join([*tokens[1:-1:2], ""])
        if tokens[-1] != "}" or len(tokens) % 2 or not re.fullmatch(r"(?:[0-9]{1,10} )*+", places):
            raise ValueError(f"line {number} should be {{index value, ...}}, as a sparse row; is it cut off?")
        indices, tokens = array("q", map(int, places.split())), tokens[2:-1:2]
        if len(set(indices)) < len(indices) or max(indices, default=0) >= width:
            raise ValueError(f"line {number} should have distinct indices from 0 to {width - 1:,}")
    elif len(tokens) != width:
        raise ValueError(
            f"line {number} has {len(tokens):,} values, not {width:,}; "
            "a missing value is written ?, and one with spaces needs quotes"
        )
    with suppress(ValueError):  # a number is missing, in quotes or in Java's spelling, or there is a fault
        readers = quick if indices is None else map(quick.__getitem__, indices)
        return Instance(number, indices, array("d", map(call, readers, tokens)), weight)
    try:
        values = [attributes[j][token] for j, token in zip(indices or range(width), tokens, strict=True)]
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None
    return Instance(number, indices, array("d", values), weight)


def _join(rows: list[Instance], attributes: list[Attribute], texts: list[int], is_sparse: bool) -> FileTable:
    lines, indices, values, weights = zip(*rows, strict=True)
    matrix, shape = np.frombuffer(bytearray().join(values)), (len(rows), len(attributes))
    if is_sparse or indices.count(None) < len(rows):
        every, starts = array("q", range(shape[1])), np.cumsum([0, *map(len, values)])
        places = bytearray().join(every if each is None else each for each in indices)
        matrix = sparse.csr_matrix((matrix, np.frombuffer(places, np.int64), starts), shape).sorted_indices()
    matrix = matrix if is_sparse else dense(matrix).reshape(shape)
    codes = dense(matrix[:, texts]).T.astype(np.int32, order="C")
    columns = {j: attributes[j].take_column(own) for j, own in zip(texts, codes, strict=True)}
    own = {"row weight": Column(np.array(weights), kind=Kind.NUMBER)} if set(weights) != {1} else {}
    return FileTable(matrix, columns, own, lambda row: f"line {lines[row]}")


def _number(text: str) -> float:
    try:
        return float(text[:-1] if text[-1:] in "fFdD" and text[-2:-1].isdigit() else text)  # Java's 1.5f
    except ValueError:
        raise ValueError("is not a number; a missing value is written ?") from None


def _counts_from_zero(values: list[str]) -> bool:
    """Whether nominal values such as {0, 1, 2} can be kept as numbers, and so stay sparse."""
    return values[:1] == ["0"] and all(f"{to_number(value) or 0:g}" == value for value in values)


def _date_speller(pattern: str) -> Callable[[str], str]:
    """A function that rewrites such a date in a form that `dates.py` reads. A two-digit year stays so."""
    pieces = list(_DATE_PIECE.finditer(pattern))
    letters = [piece[1] for piece in pieces if piece[1]]
    if set(letters) & set("wWF") and not set(letters) & set("dD"):
        raise ValueError(f"the date pattern {quote(pattern)} counts weeks, which differ between countries")

    def expression(piece: re.Match[str], following: str) -> str:
        if not piece[1]:
            return re.escape(piece[0] if piece[2] is None else piece[2].replace("''", "'") or "'")
        if _NUMERIC_FIELD.fullmatch(piece[0]):  # its length counts only where another number touches it
            return rf" *+(\d{{{len(piece[0]) if _NUMERIC_FIELD.fullmatch(following) else '1,9'}}}+)"
        if piece[1] not in _WORDS:
            raise ValueError(f"the date pattern {quote(pattern)} has an unknown letter, {piece[1]!r}")
        return f" *+((?>{_WORDS[piece[1]]}))"

    runs = [piece[0] for piece in pieces]
    form = re.compile("".join(map(expression, pieces, [*runs[1:], ""])), re.IGNORECASE | re.ASCII)
    may_be_short = not {"y", "yy", "Y", "YY"}.isdisjoint(runs)

    def respell(text: str) -> str:
        if _ISO_PATTERN.fullmatch(pattern) and text[:4].isdigit() and is_date(text):
            return text
        if pattern and (match := form.fullmatch(text)):
            with suppress(ValueError, OverflowError):
                if is_date(date := _date_of(dict(zip(letters, match.groups(), strict=True)), may_be_short)):
                    return date
        raise ValueError(f"is not a date like {quote(pattern or 'yyyy-MM-dd')}")

    return respell


def _date_of(fields: dict[str, str], may_be_short: bool) -> str:
    """From the text under each letter. `strptime` differs from Java in widths, hours and milliseconds."""

    def first(letters: str, default: str = "0") -> str:
        return next((fields[letter] for letter in letters if letter in fields), default)

    year, month, hour = first("yY", "1970"), first("ML", "1").lower(), int(first("HkhK"))
    if fields.keys().isdisjoint("Hk") and hour <= 12:
        hour = hour % 12 + 12 * (first("a").lower() == "pm")
    is_short = may_be_short and len(year) == 2
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
    day = dt.date(int(year) + 2000 * is_short, number, int(first("d", "1")))
    if "D" in fields and "d" not in fields:
        start = day.replace(month=1)
        if (day := start + dt.timedelta(int(fields["D"]) - 1)).year != start.year:
            raise ValueError("no such day")
    time = dt.time(0 if fields.get("k") == "24" else hour, int(first("m")), int(first("s")))
    # S is a count of milliseconds, but those who write six digits mean a fraction.
    fraction, zone = first("S").zfill(3)[:6], re.sub(r"([+-])(\d)(?=:|$)", r"\g<1>0\2", first("zZX", ""))
    return f"{f'{day.day} {_MONTHS[day.month - 1]} {year}' if is_short else day} {time}.{fraction}{zone}"
