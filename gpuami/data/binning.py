"""Binning a matrix of numbers into blocks of the narrowest codes."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule, Edges, dense_edges, sparse_edges
from gpuami.data.lazy import LazyMatrix
from gpuami.devices.base import Device, Matrix, holds, is_sparse
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import FEW_VALUES, Block, DenseBlock, SparseBlock, code_type
from gpuami.devices.idioms import offsets
from gpuami.devices.memory import SMALLEST_BATCH, Budget, batches, pieces
from gpuami.devices.numpy.arrays import as_slice, count_indices
from gpuami.rules.common import Array, BinEdges

# A block's tables are as wide as its widest column, so columns are grouped by these numbers of values.
WIDTH_CLASSES = np.array([FEW_VALUES, 31, 255])
PROBE_ROWS = 64
PROBE_COLUMNS = 512
BYTES_PER_SPARSE_COLUMN = 128  # its bin edges and bins, and the temporaries of finding them


def carry_over(budget: Budget, device: Device) -> None:
    """Makes a device on the host go on with the budget that `learn_table` drew on. A GPU has its own."""
    if device.xp is np:
        device.budget = budget


def bin_matrix(
    device: Device, matrix: Matrix, rows: Any, rule: BinRule, split_types: NDArray[np.int64]
) -> BinnedMatrix:
    """Bins a matrix, with edges that suit `rows`: an array of row numbers, or `RepeatedRows`."""
    d, lazy = matrix.shape[1], isinstance(matrix, LazyMatrix)
    if is_sparse(matrix):
        device.host.budget.reserve(f"{d:,} sparse columns", BYTES_PER_SPARSE_COLUMN * d)
    elif not lazy:
        matrix = device.hold(matrix)
    shared = shared_edges(device, matrix, rule)
    if shared is not None and (binned := bin_shared(device, matrix, shared, rule, split_types)):
        return binned
    sample, columns = rule.sample(rows), np.arange(d, dtype=np.int32)
    find = sparse_edges if is_sparse(matrix) else dense_edges
    finder = device.host if is_sparse(matrix) else device
    bins, exact = join_edges(find(finder, matrix, sample, columns, rule), d, finder.budget)
    binned, unseen = bin_blocks(BinnedMatrix(device, matrix, bins, exact, split_types, []))
    if len(sample) < len(rows) and unseen.any():
        # These columns looked exact in the sample but hold more values, so they are read in full.
        del binned
        order = np.argsort(bins.first).astype(np.int32)
        sampled = Edges(order, bins.edges, bins.size[order], exact[order])
        found = chain([sampled], find(finder, matrix, np.asarray(rows), columns[unseen], rule))
        binned, _ = bin_blocks(
            BinnedMatrix(device, matrix, *join_edges(found, d, finder.budget), split_types, [])
        )
    return binned


def distinct(values: NDArray[Any]) -> NDArray[np.float64]:
    """`np.unique` less NaN, in a fraction of its time for a short array. It sorts `values` in place."""
    values.sort()
    is_first = values == values
    is_first[1:] &= values[1:] != values[:-1]
    return np.add(values[is_first], 0.0, dtype=np.float64)  # turns -0 into 0


def shared_edges(device: Device, matrix: Matrix, rule: BinRule) -> NDArray[np.float64] | None:
    """The values of a grid of the matrix's cells, if they are so few that they may be all there are."""
    if is_sparse(matrix):
        values = np.append(matrix.data[:: max(matrix.nnz // (PROBE_ROWS * PROBE_COLUMNS), 1)], np.zeros(1))
    else:
        n, d = matrix.shape
        rows = np.arange(0, n, -(-n // PROBE_ROWS), dtype=np.int32)
        columns = np.arange(0, d, -(-d // PROBE_COLUMNS), dtype=np.int32)
        values = device.fetch(device.sample(matrix, rows, columns)).ravel()
    if len(values) > 8 * PROBE_COLUMNS and len(distinct(values[:PROBE_COLUMNS])) > FEW_VALUES:
        return None
    values = distinct(values)
    if not 0 < len(values) <= min(rule.whole_numbers, FEW_VALUES):
        return None
    return values if len(values) <= rule.bins or (values == np.floor(values)).all() else None


def bin_shared(
    device: Device, matrix: Matrix, edges: NDArray[np.float64], rule: BinRule, split_types: NDArray[np.int64]
) -> BinnedMatrix | None:
    """The matrix with the same edges for every column, or None if it holds another value."""
    d = len(split_types)

    def under(edges: Array, blocks: list[Block]) -> BinnedMatrix:
        size = np.full(d, len(edges))
        bins = BinEdges(edges, np.zeros(d, np.int64), size, size.copy())
        return BinnedMatrix(device, matrix, bins, np.ones(d, bool), split_types, blocks)

    is_array = not (isinstance(matrix, LazyMatrix) or is_sparse(matrix)) and holds(device, matrix)
    if (
        is_array
        and matrix.dtype == np.uint8
        and matrix.flags.c_contiguous
        and (split_types == split_types[0]).all()
    ):
        width = highest_byte(device, matrix) + 1
        if width <= min(rule.whole_numbers, FEW_VALUES):  # the matrix is its own codes
            block = DenseBlock(matrix, np.arange(d, dtype=np.int32), width, -1, int(split_types[0]))
            return under(np.arange(width, dtype=np.float64), [block])
    binned, unseen = bin_blocks(under(edges, []))
    return None if unseen.any() else binned


def highest_byte(device: Device, matrix: Matrix) -> int:
    # CuPy's quick reductions take fewer than 2**31 elements.
    part_cells = min(max(matrix.size // device.threads, 1 << 22), 1 << 30)
    parts = pieces(len(matrix), part_cells // matrix.shape[1])
    return max(device.map(lambda part: int(matrix[part].max()), parts))


def join_edges(found: Iterable[Edges], d: int, budget: Budget) -> tuple[BinEdges, NDArray[np.bool_]]:
    """The bins, and which columns are exact. Later edges replace earlier ones."""
    first, size, exact = np.zeros(d, np.int64), np.zeros(d, np.int64), np.zeros(d, bool)
    # On the host, the parts and the whole are held at once.
    values, start, edge_bytes, room = [], 0, 16, budget.free
    for edges in found:
        columns = edges.columns.astype(np.intp)
        first[columns] = edges.sizes.cumsum() + (start - edges.sizes)
        size[columns], exact[columns] = edges.sizes, edges.exact
        start += len(edges.values)
        if edge_bytes * start <= room:  # the others are only counted, for the refusal
            values.append(edges.values)
    if edge_bytes * start > room:
        budget.reserve("finding the bins", edge_bytes * start)
    joined = np.concatenate(values)
    joined += 0.0  # turns -0 into 0, which sorts leave in no fixed order
    return BinEdges(joined, first, size, size.copy()), exact


def bin_blocks(
    binned: BinnedMatrix, fill: NDArray[np.int64] | None = None
) -> tuple[BinnedMatrix, NDArray[np.bool_]]:
    """`binned` with its blocks, and the exact columns that turn out to hold a value that is no edge.

    With `fill`, missing values take that code in each column.
    """
    unseen = np.zeros(len(binned.exact), bool)
    device, matrix, bins = binned.device, binned.matrix, binned.bins
    bins = BinEdges(bins.edges, bins.first, bins.size, bins.size.copy() if fill is None else fill)
    binned = BinnedMatrix(device, matrix, bins, binned.exact, binned.split_types, [])
    device.budget.reserve("the bins", bins.edges.nbytes + 3 * bins.first.nbytes)
    blocks = (sparse_blocks if is_sparse(matrix) else dense_blocks)(binned, unseen, fill is not None)
    binned.blocks.extend(device.store.keep(device.budget, block) for block in blocks)
    return binned, unseen & binned.exact


def columns_by(kind: NDArray[np.int64]) -> list[NDArray[np.intp]]:
    """The columns of each kind that occurs."""
    return [(kind == k).nonzero()[0] for k, count in enumerate(np.bincount(kind).tolist()) if count]


def dense_blocks(binned: BinnedMatrix, unseen: NDArray[np.bool_], filled: bool) -> Iterator[Block]:
    device, bins, n_rows = binned.device, binned.bins, len(binned.matrix)
    groups = columns_by(WIDTH_CLASSES.searchsorted(bins.size) + binned.split_types * (len(WIDTH_CLASSES) + 1))
    widths = [int(np.maximum.reduce(bins.size[group])) for group in groups]
    dtypes = [np.dtype(code_type(width + 1)) for width in widths]
    column_bytes = [n_rows * dtype.itemsize for dtype in dtypes]
    block_bytes = device.store.make_room(
        device.budget, sum(map(mul, map(len, groups), column_bytes)), max(column_bytes)
    )
    if not filled:
        for group, width in zip(groups, widths, strict=True):
            bins.missing[group] = width
    for group, width, dtype, size in zip(groups, widths, dtypes, column_bytes, strict=True):
        split_type = int(binned.split_types[group[0]])
        for part in pieces(len(group), block_bytes // size):
            columns = group[part].astype(np.int32)
            codes, unseen[group[part]], absent = bin_columns(binned, columns, dtype.type)
            missing = width if not filled and np.count_nonzero(absent) else -1
            yield DenseBlock(codes, columns, max(width, missing + 1), missing, split_type)


def bin_columns(
    binned: BinnedMatrix, columns: NDArray[np.int32], dtype: Any
) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
    """`Device.bin_matrix`, which is given a lazy matrix a tile at a time."""
    device, matrix, bins = binned.device, binned.matrix, binned.device_bins
    if not isinstance(matrix, LazyMatrix):
        return device.bin_matrix(matrix, columns, bins, dtype)
    codes, flags = device.xp.empty((len(matrix), len(columns)), dtype), np.zeros((2, len(columns)), bool)
    for rows, positions in matrix.tiles(len(columns)):
        ids = columns[positions]
        (at,) = device.send(ids)
        own = BinEdges(bins.edges, bins.first[at], bins.size[at], bins.missing[at])
        tile = matrix[rows, as_slice(ids)]
        codes[rows, positions], *raised = device.bin_matrix(
            tile, np.arange(len(ids), dtype=np.int32), own, dtype
        )
        flags[:, positions] |= raised
    return codes, flags[0], flags[1]


def sparse_batches(binned: BinnedMatrix, costs: NDArray[np.int64]) -> list[NDArray[np.int32]]:
    """The columns of each sparse block, with room made for all the blocks."""
    device, indptr_bytes = binned.device, 8 * (binned.matrix.shape[0] + 1)
    groups = [group.astype(np.int32) for group in columns_by(binned.split_types)]
    # Each block has its own `indptr`, so more blocks leave less room, and less room makes more blocks.
    n_blocks = len(groups)
    while True:
        device.store.make_room(device.budget, 4 * int(costs.sum()) + indptr_bytes * n_blocks, 0)
        most = min(
            max(device.budget.free // (device.entry_bytes * device.threads), SMALLEST_BATCH), 2**31 - 1
        )
        found = [group[batch] for group in groups for batch in batches(costs[group], most)]
        if len(found) <= n_blocks:
            return found
        n_blocks = len(found)


def sparse_blocks(binned: BinnedMatrix, unseen: NDArray[np.bool_], filled: bool) -> Iterator[Block]:
    bins, matrix = binned.bins, binned.matrix
    host, d = binned.device.host, matrix.shape[1]
    stored = count_indices(matrix.indices, d)
    zero_code = host.bin_values(np.zeros(d), np.arange(d, dtype=np.int32), bins)
    unseen |= (stored < matrix.shape[0]) & (bins.edges[bins.first + zero_code] != 0)
    costs = stored + bins.size + 1
    for columns in sparse_batches(binned, costs):
        part: Any = matrix if len(columns) == d else matrix[:, columns]
        first_bin = offsets(bins.size[columns] + 1).astype(np.int32)
        own = BinEdges(bins.edges, bins.first[columns], bins.size[columns], bins.missing[columns])
        entry_bins, inexact = host.bin_entries(part.data, part.indices, own, first_bin)
        unseen[columns] |= inexact
        yield SparseBlock(
            part.indptr.astype(np.int64),
            entry_bins,
            np.arange(len(columns), dtype=np.int32).repeat(bins.size[columns] + 1),
            first_bin,
            first_bin[:-1] + zero_code[columns],
            columns,
            offsets(costs[columns])[:-1] / costs[columns].sum(),
            int(binned.split_types[columns[0]]),
        )
