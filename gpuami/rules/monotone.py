"""Making a tree's probabilities monotone. Like pruning, it passes over the nodes, and has no lanes.

`bound_rates` puts all on one side of a cut below all on the other. That is more than is needed: two nodes
need be in order only if a row can move from one to the other by that cut's column alone. `relax` gives
back the rest.
"""

from typing import NamedTuple

from numpy import inf

from gpuami.rules.common import LEAF, Array

IS_MISSING = 1  # the lowest of a region's bits


class Regions(NamedTuple):
    """Sets of one column's values: by node or by column.

    Attributes:
        low, high: The bounds of those that are present.
        bits: int64. `IS_MISSING`, and one for each category; an ordered column has all of those or none.
    """

    low: Array
    high: Array
    bits: Array


class BinaryTrees(NamedTuple):
    """Binary trees, by node. Each comes after its parent, and next to its sibling.

    Attributes:
        parent: -1 for a root.
        direction: That of its cut, or 0.
        entry: The values of its parent's column that lead to it.
        stops: The bits of its own column at which a row stops there.
    """

    parent: Array
    first_child: Array
    column: Array
    direction: Array
    entry: Regions
    stops: Array


def bound_rates(trees: BinaryTrees, weight: Array, rate: Array, bounds: Array) -> None:
    """Clips each node's probability of the second class at the means of its ancestors' cuts.

    `bounds` is working space of shape (2, nodes).
    """
    for node in range(len(rate)):
        above = trees.parent[node]
        low, high = (bounds[0, above], bounds[1, above]) if above >= 0 else (0.0, 1.0)
        if above >= 0 and trees.direction[above]:
            is_left = node == trees.first_child[above]
            if is_left:
                both = weight[node] * rate[node] + weight[node + 1] * rate[node + 1]
                middle = min(max(both / (weight[node] + weight[node + 1]), low), high)
            low, high = (low, middle) if is_left == (trees.direction[above] > 0) else (middle, high)
        bounds[0, node], bounds[1, node], rate[node] = low, high, min(max(rate[node], low), high)


def lower_child(trees: BinaryTrees, node: int) -> int:
    return trees.first_child[node] + (trees.direction[node] < 0)


def describe(trees: BinaryTrees, node: int, box: Regions, clears: bool) -> None:
    """Narrows `box` to the rows that end at a node, or widens it again."""
    if trees.column[node] != LEAF:
        box.bits[trees.column[node]] = -1 if clears else trees.stops[node]
    while trees.parent[node] >= 0:
        j = trees.column[trees.parent[node]]
        box.low[j] = -inf if clears else max(box.low[j], trees.entry.low[node])
        box.high[j] = inf if clears else min(box.high[j], trees.entry.high[node])
        box.bits[j] = -1 if clears else box.bits[j] & trees.entry.bits[node]
        node = trees.parent[node]


def highest_within(
    trees: BinaryTrees, cut: int, box: Regions, rates: Array, floor: float, stack: Array
) -> float:
    """The highest rate on a cut's lower side, for rows of the box with any value of that cut's column."""
    stack[0], n_waiting = lower_child(trees, cut), 1
    while n_waiting:
        n_waiting -= 1
        node = stack[n_waiting]
        j = trees.column[node]
        if j == LEAF or (j != trees.column[cut] and trees.stops[node] & box.bits[j]):
            floor = max(floor, rates[0, node])
        if j != LEAF and rates[1, node] > floor:
            for child in range(trees.first_child[node], trees.first_child[node] + 2):
                shared = trees.entry.bits[child] & box.bits[j]
                meets = trees.entry.low[child] <= box.high[j] and box.low[j] <= trees.entry.high[child]
                if j == trees.column[cut] or shared & IS_MISSING or (shared and meets):
                    stack[n_waiting], n_waiting = child, n_waiting + 1
    return floor


def relax(trees: BinaryTrees, target: Array, rates: Array, box: Regions, stacks: Array) -> None:
    """Lowers each rate toward its target, as far as the rates that must stay below it allow.

    Args:
        rates: Shape (2, nodes): the rates, which are in order, and -inf. Each subtree's highest goes there.
        box: By column, all values.
        stacks: Working space, shape (2, nodes).
    """
    for root in range(len(target)):
        stacks[0, 0], n_waiting = root, int(trees.parent[root] < 0)
        while n_waiting:
            n_waiting -= 1
            node = below = above = stacks[0, n_waiting]
            if target[node] < rates[0, node]:
                describe(trees, node, box, False)
                floor = target[node]
                while floor < rates[0, node] and trees.parent[below] >= 0:
                    cut = trees.parent[below]
                    if trees.direction[cut] and below != lower_child(trees, cut):
                        floor = highest_within(trees, cut, box, rates, floor, stacks[1])
                    below = cut
                describe(trees, node, box, True)
                rates[0, node] = min(floor, rates[0, node])
            while above >= 0 and rates[1, above] < rates[0, node]:
                rates[1, above], above = rates[0, node], trees.parent[above]
            if trees.column[node] != LEAF:
                stacks[0, n_waiting + 1] = first = lower_child(trees, node)
                stacks[0, n_waiting], n_waiting = 2 * trees.first_child[node] + 1 - first, n_waiting + 2
