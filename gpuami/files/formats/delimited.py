"""Delimited text. `layout.py` finds its shape, and pandas' C reader parses it in blocks, on a few threads."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.columns import Column, as_index
from gpuami.data.phrases import counted, quote
from gpuami.data.schema import Schema
from gpuami.devices.threads import run_tasks, thread_count
from gpuami.files.guards import parsing
from gpuami.files.options import WHITESPACE, ReadOptions
from gpuami.files.table import DataFile, FileTable, Wanted, exact_values
from gpuami.files.text.layout import Layout, find_layout, records
from gpuami.files.text.lines import Lines, TextBlock, in_chunks, join

MAX_OPEN_QUOTE = 1 << 26  # characters
MAX_EMPTY_LINES = 1 << 21  # twice the rows of a spreadsheet
WIDE = 128  # from so many cells in a row, they are parsed as one long column
_THREADS = 4  # beyond this they mostly wait for the GIL
_BYTES_PER_CELL = 20  # measured while pandas parses
_USUAL_GAPS = frozenset({"", "?", "NA", "N/A", "NaN", "nan", "null", "NULL"})
_LONG: dict[str, Any] = {"names": [0], "skip_blank_lines": False}  # one column, with its empty cells
_QUOTED = r'"(?:[^"]++|"")*+"'
# Before 3.1, pandas' default could be a unit in the last place off, enough to cross a threshold.
_PANDAS_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS_VERSION < (3, 1) else {}


class RaggedRowError(ValueError):
    """A row has too few or too many cells."""


def open_delimited(lines: Lines, options: ReadOptions, schema: Schema | None) -> DataFile:
    found = find_layout(lines, options, schema)
    width, padding = found.width, range(found.width - found.padding, found.width)
    # Rows of empty cells at the end are dropped, unless a file of labels may count them.
    filler = " \t\n" + ("" if options.labels or width == 1 else found.delimiter + '"')

    def read(wanted: Wanted) -> Iterator[FileTable]:
        gaps = _USUAL_GAPS.union(found.gaps, options.missing)
        layout = replace(found, text_columns=found.text_columns.union(wanted.as_text, padding), gaps=gaps)
        # Wide rows of small whole numbers are kept as a byte a cell.
        parse, cell_bytes = (_parse_wide, 1) if width >= WIDE else (_parse, _BYTES_PER_CELL)
        blocks = _whole_rows(lines.blocks(wanted.chunk_cells, width * cell_bytes), layout.delimiter)
        prepared = (_prepare(block, layout) for block in _without_empty_end(blocks, filler))
        for chunk in in_chunks(prepared, wanted.chunk_cells):
            try:
                table = _as_table(*parse(chunk, layout), chunk, layout)
            except RaggedRowError:
                if not wanted.rejects:
                    raise
                mended, faults = _mend_ragged(join(chunk), layout)
                table = replace(_as_table(*parse([mended], layout), chunk, layout), own={"fault": faults})
            yield table

    return DataFile(found.names, padding.start, read, decimal=found.decimal, notes=found.notes)


def _whole_rows(blocks: Iterator[TextBlock], delimiter: str) -> Iterator[TextBlock]:
    """Join blocks so that none ends inside a quoted cell. A quote opens a cell only at its start."""
    ends = re.escape(delimiter) + "\t" * (delimiter == WHITESPACE) + "\n"
    last_closing: Any = re.compile(rf'(?s).*[^" {ends}]"(?!")|')  # no cell is open after such a quote
    closed_cells: Any = re.compile(rf'[^{ends}]*+(?:[{ends}] *+(?:{_QUOTED}|(?!"))[^{ends}]*+)*+')
    held, opening = None, 0
    for block in blocks:
        block, held = join([held, block]) if held else block, None
        if '"' in block.text:
            text = "\n" + block.text
            opening = closed_cells.match(text, last_closing.match(text).end()).end()
            held = block if opening < len(text) else None
        if not held:
            yield block
        elif len(held.text) - opening > MAX_OPEN_QUOTE:
            break
    if held:
        raise ValueError(f"line {held.line_at(opening)} opens a quote that is never closed; is it cut off?")


def _without_empty_end(blocks: Iterator[TextBlock], filler: str) -> Iterator[TextBlock]:
    """Drop the last lines if they have only `filler` characters. A quote is filler only in an empty pair."""
    held: list[TextBlock] = []
    for block in blocks:
        text = block.text.replace('""', "  ") if '"' in filler and '"' in block.text else block.text
        if filled := len(text.rstrip(filler.rstrip('"'))):
            end = text.index("\n", filled) + 1
            yield join([*held, block._replace(text=block.text[:end])])
            held = [TextBlock(block.line_at(end), block.text[end:])] if end < len(text) else []
            continue
        held.append(block)
        if block.line_at(len(text)) - held[0].first_line > MAX_EMPTY_LINES:
            raise ValueError(f"there are more empty lines in a row than the limit of {MAX_EMPTY_LINES:,}")


def _prepare(block: TextBlock, layout: Layout) -> TextBlock:
    """Refuse a repeated header, and mark the cells that pandas would confuse or skip."""
    text, header = block.text, layout.header_line
    if header and header in text and (at := f"\n{text}".find(f"\n{header}")) >= 0:
        raise ValueError(
            f"line {block.line_at(at)} repeats the header; remove it, "
            "or give --no-header or --header if it is data"
        )
    if layout.quotes_text:  # the space keeps a quoted "NA" apart from a missing one, and is stripped later
        text = re.sub('"NA"(?!")', '"NA "', text)
    if layout.width == 1:  # in one column, a blank line is an empty cell
        text = re.sub(rf"(?m)^( *{_QUOTED})|^[ \t]*(?=\n)", lambda match: match[1] or '""', text)
    return block._replace(text=text)


def _as_table(matrix: Any, columns: dict[int, Column], blocks: list[TextBlock], layout: Layout) -> FileTable:
    """Without the columns that come from delimiters at the ends of lines. They must be empty."""

    @cache
    def rows() -> list[tuple[int, list[str]]]:
        """Each row's first line and its cells. They are wanted only where something is wrong."""
        split = ((block.first_line, records(block.lines(), layout.delimiter)) for block in blocks)
        return [(first + row.start, row.cells) for first, found in split for row in found]

    def locate(row: int) -> str:
        return f"line {rows()[row][0] if row < len(rows()) else blocks[0].first_line + row}"

    def written(row: int) -> list[str]:
        """Any cells beyond the width stay in the last."""
        cells = rows()[row][1]
        last = layout.delimiter.join(cells[width - 1 : width if len(cells) == layout.width else None])
        return [*(cells + [""] * width)[: width - 1], last]

    for j in range(width := layout.width - layout.padding, layout.width):
        if (filled := (cells := exact_values(columns.pop(j))).astype(bool)).any():
            raise ValueError(
                f"{locate(int(filled.argmax()))} has {quote(cells[filled.argmax()])} in column {j + 1}, "
                "which has no name and is empty above; give it a name in a header"
            )
    for j, column in columns.items() if layout.quotes_text else ():
        columns[j] = Column(column.cells, ["" if word == "NA" else word for word in column.words])
    return FileTable(matrix[:, :width], columns, {}, locate, written)


def _on_threads(function: Callable[[Any], Any], tasks: list[Any]) -> list[Any]:
    return run_tasks(function, tasks, min(_THREADS, thread_count(None)))


def _parse(blocks: list[TextBlock], layout: Layout) -> tuple[Any, dict[int, Column]]:
    """The numbers and the text. A column that turns out to have words is kept as text."""
    frames = _on_threads(partial(_read_rows, layout=layout), blocks)
    pieces = list(zip(*([piece for _, piece in frame.items()] for frame in frames), strict=True))
    texts = {j for j, column in enumerate(pieces) if any(piece.dtype.kind not in "iuf" for piece in column)}
    if texts - layout.text_columns:  # those columns have lost their spelling in the other blocks
        return _parse(blocks, replace(layout, text_columns=layout.text_columns | texts))
    matrix = np.zeros((sum(map(len, frames)), layout.width), order="F")  # the pages of text are never touched

    def gather(j: int) -> Any:
        if j in texts:
            return Column.of(pd.concat(pieces[j], ignore_index=True))
        return np.concatenate([piece.to_numpy() for piece in pieces[j]], out=matrix[:, j])

    columns = _on_threads(gather, list(range(layout.width)))
    return matrix, {j: columns[j] for j in sorted(texts)}


def _read_rows(block: TextBlock, layout: Layout) -> pd.DataFrame:
    """Refuses rows of another width. pandas would fill a short one up with gaps."""
    width, delimiter = layout.width, layout.delimiter
    # A made-up first row fixes the width, and its words keep pandas from converting 007 or TRUE.
    # Giving `dtype=str` for those columns would take three times as long.
    first = delimiter.join('"x"' if j in layout.text_columns else '"0"' for j in range(width))
    gaps = {j: [""] if j in layout.text_columns else layout.gaps for j in range(width)}
    try:
        frame = _read_csv(f"{first}\n{block.text}".encode(), delimiter, layout, na_values=gaps).iloc[1:]
    except ValueError:
        _refuse_ragged(block, layout)
        raise
    if frame.iloc[:, -1].isna().any():
        is_countable = '"' not in block.text and delimiter != WHITESPACE
        if not is_countable or block.text.count(delimiter) != len(frame) * (width - 1):
            _refuse_ragged(block, layout)
    return frame


def _refuse_ragged(block: TextBlock, layout: Layout) -> None:
    for start, _, cells in records(lines := block.lines(), layout.delimiter):
        if len(cells) != layout.width:
            raise RaggedRowError(
                f"line {block.first_line + start} ({quote(lines[start].strip())}) has "
                f"{counted(len(cells), 'cell')}, not {layout.width:,}; if the file is neither cut off nor "
                "damaged, give --delimiter or --skip-rows"
            )


def _mend_ragged(block: TextBlock, layout: Layout) -> tuple[TextBlock, Column]:
    """The block with only the first cell of each row of another width, and each row's fault."""
    lines, faults = block.lines(), list[str]()
    for start, stop, cells in list(records(lines, layout.delimiter)):
        faults.append(
            f"it has {counted(len(cells), 'cell')}, not {layout.width:,}" * (len(cells) != layout.width)
        )
        if faults[-1]:
            first = cells[0].replace('"', '""') * (0 in layout.text_columns)
            row = layout.delimiter.join([f'"{first}"', *['""'] * (layout.width - 1)])
            lines[start:stop] = [row + "\n", *[""] * (stop - start - 1)]
    return block._replace(text="".join(lines)), Column.of(faults)


def _parse_wide(blocks: list[TextBlock], layout: Layout) -> tuple[Any, dict[int, Column]]:
    """Parses all the numbers as one long column, and all the text as another, and folds those into tables.

    pandas converts a column at a time, striding through memory, and makes a Series of each. On
    20,000 columns this takes a fraction of the time. Lines that are less regular are left to `_parse`.
    """
    is_text, texts = np.isin(range(layout.width), list(layout.text_columns)), sorted(layout.text_columns)
    mark = "\t" if layout.delimiter == WHITESPACE else layout.delimiter
    read: Any = partial(_read_csv, sep="\x1f", layout=layout, lineterminator=mark, **_LONG)

    def parse(block: TextBlock) -> tuple[Any, bytes] | None:
        if (parts := _split_cells(block.text, layout.delimiter, is_text)) is None:
            return None
        numbers = read(parts[0], na_values=layout.gaps)[0].to_numpy() if parts[0] else np.zeros(0, int)
        if numbers.dtype.kind == "i" and -128 <= numbers.min(initial=0) <= numbers.max(initial=0) < 128:
            numbers = numbers.astype(np.int8)
        return (numbers, parts[1]) if numbers.dtype.kind in "if" else None

    if not all(parsed := _on_threads(parse, blocks)):
        return _parse([join(blocks)], layout)
    numbers, cells = zip(*parsed, strict=True)
    text = Column.of(read(b"".join([f"x{mark}".encode(), *cells]), na_filter=False)[0].iloc[1:])
    n_rows = (sum(map(len, numbers)) + len(text)) // layout.width
    matrix = np.zeros((n_rows, layout.width), np.result_type(*{part.dtype for part in numbers}))
    matrix[:, as_index(np.flatnonzero(~is_text))] = np.concatenate(numbers).reshape(n_rows, -1)
    by_column = zip(texts, np.ascontiguousarray(text.cells.reshape(n_rows, -1).T), strict=True)
    return matrix, {j: Column(own, text.words).take(slice(None)) for j, own in by_column}


def _split_cells(text: str, delimiter: str, is_text: NDArray[np.bool_]) -> tuple[bytes, bytes] | None:
    """The cells of the columns of numbers, and of text, each with a delimiter. None if a row is irregular."""
    if delimiter == WHITESPACE:
        text, delimiter = "".join("\t".join(line.split()) + "\n" for line in text.split("\n")[:-1]), "\t"
    data, width = np.frombuffer(text.encode(), np.uint8).copy(), len(is_text)
    data[line_ends := np.flatnonzero(data == ord("\n"))] = ord(delimiter)
    ends = np.flatnonzero(data == ord(delimiter))
    quoted = ends.searchsorted(np.flatnonzero(data == ord('"')))  # the cell of each quote
    if not all(map(np.array_equal, (ends[width - 1 :: width], quoted[::2]), (line_ends, quoted[1::2]))):
        return None
    last = np.flatnonzero(np.append(is_text[1:] != is_text[:-1], True))  # of each run of like columns
    sizes = np.diff(ends.reshape(-1, width)[:, last].ravel(), prepend=-1)
    in_text = np.resize(is_text[last], len(sizes)).repeat(sizes)
    return data[~in_text].tobytes(), data[in_text].tobytes()


def _has_leading_space(data: bytes, delimiter: str) -> bool:
    """Whether a space follows a delimiter or starts a line. NumPy finds it several times as fast as `in`."""
    codes = np.frombuffer(data, np.uint8)
    before = codes[np.flatnonzero(codes == ord(" ")) - 1]  # the last byte ends a cell too
    return bool(((before == ord(delimiter)) | (before == ord("\n"))).any())


def _read_csv(data: bytes, sep: str, layout: Layout, **settings: Any) -> pd.DataFrame:
    with parsing("delimited text"):
        return pd.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if sep == WHITESPACE else sep,
            header=None,
            decimal=layout.decimal or ".",
            skipinitialspace=_has_leading_space(data, settings.get("lineterminator", sep)),  # it is slow
            keep_default_na=False,
            low_memory=False,  # or a column's type would vary along it
            **_EXACT | settings,
        )
