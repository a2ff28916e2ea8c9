"""Applying a model to a Dask array. A row needs all its columns, so the array is divided by rows."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.cluster.columns import join, known_shape, shares, stripes
from gpuami.cluster.workers import Workers, own_share
from gpuami.devices import Hardware
from gpuami.tree.drift import Tally
from gpuami.tree.model import Model
from gpuami.tree.predict import Method, run_here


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
    shared = workers.share(model)
    futures = [
        workers.submit(
            i * len(workers) // len(parts) if X.numblocks[1] > 1 else None,
            *(on_stripe, method, shared, grid, hardware, owner, tally and tally.glances),
        )
        for i, grid in enumerate(stripes(workers, X, 0, parts))
    ]
    results, tallies = zip(*workers.gather(futures), strict=True)
    if tally is not None:
        for part in tallies:
            tally.merge(part)
    return np.concatenate(results)
