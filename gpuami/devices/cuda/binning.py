"""Kernels that read a raw matrix and turn its values into codes."""

from typing import NamedTuple

import numpy as np

from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import sort_key
from gpuami.devices.cuda.teams import item, tile_place
from gpuami.rules.common import Array, BinEdges
from gpuami.rules.lanes import Lane, int64
from gpuami.rules.routing import code_at, code_of

SMALLEST_FLOAT32 = 2.0**-149
FLOAT32_FRACTION = (1 << 23) - 1

TILE_COLUMNS = 8  # that fill a sector of the matrix. With more, a warp's searches would share fewer edges.


class Dense(NamedTuple):
    """A matrix of any dtype and strides. `bits` is its int32 view if it is float32, and else itself."""

    cells: Array
    bits: Array


def dense(matrix: Array) -> Dense:
    return Dense(matrix, matrix.view(np.int32) if matrix.dtype == np.float32 else matrix)


def read(matrix: Dense, row: int, column: int) -> Lane:
    """An element as a double. CuPy's kernels take float32 subnormals for 0, so those are rebuilt."""
    value = np.float64(matrix.cells[row, column])
    if value == 0.0:
        return np.copysign((int64(matrix.bits[row, column]) & FLOAT32_FRACTION) * SMALLEST_FLOAT32, value)
    return value


@Kernel
def sample(matrix: Dense, rows: Array, columns: Array, out: Array) -> None:
    i, j = tile_place(len(columns))
    if i < len(rows) and j < len(columns):
        out[j, i] = read(matrix, rows[i], columns[j])


@Kernel
def bin_tiles(
    matrix: Dense, sources: Array, columns: Array, bins: BinEdges, codes: Array, flags: Array
) -> None:
    """Codes the matrix's columns `sources`, which are the table's `columns`, and raises their flags.

    `flags` has a row for "a value is not an edge" and one for "a value is missing".
    """
    row, position = tile_place(len(columns))
    if row < len(codes) and position < len(columns):
        value, column = read(matrix, row, sources[position]), columns[position]
        key, edge, size = sort_key(value), bins.first[column], bins.size[column]
        while size > 1:  # as `first_at_least`, but on integers
            half = size >> 1
            edge, size = edge + half * (sort_key(bins.edges[edge + half - 1]) < key), size - half
        code, is_edge = code_at(bins, column, value, edge)
        if value != value or not is_edge:
            flags[int64(value != value), position] = True
        codes[row, position] = np.uint32(code)  # only an unsigned number may narrow to a byte


@Kernel
def bin_values(values: Array, columns: Array, bins: BinEdges, codes: Array) -> None:
    i = item()
    if i < len(codes):
        codes[i] = code_of(bins, columns[i], values[i])[0]
