"""Parquet and Arrow, read by PyArrow."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from gpuami.files.libraries import reading, require
from gpuami.files.table import Source, Table, chunk_rows


def open_parquet(path: Path, stack: ExitStack) -> Source:
    parquet = require("pyarrow.parquet", "Parquet")
    import pyarrow as pa

    with reading("Parquet"):
        # Given a name, PyArrow would look for a URL in it. The buffer bounds a large row group.
        file = parquet.ParquetFile(stack.enter_context(pa.OSFile(str(path))), buffer_size=1 << 16)
        return _source("Parquet", file.schema_arrow, file.read, file.iter_batches)


def open_arrow(path: Path, stack: ExitStack) -> Source:
    pa = require("pyarrow", "Arrow")

    with reading("Arrow"):
        file = stack.enter_context(pa.memory_map(str(path)))
        if file.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(file)

    def slices(n_rows: int) -> Iterator[Any]:
        for batch in batches:
            yield from (batch.slice(start, n_rows) for start in range(0, batch.num_rows, n_rows))

    return _source("Arrow", reader.schema, reader.read_all, slices)


def _source(
    format_name: str, schema: Any, whole: Callable[[], Any], parts: Callable[[int], Iterable[Any]]
) -> Source:
    import pyarrow as pa

    # pandas stores a frame's index last, where it would be taken for the target.
    with reading(format_name):
        index = [
            name for name in (schema.pandas_metadata or {}).get("index_columns", []) if name in schema.names
        ]
        found = schema.names
    order = sorted(range(len(found)), key=lambda j: found[j] not in index)
    names = ["" if found[j].startswith("__index_level_") else found[j] for j in order]

    def to_frame(part: Any) -> pd.DataFrame:
        part.validate(full=True)
        table = pa.table(part).select(order).rename_columns([str(j) for j in range(len(order))])
        for j, kind in enumerate(table.schema.types):
            if pa.types.is_decimal(kind):  # by way of text, which rounds correctly
                table = table.set_column(j, str(j), table[j].cast(pa.string()).cast(pa.float64()))
        nullable = {pa.bool_(): pd.BooleanDtype()}
        return table.to_pandas(ignore_metadata=True, date_as_object=False, types_mapper=nullable.get)

    def read(as_text: Collection[int], chunk_cells: int | None) -> Iterator[Table]:
        start, n_rows = 0, chunk_rows(chunk_cells, len(names))
        with reading(format_name):
            for part in [whole()] if n_rows is None else parts(n_rows):
                if part.num_rows:
                    yield Table(to_frame(part)).starting_at(start)
                start += part.num_rows

    return Source(names, len(names), read)
