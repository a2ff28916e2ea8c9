"""Ordering the values of a winning categorical column. `rules.subsets` describes the method."""

from typing import NamedTuple

from gpuami.devices.cuda.frontier import span
from gpuami.devices.cuda.jit.intrinsics import onward
from gpuami.devices.cuda.refining.thresholds import write_cell
from gpuami.devices.cuda.splitting.winners import Listed
from gpuami.devices.cuda.teams import member, n_members, team_sum
from gpuami.rules.common import ONE_VS_REST, THRESHOLD, Array, Histograms, Nodes, Objective
from gpuami.rules.lanes import Lane
from gpuami.rules.subsets import FEWEST_VALUES, Categories, list_values, place_values

MOST_ORDERED = 256  # values of a column; each is ranked by comparing it with all the others


class ListedValues(NamedTuple):
    """Laid out as `Listed` is: working space, and each value's rank. `n_values` is by node."""

    categories: Categories
    ranks: Array
    n_values: Array


def order_values(
    objective: Objective, nodes: Nodes, listed: Listed, values: ListedValues, job: Lane, out: Histograms
) -> tuple[int, int]:
    """Copies the cells with their values' ranks, if the column offers subsets. It has a barrier.

    `job` is (node, its column's split type, its first cell in `out`). Returns the values and the ranks.
    """
    node, split_type, first = job
    origin, whole = listed.first[node], values.categories
    first_cell, place = onward(whole.first_cell, origin), onward(whole.place, origin)
    own = Categories(first_cell, onward(whole.weight, origin), place, onward(whole.direction, origin))
    label, count, n_values = onward(listed.label, origin), onward(listed.count, origin), 0
    if split_type != THRESHOLD and member() == 0:
        n_values = list_values(own, onward(listed.value, origin), listed.length[node])
    if split_type == ONE_VS_REST and n_values >= FEWEST_VALUES:
        classes = nodes.totals, nodes.first_class[node], span(nodes.first_class, node)
        place_values(own, label, count, objective.weight_shift, (0, n_values), classes)
    n_values = team_sum(n_values)[1]
    n_ranks = n_values if split_type == ONE_VS_REST and n_values >= FEWEST_VALUES else 0
    for value in range(member(), n_ranks, n_members()):
        rank, at = 0, first
        for other in range(n_ranks):
            if place[other] < place[value] or (place[other] == place[value] and other < value):
                rank, at = rank + 1, at + span(first_cell, other)
        values.ranks[origin + value] = rank
        for cell in range(first_cell[value], first_cell[value + 1]):
            write_cell(out, at + cell - first_cell[value], rank, label[cell], count[cell])
    return n_values, n_ranks
