"""Matrix Market, read by SciPy, alone or with the files of barcodes and genes that 10x Genomics adds."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import mminfo, mmread
from xopen import xopen

from gpuami.data.phrases import counted
from gpuami.data.schema import Schema
from gpuami.files.formats import side_files
from gpuami.files.formats.arrays import matrix_source, sparse_source
from gpuami.files.libraries import reading
from gpuami.files.limits import check_memory, check_rows
from gpuami.files.numerals import is_number
from gpuami.files.options import ReadOptions
from gpuami.files.table import Source, Table

_BYTES_PER_ENTRY = 32  # as coordinates, and again in compressed rows
# R and pandas head a bare list of names with x, V1 or 0.
_HEADING = re.compile(r"x|0|V1|(?i:\D*(barcode|cell|gene|feature|name|symbol|\bid|_id)\D*)")


def open_matrix_market(path: Path, options: ReadOptions, schema: Schema | None) -> Source:
    with reading("Matrix Market"):
        n_rows, _, n_entries, _, field, _ = _read_with(mminfo, path)
        check_rows(n_rows)
        check_memory(n_entries * _BYTES_PER_ENTRY, f"{n_entries:,} entries")
        if field == "complex":
            raise ValueError("it holds complex numbers")
        matrix = _read_with(mmread, path)
    found = side_files(path)
    if not found or (len(found) == 1 and "matrix.mtx" not in path.name):  # one alone may hold the labels
        if isinstance(matrix, np.ndarray):
            return matrix_source(matrix)
        return sparse_source(sparse.csr_matrix(matrix), None, options, schema)
    if found.keys() != {"barcodes", "features"}:
        [(present, side)] = found.items()
        absent = "features" if present == "barcodes" else "barcodes"
        raise ValueError(f"it has {side.name} beside it, but no file of {absent}; add {absent}.tsv")

    barcodes, features = (_read_rows(found[kind], options.encoding) for kind in ("barcodes", "features"))
    if sorted(matrix.shape) != sorted([len(barcodes), len(features)]):
        barcodes, features = (rows[_has_header(rows) :] for rows in (barcodes, features))
    # Cell Ranger stores a gene as a row. Some other programs store a cell as one.
    if matrix.shape == (len(features), len(barcodes)):
        matrix = matrix.T
    elif matrix.shape != (len(barcodes), len(features)):
        raise ValueError(
            f"its shape is {matrix.shape}, but {found['features'].name} has {counted(len(features), 'name')} "
            f"and {found['barcodes'].name} has {len(barcodes):,}; give one name a line, with no header"
        )
    genes, notes = unique_genes(_names(features, 2, 1))  # the symbol follows the id
    table = Table(sparse.csr_matrix(matrix), ids=np.array(_names(barcodes, 1, 2), object))
    return Source.of_table(table, genes, notes=notes, rows_are_samples=True, id_name="barcode")


def unique_genes(symbols: list[str]) -> tuple[list[str], list[str]]:
    """The names, and notes. A symbol may stand for several genes; as in scanpy, the second `A` is `A-1`."""
    taken, seen, names = set(symbols), Counter[str](), []
    for symbol in symbols:
        while seen[symbol] and f"{symbol}-{seen[symbol]}" in taken:
            seen[symbol] += 1
        names.append(f"{symbol}-{seen[symbol]}" if seen[symbol] else symbol)
        seen[symbol] += 1
    n_repeats = len(symbols) - len(taken)
    return names, [f"numbered {counted(n_repeats, 'repeated gene name')}"] * bool(n_repeats)


def _read_with(function: Callable[[Any], Any], path: Path) -> Any:
    """SciPy ends the process on a NUL, and on other damage if the stream can seek or has no last line end."""
    with xopen(path, "rb", threads=0) as file:
        # It would also cut off the fractions in a file that wrongly calls its numbers integers.
        banner, end = io.BytesIO(file.readline(1024).replace(b"integer", b"real")), io.BytesIO(b"\n")

        def read(size: int) -> bytes:
            if b"\0" in (data := banner.read(size) or file.read(size) or end.read(size)):
                raise ValueError("it has a NUL byte")
            return data

        return function(SimpleNamespace(read=read))


def _read_rows(path: Path, encoding: str) -> list[list[str]]:
    with reading("text", path.name), xopen(path, encoding=encoding, threads=0) as file:
        lines = [line.strip("\ufeff\n ") for line in file if line.strip()]
        delimiter = next((mark for mark in "\t,;" if all(mark in line for line in lines[1:] or lines)), "\t")
        return list(csv.reader(lines, delimiter=delimiter))


def _has_header(rows: list[list[str]]) -> bool:
    """One line too many is not enough: names that belong to another matrix would be taken, out of step."""
    return any(not row[0] or _HEADING.fullmatch(row[0]) for row in rows[:1])


def _names(rows: list[list[str]], *places: int) -> list[str]:
    """Of those 1-based columns, the first that holds names and not numbers or types; else the first."""
    columns = [[row[:place][-1] for row in rows] for place in places]
    named = (
        cells for cells in columns if 2 * len(set(cells)) > len(cells) and not all(map(is_number, cells))
    )
    return next(named, columns[0])
