"""The pairs of columns that interact most in one node of a tree. It is a screen, and tests nothing."""

import math

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.planes import WORD, ScoredPairs
from gpuami.rules.common import THRESHOLD
from gpuami.scoring.columns import map_codes
from gpuami.scoring.pairs.planes import ColumnKind, Packed, RowSegments, make_band, pack_planes, padded
from gpuami.scoring.pairs.scan import BestPairs, PairScan, score_by_chance

GROUPS = 3
MOST_LAYERS = 7  # the commonest classes, whose residuals are looked at
PER_SCORED_CELL = 4  # operations
PER_CODE = 16  # operations to gather, group and pack a code
CHANCE_PAIRS = 0.1  # that a node of noise is expected to offer


def coarsen(block: DenseBlock) -> NDArray[np.uint8]:
    """Each column's codes as `GROUPS` groups: thirds of the rows, or else the two commonest and the rest."""
    codes, width = block.codes, block.width
    if width <= GROUPS:
        return codes
    cells = codes + width * np.arange(codes.shape[1])
    counts = np.bincount(cells.ravel(), minlength=width * codes.shape[1]).reshape(-1, width)
    if block.split_type == THRESHOLD:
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


def node_planes(binned: BinnedMatrix, level: Level, columns: NDArray[np.intp]) -> NDArray[np.uint64]:
    """The bit planes of some ascending columns' groups in one node. Frequencies count, and weights do not."""
    rows, sizes = binned.device.fetch(level.rows), level.sums.rows
    if level.weights is not None:
        rows = rows.repeat(binned.device.fetch(level.weights.rows[level.rows]))
    order = padded(np.arange(len(rows)), sizes)
    bits = np.empty((len(columns), GROUPS - 1, len(order) // WORD), np.uint64)

    def pack(block: DenseBlock) -> None:
        bits[columns.searchsorted(block.columns)] = pack_planes(coarsen(block), order, GROUPS - 1)

    list(map_codes(pack, binned, columns, rows))
    return bits


def best_node_pairs(
    device: Device, level: Level, columns: NDArray[np.intp], bits: NDArray[np.uint64], count: int
) -> ScoredPairs:
    """Up to `count` pairs whose scores beat what the best of so many reaches by chance, the best first.

    Args:
        level: One node, of two classes or more.
        columns: Those to try, ascending; two or more.
        bits: Their `node_planes`.
    """
    sizes = level.sums.rows
    common = np.argsort(-sizes, kind="stable")[: min(len(sizes) - 1, MOST_LAYERS), None]
    residuals = (common == np.arange(len(sizes))) - sizes[common] / sizes.sum()
    segments = RowSegments.of(np.arange(sizes.sum()), sizes, np.ones(len(sizes)), residuals)
    band = make_band(Packed(columns, bits, ColumnKind(GROUPS, GROUPS, GROUPS)), segments)
    best = BestPairs(count, count, floor=score_by_chance(CHANCE_PAIRS, math.comb(len(columns), 2)))
    PairScan(device, segments).run(band, band, best, may_refuse=False)
    return best.pairs
