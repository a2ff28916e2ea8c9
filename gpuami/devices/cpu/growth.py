"""Shares subtrees among threads, and gives the kernel that grows them its arrays."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import is_sparse
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cpu.column_major import column_major
from gpuami.devices.cpu.columns import N_BINS, describe
from gpuami.devices.cpu.expectation import small_node_bounds
from gpuami.devices.cpu.joining import Joiner, Part
from gpuami.devices.cpu.matrix import raw_matrix
from gpuami.devices.cpu.refining import Values
from gpuami.devices.cpu.scratch import KEPT, Needs, Scratch, tree_arrays, written
from gpuami.devices.cpu.sparse_columns import OUTSIDE, by_columns
from gpuami.devices.cpu.splitting import SplitOutput
from gpuami.devices.cpu.subtrees import BEST_SUBSET, ONE_SPLIT, WHOLE_TREE, Roots, grow_trees
from gpuami.devices.cpu.tree_state import Growth, RowCodes
from gpuami.devices.cpu.workspace import (
    NO_CEILINGS,
    UNWEIGHTED,
    Search,
    affordable_threads,
    capacity_to_list,
    workspace_for,
)
from gpuami.devices.flat import FlatTrees
from gpuami.devices.growth import GrownTrees, GrowthPlan, LevelSplit, NewLevel, Paths
from gpuami.devices.level import Level, Sums, offsets
from gpuami.devices.memory import batches
from gpuami.devices.splits import Records
from gpuami.devices.threads import current, run_tasks
from gpuami.rules.common import N_FIELDS, ONE_VS_REST, STOP, Array, Branches
from gpuami.rules.draws import ColumnDraws
from gpuami.rules.expectation import MANY_CLASSES
from gpuami.rules.subsets import FEW_VALUES
from gpuami.rules.thresholds import DECIMALS

if TYPE_CHECKING:
    from gpuami.devices.cpu.device import CpuDevice

SUBTREE_CELLS = 1 << 18  # a node with more rows times columns shares a level, and its threads
SMALLEST_TASK = 1 << 13  # cells of roots; each is visited once a level
LARGEST_TASK = 1 << 21  # so that progress is shown
TASKS_PER_THREAD = 16
FIRST_CAPACITY = 1 << 15  # rows to sort, or nodes of a tree; arrays grow when a tree needs more
DRAWN_CACHE = 256  # a node that searches few columns seldom asks twice about a child of more rows
CELLS_PER_STORED = 32  # with fewer for each stored entry, a forest is quicker on a dense copy

CACHED_BYTES = 1 << 20
LINE = 64  # bytes
BY_COLUMNS = "a copy of the codes by columns"

NO_BAGS, NO_SPLITS, NO_SUMS = np.empty(0, np.uint64), np.empty(0), np.empty(0, np.int64)
NO_OUTPUT = SplitOutput(NO_SPLITS, np.empty(0, np.int32), 0, N_FIELDS)


def dense_bytes(plan: GrowthPlan) -> int:
    return plan.matrix.shape[0] * int(np.where(plan.bins.size < 256, 1, 4).sum())


def has_room(device: "CpuDevice", n_bytes: int) -> bool:
    return n_bytes <= device.budget.free // 4


def is_read_stored(device: "CpuDevice", plan: GrowthPlan) -> bool:
    """Whether a forest's copy of the codes is to be sparse."""
    if not is_sparse(plan.matrix) or not has_room(device, 8 * plan.matrix.nnz):
        return False
    n, d = plan.matrix.shape
    return n * d > CELLS_PER_STORED * plan.matrix.nnz or not has_room(device, dense_bytes(plan))


def arrays_of(level: Level) -> tuple[Array, Array, Array, Array]:
    return level.rows, level.classes.astype(np.int32, copy=False), level.first_entry, level.first_class


def roots_with_splits(level: Level, nodes: NDArray[np.int64], work: int, records: Records) -> Roots:
    paths = Paths.of_roots(np.zeros(len(nodes), np.uint64))
    sums = NO_SUMS if level.weights is None else np.column_stack(level.sums).ravel()
    return Roots(*arrays_of(level), nodes, *paths, NO_BAGS, 0, work, records.ravel(), sums)


class CompiledSteps:
    """`NodeSteps` on the host's threads."""

    def __init__(self, device: "CpuDevice", plan: GrowthPlan) -> None:
        self.device, self.plan, self.scratch = device, plan, Scratch()
        d, bins = len(plan.exact), plan.bins
        self.blocks = cast(list[Any], plan.blocks)
        self.is_stored = is_read_stored(device, plan)
        self.fetched, first = RowCodes(0, 0, 0), plan.blocks[0]
        if (
            len(plan.blocks) == 1
            and isinstance(first, DenseBlock)
            and first.codes.strides[0] <= LINE < CACHED_BYTES < first.codes.nbytes
        ):
            # One read from memory brings all of a row's codes, so even a forest is best served by rows.
            address, stride = first.codes.ctypes.data, first.codes.strides[0]
            self.fetched = RowCodes(address, address + stride - 1, stride)
        elif self.is_stored:
            device.budget.reserve(BY_COLUMNS, 8 * plan.matrix.nnz)
            self.blocks = [by_columns(device, block) for block in self.blocks]
        elif plan.draws and has_room(device, dense_bytes(plan)):
            device.budget.reserve(BY_COLUMNS, dense_bytes(plan))
            self.blocks = list(column_major(device, plan.blocks))
        columns = np.concatenate([b.description if self.is_stored else describe(b) for b in self.blocks])
        columns[:, N_BINS] = bins.size[columns[:, 0]]
        self.columns, self.position = columns.ravel(), np.empty(d, np.int32)
        self.position[columns[:, 0]] = np.arange(d)
        has_wide = any(
            b.split_type == ONE_VS_REST and bins.size[b.columns[0]] > FEW_VALUES for b in plan.blocks
        )
        self.n_subset_searches = plan.n_subset_searches if has_wide or plan.n_subset_searches > 1 else 0
        self.values = Values(bins, plan.exact, raw_matrix(plan.matrix), DECIMALS)
        self.draws = plan.draws or ColumnDraws(self.position, bins.size, 1, 1, d, 0)
        self.n_searched, self.n_codes = self.draws.per_node or d, int(bins.size.max()) + 2

    @staticmethod
    def suits(device: "CpuDevice", plan: GrowthPlan) -> bool:
        """Whether the kernel can read the table. A sparse one it reads only for a forest, from a copy."""
        if not hasattr(plan.matrix, "data"):
            return False
        if not is_sparse(plan.matrix):
            return True
        return plan.draws is not None and (
            is_read_stored(device, plan) or has_room(device, dense_bytes(plan))
        )

    def can_finish(self, level: Level) -> NDArray[np.bool_]:
        most, n_blocks = SUBTREE_CELLS // self.n_searched, len(self.plan.blocks)
        # A level costs some time for each block, which is saved once the threads have a node each.
        share = int(1.25 * self.plan.matrix.shape[0]) // self.device.threads
        is_small = level.sizes <= max(most, min(most * n_blocks, share))
        return (is_small | (self.plan.draws is not None)) & (level.n_classes <= MANY_CLASSES)

    def finish(
        self,
        level: Level,
        nodes: NDArray[np.int64],
        paths: Paths,
        in_bag: NDArray[np.uint64] | None = None,
        done: Callable[[int], None] | None = None,
    ) -> GrownTrees:
        bags, words = (NO_BAGS, 0) if in_bag is None else (in_bag.ravel(), in_bag.shape[1])
        return self.grow(
            level,
            Roots(*arrays_of(level), nodes, *paths, bags, words, WHOLE_TREE, NO_SPLITS, NO_SUMS),
            None,
            done,
        )

    def score_subsets(self, level: Level, nodes: NDArray[np.int64], records: Records) -> None:
        own = records[nodes]
        self.grow(level, roots_with_splits(level, nodes, BEST_SUBSET, own), None, None)
        records[nodes] = own

    def split(self, level: Level, records: Records) -> LevelSplit:
        n, rows = len(level), np.empty_like(level.rows)
        trees, sums = self.grow(level, roots_with_splits(level, np.arange(n), ONE_SPLIT, records), rows, None)
        # Each tree has three nodes: its root and two children.
        n_classes = np.diff(trees.count_first.reshape(n, 4))
        is_child = (np.arange(3 * n) % 3 > 0).repeat(n_classes.ravel())
        n_classes, totals = n_classes[:, 1:].ravel(), trees.count[is_child]
        first_row, missing = offsets(totals)[offsets(n_classes)], trees.missing[::3]

        def rows_of(kept: NDArray[np.bool_]) -> NDArray[np.int32]:
            return (
                rows
                if kept.all()
                else self.device.take_ranges(rows, first_row[:-1][kept], np.diff(first_row)[kept])
            )

        branches = Branches(
            trees.first_branch, trees.low, trees.high, trees.child - 1, missing - (missing != STOP)
        )
        sums = sums and Sums(*(part[is_child] for part in sums))
        children = NewLevel(n_classes, trees.count_class[is_child], totals, rows_of, sums)
        return LevelSplit(trees.column[::3], trees.adjusted_gain[::3], branches, np.full(n, 2), children)

    def grow(
        self, level: Level, roots: Roots, rows: NDArray[np.int32] | None, done: Callable[[int], None] | None
    ) -> GrownTrees:
        n_rows, is_whole = level.sizes[roots.node], roots.work == WHOLE_TREE
        costs = n_rows * (self.n_searched if is_whole else 1)
        most_rows = int(n_rows.max())
        capacity = self.capacity(most_rows, int(level.n_classes.max()))
        total, threads = int(costs.sum()), affordable_threads(self.device, most_rows, capacity)
        if len(costs) == 1 or total < 2 * SMALLEST_TASK * (1 if is_whole else 8):
            tasks = [slice(0, len(costs))]
        else:
            n_tasks = threads * min(max(total // (32 * SMALLEST_TASK * threads), 1), TASKS_PER_THREAD)
            tasks = list(batches(costs, min(total // n_tasks + int(costs.min()) - 1, LARGEST_TASK)))

        joiner = Joiner(len(tasks))

        def work(number: int) -> Part | None:
            parts = list(self.grow_task(level, roots, rows, task := tasks[number]))
            if done:
                done(task.stop - task.start)
            if len(tasks) == len(parts) == 1:
                return parts[0]
            joiner.add(number, parts)
            return None

        sizes, *arrays, sums = (
            run_tasks(work, range(len(tasks)), threads, total > LARGEST_TASK)[0] or joiner.whole()
        )
        sizes = sizes.reshape(-1, 3)
        firsts = np.zeros((3, len(sizes) + 1), np.int64)
        np.add.accumulate(sizes.T, axis=1, out=firsts[:, 1:])
        return GrownTrees(
            FlatTrees(*firsts, *arrays), None if level.weights is None else Sums(*sums.reshape(-1, 3).T)
        )

    def capacity(self, n_rows: int, n_classes: int) -> int:
        """The workspace's at first. It grows if a threshold has more rows in the bins beside it."""
        listed = n_rows if self.is_stored else capacity_to_list(n_rows, self.n_codes, n_classes)
        return max(listed, min(n_rows, FIRST_CAPACITY))

    def grow_task(
        self, level: Level, roots: Roots, rows: NDArray[np.int32] | None, task: slice
    ) -> Iterator[Part]:
        """Batches of trees: their sizes, and then their `TreeArrays`."""
        nodes, is_weighted = roots.node[task], level.weights is not None
        sizes = level.sizes[nodes]
        n_rows, n_classes, rows_left = int(sizes.max()), int(level.n_classes[nodes].max()), int(sizes.sum())
        capacity, is_whole = self.capacity(n_rows, n_classes), roots.work == WHOLE_TREE
        n_leaves = min(n_rows, 1 << min(self.plan.limits.max_depth, 32))
        n_nodes = min(2 * n_leaves, FIRST_CAPACITY) if is_whole else 3
        room = [n_nodes, 2 * n_nodes + self.n_codes, 2 * n_nodes + 3 * n_classes]
        per_row = np.array(room) / (4 * n_rows if is_whole and len(nodes) > 1 else n_rows)
        start, is_grown = task.start, False
        while start < task.stop:
            needs = Needs(n_rows, n_classes, self.n_codes, is_weighted, *room)
            growth = self.growth(level, needs, capacity, rows)
            found = np.zeros((task.stop - start, 3), np.int64)
            out = tree_arrays((per_row * rows_left).astype(np.int64) + 2 * len(found), is_weighted)
            n_trees = grow_trees(growth, roots, (start, task.stop), is_grown, out, found)
            if current.is_cancelled[0]:
                raise CancelledError
            if n_trees:
                yield found[:n_trees].ravel(), *written(out, n_trees, *found[:n_trees].sum(axis=0).tolist())
            if n_trees == len(found):
                return
            own = level.sizes[roots.node[start : start + n_trees + 1]]
            start, rows_left = start + n_trees, rows_left - int(own[:-1].sum())
            if is_grown := bool(found[n_trees, 0]):  # it was `out` that was full
                per_row = np.maximum(1.25 * found.sum(axis=0) / own.sum(), found[n_trees] / rows_left * 1.01)
            else:
                capacity, used = min(4 * capacity, n_rows), growth.growing.used[:3].tolist()
                room = [max(size, 4 * taken + self.n_codes) for size, taken in zip(room, used, strict=True)]
                room[2] += 2 * n_classes
            del growth  # before the next workspace is made

    def growth(self, level: Level, needs: Needs, capacity: int, rows: NDArray[np.int32] | None) -> Growth:
        # Once a thread has needed arrays of its own it keeps to them, or each task would outgrow the others.
        scratch = self.scratch if self.scratch.needs.rows or max(needs) > 4 * FIRST_CAPACITY else KEPT
        scratch.fit(needs)
        plan, objective = self.plan, level.objective
        search = Search(
            objective,
            small_node_bounds(objective.is_weighted),
            scratch.nodes,
            scratch.rows if rows is None else rows,
            scratch.first_entry,
            level.weights or UNWEIGHTED,
            -objective.is_weighted,
            self.columns,
            np.empty(len(self.position), np.int32),
            self.n_subset_searches > 0,
            np.full(len(self.position), np.inf) if self.n_subset_searches else NO_CEILINGS,
            workspace_for(self.device.scheduler.workspaces, needs.rows, capacity, needs.classes),
        )
        cached = min(needs.rows if plan.draws is None else DRAWN_CACHE, len(scratch.nodes.expected_mi))
        return Growth(
            search,
            self.values._replace(cuts_are_best=rows is None),  # only given splits come with `rows`
            plan.limits,
            self.draws,
            self.position,
            self.n_subset_searches,
            cached,
            level.weights is not None and bool((level.sums.rows != level.totals).any()),
            self.fetched,
            NO_OUTPUT,
            scratch.growing,
            np.full(plan.matrix.shape[0], OUTSIDE, np.int32) if self.is_stored else NO_OUTPUT.moved,
            current.is_cancelled,
        )
