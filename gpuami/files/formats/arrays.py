"""NumPy's formats, .npy and .npz."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuami.data.columns import Column
from gpuami.data.schema import Schema
from gpuami.data.sparse import check_sparse
from gpuami.files import indices
from gpuami.files.libraries import reading
from gpuami.files.limits import check_memory, check_rows, check_width
from gpuami.files.options import ReadOptions
from gpuami.files.table import Source, Table, quote_some


def open_npy(path: Path, options: ReadOptions, schema: Schema | None) -> Source:
    with reading(".npy"):
        array = np.lib.format.open_memmap(path, mode="r")  # refuses pickled objects
    return matrix_source(array)


def open_npz(path: Path, options: ReadOptions, schema: Schema | None) -> Source:
    with reading(".npz"), path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        assert archive.zip is not None
        unpacked = sum(member.file_size for member in archive.zip.infolist())
        check_memory(unpacked, "its arrays")
        keys = {key.lower(): key for key in archive.files}
        label_key = keys.pop("y", None)
        labels = None if label_key is None else np.asarray(archive[label_key])
        if {"format", "shape", "data"} <= keys.keys():
            from scipy import sparse

            matrix = sparse.load_npz(path)
            check_rows(matrix.shape[0])
            check_sparse(matrix)
            matrix = sparse.csr_matrix(matrix)
        elif "x" in keys or len(keys) == 1:
            matrix = np.asarray(archive[keys.get("x") or keys.popitem()[1]])
        else:
            raise ValueError(f"expected a sparse matrix or arrays X and y, not {quote_some(archive.files)}")
    if labels is not None:
        if labels.shape not in (matrix.shape[:1], (*matrix.shape[:1], 1)):
            raise ValueError(f"y has shape {labels.shape}, but X has shape {matrix.shape}")
        labels = labels.ravel()
    if isinstance(matrix, np.ndarray) or matrix.dtype.kind not in "biuf":
        return matrix_source(matrix, labels)
    return sparse_source(matrix, labels, options, schema)


def sparse_source(matrix: Any, labels: Any, options: ReadOptions, schema: Schema | None) -> Source:
    """Where empty columns are left out, the others need names: the first column is `f1`."""
    width = matrix.shape[1]
    used = np.add(matrix.indices, 1, dtype=np.int64) if schema is None else indices.named_indices(schema)
    if used is not None and (schema is None or width - len(used) > indices.MAX_EMPTY_COLUMNS):
        # The last column may be the target.
        kept = indices.kept_indices(np.append(used[used <= width], width), range(1, width + 1), options)
        if len(kept) < width:
            table = Table(indices.take_columns(matrix, kept - 1), labels=labels)
            notes = [] if schema else indices.left_out(width - len(kept))
            return Source.of_table(table, indices.name_indices(kept), notes=notes)
    check_width(width)
    return Source.of_table(Table(matrix, labels=labels), None)


def matrix_source(matrix: Any, labels: Any = None) -> Source:
    names = matrix.dtype.names
    if matrix.ndim not in ((1,) if names else (1, 2)) or not (names or matrix.dtype.kind in "biufUS"):
        raise ValueError(f"expected a table of numbers or text, not {matrix.dtype} of shape {matrix.shape}")
    if not matrix.itemsize or 0 in matrix.shape[1:]:
        raise ValueError(f"the array, of shape {matrix.shape}, holds no data")
    if matrix.ndim == 1 and not names:
        matrix = matrix[:, None]

    def rows(run: slice) -> Table:
        part, part_labels = matrix[run], None if labels is None else labels[run]
        if names:
            fields = {j: np.nan if j in unreadable else _native(part[name]) for j, name in enumerate(names)}
            return Table(pd.DataFrame(fields, pd.RangeIndex(len(part))), labels=part_labels)
        if part.dtype.kind not in "US":
            return Table(_native(part), labels=part_labels)
        columns = {j: Column.of(column) for j, column in enumerate(_native(part).T)}
        return Table(np.zeros(part.shape), columns, part_labels)

    shape = (matrix.shape[0], len(names) if names else matrix.shape[1])
    check_width(shape[1])
    unreadable = {j: str(matrix.dtype[j]) for j in range(len(names or ())) if matrix.dtype[j].kind in "Vc"}
    facts = {"has_labels": labels is not None, "unreadable": unreadable}
    return Source.of_rows(shape, rows, names and list(names), **facts)


def _native(array: Any) -> Any:
    if array.dtype.kind == "S":
        return np.char.decode(array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
