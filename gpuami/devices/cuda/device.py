"""The device that runs on an NVIDIA GPU. Rows and codes stay there; the host sees only nodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuami.devices import open_host
from gpuami.devices.auto import CUDA_LOADING_SECONDS
from gpuami.devices.base import Device, Matrix, is_sparse
from gpuami.devices.blocks import Block, DenseBlock, code_type
from gpuami.devices.cuda import (
    binning,
    expectation,
    histogram,
    pairs,
    partition,
    predict,
    ranges,
    shap,
    splitting,
    store,
    transfers,
)
from gpuami.devices.cuda.binning import dense
from gpuami.devices.cuda.cells import Cells, dense_cells, whole_groups
from gpuami.devices.cuda.compiler import compiling
from gpuami.devices.cuda.grids import THREADS, over_items, over_tiles
from gpuami.devices.cuda.growth import CudaLevelStep
from gpuami.devices.cuda.partition import over_stretches
from gpuami.devices.cuda.toolkit import check_gpu
from gpuami.devices.cuda.winners import Winners, nothing_listed, update_winners
from gpuami.devices.flat import JoinedTrees, Votes
from gpuami.devices.growth import GrowthPlan, LevelStep
from gpuami.devices.histogram import plan_histograms
from gpuami.devices.level import Level, offsets
from gpuami.devices.memory import NotEnoughMemoryError, pieces
from gpuami.devices.numpy.arrays import as_slice
from gpuami.devices.splits import Records, no_splits
from gpuami.rules.common import Array, BinEdges, Branches, Histograms
from gpuami.rules.shap import PathTables, make_scratch

RAW = "the raw table"
LARGEST_RAW_PIECE = 256 << 20
MOST_BUCKETS = 2**31 - 1


class CudaDevice(Device):
    """All work is queued on the current stream of GPU `index`, or of the current GPU if that is None."""

    name = "cuda"
    xp = cupy
    threads = 1  # that queue work; `host_threads` copy and gather
    spare_cells = 448  # sorting is slow here, so 255 bins x 2 classes get a dense table from 31 rows up

    pack_planes, screen_pairs = pairs.pack_planes, pairs.screen_pairs
    score_pairs, expected_cells = pairs.score_pairs, pairs.expected_cells

    def __init__(self, threads: int, memory_limit: int | None = None, index: int | None = None) -> None:
        self.host_threads = threads
        self.index = cupy.cuda.Device(index).id
        check_gpu(self.index)
        with self.active():
            self.budget = store.device_budget(memory_limit)
        self.store = store.Store(self.budget, threads)

    @cached_property
    def host(self) -> Device:
        return open_host(self.host_threads, None, CUDA_LOADING_SECONDS)  # which dwarfs loading `cpu`

    @contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self.index), compiling():
            yield

    # Moving data

    def send(self, *arrays: NDArray[Any]) -> Sequence[Array]:
        return transfers.send(arrays, self.host_threads)

    def fetch(self, array: Array) -> NDArray[Any]:
        return array.get()

    def hold(self, matrix: Matrix) -> Matrix:
        """A sparse matrix stays on the host, and so does one that would crowd out its own codes."""
        if is_sparse(matrix) or (self.holds(matrix) and matrix.device.id == self.index):
            return matrix
        self.budget.reserved.pop(RAW, None)
        if matrix.nbytes + matrix.size > self.budget.free // 2:
            return matrix.get(order="A") if self.holds(matrix) else matrix
        self.budget.reserve(RAW, matrix.nbytes)
        if self.holds(matrix):
            with matrix.device:  # it may still be being written there
                cupy.cuda.get_current_stream().synchronize()
            return cupy.asarray(matrix)
        return self.send(matrix)[0]

    def holds(self, matrix: Matrix) -> bool:
        return isinstance(matrix, cupy.ndarray)

    def make_room(self, n_bytes: int, column_bytes: int) -> int:
        return self.store.make_room(n_bytes, column_bytes)

    def keep(self, block: Block) -> Block:
        return self.store.keep(block)

    reach = staticmethod(store.reach)

    # Binning

    log_table = staticmethod(expectation.log_table)

    def sample(self, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> Array:
        """Always as doubles, since CuPy's comparisons take float32 subnormals for 0."""
        if not self.holds(matrix):
            return self.send(self.host.sample(matrix, rows, columns).astype(np.float64))[0]
        out = cupy.empty((len(columns), len(rows)))
        over_tiles(binning.sample, out.shape[::-1], dense(matrix), *self.send(rows, columns), out, widest=16)
        return out

    def bin_matrix(
        self, matrix: Matrix, columns: NDArray[np.int32], bins: BinEdges, dtype: Any
    ) -> tuple[Array, NDArray[np.bool_], NDArray[np.bool_]]:
        codes = cupy.empty((len(matrix), len(columns)), dtype)
        ids, in_order, flags = self.send(
            columns, np.arange(len(columns), dtype=np.int32), np.zeros((2, len(columns)), bool)
        )
        if self.holds(matrix):
            binning.bin_matrix(matrix, ids, ids, bins, codes, flags)
        else:
            piece_bytes, wanted = min(self.budget.free // 4, LARGEST_RAW_PIECE), as_slice(columns)
            for rows in pieces(len(matrix), piece_bytes // (len(columns) * matrix.itemsize)):
                binning.bin_matrix(
                    self.send(matrix[rows, wanted])[0], in_order, ids, bins, codes[rows], flags
                )
        inexact, absent = self.fetch(flags)
        return codes, inexact, absent

    def bin_values(self, values: Array, columns: Array, bins: BinEdges) -> Array:
        codes = cupy.empty(len(values), np.int32)
        over_items(binning.bin_values, len(codes), values, columns, bins, codes)
        return codes

    # Histograms and splitting

    def count_tables(self, block: DenseBlock, level: Level, rows: Array, positions: slice) -> Array:
        return histogram.count_tables(block, level, rows, positions).reshape(-1)

    def gather(self, block: Block, level: Level, positions: NDArray[np.int32], width: int) -> Array:
        if not isinstance(block, DenseBlock):
            return super().gather(block, level, positions, width)
        out = cupy.empty((len(level.rows), positions.shape[1]), code_type(width))
        sent = self.send(level.first_row, positions)
        over_tiles(partition.gather, out.shape, block.codes, level.rows, *sent, out, level.rows[:0])
        return out

    def for_histograms(self, blocks: Iterable[Block], level: Level, use: Callable[[Cells], None]) -> None:
        """Gives `use` every pair's histogram. The budget has room for one batch at a time."""
        for block in self.reach(blocks):
            if isinstance(block, DenseBlock):
                batches = dense_cells(block, level, self.budget.cells())
            else:
                batches = (
                    whole_groups(job()) for job in plan_histograms(self, block, level, self.budget.cells())
                )
            for cells in batches:
                use(cells)
                del cells

    def best_splits(self, blocks: Iterable[Block], level: Level) -> Records:
        records, floors = self.send(no_splits(len(level)), np.zeros(len(level), np.uint64))
        winners = Winners(records.ravel(), floors, nothing_listed(histogram.count_type(level.objective)))
        self.for_histograms(blocks, level, partial(update_winners, winners, level))
        return self.fetch(records)

    def every_split(self, blocks: Iterable[Block], level: Level, out: Records) -> None:
        blocks = list(blocks)
        for nodes in pieces(len(level), self.budget.free // (4 * out[0].nbytes)):
            part = level if len(out[nodes]) == len(level) else level.select(np.arange(len(level))[nodes])
            records = cupy.empty(out[nodes].shape)
            records[...] = self.send(out[nodes.start, 0])[0]
            self.for_histograms(blocks, part, partial(splitting.scan_into, records, part))
            records.get(out=out[nodes])

    def scan_histograms(self, histograms: Histograms, level: Level) -> Records:
        (records,) = self.send(no_splits(len(histograms.node)))
        splitting.scan_into(records, level, whole_groups(histograms))
        return self.fetch(records)

    def level_step(self, plan: GrowthPlan) -> LevelStep | None:
        return CudaLevelStep(self, plan) if self.holds(plan.matrix) else None

    # Partition and prediction

    def take(self, matrix: Matrix, level: Level, columns: NDArray[Any]) -> Array:
        if not self.holds(matrix):
            rows = self.fetch(level.rows)
            twin = Level(self.host, level.objective, rows, level.classes, level.totals, level.first_class)
            return self.send(self.host.take(matrix, twin, columns))[0]
        values, sent = cupy.empty(len(level.rows)), self.send(level.first_row, columns.astype(np.int32))
        over_items(partition.take, len(values), dense(matrix), level.rows, *sent, values)
        return values

    def assign(
        self, values: Array, level: Level, branches: Branches, first_bucket: NDArray[np.int64], n_buckets: int
    ) -> tuple[Array, NDArray[np.int64]]:
        if n_buckets > MOST_BUCKETS:
            raise NotEnoughMemoryError(f"a level has {n_buckets:,} (child, class) pairs, too many for a GPU")
        node = level.segment_node
        sent = self.send(level.first_entry, node, first_bucket, level.n_classes[node], *branches)
        buckets, counts = cupy.empty(len(values), np.int32), cupy.zeros(n_buckets, np.int32)
        segments, branches = partition.Segments(*sent[:4]), Branches(*sent[4:])
        over_stretches(partition.assign, len(values), values, segments, branches, buckets, counts)
        return buckets, self.fetch(counts).astype(np.int64)

    def partition(
        self, payload: Array, bucket: Array, counts: NDArray[np.int64], kept: NDArray[np.bool_]
    ) -> Array:
        """The order within a bucket is not fixed. No count or score depends on it."""
        first = offsets(counts * kept)
        out = cupy.empty(int(first[-1]), payload.dtype)
        arguments = payload, bucket, *self.send(kept, first.astype(np.int32)), out
        over_stretches(partition.scatter, len(payload), *arguments)
        return out

    def route(self, matrix: Matrix, packed: JoinedTrees, n_ends: int, votes: Votes) -> NDArray[np.int32]:
        ends = cupy.empty((n_ends, len(matrix)), np.int32)
        probabilities, in_bag, first_node, columns, *branches = self.send(
            votes.probabilities, votes.in_bag, packed.first_node, packed.column, *packed.branches
        )
        sent = Votes(probabilities, cupy.asarray(votes.sums), in_bag)
        over_items(
            predict.route, len(matrix), dense(matrix), first_node, columns, Branches(*branches), sent, ends
        )
        return self.fetch(ends)

    def shap_values(
        self, paths: PathTables, branches: Branches, values: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        n_columns, n_rows = values.shape
        out, scratch = cupy.zeros((n_columns, len(paths.value), n_rows)), make_scratch(cupy, paths, n_rows)
        tree = PathTables(*self.send(*paths)), Branches(*self.send(*branches))
        over_items(shap.shap_values, n_rows, *tree, *self.send(values), scratch, out)
        return self.fetch(out)

    # Array idioms

    repeat, range_sums = staticmethod(ranges.repeat), staticmethod(ranges.range_sums)

    def ranges(self, starts: NDArray[Any], sizes: NDArray[Any]) -> Array:
        """As int32, like `Level.rows`, so that kernels which take either are compiled once."""
        first = offsets(sizes)
        out = cupy.empty(int(first[-1]), np.int32)
        over_items(ranges.fill_ranges, len(out), *self.send(starts.astype(np.int64), first), out)
        return out

    # CuPy's own versions of these two each compile CUB programs, which take seconds.

    def count_per_row(self, mask: Array) -> Array:
        out = cupy.zeros(len(mask), np.int32)
        ranges.count_per_row.launch(len(mask), (THREADS,), mask, out)
        return out

    def bincount(self, values: Array, size: int, weights: Array | None = None) -> Array:
        out = cupy.zeros(size, np.int32)
        weights = cupy.empty(0, np.int32) if weights is None else weights
        over_stretches(partition.bincount, len(values), values, weights, out)
        return out
