"""Single cells: AnnData's .h5ad, and Matrix Market, alone or with 10x's files of barcodes and genes."""

import csv
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import mminfo, mmread
from xopen import xopen

from gpuami.data.columns import Column
from gpuami.data.labels import read_column
from gpuami.data.phrases import counted, quote, quote_some
from gpuami.data.schema import Schema
from gpuami.data.sparse import check_sparse
from gpuami.files.formats import side_files
from gpuami.files.formats.matrices import of_matrix
from gpuami.files.guards import DamagedFileError, check_memory, check_rows, parsing
from gpuami.files.options import ReadOptions
from gpuami.files.table import DataFile, FileTable, numbered
from gpuami.files.text.numerals import is_number

_BYTES_PER_ENTRY = 32  # as coordinates, and again in compressed rows
# R and pandas head a bare list of names with x, V1 or 0.
_HEADING = re.compile(r"x|0|V1|(?i:\D*(barcode|cell|gene|feature|name|symbol|\bid|_id)\D*)")


def open_h5ad(path: Path, options: ReadOptions, schema: Schema | None) -> DataFile:
    """`anndata.read_h5ad` would also load all layers and embeddings, which can be several times as large."""
    import h5py
    from anndata.io import read_elem

    def size(element: Any) -> int:
        return sum(map(size, element.values())) if isinstance(element, h5py.Group) else element.nbytes

    with parsing("AnnData"), h5py.File(path) as file, warnings.catch_warnings(action="ignore"):
        if not {"obs", "var"} <= set(file) or not isinstance(file["obs"], h5py.Group):
            raise DamagedFileError(
                "this HDF5 file is not AnnData as saved since 2020; load it with scanpy, and save it as .h5ad"
            )
        places = {"X": ("X", "var"), "raw": ("raw/X", "raw/var")}
        places |= {name: (f"layers/{name}", "var") for name in file.get("layers", ())}
        places = {name: keys for name, keys in places.items() if keys[0] in file}
        if (layer := options.layer or (schema and schema.notation.layer) or "X") not in places:
            advice = f"; give --layer with one of {quote_some(list(places), 8)}" * bool(places)
            raise DamagedFileError(f"this AnnData file has no matrix {quote(layer)}{advice}")
        check_memory(sum(size(file[key]) for key in (*places[layer], "obs")), "its matrix")
        X, var, obs = (read_elem(file[key]) for key in (*places[layer], "obs"))
        if not isinstance(X, np.ndarray):
            check_sparse(X)
            X = X.tocsr()
        if X.shape != (len(obs), len(var)) or X.dtype.kind not in "biuf":
            raise ValueError(f"X should be numbers of shape {len(obs), len(var)}")
    annotations = {j: read_column(obs[name], f"obs.{name}") for j, name in enumerate(obs, len(var))}
    table = FileTable(X, annotations, {"id": read_column(obs.index, "obs_names")})
    return _of_cells(table, list(map(str, var.index)), obs, obs.index.name or "id")


def open_matrix_market(path: Path, options: ReadOptions, schema: Schema | None) -> DataFile:
    with parsing("Matrix Market"):
        n_rows, _, n_entries, _, field, _ = _read_with(mminfo, path)
        check_rows(n_rows)
        check_memory(n_entries * _BYTES_PER_ENTRY, f"{n_entries:,} entries")
        if field == "complex":
            raise ValueError("it holds complex numbers")
        matrix = _read_with(mmread, path)
    found = side_files(path)
    if not found or (len(found) == 1 and "matrix.mtx" not in path.name):  # one alone may hold the labels
        return of_matrix(matrix, {}, options, schema)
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
    table = FileTable(sparse.csr_matrix(matrix), own={"id": Column.of(_names(barcodes, 1, 2))})
    return _of_cells(table, _names(features, 2, 1), (), "barcode")  # the symbol follows the id


def _of_cells(table: FileTable, symbols: list[str], obs: Any, id_name: str) -> DataFile:
    """A symbol may stand for several genes; as in scanpy, the second `A` is `A-1`."""
    taken, n_repeats = set(genes := numbered(symbols, "-", 1)), len(symbols) - len(set(symbols))
    names = [*genes, *(f"obs.{name}" if name in taken else str(name) for name in obs)]
    notes = [f"numbered {counted(n_repeats, 'repeated gene name')}"] * bool(n_repeats)
    facts = {"n_annotations": len(table.columns), "rows_are_samples": True, "id_name": id_name}
    return DataFile.of(table, names, notes=notes, **facts)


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
    with parsing("text", path.name), xopen(path, encoding=encoding, threads=0) as file:
        lines = [line.strip("\ufeff\n ") for line in file if line.strip()]
        delimiter = next((mark for mark in "\t,;" if all(mark in line for line in lines[1:] or lines)), "\t")
        return list(csv.reader(lines, delimiter=delimiter))


def _has_header(rows: list[list[str]]) -> bool:
    """One line too many is not enough: names that belong to another matrix would be taken, out of step."""
    return any(not row[0] or _HEADING.fullmatch(row[0]) for row in rows[:1])


def _names(rows: list[list[str]], *places: int) -> list[str]:
    """Of those 1-based columns, the first that holds names and not numbers or types; else the first."""
    columns = [[row[:place][-1] for row in rows] for place in places]
    varied = (cells for cells in columns if 2 * len(set(cells)) > len(cells))
    return next((cells for cells in varied if not all(map(is_number, cells))), columns[0])
