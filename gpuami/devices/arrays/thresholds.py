"""Exact thresholds for a whole level, by array operations. `rules.thresholds` describes the method."""

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.histogram import column_histograms
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.level import Level
from gpuami.devices.memory import batches
from gpuami.devices.splits import Records, best_records, better, no_splits
from gpuami.rules.common import COLUMN, HIGH, LOW, MISSING, PENALTY, THRESHOLD, Array
from gpuami.rules.thresholds import DECIMALS, WHOLE_COLUMN, lower_edge, midway, window_of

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
