"""Where each column's bins end.

A column with few enough distinct values is *exact*: its edges are those values. Any other is cut
into bins of equal frequency, from a sample of the rows. A *heavy* value, which would fill a bin
or more, takes one, and the other values share all the rest. Every form of input gets the same edges.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.idioms import count_per_row, lengths, offsets, ranges
from gpuami.devices.memory import batches, pieces
from gpuami.devices.numpy.arrays import count_indices
from gpuami.rules.common import Array

THRESHOLD_BINS = 255  # with a code for missing, they fit in a byte
FEWEST_BINS = 6  # with fewer, a column that sets a small class apart ties with noise
FEW_WHOLE_NUMBERS = 32
SAMPLE_PER_BIN = 32
SMALLEST_SAMPLE = 8192
MANY_BINS = 64
FENCED_SHARE = 16  # see `BinRule.fences`


@dataclass(frozen=True)
class BinRule:
    """How finely to cut.

    Attributes:
        bins: The most bins of an ordered column.
        whole_numbers: The most values at which a column of whole numbers still keeps them all.
        categorical: The columns that keep all their values, however many. Shape (d,).
        fences: Whether a value with 1 / `FENCED_SHARE` of the rows always has an edge just below it,
            even at the cost of an empty bin. A threshold next to it is then found without sorting its rows.
    """

    bins: int
    whole_numbers: int
    categorical: NDArray[np.bool_]
    fences: bool = False

    @classmethod
    def of(
        cls, max_bins: int | None, categorical: NDArray[np.bool_], n_rows: int, whole_tables: bool
    ) -> "BinRule":
        if max_bins is not None:
            if not isinstance(max_bins, Integral) or max_bins < 2:
                raise ValueError(f"max_bins must be None or a whole number from 2 up, not {max_bins!r}")
            fences = not whole_tables and max_bins >= MANY_BINS
            return cls(int(max_bins), int(max_bins), categorical, fences)
        if not whole_tables:
            return cls(THRESHOLD_BINS, THRESHOLD_BINS, categorical, fences=True)
        # A column cut as finely as its rows is an identifier, which tells nothing.
        bins = max(round(n_rows**0.25), min(FEWEST_BINS, n_rows // 4), 3)
        return cls(bins, max(bins, min(FEW_WHOLE_NUMBERS, n_rows // 2)), categorical)

    def sample(self, rows: Any) -> NDArray[np.int32]:
        """One row from each of many equal stretches, at irregular offsets in case the data is periodic."""
        size = max(SMALLEST_SAMPLE, SAMPLE_PER_BIN * self.bins)
        if len(rows) <= size:
            return np.asarray(rows)
        starts = np.arange(size + 1) * len(rows) // size
        return rows[starts[:-1] + (np.arange(size) ** 2 * 2654435761 >> 11) % np.diff(starts)]


class Edges(NamedTuple):
    """The edges of some columns, end to end, with each column's number of them."""

    columns: NDArray[np.int32]
    values: NDArray[np.float64]
    sizes: NDArray[np.int64]
    exact: NDArray[np.bool_] | bool


def edges_of(
    device: Device, samples: Array, columns: NDArray[np.int32], rule: BinRule, zeros: Array | None = None
) -> list[Edges]:
    """The edges of the rows of `samples`, which is sorted in place.

    With `zeros`, each row holds at most one 0, which stands for that many more.
    """
    found = []
    xp = device.xp
    samples.sort(axis=1)
    present = samples == samples
    is_last = present.copy()
    is_last[:, :-1] &= samples[:, :-1] != samples[:, 1:]
    distinct = device.fetch(count_per_row(is_last)).astype(np.int64, copy=False)
    exact = (distinct <= rule.bins) | rule.categorical[columns]
    if rule.whole_numbers > rule.bins and (doubtful := ~exact & (distinct <= rule.whole_numbers)).any():
        exact |= doubtful & (device.fetch(count_per_row(xp.floor(samples) < samples)) == 0)
    binned = (~exact).nonzero()[0]
    (cut,) = device.send(binned)
    if len(kept := exact.nonzero()[0]):
        is_edge = is_last.copy()
        is_edge[:, 0] |= ~present[:, 0]  # a column with no values still needs an edge
        is_edge[cut] = False
        values = device.fetch(samples.ravel()[is_edge.ravel().nonzero()[0]]).astype(np.float64)
        values[values != values] = 0
        found.append(Edges(columns[kept], values, np.maximum(distinct[kept], 1), True))
    if len(kept) == len(columns):
        return found
    n_rows = count_per_row(present[cut]).astype(np.int64, copy=False)[:, None]
    if zeros is not None:
        n_rows += zeros[cut, None]
    # A value that fills a bin holds two quantiles of half a bin. Where bins are many, one bin hardly counts.
    per_bin = 2 if rule.bins < MANY_BINS else 1
    steps, starts = device.send(np.arange(1, per_bin * rule.bins + 1), binned[:, None] * samples.shape[1])
    rank = (steps * n_rows - 1) // len(steps)
    if zeros is not None:
        negative = count_per_row(samples < 0)[cut, None]
        rank = xp.where(rank < negative, rank, xp.maximum(rank - zeros[cut, None], negative))
    quantiles = device.fetch(samples.ravel()[starts + rank])
    tied = np.logical_or.reduce(quantiles[:, :-1] == quantiles[:, 1:], axis=1)
    if len(even := binned[~tied]):
        quantiles = quantiles[~tied, per_bin - 1 :: per_bin].astype(np.float64)
        quantiles[:, -1] = np.inf  # to take what the sample missed
        found.append(Edges(columns[even], quantiles.ravel(), np.full(len(even), rule.bins), False))
    if not len(uneven := binned[tied]):
        return found
    for batch in batches(distinct[uneven], device.budget.cells(2 * device.threads)):
        ids = uneven[batch]
        (chosen,) = device.send(ids)
        ends = is_last[chosen].ravel().nonzero()[0]
        values = device.fetch(samples[chosen].ravel()[ends]).astype(np.float64)
        sizes = distinct[ids]
        first = offsets(sizes)
        counts = device.fetch(ends) + 1
        from_start = counts[first[:-1]] - np.arange(len(ids)) * samples.shape[1]
        counts[1:] -= counts[:-1].copy()
        counts[first[:-1]] = from_start
        if zeros is not None:
            counts += (values == 0) * zeros[ids].repeat(sizes)
        found.append(Edges(columns[ids], *edges_around_heavy(values, counts, first, rule), False))
    return found


def edges_around_heavy(
    values: NDArray[np.float64], counts: NDArray[np.int64], first: NDArray[np.int64], rule: BinRule
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The edges of columns that have heavy values, end to end, and each column's number of them.

    Column j has the ascending `values[first[j]:first[j + 1]]`, which outnumber the bins, in `counts` rows.
    """
    starts, sizes, rows_before = first[:-1], lengths(first), offsets(counts)
    n_columns, rows = len(sizes), lengths(rows_before[first])
    fenced = (counts * FENCED_SHARE >= rows.repeat(sizes)) & rule.fences
    bins = rule.bins - np.add.reduceat(fenced, starts, dtype=np.int64)

    # Setting heavy values aside makes the other bins smaller, which can make more values heavy.
    heavy, light_rows, light_bins = np.zeros(len(values), bool), rows, bins
    while np.count_nonzero(heavy != (heavy := counts * light_bins.repeat(sizes) >= light_rows.repeat(sizes))):
        light_rows = rows - np.add.reduceat(counts * heavy, starts)
        light_bins = bins - np.add.reduceat(heavy, starts, dtype=np.int64)

    # A run is one heavy value, or all the values between two.
    opens = np.zeros(len(values) + 1, bool)
    opens[1:] = heavy
    opens[:-1] |= heavy
    opens[first] = True
    run_first = opens.nonzero()[0]
    run_column, light = first.searchsorted(run_first[:-1], side="right") - 1, ~heavy[run_first[:-1]]
    run_rows, run_bins = lengths(rows_before[run_first]), np.ones(len(light), np.int64)
    run_bins[light] = share_bins(run_rows[light], run_column[light], light_bins)
    run_bins = np.minimum(run_bins, lengths(run_first))

    # Each bin ends at a quantile of its run, moved where it must be to leave every bin a value.
    run = np.arange(len(light)).repeat(run_bins)
    order, of_run = np.arange(len(run)), run_bins[run]
    bins_after = run_bins.cumsum()[run] - 1 - order
    rank = rows_before[run_first[run]] + ((of_run - bins_after) * run_rows[run] - 1) // of_run
    last = rows_before.searchsorted(rank, side="right") - 1
    last = np.minimum(last, run_first[1:][run] - 1 - bins_after)
    last = np.maximum.accumulate(last - order) + order

    # The bin below a heavy value ends at the double just below it, so that it holds that value alone.
    edges, owner = values[last], run_column[run]
    with np.errstate(over="ignore"):
        just_below = np.nextafter(edges, -np.inf)
    goes_on = owner[1:] == owner[:-1]
    np.copyto(edges[:-1], just_below[1:], where=heavy[last[1:]] & light[run[:-1]] & goes_on)
    lower = np.full(len(edges), -np.inf)
    np.copyto(lower[1:], edges[:-1], where=goes_on)
    edges[:-1][~goes_on] = edges[-1] = np.inf
    copies = 1 + (has_fence := fenced[last] & (lower < just_below))
    edges = edges.repeat(copies)
    edges[copies.cumsum()[has_fence] - 2] = just_below[has_fence]
    return edges, np.bincount(owner.repeat(copies), minlength=n_columns)


def share_bins(
    rows: NDArray[np.int64], column: NDArray[np.int64], bins: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Divides each column's `bins` among its runs, which hold `rows` and are in order of `column`.

    Each run gets one bin, the largest first, and those with rows for more share what is left. A run
    that gets none joins a heavy neighbour.
    """
    n_runs = np.bincount(column)
    first, own_bins = offsets(n_runs), bins[column]
    place = np.empty(len(rows), np.int64)
    place[np.lexsort((-rows, column))] = np.arange(len(rows)) - first[column]
    spare = np.maximum(bins - n_runs, 0)[column]
    claims = offsets(np.maximum(rows * own_bins - np.add.reduceat(rows, first[:-1])[column], 0))
    base, total = claims[first][column], np.maximum(lengths(claims[first]), 1)[column]
    before, after = (np.rint((ends - base) / total * spare) for ends in (claims[:-1], claims[1:]))
    return (place < own_bins) + (after - before).astype(np.int64)


def dense_edges(
    device: Device, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32], rule: BinRule
) -> Iterator[Edges]:
    def find(part: slice) -> list[Edges]:
        return edges_of(device, device.sample(matrix, rows, columns[part]), columns[part], rule)

    parts = pieces(len(columns), 4 * device.budget.cells(4 * device.threads) // len(rows))
    for wave in pieces(len(parts), 4 * device.threads):
        yield from (edges for found in device.map(find, parts[wave]) for edges in found)


def sparse_edges(
    host: Device, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32], rule: BinRule
) -> Iterator[Edges]:
    # The sampled rows are copied twice, so as many columns are taken at a time as that leaves room for.
    sampled_bytes = 32 * int(np.diff(matrix.indptr)[rows].sum())
    if sampled_bytes <= host.budget.free // 2:
        yield from csc_edges(host, matrix[rows].tocsc(), columns, columns, rule)
        return
    stored = count_indices(matrix.indices, matrix.shape[1])[columns]
    costs = stored * (16 + sampled_bytes // matrix.nnz)
    for batch in batches(costs, host.budget.free // 2):
        by_column = matrix[:, columns[batch]][rows].tocsc()
        yield from csc_edges(host, by_column, np.arange(by_column.shape[1]), columns[batch], rule)


def csc_edges(
    host: Device, by_column: Any, positions: NDArray[Any], columns: NDArray[np.int32], rule: BinRule
) -> Iterator[Edges]:
    """The edges of the table's `columns`, whose samples are at `positions` in a CSC matrix.

    Columns with about as many stored values as each other are padded with NaN to one matrix.
    """
    n_stored = lengths(by_column.indptr)[positions]
    size_class = np.frexp(n_stored)[1]
    for power in np.unique(size_class):
        members = np.flatnonzero(size_class == power)
        width = int(n_stored[members].max()) + 1
        for batch in batches(np.full(len(members), width), 4 * host.budget.cells()):
            ids, sizes = columns[members[batch]], n_stored[members[batch]]
            samples = np.full((len(ids), width), np.nan, np.result_type(by_column.dtype, np.float32))
            entries = ranges(by_column.indptr[positions[members[batch]]], sizes)
            samples[np.arange(width) < sizes[:, None]] = by_column.data[entries]
            zeros: Any = by_column.shape[0] - sizes
            samples[zeros > 0, -1] = 0
            yield from edges_of(host, samples, ids, rule, (zeros - 1).clip(min=0))
