"""Each column's rows by value, class and stratum, in batches on the host, and the scores of such tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.binning import columns_by
from gpuami.data.weights import Weighting
from gpuami.devices.arrays.histogram import WIDEST_TABLE
from gpuami.devices.base import Device, Host
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock, SparseBlock
from gpuami.devices.idioms import offsets, sum_by
from gpuami.devices.memory import BYTES_PER_CELL, SMALLEST_BATCH, batches, pieces
from gpuami.rules.common import Objective
from gpuami.rules.criteria import Gain, Parent, purity, score_split, term
from gpuami.rules.expectation import log_term
from gpuami.rules.weights import design_term, effective_rows, in_weight, node_scale
from gpuami.scoring.evaluator import first_level

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Tables = list[NDArray[Any]]  # those of `ColumnCounts`
Job = tuple[NDArray[np.int32], Callable[[], Tables]]  # some columns, and a function that counts them

BATCH_CELLS = 1 << 19
LARGE_TABLE = "one column's table of values, classes and strata"


def total(lines: Floats) -> Floats:
    """The sum over the first axis, line by line, so that its rounding is the same for any number of lanes.

    NumPy adds in that order, except along the axis that is innermost in memory.
    """
    return lines.cumsum(axis=0)[-1] if lines.size == len(lines) > 0 else np.ascontiguousarray(lines).sum(0)


def batch_cells(host: Device) -> int:
    """The cells of a batch of tables. It is larger than other batches, as most work is on margins."""
    return max(min(host.budget.free // (2 * host.threads * BYTES_PER_CELL), BATCH_CELLS), SMALLEST_BATCH)


@dataclass(frozen=True, eq=False)
class Groups:
    """The class and the stratum of each of a table's rows, and how the rows count."""

    classes: NDArray[np.int32]
    strata: NDArray[np.int32]
    weighting: Weighting | None

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The numbers of classes and of strata."""
        return int(self.classes.max()) + 1, int(self.strata.max()) + 1

    @cached_property
    def codes(self) -> NDArray[np.int32]:
        """Each row's place in an array of `shape`."""
        return self.classes * np.int32(self.shape[1]) + self.strata

    @cached_property
    def amounts(self) -> list[NDArray[Any]]:
        """What each row adds to each kind of table: to the first alone, unless weights are uneven."""
        if self.weighting is None:
            return [np.ones(len(self.classes), np.int32)]
        amounts = self.weighting.arrays(0)
        return [amounts.count.astype(np.int32), *([] if self.weighting.is_even else amounts[1:])]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def is_even(self) -> bool:
        return len(self.amounts) == 1

    @cached_property
    def sums(self) -> NDArray[np.int64]:
        """Of each of `amounts`, shape (amounts, classes, strata)."""
        sums = np.zeros((len(self.amounts), *self.shape), np.int64)
        for into, amounts in zip(sums, self.amounts, strict=True):
            np.add.at(into.ravel(), self.codes, amounts.astype(np.int64))
        return sums


class ColumnCounts(NamedTuple):
    """The tables of some columns, each of shape (lines, classes, strata, columns).

    A line is a code, so values ascend. Some lines may have no rows, and the last is always for missing.

    Attributes:
        columns: Their positions in the table.
        tables: Each cell's weight; without weights, its rows.
        rows, squares: Under uneven weights, each cell's rows and sum of squared weights.
    """

    columns: NDArray[Any]
    tables: NDArray[Any]
    rows: Any = None
    squares: Any = None

    @property
    def n_rows(self) -> NDArray[Any]:
        return self.tables if self.rows is None else self.rows

    def map(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> "ColumnCounts":
        """With each kind of table changed alike."""
        return ColumnCounts(self.columns, *(change(part) for part in self[1:] if part is not None))

    def take(self, columns: slice | Mask) -> "ColumnCounts":
        if not isinstance(columns, slice) and columns.all():
            return self
        return self.map(lambda part: part[..., columns])._replace(columns=self.columns[columns])

    def split(self, cells: int) -> list["ColumnCounts"]:
        """In batches of about so many cells."""
        return list(map(self.take, pieces(len(self.columns), cells // self.tables[..., 0].size)))


class Counter:
    """Counts the codes of blocks by `groups`. A *segment* is a class and a stratum that has rows.

    Args:
        block_rows: Where each row stands in a dense block, if not in its own place.
    """

    def __init__(self, device: Device, objective: Objective, groups: Groups, block_rows: Any = None) -> None:
        rows = np.flatnonzero(groups.amounts[0]).astype(np.int32)
        self.device, self.groups = device, groups
        self.level = first_level(device, objective, rows, groups.codes[rows])
        self.order = device.fetch(self.level.rows)
        self.rows = self.level.rows if block_rows is None else block_rows[self.order]

    def dense(self, block: DenseBlock, positions: slice) -> Tables:
        device, level, lanes = self.device, self.level, positions.stop - positions.start
        n_segments, missing = len(level.totals), block.width - (block.missing >= 0)
        if block.width <= WIDEST_TABLE and self.groups.weighting is None:
            counts = device.fetch(device.count_tables(block, level, self.rows, positions))
            found = [np.pad(counts, (0, n_segments * lanes * (block.missing < 0)))]
        else:
            keys = device.xp.minimum(block.codes[:, positions][self.rows].astype(np.int64), missing)
            keys = keys * n_segments + level.per_entry(np.arange(n_segments))[:, None]
            keys, size = (keys * lanes + device.xp.arange(lanes)).ravel(), (missing + 1) * n_segments * lanes
            amounts = device.send(*(part[self.order].astype(np.int64) for part in self.groups.amounts))
            found = [device.fetch(sum_by(device.xp, keys, size, part.repeat(lanes))) for part in amounts]
        return [self._lay_out(part.reshape(-1, n_segments, lanes)) for part in found]

    def dense_jobs(self, block: DenseBlock, n_values: NDArray[np.int64]) -> Iterator[Job]:
        """`n_values` has the bins of each of its columns. Wide ones differ much, so each is counted alone."""
        threads, n_columns, is_wide = self.device.threads, len(block.columns), block.codes.itemsize > 1
        cells = max(block.width * self.groups.size, 8 * len(self.order) * (self.groups.weighting is not None))
        most = min(8 * self.device.budget.cells(threads) // cells, -(-n_columns // threads))
        for part in pieces(n_columns, 1 if is_wide else most):
            last = int(n_values[part.start])
            own = replace(block, width=last + 1, missing=last) if is_wide else block
            self._check_room(own.width)
            yield block.columns[part], partial(self.dense, own, part)

    def sparse_jobs(self, block: SparseBlock) -> Iterator[Job]:
        """SciPy counts the stored entries, as it adds up those of one place when it makes a matrix dense."""
        from scipy.sparse import csr_array

        fetch, budget, segments = self.device.fetch, self.device.host.budget, self.level.classes
        indptr, bins, first, zero = map(fetch, (block.indptr, block.bins, block.first_bin, block.zero_bin))
        shape, n_lines = (len(indptr) - 1, int(first[-1])), np.diff(first)
        entries = csr_array((np.ones(len(bins), bool), bins, indptr.astype(np.int32)), shape)[self.order]
        places, lengths = (entries.indices, entries.indptr[self.level.first_entry]), np.diff(entries.indptr)
        matrices = [
            csr_array((amounts[self.order].repeat(lengths), *places), (len(segments), shape[1]))
            for amounts in self.groups.amounts
        ]

        def gather(stored: Tables, start: int, at: NDArray[np.intp]) -> Tables:
            lines, tables = np.arange(n_lines[at].max())[:, None], []
            for counts, sums in zip(stored, self.groups.sums, strict=True):
                table = counts.take(first[at] - start + np.minimum(lines, n_lines[at] - 1), axis=1)
                table[:, (lines >= n_lines[at] - 1) & (lines < len(lines) - 1)] = 0
                unstored = sums.ravel()[segments, None] - table.sum(axis=1, dtype=table.dtype)
                table[:, zero[at] - first[at], np.arange(len(at))] += unstored
                tables.append(self._lay_out(table.swapaxes(0, 1)))
            return tables

        self._check_room(int(n_lines.max()))
        for batch in batches(n_lines * len(segments), budget.free // (32 * len(matrices))):
            start, stop = first[batch.start], first[batch.stop]
            stored = [(m if stop - start == shape[1] else m[:, start:stop]).toarray() for m in matrices]
            for members in columns_by(np.frexp(n_lines[batch])[1]):  # those of about one height
                cells = int(n_lines[at := batch.start + members].max()) * self.groups.size
                for part in pieces(len(at), 8 * budget.cells(self.device.threads) // cells):
                    yield block.columns[at[part]], partial(gather, stored, start, at[part])

    def _check_room(self, n_values: int) -> None:
        budget = self.device.host.budget
        if (cells := n_values * self.groups.size) > budget.cells():
            budget.reserve(LARGE_TABLE, BYTES_PER_CELL * cells)
            del budget.reserved[LARGE_TABLE]

    def _lay_out(self, counts: NDArray[Any]) -> NDArray[Any]:
        """From shape (lines, segments, columns)."""
        table = counts
        if counts.shape[1] < self.groups.size:
            table = np.zeros((len(counts), self.groups.size, counts.shape[2]), counts.dtype)
            table[:, self.level.classes] = counts
        return table.reshape(len(table), *self.groups.shape, -1)


def map_counts(
    function: Callable[[ColumnCounts], None], binned: BinnedMatrix, objective: Objective, groups: Groups
) -> None:
    """Calls a function, on the host's threads, with batches that between them hold each column once."""
    device, host = binned.device, binned.device.host
    counter, cells = Counter(device, objective, groups), batch_cells(host)
    for block in binned.reached():
        if isinstance(block, DenseBlock):
            jobs = counter.dense_jobs(block, binned.bins.size[block.columns])
        else:
            jobs = counter.sparse_jobs(block)
        while wave := list(islice(jobs, device.threads)):
            counted = device.map(lambda job: ColumnCounts(job[0], *job[1]()), wave)
            host.map(function, [part for counts in counted for part in counts.split(cells)])


Ints = NDArray[np.int64]


def scales_of(weights: Ints, squares: Ints) -> NDArray[np.float64]:
    """The weight of one effective row, from each class's sums along the first axis, as in a tree's node."""
    size, n_classes = weights.sum(axis=0), np.count_nonzero(weights, axis=0)
    design = design_term(size, weights.clip(min=1), squares).sum(axis=0)
    return node_scale(size.clip(min=1), squares.sum(axis=0), design, n_classes).clip(min=1)


class TableScorer:
    """Scores the tables of nodes that have known class totals, and remembers their expected MI.

    A table's last three axes are the classes, the nodes and the columns.

    Args:
        objective: On the host.
        totals: Shape (classes, nodes).
    """

    def __init__(self, host: Host, objective: Objective, totals: Ints) -> None:
        self.host, self.objective, self.totals = host, objective, totals
        self.distinct, self.kind = np.unique(totals, axis=1, return_inverse=True)
        # Larger children have no place in the cache, so frequencies and many nodes cannot swell it.
        self.most = 16 * host.budget.cells() // self.distinct.shape[1]
        self.first = offsets(self.distinct.sum(axis=0).clip(max=self.most) + 1)
        self.cache = np.zeros(self.first[-1], np.int64)  # 1 more than the expected MI, once that is known

    def expected_mi(self, sizes: NDArray[Any], totals: Ints | None = None) -> Ints:
        """What children of these sizes, shape (..., nodes, columns), add to their tables' expected MI.

        `totals`, shape (classes, nodes, columns), is for tables that may lack some of their nodes' rows.
        """
        is_cached, known = sizes <= self.most, self.totals[..., None]
        if totals is not None:
            is_cached &= (totals == known).all(axis=0)
        entries = sizes * is_cached + self.first[self.kind.ravel(), None]
        found = self.cache.take(entries)
        if not found.all():
            is_new = np.zeros(len(self.cache), bool)
            is_new[entries] = found == 0
            new = np.flatnonzero(is_new)
            kind = np.searchsorted(self.first, new, side="right") - 1
            children, of_nodes = new - self.first[kind], self.distinct.take(kind, axis=1)
            self.cache[new] = 1 + self.host.expected_mi(self.objective, children, of_nodes)
            found = self.cache.take(entries)
        if not is_cached.all():
            at = np.flatnonzero(~is_cached)
            own = np.broadcast_to(known if totals is None else totals, (len(known), *sizes.shape[-2:]))
            own = own.reshape(len(own), -1).take(at % own[0].size, axis=1)
            found.flat[at] = 1 + self.host.expected_mi(self.objective, sizes.take(at).astype(np.int64), own)
        return found - 1

    def purity(self, children: NDArray[Any]) -> Ints:
        """Minus the impurity of each set of rows whose class counts these are."""
        return purity(self.objective, term(self.objective, children).sum(axis=-3), children.sum(axis=-3))

    def adjusted_purity(self, children: NDArray[Any]) -> Ints:
        """The same, less what chance would add to it."""
        return self.purity(children) - self.expected_mi(children.sum(axis=-3))

    def scores(self, counts: ColumnCounts) -> NDArray[np.float64]:
        """Each table's score under its own class totals, shape (nodes, columns). Every line is a value."""
        objective, tables = self.objective, counts.tables.astype(np.int64, copy=False)
        sizes, totals = tables.sum(axis=1), tables.sum(axis=0)
        size, scale, chance = totals.sum(axis=0), np.ones(1), (sizes, totals)
        if counts.squares is not None:
            scale = scales_of(totals, counts.squares.sum(axis=0))
            chance = effective_rows(sizes, scale) * (sizes > 0), effective_rows(totals, scale) * (totals > 0)
        expected = self.expected_mi(*chance).sum(axis=0) if objective.is_adjusted else 0
        whole = log_term(objective, size)
        entropy, split_info = (whole - log_term(objective, part).sum(axis=0) for part in (totals, sizes))
        parent = Parent(0, size, size, scale, entropy, self.purity(totals), 0.0)
        split = Gain(self.purity(tables).sum(axis=0) - parent.purity, split_info)
        scores, _ = score_split(objective, parent, split, 0, in_weight(objective, scale, expected))
        return np.where(np.count_nonzero(sizes, axis=0) > 1, scores, 0.0)
