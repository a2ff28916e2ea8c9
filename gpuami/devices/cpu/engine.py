"""The engine that splits nodes, and grows whole subtrees, in compiled code on the host's threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.engine import ArrayEngine
from gpuami.devices.base import is_sparse
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import Block
from gpuami.devices.cpu.columns import N_BINS, column_major, describe
from gpuami.devices.cpu.histogram.large_nodes import NO_TABLES
from gpuami.devices.cpu.matrix import raw_matrix
from gpuami.devices.cpu.refining import Values
from gpuami.devices.cpu.splitting.dense import SplitOutput, search_jobs
from gpuami.devices.cpu.splitting.screen import LOWEST
from gpuami.devices.cpu.splitting.sparse import OUTSIDE, by_columns
from gpuami.devices.cpu.subtrees import Seeds, grow_trees
from gpuami.devices.cpu.tree_state import (
    Growing,
    Growth,
    doubled,
    grown_trees,
    has_room,
    make_growing,
    make_sides,
    one_node,
)
from gpuami.devices.cpu.workspace import (
    Workspaces,
    affordable_threads,
    capacity_to_list,
    level_search,
    workspace_for,
)
from gpuami.devices.engine import Plan, Progress, Roots, Step, weighed
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level, Sums
from gpuami.devices.memory import batches
from gpuami.devices.splits import Records, no_splits
from gpuami.devices.threads import current, run_tasks
from gpuami.devices.trees import Trees, concatenate
from gpuami.rules.common import MULTIWAY, N_FIELDS, SCORE
from gpuami.rules.expectation import MANY_CLASSES
from gpuami.rules.refining import DECIMALS

SUBTREE_CELLS = 1 << 18  # a node with more rows times columns shares a level, and its threads
SMALLEST_TASK = 1 << 13  # cells of roots; each is visited once a level
LARGEST_TASK = 1 << 21  # so that progress is shown
TASKS_PER_THREAD = 16
FIRST_CAPACITY = 1 << 15  # rows to sort, or nodes of a task; arrays grow when it needs more
MOST_CACHED = 1 << 15  # the rows of the largest child whose expected MI is kept
DRAWN_CACHE = 256  # the same in a forest, where a node seldom asks twice about a large child
CELLS_PER_STORED = 32  # with fewer for each stored entry, a forest is quicker on a dense copy
BY_COLUMNS = "a copy of the codes by columns"

NO_BAGS, NO_SPLITS = np.empty((0, 0), np.uint64), np.empty(0)
NO_OUTPUT = SplitOutput(NO_SPLITS, np.empty(0, np.int32), 0, N_FIELDS)


def dense_bytes(binned: BinnedMatrix) -> int:
    return binned.matrix.shape[0] * int(np.where(binned.bins.size < 256, 1, 4).sum())


def fits(binned: BinnedMatrix, n_bytes: int) -> bool:
    return n_bytes <= binned.device.budget.free // 4


def is_read_stored(binned: BinnedMatrix) -> bool:
    """Whether a forest's copy of the codes is to be sparse."""
    if not is_sparse(matrix := binned.matrix) or not fits(binned, 8 * matrix.nnz):
        return False
    return matrix.shape[0] * matrix.shape[1] > CELLS_PER_STORED * matrix.nnz or not fits(
        binned, dense_bytes(binned)
    )


class CpuEngine(ArrayEngine):
    """Levels are searched as on any device. Each of their nodes is then split by one thread."""

    @staticmethod
    def suits(binned: BinnedMatrix, plan: Plan) -> bool:
        """Splits must have two children. The kernel reads a sparse table only for a forest, from a copy."""
        if (
            MULTIWAY in binned.split_types
            or plan.by_gain_ratio
            or (binned.is_lazy and not binned.exact.all())
        ):
            return False
        if not is_sparse(binned.matrix):
            return True
        return plan.draws.per_node > 0 and (is_read_stored(binned) or fits(binned, dense_bytes(binned)))

    def __init__(self, binned: BinnedMatrix, plan: Plan) -> None:
        super().__init__(binned, plan)
        device, bins, d = binned.device, binned.bins, len(binned.exact)
        self.copies: Any = list(binned.blocks)
        self.is_stored, self.workspaces = is_read_stored(binned), Workspaces()
        if self.is_stored:
            device.budget.reserve(BY_COLUMNS, 8 * binned.matrix.nnz)
            self.copies = [by_columns(block) for block in self.copies]
        elif plan.draws.per_node and fits(binned, dense_bytes(binned)):
            device.budget.reserve(BY_COLUMNS, dense_bytes(binned))
            self.copies = list(column_major(device, binned.blocks))
        columns = np.concatenate([b.description if self.is_stored else describe(b) for b in self.copies])
        columns[:, N_BINS] = bins.size[columns[:, 0]]
        self.columns, self.position = columns.ravel(), np.empty(d, np.int32)
        self.position[columns[:, 0]] = np.arange(d)
        raw = np.empty((0, d)) if binned.is_lazy else binned.matrix  # exact columns need no raw values
        self.values = Values(bins, binned.exact, raw_matrix(raw), DECIMALS)
        self.n_searched, self.n_codes = plan.draws.per_node or d, int(bins.size.max()) + 2

    def can_finish(self, level: Level) -> NDArray[np.bool_]:
        most, n_blocks = SUBTREE_CELLS // self.n_searched, len(self.binned.blocks)
        # A level costs some time for each block, which is saved once the threads have a node each.
        share = int(1.25 * self.binned.matrix.shape[0]) // self.binned.device.threads
        is_small = level.sizes <= max(most, min(most * n_blocks, share))
        return (is_small | (self.plan.draws.per_node > 0)) & (level.n_classes <= MANY_CLASSES)

    def finish(
        self, level: Level, roots: Roots, progress: Progress | None = None, splits: Records = NO_SPLITS
    ) -> list[Trees]:
        n_done = []

        def fitted(growing: Growing, n_trees: int) -> Trees:
            trees, sums = grown_trees(growing)
            if progress:
                n_done.append(n_trees)
                progress(0, sum(n_done) / len(roots.nodes))
            return trees if level.weights is None else weighed(trees, level.objective, Sums(*sums.T.copy()))

        return self.grow(level, roots, splits.ravel(), None, fitted)

    def finish_from(self, level: Level, roots: Roots, splits: Records) -> Trees | None:
        suits = level.n_classes.max() <= MANY_CLASSES
        return concatenate(self.finish(level, roots, None, splits.copy())) if suits else None

    def best_splits(self, level: Level, blocks: Iterable[Block] | None = None) -> Records:
        if blocks or not self.is_small(level):
            return super().best_splits(level, blocks)
        return self.search(level, np.arange(len(level)), 0, len(self.position), no_splits(len(level)))

    def every_split(self, level: Level) -> Records:
        if not self.is_small(level):
            return super().every_split(level)
        d = len(self.position)
        return self.search(level, np.arange(len(level)), 0, d, no_splits(len(level), d))

    def splits_of(self, level: Level, nodes: NDArray[np.intp], columns: NDArray[np.intp]) -> Records:
        return self.search(
            level, nodes, self.position[columns], self.position[columns] + 1, no_splits(len(nodes))
        )

    def is_small(self, level: Level) -> bool:
        return not self.is_stored and len(level.rows) * len(self.position) <= SUBTREE_CELLS

    def search(self, level: Level, nodes: NDArray[np.intp], start: Any, stop: Any, out: Records) -> Records:
        """On this thread, each of these nodes' best split in a range of positions, or each column's."""
        jobs = np.full((len(nodes), 5), -1)
        n_rows = int(level.sizes.max())
        n_classes = int(level.n_classes.max())
        jobs[:, 0], jobs[:, 1], jobs[:, 2], jobs[:, 3] = np.arange(len(nodes)), nodes, start, stop
        space = workspace_for(
            self.workspaces, n_rows, capacity_to_list(n_rows, self.n_codes, n_classes), n_classes
        )
        output = SplitOutput(out.ravel(), space.moved, out.shape[1] * (out.ndim > 2), N_FIELDS)
        search_jobs(level_search(level, level.nodes, self.columns, space), output, jobs, NO_TABLES)
        return out

    def score_subsets(self, level: Level, records: Records) -> None:
        records[:, SCORE] = LOWEST  # so that they count as splits
        self.split(level, records)

    def split(self, level: Level, records: Records) -> list[Step]:
        rows, roots = np.empty_like(level.rows), Roots(np.arange(len(level)), level.paths)
        parts = self.grow(level, roots, records.ravel(), rows, lambda growing, _: grown_trees(growing))
        trees, sums = concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts]).T
        is_child = trees.parent >= 0
        counts = is_child.repeat(trees.n_classes)
        children = replace(
            level,
            rows=rows,
            classes=trees.count_class[counts],
            totals=trees.count[counts],
            first_class=offsets(trees.n_classes[is_child]),
            known_sums=level.weights and Sums(*sums[:, counts]),
        )
        trees = weighed(trees, level.objective, Sums(*sums)) if level.weights else trees
        return [Step(level.paths, trees, children)]

    def grow(
        self, level: Level, roots: Roots, splits: Records, rows: Any, use: Callable[[Growing, int], Any]
    ) -> list[Any]:
        """What `use` makes of each task's trees and their number. With `rows`, only the roots are split."""
        n_rows, is_whole = level.sizes[roots.nodes], rows is None
        costs, most_rows = n_rows * (self.n_searched if is_whole else 1), int(n_rows.max())
        capacity = self.capacity(most_rows, int(level.n_classes.max()))
        total, threads = int(costs.sum()), affordable_threads(level.device, most_rows, capacity)
        tasks = [slice(0, len(costs))]
        if len(costs) > 1 and total >= 2 * SMALLEST_TASK * (1 if is_whole else 8):
            n_tasks = threads * min(max(total // (32 * SMALLEST_TASK * threads), 1), TASKS_PER_THREAD)
            tasks = list(batches(costs, min(total // n_tasks + int(costs.min()) - 1, LARGEST_TASK)))
        in_bag = NO_BAGS if roots.in_bag is None else roots.in_bag
        seeds = Seeds(
            rows=level.rows,
            classes=level.classes.astype(np.int32, copy=False),
            first_entry=level.first_entry,
            first_class=level.first_class,
            node=roots.nodes,
            depth=roots.paths.depth,
            n_weak=roots.paths.n_weak,
            key=roots.paths.key,
            in_bag=in_bag.ravel(),
            bag_words=in_bag.shape[1],
            splits=splits,
            are_given=len(splits) > 0,
            is_whole=is_whole,
        )

        def work(task: slice) -> Any:
            return use(self.grow_task(level, seeds, rows, task), task.stop - task.start)

        return run_tasks(work, tasks, threads, total > LARGEST_TASK)

    def capacity(self, n_rows: int, n_classes: int) -> int:
        """The workspace's at first. It grows if a threshold has more rows in the bins beside it."""
        listed = n_rows if self.is_stored else capacity_to_list(n_rows, self.n_codes, n_classes)
        return max(listed, min(n_rows, FIRST_CAPACITY))

    def grow_task(self, level: Level, seeds: Seeds, rows: Any, task: slice) -> Growing:
        """The kernel stops where an array is too small, and goes on from there with a larger one."""
        plan, sizes = self.plan, level.sizes[seeds.node[task]]
        n_rows, n_classes = int(sizes.max()), int(level.n_classes[seeds.node[task]].max())
        most = len(sizes) << (min(plan.limits.max_depth, 20) if seeds.is_whole else 1) + 1
        n_nodes, capacity = min(most, int(sizes.sum()) + 3, FIRST_CAPACITY), self.capacity(n_rows, n_classes)
        trees = make_growing(
            np.array([1, 2, 3]) * n_nodes + [0, self.n_codes, 3 * n_classes], level.weights is not None
        )
        n_cached = min(n_rows, DRAWN_CACHE if plan.draws.per_node else MOST_CACHED)
        space = workspace_for(self.workspaces, n_rows, capacity, n_classes)
        search = level_search(level, one_node(n_classes, n_cached), self.columns, space)._replace(
            rows=np.empty(n_rows + 1, np.int32) if rows is None else rows,
            first_entry=np.empty(n_classes + 1, np.int64),
        )
        growth = Growth(
            search=search,
            values=self.values._replace(cuts_are_best=not seeds.are_given),
            limits=plan.limits,
            draws=plan.draws,
            position=self.position,
            searches_subsets=plan.searches_subsets,
            most_cached=n_cached,
            has_repeats=level.weights is not None and bool((level.sums.rows != level.totals).any()),
            no_output=NO_OUTPUT,
            trees=trees,
            sides=make_sides(n_rows, n_classes, self.n_codes),
            label_of=np.full(self.binned.matrix.shape[0] * self.is_stored, OUTSIDE, np.int32),
            is_cancelled=current.is_cancelled,
        )
        del space, search, trees
        while not grow_trees(growth, seeds, task.start, task.stop):
            if current.is_cancelled[0]:
                raise CancelledError
            if has_room(growth.trees, 2, self.n_codes, 2 * n_classes):
                capacity = min(4 * capacity, n_rows)
                space = workspace_for(self.workspaces, n_rows, capacity, n_classes)
                growth = growth._replace(search=growth.search._replace(space=space))
            else:
                growth = growth._replace(trees=doubled(growth.trees))
        return growth.trees
