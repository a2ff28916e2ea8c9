"""Spreadsheets. People lay a sheet out as they do a CSV file, so it is read as one.

python-calamine reads the cells. It lays a sheet out as a full rectangle, and ends the process if that does
not fit in memory. It reads a formula that has no result as an empty cell, and knows no merged cells in .ods
files. So the workbook's own markup is looked at first.
"""

import csv
import datetime as dt
import io
import re
import zipfile
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, product
from pathlib import Path
from string import ascii_uppercase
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
_BYTES_PER_BYTE = 4  # of markup, while it is searched
_UNCALCULATED = "was never calculated; open the workbook in a spreadsheet program, recalculate it and save it"
_DAY_ZERO = {1900: dt.datetime(1899, 12, 31), 1904: dt.datetime(1904, 1, 1)}  # in Excel's two calendars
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
    with parsing("workbook"):
        rows = sheet.to_python(preserve_errors=True)  # from the first row and column that have a value
    for above, below in pairwise(i for i, row in enumerate(rows) if row.count("") < len(row)):
        if (n_empty := below - above - 1) > MAX_EMPTY_ROWS:
            raise ValueError(
                f"row {sheet.start[0] + below + 1:,} is below {n_empty:,} empty rows, beyond the limit of "
                f"{MAX_EMPTY_ROWS:,}; delete it if it has only a stray cell"
            )
    _fill_merged(rows, sheet.start, merged)
    _restore_durations(rows)
    # Only cells of text show the sheet's decimal mark. Numbers are then written with the same.
    texts = {cell.strip() for row in rows for cell in row if isinstance(cell, str)}
    decimal = options.decimal or find_decimal(texts, ",") or "."
    errors: list[str] = []

    def spell(cell: Any) -> Any:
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
        raise ValueError(f"the formula in {place} of sheet {quote(name)} {_UNCALCULATED}")
    return sheet, markups[name].merged if kind == "ods" else sheet.merged_cell_ranges, notes


def _check_size(name: str, markup: Markup) -> None:
    subject = f"sheet {quote(name)}, which reaches to {_cell_name(markup.corner)},"
    if markup.area > max(MAX_EMPTY_CELLS + markup.n_filled, 100 * markup.n_filled):
        raise ValueError(f"{subject} has over {MAX_EMPTY_CELLS:,} empty cells; delete any stray cell")
    needed = markup.area * _BYTES_PER_PLACE + markup.n_filled * _BYTES_PER_VALUE + 3 * markup.text_bytes
    check_memory(needed, subject)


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
    letters = (name for size in (1, 2, 3) for name in product(ascii_uppercase, repeat=size))
    return "".join(next(islice(letters, cell[1], None), "...")) + str(cell[0] + 1)


def _read_markup(file: IO[bytes]) -> tuple[dict[str, Markup], str]:
    """Each sheet's, and the kind of workbook. An .xls sheet is always small."""
    if file.read(2) != b"PK":
        # xlwt, which names no author, leaves every formula with an empty result.
        if re.search(rb"(?s)\x5c\0\x70\0None.*\x06\0.{8}\x03\0{5}\xff\xff", file.read()):
            raise DamagedFileError(f"the workbook {_UNCALCULATED}")
        return {}, "xls"
    with zipfile.ZipFile(file) as archive:
        check_memory(_BYTES_PER_BYTE * sum(member.file_size for member in archive.infolist()), "its sheets")
        parts = {"/" + name.lower().replace("\\", "/"): name for name in archive.namelist()}

        def read(ending: str) -> bytes:
            return next((archive.read(name) for part, name in parts.items() if part.endswith(ending)), b"")

        if "/content.xml" in parts:
            return _read_ods(archive.open(parts["/content.xml"])), "ods"
        if "/xl/workbook.bin" in parts:
            sheets = (part for part in parts if re.fullmatch(r"/xl/worksheets/[^/]*\.bin", part))
            return {part[15:]: _read_xlsb(read(part)) for part in sheets}, "xlsb"
        book, links = map(ElementTree.fromstring, (read("/workbook.xml"), read("/workbook.xml.rels")))
        targets = {link.attrib["Id"]: "/" + link.attrib["Target"].lstrip("./").lower() for link in links}
        recalculates = any(
            tag.get("fullCalcOnLoad") in ("1", "true") for tag in book.iterfind(".//{*}calcPr")
        )
        lengths = list(map(len, re.split(_TAG + rb"si\b", read("/sharedstrings.xml"))[1:]))
        found = {}
        for sheet in book.iterfind(".//{*}sheet"):
            key = next(value for name, value in sheet.items() if name.endswith("}id"))
            found[sheet.attrib["name"]] = _read_xlsx(read(targets.get(key, "/")), lengths, recalculates)
        return found, "xlsx"


def _read_xlsx(xml: bytes, lengths: list[int], recalculates: bool) -> Markup:
    """By patterns, since an XML parser would take longer than all the rest of reading."""
    markup = Markup()
    if cells := _FILLED.findall(xml):
        letters, numbers = zip(*cells, strict=True)
        markup.add(len(cells), max(map(int, numbers)) - 1, max(map(_column, set(letters))))
    if max(lengths, default=0) > 256:
        markup.text_bytes = sum(lengths[int(index)] for index in _SHARED.findall(xml))
    formulas = _FORMULA.findall(xml) if re.search(rb"[<:]f[\s>/]", xml) else []
    # XlsxWriter, which pandas uses, writes 0 for every result.
    are_zeros = recalculates and all(value == b"0" for *_, value in formulas)
    for attributes, tag, value in formulas:
        if are_zeros or not (value or (tag and re.search(rb"""\st=["'](str|inlineStr)""", attributes))):
            place = re.search(rb"""\sr=["'](\w+)""", attributes)
            return replace(markup, uncalculated=place[1].decode() if place else "a cell")
    return markup


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(letters[:-9:-1])) - 1


def _read_xlsb(data: bytes) -> Markup:
    """From the record that gives the first and last row and column. A cell takes at least 10 bytes."""
    found = re.search(rb"(?s)\x94\x01\x10.{4}(.{4}).{4}(.{4})", data)
    row, column = (int.from_bytes(end, "little") for end in found.groups()) if found else (0, 0)
    return Markup(min((row + 1) * (column + 1), len(data) // 10), (row, column))


def _read_ods(xml: IO[bytes]) -> dict[str, Markup]:
    def count(element: ElementTree.Element, name: str) -> int:
        return int(element.get(f"{table}number-{name}", 1)) or 1

    table, office = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))
    found, markup, row = {}, Markup(), 0
    for _, element in ElementTree.iterparse(xml):
        if element.tag == table + "table":
            found[element.get(table + "name", "")], markup, row = markup, Markup(), 0
        elif element.tag == table + "table-row":
            height, column = count(element, "rows-repeated"), 0
            for cell in element:
                width = count(cell, "columns-repeated")
                if office + "value-type" in cell.attrib:
                    markup.add(height * width, row + height - 1, column + width - 1)
                    markup.text_bytes += height * width * sum(map(len, cell.itertext()))
                elif table + "formula" in cell.attrib and not len(cell):
                    markup.uncalculated = markup.uncalculated or _cell_name((row, column))
                down, across = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                if down * across > 1:
                    markup.merged.append(((row, column), (row + down - 1, column + across - 1)))
                column += width
            row += height
            element.clear()
    return found
