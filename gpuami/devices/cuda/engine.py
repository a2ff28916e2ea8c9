"""Choosing and splitting a level with one wait for the device, in which the host fetches the `Outcome`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.buckets import Buckets, children_in
from gpuami.devices.arrays.engine import ArrayEngine
from gpuami.devices.base import holds
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cuda.binning import dense
from gpuami.devices.cuda.cells import Cells, dense_cells
from gpuami.devices.cuda.draws import Homes, drawn_blocks
from gpuami.devices.cuda.entries import entries_of
from gpuami.devices.cuda.settling import (
    GAIN,
    MISSING_CHILD,
    N_BRANCHES,
    N_SETTLED,
    N_SUMS,
    SETTLED_COLUMN,
    Outcome,
    assign_sides,
    settle_splits,
)
from gpuami.devices.cuda.splitting import scan_into
from gpuami.devices.cuda.subsets import order_values
from gpuami.devices.cuda.subtraction import KeptTables
from gpuami.devices.cuda.teams import over_teams, team_size
from gpuami.devices.cuda.thresholds import CATEGORICAL, EXACT, INEXACT, Columns, order_windows, take_windows
from gpuami.devices.cuda.winners import update_winners
from gpuami.devices.cuda.workspace import Room, Workspace, workspace_for
from gpuami.devices.engine import Plan, Step, make_step
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.level import Level, Sums
from gpuami.devices.splits import Records
from gpuami.rules.common import LEAF, MULTIWAY, N_FIELDS, ONE_VS_REST, Array, Branches, Weights
from gpuami.rules.draws import next_draws
from gpuami.rules.thresholds import DECIMALS


class CudaEngine(ArrayEngine):
    """What its kernels leave undone, for want of memory or of a split between bins, is done by arrays."""

    @staticmethod
    def suits(binned: BinnedMatrix, plan: Plan) -> bool:
        """Splits must have two children, and the device must hold the raw values."""
        return (
            holds(binned.device, binned.matrix)
            and MULTIWAY not in binned.split_types
            and not plan.by_gain_ratio
        )

    def __init__(self, binned: BinnedMatrix, plan: Plan) -> None:
        super().__init__(binned, plan)
        device, sizes, self.blocks = binned.device, binned.bins.size, cast(list[DenseBlock], binned.blocks)
        self.kind = np.where(binned.exact, EXACT, INEXACT).astype(np.int8)
        self.slots, self.most_values = [], 0  # the `Winners` slot of each block's subset search, or 0
        for block in self.blocks:
            self.slots.append(int(block.split_type == ONE_VS_REST and plan.searches_subsets))
            if block.split_type == ONE_VS_REST:
                self.kind[block.columns], self.most_values = CATEGORICAL, max(self.most_values, block.width)
        self.n_slots = 1 + max(self.slots)
        self.fewest_bins = int(sizes[self.kind == INEXACT].min()) if INEXACT in self.kind else 0
        self.columns = Columns(dense(binned.matrix), binned.device_bins, *device.send(self.kind, DECIMALS))
        self.block_columns = device.send(*(block.columns[None] for block in self.blocks))
        if plan.draws.per_node:
            shuffles, steps, *sent = device.send(plan.draws.shuffles, plan.draws.steps, *binned.homes)
            self.draws, self.homes = plan.draws._replace(shuffles=shuffles, steps=steps), Homes(*sent)

    def step(self, level: Level, records: Records | None = None) -> list[Step]:
        if records is not None:
            return super().step(level, records)
        steps, stop = list[Step](), 0
        while stop < self.plan.draws.n_columns:
            numbers = range(stop, stop := next_draws(self.plan.draws, stop))
            room = Room.of(level, self.most_values, self.fewest_bins > 0, self.n_slots)
            if room.n_bytes + self.sample_bytes(level, numbers) > self.device.budget.free // 2:
                return steps + super().step(level)  # the other half is for batches of histograms
            work = workspace_for(level, room)
            for index, batches in enumerate(self.histograms(level, numbers)):
                for cells in batches:
                    update_winners(work.winners, level, cells, self.slots[index])
                    del cells  # before the next batch is made
            self.refine(level, room, work)
            outcome, buckets = self.settle(level, room, work)
            del work
            if (found := outcome.splits[:, SETTLED_COLUMN] != LEAF).any():
                steps.append(self.summary(level, found, offsets(room.branches), outcome, buckets))
            if found.all():
                return steps
            level = level.select(~found)
        return steps + super().step(level, self.best_within_bins(level))

    def sample_bytes(self, level: Level, numbers: range) -> int:
        """A forest's sample of one block is made while the last one's is still held."""
        if not self.plan.draws.per_node:
            return 0
        widest = max(min(len(numbers), len(block.columns)) * block.codes.itemsize for block in self.blocks)
        return 2 * (widest + 4) * (len(level.rows) + 8 * len(level))

    def histograms(self, level: Level, numbers: range) -> Iterator[Iterator[Cells]]:
        """Each block's batches."""
        limit = self.device.budget.cells(2)
        blocks = cast(Iterator[DenseBlock], self.binned.reached())
        if self.plan.draws.per_node:
            (sent,) = self.device.send(level.paths.key)
            for block, rows in drawn_blocks(blocks, level, self.draws, self.homes, sent, numbers):
                yield dense_cells(block, level, limit, None, rows)
            return
        for index, (block, columns) in enumerate(zip(blocks, self.block_columns, strict=True)):
            own = (
                None
                if level.kept is None
                else level.kept.setdefault(index, KeptTables(limit // len(self.blocks)))
            )
            yield dense_cells(replace(block, columns=columns), level, limit, own, level.rows)

    def refine(self, level: Level, room: Room, work: Workspace) -> None:
        """Lists each candidate's window or its values in order, and scans them all at once."""
        nodes, entries, best, space = level.nodes, entries_of(level), work.winners.records, work.refined.space
        n_candidates, n_listed = len(work.ordered.node), len(work.ordering.categories.place)
        most_listed = int(room.listed.max())
        likely_window = 2 * int(room.window.max()) // max(self.fewest_bins, 1)
        ordered = Cells(work.ordered, work.ordered_stop, max(likely_window, most_listed))
        if self.fewest_bins:
            taken = self.columns, entries, work.tasks, best, work.refined.first, space, work.windows
            over_teams(take_windows, work.tasks.n_tasks, work.task_team_size, *taken)
            size = team_size(len(level), likely_window, space.spare)
            windows = self.columns, entries, nodes, best, work.windows, space, ordered
            over_teams(order_windows, len(level), size, *windows)
        if n_listed:
            given = level.objective, nodes, self.columns.kind, work.winners, work.ordering, space, ordered
            over_teams(order_values, n_candidates, team_size(n_candidates, most_listed, n_listed), *given)
        if space.spare:
            scan_into(work.refined.records.reshape(-1, N_FIELDS), level, ordered)

    def settle(self, level: Level, room: Room, work: Workspace) -> tuple[Outcome, Array]:
        """The outcome on the host, and each row's bucket on the device."""
        n, n_branches, entries = len(level), int(room.branches.sum()), entries_of(level)
        shape, given = (n, len(level.totals), n_branches), (level.objective, level.nodes, self.columns)
        buffer, buckets = cupy.empty(outcome_bytes(*shape), np.int8), cupy.empty_like(level.rows)
        out = work.first_branch, outcome_in(buffer, *shape)
        size = team_size(n, int(room.branches.max()), n_branches)
        over_teams(settle_splits, n, size, *given, work.winners, work.refined, work.ordering, *out)
        rows = entries, level.weights or Weights(*[entries.counts] * 3), work.tasks
        over_teams(assign_sides, work.tasks.n_tasks, work.task_team_size, *given, *rows, *out, buckets)
        return outcome_in(self.device.fetch(buffer), *shape), buckets

    def summary(
        self,
        level: Level,
        found: NDArray[np.bool_],
        first_branch: NDArray[np.int64],
        outcome: Outcome,
        buckets: Array,
    ) -> Step:
        splits = outcome.splits[found]
        column = splits[:, SETTLED_COLUMN].astype(np.int64)
        n_branches = splits[:, N_BRANCHES].astype(np.int64)
        first = offsets(n_branches)
        at = ranges(first_branch[:-1][found], n_branches)
        low, high = outcome.high[at], outcome.high[at]
        is_ordered = self.kind[column] != CATEGORICAL
        low[first[:-1][is_ordered]] = -np.inf
        below = first[:-1][is_ordered & (n_branches == 2)]
        with np.errstate(over="ignore"):
            low[below + 1] = np.nextafter(high[below], np.inf)
        branches = Branches(
            first, low, high, outcome.child[at].astype(np.int32), splits[:, MISSING_CHILD].astype(np.int32)
        )
        gain = splits[:, GAIN] / level.objective.unit / level.scales[found]
        children = self.children(level, found, outcome.right, buckets)
        return make_step(level.select(found), column, gain, branches, children)

    def children(
        self, level: Level, found: NDArray[np.bool_], right: NDArray[np.int64], of_entry: Array
    ) -> Level:
        """Of the nodes that were split. Buckets go by (node, child, class), through all nodes."""
        node, n_classes = level.segment_node, level.n_classes.repeat(2)
        left_at = level.first_class[node] + np.arange(len(node))
        whole = (
            level.totals[:, None] if level.weights is None else np.stack([level.totals, *level.sums], axis=1)
        )
        sums, right = np.empty((2 * len(node), whole.shape[1]), np.int64), right[:, : whole.shape[1]]
        sums[left_at], sums[left_at + level.n_classes[node]] = (whole - right) * found[node, None], right
        child, segment = (
            np.arange(len(n_classes)).repeat(n_classes),
            ranges(level.first_class[:-1].repeat(2), n_classes),
        )
        children = children_in(self.device, level, Buckets(of_entry, sums[:, 0], child, segment))
        return replace(children, known_sums=level.weights and Sums(*sums[sums[:, 0] > 0, 1:].T.copy()))


def outcome_bytes(n_nodes: int, n_segments: int, n_branches: int) -> int:
    return 8 * (N_SETTLED * n_nodes + N_SUMS * n_segments) + 9 * n_branches


def outcome_in(buffer: Array, n_nodes: int, n_segments: int, n_branches: int) -> Outcome:
    """`buffer` is int8, on the device or on the host."""
    a, b = outcome_bytes(n_nodes, 0, 0), outcome_bytes(n_nodes, n_segments, 0)
    splits = buffer[:a].view(np.float64).reshape(-1, N_SETTLED)
    right = buffer[a:b].view(np.int64).reshape(-1, N_SUMS)
    return Outcome(splits, right, buffer[b:-n_branches].view(np.float64), buffer[-n_branches:])
