"""Counting a level into dense tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.devices.memory import pieces


def count_tables(
    block: DenseBlock, level: Level, rows: NDArray[Any], positions: slice, limit: int
) -> NDArray[np.int32]:
    """Shape (cells, columns), where cells go by (node, code, label). `limit` codes are read at a time."""
    codes = block.codes[:, positions]
    lanes = codes.shape[1]
    first_cell = offsets(block.width * level.n_classes)
    cell = first_cell[level.segment_node] + level.segment_label  # of each segment's code 0
    step = level.n_classes[level.segment_node]
    tables = np.zeros((first_cell[-1], lanes), np.int32)
    for chunk in pieces(len(rows), limit // lanes):
        sizes = np.diff(level.first_entry.clip(chunk.start, chunk.stop))
        first_node, last_node = level.segment_node[np.flatnonzero(sizes)[[0, -1]]]
        start, stop = first_cell[first_node], first_cell[last_node + 1]
        keys = codes[rows[chunk]] * (step * lanes).repeat(sizes)[:, None]
        keys += ((cell - start) * lanes).repeat(sizes)[:, None]
        keys += np.arange(lanes)
        tables[start:stop] += np.bincount(keys.ravel(), minlength=(stop - start) * lanes).reshape(-1, lanes)
    return tables
