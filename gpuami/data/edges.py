"""Where each column's bins end.

A column with few enough distinct values is *exact*: its edges are those values. Any other is cut
into bins of equal frequency, from a sample of the rows. Every form of input gets the same edges.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, Matrix
from gpuami.devices.level import ranges
from gpuami.devices.memory import batches, pieces
from gpuami.rules.layout import Array

THRESHOLD_BINS = 255  # with a code for missing, they fit in a byte
FEWEST_BINS = 6  # with fewer, a column that sets a small class apart ties with noise
FEW_WHOLE_NUMBERS = 32
SAMPLE_PER_BIN = 32
SMALLEST_SAMPLE = 8192


@dataclass(frozen=True)
class BinRule:
    """How finely to cut.

    Attributes:
        bins: The most bins of an ordered column.
        whole_numbers: The most values at which a column of whole numbers still keeps them all.
        categorical: The columns that keep all their values, however many. Shape (d,).
    """

    bins: int
    whole_numbers: int
    categorical: NDArray[np.bool_]

    @classmethod
    def of(
        cls, max_bins: int | None, categorical: NDArray[np.bool_], n_rows: int, whole_tables: bool
    ) -> "BinRule":
        if max_bins is not None:
            if not isinstance(max_bins, Integral) or max_bins < 2:
                raise ValueError(f"max_bins must be None or a whole number from 2 up, not {max_bins!r}")
            return cls(int(max_bins), int(max_bins), categorical)
        if not whole_tables:
            return cls(THRESHOLD_BINS, THRESHOLD_BINS, categorical)
        # A column cut as finely as its rows is an identifier, which tells nothing.
        bins = max(round(n_rows**0.25), min(FEWEST_BINS, n_rows // 4), 3)
        return cls(bins, max(bins, min(FEW_WHOLE_NUMBERS, n_rows // 2)), categorical)

    def sample(self, rows: NDArray[np.int32]) -> NDArray[np.int32]:
        """One row from each of many equal stretches, at a place that follows no period."""
        size = max(SMALLEST_SAMPLE, SAMPLE_PER_BIN * self.bins)
        if len(rows) <= size:
            return rows
        starts = np.arange(size + 1) * len(rows) // size
        return rows[starts[:-1] + (np.arange(size) ** 2 * 2654435761 >> 11) % np.diff(starts)]


class Edges(NamedTuple):
    """The edges of some columns, end to end, with each column's number of them."""

    columns: NDArray[np.int32]
    values: NDArray[np.float64]
    sizes: NDArray[np.int64]
    exact: NDArray[np.bool_]


def edges_of(
    device: Device, samples: Array, columns: NDArray[np.int32], rule: BinRule, zeros: Array | None = None
) -> list[Edges]:
    """The edges of the rows of `samples`, which is sorted in place.

    With `zeros`, each row holds at most one 0, which stands for that many more.
    """
    xp = device.xp
    samples.sort(axis=1)
    present = samples == samples
    is_last = present.copy()
    is_last[:, :-1] &= samples[:, :-1] != samples[:, 1:]
    distinct = device.fetch(xp.count_nonzero(is_last, axis=1)).astype(np.int64)
    exact = (distinct <= rule.bins) | rule.categorical[columns]
    if (doubtful := ~exact & (distinct <= rule.whole_numbers)).any():
        exact |= doubtful & device.fetch(((samples == xp.floor(samples)) | ~present).all(axis=1))
    found = []
    if exact.any():
        is_last &= device.send(exact)[0][:, None]
        is_last[:, 0] |= ~present[:, 0]  # a column with no values still needs an edge
        values = np.nan_to_num(device.fetch(samples[is_last]), nan=0.0, posinf=np.inf, neginf=-np.inf)
        found.append(
            Edges(columns[exact], values.astype(np.float64), distinct[exact].clip(min=1), exact[exact])
        )
    if not exact.all():
        (cut,) = device.send(np.flatnonzero(~exact))
        n_rows = xp.count_nonzero(present, axis=1)[cut, None] + (0 if zeros is None else zeros[cut, None])
        rank = (xp.arange(1, rule.bins + 1) * n_rows - 1) // rule.bins
        if zeros is not None:
            negative = xp.count_nonzero(samples < 0, axis=1)[cut, None]
            rank = xp.where(rank < negative, rank, xp.maximum(rank - zeros[cut, None], negative))
        quantiles = device.fetch(samples[cut[:, None], rank]).astype(np.float64)
        found.append(Edges(columns[~exact], *distinct_edges(quantiles), exact[~exact]))
    return found


def distinct_edges(quantiles: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Edges from each row's quantiles, and their numbers.

    A value that fills several quantiles gets a bin to itself: the place that its repeats free is
    taken by the double just below it. The last edge is infinite, to take what the sample missed.
    """
    repeats = np.zeros(quantiles.shape, bool)
    repeats[:, :-1] = quantiles[:, :-1] == quantiles[:, 1:]
    kept = ~repeats
    if repeats.any():
        opens = repeats & (quantiles > -np.inf)
        opens[:, 1:] &= ~repeats[:, :-1]
        with np.errstate(over="ignore"):
            quantiles[opens] = np.nextafter(quantiles[opens], -np.inf)
        opens[:, 1:] &= quantiles[:, 1:] != quantiles[:, :-1]
        kept |= opens
    quantiles[:, -1] = np.inf
    return quantiles[kept], kept.sum(axis=1)


def dense_edges(
    device: Device, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32], rule: BinRule
) -> list[Edges]:
    def find(part: slice) -> list[Edges]:
        return edges_of(device, device.sample(matrix, rows, columns[part]), columns[part], rule)

    parts = pieces(len(columns), 4 * device.budget.cells(device.threads) // len(rows))
    return [edges for found in device.map(find, parts) for edges in found]


def sparse_edges(
    host: Device, matrix: Matrix, rows: NDArray[np.int32], columns: NDArray[np.int32], rule: BinRule
) -> Iterator[Edges]:
    """Columns with about as many stored values as each other are padded with NaN to one matrix."""
    by_column = matrix[rows].tocsc()
    lengths = np.diff(by_column.indptr)[columns]
    size_class = np.frexp(lengths)[1]
    for power in np.unique(size_class):
        members = np.flatnonzero(size_class == power)
        width = int(lengths[members].max()) + 1
        for batch in batches(np.full(len(members), width), 4 * host.budget.cells()):
            ids, sizes = columns[members[batch]], lengths[members[batch]]
            samples = np.full((len(ids), width), np.nan, np.result_type(matrix.dtype, np.float32))
            samples[np.arange(width) < sizes[:, None]] = by_column.data[ranges(by_column.indptr[ids], sizes)]
            zeros: Any = len(rows) - sizes
            samples[zeros > 0, -1] = 0
            yield from edges_of(host, samples, ids, rule, (zeros - 1).clip(min=0))
