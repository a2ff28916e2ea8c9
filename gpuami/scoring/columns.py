"""Some of a binned table's columns, to be scored against many labelings of its rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import Block, DenseBlock
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.devices.memory import BYTES_PER_ROW, pieces
from gpuami.rules.common import MISSING, Objective
from gpuami.scoring.evaluator import filled_cells

MOST_BYTES = 1 << 27  # of a level and its scores; a larger batch is no quicker


@dataclass(frozen=True)
class ColumnSubset:
    """Blocks that number `count` chosen columns from 0. Any other column in them has the number `count`."""

    device: Device
    blocks: list[Block]
    count: int

    @classmethod
    def of(cls, binned: BinnedMatrix, chosen: NDArray[np.intp]) -> "ColumnSubset":
        """The chosen columns are copied out if there is room; if not, the others are scanned in vain."""
        device, budget = binned.device, binned.device.budget
        number = np.full(len(binned.exact), len(chosen), np.int32)
        number[chosen] = np.arange(len(chosen))
        budget.reserve("a copy of some columns", 0)
        blocks, room, copied = [], budget.free // 4, 0
        for whole in binned.blocks:
            block = replace(whole, columns=number[whole.columns])
            wanted = block.columns < len(chosen)
            if not wanted.any():
                continue
            size = block.codes.nbytes * wanted.mean() if isinstance(block, DenseBlock) else block.bins.nbytes
            if not wanted.all() and copied + size <= room:
                (reached,) = device.store.reach([block])
                block, copied = narrow(device, reached, wanted), copied + int(size)
            blocks.append(block)
        budget.reserve("a copy of some columns", copied)
        return cls(device, blocks, len(chosen))

    def batches(self, n_nodes: int, n_rows: int) -> list[slice]:
        """Nodes that each hold every row, in levels that fit the memory."""
        budget, node_bytes = self.device.budget, BYTES_PER_ROW * n_rows + 16 * self.count
        budget.reserve("more labelings", 0)
        most = min(max(min(budget.free // 2, MOST_BYTES) // node_bytes, 1), n_nodes)
        budget.reserve("more labelings", (most - 1) * node_bytes)
        return pieces(n_nodes, most)

    def scores(self, level: Level) -> NDArray[np.float64]:
        """Shape (nodes, count). A pair with no split to offer scores 0."""
        scores = np.zeros((len(level), self.count + 1, 1))
        self.device.search(self.blocks, level, scores)
        return scores[:, :-1, 0]


def narrow(device: Device, block: Block, wanted: NDArray[np.bool_]) -> Block:
    """A block in which only the wanted positions cost anything to scan."""
    xp = device.xp
    if isinstance(block, DenseBlock):
        codes = block.codes.take(device.send(np.flatnonzero(wanted))[0], axis=1)
        return replace(block, codes=codes, columns=block.columns[wanted])
    kept = xp.flatnonzero(device.send(wanted)[0][block.bin_position][block.bins])
    return replace(block, indptr=xp.searchsorted(kept, block.indptr), bins=block.bins[kept])


def all_rows(device: Device, objective: Objective, n_rows: int) -> Level:
    """One node of one class, with the rows in their own order."""
    rows = device.xp.arange(n_rows, dtype=np.int32)
    return Level(device, objective, rows, np.zeros(1, np.int32), np.array([n_rows]), np.arange(2))


def value_counts(
    binned: BinnedMatrix, objective: Objective, omit_missing: bool = False
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where each column's counts begin, and the rows of each value that it has, fewest first."""
    n, d = binned.matrix.shape
    seen, keys = np.zeros(d, bool), []
    for column, _, code, _, count in filled_cells(binned, all_rows(binned.device, objective, n)):
        if omit_missing:
            column, count = column[code != MISSING], count[code != MISSING]
        seen[column] = True
        keys.append(column.astype(np.int64) << 32 | count)
    ordered: Any = np.sort(np.concatenate([*keys, np.flatnonzero(~seen) << 32 | n]))
    return offsets(np.bincount(ordered >> 32)), ordered & 0xFFFFFFFF
