"""The array idioms on CuPy, with no wait for the device. CuPy's own versions take seconds to compile."""

import cupy
import numpy as np
from cupyx import jit

from gpuami.devices import idioms
from gpuami.devices.cuda import partition
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import unsigned
from gpuami.devices.cuda.teams import THREADS, item, over_items
from gpuami.rules.common import Array
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least


@Kernel
def fill_ranges(starts: Array, ends: Array, step: int, out: Array) -> None:
    i = item()
    if i < len(out):
        at = first_at_least(ends, 0, len(ends), i + 1)
        out[i] = starts[at] + step * (i - ends[at - 1] if at > 0 else i)


@idioms.repeat.register(cupy.ndarray)
def repeat(values: Array, sizes: Array, total: int) -> Array:
    out = cupy.empty(total, values.dtype)
    over_items(fill_ranges, total, values, cupy.cumsum(sizes, dtype=np.int64), 0, out)
    return out


@idioms.listed_ranges.register(cupy.ndarray)
def listed_ranges(starts: Array, first: Array, total: int) -> Array:
    """As int32, like `Level.rows`, so that kernels which take either are compiled once."""
    over_items(fill_ranges, total, starts, first[1:], 1, out := cupy.empty(total, np.int32))
    return out


@Kernel
def count_true(mask: Array, out: Array) -> None:
    """A block counts a row."""
    total = 0
    for column in range(jit.threadIdx.x, int64(mask.shape[1]), THREADS):
        total += mask[jit.blockIdx.x, column]
    if total > 0:
        jit.atomic_add(unsigned(out), jit.blockIdx.x, np.uint64(total))


@idioms.count_per_row.register(cupy.ndarray)
def count_per_row(mask: Array) -> Array:
    out = cupy.zeros(len(mask), np.int64)
    count_true.launch(len(mask), (THREADS,), mask, out)
    return out


@idioms.range_sums.register(cupy.ndarray)
def range_sums(values: Array, first: Array) -> Array:
    """Running sums may wrap around, which their differences undo."""
    return cupy.diff(cupy.cumsum(values, dtype=np.int64)[first[1:] - 1], prepend=0)


@idioms.bincount.register(cupy.ndarray)
def bincount(values: Array, size: int) -> Array:
    out = cupy.zeros(size, np.int32)
    partition.over_stretches(partition.bincount, len(values), values, out)
    return out
