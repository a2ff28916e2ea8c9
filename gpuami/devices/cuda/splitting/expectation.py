"""The tables that scores are looked up in: x ln x, and `Nodes.expected_mi`.

A scan first asks for the few entries of the expected MI that could decide it, and a kernel of its own
fills those. So the scan needs no registers for them, and no warp waits while one lane sums a tail.
"""

import cupy
import numpy as np
from cupyx import jit
from numpy import uint64

from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import unsigned
from gpuami.devices.cuda.teams import THREADS, item, over_items, owner
from gpuami.devices.idioms import bits
from gpuami.rules.common import Array, Nodes, Objective
from gpuami.rules.expectation import child_expected_mi, margin_expected_mi, x_log_x
from gpuami.rules.lanes import int64
from gpuami.rules.weights import effective_child

WARP = 32
MOST_FILLING_BLOCKS = 512


@Kernel
def fill_logs(unit: float, out: Array) -> None:
    x = item()
    if x < len(out):
        out[x] = x_log_x(x, unit)


def log_table(size: int, unit: float) -> Array:
    table = cupy.empty(size + 1, np.int64)
    over_items(fill_logs, len(table), unit, table)
    return table


def ask_expected_mi(objective: Objective, nodes: Nodes, asked: Array, node: int, weight: int) -> None:
    """Lists a child's entry, unless it is listed or filled already. `asked[0]` counts the entries."""
    entry = nodes.first_row[node] + effective_child(objective, nodes, node, weight) - 1
    has_place = entry < nodes.first_row[node + 1]
    if has_place and jit.atomic_cas(unsigned(nodes.expected_mi), entry, uint64(0), uint64(1)) == uint64(0):
        asked[jit.atomic_add(asked, 0, 1) + 1] = entry


def known_expected_mi(objective: Objective, nodes: Nodes, node: int, weight: int) -> int:
    """`child_expected_mi`, once it is asked for and filled. Only repeated rows can outnumber the places."""
    if objective.is_weighted:
        return child_expected_mi(objective, nodes, node, weight)
    return nodes.expected_mi[nodes.first_row[node] + weight - 1] - 1 if objective.is_adjusted else 0


@Kernel
def fill_expected_mi(objective: Objective, nodes: Nodes, asked: Array) -> None:
    """The threads along x share an entry's margins."""
    first = int64(jit.blockIdx.x) * jit.blockDim.y + jit.threadIdx.y
    for number in range(first, asked[0], int64(jit.gridDim.x) * jit.blockDim.y):
        entry = int64(asked[number + 1])
        node = owner(nodes.first_row, entry)
        child, total = entry - nodes.first_row[node] + 1, 0
        for margin in range(
            nodes.first_margin[node] + jit.threadIdx.x, nodes.first_margin[node + 1], jit.blockDim.x
        ):
            total += margin_expected_mi(objective, nodes, node, child, margin)
        jit.atomic_add(unsigned(nodes.expected_mi), entry, uint64(total))


def fill_asked(objective: Objective, nodes: Nodes, asked: Array) -> None:
    across = min(1 << bits(-(-len(nodes.margin) // len(nodes.size))), WARP)
    n_blocks = min(-(-len(asked) * across // THREADS), MOST_FILLING_BLOCKS)
    fill_expected_mi.launch(n_blocks, (across, THREADS // across), objective, nodes, asked)
