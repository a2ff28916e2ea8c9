"""Sending a level's rows down their nodes' branches."""

from dataclasses import replace

from gpuami.devices.base import Device
from gpuami.devices.engine import children_of
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.level import Level
from gpuami.rules.common import Array, Branches


def children_below(device: Device, level: Level, values: Array, branches: Branches) -> Level:
    """The branches' children count from 0 within each node. Their paths are not yet known.

    A *bucket* is a (node, child, class). They are numbered in that order, so those that have rows are the
    children's segments.
    """
    n_children = children_of(branches)
    first_bucket, n_buckets = offsets(n_children * level.n_classes), level.n_classes.repeat(n_children)
    segment_bucket = first_bucket[level.segment_node] + level.segment_label
    of_entry, counts = device.assign(values, level, branches, segment_bucket, int(first_bucket[-1]))
    segment, filled = ranges(level.first_class[:-1].repeat(n_children), n_buckets), counts > 0
    return replace(
        level,
        rows=device.partition(level.rows, of_entry, counts, filled),
        classes=level.classes[segment[filled]],
        totals=counts[filled],
        first_class=offsets(filled)[offsets(n_buckets)],
        known_sums=None,
    )
