"""Sending a level's rows to their children. Each kernel works on the range that its thread is given."""

from typing import NamedTuple

from numpy import uint64

from gpuami.devices.cpu.jit.compiler import kernel
from gpuami.devices.cpu.jit.intrinsics import bare
from gpuami.devices.cpu.matrix import RawMatrix, raw_value
from gpuami.devices.cpu.splitting.sparse import fetch_entries
from gpuami.rules.common import Array, Branches
from gpuami.rules.routing import child_of, first_at_least


class Segments(NamedTuple):
    """A level's segments: where each begins, its node, its node's classes, and its first bucket."""

    first_entry: Array
    node: Array
    n_classes: Array
    first_bucket: Array


@kernel
def take(
    raw: RawMatrix, rows: Array, first_row: Array, columns: Array, out: Array, start: int, stop: int
) -> None:
    node = first_at_least(first_row, 1, len(columns), start + 1) - 1
    while start < stop:
        end, column = min(first_row[node + 1], stop), columns[node]
        for i in range(start, end):
            if raw.is_sparse:
                fetch_entries(raw.indptr, raw.indices, rows, i, len(rows) - 1)
            out[uint64(i)] = raw_value(raw, rows[uint64(i)], column)
        start, node = end, node + 1


@kernel
def assign(
    values: Array, segments: Segments, branches: Branches, out: Array, counts: Array, start: int, stop: int
) -> None:
    tree = bare(branches)
    segment = first_at_least(segments.first_entry, 1, len(segments.node), start + 1) - 1
    while start < stop:
        end, node = min(segments.first_entry[segment + 1], stop), segments.node[segment]
        first_bucket, step = segments.first_bucket[segment], segments.n_classes[node]
        for i in range(start, end):
            bucket = first_bucket + child_of(tree, node, values[uint64(i)]) * step
            out[uint64(i)] = bucket
            counts[uint64(bucket)] += 1
        start, segment = end, segment + 1


@kernel
def scatter(payload: Array, buckets: Array, cursors: Array, kept: Array, out: Array) -> None:
    """Appends each element whose bucket is kept at that bucket's cursor."""
    for i in range(len(payload)):
        bucket = uint64(buckets[i])
        if kept[bucket]:
            out[uint64(cursors[bucket])] = payload[i]
            cursors[bucket] += 1
