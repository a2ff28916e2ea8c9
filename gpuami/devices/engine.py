"""The one protocol for a node's step: choose its split, refine that, and send its rows to its children."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.idioms import lengths, offsets
from gpuami.devices.level import Level, Paths, Sums
from gpuami.devices.splits import Records
from gpuami.devices.trees import Trees, concatenate
from gpuami.rules.common import LEAF, SCORE, STOP, Branches, Objective
from gpuami.rules.draws import ColumnDraws
from gpuami.rules.pruning import Limits
from gpuami.rules.weights import weight_of

R = TypeVar("R")
Progress = Callable[[int, float], None]  # is told the depth, and the share of the work that is done


class Plan(NamedTuple):
    """How trees grow.

    Attributes:
        draws: A forest's; `per_node` is 0 if every node searches every column.
        searches_subsets: Whether the categorical columns offer a subset, which competes with the best split.
            A least size of leaf can rule out every single value. In any case a winner is tried for subsets.
        by_gain_ratio: Whether C4.5's rule picks among the columns' best splits.
    """

    limits: Limits
    draws: ColumnDraws
    searches_subsets: bool
    by_gain_ratio: bool


class Step(NamedTuple):
    """Some nodes, each split once.

    Attributes:
        paths: Theirs.
        trees: A tree for each: the node, and its children as leaves.
        children: All of those, in order.
    """

    paths: Paths
    trees: Trees
    children: Level


class Roots(NamedTuple):
    """The nodes of a level from which whole trees are to grow.

    Attributes:
        nodes: Each tree's. They may repeat.
        paths: Each tree's root's.
        in_bag: For each tree, a bit for each row of the table that it keeps; None to keep all its node's.
    """

    nodes: NDArray[np.int64]
    paths: Paths
    in_bag: NDArray[np.uint64] | None = None


class Engine(ABC):
    """Splits the nodes of one table. All engines give the same splits."""

    plan: Plan
    device: Device

    @abstractmethod
    def every_split(self, level: Level) -> Records:
        """Each column's best split in each node, shape (nodes, d, N_FIELDS)."""

    @abstractmethod
    def choose(self, level: Level) -> Records:
        """Each node's split, before it is refined. A node may have none."""

    @abstractmethod
    def split(self, level: Level, records: Records) -> list[Step]:
        """Refines the split that is given for each node, and makes it."""

    @abstractmethod
    def over_columns(self, function: Callable[..., R], *arguments: Any) -> list[R]:
        """`function(binned, its first column, *arguments)` for each part of the table, wherever that lies."""

    def splits_of(self, level: Level, nodes: NDArray[np.intp], columns: NDArray[np.intp]) -> Records:
        """Some of `every_split`."""
        return self.every_split(level)[nodes, columns]

    def finish_from(self, level: Level, roots: Roots, splits: Records) -> Trees | None:
        """A whole tree from each root, which takes the split given, if the engine has a way of its own."""
        return None

    def step(self, level: Level, records: Records | None = None) -> list[Step]:
        """Splits the nodes that have a split: the one given, or else the one chosen."""
        records = self.choose(level) if records is None else records
        found = records[:, SCORE] > -np.inf
        return self.split(level.select(found), records[found]) if found.any() else []

    def can_finish(self, level: Level) -> NDArray[np.bool_]:
        """The nodes whose whole subtrees are better grown by `finish` than a step at a time."""
        return np.zeros(len(level), bool)

    def finish(self, level: Level, roots: Roots, progress: Progress | None = None) -> list[Trees]:
        """A whole tree from each root, in parts."""
        raise NotImplementedError


def weighed(trees: Trees, objective: Objective, sums: Sums) -> Trees:
    """The trees with the counts that these sums of their segments give, and their weights if those differ."""
    if (sums.square == sums.rows).all():
        return replace(trees, count=sums.rows)
    scale = sums.scales(objective, trees.count_first)
    effective = weight_of(objective, sums.count) / scale.repeat(trees.n_classes)
    return replace(trees, count=sums.rows, effective=effective, scale=scale)


def leaves_of(level: Level) -> Trees:
    """Each node as a tree of one leaf."""
    n, none = len(level), np.empty(0)
    no_branches = np.zeros(n + 1, np.int64), none, none, np.empty(0, np.int32)
    branches = Branches(*no_branches, np.full(n, STOP, np.int32))
    parent, column = np.full(n, -1, np.int32), np.full(n, LEAF, np.int32)
    counts = level.first_class, level.classes.astype(np.int32), level.totals
    leaves = Trees(parent, column, branches, *counts, np.zeros(n))
    return leaves if level.weights is None else weighed(leaves, level.objective, level.sums)


def make_step(
    level: Level, column: NDArray[Any], gain: NDArray[Any], branches: Branches, children: Level
) -> Step:
    """From each node's column, adjusted gain in nats, and branches, whose children count from 0."""
    n, (first, low, high, child, missing) = len(level), branches
    trees, n_children = concatenate([leaves_of(level), leaves_of(children)]), children_of(branches)
    first_child = n + offsets(n_children)[:-1]
    trees.parent[n:] = np.arange(n).repeat(n_children)
    trees.column[:n], trees.adjusted_gain[:n] = column, gain
    trees.branches.first[: n + 1], trees.branches.first[n:] = first, first[-1]
    trees.branches.missing[:n] = np.where(missing == STOP, STOP, missing + first_child)
    child = (child + first_child.repeat(lengths(first))).astype(np.int32)
    trees = replace(trees, branches=trees.branches._replace(low=low, high=high, child=child))
    return Step(level.paths, trees, children)


def children_of(branches: Branches) -> NDArray[np.int64]:
    """How many children each node has, if they count from 0 in each. Every node must have a branch."""
    last = np.maximum(np.maximum.reduceat(branches.child, branches.first[:-1]), branches.missing)
    return last + np.int64(1)
