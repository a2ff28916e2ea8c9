"""Sending a level's rows to their children."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.level import Level
from gpuami.devices.numpy.arrays import by_lanes, read
from gpuami.rules.common import Array, Branches
from gpuami.rules.routing import child_of


def take(device: Device, matrix: Matrix, level: Level, columns: NDArray[Any]) -> Array:
    column = columns.repeat(level.sizes)
    return by_lanes(
        device, lambda part: read(matrix, level.rows[part], column[part]), len(column), np.float64
    )


def assign(
    device: Device,
    values: Array,
    level: Level,
    branches: Branches,
    first_bucket: NDArray[np.int64],
    n_buckets: int,
) -> tuple[Array, NDArray[np.int64]]:
    segments = np.arange(len(first_bucket), dtype=np.int32).repeat(level.totals)
    segment_node = level.segment_node

    def buckets_of(part: slice) -> NDArray[Any]:
        node = segment_node[segments[part]]
        return first_bucket[segments[part]] + child_of(branches, node, values[part]) * level.n_classes[node]

    of_entry = by_lanes(device, buckets_of, len(values), np.int64)
    return of_entry, np.bincount(of_entry, minlength=n_buckets)


def partition(payload: Array, bucket: Array, counts: NDArray[np.int64], kept: NDArray[np.bool_]) -> Array:
    n_kept = np.count_nonzero(kept)
    rank = np.where(kept, kept.cumsum() - 1, n_kept).astype(np.min_scalar_type(n_kept))
    return payload[np.argsort(rank[bucket], kind="stable")[: int(counts[kept].sum())]]
