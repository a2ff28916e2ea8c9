"""From the counts of a pair's bit planes to its table, and from the table to a score. A lane is a pair.

A *plane* has a bit for each row that holds one value of one column. Rows are in order of *segment*, such as
a class, so a cell of a pair's table is the population count of two planes' AND over a segment's words.
A column's last value has no plane: its cells are what the others leave of the margins.

A table has *layers*: one for each segment, or else sums of the segments under whole weights.
A *measure* says how to score it, and is an `Ami`, a `JointGain` or an `Interaction`.
"""

from typing import Any, NamedTuple

from numpy import absolute, sqrt

from gpuami.rules.common import Array, Objective
from gpuami.rules.criteria import Gain, Parent, score_split
from gpuami.rules.lanes import Lane, int64, to_float, where

PANEL = 32  # the columns whose words lie side by side
TILE = PANEL * PANEL  # the pairs of two panels
WEIGHTS, PRODUCT, DEPARTURES, WORK_LAYERS = range(4)  # of `Tables.work`


class Shape(NamedTuple):
    """The form of some pairs' tables, whose cells are in order of (layer, row, column).

    Attributes:
        n_sums: The layers that are sums of segments, or 0. The segments' own counts follow them.
        height, width: The values of the first column and of the second.
        scored_height, scored_width: The same, less the last if it stands for omitted missing values.
        ranked_height, ranked_width: How many of the first values are in ascending order.
        step: Cell c of a lane is `Tables.counts[lane + c * step]`.
    """

    n_layers: int
    n_segments: int
    n_sums: int
    height: int
    width: int
    scored_height: int
    scored_width: int
    ranked_height: int
    ranked_width: int
    step: int


class Tables(NamedTuple):
    """The tables of some pairs. All the arrays are flat.

    Attributes:
        counts: int32.
        first_margins, second_margins: `Band.margins` of the pairs' first and second columns.
        weights: `Segments.weights`.
        work: Floats, laid out as the counts are, with `WORK_LAYERS` layers if there are sums.
    """

    counts: Array
    first_margins: Array
    second_margins: Array
    weights: Array
    work: Array


class Pair(NamedTuple):
    """Where a pair's cells begin, and where the margins of each of its columns do."""

    lane: Lane
    first: Lane
    second: Lane


class Ami(NamedTuple):
    """The AMI of the two columns, whose rows are one segment.

    The expected MI of a cell is `cells[first[a] + second[b]]`, if its two values have a and b rows.
    """

    objective: Objective
    cells: Array
    first: Array
    second: Array


class JointGain(NamedTuple):
    """What the pair tells of the segments beyond its better column, less `chance` for each free cell.

    It is in the fixed point of `x_log_x`, which has `unit` to a nat.
    """

    x_log_x: Array
    chance: int
    unit: float


class Interaction(NamedTuple):
    """How far residuals depart from the sum of the two columns' effects.

    The first layer sums the rows' variances, and each other one a residual, all times `scale`.

    Attributes:
        tails: For each residual, how much longer its tail is than a normal one.
    """

    tails: Array
    scale: float


def locate(shape: Shape, lane: Lane, panels: Lane, i: Lane, j: Lane) -> Pair:
    """The pair of columns i and j of two panels."""
    first = int64(panels[0]) * (shape.n_layers * shape.height * PANEL) + i
    return Pair(lane, first, int64(panels[1]) * (shape.n_layers * shape.width * PANEL) + j)


def cell_at(shape: Shape, pair: Pair, layer: int, a: int, b: int) -> Lane:
    return pair.lane + ((layer * shape.height + a) * shape.width + b) * shape.step


def complete_table(tables: Tables, shape: Shape, pair: Pair) -> None:
    """Sums the segments, and fills the last row and the last column of each layer."""
    last_a, last_b = shape.height - 1, shape.width - 1
    for layer in range(shape.n_sums):
        for a in range(last_a):
            for b in range(last_b):
                total = 0
                for segment in range(shape.n_segments):
                    count = tables.counts[cell_at(shape, pair, shape.n_sums + segment, a, b)]
                    total = total + count * tables.weights[layer * shape.n_segments + segment]
                tables.counts[cell_at(shape, pair, layer, a, b)] = total
    for layer in range(shape.n_layers):
        for b in range(last_b):
            rest = tables.second_margins[pair.second + (layer * shape.width + b) * PANEL]
            for a in range(last_a):
                rest = rest - tables.counts[cell_at(shape, pair, layer, a, b)]
            tables.counts[cell_at(shape, pair, layer, last_a, b)] = rest
        for a in range(shape.height):
            rest = tables.first_margins[pair.first + (layer * shape.height + a) * PANEL]
            for b in range(last_b):
                rest = rest - tables.counts[cell_at(shape, pair, layer, a, b)]
            tables.counts[cell_at(shape, pair, layer, a, last_b)] = rest


def score_ami(tables: Tables, shape: Shape, pair: Pair, measure: Ami) -> Lane:
    x_log_x = measure.objective.x_log_x
    size, first, second, joint, expected_mi = 0, 0, 0, 0, 0
    for a in range(shape.height):
        rows = tables.first_margins[pair.first + a * PANEL]
        size, first = size + rows, first + x_log_x[rows]
    for b in range(shape.width):
        rows_of_b = tables.second_margins[pair.second + b * PANEL]
        second, place = second + x_log_x[rows_of_b], measure.second[rows_of_b]
        for a in range(shape.height):
            rows = tables.first_margins[pair.first + a * PANEL]
            joint = joint + x_log_x[tables.counts[cell_at(shape, pair, 0, a, b)]]
            expected_mi = expected_mi + measure.cells[measure.first[rows] + place]
    whole = x_log_x[size]
    parent = Parent(0, size, size, 1.0, whole - first, first - whole, 0.5)
    split = Gain(joint - second - parent.purity, whole - second)
    return score_split(measure.objective, parent, split, 0, expected_mi)[0]


def merged_purity(tables: Tables, shape: Shape, x_log_x: Array, corner: Lane, size: Lane) -> Lane:
    """Minus the class entropy times the rows of a rectangle of cells, and its rows."""
    terms = 0
    rows = 0
    for label in range(shape.n_layers):
        count = 0
        for a in range(size[0]):
            for b in range(size[1]):
                at = corner + ((label * shape.height + a) * shape.width + b) * shape.step
                count = count + tables.counts[at]
        terms = terms + x_log_x[count]
        rows = rows + count
    return terms - x_log_x[rows], rows


def score_joint_gain(tables: Tables, shape: Shape, pair: Pair, measure: JointGain) -> Lane:
    """The free cells are those with rows, less the rows and columns of the table that have any, plus one."""
    logs, chance = measure.x_log_x, measure.chance
    joint, first, second, charge = 0, 0, 0, chance
    for a in range(shape.height):
        for b in range(shape.width):
            purity, rows = merged_purity(tables, shape, logs, cell_at(shape, pair, 0, a, b), (1, 1))
            joint, charge = joint + purity, charge + where(rows > 0, chance, 0)
        purity, rows = merged_purity(tables, shape, logs, cell_at(shape, pair, 0, a, 0), (1, shape.width))
        first, charge = first + purity, charge - where(rows > 0, chance, 0)
    for b in range(shape.width):
        purity, rows = merged_purity(tables, shape, logs, cell_at(shape, pair, 0, 0, b), (shape.height, 1))
        second, charge = second + purity, charge - where(rows > 0, chance, 0)
    return joint - where(first > second, first, second) - charge


def centre_line(work: Array, weights: Lane, sums: Lane, step: int, length: int) -> None:
    """Takes its weighted mean from a row or a column of a table of sums."""
    total, weight = work[sums], work[weights]
    for i in range(1, length):
        total, weight = total + work[sums + i * step], weight + work[weights + i * step]
    mean = total / (weight + 1.0)
    for i in range(length):
        work[sums + i * step] = work[sums + i * step] - mean * work[weights + i * step]


def remove_main_effects(work: Array, shape: Shape, pair: Pair, layer: int) -> None:
    """One sweep, which is exact for independent columns. Otherwise it leaves a little of their effects."""
    for a in range(shape.scored_height):
        weights, sums = cell_at(shape, pair, WEIGHTS, a, 0), cell_at(shape, pair, layer, a, 0)
        centre_line(work, weights, sums, shape.step, shape.scored_width)
    for b in range(shape.scored_width):
        weights, sums = cell_at(shape, pair, WEIGHTS, 0, b), cell_at(shape, pair, layer, 0, b)
        centre_line(work, weights, sums, shape.width * shape.step, shape.scored_height)


def copy_layer(tables: Tables, shape: Shape, pair: Pair, layer: int, target: int) -> None:
    for cell in range(shape.height * shape.width):
        tables.work[cell_at(shape, pair, target, 0, cell)] = tables.counts[
            cell_at(shape, pair, layer, 0, cell)
        ]


def fill_product(work: Array, shape: Shape, pair: Pair) -> Lane:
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


def score_interaction(tables: Tables, shape: Shape, pair: Pair, measure: Interaction) -> Lane:
    """The root of a chi-squared less that of its degrees of freedom, which orders tails of any degrees.

    It is the greater of two: that of the whole table, and that of the product. As in Bernstein's inequality,
    a variance grows with the departure, so that a few rows in a long tail do not pass for evidence.
    """
    copy_layer(tables, shape, pair, 0, WEIGHTS)
    work, free = tables.work, fill_product(tables.work, shape, pair)
    zero = 0.0 * free
    of_table, of_product = zero, zero
    for layer in range(1, shape.n_layers):
        copy_layer(tables, shape, pair, layer, DEPARTURES)
        remove_main_effects(work, shape, pair, DEPARTURES)
        tail, trend, variance, cubes = measure.tails[layer - 1], zero, zero + measure.scale * 0.1, zero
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
    of_table = sqrt(of_table / measure.scale) - sqrt(free * degrees)
    of_product = sqrt(of_product / measure.scale) - sqrt(degrees)
    return where(of_table > of_product, of_table, of_product)


SCORES: dict[type, Any] = {Ami: score_ami, JointGain: score_joint_gain, Interaction: score_interaction}
