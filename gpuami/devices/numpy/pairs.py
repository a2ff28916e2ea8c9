"""Counting and scoring pairs of bit planes."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.memory import pieces
from gpuami.devices.planes import Measure, Planes, ScoredPairs, Tiles, is_pair, n_cells
from gpuami.rules.common import Array, Objective
from gpuami.rules.expectation import class_expected_mi
from gpuami.rules.pairs import PANEL, SCORES, TILE, Shape, Tables, complete_table, locate

CACHED_BYTES = 1 << 19
CACHED_LANES = 1 << 13


def count_tables(planes: Planes, shape: Shape, panels: Any, lanes: tuple[int, ...]) -> Tables:
    """Tables that lack their last rows and columns. `lanes` is (tiles, first columns, second columns)."""
    counts, n_words = np.zeros((n_cells(shape)[0], *lanes), np.int32), planes.first_word[-1]
    first = planes.first_bits.reshape(-1, shape.height - 1, 1, n_words, PANEL, 1)[..., : lanes[1], :]
    second = planes.second_bits.reshape(-1, 1, shape.width - 1, n_words, 1, PANEL)[..., : lanes[2]]
    counted = np.moveaxis(
        counts.reshape(-1, shape.height, shape.width, *lanes)[shape.n_sums :, :-1, :-1], 3, 1
    )
    most_words = CACHED_BYTES // (8 * counted[0].size)
    for segment, (start, stop) in enumerate(pairwise(planes.first_word.tolist())):
        for part in pieces(stop - start, most_words):
            words = slice(start + part.start, start + part.stop)
            both = first[panels[0], :, :, words] & second[panels[1], :, :, words]
            counted[segment] += np.bitwise_count(both).sum(axis=3, dtype=np.int32)
    work = np.empty((n_cells(shape)[1], *lanes))
    return Tables(counts, planes.first_margins, planes.second_margins, planes.weights, work)


def score_pairs(
    device: Device, planes: Planes, shape: Shape, tiles: Tiles, measure: Measure, floor: float
) -> ScoredPairs:
    # A narrow table fills only part of its panel.
    i, j = (np.flatnonzero(columns[:PANEL] >= 0) for columns in (planes.first_columns, planes.second_columns))
    found = []
    for part in pieces(len(tiles.first), CACHED_LANES // TILE):
        panels = tiles.first[part], tiles.second[part]
        tables = count_tables(planes, shape, panels, (len(panels[0]), len(i), len(j)))
        panels = panels[0][:, None, None], panels[1][:, None, None]
        pair = locate(shape, 0, panels, i[:, None], j)
        complete_table(tables, shape, pair)
        scores = SCORES[type(measure)](tables, shape, pair, measure)
        first, second = np.broadcast_arrays(
            planes.first_columns[PANEL * panels[0] + i[:, None]], planes.second_columns[PANEL * panels[1] + j]
        )
        kept = (scores >= floor) & is_pair(tiles, first, second)
        found.append((first[kept], second[kept], scores[kept]))
    return ScoredPairs(*map(np.concatenate, zip(*found, strict=True)))


def expected_cells(
    device: Device, objective: Objective, size: int, first: NDArray[Any], second: NDArray[Any]
) -> Array:
    cells = np.empty((len(first), len(second)), np.int64)

    def fill(rows: slice) -> None:
        start = rows.start if first is second else 0
        a, b = np.broadcast_arrays(first[rows, None], second[start:])
        with np.errstate(all="ignore"):  # lanes compute both sides of a choice
            cells[rows, start:] = found = class_expected_mi(objective, size, a, b, 1)
        if first is second:
            cells[start:, rows] = found.T

    device.map(fill, pieces(len(first), CACHED_LANES // len(second)))
    return cells.ravel()
