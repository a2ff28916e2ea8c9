"""From a node's best split between codes to an exact threshold, or to two subsets of its categories."""

from typing import NamedTuple

from numpy import inf, nextafter

from gpuami.devices.cpu.columns import CodedColumn, column_at
from gpuami.devices.cpu.histogram.counting import (
    add_cell,
    count_of,
    entries_of,
    gather_codes,
    list_codes,
    segments_of,
)
from gpuami.devices.cpu.jit.compiler import compact, inline, routine
from gpuami.devices.cpu.jit.intrinsics import count_bits, lowest_bit
from gpuami.devices.cpu.jit.simd import LANES, lane_bits, lane_numbers, load
from gpuami.devices.cpu.matrix import RawMatrix, raw_value
from gpuami.devices.cpu.sorting import float_of, sort_key, sort_pairs
from gpuami.devices.cpu.splitting.dense import scan_list
from gpuami.devices.cpu.workspace import Search
from gpuami.rules.common import MISSING, ONE_VS_REST, STOP, THRESHOLD, Array, BinEdges, Split
from gpuami.rules.criteria import Parent
from gpuami.rules.lanes import int64, where
from gpuami.rules.refining import (
    FEWEST_VALUES,
    NO_VALUE,
    WHOLE_COLUMN,
    list_values,
    lower_edge,
    place_values,
    subset_penalty,
    window_of,
)
from gpuami.rules.splitting import Pair, is_better, no_split, scan_multiway
from gpuami.rules.ties import SLACK, outranks, score_key

TOO_MANY = -1  # in place of a number of rows: they do not fit the workspace
NO_ROW = -1


class Side(NamedTuple):
    """The value next to a threshold. If there is a `row`, the value is that row's, and has yet to be read."""

    value: float
    row: int


class Values(NamedTuple):
    """What the codes stand for.

    Attributes:
        exact: Whether each column's tell all its values apart.
        cuts_are_best: Whether every cut to refine is known to be its column's best between bins.
            Look-ahead tries others.
    """

    bins: BinEdges
    exact: Array
    raw: RawMatrix
    decimals: Array
    cuts_are_best: bool = True


@inline
def find_window(search: Search, node: int, low: int, high: int) -> int:
    """Lists in `sort.payload` the places of the rows whose gathered codes are from `low` to `high`.

    Returns how many they are, or `TOO_MANY`.
    """
    space, (start, stop), n_rows = search.space, entries_of(search, node), 0
    for at in range(0, stop - start, LANES):
        codes = load(space.codes, at)
        pending = lane_bits((codes >= low) & (high >= codes) & (lane_numbers() < stop - start - at))
        if n_rows + count_bits(pending) > space.capacity:
            return TOO_MANY
        while pending:
            space.sort.payload[n_rows] = at + lowest_bit(pending)
            n_rows, pending = n_rows + 1, pending & pending - 1
    return n_rows


@routine
def list_window(
    search: Search, values: Values, node: int, column: CodedColumn, low: int, high: int, n_rows: int
) -> int:
    """Fills `reordered` with a value for each raw value of the window's rows, and returns their number.

    Those count from 1, and are left in `space.window`. All lower rows have the value 0, and all
    higher ones the last. The window's rows are left in order in `sort`.
    """
    space, sort, cells = search.space, search.space.sort, search.space.reordered
    (first_class, n_classes), start = segments_of(search, node), entries_of(search, node)[0]
    label = 0
    for i in range(n_rows):
        while start + sort.payload[i] >= search.first_entry[first_class + label + 1]:
            label += 1
        sort.keys[i] = sort_key(raw_value(values.raw, search.rows[start + sort.payload[i]], column.number))
        sort.payload[i] |= label << 32
    end = n_classes + n_rows
    for label in range(n_classes):
        lower, higher, missing = 0, 0, 0
        for i in range(search.first_entry[first_class + label], search.first_entry[first_class + label + 1]):
            code = space.codes[i - start]
            count = search.weights.count[search.rows[i]] if search.objective.is_weighted else 1
            lower += count * (code < low)
            higher += count * (code > high)
            missing += count * (code == column.missing)
        add_cell(cells, label, 0, label, lower)
        add_cell(cells, end + label, 0, label, higher - missing)
        add_cell(cells, end + n_classes + label, MISSING, label, missing)
    sort_pairs(sort, n_rows)
    n_values = 0
    for i in range(n_rows):
        n_values += i == 0 or sort.keys[i] != sort.keys[i - 1]
        space.window[n_values] = float_of(sort.keys[i])
        count = count_of(search, search.rows[start + (sort.payload[i] & 0xFFFFFFFF)])
        add_cell(cells, n_classes + i, n_values, sort.payload[i] >> 32, count)
    for label in range(n_classes):
        cells.value[end + label] = n_values + 1
    cells.first[1] = end + (1 + (column.missing >= 0)) * n_classes
    return n_values


@inline
def refine_cut(
    search: Search, values: Values, parent: Parent, column: CodedColumn, split: Split
) -> tuple[Split, Side, Side]:
    """The final split, and what lies on either side of it. Gathered codes above its `low` then go right.

    The split has no score if the workspace is too small.
    """
    space, bins, number = search.space, values.bins, column.number
    is_whole = split.low == WHOLE_COLUMN
    low, high = (0, column.n_bins - 1) if is_whole else (split.low, split.high)
    below = Side(bins.edges[bins.first[number] + low], NO_ROW)
    above = Side(bins.edges[bins.first[number] + high], NO_ROW)
    if values.exact[number]:
        return split, below, above
    first, last = window_of(bins, number, split.low, split.high)
    skips_low, skips_high = first - low, high - last
    n_rows = find_window(search, parent.node, first, last)
    if n_rows == TOO_MANY:
        return no_split(), below, above
    may_stand = values.cuts_are_best and not is_whole
    if n_rows == 2 - skips_low - skips_high and may_stand:  # there is no other cut to try
        for i in range(n_rows):
            at = space.sort.payload[i]
            row = int64(search.rows[entries_of(search, parent.node)[0] + at])
            is_below = space.codes[at] == low
            below = Side(below.value, where(is_below, row, below.row))
            above = Side(above.value, where(is_below, above.row, row))
        return split, below, above
    n_values = list_window(search, values, parent.node, column, first, last, n_rows)
    raw, found, last_left = space.window, split, 1 - skips_low
    raw[0] = below.value if skips_low else lower_edge(bins, number, low)
    raw[n_values + 1] = above.value if skips_high else nextafter(above.value, inf)
    if not may_stand or n_values > 2 - skips_low - skips_high:
        found = scan_list(
            search, space.reordered, Pair(parent, 0, 0, number, split.penalty), THRESHOLD, split.score - SLACK
        )
        last_left = found.low
    if found.high == MISSING:  # missing values do better alone
        low, high, last_left, raw[0] = column.n_bins - 1, MISSING, 0, inf
    for i in range(n_rows):
        space.codes[space.sort.payload[i] & 0xFFFFFFFF] = low + (
            float_of(space.sort.keys[i]) > raw[last_left]
        )
    final = Split(
        found.score, number, low, high, found.side, found.adjusted_gain, found.penalty, found.split_info
    )
    return final, Side(raw[last_left], NO_ROW), Side(raw[last_left + 1], NO_ROW)


@compact
def search_within_bins(search: Search, values: Values, parent: Parent, n_columns: int) -> Split:
    """Finds a column for a node whose rows share every bin. The node must fit the workspace."""
    best = no_split()
    for position in range(n_columns):
        column = column_at(search.columns, position)
        if column.split_type == THRESHOLD and not values.exact[column.number]:
            gather_codes(search, parent.node, column)
            n_rows = find_window(search, parent.node, 0, column.n_bins - 1)
            list_window(search, values, parent.node, column, 0, column.n_bins - 1, n_rows)
            pair = Pair(parent, 0, 0, column.number, -1)
            found = scan_list(search, search.space.reordered, pair, THRESHOLD, best.score - SLACK)
            best = found if found.score > -inf and is_better(search.objective, found, best) else best
    return Split(
        best.score, best.column, WHOLE_COLUMN, WHOLE_COLUMN, best.side, best.adjusted_gain, best.penalty, 0
    )


@compact
def best_subset(search: Search, parent: Parent, number: int, n_values: int, floor: float) -> Split:
    """The best cut in the listed values' order, which is left in `sort.payload`. `low` is a rank in it.

    It may be missed if it scores under `floor`.
    """
    space, cells, sort = search.space, search.space.cells, search.space.sort
    if n_values < FEWEST_VALUES:
        return no_split()
    first_class, n_classes = segments_of(search, parent.node)
    classes = search.nodes.totals, first_class, n_classes
    place_values(
        space.categories, cells.label, cells.count, search.objective.weight_shift, (0, n_values), classes
    )
    for value in range(n_values):
        sort.keys[value], sort.payload[value] = sort_key(space.categories.place[value]), value
    sort_pairs(sort, n_values)
    n_cells, first_cell = 0, space.categories.first_cell
    for rank in range(n_values):
        for cell in range(first_cell[sort.payload[rank]], first_cell[sort.payload[rank] + 1]):
            n_cells = add_cell(space.reordered, n_cells, rank, cells.label[cell], cells.count[cell])
    space.reordered.first[1] = n_cells
    pair = Pair(parent, 0, 0, number, subset_penalty(search.objective, parent.scale, n_values))
    return scan_list(search, space.reordered, pair, THRESHOLD, floor)


@inline
def as_subset(cut: Split) -> Split:
    """A cut in the values' order, in the form in which it competes with other columns' splits."""
    return Split(cut.score, cut.column, NO_VALUE, 0, STOP, cut.adjusted_gain, cut.penalty, 0)


@compact
def list_column(search: Search, node: int, position: int) -> int:
    """Fills `cells`, and returns the column's number."""
    column = column_at(search.columns, position)
    gather_codes(search, node, column)
    list_codes(search, node, column)
    return column.number


@compact
def with_subset_candidate(search: Search, parent: Parent, n_chosen: int, best: Split) -> Split:
    """The better of `best` and a subset of the chosen categorical column whose whole table is best."""
    objective, space, leader, position = search.objective, search.space, no_split(), -1
    for chosen in range(n_chosen):
        if column_at(search.columns, search.chosen[chosen]).split_type == ONE_VS_REST:
            pair = Pair(parent, 0, 0, list_column(search, parent.node, search.chosen[chosen]), 0)
            whole = scan_multiway(objective, search.nodes, space.cells, pair, 1)
            if whole.score > -inf and is_better(objective, whole, leader):
                leader, position = whole, int64(search.chosen[chosen])
    if position < 0:
        return best
    number = list_column(search, parent.node, position)
    n_values = list_values(space.categories, space.cells.value, space.cells.first[1])
    subset = as_subset(best_subset(search, parent, number, n_values, best.score - SLACK))
    tie, best_tie = objective.priority[number], objective.priority[best.column]
    return subset if subset.score > -inf and outranks(subset.score, tie, best.score, best_tie) else best


@inline
def choose_subset(search: Search, parent: Parent, column: CodedColumn, split: Split) -> tuple[Split, int]:
    """The final split and the number of values. `value_side` is then 1 for each value on the right."""
    space, cells, categories = search.space, search.space.cells, search.space.categories
    list_codes(search, parent.node, column)
    n_values = list_values(categories, cells.value, cells.first[1])
    found = best_subset(search, parent, column.number, n_values, split.score - SLACK)
    if split.low == NO_VALUE or score_key(found.score) > score_key(split.score):
        for rank in range(n_values if found.score > -inf else 0):
            space.value_side[space.sort.payload[rank]] = rank > found.low
        return as_subset(found), n_values
    for value in range(n_values):
        space.value_side[value] = int64(cells.value[categories.first_cell[value]]) != split.low
    return split, n_values
