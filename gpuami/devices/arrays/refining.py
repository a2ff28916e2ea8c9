"""A whole level's exact thresholds and sets of categories, by array operations. See `rules.refining`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import column_histograms
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.idioms import lengths, offsets, ranges, run_starts
from gpuami.devices.level import Level
from gpuami.devices.memory import batches
from gpuami.devices.splits import Records, best_records, better, no_splits
from gpuami.rules.common import (
    ADJUSTED_GAIN,
    COLUMN,
    HIGH,
    LOW,
    MISSING,
    PENALTY,
    SCORE,
    THRESHOLD,
    Array,
    Histograms,
)
from gpuami.rules.refining import (
    DECIMALS,
    FEWEST_VALUES,
    NO_VALUE,
    WHOLE_COLUMN,
    Categories,
    lower_edge,
    midway,
    place_each,
    subset_penalty,
    window_of,
)
from gpuami.rules.ties import score_key

Floats = NDArray[np.float64]


def scan_window(
    device: Device, level: Level, values: Array, window: Floats, records: Records
) -> tuple[Records, Floats]:
    """The best cut of each node once its values are clipped to its window, of shape (2, nodes).

    Returns the new records and the values on either side of each cut, shape (nodes, 2).
    """
    low, high = (level.per_entry(end[level.segment_node]) for end in window)
    (inside,) = ((low < values) & (values < high)).nonzero()
    distinct, ranks = device.xp.unique(values[inside], return_inverse=True)
    above = len(distinct) + 1  # the code of the rows above a window; those below have 0
    codes = (values >= high) * np.int32(above)
    codes[inside], codes[values != values] = ranks + 1, above + 1
    histograms = column_histograms(device, level, codes, records[:, COLUMN], above + 1)
    (penalty,) = device.send(records[:, PENALTY].astype(np.int64))
    found = device.scan_histograms(histograms._replace(penalty=penalty), level)
    code = found[:, LOW : HIGH + 1].clip(0, above).astype(np.intp)
    sides = np.concatenate([[0], device.fetch(distinct), [0]])[code]
    return found, np.where(code == 0, window[0, :, None], np.where(code == above, window[1, :, None], sides))


def exact_thresholds(
    binned: BinnedMatrix, level: Level, values: Array, nodes: NDArray[np.intp], records: Records
) -> Floats:
    """The threshold t of each of `nodes`, with low <= t < high, or inf where missing values stand alone.

    `records` holds a record for every node of the level, and is brought up to date.
    """
    edges, chosen = binned.bins.edges, records[nodes]
    column = chosen[:, COLUMN].astype(np.intp)
    first, alone = binned.bins.first[column], chosen[:, HIGH] == MISSING
    code = np.where(alone[:, None], 0, np.maximum(chosen[:, LOW : HIGH + 1], 0)).astype(np.int64)
    sides = edges[first[:, None] + code]
    rough = np.flatnonzero(~(binned.exact[column] | alone))
    if len(rough):
        bins, own = binned.bins, column[rough]
        low, high = window_of(bins, own, *chosen[rough, LOW : HIGH + 1].astype(np.int64).T)
        window = np.array([lower_edge(bins, own, low), np.nextafter(edges[first[rough] + high], np.inf)])
        part, values = level.with_values(nodes[rough], values)
        records[nodes[rough]], sides[rough] = scan_window(binned.device, part, values, window, chosen[rough])
    alone = records[nodes, HIGH] == MISSING  # a cut that was not its column's best may have become so
    return np.where(alone, np.inf, midway(DECIMALS, *np.where(alone[:, None], 0, sides).T))


def search_within_bins(binned: BinnedMatrix, level: Level) -> Records:
    """Finds a column for nodes whose rows share every bin but still differ in their raw values."""
    records = no_splits(len(level))
    columns = np.flatnonzero(~binned.exact & (binned.split_types == THRESHOLD))
    for batch in batches(level.sizes.repeat(len(columns)), level.device.budget.cells()):
        node, position = np.divmod(np.arange(batch.start, batch.stop), len(columns))
        pairs = level.select(node)
        asked = np.full((len(pairs), records.shape[1]), -1.0)
        asked[:, COLUMN] = columns[position]
        window = np.repeat([[-np.inf], [np.inf]], len(pairs), axis=1)
        found, _ = scan_window(binned.device, pairs, binned.take(pairs, columns[position]), window, asked)
        found[:, LOW : HIGH + 1] = WHOLE_COLUMN
        priority = level.device.fetch(level.objective.priority)
        records = better(records, best_records(len(level), node, found, priority), priority)
    return records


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
