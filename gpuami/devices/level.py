"""A batch of nodes that are scanned and split together."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.rules.common import ADJUSTED_GAIN, Array, Nodes, Objective, Weights
from gpuami.rules.expectation import x_log_x
from gpuami.rules.lanes import where
from gpuami.rules.weights import (
    bounded_scale,
    design_term,
    effective_rows,
    mixing,
    node_scale,
    rows_of,
    weight_of,
)

if TYPE_CHECKING:
    from gpuami.devices.base import Device

FEW_CLASSES = 4  # up to here, looking for equal class totals costs more than it saves


def offsets(sizes: NDArray[Any]) -> NDArray[np.int64]:
    """Where each of several ranges begins when they are laid end to end, and where the last ends."""
    first = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=first[1:], dtype=np.int64)
    return first


def ranges(
    starts: NDArray[Any], sizes: NDArray[Any], first: NDArray[np.int64] | None = None
) -> NDArray[np.int64]:
    """Every position of each range in turn. `first` is `offsets(sizes)`, if that is at hand."""
    first = offsets(sizes) if first is None else first
    return np.arange(first[-1]) + (starts - first[:-1]).repeat(sizes)


class Sums(NamedTuple):
    """The sums of `Weights` over each segment, or each node."""

    count: NDArray[np.int64]  # type: ignore[assignment]
    rows: NDArray[np.int64]
    square: NDArray[np.int64]


class Lineage(NamedTuple):
    """Each node's number in its tree, its parent's number, and how many children that parent has.

    `kept` is for a device to keep histograms in, from one level to the next.
    """

    node: NDArray[np.int64]
    parent: NDArray[np.int64]
    n_siblings: NDArray[np.int64]
    kept: dict[Any, Any]


class Level:
    """Nodes, and their rows in order of (node, class).

    A *segment* is one class of one node; only those that have rows exist. A row may stand in many
    nodes, as in a forest. `rows`, `objective` and `weights` are on the device; the other arrays are
    on the host.

    Attributes:
        rows: int32 row numbers, segment after segment.
        classes: Each segment's class.
        totals: Each segment's number of rows.
        first_class: Node i's segments are `first_class[i]:first_class[i + 1]`.
        first_entry: Where each segment begins in `rows`.
        first_row: Where each node begins in `rows`.
        sizes: Each node's number of rows.
        n_classes: Each node's number of segments.
        weights: None if every row counts once.
        lineage: In a growing tree, where the nodes stand.
    """

    def __init__(
        self,
        device: "Device",
        objective: Objective,
        rows: Array,
        classes: NDArray[Any],
        totals: NDArray[np.int64],
        first_class: NDArray[np.int64],
        weights: Weights | None = None,
    ) -> None:
        self.weights = weights
        self.lineage: Lineage | None = None
        self.device, self.objective, self.rows = device, objective, rows
        self.classes, self.totals, self.first_class = classes, totals, first_class
        self.first_entry = offsets(totals)
        self.first_row = self.first_entry[first_class]
        self.sizes = self.first_row[1:] - self.first_row[:-1]
        self.n_classes = first_class[1:] - first_class[:-1]

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def segment_node(self) -> NDArray[np.int64]:
        return np.arange(len(self)).repeat(self.n_classes)

    @cached_property
    def segment_label(self) -> NDArray[np.int64]:
        """Each segment's position within its node."""
        return np.arange(len(self.totals)) - self.first_class[self.segment_node]

    @cached_property
    def device_first_entry(self) -> Array:
        return self.device.send(self.first_entry)[0]

    @cached_property
    def sums(self) -> Sums:
        if self.weights is None:
            return Sums(self.totals, self.totals, self.totals)
        device, first = self.device, self.device_first_entry
        return Sums(*(device.fetch(device.range_sums(part[self.rows], first)) for part in self.weights))

    @cached_property
    def class_weights(self) -> NDArray[np.int64]:
        """Each segment's weight."""
        return weight_of(self.objective, self.sums.count)

    def of_nodes(self, of_segments: NDArray[Any]) -> NDArray[Any]:
        """The sum over each node's segments."""
        return np.add.reduceat(of_segments, self.first_class[:-1])

    @cached_property
    def scales(self) -> NDArray[np.float64]:
        """The weight of one effective row in each node."""
        if self.weights is None:
            return np.ones(len(self))
        size, square = self.of_nodes(self.class_weights), self.sums.square
        design = self.of_nodes(design_term(size[self.segment_node], self.class_weights, square))
        scale = node_scale(size, self.of_nodes(square), design, self.n_classes)
        if not self.objective.bounds_scale:
            return scale
        node, rows = self.segment_node, self.of_nodes(self.sums.rows)
        mixed_weight, mixed_rows = mixing(size[node], self.class_weights), mixing(rows[node], self.sums.rows)
        bounded = bounded_scale(scale, size, self.of_nodes(mixed_weight), rows, self.of_nodes(mixed_rows))
        return where(self.n_classes > 1, bounded, scale)

    @cached_property
    def logs(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """In fixed point, x ln x of each node's weight, and its sum over the node's classes."""
        weights = np.concatenate([self.of_nodes(self.class_weights), self.class_weights])
        whole, parts = np.split(x_log_x(weights, self.objective.unit), [len(self)])
        return whole, self.of_nodes(parts)

    @property
    def entropies(self) -> NDArray[np.int64]:
        """Each node's class entropy times its weight, in fixed point."""
        whole, of_classes = self.logs
        return whole - of_classes

    @cached_property
    def nodes(self) -> Nodes:
        """What the rules need to know, on the device."""
        return self.uncached_nodes._replace(expected_mi=self.device.xp.zeros(self.first_row[-1], np.int64))

    @cached_property
    def uncached_nodes(self) -> Nodes:
        """The same, without the cache of the expected MI."""
        objective, totals, scale = self.objective, self.class_weights, self.scales
        size, rows = self.of_nodes(totals), rows_of(self.of_nodes(self.sums.count))
        terms = self.of_nodes(totals * totals) if objective.is_gini else self.logs[1]
        margins = self._margins(effective_rows(totals, scale[self.segment_node]))
        counts = self.first_row, self.first_class, totals, size, rows, effective_rows(size, scale), scale
        sent = self.device.send(*counts, terms, self.entropies, *margins)
        return Nodes(*sent, sent[0][:0])  # type: ignore[call-arg]

    def _margins(self, totals: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
        """`first_margin`, `margin` and `repeats` of `Nodes`."""
        if self.n_classes.max() <= FEW_CLASSES:
            return self.first_class, totals, np.ones(len(totals), np.int64)
        keys = np.sort(self.segment_node << 32 | totals)
        at = np.flatnonzero(np.diff(keys, prepend=-1))
        return np.searchsorted(at, self.first_class), keys[at] & 0xFFFFFFFF, np.diff(at, append=len(keys))

    def adjusted_gains(self, records: NDArray[np.float64]) -> NDArray[np.float64]:
        """The adjusted gain of each node's split record, in nats."""
        return records[:, ADJUSTED_GAIN] / self.objective.unit / self.scales

    def entry_counts(self) -> Array | None:
        """What each element of `rows` adds to a histogram, on the device; None if 1."""
        return None if self.weights is None else self.weights.count[self.rows]

    def with_objective(self, objective: Objective) -> "Level":
        """The same nodes under other settings of one criterion, sharing what is cached of the expected MI."""
        other = copy(self)
        other.objective, other.nodes = objective, self.nodes
        return other

    def select(self, nodes: NDArray[Any]) -> "Level":
        """The level made of these nodes, which may repeat."""
        segments = ranges(self.first_class[nodes], self.n_classes[nodes])
        rows = self.device.take_ranges(self.rows, self.first_row[nodes], self.sizes[nodes])
        counts = self.classes[segments], self.totals[segments], offsets(self.n_classes[nodes])
        level = Level(self.device, self.objective, rows, *counts, self.weights)
        if self.lineage is not None:
            level.lineage = Lineage(*(part[nodes] for part in self.lineage[:3]), self.lineage.kept)  # type: ignore[call-arg]
        if self.weights is not None and "sums" in vars(self):
            level.sums = Sums(*(part[segments] for part in self.sums))
        return level


def join_levels(levels: list[Level]) -> Level:
    first, *others = levels
    if not others:
        return first
    rows = first.device.xp.concatenate([level.rows for level in levels])
    classes, totals, n_classes = map(
        np.concatenate, zip(*((one.classes, one.totals, one.n_classes) for one in levels), strict=True)
    )
    joined = Level(first.device, first.objective, rows, classes, totals, offsets(n_classes), first.weights)
    if first.weights is not None:
        joined.sums = Sums(*map(np.concatenate, zip(*(one.sums for one in levels), strict=True)))
    return joined


@dataclass(frozen=True)
class Buckets:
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
