"""Spreadsheets. People lay a sheet out as they do a CSV file, so it is read as one."""

import csv
import io
import warnings
from dataclasses import replace
from typing import IO, Any

from gpuami.data.schema import Schema
from gpuami.files.delimited import open_delimited
from gpuami.files.libraries import reading, require
from gpuami.files.options import ReadOptions
from gpuami.files.roles import find_name
from gpuami.files.table import Source, quote, quote_some
from gpuami.files.text import Lines


def open_workbook(file: IO[bytes], options: ReadOptions, schema: Schema | None) -> Source:
    calamine = require("python_calamine", "workbooks")
    with reading("workbook"):
        book = calamine.CalamineWorkbook.from_filelike(file)
    names = book.sheet_names
    if options.sheet is not None:
        names = [names[find_name(options.sheet, names, len(names), "--sheet", "sheet")]]
    with reading("workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about merged cells, which are not used
        sheets = {name: sheet for name in names if (sheet := book.get_sheet_by_name(name)).height}
    # A cover or a page of notes is no rival to a table.
    tables = {name: sheet for name, sheet in sheets.items() if sheet.width > 1 and sheet.height > 2}
    notes = [f"sheet {quote(name)}" for name in tables] if len(sheets) > 1 else []
    if len(sheets := tables or sheets) > 1:
        raise ValueError(f"the workbook has sheets {quote_some(list(sheets))}; choose one with --sheet")

    def spell(cell: Any) -> Any:
        if not isinstance(cell, float):
            return cell
        return repr(cell).removesuffix(".0").replace(".", options.decimal or ".")

    text = io.StringIO(newline=None)
    for sheet in sheets.values():
        text.write("\n" * sheet.start[0])  # so that line numbers are the sheet's row numbers
        rows = ([] if row.count("") == len(row) else map(spell, row) for row in sheet.to_python())
        csv.writer(text, lineterminator="\n").writerows(rows)
    text.seek(0)
    source = open_delimited(Lines(text, options.skip_rows or 0), replace(options, delimiter=","), schema)
    return replace(source, notes=[*notes, *source.notes])
