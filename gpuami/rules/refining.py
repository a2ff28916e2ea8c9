"""Refining a winning split: to a threshold between raw values, or to two subsets of categories.

Bins choose the column. The rows in the bins on either side of the cut are then sorted and scanned
again, with all lower rows as one value and all higher rows as another.

Categories are put in order, and the best cut in that order is found as for a threshold. With two
classes that is the best subset (Breiman and others, 1984). With more, the order of the first
principal component is a good guide (Coppersmith, Hong and Hosking, 1999).
"""

from typing import NamedTuple

import numpy as np
from numpy import absolute, inf, maximum, minimum, nextafter, rint

from gpuami.rules.common import Array, BinEdges, Objective
from gpuami.rules.expectation import LN2, logarithm_of
from gpuami.rules.lanes import Lane, int64, to_float, where
from gpuami.rules.routing import first_at_least
from gpuami.rules.weights import in_weight

WHOLE_COLUMN = -1  # in place of both codes: no cut between bins was found, so every value is to be tried

# `POWERS` are the powers of ten that doubles hold exactly. `DECIMALS` lists, for each, the largest value
# that it scales to at most 14 digits, and then the powers themselves.
N_POWERS = 23
POWERS = np.array([float(10**power) for power in reversed(range(N_POWERS))])
DECIMALS = np.concatenate([1e14 / POWERS, POWERS])


def lower_edge(bins: BinEdges, column: Lane, code: Lane) -> Lane:
    """A bin holds the values above this."""
    return where(code > 0, bins.edges[bins.first[column] + code - (code > 0)], -inf)


def holds_one_value(bins: BinEdges, column: Lane, code: Lane) -> Lane:
    """Such a bin need not be sorted, and it may hold most of the rows."""
    return nextafter(lower_edge(bins, column, code), inf) == bins.edges[bins.first[column] + code]


def window_of(bins: BinEdges, column: Lane, low: Lane, high: Lane) -> Lane:
    """The first and the last of the bins whose rows are sorted, for a cut between these codes."""
    is_whole = low == WHOLE_COLUMN
    first = low + holds_one_value(bins, column, maximum(low, 0))
    last = high - holds_one_value(bins, column, maximum(high, 0))
    return where(is_whole, 0, first), where(is_whole, bins.size[column] - 1, last)


def midway(decimals: Array, low: Lane, high: Lane) -> Lane:
    """A value with low <= t < high. Its last bits are rounded off, so that it prints as a short decimal.

    `decimals` is `DECIMALS`, on the device.
    """
    middle = low / 2 + high / 2
    power = decimals[N_POWERS + first_at_least(decimals, 0, N_POWERS, absolute(middle))]
    rounded = rint(middle * power) / power
    return where((low < rounded) & (rounded < high), rounded, where(middle < high, middle, low)) + 0.0


POWER_STEPS = 4
FEWEST_VALUES = 4  # fewer have no subsets but one value against the rest
NO_VALUE = -1  # in place of a split's `low`: the column has won by a subset, not by one value


class Categories(NamedTuple):
    """Working space for one column's values.

    Attributes:
        first_cell: int64. Value i's cells are `first_cell[i]:first_cell[i + 1]` of the histogram.
        weight: float64. Each value's.
        place: float64. Where each value lies in the order.
        direction: float64, an element for each class.
    """

    first_cell: Array
    weight: Array
    place: Array
    direction: Array


def subset_penalty(objective: Objective, scale: Lane, n_values: Lane) -> Lane:
    """ln(2**(k - 1) - 1), for all the ways to split k values: the order is made from the very classes."""
    counted = minimum(n_values - 1, 30)  # beyond that, the 1 hardly matters
    ways = (1 << counted) - 1
    logarithm = int64(logarithm_of(ways) * objective.unit)
    penalty = logarithm + int64((n_values - 1 - counted) * LN2 * objective.unit)
    return in_weight(objective, scale, penalty * objective.is_penalised)


def list_values(space: Categories, value: Array, n_cells: int) -> int:
    """Fills `first_cell` from each cell's value, and returns the number of values."""
    n_values = 0
    for cell in range(n_cells):
        if cell == 0 or value[cell] != value[cell - 1]:
            space.first_cell[n_values] = cell
            n_values += 1
    space.first_cell[n_values] = n_cells
    return n_values


def place_values(
    space: Categories, label: Array, count: Array, weight_shift: int, values: Lane, classes: Lane
) -> None:
    """Fills `place` for one node's values, by power iteration from its commonest class.

    `label` and `count` are each cell's, and `values` is a range. `classes` is an array of class totals, the
    position there of the node's first, and their number.
    """
    start, stop = values
    totals, first_class, n_classes = classes
    commonest, size = 0, 0
    for own in range(n_classes):
        space.direction[own], size = 0.0, size + totals[first_class + own]
        if totals[first_class + own] > totals[first_class + commonest]:
            commonest = own
    space.direction[commonest if n_classes > 2 else 1] = 1.0
    for value in range(start, stop):
        space.weight[value] = 0.0
        for cell in range(space.first_cell[value], space.first_cell[value + 1]):
            space.weight[value] += count[cell] >> weight_shift
    for steps_left in range(POWER_STEPS * (n_classes > 2), -1, -1):
        mean = 0.0
        for value in range(start, stop):
            place = 0.0
            for cell in range(space.first_cell[value], space.first_cell[value + 1]):
                place += (count[cell] >> weight_shift) / space.weight[value] * space.direction[label[cell]]
            space.place[value] = place
            mean += place * space.weight[value]
        if steps_left > 0:
            for own in range(n_classes):
                space.direction[own] = 0.0
            for value in range(start, stop):
                for cell in range(space.first_cell[value], space.first_cell[value + 1]):
                    offset = space.place[value] - mean / size
                    space.direction[label[cell]] += to_float(count[cell] >> weight_shift) * offset
            for own in range(n_classes):
                space.direction[own] /= totals[first_class + own]


def place_each(
    space: Categories, label: Array, count: Array, weight_shift: int, first_value: Array, classes: Lane
) -> None:
    """The same for each node of a level that has values enough. `classes` is its totals and `first_class`."""
    totals, first_class = classes
    for node in range(len(first_value) - 1):
        values = first_value[node], first_value[node + 1]
        if values[1] - values[0] >= FEWEST_VALUES:
            own = totals, first_class[node], first_class[node + 1] - first_class[node]
            place_values(space, label, count, weight_shift, values, own)
