"""Counting pairs of bit planes, and scoring their tables while they are in the cache."""

import math
from typing import Any

import numpy as np

from gpuami.devices.base import Device
from gpuami.devices.cpu.jit.bundles import across, population, to_int32
from gpuami.devices.cpu.jit.compiler import inline, kernel
from gpuami.devices.cpu.jit.intrinsics import bare
from gpuami.devices.cpu.jit.simd import lane_bits, to_floats
from gpuami.devices.planes import Planes, ScoredPairs, Tiles, is_pair, n_cells
from gpuami.rules import pairs
from gpuami.rules.common import Array
from gpuami.rules.lanes import int64
from gpuami.rules.pairs import BUNDLE, TILE, PairAt, PairTables, Shape, cell_at, locate

ROWS = 4  # of a tile, counted at once. With 512-bit vectors their sums take half the registers.
LANES = ROWS * BUNDLE
SINGLE_ERROR = 0.01  # far more than single precision loses of a score, or of 1

inline(is_pair)


@inline
def count_common(planes: Planes, first: int, second: int, words: tuple[int, int], out: Any, at: int) -> None:
    """The bits that each of `ROWS` planes has in common with each plane of a bundle, in a range of words."""
    own, others = planes.first_bits, across(planes.second_bits)
    a = b = c = d = others[second] & 0
    for word in range(BUNDLE * words[0], BUNDLE * words[1], BUNDLE):
        i, bundle = first + word, others[second + word]
        a, b = a + population(bundle & own[i]), b + population(bundle & own[i + 1])
        c, d = c + population(bundle & own[i + 2]), d + population(bundle & own[i + 3])
    out[at], out[at + BUNDLE] = to_int32(a), to_int32(b)
    out[at + 2 * BUNDLE], out[at + 3 * BUNDLE] = to_int32(c), to_int32(d)


@inline
def count_rows(planes: Planes, shape: Shape, bundles: Any, top: int, counts: Any) -> None:
    """What `complete_table` needs, for `ROWS` rows of a tile."""
    length = planes.first_word[shape.n_segments] * BUNDLE
    for segment in range(shape.n_segments):
        words = planes.first_word[segment], planes.first_word[segment + 1]
        for b in range(shape.width - 1):
            second = (bundles[1] * (shape.width - 1) + b) * length
            for a in range(shape.height - 1):
                first = (bundles[0] * (shape.height - 1) + a) * length + top
                cell = (((shape.n_layers + segment) * shape.height + a) * shape.width + b) * LANES
                count_common(planes, first, second, words, counts, cell)


@inline
def survey(tables: PairTables, shape: Shape, row: PairAt, floor: float) -> int:
    """A bit for each pair of one column with a bundle whose score may reach the floor."""
    # Neither statistic can exceed what the cells explain beyond the first column, which rules most out.
    rough_floor, explained = floor - SINGLE_ERROR * (1 + abs(floor)), 0.0
    for layer in range(1, shape.n_layers):
        for a in range(shape.scored_height):
            line_sum, line_weight = 0.0, 1.0
            for b in range(shape.scored_width):
                total = to_floats(tables.counts[cell_at(shape, row, layer, a, b)])
                weight = to_floats(tables.counts[cell_at(shape, row, 0, a, b)])
                explained = explained + total * total / (weight + 1.0)
                line_sum, line_weight = line_sum + total, line_weight + weight
            explained = explained - line_sum * line_sum / line_weight
    root = rough_floor + math.sqrt(shape.n_layers - 1)
    if root > 0 and not lane_bits(explained > root * root * shape.scale):
        return 0
    return lane_bits(pairs.score_interaction(tables, shape, row) > rough_floor)


@kernel
def score_tiles(
    planes: Planes,
    shape: Shape,
    tiles: Tiles,
    tables: PairTables,
    work: Array,
    floor: float,
    out: ScoredPairs,
) -> int:
    """Returns the number of pairs. `work` is the vectors' `PairTables.work`, in single precision."""
    bands, own, found, n_found = bare(planes), bare(tables), bare(out), 0
    counts, margins = across(own.counts), across(own.second_margins)
    wide = PairTables(counts, own.first_margins, margins, own.weights, own.tails, across(work))
    for tile in range(len(tiles.first)):
        bundles = int64(tiles.first[tile]), int64(tiles.second[tile])
        for i in range(BUNDLE):
            first = bands.first_columns[BUNDLE * bundles[0] + i]
            if first < 0:
                break
            if i % ROWS == 0:
                count_rows(bands, shape, bundles, i, counts)
            row = locate(shape, i % ROWS * BUNDLE, bundles, i, 0)
            pairs.complete_table(wide, shape, row)
            near = survey(wide, shape, row, floor)
            for j in range(BUNDLE if near else 0):
                second = bands.second_columns[BUNDLE * bundles[1] + j]
                if near >> j & 1 and is_pair(tiles, first, second):
                    exact = pairs.score_interaction(own, shape, locate(shape, row.lane + j, bundles, i, j))
                    found.first[n_found], found.second[n_found], found.scores[n_found] = first, second, exact
                    n_found += exact >= floor
    return n_found


def score_pairs(device: Device, planes: Planes, shape: Shape, tiles: Tiles, floor: float) -> ScoredPairs:
    out, (n_counts, n_work) = ScoredPairs.empty(np, TILE * len(tiles.first)), n_cells(shape)
    counts, work = np.empty(LANES * n_counts, np.int32), np.empty(LANES * n_work)
    tables = PairTables(
        counts, planes.first_margins, planes.second_margins, planes.weights, planes.tails, work
    )
    n = score_tiles(planes, shape._replace(step=LANES), tiles, tables, np.empty_like(work, "f4"), floor, out)
    return ScoredPairs(*(array[:n] for array in out))
