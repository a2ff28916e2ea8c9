"""Sending a level's rows down their nodes' branches."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.level import Level
from gpuami.rules.common import Array, Branches


class Buckets(NamedTuple):
    """The rows of a level, each assigned to a (node, child, class).

    Buckets are numbered in that order, so those that have rows are the next level's segments.

    Attributes:
        of_entry: On the device, the bucket of each element of `Level.rows`.
        counts: The rows in each bucket.
        child: Each bucket's child, numbered through the whole level.
        segment: Each bucket's segment in the level that was split.
    """

    of_entry: Array
    counts: NDArray[np.int64]
    child: NDArray[np.int64]
    segment: NDArray[np.int64]


def fill_buckets(
    device: Device, values: Array, level: Level, branches: Branches, n_children: NDArray[np.int64]
) -> Buckets:
    """The branches' children count from 0 within each node."""
    first_bucket = offsets(n_children * level.n_classes)
    segment_bucket = first_bucket[level.segment_node] + level.segment_label
    of_entry, counts = device.assign(values, level, branches, segment_bucket, int(first_bucket[-1]))
    child_classes = level.n_classes.repeat(n_children)
    child = np.arange(len(child_classes)).repeat(child_classes)
    return Buckets(of_entry, counts, child, ranges(level.first_class[:-1].repeat(n_children), child_classes))


def children_in(device: Device, level: Level, buckets: Buckets) -> Level:
    """The children that have rows. Their paths are not yet known."""
    filled = buckets.counts > 0
    n_classes = np.bincount(buckets.child[filled])
    return replace(
        level,
        rows=device.partition(level.rows, buckets.of_entry, buckets.counts, filled),
        classes=level.classes[buckets.segment[filled]],
        totals=buckets.counts[filled],
        first_class=offsets(n_classes[n_classes > 0]),
        known_sums=None,
    )
