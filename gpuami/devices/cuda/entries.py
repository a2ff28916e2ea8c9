"""How kernels read a level's rows, and share them among teams. An *entry* is a position in `Level.rows`."""

from typing import NamedTuple

import cupy
import numpy as np

from gpuami.devices.cuda.grids import owner
from gpuami.devices.cuda.teams import team_of, team_size
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.rules.common import Array, Nodes
from gpuami.rules.routing import first_at_least

ROWS_PER_MEMBER = 16


class Entries(NamedTuple):
    """A level's `rows` and `first_entry`, and `Weights.count`: empty if every row counts once."""

    rows: Array
    first_entry: Array
    counts: Array


def entries_of(level: Level) -> Entries:
    counts = cupy.empty(0, np.int64) if level.weights is None else level.weights.count
    return Entries(level.rows, level.device_first_entry, counts)


def count_of(entries: Entries, entry: int) -> int:
    return entries.counts[entries.rows[entry]] if len(entries.counts) > 0 else 1


def label_of(entries: Entries, nodes: Nodes, node: int, entry: int) -> int:
    """The position of an entry's class within its node."""
    second, n_classes = nodes.first_class[node] + 1, nodes.first_class[node + 1] - nodes.first_class[node]
    return first_at_least(entries.first_entry, second, n_classes, entry + 1) - second


class RowTasks(NamedTuple):
    """A level's segments, cut into tasks of at most `length` rows for a team each.

    Attributes:
        node: Each segment's.
        first_task: Segment i's tasks are `first_task[i]:first_task[i + 1]`.
    """

    node: Array
    first_task: Array
    n_tasks: int
    length: int


def cut_row_tasks(level: Level) -> tuple[RowTasks, int]:
    """The tasks, on the host, and the number of threads in each one's team."""
    n_rows, n_segments = len(level.rows), len(level.totals)
    size = team_size(n_segments, 2 * n_rows // n_segments, n_rows)
    first_task = offsets(-(-level.totals // (size * ROWS_PER_MEMBER)))
    return RowTasks(level.segment_node, first_task, int(first_task[-1]), size * ROWS_PER_MEMBER), size


def own_task(entries: Entries, tasks: RowTasks) -> tuple[int, int, int]:
    """This team's segment, and where its task begins and ends."""
    task, is_real = team_of(tasks.n_tasks)
    segment = owner(tasks.first_task, task)
    start = entries.first_entry[segment] + (task - tasks.first_task[segment]) * tasks.length
    return segment, start, min(start + tasks.length * is_real, entries.first_entry[segment + 1])
