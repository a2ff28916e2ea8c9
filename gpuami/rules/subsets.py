"""Splitting a categorical column's values into two subsets.

The values are put in order, and the best cut in that order is found as for a threshold. With two
classes that is the best subset (Breiman and others, 1984). With more, the order of the first
principal component is a good guide (Coppersmith, Hong and Hosking, 1999).
"""

from typing import NamedTuple

from numpy import minimum

from gpuami.rules.common import Array, Objective
from gpuami.rules.expectation import LN2, logarithm_of
from gpuami.rules.lanes import Lane, int64, to_float
from gpuami.rules.weights import in_weight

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
