"""The arrays that rules read, and their dtypes. All are one-dimensional.

Sums of x ln x are int64 fixed point, with `Search.unit` to the nat. Integer sums are exact in any
order, so no batching, thread count or device can change a score.
"""

from typing import Any, NamedTuple

Array = Any  # a NumPy or a CuPy array

LEAF = -1  # in place of a column
STOP = -1  # in place of a child

# How a column's values may divide a node.
THRESHOLD = 0  # the values up to some value against those above it
ONE_VALUE = 1  # one value against the rest
EVERY_VALUE = 2  # a branch for each value

# What a split's gain is divided by: the node's rows, the split's own entropy, or one of four means
# of that and the classes' entropy.
ROWS, SPLIT_ENTROPY, MIN, GEOMETRIC, ARITHMETIC, MAX = range(6)

# The fields of a float64 split record.
SCORE = 0  # -inf if there is no split
COLUMN = 1
LOW = 2  # THRESHOLD: the node's last code on the left. ONE_VALUE: the code set apart
HIGH = 3  # THRESHOLD: the node's first code on the right, or `MISSING` if missing values stand alone
SIDE = 4  # THRESHOLD: the child that missing values join, or `STOP` if the node has none
MERIT = 5  # gain, less chance and the charge, in fixed point
CHARGE = 6  # the price of searching the column, in fixed point
SPREAD = 7  # the split's own entropy times the node's rows, in fixed point
N_FIELDS = 8

MISSING = 2**31 - 1


class Search(NamedTuple):
    """How splits are scored. It holds for a whole fit.

    Attributes:
        phi: int64. x ln x for every x up to the size of the largest node.
        terms: int64. What a cell of x rows adds to purity: `phi`, or x squared under Gini.
        priority: int32, shape (d,). Of columns with equal scores, the lowest wins.
        unit: The fixed-point value of one nat, a power of two.
        divisor: `ROWS`, `SPLIT_ENTROPY`, or a mean, which also means that chance is subtracted.
        gini: Whether impurity is Gini's index rather than entropy.
        charged: Whether a column pays the logarithm of the number of splits that it offers.
        min_leaf: The rows that at least two children must hold.
    """

    phi: Array
    terms: Array
    priority: Array
    unit: float
    divisor: int
    gini: bool
    charged: bool
    min_leaf: int


class Nodes(NamedTuple):
    """The class counts of a level's nodes, and what follows from them. All are int64.

    Attributes:
        first_row: Node i holds `first_row[i + 1] - first_row[i]` rows.
        first_class: Its classes are `first_class[i]:first_class[i + 1]` of `totals`. A class's
            position there is its *label*; classes that the node lacks have none.
        totals: The rows of each class of each node.
        cells: Each node's sum of `Search.terms` over its totals.
        entropy: Each node's class entropy times its rows.
        first_margin: Node i's distinct totals are `first_margin[i]:first_margin[i + 1]` of `margin`.
        margin: The distinct totals.
        repeats: How many of the node's classes have that total.
        chance: At `first_row[i] + a - 1`, one more than the gain that chance gives a child of `a`
            rows in node i; 0 until it is first needed. It serves every column.
    """

    first_row: Array
    first_class: Array
    totals: Array
    cells: Array
    entropy: Array
    first_margin: Array
    margin: Array
    repeats: Array
    chance: Array


class Runs(NamedTuple):
    """Contingency tables of (node, column) pairs, each as its cells in value order.

    A *group* is a node with `lanes` columns that share one list of cells. A dense table is many
    lanes with empty cells left in; a sorted list is one lane with none. Either may be scanned.

    Attributes:
        node: int64, shape (groups,), ascending.
        first: int64. Group g's cells are `first[g]:first[g + 1]` of `value` and `label`.
        value: int32. The cell's code, or `MISSING`, which comes last.
        label: int32. The cell's class within its node.
        count: int32. At `cell * lanes + lane`, the cell's rows. Only under `THRESHOLD` may one
            (value, label) be spread over several cells.
        column: int32. At `group * lanes + lane`, the pair's column.
        charge: int64, shape (groups,). The price of the search, or -1 to count it from the cells.
        lanes: Columns in each group.
        style: `THRESHOLD`, `ONE_VALUE` or `EVERY_VALUE`.
    """

    node: Array
    first: Array
    value: Array
    label: Array
    count: Array
    column: Array
    charge: Array
    lanes: int
    style: int


class Bins(NamedTuple):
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


class Stored(NamedTuple):
    """A sparse matrix in canonical CSR form, with at least one element in `indices` and `data`."""

    indptr: Array
    indices: Array
    data: Array
