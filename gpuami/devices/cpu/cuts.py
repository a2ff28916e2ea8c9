"""Laying a column's cuts out in the screen, one a lane."""

from numpy import float32

from gpuami.devices.cpu.columns import CodedColumn
from gpuami.devices.cpu.compiler import compact, inline
from gpuami.devices.cpu.histogram import segments_of
from gpuami.devices.cpu.intrinsics import count_bits
from gpuami.devices.cpu.simd import (
    LANES,
    blend,
    fill,
    lane_bits,
    lane_numbers,
    load,
    permute,
    running_sum,
    store,
    store_chosen,
)
from gpuami.devices.cpu.workspace import LABEL_STEP, LANE_STEP, SLOT_STEP, Search
from gpuami.rules.common import MISSING, STOP, THRESHOLD
from gpuami.rules.criteria import Parent, search_penalty
from gpuami.rules.lanes import int64

NO_CUT = -1  # in place of a lane's code


@inline
def lanes_from_table(search: Search, node: int, column: CodedColumn, slot: int, at: int) -> int:
    """A lane for each code that has rows in a slot of the table, which is cleared. Returns their number."""
    screen, table, n_classes = search.space.screen, search.space.table, segments_of(search, node)[1]
    origin, n_vectors = slot * SLOT_STEP, (column.n_bins + (column.missing >= 0) + LANES - 1) // LANES
    if column.missing > column.n_bins:
        for label in range(n_classes):
            row = origin + label * LABEL_STEP
            table[row + column.n_bins], table[row + column.missing] = table[row + column.missing], 0
    end = at
    for vector in range(n_vectors):
        any_count, codes = fill(0), lane_numbers() + vector * LANES
        for label in range(n_classes):
            any_count |= load(table, origin + label * LABEL_STEP + vector * LANES)
        screen.used[vector] = used = lane_bits(any_count > 0)
        store_chosen(screen.code, end, blend(codes == column.n_bins, MISSING, codes), used)
        end += count_bits(used)
    for label in range(n_classes):
        lane, before = label * LANE_STEP + at, fill(0)
        for vector in range(n_vectors):
            cell, used = origin + label * LABEL_STEP + vector * LANES, int64(screen.used[vector])
            left = load(table, cell)
            store(table, cell, 0)
            if column.split_type == THRESHOLD:
                sums = running_sum(left)
                left, before = before + sums, before + permute(sums, fill(LANES - 1))
            store_chosen(screen.left, lane, left, used)
            lane += count_bits(used)
    return end - at


@inline
def label_lanes(search: Search, parent: Parent, column: CodedColumn, at: int, n_lanes: int) -> int:
    """Completes a column's lanes, and returns the next free one."""
    objective, screen = search.objective, search.space.screen
    if n_lanes < 2:
        return at
    penalty = (
        search_penalty(objective, parent.scale, column.split_type, n_lanes) if objective.is_penalised else 0
    )
    nats = float32(penalty) / float32(objective.unit)
    for lane in range(at, at + n_lanes, LANES):
        store(screen.penalty, lane, nats)
        store(screen.first, lane, at)
    screen.column[at], screen.side[at], screen.exact_penalty[at] = column.number, STOP, penalty
    screen.split_type[at], screen.length[at] = column.split_type, n_lanes
    if screen.code[at + n_lanes - 1] == MISSING and column.split_type == THRESHOLD:
        return add_missing_left(search, parent.node, at, n_lanes)
    return at + n_lanes


@compact
def add_missing_left(search: Search, node: int, at: int, n_lanes: int) -> int:
    """A column's lanes once more, with its missing rows on the left. Returns the next free lane."""
    screen, (first_class, n_classes), again = search.space.screen, segments_of(search, node), at + n_lanes
    for label in range(n_classes):
        missing = search.nodes.totals[first_class + label] - screen.left[label * LANE_STEP + again - 2]
        for lane in range(label * LANE_STEP + at, label * LANE_STEP + again, LANES):
            store(screen.left, lane + n_lanes, load(screen.left, lane) + missing)
    for lane in range(at, again, LANES):
        store(screen.code, lane + n_lanes, load(screen.code, lane))
        store(screen.penalty, lane + n_lanes, screen.penalty[at])
        store(screen.first, lane + n_lanes, again)
    screen.column[again], screen.exact_penalty[again] = screen.column[at], screen.exact_penalty[at]
    screen.split_type[again], screen.length[again] = THRESHOLD, n_lanes
    screen.side[at], screen.side[again] = 1, 0
    screen.code[again + n_lanes - 1] = NO_CUT
    return again + n_lanes
