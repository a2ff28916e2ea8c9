"""Pairs of columns on a cluster. Each worker prepares its own columns, and then takes blocks of pairs."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations_with_replacement, product
from operator import itemgetter
from typing import Any

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from gpuami.cluster.columns import ShardedTable, shard_table
from gpuami.cluster.workers import own_share
from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.intake import learn_table
from gpuami.data.schema import Schema
from gpuami.devices import Hardware, open_numpy
from gpuami.devices.memory import Budget
from gpuami.devices.planes import ScoredPairs
from gpuami.scoring.columns import read_columns
from gpuami.scoring.pairs.interactions import LocalColumns, Place
from gpuami.scoring.pairs.pairwise import BinnedLabelsWarning, empty_result, score_learnt
from gpuami.scoring.pairs.planes import Band
from gpuami.scoring.pairs.scan import BestPairs, PairScan
from gpuami.scoring.pairs.screen import Outline, PairScreen, open_device

TASKS_PER_WORKER = 3  # that are under way, so that none waits for the client


def score_block(
    tables: list[tuple[str, Schema, Any]], hardware: Hardware, settings: dict[str, Any]
) -> tuple[NDArray[np.float64], list[str]]:
    """A block of `pairwise_ami`, and the warnings that the client is to give."""
    budget, notes = Budget.of_host(hardware.memory_limit), list[str]()
    for i, (name, schema, matrix) in enumerate(tables):
        if isinstance(matrix, PackedGenotypes):
            tables[i] = name, schema, learn_table(matrix.unpack(), schema.categorical, budget)[1]
    return score_learnt(tables, budget, own_share(hardware), notes.append, **settings), notes


def pairwise_distributed(
    tables: dict[str, tuple[Any, Any]], hardware: Hardware, **settings: Any
) -> NDArray[np.float64]:
    sharded = {name: shard_table(*table) for name, table in tables.items()}
    first, second = sharded["X"][1], sharded.get("Y", sharded["X"])[1]
    workers, out = first.workers, empty_result(first.shape, second.shape)

    def stripe(name: str, i: int) -> tuple[str, Schema, Future]:
        schema, table = sharded[name]
        part = table.parts[i]
        names = [schema.name(j) for j in range(part.start, part.stop)]
        return name, Schema(schema.kinds[part], schema.categorical[part], names), table.matrices[i]

    def block(i: int, j: int) -> Future:
        given = [stripe("X", i), stripe("X" if first is second else "Y", j)]
        return workers.submit(
            None, score_block, given[: 1 if first is second and i == j else 2], hardware, settings
        )

    rows, columns = range(len(first.parts)), range(len(second.parts))
    places = combinations_with_replacement(rows, 2) if first is second else product(rows, columns)
    waiting, notes = {block(i, j): (first.parts[i], second.parts[j]) for i, j in places}, set()
    while waiting:
        place = waiting.pop(future := workers.first_done(waiting))
        ((out[place], noted),) = workers.gather([future])
        if first is second:
            out[place[::-1]] = out[place].T
        notes.update(noted)
    for note in sorted(notes):
        warnings.warn(note, BinnedLabelsWarning, stacklevel=4)
    return out


def read_stripe(matrix: Any, columns: NDArray[np.intp]) -> NDArray[Any]:
    host = open_numpy(1, None)
    return read_columns(host, host.hold(matrix), columns)


def pack_stripe(
    screen: PairScreen, matrix: Any, part: slice, hardware: Hardware, with_digests: bool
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
        found = [
            self.workers.submit(i, read_stripe, matrix, own - part.start)
            for i, matrix, part in self.table.shards
            if len(own := columns[(part.start <= columns) & (columns < part.stop)])
        ]
        return np.concatenate(self.workers.gather(found))

    def pack(self, screen: PairScreen, with_digests: bool) -> list[Outline]:
        workers, self.screen = self.workers, self.workers.share(screen)
        packed, outlined = workers.unzip(
            [
                workers.submit(i, pack_stripe, self.screen, matrix, part, self.hardware, with_digests)
                for i, matrix, part in self.table.shards
            ]
        )
        outlines = workers.gather(outlined)
        # Bands are sorted as in a search in one process, so that the same column of each pair comes first.
        found = sorted(
            (outline.kind, i, j) for i, own in enumerate(outlines) for j, outline in enumerate(own)
        )
        self.futures = [workers.submit(i, itemgetter(j), packed[i]) for _, i, j in found]
        return [outlines[i][j] for _, i, j in found]

    def scan(self, screen: PairScreen, waiting: Iterable[Place], best: BestPairs) -> Iterator[Place]:
        workers, started = self.workers, deque[tuple[Place, Future]]()
        share = self.hardware, self.shape[1] ** 2 / (2 * len(workers))

        def finish() -> Place:
            place, future = started.popleft()
            best.add(workers.gather([future])[0])
            return place

        for place in waiting:
            bands = [self.futures[i] for i in dict.fromkeys(place)]
            limits = best.length, best.longest, best.promising, best.floor
            started.append((place, workers.submit(None, scan_bands, self.screen, bands, limits, *share)))
            if len(started) >= TASKS_PER_WORKER * len(workers):
                yield finish()
        while started:
            yield finish()
