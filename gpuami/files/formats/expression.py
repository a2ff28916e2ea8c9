"""GCT and GEO's series matrix: a table with a row for each gene, below lines of the format's own."""

import re
from dataclasses import replace

from gpuami.data.columns import Column
from gpuami.data.schema import Schema
from gpuami.files.formats.delimited import open_delimited
from gpuami.files.layout import records
from gpuami.files.options import ReadOptions
from gpuami.files.table import Source
from gpuami.files.text import MIN_HEAD_LINES, Lines
from gpuami.files.transposing import transposed


def open_gct(lines: Lines, options: ReadOptions, schema: Schema | None) -> Source:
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
    table, genes = file.read_whole(()), file.names or []
    if (len(genes), table.n_rows) != (n_genes, n_samples):
        raise ValueError(
            f"line 2 promises {n_genes:,} genes and {n_samples:,} samples, but there are "
            f"{len(genes):,} and {table.n_rows:,}; if the file is not cut off, correct that line"
        )
    rows = [row.cells + [""] * n_samples for row in above]
    annotations = {j: Column.of(row[1 + n_columns :][:n_samples]) for j, row in enumerate(rows, n_genes)}
    table = replace(table, columns=table.columns | annotations)
    facts = {"decimal": file.decimal, "notes": file.notes, "n_annotations": len(rows)}
    return Source.of_table(table, genes + [row[0] for row in rows], rows_are_samples=True, **facts)


def open_series_matrix(lines: Lines, options: ReadOptions, schema: Schema | None) -> Source:
    line = ""
    while lines.head and "!series_matrix_table_begin" not in line:
        line = lines.head[0]
        lines.drop(1)
        lines.look_ahead(MIN_HEAD_LINES)
    lines.end_mark = "!series_matrix_table_end"
    return transposed(open_delimited(lines, replace(options, header=True), None))
