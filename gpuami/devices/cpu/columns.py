"""Where kernels find a column's codes, and copies in which each column is contiguous."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import int32, uint8
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.blocks import Block, DenseBlock, SparseBlock, code_type
from gpuami.devices.cpu.jit.compiler import inline, routine
from gpuami.devices.cpu.jit.intrinsics import pointer_to, prefetch
from gpuami.devices.memory import batches, pieces
from gpuami.rules.common import Array
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least

# In place of the stride of a sparse column. That is int32: the number of rows that it stores, the code of
# the others, those rows in ascending order, and then their codes.
STORED = 2**62
HEADER = 2
ROWS_PER_SEARCH = 16  # of a sparse column; as many are read in the time of one binary search

CACHED_ROWS = 2048  # a smaller node's codes are most likely in a cache already
AHEAD = 96  # rows
TILE_ROWS = 256  # whose cache lines stay loaded while one column after another is copied


class CodedColumn(NamedTuple):
    """One column's codes. A *description* is an int64 array with a row of these fields for each position.

    Attributes:
        number: In the table.
        address: Of the first row's code. Whoever holds the description must keep the codes alive.
        stride: The codes from one row's to the next's, or `STORED`.
        is_wide: Whether they are int32 rather than uint8.
        n_bins: Every code but `missing` is below this.
        missing: The code for missing values, or -1 if the column has none.
        split_type: `THRESHOLD`, `ONE_VS_REST` or `MULTIWAY`.
    """

    number: int
    address: int
    stride: int
    is_wide: int
    n_bins: int
    missing: int
    split_type: int


COLUMN_FIELDS = len(CodedColumn._fields)
N_BINS = CodedColumn._fields.index("n_bins")


@inline
def column_at(description: Array, position: int) -> CodedColumn:
    at = position * COLUMN_FIELDS
    place = description[at + 1], description[at + 2], description[at + 3]
    return CodedColumn(description[at], *place, description[at + 4], description[at + 5], description[at + 6])


@routine
def read_stored(address: int, rows: Array, start: int, stop: int, out: Array, shift: int) -> None:
    """`read_codes` for a sparse column. It is quickest where the rows mostly ascend."""
    words = pointer_to(address, int32(0))
    length, at, previous = int64(words[0]), HEADER, 0
    last, searches = HEADER + length - 1, length > ROWS_PER_SEARCH * (stop - start)
    for i in range(start, stop):
        row = int64(rows[i])
        if searches:
            at = first_at_least(words, HEADER, length, row)
        else:
            at, previous = HEADER if row < previous else at, row
            while at < last and words[at] < row:
                at += 1
        out[i + shift] = words[at + length] if length and words[at] == row else words[1]


@inline
def read_codes(column: CodedColumn, rows: Array, start: int, stop: int, out: Array, at: int) -> None:
    """The codes of `rows[start:stop]`, into `out` from `at` on."""
    stride, shift = column.stride, at - start
    if stride == STORED:
        read_stored(column.address, rows, start, stop, out, shift)
    elif column.is_wide:
        wide = pointer_to(column.address, int32(0))
        for i in range(start, stop):
            out[i + shift] = wide[rows[i] * stride]
    else:
        narrow = pointer_to(column.address, uint8(0))
        rest = stop - AHEAD if stride > 1 and stop - start > CACHED_ROWS else start
        for i in range(start, rest):
            prefetch(narrow, rows[i + AHEAD] * stride)
            out[i + shift] = narrow[rows[i] * stride]
        for i in range(rest, stop):
            out[i + shift] = narrow[rows[i] * stride]


def describe(block: DenseBlock) -> NDArray[np.int64]:
    """The description of a block, whose codes may be in either order."""
    codes = block.codes
    description = np.empty((codes.shape[1], COLUMN_FIELDS), np.int64)
    stride = codes.strides[0] // codes.itemsize
    is_wide = codes.itemsize > 1
    n_bins = block.width - (block.missing >= 0)
    description[:] = CodedColumn(0, 0, stride, is_wide, n_bins, block.missing, block.split_type)
    description[:, 0] = block.columns
    description[:, 1] = np.arange(len(description)) * codes.strides[1] + codes.ctypes.data
    return description


def column_major(device: Device, blocks: Iterable[Block]) -> Iterator[DenseBlock]:
    """Each block as a dense one whose codes are in Fortran order."""
    return (
        as_dense(device, block) if isinstance(block, SparseBlock) else transposed(device, block)
        for block in blocks
    )


def transposed(device: Device, block: DenseBlock) -> DenseBlock:
    out = np.empty_like(block.codes, order="F")
    device.map(lambda rows: np.copyto(out[rows], block.codes[rows]), pieces(len(out), TILE_ROWS))
    return replace(block, codes=out)


def as_dense(device: Device, block: SparseBlock) -> DenseBlock:
    n, first = len(block.indptr) - 1, block.first_bin
    n_bins = int(np.diff(first).max()) - 1
    bin_code = (np.arange(first[-1]) - first[block.bin_position]).astype(code_type(n_bins + 1))
    bin_code[first[1:] - 1] = n_bins
    out = bin_code[block.zero_bin, None].repeat(n, axis=1)

    def write(rows: slice) -> bool:
        """Returns whether one of these rows lacks a value."""
        ends = block.indptr[rows.start : rows.stop + 1]
        bins, row = block.bins[ends[0] : ends[-1]], np.arange(rows.start, rows.stop).repeat(np.diff(ends))
        out[block.bin_position[bins], row] = codes = bin_code[bins]
        return n_bins in codes

    absent = any(device.map(write, list(batches(np.diff(block.indptr), device.budget.cells()))))
    return DenseBlock(out.T, block.columns, n_bins + absent, n_bins if absent else -1, block.split_type)
