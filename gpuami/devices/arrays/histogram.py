"""Building a level's histograms in batches, by array operations on NumPy or CuPy.

A *pair* is a node and a column. If the node has rows enough to fill a dense table, they are counted into
one. Otherwise, or if they are weighted, they are sorted, so that small nodes, many classes and many
categories cost no more than their rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import Block, DenseBlock, SparseBlock, code_type
from gpuami.devices.idioms import bits, lengths, range_sums, repeat, run_starts, sum_by
from gpuami.devices.level import Level
from gpuami.devices.memory import batches, pieces
from gpuami.rules.common import MISSING, THRESHOLD, Array, Histograms

HistogramJob = Callable[[], Histograms]

WIDEST_TABLE = 256
SPARE_CELLS = 16  # that a table may have beyond two for each row


def plan_histograms(device: Device, block: Block, level: Level, limit: int) -> Iterator[HistogramJob]:
    """Independent jobs of about `limit` cells each, which between them count every pair."""
    if isinstance(block, SparseBlock):
        xp = device.xp
        stored = device.fetch(range_sums(xp.diff(block.indptr)[level.rows], level.nodes.first_row))
        # Each stored entry can bring a column's worth of inferred zeros.
        costs = stored + np.minimum(stored, len(block.columns)) * level.n_classes + level.sizes
        for batch in batches(costs, limit):
            if stored[batch].any():
                nodes = np.arange(batch.start, batch.stop)
                yield partial(sparse_histograms, device, block, level.select(nodes), nodes)
        return
    cells = block.width * level.n_classes
    has_tables = block.width <= WIDEST_TABLE and level.weights is None
    tabled = (cells <= 2 * level.sizes + SPARE_CELLS) & has_tables
    n_columns = block.codes.shape[1]
    for job, chosen, costs in (table_histograms, tabled, cells), (sorted_histograms, ~tabled, level.sizes):
        listed = np.flatnonzero(chosen)
        for batch in batches(costs[listed], max(limit // n_columns, min(limit // 1024, 256))):
            nodes = listed[batch]
            part = level if len(nodes) == len(level) else level.select(nodes)
            rows = level.entries(nodes) if block.sampled else part.rows
            for positions in pieces(n_columns, limit // int(costs[nodes].sum())):
                yield partial(job, device, block, part, nodes, rows, positions)


def pairs_of(device: Device, block: DenseBlock, nodes: NDArray[Any], positions: slice) -> tuple[Array, Array]:
    """On the device, the nodes, and the column of each (node, position)."""
    columns = block.columns[nodes, positions].ravel() if block.sampled else block.columns[positions]
    node, column = device.send(nodes, columns)
    return node, column if block.sampled else device.xp.tile(column, len(nodes))


def table_histograms(
    device: Device, block: DenseBlock, part: Level, nodes: NDArray[Any], rows: Array, positions: slice
) -> Histograms:
    xp, n_cells = device.xp, block.width * len(part.totals)
    node, column = pairs_of(device, block, nodes, positions)
    first, cells, penalty = device.send(
        block.width * part.first_class, block.width * part.n_classes, np.full(len(nodes), -1)
    )
    cell = (xp.arange(n_cells) - repeat(first[:-1], cells, n_cells)).astype(np.int32)
    n_classes = repeat((cells // block.width).astype(np.int32), cells, n_cells)
    value, label = cell // n_classes, cell % n_classes
    if block.missing >= 0:
        value = xp.where(value == block.missing, MISSING, value)
    count = device.count_tables(block, part, rows, positions)
    return Histograms(
        node, first, value, label, count, column, penalty, positions.stop - positions.start, block.split_type
    )


def stored_bins(xp: Any, block: SparseBlock, rows: Array) -> tuple[Array, Array]:
    """The bins that these rows store, end to end, and how many each row has."""
    starts = block.indptr[rows]
    n_stored = block.indptr[rows + 1] - starts
    ends = xp.cumsum(n_stored)
    total = int(ends[-1])
    return block.bins[xp.arange(total) + repeat(starts + n_stored - ends, n_stored, total)], n_stored


def tally(device: Device, keys: Array, counts: Array | None = None) -> tuple[Array, Array]:
    """The distinct keys, ascending, and how often each stands or the sum of its `counts`."""
    xp = device.xp
    order = None if counts is None else xp.argsort(keys)
    keys = xp.sort(keys) if order is None else keys[order]
    starts = run_starts(xp, keys)
    sums = lengths(starts).astype(np.int32) if counts is None else range_sums(counts[order], starts)
    return keys[starts[:-1]], sums


def listed_histograms(
    xp: Any, first: Array, pairs: tuple[Array, Array], cells: tuple[Array, ...], split_type: int
) -> Histograms:
    """Histograms of one lane from each pair's (node, column) and each cell's (value, label, count)."""
    node, column = pairs
    value, label = (part.astype(np.int32, copy=False) for part in cells[:2])
    penalty = xp.full(len(node), -1, np.int64)
    return Histograms(
        node, first, value, label, cells[2], column.astype(np.int32, copy=False), penalty, 1, split_type
    )


def sorted_histograms(
    device: Device, block: DenseBlock, part: Level, nodes: NDArray[Any], rows: Array, positions: slice
) -> Histograms:
    """Sorts keys of (node, column, code, label)."""
    xp = device.xp
    lanes = positions.stop - positions.start
    label_bits = bits(part.n_classes.max())
    cell_bits = label_bits + bits(block.width)
    dtype = np.int32 if cell_bits + bits(len(nodes) * lanes) < 31 else np.int64
    segment_key = (part.segment_node * lanes << cell_bits | part.segment_label).astype(dtype)
    keys = block.codes[:, positions][rows].astype(dtype) << label_bits
    keys += part.per_entry(segment_key)[:, None]
    keys += xp.arange(lanes, dtype=dtype) << cell_bits
    counts = part.entry_counts()
    keys, count = tally(device, keys.ravel(), None if counts is None else counts.repeat(lanes))
    first = xp.searchsorted(keys, xp.arange(len(nodes) * lanes + 1, dtype=dtype) << cell_bits)
    value = (keys & (1 << cell_bits) - 1) >> label_bits
    if block.missing >= 0:
        value = xp.where(value == block.missing, MISSING, value)
    node, column = pairs_of(device, block, nodes, positions)
    label = keys & (1 << label_bits) - 1
    return listed_histograms(xp, first, (node.repeat(lanes), column), (value, label, count), block.split_type)


def column_histograms(
    device: Device, level: Level, codes: Array, columns: NDArray[Any], missing: int
) -> Histograms:
    """Of one column in each node, from each row's code. None is above `missing`."""
    block = DenseBlock(codes[:, None], columns[:, None], missing + 1, missing, THRESHOLD)
    return sorted_histograms(device, block, level, np.arange(len(level)), slice(None), slice(0, 1))


def sparse_histograms(device: Device, block: SparseBlock, part: Level, nodes: NDArray[Any]) -> Histograms:
    """Sorts the stored entries by (node, bin, label), and infers the cells of the value 0."""
    xp = device.xp
    label_bits, bin_bits = bits(part.n_classes.max()), bits(len(block.bin_position))
    stored_bin, n_stored = stored_bins(xp, block, part.rows)
    row_key = part.per_entry(part.segment_node << bin_bits + label_bits | part.segment_label)
    keys = repeat(row_key, n_stored, len(stored_bin)) | stored_bin.astype(np.int64) << label_bits
    counts = part.entry_counts()
    keys, count = tally(device, keys, None if counts is None else repeat(counts, n_stored, len(keys)))

    def unpack(keys: Array) -> tuple[Array, Array, Array]:
        return (
            keys >> bin_bits + label_bits,
            keys >> label_bits & (1 << bin_bits) - 1,
            keys & (1 << label_bits) - 1,
        )

    node, stored_bin, label = unpack(keys)
    position = block.bin_position[stored_bin]
    pair_starts = run_starts(xp, node << bin_bits | position)
    pair_node, pair_position = node[pair_starts[:-1]], position[pair_starts[:-1]]
    ids, columns, first_class, totals = device.send(nodes, block.columns, part.first_class, part.sums.count)

    # One cell for each class of each pair, holding the rows that the pair's other cells leave.
    n_classes = xp.diff(first_class)[pair_node]
    zero_ends = xp.cumsum(n_classes)
    n_zeros = int(zero_ends[-1])
    owner = repeat(xp.arange(len(pair_node)), n_classes, n_zeros)
    zero_label = xp.arange(n_zeros) - (zero_ends - n_classes)[owner]
    zero_keys = (pair_node << bin_bits | block.zero_bin[pair_position]) << label_bits
    count = xp.where(stored_bin == block.zero_bin[position], 0, count)
    cell = repeat(zero_ends - n_classes, xp.diff(pair_starts), len(keys)) + label
    in_other_cells = sum_by(xp, cell, n_zeros, count.astype(np.int64))
    zero_count = totals[first_class[pair_node][owner] + zero_label] - in_other_cells

    keys = xp.concatenate([keys, zero_keys[owner] | zero_label])
    count = xp.concatenate([count, zero_count.astype(count.dtype)])
    filled = xp.flatnonzero(count)
    order = filled[xp.argsort(keys[filled], kind="stable")]
    node, stored_bin, label = unpack(keys[order])
    position = block.bin_position[stored_bin]
    value = xp.where(
        stored_bin + 1 == block.first_bin[position + 1], MISSING, stored_bin - block.first_bin[position]
    )
    first = run_starts(xp, node << bin_bits | position)
    pairs = ids[pair_node], columns[pair_position]
    return listed_histograms(xp, first, pairs, (value, label, count[order]), block.split_type)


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
    (wanted,) = device.send((np.arange(len(level))[:, None] << 32 | positions).ravel())
    costs = device.fetch(block.indptr[level.rows + 1] - block.indptr[level.rows])
    for part in batches(costs, device.budget.cells()):
        bins, n_stored = stored_bins(xp, block, level.rows[part])
        entry = repeat(xp.arange(part.start, part.stop), n_stored, len(bins))
        key = node[entry] << 32 | (position := block.bin_position[bins])
        place = xp.minimum(xp.searchsorted(wanted, key), len(wanted) - 1)
        hit = xp.flatnonzero(wanted[place] == key)
        bins, position = bins[hit], position[hit]
        is_missing = bins + 1 == block.first_bin[position + 1]
        codes[entry[hit], place[hit] % k] = xp.where(is_missing, width - 1, bins - block.first_bin[position])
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
