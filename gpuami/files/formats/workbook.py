"""Spreadsheets. People lay a sheet out as they do a CSV file, so it is read as one.

python-calamine reads the cells. It lays a sheet out as a full rectangle, and ends the process if that does
not fit in memory. It reads a formula that has no result as an empty cell, and knows no merged cells in .ods
files. So the workbook's own markup is looked at first.
"""

import csv
import datetime as dt
import io
import posixpath
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import python_calamine as calamine

from gpuami.data.phrases import counted, quote, quote_some
from gpuami.data.schema import Schema
from gpuami.files.formats.delimited import open_delimited
from gpuami.files.guards import DamagedFileError, check_memory, parsing
from gpuami.files.options import ReadOptions
from gpuami.files.roles import find_name
from gpuami.files.table import DataFile
from gpuami.files.text.lines import Lines
from gpuami.files.text.numerals import find_decimal

MAX_EMPTY_CELLS = 1 << 25  # in a sheet of which under a hundredth is filled
MAX_EMPTY_ROWS = 10_000  # one after another
_BYTES_PER_PLACE = 48  # the library's cell, ours, and its delimiter
_BYTES_PER_VALUE = 64
_RECALCULATE = "open the workbook in a spreadsheet program, recalculate it and save it"
_DAY_ZERO = {1900: dt.datetime(1899, 12, 31), 1904: dt.datetime(1904, 1, 1)}  # in Excel's two calendars
_PIECE = 1 << 22
_TAG = rb"<(?:\w+:)?"
_FILLED = re.compile(_TAG + rb"""c\s(?:[^<>]*?\s)?r=["']([A-Z]+)(\d+)["'][^<>]*+(?<!/)>""")
_FORMULA = re.compile(
    _TAG + rb"c(\s[^<>]*+)?(?<!/)>\s*" + _TAG + rb"f\b[^<>]*+(?:(?<=/)>|>[^<]*+</[\w:]+>)\s*"
    rb"(?:" + _TAG + rb"(v|is)\b[^<>]*+>([^<]*))?"
)
_SHARED = re.compile(rb"""\st=["']s["'][^<>]*+>\s*""" + _TAG + rb"v>(\d{1,9})<")

Cell = tuple[int, int]  # row and column, from 0


@dataclass
class Markup:
    """One sheet's cells that have a value.

    Attributes:
        corner: The last row and the last column that have one.
        text_bytes: The size of the shared texts that they refer to.
        uncalculated: The first formula that has no result.
        merged: First and last cells, where the library does not give them.
    """

    n_filled: int = 0
    corner: Cell = (0, 0)
    text_bytes: int = 0
    uncalculated: str | None = None
    merged: list[tuple[Cell, Cell]] = field(default_factory=list)

    @property
    def area(self) -> int:
        return (self.corner[0] + 1) * (self.corner[1] + 1)

    def add(self, count: int, row: int, column: int) -> None:
        self.n_filled += count
        self.corner = max(self.corner[0], row), max(self.corner[1], column)


def open_workbook(path: Path, options: ReadOptions, schema: Schema | None) -> DataFile:
    with path.open("rb") as file:
        sheet, merged, notes = _find_sheet(file, options)
    rows = _rows(sheet)
    _fill_merged(rows, sheet.start, merged)
    _restore_durations(rows)
    # Only cells of text show the sheet's decimal mark. Numbers are then written with the same.
    texts = {cell.strip() for row in rows for cell in row if isinstance(cell, str)}
    decimal = options.decimal or find_decimal(texts, ",") or "."
    errors: list[str] = []

    def spell(cell: Any) -> Any:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, float):
            text = f"{cell:.0f}" if cell.is_integer() and abs(cell) < 1e21 else repr(cell)
            return text.replace(".", decimal)
        if isinstance(cell, calamine.CellError):
            errors.append(cell.value)
            return "?"
        return cell

    text = io.StringIO(newline=None)
    text.write("\n" * sheet.start[0])  # so that line numbers are the sheet's row numbers
    csv.writer(text, lineterminator="\n").writerows(map(spell, row) for row in rows)
    text.seek(0)
    as_written = replace(options, delimiter=",", decimal=decimal)
    source = open_delimited(Lines(text, options.skip_rows or 0), as_written, schema)
    if errors:
        notes.append(f"took {counted(len(errors), 'error cell')} as missing, such as {quote(errors[0])}")
    return replace(source, notes=[*notes, *source.notes])


def _find_sheet(file: IO[bytes], options: ReadOptions) -> tuple[Any, list[tuple[Cell, Cell]], list[str]]:
    """The sheet that holds the table, its merged cells, and notes."""
    with parsing("workbook"):
        markups, kind = _read_markup(file)
    for name, markup in markups.items() if kind != "xlsx" else ():  # only .xlsx loads one sheet at a time
        _check_size(name, markup)
    with parsing("workbook"):
        file.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(file)
    names = book.sheet_names
    if options.sheet is not None:
        names = [names[find_name(options.sheet, names, len(names), "--sheet", "sheet")]]
    sheets = {}
    for name in names:
        _check_size(name, markups.setdefault(name, Markup()))
        with parsing("workbook"):
            sheet = book.get_sheet_by_name(name, load_merged_cells=kind != "ods")
        if sheet.height or markups[name].uncalculated:
            sheets[name] = sheet
    # Pass over cover sheets and notes. A sheet of formulas without results may be a table, though.
    tables = {
        name: sheet
        for name, sheet in sheets.items()
        if (sheet.width > 1 and sheet.height > 2) or (markups[name].uncalculated and markups[name].area > 20)
    }
    notes = [f"sheet {quote(name)}" for name in tables] if len(sheets) > 1 else []
    if len(sheets := tables or sheets) > 1:
        raise ValueError(f"the workbook has sheets {quote_some(list(sheets))}; choose one with --sheet")
    if not sheets:
        raise ValueError("the file is empty" if options.sheet is None else "that sheet is empty")
    name, sheet = sheets.popitem()
    if place := markups[name].uncalculated:
        raise ValueError(
            f"the formula in {place} of sheet {quote(name)} was never calculated; {_RECALCULATE}"
        )
    return sheet, markups[name].merged if kind == "ods" else sheet.merged_cell_ranges, notes


def _check_size(name: str, markup: Markup) -> None:
    subject = f"sheet {quote(name)}, which reaches to {_cell_name(markup.corner)},"
    if markup.area > max(MAX_EMPTY_CELLS + markup.n_filled, 100 * markup.n_filled):
        raise ValueError(
            f"{subject} is beyond the limit of {MAX_EMPTY_CELLS:,} empty cells; delete any stray cell"
        )
    needed = markup.area * _BYTES_PER_PLACE + markup.n_filled * _BYTES_PER_VALUE + 3 * markup.text_bytes
    check_memory(needed, subject)


def _rows(sheet: Any) -> list[list[Any]]:
    """From the first row and column that have a value."""
    with parsing("workbook"):
        rows = sheet.to_python(preserve_errors=True)
    filled = [i for i, row in enumerate(rows) if row.count("") < len(row)]
    for above, below in pairwise(filled):
        if (n_empty := below - above - 1) > MAX_EMPTY_ROWS:
            raise ValueError(
                f"row {sheet.start[0] + below + 1:,} is below {n_empty:,} empty rows, beyond the limit of "
                f"{MAX_EMPTY_ROWS:,}; delete it if it has only a stray cell"
            )
    return rows


def _restore_durations(rows: list[list[Any]]) -> None:
    """Under a format such as h:mm, the library takes 30 hours for 6 o'clock on the calendar's first day."""
    for j, column in enumerate(zip(*rows, strict=True)):
        if dt.time not in set(map(type, column)):
            continue
        for row, cell in zip(rows, column, strict=True):
            if isinstance(cell, dt.date) and cell.year in _DAY_ZERO:
                row[j] = dt.datetime.fromisoformat(str(cell)) - _DAY_ZERO[cell.year]


def _fill_merged(rows: list[list[Any]], start: Cell, merged: list[tuple[Cell, Cell]]) -> None:
    """Give each merged cell its value. Titles, and headings over several columns, stay one cell."""
    spans = [
        (top - start[0], left - start[1], bottom - start[0], right - start[1])
        for (top, left), (bottom, right) in merged
        if 0 <= top - start[0] < len(rows) and 0 <= left - start[1] < len(rows[0])
    ]
    for top, left, bottom, _ in spans:
        for row in rows[top + 1 : bottom + 1]:
            if row[left] != "":  # pandas writes spans that are too long into .ods files
                break
            row[left] = rows[top][left]
    n_filled = [len(row) - row.count("") for row in rows] if spans else [0]
    header = n_filled.index(max(n_filled))
    above = next((i for i, count in enumerate(n_filled) if count > 1), header)
    for top, left, bottom, right in spans:
        if top > header and n_filled[top] > 1:
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [row[left] if cell == "" else cell for cell in row[left : right + 1]]
        elif top == above < header <= bottom and all(isinstance(cell, str) for cell in rows[header]):
            rows[top:header] = [[""] * len(row) for row in rows[top:header]]  # a header of several rows


def _cell_name(cell: Cell) -> str:
    """`B3` for (2, 1)."""
    letters, column = "", cell[1] + 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{cell[0] + 1}"


def _read_markup(file: IO[bytes]) -> tuple[dict[str, Markup], str]:
    """Each sheet's, and the kind of workbook. An .xls sheet is always small."""
    if file.read(2) != b"PK":
        # xlwt, which names no author, leaves every formula with an empty result.
        if re.search(rb"(?s)\x5c\0\x70\0None.*\x06\0.{8}\x03\0{5}\xff\xff", file.read()):
            raise DamagedFileError(f"its formulas were never calculated; {_RECALCULATE}")
        return {}, "xls"
    with zipfile.ZipFile(file) as archive:
        check_memory(sum(member.file_size for member in archive.infolist()), "its sheets, unpacked,")
        parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        if "content.xml" in parts:
            return _read_ods(archive.open(parts["content.xml"])), "ods"
        if "xl/workbook.bin" in parts:
            names = (name for part, name in parts.items() if re.fullmatch(r"xl/worksheets/[^/]*\.bin", part))
            return {posixpath.basename(name): _read_xlsb(archive.read(name)) for name in names}, "xlsb"
        return _read_xlsx(archive, parts), "xlsx"


def _read_xlsx(archive: zipfile.ZipFile, parts: dict[str, str]) -> dict[str, Markup]:
    def parse(part: str) -> ElementTree.Element:
        return ElementTree.fromstring(archive.read(parts[part]))

    def links(part: str) -> Iterator[tuple[str, str, str]]:
        """The id, kind and part of each relationship."""
        folder, name = posixpath.split(part)
        for link in parse(posixpath.join(folder, "_rels", name + ".rels")):
            target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))
            yield link.attrib["Id"], posixpath.basename(link.get("Type", "")), target[1:].lower()

    main = next(part for _, kind, part in links("") if kind == "officeDocument")
    book, targets = parse(main), {key: part for key, _, part in links(main)}
    recalculates = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind(".//{*}calcPr"))
    shared = next((name for part, name in parts.items() if part.endswith("/sharedstrings.xml")), None)
    lengths = [len(text) for text in re.split(_TAG + rb"si\b", archive.read(shared))[1:]] if shared else []
    found = {}
    for sheet in book.iterfind(".//{*}sheet"):
        key = next(value for name, value in sheet.items() if name.endswith("}id"))
        if (part := targets.get(key, "")) in parts:
            found[sheet.attrib["name"]] = _read_xlsx_sheet(archive.open(parts[part]), lengths, recalculates)
    return found


def _read_xlsx_sheet(xml: IO[bytes], lengths: list[int], recalculates: bool) -> Markup:
    """By patterns, since an XML parser would take longer than all the rest of reading."""
    markup, rest, first_formula, all_zero = Markup(), b"", None, True
    has_long_texts = max(lengths, default=0) > 256
    while True:
        piece = xml.read(_PIECE)
        text = rest + piece
        end = text.rfind(b"row>") + 4 if piece and b"row>" in text else len(text)
        text, rest = text[:end], text[end:]
        if cells := _FILLED.findall(text):
            letters, numbers = zip(*cells, strict=True)
            markup.add(len(cells), max(map(int, numbers)) - 1, max(map(_column, set(letters))))
        if has_long_texts:
            markup.text_bytes += sum(lengths[int(index)] for index in _SHARED.findall(text))
        for attributes, tag, value in _FORMULA.findall(text) if re.search(rb"[<:]f[\s>/]", text) else ():
            place = re.search(rb"""\sr=["'](\w+)""", attributes)
            name = place[1].decode() if place else "a cell"
            is_text = re.search(rb"""\st=["'](str|inlineStr)""", attributes)
            if not (value or (tag and is_text)):
                markup.uncalculated = markup.uncalculated or name
            first_formula, all_zero = first_formula or name, all_zero and value == b"0"
        if not piece:
            break
    if recalculates and all_zero:  # XlsxWriter, which pandas uses, writes 0 for every result
        markup.uncalculated = markup.uncalculated or first_formula
    return markup


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(letters[:-9:-1])) - 1


def _read_xlsb(data: bytes) -> Markup:
    """Records are a type and a size, in groups of 7 bits. Type 0 starts a row, and 2 to 11 are values."""

    markup, at, row = Markup(), 0, 0

    def number() -> int:
        nonlocal at
        value = 0
        for shift in range(0, 28, 7):
            value, at = value | (data[at] & 0x7F) << shift, at + 1
            if data[at - 1] < 0x80:
                break
        return value

    while at < len(data):
        kind, size = number(), number()
        if kind == 0:
            (row,) = struct.unpack_from("<I", data, at)
        elif 2 <= kind <= 11:
            markup.add(1, row, *struct.unpack_from("<I", data, at))
        at += size
    return markup


def _read_ods(xml: IO[bytes]) -> dict[str, Markup]:
    table, office = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))
    found, markup, row = {}, Markup(), 0
    for _, element in ElementTree.iterparse(xml):
        if element.tag == table + "table":
            found[element.get(table + "name", "")], markup, row = markup, Markup(), 0
        elif element.tag == table + "table-row":
            height, column = int(element.get(table + "number-rows-repeated", 1)), 0
            for cell in element:
                width = int(cell.get(table + "number-columns-repeated", 1))
                if office + "value-type" in cell.attrib:
                    markup.add(height * width, row + height - 1, column + width - 1)
                    markup.text_bytes += height * width * sum(map(len, cell.itertext()))
                elif table + "formula" in cell.attrib and not len(cell):
                    markup.uncalculated = markup.uncalculated or _cell_name((row, column))
                down, across = (
                    int(cell.get(f"{table}number-{way}-spanned", 1)) or 1 for way in ("rows", "columns")
                )
                if down * across > 1:
                    markup.merged.append(((row, column), (row + down - 1, column + across - 1)))
                column += width
            row += height
            element.clear()
    return found
