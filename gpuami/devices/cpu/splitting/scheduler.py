"""Shares the search of a level's (node, column) pairs among threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.blocks import Block, DenseBlock, SparseBlock
from gpuami.devices.cpu.columns import describe
from gpuami.devices.cpu.histogram.large_nodes import count_large_nodes
from gpuami.devices.cpu.splitting import few_codes, sparse
from gpuami.devices.cpu.splitting.dense import SplitOutput, search_jobs
from gpuami.devices.cpu.workspace import (
    LABEL_STEP,
    SLOTS,
    Workspaces,
    affordable_threads,
    capacity_to_list,
    level_search,
    workspace_for,
)
from gpuami.devices.idioms import ranges, read_only
from gpuami.devices.level import Level
from gpuami.devices.memory import batches
from gpuami.devices.splits import Records, no_splits
from gpuami.devices.threads import run_tasks
from gpuami.rules.common import N_FIELDS, Array

SMALLEST_TASK = 1 << 16  # cells; waking a thread costs about as much
LARGEST_TASK = 1 << 27  # so that an interrupt is heeded
TASKS_PER_THREAD = 4
PAIR_COST = 16  # in cells
SORTING_COST = 8  # of a stored entry, in counted ones
CELLS_PER_SORTED_ENTRY = 32  # of a sparse block's table; as many are read in the time of sorting one entry
NO_COLUMNS = np.empty(0, np.int64)

Jobs = NDArray[np.int64]  # a row for each: (its number, node, first position, end)
OutputWith = Callable[[NDArray[np.int32]], SplitOutput]  # is given the scan's scratch space
Run = Callable[[Jobs, OutputWith], None]


def entries(block: SparseBlock, level: Level) -> sparse.Entries:
    bins = block.bins, block.bin_position, block.first_bin, block.zero_bin
    return sparse.Entries(block.indptr, *bins, block.columns, block.split_type, level.rows)


class Scheduler:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.workspaces, self.key_space = Workspaces(), sparse.KeySpace()

    def plan(
        self, costs: NDArray[Any], most_pieces: int, cut: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> tuple[Jobs, list[slice]]:
        """Jobs, and which of them form each task. A costly node is cut into ranges of columns.

        `cut` gives the column at each fraction of a node's work.
        """
        total = int(costs.sum())
        n_tasks = min(total // SMALLEST_TASK, TASKS_PER_THREAD * self.threads) * (self.threads > 1)
        if (n_tasks := max(n_tasks, total // LARGEST_TASK)) <= 1:
            jobs = np.empty((len(costs), 4), np.int64)
            jobs[:, 0] = jobs[:, 1] = np.arange(len(costs))
            jobs[:, 2:] = cut(np.array([0.0, 1.0]))
            return jobs, [slice(None)]
        n_pieces = np.minimum(np.ceil(costs / total * n_tasks).astype(np.int64), most_pieces).clip(min=1)
        node = np.arange(len(costs)).repeat(n_pieces)
        piece, of = ranges(np.zeros_like(n_pieces), n_pieces), n_pieces[node]
        jobs = np.stack([np.arange(len(node)), node, cut(piece / of), cut((piece + 1) / of)], axis=1)
        return jobs, list(batches(costs[node] / of, total // n_tasks))

    def plan_dense(self, block: DenseBlock, level: Level) -> tuple[Jobs, list[slice], Run]:
        n_columns, cells = block.codes.shape[1], block.width * level.n_classes
        is_compared = few_codes.suits(block, level)
        description: Any = None if is_compared.all() else describe(block).ravel()
        tables, origins = count_large_nodes(block, level, description, ~is_compared, self.workspaces)
        # Counting a row is several times cheaper than scanning a cell.
        costs = (level.sizes * (origins < 0) + 4 * np.minimum(level.sizes, cells) + PAIR_COST) * n_columns
        grain = 8 if n_columns < 64 * self.threads and not len(tables) else 64
        n_grains, nodes = -(-n_columns // grain), level.nodes

        def cut(fraction: Array) -> Array:
            return np.minimum(np.rint(fraction * n_grains).astype(np.int64) * grain, n_columns)

        def search(jobs: Jobs, output_with: OutputWith) -> None:
            node = jobs[:, 1]
            sizes, n_classes = level.sizes[node], level.n_classes[node]
            n_rows, most_classes = int(sizes.max()), int(n_classes.max())
            capacity = capacity_to_list(n_rows, block.width, most_classes)
            space = workspace_for(self.workspaces, n_rows, capacity, most_classes)
            start = np.where(
                origins[node] < 0, -1, origins[node] + jobs[:, 2] // SLOTS * n_classes * LABEL_STEP
            )
            given = level_search(level, nodes, description, space)
            search_jobs(given, output_with(space.moved), np.column_stack([jobs, start]), tables)

        def run(jobs: Jobs, output_with: OutputWith) -> None:
            compared = is_compared[jobs[:, 1]]
            if compared.any():
                space = workspace_for(self.workspaces, 0, 0, int(level.n_classes[is_compared].max()))
                given = level_search(level, nodes, NO_COLUMNS, space)
                codes = read_only(block.codes.ravel())
                few_codes.search(given, block, codes, jobs[compared], output_with)
            if not compared.all():
                search(jobs[~compared], output_with)

        most_pieces = max(self.threads, n_columns // 256, int(costs.max()) // LARGEST_TASK)
        return *self.plan(costs, min(n_grains, most_pieces), cut), run

    def plan_sparse(self, block: SparseBlock, level: Level) -> tuple[Jobs, list[slice], Run]:
        nodes, stored = level.nodes, np.add.reduceat(np.diff(block.indptr)[level.rows], level.first_row[:-1])
        n_bins, n_classes = len(block.bin_position), int(level.n_classes.max())
        cells = n_bins << np.frexp(level.n_classes - 1)[1].astype(np.int64)
        # The second limit keeps the table within the room that `most_entries` leaves.
        most_cells = np.minimum(CELLS_PER_SORTED_ENTRY * stored, 4 * (len(block.bins) + n_bins))
        is_tabled = (cells <= most_cells) & (level.objective.weight_shift == 0)
        n_keys = np.where(is_tabled, np.minimum(stored, cells), stored)
        listed = min(int(level.sizes.max()), int(np.diff(block.first_bin).max()) * n_classes)

        def cut(fraction: Array) -> Array:
            return np.where(fraction < 1, np.searchsorted(block.share_before, fraction), len(block.columns))

        def run(jobs: Jobs, output_with: OutputWith) -> None:
            node, own = jobs[:, 1], self.key_space
            own.fit(int((cells * is_tabled)[node].max()), int(n_keys[node].max()))
            space = workspace_for(self.workspaces, 0, listed, n_classes)._replace(sort=own.sort)
            search = level_search(level, nodes, NO_COLUMNS, space)
            output = output_with(space.moved)
            jobs = np.column_stack([jobs, is_tabled[node]])
            sparse.search_stored(search, entries(block, level), output, jobs, own.table)

        costs = stored + SORTING_COST * n_keys + level.sizes
        return *self.plan(costs, max(self.threads, int(costs.max()) // LARGEST_TASK), cut), run

    def scan(self, block: Block, level: Level, out: Records | None) -> tuple[NDArray[np.int64], Records]:
        """Writes every pair's record to `out`; with no `out`, returns each job's node and best record."""
        jobs, tasks, run = (
            self.plan_dense(block, level) if isinstance(block, DenseBlock) else self.plan_sparse(block, level)
        )
        records = no_splits(len(jobs)) if out is None else out
        form = (0, N_FIELDS) if out is None else out.shape[1:]

        def work(task: slice) -> None:
            run(jobs[task], lambda moved: SplitOutput(records.ravel(), moved, *form))

        threads = self.threads
        if isinstance(block, DenseBlock) and len(tasks) > 1:
            n_rows = int(level.sizes.max())
            threads = affordable_threads(
                level.device, n_rows, capacity_to_list(n_rows, block.width, int(level.n_classes.max()))
            )
        run_tasks(work, tasks, threads)
        return jobs[:, 1], records
