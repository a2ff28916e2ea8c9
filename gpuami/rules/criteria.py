"""From a contingency table's sums to its score.

Gains and entropies are in fixed point and multiplied by the node's size. A set of rows is described by
its size and its *terms*: the sum of `Objective.terms` over its class counts.
"""

from typing import NamedTuple

from numpy import int64, maximum, minimum, rint, sqrt

from gpuami.rules.common import (
    ARITHMETIC,
    GEOMETRIC,
    LEANING,
    MAX,
    PER_ROW,
    PER_SPLIT_INFO,
    THRESHOLD,
    Nodes,
    Objective,
)
from gpuami.rules.expectation import LN2, log_term, x_log_x
from gpuami.rules.lanes import Lane, to_float, where
from gpuami.rules.weights import in_weight, rows_of, weight_of

LEAST_ROOM = 0.25  # see `headroom`


class Parent(NamedTuple):
    """The node that is being split.

    Attributes:
        node: Its number in `Nodes`, which describes the next four.
        purity: See the function.
        split_share: Under `LEANING`, the weight of the split information in the mean.
    """

    node: Lane
    size: Lane
    rows: Lane
    scale: Lane
    entropy: Lane
    purity: Lane
    split_share: Lane


class Children(NamedTuple):
    """The two sides of a split: the count on the left, and the terms of each side."""

    left: Lane
    left_terms: Lane
    right_terms: Lane


class Gain(NamedTuple):
    """A split's fall in impurity less its search penalty, and the entropy of its children's sizes."""

    gain: Lane
    split_info: Lane


def term(objective: Objective, x: Lane) -> Lane:
    """What a cell of this weight adds to the terms."""
    if objective.is_weighted:
        return x * x if objective.is_gini else x_log_x(x, objective.unit)
    return objective.terms[x]


def purity(objective: Objective, terms: Lane, size: Lane) -> Lane:
    """Minus the impurity of some rows, up to a constant for each row."""
    if objective.is_gini:
        return int64(rint(terms / maximum(size, 1) * objective.unit))
    return terms - log_term(objective, size)


def parent_of(objective: Objective, nodes: Nodes, node: Lane) -> Parent:
    size, entropy = nodes.size[node], nodes.entropy[node]
    balance = minimum(entropy / (size * objective.unit * LN2), 1.0)
    own = purity(objective, nodes.terms[node], size)
    return Parent(node, size, nodes.rows[node], nodes.scale[node], entropy, own, balance / (1.0 + balance))


def least_leaf(objective: Objective, parent: Parent) -> Lane:
    return maximum(objective.min_samples_leaf, int64(objective.least_share * parent.rows))


def has_room(objective: Objective, parent: Parent, children: Children) -> Lane:
    """Whether both children have rows enough."""
    rows = rows_of(children.left)
    return minimum(rows, parent.rows - rows) >= least_leaf(objective, parent)


def follows_direction(
    objective: Objective, nodes: Nodes, node: Lane, column: Lane, left: Lane, left_second: Lane
) -> Lane:
    """Whether a cut keeps to its column's direction. The second class has `left_second` of the weight `left`.

    Missing values may stand alone whatever the direction, so that cut is not asked about.
    """
    excess = left_second * nodes.size[node] - nodes.totals[nodes.first_class[node] + 1] * left
    return objective.direction[column] * excess <= 0


def two_way_gain(objective: Objective, parent: Parent, children: Children, penalty: Lane) -> Gain:
    left = weight_of(objective, children.left)
    right = parent.size - left
    after = purity(objective, children.left_terms, left) + purity(objective, children.right_terms, right)
    split_info = log_term(objective, parent.size) - log_term(objective, left) - log_term(objective, right)
    return Gain(after - parent.purity - penalty, split_info)


def search_penalty(objective: Objective, scale: Lane, split_type: int, n_values: Lane) -> Lane:
    """ln(the splits that a column offers): about what the best of that many gains by chance."""
    offered = maximum(n_values - 1, 1)
    if split_type != THRESHOLD:
        offered = where(n_values > 2, n_values, offered)
    return in_weight(objective, scale, int64(objective.x_log_x[offered] / offered))


def full_gain(objective: Objective, parent: Parent, split_info: Lane) -> Lane:
    """The gain that would score 1."""
    if objective.normaliser == ARITHMETIC:
        return to_float(split_info + parent.entropy) / 2.0
    if objective.normaliser == LEANING:
        return to_float(parent.entropy) + rint(parent.split_share * (split_info - parent.entropy))
    if objective.normaliser == PER_ROW:
        return parent.size * objective.unit
    if objective.normaliser == MAX:
        return to_float(maximum(split_info, parent.entropy))
    if objective.normaliser == PER_SPLIT_INFO:
        return to_float(split_info)
    if objective.normaliser == GEOMETRIC:
        return sqrt(to_float(split_info) * to_float(parent.entropy))
    return to_float(minimum(split_info, parent.entropy))


def may_reach(objective: Objective, parent: Parent, split: Gain, floor: Lane) -> Lane:
    """Whether a split could score `floor`. The expected MI only lowers a score, so it is not needed."""
    return to_float(split.gain) >= floor * full_gain(objective, parent, split.split_info)


def max_expected_mi(objective: Objective, parent: Parent, n_classes: Lane) -> Lane:
    """A bound for any two-way split: MI is at most chi-squared, whose mean is known."""
    if not objective.is_adjusted:
        return 0.0 * parent.size
    if objective.is_weighted:  # rounded margins need not add up
        return 1.5 * n_classes * objective.unit * parent.scale
    return (n_classes - 1) * objective.unit * parent.size / maximum(parent.size - 1, 1)


def headroom(objective: Objective, parent: Parent, full: Lane, expected: Lane) -> Lane:
    """The adjusted gain that would score 1.

    Under uneven weights the expected MI is an estimate, and in a tiny node it can exceed the full gain.
    """
    room = where(full > expected, full - expected, maximum(full, 1.0))
    if objective.is_weighted:
        return where(parent.scale == 1.0, room, maximum(full - expected, maximum(full * LEAST_ROOM, 1.0)))
    return room


def score_split(objective: Objective, parent: Parent, split: Gain, penalty: Lane, expected_mi: Lane) -> Lane:
    """The split's score and its adjusted gain."""
    if objective.is_adjusted:
        # If the split or the classes are constant or tell all rows apart, every shuffle has this very MI.
        tells_all = maximum(split.split_info, parent.entropy) == log_term(objective, parent.size)
        constant = minimum(split.split_info, parent.entropy) == 0
        expected_mi = where(tells_all | constant, split.gain + penalty, expected_mi)
    full = full_gain(objective, parent, split.split_info)
    # Both are rounded before the expected MI is taken off, so a perfect split scores exactly 1.
    gain, expected = to_float(split.gain), to_float(expected_mi)
    return (gain - expected) / headroom(objective, parent, full, expected), split.gain - expected_mi
