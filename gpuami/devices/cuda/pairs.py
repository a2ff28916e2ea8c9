"""Counting and scoring pairs of bit planes.

One kernel counts a batch's tables into global memory, where a cell's lanes lie side by side. In the next,
a thread completes and scores one table.
"""

import cupy
import numpy as np
from cupyx import jit
from numpy import int32

from gpuami.devices.base import Device
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import popcount
from gpuami.devices.cuda.teams import item, over_items
from gpuami.devices.planes import Planes, ScoredPairs, Tiles, is_pair, n_cells
from gpuami.rules.common import Array
from gpuami.rules.lanes import Lane, int64
from gpuami.rules.pairs import BUNDLE, TILE, PairTables, Shape, complete_table, locate, score_interaction

ROWS = 4  # of a tile, that one thread counts against one of its columns


def add_common(sums: Lane, first: Array, at: int, word: Lane) -> Lane:
    return (
        sums[0] + popcount(first[at] & word),
        sums[1] + popcount(first[at + 1] & word),
        sums[2] + popcount(first[at + 2] & word),
        sums[3] + popcount(first[at + 3] & word),
    )


@Kernel
def count_planes(planes: Planes, shape: Shape, tiles: Tiles, counts: Array) -> None:
    """A block counts one plane of a tile's first bundle against one of its second, which a warp reads."""
    n_planes = (shape.height - 1) * (shape.width - 1)
    tile = int64(jit.blockIdx.x) // n_planes
    a = (jit.blockIdx.x - tile * n_planes) // (shape.width - 1)
    b = jit.blockIdx.x - tile * n_planes - a * (shape.width - 1)
    n_segments, top = len(planes.first_word) - 1, ROWS * int64(jit.threadIdx.y)
    length = planes.first_word[n_segments] * BUNDLE
    first = (int64(tiles.first[tile]) * (shape.height - 1) + a) * length + top
    second = (int64(tiles.second[tile]) * (shape.width - 1) + b) * length + jit.threadIdx.x
    for segment in range(n_segments):
        sums = int32(0), int32(0), int32(0), int32(0)
        for at in range(BUNDLE * planes.first_word[segment], BUNDLE * planes.first_word[segment + 1], BUNDLE):
            sums = add_common(sums, planes.first_bits, first + at, planes.second_bits[second + at])
        cell = (((shape.n_layers + segment) * shape.height + a) * shape.width + b) * shape.step
        lane = cell + TILE * tile + BUNDLE * top + jit.threadIdx.x
        counts[lane], counts[lane + BUNDLE] = sums[0], sums[1]
        counts[lane + 2 * BUNDLE], counts[lane + 3 * BUNDLE] = sums[2], sums[3]


@Kernel
def keep_interaction(
    planes: Planes, shape: Shape, tiles: Tiles, tables: PairTables, floor: float, out: ScoredPairs, n: Array
) -> None:
    """`n` has one element, which counts the pairs in `out`."""
    lane = item()
    bundles = tiles.first[lane // TILE], tiles.second[lane // TILE]
    i, j = lane % TILE // BUNDLE, lane % BUNDLE
    pair = locate(shape, lane, bundles, i, j)
    complete_table(tables, shape, pair)
    score = score_interaction(tables, shape, pair)
    first = planes.first_columns[BUNDLE * bundles[0] + i]
    second = planes.second_columns[BUNDLE * bundles[1] + j]
    if score >= floor and is_pair(tiles, first, second):
        slot = jit.atomic_add(n, 0, 1)
        out.first[slot], out.second[slot], out.scores[slot] = first, second, score


def score_pairs(device: Device, planes: Planes, shape: Shape, tiles: Tiles, floor: float) -> ScoredPairs:
    first, second, n_found = device.send(tiles.first, tiles.second, np.zeros(1, np.int32))
    shape, tiles = shape._replace(step=TILE * len(first)), tiles._replace(first=first, second=second)
    n_counts, n_work = n_cells(shape)
    counts, work = cupy.empty(n_counts * shape.step, np.int32), cupy.empty(n_work * shape.step)
    n_blocks = len(first) * (shape.height - 1) * (shape.width - 1)
    count_planes.launch(n_blocks, (BUNDLE, BUNDLE // ROWS), planes, shape, tiles, counts)
    tables = PairTables(
        counts, planes.first_margins, planes.second_margins, planes.weights, planes.tails, work
    )
    out = ScoredPairs.empty(cupy, shape.step)
    over_items(keep_interaction, shape.step, planes, shape, tiles, tables, floor, out, n_found)
    n = int(n_found.get()[0])
    return ScoredPairs(*(array[:n].get() for array in out))
