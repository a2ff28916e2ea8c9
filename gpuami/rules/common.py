"""The arrays that rules read, and their dtypes. All are one-dimensional.

Sums of x ln x are int64 fixed point, with `Objective.unit` to the nat. Integer sums are exact in any
order, so no batching, thread count or device can change a score.
"""

from typing import Any, NamedTuple

Array = Any  # a NumPy or a CuPy array

LEAF = -1  # in place of a column
STOP = -1  # in place of a child

# How a column's values may split a node.
THRESHOLD = 0  # the values up to some value against those above it
ONE_VS_REST = 1  # one value against the others
MULTIWAY = 2  # a branch for each value

# What a split's gain is divided by: the node's rows, the split information, or a mean of that and
# the class entropy. In `LEANING`, the split information weighs less as the class entropy falls below ln 2.
PER_ROW, PER_SPLIT_INFO, MIN, GEOMETRIC, ARITHMETIC, MAX, LEANING = range(7)

MISSING = 2**31 - 1  # in place of a code


class Split(NamedTuple):
    """A way to split a node. Arrays hold it as a *record* of `N_FIELDS` doubles, in this order.

    Attributes:
        score: -inf if there is no split.
        column: The column that it tests.
        low: Of a threshold, the node's last code on the left. Under `ONE_VS_REST`, the code set apart.
        high: Of a threshold, the node's first code on the right, or `MISSING` if missing values stand alone.
        side: The child that missing values join at a threshold, or `STOP` if the node has none.
        adjusted_gain: The gain, less the expected MI and the penalty.
        penalty: The column's search penalty.
        split_info: The entropy of the children's sizes, times the node's rows.
    """

    score: float
    column: int
    low: int
    high: int
    side: int
    adjusted_gain: int
    penalty: int
    split_info: int


N_FIELDS = len(Split._fields)
SCORE, COLUMN, LOW, HIGH, SIDE, ADJUSTED_GAIN, PENALTY, SPLIT_INFO = range(N_FIELDS)


class Objective(NamedTuple):
    """How splits are scored. It holds for a whole fit.

    Attributes:
        x_log_x: int64. x ln x for every x up to the rows of the largest node. Weights go beyond it.
        terms: int64. What a cell of x rows adds to purity: x ln x, or x squared under Gini.
        small_nodes: int64. See `expectation.small_place`.
        n_small: The effective rows of the largest node in that table, or 0.
        priority: int32, shape (d,). Of columns with equal scores, the lowest wins.
        unit: The fixed-point value of one nat, a power of two.
        normaliser: `PER_ROW`, `PER_SPLIT_INFO`, or a mean.
        is_adjusted: Whether the expected MI is subtracted.
        is_gini: Whether impurity is Gini's index rather than entropy.
        is_penalised: Whether a column's gain is lowered by ln(the splits that it offers).
        min_samples_leaf: The rows that at least two children must hold.
        is_weighted: Whether counts are sums of `Weights.count`, rather than of rows.
        weight_shift: 0, or `ROW_BITS` if counts hold their rows beneath their weight.
        direction: int8, shape (d,). 1 if the second of two classes may only grow likelier with a column,
            -1 if only rarer, and 0 if either. It is read only if the objective `has_directions`.
        bounds_scale: Whether a node's scale is its `bounded_scale`, as in a tree.
        least_share: Of its node's rows, that each side of a two-way split must hold.
    """

    x_log_x: Array
    terms: Array
    small_nodes: Array
    n_small: int
    priority: Array
    unit: float
    normaliser: int
    is_adjusted: bool
    is_gini: bool
    is_penalised: bool
    min_samples_leaf: int
    is_weighted: bool
    weight_shift: int
    direction: Array
    has_directions: bool = False
    bounds_scale: bool = False
    least_share: float = 0.0


class Weights(NamedTuple):
    """What each row of the table stands for. All are int64, and each sums to less than 2**62.

    Attributes:
        count: What it adds to a histogram: its weight times its rows, below 2**31 in all.
        rows: The identical rows that it stands for.
        square: Its weight squared, times its rows.
    """

    count: Array
    rows: Array
    square: Array


class Nodes(NamedTuple):
    """The class counts of a level's nodes, and what follows from them. All but `scale` are int64.

    Attributes:
        first_row: Node i has the places `first_row[i]:first_row[i + 1]` in `expected_mi`.
        first_class: Its classes are `first_class[i]:first_class[i + 1]` of `totals`. A class's
            position there is its *label*; classes that the node lacks have none.
        totals: The weight of each class of each node.
        size: Each node's weight.
        rows: What `rows_of` gives for its whole count.
        effective: Its effective rows.
        scale: float64. The weight of one of those.
        terms: Each node's sum of `Objective.terms` over its totals.
        entropy: Each node's class entropy times its size.
        first_margin: Node i's distinct totals are `first_margin[i]:first_margin[i + 1]` of `margin`.
        margin: The distinct totals, in effective rows.
        repeats: How many of the node's classes have that total.
        expected_mi: A cache that serves every column. At `first_row[i] + a - 1`, one more than the
            expected MI of a child of `a` effective rows in node i, or 0 if that is not yet known.
    """

    first_row: Array
    first_class: Array
    totals: Array
    size: Array
    rows: Array
    effective: Array
    scale: Array
    terms: Array
    entropy: Array
    first_margin: Array
    margin: Array
    repeats: Array
    expected_mi: Array


class Histograms(NamedTuple):
    """The class histograms of (node, column) pairs, each as its cells in order of value.

    A *group* is a node with `lanes` columns that share one list of cells. A dense table is many
    lanes with empty cells left in; a sorted list is one lane with none.

    Attributes:
        node: int64, shape (groups,), ascending.
        first: int64. Group g's cells are `first[g]:first[g + 1]` of `value` and `label`.
        value: int32. The cell's code, or `MISSING`, which comes last.
        label: int32. The cell's class within its node.
        count: int32 or int64. At `cell * lanes + lane`, the cell's rows or their `Weights.count`. Only
            under `THRESHOLD` may one (value, label) have several cells.
        column: int32. At `group * lanes + lane`, the pair's column.
        penalty: int64, shape (groups,). The search penalty, or -1 to work it out from the cells.
        lanes: The columns in each group.
        split_type: `THRESHOLD`, `ONE_VS_REST` or `MULTIWAY`.
    """

    node: Array
    first: Array
    value: Array
    label: Array
    count: Array
    column: Array
    penalty: Array
    lanes: int
    split_type: int


class BinEdges(NamedTuple):
    """How values become codes.

    Attributes:
        edges: float64. A value's code is the position of its column's first edge at or above it.
        first: int64, shape (d,). Where each column's edges begin. Columns may share edges.
        size: int64, shape (d,). How many it has, at least 1.
        missing: int64, shape (d,). The code for NaN.
    """

    edges: Array
    first: Array
    size: Array
    missing: Array


class Branches(NamedTuple):
    """Where each node sends a value: one form for thresholds, bins and categories.

    A node owns branches `first[node]:first[node + 1]`, which are closed intervals, disjoint and
    ascending. A threshold t is [-inf, t] and [the next double above t, inf]; a category v is
    [v, v]. Several branches may share a child. A value in none of them stops at the node.

    Attributes:
        first: int64, shape (nodes + 1,).
        low: float64, shape (branches,).
        high: float64, shape (branches,).
        child: int32, shape (branches,).
        missing: int32, shape (nodes,). The child for NaN, or `STOP`.
    """

    first: Array
    low: Array
    high: Array
    child: Array
    missing: Array


class ClassCounts(NamedTuple):
    """Those arrays of `Trees`, with `evidence` as float64."""

    parent: Array
    column: Array
    count_first: Array
    count_class: Array
    evidence: Array


class Csr(NamedTuple):
    """A sparse matrix in canonical CSR form, with at least one element in `indices` and `data`."""

    indptr: Array
    indices: Array
    data: Array
