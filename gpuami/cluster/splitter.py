"""The splitter that `grow` drives when the columns are on many workers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from gpuami.cluster.columns import Columns
from gpuami.cluster.shard import Routing, SentLevel, Shard
from gpuami.devices.level import Level, offsets, ranges
from gpuami.devices.memory import pieces
from gpuami.devices.records import Records, best_offer, better
from gpuami.rules.layout import COLUMN, SCORE, STOP, Branches
from gpuami.tree.recipes import Recipe
from gpuami.tree.splitter import Division, by_gain_ratio, gain_totals

HELD_PAIRS = 1 << 20  # the records that a worker keeps while C4.5's average gain is found


class ShardedSplitter:
    """Has `Splitter`'s `choose` and `divide`, for levels on the host whose search spans all the columns."""

    def __init__(self, columns: Columns, shards: list[Future], recipe: Recipe, any_categorical: bool) -> None:
        self.workers, self.shards, self.recipe = columns.workers, shards, recipe
        self.first_column = np.array([part.start for part in columns.parts])
        self.widest = max(part.stop - part.start for part in columns.parts)
        self.any_categorical = any_categorical
        self.sent: tuple[Level, Future] | None = None

    def choose(self, level: Level, trees: NDArray[Any], depth: int) -> Records:
        nodes = np.arange(len(level))
        if self.recipe.by_gain_ratio:
            parts = pieces(len(level), HELD_PAIRS // self.widest)
            return np.concatenate([self.by_gain_ratio(level, nodes[part]) for part in parts])
        records = self.best(Shard.best_splits, level, nodes)
        for wide in self.recipe.challenges if self.any_categorical else ():
            offers = self.offers(self.ask_all(Shard.challengers, level, nodes, wide))
            nominated = best_offer(offers[:, :, 0], level.search.priority)
            records = better(records, offers[nodes, nominated, 1], level.search.priority)
        # A shard must not look within its bins while another has a split between them.
        if len(stuck := np.flatnonzero(records[:, SCORE] == -np.inf)):
            records[stuck] = self.best(Shard.unstick, level, stuck)
        return records

    def best(self, search: Callable[..., Records], level: Level, nodes: NDArray[np.intp]) -> Records:
        offers = self.offers(self.ask_all(search, level, nodes))
        return offers[np.arange(len(nodes)), best_offer(offers, level.search.priority)]

    def by_gain_ratio(self, level: Level, nodes: NDArray[np.intp]) -> Records:
        """The average gain is over all the columns, so it takes a round of its own."""
        submit, held = self.workers.submit, self.ask_all(Shard.every_split, level, nodes)
        totals = np.sum(self.workers.gather([submit(i, gain_totals, r) for i, r in enumerate(held)]), axis=0)
        offers = self.offers([submit(i, by_gain_ratio, r, totals) for i, r in enumerate(held)])
        return by_gain_ratio(offers, totals)

    def divide(self, level: Level, records: Records) -> Division:
        owner = np.searchsorted(self.first_column, records[:, COLUMN], side="right") - 1
        records = records.copy()
        records[:, COLUMN] -= self.first_column[owner]
        owned = {i: np.flatnonzero(owner == i) for i in np.unique(owner).tolist()}
        routings: list[Routing] = self.workers.gather(
            [self.ask(i, Shard.divide, level, nodes, records[nodes]) for i, nodes in owned.items()]
        )
        child, n_children = np.empty(level.first_row[-1]), np.empty(len(level), np.int64)
        for nodes, routing in zip(owned.values(), routings, strict=True):
            entries = ranges(level.first_row[nodes], level.sizes[nodes])
            child[entries] = routing.child_of_rows(len(entries))
            records[nodes], n_children[nodes] = routing.records, routing.n_children
        records[:, COLUMN] += self.first_column[owner]
        branches = interleave(
            [routing.branches for routing in routings], np.concatenate(list(owned.values()))
        )
        return Division(
            records,
            branches,
            n_children,
            level.device.divide(child, level, to_children(n_children), n_children),
        )

    def ask(self, shard: int, method: Callable[..., Any], level: Level, *args: Any) -> Future:
        if self.sent is None or self.sent[0] is not level:
            self.sent = level, self.workers.share(SentLevel.of(level))
        return self.workers.submit(shard, method, self.shards[shard], self.sent[1], *args)

    def ask_all(self, method: Callable[..., Any], level: Level, *args: Any) -> list[Future]:
        return [self.ask(shard, method, level, *args) for shard in range(len(self.shards))]

    def offers(self, futures: list[Future]) -> Records:
        """The shards' records with the table's column numbers, shape (nodes, shards, ..., N_FIELDS)."""
        records = np.stack(self.workers.gather(futures), axis=1)
        np.moveaxis(records, 1, -1)[..., COLUMN, :] += self.first_column
        return records


def interleave(parts: list[Branches], nodes: NDArray[np.intp]) -> Branches:
    """The branches in node order. `nodes` has those of all the parts, end to end."""
    _, low, high, child, missing = map(np.concatenate, zip(*parts, strict=True))
    sizes, order = np.concatenate([np.diff(part.first) for part in parts]), np.argsort(nodes)
    at = ranges(offsets(sizes)[order], sizes[order])
    return Branches(offsets(sizes[order]), low[at], high[at], child[at], missing[order])


def to_children(n_children: NDArray[np.int64]) -> Branches:
    """Branches for values that are already the children's numbers."""
    child = ranges(np.zeros_like(n_children), n_children)
    value, missing = child.astype(np.float64), np.full(len(n_children), STOP, np.int32)
    return Branches(offsets(n_children), value, value, child.astype(np.int32), missing)
