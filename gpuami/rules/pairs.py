"""From the counts of a pair's bit planes to its table, and from the table to a score. A lane is a pair.

A *plane* has a bit for each row that holds one value of one column. Rows are in order of *segment*, such as
a class, so a cell of a pair's table is the population count of two planes' AND over a segment's words.
A column's last value has no plane: its cells are what the others leave of the margins.

A table has *layers*, which are sums of the segments' counts under whole weights. The first layer sums the
rows' variances, and each other one a residual.
"""

from typing import NamedTuple

from numpy import absolute, sqrt

from gpuami.rules.common import Array
from gpuami.rules.lanes import Lane, int64, to_float, where

BUNDLE = 32  # the columns whose words lie side by side
TILE = BUNDLE * BUNDLE  # the pairs of two bundles
WEIGHTS, PRODUCT, DEPARTURES, WORK_LAYERS = range(4)  # of `PairTables.work`


class Shape(NamedTuple):
    """The form of some pairs' tables. Cells are in order of (layer, row, column), and the segments' follow.

    Attributes:
        height, width: The values of the first column and of the second.
        scored_height, scored_width: The same, less the last if it stands for omitted missing values.
        ranked_height, ranked_width: How many of the first values are in ascending order.
        scale: The weight that stands for 1.
        step: Cell c of a lane is `PairTables.counts[lane + c * step]`.
    """

    n_layers: int
    n_segments: int
    height: int
    width: int
    scored_height: int
    scored_width: int
    ranked_height: int
    ranked_width: int
    scale: float
    step: int


class PairTables(NamedTuple):
    """The tables of some pairs. All the arrays are flat.

    Attributes:
        counts: int32.
        first_margins, second_margins: `Band.margins` of the pairs' first and second columns.
        weights, tails: Those of `RowSegments`.
        work: Floats, laid out as the counts are, in `WORK_LAYERS` layers.
    """

    counts: Array
    first_margins: Array
    second_margins: Array
    weights: Array
    tails: Array
    work: Array


class PairAt(NamedTuple):
    """Where a pair's cells begin, and where the margins of each of its columns do."""

    lane: Lane
    first: Lane
    second: Lane


def locate(shape: Shape, lane: Lane, bundles: Lane, i: Lane, j: Lane) -> PairAt:
    """The pair of columns i and j of two bundles."""
    first = int64(bundles[0]) * (shape.n_layers * shape.height * BUNDLE) + i
    return PairAt(lane, first, int64(bundles[1]) * (shape.n_layers * shape.width * BUNDLE) + j)


def cell_at(shape: Shape, pair: PairAt, layer: int, a: int, b: int) -> Lane:
    return pair.lane + ((layer * shape.height + a) * shape.width + b) * shape.step


def complete_table(tables: PairTables, shape: Shape, pair: PairAt) -> None:
    """Sums the segments, and fills the last row and the last column of each layer."""
    last_a, last_b = shape.height - 1, shape.width - 1
    for layer in range(shape.n_layers):
        for a in range(last_a):
            for b in range(last_b):
                total = 0
                for segment in range(shape.n_segments):
                    count = tables.counts[cell_at(shape, pair, shape.n_layers + segment, a, b)]
                    total = total + count * tables.weights[layer * shape.n_segments + segment]
                tables.counts[cell_at(shape, pair, layer, a, b)] = total
        for b in range(last_b):
            rest = tables.second_margins[pair.second + (layer * shape.width + b) * BUNDLE]
            for a in range(last_a):
                rest = rest - tables.counts[cell_at(shape, pair, layer, a, b)]
            tables.counts[cell_at(shape, pair, layer, last_a, b)] = rest
        for a in range(shape.height):
            rest = tables.first_margins[pair.first + (layer * shape.height + a) * BUNDLE]
            for b in range(last_b):
                rest = rest - tables.counts[cell_at(shape, pair, layer, a, b)]
            tables.counts[cell_at(shape, pair, layer, a, last_b)] = rest


def centre_line(work: Array, weights: Lane, sums: Lane, step: int, length: int) -> None:
    """Takes its weighted mean from a row or a column of a table of sums."""
    total, weight = work[sums], work[weights]
    for i in range(1, length):
        total, weight = total + work[sums + i * step], weight + work[weights + i * step]
    mean = total / (weight + 1.0)
    for i in range(length):
        work[sums + i * step] = work[sums + i * step] - mean * work[weights + i * step]


def remove_main_effects(work: Array, shape: Shape, pair: PairAt, layer: int) -> None:
    """One sweep, which is exact for independent columns. Otherwise it leaves a little of their effects."""
    for a in range(shape.scored_height):
        weights, sums = cell_at(shape, pair, WEIGHTS, a, 0), cell_at(shape, pair, layer, a, 0)
        centre_line(work, weights, sums, shape.step, shape.scored_width)
    for b in range(shape.scored_width):
        weights, sums = cell_at(shape, pair, WEIGHTS, 0, b), cell_at(shape, pair, layer, 0, b)
        centre_line(work, weights, sums, shape.width * shape.step, shape.scored_height)


def copy_layer(tables: PairTables, shape: Shape, pair: PairAt, layer: int, target: int) -> None:
    for cell in range(shape.height * shape.width):
        count = tables.counts[cell_at(shape, pair, layer, 0, cell)]
        tables.work[cell_at(shape, pair, target, 0, cell)] = count


def fill_product(work: Array, shape: Shape, pair: PairAt) -> Lane:
    """Writes what main effects leave of the product of the ranks. Returns the free cells."""
    zero = 0.0 * work[pair.lane]  # for each lane
    free, total, first, second = zero + (1 - shape.scored_height - shape.scored_width), zero + 1.0, zero, zero
    for a in range(shape.scored_height):
        for b in range(shape.scored_width):
            weight = work[cell_at(shape, pair, WEIGHTS, a, b)]
            free = where(weight > 0.0, free + 1.0, free)
            total, first, second = total + weight, first + weight * a, second + weight * b
    first, second = first / total, second / total
    for a in range(shape.scored_height):
        for b in range(shape.scored_width):
            product = work[cell_at(shape, pair, WEIGHTS, a, b)] * (a - first) * (b - second)
            is_ranked = (a < shape.ranked_height) & (b < shape.ranked_width)
            work[cell_at(shape, pair, PRODUCT, a, b)] = product * is_ranked
    remove_main_effects(work, shape, pair, PRODUCT)
    return where(free > 1.0, free, 1.0)


def score_interaction(tables: PairTables, shape: Shape, pair: PairAt) -> Lane:
    """How far the residuals depart from the sum of the two columns' effects.

    It is the root of a chi-squared less that of its degrees of freedom, which orders tails of any degrees,
    and the greater of two: that of the whole table, and that of the product. As in Bernstein's inequality,
    a variance grows with the departure, so that a few rows in a long tail do not pass for evidence.
    """
    copy_layer(tables, shape, pair, 0, WEIGHTS)
    work, free = tables.work, fill_product(tables.work, shape, pair)
    zero = 0.0 * free
    of_table, of_product = zero, zero
    for layer in range(1, shape.n_layers):
        copy_layer(tables, shape, pair, layer, DEPARTURES)
        remove_main_effects(work, shape, pair, DEPARTURES)
        tail, trend, variance, cubes = tables.tails[layer - 1], zero, zero + shape.scale * 0.1, zero
        for a in range(shape.scored_height):
            for b in range(shape.scored_width):
                weight = work[cell_at(shape, pair, WEIGHTS, a, b)] + 1.0
                departure = work[cell_at(shape, pair, DEPARTURES, a, b)]
                product = work[cell_at(shape, pair, PRODUCT, a, b)] / weight
                square = product * product * weight
                of_table = of_table + departure * departure / (weight + tail * absolute(departure))
                trend, variance = trend + product * departure, variance + square
                cubes = cubes + square * absolute(product)
        of_product = of_product + trend * trend / (variance + tail * absolute(trend) * (cubes / variance))
    degrees = to_float(shape.n_layers - 1)
    of_table = sqrt(of_table / shape.scale) - sqrt(free * degrees)
    of_product = sqrt(of_product / shape.scale) - sqrt(degrees)
    return where(of_table > of_product, of_table, of_product)
