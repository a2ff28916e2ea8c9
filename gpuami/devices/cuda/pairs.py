"""Counting and scoring pairs of bit planes.

One kernel counts a batch's tables into global memory, where a cell's lanes lie side by side. In the next,
a thread completes and scores one table.
"""

from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy import int32
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.grids import item, over_items
from gpuami.devices.cuda.intrinsics import popcount
from gpuami.devices.planes import Measure, Planes, ScoredPairs, Tiles, is_pair, n_cells
from gpuami.rules.common import Array, Objective
from gpuami.rules.expectation import class_expected_mi
from gpuami.rules.lanes import Lane, int64
from gpuami.rules.pairs import (
    PANEL,
    TILE,
    Ami,
    Interaction,
    JointGain,
    Pair,
    Shape,
    Tables,
    complete_table,
    locate,
    score_ami,
    score_interaction,
    score_joint_gain,
)

ROWS = 4  # of a tile, that one thread counts against one of its columns


class Batch(NamedTuple):
    """What the kernels that score have in common. `n_found` has one element."""

    planes: Planes
    shape: Shape
    tiles: Tiles
    tables: Tables
    floor: float
    out: ScoredPairs
    n_found: Array


def add_common(sums: Lane, first: Array, at: int, word: Lane) -> Lane:
    return (
        sums[0] + popcount(first[at] & word),
        sums[1] + popcount(first[at + 1] & word),
        sums[2] + popcount(first[at + 2] & word),
        sums[3] + popcount(first[at + 3] & word),
    )


@Kernel
def count_planes(planes: Planes, shape: Shape, tiles: Tiles, counts: Array) -> None:
    """A block counts one plane of a tile's first panel against one of its second. A warp reads one panel."""
    n_planes = (shape.height - 1) * (shape.width - 1)
    tile = int64(jit.blockIdx.x) // n_planes
    a = (jit.blockIdx.x - tile * n_planes) // (shape.width - 1)
    b = jit.blockIdx.x - tile * n_planes - a * (shape.width - 1)
    n_segments, top = len(planes.first_word) - 1, ROWS * int64(jit.threadIdx.y)
    length = planes.first_word[n_segments] * PANEL
    first = (int64(tiles.first[tile]) * (shape.height - 1) + a) * length + top
    second = (int64(tiles.second[tile]) * (shape.width - 1) + b) * length + jit.threadIdx.x
    for segment in range(n_segments):
        sums = int32(0), int32(0), int32(0), int32(0)
        for at in range(PANEL * planes.first_word[segment], PANEL * planes.first_word[segment + 1], PANEL):
            sums = add_common(sums, planes.first_bits, first + at, planes.second_bits[second + at])
        cell = (((shape.n_sums + segment) * shape.height + a) * shape.width + b) * shape.step
        lane = cell + TILE * tile + PANEL * top + jit.threadIdx.x
        counts[lane], counts[lane + PANEL] = sums[0], sums[1]
        counts[lane + 2 * PANEL], counts[lane + 3 * PANEL] = sums[2], sums[3]


def own_pair(batch: Batch) -> Pair:
    """This thread's pair, with its table completed."""
    lane = item()
    panels = batch.tiles.first[lane // TILE], batch.tiles.second[lane // TILE]
    pair = locate(batch.shape, lane, panels, lane % TILE // PANEL, lane % PANEL)
    complete_table(batch.tables, batch.shape, pair)
    return pair


def keep(batch: Batch, score: Lane) -> None:
    lane = item()
    first = batch.planes.first_columns[PANEL * batch.tiles.first[lane // TILE] + lane % TILE // PANEL]
    second = batch.planes.second_columns[PANEL * batch.tiles.second[lane // TILE] + lane % PANEL]
    if score >= batch.floor and is_pair(batch.tiles, first, second):
        slot = jit.atomic_add(batch.n_found, 0, 1)
        batch.out.first[slot], batch.out.second[slot], batch.out.scores[slot] = first, second, score


@Kernel
def keep_ami(objective: Objective, cells: Array, first: Array, second: Array, batch: Batch) -> None:
    keep(batch, score_ami(batch.tables, batch.shape, own_pair(batch), Ami(objective, cells, first, second)))


@Kernel
def keep_joint_gain(x_log_x: Array, chance: int, unit: float, batch: Batch) -> None:
    keep(
        batch, score_joint_gain(batch.tables, batch.shape, own_pair(batch), JointGain(x_log_x, chance, unit))
    )


@Kernel
def keep_interaction(tails: Array, scale: float, batch: Batch) -> None:
    keep(batch, score_interaction(batch.tables, batch.shape, own_pair(batch), Interaction(tails, scale)))


def score_pairs(
    device: Device, planes: Planes, shape: Shape, tiles: Tiles, measure: Measure, floor: float
) -> ScoredPairs:
    first, second, n_found = device.send(tiles.first, tiles.second, np.zeros(1, np.int32))
    shape, tiles = shape._replace(step=TILE * len(first)), tiles._replace(first=first, second=second)
    n_counts, n_work = n_cells(shape)
    counts, work = cupy.empty(n_counts * shape.step, np.int32), cupy.empty(n_work * shape.step)
    n_blocks = len(first) * (shape.height - 1) * (shape.width - 1)
    count_planes.launch(n_blocks, (PANEL, PANEL // ROWS), planes, shape, tiles, counts)
    tables = Tables(counts, planes.first_margins, planes.second_margins, planes.weights, work)
    out = ScoredPairs.empty(cupy, shape.step, measure)
    kernel = {Ami: keep_ami, JointGain: keep_joint_gain, Interaction: keep_interaction}[type(measure)]
    over_items(kernel, shape.step, *measure, Batch(planes, shape, tiles, tables, floor, out, n_found))
    n = int(n_found.get()[0])
    return ScoredPairs(*(array[:n].get() for array in out))


@Kernel
def fill_cells(objective: Objective, size: int, first: Array, second: Array, out: Array) -> None:
    cell = item()
    if cell < len(out):
        a, b = first[cell // len(second)], second[cell % len(second)]
        out[cell] = class_expected_mi(objective, size, a, b, 1)


def expected_cells(
    device: Device, objective: Objective, size: int, first: NDArray[Any], second: NDArray[Any]
) -> Array:
    out = cupy.empty(len(first) * len(second), np.int64)
    over_items(fill_cells, len(out), objective, size, *device.send(first, second), out)
    return out
