"""The arrays in which one thread searches a node's columns."""

import threading
from typing import Any, NamedTuple

import numpy as np

from gpuami.devices.cpu.columns import COLUMN_FIELDS
from gpuami.devices.cpu.expectation import small_node_bounds
from gpuami.devices.cpu.jit.simd import LANES
from gpuami.devices.cpu.sorting import RADIX_BITS, SortSpace
from gpuami.devices.level import Level
from gpuami.devices.memory import Memory
from gpuami.rules.common import THRESHOLD, Array, Histograms, Nodes, Objective, Weights
from gpuami.rules.refining import Categories

# A table has a count at `label * LABEL_STEP + slot * SLOT_STEP + code`, with a slot for each column.
# The spare cache lines keep slots and labels out of each other's cache sets.
SLOTS = 32
SLOT_STEP = 256 + LANES
LABEL_STEP = SLOTS * SLOT_STEP + LANES
MOST_CLASSES = 128  # of a node that is counted into tables, or screened

MOST_LANES = 2048  # of a screen
WAITING_LANES = MOST_LANES - 4 * SLOT_STEP  # with more, they are scored before another column is added
LANE_STEP = MOST_LANES + LANES
MARKED_TABLE = 1 << 15  # cells that are listed by a bit for each that has rows
KEPT_BYTES = 1 << 23  # a larger workspace is freed with its job

UNWEIGHTED = Weights(*np.ones((3, 1), np.int64))


class Screen(NamedTuple):
    """Cuts that wait to be scored, one a lane. A column's lanes are consecutive.

    Attributes:
        left: int32. At `label * LANE_STEP + lane`, the class's weight on the left of the cut.
        left_size: int32. That of all classes.
        code: int32. The cut's `Split.low`, or `NO_CUT`.
        penalty: float32. In nats.
        bound: float32. No less than the cut's score.
        first: int32. The first lane of its column, at which the next five are kept.
        column, side, exact_penalty: int64. As in a `Split`.
        split_type, length: int64. The column's, and its number of lanes.
        used: int32. For each vector of the table's slot that is being read, a bit for each code with rows.
    """

    left: Array
    left_size: Array
    code: Array
    penalty: Array
    bound: Array
    first: Array
    column: Array
    side: Array
    exact_penalty: Array
    split_type: Array
    length: Array
    used: Array


class ClassNotes(NamedTuple):
    """For each class of a node, its whole count, ln(the node's weight / its own), and 1 / its own."""

    count: Array
    surprise: Array
    reciprocal: Array


class Workspace(NamedTuple):
    """The lists and the arrays for sorting hold up to `capacity` rows.

    Attributes:
        table: int32, all zero between uses.
        small_table: int64, likewise.
        marks: int64, likewise. A bit for each cell of `small_table`.
        screen: See the class.
        codes: int32. One column's, for a node's rows.
        cells: One column's histogram, as a list.
        reordered: The same in another order, or by raw values.
        value_side: int64. For each value of a winning categorical column, its child.
        window: float64. The distinct raw values beside a winning cut.
        classes: What the search of a sparse column needs to know of each class.
        moved: int32 scratch space for the scan.
        queued: int64. The address of the codes of each slot of `table`.
        constant: int64. One word, in which a search sets the bit of each of the first 63 positions
            that it finds constant in the node.
    """

    table: Array
    small_table: Array
    marks: Array
    screen: Screen
    codes: Array
    cells: Histograms
    reordered: Histograms
    sort: SortSpace
    categories: Categories
    value_side: Array
    window: Array
    classes: ClassNotes
    moved: Array
    queued: Array
    constant: Array
    capacity: int


class Search(NamedTuple):
    """All that the search for a node's split reads.

    Attributes:
        small_bounds: float32. See `expectation.small_node_bounds`.
        rows: The nodes' rows, as in a `Level`.
        first_entry: Where each segment begins in them.
        weights: Row i's are at `i & weight_mask`, so that unweighted rows need no branch.
        columns: A description of the columns, flat.
        chosen: int32. The positions in it that are to be searched.
    """

    objective: Objective
    small_bounds: Array
    nodes: Nodes
    rows: Array
    first_entry: Array
    weights: Weights
    weight_mask: int
    columns: Array
    chosen: Array
    space: Workspace


def aligned_zeros(length: int, dtype: Any) -> Array:
    """On a cache line's boundary, so that no vector straddles two."""
    spare = np.zeros(length + 64, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + length]


def one_list(length: int) -> Histograms:
    value, label = np.empty((2, length), np.int32)
    node = np.zeros(1, np.int64)
    first = np.zeros(2, np.int64)
    column = np.zeros(1, np.int32)
    penalty = np.full(1, -1)
    return Histograms(node, first, value, label, np.empty(length, np.int64), column, penalty, 1, THRESHOLD)


def make_screen(n_classes: int) -> Screen:
    column, side, exact_penalty, split_type, length = np.empty((5, LANE_STEP), np.int64)
    return Screen(
        left=aligned_zeros(n_classes * LANE_STEP, np.int32),
        left_size=aligned_zeros(LANE_STEP, np.int32),
        code=aligned_zeros(LANE_STEP, np.int32),
        penalty=aligned_zeros(LANE_STEP, np.float32),
        bound=aligned_zeros(LANE_STEP, np.float32),
        first=aligned_zeros(LANE_STEP, np.int32),
        column=column,
        side=side,
        exact_penalty=exact_penalty,
        split_type=split_type,
        length=length,
        used=np.empty(SLOT_STEP // LANES, np.int32),
    )


def make_workspace(n_rows: int, capacity: int, n_classes: int) -> Workspace:
    tabled, length = min(n_classes, MOST_CLASSES), max(capacity, SLOT_STEP) + 4 * n_classes + 1
    keys, payload, spare_keys, spare_payload, first_cell = np.empty((5, length), np.int64)
    weight, place = np.empty((2, length))
    return Workspace(
        table=aligned_zeros(tabled * LABEL_STEP, np.int32),
        small_table=np.zeros(MARKED_TABLE, np.int64),
        marks=np.zeros(MARKED_TABLE // 64, np.int64),
        screen=make_screen(tabled),
        codes=np.empty(n_rows + LANES, np.int32),
        cells=one_list(length),
        reordered=one_list(length),
        sort=SortSpace(keys, payload, spare_keys, spare_payload, np.empty(1 << RADIX_BITS, np.int64)),
        categories=Categories(first_cell, weight, place, np.empty(n_classes + 1)),
        value_side=spare_keys,  # which is idle once the values are in order
        window=place,  # a column has this or categories, not both
        classes=ClassNotes(np.empty(n_classes, np.int64), *np.empty((2, n_classes))),
        moved=np.empty(n_classes, np.int32),
        queued=np.empty(SLOTS, np.int64),
        constant=np.zeros(1, np.int64),
        capacity=capacity,
    )


BYTES_PER_LISTED_ROW = 88
BYTES_PER_HELD_ROW = 12  # its number, its gathered code, and its place while rows are partitioned


class Workspaces(threading.local):
    """Each thread's workspace. It only grows, and pages that are never touched cost nothing."""

    sizes = (0, 0, 0)

    def get(self, n_rows: int, capacity: int, n_classes: int) -> Workspace:
        """For nodes of up to `n_rows` and `n_classes`, of which up to `capacity` rows are sorted at once."""
        sizes = tuple(map(max, self.sizes, (n_rows, capacity, n_classes)))
        if sizes != self.sizes:
            self.sizes, self.space = sizes, make_workspace(*sizes)  # type: ignore[assignment]
        return self.space


KEPT = Workspaces()  # making one takes longer than growing a small tree


def workspace_for(own: Workspaces, n_rows: int, capacity: int, n_classes: int) -> Workspace:
    if capacity > MARKED_TABLE:  # it is freed with its task, which `affordable_threads` counts on
        return make_workspace(n_rows, capacity, n_classes)
    n_bytes = 4 * n_rows + BYTES_PER_LISTED_ROW * capacity + 4 * (LABEL_STEP + LANE_STEP) * n_classes
    return (KEPT if n_bytes <= KEPT_BYTES else own).get(n_rows, capacity, n_classes)


def capacity_to_list(n_rows: int, width: int, n_classes: int) -> int:
    """For the cells of a column of `width` codes. Only if no table holds them are all the rows sorted."""
    n_cells = width << (n_classes - 1).bit_length()
    return n_rows if n_cells > MARKED_TABLE else min(n_rows, n_cells)


def affordable_threads(device: Memory, n_rows: int, capacity: int) -> int:
    """How many threads the budget lets work on such a node at once. Small workspaces are outside it."""
    if n_rows <= MARKED_TABLE:
        return device.threads
    listed = BYTES_PER_LISTED_ROW * capacity
    if capacity > MARKED_TABLE:
        device.budget.reserve("sorting a node's rows", listed)
    return min(1 + max(device.budget.free, 0) // (2 * (listed + BYTES_PER_HELD_ROW * n_rows)), device.threads)


def level_search(level: Level, nodes: Nodes, description: Array, space: Workspace) -> Search:
    """For a level's own nodes."""
    return Search(
        objective=level.objective,
        small_bounds=small_node_bounds(level.objective.is_weighted),
        nodes=nodes,
        rows=level.rows,
        first_entry=level.first_entry,
        weights=level.weights or UNWEIGHTED,
        weight_mask=-level.objective.is_weighted,
        columns=description,
        chosen=np.empty(len(description) // COLUMN_FIELDS, np.int32),
        space=space,
    )
