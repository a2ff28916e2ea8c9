"""The shape of delimited text, from its first lines: delimiter, title, header and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from gpuami.data.phrases import quote
from gpuami.data.schema import Schema
from gpuami.data.spelling import name_key, tidy
from gpuami.files.guards import check_width
from gpuami.files.options import WHITESPACE, ReadOptions
from gpuami.files.text.dates import is_date
from gpuami.files.text.lines import MAX_LINE, Lines
from gpuami.files.text.numerals import NO_NUMBER, find_decimal, is_number, is_plain_number, shapes, to_number

# Ties go to the earlier: in `1,5;2,5` the commas are decimal marks.
_DELIMITERS = ("\t", ";", ",", "|")
_FIRST_LABELS = {0, *range(1900, 2100)}  # of columns that are named by numbers or years
_VOTING_COLUMNS = 200  # from each end of a wide table

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


class Record(NamedTuple):
    start: int  # the index of its first line
    stop: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """What the first lines of a file show.

    Attributes:
        names: The header, or None.
        width: The number of cells in a row.
        padding: How many of the last cells are always empty, as where a delimiter ends each line.
        text_columns: Those that have more than numbers and gaps.
        gaps: The spellings of a missing number.
        quotes_text: Whether all text is in quotes, so that an `NA` without them is missing.
        header_line: The header as written, if it was detected and has words; else "".
    """

    delimiter: str
    decimal: str | None
    names: list[str] | None
    width: int
    padding: int
    text_columns: frozenset[int]
    gaps: frozenset[str]
    quotes_text: bool
    header_line: str
    notes: list[str]


def _split(lines: Iterable[str], delimiter: str) -> Any:
    spaced = (line.replace("\t", " ").strip() + "\n" for line in lines) if delimiter == WHITESPACE else lines
    return csv.reader(spaced, delimiter=delimiter, skipinitialspace=True)


def records(lines: list[str], delimiter: str) -> Iterator[Record]:
    """Split lines as pandas does, leaving out the blank ones."""
    reader, start = _split(lines, delimiter), 0
    for cells in reader:
        if len(cells) > 1 or lines[start].strip(" \t\n"):
            yield Record(start, reader.line_num, cells)
        start = reader.line_num


def find_layout(lines: Lines, options: ReadOptions, schema: Schema | None) -> Layout:
    """Work out what `options` leave open, and drop all that is above the data from `lines`."""
    delimiter = options.delimiter
    if hint := re.fullmatch(r'"?sep=([ -~\t])"?\n', "".join(lines.head[:1])):  # Excel's convention
        delimiter = delimiter or hint[1]
        lines.drop(1)
    delimiter = delimiter or _find_delimiter(lines.head)
    rows = [Record(a, b, list(map(str.strip, cells))) for a, b, cells in records(lines.head, delimiter)]
    if not (filled := [row for row in rows if any(row.cells)] or rows):
        raise ValueError("the file has no data rows")
    check_width(width := _usual_width(row.cells for row in filled)[0])
    judge = _HeaderJudge(options, schema)
    n_titles = 0 if options.skip_rows is not None else _count_titles(filled, width, judge)
    titles, (first, *body) = filled[:n_titles], filled[n_titles:]
    body_cells = [row.cells for row in body if len(row.cells) == width]

    header = options.header
    if header is None and (header := judge.is_header(first.cells, body_cells, width)) is None:
        raise ValueError(
            f"line {lines.first_line + first.start} ({quote(delimiter.join(first.cells))}) could be column "
            "names or data; give --header or --no-header"
        )
    names = None
    if header:
        names = list(map(tidy, first.cells))
        if len(names) == width - 1:  # a delimiter ends each row, or each starts with its name as R writes it
            names = ["", *names] if any(cells[-1] for cells in body_cells) else [*names, ""]
        elif not any(names[width:]):
            names = names[:width]
        width = len(names)
    elif len(first.cells) == width:
        body_cells.insert(0, first.cells)
    quoted = header and _quotes_all_text(lines.head[first.start : rows[-1].stop], delimiter)
    has_words = header and not all(is_number(cell) for cell in first.cells if cell)
    header_line = "".join(lines.head[first.start : first.stop]) if has_words and not options.header else ""
    lines.drop(first.stop if header else first.start if titles else 0)

    columns = [set(column) for column in zip(*body_cells, strict=True)][:width]
    cells = set().union(*columns)
    decimal = options.decimal or find_decimal(cells, delimiter, schema.notation.decimal if schema else None)
    gaps = frozenset(cell for cell in cells if cell.lower() in NO_NUMBER)
    is_plain = cache(lambda shape: is_plain_number(shape, decimal))
    words = {cell for cell, shape in zip(cells, shapes(cells), strict=False) if not is_plain(shape)} - gaps
    texts = frozenset(j for j, column in enumerate(columns) if not words.isdisjoint(column))

    # Without names, a model's last columns may just be empty in these rows.
    used, least = width, schema.n_columns + 1 if schema and not names else 1
    while used > least and not (names and names[used - 1]) and columns[used - 1 : used] == [{""}]:
        used -= 1
    notes = [f"skipped {quote(titles[0].cells[0])} above the table"] if titles else []
    notes += ["no header"] * (not header) + ["decimal commas"] * (decimal == ",")
    names, padding = names and names[:used], width - used
    return Layout(delimiter, decimal, names, width, padding, texts, gaps, quoted, header_line, notes)


def _quotes_all_text(lines: list[str], delimiter: str) -> bool:
    """Whether a header and its rows are written as R writes them, with all names and text in quotes."""
    if not lines[0].startswith('"'):
        return False
    bare = re.sub(r'"[^"]*"', "", "".join(lines)).replace("\n", delimiter).split(delimiter)
    cells = set(map(str.strip, shapes(bare))) - {"", "NA", "NaN", "TRUE", "FALSE"}
    return all(is_number(cell) or is_date(cell) for cell in cells)


def _usual_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Ties go to the wider."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(1, 0))


def _find_delimiter(head: list[str]) -> str:
    """The delimiter that cuts the most lines into one number of cells."""
    text = "".join(head := [line for line in head if line.strip(" \n")])

    def fit(delimiter: str) -> int:
        width, count = _usual_width(_split(head, delimiter) if delimiter in text + WHITESPACE else ())
        return count if width > 1 else 0

    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    # Spaces also occur inside cells, so they count only where nothing else does, or tabs only align.
    if (best == "\t" or not fits[best]) and fit(WHITESPACE) > fits[best]:
        return WHITESPACE
    return best if fits[best] else ","


def _count_titles(rows: list[Record], width: int, judge: "_HeaderJudge") -> int:
    """How many rows lie above the table. A row that might be damaged data is never counted."""

    def n_filled(cells: list[str]) -> int:
        return len(cells) - cells.count("")

    def is_remark(cells: list[str]) -> bool:
        return len(cells) != width and (cells[0].startswith("#") or len(cells) == 1 < width - 1)

    fullest = max(n_filled(row.cells) for row in rows if len(row.cells) == width)
    count = next(
        i
        for i, (*_, cells) in enumerate(rows)
        if len(cells) == width and (n_filled(cells) > max(width // 2, 2) or n_filled(cells) == fullest)
    )
    body = [row.cells for row in rows[count + 1 :] if len(row.cells) == width]
    if count and judge.is_header(rows[count].cells, body, width):
        return count
    return next(i for i, row in enumerate(rows) if not is_remark(row.cells))


class _HeaderJudge:
    """Tells a row of names from a row of data, by how each cell fits the column below it."""

    def __init__(self, options: ReadOptions, schema: Schema | None) -> None:
        given = options.target, *options.named_columns
        self._given = {name_key(str(name)) for name in given if name and not is_number(str(name))}
        self._schema = schema
        self._gaps = NO_NUMBER | {marker.lower() for marker in options.missing}
        self._is_number = cache(is_number)

    def _count_values(self, cells: Iterable[str]) -> int:
        """How many are numbers or dates."""
        counts = Counter(cells)
        pairs = zip(counts.items(), shapes(counts), strict=False)
        return sum(n for (cell, n), shape in pairs if self._is_number(shape) or is_date(cell))

    def is_header(self, first: list[str], body: list[list[str]], width: int) -> bool | None:
        """None if the evidence is divided."""
        if self._names_known_columns(first):
            return True
        if len(first) != width:
            return not self._count_values(first)
        # A few copies of the row may be the headers of files that were joined. Many are data.
        others = body if 4 * body.count(first) > len(body) else [row for row in body if row != first]
        # Each cell votes as one of: a word above numbers or dates, a number or date that fits its column,
        # a stranger to a column whose cells repeat, or a word that recurs below.
        words_over_values = values = strangers = regulars = 0
        for j in {*range(width)[:_VOTING_COLUMNS], *range(width)[-_VOTING_COLUMNS:]}:
            if (cell := first[j]).lower() in self._gaps:
                continue
            counts = Counter([row[j] for row in others])
            below = Counter({text: n for text, n in counts.items() if text.lower() not in self._gaps})
            values_below = self._count_values(below)
            if self._count_values([cell]) and (values_below or not below):
                values += 1
            elif cell in below:
                regulars += 1
            elif 2 * values_below > below.total():
                words_over_values += 1
            else:
                strangers += 2 * len(below) <= below.total() > 0
        if words_over_values > values or (values and not regulars and _is_axis(first, body)):
            return True
        if words_over_values:
            return None
        if values:
            return None if strangers and not regulars and len(body) >= 30 else False
        if regulars:
            return False if regulars >= 4 * strangers else None
        vocabularies = self._schema.vocabularies.values() if self._schema else ()
        return not set(first).intersection(word for vocabulary in vocabularies for word in vocabulary)

    def _names_known_columns(self, first: list[str]) -> bool:
        cells = {name_key(cell) for cell in first}
        names = {name_key(name) for name in (self._schema and self._schema.names) or ()}
        # Names that are numbers turn up in data too, so all of them must be there.
        words = [name for name in names & cells if not is_number(name)]
        return bool(self._given & cells or (names and names <= cells) or 2 * len(words) > len(names) > 0)


def _is_axis(first: list[str], body: list[list[str]]) -> bool:
    """Whether the numbers in a row label the columns, as 0, 1, 2 or years or wavelengths do."""

    def steps(cells: list[str]) -> list[float]:
        return [b - a for a, b in pairwise(number for number in map(to_number, cells) if number is not None)]

    def direction(steps: list[float]) -> int:
        return all(step > 0 for step in steps) - all(step < 0 for step in steps)

    own = steps(first)
    # pandas leaves the cell above its index empty.
    counts_off = set(own) == {1} and (len(own) >= 3 or to_number(first[0] or first[1]) in _FIRST_LABELS)
    if not body or not (counts_off or (len(own) >= 9 and direction(own))):
        return False
    alike = sum(direction(steps(row)) == direction(own) for row in body[:10])
    return 2 * alike <= len(body[:10]) and first not in body
