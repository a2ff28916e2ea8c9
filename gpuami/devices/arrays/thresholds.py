"""Exact thresholds for a whole level, by array operations. `rules.thresholds` describes the method."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.buckets import fill_buckets
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.idioms import repeat, sum_by
from gpuami.devices.level import Level
from gpuami.devices.memory import batches
from gpuami.devices.splits import Records, best_records, better, no_splits
from gpuami.rules.common import (
    COLUMN,
    HIGH,
    LOW,
    MISSING,
    PENALTY,
    THRESHOLD,
    Array,
    Branches,
    Histograms,
)
from gpuami.rules.thresholds import DECIMALS, WHOLE_COLUMN, lower_edge, midway, window_of

Floats = NDArray[np.float64]

BELOW, INSIDE, ABOVE, ABSENT = range(4)


def sort_within(xp: Any, groups: Array, values: Array) -> Array:
    """The order that sorts `values` within each stretch of ascending `groups`, with NaN last."""
    by_value = xp.argsort(values)
    return by_value[xp.sort(groups[by_value] << 32 | xp.arange(len(values))) & 0xFFFFFFFF]


def scan_window(
    device: Device,
    level: Level,
    values: Array,
    nodes: NDArray[np.intp],
    window: tuple[Floats, Floats],
    records: Records,
) -> tuple[Records, Floats]:
    """The best cut of each of `nodes` once its values are clipped to its window.

    Returns the new records and the values on either side of each cut, shape (nodes, 2).
    """
    xp, n = device.xp, len(level)
    stand_in = np.full((n, 4), np.inf)  # for each zone, the one value that its rows are given
    stand_in[nodes, BELOW], stand_in[nodes, ABOVE] = window
    high = stand_in[:, :ABSENT].copy()
    high[nodes, INSIDE], high[:, ABOVE] = np.nextafter(window[1], -np.inf), np.inf
    zones = np.arange(3 * n, dtype=np.int32) % 3
    branches = Branches(
        np.arange(0, 3 * n + 1, 3), np.full(3 * n, -np.inf), high.ravel(), zones, np.full(n, ABSENT, np.int32)
    )
    buckets = fill_buckets(device, values, level, branches, np.full(n, 4))

    # A cell for each row inside a window, and one for each class of each other zone.
    node, zone = buckets.child >> 2, buckets.child & 3
    group = np.full(n, -1)
    group[nodes] = np.arange(len(nodes))
    wanted = (buckets.counts > 0) & (group[node] >= 0)
    inside = wanted & (zone == INSIDE)
    cells = np.where(inside, buckets.counts, wanted)
    stand_in[:, ABSENT] = np.nan
    columns = np.array(
        [group[node], level.segment_label[buckets.segment], np.where(inside, 1, buckets.counts), inside]
    )
    columns, raw, repeats = device.send(columns, stand_in.ravel()[buckets.child], cells)
    bucket = repeat(xp.arange(len(cells)), repeats, int(cells.sum()))
    raw, cell_group, count, is_row = (
        raw[bucket],
        columns[0][bucket],
        columns[2].astype(np.int32)[bucket],
        columns[3][bucket] > 0,
    )
    if (counts := level.entry_counts()) is None:
        raw[is_row] = device.partition(values, buckets.of_entry, buckets.counts, inside)
    else:
        entries = device.partition(
            xp.arange(len(values), dtype=np.int32), buckets.of_entry, buckets.counts, inside
        )
        count = sum_by(device.xp, buckets.of_entry, len(cells), counts)[bucket]
        raw[is_row], count[is_row] = values[entries], counts[entries]
    order = sort_within(xp, cell_group, raw)
    raw, bucket = raw[order], bucket[order]
    rank = xp.zeros(len(raw), np.int32)
    rank[1:] = (raw[1:] != raw[:-1]).cumsum()
    distinct = xp.empty(len(raw))
    distinct[rank] = raw
    rank[raw != raw] = MISSING
    ids, column, penalty = device.send(
        nodes, records[:, COLUMN].astype(np.int32), records[:, PENALTY].astype(np.int64)
    )
    first = xp.searchsorted(cell_group, xp.arange(len(nodes) + 1))
    label = columns[1].astype(np.int32)
    found = device.scan_histograms(
        Histograms(ids, first, rank, label[bucket], count[order], column, penalty, 1, THRESHOLD), level
    )
    (sides,) = device.send(np.minimum(found[:, LOW : HIGH + 1], len(raw) - 1).astype(np.int64))
    return found, device.fetch(distinct[sides])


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
        window = lower_edge(bins, own, low), np.nextafter(edges[first[rough] + high], np.inf)
        records[nodes[rough]], sides[rough] = scan_window(
            binned.device, level, values, nodes[rough], window, chosen[rough]
        )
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
        window = np.full(len(pairs), -np.inf), np.full(len(pairs), np.inf)
        values = binned.take(pairs, columns[position])
        found, _ = scan_window(binned.device, pairs, values, np.arange(len(pairs)), window, asked)
        found[:, LOW : HIGH + 1] = WHOLE_COLUMN
        priority = level.device.fetch(level.objective.priority)
        records = better(records, best_records(len(level), node, found, priority), priority)
    return records
