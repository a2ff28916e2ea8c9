"""Ordering the values of each candidate's categorical column. `rules.subsets` describes the method."""

from typing import NamedTuple

from numpy import inf

from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.cells import Cells
from gpuami.devices.cuda.intrinsics import onward, sort_key
from gpuami.devices.cuda.sorting import Sorting, part_from, team_sort
from gpuami.devices.cuda.teams import member, share_of, team_of, team_sum
from gpuami.devices.cuda.thresholds import CATEGORICAL, write_cell
from gpuami.devices.cuda.winners import Winners
from gpuami.rules.common import COLUMN, N_FIELDS, Array, Nodes, Objective
from gpuami.rules.lanes import int64
from gpuami.rules.subsets import FEWEST_VALUES, Categories, list_values, place_values, subset_penalty


class Ordering(NamedTuple):
    """Working space, laid out as `Listed` is, and each candidate's number of values."""

    categories: Categories
    n_values: Array


def categories_from(space: Categories, start: int) -> Categories:
    first_cell = onward(space.first_cell, start)
    weight = onward(space.weight, start)
    place = onward(space.place, start)
    return Categories(first_cell, weight, place, onward(space.direction, start))


@Kernel
def order_values(
    objective: Objective,
    nodes: Nodes,
    kind: Array,
    winners: Winners,
    ordering: Ordering,
    space: Sorting,
    out: Cells,
) -> None:
    """One member places a candidate's values. Its team sorts them, and gives the cells their values' ranks.

    The value of each rank is left in the payload of `space`.
    """
    histograms, listed = out.histograms, winners.listed
    candidate, is_real = team_of(len(histograms.node))
    node = histograms.node[candidate]
    origin = listed.first[candidate]
    record = onward(winners.records, candidate * N_FIELDS)
    is_listed = is_real and record[0] > -inf and kind[int64(record[COLUMN])] == CATEGORICAL
    value = onward(listed.value, origin)
    label = onward(listed.label, origin)
    count = onward(listed.count, origin)
    categories = categories_from(ordering.categories, origin)
    own = part_from(space, histograms.first[candidate])
    n_values, first_class = 0, nodes.first_class[node]
    if is_listed and member() == 0:
        n_values = list_values(categories, value, listed.length[candidate])
        ordering.n_values[candidate] = n_values
        if n_values >= FEWEST_VALUES:
            classes = nodes.totals, first_class, nodes.first_class[node + 1] - first_class
            place_values(categories, label, count, objective.weight_shift, (0, n_values), classes)
    n_values = team_sum(n_values * (n_values >= FEWEST_VALUES))[1]
    start, stop = share_of(n_values)
    for rank in range(start, stop):
        own.keys[rank], own.payload[rank] = sort_key(categories.place[rank]), rank
    team_sort(own, n_values)
    n_cells = 0
    for rank in range(start, stop):
        n_cells += categories.first_cell[own.payload[rank] + 1] - categories.first_cell[own.payload[rank]]
    at, n_cells = team_sum(n_cells)
    for rank in range(start, stop):
        for cell in range(
            categories.first_cell[own.payload[rank]], categories.first_cell[own.payload[rank] + 1]
        ):
            write_cell(histograms, histograms.first[candidate] + at, rank, label[cell], count[cell])
            at += 1
    if n_values > 0 and member() == 0:
        out.stop[candidate] = histograms.first[candidate] + n_cells
        histograms.penalty[candidate] = subset_penalty(objective, nodes.scale[node], n_values)
