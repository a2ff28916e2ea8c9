"""Arrow's own files, and Parquet: one file, or a folder of them as Spark, Hive, Dask and pandas write it."""

import json
import re
import struct
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset, fs, parquet

from gpuami.data.columns import Column
from gpuami.data.labels import read_column
from gpuami.data.phrases import counted, quote, quote_some
from gpuami.data.schema import Kind, Schema
from gpuami.files.formats import FORMATS
from gpuami.files.guards import check_memory, check_rows, check_width, parsing
from gpuami.files.options import ReadOptions
from gpuami.files.table import DataFile, FileTable, Wanted, counted_from

_INTERVAL = b"parquet.interval"  # our name for the type, which PyArrow reads as plain bytes
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")
# Table formats whose folders also hold deleted rows. Only their logs say which files count.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_HIDDEN = re.compile(r"(^|/)[._](?![^/]*=[^/]*/)")  # but a folder such as _day=3 is a partition
_NO_DATA = (".crc", ".md", ".json", ".ini", ".db", ".log")
_DICTIONARY_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_TEXT_TYPES = pa.string(), pa.large_string()
# Spark's INT96 times would wrap around in nanoseconds, which end in the year 2262.
_SETTINGS: dict[str, Any] = {"coerce_int96_timestamp_unit": "us"}
_BUFFERED = {"use_buffered_stream": True, "buffer_size": 1 << 16, "pre_buffer": False}

# Gives Arrow tables of the fields at some positions, with up to so many rows (None: one table).
Parts = Callable[[list[int], int | None], Iterable[Any]]


def open_arrow(path: Path, options: ReadOptions, model: Schema | None) -> DataFile:
    def batches() -> Any:
        file.seek(0)
        if file.read_at(6, 0) != b"ARROW1":
            return pa.ipc.open_stream(file)
        found = map((stored := pa.ipc.open_file(file)).get_batch, range(stored.num_record_batches))
        return pa.RecordBatchReader.from_batches(stored.schema, found)

    def parts(fields: list[int], n_rows: int | None) -> Iterator[Any]:
        held, total = [], 0
        for batch in (pa.table(stored.select(fields)) for stored in batches()):
            if n_rows:
                yield from (batch.slice(i, n_rows) for i in range(0, len(batch), n_rows))
            else:
                _check_size(total := total + len(batch), batch.schema)
                held.append(batch)
        yield from [pa.concat_tables(held)] if held else []

    with parsing("Arrow"):
        file = pa.memory_map(str(path))  # it is unmapped when the last table is dropped
        schema = batches().schema
        return _of_arrow("Arrow", schema, parts, _range_index([schema], lambda: [sum(map(len, batches()))]))


def open_parquet(source: Path, options: ReadOptions, model: Schema | None) -> DataFile:
    folder = source.absolute() if source.is_dir() else source.absolute().parent
    names = _part_files(folder) if source.is_dir() else [source.name]
    footers, schemas = [], {}
    for name in names:
        with parsing("Parquet", name if source.is_dir() else None), pa.OSFile(str(folder / name)) as file:
            opened = parquet.ParquetFile(file, **_SETTINGS)
            footers.append(opened.metadata)
            schemas[name] = opened.schema_arrow
    schema, notes = _join_schemas(schemas)
    found = (unquote(part.split("=")[0]) for name in names for part in Path(name).parent.parts if "=" in part)
    keys = [pa.field(key, pa.string()) for key in dict.fromkeys(found) if key not in schema.names]

    def parts(fields: list[int], n_rows: int | None) -> Iterable[Any]:
        if len(set(schema.names)) < len(schema) and not source.is_dir():  # a dataset needs distinct names
            return [parquet.ParquetFile(pa.OSFile(str(source)), **_SETTINGS).read().select(fields)]
        groups = [footer.row_group(i) for footer in footers for i in range(footer.num_row_groups)]
        wanted = _with_dictionaries([schema.field(j) for j in fields], groups, keys)
        encoded = [field.name for field in wanted if pa.types.is_dictionary(field.type)]
        # The buffer bounds a large row group. Without a file system, PyArrow would look for a URL in a name.
        form = dataset.ParquetFileFormat(dictionary_columns=encoded, **_SETTINGS | _BUFFERED)
        paths, hive = [str(folder / name) for name in names], dataset.HivePartitioning(pa.schema(keys))
        files = dataset.dataset(paths, wanted, form, fs.LocalFileSystem(), hive, str(folder))
        if n_rows:
            return map(pa.table, files.to_batches(batch_size=n_rows, batch_readahead=0, fragment_readahead=0))
        _check_size(total := sum(footer.num_rows for footer in footers), wanted)
        check_memory(sum(group.total_byte_size for group in groups), f"{total:,} rows")
        return [files.to_table()]

    with parsing("Parquet"):
        schema = _with_partitions(schema, keys, footers[0])
        index = _range_index([*schemas.values()], lambda: [footer.num_rows for footer in footers])
        return replace(_of_arrow("Parquet", schema, parts, index, {key.name for key in keys}), notes=notes)


def _of_arrow(
    format_name: str, schema: Any, parts: Parts, index: dict[str, list[range]], untyped: Collection[str] = ()
) -> DataFile:
    """Puts a stored pandas index first. The columns `untyped` are text whose type is still to be decided."""
    found, stored = schema.names, _index_columns(schema)
    # pandas stores a frame's index last, where it would be taken for the target.
    order = dict(enumerate(sorted(range(len(found)), key=lambda i: found[i] not in stored), len(index)))
    fields = {j: schema.field(i) for j, i in order.items()}
    names = [*index, *("" if found[i].startswith(_UNNAMED_INDEX) else found[i] for i in order.values())]
    check_width(len(names))
    unreadable = {j: held for j, field in fields.items() if (held := _nested(field.type))}

    def read(wanted: Wanted) -> Iterator[FileTable]:
        places = [j for j in order if j not in unreadable and (wanted.needed is None or j in wanted.needed)]
        start, numbers = 0, chain(*chain(*index.values()))
        with parsing(format_name):
            for part in filter(len, parts([order[j] for j in places], wanted.n_rows(len(names)))):
                part.validate(full=True)
                columns = {j: Column(np.full(len(part), -1), kind=Kind.TEXT) for j in unreadable}
                if index:
                    columns[0] = read_column(np.fromiter(islice(numbers, len(part)), np.int64), "")
                for j, column in zip(places, part.columns, strict=True):
                    columns[j] = _read(column, fields[j], j in wanted.as_text, fields[j].name in untyped)
                yield FileTable.of((len(part), len(names)), columns, locate=counted_from(start))
                start += len(part)

    n_index = len(index) + sum(name in stored for name in found)
    return DataFile(names, len(names), read, n_index=n_index, unreadable=unreadable)


def _index_columns(schema: Any) -> list[Any]:
    return (schema.pandas_metadata or {}).get("index_columns") or [None]


def _check_size(n_rows: int, schema: Any) -> None:
    """Refuse rows that would not fit in memory. A small file can hold many, since repeats compress."""
    sizes = (max(kind.bit_width // 8, 1) if pa.types.is_primitive(kind) else 8 for kind in schema.types)
    check_rows(n_rows, sum(sizes))


def _range_index(schemas: list[Any], count_rows: Callable[[], list[int]]) -> dict[str, list[range]]:
    """The name of the index that pandas stored as a range in each file's schema, and those ranges."""
    stored: list[Any] = [_index_columns(schema)[0] for schema in schemas]
    if not all(isinstance(each, dict) and each["name"] == stored[0]["name"] for each in stored):
        return {}
    name = "" if stored[0]["name"] is None else str(stored[0]["name"])
    ranges = [range(each["start"], each["stop"], each["step"]) for each in stored]
    is_plain = not name and ranges[0] == range(len(ranges[0]))  # row numbers are no ids
    # A range goes stale if the table is cut or split after it leaves pandas.
    is_unused = is_plain or name in schemas[0].names or list(map(len, ranges)) != count_rows()
    return {} if is_unused else {name: ranges}


def _nested(kind: Any) -> str:
    """`lists` for `list<element: int64>`, and "" for a type that has one value a row."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_dictionary(kind):
        return _nested(kind.value_type)
    return f"{str(kind).partition('<')[0]}s" if pa.types.is_nested(kind) or pa.types.is_interval(kind) else ""


def _read(column: Any, field: Any, is_exact: bool, is_untyped: bool) -> Column:
    """A column of any type. One that `is_exact` keeps every digit."""
    if is_untyped:
        return Column.of(column.to_numpy())
    marks = field.metadata or {}
    extension, settings = marks.get(b"ARROW:extension:name"), marks.get(b"ARROW:extension:metadata", b"")
    if isinstance(kind := column.type, pa.BaseExtensionType):
        extension, settings = kind.extension_name.encode(), getattr(kind, "__arrow_ext_serialize__", bytes)()
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], kind := kind.storage_type)
    if extension == b"arrow.uuid":
        column = [cell and str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()]
    elif extension == b"pandas.period":
        ordinals = column.fill_null(pd.NaT.value).to_numpy()
        column = pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(settings)["freq"])
    elif extension == _INTERVAL:  # a month counts as 30 days, as in SQL
        spans = (cell and struct.unpack("<3I", cell) for cell in column.to_pylist())
        column = np.array([s and (30 * s[0] + s[1]) * 86_400_000 + s[2] for s in spans], "m8[ms]")
    elif pa.types.is_decimal(kind) and is_exact:
        return Column.of([value if value is None else f"{value:f}" for value in column.to_pylist()])
    elif pa.types.is_decimal(kind):  # by way of text, which rounds correctly
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not column.null_count):
        return Column(column.to_numpy(), kind=Kind.NUMBER)  # at a third of the cost, in a wide table
    return read_column(column, field.name)


def _join_schemas(schemas: dict[str, Any]) -> tuple[Any, list[str]]:
    """The schema that holds all the files, and notes. Columns may have been added, and types widened."""
    fullest, schema = max(schemas.items(), key=lambda item: len(item[1]))
    notes = [counted(len(schemas), "file")] * (len(schemas) > 1)
    if all(other.equals(schema) for other in schemas.values()):
        return schema, notes

    for title, other in schemas.items():
        if extra := set(other.names) - set(schema.names):
            raise ValueError(
                f"{quote(title)} has a column {quote(min(extra))} that {quote(fullest)} lacks, "
                "so they are not parts of one table; give one file's name"
            )
    if lacking := {name for other in schemas.values() for name in set(schema.names) - set(other.names)}:
        notes.append(f"some files lack {quote_some(sorted(lacking))}, which is missing in their rows")
    plain = [pa.schema(map(_without_dictionary, each), each.metadata) for each in (schema, *schemas.values())]
    try:
        return pa.unify_schemas(plain, promote_options="permissive"), notes
    except pa.ArrowException as error:
        raise ValueError(f"its files differ in the type of a column ({error}); write them with one") from None


def _without_dictionary(field: Any) -> Any:
    return field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field


def _with_dictionaries(fields: list[Any], groups: list[Any], keys: list[Any]) -> Any:
    """Text that is stored as a dictionary is read as one. No footer says how far it would expand."""
    texts = {field.name for field in fields if field.type in _TEXT_TYPES and not field.metadata}
    texts -= {key.name for key in keys}
    for chunk in (group.column(j) for group in groups if texts for j in range(group.num_columns)):
        if not (chunk.has_dictionary_page and _DICTIONARY_ENCODINGS.issuperset(chunk.encodings)):
            texts.discard(chunk.path_in_schema)
    return pa.schema(f.with_type(pa.dictionary("int32", f.type)) if f.name in texts else f for f in fields)


def _with_partitions(schema: Any, keys: list[Any], footer: Any) -> Any:
    """Partition columns go where pandas had them, or else first, so that none becomes the target."""
    stored = map(footer.schema.column, range(footer.num_columns))
    marks = {c.path: {"ARROW:extension:name": _INTERVAL} for c in stored if c.converted_type == "INTERVAL"}
    fields = [pa.field(f.name, f.type, metadata=marks.get(f.name, f.metadata)) for f in (*keys, *schema)]
    places = {column["name"]: j for j, column in enumerate((schema.pandas_metadata or {}).get("columns", []))}
    if keys and all(key.name in places for key in keys):
        fields.sort(key=lambda field: places.get(field.name, len(places)))
    return pa.schema(fields, schema.metadata)


def _part_files(folder: Path) -> list[str]:
    """The Parquet files under `folder`, in the order of their names, with part-2 before part-10."""
    for pattern, name in _TABLE_LOGS.items():
        if any(folder.glob(pattern)):
            raise ValueError(f"this is a {name} table, which gpuami cannot read; export it as plain Parquet")
    parts, others = [], []
    for found in fs.LocalFileSystem().get_file_info(fs.FileSelector(str(folder), recursive=True)):
        path = Path(found.path)
        if found.is_file and not _HIDDEN.search(name := path.relative_to(folder).as_posix()):
            with path.open("rb") as file:  # Hive gives its files no extension
                if file.read(4) == b"PAR1" or path.suffix.lower() in FORMATS["parquet"].suffixes:
                    parts.append(name)
                elif found.size and path.suffix.lower() not in _NO_DATA:
                    others.append(name)
    if others or not parts:
        fault = f"{quote(min(others))} in this folder is not Parquet; move it, or" if parts else ""
        raise ValueError(f"{fault or 'this folder has no Parquet files;'} give one file's name")
    return sorted(sorted(parts), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
