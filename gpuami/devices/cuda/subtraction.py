"""The larger of two children's tables, as its parent's less its sibling's."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.cuda.binding import Kernel
from gpuami.devices.cuda.grids import quotient, tile_place
from gpuami.devices.level import Level
from gpuami.rules.common import Array
from gpuami.rules.lanes import int64

CLASS_BITS = 32
ROWS_PER_CELL = 2  # from here, subtracting a table costs less than counting it


@dataclass
class KeptTables:
    """One block's tables of the level above.

    Attributes:
        room: The most counts that may be kept.
        keys: Ascending. Each segment's node's number in the tree, above its class.
        places: See `segment_places`.
    """

    room: int
    tables: Array = None
    keys: Any = None
    places: Any = None

    def replace(self, tables: Array, level: Level, places: NDArray[np.int64]) -> None:
        keys = level.paths.number[level.segment_node] << CLASS_BITS | level.classes
        order = keys.argsort()
        self.tables, self.keys, self.places = tables, keys[order], places[:, order]

    def clear(self) -> None:
        self.tables = self.keys = self.places = None


@Kernel
def subtract_tables(places: Array, width: int, above: Array, tables: Array) -> None:
    """`places` has six rows: the `segment_places` of the segments, their parents' and their siblings'."""
    cell, lane = tile_place(int64(tables.shape[1]))
    segment = quotient(cell, width)
    if segment < places.shape[1] and lane < tables.shape[1]:
        code = cell - segment * width
        count = above[places[2, segment] + code * places[3, segment], lane]
        if places[4, segment] >= 0:
            count -= tables[places[4, segment] + code * places[5, segment], lane]
        tables[places[0, segment] + code * places[1, segment], lane] = count


class Differences(NamedTuple):
    """The segments that need no counting, and their `places` for `subtract_tables`."""

    segments: NDArray[np.int64]
    places: NDArray[np.int64]


NO_DIFFERENCES = Differences(np.empty(0, np.int64), np.empty((6, 0), np.int64))


def find(keys: NDArray[np.int64], places: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.int64]:
    """The places of the `wanted` keys, or -1."""
    at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, places[:, at], -1)


def plan_differences(
    kept: KeptTables | None, level: Level, places: NDArray[np.int64], width: int
) -> Differences:
    """`places` are the level's `segment_places`. A class need not be in both siblings."""
    if kept is None or kept.tables is None:
        return NO_DIFFERENCES
    parent, sizes, node = level.paths.parent, level.sizes, level.segment_node
    (left,) = (parent[:-1] == parent[1:]).nonzero()
    is_right = sizes[left + 1] > sizes[left]
    smaller = np.full(len(level), -1)  # of each larger sibling
    smaller[left + is_right] = left + ~is_right
    has_table = places[0, level.first_class[:-1]] >= 0
    is_chosen = (smaller >= 0) & has_table[smaller] & (sizes >= ROWS_PER_CELL * width * level.n_classes)
    parents = find(kept.keys, kept.places, parent[node] << CLASS_BITS | level.classes)
    if not len(segments := (is_chosen[node] & (parents[0] >= 0)).nonzero()[0]):
        return NO_DIFFERENCES
    siblings = find(node << CLASS_BITS | level.classes, places, smaller[node] << CLASS_BITS | level.classes)
    return Differences(segments, np.concatenate([places, parents, siblings]).take(segments, axis=1))
