"""Counting large nodes' tables as a stage of its own.

Threads can then share one node's rows, and the larger of two children is its parent less the smaller.
"""

from typing import Any, NamedTuple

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
from gpuami.devices.idioms import offsets
from gpuami.devices.level import Level
from gpuami.devices.memory import batches
from gpuami.devices.threads import LONGEST_SHARE, run_tasks

ROWS_PER_CLASS = 2048  # from here, keeping a table costs far less than counting it
SHARED_CELLS = 1 << 19  # fewer are counted sooner than threads are woken and their tables added up
PIECES_PER_THREAD = 2
NO_TABLES = np.empty(0, np.int32)


class Kept(NamedTuple):
    """A node's tables for one block, the classes that their labels stand for, and its rows."""

    tables: NDArray[np.int32]
    classes: bytes
    size: int


def count_large_nodes(
    block: DenseBlock,
    level: Level,
    description: Any,
    allowed: NDArray[np.bool_],
    workspaces: Workspaces,
    threads: int,
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The tables of the level's large nodes, and where each node's begin in them, or -1.

    A node's tables have the layout of a workspace's, once for each `SLOTS` columns.
    """
    origins, n_groups = np.full(len(level), -1), -(-block.codes.shape[1] // SLOTS)
    is_large = allowed & (level.sizes >= ROWS_PER_CLASS * level.n_classes) & (level.n_classes <= MOST_CLASSES)
    if not is_large.any() or block.codes.itemsize > 1 or level.objective.weight_shift:
        return NO_TABLES, origins
    if level.kept is None and n_groups >= PIECES_PER_THREAD * threads:
        return NO_TABLES, origins  # there is nothing to subtract, and threads have columns enough to share
    kept = {} if level.kept is None else level.kept.setdefault((id(block.codes), block.split_type), {})
    differences = find_differences(level, kept, is_large, allowed)
    is_large[[sibling for sibling, _ in differences.values()]] = True
    lengths = is_large * level.n_classes * LABEL_STEP * n_groups
    spare = 0 if n_groups >= PIECES_PER_THREAD * threads else PIECES_PER_THREAD * threads * int(lengths.max())
    if 4 * (2 * lengths.sum() + spare) > level.device.budget.free // 2:
        kept.clear()
        return NO_TABLES, origins
    first = offsets(lengths)
    counted = [node for node in np.flatnonzero(is_large).tolist() if node not in differences]
    if level.sizes[counted].sum() * block.codes.shape[1] < SHARED_CELLS:
        threads = 1
    jobs, shared = plan_counting(level, counted, first, block.codes.shape[1], threads)
    tables = np.zeros(first[-1] + sum(lengths[node] for node, _ in shared), np.int32)
    nodes = level.uncached_nodes

    def count(task: slice) -> None:
        space = workspace_for(workspaces, 0, 0, 1)
        count_jobs(level_search(level, nodes, description, space), jobs[task], tables)

    costs = (jobs[:, 2] - jobs[:, 1]) * (jobs[:, 4] - jobs[:, 3])
    most = min(costs.sum() // (PIECES_PER_THREAD * threads), LONGEST_SHARE * SHARED_CELLS)
    run_tasks(count, list(batches(costs, most)), threads)
    own = [tables[first[node] : first[node + 1]] for node in range(len(level))]
    for node, origin in shared:
        own[node] += tables[origin : origin + lengths[node]]
    for node, (sibling, whole) in differences.items():
        np.subtract(whole, own[sibling], out=own[node])
    kept.clear()
    for i in np.flatnonzero(is_large).tolist():
        kept[level.paths.number[i]] = Kept(own[i], classes_of(level, i), level.sizes[i])
    return tables, np.where(is_large, first[:-1], -1)


def classes_of(level: Level, node: int) -> bytes:
    return level.classes[level.first_class[node] : level.first_class[node + 1]].astype(np.int32).tobytes()


def find_differences(
    level: Level, kept: dict[int, Kept], is_large: NDArray[np.bool_], allowed: NDArray[np.bool_]
) -> dict[int, tuple[int, NDArray[np.int32]]]:
    """The nodes whose tables need no counting, each with its only sibling and its parent's tables."""
    differences, parent = {}, level.paths.parent
    for left in np.flatnonzero(parent[:-1] == parent[1:]).tolist():
        smaller, larger = sorted((left, left + 1), key=level.sizes.__getitem__)
        whole = kept.get(parent[left])
        is_pair = whole and whole.size == level.sizes[smaller] + level.sizes[larger]
        is_alike = whole and whole.classes == classes_of(level, smaller) == classes_of(level, larger)
        if whole and is_pair and is_alike and is_large[larger] and allowed[smaller]:
            differences[larger] = smaller, whole.tables
    return differences


def plan_counting(
    level: Level, nodes: list[int], first: NDArray[np.int64], n_columns: int, threads: int
) -> tuple[NDArray[np.int64], list[tuple[int, int]]]:
    """The jobs of `count_jobs`, and the (node, origin) of each table that must be added to its node's.

    A node is cut into ranges of columns if it has enough, and else into ranges of rows.
    """
    n_groups, total, end = -(-n_columns // SLOTS), int(level.sizes[nodes].sum()), int(first[-1])
    jobs, shared = [], []
    for node in nodes:
        start, size = int(level.first_row[node]), int(level.sizes[node])
        n_pieces = 1 if threads == 1 else max(round(PIECES_PER_THREAD * threads * size / total), 1)
        if n_groups >= PIECES_PER_THREAD * threads:
            n_pieces = max(n_pieces, size * n_columns // (LONGEST_SHARE * SHARED_CELLS))
        for piece in range(n_pieces):
            if n_groups >= PIECES_PER_THREAD * threads:
                low, high = n_groups * piece // n_pieces, n_groups * (piece + 1) // n_pieces
                origin = first[node] + low * level.n_classes[node] * LABEL_STEP
                jobs.append((node, start, start + size, low * SLOTS, min(high * SLOTS, n_columns), origin))
                continue
            origin = end if piece else first[node]
            if piece:
                shared.append((node, end))
                end += int(first[node + 1] - first[node])
            jobs.append(
                (
                    node,
                    start + size * piece // n_pieces,
                    start + size * (piece + 1) // n_pieces,
                    0,
                    n_columns,
                    origin,
                )
            )
    return np.array(jobs, np.int64), shared
