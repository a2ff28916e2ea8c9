"""Finding the best split of one histogram, cell by cell, on the devices that compile.

Unlike the other rules this one branches on its own data, so NumPy cannot run it. There, cumulative
sums feed the same criteria.
"""

from typing import NamedTuple

from numpy import inf

from gpuami.rules.common import MISSING, MULTIWAY, STOP, THRESHOLD, Array, Histograms, Nodes, Objective, Split
from gpuami.rules.criteria import (
    Children,
    Gain,
    Parent,
    follows_direction,
    full_gain,
    has_room,
    headroom,
    max_expected_mi,
    may_reach,
    parent_of,
    purity,
    score_split,
    search_penalty,
    term,
    two_way_gain,
)
from gpuami.rules.expectation import SMALL_NODE, child_expected_mi, log_term, min_expected_mi
from gpuami.rules.lanes import Lane, int64, where
from gpuami.rules.ties import SLACK, outranks, tie_key
from gpuami.rules.weights import rows_of, weight_of


class Pair(NamedTuple):
    """A node and a column, and where their histogram is. A negative penalty is yet to be worked out."""

    parent: Parent
    group: int
    lane: int
    column: int
    penalty: int


class Cut(NamedTuple):
    """Where a two-way split divides its column. The fields are those of a `Split`."""

    low: int
    high: int
    side: int


def no_split() -> Split:
    return Split(-inf, 0, 0, 0, STOP, 0, 0, 0)


def is_better(objective: Objective, split: Split, other: Split) -> bool:
    tie = tie_key(objective.priority[split.column], split.side, split.high)
    other_tie = tie_key(objective.priority[other.column], other.side, other.high)
    return outranks(split.score, tie, other.score, other_tie)


def count_in(histograms: Histograms, pair: Pair, cell: int) -> int:
    return int64(histograms.count[cell * histograms.lanes + pair.lane])


def count_values(histograms: Histograms, pair: Pair) -> Lane:
    """How many values have rows, and whether one of them is `MISSING`."""
    n_values = 0
    last = -1
    for cell in range(histograms.first[pair.group], histograms.first[pair.group + 1]):
        value = where(count_in(histograms, pair, cell) > 0, int64(histograms.value[cell]), last)
        n_values += value != last
        last = value
    return n_values, last == MISSING


def is_out_of_reach(
    objective: Objective, nodes: Nodes, parent: Parent, left: int, split: Gain, floor: float
) -> bool:
    """Whether a two-way split scores under `floor` even at a cheap bound on its expected MI."""
    node = parent.node
    if not objective.is_adjusted or nodes.effective[node] <= SMALL_NODE:
        return False
    full = full_gain(objective, parent, split.split_info)
    if full <= max_expected_mi(objective, parent, nodes.first_class[node + 1] - nodes.first_class[node]):
        return False
    least = min_expected_mi(objective, nodes, node, left) + min_expected_mi(
        objective, nodes, node, parent.size - left
    )
    return (split.gain - least) / headroom(objective, parent, full, least) < floor


def scored_split(objective: Objective, pair: Pair, cut: Cut, gain: Gain, expected_mi: int) -> Split:
    score, adjusted = score_split(objective, pair.parent, gain, pair.penalty, expected_mi)
    return Split(score, pair.column, cut.low, cut.high, cut.side, adjusted, pair.penalty, gain.split_info)


def consider(
    objective: Objective, nodes: Nodes, pair: Pair, children: Children, cut: Cut, floor: float, best: Split
) -> Split:
    """The better of `best` and a two-way split. The split may be passed over if it scores under `floor`."""
    parent = pair.parent
    left = weight_of(objective, children.left)
    if not has_room(objective, parent, children):
        return best
    gain = two_way_gain(objective, parent, children, pair.penalty)
    if is_out_of_reach(objective, nodes, parent, left, gain, floor):
        return best
    expected_mi = child_expected_mi(objective, nodes, parent.node, left)
    expected_mi += child_expected_mi(objective, nodes, parent.node, parent.size - left)
    split = scored_split(objective, pair, cut, gain, expected_mi)
    if is_better(objective, split, best):
        return split
    return best


def moved_left(objective: Objective, children: Children, count: int, before: int, total: int) -> Children:
    """With a cell moved to the left, where its class had `before` of its `total` weight."""
    after = before + weight_of(objective, count)
    return Children(
        children.left + count,
        children.left_terms + term(objective, after) - term(objective, before),
        children.right_terms + term(objective, total - after) - term(objective, total - before),
    )


def scan_thresholds(
    objective: Objective,
    nodes: Nodes,
    histograms: Histograms,
    pair: Pair,
    scratch: Lane,
    side: int,
    floor: float,
    best: Split,
) -> Split:
    """Moves the cells to the left one at a time, and tries a cut before each new value.

    If `side` is 0, the missing rows start on the left.
    """
    moved, first_moved = scratch  # each class's weight on the left
    node = pair.parent.node
    first_class = nodes.first_class[node]
    for label in range(nodes.first_class[node + 1] - first_class):
        moved[first_moved + label * histograms.lanes] = 0
    start, stop = histograms.first[pair.group], histograms.first[pair.group + 1]
    cell = start
    if side == 0:
        cell = stop - 1
        while histograms.value[cell - 1] == MISSING:
            cell -= 1
    children = Children(0, 0, nodes.terms[node])
    last = MISSING  # no cut follows the missing rows, or precedes the first value
    for _ in range(stop - start):
        count = count_in(histograms, pair, cell)
        value = where(count > 0, int64(histograms.value[cell]), last)
        if value != last and last != MISSING:
            gain = two_way_gain(objective, pair.parent, children, pair.penalty)
            is_tried = may_reach(objective, pair.parent, gain, floor)
            if is_tried and objective.has_directions and value != MISSING:
                left = weight_of(objective, children.left)
                second = int64(moved[first_moved + histograms.lanes])
                is_tried = follows_direction(objective, nodes, node, pair.column, left, second)
            if is_tried:
                best = consider(objective, nodes, pair, children, Cut(last, value, side), floor, best)
                floor = max(floor, best.score - SLACK)
        at = first_moved + histograms.label[cell] * histograms.lanes
        before, total = int64(moved[at]), nodes.totals[first_class + histograms.label[cell]]
        moved[at] = before + weight_of(objective, count)
        children = moved_left(objective, children, count, before, total)
        last = value
        cell = where(cell + 1 == stop, start, cell + 1)
    return best


def one_value(
    objective: Objective, nodes: Nodes, histograms: Histograms, pair: Pair, cell: int, stop: int
) -> tuple[int, Children]:
    """The cell after one value's cells, and the `Children` that set that value apart on the left."""
    node, value = pair.parent.node, histograms.value[cell]
    left, inside, outside = 0, 0, nodes.terms[node]
    while cell < stop and histograms.value[cell] == value:
        count = count_in(histograms, pair, cell)
        total = nodes.totals[nodes.first_class[node] + histograms.label[cell]]
        left += count
        inside += term(objective, weight_of(objective, count))
        outside += term(objective, total - weight_of(objective, count)) - term(objective, total)
        cell += 1
    return cell, Children(left, inside, outside)


def scan_one_vs_rest(
    objective: Objective, nodes: Nodes, histograms: Histograms, pair: Pair, floor: float
) -> Split:
    best = no_split()
    cell, stop = histograms.first[pair.group], histograms.first[pair.group + 1]
    while cell < stop:
        value = int64(histograms.value[cell])
        cell, children = one_value(objective, nodes, histograms, pair, cell, stop)
        if may_reach(
            objective, pair.parent, two_way_gain(objective, pair.parent, children, pair.penalty), floor
        ):
            best = consider(objective, nodes, pair, children, Cut(value, value, STOP), floor, best)
            floor = max(floor, best.score - SLACK)
    return best


def scan_multiway(
    objective: Objective, nodes: Nodes, histograms: Histograms, pair: Pair, least_rows: int
) -> Split:
    """A branch for each value, if at least two have `least_rows`."""
    parent = pair.parent
    gain, split_info = -parent.purity, log_term(objective, parent.size)
    expected_mi = 0
    n_large = 0
    cell, stop = histograms.first[pair.group], histograms.first[pair.group + 1]
    while cell < stop:
        cell, children = one_value(objective, nodes, histograms, pair, cell, stop)
        count, terms, _ = children
        if count > 0:
            weight = weight_of(objective, count)
            gain += purity(objective, terms, weight)
            split_info -= log_term(objective, weight)
            expected_mi += child_expected_mi(objective, nodes, parent.node, weight)
            n_large += rows_of(count) >= least_rows
    if n_large < 2:
        return no_split()
    score, adjusted = score_split(objective, parent, Gain(gain, split_info), 0, expected_mi)
    return Split(score, pair.column, 0, 0, STOP, adjusted, 0, split_info)


def scan_pair(
    objective: Objective,
    nodes: Nodes,
    histograms: Histograms,
    group: int,
    lane: int,
    scratch: Lane,
    floor: float,
) -> Split:
    """`scan_column` for one lane of a group."""
    parent = parent_of(objective, nodes, histograms.node[group])
    column = int64(histograms.column[group * histograms.lanes + lane])
    pair = Pair(parent, group, lane, column, histograms.penalty[group])
    return scan_column(objective, nodes, histograms, pair, histograms.split_type, scratch, floor)


def scan_column(
    objective: Objective,
    nodes: Nodes,
    histograms: Histograms,
    pair: Pair,
    split_type: int,
    scratch: Lane,
    floor: float,
) -> Split:
    """A pair's best split. Splits that score under `floor` may be missed.

    `scratch` is an int32 array and a position in it, from which the scan may use every
    `histograms.lanes`-th element, one for each class of the node.
    """
    if split_type == MULTIWAY:
        return scan_multiway(objective, nodes, histograms, pair, objective.min_samples_leaf)
    n_values, has_missing = count_values(histograms, pair)
    best = no_split()
    if n_values < 2:
        return best
    if pair.penalty < 0:
        penalty = (
            search_penalty(objective, pair.parent.scale, split_type, n_values)
            if objective.is_penalised
            else 0
        )
        pair = Pair(pair.parent, pair.group, pair.lane, pair.column, penalty)
    if split_type != THRESHOLD:
        return scan_one_vs_rest(objective, nodes, histograms, pair, floor)
    # Missing rows go right, which includes their standing alone, and then left.
    for turn in range(1 + has_missing):
        side = where(has_missing, 1 - turn, STOP)
        best = scan_thresholds(objective, nodes, histograms, pair, scratch, side, floor, best)
        floor = max(floor, best.score - SLACK)
    return best


def write_split(records: Array, at: int, split: Split) -> None:
    records[at], records[at + 1], records[at + 2] = split.score, split.column, split.low
    records[at + 3], records[at + 4], records[at + 5] = split.high, split.side, split.adjusted_gain
    records[at + 6], records[at + 7] = split.penalty, split.split_info


def read_split(records: Array, at: int) -> Split:
    column, low, high = int64(records[at + 1]), int64(records[at + 2]), int64(records[at + 3])
    side, adjusted, penalty = int64(records[at + 4]), int64(records[at + 5]), int64(records[at + 6])
    return Split(records[at], column, low, high, side, adjusted, penalty, int64(records[at + 7]))
