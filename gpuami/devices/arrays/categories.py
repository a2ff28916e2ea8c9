"""The child of each value of a winning categorical column, for a whole level, by array operations."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import column_histograms
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.idioms import lengths, offsets, ranges, run_starts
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


class ValueTables(NamedTuple):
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


def count_values(binned: BinnedMatrix, level: Level, values: Array, column: Ints) -> ValueTables:
    device, size = binned.device, binned.bins.size[column]
    columns = level.per_entry(column[level.segment_node].astype(np.int32))
    codes = device.bin_values(values, columns, binned.device_bins)
    highest = int(max(binned.bins.missing[column].max(), size.max()))
    found = column_histograms(device, level, codes, column, highest)
    first, code, label, count = (device.fetch(part).astype(np.int64) for part in found[1:5])
    node = np.arange(len(level)).repeat(lengths(first))
    first_cell = run_starts(np, node << 32 | code)
    node, code = node[first_cell[:-1]], code[first_cell[:-1]]
    return ValueTables(node, np.where(code < size[node], code, MISSING), first_cell, label, count)


def category_order(device: Device, level: Level, table: ValueTables, n_values: Ints) -> NDArray[Any]:
    """Each value's place along the direction in which its node's values differ most in their classes."""
    weight, place = np.zeros((2, len(table.node)))
    space = Categories(table.first_cell, weight, place, np.empty(level.n_classes.max() + 1))
    classes, shift = (level.class_weights.copy(), level.first_class), level.objective.weight_shift
    device.host.run(place_each, space, table.label, table.count, shift, offsets(n_values), classes)
    return place


def choose_subsets(device: Device, level: Level, table: ValueTables, records: Records) -> NDArray[np.bool_]:
    """Whether each value goes left: the one that won, or a subset if that scores higher still.

    `records` holds a record for every node of the level, and is brought up to date.
    """
    left = table.code == records[table.node, LOW]
    n_values = np.bincount(table.node, minlength=len(level))
    nodes = np.flatnonzero(n_values >= FEWEST_VALUES)
    if not len(nodes):
        return left
    order = np.lexsort((category_order(device, level, table, n_values), table.node))
    order = order[n_values[table.node] >= FEWEST_VALUES]
    n_cells = np.diff(table.first_cell)[order]
    cells = ranges(table.first_cell[order], n_cells)
    first_value, rank = offsets(n_values[nodes]), np.arange(len(order), dtype=np.int32)
    penalty = subset_penalty(level.objective, level.scales[nodes], n_values[nodes])
    label, column = table.label[cells].astype(np.int32), records[nodes, COLUMN].astype(np.int32)
    count = table.count[cells].astype(np.int32 if level.weights is None else np.int64)
    sent = device.send(
        nodes, offsets(n_cells)[first_value], rank.repeat(n_cells), label, count, column, penalty
    )
    found = device.scan_histograms(Histograms(*sent, 1, THRESHOLD), level)  # type: ignore[call-arg]
    wins = (score_key(found[:, SCORE]) > score_key(records[nodes, SCORE])) | (records[nodes, LOW] == NO_VALUE)
    for field in SCORE, ADJUSTED_GAIN, PENALTY:
        records[nodes[wins], field] = found[wins, field]
    changed = wins.repeat(n_values[nodes])
    left[order[changed]] = (rank <= found[:, LOW].repeat(n_values[nodes]))[changed]
    return left
