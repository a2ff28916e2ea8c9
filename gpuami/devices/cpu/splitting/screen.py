"""Screening many cuts at once, so that only the few that could win are scored exactly.

Each lane of a vector holds one cut: how much of each class lies on its left. From that comes an upper
bound on its score, in float32 with a margin for every error. The cut with the highest bound is then
scored by the rules, and after it each cut whose bound reaches the best score so far. So the screen
can change how long a search takes, and never what it finds.
"""

from numpy import float32, inf

from gpuami.devices.cpu.columns import CodedColumn
from gpuami.devices.cpu.expectation import BOUND_ROW, LARGER_CHILD
from gpuami.devices.cpu.histogram.counting import segments_of
from gpuami.devices.cpu.jit.compiler import compact, inline
from gpuami.devices.cpu.jit.intrinsics import count_bits, lowest_bit
from gpuami.devices.cpu.jit.simd import (
    LANES,
    Lanes,
    blend,
    fill,
    highest,
    lane_bits,
    lane_numbers,
    load,
    permute,
    running_sum,
    store,
    store_chosen,
    to_floats,
    truncate,
    view_as_floats,
    view_as_ints,
)
from gpuami.devices.cpu.workspace import LABEL_STEP, LANE_STEP, SLOT_STEP, Search
from gpuami.rules.common import (
    ARITHMETIC,
    GEOMETRIC,
    LEANING,
    MAX,
    MIN,
    MISSING,
    PER_ROW,
    STOP,
    THRESHOLD,
    Objective,
    Split,
)
from gpuami.rules.criteria import (
    LEAST_ROOM,
    Children,
    Gain,
    Parent,
    follows_direction,
    least_leaf,
    search_penalty,
    term,
    two_way_gain,
)
from gpuami.rules.expectation import LN2, SMALL_NODE, child_expected_mi
from gpuami.rules.lanes import int64
from gpuami.rules.splitting import Cut, Pair, is_better, is_out_of_reach, scored_split
from gpuami.rules.ties import SLACK

NO_CUT = -1  # in place of a lane's code
LOWEST = -3e38
NEAR_HALF = 1e-4  # of an effective row, within which float32 may round the other way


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


@inline
def can_screen(objective: Objective) -> bool:
    """The normaliser must be linear in the split information, and counts must fit 32 bits."""
    normaliser = objective.normaliser
    return objective.weight_shift == 0 and normaliser != MIN and normaliser != GEOMETRIC and normaliser != MAX


@inline
def rough_x_log_x(x: Lanes) -> Lanes:
    """Within 1e-5 x, by Hastings's polynomial for ln(1 + m) (Abramowitz and Stegun, 4.1.43)."""
    bits = view_as_ints(x)
    m = view_as_floats(bits & 0x7FFFFF | 0x3F800000) - 1.0
    series = (((0.03215845 * m - 0.13606275) * m + 0.28947478) * m - 0.49190896) * m + 0.99949556
    return x * (series * m + to_floats((bits >> 23) - 127) * LN2)


@inline
def small_node_row(search: Search, node: int, origin: int, is_wanted: bool) -> tuple[Lanes, Lanes]:
    """The node's 32 entries of `small_bounds` from an origin, over all its classes; zeros if it is large."""
    nodes, rows = search.nodes, search.nodes.effective[node]
    few, more = fill(0.0), fill(0.0)
    if is_wanted and rows <= SMALL_NODE:
        for margin in range(nodes.first_margin[node], nodes.first_margin[node + 1]):
            at = origin + (rows * (SMALL_NODE + 1) + nodes.margin[margin]) * BOUND_ROW
            few += load(search.small_bounds, at) * nodes.repeats[margin]
            more += load(search.small_bounds, at + LANES) * nodes.repeats[margin]
    return few, more


@inline
def look_up(row: tuple[Lanes, Lanes], at: Lanes) -> Lanes:
    return blend(at < LANES, permute(row[0], at), permute(row[1], at))


@inline
def weighted_expected_mi(
    search: Search, parent: Parent, rows: tuple[tuple[Lanes, Lanes], tuple[Lanes, Lanes]], smaller: Lanes
) -> Lanes:
    """In nats, from each child's `small_node_row`. A child whose effective rows are in doubt adds 0."""
    small = to_floats(smaller) * (1.0 / parent.scale)
    large = to_floats(parent.size - smaller) * (1.0 / parent.scale)
    small_at, large_at = truncate(small - (0.5 + NEAR_HALF)), truncate(large - (0.5 + NEAR_HALF))
    lacking = search.nodes.effective[parent.node] - 2 - large_at
    is_small_known = small_at == truncate(small - (0.5 - NEAR_HALF))
    is_large_known = (large_at == truncate(large - (0.5 - NEAR_HALF))) & (lacking >= 0)
    small_part = blend(is_small_known, look_up(rows[0], small_at), 0.0)
    return (small_part + blend(is_large_known, look_up(rows[1], lacking), 0.0)) * parent.scale


@inline
def rounding_margin(search: Search, parent: Parent) -> float:
    """In nats, more than `rough_x_log_x` and float32 can move a gain or the gain that scores 1."""
    return parent.size * (6e-5 + 2e-6 * segments_of(search, parent.node)[1])


@inline
def add_up_classes(search: Search, parent: Parent, n_lanes: int) -> None:
    """Fills `screen.left_size`, and `screen.bound` with both children's terms, or their Gini purity."""
    screen, is_gini = search.space.screen, search.objective.is_gini
    first_class, n_classes = segments_of(search, parent.node)
    for lane in range(0, n_lanes, LANES):
        left_size, left_terms, right_terms = fill(0), fill(0.0), fill(0.0)
        for label in range(n_classes):
            counts = load(screen.left, label * LANE_STEP + lane)
            left_size += counts
            inside, outside = to_floats(counts), to_floats(search.nodes.totals[first_class + label] - counts)
            left_terms += inside * inside if is_gini else rough_x_log_x(inside)
            right_terms += outside * outside if is_gini else rough_x_log_x(outside)
        if is_gini:
            left_terms /= to_floats(left_size)
            right_terms /= to_floats(parent.size - left_size)
        store(screen.left_size, lane, left_size)
        store(screen.bound, lane, left_terms + right_terms)


@inline
def bound_lanes(search: Search, parent: Parent, n_lanes: int) -> float:
    """Fills `screen.bound`, and returns the highest. Two short loops overlap better than one long one."""
    objective, screen = search.objective, search.space.screen
    row = small_node_row(search, parent.node, 0, objective.is_adjusted)
    larger_row = small_node_row(
        search, parent.node, LARGER_CHILD, objective.is_adjusted & objective.is_weighted
    )
    add_up_classes(search, parent, n_lanes)
    # The gain that scores 1 is `slope * split information + base`.
    slope = 0.5 if objective.normaliser == ARITHMETIC else 1.0
    slope = parent.split_share if objective.normaliser == LEANING else slope
    base = (1.0 - slope) * parent.entropy / objective.unit
    if objective.normaliser == PER_ROW:
        slope, base = 0.0, float(parent.size)
    whole, before = rough_x_log_x(fill(float32(parent.size))), parent.purity / objective.unit
    margin, least = rounding_margin(search, parent), least_leaf(objective, parent)
    least_room, top = 0.0 if parent.scale == 1.0 else LEAST_ROOM, fill(-inf)
    for lane in range(0, n_lanes, LANES):
        left_size = load(screen.left_size, lane)
        right_size = parent.size - left_size
        smaller = blend(left_size < right_size, left_size, right_size)
        if objective.is_weighted:
            expected = weighted_expected_mi(search, parent, (row, larger_row), smaller)
        else:
            expected = look_up(row, smaller - 1)
        sizes = rough_x_log_x(to_floats(left_size)) + rough_x_log_x(to_floats(right_size))
        gain = load(screen.bound, lane) + (margin - before) - load(screen.penalty, lane) - expected
        gain = gain if objective.is_gini else gain - sizes
        full = (whole - sizes) * slope + base
        room = blend(full - expected > full * least_room, full - expected, full * least_room)
        bound = gain / (room + blend(gain < 0.0, fill(margin), -margin))
        is_cut = (smaller >= least) & (load(screen.code, lane) > NO_CUT) & (lane_numbers() < n_lanes - lane)
        bound = blend(is_cut, blend(room > 8 * margin, bound, inf), -inf)
        store(screen.bound, lane, bound)
        top = blend(bound > top, bound, top)
    return highest(top)


@inline
def lane_gain(search: Search, parent: Parent, lane: int, penalty: int) -> Gain:
    objective, screen = search.objective, search.space.screen
    first_class, n_classes = segments_of(search, parent.node)
    left_terms, right_terms = 0, 0
    for label in range(n_classes):
        count = int64(screen.left[label * LANE_STEP + lane])
        left_terms += term(objective, count)
        right_terms += term(objective, search.nodes.totals[first_class + label] - count)
    children = Children(int64(screen.left_size[lane]), left_terms, right_terms)
    return two_way_gain(objective, parent, children, penalty)


@inline
def score_lane(search: Search, parent: Parent, lane: int, best: Split) -> Split:
    """The better of `best` and a lane's cut, whose `low` stands in for its `high`: ties go the same way."""
    objective, nodes, screen = search.objective, search.nodes, search.space.screen
    first, code, left = screen.first[lane], int64(screen.code[lane]), int64(screen.left_size[lane])
    pair = Pair(parent, 0, 0, screen.column[first], screen.exact_penalty[first])
    if objective.has_directions and screen.code[lane + 1] != MISSING:
        second = screen.left[LANE_STEP + lane]
        if not follows_direction(objective, nodes, parent.node, pair.column, left, second):
            return best
    gain = lane_gain(search, parent, lane, pair.penalty)
    if is_out_of_reach(objective, nodes, parent, left, gain, best.score - SLACK):
        return best
    expected = child_expected_mi(objective, nodes, parent.node, left)
    expected += child_expected_mi(objective, nodes, parent.node, parent.size - left)
    split = scored_split(objective, pair, Cut(code, code, screen.side[first]), gain, expected)
    return split if is_better(objective, split, best) else best


@inline
def is_same(a: Split, b: Split) -> bool:
    return (a.column == b.column) & (a.low == b.low) & (a.side == b.side) & (a.score == b.score)


@compact
def best_of_lanes(search: Search, parent: Parent, n_lanes: int, best: Split) -> Split:
    """The better of `best` and the best cut in the screen."""
    screen = search.space.screen
    top = bound_lanes(search, parent, n_lanes)
    if top < max(best.score - SLACK, LOWEST):
        return best
    lane = 0
    while not lane_bits(load(screen.bound, lane) == top):
        lane += LANES
    lane += lowest_bit(lane_bits(load(screen.bound, lane) == top))
    tried_first, winner, swept, pending = lane, -1, -LANES, 0
    while lane >= 0:
        found = score_lane(search, parent, lane, best)
        best, winner = found, winner if is_same(found, best) else lane
        floor, lane = max(best.score - SLACK, LOWEST), -1
        while lane < 0 and (pending or swept + LANES < n_lanes):
            if pending:
                lane = swept + lowest_bit(pending)
                pending &= pending - 1
                lane = lane if lane != tried_first and screen.bound[lane] >= floor else -1
            else:
                swept += LANES
                pending = lane_bits(load(screen.bound, swept) >= floor)
    if winner < 0 or screen.split_type[screen.first[winner]] != THRESHOLD:
        return best
    high = int64(screen.code[winner + 1])
    return Split(
        best.score, best.column, best.low, high, best.side, best.adjusted_gain, best.penalty, best.split_info
    )
