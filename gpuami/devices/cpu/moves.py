"""Kernels that code values and route rows. Each works on the range that its thread is given."""

from typing import Any, NamedTuple

from numba.core import types
from numpy import float64, int64, uint64

from gpuami.devices.cpu.compiler import bare, implement, kernel
from gpuami.rules.expectation import x_log_x
from gpuami.rules.layout import LEAF, STOP, Array, Bins, Branches
from gpuami.rules.routing import child_of, code_of, first_at_least, stored_value

TILE_COLUMNS = 16
TILE_ROWS = 64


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
        return lambda matrix, row, column: float64(matrix[row, column])
    return stored_value


@kernel
def fill_logs(out: Array, start: int, stop: int, unit: float) -> None:
    for x in range(start, stop):
        out[x] = x_log_x(x, unit)


@kernel
def encode(matrix: Array, columns: Array, bins: Bins, codes: Array, flags: Array, span: Array) -> None:
    """Codes `span`: (first row, end row, first position, end position), a cache-sized tile at a time.

    `flags` has a row for "a value is not an edge" and one for "a value is missing".
    """
    edges = bare(bins)
    for left in range(span[2], span[3], TILE_COLUMNS):
        for top in range(span[0], span[1], TILE_ROWS):
            for position in range(left, min(left + TILE_COLUMNS, span[3])):
                column = columns[position]
                exact, present = True, True
                for row in range(top, min(top + TILE_ROWS, span[1])):
                    value = float64(matrix[row, column])
                    codes[row, position], is_edge = code_of(edges, column, value)
                    exact &= is_edge
                    present &= value == value
                # Threads share these, so they are written only when they change.
                if not exact and not flags[0, position]:
                    flags[0, position] = True
                if not present and not flags[1, position]:
                    flags[1, position] = True


@kernel
def encode_values(values: Array, columns: Array, bins: Bins, codes: Array) -> None:
    for i in range(len(values)):
        codes[i] = code_of(bare(bins), columns[i], values[i])[0]


@kernel
def take(
    matrix: Any, rows: Array, first_row: Array, columns: Array, out: Array, start: int, stop: int
) -> None:
    node = first_at_least(first_row, 1, len(columns), start + 1) - 1
    while start < stop:
        end, column = min(first_row[node + 1], stop), columns[node]
        for i in range(start, end):
            out[i] = read(matrix, rows[i], column)
        start, node = end, node + 1


@kernel
def gather(
    codes: Array, rows: Array, first_row: Array, positions: Array, out: Array, start: int, stop: int
) -> None:
    last = codes.shape[1] - 1
    for node in range(start, stop):
        for i in range(first_row[node], first_row[node + 1]):
            row = uint64(rows[i])
            for j in range(positions.shape[1]):
                position = positions[node, j]
                out[i, j] = codes[row, uint64(min(position, last))] * (position <= last)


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
    segment = first_at_least(segments.first_entry, 1, len(segments.node), start + 1) - 1
    while start < stop:
        end, node = min(segments.first_entry[segment + 1], stop), segments.node[segment]
        first_slot, step = segments.first_slot[segment], segments.n_classes[node]
        for i in range(start, end):
            slot = first_slot + child_of(bare(branches), node, values[i]) * step
            out[i] = slot
            counts[slot] += 1
        start, segment = end, segment + 1


@kernel
def scatter(payload: Array, slots: Array, cursors: Array, kept: Array, out: Array) -> None:
    """Appends each element at its slot's cursor. Slots that are not kept point at a spare element."""
    for i in range(len(payload)):
        at = cursors[slots[i]]
        out[at] = payload[i]
        cursors[slots[i]] = at + kept[slots[i]]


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
                row = moving[i]
                node = int64(out[row])
                child = child_of(tree, node, read(matrix, row, columns[node]))
                node = node if child == STOP else child
                out[row] = node
                moving[n_left] = row
                n_left += (child != STOP) & (columns[node] != LEAF)
            n_moving = n_left
