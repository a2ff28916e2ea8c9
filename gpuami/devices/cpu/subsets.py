"""Splitting a node by a subset of a column's categories."""

from numpy import inf

from gpuami.devices.cpu.columns import CodedColumn, column_at
from gpuami.devices.cpu.compiler import compact, inline
from gpuami.devices.cpu.histogram import add_cell, gather_codes, list_codes, segments_of
from gpuami.devices.cpu.sorting import sort_key, sort_pairs
from gpuami.devices.cpu.splitting import scan_list
from gpuami.devices.cpu.workspace import Search
from gpuami.rules.common import ONE_VS_REST, STOP, THRESHOLD, Split
from gpuami.rules.criteria import Parent
from gpuami.rules.lanes import int64
from gpuami.rules.splitting import Pair, is_better, no_split, scan_multiway
from gpuami.rules.subsets import FEWEST_VALUES, NO_VALUE, list_values, place_values, subset_penalty
from gpuami.rules.ties import SLACK, outranks, score_key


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
