"""Delimited text, a block of lines at a time."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from gpuami.data.schema import Schema
from gpuami.files.layout import find_layout
from gpuami.files.options import ReadOptions
from gpuami.files.parsing import LineBlock, OpenQuoteError
from gpuami.files.table import Source, Table, quote
from gpuami.files.text import Lines

CHARACTERS_PER_CELL = 4
MAX_OPEN_QUOTE = 1 << 26  # characters, when streaming
_QUOTED_NA = re.compile('"NA"(?!")')


def open_delimited(lines: Lines, options: ReadOptions, schema: Schema | None) -> Source:
    layout = find_layout(lines, options, schema)
    padding = range(layout.width, layout.width + layout.padding)

    def read(as_text: Collection[int], chunk_cells: int | None) -> Iterator[Table]:
        text_columns, gaps = layout.text_columns.union(as_text, padding), layout.gaps.union(options.missing)
        blank = LineBlock([], 0, padding.stop, layout.delimiter, layout.decimal or ".", text_columns, gaps)
        block, error = blank, None
        for number, run in lines.blocks(chunk_cells and chunk_cells * CHARACTERS_PER_CELL):
            if layout.header_line in run:
                raise ValueError(
                    f"line {number + run.index(layout.header_line)} repeats the header; remove it, "
                    "or give --no-header or --header if it is data"
                )
            if layout.quotes_text:
                # The parser forgets quotes. This space tells the text NA from a gap, and is tidied away.
                run = [_QUOTED_NA.sub('"NA "', line) if '"NA"' in line else line for line in run]
            block = replace(block, lines=block.lines + run, first_line=number - len(block.lines))
            try:
                table = block.parse()
            except OpenQuoteError as open_quote:  # the next lines may close it
                error = open_quote
                if sum(map(len, block.lines)) > MAX_OPEN_QUOTE:
                    break
                continue
            block, error = blank, None
            if table is not None:
                _drop_padding(table, padding)
                for words in table.columns.values() if layout.quotes_text else ():
                    if "NA" in words.values:
                        words.values[words.values.index("NA")] = ""
                yield table
        if error:
            raise error

    return Source(layout.names, layout.width, read, decimal=layout.decimal, notes=layout.notes)


def _drop_padding(table: Table, padding: range) -> None:
    for position in padding:
        words = table.columns.pop(position)
        for code, text in enumerate(words.values):
            if text.strip():
                raise ValueError(
                    f"{table.locate(int(np.argmax(words.codes == code)))} has {quote(text)} in column "
                    f"{position + 1}, which has no name and is empty above; give it a name in a header"
                )
