"""Applying a model to a Dask array. A row needs all its columns, so the array is divided by rows."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster.columns import join, known_shape, shares, stripes
from gpuami.cluster.workers import Workers, own_share
from gpuami.devices import Hardware
from gpuami.tree.model import Model

Method = Callable[[Model, Any, Hardware, str], NDArray[Any]]


def on_stripe(method: Method, model: Model, grid: list[list[Any]], hardware: Hardware, owner: str) -> Any:
    return method(model, join(grid), own_share(hardware), owner)


def by_rows(method: Method, model: Model, X: Any, hardware: Hardware | None, owner: str) -> NDArray[Any]:
    """What `method` gives for all the rows, on the client."""
    (n, d), workers, hardware = known_shape(X), Workers(), hardware or Hardware()
    if not n or not d:
        return method(model, np.empty((n, d)), hardware, owner)
    # Chunks of whole rows can stay where they are. Others are gathered, on as many workers as there are.
    starts = [part.start for part in shares(n, len(workers))] if X.numblocks[1] > 1 else [0]
    parts = [slice(*ends) for ends in pairwise(np.union1d(starts, np.cumsum(X.chunks[0])).tolist())]
    shared = workers.share(model)
    futures = [
        workers.submit(
            i * len(workers) // len(parts) if X.numblocks[1] > 1 else None,
            *(on_stripe, method, shared, grid, hardware, owner),
        )
        for i, grid in enumerate(stripes(workers, X, 0, parts))
    ]
    return np.concatenate(workers.gather(futures))
