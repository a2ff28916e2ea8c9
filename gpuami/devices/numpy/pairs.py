"""Counting and scoring pairs of bit planes."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuami.devices.base import Device
from gpuami.devices.memory import pieces
from gpuami.devices.planes import Planes, ScoredPairs, Tiles, is_pair, n_cells
from gpuami.rules.pairs import BUNDLE, TILE, PairTables, Shape, complete_table, locate, score_interaction

CACHED_BYTES = 1 << 19
CACHED_LANES = 1 << 13


def count_tables(planes: Planes, shape: Shape, bundles: Any, lanes: tuple[int, ...]) -> PairTables:
    """Tables that lack their last rows and columns. `lanes` is (tiles, first columns, second columns)."""
    counts, n_words = np.zeros((n_cells(shape)[0], *lanes), np.int32), planes.first_word[-1]
    first = planes.first_bits.reshape(-1, shape.height - 1, 1, n_words, BUNDLE, 1)[..., : lanes[1], :]
    second = planes.second_bits.reshape(-1, 1, shape.width - 1, n_words, 1, BUNDLE)[..., : lanes[2]]
    counted = counts.reshape(-1, shape.height, shape.width, *lanes)[shape.n_layers :, :-1, :-1]
    counted, most_words = np.moveaxis(counted, 3, 1), CACHED_BYTES // (8 * counted[0].size)
    for segment, (start, stop) in enumerate(pairwise(planes.first_word.tolist())):
        for part in pieces(stop - start, most_words):
            words = slice(start + part.start, start + part.stop)
            both = first[bundles[0], :, :, words] & second[bundles[1], :, :, words]
            counted[segment] += np.bitwise_count(both).sum(axis=3, dtype=np.int32)
    work = np.empty((n_cells(shape)[1], *lanes))
    return PairTables(counts, planes.first_margins, planes.second_margins, planes.weights, planes.tails, work)


def score_pairs(device: Device, planes: Planes, shape: Shape, tiles: Tiles, floor: float) -> ScoredPairs:
    # A narrow table fills only part of its bundle.
    i, j = (
        np.flatnonzero(columns[:BUNDLE] >= 0) for columns in (planes.first_columns, planes.second_columns)
    )
    found = []
    for part in pieces(len(tiles.first), CACHED_LANES // TILE):
        bundles = tiles.first[part], tiles.second[part]
        tables = count_tables(planes, shape, bundles, (len(bundles[0]), len(i), len(j)))
        bundles = bundles[0][:, None, None], bundles[1][:, None, None]
        pair = locate(shape, 0, bundles, i[:, None], j)
        complete_table(tables, shape, pair)
        scores = score_interaction(tables, shape, pair)
        first = planes.first_columns[BUNDLE * bundles[0] + i[:, None]]
        first, second = np.broadcast_arrays(first, planes.second_columns[BUNDLE * bundles[1] + j])
        kept = (scores >= floor) & is_pair(tiles, first, second)
        found.append((first[kept], second[kept], scores[kept]))
    return ScoredPairs(*map(np.concatenate, zip(*found, strict=True)))
