"""The pairs of columns that interact most in one node of a tree. It is a screen, and tests nothing."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.sampling import gather
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.memory import pieces
from gpuami.devices.planes import WORD, Band, BandPair, ColumnKind, Planes, n_cells
from gpuami.rules.common import THRESHOLD
from gpuami.rules.pairs import TILE
from gpuami.scoring.planes import Packed, Segments, make_band

GROUPS = 3
PER_SCORED_CELL = 4  # operations
PER_CODE = 16  # operations to gather, group and pack a code
LEEWAY = 4.0  # nats below ln(pairs), under which a pair is not looked at


class NodePairs(NamedTuple):
    """The best pair first.

    Attributes:
        first, second: The table's columns, with `first < second`.
        gain: What the two tell of the classes together, less what each tells alone, less half a nat for
            each degree of freedom. In nats, times the node's rows.
    """

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    gain: NDArray[np.float64]


def coarsen(codes: NDArray[np.integer], width: int, is_ordered: bool) -> NDArray[np.uint8]:
    """Each column's codes as `GROUPS` groups: thirds of the rows, or else the two commonest and the rest."""
    if width <= GROUPS:
        return codes.astype(np.uint8, copy=False)
    cells = codes + width * np.arange(codes.shape[1])
    counts = np.bincount(cells.ravel(), minlength=width * codes.shape[1]).reshape(-1, width)
    if is_ordered:
        groups = GROUPS * (2 * counts.cumsum(axis=1) - counts) // (2 * len(codes))
        if len(few := np.flatnonzero(np.count_nonzero(counts, axis=1) <= GROUPS)):
            groups[few] = (counts[few] > 0).cumsum(axis=1) - 1
    else:
        groups = np.argsort(np.argsort(-counts, axis=1, kind="stable"), axis=1).clip(max=GROUPS - 1)
    return groups.astype(np.uint8).take(cells)


def most_pair_columns(level: Level, work: int) -> int:
    """The columns whose pairs can be tried in one node with so many operations.

    A pair takes four population counts for every 64 rows, and nine cells for each class. With more than
    two classes a cell is dearer, since fewer pairs are ruled out unscored.
    """
    n_rows, n_classes = int(level.sums.rows.sum()), len(level.totals)
    per_cell = 1 if n_classes == 2 else PER_SCORED_CELL
    per_pair = (GROUPS - 1) ** 2 * (n_rows // WORD + n_classes) + GROUPS**2 * n_classes * per_cell
    return min(math.isqrt(2 * work // per_pair), work // (PER_CODE * n_rows))


def segments_of(level: Level) -> Segments:
    return Segments.of(np.arange(level.sums.rows.sum()), level.sums.rows)


def node_planes(binned: BinnedMatrix, level: Level, columns: NDArray[np.intp]) -> NDArray[np.uint64]:
    """The bit planes of some columns' groups in one node. Frequencies count, and weights do not."""
    device, segments, n_rows = binned.device, segments_of(level), int(level.sums.rows.sum())
    place = np.full(len(binned.exact), -1)
    place[columns] = np.arange(len(columns))
    bits = np.empty((len(columns), GROUPS - 1, segments.first_word[-1]), np.uint64)
    for block in binned.reached():
        wanted = np.flatnonzero(place[block.columns] >= 0).astype(np.int32)
        width = (
            block.width if isinstance(block, DenseBlock) else int(binned.bins.size[block.columns].max()) + 1
        )
        for part in pieces(len(wanted), 8 * device.host.budget.cells() // max(n_rows, width)):
            codes = device.fetch(gather(block, level, wanted[None, part], width))
            if level.weights is not None:
                codes = codes.repeat(device.fetch(level.weights.rows[level.rows]), axis=0)
            groups = coarsen(codes, width, block.split_type == THRESHOLD)
            planes = device.host.pack_planes(groups, segments.rows, GROUPS - 1)
            bits[place[block.columns[wanted[part]]]] = planes.transpose(2, 0, 1)
    return bits


def own_gains(band: Band, x_log_x: NDArray[np.int64]) -> NDArray[np.int64]:
    """What each of the band's columns tells alone, in fixed point."""
    margins, totals = band.margins, band.margins[0, :, :, 0].sum(axis=1)
    purity = x_log_x[margins].sum(axis=(1, 2)) - x_log_x[margins.sum(axis=1)].sum(axis=1)
    return purity.ravel() - (x_log_x[totals].sum() - x_log_x[totals.sum()])


def best_node_pairs(
    device: Device, level: Level, columns: NDArray[np.intp], bits: NDArray[np.uint64], count: int
) -> NodePairs:
    """Up to `count` pairs, and fewer if the others fall well short of ln(the pairs that were tried).

    Args:
        level: One node, of two classes or more.
        columns: Those to try, ascending; two or more.
        bits: Their `node_planes`.
    """
    objective, n_rows = level.objective, int(level.sums.rows.sum())
    if len(objective.x_log_x) <= n_rows:
        objective = objective._replace(x_log_x=device.score_tables(n_rows, objective.unit)[0])
    band = make_band(Packed(columns, bits, ColumnKind(GROUPS)), segments_of(level))
    bands = BandPair(band, band, len(level.totals))
    planes, unit = Planes(*device.send(*bands.arrays)), objective.unit
    expected_per_cell = int((bands.n_classes - 1) * unit / 2)
    floor = int(max(math.log(bands.n_pairs) - LEEWAY, 0) * unit)
    alone = np.zeros(columns[-1] + 1, np.int64)
    alone[columns] = own_gains(band, device.fetch(objective.x_log_x[: n_rows + 1]))[: len(columns)]

    def leaders(pairs: NDArray[np.int64]) -> NDArray[np.int64]:
        return pairs[:, np.lexsort((pairs[1], pairs[0], -pairs[2]))[:count]]

    n_tiles, threads = bands.panels.shape[1], device.threads
    batch = 16 * device.budget.cells(4 * threads) // (TILE * n_cells(bands.shape))
    n_tasks = 4 * threads if batch > 1 else 1  # with room for so little, one tile at a time is all
    batch = max(batch, 1)

    def screen(task: slice) -> NDArray[np.int64]:
        best = np.empty((3, 0), np.int64)
        for start in range(task.start, task.stop, batch):
            tiles = bands.tiles(slice(start, min(start + batch, task.stop)))
            found = device.screen_pairs(planes, bands.shape, tiles, objective, expected_per_cell, floor)
            pairs = bands.columns(tiles, found.pairs)
            best = leaders(np.hstack([best, [*pairs, found.bounds - alone[pairs].min(axis=0)]]))
        return best

    # A task holds memory until all are done, so small batches share a few tasks.
    tasks = pieces(n_tiles, max(batch, -(-n_tiles // n_tasks)))
    first, second, gain = leaders(np.hstack(device.map(screen, tasks)))
    return NodePairs(first, second, gain / unit)
