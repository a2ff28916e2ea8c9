"""Growing whole trees on the device. For each level the host queues kernels, and reads a few totals."""

from collections.abc import Iterator
from typing import Any, cast

import cupy
import numpy as np

from gpuami.devices.arrays.engine import ArrayEngine
from gpuami.devices.base import holds
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cuda import frontier, partition
from gpuami.devices.cuda.binning import dense
from gpuami.devices.cuda.frontier import Extents, LevelRows, Need, Needs, n_fields
from gpuami.devices.cuda.histogram import count_type, dense_cells, source_of
from gpuami.devices.cuda.partition import Partitioned, over_stretches, scatter
from gpuami.devices.cuda.refining import (
    MOST_ORDERED,
    N_ZONES,
    Buckets,
    Lineage,
    OpenLevel,
    RawColumns,
    Windows,
    settle,
)
from gpuami.devices.cuda.splitting.winners import Winners, empty_listed, update_winners
from gpuami.devices.cuda.teams import over_items
from gpuami.devices.cuda.trees import GrowingTrees, fetch_trees
from gpuami.devices.engine import Plan, Progress, Roots, weighed
from gpuami.devices.level import Level, Paths, Sums
from gpuami.devices.memory import batches
from gpuami.devices.trees import Trees
from gpuami.rules.common import MISSING, MULTIWAY, N_FIELDS, ONE_VS_REST, THRESHOLD, Array, Nodes, Weights
from gpuami.rules.draws import next_draws
from gpuami.rules.expectation import MANY_CLASSES
from gpuami.rules.refining import DECIMALS

MOST_ENTRIES = 1 << 25  # in the trees that grow together
BYTES_PER_ENTRY = 128  # its row, its bucket, its place in `Nodes.expected_mi`, and its share of the nodes
BYTES_PER_PLACE = 52  # of a refined list: sorting it, its cells, and scanning them
BYTES_PER_LISTED = 80  # of a listed cell: its copy, ordering it, and its branch
BYTES_PER_BUCKET = 36


class CudaEngine(ArrayEngine):
    """Single steps, and levels that are too large for the memory, are taken by arrays."""

    @staticmethod
    def suits(binned: BinnedMatrix, plan: Plan) -> bool:
        """Whether the kernels can read the table, and have all the plan's rules."""
        most_values = binned.bins.size[binned.split_types == ONE_VS_REST].max(initial=0)
        has_rules = not plan.by_gain_ratio and most_values <= (0 if plan.searches_subsets else MOST_ORDERED)
        return holds(binned.device, binned.matrix) and has_rules

    def __init__(self, binned: BinnedMatrix, plan: Plan) -> None:
        super().__init__(binned, plan)
        send, types, blocks = self.device.send, binned.split_types, cast(list[DenseBlock], binned.blocks)
        self.rough = np.flatnonzero(~binned.exact & (types == THRESHOLD)).astype(np.int32)
        fewest_bins = int(binned.bins.size[self.rough].min()) if len(self.rough) else 0
        most_values = max(block.width * (block.split_type != THRESHOLD) for block in blocks)
        most_children = max(most_values * (MULTIWAY in types), 2)
        self.reach = partition.Reach(most_values, most_children, ONE_VS_REST in types, fewest_bins > 0)
        self.widths, draws = sorted({block.width for block in blocks}), plan.draws
        self.sent_widths, shuffles, steps = send(np.array(self.widths), draws.shuffles, draws.steps)
        described = binned.device_bins, *send(binned.exact, types, DECIMALS), fewest_bins
        self.columns = RawColumns._make([dense(binned.matrix), *described])
        self.draws, (home, position) = draws._replace(shuffles=shuffles, steps=steps), binned.homes
        positions = (np.where(home == index, position, -1) for index in range(len(blocks)))
        self.block_columns = send(*(positions if draws.per_node else (block.columns for block in blocks)))

    def most_entries(self, level: Level) -> int:
        """In half of the memory. The other half is for batches of histograms."""
        most_values, most_children, has_subsets, has_windows = self.reach
        refining = BYTES_PER_PLACE * (has_windows or has_subsets) + BYTES_PER_LISTED * (most_values > 0)
        slot = BYTES_PER_BUCKET * min(most_children, int(level.n_classes.max())) + 8 * n_fields(self.widths)
        return self.device.budget.free // (2 * (BYTES_PER_ENTRY + refining + slot * (most_children > 2)))

    def can_finish(self, level: Level) -> Any:
        """Equal classes are not taken together, which with more than `MANY_CLASSES` would change a score."""
        fits = level.first_row[-1] <= self.most_entries(level) and level.n_classes.max() <= MANY_CLASSES
        return np.full(len(level), fits)

    def finish(self, level: Level, roots: Roots, progress: Progress | None = None) -> list[Trees]:
        parts = []
        for part in batches(level.sizes[roots.nodes], min(self.most_entries(level), MOST_ENTRIES)):
            nodes, in_bag = roots.nodes[part], None if roots.in_bag is None else roots.in_bag[part]
            is_whole = np.array_equal(nodes, np.arange(len(level)))
            growth = DeviceGrowth(self, level if is_whole else level.select(nodes), in_bag)
            for depth, share in growth.levels(roots.paths.select(part)):
                if progress:
                    progress(depth, (part.start + share * len(nodes)) / len(roots.nodes))
            trees, sums = fetch_trees(self.device, growth.trees, growth.n_nodes, growth.n_counts)
            parts.append(trees if level.weights is None else weighed(trees, level.objective, Sums(*sums)))
            del growth
        return parts


class DeviceGrowth:
    """Some trees that grow together, one from each node of `roots`."""

    def __init__(self, engine: CudaEngine, roots: Level, in_bag: Any) -> None:
        self.engine, self.roots, self.device, self.objective = engine, roots, engine.device, roots.objective
        self.in_bag = cupy.empty((0, 0), np.uint64) if in_bag is None else self.device.send(in_bag)[0]
        self.trees, self.n_nodes, self.n_counts = GrowingTrees.empty(self.objective.is_weighted), 0, 0
        self.cache, self.of_entry = cupy.empty(len(roots.rows), np.int64), cupy.empty_like(roots.rows)

    def levels(self, paths: Paths) -> Iterator[tuple[int, float]]:
        """Grows the trees. Before each level, it gives the depth and the share of rows that are in leaves."""
        roots, n, n_buckets = self.roots, len(self.roots), 2 * len(self.roots.totals)
        above = np.full(n, -1), paths.key, paths.n_weak, roots.first_class, 2 * np.arange(n + 1)
        lineage = Lineage(int(paths.depth[0]) - 1, *self.device.send(*above, roots.classes.astype(np.int64)))
        sums = np.zeros(n_buckets, np.int32), np.zeros((3 * self.objective.is_weighted, n_buckets), np.int64)
        totals = np.zeros(2 * n_fields(self.engine.widths), np.uint64)
        entries = frontier.entries_of(roots, roots.rows)
        buckets = Buckets(*self.device.send(2 * roots.first_class, np.ones(n, np.int64), *sums, totals))
        below = self.count(entries, lineage, buckets, 2 * n)
        n_entries = below.total[Need.ENTRIES]
        while level := self.open(entries.rows, lineage, buckets, below):
            entries, lineage, layout = level.entries, level.lineage, below._replace(first=level.first)
            yield lineage.depth, 1 - len(entries.rows) / n_entries
            for turn, draws in enumerate(self.rounds()):
                self.search(level, self.unsplit(level, buckets, draws) if turn else layout, draws)
                n_branches = below.total[Need.BRANCHES] + layout.total[Need.LISTED] + 2 * len(lineage.number)
                self.trees = self.trees.with_room(0, 0, n_branches)
                buckets = settle(self.objective, self.engine.columns, level, layout, self.trees)
                below = self.count(entries, lineage, buckets, layout.total[Need.SLOTS])
                if not below.total[Need.UNSPLIT]:
                    break
            del level, layout

    def rounds(self) -> Iterator[range | None]:
        """The draws that a node searches in turn until it has a split, and then None for its raw values."""
        stop = 0
        while stop < self.engine.draws.n_columns:
            yield range(stop, stop := next_draws(self.engine.draws, stop))
        if len(self.engine.rough):
            yield None

    def unsplit(self, level: OpenLevel, buckets: Buckets, draws: range | None) -> Extents:
        """The pairs of another round, after which the whole level is settled afresh."""
        level.windows.n_rows.fill(0)
        level.windows.outside.fill(0)
        widths = self.engine.widths if draws else [MISSING]  # no table is that wide, so raw values are sorted
        return frontier.lay_out(self.device, level.nodes, widths, buckets.n_children)

    def search(self, level: OpenLevel, layout: Extents, draws: range | None) -> None:
        engine, counts, limit = self.engine, count_type(self.objective), self.device.budget.cells(2)
        blocks, columns = cast(Iterator[DenseBlock], engine.binned.reached()), engine.block_columns
        if not draws:
            blocks = iter([DenseBlock(engine.binned.matrix, engine.rough, MISSING, -1, THRESHOLD)])
            columns = self.device.send(engine.rough)
        for block, own in zip(blocks, columns, strict=True):
            source, lanes = source_of(level.entries, block, own, not draws), range(len(block.columns))
            if draws and engine.draws.per_node:
                source, lanes = source._replace(draws=engine.draws, keys=level.lineage.key), draws
            for cells in dense_cells(layout, block, source, lanes, counts, limit):
                update_winners(level.winners, source.is_raw, self.objective, level.nodes, cells)
                del cells  # before the next batch is made

    def count(self, entries: LevelRows, lineage: Lineage, buckets: Buckets, n_slots: int) -> Extents:
        """Gives each entry its bucket, and waits to learn what the children need."""
        engine, of_entry = self.engine, self.of_entry[: len(entries.rows)]
        weights = self.roots.weights or Weights(*[entries.counts] * 3)
        source = Partitioned(engine.columns.matrix, entries, weights, self.in_bag, self.cache, of_entry)
        over_stretches(partition.assign_children, len(of_entry), source, lineage, self.trees, buckets)
        needs = cupy.empty((n_fields(engine.widths), n_slots + 1), np.int64)
        tally = Needs(engine.sent_widths, frontier.spare_cells(self.device, n_slots), needs, buckets.totals)
        above = partition.Parents(engine.plan.limits, lineage, self.trees, buckets)
        over_items(partition.count_children, n_slots, above, engine.reach, tally)
        return frontier.summed(self.device, tally, engine.widths)

    def open(self, rows: Array, lineage: Lineage, buckets: Buckets, layout: Extents) -> OpenLevel | None:
        """Appends the children to the trees, and gives those that are open, if any are."""
        level = self.empty_level(layout.total, lineage.depth + 1)
        cursors = cupy.empty((2, len(buckets.counts)), np.int32)
        births = partition.Births(layout.first, self.n_nodes, self.n_counts, cursors)
        self.n_nodes += layout.total[Need.BORN]
        self.n_counts += layout.total[Need.COUNTS]
        self.trees = self.trees.with_room(self.n_nodes, self.n_counts, 0)
        above = partition.Parents(self.engine.plan.limits, lineage, self.trees, buckets)
        over_items(partition.open_children, layout.first.shape[1] - 1, self.objective, above, births, level)
        if not layout.total[Need.NODES]:
            return None
        over_stretches(scatter, len(rows), rows, self.of_entry, cursors, level.entries.rows)
        return level

    def empty_level(self, total: list[int], depth: int) -> OpenLevel:
        n, n_segments = total[Need.NODES], total[Need.SEGMENTS]
        first, (floors, key) = cupy.empty((len(total), n + 1), np.int64), cupy.empty((2, n), np.uint64)
        size, n_rows, effective, terms, entropy, number, n_weak = cupy.empty((7, n), np.int64)
        totals, margin, repeats, node, classes = cupy.empty((5, n_segments), np.int64)
        first_class, cache = first[Need.SEGMENTS], self.cache[: total[Need.ENTRIES]]
        described = totals, size, n_rows, effective, cupy.empty(n), terms, entropy
        rows, first_entry = cupy.empty(len(cache), np.int32), cupy.empty(n_segments + 1, np.int64)
        counts = self.roots.weights.count if self.roots.weights else cache[:0]
        listed = empty_listed(first[Need.LISTED], total[Need.LISTED], count_type(self.objective))
        return OpenLevel(
            Nodes(first[Need.ENTRIES], first_class, *described, first_class, margin, repeats, cache),
            LevelRows(rows, first_entry, first_class, node, counts),
            Lineage(depth, number, key, n_weak, first_class, first[Need.SLOTS], classes),
            first,
            Winners(cupy.empty(n * N_FIELDS), floors, listed),
            Windows(first[Need.PLACES], cupy.empty(n, np.int32), cupy.empty(N_ZONES * n_segments, np.int64)),
        )
