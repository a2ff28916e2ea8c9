"""The search for interactions: a scan that screens every pair, and then a regression for each of the best."""

import hashlib
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.binning import carry_over
from gpuami.data.phrases import counted
from gpuami.data.schema import Schema
from gpuami.devices import Hardware
from gpuami.devices.auto import restartable
from gpuami.devices.base import Matrix
from gpuami.devices.memory import Budget
from gpuami.scoring.columns import read_columns
from gpuami.scoring.evaluator import check_choice
from gpuami.scoring.pairs.confirmation import standardised
from gpuami.scoring.pairs.planes import Band
from gpuami.scoring.pairs.regression import repeatable
from gpuami.scoring.pairs.scan import BestPairs, Checkpoint, PairScan, score_by_chance
from gpuami.scoring.pairs.screen import MOST_LEADS, Grouping, Outline, PairScreen, open_device
from gpuami.scoring.pairs.study import Study
from gpuami.scoring.targets import Target

Progress = Callable[[int, int], None]
Place = tuple[int, int]  # two bands

TOP = 100
SPARE_PAIRS = 50  # the screen and the p-values differ in their order, so more are confirmed than listed
PROMISING = 40  # a pair is confirmed if chance would give at most so many as good; 800 times Bonferroni's 5%
SAVE_SECONDS = 1.0


class LocalColumns:
    """A matrix from `learn_table`, or genotypes, in this process. `budget` has paid for it.

    A subclass stands for a table on a cluster. `host` is always a device on this machine.
    """

    def __init__(self, matrix: Matrix, budget: Budget, hardware: Hardware, is_scanned: bool) -> None:
        n, d = self.shape = matrix.shape
        self.open = partial(open_device, hardware, n, d * d / 2 if is_scanned else d, matrix)
        self.host, self.hardware, self.bands = (device := self.open()).host, hardware, list[Band]()
        carry_over(budget, device)
        self.matrix = self.host.hold(matrix)

    def read(self, columns: NDArray[np.intp]) -> NDArray[Any]:
        return read_columns(self.host, self.matrix, columns)

    def pack(self, screen: PairScreen, with_digests: bool) -> list[Outline]:
        """Makes the bands anew, in order of kind and then of column."""
        self.bands.clear()
        self.bands += screen.bands(self.host, self.matrix, slice(0, self.shape[1]), self.hardware)
        return self.host.map(lambda band: screen.outline(band, with_digests), self.bands)

    def scan(self, screen: PairScreen, waiting: Iterable[Place], best: BestPairs) -> Iterator[Place]:
        """Adds each pair of bands to `best` in turn, and then yields it."""
        carry_over(self.host.budget, device := self.open())
        with device.active():
            scan = PairScan(device, screen.segments)
            for first, second in waiting:
                scan.run(self.bands[first], self.bands[second], best)
                yield first, second


@dataclass(frozen=True)
class Query:
    """The settings of `gpuami.interactions`."""

    top: int | None = None
    missing: str = "omit"
    max_bins: int | None = None
    clump: float | None = None
    checkpoint: Path | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("value", "omit"))
        if self.top is not None and (not isinstance(self.top, Integral) or self.top < 1):
            raise ValueError(f"top must be a whole number from 1 up, not {self.top!r}")
        if self.clump is not None and not (isinstance(self.clump, Real) and 0 < self.clump <= 1):
            raise ValueError(f"clump must be a squared correlation above 0 and up to 1, not {self.clump!r}")

    def best_pairs(self, n_pairs: int) -> BestPairs:
        """Clumps take many pairs each, so they need more."""
        length, is_clumped = (self.top or TOP) + SPARE_PAIRS, self.clump is not None
        longest = length * (100 if is_clumped else 3)
        return BestPairs(length * (1 + is_clumped), longest, score_by_chance(PROMISING, n_pairs))


class FoundPairs(NamedTuple):
    """The result's columns, with positions in `first` and `second`; and the pairs that it is the best of."""

    table: dict[str, NDArray[Any]]
    n_pairs: int
    study: Study


@restartable
def scan_all(
    columns: LocalColumns, screen: PairScreen, outlines: Sequence[Outline], search: Query
) -> tuple[BestPairs, int]:
    """The best of all pairs, and their number."""
    total = math.comb(sum(outline.n_columns for outline in outlines), 2)
    best, saved, n_done = search.best_pairs(total), None, 0
    if search.checkpoint is not None:
        settings = repr((best.length, best.longest)).encode()
        digest = hashlib.sha256(b"".join([settings, *(outline.digest for outline in outlines)]))
        saved = Checkpoint(search.checkpoint, digest.digest())
        n_done = saved.load(best)

    def n_pairs(first: int, second: int) -> int:
        k = outlines[first].n_columns
        return math.comb(k, 2) if first == second else k * outlines[second].n_columns

    waiting = ((first, second) for second in range(len(outlines)) for first in range(second + 1))
    report = search.progress or (lambda done, total: None)
    report(done := sum(n_pairs(*place) for place in islice(waiting, n_done)), total)
    last_saved = time.monotonic()
    for place in columns.scan(screen, waiting, best):
        n_done += 1
        if saved is not None and time.monotonic() - last_saved >= SAVE_SECONDS:
            saved.save(best, n_done)
            last_saved = time.monotonic()
        report(done := done + n_pairs(*place), total)
    return best, total


def clumps(study: Study, pairs: NDArray[np.intp], least: float, count: int) -> tuple[list[int], list[int]]:
    """The first `count` pairs that lie in no earlier one's clump, and how many others lie in each one's.

    A pair does if each of its columns has a squared correlation above `least` with one of the other's.
    """
    columns, places = np.unique(pairs, return_inverse=True)
    rows = study.grouping.rule.sample(study.rows)
    study.host.budget.reserve("clumping", 4 * len(columns) * len(rows))
    units = np.empty((len(columns), len(rows)), np.float32)
    for batch in study.batches(len(columns)):
        units[batch] = [standardised(values[rows])[0] for values in study.read(columns[batch])]
    units /= np.sqrt(np.einsum("ij,ij->i", units, units))[:, None].clip(min=1e-9)
    leads, sizes, is_free = list[int](), [], np.ones(len(pairs), bool)
    while len(leads) < count and is_free.any():
        leads.append(lead := int(is_free.argmax()))
        is_free[lead] = False
        # Its shape is (pairs, their two columns, the lead's two).
        near = ((units @ units[places[lead]].T) ** 2).clip(max=1)[places] > least
        members = is_free & (near[:, 0, 0] & near[:, 1, 1] | near[:, 0, 1] & near[:, 1, 0])
        sizes.append(int(members.sum()))
        is_free &= ~members
    return leads, sizes


def find_interactions(
    columns: LocalColumns,
    schema: Schema,
    search: Query,
    y: Any,
    strata: Any,
    covariates: Any,
    pairs: Any,
    named: Any = (),
) -> FoundPairs:
    """`pairs` is None, or positions with shape (pairs, 2). `named` are the columns that are covariates."""
    n = columns.shape[0]
    grouping = Grouping.of(schema, n, search.max_bins, np.array(named, np.intp), search.missing == "omit")
    with repeatable():
        study = Study(columns.host, columns.read, grouping, Target.of(y, n), strata, covariates)
        while True:
            screen = PairScreen.of(grouping, study.base, study.rows, n)
            outlines = columns.pack(screen, search.checkpoint is not None)
            leads = sorted((lead for outline in outlines for lead in outline.leads), reverse=True)
            if not study.add_strong(leads[:MOST_LEADS]):
                break
    if pairs is None:
        best, n_pairs = scan_all(columns, screen, outlines, search)
        pairs, top = np.column_stack(best.pairs[:2]).astype(np.intp), search.top or TOP
        is_crowded = len(pairs) == best.longest < n_pairs
    else:
        n_pairs, top, is_crowded = len(pairs), search.top or len(pairs), False
    with repeatable():
        found = np.array(list(study.confirm(pairs))).reshape(-1, 4)
        order = np.lexsort((pairs[:, 1], pairs[:, 0], found[:, 0]))
        pairs, (log_p, beta, error, n_used) = pairs[order], found[order].T
        p_values = np.exp(log_p).clip(min=np.finfo(np.float64).tiny)
        # Benjamini and Hochberg's, with 1 for the p-value of each pair that was not confirmed.
        q_values = np.minimum.accumulate((p_values * n_pairs / np.arange(1, len(pairs) + 1))[::-1])[::-1]
        table = {
            "first": pairs[:, 0],
            "second": pairs[:, 1],
            "score": (-log_p - 1) / study.entropy,
            "p_value": p_values,
            "q_value": q_values.clip(max=1),
            "beta": beta * study.unit,
            "standard_error": error * study.unit,
            "n": n_used.astype(np.int64),
        }
        if search.clump is None:
            return FoundPairs({name: cells[:top] for name, cells in table.items()}, n_pairs, study)
        listed, sizes = clumps(study, pairs, search.clump, top)
    if is_crowded and len(listed) < top:
        formed = counted(len(listed), "clump")
        warnings.warn(f"The best {len(pairs):,} pairs form only {formed}; raise top for more.", stacklevel=3)
    table = {name: cells[listed] for name, cells in table.items()} | {"clumped": np.array(sizes, np.int64)}
    return FoundPairs(table, n_pairs, study)
