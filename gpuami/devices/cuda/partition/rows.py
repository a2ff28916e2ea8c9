"""Counting a level's rows by bucket, and regrouping them.

A level's rows fall into few buckets, and atomics on one address run one at a time. So a block takes a
*stretch* of rows and counts it in shared memory, in a window of buckets from the stretch's lowest.
Only buckets beyond the window go straight to global memory.
"""

from typing import Any

import numpy as np
from cupyx import jit
from numpy import uint64

from gpuami.devices.cuda.binning import Dense, read
from gpuami.devices.cuda.grids import THREADS, item, owner
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import unsigned
from gpuami.rules.common import Array, Branches
from gpuami.rules.lanes import Lane, int64
from gpuami.rules.routing import child_of

STRETCH = 8 * THREADS
WINDOW = 1024
MOST_BUCKETS = 2**31 - 1


@Kernel
def take(matrix: Dense, rows: Array, first_row: Array, columns: Array, out: Array) -> None:
    i = item()
    if i < len(rows):
        out[i] = read(matrix, rows[i], columns[owner(first_row, i)])


@Kernel
def assign(values: Array, first_entry: Array, segments: Array, branches: Branches, buckets: Array) -> None:
    """`segments` has three rows: each one's node, its first bucket, and its node's classes."""
    i = item()
    if i < len(values):
        own = owner(first_entry, i)
        buckets[i] = segments[1, own] + child_of(branches, segments[0, own], values[i]) * segments[2, own]


def over_stretches(kernel: Kernel, n_items: int, *arguments: Any) -> None:
    kernel.launch(-(-n_items // STRETCH), (THREADS,), *arguments)


def own_items(length: int) -> tuple[int, int]:
    """This thread's first item, and the end of its block's stretch. It takes every `THREADS`-th."""
    start = int64(jit.blockIdx.x) * STRETCH
    return start + jit.threadIdx.x, min(start + STRETCH, length)


def clear(window: Array) -> None:
    for at in range(jit.threadIdx.x, WINDOW, THREADS):
        window[at] = uint64(0)
    jit.syncthreads()


def add_to_bucket(window: Array, lowest: int, sums: Array, bucket: int, amount: int) -> Lane:
    """Adds to a bucket's sum, in the window if it lies there, and returns the sum before."""
    if bucket - lowest < WINDOW:
        return jit.atomic_add(window, bucket - lowest, uint64(amount))
    return jit.atomic_add(unsigned(sums), bucket, uint64(amount))


def flush(window: Array, lowest: int, sums: Array) -> None:
    """Adds the window to `sums`, and leaves in it what they were before."""
    jit.syncthreads()
    for at in range(jit.threadIdx.x, WINDOW, THREADS):
        if window[at] > 0:
            window[at] = jit.atomic_add(unsigned(sums), lowest + at, window[at])


def count_stretch(buckets: Array, lowest: int, counts: Array) -> None:
    window = jit.shared_memory(np.uint32, WINDOW)
    clear(window)
    start, stop = own_items(len(buckets))
    for i in range(start, stop, THREADS):
        add_to_bucket(window, lowest, counts, buckets[i], 1)
    flush(window, lowest, counts)


@Kernel
def bincount(values: Array, counts: Array) -> None:
    count_stretch(values, 0, counts)


@Kernel
def scatter(payload: Array, buckets: Array, cursors: Array, out: Array) -> None:
    """A block counts its stretch, claims that much of each bucket's place, and fills it in no fixed order.

    `cursors` has shape (2, buckets): where each one's place begins, and whether it is kept.
    """
    window = jit.shared_memory(np.uint32, WINDOW)
    least = jit.shared_memory(np.int32, 1)
    if jit.threadIdx.x == 0:
        least[0] = MOST_BUCKETS
    clear(window)
    (start, stop), lowest = own_items(len(payload)), MOST_BUCKETS
    for i in range(start, stop, THREADS):
        lowest = min(lowest, int64(buckets[i]))
    jit.atomic_min(least, 0, lowest)
    jit.syncthreads()
    lowest = int64(least[0])
    for i in range(start, stop, THREADS):
        if cursors[1, buckets[i]] > 0 and buckets[i] - lowest < WINDOW:
            add_to_bucket(window, lowest, cursors, buckets[i], 1)
    flush(window, lowest, cursors)
    jit.syncthreads()
    for i in range(start, stop, THREADS):
        if cursors[1, buckets[i]] > 0:
            out[add_to_bucket(window, lowest, cursors, buckets[i], 1)] = payload[i]
