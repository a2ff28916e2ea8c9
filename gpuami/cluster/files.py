"""Putting a data file's columns on the workers, as a Dask array of plain numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask.array as da
import numpy as np
from distributed import Future

from gpuami.cluster.columns import shares
from gpuami.cluster.workers import Workers
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.phrases import counted
from gpuami.data.schema import Schema, join_schemas
from gpuami.files.dataset import Dataset
from gpuami.files.label_file import LabelFile
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_training
from gpuami.files.roles import column_name, find_name, roles_for_training
from gpuami.files.sources import open_source

Reader = Callable[[str, ReadOptions, slice], Dataset]  # gives a run of the file's feature columns


@dataclass(frozen=True, eq=False, kw_only=True)
class SpreadDataset(Dataset):
    """The features are on the cluster, and are already the numbers that `schema` describes."""

    schema: Schema

    def learn(self) -> tuple[Schema, Any]:
        return self.schema, self.features


def read_npy(path: str, options: ReadOptions, part: slice) -> Dataset:
    """The file is mapped, so the columns that are ignored are never loaded."""
    with open_source(path, options) as file:
        others = roles_for_training(file, options, True).features
    del others[part]
    data = read_training(path, replace(options, ignore=(*options.ignore, *(j + 1 for j in others))))
    return replace(data, features=np.array(data.features)) if isinstance(data.features, np.memmap) else data


def read_parquet(path: str, options: ReadOptions, part: slice) -> Dataset:
    """Copies the columns to a file of their own, which is then read by the rules for any file."""
    with open_source(path, options) as file:
        roles, names = roles_for_training(file, options, True), file.names or []
    import pyarrow as pa
    from pyarrow import feather, parquet

    def name(given: str | int) -> str:
        return names[find_name(given, names, len(names), "--categorical")]

    kept = dict.fromkeys(names[j] for j in sorted([*roles.features[part], *roles.aside]) if names[j])
    with pa.OSFile(path) as opened:
        table = parquet.ParquetFile(opened, coerce_int96_timestamp_unit="us").read(
            list(kept), use_pandas_metadata=True
        )
    # Positions change in the copy, so the options must give names.
    named: dict[str, Any] = {
        role: names[j] or None for role in ("target", "id") if (j := getattr(roles, role)) is not None
    }
    for role, given in options.sides:
        column = names[roles.sides[role, given]] if (role, given) in roles.sides else given
        named[role] = (*named.get(role, ()), column) if isinstance(getattr(options, role), tuple) else column
    if options.categorical != ("all",) or "all" in names:
        named["categorical"] = tuple(column for column in map(name, options.categorical) if column in kept)
    index = set(table.column_names).intersection(names).difference(kept)
    with TemporaryDirectory() as folder:
        feather.write_feather(table, copy := str(Path(folder, "columns.arrow")), "uncompressed")
        del table
        try:
            return read_training(copy, replace(options, input_format=None, ignore=tuple(index), **named))
        except ValueError as error:
            raise ValueError(str(error).replace(copy, path)) from None


READERS: dict[bytes, Reader] = {b"\x93NUM": read_npy, b"PAR1": read_parquet}


def read_part(reader: Reader, path: str, options: ReadOptions, part: slice) -> tuple[Any, ...]:
    """The matrix, and what the client needs to know. Only the first part repeats what describes the rows."""
    if not Path(path).is_file():
        raise ValueError(f"a Dask worker cannot find {path}; put it where all workers see it by that name")
    data = reader(path, options, part)
    schema, matrix = data.learn()
    return matrix, (schema, None if part.start else replace(data, features=None))


def read_spread(source: str, options: ReadOptions) -> Dataset:
    """`read_training` for a cluster. Workers read their own columns where the format allows it."""
    workers, reader = Workers(), None
    if source != "-" and Path(source).is_file() and not options.number_repeats:
        with Path(source).open("rb") as file:
            reader = READERS.get(file.read(4))
    if reader:
        data, schema, parts, matrices = read_on_workers(workers, reader, source, options)
    elif isinstance((data := read_training(source, options)).features, PackedGenotypes):
        return data  # no call has been read yet, and each worker will be told which are its own
    else:
        data, schema, parts, matrices = scatter(workers, data)
    # The dtype is nominal: each chunk keeps its own.
    chunks = [
        da.from_delayed(matrix, (len(data.y), part.stop - part.start), np.float64)
        for matrix, part in zip(matrices, parts, strict=True)
    ]
    known = {
        "features": da.concatenate(chunks, axis=1),
        "names": schema.names,
        "categorical": schema.categorical,
    }
    return SpreadDataset(**vars(data) | known, schema=schema)


Placed = tuple[Dataset, Schema, list[slice], list[Future]]


def scatter(workers: Workers, data: Dataset) -> Placed:
    """Sends a table that was read here. It is lost if a worker dies, but a task would fill the scheduler."""
    schema, matrix = data.learn()
    parts = shares(schema.n_columns, len(workers))
    matrices = [
        workers.client.scatter(matrix[:, part], workers=[address], hash=False)
        for address, part in zip(workers.addresses, parts, strict=False)
    ]
    return data, schema, parts, matrices


def read_on_workers(workers: Workers, reader: Reader, source: str, options: ReadOptions) -> Placed:
    with open_source(source, options) as file:
        roles = roles_for_training(file, options, True)
        ids = roles.id
        if options.labels:
            LabelFile(options, file, roles, None)  # it may find ids among the features
        if roles.id != ids:  # which every worker needs
            options = replace(options, id=column_name(file, roles.id or 0))
    if roles.family is not None:
        return scatter(workers, read_training(source, options))
    parts = shares(len(roles.features), len(workers))
    options = replace(options, labels=options.labels and str(Path(options.labels).absolute()))
    path = str(Path(source).absolute())
    read = [workers.submit(i, read_part, reader, path, options, part) for i, part in enumerate(parts)]
    matrices, facts = workers.unzip(read)
    schemas, (data, *_) = zip(*workers.gather(facts), strict=True)
    names = [name for schema in schemas for name in schema.names]
    schema = replace(join_schemas(list(schemas)), names=names)
    summary = (
        f"Read {counted(len(data.y), 'row')} x {counted(len(names), 'column')} from {source}, "
        f"on {counted(len(parts), 'worker')}; {schema.categorical.sum():,} categorical; {data.target_note}"
    ) + f"; left out {data.n_unlabelled:,} with no label" * bool(data.n_unlabelled)
    return replace(data, summary=summary), schema, parts, matrices
