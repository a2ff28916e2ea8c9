"""Teams of threads, each of which shares one long job.

A block's x axis goes over teams and its y axis over their members. So with many short jobs a team is
one thread and neighbours read together, and with a few long ones it is a whole block. Every thread of
a block must reach each function here that has a barrier, even if its team has nothing to do.
"""

from typing import Any

import numpy as np
from cupyx import jit

from gpuami.devices.cuda.grids import THREADS, quotient
from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import LOWEST_KEY
from gpuami.devices.idioms import bits
from gpuami.rules.lanes import int64

ITEMS_PER_MEMBER = 32
MOST_TEAMS = 64  # in a block; small blocks spread few teams over many multiprocessors
SPARE_THREADS = 1 << 15  # that a launch may leave idle at no cost


def team_size(n_teams: int, longest: int, total: int) -> int:
    """Enough members for the longest job, unless that leaves most of the others' idle."""
    affordable = max(4 * total // ITEMS_PER_MEMBER, SPARE_THREADS) // max(n_teams, 1)
    return min(1 << bits(max(min(longest // ITEMS_PER_MEMBER, affordable), 1)), THREADS)


def over_teams(kernel: Kernel, n_teams: int, lengths: tuple[int, int] | int, *arguments: Any) -> None:
    """`lengths` are the longest job's and the total, or else a team's size. Some teams may be spare."""
    size = lengths if isinstance(lengths, int) else team_size(n_teams, *lengths)
    across = min(THREADS // size, MOST_TEAMS, 1 << bits(n_teams))
    kernel.launch(-(-n_teams // across), (across, size), *arguments)


def team_of(n_teams: int) -> tuple[int, bool]:
    """This thread's team, and whether there is such a team. If not, it is given the last one's number."""
    team = int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x
    return min(team, n_teams - 1), team < n_teams


def member() -> int:
    return int64(jit.threadIdx.y)


def n_members() -> int:
    return int64(jit.blockDim.y)


def piece_of(start: int, stop: int, n_pieces: int) -> tuple[int, int]:
    """This member's part of a range that the first `n_pieces` members share. The others' are empty."""
    length = quotient(stop - start + n_pieces - 1, max(n_pieces, 1))
    return min(start + member() * length, stop), min(start + (member() + 1) * length, stop)


def share_of(length: int) -> tuple[int, int]:
    return piece_of(0, length, n_members())


def team_scan(value: int, is_sum: bool) -> tuple[int, int]:
    shared = jit.shared_memory(np.int64, THREADS)
    before = 0 if is_sum else LOWEST_KEY
    if n_members() == 1:
        return before, value
    across = int64(jit.blockDim.x)
    own, step = member() * across + jit.threadIdx.x, 1
    shared[own] = value
    jit.syncthreads()
    while step < n_members():
        if member() >= step:
            other = shared[own - step * across]
            value = value + other if is_sum else max(value, other)
        jit.syncthreads()
        shared[own] = value
        jit.syncthreads()
        step *= 2
    if member() > 0:
        before = shared[own - across]
    whole = shared[(n_members() - 1) * across + jit.threadIdx.x]
    jit.syncthreads()
    return before, whole


def team_sum(value: int) -> tuple[int, int]:
    """The sum of the earlier members' values, and of all the members'."""
    return team_scan(int64(value), True)


def team_highest(value: int) -> tuple[int, int]:
    """The highest of the earlier members' values, or `LOWEST_KEY`, and of all the members'."""
    return team_scan(int64(value), False)


def block_highest(length: int) -> int:
    """The highest of a block's teams' lengths: how far all must go in a loop that has a barrier."""
    highest = jit.shared_memory(np.int32, 1)
    if jit.threadIdx.x + jit.threadIdx.y == 0:
        highest[0] = 0
    jit.syncthreads()
    if member() == 0:
        jit.atomic_max(highest, 0, length)
    jit.syncthreads()
    result = int64(highest[0])
    jit.syncthreads()
    return result
