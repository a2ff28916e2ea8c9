"""The device that runs on an NVIDIA GPU. Rows and codes stay there; the host sees only nodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuami.devices import open_host
from gpuami.devices.arrays.histogram import plan_histograms
from gpuami.devices.auto import CUDA_LOADING_SECONDS
from gpuami.devices.base import Device, Host, Matrix, holds, is_sparse
from gpuami.devices.blocks import Block, DenseBlock
from gpuami.devices.cuda import (
    binning,
    expectation,
    histogram,
    idioms,  # noqa: F401 (registers them)
    pairs,
    partition,
    predict,
    shap,
    splitting,
    store,
    transfers,
)
from gpuami.devices.cuda.binning import dense
from gpuami.devices.cuda.cells import SPARE_CELLS, Cells, dense_cells, whole_groups
from gpuami.devices.cuda.compiler import compiling
from gpuami.devices.cuda.grids import over_items, over_tiles
from gpuami.devices.cuda.partition import over_stretches
from gpuami.devices.cuda.toolkit import check_gpu
from gpuami.devices.cuda.winners import Winners, nothing_listed, update_winners
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.devices.memory import NotEnoughMemoryError, pieces
from gpuami.devices.numpy.arrays import as_slice
from gpuami.devices.splits import Records, no_splits
from gpuami.devices.trees import Trees
from gpuami.devices.votes import Votes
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
    spare_cells = SPARE_CELLS

    score_pairs = pairs.score_pairs

    def __init__(self, threads: int, memory_limit: int | None = None, index: int | None = None) -> None:
        self.host_threads = threads
        self.index = cupy.cuda.Device(index).id
        check_gpu(self.index)
        with self.active():
            self.budget = store.device_budget(memory_limit)
        self.store = store.StreamingStore(threads)

    @cached_property
    def host(self) -> Host:  # type: ignore[override]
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
        ids, in_order, flags = self.send(
            columns, np.arange(len(columns), dtype=np.int32), np.zeros((2, len(columns)), bool)
        )
        if holds(self, matrix):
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

    def score_tables(self, size: int, unit: float) -> tuple[Array, Array | None]:
        return expectation.log_table(size, unit), None

    def count_tables(self, block: DenseBlock, level: Level, rows: Array, positions: slice) -> Array:
        return histogram.count_tables(block, level, rows, positions).reshape(-1)

    def for_histograms(self, blocks: Iterable[Block], level: Level, use: Callable[[Cells], None]) -> None:
        """Gives `use` every pair's histogram. The budget has room for one batch at a time."""
        for block in self.store.reach(blocks):
            if isinstance(block, DenseBlock):
                batches = dense_cells(block, level, self.budget.cells())
            else:
                batches = (
                    whole_groups(job()) for job in plan_histograms(self, block, level, self.budget.cells())
                )
            for cells in batches:
                use(cells)
                del cells

    def search(self, blocks: Iterable[Block], level: Level, out: Records | None = None) -> Records:
        if out is None:
            records, floors = self.send(no_splits(len(level)), np.zeros(len(level), np.uint64))
            winners = Winners(records.ravel(), floors, nothing_listed(histogram.count_type(level.objective)))
            self.for_histograms(blocks, level, partial(update_winners, winners, level))
            return self.fetch(records)
        blocks = list(blocks)
        for nodes in pieces(len(level), self.budget.free // (4 * out[0].nbytes)):
            part = level if len(out[nodes]) == len(level) else level.select(np.arange(len(level))[nodes])
            records = cupy.empty(out[nodes].shape)
            records[...] = self.send(out[nodes.start, 0])[0]
            self.for_histograms(blocks, part, partial(splitting.scan_into, records, part))
            records.get(out=out[nodes])
        return out

    def scan_histograms(self, histograms: Histograms, level: Level) -> Records:
        (records,) = self.send(no_splits(len(histograms.node)))
        splitting.scan_into(records, level, whole_groups(histograms))
        return self.fetch(records)

    # Partition and prediction

    def take(self, matrix: Matrix, level: Level, columns: NDArray[Any]) -> Array:
        if not holds(self, matrix):
            twin = replace(level, device=self.host, rows=self.fetch(level.rows))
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

    def pack(self, trees: Trees, probabilities: NDArray[np.float64]) -> predict.SentTrees:
        first_node, column, shares, *branches = self.send(
            trees.first_node, trees.column, probabilities, *trees.branches
        )
        return predict.SentTrees(first_node, column, shares, Branches(*branches))

    def route(
        self, matrix: Matrix, packed: predict.SentTrees, n_ends: int, votes: Votes
    ) -> NDArray[np.int32]:
        ends, sent = (
            cupy.empty((n_ends, len(matrix)), np.int32),
            Votes(cupy.asarray(votes.sums), *self.send(votes.in_bag)),
        )
        over_items(predict.route, len(matrix), dense(matrix), packed, sent, ends)
        return self.fetch(ends)

    def shap_values(
        self, paths: PathTables, branches: Branches, values: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        n_columns, n_rows = values.shape
        out, scratch = cupy.zeros((n_columns, len(paths.value), n_rows)), make_scratch(cupy, paths, n_rows)
        tree = PathTables(*self.send(*paths)), Branches(*self.send(*branches))
        over_items(shap.shap_values, n_rows, *tree, *self.send(values), scratch, out)
        return self.fetch(out)
