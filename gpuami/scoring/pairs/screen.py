"""What the scan for interactions looks at: the base model's residuals, summed over each pair's cells."""

import hashlib
import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_matrix
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.schema import Schema
from gpuami.devices import Hardware
from gpuami.devices.base import Device, Matrix
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.memory import parse_size, pieces
from gpuami.devices.planes import WORD
from gpuami.rules.common import MULTIWAY
from gpuami.scoring.columns import block_rows, map_codes, pool_rare, read_block
from gpuami.scoring.pairs import planes
from gpuami.scoring.pairs.planes import Band, ColumnKind, Packed, RowSegments, count_margins
from gpuami.scoring.pairs.regression import TINY, Floats, Regression
from gpuami.scoring.pairs.scan import score_by_chance

BAND_BYTES = 1 << 24
ROWS_PER_CELL = 10  # that the default bins leave in a pair's table, where there are rows enough
QUARTILES = 4
MOST_WHOLE_NUMBERS = 16
MOST_VALUES = 32  # of a column; a pair costs the product of its columns' values
LOST_SHARE, LOST_ROWS = 0.05, 100  # the most of the residuals' variance that segments may lose, either way
LARGE_STRATUM = 30  # rows, from which a column may have an effect of its own in one
MOST_LEADS = 256  # single columns that are tried at a time
PLANES = "the bit planes"
WORDS_PER_CELL = 20  # NumPy counts this many in the time that it takes to score a cell


def divide_rows(residuals: Floats, most: int) -> list[NDArray[np.intp]]:
    """Segments of rows with like residuals. The least alike is cut in two at its mean, again and again."""
    n = residuals.shape[1]
    parts, spreads = [np.arange(n)], [n * residuals.var(axis=1)]
    while len(parts) < most and np.sum(spreads) > len(residuals) * min(LOST_SHARE * n, LOST_ROWS):
        widest = int(np.sum(spreads, axis=1).argmax())
        rows, layer = parts.pop(widest), spreads.pop(widest).argmax()
        is_high = residuals[layer, rows] > residuals[layer, rows].mean()
        for half in rows[~is_high], rows[is_high]:
            parts.append(half)
            spreads.append(len(half) * residuals[:, half].var(axis=1))
    return parts


def large_strata(strata: NDArray[Any]) -> NDArray[np.intp]:
    """The largest few, if there are two or more."""
    sizes = np.bincount(strata)
    large = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes >= LARGE_STRATUM), WORD)]
    return large if len(large) > 1 else large[:0]


@dataclass(frozen=True)
class Grouping:
    """How a table's columns are cut into the groups whose pairs are cells.

    Attributes:
        rule: For the whole table.
        left_out: The columns that are in no pair.
    """

    rule: BinRule
    is_ordered: NDArray[np.bool_]
    left_out: NDArray[np.intp]
    omit_missing: bool

    @classmethod
    def of(cls, schema: Schema, n: int, max_bins: int | None, left_out: Any, omit_missing: bool) -> Self:
        rule = BinRule.of(max_bins, schema.categorical, n, whole_tables=True)
        if max_bins is None:
            side = math.isqrt(n // ROWS_PER_CELL)
            bins, whole_numbers = min(max(side, 2), QUARTILES), max(min(side, MOST_WHOLE_NUMBERS), 3)
            rule = replace(rule, bins=bins, whole_numbers=whole_numbers)
        elif max_bins > MOST_VALUES:
            raise ValueError(f"max_bins can be at most {MOST_VALUES} for interactions, not {max_bins}")
        return cls(rule, schema.is_ordered, left_out, omit_missing)

    def bin(self, host: Device, matrix: Matrix, columns: Any) -> BinnedMatrix:
        """`matrix` holds those of the table's columns."""
        (n, d), rule = matrix.shape, replace(self.rule, categorical=self.rule.categorical[columns])
        return bin_matrix(host, matrix, np.arange(n, dtype=np.int32), rule, np.full(d, MULTIWAY))


class Outline(NamedTuple):
    """What a search needs to know of a band, which may lie on another machine.

    Attributes:
        leads: The columns that may have effects alone: each one's score, its number, and whether that
            score is for an effect that differs between strata.
    """

    kind: ColumnKind
    n_columns: int
    digest: bytes
    leads: list[tuple[float, int, bool]]


@dataclass(frozen=True)
class PairScreen:
    """All that a scan needs besides the columns. It is small enough to send to every worker.

    Attributes:
        strata: That of each bit of a plane, or -1.
    """

    grouping: Grouping
    segments: RowSegments
    strata: NDArray[np.int32]

    @classmethod
    def of(cls, grouping: Grouping, base: Regression, rows: NDArray[np.intp], n_rows: int) -> "PairScreen":
        """`rows` are those of the table's `n_rows` that `base` was fitted to."""
        residuals, n = base.residuals[::-1], len(rows)  # the rarest class first
        residuals = residuals / (residuals.std(axis=1, keepdims=True) + TINY)
        parts = divide_rows(residuals, 4 * len(residuals) + 8 + n // (8 * WORD))
        sizes, order = np.array([len(part) for part in parts]), np.concatenate(parts)
        variances = base.solver.weights.sum(axis=0) / base.stretch
        means = np.array([np.vstack([variances[part], residuals[:, part]]).mean(axis=1) for part in parts]).T
        segments = RowSegments.of(rows[order], sizes, means[0] / variances.mean(), means[1:])
        strata = np.full(n_rows + 1, -1, np.int32)
        strata[rows] = base.strata
        return cls(grouping, segments, strata[segments.rows])

    def bands(self, host: Device, matrix: Matrix, part: slice, hardware: Hardware) -> list[Band]:
        """The planes of a run of the table's columns, from `learn_table` or as genotypes."""
        grouping, rows, limit = self.grouping, self.segments.rows, hardware.memory_limit
        host.budget.reserve(PLANES, 0)
        before, plane_bytes = dict(host.budget.reserved), 2 * len(rows) // 8  # bands are copies

        def pack(block: DenseBlock, start: int = part.start) -> list[Packed]:
            block = replace(pool_rare(block, MOST_VALUES), columns=block.columns + start)
            has_order = grouping.is_ordered[block.columns]
            return planes.pack_block(block, rows, grouping.omit_missing, has_order, grouping.left_out)

        if isinstance(matrix, PackedGenotypes):  # only a few variants at a time are more than two bits a call
            host.budget.reserve(PLANES, 3 * matrix.shape[1] * plane_bytes)
            rows, most = np.append(block_rows(matrix), -1)[rows], 8 * host.budget.cells(host.threads)
            runs = pieces(matrix.shape[1], most // max(len(rows), matrix.n_stored))
            parts: Any = host.map(lambda run: pack(read_block(matrix[:, run]), part.start + run.start), runs)
        else:
            binned = grouping.bin(host, matrix, part)
            host.budget.reserve(PLANES, int(binned.bins.size.clip(max=MOST_VALUES).sum()) * plane_bytes)
            parts = map_codes(pack, binned)
        most_bytes = BAND_BYTES if limit is None else min(parse_size(limit) // 8, BAND_BYTES)
        bands = planes.make_bands(chain.from_iterable(parts), self.segments, most_bytes)
        host.budget.reserved = before  # the binned table ends here
        host.budget.reserve(PLANES, sum(band.bits.nbytes + band.margins.nbytes for band in bands))
        return bands

    def outline(self, band: Band, with_digest: bool) -> Outline:
        digest = hashlib.sha256(bytes(band.kind))
        for array in (*band.arrays, self.segments.weights, self.segments.tails) if with_digest else ():
            digest.update(np.ascontiguousarray(array).data)
        tables = [band.margins]
        for stratum in large_strata(self.strata[self.strata >= 0]):
            tables.append(count_margins(band.bits, self.segments, self.strata == stratum))
        statistics = [self.single_statistics(margins[:, :, : band.kind.n_scored]) for margins in tables]
        leads, least = [], score_by_chance(1, len(self.grouping.is_ordered) + 1)
        for by_stratum, terms in enumerate(filter(None, (statistics[:1], statistics[1:]))):
            degrees = len(terms) * (band.kind.n_scored - 1) * len(self.segments.tails)
            scores = np.sqrt(np.sum(terms, axis=0)[: len(band.columns)]) - math.sqrt(degrees)
            found = np.flatnonzero(scores >= least)
            leads += [(scores[i], int(band.columns[i]), by_stratum > 0) for i in found]
        return Outline(band.kind, len(band.columns), digest.digest(), sorted(leads)[-MOST_LEADS:])

    def single_statistics(self, margins: NDArray[np.int32]) -> Any:
        """Each column's chi-squared for an effect alone, made as a pair's is."""
        weights, sums = margins[:, :1] + 1.0, margins[:, 1:]
        departures = sums - weights * (sums.sum(axis=2, keepdims=True) / weights.sum(axis=2, keepdims=True))
        terms = departures**2 / (weights + self.segments.tails[:, None, None] * abs(departures))
        return terms.sum(axis=(1, 2)).ravel() / self.segments.scale


def open_device(hardware: Hardware, n_rows: int, n_pairs: float, matrix: Matrix = None) -> Device:
    """A device that suits so many pairs. A table of bytes is taken to hold genotypes."""
    n_values = 3 if matrix is None or matrix.dtype.itemsize == 1 else QUARTILES
    cells = n_pairs * (2 * n_values**2 + (n_values - 1) ** 2 * n_rows / WORD / WORDS_PER_CELL)
    on_gpu = hasattr(matrix, "__cuda_array_interface__")
    return hardware.open(cells, matrix if on_gpu else None, may_copy=True)
