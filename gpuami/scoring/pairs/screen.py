"""What the scan for interactions looks at: the base model's residuals, summed over each pair's cells."""

import hashlib
import math
from dataclasses import dataclass, replace
from itertools import chain
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_matrix
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.schema import Schema
from gpuami.devices import Hardware
from gpuami.devices.base import Device, Matrix
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.memory import parse_size
from gpuami.devices.planes import WORD, tile_bytes
from gpuami.rules.common import MULTIWAY, Objective
from gpuami.rules.pairs import Interaction
from gpuami.scoring.evaluator import make_objective
from gpuami.scoring.pairs import planes
from gpuami.scoring.pairs.planes import BAND_BYTES, Band, ColumnKind, Segments
from gpuami.scoring.pairs.regression import TINY, Floats, Regression
from gpuami.scoring.pairs.scan import Scan, Shortlist

ROWS_PER_CELL = 10  # that the default bins leave in a pair's table, where there are rows enough
QUARTILES = 4
MOST_WHOLE_NUMBERS = 16
MOST_VALUES = 32  # of a column; a pair costs the product of its columns' values
LOST_SHARE, LOST_ROWS = 0.05, 100  # the most of the residuals' variance that segments may lose, either way
LARGE_STRATUM = 30  # rows, from which a column may have an effect of its own in one
MOST_LEADS = 256  # single columns that are tried at a time
PLANES = "the bit planes"
WORDS_PER_CELL = 20  # NumPy counts this many in the time that it takes to score a cell


def score_by_chance(count: float, n_tests: int) -> float:
    """About the score, as `score_interaction` gives it, that so many of so many tests reach by chance."""
    return -NormalDist().inv_cdf(count / n_tests / 2) - 1 if count < n_tests else -math.inf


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
    def of(
        cls, schema: Schema, n: int, max_bins: int | None, left_out: Any, omit_missing: bool
    ) -> "Grouping":
        rule = BinRule.of(max_bins, schema.categorical, n, whole_tables=True)
        if max_bins is None:
            side = math.isqrt(n // ROWS_PER_CELL)
            bins, whole_numbers = min(max(side, 2), QUARTILES), max(min(side, MOST_WHOLE_NUMBERS), 3)
            rule = replace(rule, bins=bins, whole_numbers=whole_numbers)
        elif max_bins > MOST_VALUES:
            raise ValueError(f"max_bins can be at most {MOST_VALUES} for interactions, not {max_bins}")
        return cls(rule, schema.is_ordered, left_out, omit_missing)

    def bin(self, host: Device, matrix: Matrix, columns: Any) -> tuple[BinnedMatrix, Objective]:
        """`matrix` holds those of the table's columns."""
        (n, d), rule = matrix.shape, replace(self.rule, categorical=self.rule.categorical[columns])
        objective = make_objective(host, "gain", "arithmetic", n, 1)
        return bin_matrix(host, matrix, np.arange(n, dtype=np.int32), rule, np.full(d, MULTIWAY)), objective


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
class Screen:
    """All that a scan needs besides the columns. It is small enough to send to every worker.

    Attributes:
        strata: That of each bit of a plane, or -1.
    """

    grouping: Grouping
    segments: Segments
    measure: Interaction
    strata: NDArray[np.int32]

    @classmethod
    def of(cls, grouping: Grouping, base: Regression, rows: NDArray[np.intp], n_rows: int) -> "Screen":
        """`rows` are those of the table's `n_rows` that `base` was fitted to."""
        residuals, n = base.residuals[::-1], len(rows)
        residuals = residuals / (residuals.std(axis=1, keepdims=True) + TINY)
        parts = divide_rows(residuals, 4 * len(residuals) + 8 + n // (8 * WORD))
        sizes, order = np.array([len(part) for part in parts]), np.concatenate(parts)
        variances = base.solver.weights.sum(axis=0) / base.stretch
        means = np.array([np.vstack([variances[part], residuals[:, part]]).mean(axis=1) for part in parts]).T
        # The layers are made independent, with the rarest class first, so that their statistics add.
        roots = np.sqrt(sizes / n)
        layers = np.linalg.qr((means[1:] * roots).T)[0].T / roots
        skew, kurtosis = layers**3 @ sizes / n, layers**4 @ sizes / n
        tails, scale = np.sqrt(np.maximum(skew**2, kurtosis - 3)) / 3, 2**30 / n  # no sum leaves an int32
        weights = np.rint(scale * np.vstack([means[0] / variances.mean(), layers]))
        segments, strata = Segments.of(rows[order], sizes, weights), np.full(n_rows + 1, -1, np.int32)
        strata[rows] = base.strata
        return cls(grouping, segments, Interaction(tails, scale), strata[segments.rows])

    def bands(self, host: Device, matrix: Matrix, part: slice, hardware: Hardware) -> list[Band]:
        """The planes of a run of the table's columns, from `learn_table` or as genotypes."""
        grouping, segments, limit = self.grouping, self.segments, hardware.memory_limit
        how = segments, grouping.omit_missing, grouping.is_ordered[part]
        host.budget.reserve(PLANES, 0)
        before, column_bytes = dict(host.budget.reserved), 2 * len(segments.rows) // 8  # bands are copies
        if isinstance(matrix, PackedGenotypes):
            host.budget.reserve(PLANES, 3 * matrix.shape[1] * column_bytes)
            parts: Any = planes.pack_genotypes(host, matrix, *how)
        else:
            binned, objective = grouping.bin(host, matrix, part)
            host.budget.reserve(PLANES, int(binned.bins.size.clip(max=MOST_VALUES).sum()) * column_bytes)
            parts = planes.map_codes(
                lambda codes: planes.pack_codes(codes, *how), binned, objective, MOST_VALUES
            )

        def numbered(packed: planes.Packed) -> planes.Packed:
            kept = ~np.isin(columns := packed.columns + part.start, grouping.left_out)
            return packed._replace(columns=columns[kept], bits=packed.bits[kept])

        most_bytes = BAND_BYTES if limit is None else min(parse_size(limit) // 8, BAND_BYTES)
        bands = planes.make_bands(map(numbered, chain.from_iterable(parts)), segments, most_bytes)
        host.budget.reserved = before  # the binned table ends here
        host.budget.reserve(PLANES, sum(band.bits.nbytes + band.margins.nbytes for band in bands))
        return bands

    def outline(self, band: Band, with_digest: bool) -> Outline:
        digest = hashlib.sha256(bytes(band.kind))
        for array in (*band.arrays, self.segments.weights, self.measure.tails) if with_digest else ():
            digest.update(array.data)
        tables = [band.margins]
        for stratum in large_strata(self.strata[self.strata >= 0]):
            tables.append(planes.count_margins(band.bits, self.segments, self.strata == stratum))
        statistics = [self.single_statistics(margins[:, :, : band.kind.n_scored]) for margins in tables]
        leads, least = [], score_by_chance(1, len(self.grouping.is_ordered) + 1)
        for by_stratum, terms in enumerate(filter(None, (statistics[:1], statistics[1:]))):
            degrees = len(terms) * (band.kind.n_scored - 1) * len(self.measure.tails)
            scores = np.sqrt(np.sum(terms, axis=0)[: len(band.columns)]) - math.sqrt(degrees)
            found = np.flatnonzero(scores >= least)
            leads += [(scores[i], int(band.columns[i]), by_stratum > 0) for i in found]
        return Outline(band.kind, len(band.columns), digest.digest(), sorted(leads)[-MOST_LEADS:])

    def single_statistics(self, margins: NDArray[np.int32]) -> Any:
        """Each column's chi-squared for an effect alone, made as a pair's is."""
        weights, sums = margins[:, :1] + 1.0, margins[:, 1:]
        departures = sums - weights * (sums.sum(axis=2, keepdims=True) / weights.sum(axis=2, keepdims=True))
        terms = departures**2 / (weights + self.measure.tails[:, None, None] * abs(departures))
        return terms.sum(axis=(1, 2)).ravel() / self.measure.scale

    def scan(self, scan: Scan, first: Band, second: Band, best: Shortlist) -> None:
        scan.device.budget.reserve("a tile of pairs", tile_bytes(scan.shape(first, second)) // 2)
        measure = self.measure._replace(tails=scan.device.send(self.measure.tails)[0])
        scan.run(first, second, measure, best.add, lambda: best.floor)


def open_device(hardware: Hardware, n_rows: int, n_pairs: float, matrix: Matrix = None) -> Device:
    """A device that suits so many pairs. A table of bytes is taken to hold genotypes."""
    n_values = 3 if matrix is None or matrix.dtype.itemsize == 1 else QUARTILES
    cells = n_pairs * (2 * n_values**2 + (n_values - 1) ** 2 * n_rows / WORD / WORDS_PER_CELL)
    on_gpu = hasattr(matrix, "__cuda_array_interface__")
    return hardware.open(cells, matrix if on_gpu else None, may_copy=True)
