"""A search of every pair of columns for interactions: its input, its checkpoints and its result."""

import hashlib
import math
import time
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.bin_edges import BinRule
from gpuami.data.binning import bin_matrix, carry_over
from gpuami.data.genotypes import PackedGenotypes
from gpuami.devices import Hardware
from gpuami.devices.base import Device, Matrix
from gpuami.devices.memory import Budget, parse_size
from gpuami.devices.planes import Band, BandPair, ColumnKind
from gpuami.files.atomic import atomic_write
from gpuami.rules.common import MULTIWAY, Objective
from gpuami.scoring.evaluator import check_choice, make_objective
from gpuami.scoring.loglinear import GROUPS, log_p_values
from gpuami.scoring.planes import BAND_BYTES, Segments, make_bands, pack_genotypes, pack_matrix
from gpuami.scoring.shortlist import PAIR, Scan, Shortlist
from gpuami.scoring.targets import Target, encode_strata

Progress = Callable[[int, int], None]

ROWS_PER_CELL = 10  # that the default bins leave in a pair's table, where there are rows enough
FINER_FROM = 3_000, 12_000, 48_000  # rows, at each of which the default bins double in number
MOST_WHOLE_NUMBERS = 16
MOST_VALUES = 32  # of a column; a pair costs the product of its columns' values
MOST_QUANTILES = 16  # the classes of a numeric target
FINE_BINS = 4096  # in which a numeric target is ranked within strata
SPARE_PAIRS = 1000  # the shortlist is ranked by gain, and the result by p-value, so it holds more
SAVE_SECONDS = 1.0
HEADER = b"gpuami interactions checkpoint 1\n"
PLANES = "the bit planes"
WORDS_PER_CELL = 20  # NumPy counts this many in the time that it takes to score a cell


def quantiles_within(codes: NDArray[np.int32], strata: NDArray[np.int32], count: int) -> NDArray[np.int64]:
    """The quantile of each row's middle rank within its stratum."""
    keys = strata.astype(np.int64) << 32 | codes
    ordered, sizes = np.sort(keys), np.bincount(strata)
    twice_rank = np.searchsorted(ordered, keys) + np.searchsorted(ordered, keys, side="right")
    return count * (twice_rank - 2 * (sizes.cumsum() - sizes)[strata]) // (2 * sizes[strata])


@dataclass(frozen=True)
class Search:
    """All that a search needs besides the columns. It is small enough to send to every worker.

    Attributes:
        segments: The rows by stratum and class.
        ordered: Whether the classes are quantiles of a numeric target.
        rule: How columns are cut, with none marked as categorical.
        is_fine: Whether its bins are tested in groups.
    """

    segments: Segments
    n_classes: int
    ordered: bool
    top: int
    omit_missing: bool
    rule: BinRule
    is_fine: bool
    hardware: Hardware

    @classmethod
    def of(
        cls, n: int, y: Any, strata: Any, hardware: Hardware, *, top: int, missing: str, max_bins: int | None
    ) -> "Search":
        check_choice("missing", missing, ("value", "omit"))
        if not isinstance(top, Integral) or top < 1:
            raise ValueError(f"top must be a whole number from 1 up, not {top!r}")
        rule = BinRule.of(max_bins, np.zeros(0, bool), n, whole_tables=True)
        fine, side = GROUPS << bisect(FINER_FROM, n), math.isqrt(n // ROWS_PER_CELL)
        if max_bins is None:
            bins = min(max(side, 2), fine)
            rule = replace(rule, bins=bins, whole_numbers=max(min(side, MOST_WHOLE_NUMBERS), 3))
        elif max_bins > MOST_VALUES:
            raise ValueError(f"max_bins can be at most {MOST_VALUES} for interactions, not {max_bins}")
        target = Target.of(y, n, FINE_BINS)
        stratum, labels = encode_strata(strata, target), target.codes.astype(np.int64)
        if len(target.classes) < 2:
            raise ValueError("y has only one value, so nothing can interact in telling its values apart.")
        if target.is_numeric:
            labels = quantiles_within(target.codes, stratum, min(fine, MOST_QUANTILES))
        elif len(target.classes) > max(n // 2, 2):
            raise ValueError(
                f"y has {len(target.classes):,} classes in {n:,} rows. If it is a measurement, pass floats."
            )
        n_classes = int(labels.max()) + 1
        segment = stratum.astype(np.int64) * n_classes + labels
        sizes = np.bincount(segment, minlength=(int(stratum.max()) + 1) * n_classes)
        segments = Segments.of(np.argsort(segment, kind="stable"), sizes)
        return cls(
            segments,
            n_classes,
            target.is_numeric,
            int(top),
            missing == "omit",
            rule,
            max_bins is None,
            hardware,
        )

    def open(self, n_pairs: float, matrix: Matrix = None) -> Device:
        """A device that suits so many pairs. A table of bytes is taken to hold genotypes."""
        n_values = 3 if matrix is None or matrix.dtype.itemsize == 1 else self.rule.bins
        words = (n_values - 1) ** 2 * int(self.segments.first_word[-1])
        cells = n_pairs * (n_values**2 * len(self.segments.sizes) + words / WORDS_PER_CELL)
        return self.hardware.open(
            cells, matrix if hasattr(matrix, "__cuda_array_interface__") else None, may_copy=True
        )

    def objective(self, device: Device) -> Objective:
        return make_objective(device, "gain", "arithmetic", int(self.segments.sizes.sum()), 1)

    def shortlist(self, floor: float = -math.inf) -> Shortlist:
        return Shortlist(2 * self.top + SPARE_PAIRS, floor)

    def bands(self, device: Device, matrix: Matrix, categorical: NDArray[np.bool_]) -> list[Band]:
        """The planes of a matrix from `learn_table`, or of genotypes."""
        (n, d), segments, limit = matrix.shape, self.segments, self.hardware.memory_limit
        before, plane_bytes = dict(device.budget.reserved), len(segments.rows) // 8
        if isinstance(matrix, PackedGenotypes):
            device.host.budget.reserve(PLANES, 2 * 3 * d * plane_bytes)  # they are copied into bands
            parts = pack_genotypes(device.host, matrix, segments, self.omit_missing)
        else:
            objective, rule = self.objective(device), replace(self.rule, categorical=categorical)
            binned = bin_matrix(device, matrix, np.arange(n, dtype=np.int32), rule, np.full(d, MULTIWAY))
            device.host.budget.reserve(
                PLANES, 2 * int(binned.bins.size.clip(max=MOST_VALUES).sum()) * plane_bytes
            )
            options = {"omit_missing": self.omit_missing, "is_fine": self.is_fine}
            parts = pack_matrix(binned, objective, segments, MOST_VALUES, **options)
        bands = make_bands(
            parts, segments, BAND_BYTES if limit is None else min(parse_size(limit) // 8, BAND_BYTES)
        )
        device.budget.reserved = before  # the binned table ends here
        device.host.budget.reserve(PLANES, sum(band.bits.nbytes + band.margins.nbytes for band in bands))
        return bands

    def scan(self, device: Device, objective: Objective, first: Band, second: Band, best: Shortlist) -> None:
        Scan(device, objective, BandPair(first, second, self.n_classes), self.ordered, best).run()


class Outline(NamedTuple):
    """What `run_search` needs to know of a band, which may lie on another machine."""

    kind: ColumnKind
    n_columns: int
    digest: bytes

    @classmethod
    def of(cls, band: Band, with_digest: bool) -> "Outline":
        digest = hashlib.sha256(bytes(band.kind))
        for array in (band.columns, band.bits, band.margins) if with_digest else ():
            digest.update(array.data)
        return cls(band.kind, len(band.columns), digest.digest())


def is_checkpoint(path: Path) -> bool:
    """Only a regular file is opened to find out. A link may stand for anything, as /dev/stdout does."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER


def check_replaceable(path: Path) -> None:
    """Refuses all but a checkpoint, a new name, or an empty file such as `mktemp` makes."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise ValueError(f"{path} is not a regular file, so it cannot hold a checkpoint; choose another")
    if path.exists() and path.stat().st_size and not is_checkpoint(path):
        raise ValueError(f"{path} is not the checkpoint of a scan, and would be overwritten")


@dataclass(frozen=True)
class Checkpoint:
    """A file with a search's shortlist so far. One that is damaged, or from another search, is ignored.

    Attributes:
        search: A digest of all that the shortlist depends on.
    """

    path: Path
    search: bytes

    def load(self, best: Shortlist) -> int:
        """Fills the shortlist, and returns the pairs of bands that are done."""
        check_replaceable(self.path)
        state = self.path.read_bytes()[len(HEADER) :] if is_checkpoint(self.path) else b""
        body = state[32:]
        if state[:32] != hashlib.sha256(self.search + body).digest():
            return 0
        best.add(np.frombuffer(body[8:], PAIR))
        return int.from_bytes(body[:8])

    def save(self, best: Shortlist, n_done: int) -> None:
        body = n_done.to_bytes(8) + best.pairs.tobytes()
        check_replaceable(self.path)
        with atomic_write(self.path, "wb") as file:
            file.write(HEADER + hashlib.sha256(self.search + body).digest() + body)


def band_pairs(n_bands: int) -> Iterator[tuple[int, int]]:
    return ((first, second) for second in range(n_bands) for first in range(second + 1))


def run_search(
    search: Search,
    outlines: Sequence[Outline],
    scan: Callable[[Iterable[tuple[int, int]], Shortlist], Iterable[tuple[int, int]]],
    checkpoint: Path | None,
    progress: Progress | None,
) -> NDArray[np.void]:
    """The shortlist of all pairs. `scan` adds each pair of bands to it in turn, and then yields that pair."""
    best, saved, n_done = search.shortlist(), None, 0
    if checkpoint is not None:
        settings = repr((search.n_classes, search.ordered, best.length)).encode()
        digest = hashlib.sha256(b"".join([settings, *(outline.digest for outline in outlines)]))
        saved = Checkpoint(checkpoint, digest.digest())
        n_done = saved.load(best)

    def n_pairs(first: int, second: int) -> int:
        k = outlines[first].n_columns
        return math.comb(k, 2) if first == second else k * outlines[second].n_columns

    waiting, report = band_pairs(len(outlines)), progress or (lambda done, total: None)
    total = math.comb(sum(outline.n_columns for outline in outlines), 2)
    report(done := sum(n_pairs(*bands) for bands in islice(waiting, n_done)), total)
    last_saved = time.monotonic()
    for bands in scan(waiting, best):
        n_done += 1
        if saved is not None and time.monotonic() - last_saved >= SAVE_SECONDS:
            saved.save(best, n_done)
            last_saved = time.monotonic()
        report(done := done + n_pairs(*bands), total)
    return best.pairs


def search_here(
    search: Search, matrix: Matrix, categorical: NDArray[np.bool_], budget: Budget, **run_options: Any
) -> NDArray[np.void]:
    """`run_search` on one device. `budget` has paid for `matrix`."""
    device = search.open(matrix.shape[1] ** 2 / 2, matrix)
    carry_over(budget, device)
    with device.active():
        bands, objective = search.bands(device, matrix, categorical), search.objective(device)

        def scan(waiting: Iterable[tuple[int, int]], best: Shortlist) -> Iterator[tuple[int, int]]:
            for first, second in waiting:
                search.scan(device, objective, bands[first], bands[second], best)
                yield first, second

        outlines = [Outline.of(band, run_options["checkpoint"] is not None) for band in bands]
        return run_search(search, outlines, scan, **run_options)


def best_pairs(search: Search, pairs: NDArray[np.void]) -> dict[str, NDArray[Any]]:
    """The columns of the result, from the shortlist."""
    log_p = log_p_values(pairs["statistic"], pairs["degrees"])
    order = np.lexsort((pairs["second"], pairs["first"], log_p))[: search.top]
    sizes = search.segments.sizes.reshape(-1, search.n_classes)
    entropy = -(sizes * np.log(sizes.clip(min=1) / sizes.sum(axis=1, keepdims=True))).sum()
    return {
        "first": pairs["first"][order],
        "second": pairs["second"][order],
        "score": (-log_p[order] - 1) / max(entropy, 1.0),  # by chance, -ln p averages 1
        "p_value": np.exp(log_p[order]).clip(min=np.finfo(np.float64).tiny),
    }
