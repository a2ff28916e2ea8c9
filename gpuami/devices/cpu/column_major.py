"""Copies of the codes with each column contiguous, for nodes that read only a few columns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy import uint64

from gpuami.devices.base import Device
from gpuami.devices.blocks import Block, DenseBlock, SparseBlock, code_type
from gpuami.devices.cpu.binning import SMALLEST_SHARE
from gpuami.devices.cpu.coding import TILE_COLUMNS, TILE_ROWS
from gpuami.devices.cpu.compiler import kernel
from gpuami.devices.idioms import read_only
from gpuami.devices.threads import shares
from gpuami.rules.common import Array


def column_major(device: Device, blocks: Iterable[Block]) -> Iterator[DenseBlock]:
    """Each block as a dense one whose codes are in Fortran order."""
    return (
        as_dense(device, block) if isinstance(block, SparseBlock) else transposed(device, block)
        for block in blocks
    )


@kernel
def transpose(codes: Array, start: int, stop: int, out: Array) -> None:
    """Fills some rows of `out`, a cache-sized tile at a time."""
    for left in range(start, stop, TILE_COLUMNS):
        for top in range(0, len(codes), TILE_ROWS):
            for j in range(left, min(left + TILE_COLUMNS, stop)):
                for i in range(top, min(top + TILE_ROWS, len(codes))):
                    out[uint64(j), uint64(i)] = codes[uint64(i), uint64(j)]


def transposed(device: Device, block: DenseBlock) -> DenseBlock:
    codes, (n, k) = read_only(block.codes), block.codes.shape
    out = np.empty((k, n), codes.dtype)
    device.map(
        lambda part: transpose(codes, part.start, part.stop, out),
        shares(device.threads, k, 2 * SMALLEST_SHARE // n),
    )
    return replace(block, codes=out.T)


@kernel
def write_stored(
    indptr: Array, bins: Array, bin_position: Array, bin_code: Array, top: int, out: Array
) -> int:
    """Writes the codes that the rows from `top` on store, and returns the highest."""
    highest = 0
    for row in range(len(indptr) - 1):
        for at in range(indptr[row], indptr[row + 1]):
            stored_bin = uint64(bins[at])
            out[uint64(bin_position[stored_bin]), top + row] = bin_code[stored_bin]
            highest = max(highest, bin_code[stored_bin])
    return highest


def as_dense(device: Device, block: SparseBlock) -> DenseBlock:
    n, k, first = len(block.indptr) - 1, len(block.columns), block.first_bin
    n_bins = int(np.diff(first).max()) - 1
    bin_code = np.arange(first[-1], dtype=np.int32) - first[block.bin_position]
    bin_code[first[1:] - 1] = n_bins
    dtype = code_type(n_bins + 1)
    out, zeros = np.empty((k, n), dtype), bin_code[block.zero_bin, None].astype(dtype)
    device.map(
        lambda part: np.copyto(out[part], zeros[part]), shares(device.threads, k, 16 * SMALLEST_SHARE // n)
    )

    def write_rows(rows: slice) -> int:
        return write_stored(
            block.indptr[rows.start : rows.stop + 1],
            block.bins,
            block.bin_position,
            bin_code,
            rows.start,
            out,
        )

    absent = n_bins in device.map(
        write_rows, shares(device.threads, n, SMALLEST_SHARE * n // (len(block.bins) + 1))
    )
    return DenseBlock(out.T, block.columns, n_bins + absent, n_bins if absent else -1, block.split_type)
