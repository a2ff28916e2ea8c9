"""Tables with a row for each feature and a column for each sample: any under --transpose, GCT, and GEO's."""

import io
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gpuami.data.columns import Column
from gpuami.data.phrases import listed
from gpuami.data.schema import Kind, Schema
from gpuami.devices.base import is_sparse
from gpuami.files.formats.delimited import open_delimited
from gpuami.files.guards import check_memory, check_width
from gpuami.files.ids import are_distinct, is_text, to_keys
from gpuami.files.options import ReadOptions
from gpuami.files.stray_rows import Totals, empty_rows
from gpuami.files.table import GLANCE, DataFile, FileTable
from gpuami.files.text.layout import records
from gpuami.files.text.lines import MIN_HEAD_LINES, Lines, join
from gpuami.files.text.numerals import NO_NUMBER, is_number

_BYTES_PER_TEXT_CELL = 100
_SERIES_TABLE = re.compile(r"!series_matrix_table_begin.*\n((?s:.*)\n).*!series_matrix_table_end")
_FEATURE_COUNTS = ("geneid", "chr", "start", "end", "strand", "length")  # its columns before the samples


def transposed(file: DataFile, facts: Collection[int] | None = None) -> DataFile:
    """The header gives the rows' ids, and a column of names gives the header.

    `facts` are the columns that describe the features, if the format says so. The first then has the names.
    """
    if file.has_labels:
        raise ValueError("--transpose is not for a file that has a label for each row")
    file.refuse_unreadable(range(file.width))
    table = file.read_whole({0} if file.names else ())
    if (empty := empty_rows(table)).any():
        table = table[np.flatnonzero(~empty)]
    check_width(len(table))
    Totals().refuse_last_row(table)

    samples, names, notes = list(range(file.width)), None, ["transposed"]
    place, words = _find_names(file, table) if facts is None else (0, {*facts})
    if place is not None:
        names, words = to_keys(table.column(samples.pop(place))).tolist(), words - {place}
        notes = [f"transposed, with the names in {file.describe(place)}"]
    if words and len(words) < len(samples):  # such as the genes' descriptions
        samples = [j for j in samples if j not in words]
        notes.append(f"left out {listed(sorted(words), 5, file.describe)}")
    if not samples:
        raise ValueError("there is no column beside the names; if there are more, give --delimiter")

    own = {"id": Column.of([file.names[j] for j in samples])} if file.names else {}
    known = {"decimal": file.decimal, "notes": [*file.notes, *notes], "rows_are_samples": True}
    return DataFile.of(replace(_turned(table, samples), own=own), names, **known)


def _find_names(file: DataFile, table: FileTable) -> tuple[int | None, set[int]]:
    """The column of the features' names (text, or distinct whole numbers), and all that describe them."""
    loci = {name.lower(): j for j, name in enumerate(file.names or ()) if name.lower() in _FEATURE_COUNTS}
    loci = loci if loci.keys() & {"strand", "length"} else {}  # samples may be called Start and End
    words = {j for j, column in table.columns.items() if _holds_only_words(column)} - {*loci.values()}
    place, is_index = min(words, default=None), file.n_index or (file.names and not file.names[0])
    if file.names and not is_sparse(table.matrix) and 0 not in loci.values():
        keys = to_keys(table.column(0))
        are_words = not all(is_number(key) or key.lower() in NO_NUMBER for key in keys)
        if is_index or are_words or (place is None and not is_text(keys) and are_distinct(keys)):
            place = 0
    return loci.get("geneid", place), words.union(loci.values(), [0] if is_index else [])


def _holds_only_words(column: Column) -> bool:
    keys = to_keys(column.take(slice(GLANCE)))
    return {is_number(key) for key in keys if key.lower() not in NO_NUMBER} == {False}


def _turned(table: FileTable, samples: list[int]) -> FileTable:
    """A table whose rows are those columns."""
    if not (typed := [table.columns[j] for j in samples if j in table.columns]):
        matrix = table.matrix[:, samples].T
        return FileTable(matrix.tocsr() if is_sparse(matrix) else matrix)
    if all(column.kind == Kind.NUMBER and not column.is_duration for column in typed):
        return FileTable(np.array([table.column(j).numbers() for j in samples], np.float64))
    # A row of labels, say, has made every column text. Each new column then gets its own kind.
    check_memory(len(table) * len(samples) * _BYTES_PER_TEXT_CELL, "its cells as text")
    cells = np.array([to_keys(table.column(j)) for j in samples])
    return FileTable(np.zeros(cells.shape), dict(enumerate(map(Column.of, cells.T))))


def open_gct(lines: Lines, options: ReadOptions, schema: Schema | None) -> DataFile:
    """Line 2 counts the genes and the samples, and since version 1.3 the annotations of each."""
    sizes = [int(size) for size in re.findall(r"\d{1,9}", "".join(lines.head[1:2]))]
    if len(sizes) not in (2, 4):
        raise ValueError("line 2 of a GCT file must give the numbers of its genes and samples")
    n_genes, n_samples, n_columns, n_rows = [*sizes, 1, 0][:4]
    lines.drop(2)
    lines.look_ahead(n_rows + MIN_HEAD_LINES)
    delimiter = options.delimiter or max("\t,;", key="".join(lines.head[:1]).count)
    above = [row for row in records(lines.head, delimiter) if "".join(row.cells).strip()][1 : 1 + n_rows]
    for start, stop, _ in above:  # their words would make every sample a column of text
        lines.head[start:stop] = ["\n"] * (stop - start)
    file = open_delimited(lines, replace(options, header=True), None)
    file = transposed(file, range(1, min(1 + n_columns, file.width)))
    table, genes = file.read_whole(), file.names or []
    if (len(genes), len(table)) != (n_genes, n_samples):
        raise ValueError(
            f"line 2 promises {n_genes:,} genes and {n_samples:,} samples, but there are "
            f"{len(genes):,} and {len(table):,}; if the file is not cut off, correct that line"
        )
    rows = [row.cells + [""] * n_samples for row in above]
    annotations = {j: Column.of(row[1 + n_columns :][:n_samples]) for j, row in enumerate(rows, n_genes)}
    table.columns.update(annotations)
    names = genes + [row[0] for row in rows]
    return replace(file, names=names, width=len(names), n_annotations=len(rows))


def open_series_matrix(lines: Lines, options: ReadOptions, schema: Schema | None) -> DataFile:
    text = join(list(lines.blocks(None))).text
    if not (table := _SERIES_TABLE.search(text)):
        raise ValueError("it does not end with !series_matrix_table_end; if it is not cut off, add that line")
    lines = Lines(io.TextIOWrapper(io.BytesIO(table[1].encode()), "utf-8"))
    lines.first_line += text.count("\n", 0, table.start(1))
    return transposed(open_delimited(lines, replace(options, header=True), None))
