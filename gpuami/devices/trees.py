"""The one layout of trees, growing or fitted, alone or in a forest; and making trees out of others."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.idioms import lengths, offsets, ranges, read_only
from gpuami.rules.common import LEAF, STOP, Branches, ClassCounts


@dataclass(frozen=True, eq=False)
class Trees:
    """A table of nodes, numbered through all the trees. Indexing gives some of the trees, numbered afresh.

    Each tree's nodes lie together, breadth first, so its root comes first and a node's children are
    consecutive. What is marked below as being for one tree takes the first node for the only root.

    Attributes:
        parent: Shape (nodes,); -1 for a root. A node has no children or at least two.
        column: The column that each node tests, or `LEAF`. Shape (nodes,).
        branches: Where each node sends a value. Children are node numbers; leaves have no branches.
        count_first: Node i's classes are `count_first[i]:count_first[i + 1]` of the next two arrays.
        count_class: The classes that reach each node, ascending within it.
        count: Their training rows, each at least 1.
        adjusted_gain: Each split's, summed over its rows; 0 for leaves. Shape (nodes,). Under AMI it
            is in nats, and may be negative.
        effective: With weights, each count's weight in its node's effective rows; else empty.
        scale: With weights, the weight of one effective row in each node; else empty. Only ratios matter.
        rate: Under monotonic constraints, each node's probability of the second class; else empty.
    """

    parent: NDArray[np.int32]
    column: NDArray[np.int32]
    branches: Branches
    count_first: NDArray[np.int64]
    count_class: NDArray[np.int32]
    count: NDArray[np.int64]
    adjusted_gain: NDArray[np.float64]
    effective: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    scale: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    rate: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))

    @cached_property
    def first_node(self) -> NDArray[np.int64]:
        """Each tree's root, and then the number of nodes."""
        return np.concatenate([(self.parent < 0).nonzero()[0], [self.n_nodes]])

    def __len__(self) -> int:
        return len(self.first_node) - 1

    def __iter__(self) -> Iterator["Trees"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int | slice) -> "Trees":
        chosen = range(len(self))[index]
        ends = (chosen, chosen + 1) if isinstance(chosen, int) else (chosen.start, chosen.stop)
        start, stop = (int(self.first_node[end]) for end in ends)
        if stop - start == self.n_nodes:
            return self
        first, low, high, child, missing = self.branches
        nodes, bounds = slice(start, stop), slice(start, stop + 1)
        branches, counts = (slice(each[start], each[stop]) for each in (first, self.count_first))
        return Trees(
            np.maximum(self.parent[nodes] - start, -1),
            self.column[nodes],
            Branches(
                first[bounds] - branches.start,
                low[branches],
                high[branches],
                child[branches] - start,
                np.maximum(missing[nodes] - start, -1),
            ),
            self.count_first[bounds] - counts.start,
            self.count_class[counts],
            self.count[counts],
            self.adjusted_gain[nodes],
            self.effective[counts],
            self.scale[nodes],
            self.rate[nodes],
        )

    def __getstate__(self) -> dict[str, Any]:
        return stored_fields(self)

    @property
    def n_nodes(self) -> int:
        return len(self.parent)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.column == LEAF))

    @property
    def n_classes(self) -> NDArray[np.int64]:
        """How many classes reach each node."""
        return lengths(self.count_first)

    @cached_property
    def tested(self) -> NDArray[np.intp]:
        """The columns that some node tests, ascending."""
        if self.column.max(initial=0) > 8 * self.n_nodes:
            return np.unique(self.column)[1:].astype(np.intp)
        return np.bincount(self.column - LEAF)[1:].nonzero()[0]

    @property
    def branch_columns(self) -> NDArray[np.int32]:
        """The column that each branch tests."""
        return self.column.repeat(lengths(self.branches.first))

    @property
    def is_weighted(self) -> bool:
        return len(self.scale) > 0

    @property
    def evidence(self) -> NDArray[Any]:
        """What probabilities are taken from: `effective`, or without weights `count`."""
        return self.effective if self.is_weighted else self.count

    @property
    def scales(self) -> NDArray[np.float64]:
        return self.scale if self.is_weighted else np.ones(self.n_nodes)

    @property
    def class_counts(self) -> ClassCounts:
        arrays: list[Any] = [self.parent, self.column, self.count_first, self.count_class]
        return ClassCounts._make([*map(read_only, arrays), read_only(self.evidence, np.float64)])

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The training rows of each node."""
        return np.add.reduceat(self.count, self.count_first[:-1])

    # For one tree

    @cached_property
    def weights(self) -> NDArray[Any]:
        """The weight of each node, on a scale at which the root's is its rows."""
        if not self.is_weighted:
            return self.sizes
        weights = np.add.reduceat(self.effective, self.count_first[:-1]) * self.scale
        return weights * (self.sizes[0] / weights[0])

    @cached_property
    def first_child(self) -> NDArray[np.intp]:
        """Node i's children are `first_child[i]:first_child[i + 1]`. Shape (nodes + 1,)."""
        return np.searchsorted(self.parent, np.arange(self.n_nodes + 1))

    @cached_property
    def levels(self) -> list[slice]:
        """The nodes at each depth."""
        bounds = [0, 1]
        while bounds[-1] < self.n_nodes:
            bounds.append(int(self.first_child[bounds[-1]]))
        return [slice(*pair) for pair in pairwise(bounds)]

    @property
    def depth(self) -> int:
        return len(self.levels) - 1

    @cached_property
    def entropies(self) -> NDArray[np.float64]:
        """Each node's class entropy in nats, times its `weights`."""
        starts, evidence = self.count_first[:-1], self.evidence
        rows = np.add.reduceat(evidence, starts, dtype=np.float64)
        return (np.log(rows) - np.add.reduceat(evidence * np.log(evidence), starts) / rows) * self.weights

    @cached_property
    def balance(self) -> float:
        """The root's class entropy in bits, up to 1.

        The lower it is, the fewer splits change a prediction, and the more a tree is used to rank rows.
        """
        return min(max(round(float(self.entropies[0] / (self.sizes[0] * math.log(2))), 9), 1e-9), 1.0)


def stored_fields(instance: Any) -> dict[str, Any]:
    """A dataclass's fields, without what it has cached."""
    return {each.name: getattr(instance, each.name) for each in fields(instance)}


def concatenate(parts: Sequence[Trees], each: Callable[..., Any] = map) -> Trees:
    """The trees of all the parts in turn. `each` is a `map`, which may share the copying among threads."""
    if len(parts) == 1:
        return parts[0]
    sizes = np.array([(part.n_nodes, len(part.branches.low), len(part.count)) for part in parts])
    ends, is_weighted = sizes.cumsum(axis=0), any(part.is_weighted for part in parts)
    whole = empty_trees(*ends[-1], is_weighted=is_weighted)

    def copy(number: int) -> None:
        part, own = parts[number], zip(ends[number].tolist(), sizes[number].tolist(), strict=True)
        nodes, branches, counts = (slice(end - size, end) for end, size in own)
        for name, place in (
            ("column", nodes),
            ("adjusted_gain", nodes),
            ("count_class", counts),
            ("count", counts),
        ):
            getattr(whole, name)[place] = getattr(part, name)
        whole.branches.low[branches], whole.branches.high[branches] = part.branches.low, part.branches.high
        np.add(part.branches.first[1:], branches.start, out=whole.branches.first[1:][nodes])
        np.add(part.count_first[1:], counts.start, out=whole.count_first[1:][nodes])
        np.add(part.branches.child, nodes.start, out=whole.branches.child[branches])
        for links, out in (part.parent, whole.parent), (part.branches.missing, whole.branches.missing):
            np.add(links, (links >= 0) * np.int32(nodes.start), out=out[nodes])
        if is_weighted:
            whole.effective[counts], whole.scale[nodes] = part.evidence, part.scales

    list(each(copy, range(len(parts))))
    return whole


def empty_trees(n_nodes: int, n_branches: int, n_counts: int, *, is_weighted: bool = False) -> Trees:
    """Arrays to be filled. Only the first element of each `first` is set."""
    first, count_first = np.empty(n_nodes + 1, np.int64), np.empty(n_nodes + 1, np.int64)
    first[0] = count_first[0] = 0
    low, high, child = np.empty(n_branches), np.empty(n_branches), np.empty(n_branches, np.int32)
    return Trees(
        parent=np.empty(n_nodes, np.int32),
        column=np.empty(n_nodes, np.int32),
        branches=Branches(first, low, high, child, np.empty(n_nodes, np.int32)),
        count_first=count_first,
        count_class=np.empty(n_counts, np.int32),
        count=np.empty(n_counts, np.int64),
        adjusted_gain=np.empty(n_nodes),
        effective=np.empty(n_counts * is_weighted),
        scale=np.empty(n_nodes * is_weighted),
    )


def extract(
    trees: Trees, nodes: NDArray[Any], splits: NDArray[np.bool_], numbers: NDArray[np.int32]
) -> Trees:
    """These nodes in this order, of which those not marked in `splits` become leaves.

    `numbers` has the new number of each old node, and a last element of -1.
    """
    first, low, high, child, missing = trees.branches
    starts, count_starts = first[nodes], trees.count_first[nodes]
    n_branches, n_classes = (first[1:][nodes] - starts) * splits, trees.count_first[1:][nodes] - count_starts
    at, counts = ranges(starts, n_branches), ranges(count_starts, n_classes)
    missing = numbers[np.where(splits, missing[nodes], STOP)]
    return Trees(
        numbers[trees.parent[nodes]],
        np.where(splits, trees.column[nodes], LEAF),
        Branches(offsets(n_branches), low[at], high[at], numbers[child[at]], missing),
        offsets(n_classes),
        trees.count_class[counts],
        trees.count[counts],
        np.where(splits, trees.adjusted_gain[nodes], 0.0),
        *((trees.effective[counts], trees.scale[nodes]) if trees.is_weighted else ()),
    )


def keep_splits(trees: Trees, splits: NDArray[np.bool_]) -> Trees:
    """The trees with only these splits. They must include every ancestor of each."""
    (nodes,) = (splits[trees.parent] | (trees.parent < 0)).nonzero()
    numbers = np.full(trees.n_nodes + 1, -1, np.int32)
    numbers[nodes] = np.arange(len(nodes))
    return extract(trees, nodes, splits[nodes], numbers)


def graft(parts: Sequence[Trees], leaves: NDArray[np.int64]) -> Trees:
    """The first part's trees, where each root of the later parts in turn takes the place of one of `leaves`.

    Those are numbered through all the parts. A part's nodes need only have each node's children together.
    """
    if len(parts) == 1:
        return parts[0]
    pieces = concatenate(parts)
    n_trees, stand_in = len(parts[0]), np.arange(pieces.n_nodes)
    stand_in[leaves] = roots = pieces.first_node[n_trees:-1]
    (children,) = (pieces.parent >= 0).nonzero()
    parent = pieces.parent[children]
    n_children, first_child = np.bincount(parent, minlength=pieces.n_nodes), np.zeros_like(stand_in)
    is_first = np.diff(parent, prepend=-1) != 0
    first_child[parent[is_first]] = children[is_first]
    levels, owners = (
        [stand_in[pieces.first_node[:n_trees]]],
        [np.arange(n_trees, dtype=np.min_scalar_type(n_trees))],
    )
    while len(level := levels[-1]):
        levels.append(stand_in[ranges(first_child[level], n_children[level])])
        owners.append(owners[-1].repeat(n_children[level]))
    order = np.concatenate(levels)[np.concatenate(owners).argsort(kind="stable")]
    numbers = np.full(pieces.n_nodes + 1, -1, np.int32)
    numbers[order] = np.arange(len(order))
    numbers[leaves], pieces.parent[roots] = numbers[roots], pieces.parent[leaves]
    return extract(pieces, order, pieces.column[order] != LEAF, numbers)
