"""Making trees out of others: parts of one, several as one, and one with subtrees grafted on.

A *grove* is a `Tree` with several roots, whose nodes may be in any order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.flat import FlatTrees, join
from gpuami.devices.growth import GrownTrees
from gpuami.devices.level import Level, Sums, offsets, ranges
from gpuami.rules.common import LEAF, STOP, Branches, Objective
from gpuami.rules.weights import design_term, node_scale, weight_of
from gpuami.tree.tree import Tree

Floats = NDArray[np.float64]


def weighed(objective: Objective, count_first: NDArray[np.int64], sums: Sums | None) -> tuple[Floats, Floats]:
    """`Tree.effective` and `Tree.scale`. They are empty if all rows weigh the same."""
    if sums is None or (sums.square == sums.rows).all():
        return np.empty(0), np.empty(0)

    def of_nodes(of_counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Running sums are quicker than `reduceat`. They may wrap around, but their differences are right."""
        return np.diff(offsets(of_counts)[count_first])

    weight, n_classes = weight_of(objective, sums.count), np.diff(count_first)
    size = of_nodes(weight)
    design = of_nodes(design_term(size.repeat(n_classes), weight, sums.square))
    scale = node_scale(size, of_nodes(sums.square), design, n_classes)
    return weight / scale.repeat(n_classes), scale


def at_root_scale(trees: FlatTrees, root: Level) -> FlatTrees:
    """Counts every node's weight in the root's effective rows.

    In its own, a pure leaf would be as sure of its class whatever its rows weigh, and weights could not
    sway a forest's vote.
    """
    if not len(trees.scale):
        return trees
    n_counts, scale = np.diff(trees.chained(trees.count_first, trees.first_count)), root.scales[0]
    effective = trees.effective * (trees.scale / scale).repeat(n_counts)
    return trees._replace(effective=effective, scale=np.full(len(n_counts), scale))


def flat_trees(grown: GrownTrees, objective: Objective) -> FlatTrees:
    trees, sums = grown
    if sums is None:
        return trees
    effective, scale = weighed(objective, trees.chained(trees.count_first, trees.first_count), sums)
    return trees._replace(count=np.ascontiguousarray(sums.rows), effective=effective, scale=scale)


def trees_of(grown: GrownTrees, objective: Objective) -> Tree:
    """As a grove, with each tree's nodes together."""
    trees = flat_trees(grown, objective)
    parent, branches = trees.renumbered(trees.parent, trees.first_node), join(trees).branches
    counts = trees.chained(trees.count_first, trees.first_count), trees.count_class, trees.count
    return Tree(parent, trees.column, branches, *counts, trees.adjusted_gain, trees.effective, trees.scale)


def extract(
    tree: Tree, nodes: NDArray[Any], splits: NDArray[np.bool_], numbers: NDArray[np.int32] | None = None
) -> Tree:
    """The grove of these nodes in this order, of which those not marked in `splits` become leaves.

    `numbers` has the new number of each old node, and a last element of -1.
    """
    if numbers is None:
        numbers = np.full(tree.n_nodes + 1, -1, np.int32)
        numbers[nodes] = np.arange(len(nodes))
    first, low, high, child, missing = tree.branches
    starts, count_starts = first[nodes], tree.count_first[nodes]
    n_branches, n_classes = (first[1:][nodes] - starts) * splits, tree.count_first[1:][nodes] - count_starts
    new_first, count_first = offsets(n_branches), offsets(n_classes)
    at, counts = ranges(starts, n_branches, new_first), ranges(count_starts, n_classes, count_first)
    return Tree(
        numbers[tree.parent[nodes]],
        np.where(splits, tree.column[nodes], LEAF),
        Branches(
            new_first, low[at], high[at], numbers[child[at]], numbers[np.where(splits, missing[nodes], STOP)]
        ),
        count_first,
        tree.count_class[counts],
        tree.count[counts],
        np.where(splits, tree.adjusted_gain[nodes], 0.0),
        *((tree.effective[counts], tree.scale[nodes]) if tree.is_weighted else ()),
    )


def side_by_side(first: Tree, second: Tree) -> Tree:
    """The grove of both, with the second's nodes after the first's."""

    def nodes(own: NDArray[np.int32], other: NDArray[np.int32]) -> NDArray[np.int32]:
        return np.concatenate([own, np.where(other < 0, other, other + first.n_nodes)])

    def bounds(own: NDArray[np.int64], other: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.concatenate([own[:-1], other + own[-1]])

    def both(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(first, name), getattr(second, name)])

    a, b = first.branches, second.branches
    ends = np.concatenate([a.low, b.low]), np.concatenate([a.high, b.high])
    return Tree(
        nodes(first.parent, second.parent),
        both("column"),
        Branches(bounds(a.first, b.first), *ends, nodes(a.child, b.child), nodes(a.missing, b.missing)),
        bounds(first.count_first, second.count_first),
        *map(both, ("count_class", "count", "adjusted_gain")),
        *(map(both, ("evidence", "scales")) if first.is_weighted or second.is_weighted else ()),
    )


def graft(tree: Tree, leaves: NDArray[np.int64], subtrees: Tree) -> Tree:
    """`tree` with the roots of a grove in place of some leaves, in breadth-first order again."""
    grove, roots = side_by_side(tree, subtrees), tree.n_nodes + np.flatnonzero(subtrees.parent < 0)
    stand_in = np.arange(grove.n_nodes)
    stand_in[leaves] = roots
    children = np.flatnonzero(grove.parent >= 0)  # those of one node are consecutive
    n_children = np.bincount(grove.parent[children], minlength=grove.n_nodes)
    first_child = np.zeros_like(stand_in)
    is_first = np.diff(grove.parent[children], prepend=-1) != 0
    first_child[grove.parent[children[is_first]]] = children[is_first]
    levels = [stand_in[np.flatnonzero(tree.parent < 0)]]
    while len(levels[-1]):
        levels.append(stand_in[ranges(first_child[levels[-1]], n_children[levels[-1]])])
    order, numbers = np.concatenate(levels), np.full(grove.n_nodes + 1, -1, np.int32)
    numbers[order] = np.arange(len(order))
    numbers[leaves], grove.parent[roots] = numbers[roots], grove.parent[leaves]
    return extract(grove, order, grove.column[order] != LEAF, numbers)


def separate(grove: Tree, n_trees: int) -> FlatTrees:
    """The trees of a breadth-first grove, whose roots are its first nodes."""
    root = np.where(grove.parent < 0, np.arange(grove.n_nodes), grove.parent)
    while root.max() >= n_trees:
        root = root[root]
    order, first_node = np.argsort(root, kind="stable"), offsets(np.bincount(root))
    numbers = np.full(grove.n_nodes + 1, -1, np.int32)
    numbers[order] = np.arange(len(order)) - first_node[root[order]]
    trees = extract(grove, order, grove.column[order] != LEAF, numbers)
    sizes = np.diff(first_node) + 1
    at, starts = ranges(first_node[:-1], sizes), first_node[:-1].repeat(sizes)
    first, low, high, child, missing = trees.branches
    return FlatTrees(
        *(first_node, first[first_node], trees.count_first[first_node], trees.parent, trees.column),
        *(
            first[at] - first[starts],
            low,
            high,
            child,
            missing,
            trees.count_first[at] - trees.count_first[starts],
        ),
        *(trees.count_class, trees.count, trees.adjusted_gain, trees.effective, trees.scale),
    )
