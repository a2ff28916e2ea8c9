"""Splitting a node by a subset of a column's categories."""

from numpy import inf

from gpuami.devices.cpu.ceilings import listed_ceiling
from gpuami.devices.cpu.columns import Column, column_at
from gpuami.devices.cpu.compiler import compact, inline
from gpuami.devices.cpu.histogram import add_cell, gather_codes, list_codes, segments_of
from gpuami.devices.cpu.sorting import order_floats
from gpuami.devices.cpu.splitting import scan_list
from gpuami.devices.cpu.workspace import Search
from gpuami.rules.common import ONE_VS_REST, STOP, THRESHOLD, Split
from gpuami.rules.criteria import Parent
from gpuami.rules.lanes import int64
from gpuami.rules.splitting import Pair, is_better, no_split, scan_multiway
from gpuami.rules.subsets import (
    FEW_VALUES,
    FEWEST_VALUES,
    NO_VALUE,
    list_values,
    place_values,
    subset_penalty,
)
from gpuami.rules.ties import SLACK, outranks, score_key, tie_key


@compact
def best_subset(search: Search, parent: Parent, number: int, n_values: int, floor: float) -> Split:
    """The best cut in the listed values' order, which is left in `sort.payload`. `low` is a rank in it.

    It may be missed if it scores under `floor`.
    """
    space, cells, sort = search.space, search.space.cells, search.space.sort
    if n_values < FEWEST_VALUES or listed_ceiling(search, parent) < floor:
        return no_split()
    first_class, n_classes = segments_of(search, parent.node)
    classes = search.nodes.totals, first_class, n_classes
    place_values(
        space.categories, cells.label, cells.count, search.objective.weight_shift, (0, n_values), classes
    )
    order_floats(sort, space.categories.place, n_values)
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
def subset_of(search: Search, parent: Parent, position: int, floor: float) -> Split:
    """A column's best subset. It may be missed if it scores under `floor`."""
    number = list_column(search, parent.node, position)
    n_values = list_values(search.space.categories, search.space.cells.value, search.space.cells.first[1])
    return as_subset(best_subset(search, parent, number, n_values, floor))


@inline
def beats(search: Search, subset: Split, best: Split) -> bool:
    tie = tie_key(search.objective.priority[subset.column], STOP, 0)
    best_tie = tie_key(search.objective.priority[best.column], STOP, 0)
    return subset.score > -inf and outranks(subset.score, tie, best.score, best_tie)


@inline
def takes_part(search: Search, chosen: int, wide: bool) -> bool:
    column = column_at(search.columns, search.chosen[chosen])
    return column.split_type == ONE_VS_REST and (column.n_bins > FEW_VALUES) == wide


@inline
def best_whole_table(search: Search, parent: Parent, n_chosen: int, wide: bool) -> int:
    """The position of the column that a branch for each value suits best. One at least must take part."""
    objective, best, position, n_entrants = search.objective, no_split(), 0, 0
    for chosen in range(n_chosen):
        if takes_part(search, chosen, wide):
            position, n_entrants = int64(search.chosen[chosen]), n_entrants + 1
    for chosen in range(n_chosen if n_entrants > 1 else 0):
        if takes_part(search, chosen, wide):
            pair = Pair(parent, 0, 0, list_column(search, parent.node, search.chosen[chosen]), 0)
            whole = scan_multiway(objective, search.nodes, search.space.cells, pair, 1)
            if whole.score > -inf and is_better(objective, whole, best):
                best, position = whole, int64(search.chosen[chosen])
    return position


@compact
def with_subset_candidate(search: Search, parent: Parent, n_chosen: int, wide: bool, best: Split) -> Split:
    """The better of `best` and a subset of the chosen column whose whole table is best.

    Only categorical columns with more than `FEW_VALUES` take part if `wide`, and only the others if not.
    Their whole tables are costly to score, so that waits until some subset is known to beat `best`.
    """
    floor = best.score - SLACK
    for chosen in range(n_chosen):
        if takes_part(search, chosen, wide) and (not wide or search.ceilings[chosen] >= floor):
            subset = subset_of(search, parent, search.chosen[chosen], floor)
            if beats(search, subset, best):
                position = best_whole_table(search, parent, n_chosen, wide)
                if position != search.chosen[chosen]:
                    subset = subset_of(search, parent, position, floor)
                return subset if beats(search, subset, best) else best
    return best


@inline
def choose_subset(search: Search, parent: Parent, column: Column, split: Split) -> tuple[Split, int]:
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
