"""The AMI of all pairs of columns with few values, from their bit planes."""

from itertools import combinations_with_replacement, product

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device, is_sparse
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.memory import pieces
from gpuami.devices.numpy.arrays import as_slice
from gpuami.devices.planes import WORD, Band, BandPair, Planes, n_cells
from gpuami.rules.common import Objective
from gpuami.rules.pairs import PANEL, TILE, CellChance
from gpuami.scoring.planes import Segments, make_bands, pack_matrix

MOST_VALUES = 10  # a pair's cost grows with the square of this, and a level's does not
FEWEST_COLUMNS = 8  # of each table, to repay the packing
CHANCE_CELLS = 1 << 25  # in one table of the expected MI
SMALLEST_ROOM = 1 << 29  # bytes, for that table and the batches


def suits_planes(first: BinnedMatrix, second: BinnedMatrix) -> bool:
    n, device = first.matrix.shape[0], first.device
    sizes = np.concatenate([first.bins.size, second.bins.size])
    return (
        n >= WORD  # so that no column is an identifier
        and min(len(first.exact), len(second.exact)) >= FEWEST_COLUMNS
        and sizes.max() <= MOST_VALUES
        and not (is_sparse(first.matrix) or is_sparse(second.matrix))
        and min(device.budget.free, device.host.budget.free) >= SMALLEST_ROOM + int(sizes.sum()) * n // 4
    )


def cell_chance(
    device: Device, objective: Objective, n: int, first: list[Band], second: list[Band]
) -> CellChance:
    """The table for these bands, which has each number of rows that a value has, once."""
    first_sizes, second_sizes = (distinct_sizes(bands) for bands in (first, second))
    cells = device.expected_cells(objective, n, first_sizes, first_sizes if first == second else second_sizes)
    places = np.zeros((2, n + 1), np.int64)
    places[0, first_sizes] = np.arange(len(first_sizes)) * len(second_sizes)
    places[1, second_sizes] = np.arange(len(second_sizes))
    return CellChance(cells, *device.send(*places))


def distinct_sizes(bands: list[Band]) -> NDArray[np.int64]:
    sizes = [
        band.margins.transpose(0, 3, 1, 2).reshape(-1, band.kind.n_values)[: len(band.columns)]
        for band in bands
    ]
    return np.unique(np.concatenate(sizes, axis=None)).astype(np.int64)


def score_bands(
    device: Device, objective: Objective, bands: BandPair, chance: CellChance
) -> NDArray[np.float64]:
    """Shape (the first band's columns, the second's)."""
    planes, n_tiles = Planes(*device.send(*bands.arrays)), bands.panels.shape[1]
    scores = np.empty((len(bands.first.bits), PANEL, len(bands.second.bits), PANEL))

    def score_batch(batch: slice) -> None:
        tiles = bands.tiles(batch)
        found = device.score_pairs(planes, bands.shape, tiles, objective, chance)
        scores[tiles.first, :, tiles.second] = found
        if tiles.triangular:
            scores[tiles.second, :, tiles.first] = found.swapaxes(1, 2)

    most = device.budget.cells(device.threads) * 16 // (TILE * n_cells(bands.shape))
    device.map(score_batch, pieces(n_tiles, most))
    return scores.reshape(PANEL * len(scores), -1)[: len(bands.first.columns), : len(bands.second.columns)]


def write_block(out: NDArray[np.float64], first: Band, second: Band, scores: NDArray[np.float64]) -> None:
    rows, columns = as_slice(first.columns), as_slice(second.columns)
    out[rows if isinstance(columns, slice) else first.columns[:, None], columns] = scores


def score_by_planes(
    first: BinnedMatrix, second: BinnedMatrix, objective: Objective, out: NDArray[np.float64]
) -> None:
    """Writes the AMI of each column of `first` with each of `second`."""
    device, n, symmetric = first.device, first.matrix.shape[0], first is second
    segments = Segments.of(np.arange(n), np.array([n]))

    def bands_of(binned: BinnedMatrix) -> list[Band]:
        parts = pack_matrix(binned, objective, segments, MOST_VALUES, omit_missing=False, is_fine=False)
        return make_bands(parts, segments, most_values=round(CHANCE_CELLS**0.5))

    rows = bands_of(first)
    columns = rows if symmetric else bands_of(second)
    # Constant columns are in no band. Two of them score 1, as in `adjusted_mutual_info_score`.
    constant = [np.ones(length, bool) for length in out.shape]
    for flags, bands in zip(constant, (rows, columns), strict=True):
        for band in bands:
            flags[band.columns] = False
    out[constant[0]], out[:, constant[1]] = constant[1], constant[0][:, None]
    if not (rows and columns):
        return
    shared = len(distinct_sizes(rows)) * len(distinct_sizes(columns)) <= CHANCE_CELLS
    chance = cell_chance(device, objective, n, rows, columns) if shared else None
    for one, other in combinations_with_replacement(rows, 2) if symmetric else product(rows, columns):
        own = cell_chance(device, objective, n, [one], [other]) if chance is None else chance
        scores = score_bands(device, objective, BandPair(one, other), own)
        write_block(out, one, other, scores)
        if symmetric and one is not other:
            write_block(out, other, one, scores.T)
        del own  # before the next is made
