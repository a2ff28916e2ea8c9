"""The engine that `grow` drives when the columns are on many workers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from gpuami.cluster.columns import ShardedTable
from gpuami.cluster.shard import SentLevel, Shard, planes_of, split_to_send
from gpuami.devices.arrays.engine import ArrayEngine, by_gain_ratio, gain_totals
from gpuami.devices.base import Device
from gpuami.devices.engine import Plan, Step
from gpuami.devices.level import Level
from gpuami.devices.memory import pieces
from gpuami.devices.splits import Records, best_offer
from gpuami.rules.common import COLUMN, LEAF

HELD_PAIRS = 1 << 20  # the records that a worker keeps while C4.5's average gain is found


class ShardedEngine(ArrayEngine):
    """Asks every shard, and keeps the best answers. Its levels are on `device`, which is the host."""

    def __init__(self, columns: ShardedTable, shards: list[Future], device: Device, plan: Plan) -> None:
        self.workers, self.shards, self.device, self.plan = columns.workers, shards, device, plan
        self.first_column = np.array([part.start for part in columns.parts])
        self.widest = max(part.stop - part.start for part in columns.parts)
        self.sent: tuple[Level, Future] | None = None

    def best_splits(self, level: Level, blocks: object = None) -> Records:
        return self.best_of(self.ask_all(ArrayEngine.best_splits, level), level)

    def subset_candidates(self, level: Level, blocks: object = None) -> Records:
        offers = self.offers(self.ask_all(ArrayEngine.subset_candidates, level))
        return offers[np.arange(len(level)), best_offer(offers[:, :, 0], level.objective.priority)]

    def best_within_bins(self, level: Level) -> Records:
        return self.best_of(self.ask_all(ArrayEngine.best_within_bins, level), level)

    def every_split(self, level: Level) -> Records:
        records = np.concatenate(self.workers.gather(self.ask_all(ArrayEngine.every_split, level)), axis=1)
        records[..., COLUMN] = np.arange(records.shape[1])
        return records

    def over_columns(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        submit = self.workers.submit
        return self.workers.gather(
            [submit(i, Shard.apply, own, function, *arguments) for i, own in enumerate(self.shards)]
        )

    def pair_planes(self, level: Level, columns: NDArray[np.intp]) -> NDArray[np.uint64]:
        owned = enumerate(np.split(columns, columns.searchsorted(self.first_column[1:])))
        futures = [self.ask(i, planes_of, level, None, own - self.first_column[i]) for i, own in owned]
        return np.concatenate(self.workers.gather(futures))

    def best_of(self, futures: list[Future], level: Level) -> Records:
        offers = self.offers(futures)
        return offers[np.arange(len(level)), best_offer(offers, level.objective.priority)]

    def best_gain_ratios(self, level: Level) -> Records:
        parts = pieces(len(level), HELD_PAIRS // self.widest)
        return np.concatenate([self.gain_ratio_round(level, np.arange(len(level))[part]) for part in parts])

    def gain_ratio_round(self, level: Level, nodes: NDArray[np.intp]) -> Records:
        """The average gain is over all the columns, so it takes a round of its own."""
        submit, held = self.workers.submit, self.ask_all(ArrayEngine.every_split, level, nodes=nodes)
        totals = np.sum(self.workers.gather([submit(i, gain_totals, r) for i, r in enumerate(held)]), axis=0)
        offers = self.offers([submit(i, by_gain_ratio, r, totals) for i, r in enumerate(held)])
        return by_gain_ratio(offers, totals)

    def split(self, level: Level, records: Records) -> list[Step]:
        """Each shard takes the step of the nodes that test its columns."""
        owner = np.searchsorted(self.first_column, records[:, COLUMN], side="right") - 1
        records[:, COLUMN] -= self.first_column[owner]
        owned = {i: np.flatnonzero(owner == i) for i in np.unique(owner).tolist()}
        answers = self.workers.gather(
            [self.ask(i, split_to_send, level, nodes, records[nodes]) for i, nodes in owned.items()]
        )
        steps = []
        for (shard, nodes), (trees, children) in zip(owned.items(), answers, strict=True):
            column = np.where(trees.column == LEAF, LEAF, trees.column + self.first_column[shard]).astype(
                np.int32
            )
            trees = replace(trees, column=column, adjusted_gain=trees.adjusted_gain.copy())
            steps.append(Step(level.paths.select(nodes), trees, children.beside(level)))
        return steps

    def ask(self, shard: int, method: Callable[..., Any], level: Level, nodes: Any, *args: Any) -> Future:
        if self.sent is None or self.sent[0] is not level:
            self.sent = level, self.workers.share(SentLevel.of(level))
        return self.workers.submit(shard, Shard.call, self.shards[shard], method, self.sent[1], nodes, *args)

    def ask_all(
        self, method: Callable[..., Any], level: Level, *args: Any, nodes: Any = None
    ) -> list[Future]:
        return [self.ask(shard, method, level, nodes, *args) for shard in range(len(self.shards))]

    def offers(self, futures: list[Future]) -> Records:
        """The shards' records with the table's column numbers, shape (nodes, shards, ..., N_FIELDS)."""
        records = np.stack(self.workers.gather(futures), axis=1)
        np.moveaxis(records, 1, -1)[..., COLUMN, :] += self.first_column
        return records
