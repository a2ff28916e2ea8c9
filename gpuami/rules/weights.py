"""Reading counts that may be weighted.

Weights are whole numbers, so their sums are exact in any order. A histogram's cell holds its rows'
total weight, and a node's gain is found from those. Chance is taken at the node's *effective rows*:
its weight over its `node_scale`. Without weights, a node's weight, rows and effective rows are equal.
"""

from numpy import maximum, minimum, rint

from gpuami.rules.common import Nodes, Objective
from gpuami.rules.lanes import Lane, int64, where

MOST_DESIGN_EFFECT = 4.0  # see `bounded_scale`
ROW_BITS = 32  # of a count that holds its rows beside its weight


def weight_of(objective: Objective, count: Lane) -> Lane:
    return count >> objective.weight_shift


def rows_of(count: Lane) -> Lane:
    """The rows of a count. If it does not hold them, its weight stands in: both are 0 or both are not."""
    return count & (1 << ROW_BITS) - 1


def design_term(size: Lane, weight: Lane, square: Lane) -> Lane:
    """What a class of this weight and sum of squared weights adds to `design` in a node of `size`."""
    return (square + (weight >> 1)) // weight * (size - weight)


def node_scale(size: Lane, square: Lane, design: Lane, n_classes: Lane) -> Lane:
    """The weight of one effective row: the larger of two estimates, which agree if classes weigh alike.

    Kish's is the sum of squared weights over the sum of weights. Rao and Scott's is the factor by which
    weights raise the mean of chi-squared. It is the larger where a node has a few rows of a heavy class.
    """
    return maximum(square / size, design / (maximum(n_classes - 1, 1) * size))


def mixing(size: Lane, part: Lane) -> Lane:
    """What a class adds to a node's Gini index times its size squared. Sizes are weights, or rows."""
    return part * (size - part)


def bounded_scale(scale: Lane, size: Lane, mixed_weight: Lane, rows: Lane, mixed_rows: Lane) -> Lane:
    """The scale at which a tree searches a node of several classes. The sums are those of `mixing`.

    A few heavy rows leave next to no effective rows, and penalties would then swamp every gain. So the
    node's impurity counts for at least a share of what its rows would give it unweighted.
    """
    return minimum(scale, MOST_DESIGN_EFFECT * (mixed_weight / size) / (maximum(mixed_rows, 1) / rows))


def effective_rows(weight: Lane, scale: Lane) -> Lane:
    """At least 1. `scale` is the weight of one effective row."""
    return maximum(int64(rint(weight / scale)), 1)


def effective_child(objective: Objective, nodes: Nodes, node: Lane, weight: Lane) -> Lane:
    """The effective rows of a child of this weight."""
    if objective.is_weighted:
        return minimum(effective_rows(weight, nodes.scale[node]), nodes.effective[node])
    return weight


def in_weight(objective: Objective, scale: Lane, nats: Lane) -> Lane:
    """A penalty or an expected MI, which hold for effective rows, on the scale of the node's gains."""
    if objective.is_weighted:
        return where(scale == 1.0, nats, int64(nats * scale))
    return nats
