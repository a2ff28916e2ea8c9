"""Putting a data file's columns on the workers, as a Dask array of plain numbers."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

from gpuami.cluster.columns import shares
from gpuami.cluster.workers import Workers
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.phrases import counted
from gpuami.data.schema import Schema, join_schemas
from gpuami.files.dataset import Dataset
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_part, read_training, summarise

READ_IN_PARTS = b"\x93NUM", b"PAR1"  # how .npy and Parquet files start


@dataclass(frozen=True, eq=False, kw_only=True)
class SpreadDataset(Dataset):
    """The features are on the cluster, and are already the numbers that `schema` describes."""

    schema: Schema

    def learn(self) -> tuple[Schema, Any]:
        return self.schema, self.features


def read_share(path: str, options: ReadOptions, worker: int, n_workers: int) -> tuple[Any, ...]:
    """A worker's matrix, and what the client needs to know. Only the first describes the rows."""
    if not Path(path).is_file():
        raise ValueError(f"a Dask worker cannot find {path}; put it where all workers see it by that name")
    data = read_part(path, options, True, lambda d: [*shares(d, n_workers), slice(0)][min(worker, d)])
    if not data.names:  # there are fewer columns than workers
        return None, (None, None)
    schema, matrix = data.learn()
    matrix = np.array(matrix) if isinstance(data.features, np.memmap) else matrix
    return matrix, (schema, None if worker else replace(data, features=None))


def read_spread(source: str, options: ReadOptions) -> Dataset:
    """`read_training` for a cluster. Workers read their own columns where the format allows it."""
    workers, start = Workers(), b""
    if source != "-" and Path(source).is_file():
        with Path(source).open("rb") as file:
            start = file.read(4)
    if start in READ_IN_PARTS:
        options = replace(options, labels=options.labels and str(Path(options.labels).absolute()))
        path, n = str(Path(source).absolute()), len(workers)
        tasks = [workers.submit(i, read_share, path, options, i, n) for i in range(n)]
        matrices, facts = workers.unzip(tasks)
        schemas, (data, *_) = zip(*workers.gather(facts), strict=True)
        parts = shares((schema := join_schemas(list(filter(None, schemas)))).n_columns, n)
        source += f", on {counted(len(parts), 'worker')}"
    elif isinstance((data := read_training(source, options)).features, PackedGenotypes):
        return data  # no call has been read yet, and each worker will be told which are its own
    else:
        schema, matrix = data.learn()
        parts = shares(schema.n_columns, len(workers))
        # What is scattered is lost if a worker dies, but a task would fill the scheduler.
        matrices = [
            workers.client.scatter(matrix[:, part], workers=[address], hash=False)
            for address, part in zip(workers.addresses, parts, strict=False)
        ]
    # The dtype is nominal: each chunk keeps its own.
    chunks = [
        da.from_delayed(matrix, (len(data.y), part.stop - part.start), np.float64)
        for matrix, part in zip(matrices, parts, strict=False)
    ]
    data = replace(
        data, features=da.concatenate(chunks, 1), names=schema.names, categorical=schema.categorical
    )
    data = SpreadDataset(**vars(data), schema=schema)
    return replace(data, summary=summarise(data, source, options, [])) if start in READ_IN_PARTS else data
