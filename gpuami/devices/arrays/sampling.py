"""Gathering some of a block's columns for each node, as in a forest, where each node draws its own."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import stored_bins
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import Block, DenseBlock, code_type
from gpuami.devices.idioms import repeat
from gpuami.devices.level import Level
from gpuami.rules.common import Array


def gather(block: Block, level: Level, positions: NDArray[np.int32], width: int) -> Array:
    """For each element of `level.rows`, its codes at its node's ascending `positions` in the block.

    A position past the block's last gives 0. In a sparse block, missing becomes `width - 1`.
    """
    device, xp, n_columns, k = level.device, level.device.xp, len(block.columns), positions.shape[1]
    node = level.per_entry(level.segment_node)
    at, real = device.send(np.minimum(positions, n_columns - 1), positions < n_columns)
    if isinstance(block, DenseBlock):
        return block.codes[level.rows[:, None], at.take(node, axis=0)] * real.take(node, axis=0)
    codes = ((block.zero_bin[at] - block.first_bin[at]) * real).astype(code_type(width))[node]
    bins, n_stored = stored_bins(xp, block, level.rows)
    entry, position = repeat(xp.arange(len(node)), n_stored, len(bins)), block.bin_position[bins]
    (wanted,) = device.send((np.arange(len(level))[:, None] << 32 | positions).ravel())
    key = node[entry] << 32 | position
    place = xp.minimum(xp.searchsorted(wanted, key), len(wanted) - 1)
    hit = xp.flatnonzero(wanted[place] == key)
    bins, position = bins[hit], position[hit]
    code = xp.where(bins + 1 == block.first_bin[position + 1], width - 1, bins - block.first_bin[position])
    codes[entry[hit], place[hit] % k] = code.astype(codes.dtype)
    return codes


def sampled_blocks(binned: BinnedMatrix, level: Level, columns: NDArray[np.int32]) -> Iterator[Block]:
    """Each node's own columns. A node with fewer than others in a block is padded with constants."""
    home, position = binned.homes
    for index, block in enumerate(binned.reached()):
        own = np.where(home[columns] == index, position[columns], len(ids := block.columns))
        own.sort(axis=1)
        own = own[:, : np.count_nonzero(own.min(axis=0) < len(ids))]
        if own.size:
            width = block.width if isinstance(block, DenseBlock) else int(binned.bins.size[ids].max()) + 1
            missing = block.missing if isinstance(block, DenseBlock) else width - 1
            codes = gather(block, level, np.ascontiguousarray(own), width)
            yield DenseBlock(codes, ids.take(own, mode="clip"), width, missing, block.split_type)
