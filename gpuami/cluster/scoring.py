"""Scoring on a cluster. Each worker examines or prepares its own columns, and then takes blocks of pairs."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations_with_replacement, islice, product
from operator import itemgetter
from typing import Any

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from gpuami.cluster.columns import ShardedTable, shard_table
from gpuami.cluster.workers import own_share
from gpuami.data.labels import encode_labels
from gpuami.devices import Hardware, open_numpy
from gpuami.devices.planes import ScoredPairs
from gpuami.scoring.columns import read_columns
from gpuami.scoring.findings import Request, examine
from gpuami.scoring.pairs.interactions import LocalColumns, Place
from gpuami.scoring.pairs.pairwise import Scored, empty_result, score_here
from gpuami.scoring.pairs.planes import Band
from gpuami.scoring.pairs.scan import BestPairs, PairScan
from gpuami.scoring.pairs.screen import Outline, PairScreen, open_device
from gpuami.scoring.ranking import Findings, Ranking
from gpuami.scoring.targets import encode_strata

TASKS_PER_WORKER = 16  # that are sent at once, so that workers seldom wait for the last of them


def examine_shard(matrix: Any, part: slice, job: Any, hardware: Hardware) -> Findings:
    target, strata, request, is_ordered = job
    return examine(matrix, target, strata, request, ~is_ordered[part], own_share(hardware)).findings


def examine_distributed(
    X: Any, y: Any, strata: Any, request: Request, categorical_features: Any, hardware: Hardware
) -> Ranking:
    """`examine` for a Dask array, or for genotypes, of which each worker reads its own from their file."""
    schema, columns = shard_table(X, categorical_features)
    design = request.design(y, strata, X.shape[0])
    if request.groups is not None:
        request = replace(request, groups=encode_labels(request.groups, name="groups")[1])
    strata = None if strata is None else encode_strata(strata, design.target)
    job = columns.workers.share((design.target, strata, request, schema.is_ordered))
    parts = columns.workers.gather(columns.each(examine_shard, job, hardware))
    joined = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
    return Ranking(schema, design, joined, X)


def score_block(tables: list[tuple[Any, Any]], hardware: Hardware, *settings: Any) -> Scored:
    return score_here(tables, own_share(hardware), *settings)


def pairwise_distributed(
    tables: list[tuple[Any, Any]], hardware: Hardware, average_method: str, max_bins: int | None
) -> Scored:
    """`score_here`, in a block for each two stripes."""
    schemas, sharded = zip(*(shard_table(*table) for table in tables), strict=True)
    first, second, suspects = sharded[0], sharded[-1], [set[int]() for _ in tables]
    workers, out = first.workers, empty_result(first.shape, second.shape)

    def block(i: int, j: int) -> Future:
        given = [(first.matrices[i], schemas[0].categorical[first.parts[i]])]
        if first is not second or i != j:
            given += [(second.matrices[j], schemas[-1].categorical[second.parts[j]])]
        return workers.submit(None, score_block, given, hardware, average_method, max_bins)

    sides = range(len(first.parts)), range(len(second.parts))
    places = combinations_with_replacement(sides[0], 2) if first is second else product(*sides)
    waiting = deque((first.parts[i], second.parts[j], block(i, j)) for i, j in places)
    while waiting:
        rows, columns, future = waiting.popleft()
        (found,) = workers.gather([future])
        out[rows, columns] = found.scores
        if first is second:
            out[columns, rows] = found.scores.T
        suspects[0].update(rows.start + j for j in found.suspects[0])
        suspects[-1].update(columns.start + j for j in found.suspects[-1])
    return Scored(out, list(schemas), list(map(list, suspects)), first.shape[0])


def read_stripe(matrix: Any, columns: NDArray[np.intp]) -> NDArray[Any]:
    return read_columns(host := open_numpy(1, None), host.hold(matrix), columns)


def pack_stripe(
    matrix: Any, part: slice, screen: PairScreen, hardware: Hardware, with_digests: bool
) -> tuple[list[Band], list[Outline]]:
    host = open_device(own_share(hardware), *matrix.shape).host
    bands = screen.bands(host, host.hold(matrix), part, hardware)
    return bands, [screen.outline(band, with_digests) for band in bands]


def scan_bands(
    screen: PairScreen, bands: list[Band], limits: Any, hardware: Hardware, n_pairs: float
) -> ScoredPairs:
    """The best pairs of one band with itself, or of two."""
    device, best = open_device(own_share(hardware), len(screen.strata), n_pairs), BestPairs(*limits)
    with device.active():
        PairScan(device, screen.segments).run(bands[0], bands[-1], best)
    return best.pairs


class ShardedColumns(LocalColumns):
    """Bands travel between workers. Only the columns of the best pairs come back."""

    def __init__(self, table: ShardedTable, hardware: Hardware) -> None:
        self.table, self.hardware, self.shape, self.workers = table, hardware, table.shape, table.workers
        self.host = replace(hardware, device="numpy").open(0).host

    def read(self, columns: NDArray[np.intp]) -> NDArray[Any]:
        return self.table.read(read_stripe, columns)

    def pack(self, screen: PairScreen, with_digests: bool) -> list[Outline]:
        workers, self.screen = self.workers, self.workers.share(screen)
        packed, outlined = workers.unzip(
            self.table.each(pack_stripe, self.screen, self.hardware, with_digests)
        )
        outlines = workers.gather(outlined)
        # Bands are sorted as in a search in one process, so that the same column of each pair comes first.
        found = sorted((band.kind, i, j) for i, own in enumerate(outlines) for j, band in enumerate(own))
        self.futures = [workers.submit(i, itemgetter(j), packed[i]) for _, i, j in found]
        return [outlines[i][j] for _, i, j in found]

    def scan(self, screen: PairScreen, waiting: Iterable[Place], best: BestPairs) -> Iterator[Place]:
        workers, waiting = self.workers, iter(waiting)
        share = self.hardware, self.shape[1] ** 2 / (2 * len(workers))
        while wave := list(islice(waiting, TASKS_PER_WORKER * len(workers))):
            limits = best.length, best.longest, best.promising, best.floor
            bands = ([self.futures[i] for i in dict.fromkeys(place)] for place in wave)
            started = [workers.submit(None, scan_bands, self.screen, two, limits, *share) for two in bands]
            for place, future in zip(wave, started, strict=True):
                best.add(workers.gather([future])[0])
                yield place
