"""The breadth-first builder: every open node of a level is scanned, split and routed at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.level import Level, offsets
from gpuami.rules.layout import COLUMN, LEAF, MERIT, SCORE, STOP, Branches
from gpuami.tree.pruning import PATIENCE, split_price
from gpuami.tree.splitter import Division, Splitter
from gpuami.tree.tree import Tree

Progress = Callable[[int, float], None]  # is told the depth, and the share of rows that have reached a leaf


class Born(NamedTuple):
    """The nodes that one level made, and their segments."""

    parent: NDArray[Any]
    n_classes: NDArray[Any]
    classes: NDArray[Any]
    totals: NDArray[Any]


class Split(NamedTuple):
    """The splits of one level. Children count from 0 within each node."""

    node: NDArray[Any]
    column: NDArray[Any]
    merit: NDArray[Any]
    n_branches: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]
    child: NDArray[Any]
    missing: NDArray[Any]


def grow(splitter: Splitter, level: Level, progress: Progress | None = None) -> Tree:
    """Grows a tree from each node of `level`. They come back as one `Tree` with that many roots."""
    recipe, device, search = splitter.recipe, level.device, level.search
    price = split_price(len(search.priority))
    born = [Born(np.full(len(level), -1), level.n_classes, level.classes, level.totals)]
    splits: list[Split] = []
    n_nodes, n_rows = len(level), level.first_row[-1]
    # For each open node: its number, its tree, and how many splits in a row above it did not pay.
    state = np.zeros((3, n_nodes), np.int64)
    state[:2] = np.arange(n_nodes)

    def is_open(sizes: NDArray[Any], n_classes: NDArray[Any], idle: NDArray[Any]) -> NDArray[np.bool_]:
        deeper = recipe.max_depth is None or len(splits) < recipe.max_depth
        return deeper & (n_classes > 1) & (sizes >= 2 * recipe.min_samples_leaf) & (idle < PATIENCE)

    def narrow(chosen: NDArray[np.bool_]) -> tuple[Level, NDArray[Any]]:
        return (level, state) if chosen.all() else (level.select(np.flatnonzero(chosen)), state[:, chosen])

    level, state = narrow(is_open(level.sizes, level.n_classes, state[2]))
    while len(level):
        if progress:
            progress(len(splits), 1 - level.first_row[-1] / n_rows)
        records = splitter.choose(level, state[1], len(splits))
        found = records[:, SCORE] > -np.inf
        if not found.any():
            break
        level, state = narrow(found)
        division = splitter.divide(level, records[found])
        splits.append(describe(state[0], division, search.unit))
        slots = division.slots
        filled = slots.counts > 0
        child, totals, classes = (
            slots.child[filled],
            slots.counts[filled],
            level.classes[slots.segment[filled]],
        )
        n_classes = np.bincount(child)
        if recipe.prunes_chance:
            state[2] = (state[2] + 1) * (splits[-1].merit <= price)
        state = state.repeat(division.n_children, axis=1)
        born.append(Born(state[0].copy(), n_classes, classes, totals))
        state[0] = np.arange(n_nodes, n_nodes + len(n_classes))
        n_nodes += len(n_classes)

        stays = is_open(np.bincount(child, totals), n_classes, state[2])
        if not stays.any():
            break
        rows = device.regroup(level.rows, slots.of_entry, slots.counts, stays[slots.child])
        kept = stays[child]
        level = Level(device, search, rows, classes[kept], totals[kept], offsets(n_classes[stays]))
        state = state[:, stays]
        del division, slots
    return assemble(born, splits)


def describe(nodes: NDArray[Any], division: Division, unit: float) -> Split:
    first, *branches = division.branches
    records = division.records
    return Split(
        nodes.copy(), records[:, COLUMN], records[:, MERIT] / unit, first[1:] - first[:-1], *branches
    )


def assemble(born: list[Born], splits: list[Split]) -> Tree:
    nodes = Born(*map(np.concatenate, zip(*born, strict=True)))
    empty = Split(*[np.empty(0, np.int32)] * len(Split._fields))
    split = Split(*map(np.concatenate, zip(empty, *splits, strict=True)))
    n = len(nodes.parent)

    def of_node(values: NDArray[Any], otherwise: float, dtype: Any) -> NDArray[Any]:
        spread = np.full(n, otherwise, dtype)
        spread[split.node] = values
        return spread

    first_child = np.searchsorted(nodes.parent, split.node)
    branches = Branches(
        offsets(of_node(split.n_branches, 0, np.int64)),
        split.low.astype(np.float64),
        split.high.astype(np.float64),
        (split.child + first_child.repeat(split.n_branches)).astype(np.int32),
        of_node(np.where(split.missing == STOP, STOP, split.missing + first_child), STOP, np.int32),
    )
    return Tree(
        nodes.parent.astype(np.int32),
        of_node(split.column, LEAF, np.int32),
        branches,
        offsets(nodes.n_classes),
        nodes.classes.astype(np.int32),
        nodes.totals,
        of_node(split.merit, 0, np.float64),
    )
