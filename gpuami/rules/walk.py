"""The scan of one (node, column) pair, cell by cell, for the devices that compile.

Unlike the other rules this one branches on its own data, so NumPy cannot run it; there, cumulative
sums feed the same criteria. A *place* is (group, lane). A *found* is (score, low, high, side, merit,
spread), as in a split record.
"""

from numpy import float64, inf

from gpuami.rules.criteria import SLACK, full_gain, purity, rank_key, score_split, search_charge, two_way
from gpuami.rules.expectation import margin_chance
from gpuami.rules.lanes import Lane, int64, where
from gpuami.rules.layout import (
    CHARGE,
    COLUMN,
    EVERY_VALUE,
    HIGH,
    LOW,
    MERIT,
    MIN,
    MISSING,
    SCORE,
    SIDE,
    SPREAD,
    STOP,
    THRESHOLD,
    Array,
    Nodes,
    Runs,
    Search,
)


def learn_chance(search: Search, nodes: Nodes, node: int, child: int) -> int:
    """Fills one entry of `nodes.chance`. Threads may race here, but they all write the same value."""
    entry = 1
    for margin in range(nodes.first_margin[node], nodes.first_margin[node + 1]):
        entry += margin_chance(search, nodes, node, child, margin)
    nodes.chance[nodes.first_row[node] + child - 1] = entry
    return entry


def child_chance(search: Search, nodes: Nodes, node: int, child: int) -> int:
    """The gain that chance gives a child of so many rows, under criteria that subtract it."""
    entry = 1
    if search.divisor >= MIN:
        entry = nodes.chance[nodes.first_row[node] + child - 1]
        if entry == 0:
            entry = learn_chance(search, nodes, node, child)
    return entry - 1


def count_values(runs: Runs, place: Lane) -> Lane:
    """How many values the pair has rows of, and whether one of them is `MISSING`."""
    group, lane = place
    n_values = 0
    last = -1
    for cell in range(runs.first[group], runs.first[group + 1]):
        value = where(runs.count[cell * runs.lanes + lane] > 0, int64(runs.value[cell]), last)
        n_values += value != last
        last = value
    return n_values, last == MISSING


def may_reach(search: Search, facts: Lane, sums: Lane, floor: float) -> bool:
    """Whether a two-way split could score `floor`, whatever its chance."""
    _, size, entropy, base, charge = facts
    left, left_cells, right_cells = sums
    both, spread = two_way(search, size, left, left_cells, right_cells)
    return float64(both - base - charge) >= floor * full_gain(search, size, entropy, spread)


def consider(search: Search, nodes: Nodes, facts: Lane, sums: Lane, cut: Lane, found: Lane) -> Lane:
    """The better of `found` and a two-way split; on a tie, `found`."""
    node, size, entropy, base, charge = facts
    left, left_cells, right_cells = sums
    if left < search.min_leaf or size - left < search.min_leaf:
        return found
    both, spread = two_way(search, size, left, left_cells, right_cells)
    chance = child_chance(search, nodes, node, left) + child_chance(search, nodes, node, size - left)
    score, merit = score_split(search, size, entropy, (both - base, spread, chance), charge)
    if rank_key(score) > rank_key(found[0]):
        return score, cut[0], cut[1], cut[2], merit, spread
    return found


def scan_thresholds(
    search: Search, nodes: Nodes, runs: Runs, place: Lane, facts: Lane, state: Lane, found: Lane
) -> Lane:
    """Moves the cells to the left one at a time, and tries a cut before each new value.

    `state` is (moved, first slot, side, floor): `moved` is scratch space for each class's rows so
    far, and with `side` 0 the missing rows start on the left.
    """
    group, lane = place
    moved, first_slot, side, floor = state
    node = facts[0]
    first_class = nodes.first_class[node]
    for label in range(nodes.first_class[node + 1] - first_class):
        moved[first_slot + label * runs.lanes] = 0
    start = runs.first[group]
    stop = runs.first[group + 1]
    cell = start
    if side == 0:
        cell = stop - 1
        while runs.value[cell - 1] == MISSING:
            cell -= 1
    left = 0
    left_cells = 0
    right_cells = nodes.cells[node]
    last = MISSING  # no cut follows the missing rows, or nothing at all
    for _ in range(stop - start):
        count = int64(runs.count[cell * runs.lanes + lane])
        value = where(count > 0, int64(runs.value[cell]), last)
        sums = (left, left_cells, right_cells)
        if value != last and may_reach(search, facts, sums, floor) and last != MISSING:
            found = consider(search, nodes, facts, sums, (last, value, side), found)
            floor = max(floor, found[0] - SLACK)
        slot = first_slot + runs.label[cell] * runs.lanes
        before = int64(moved[slot])
        behind = nodes.totals[first_class + runs.label[cell]] - before
        moved[slot] = before + count
        left += count
        left_cells += search.terms[before + count] - search.terms[before]
        right_cells += search.terms[behind - count] - search.terms[behind]
        last = value
        cell = where(cell + 1 == stop, start, cell + 1)
    return found


def value_sums(search: Search, nodes: Nodes, runs: Runs, place: Lane, cell: int) -> Lane:
    """The cell after one value's cells, and that value's (rows, terms, terms of all other rows)."""
    group, lane = place
    node = runs.node[group]
    value = runs.value[cell]
    rows = 0
    inside = 0
    outside = nodes.cells[node]
    while cell < runs.first[group + 1] and runs.value[cell] == value:
        count = int64(runs.count[cell * runs.lanes + lane])
        total = nodes.totals[nodes.first_class[node] + runs.label[cell]]
        rows += count
        inside += search.terms[count]
        outside += search.terms[total - count] - search.terms[total]
        cell += 1
    return cell, (rows, inside, outside)


def scan_single_values(
    search: Search, nodes: Nodes, runs: Runs, place: Lane, facts: Lane, floor: float, found: Lane
) -> Lane:
    cell = runs.first[place[0]]
    while cell < runs.first[place[0] + 1]:
        value = int64(runs.value[cell])
        cell, sums = value_sums(search, nodes, runs, place, cell)
        if may_reach(search, facts, sums, floor):
            found = consider(search, nodes, facts, sums, (value, value, STOP), found)
            floor = max(floor, found[0] - SLACK)
    return found


def scan_whole_table(search: Search, nodes: Nodes, runs: Runs, place: Lane, facts: Lane, found: Lane) -> Lane:
    node, size, entropy, base, charge = facts
    gain = -base
    spread = search.phi[size]
    chance = 0
    large = 0
    cell = runs.first[place[0]]
    while cell < runs.first[place[0] + 1]:
        cell, sums = value_sums(search, nodes, runs, place, cell)
        rows = sums[0]
        if rows > 0:
            gain += purity(search, sums[1], rows)
            spread -= search.phi[rows]
            chance += child_chance(search, nodes, node, rows)
            large += rows >= search.min_leaf
    if large < 2:
        return found
    score, merit = score_split(search, size, entropy, (gain, spread, chance), charge)
    return score, 0, 0, STOP, merit, spread


def scan_pair(search: Search, nodes: Nodes, runs: Runs, place: Lane, scratch: Lane, floor: float) -> Lane:
    """A pair's best split, as (found, charge). Splits that score under `floor` may be missed.

    `scratch` is an int32 array and a position in it, from which the pair may use every
    `runs.lanes`-th element, one for each class of the node.
    """
    node = runs.node[place[0]]
    size = nodes.first_row[node + 1] - nodes.first_row[node]
    base = purity(search, nodes.cells[node], size)
    found = (-inf, 0, 0, STOP, 0, 0)
    if runs.style == EVERY_VALUE:
        return scan_whole_table(
            search, nodes, runs, place, (node, size, nodes.entropy[node], base, 0), found
        ), 0
    n_values, has_missing = count_values(runs, place)
    charge = max(runs.charge[place[0]], 0)
    if n_values < 2:
        return found, charge
    if search.charged and runs.charge[place[0]] < 0:
        charge = search_charge(search, runs.style, n_values)
    facts = (node, size, nodes.entropy[node], base, charge)
    if runs.style != THRESHOLD:
        return scan_single_values(search, nodes, runs, place, facts, floor, found), charge
    # Missing rows go right, which includes their standing alone, and then left.
    for turn in range(1 + has_missing):
        side = where(has_missing, 1 - turn, STOP)
        state = (scratch[0], scratch[1], side, max(floor, found[0] - SLACK))
        found = scan_thresholds(search, nodes, runs, place, facts, state, found)
    return found, charge


def write_record(records: Array, at: int, column: int, found: Lane, charge: int) -> None:
    records[at + SCORE] = found[0]
    records[at + COLUMN] = column
    records[at + LOW] = found[1]
    records[at + HIGH] = found[2]
    records[at + SIDE] = found[3]
    records[at + MERIT] = found[4]
    records[at + CHARGE] = charge
    records[at + SPREAD] = found[5]
