"""Binning a raw matrix: the kernels that sample it and code it, and how threads share them.

Most real columns hold whole numbers that lie close together. Such a number's distance from the lowest is
its *slot* in a small table, which takes the place of a search. Loops are kept simple and free of branches,
so that LLVM makes vector instructions of them.
"""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, inf, int64, uint8, uint64
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.blocks import FEW_VALUES
from gpuami.devices.cpu.jit.compiler import inline, kernel
from gpuami.devices.cpu.jit.intrinsics import SEARCH_LANES, bare, count_below
from gpuami.devices.cpu.matrix import RawMatrix, dense_value, prefetch_cell, raw_matrix
from gpuami.devices.idioms import read_only
from gpuami.devices.numpy import binning as with_numpy
from gpuami.devices.threads import shares
from gpuami.rules.common import Array, BinEdges
from gpuami.rules.routing import code_at, code_of, first_at_least

TILE_COLUMNS = 32
TILE_ROWS = 64
STEP = TILE_ROWS + 8  # between a tile's columns; a power of two would crowd a few cache sets
LADDER = SEARCH_LANES * (SEARCH_LANES + 1)
SLOTS = 1024
SLOTS_STEP = SLOTS + 32
ROUNDER = 1.5 * 2**52  # a double this large has no fraction, and counts on by ones in its last bits
LARGEST_SLOTTED = 2**50
NO_EDGE = 1 << 15  # in a slot, in place of a code
READ_ROWS = 8  # read side by side; more could crowd one cache set
CACHED_BYTES = 1 << 22  # a matrix this small gains nothing from being fetched ahead
COMPARED_CELLS = 2048  # coded at a time under shared edges
SMALLEST_SHARE = 1 << 17  # cells; fewer are coded sooner than a thread wakes
SMALLEST_ALIKE_SHARE = 1 << 19


@inline
def rounded(value: float) -> int:
    """The nearest whole number, up to `LARGEST_SLOTTED`. Unlike a cast, it is defined for any double."""
    return float64(value + ROUNDER).view(int64) - float64(ROUNDER).view(int64)  # type: ignore[return-value]


@inline
def is_whole(value: float) -> bool:
    return (value + ROUNDER - ROUNDER == value) & (abs(value) < LARGEST_SLOTTED)


@kernel
def copy_sample(raw: RawMatrix, rows: Array, columns: Array, out: Array) -> None:
    for left in range(0, len(columns), TILE_COLUMNS):
        for top in range(0, len(rows), TILE_ROWS):
            for j in range(left, min(left + TILE_COLUMNS, len(columns))):
                for i in range(top, min(top + TILE_ROWS, len(rows))):
                    out[j, uint64(i)] = dense_value(raw, rows[uint64(i)], columns[j])


class Tile(NamedTuple):
    """One thread's working arrays.

    Attributes:
        values: float64, a column every `STEP`.
        ladders: float64, a column every `LADDER`.
        slots: uint16 codes, a column every `SLOTS_STEP`.
        n_slots: int64. How many each column has, or 0 if it is searched.
        places: int64. For each value of one column, where it was found.
    """

    values: Array
    ladders: Array
    slots: Array
    n_slots: Array
    places: Array


def make_tile() -> Tile:
    values, ladders = np.empty(TILE_COLUMNS * STEP), np.empty(TILE_COLUMNS * LADDER)
    slots = np.empty(TILE_COLUMNS * SLOTS_STEP, np.uint16)
    return Tile(values, ladders, slots, np.empty(TILE_COLUMNS, np.int64), np.empty(TILE_ROWS, np.int64))


@inline
def fill_slots(bins: BinEdges, column: int, slots: Array, start: int) -> int:
    """Puts a column's codes in their slots, and returns how many slots it has: 0 if it cannot use them.

    Two more follow: one for missing values, and one for values that have no slot.
    """
    first, size = bins.first[column], bins.size[column]
    lowest, highest = bins.edges[first], bins.edges[first + size - 1]
    if not highest - lowest < SLOTS:
        return 0
    span = rounded(highest - lowest) + 1
    for slot in range(span + 2):
        slots[start + slot] = NO_EDGE
    for code in range(size):
        if not is_whole(bins.edges[first + code]):
            return 0
        slots[start + rounded(bins.edges[first + code] - lowest)] = code
    slots[start + span] = min(bins.missing[column], NO_EDGE)
    return span


@inline
def build_ladder(bins: BinEdges, column: int, ladders: Array, start: int) -> None:
    """Every 16th edge of a column, and then all of them, so that two wide comparisons find any of 256."""
    first, last = bins.first[column], bins.size[column] - 1
    for k in range(SEARCH_LANES * min(last // SEARCH_LANES + 1, SEARCH_LANES)):
        ladders[start + SEARCH_LANES + k] = bins.edges[first + k] if k < last else inf
    for k in range(SEARCH_LANES):
        top = SEARCH_LANES * (k + 1) - 1
        ladders[start + k] = bins.edges[first + top] if top < last else inf


@inline
def look_up(tile: Tile, j: int, height: int, lowest: int, codes: Array, corner: tuple[int, int]) -> bool:
    """Codes the tile's column j by its slots, and returns whether every value had a code there."""
    (top, position), n_slots, found = corner, tile.n_slots[j], 0
    for i in range(height):
        value = tile.values[j * STEP + i]
        slot = rounded(value) - lowest
        slot = slot if is_whole(value) & (uint64(slot) < uint64(n_slots)) else n_slots + 1
        tile.places[i] = j * SLOTS_STEP + (slot if value == value else n_slots)
    for i in range(height):
        codes[uint64(top + i), uint64(position)] = code = tile.slots[tile.places[i]]
        found |= code
    return found < NO_EDGE


@inline
def climb(tile: Tile, j: int, value: float) -> int:
    """The code that the ladder of the tile's column j gives a value that is not missing."""
    rung = SEARCH_LANES * count_below(tile.ladders, j * LADDER, value)
    return rung + count_below(tile.ladders, j * LADDER + SEARCH_LANES + rung, value)


@inline
def code_column(
    bins: BinEdges, column: int, tile: Tile, j: int, out: tuple[Array, Array, int, int, int]
) -> None:
    """Codes the tile's column j. `out` is (codes, flags, first row, position, number of rows)."""
    codes, flags, top, position, height = out
    first, size, corner = bins.first[column], bins.size[column], (top, position)
    absent, exact = False, True
    for i in range(height):
        absent |= tile.values[j * STEP + i] != tile.values[j * STEP + i]
    flags[1, position] |= absent
    if tile.n_slots[j] and look_up(tile, j, height, rounded(bins.edges[first]), codes, corner):
        return
    if tile.n_slots[j] or size > SEARCH_LANES**2:
        for i in range(height):
            tile.places[i] = first_at_least(bins.edges, first, size, tile.values[j * STEP + i]) - first
    elif flags[0, position] and not absent:  # nothing is left to find out
        for i in range(height):
            codes[uint64(top + i), uint64(position)] = climb(tile, j, tile.values[j * STEP + i])
        return
    else:
        for i in range(height):
            tile.places[i] = climb(tile, j, tile.values[j * STEP + i])
    for i in range(height):
        code, is_edge = code_at(bins, column, tile.values[j * STEP + i], first + tile.places[i])
        codes[uint64(top + i), uint64(position)] = code
        exact &= is_edge
    flags[0, position] |= not exact


@kernel
def code_tiles(
    raw: RawMatrix, columns: Array, bins: BinEdges, codes: Array, flags: Array, space: Tile, span: Array
) -> None:
    """Codes `span`: (first row, end row, first position, end position), a cache-sized tile at a time.

    `flags` has a row for "a value is not an edge", and one for "a value is missing".
    """
    edges, tile = bare(bins), bare(space)
    for left in range(span[2], span[3], TILE_COLUMNS):
        width = min(TILE_COLUMNS, span[3] - left)
        for j in range(width):
            tile.n_slots[j] = fill_slots(edges, columns[left + j], tile.slots, j * SLOTS_STEP)
            if not tile.n_slots[j]:
                build_ladder(edges, columns[left + j], tile.ladders, j * LADDER)
        for top in range(span[0], span[1], TILE_ROWS):
            height = min(TILE_ROWS, span[1] - top)
            for i in range(0, height, READ_ROWS):
                for j in range(width):
                    column = columns[left + j]
                    for k in range(READ_ROWS):
                        tile.values[j * STEP + i + k] = dense_value(raw, top + min(i + k, height - 1), column)
            for j in range(width):
                column = columns[left + j]
                # The next tile's rows arrive while this one is searched.
                if raw.row_stride < raw.column_stride:
                    for i in range(0, TILE_ROWS, 8):
                        prefetch_cell(raw, top + TILE_ROWS + i, column)
                elif len(codes) * raw.row_stride > CACHED_BYTES:
                    for i in range(j, TILE_ROWS, width):
                        for k in 0, width // 2, width - 1:
                            prefetch_cell(raw, top + TILE_ROWS + i, columns[left + k])
                code_column(edges, column, tile, j, (codes, flags, top, left + j, height))


@kernel
def code_alike(values: Array, edges: Array, codes: Array) -> tuple[bool, bool]:
    """Codes values under a few edges. Returns whether all are edges or missing, and whether any is missing.

    It gives up at a value that is not an edge.
    """
    absent = False
    for start in range(0, len(values), COMPARED_CELLS):
        cells = range(uint64(start), uint64(min(start + COMPARED_CELLS, len(values))))
        for i in cells:
            codes[i] = 255 if values[i] == values[i] else len(edges)
            absent |= values[i] != values[i]
        for code in range(len(edges)):
            edge = edges[code]
            for i in cells:
                codes[i] = uint8(code) if values[i] == edge else codes[i]
        stray = False
        for i in cells:
            stray |= codes[i] == 255
        if stray:
            return False, absent
    return True, absent


@kernel
def code_entries(
    values: RawMatrix, positions: Array, bins: BinEdges, first_bin: Array, entry_bins: Array, inexact: Array
) -> None:
    edges = bare(bins)
    for i in range(len(positions)):
        position = uint64(positions[i])
        code, is_edge = code_of(edges, position, dense_value(values, i, 0))
        entry_bins[i] = first_bin[position] + code
        if not (is_edge | inexact[position]):  # threads share the flags, so each is written once
            inexact[position] = True


def sample(device: Device, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> Array:
    if not isinstance(matrix, np.ndarray):
        return with_numpy.sample(device, matrix, rows, columns)
    out = np.empty((len(columns), len(rows)), np.promote_types(matrix.dtype, np.float32))
    copy_sample(raw_matrix(matrix), rows, columns, out)
    return out


def bin_alike(device: Device, matrix: Matrix, bins: BinEdges) -> tuple[Array, bool] | None:
    """The codes and whether any is missing, if all the columns have the same few edges and no other value."""
    edges = bins.edges
    if len(edges) > FEW_VALUES or (bins.missing != len(edges)).any() or not matrix.flags.c_contiguous:
        return None
    values, codes = read_only(matrix).ravel(), np.empty(matrix.size, np.uint8)
    found = device.map(
        lambda part: code_alike(values[part], edges, codes[part]),
        shares(device.threads, len(values), SMALLEST_ALIKE_SHARE),
    )
    exact, absent = zip(*found, strict=True)
    return (codes.reshape(matrix.shape), any(absent)) if all(exact) else None


def bin_matrix(
    device: Device, matrix: Matrix, columns: NDArray[np.int32], bins: BinEdges, dtype: Any
) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
    raw, n_rows, n_columns = raw_matrix(matrix), len(matrix), len(columns)
    if n_columns == matrix.shape[1] and (alike := bin_alike(device, matrix, bins)):
        return alike[0], np.zeros(n_columns, bool), np.full(n_columns, alike[1])
    codes = np.empty((n_rows, n_columns), dtype)

    def bin_part(part: slice) -> Array:
        flags = np.zeros((2, n_columns), bool)
        span = (
            (part.start, part.stop, 0, n_columns)
            if n_rows >= n_columns
            else (0, n_rows, part.start, part.stop)
        )
        code_tiles(raw, columns, bins, codes, flags, make_tile(), span)
        return flags

    flags = reduce(
        or_,
        device.map(bin_part, shares(device.threads, max(codes.shape), SMALLEST_SHARE // min(codes.shape))),
    )
    return codes, flags[0], flags[1]


def bin_entries(
    device: Device,
    values: NDArray[Any],
    positions: NDArray[Any],
    bins: BinEdges,
    first_bin: NDArray[np.int32],
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    entry_bins, inexact = np.empty(len(values), np.int32), np.zeros(len(bins.size), bool)

    def bin_part(part: slice) -> None:
        own = raw_matrix(values[part, None]), read_only(positions[part], np.int32)
        code_entries(*own, bins, first_bin, entry_bins[part], inexact)

    device.map(bin_part, shares(device.threads, len(values), SMALLEST_SHARE // 2))
    return entry_bins, inexact
