"""Arithmetic on ranges, and the array idioms that NumPy and CuPy spell differently.

Those that dispatch take NumPy arrays here, and CuPy arrays once `cuda` is loaded.
"""

from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.rules.common import Array


def offsets(sizes: NDArray[Any]) -> NDArray[np.int64]:
    """Where each of several ranges begins when they are laid end to end, and where the last ends."""
    first = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=first[1:], dtype=np.int64)
    return first


def lengths(first: NDArray[Any]) -> NDArray[Any]:
    """The sizes that have these `offsets`. `np.diff` takes several times as long on a short array."""
    return first[1:] - first[:-1]


def ranges(starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.int64]:
    """Every position of each range in turn."""
    first = offsets(sizes)
    return np.arange(first[-1]) + (starts - first[:-1]).repeat(sizes)


def bits(n_values: int) -> int:
    """The bits that hold a number below `n_values`."""
    return int(n_values - 1).bit_length()


def read_only(array: NDArray[Any], dtype: Any = None) -> NDArray[Any]:
    """Kernels are compiled for each kind of array, so one from outside is made contiguous and read-only."""
    view = np.asarray(array, dtype, "C")
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


@singledispatch
def listed_ranges(starts: Array, first: Array, total: int) -> Array:
    """`ranges` on a device, given the `offsets` of the sizes, which end at `total`."""
    return ranges(starts, lengths(first))


@singledispatch
def repeat(values: Array, sizes: Array, total: int) -> Array:
    """Each value as many times as its size. The sizes sum to `total`."""
    return values.repeat(sizes)


@singledispatch
def range_sums(values: Array, first: Array) -> Array:
    """The sum of each range `first[i]:first[i + 1]`. None is empty, and they cover `values`."""
    return np.add.reduceat(values, first[:-1])


@singledispatch
def count_per_row(mask: Array) -> Array:
    """How many elements of each row of a boolean matrix are true."""
    return np.add.reduce(mask.view(np.uint8), axis=1, dtype=np.uint32).astype(np.int64)


@singledispatch
def bincount(values: Array, size: int) -> Array:
    """How often each number below `size` occurs in `values`."""
    return np.bincount(values, minlength=size)


def sum_by(xp: Any, values: Array, size: int, amounts: Array) -> Array:
    """As `bincount`, but the exact sums of int64 `amounts`."""
    sums = xp.zeros(size, np.uint64)
    xp.add.at(sums, values, amounts.view(np.uint64))
    return sums.view(np.int64)


def run_starts(xp: Any, ascending: Array) -> Array:
    """Where each stretch of equal elements begins, and the length of the array."""
    changes = xp.ones(len(ascending) + 1, bool)
    changes[1:-1] = ascending[1:] != ascending[:-1]
    return xp.flatnonzero(changes)
