"""Delimited text, parsed a block of lines at a time."""

import io
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd

from gpuami.data.schema import Schema
from gpuami.files.layout import Layout, find_layout, records
from gpuami.files.options import WHITESPACE, ReadOptions
from gpuami.files.table import Source, Table, Words, quote
from gpuami.files.text import Lines

CHARACTERS_PER_CELL = 4
MAX_OPEN_QUOTE = 1 << 26  # characters, when streaming
# Before 3.1, pandas' default could be a unit in the last place off, enough to cross a threshold.
_PANDAS_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS_VERSION < (3, 1) else {}


class _OpenQuoteError(ValueError):
    """The block ends inside a quoted cell."""


def open_delimited(lines: Lines, options: ReadOptions, schema: Schema | None) -> Source:
    layout = find_layout(lines, options, schema)

    def read(as_text: Collection[int], chunk_cells: int | None) -> Iterator[Table]:
        text_columns = layout.text_columns.union(as_text, range(layout.width, layout.width + layout.padding))
        block, error = None, None
        for number, run in lines.blocks(chunk_cells and chunk_cells * CHARACTERS_PER_CELL):
            block = (
                _Block(block.lines + run, block.first_line, layout) if block else _Block(run, number, layout)
            )
            try:
                table = block.parse(text_columns, options.missing)
            except _OpenQuoteError as open_quote:
                error = open_quote
                if sum(map(len, block.lines)) > MAX_OPEN_QUOTE:
                    break
                continue
            block, error = None, None
            if table is not None:
                yield table
        if error:
            raise error

    return Source(layout.names, layout.width, read, decimal=layout.decimal, notes=layout.notes)


class _Block:
    def __init__(self, lines: list[str], first_line: int, layout: Layout) -> None:
        self.lines, self.first_line, self._layout = lines, first_line, layout
        self._width = layout.width + layout.padding

    def parse(self, text_columns: frozenset[int], missing: tuple[str, ...]) -> Table | None:
        """None if all lines are blank."""
        if not any(line.strip(" \n" if self._layout.delimiter == "\t" else " \t\n") for line in self.lines):
            return None
        table = (None if missing else self._parse_numbers(text_columns)) or self._parse(text_columns, missing)
        for position in range(self._layout.width, self._width):
            words = table.columns.pop(position)
            if (code := next((i for i, text in enumerate(words.values) if text.strip()), None)) is not None:
                where = self._locate(int(np.argmax(words.codes == code)))
                raise ValueError(
                    f"{where} has {quote(words.values[code])} in column {position + 1}, which has no name "
                    "and is empty above; give the file a header that names it"
                )
        return replace(table, locate=self._locate)

    def _parse_numbers(self, text_columns: frozenset[int]) -> Table | None:
        """Rows of plain numbers with few text cells, or None if these turn out to be anything else.

        NumPy fills one matrix row by row. On 20,000 columns that is 2 to 7 times as quick as pandas,
        which converts column by column and leaves the columns to be gathered.
        """
        layout = self._layout
        if layout.gaps or layout.decimal == "," or len(text_columns) > 1 + self._width // 4:
            return None
        if any('"' in line and ' "' in line for line in self.lines):  # NumPy would keep those quotes
            return None
        for dtype in (np.int32, np.float64) if layout.whole else (np.float64,):
            coders: dict[int, dict[str, int]] = {j: defaultdict(count().__next__) for j in text_columns}
            try:
                with warnings.catch_warnings():
                    # Before 2.3, NumPy only warns when it reads 1.5 as the integer 1.
                    warnings.simplefilter("error")
                    body = np.loadtxt(
                        self.lines,
                        dtype,
                        comments=None,
                        delimiter=None if layout.delimiter == WHITESPACE else layout.delimiter,
                        converters={j: coder.__getitem__ for j, coder in coders.items()},
                        ndmin=2,
                        quotechar='"',
                    )
            except (ValueError, Warning):
                continue
            if body.shape[1] != self._width or any("\n" in "".join(coder) for coder in coders.values()):
                return None  # NumPy does not report a quote that is left open
            if self._width == 1 and any(text.isspace() for coder in coders.values() for text in coder):
                return None  # nor skip a line of spaces
            return Table(body, {j: Words(body[:, j].astype(np.intp), list(coders[j])) for j in coders})
        return None

    def _parse(self, text_columns: frozenset[int], missing: tuple[str, ...]) -> Table:
        data = "".join(self.lines).encode()
        gaps = self._layout.gaps.union(missing) - {""}
        frame = self._read_csv(data, dtype=dict.fromkeys(text_columns, object), na_values=["", *gaps])
        # pandas fills a short row up with gaps.
        if frame.shape[1] != self._width or frame.iloc[:, -1].isna().any():
            n_delimiters = data.count(self._layout.delimiter.encode())
            countable = b'"' not in data and self._layout.delimiter != WHITESPACE
            if not countable or n_delimiters != len(frame) * (self._width - 1):
                self._refuse_ragged()
        if frame.shape[1] != self._width:
            raise ValueError(f"the lines from {self.first_line} on do not have {self._width} cells each")

        others = [j for j, dtype in enumerate(frame.dtypes) if dtype.kind not in "iuf"]
        words = {j: Words.of(frame[j]) for j in others if j in text_columns}
        # What pandas took for a truth value, or for a gap in text, has lost its spelling.
        if spoilt := [j for j in others if j not in words or (gaps and "" in words[j].values)]:
            again = self._read_csv(data, dtype=object, na_filter=False, usecols=spoilt)
            words |= {j: Words.of(again[j]) for j in spoilt}
        body = np.zeros(frame.shape, order="F")  # the pages of text columns are never touched
        if numeric := [j for j in range(self._width) if j not in words]:
            body[:, numeric] = frame.iloc[:, numeric].to_numpy(np.float64)
        return Table(body, words)

    def _read_csv(self, data: bytes, **settings: Any) -> pd.DataFrame:
        delimiter = self._layout.delimiter
        try:
            return pd.read_csv(
                io.BytesIO(data),
                sep=r"\s+" if delimiter == WHITESPACE else delimiter,
                header=None,
                decimal=self._layout.decimal or ".",
                skipinitialspace=True,
                keep_default_na=False,
                low_memory=False,  # or a column's type would vary along it
                **_EXACT,
                **settings,
            )
        except (pd.errors.ParserError, OverflowError) as error:
            if "EOF inside string" in str(error):
                *_, last = records(self.lines, delimiter)
                where = f"line {self.first_line + last.start}"
                raise _OpenQuoteError(f"{where} opens a quote that is never closed; is it cut off?") from None
            self._refuse_ragged()
            raise ValueError(f"not delimited text ({' '.join(str(error).split())})") from None

    def _refuse_ragged(self) -> None:
        for start, _, cells in records(self.lines, self._layout.delimiter):
            if len(cells) != self._width:
                raise ValueError(
                    f"line {self.first_line + start} ({quote(self.lines[start].strip())}) has {len(cells):,} "
                    f"cell{'s' * (len(cells) != 1)}, not {self._width:,}; if the file is neither cut off nor "
                    "damaged, give --delimiter or --skip-rows"
                )

    def _locate(self, row: int) -> str:
        record = next(islice(records(self.lines, self._layout.delimiter), row, None), None)
        return f"line {self.first_line + (record.start if record else row)}"
