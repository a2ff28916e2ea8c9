"""The tables that scores are looked up in: x ln x, and the expected MI in small nodes."""

from functools import lru_cache

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from gpuami.devices.cpu.jit.compiler import computed_x_log_x, inline, kernel
from gpuami.devices.cpu.jit.references import by_reference
from gpuami.rules.common import Array, Nodes, Objective
from gpuami.rules.expectation import SMALL_NODE, class_expected_mi, small_place, x_log_x

MERGED_FROM = 32  # classes; with fewer, looking for equal totals costs more than it saves
BOUND_ROW = SMALL_NODE // 2
LARGER_CHILD = (SMALL_NODE + 1) ** 2 * BOUND_ROW


@kernel
def fill_logs(out: Array, start: int, stop: int, unit: float) -> None:
    for x in range(start, stop):
        out[uint64(x)] = computed_x_log_x(x, unit)


@inline
def merge_margins(nodes: Nodes) -> None:
    """Lists each distinct class total of a lone node once, since its expected MI is the same for all."""
    n_distinct = 0
    for label in range(nodes.first_margin[1]):
        at, total = 0, nodes.margin[label]
        while at < n_distinct and nodes.margin[at] != total:
            at += 1
        nodes.margin[at], nodes.repeats[at] = total, nodes.repeats[at] + (at < n_distinct)
        n_distinct += at == n_distinct
    nodes.first_margin[1] = n_distinct


@kernel
def fill_small_nodes(given: Objective) -> None:
    objective = by_reference(given)
    for size in range(SMALL_NODE + 1):
        for total in range(1, size + 1):
            for child in range(1, size):
                objective.small_nodes[small_place(size, child, total)] = class_expected_mi(
                    objective, size, child, total, 1
                )


@lru_cache(maxsize=8)
def small_node_table(unit: float) -> NDArray[np.int64]:
    """`Objective.small_nodes`, which follows from the unit alone."""
    logs = x_log_x(np.arange(SMALL_NODE + 1), unit)
    table = np.zeros((SMALL_NODE + 1) ** 2 * SMALL_NODE, np.int64)
    unused = Objective._make([0] * len(Objective._fields))
    fill_small_nodes(unused._replace(x_log_x=logs, small_nodes=table, unit=unit))
    return table


@lru_cache
def small_node_bounds(is_weighted: bool) -> NDArray[np.float32]:
    """What a class adds to the expected MI of a two-way split, in nats; flat.

    By the node's effective rows, the class's, and the smaller child's less 1. Under weights each child's
    are rounded apart, so that holds only the smaller child's part. The larger's follows from
    `LARGER_CHILD` on, by the effective rows that it lacks, less 1.
    """
    unit = 2.0**48
    table = small_node_table(unit).reshape(SMALL_NODE + 1, SMALL_NODE + 1, SMALL_NODE) / unit
    larger = np.arange(SMALL_NODE + 1)[:, None, None] - np.arange(1, BOUND_ROW + 1)
    parts = table[:, :, :BOUND_ROW], np.take_along_axis(table, (larger - 1).clip(min=0), axis=2)
    return np.array(parts if is_weighted else sum(parts), np.float32).ravel()
