"""Delimited text. `layout.py` finds its shape, and pandas' C reader parses it in blocks, on a few threads."""

import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from gpuami.data.columns import Column
from gpuami.data.phrases import counted
from gpuami.data.schema import Schema
from gpuami.devices.threads import run_tasks, thread_count
from gpuami.files.layout import Layout, find_layout, records
from gpuami.files.libraries import reading
from gpuami.files.options import WHITESPACE, ReadOptions
from gpuami.files.table import Source, Table, quote
from gpuami.files.text import Lines, TextBlock, in_chunks, join

MAX_OPEN_QUOTE = 1 << 26  # characters
MAX_EMPTY_LINES = 1 << 21  # twice the rows of a spreadsheet
WIDE = 128  # from so many cells in a row, splitting lines in Python costs little beside parsing them
_THREADS = 4  # beyond this they mostly wait for the GIL
_BYTES_PER_CELL = 20  # measured while pandas parses
_USUAL_GAPS = frozenset({"", "?", "NA", "N/A", "NaN", "nan", "null", "NULL"})
_QUOTED = r'"(?:[^"]++|"")*+"'
# Before 3.1, pandas' default could be a unit in the last place off, enough to cross a threshold.
_PANDAS_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS_VERSION < (3, 1) else {}


def open_delimited(lines: Lines, options: ReadOptions, schema: Schema | None) -> Source:
    layout = find_layout(lines, options, schema)
    width, padding = layout.width, range(layout.width - layout.padding, layout.width)
    # Rows of empty cells at the end are dropped, unless a file of labels may count them.
    filler = " \t\n" + ("" if options.labels or width == 1 else layout.delimiter + '"')

    def read(as_text: Collection[int], chunk_cells: int | None) -> Iterator[Table]:
        texts = layout.text_columns.union(as_text, padding)
        gaps = _USUAL_GAPS.union(layout.gaps, options.missing)
        parser = _Parser(width, layout.delimiter, layout.decimal, texts, gaps)
        # Wide rows of small whole numbers are kept as a byte a cell.
        blocks = lines.blocks(chunk_cells, width * (1 if width >= WIDE else _BYTES_PER_CELL))
        blocks = _without_empty_end(_whole_rows(blocks, layout.delimiter), filler)
        for chunk in in_chunks((_prepare(block, layout) for block in blocks), chunk_cells):
            table = parser.parse(chunk)
            _drop_padding(table, padding)
            for column in table.columns.values() if layout.quotes_text else ():
                column.words[:] = ["" if word == "NA" else word for word in column.words]
            yield table

    return Source(layout.names, padding.start, read, decimal=layout.decimal, notes=layout.notes)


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
    if header and (at := f"\n{text}".find(f"\n{header}")) >= 0:
        raise ValueError(
            f"line {block.line_at(at)} repeats the header; remove it, "
            "or give --no-header or --header if it is data"
        )
    if layout.quotes_text:  # the space keeps a quoted "NA" apart from a missing one, and is stripped later
        text = re.sub('"NA"(?!")', '"NA "', text)
    if layout.width == 1:  # in one column, a blank line is an empty cell
        text = re.sub(rf"(?m)^( *{_QUOTED})|^[ \t]*(?=\n)", lambda match: match[1] or '""', text)
    return block._replace(text=text)


def _drop_padding(table: Table, padding: range) -> None:
    """Remove the columns that come from delimiters at the ends of lines. They must be empty."""
    for position in padding:
        words = table.columns.pop(position)
        for code, text in enumerate(words.words):
            if text.strip():
                raise ValueError(
                    f"{table.locate(int(np.argmax(words.cells == code)))} has {quote(text)} in column "
                    f"{position + 1}, which has no name and is empty above; give it a name in a header"
                )


def _has_leading_space(data: bytes, delimiter: str) -> bool:
    """Whether a space follows a delimiter or starts a line. NumPy finds it several times as fast as `in`."""
    codes = np.frombuffer(data, np.uint8)
    starts_cell = (codes[:-1] == ord(delimiter)) | (codes[:-1] == ord("\n"))
    return data.startswith(b" ") or bool((starts_cell & (codes[1:] == ord(" "))).any())


def _on_threads(function: Callable[[Any], Any], tasks: list[Any]) -> list[Any]:
    return run_tasks(function, tasks, min(_THREADS, thread_count(None)))


@dataclass(frozen=True)
class _Parser:
    """Parses rows. The fields are as in `Layout`. A column that turns out to have words is kept as text."""

    width: int
    delimiter: str
    decimal: str | None
    text_columns: frozenset[int]
    gaps: frozenset[str]

    def parse(self, blocks: list[TextBlock]) -> Table:
        @cache
        def rows() -> list[tuple[int, list[str]]]:
            """Each row's first line and its lines. They are wanted only where something is wrong."""
            split = [(block.first_line, block.lines()) for block in blocks]
            return [
                (first + row.start, lines[row.start : row.stop])
                for first, lines in split
                for row in records(lines, self.delimiter)
            ]

        def locate(row: int) -> str:
            return f"line {rows()[row][0] if row < len(rows()) else blocks[0].first_line + row}"

        def written(row: int) -> list[str]:
            return next(records(rows()[row][1], self.delimiter)).cells

        if self.width < WIDE:
            table = self._parse_columns(blocks)
        else:
            table = self._parse_wide(blocks) or self._parse_columns([join(blocks)])
        return replace(table, locate=locate, written=written)

    def _parse_columns(self, blocks: list[TextBlock]) -> Table:
        frames = _on_threads(self._read_rows, blocks)
        pieces = list(zip(*([piece for _, piece in frame.items()] for frame in frames), strict=True))
        texts = {j for j in range(self.width) if any(piece.dtype.kind not in "iuf" for piece in pieces[j])}
        if texts - self.text_columns:  # those columns have lost their spelling in the other blocks
            return replace(self, text_columns=self.text_columns | texts)._parse_columns(blocks)
        # The pages of text columns are never touched.
        body = np.zeros((sum(map(len, frames)), self.width), order="F")

        def gather(j: int) -> Column | None:
            if j in texts:
                return Column.of(pd.concat(pieces[j], ignore_index=True))
            np.concatenate([piece.to_numpy() for piece in pieces[j]], out=body[:, j])
            return None

        columns = _on_threads(gather, list(range(self.width)))
        return Table(body, {j: columns[j] for j in sorted(texts)})

    def _read_rows(self, block: TextBlock) -> pd.DataFrame:
        """Refuses rows of another width. pandas would fill a short one up with gaps."""
        # A made-up first row fixes the width, and its words keep pandas from converting 007 or TRUE.
        # Giving `dtype=str` for those columns would take three times as long.
        first = self.delimiter.join('"x"' if j in self.text_columns else '"0"' for j in range(self.width))
        na_values = {j: [""] if j in self.text_columns else self.gaps for j in range(self.width)}
        try:
            frame = self._read_csv(f"{first}\n{block.text}", na_values=na_values).iloc[1:]
        except ValueError:
            self._refuse_ragged(block)
            raise
        if frame.iloc[:, -1].isna().any():
            countable = '"' not in block.text and self.delimiter != WHITESPACE
            if not countable or block.text.count(self.delimiter) != len(frame) * (self.width - 1):
                self._refuse_ragged(block)
        return frame

    def _refuse_ragged(self, block: TextBlock) -> None:
        for start, _, cells in records(lines := block.lines(), self.delimiter):
            if len(cells) != self.width:
                raise ValueError(
                    f"line {block.first_line + start} ({quote(lines[start].strip())}) has "
                    f"{counted(len(cells), 'cell')}, not {self.width:,}; if the file is neither cut off nor "
                    "damaged, give --delimiter or --skip-rows"
                )

    def _parse_wide(self, blocks: list[TextBlock]) -> Table | None:
        """Parse many like columns as one long column, and fold that into a matrix.

        pandas converts a column at a time, striding through memory, and makes a Series of each. On
        20,000 columns this takes a fraction of the time. None if the lines are not that regular.
        """
        mark, batches = self.delimiter, list(map(self._regular_lines, blocks))
        if not all(batches):
            return None
        if len(self.text_columns) > 0.75 * self.width:
            text = Column.of(self._read_cells(list(chain(*batches)), dtype=object, na_filter=False))
            by_column = np.ascontiguousarray(text.cells.reshape(-1, self.width).T)
            words = {j: Column(column, text.words).take(slice(None)) for j, column in enumerate(by_column)}
            return Table(np.zeros(by_column.T.shape), words)

        # The longest run of numeric columns is folded. What lies left and right of it is parsed as usual.
        runs = pairwise([-1, *sorted(self.text_columns), self.width])
        start, stop = max(((left + 1, right) for left, right in runs), key=lambda run: run[1] - run[0])
        if stop - start < WIDE // 2:
            return None

        def parse_batch(lines: list[str]) -> tuple[Any, str]:
            middles, edges = [], []
            for line in lines:
                *before, rest = line.split(mark, start)
                middle, *after = rest.rsplit(mark, self.width - stop)
                middles.append(middle)
                edges.append(mark.join(["0", *before, *after]) + "\n")  # with the 0, it is never blank
            numbers = self._read_cells(middles, na_values=self.gaps).reshape(len(lines), -1)
            is_small = numbers.dtype.kind == "i" and numbers.min() >= -128 and numbers.max() < 128
            return numbers.astype(np.int8) if is_small else numbers, "".join(edges)

        middles, edges = zip(*_on_threads(parse_batch, batches), strict=True)
        if any(numbers.dtype.kind not in "if" for numbers in middles):
            return None
        outer = dict(enumerate([*range(start), *range(stop, self.width)], 1))
        texts = frozenset(i for i, j in outer.items() if j in self.text_columns)
        parser = replace(self, width=len(outer) + 1, text_columns=texts)
        edge = parser._parse_columns([TextBlock(0, "".join(edges))])
        numeric = [i for i in outer if i not in edge.columns]
        dtypes = {numbers.dtype for numbers in middles} | ({edge.body.dtype} if numeric else set())
        body = np.zeros((edge.n_rows, self.width), np.result_type(*dtypes))
        np.concatenate(middles, out=body[:, start:stop])
        body[:, [outer[i] for i in numeric]] = edge.body[:, numeric]
        return Table(body, {outer[i]: words for i, words in edge.columns.items()})

    def _regular_lines(self, block: TextBlock) -> list[str]:
        """The lines without their ends, if every delimiter in them parts two of `width` cells; else none."""
        mark, blanks = self.delimiter, " " if self.delimiter == "\t" else " \t"
        lines = [line for line in block.text.split("\n") if line.lstrip(blanks)]
        if mark == WHITESPACE:
            lines = [re.sub("  +", " ", line.replace("\t", " ").strip(" ")) for line in lines]
        quoted = "".join("\n".join([*lines, ""]).split('"')[1::2]) if '"' in block.text else ""
        is_regular = all(line.count(mark) == self.width - 1 for line in lines)
        return lines if is_regular and mark not in quoted and "\n" not in quoted else []

    def _read_cells(self, lines: list[str], **settings: Any) -> Any:
        """All cells as one array, of one dtype."""
        text = "\n".join([*lines, ""]).replace(self.delimiter, "\n")
        sep = "\t" if self.delimiter == WHITESPACE else self.delimiter  # one that does not occur
        return self._read_csv(text, sep, names=[0], skip_blank_lines=False, **settings)[0].to_numpy()

    def _read_csv(self, text: str, sep: str | None = None, **settings: Any) -> pd.DataFrame:
        data = text.encode()
        with reading("delimited text"):
            return pd.read_csv(
                io.BytesIO(data),
                sep=sep or (r"\s+" if self.delimiter == WHITESPACE else self.delimiter),
                header=None,
                decimal=self.decimal or ".",
                skipinitialspace=_has_leading_space(data, self.delimiter),  # it slows pandas down
                keep_default_na=False,
                low_memory=False,  # or a column's type would vary along it
                **_EXACT | settings,
            )
