"""Kernels that gather values and route rows. Each works on the range that its thread is given."""

from typing import Any, NamedTuple

from numba.core import types
from numpy import float64, int64, uint64

from gpuami.devices.cpu.compiler import implement, kernel
from gpuami.devices.cpu.intrinsics import bare, prefetch
from gpuami.rules.expectation import x_log_x
from gpuami.rules.layout import LEAF, STOP, Array, Branches
from gpuami.rules.routing import child_of, first_at_least, stored_value

MOVING_ROWS = 64
AHEAD = 8


class Segments(NamedTuple):
    """A level's segments: where each begins, its node, its node's classes, and its first slot."""

    first_entry: Array
    node: Array
    n_classes: Array
    first_slot: Array


def read(matrix: Any, row: int, column: int) -> float:
    """An element of a dense or a `Stored` matrix."""
    raise TypeError("only kernels may call this")


@implement(read)
def choose_read(matrix: Any, row: Any, column: Any) -> Any:
    if isinstance(matrix, types.Array):
        return lambda matrix, row, column: float64(matrix[uint64(row), uint64(column)])
    return stored_value


@kernel
def fill_logs(out: Array, start: int, stop: int, unit: float) -> None:
    for x in range(start, stop):
        out[x] = x_log_x(x, unit)


@kernel
def take(
    matrix: Any, rows: Array, first_row: Array, columns: Array, out: Array, start: int, stop: int
) -> None:
    node = first_at_least(first_row, 1, len(columns), start + 1) - 1
    while start < stop:
        end, column = min(first_row[node + 1], stop), columns[node]
        for i in range(start, end):
            out[uint64(i)] = read(matrix, rows[uint64(i)], column)
        start, node = end, node + 1


@kernel
def gather(codes: Array, rows: Array, node_of: Array, positions: Array, out: Array, entries: Array) -> None:
    """Fills these rows of `out`. In order of their rows, many trees share each read of the table."""
    last, k = codes.shape[1] - 1, positions.shape[1]
    for at in range(len(entries)):
        coming = entries[min(at + AHEAD, len(entries) - 1)]
        prefetch(rows, coming)
        prefetch(node_of, coming)
        for j in range(0, k, 64):
            prefetch(out, coming * k + j)
        i = uint64(entries[at])
        row, node = uint64(rows[i]), uint64(node_of[i])
        line, at_node, into = codes[row], positions[node], out[i]
        if at_node[k - 1] <= last:
            for j in range(k):
                into[j] = line[uint64(at_node[j])]
        else:
            for j in range(k):
                into[j] = line[uint64(at_node[j])] if at_node[j] <= last else 0


@kernel
def gather_stored(
    entries: Any, first_row: Array, positions: Array, out: Array, space: Any, start: int, stop: int
) -> None:
    """`space` is (int32 -1 for each of the block's columns and one more, the code for missing)."""
    block, (place, missing) = bare(entries), space
    for node in range(start, stop):
        for j in range(positions.shape[1]):
            position = positions[node, j]
            place[position] = j
            zero = block.zero_slot[position] - block.first_slot[position] if position < len(place) - 1 else 0
            out[first_row[node], j] = zero
        for i in range(first_row[node + 1] - 1, first_row[node] - 1, -1):
            for j in range(positions.shape[1]):
                out[i, j] = out[first_row[node], j]
            for at in range(block.indptr[block.rows[i]], block.indptr[block.rows[i] + 1]):
                slot = block.slots[at]
                position = block.slot_position[slot]
                if place[position] >= 0:
                    absent = slot + 1 == block.first_slot[position + 1]
                    out[i, place[position]] = missing if absent else slot - block.first_slot[position]
        for j in range(positions.shape[1]):
            place[positions[node, j]] = -1


@kernel
def assign(
    values: Array, segments: Segments, branches: Branches, out: Array, counts: Array, start: int, stop: int
) -> None:
    tree = bare(branches)
    segment = first_at_least(segments.first_entry, 1, len(segments.node), start + 1) - 1
    while start < stop:
        end, node = min(segments.first_entry[segment + 1], stop), segments.node[segment]
        first_slot, step = segments.first_slot[segment], segments.n_classes[node]
        for i in range(start, end):
            slot = first_slot + child_of(tree, node, values[uint64(i)]) * step
            out[uint64(i)] = slot
            counts[uint64(slot)] += 1
        start, segment = end, segment + 1


@kernel
def scatter(payload: Array, slots: Array, cursors: Array, kept: Array, out: Array) -> None:
    """Appends each element whose slot is kept at that slot's cursor."""
    for i in range(len(payload)):
        slot = uint64(slots[i])
        if kept[slot]:
            out[uint64(cursors[slot])] = payload[i]
            cursors[slot] += 1


@kernel
def descend(
    matrix: Any, columns: Array, branches: Branches, out: Array, moving: Array, start: int, stop: int
) -> None:
    """Moves a few rows a level at a time, so that their loads overlap. `out` starts at the root."""
    tree = bare(branches)
    for top in range(start, stop, len(moving)):
        n_moving = min(len(moving), stop - top)
        for i in range(n_moving):
            moving[i] = top + i
        while n_moving:
            n_left = 0
            for i in range(n_moving):
                row = moving[uint64(i)]
                node = int64(out[uint64(row)])
                child = child_of(tree, node, read(matrix, row, columns[uint64(node)]))
                if child != STOP:
                    out[uint64(row)] = child
                    moving[uint64(n_left)] = row
                    n_left += columns[uint64(child)] != LEAF
            n_moving = n_left
