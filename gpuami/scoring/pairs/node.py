"""The pairs of columns that interact most in one node of a tree. It is a screen, and tests nothing."""

import math

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.arrays.sampling import gather
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.memory import pieces
from gpuami.devices.planes import WORD, ScoredPairs
from gpuami.rules.common import THRESHOLD
from gpuami.rules.pairs import JointGain
from gpuami.scoring.pairs.planes import Band, ColumnKind, Packed, Segments, make_band, pack_planes
from gpuami.scoring.pairs.scan import Scan, Shortlist

GROUPS = 3
PER_SCORED_CELL = 4  # operations
PER_CODE = 16  # operations to gather, group and pack a code
LEEWAY = 4.0  # nats below ln(pairs), under which a pair is not looked at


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
            planes = pack_planes(groups, segments.rows, GROUPS - 1)
            bits[place[block.columns[wanted[part]]]] = planes.transpose(2, 0, 1)
    return bits


def own_gains(band: Band, x_log_x: NDArray[np.int64]) -> NDArray[np.int64]:
    """What each of the band's columns tells alone, in fixed point."""
    margins, totals = band.margins, band.margins[0, :, :, 0].sum(axis=1)
    purity = x_log_x[margins].sum(axis=(1, 2)) - x_log_x[margins.sum(axis=1)].sum(axis=1)
    return purity.ravel() - (x_log_x[totals].sum() - x_log_x[totals.sum()])


def best_node_pairs(
    device: Device, level: Level, columns: NDArray[np.intp], bits: NDArray[np.uint64], count: int
) -> ScoredPairs:
    """Up to `count` pairs, and fewer if the others fall well short of ln(the pairs that were tried).

    The best comes first. A pair's score is what the two tell of the classes together, less what each tells
    alone, less half a nat for each degree of freedom. It is in nats, times the node's rows.

    Args:
        level: One node, of two classes or more.
        columns: Those to try, ascending; two or more.
        bits: Their `node_planes`.
    """
    objective, n_rows = level.objective, int(level.sums.rows.sum())
    x_log_x, unit, segments = objective.x_log_x, objective.unit, segments_of(level)
    if len(x_log_x) <= n_rows:
        x_log_x = device.score_tables(n_rows, unit)[0]
    band = make_band(Packed(columns, bits, ColumnKind(GROUPS, GROUPS)), segments)
    measure = JointGain(x_log_x, int((len(level.totals) - 1) * unit / 2), unit)
    floor = int(max(math.log(math.comb(len(columns), 2)) - LEEWAY, 0) * unit)
    alone, best = np.zeros(columns[-1] + 1, np.int64), Shortlist(count, count)
    alone[columns] = own_gains(band, device.fetch(x_log_x[: n_rows + 1]))[: len(columns)]

    def keep(found: ScoredPairs) -> None:
        best.add(found._replace(scores=found.scores - np.minimum(alone[found.first], alone[found.second])))

    Scan(device, segments).run(band, band, measure, keep, lambda: floor)
    return best.pairs._replace(scores=best.pairs.scores / unit)
