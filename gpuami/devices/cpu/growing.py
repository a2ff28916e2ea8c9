"""Making the arrays in which a thread grows trees."""

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.cpu.tree_state import BRANCHES, COUNTS, N_CURSORS, NODES, Growing, Sides
from gpuami.devices.trees import Trees
from gpuami.rules.common import Branches, Nodes


def make_growing(room: NDArray[np.int64], is_weighted: bool) -> Growing:
    """With room for so many nodes, branches and counts."""
    nodes, branches, counts = (size + 1 for size in room.tolist())
    growing = Growing(
        parent=np.empty(nodes, np.int32),
        column=np.empty(nodes, np.int32),
        branch_first=np.empty(nodes, np.int64),
        low=np.empty(branches),
        high=np.empty(branches),
        child=np.empty(branches, np.int32),
        missing=np.empty(nodes, np.int32),
        count_first=np.empty(nodes, np.int64),
        count_class=np.empty(counts, np.int32),
        count=np.empty(counts, np.int64),
        adjusted_gain=np.empty(nodes),
        sums=np.empty(3 * counts * is_weighted, np.int64),
        cuts=np.empty(2 * nodes, np.int32),
        start=np.empty(nodes, np.int32),
        depth=np.empty(nodes, np.int32),
        n_weak=np.empty(nodes, np.int32),
        key=np.empty(nodes, np.uint64),
        constant=np.empty(nodes, np.int64),
        used=np.zeros(N_CURSORS, np.int64),
        room=room,
    )
    growing.count_first[0] = 0
    return growing


def doubled(growing: Growing) -> Growing:
    """The same with twice the room."""
    larger = make_growing(2 * growing.room, len(growing.sums) > 0)
    for old, new in zip(growing[:-1], larger, strict=False):
        new[: len(old)] = old
    return larger


def grown_trees(growing: Growing) -> tuple[Trees, NDArray[np.int64]]:
    """The trees, whose `count` is of elements of `Level.rows`, and with weights the three `Sums` of each."""
    nodes, branches, counts = (slice(growing.used[kind]) for kind in (NODES, BRANCHES, COUNTS))
    first, count_first = growing.branch_first[: nodes.stop + 1], growing.count_first[: nodes.stop + 1]
    trees = Trees(
        growing.parent[nodes],
        growing.column[nodes],
        Branches(
            first,
            growing.low[branches],
            growing.high[branches],
            growing.child[branches],
            growing.missing[nodes],
        ),
        count_first,
        growing.count_class[counts],
        growing.count[counts],
        growing.adjusted_gain[nodes],
    )
    return trees, growing.sums[: 3 * counts.stop].reshape(-1, 3)


def make_sides(n_rows: int, n_classes: int, n_codes: int) -> Sides:
    return Sides(
        n_left=np.empty(n_classes, np.int64),
        right_sums=np.empty(3 * n_classes, np.int64),
        right_rows=np.empty(n_rows + 1, np.int32),
        of_code=np.empty(n_codes, np.uint8),
    )


def one_node(n_classes: int, n_cached: int) -> Nodes:
    first_row, first_class, first_margin, size, rows, effective, terms, entropy = np.zeros((8, 2), np.int64)
    totals, margin, repeats = np.ones((3, n_classes), np.int64)
    counts = first_row, first_class, totals, size, rows, effective, np.ones(1), terms, entropy
    return Nodes(*counts, first_margin, margin, repeats, np.empty(n_cached, np.int64))
