"""The array idioms on CuPy, with no wait for the device. CuPy's own versions take seconds to compile."""

import cupy
import numpy as np
from cupyx import jit

from gpuami.devices import idioms
from gpuami.devices.cuda import partition
from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.grids import THREADS, item, over_items, over_tiles, owner
from gpuami.rules.common import Array
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least


@Kernel
def fill_repeats(values: Array, ends: Array, out: Array) -> None:
    i = item()
    if i < len(out):
        out[i] = values[first_at_least(ends, 0, len(ends), i + 1)]


@idioms.repeat.register(cupy.ndarray)
def repeat(values: Array, sizes: Array, total: int) -> Array:
    out = cupy.empty(total, values.dtype)
    if total:
        over_items(fill_repeats, total, values, cupy.cumsum(sizes, dtype=np.int64), out)
    return out


@Kernel
def fill_ranges(starts: Array, first: Array, out: Array) -> None:
    i = item()
    if i < len(out):
        at = owner(first, i)
        out[i] = starts[at] + i - first[at]


@idioms.listed_ranges.register(cupy.ndarray)
def listed_ranges(starts: Array, first: Array, total: int) -> Array:
    """As int32, like `Level.rows`, so that kernels which take either are compiled once."""
    out = cupy.empty(total, np.int32)
    over_items(fill_ranges, total, starts, first, out)
    return out


@Kernel
def count_rows(mask: Array, out: Array) -> None:
    """A block counts a row."""
    total = 0
    for column in range(jit.threadIdx.x, int64(mask.shape[1]), THREADS):
        total += mask[jit.blockIdx.x, column]
    if total > 0:
        jit.atomic_add(out, jit.blockIdx.x, total)


@idioms.count_per_row.register(cupy.ndarray)
def count_per_row(mask: Array) -> Array:
    out = cupy.zeros(len(mask), np.int32)
    count_rows.launch(len(mask), (THREADS,), mask, out)
    return out


@Kernel
def subtract_ends(sums: Array, first: Array, out: Array) -> None:
    i = item()
    if i < len(out):
        out[i] = sums[first[i + 1] - 1] - (sums[first[i] - 1] if i > 0 else 0)


@idioms.range_sums.register(cupy.ndarray)
def range_sums(values: Array, first: Array) -> Array:
    """Running sums may wrap around, which their differences undo."""
    out = cupy.empty(len(first) - 1, np.int64)
    over_items(subtract_ends, len(out), cupy.cumsum(values, dtype=np.int64), first, out)
    return out


@idioms.bincount.register(cupy.ndarray)
def bincount(values: Array, size: int, weights: Array | None = None) -> Array:
    out, weights = cupy.zeros(size, np.int32), cupy.empty(0, np.int32) if weights is None else weights
    partition.over_stretches(partition.bincount, len(values), values, weights, out)
    return out


@idioms.gather_columns.register(cupy.ndarray)
def gather_columns(codes: Array, rows: Array, first_row: Array, positions: Array) -> Array:
    out = cupy.empty((len(rows), positions.shape[1]), codes.dtype)
    over_tiles(partition.gather, out.shape, codes, rows, first_row, positions, out, rows[:0])
    return out
