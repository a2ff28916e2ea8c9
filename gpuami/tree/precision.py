"""Branches for floats of another precision than in training.

0.1 as a float32 is not 0.1 as a float64, yet the same decimal must take the same branch. Moving the
ends of each interval sees to that, at no cost for each row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.schema import Schema
from gpuami.devices.trees import Trees
from gpuami.rules.common import Branches

Floats = NDArray[np.float64]
NARROW = {32: np.float32, 16: np.float16}


def as_decimals(values: NDArray[Any]) -> Floats:
    """Narrow floats as the shortest decimals that stand for them: 0.1, not 0.10000000149."""
    distinct, positions = np.unique(values, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[positions]


def _last_at_most(limit: Floats, dtype: Any, read: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
    """The largest float of that type that is read as no more than `limit`."""
    nearest = limit.astype(dtype)
    return np.where(read(nearest) > limit, np.nextafter(nearest, dtype(-np.inf)), nearest)


def _last_rounding_to(limit: Floats, dtype: Any) -> Floats:
    """The largest double that rounds to a float of that type of no more than `limit`."""
    last = _last_at_most(limit, dtype, np.asarray)
    overflow = 2.0 ** np.finfo(dtype).maxexp  # in rounding, infinity stands for this number
    pair = np.array([last, np.nextafter(last, dtype(np.inf))], np.float64).clip(-overflow, overflow)
    middle = np.where(last == np.inf, np.inf, pair.mean(axis=0))
    return np.where(middle.astype(dtype) > last, np.nextafter(middle, -np.inf), middle)


@np.errstate(over="ignore")
def branches_for(tree: Trees, schema: Schema, given: NDArray[np.uint8] | None = None) -> Branches:
    """The tree's branches for columns of `given` bits, shape (d,); by default for doubles.

    Where training had narrow floats, a wider value goes where it would once rounded to them. A value
    that is narrower than in training goes where its decimal would, or to the category that rounds to it.
    """
    branches = tree.branches
    owner = np.arange(tree.n_nodes).repeat(np.diff(branches.first))
    column = tree.column[owner]
    trained, now = schema.bits[column], np.full(len(column), 64) if given is None else given[column]
    if (trained == now).all():
        return branches
    low, high, point = branches.low.copy(), branches.high.copy(), branches.low == branches.high
    for bits, dtype in NARROW.items():
        wider = (trained == bits) & (now > bits)
        low[wider] = -_last_rounding_to(-low[wider], dtype)
        high[wider] = _last_rounding_to(high[wider], dtype)
        narrower = (now == bits) & (trained > bits)
        span, category = narrower & ~point, narrower & point
        # The doubles between two narrow floats go right, so that a threshold leaves no gap.
        below = _last_at_most(np.nextafter(low[span], -np.inf), dtype, as_decimals).astype(np.float64)
        low[span] = np.where(low[span] == -np.inf, -np.inf, np.nextafter(below, np.inf))
        high[span] = _last_at_most(high[span], dtype, as_decimals)
        low[category] = high[category] = high[category].astype(dtype)
        merged = category[1:] & category[:-1] & (high[1:] == high[:-1]) & (owner[1:] == owner[:-1])
        if (confused := np.flatnonzero(merged & (np.diff(branches.child) != 0))).size:
            first, second = branches.low[confused[0] : confused[0] + 2].tolist()
            raise ValueError(
                f"Column {schema.name(column[confused[0]])!r} is float{bits}, which cannot tell the model's "
                f"categories {first!r} and {second!r} apart: give it as float{trained[confused[0]]}."
            )
    return branches._replace(low=low, high=high)
