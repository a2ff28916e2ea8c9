"""The device that runs compiled kernels on the host's threads."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Matrix, R, is_sparse
from gpuami.devices.blocks import Block
from gpuami.devices.cpu import binning, expectation, pairs, predict
from gpuami.devices.cpu.histogram import tables
from gpuami.devices.cpu.jit.compiler import kernel
from gpuami.devices.cpu.matrix import RawMatrix, raw_matrix
from gpuami.devices.cpu.splitting.dense import SplitOutput, scan_listed
from gpuami.devices.cpu.splitting.scheduler import SMALLEST_TASK, Scheduler
from gpuami.devices.idioms import read_only
from gpuami.devices.level import Level
from gpuami.devices.numpy.device import NumpyDevice
from gpuami.devices.splits import Records, best_records, no_splits
from gpuami.devices.threads import LONGEST_SHARE, shares
from gpuami.devices.trees import Trees
from gpuami.devices.votes import Votes
from gpuami.rules.common import N_FIELDS, Array, Branches, Histograms
from gpuami.rules.draws import drawn_rows
from gpuami.rules.monotone import bound_rates, relax
from gpuami.rules.out_of_bag import count_unseen, earn, sum_errors
from gpuami.rules.probabilities import Smoothing
from gpuami.rules.pruning import cut_back
from gpuami.rules.refining import place_each
from gpuami.rules.shap import PathTables, Scratch, add_point, find_states, make_scratch

LOOPS: dict[Any, Any] = {
    rule: kernel(rule) for rule in (cut_back, count_unseen, earn, place_each, sum_errors, bound_rates, relax)
}
# Searching a sparse row at each step costs more than making a few rows at a time dense, unless they are long.
DENSE_BYTES, DENSE_BYTES_PER_WALK = 1 << 22, 1024


@kernel
def draw_rows(keys: Array, strata: Array, n_rows: int, n_drawn: int, out: Array) -> None:
    for tree, at in np.ndindex(out.shape):
        out[tree, at] = drawn_rows(keys[tree], strata[at], n_rows, n_drawn)


@kernel
def shap_values(
    paths: PathTables, branches: Branches, values: Array, scratch: Scratch, out: Array, start: int, stop: int
) -> None:
    """One row at a time, so `scratch` has a single lane."""
    for row in range(start, stop):
        find_states(paths, branches, values, scratch, row, 0)
        for point in range(len(paths.factor)):
            add_point(paths, scratch, out, row, 0, point)


class CpuDevice(NumpyDevice):
    """What is not overridden here is off the hot path, and runs on NumPy."""

    name = "cpu"
    entry_bytes = 64

    score_pairs = pairs.score_pairs

    count_tables, expected_mi = staticmethod(tables.count_tables), staticmethod(tables.expected_mi)

    def __init__(self, threads: int, memory_limit: int | None = None) -> None:
        super().__init__(threads, memory_limit)
        self.scheduler = Scheduler(threads)

    def by_ranges(self, function: Callable[[int, int], R], length: int, cost: int = 1) -> list[R]:
        """Calls `function(start, stop)` on the `shares` of items that each cost so many cells."""
        parts = shares(self.threads, length, SMALLEST_TASK / 2 / cost)
        return self.map(lambda part: function(part.start, part.stop), parts)

    def score_tables(self, size: int, unit: float) -> tuple[Array, Array | None]:
        table = np.empty(size + 1, np.int64)
        self.by_ranges(lambda start, stop: expectation.fill_logs(table, start, stop, unit), size + 1)
        return table, expectation.small_node_table(unit)

    sample, bin_matrix, bin_entries = binning.sample, binning.bin_matrix, binning.bin_entries

    def drawn_rows(self, keys: Array, strata: Array, n_rows: int, n_drawn: int) -> NDArray[np.uint64]:
        bits = np.empty((len(keys), len(strata)), np.uint64)
        self.by_ranges(lambda i, j: draw_rows(keys[i:j], strata, n_rows, n_drawn, bits[i:j]), *bits.shape)
        return bits

    def run(self, rule: Callable[..., None], *arguments: Any) -> None:
        LOOPS[rule](*arguments)

    def search(self, blocks: Iterable[Block], level: Level, out: Records | None = None) -> Records:
        if any(block.columns.ndim > 1 for block in blocks):  # a forest that the compiled engine cannot grow
            return super().search(blocks, level, out)
        found = [self.scheduler.scan(block, level, out) for block in blocks]
        if out is not None or (len(found) == 1 and len(found[0][0]) == len(level)):
            return found[0][1] if out is None else out
        node, records = map(np.concatenate, zip(*found, strict=True))
        return best_records(len(level), node, records, level.objective.priority)

    def scan_histograms(self, histograms: Histograms, level: Level) -> Records:
        best = no_splits(len(histograms.node))
        output = SplitOutput(best.ravel(), np.empty(level.n_classes.max(), np.int32), 0, N_FIELDS)
        histograms = histograms._replace(count=histograms.count.astype(np.int64, copy=False))
        scan_listed(level.objective, level.nodes, histograms, output, len(best))
        return best

    pack = staticmethod(predict.pack)

    def probabilities(self, trees: Trees, smoothing: Smoothing) -> NDArray[np.float64]:
        if smoothing.n_classes > predict.MOST_CLASSES:
            return super().probabilities(trees, smoothing)
        first, table = trees.first_node, np.zeros((trees.n_nodes, smoothing.n_classes))
        fill = partial(predict.fill_probabilities, trees.class_counts, smoothing, table.ravel())
        self.by_ranges(
            lambda i, j: fill(first[i], first[j]), len(trees), (table.size + len(table)) // len(trees)
        )
        return table

    def route(
        self, matrix: Matrix, packed: predict.PackedTrees, n_ends: int, votes: Votes
    ) -> NDArray[np.int32]:
        n_rows, walks = matrix.shape[0], len(packed.needs) / (4 if votes.in_bag.size else 1)  # for each row
        ends = np.empty((n_ends, n_rows), np.int32)
        if votes.in_bag.size:
            ends.fill(-1)

        def route_blocks(raw: RawMatrix, block: int, tops: tuple[int, int, int]) -> None:
            predict.route(
                raw,
                packed,
                Votes(votes.sums.reshape(-1), votes.in_bag),
                ends,
                predict.OWN.lanes,
                tops,
                block,
            )

        if n_rows <= predict.SMALLEST_BLOCK // 2:
            route_blocks(raw_matrix(matrix), n_rows + 1, (0, n_rows, n_rows + 1))
            return ends
        row_bytes = matrix.shape[1] * matrix.dtype.itemsize
        if is_sparse(matrix):
            step = min(DENSE_BYTES, (self.memory_limit or DENSE_BYTES * 8) // 8) // row_bytes & -8
            if step and row_bytes <= DENSE_BYTES_PER_WALK * walks:
                for rows in (slice(top, top + step) for top in range(0, n_rows, step)):
                    ends[:, rows] = self.route(matrix[rows].toarray(), packed, n_ends, votes.part(rows))
                return ends
            row_bytes = (matrix.data.nbytes + matrix.indices.nbytes) // n_rows
        threads = min(int(n_rows * walks // predict.SMALLEST_SHARE) or 1, self.threads)
        most = int(LONGEST_SHARE * predict.SMALLEST_SHARE / 2 / walks)  # the rows of one task
        block = predict.block_rows(n_rows, row_bytes, int(packed.first_node[1]), threads, most)
        stride, span = threads * block, threads * block * max(most // block, 1)
        tasks = [
            (top, min(start + span, n_rows), stride)
            for start in range(0, n_rows, span)
            for top in range(start, start + stride, block)
        ]
        self.map(partial(route_blocks, raw_matrix(matrix), block), tasks)
        return ends

    def shap_values(
        self, paths: PathTables, branches: Branches, values: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        out = np.zeros((len(values), len(paths.value), values.shape[1]))
        branches = Branches(*map(read_only, branches))

        def explain_rows(start: int, stop: int) -> None:
            shap_values(paths, branches, values, make_scratch(np, paths, 1), out, start, stop)

        self.by_ranges(explain_rows, values.shape[1], cost=paths.factor.size)
        return out
