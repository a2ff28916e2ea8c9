"""The arrays in which a level's splits are chosen and refined.

The host queues every kernel before it knows what any finds, so each node gets all the room it could need.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from gpuami.devices.cuda.entries import RowTasks, cut_row_tasks
from gpuami.devices.cuda.histogram import count_type
from gpuami.devices.cuda.settling import Refined
from gpuami.devices.cuda.sorting import sorting_space
from gpuami.devices.cuda.subsets import Ordering
from gpuami.devices.cuda.thresholds import N_ZONES, Windows
from gpuami.devices.cuda.winners import Listed, Winners
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.devices.splits import no_splits
from gpuami.rules.common import THRESHOLD, Array, Histograms
from gpuami.rules.subsets import Categories

BYTES_PER_PLACE = 52  # of a refined list: sorting it, its cells, and scanning them
BYTES_PER_LISTED = 64  # of a categorical column's cell: its copy, ordering it, and its branch
BYTES_PER_CANDIDATE = 512


class Room(NamedTuple):
    """The most that each node can need: cells of a categorical column, cells of a window, and branches."""

    listed: NDArray[np.int64]
    window: NDArray[np.int64]
    branches: NDArray[np.int64]
    n_slots: int

    @classmethod
    def of(cls, level: Level, most_values: int, has_windows: bool, n_slots: int) -> "Room":
        sizes, n_classes = level.sizes, level.n_classes
        listed = np.minimum(sizes, most_values * n_classes) + (most_values > 0)
        window = (sizes + N_ZONES * n_classes) * has_windows
        return cls(listed, window, np.maximum(np.minimum(sizes, most_values), 2), n_slots)

    @property
    def n_bytes(self) -> int:
        of_slot = (BYTES_PER_PLACE + BYTES_PER_LISTED) * int(self.listed.sum())
        of_slot += BYTES_PER_CANDIDATE * len(self.listed)
        return BYTES_PER_PLACE * int(self.window.sum()) + self.n_slots * of_slot


class Workspace(NamedTuple):
    """On the device. `ordered` has a group for each candidate, which starts empty.

    Attributes:
        task_team_size: The size of the teams of `tasks`.
        first_branch: Where each node's branches begin in the `Outcome`.
    """

    winners: Winners
    windows: Windows
    ordering: Ordering
    ordered: Histograms
    ordered_stop: Array
    refined: Refined
    tasks: RowTasks
    task_team_size: int
    first_branch: Array


def empty_cells(length: int, counts: Any) -> tuple[Array, Array, Array]:
    return cupy.empty(length, np.int32), cupy.empty(length, np.int32), cupy.empty(length, counts)


def workspace_for(level: Level, room: Room) -> Workspace:
    """The arrays that need starting values are made on the host, and sent in one copy."""
    n, n_candidates, counts = len(level), room.n_slots * len(level), count_type(level.objective)
    subset_slots, unset = [room.listed] * (room.n_slots - 1), no_splits(n_candidates).ravel()
    first_listed = offsets(np.concatenate([room.listed, *subset_slots]))
    first = offsets(np.concatenate([np.maximum(room.listed, room.window), *subset_slots]))
    n_listed = int(first_listed[-1])
    n_places = int(first[-1])
    tasks, task_team_size = cut_row_tasks(level)
    host = {
        "first_entry": level.first_entry,
        "best": unset,
        "found": unset,
        "floors": np.zeros(n, np.uint64),
        "first_listed": first_listed,
        "n_rows": np.zeros(n, np.int32),
        "outside": np.zeros(N_ZONES * len(level.totals), np.int64),
        "node": np.arange(n_candidates) % n,
        "first": first,
        "stop": first[:-1],
        "column": np.zeros(n_candidates, np.int32),
        "penalty": np.zeros(n_candidates, np.int64),
        "segment_node": tasks.node,
        "first_task": tasks.first_task,
        "first_branch": offsets(room.branches),
    }
    sent = SimpleNamespace(**dict(zip(host, level.device.send(*host.values()), strict=True)))
    level.device_first_entry = sent.first_entry
    listed = Listed(sent.first_listed, cupy.empty(n_candidates, np.int64), *empty_cells(n_listed, counts))
    categories = Categories(cupy.empty(n_listed, np.int64), *(cupy.empty(n_listed) for _ in range(3)))
    return Workspace(
        Winners(sent.best, sent.floors, listed),
        Windows(sent.n_rows, sent.outside),
        Ordering(categories, cupy.empty(n_candidates, np.int64)),
        Histograms(
            sent.node, sent.first, *empty_cells(n_places, counts), sent.column, sent.penalty, 1, THRESHOLD
        ),
        sent.stop,
        Refined(sent.found, sent.first, sorting_space(n_places), sent.n_rows),
        RowTasks(sent.segment_node, sent.first_task, tasks.n_tasks, tasks.length),
        task_team_size,
        sent.first_branch,
    )
