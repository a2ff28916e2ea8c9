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
from gpuami.rules.monotone import bound_rates
from gpuami.tree.model import Model
from gpuami.tree.training_set import TrainingSet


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
    rate = model.node_probabilities(host=host)[:, 1].copy()
    # Where missing values stand alone, no two values of the column are parted.
    of_nodes = direction[trees.column] * (lengths(trees.branches.first) == 2)
    weight = np.add.reduceat(trees.evidence, trees.count_first[:-1]) * trees.scales
    host.run(bound_rates, trees.parent, of_nodes, weight, rate, np.empty((2, len(rate))))
    return replace(model, trees=replace(trees, rate=rate))
