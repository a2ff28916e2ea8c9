"""Dividing a table among workers: by columns to learn from it, and by rows to apply a model to it.

A *stripe* is a run of rows or columns that lies whole on one worker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from dask.array.dispatch import concatenate_lookup
from distributed import Future
from numpy.typing import NDArray

from gpuami.cluster import is_distributed
from gpuami.cluster.workers import Workers, own_share
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.intake import learn_table
from gpuami.data.schema import Schema, join_schemas
from gpuami.data.sparse import with_checked_chunks
from gpuami.devices import Hardware
from gpuami.devices.idioms import offsets
from gpuami.scoring.columns import learn_packed
from gpuami.tree.drift import Tally
from gpuami.tree.model import Model
from gpuami.tree.predict import Method, run_here


def shares(length: int, most: int) -> list[slice]:
    """`range(length)` in up to `most` nearly equal slices, of which none is empty unless all would be."""
    n = max(min(most, length), 1)
    return [slice(length * i // n, length * (i + 1) // n) for i in range(n)]


def known_shape(X: Any) -> tuple[int, int]:
    if np.isnan(X.shape).any():
        raise ValueError("X is a Dask array of unknown shape: call X.compute_chunk_sizes() first.")
    return X.shape


def stripes(workers: Workers, X: Any, axis: int, parts: list[slice]) -> list[list[list[Future]]]:
    """For each of `parts` along `axis`, the rows of chunks that `join` makes it from.

    Chunks are only cut here. Were Dask to merge them too, it could do so for all parts on one worker.
    """
    bounds = np.union1d(offsets(np.array(X.chunks[axis])), [part.start for part in parts])
    X = with_checked_chunks(X).rechunk({axis: tuple(np.diff(bounds).tolist())}, method="tasks")
    chunks = X.to_delayed()
    futures = iter(workers.client.compute(chunks.ravel().tolist()))
    grid = [[next(futures) for _ in row] for row in chunks]
    places = pairwise([*np.searchsorted(bounds, [part.start for part in parts]), len(bounds)])
    return [[row[start:stop] for row in grid] if axis else grid[start:stop] for start, stop in places]


def join(grid: list[list[Any]]) -> Any:
    """One matrix from rows of chunks."""

    def along(axis: int, chunks: list[Any]) -> Any:
        # One masked chunk among plain ones makes a masked array.
        richest = max(chunks, key=lambda chunk: getattr(chunk, "__array_priority__", 0))
        return chunks[0] if len(chunks) == 1 else concatenate_lookup.dispatch(type(richest))(chunks, axis)

    return along(0, [along(1, row) for row in grid])


@dataclass(frozen=True)
class ShardedTable:
    """Worker i holds all the rows of the columns `parts[i]`, as `matrices[i]`: numbers or genotypes."""

    workers: Workers
    shape: tuple[int, int]
    parts: list[slice]
    matrices: list[Future]

    def each(self, function: Callable[..., Any], *args: Any) -> list[Future]:
        """`function(matrix, part, *args)` on each worker."""
        shards = enumerate(zip(self.matrices, self.parts, strict=True))
        return [self.workers.submit(i, function, *shard, *args) for i, shard in shards]

    def read(self, function: Callable[..., Any], columns: NDArray[np.intp], *args: Any) -> NDArray[Any]:
        """`function(matrix, *args, its_own_columns)` of the workers that have any, joined."""
        futures = [
            self.workers.submit(i, function, self.matrices[i], *args, own - part.start)
            for i, part in enumerate(self.parts)
            if len(own := columns[(part.start <= columns) & (columns < part.stop)])
        ]
        return np.concatenate(self.workers.gather(futures))


def learn_stripe(grid: list[list[Any]], categorical: NDArray[np.bool_]) -> tuple[Schema, Any]:
    return learn_table(join(grid), categorical)


def learn_columns(X: Any, categorical_features: Any, whole: bool = False) -> tuple[Schema, ShardedTable]:
    """`learn_table` for a Dask array. Each worker gets some columns, or with `whole` one gets all."""
    n, d = known_shape(X)
    categorical = learn_table(np.zeros((min(n, 1), d), np.uint8), categorical_features)[0].categorical
    workers = Workers()
    parts = shares(d, 1 if whole else len(workers))
    grids = enumerate(stripes(workers, X, 1, parts))
    tables = [workers.submit(i, learn_stripe, grid, categorical[parts[i]]) for i, grid in grids]
    schemas, matrices = workers.unzip(tables)
    return join_schemas(workers.gather(schemas)), ShardedTable(workers, (n, d), parts, matrices)


def shard_table(X: Any, categorical_features: Any) -> tuple[Schema, ShardedTable]:
    """`learn_columns` for any table. Genotypes that are in a file stay there, for each worker to read."""
    if is_distributed(X):
        return learn_columns(X, categorical_features)
    schema, X = learn_packed(X, categorical_features)
    workers, is_packed = Workers(), isinstance(X, PackedGenotypes)
    parts = shares(schema.n_columns, len(workers))
    matrices = [workers.share(X[:, part].portable() if is_packed else X[:, part]) for part in parts]
    return schema, ShardedTable(workers, X.shape, parts, matrices)


def on_stripe(
    method: Method, model: Model, grid: list[list[Any]], hardware: Hardware, owner: str, glances: bool | None
) -> tuple[NDArray[Any], Tally | None]:
    tally = None if glances is None else Tally(glances)
    return run_here(method, model, join(grid), own_share(hardware), owner, tally), tally


def by_rows(
    method: Method, model: Model, X: Any, hardware: Hardware, owner: str, tally: Tally | None
) -> NDArray[Any]:
    """What `method` gives for all the rows, on the client. The workers' tallies are added to `tally`."""
    (n, d), workers = known_shape(X), Workers()
    if not n or not d:
        return run_here(method, model, np.empty((n, d)), hardware, owner, None)
    # Chunks of whole rows can stay where they are. Others are gathered, on as many workers as there are.
    starts = [part.start for part in shares(n, len(workers))] if X.numblocks[1] > 1 else [0]
    parts = [slice(*ends) for ends in pairwise(np.union1d(starts, np.cumsum(X.chunks[0])).tolist())]
    shared, glances, futures = workers.share(model), tally and tally.glances, []
    for i, grid in enumerate(stripes(workers, X, 0, parts)):
        worker = i * len(workers) // len(parts) if X.numblocks[1] > 1 else None
        futures.append(workers.submit(worker, on_stripe, method, shared, grid, hardware, owner, glances))
    results, tallies = zip(*workers.gather(futures), strict=True)
    if tally is not None:
        for part in tallies:
            tally.merge(part)
    return np.concatenate(results)
