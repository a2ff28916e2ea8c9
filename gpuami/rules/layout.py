"""The arrays that rules read, and their dtypes."""

from typing import Any, NamedTuple

Array = Any  # a NumPy or a CuPy array

STOP = -1


class Branches(NamedTuple):
    """Where each node sends a value: one form for thresholds, bins and categories.

    A node owns branches `first[node]:first[node + 1]`, which are closed intervals, disjoint and
    ascending. A threshold t is [-inf, t] and [the next double above t, inf]; a category v is
    [v, v]. Several branches may share a child. A value in none of them stops at the node.

    Attributes:
        first: int64, shape (nodes + 1,).
        low: float64, shape (branches,).
        high: float64, shape (branches,).
        child: int32, shape (branches,).
        missing: int32, shape (nodes,). The child for NaN, or `STOP`.
    """

    first: Array
    low: Array
    high: Array
    child: Array
    missing: Array
