"""A level's nodes as kernels read them, and where each node's part of every array begins.

The host lays nothing out. A kernel writes what each node needs of each array as a *field* of `Needs`,
running sums turn the needs into places, and the host reads only their totals.
"""

from typing import NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy import uint64

from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import accumulate
from gpuami.devices.cuda.teams import item, over_items
from gpuami.devices.level import Level
from gpuami.devices.memory import Memory
from gpuami.rules.common import Array, Nodes
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least

SPARE_CELLS = 256  # at which a forest takes the fewest instructions
BYTES_PER_SPARE_CELL = 64  # with the share of memory that such cells may take

N_PAIR_FIELDS = 4


class Need:
    """The fields of `Needs`."""

    # Of all children: themselves and their classes. And the nodes that have none, and all branches so far.
    BORN, COUNTS, UNSPLIT, BRANCHES = range(4)
    # Of the open children: themselves, their classes and their rows.
    NODES, SEGMENTS, ENTRIES = range(4, 7)
    # Room for their own children, those children's classes, a column's cells, and refining a split.
    SLOTS, BUCKETS, LISTED, PLACES = range(7, 11)
    # Then for each width of block: the nodes that have a table and its cells, and the others and their rows.
    PAIRS = 11


class LevelRows(NamedTuple):
    """Those arrays of `Level`, and `Weights.count` if there are weights. An *entry* is a place in `rows`."""

    rows: Array
    first_entry: Array
    first_class: Array
    node: Array
    counts: Array


def entries_of(level: Level, rows: Array) -> LevelRows:
    counts = cupy.empty(0, np.int64) if level.weights is None else level.weights.count
    sent = level.device.send(level.first_entry, level.first_class, level.segment_node)
    return LevelRows._make([rows, *sent, counts])


def count_of(entries: LevelRows, entry: int) -> int:
    return entries.counts[entries.rows[entry]] if len(entries.counts) > 0 else 1


def label_of(entries: LevelRows, node: int, entry: int) -> int:
    """The position of an entry's class within its node."""
    second = entries.first_class[node] + 1
    return first_at_least(entries.first_entry, second, span(entries.first_class, node), entry + 1) - second


def count_tasks(entries: LevelRows, length: int) -> int:
    """The entries are cut into *tasks* at each multiple of `length`, and where each segment ends."""
    return len(entries.rows) // length + len(entries.node)


def task_rows(entries: LevelRows, task: int, length: int) -> tuple[int, int, int]:
    """A task's segment, and where the task begins and ends. It may be empty, as any past the last is."""
    segment, size, first = 0, int64(len(entries.node)), entries.first_entry
    while size > 1:
        half = size >> 1
        segment += half * (first[segment + half] < (task - segment - half + 1) * length)
        size -= half
    start = (task - segment) * length
    return segment, max(start, first[segment]), min(start + length, first[segment + 1])


def span(first: Array, i: int) -> int:
    return first[i + 1] - first[i]


def before(sums: Array, i: int) -> int:
    """Where item i begins, by a field's running sums. They go on from the last field's."""
    return sums[i] - sums[0]


class Needs(NamedTuple):
    """What some nodes need.

    Attributes:
        widths: Those of the blocks.
        spare: A pair has a table if that has at most two cells for each row, and so many more.
        needs: Shape (fields, items + 1). Each field starts with a 0.
        totals: uint64. Each field's sum, and then each one's highest.
    """

    widths: Array
    spare: int
    needs: Array
    totals: Array


class Extents(NamedTuple):
    """The same once it is summed. `first` has the running sums; the rest are on the host."""

    widths: list[int]
    first: Array
    total: list[int]
    most: list[int]


def note(tally: Needs, field: int, i: int, need: int) -> None:
    tally.needs[field, i + 1] = need
    if i == 0:
        tally.needs[field, 0] = 0
    if need > 0:
        jit.atomic_add(tally.totals, field, uint64(need))
        jit.atomic_max(tally.totals, len(tally.needs) + field, uint64(need))


def note_pairs(tally: Needs, i: int, size: int, n_classes: int) -> None:
    """A node of no rows needs nothing."""
    for block in range(len(tally.widths)):
        n_cells, field = tally.widths[block] * n_classes, Need.PAIRS + N_PAIR_FIELDS * block
        is_tabled = size > 0 and n_cells <= 2 * size + tally.spare
        note(tally, field, i, 1 if is_tabled else 0)
        note(tally, field + 1, i, n_cells if is_tabled else 0)
        note(tally, field + 2, i, 0 if is_tabled else min(size, 1))
        note(tally, field + 3, i, 0 if is_tabled else size)


@Kernel
def tally_unsplit(nodes: Nodes, n_children: Array, tally: Needs) -> None:
    node = item()
    if node < len(n_children):
        size = span(nodes.first_row, node) * (n_children[node] == 0)
        note_pairs(tally, node, size, span(nodes.first_class, node))


def n_fields(widths: Array) -> int:
    return Need.PAIRS + N_PAIR_FIELDS * len(widths)


def spare_cells(device: Memory, n_nodes: int) -> int:
    return min(SPARE_CELLS, device.budget.free // (BYTES_PER_SPARE_CELL * n_nodes))


def summed(device: Memory, tally: Needs, widths: list[int]) -> Extents:
    """It waits for the device."""
    accumulate(tally.needs.ravel())
    return Extents(widths, tally.needs, *device.fetch(tally.totals).reshape(2, -1).tolist())


def lay_out(device: Memory, nodes: Nodes, widths: list[int], n_children: Array) -> Extents:
    """The pairs of those nodes that have no children."""
    n, height = len(n_children), n_fields(widths)
    zeros = cupy.zeros((height, n + 1), np.int64), cupy.zeros(2 * height, uint64)
    tally = Needs(device.send(np.array(widths))[0], spare_cells(device, n), *zeros)
    over_items(tally_unsplit, n, nodes, n_children, tally)
    return summed(device, tally, widths)
