"""Copies of the codes with each column contiguous, for nodes that read only a few columns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gpuami.devices.base import Device
from gpuami.devices.blocks import Block, DenseBlock, SparseBlock, code_type
from gpuami.devices.memory import batches, pieces

TILE_ROWS = 256  # whose cache lines stay loaded while one column after another is copied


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
