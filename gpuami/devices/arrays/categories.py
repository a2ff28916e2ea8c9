"""The child of each value of a winning categorical column, for a whole level, by array operations."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import tally
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.idioms import bits, offsets, ranges, run_starts
from gpuami.devices.level import Level
from gpuami.devices.splits import Records
from gpuami.rules.common import (
    ADJUSTED_GAIN,
    COLUMN,
    LOW,
    MISSING,
    PENALTY,
    SCORE,
    THRESHOLD,
    Array,
    Histograms,
)
from gpuami.rules.subsets import FEWEST_VALUES, NO_VALUE, Categories, place_each, subset_penalty
from gpuami.rules.ties import score_key

Ints = NDArray[np.int64]


class Values(NamedTuple):
    """The tables of some nodes' winning columns, by node and then by code.

    Attributes:
        node: Each value's node.
        code: Its code, or `MISSING`.
        first_cell: Value i's cells are `first_cell[i]:first_cell[i + 1]` of the next two.
        label: Each cell's class within its node.
        count: As in `Histograms`.
    """

    node: Ints
    code: Ints
    first_cell: Ints
    label: Ints
    count: Ints  # type: ignore[assignment]


def count_values(
    binned: BinnedMatrix, level: Level, values: Array, nodes: NDArray[np.intp], column: Ints
) -> Values:
    """`values` and `column` cover the whole level; only `nodes` are counted."""
    device, size = binned.device, binned.bins.size[column]
    if len(nodes) < len(level):
        values = values[level.entries(nodes)]
        level = level.select(nodes)
    label_bits, code_bits = (
        bits(level.n_classes.max()),
        bits(binned.bins.missing[column[nodes]].max() + size.max() + 1),
    )
    codes = device.bin_values(
        values,
        level.per_entry(column[nodes][level.segment_node].astype(np.int32)),
        binned.device_bins,
    )
    dtype = np.int32 if bits(len(nodes)) + code_bits + label_bits < 32 else np.int64
    keys = level.per_entry((level.segment_node << code_bits + label_bits | level.segment_label).astype(dtype))
    keys, count = (
        device.fetch(part).astype(np.int64)
        for part in tally(device, keys | codes.astype(dtype) << label_bits, level.entry_counts())
    )
    first_cell = run_starts(np, keys >> label_bits)
    node, code = np.divmod(keys[first_cell[:-1]] >> label_bits, 1 << code_bits)
    node = nodes[node]
    return Values(
        node, np.where(code < size[node], code, MISSING), first_cell, keys & (1 << label_bits) - 1, count
    )


def category_order(device: Device, level: Level, table: Values, n_values: Ints) -> NDArray[Any]:
    """Each value's place along the direction in which its node's values differ most in their classes."""
    weight, place = np.zeros((2, len(table.node)))
    space, classes = (
        Categories(table.first_cell, weight, place, np.empty(level.n_classes.max() + 1)),
        (level.class_weights.copy(), level.first_class),
    )
    device.host.run(
        place_each, space, table.label, table.count, level.objective.weight_shift, offsets(n_values), classes
    )
    return place


def choose_subsets(device: Device, level: Level, table: Values, records: Records) -> NDArray[np.bool_]:
    """Whether each value goes left: the one that won, or a subset if that scores higher still.

    `records` holds a record for every node of the level, and is brought up to date.
    """
    left = table.code == records[table.node, LOW]
    n_values = np.bincount(table.node, minlength=len(level))
    nodes = np.flatnonzero(n_values >= FEWEST_VALUES)
    if not len(nodes):
        return left
    objective, order = (
        level.objective,
        np.lexsort((category_order(device, level, table, n_values), table.node)),
    )
    order = order[n_values[table.node] >= FEWEST_VALUES]
    n_cells = np.diff(table.first_cell)[order]
    cells = ranges(table.first_cell[order], n_cells)
    first_value = offsets(n_values[nodes])
    penalty, rank = subset_penalty(objective, level.scales[nodes], n_values[nodes]), np.arange(len(order))
    value, label, column = (
        a.astype(np.int32) for a in (rank.repeat(n_cells), table.label[cells], records[nodes, COLUMN])
    )
    count = table.count[cells].astype(np.int32 if level.weights is None else np.int64)
    sent = device.send(nodes, offsets(n_cells)[first_value], value, label, count, column, penalty)
    found = device.scan_histograms(Histograms(*sent, 1, THRESHOLD), level)  # type: ignore[call-arg]
    wins = (score_key(found[:, SCORE]) > score_key(records[nodes, SCORE])) | (records[nodes, LOW] == NO_VALUE)
    for field in SCORE, ADJUSTED_GAIN, PENALTY:
        records[nodes[wins], field] = found[wins, field]
    changed = wins.repeat(n_values[nodes])
    left[order[changed]] = (rank <= found[:, LOW].repeat(n_values[nodes]))[changed]
    return left
