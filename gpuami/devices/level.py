"""A batch of nodes that are scanned and split together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.idioms import lengths, listed_ranges, offsets, range_sums, ranges, repeat
from gpuami.devices.memory import Memory
from gpuami.rules.common import ADJUSTED_GAIN, Array, Nodes, Objective, Weights
from gpuami.rules.expectation import x_log_x
from gpuami.rules.weights import (
    bounded_scale,
    design_term,
    effective_rows,
    mixing,
    node_scale,
    rows_of,
    weight_of,
)

FEW_CLASSES = 4  # up to here, looking for equal class totals costs more than it saves
LONG_RANGE = 256  # from here, copying a slice beats listing its positions


class Sums(NamedTuple):
    """The sums of `Weights` over each segment."""

    count: NDArray[np.int64]  # type: ignore[assignment]
    rows: NDArray[np.int64]
    square: NDArray[np.int64]

    def scales(self, objective: Objective, first_class: NDArray[np.int64]) -> NDArray[np.float64]:
        """The `node_scale` of the nodes that have these segments."""

        def of_nodes(of_segments: NDArray[np.int64]) -> NDArray[np.int64]:
            """Running sums are quicker than `reduceat`. Their differences undo any wrapping around."""
            return lengths(offsets(of_segments)[first_class])

        weight, n_classes = weight_of(objective, self.count), lengths(first_class)
        size = of_nodes(weight)
        design = of_nodes(design_term(size.repeat(n_classes), weight, self.square))
        return node_scale(size, of_nodes(self.square), design, n_classes)


class Paths(NamedTuple):
    """Where each node of a level stands in its growing tree. All but `key` are int64.

    Attributes:
        n_weak: The weak splits in a row just above it.
        key: uint64, for a forest's draws.
        number: Its own, among all the nodes that growth has made so far.
        parent: Its parent's number. Each root has a negative one of its own.
    """

    depth: NDArray[np.int64]
    n_weak: NDArray[np.int64]
    key: NDArray[np.uint64]
    number: NDArray[np.int64]
    parent: NDArray[np.int64]

    @classmethod
    def of_roots(cls, keys: NDArray[np.uint64], depth: int = 0) -> "Paths":
        numbers = np.arange(len(keys))
        return cls(np.full(len(keys), depth), np.zeros(len(keys), np.int64), keys, numbers, ~numbers)

    def select(self, nodes: NDArray[Any] | slice) -> "Paths":
        return Paths._make(part[nodes] for part in self)


@dataclass(eq=False)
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
        weights: None if every row counts once.
        known_sums: With weights, `sums`, if they need not be added up again.
        growing: `paths`, in a growing tree.
        first_entry: Where each segment begins in `rows`.
        first_row: Where each node begins in `rows`.
        sizes: Each node's number of rows.
        n_classes: Each node's number of segments.
    """

    device: Memory
    objective: Objective
    rows: Array
    classes: NDArray[Any]
    totals: NDArray[np.int64]
    first_class: NDArray[np.int64]
    weights: Weights | None = None
    known_sums: Sums | None = None
    growing: Paths | None = None

    def __post_init__(self) -> None:
        self.first_entry = offsets(self.totals)
        self.first_row = self.first_entry[self.first_class]
        self.sizes, self.n_classes = lengths(self.first_row), lengths(self.first_class)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def paths(self) -> Paths:
        """Outside a growing tree, the nodes count as roots."""
        return self.growing or Paths.of_roots(np.zeros(len(self), np.uint64))

    @cached_property
    def segment_node(self) -> NDArray[np.int64]:
        return np.arange(len(self)).repeat(self.n_classes)

    @cached_property
    def segment_label(self) -> NDArray[np.int64]:
        """Each segment's position within its node."""
        return np.arange(len(self.totals)) - self.first_class[self.segment_node]

    @property
    def sums(self) -> Sums:
        if self.weights is None:
            return Sums(self.totals, self.totals, self.totals)
        if self.known_sums is None:
            (first,) = self.device.send(self.first_entry)
            added = (range_sums(part[self.rows], first) for part in self.weights)
            self.known_sums = Sums(*map(self.device.fetch, added))
        return self.known_sums

    @cached_property
    def class_weights(self) -> NDArray[np.int64]:
        """Each segment's weight."""
        return weight_of(self.objective, self.sums.count)

    def of_nodes(self, of_segments: NDArray[Any]) -> NDArray[Any]:
        """The sum over each node's segments."""
        return np.add.reduceat(of_segments, self.first_class[:-1])

    def per_entry(self, of_segment: NDArray[Any]) -> Array:
        """On the device, a value for each segment, repeated for each of its rows."""
        values, sizes = self.device.send(of_segment, self.totals)
        return repeat(values, sizes, int(self.first_row[-1]))

    @cached_property
    def scales(self) -> NDArray[np.float64]:
        """The weight of one effective row in each node."""
        if self.weights is None:
            return np.ones(len(self))
        scale = self.sums.scales(self.objective, self.first_class)
        if not self.objective.bounds_scale:
            return scale
        node, size, rows = self.segment_node, self.of_nodes(self.class_weights), self.of_nodes(self.sums.rows)
        mixed_weight, mixed_rows = mixing(size[node], self.class_weights), mixing(rows[node], self.sums.rows)
        bounded = bounded_scale(scale, size, self.of_nodes(mixed_weight), rows, self.of_nodes(mixed_rows))
        return np.where(self.n_classes > 1, bounded, scale)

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
        objective, totals, scale = self.objective, self.class_weights, self.scales
        size, rows = self.of_nodes(totals), rows_of(self.of_nodes(self.sums.count))
        terms = self.of_nodes(totals * totals) if objective.is_gini else self.logs[1]
        margins = self._margins(effective_rows(totals, scale[self.segment_node]))
        counts = self.first_row, self.first_class, totals, size, rows, effective_rows(size, scale), scale
        sent = self.device.send(*counts, terms, self.entropies, *margins)
        return Nodes(*sent, self.device.xp.zeros(self.first_row[-1], np.int64))  # type: ignore[call-arg]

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

    def entries(self, nodes: NDArray[Any]) -> Array:
        """On the device, the positions in `rows` of these nodes' rows."""
        first = offsets(self.sizes[nodes])
        starts, sent = self.device.send(self.first_row[nodes], first)
        return listed_ranges(starts, sent, int(first[-1]))

    def with_values(self, nodes: NDArray[np.intp], values: Array) -> tuple["Level", Array]:
        """The level of some ascending nodes, and their part of an array that has an element for each row."""
        is_all = len(nodes) == len(self)
        return (self, values) if is_all else (self.select(nodes), values[self.entries(nodes)])

    def with_least_leaf(self, n_rows: int, share: float = 0.0) -> "Level":
        """The same nodes under other limits on a child's size, sharing the cache of the expected MI."""
        other = replace(self, objective=self.objective._replace(min_samples_leaf=n_rows, least_share=share))
        other.nodes = self.nodes
        return other

    def select(self, nodes: NDArray[Any]) -> "Level":
        """The level made of the nodes that a mask marks, or of those listed, which may repeat."""
        if nodes.dtype == bool:
            return self if nodes.all() else self.select(nodes.nonzero()[0])
        if self.device.xp is np and 0 < LONG_RANGE * len(nodes) <= self.sizes[nodes].sum():
            rows = np.concatenate([self.rows[self.first_row[i] : self.first_row[i + 1]] for i in nodes])
        else:
            rows = self.rows[self.entries(nodes)]
        segments = ranges(self.first_class[nodes], self.n_classes[nodes])
        return replace(
            self,
            rows=rows,
            classes=self.classes[segments],
            totals=self.totals[segments],
            first_class=offsets(self.n_classes[nodes]),
            known_sums=self.known_sums and Sums(*(part[segments] for part in self.known_sums)),
            growing=self.growing and self.growing.select(nodes),
        )


def join_levels(levels: Sequence[Level]) -> Level:
    """Of one growing tree."""
    first, *others = levels
    if not others:
        return first
    return replace(
        first,
        rows=first.device.xp.concatenate([level.rows for level in levels]),
        classes=np.concatenate([level.classes for level in levels]),
        totals=np.concatenate([level.totals for level in levels]),
        first_class=offsets(np.concatenate([level.n_classes for level in levels])),
        known_sums=first.weights and Sums(*np.concatenate([level.sums for level in levels], axis=1)),
        growing=Paths(*map(np.concatenate, zip(*(level.paths for level in levels), strict=True))),
    )
