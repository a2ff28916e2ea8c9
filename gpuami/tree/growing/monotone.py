"""Monotonic constraints: the later of two classes may only grow likelier with a column, or only rarer.

Growth offers no cut that goes against its column's direction. That leaves the order of the leaves on either
side of a cut, which `rules.monotone` puts right in the finished trees.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.inputs import positions_of
from gpuami.data.schema import Schema
from gpuami.devices.base import Host
from gpuami.devices.idioms import lengths
from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF, STOP
from gpuami.rules.monotone import IS_MISSING, BinaryTrees, Regions, bound_rates, relax
from gpuami.tree.baseline import as_categories
from gpuami.tree.growing.training_set import TrainingSet
from gpuami.tree.model import Model


def read_directions(given: Any, schema: Schema, n_classes: int) -> NDArray[np.int8]:
    """`monotonic_cst` as 1, 0 or -1 for each column."""
    directions, d = np.zeros(schema.n_columns, np.int8), schema.n_columns
    if given is None:
        return directions
    by_name = isinstance(given, Mapping)
    values = list(given.values()) if by_name else np.ravel(given).tolist()
    if not by_name and len(values) != d:
        raise ValueError(f"monotonic_cst has {len(values)} values, but X has {d} columns.")
    if wrong := [value for value in values if not (isinstance(value, Real) and value in (1, 0, -1))]:
        raise ValueError(f"monotonic_cst must hold only 1, 0 and -1, not {wrong[0]!r}.")
    names = schema.names or []
    directions[positions_of(list(given), names, "monotonic_cst names") if by_name else np.arange(d)] = values
    if directions.any() and n_classes > 2:
        raise ValueError(f"monotonic_cst needs two classes, and there are {n_classes}.")
    if len(unordered := np.flatnonzero(directions * ~schema.is_ordered)):
        raise ValueError(
            f"monotonic_cst constrains {schema.name(unordered[0])!r}, whose categories have no order."
        )
    return directions


def constrained(model: Model, host: Host, training: TrainingSet) -> Model:
    """With each node's probability held between its neighbours', if a tested column has a direction."""
    trees, direction = model.trees, training.direction * ~training.categorical
    if not direction[model.columns].any():
        return model
    binary = binary_trees(trees, direction, training.categorical)
    free = model.node_probabilities(host=host)[:, 1].copy()
    weight, rate = np.add.reduceat(trees.evidence, trees.count_first[:-1]) * trees.scales, free.copy()
    host.run(bound_rates, binary, weight, rate, np.empty((2, len(rate))))
    box, stacks = all_values(len(direction)), np.empty((2, len(rate)), np.int64)
    # Rates fall, then rise, then fall. No training row stops early, so at first inner nodes give way.
    for sign, inner in (1, 0.0), (-1, 1.0), (1, free):
        target = sign * np.where((trees.column == LEAF) | (binary.stops == 0), free, inner)
        rates = np.stack([sign * rate, np.full(len(rate), -np.inf)])
        host.run(relax, binary._replace(direction=sign * binary.direction), target, rates, box, stacks)
        rate = sign * rates[0] + 0.0
    return replace(model, trees=replace(trees, rate=rate))


def all_values(length: int) -> Regions:
    return Regions(np.full(length, -np.inf), np.full(length, np.inf), np.full(length, -1))


def binary_trees(trees: Trees, direction: NDArray[np.int8], categorical: NDArray[np.bool_]) -> BinaryTrees:
    """The arrays are by column. An unordered one has few enough categories for a bit each."""
    (first, low, high, child, missing), entry = trees.branches, all_values(trees.n_nodes)
    is_category, bits = categorical[trees.branch_columns] & (low == high), np.full(len(low), ~IS_MISSING)
    categories, at = np.unique(as_categories(trees.branch_columns, low)[is_category], return_inverse=True)
    bits[is_category] = 2 << at - categories.real.searchsorted(categories.real)[at]
    entry.low[child[~is_category]], entry.high[child[~is_category]] = low[~is_category], high[~is_category]
    entry.bits[:] = 0
    np.bitwise_or.at(entry.bits, child, bits)
    entry.bits[missing[missing != STOP]] |= IS_MISSING
    first_child, (children,) = np.zeros(trees.n_nodes, np.int64), (trees.parent >= 0).nonzero()
    first_child[trees.parent[children[::2]]] = children[::2]
    stops = ~(entry.bits[first_child] | entry.bits[first_child + 1])
    # Where missing values stand alone, no two values of the column are parted.
    of_nodes = direction[trees.column] * (lengths(first) == 2)
    return BinaryTrees(trees.parent, first_child, trees.column, of_nodes, entry, stops)
