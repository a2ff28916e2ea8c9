"""Files that hold one matrix: NumPy's .npy and .npz, and svmlight (LIBSVM) text, which scikit-learn reads.

The columns of sparse files are known by their indices: index 3 is the column `f3`. svmlight counts from 0
or from 1, and a few rows need not show which, so a model finds its columns by those names.
Hashed features spread a few entries over billions of indices. Then only the columns in use are kept.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuami.data.columns import Column
from gpuami.data.labels import read_column
from gpuami.data.phrases import quote_some
from gpuami.data.schema import Kind, Schema
from gpuami.data.sparse import check_sparse
from gpuami.devices.base import is_sparse
from gpuami.files.guards import check_memory, check_rows, check_width, parsing
from gpuami.files.options import ReadOptions
from gpuami.files.roles import column_number
from gpuami.files.table import DataFile, FileTable, Wanted, counted_from
from gpuami.files.text.lines import Lines, TextBlock, in_chunks, join

MAX_EMPTY_COLUMNS = 1 << 20
MAX_INDEX = 2**31 - 1


def open_npy(path: Path, options: ReadOptions, schema: Schema | None) -> DataFile:
    with parsing(".npy"):
        array = np.lib.format.open_memmap(path, mode="r")  # refuses pickled objects
    return of_matrix(array, {}, options, schema)


def open_npz(path: Path, options: ReadOptions, schema: Schema | None) -> DataFile:
    with parsing(".npz"), path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        assert archive.zip is not None
        check_memory(sum(member.file_size for member in archive.zip.infolist()), "its arrays")
        keys = {key.lower(): key for key in archive.files}
        labels = np.asarray(archive[keys.pop("y")]) if "y" in keys else None
        if {"format", "shape", "data"} <= keys.keys():
            from scipy.sparse import load_npz

            check_rows((matrix := load_npz(path)).shape[0])
            check_sparse(matrix)
        elif "x" in keys or len(keys) == 1:
            matrix = np.asarray(archive[keys.get("x") or keys.popitem()[1]])
        else:
            raise ValueError(f"expected a sparse matrix or arrays X and y, not {quote_some(archive.files)}")
    if labels is not None and labels.shape not in (matrix.shape[:1], (*matrix.shape[:1], 1)):
        raise ValueError(f"y has shape {labels.shape}, but X has shape {matrix.shape}")
    return of_matrix(matrix, {} if labels is None else {"target": read_column(labels, "y")}, options, schema)


def of_matrix(matrix: Any, own: dict[str, Column], options: ReadOptions, schema: Schema | None) -> DataFile:
    """An array of numbers, text or records, or a sparse matrix."""
    names = matrix.dtype.names
    if matrix.ndim not in ((1,) if names else (1, 2)) or not (names or matrix.dtype.kind in "biufUS"):
        raise ValueError(f"expected a table of numbers or text, not {matrix.dtype} of shape {matrix.shape}")
    if not matrix.dtype.itemsize or 0 in matrix.shape[1:]:
        raise ValueError(f"the array, of shape {matrix.shape}, holds no data")
    if is_sparse(matrix):
        return _of_sparse(matrix.tocsr(), own, options, schema)
    matrix = matrix[:, None] if matrix.ndim == 1 and not names else matrix
    check_width(width := len(names) if names else matrix.shape[1])
    if matrix.dtype.kind in "biuf":
        return DataFile.of(FileTable(matrix, own=own), None)
    unreadable = {j: str(matrix.dtype[j]) for j in range(len(names or ())) if matrix.dtype[j].kind in "Vc"}
    fields = ([None] * len(matrix) if j in unreadable else matrix[name] for j, name in enumerate(names or ()))
    typed = (read_column(field, "X") for field in fields)
    columns = dict(enumerate(typed if names else map(Column.of, matrix.astype(str).T)))
    table = FileTable.of((len(matrix), width), columns, own=own)
    return DataFile.of(table, names and list(names), unreadable=unreadable)


def _of_sparse(matrix: Any, own: dict[str, Column], options: ReadOptions, schema: Schema | None) -> DataFile:
    """Where empty columns are left out, the others need names: the first column is `f1`."""
    width = matrix.shape[1]
    used = np.add(matrix.indices, 1, dtype=np.int64) if schema is None else _named_indices(schema)
    if used is not None and (schema is None or width - len(used) > MAX_EMPTY_COLUMNS):
        # The last column may be the target.
        kept = _kept_indices(np.append(used[used <= width], width), range(1, width + 1), options)
        if len(kept) < width:
            table = FileTable(_take_columns(matrix, kept - 1), own=own)
            return _of_indices(table, kept, width * (not schema))
    check_width(width)
    return DataFile.of(FileTable(matrix, own=own), None)


def _of_indices(table: FileTable, kept: NDArray[np.int64], width: int) -> DataFile:
    notes = [f"left out {width - len(kept):,} columns that have no entry"] * (width > len(kept))
    return DataFile.of(table, [f"f{index}" for index in kept.tolist()], notes=notes)


def open_svmlight(lines: Lines, options: ReadOptions, schema: Schema | None) -> DataFile:
    def table_of(matrix: Any, labels: Any, start: int) -> FileTable:
        own = {"target": Column(labels, kind=Kind.NUMBER)}
        return FileTable(_take_columns(matrix, kept), {}, own, counted_from(start))

    if schema is None:
        matrix, labels = _parse_svmlight(join(list(lines.blocks(None))))
        span = range(0 if options.index_base == 0 or (matrix.indices == 0).any() else 1, matrix.shape[1])
        kept = _kept_indices(matrix.indices, span, options)
        return _of_indices(table_of(matrix, labels, 0), kept, len(span))
    if (known := _named_indices(schema)) is not None:
        kept = _kept_indices(known, range(int(known.max()) + 1), options)
    elif (base := options.index_base) is not None:
        kept = base + np.arange(schema.n_columns)
    else:
        found = _parse_svmlight(TextBlock(lines.first_line, "".join(lines.head)))[0].indices
        if 0 not in found and schema.n_columns not in found:
            raise ValueError("the first rows do not show whether indices start at 0 or 1; give --index-base")
        kept = (0 not in found) + np.arange(schema.n_columns)

    def read(wanted: Wanted) -> Iterator[FileTable]:
        start = 0
        for blocks in in_chunks(lines.blocks(wanted.chunk_cells), wanted.chunk_cells):
            matrix, labels = _parse_svmlight(join(blocks))
            table = table_of(matrix, labels, start)  # an index that training never saw tells nothing
            if known is None and table.matrix.nnz < matrix.nnz:
                raise ValueError(f"the model has indices {kept[0]} to {kept[-1]}, but the file has others")
            if len(table):
                yield table
            start += len(table)

    names = None if known is None else [f"f{index}" for index in kept.tolist()]
    return DataFile(names, len(kept), read, has_labels=True)


def _parse_svmlight(block: TextBlock) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    try:
        return load_svmlight_file(io.BytesIO(block.text.encode()), zero_based=True)
    except OverflowError:
        cause = f"an index is beyond the limit of {MAX_INDEX:,}"
    except (ValueError, IndexError) as error:
        cause = str(error)
    # The library does not say where, so halve the lines until one is left.
    half = block.text.rfind("\n", 0, len(block.text) // 2) + 1 or block.text.index("\n") + 1
    if half < len(block.text):
        _parse_svmlight(TextBlock(block.first_line, block.text[:half]))
        _parse_svmlight(TextBlock(block.line_at(half), block.text[half:]))
    raise ValueError(f"line {block.first_line}: {cause}")


def _kept_indices(used: NDArray[Any], span: range, options: ReadOptions) -> NDArray[np.int64]:
    """All of `span`, or, if too much of it is empty, the indices that are `used` or that `options` name."""
    if len(span) > MAX_EMPTY_COLUMNS and len(span) - len(used := np.unique(used)) > MAX_EMPTY_COLUMNS:
        target = None if options.labels else options.target
        given = list(map(str, (target, *options.named_columns)))
        named = [int(text[1:]) for text in given if re.fullmatch(r"[fF][0-9]{1,18}", text)]
        # A position counts the empty columns before it too.
        first = span[: max(0, *map(column_number, given))]
        check_width(len(used) + len(first))
        wanted = np.array([index for index in named if index in span], np.int64)
        return np.unique(np.concatenate([used, wanted, np.arange(first.start, first.stop)]))
    check_width(len(span))
    return np.arange(span.start, span.stop)


def _take_columns(matrix: Any, kept: NDArray[np.int64]) -> Any:
    """`matrix[:, kept]` of a CSR matrix, for sorted indices. SciPy's takes memory for the whole width."""
    found = (places := pd.Index(kept).get_indexer(matrix.indices)) >= 0
    starts = np.append(0, np.cumsum(found))[matrix.indptr]
    return type(matrix)((matrix.data[found], places[found], starts), (matrix.shape[0], len(kept)))


def _named_indices(schema: Schema) -> NDArray[np.int64] | None:
    """The indices of a model's columns; None unless all have such names."""
    found = [re.fullmatch(r"f([0-9]{1,18})", str(name)) for name in schema.names or [""]]
    return np.array([int(match[1]) for match in found if match]) if all(found) else None
