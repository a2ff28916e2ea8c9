"""`Nodes.chance`, filled many entries at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.level import offsets, ranges
from gpuami.devices.memory import batches
from gpuami.rules.expectation import margin_chance
from gpuami.rules.layout import MIN, Nodes, Search

LANES = 1 << 13


def learn_chance(search: Search, nodes: Nodes, entries: NDArray[Any]) -> None:
    """Fills these entries, with a lane for each distinct class total of each."""
    node = np.searchsorted(nodes.first_row, entries, side="right") - 1
    child = entries - nodes.first_row[node] + 1
    n_margins = np.diff(nodes.first_margin)[node]
    for batch in batches(n_margins, LANES):
        repeats = n_margins[batch]
        margin = ranges(nodes.first_margin[node[batch]], repeats)
        with np.errstate(all="ignore"):  # lanes compute both sides of a choice
            parts = margin_chance(
                search, nodes, node[batch].repeat(repeats), child[batch].repeat(repeats), margin
            )
        nodes.chance[entries[batch]] = 1 + np.add.reduceat(parts, offsets(repeats)[:-1])


def child_chance(search: Search, nodes: Nodes, node: NDArray[Any], child: NDArray[Any]) -> NDArray[np.int64]:
    """The gain that chance gives children of so many rows, under criteria that subtract it."""
    if search.divisor < MIN:
        return np.zeros(child.shape, np.int64)
    # An empty child has no gain by chance, and nor has one that takes the whole node.
    entries = np.where(child > 0, nodes.first_row[node] + child, nodes.first_row[node + 1]) - 1
    known = nodes.chance[entries]
    if not known.all():
        learn_chance(search, nodes, np.unique(entries[known == 0]))
        known = nodes.chance[entries]
    return known - 1
