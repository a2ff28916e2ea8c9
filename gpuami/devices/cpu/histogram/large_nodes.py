"""Counting large nodes' tables as a stage of its own, so that threads can share one node's rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.cpu.histogram.counting import count_jobs
from gpuami.devices.cpu.workspace import (
    LABEL_STEP,
    MOST_CLASSES,
    SLOTS,
    Workspaces,
    level_search,
    workspace_for,
)
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.level import Level
from gpuami.devices.memory import batches
from gpuami.devices.threads import LONGEST_SHARE, run_tasks

ROWS_PER_CLASS = 2048  # from here, keeping a table costs far less than counting it
SHARED_CELLS = 1 << 19  # fewer are counted sooner than threads are woken and their tables added up
PIECES_PER_THREAD = 2
NO_TABLES = np.empty(0, np.int32)


def count_large_nodes(
    block: DenseBlock, level: Level, description: Any, allowed: NDArray[np.bool_], workspaces: Workspaces
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The tables of the level's large nodes, and where each node's begin in them, or -1.

    A node's tables have the layout of a workspace's, once for each `SLOTS` columns. Each *piece* of its
    rows is counted into tables of its own, which are then added to the first piece's.
    """
    origins, n_columns, threads = np.full(len(level), -1), block.codes.shape[1], level.device.threads
    is_large = allowed & (level.sizes >= ROWS_PER_CLASS * level.n_classes) & (level.n_classes <= MOST_CLASSES)
    total, n_tasks = int(level.sizes[is_large].sum()), PIECES_PER_THREAD * threads
    if total * n_columns < SHARED_CELLS or block.codes.itemsize > 1 or level.objective.weight_shift:
        return NO_TABLES, origins
    if (n_groups := -(-n_columns // SLOTS)) >= n_tasks:
        return NO_TABLES, origins  # threads have columns enough to share
    n_pieces = np.rint(n_tasks * level.sizes / total).astype(np.int64).clip(min=1) * is_large
    node, piece = np.arange(len(level)).repeat(n_pieces), ranges(np.zeros_like(n_pieces), n_pieces)
    first = offsets(level.n_classes[node] * LABEL_STEP * n_groups)
    if 4 * first[-1] > level.device.budget.free // 2:
        return NO_TABLES, origins
    start, stop = level.first_row[node] + level.sizes[node] * [piece, piece + 1] // n_pieces[node]
    jobs, tables = np.column_stack([node, start, stop, first[:-1]]), np.zeros(first[-1], np.int32)
    nodes = level.nodes  # made once, before threads share it

    def count(task: slice) -> None:
        space = workspace_for(workspaces, 0, 0, 1)
        count_jobs(level_search(level, nodes, description, space), jobs[task], n_columns, tables)

    most_rows = min(total // n_tasks, LONGEST_SHARE * SHARED_CELLS // n_columns)
    run_tasks(count, list(batches(stop - start, most_rows)), threads)
    own, origins[is_large] = np.split(tables, first[1:-1]), first[:-1][piece == 0]
    for job in np.flatnonzero(piece):
        own[job - piece[job]] += own[job]
    return tables, origins
