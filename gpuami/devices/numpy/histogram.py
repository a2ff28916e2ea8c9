"""Counting a level into dense tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.devices.memory import pieces

FEW_CODES = 8
BYTE_ROWS = 255  # the most rows whose matches fit in a byte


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
    comparing = block.width <= FEW_CODES and lanes >= 64
    for chunk in pieces(len(rows), min(4 * limit // lanes, BYTE_ROWS) if comparing else limit // lanes):
        bounds = level.first_entry.clip(chunk.start, chunk.stop) - chunk.start
        sizes = np.diff(bounds)
        inside = np.flatnonzero(sizes)
        part = codes[rows[chunk]]
        if comparing:
            # Eight columns' matches are added at once, as the bytes of one word.
            matches = np.zeros((len(part), -(-lanes // 8) * 8), bool)
            tables[cell[inside]] += sizes[inside, None].astype(np.int32)
            for code in range(1, block.width):
                np.equal(part, code, out=matches[:, :lanes])
                sums = np.add.reduceat(matches.view(np.uint64), bounds[inside]).view(np.uint8)[:, :lanes]
                tables[cell[inside] + code * step[inside]] += sums
                tables[cell[inside]] -= sums
        else:
            start = first_cell[level.segment_node[inside[0]]]
            stop = first_cell[level.segment_node[inside[-1]] + 1]
            keys = part * (step * lanes).repeat(sizes)[:, None]
            keys += ((cell - start) * lanes).repeat(sizes)[:, None]
            keys += np.arange(lanes)
            tables[start:stop] += np.bincount(keys.ravel(), minlength=(stop - start) * lanes).reshape(
                -1, lanes
            )
    return tables
