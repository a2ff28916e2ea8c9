"""Work on a Dask cluster. This module imports no Dask; the others are imported only when they are needed."""

import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib.util import find_spec
from typing import Any

from gpuami.data.columns import is_instance


def is_distributed(X: Any) -> bool:
    """Whether `X` is a table on a cluster. With no client, a Dask array is computed here like any other."""
    if is_instance(X, "dask.array", "Array") and X.ndim == 2 and "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current() is not None
    return False


def connect(address: str | None) -> AbstractContextManager[Any]:
    """A context in which Dask arrays are computed by the scheduler at `address`. It gives the `Workers`."""
    if address is None:
        return nullcontext()
    if not (find_spec("dask") and find_spec("distributed")):
        raise ValueError("--scheduler needs Dask: pip install 'dask[array,distributed]'")
    from gpuami.cluster.workers import connection

    return connection(address)
