"""The device that runs on an NVIDIA GPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeGuard

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import plan_histograms
from gpuami.devices.base import Device, Host, Matrix, holds, is_sparse
from gpuami.devices.blocks import Block, DenseBlock
from gpuami.devices.cuda import binning, idioms, pairs, predict, store
from gpuami.devices.cuda.binning import dense
from gpuami.devices.cuda.frontier import entries_of, lay_out
from gpuami.devices.cuda.histogram import count_tables, count_type, dense_cells, source_of, whole_groups
from gpuami.devices.cuda.jit.compiler import compiling
from gpuami.devices.cuda.partition import MOST_BUCKETS, assign, over_stretches, scatter, take
from gpuami.devices.cuda.splitting.cuts import log_table
from gpuami.devices.cuda.splitting.scans import scan_into
from gpuami.devices.cuda.splitting.winners import Winners, empty_listed, update_winners
from gpuami.devices.cuda.teams import over_items, over_tiles
from gpuami.devices.cuda.toolkit import check_gpu
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.devices.memory import NotEnoughMemoryError, pieces
from gpuami.devices.numpy.arrays import as_slice
from gpuami.devices.splits import Records, no_splits
from gpuami.devices.trees import Trees
from gpuami.devices.votes import Votes
from gpuami.rules.common import Array, BinEdges, Branches, Histograms

RAW = "the raw table"
LARGEST_RAW_PIECE = 256 << 20


def is_plain(block: Block) -> TypeGuard[DenseBlock]:
    return isinstance(block, DenseBlock) and not block.sampled


class CudaDevice(Device):
    """All work is queued on the current stream of GPU `index`, or of the current GPU if that is None."""

    name = "cuda"
    xp = cupy
    threads = 1  # that queue work
    score_pairs = pairs.score_pairs

    def __init__(self, open_host: Callable[[], Host], memory_limit: int | None, index: int | None) -> None:
        self.open_host, self.index = open_host, cupy.cuda.Device(index).id
        check_gpu(self.index)
        with self.active():
            self.budget = store.device_budget(memory_limit)
        self.store = store.StreamingStore()

    @cached_property
    def host(self) -> Host:  # type: ignore[override]
        return self.open_host()

    @contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self.index), compiling():
            yield

    # Moving data

    def send(self, *arrays: NDArray[Any]) -> Sequence[Array]:
        return store.send(arrays)

    def fetch(self, array: Array) -> NDArray[Any]:
        return array.get()

    def hold(self, matrix: Matrix) -> Matrix:
        """A sparse matrix stays on the host, and so does one that would crowd out its own codes."""
        if is_sparse(matrix) or (holds(self, matrix) and matrix.device.id == self.index):
            return matrix
        self.budget.reserved.pop(RAW, None)
        if matrix.nbytes + matrix.size > self.budget.free // 2:
            return matrix.get(order="A") if holds(self, matrix) else matrix
        self.budget.reserve(RAW, matrix.nbytes)
        if holds(self, matrix):
            with matrix.device:  # it may still be being written there
                cupy.cuda.get_current_stream().synchronize()
            return cupy.asarray(matrix)
        return self.send(matrix)[0]

    # Binning

    def sample(self, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> Array:
        """Always as doubles, since CuPy's comparisons take float32 subnormals for 0."""
        if not holds(self, matrix):
            return self.send(self.host.sample(matrix, rows, columns).astype(np.float64))[0]
        out = cupy.empty((len(columns), len(rows)))
        over_tiles(binning.sample, out.shape[::-1], dense(matrix), *self.send(rows, columns), out, widest=16)
        return out

    def bin_matrix(
        self, matrix: Matrix, columns: NDArray[np.int32], bins: BinEdges, dtype: Any
    ) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
        codes = cupy.empty((len(matrix), len(columns)), dtype)
        positions, flags = np.arange(len(columns), dtype=np.int32), np.zeros((2, len(columns)), bool)
        (ids, in_order, flags), is_held = self.send(columns, positions, flags), holds(self, matrix)
        most_rows = min(self.budget.free // 4, LARGEST_RAW_PIECE) // (len(columns) * matrix.itemsize)
        for rows in pieces(len(matrix), len(matrix) if is_held else most_rows):
            part = matrix if is_held else self.send(matrix[rows, as_slice(columns)])[0]
            given = dense(part), ids if is_held else in_order, ids, bins, codes[rows], flags
            over_tiles(binning.bin_tiles, codes[rows].shape, *given, widest=binning.TILE_COLUMNS)
            del part, given
        inexact, absent = self.fetch(flags)
        return codes, inexact, absent

    def bin_values(self, values: Array, columns: Array, bins: BinEdges) -> Array:
        codes = cupy.empty(len(values), np.int32)
        over_items(binning.bin_values, len(codes), values, columns, bins, codes)
        return codes

    # Histograms and splitting

    def score_tables(self, size: int, unit: float) -> tuple[Array, Array | None]:
        return log_table(size, unit), None

    count_tables = staticmethod(count_tables)

    def for_histograms(self, blocks: list[Block], level: Level, use: Callable[..., None]) -> None:
        """Calls `use(objective, nodes, cells)` on every pair. The budget has room for one batch at a time."""
        limit, widths = self.budget.cells(), sorted({block.width for block in blocks if is_plain(block)})
        if widths:
            layout = lay_out(self, level.nodes, widths, cupy.zeros(len(level), np.int64))
            entries, counts = entries_of(level, level.rows), count_type(level.objective)
        for block in self.store.reach(blocks):
            if is_plain(block):
                source = source_of(entries, block, self.send(block.columns)[0])
                batches = dense_cells(layout, block, source, range(len(block.columns)), counts, limit)
            else:
                batches = (whole_groups(job()) for job in plan_histograms(self, block, level, limit))
            for cells in batches:
                use(level.objective, level.nodes, cells)
                del cells

    def search(self, blocks: Iterable[Block], level: Level, out: Records | None = None) -> Records:
        blocks = list(blocks)
        if out is None:
            records, floors = self.send(no_splits(len(level)), np.zeros(len(level), np.uint64))
            listed = empty_listed(level.nodes.first_row, 0, count_type(level.objective))
            winners = Winners(records.ravel(), floors, listed)
            self.for_histograms(blocks, level, partial(update_winners, winners, False))
            return self.fetch(records)
        for nodes in pieces(len(level), self.budget.free // (4 * out[0].nbytes)):
            part = level if len(out[nodes]) == len(level) else level.select(np.arange(len(level))[nodes])
            records = cupy.empty(out[nodes].shape)
            records[...] = self.send(out[nodes.start, 0])[0]
            self.for_histograms(blocks, part, partial(scan_into, records))
            records.get(out=out[nodes])
        return out

    def scan_histograms(self, histograms: Histograms, level: Level) -> Records:
        (records,) = self.send(no_splits(len(histograms.node)))
        scan_into(records, level.objective, level.nodes, whole_groups(histograms))
        return self.fetch(records)

    # Partition and prediction

    def take(self, matrix: Matrix, level: Level, columns: NDArray[Any]) -> Array:
        if not holds(self, matrix):
            twin = replace(level, device=self.host, rows=self.fetch(level.rows))
            return self.send(self.host.take(matrix, twin, columns))[0]
        values, sent = cupy.empty(len(level.rows)), self.send(level.first_row, columns.astype(np.int32))
        over_items(take, len(values), dense(matrix), level.rows, *sent, values)
        return values

    def assign(
        self, values: Array, level: Level, branches: Branches, first_bucket: NDArray[np.int64], n_buckets: int
    ) -> tuple[Array, NDArray[np.int64]]:
        if n_buckets > MOST_BUCKETS:
            raise NotEnoughMemoryError(f"a level has {n_buckets:,} (child, class) pairs, too many for a GPU")
        node, buckets = level.segment_node, cupy.empty(len(values), np.int32)
        sent = self.send(level.first_entry, np.array([node, first_bucket, level.n_classes[node]]), *branches)
        over_items(assign, len(values), values, *sent[:2], Branches(*sent[2:]), buckets)
        return buckets, self.fetch(idioms.bincount(buckets, n_buckets)).astype(np.int64)

    def partition(
        self, payload: Array, bucket: Array, counts: NDArray[np.int64], kept: NDArray[np.bool_]
    ) -> Array:
        """The order within a bucket is not fixed. No count or score depends on it."""
        first = offsets(counts * kept)
        out, cursors = cupy.empty(int(first[-1]), payload.dtype), np.array([first[:-1], kept], np.int32)
        over_stretches(scatter, len(payload), payload, bucket, *self.send(cursors), out)
        return out

    def pack(self, trees: Trees, probabilities: NDArray[np.float64]) -> predict.SentTrees:
        first_node, column, shares, *branches = self.send(
            trees.first_node, trees.column, probabilities, *trees.branches
        )
        return predict.SentTrees(first_node, column, shares, Branches(*branches))

    def route(
        self, matrix: Matrix, packed: predict.SentTrees, n_ends: int, votes: Votes
    ) -> NDArray[np.int32]:
        ends = cupy.empty((n_ends, len(matrix)), np.int32)
        sent = Votes(cupy.asarray(votes.sums), *self.send(votes.in_bag))
        over_items(predict.route, len(matrix), dense(matrix), packed, sent, ends)
        return self.fetch(ends)

    explain = predict.explain
