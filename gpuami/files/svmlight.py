"""svmlight (LIBSVM) text, read by scikit-learn.

Files count their columns from 0 or from 1, and a file of a few rows need not show which. So
columns are named `f` plus the index as written, and a model's columns are found by those names.
"""

import io
import re
from collections.abc import Collection, Iterator
from typing import Any

from gpuami.data.schema import Schema
from gpuami.files.delimited import CHARACTERS_PER_CELL
from gpuami.files.libraries import reading
from gpuami.files.options import ReadOptions
from gpuami.files.table import Source, Table
from gpuami.files.text import Lines

MAX_COLUMNS = 1 << 25
_ROW = re.compile(r"[+-]?[\d.][\d.e+-]*(?:\s+qid:\d+)?(?P<entries>(?:\s+\d+:[\w.+-]+)*)", re.IGNORECASE)


def is_svmlight(head: list[str]) -> bool:
    """Whether the first rows are each a label and index:value pairs. The last may be cut off."""
    rows = [row for line in head[:100] if (row := line.partition("#")[0].strip())]
    matches = [_ROW.fullmatch(row) for row in rows[:-1] or rows]
    return all(matches) and any(":" in row for row in rows) and any(m and m["entries"] for m in matches)


def _parse(first_line: int, lines: list[str]) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    with reading("svmlight"):
        try:
            return load_svmlight_file(io.BytesIO("".join(lines).encode()), zero_based=True)
        except (ValueError, OverflowError) as error:
            if len(lines) == 1:
                raise ValueError(f"line {first_line}: {error}") from None
    # The library does not say where, so halve the lines until one is left.
    half = len(lines) // 2
    _parse(first_line, lines[:half])
    _parse(first_line + half, lines[half:])
    raise ValueError("not a readable svmlight file")


def open_svmlight(lines: Lines, options: ReadOptions, schema: Schema | None) -> Source:
    if schema is None:
        matrix, labels = _parse(*next(lines.blocks(None)))
        if matrix.shape[1] > MAX_COLUMNS:
            raise ValueError(f"index {matrix.shape[1] - 1:,} is beyond the limit of {MAX_COLUMNS:,} columns")
        base = 0 if options.index_base == 0 or (matrix.indices == 0).any() else 1
        names = [f"f{index}" for index in range(base, matrix.shape[1])]
        return Source.of_table(Table(matrix[:, base:], labels=labels), names)

    known = [re.fullmatch(r"f(\d{1,8})", name) for name in schema.names or [""]]
    if by_name := all(known):
        base, stop = 0, max(int(match[1]) for match in known if match) + 1
    else:
        base = _find_base(lines, schema.n_columns) if options.index_base is None else options.index_base
        stop = base + schema.n_columns

    def read(as_text: Collection[int], chunk_cells: int | None) -> Iterator[Table]:
        start = 0
        for block in lines.blocks(chunk_cells and chunk_cells * CHARACTERS_PER_CELL):
            matrix, labels = _parse(*block)
            if not by_name and matrix.nnz and not base <= matrix.indices.min() <= matrix.indices.max() < stop:
                raise ValueError(
                    f"the model's columns have indices {base} to {stop - 1}, but the file has others"
                )
            matrix.resize(len(labels), stop)  # an index that training never saw tells the model nothing
            if len(labels):
                yield Table(matrix[:, base:], labels=labels).starting_at(start)
            start += len(labels)

    return Source([f"f{index}" for index in range(stop)] if by_name else None, stop - base, read, True)


def _find_base(lines: Lines, n_columns: int) -> int:
    indices = _parse(lines.first_line, lines.head)[0].indices
    for base, telling_index in ((0, 0), (1, n_columns)):
        if telling_index in indices:
            return base
    raise ValueError("the first rows do not show whether indices start at 0 or 1; give --index-base")
