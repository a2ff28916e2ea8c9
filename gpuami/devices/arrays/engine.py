"""The engine that takes a whole level's step by array operations. The others override parts of it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import sampled_blocks
from gpuami.devices.arrays.refining import (
    ValueTables,
    choose_subsets,
    count_values,
    exact_thresholds,
    search_within_bins,
)
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import Block
from gpuami.devices.engine import Engine, Plan, R, Step, children_of, make_step
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.level import Level
from gpuami.devices.memory import batches, pieces
from gpuami.devices.splits import Records, better, no_splits
from gpuami.rules.common import (
    ADJUSTED_GAIN,
    COLUMN,
    LOW,
    MISSING,
    MULTIWAY,
    N_FIELDS,
    ONE_VS_REST,
    SCORE,
    SIDE,
    SPLIT_INFO,
    STOP,
    THRESHOLD,
    Array,
    Branches,
)
from gpuami.rules.draws import column_order, drawn_column, next_draws
from gpuami.rules.refining import NO_VALUE
from gpuami.rules.ties import score_key


def children_below(device: Device, level: Level, values: Array, branches: Branches) -> Level:
    """The branches' children count from 0 within each node. Their paths are not yet known.

    A *bucket* is a (node, child, class). They are numbered in that order, so those that have rows are the
    children's segments.
    """
    n_children = children_of(branches)
    first_bucket, n_buckets = offsets(n_children * level.n_classes), level.n_classes.repeat(n_children)
    segment_bucket = first_bucket[level.segment_node] + level.segment_label
    of_entry, counts = device.assign(values, level, branches, segment_bucket, int(first_bucket[-1]))
    segment, filled = ranges(level.first_class[:-1].repeat(n_children), n_buckets), counts > 0
    return replace(
        level,
        rows=device.partition(level.rows, of_entry, counts, filled),
        classes=level.classes[segment[filled]],
        totals=counts[filled],
        first_class=offsets(filled)[offsets(n_buckets)],
        known_sums=None,
    )


BYTES_PER_DRAWN_CODE = 32  # its indices while it is gathered, with as much again left for the scan


class ArrayEngine(Engine):
    """It runs on any device. Where a method takes `blocks`, None stands for the table's own."""

    def __init__(self, binned: BinnedMatrix, plan: Plan) -> None:
        self.binned, self.plan, self.device = binned, plan, binned.device

    def every_split(self, level: Level) -> Records:
        return self.device.search(self.binned.blocks, level, no_splits(len(level), len(self.binned.exact)))

    def over_columns(self, function: Callable[..., R], *arguments: Any) -> list[R]:
        return [function(self.binned, 0, *arguments)]

    def choose(self, level: Level) -> Records:
        if self.plan.by_gain_ratio:
            return self.best_gain_ratios(level)
        records = self.best_of_draws(level) if self.plan.draws.per_node else self.best_between_bins(level)
        if (unsplit := records[:, SCORE] == -np.inf).any():
            records[unsplit] = self.best_within_bins(level.select(unsplit))
        return records

    def best_of_draws(self, level: Level) -> Records:
        """In a forest, each node searches the columns that it draws, and more if those offer no split."""
        draws, budget = self.plan.draws, self.device.budget
        records, pending, stop = no_splits(len(level)), np.arange(len(level)), 0
        most = min(budget.free // BYTES_PER_DRAWN_CODE, 512 * budget.cells())
        while len(pending) and stop < draws.n_columns:
            numbers = np.arange(stop, stop := next_draws(draws, stop))
            for batch in batches((level.sizes[pending] + 32) * len(numbers), most):
                part = level if batch == slice(0, len(level)) else level.select(pending[batch])
                columns = drawn_column(draws, column_order(draws, part.paths.key[:, None]), numbers)
                records[pending[batch]] = self.best_between_bins(
                    part, list(sampled_blocks(self.binned, part, columns))
                )
            pending = pending[records[pending, SCORE] == -np.inf]
        return records

    def best_between_bins(self, level: Level, blocks: Iterable[Block] | None = None) -> Records:
        records = self.best_splits(level, blocks)
        if self.plan.searches_subsets:
            subsets = self.subset_candidates(level, blocks)[:, 1]
            if (subsets[:, SCORE] > -np.inf).any():
                records = better(records, subsets, level.device.fetch(level.objective.priority))
        return records

    def best_splits(self, level: Level, blocks: Iterable[Block] | None = None) -> Records:
        """Each node's best split between bins, or of one category from the rest."""
        return self.device.search(blocks or self.binned.blocks, level)

    def subset_candidates(self, level: Level, blocks: Iterable[Block] | None = None) -> Records:
        """Each node's best whole table of a categorical column, and its best subset: (nodes, 2, N_FIELDS)."""
        records, blocks = no_splits(len(level), 2), blocks or self.binned.blocks
        if entrants := [
            replace(block, split_type=MULTIWAY) for block in blocks if block.split_type == ONE_VS_REST
        ]:
            records[:, 0] = self.device.search(entrants, level.with_least_leaf(1))
        if (found := records[:, 0, SCORE] > -np.inf).any():
            subsets = records[found, 1]
            subsets[:, COLUMN], subsets[:, LOW] = records[found, 0, COLUMN], NO_VALUE
            self.score_subsets(level.select(found), subsets)
            records[found, 1] = subsets
        return records

    def score_subsets(self, level: Level, records: Records) -> None:
        """Gives each record the score, gain and penalty of its column's best subset, if it has one."""
        column = records[:, COLUMN].astype(np.int64)
        table = count_values(self.binned, level, self.binned.take(level, column), column)
        choose_subsets(self.device, level, table, records)

    def best_gain_ratios(self, level: Level) -> Records:
        """Each node's split by C4.5's rule."""
        most = 16 * self.device.budget.cells() // (N_FIELDS * len(self.binned.exact))
        parts = (level.select(np.arange(part.start, part.stop)) for part in pieces(len(level), most))
        return np.concatenate([by_gain_ratio(self.every_split(part)) for part in parts])

    def best_within_bins(self, level: Level) -> Records:
        """The best splits between raw values, for nodes whose rows share every bin."""
        return search_within_bins(self.binned, level)

    def split(self, level: Level, records: Records) -> list[Step]:
        binned, n, column = self.binned, len(level), records[:, COLUMN].astype(np.int64)
        values, ordered = binned.take(level, column), binned.split_types[column] == THRESHOLD
        missing, parts = np.full(n, STOP, np.int32), []
        if len(nodes := np.flatnonzero(ordered)):
            with np.errstate(all="ignore"):  # infinities are ordinary values
                thresholds = exact_thresholds(binned, level, values, nodes, records)
                parts.append(threshold_branches(nodes, thresholds))
            missing[nodes] = records[nodes, SIDE]
        if len(nodes := np.flatnonzero(~ordered)):
            table = count_values(binned, *level.with_values(nodes, values), column[nodes])
            table = table._replace(node=nodes[table.node])
            if binned.split_types[column[nodes[0]]] == MULTIWAY:
                child: NDArray[Any] = ranges(np.zeros(n, np.int64), np.bincount(table.node, minlength=n))
            else:
                child = ~choose_subsets(self.device, level, table, records)
            absent = (table.code == MISSING) | (table.code == binned.bins.missing[column[table.node]])
            missing[table.node[absent]] = child[absent]
            parts.append(value_branches(binned, table, column, child))
        node, low, high, child = map(np.concatenate, zip(*parts, strict=True))
        order, first = node.argsort(kind="stable"), offsets(np.bincount(node, minlength=n))
        branches = Branches(first, low[order], high[order], child[order].astype(np.int32), missing)
        children = children_below(self.device, level, values, branches)
        return [make_step(level, column, level.adjusted_gains(records), branches, children)]


def threshold_branches(nodes: NDArray[np.intp], thresholds: NDArray[np.float64]) -> tuple[NDArray[Any], ...]:
    """Each branch's (node, low, high, child). An infinite threshold has no branch above it."""
    low, high = np.full((len(nodes), 2), -np.inf), np.full((len(nodes), 2), np.inf)
    low[:, 1], high[:, 0] = np.nextafter(thresholds, np.inf), thresholds
    real = np.ones((len(nodes), 2), bool)
    real[:, 1] = thresholds < np.inf
    node, child = real.nonzero()
    return nodes[node], low[real], high[real], child


def value_branches(
    binned: BinnedMatrix, table: ValueTables, column: NDArray[np.int64], child: NDArray[Any]
) -> tuple[NDArray[Any], ...]:
    """Each branch's (node, low, high, child): one value of an exact column, or one bin of another."""
    present = table.code != MISSING
    node, code = table.node[present], table.code[present]
    edge = binned.bins.first[column[node]] + code
    high = binned.bins.edges[edge]
    with np.errstate(over="ignore"):
        above_last = np.where(code > 0, np.nextafter(binned.bins.edges[edge - 1], np.inf), -np.inf)
    return node, np.where(binned.exact[column[node]], high, above_last), high, child[present]


def gain_totals(records: Records) -> NDArray[np.int64]:
    """Each node's summed gain and its columns that have any, shape (2, nodes, 1).

    They are integers, so the totals of any grouping of the columns add up to the same.
    """
    gain = score_key(records[..., SCORE]).clip(min=0).astype(np.int64)
    return np.stack([gain, gain > 0]).sum(axis=2, keepdims=True)


def by_gain_ratio(records: Records, totals: NDArray[np.int64] | None = None) -> Records:
    """C4.5's choice in each node: the best gain ratio among columns of at least average gain.

    `totals` are the `gain_totals` of all the columns, if `records` has only some.
    """
    gain, count = gain_totals(records) if totals is None else totals
    eligible = score_key(records[..., SCORE]) >= (gain // count.clip(min=1)).clip(min=1)
    ratio = np.where(
        eligible, score_key(records[..., ADJUSTED_GAIN] / records[..., SPLIT_INFO].clip(min=1)), -np.inf
    )
    chosen = records[np.arange(len(records)), ratio.argmax(axis=1)]
    chosen[~eligible.any(axis=1), SCORE] = -np.inf
    return chosen
