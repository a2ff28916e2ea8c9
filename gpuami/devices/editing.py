"""Making trees out of others."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, STOP, Branches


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
