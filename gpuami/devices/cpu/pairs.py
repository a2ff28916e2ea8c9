"""Counting pairs of bit planes, and scoring their tables while they are in the cache."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numpy.typing import NDArray

from gpuami.devices.base import Device
from gpuami.devices.cpu.compiler import implement, inline, kernel
from gpuami.devices.cpu.intrinsics import address, bare, everywhere, intrinsic
from gpuami.devices.cpu.panels import RoughLogs, across, in_every_lane
from gpuami.devices.cpu.simd import lane_bits, to_floats
from gpuami.devices.memory import pieces
from gpuami.devices.planes import WORD, Measure, Planes, ScoredPairs, Tiles, is_pair, n_cells
from gpuami.rules.common import Array, Objective
from gpuami.rules.expectation import SERIES_FROM, cell_by_moments, class_expected_mi
from gpuami.rules.lanes import int64
from gpuami.rules.pairs import (
    PANEL,
    SCORES,
    TILE,
    Interaction,
    JointGain,
    Pair,
    Shape,
    Tables,
    cell_at,
    complete_table,
    locate,
    score_interaction,
    score_joint_gain,
)

ROWS = 4  # of a tile, counted at once. With 512-bit vectors their sums take half the registers.
LANES = ROWS * PANEL
CHANCE_ROWS = 32
LOG_ERROR = 1e-5  # of `rough_x_log_x`, for each row
SINGLE_ERROR = 0.01  # far more than single precision loses of an interaction's score, or of 1

inline(is_pair)


@intrinsic
def count_common(
    _: Any, first: Any, at_first: Any, second: Any, at_second: Any, n_words: Any, out: Any, at_out: Any
) -> Any:
    """The bits that each of `ROWS` planes has in common with each plane of a panel, as int32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        i32, i64 = ir.IntType(32), ir.IntType(64)
        words, counts = ir.VectorType(i64, PANEL), ir.VectorType(i32, PANEL)
        population = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(words, [words]), f"llvm.ctpop.v{PANEL}i64"
        )
        rows = address(context, builder, first, arguments[0], arguments[1])
        panel = builder.bitcast(
            address(
                context, builder, second, arguments[2], arguments[3], builder.mul(arguments[4], i64(PANEL))
            ),
            words.as_pointer(),
        )
        sums = [cgutils.alloca_once_value(builder, words(None)) for _ in range(ROWS)]
        with cgutils.for_range(builder, arguments[4]) as loop:
            others = builder.load(builder.gep(panel, [loop.index]), align=8)
            for row, total in enumerate(sums):
                word = builder.gep(rows, [builder.add(builder.mul(loop.index, i64(PANEL)), i64(row))])
                both = builder.and_(everywhere(builder, words, builder.load(word)), others)
                builder.store(builder.add(builder.load(total), builder.call(population, [both])), total)
        target = builder.bitcast(
            address(context, builder, out, arguments[5], arguments[6], LANES), counts.as_pointer()
        )
        for row, total in enumerate(sums):
            builder.store(
                builder.trunc(builder.load(total), counts), builder.gep(target, [i64(row)]), align=4
            )

    index = types.int64
    return types.void(first, index, second, index, index, out, index), generate


@inline
def count_rows(planes: Planes, shape: Shape, panels: Any, top: int, counts: Array) -> None:
    """What `complete_table` needs, for `ROWS` rows of a tile."""
    n_words = planes.first_word[shape.n_segments]
    for segment in range(shape.n_segments):
        start = planes.first_word[segment]
        length = planes.first_word[segment + 1] - start
        for b in range(shape.width - 1):
            second = ((panels[1] * (shape.width - 1) + b) * n_words + start) * PANEL
            for a in range(shape.height - 1):
                first = ((panels[0] * (shape.height - 1) + a) * n_words + start) * PANEL + top
                cell = (((shape.n_sums + segment) * shape.height + a) * shape.width + b) * LANES
                count_common(planes.first_bits, first, planes.second_bits, second, length, counts, cell)


def score(tables: Tables, shape: Shape, pair: Pair, measure: Measure) -> Any:
    """In a kernel, the measure's rule."""


def survey(tables: Tables, shape: Shape, row: Pair, measure: Measure, rough_floor: float) -> Any:
    """In a kernel, a bit for each pair of one column with a panel whose estimated score reaches the floor."""


def survey_gain(tables: Tables, shape: Shape, row: Pair, measure: JointGain, rough_floor: float) -> Any:
    rough = JointGain(RoughLogs(0), in_every_lane(measure.chance / measure.unit), 1.0)
    return lane_bits(score_joint_gain(tables, shape, row, rough) > rough_floor)


def survey_interaction(
    tables: Tables, shape: Shape, row: Pair, measure: Interaction, rough_floor: float
) -> Any:
    # Neither statistic can exceed what the cells explain beyond the first column, which rules most out.
    explained = in_every_lane(0.0)
    for layer in range(1, shape.n_layers):
        for a in range(shape.scored_height):
            line_sum, line_weight = in_every_lane(0.0), in_every_lane(1.0)
            for b in range(shape.scored_width):
                total = to_floats(tables.counts[cell_at(shape, row, layer, a, b)])
                weight = to_floats(tables.counts[cell_at(shape, row, 0, a, b)])
                explained += total * total / (weight + 1.0)
                line_sum, line_weight = line_sum + total, line_weight + weight
            explained -= line_sum * line_sum / line_weight
    root = rough_floor + math.sqrt(shape.n_layers - 1)
    if root > 0 and not lane_bits(explained > root * root * measure.scale):
        return 0
    return lane_bits(score_interaction(tables, shape, row, measure) > rough_floor)


@implement(score)
def choose_score(tables: Any, shape: Any, pair: Any, measure: Any) -> Any:
    rule = SCORES[measure.instance_class]
    return lambda tables, shape, pair, measure: rule(tables, shape, pair, measure)


@implement(survey)
def choose_survey(tables: Any, shape: Any, row: Any, measure: Any, rough_floor: Any) -> Any:
    surveys = {JointGain: survey_gain, Interaction: survey_interaction}
    return surveys.get(measure.instance_class, lambda tables, shape, row, measure, rough_floor: -1)


@kernel
def score_tiles(
    planes: Planes,
    shape: Shape,
    tiles: Tiles,
    tables: Tables,
    singles: Array,
    measure: Measure,
    floors: tuple[Any, float],
    out: ScoredPairs,
) -> int:
    """Returns the number of pairs. `singles` is the vectors' `Tables.work`, and `floors` ends with theirs."""
    bands, own, settings, found, n_found = bare(planes), bare(tables), bare(measure), bare(out), 0
    wide = Tables(
        across(own.counts), own.first_margins, across(own.second_margins), own.weights, across(singles)
    )
    for tile in range(len(tiles.first)):
        panels = int64(tiles.first[tile]), int64(tiles.second[tile])
        for i in range(PANEL):
            first = bands.first_columns[PANEL * panels[0] + i]
            if first < 0:
                break
            if i % ROWS == 0:
                count_rows(bands, shape, panels, i, own.counts)
            row = locate(shape, i % ROWS * PANEL, panels, i, 0)
            complete_table(wide, shape, row)
            near = survey(wide, shape, row, settings, floors[1])
            for j in range(PANEL if near else 0):
                second = bands.second_columns[PANEL * panels[1] + j]
                if near >> j & 1 and is_pair(tiles, first, second):
                    exact = score(own, shape, locate(shape, row.lane + j, panels, i, j), settings)
                    found.first[n_found], found.second[n_found], found.scores[n_found] = first, second, exact
                    n_found += exact >= floors[0]
    return n_found


def rough_floor(planes: Planes, shape: Shape, measure: Measure, floor: float) -> float:
    """What `survey` finds, at the least, for a pair that reaches the floor."""
    if not isinstance(measure, JointGain):
        return floor - SINGLE_ERROR * (1 + abs(floor))
    # A gain is estimated in nats, and has four sums over all the rows.
    n_rows, roundings = WORD * int(planes.first_word[-1]), n_cells(shape)[0] + 33
    return floor / measure.unit - n_rows * (4 * LOG_ERROR + roundings * 2.0**-23 * math.log(n_rows + 1))


def score_pairs(
    device: Device, planes: Planes, shape: Shape, tiles: Tiles, measure: Measure, floor: float
) -> ScoredPairs:
    out, (n_counts, n_work) = ScoredPairs.empty(np, TILE * len(tiles.first), measure), n_cells(shape)
    counts, work = np.empty(LANES * n_counts, np.int32), np.empty(LANES * n_work)
    tables = Tables(counts, planes.first_margins, planes.second_margins, planes.weights, work)
    floors, singles = (floor, rough_floor(planes, shape, measure, floor)), np.empty(len(work), np.float32)
    n = score_tiles(planes, shape._replace(step=LANES), tiles, tables, singles, measure, floors, out)
    return ScoredPairs(*(array[:n] for array in out))


@kernel
def fill_cells(
    objective: Objective,
    size: int,
    margins: tuple[Array, Array],
    rows: tuple[int, int],
    is_symmetric: bool,
    out: Array,
) -> None:
    """Some rows of the table. If it is symmetric, they start at the diagonal and are mirrored."""
    settings, (first, second), n = bare(objective), margins, float(size)
    for i in range(*rows):
        j, a, cells = i * is_symmetric, float(first[i]), out[i]
        while j < len(second) and a * second[j] / n < SERIES_FROM:
            cells[j] = class_expected_mi(settings, size, first[i], second[j], 1)
            j += 1
        # What that rule gives for the rest, in a loop with no branch, which is ten times as quick.
        rest, totals = cells[j:], second[j:]
        for k in range(len(rest)):
            rest[k] = np.rint(cell_by_moments(n, a, float(totals[k])) * objective.unit)
    for j in range(rows[0], len(second) * is_symmetric):
        for i in range(rows[0], min(rows[1], j)):
            out[j, i] = out[i, j]


def expected_cells(
    device: Device, objective: Objective, size: int, first: NDArray[Any], second: NDArray[Any]
) -> Array:
    cells = np.empty((len(first), len(second)), np.int64)

    def fill(rows: slice) -> None:
        fill_cells(objective, size, (first, second), (rows.start, rows.stop), first is second, cells)

    device.map(fill, pieces(len(first), CHANCE_ROWS))
    return cells.ravel()
