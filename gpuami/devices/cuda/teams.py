"""Laying threads over work, singly or in teams. Grids have one axis, since the others stop at 65,535 blocks.

A block's x axis goes over teams and its y axis over their members. So with many short jobs a team is
one thread and neighbours read together, and with a few long ones it is a whole block. Every thread of
a block must reach each function here that has a barrier, even if its team has nothing to do.
"""

from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit
from numpy import uint32

from gpuami.devices.cuda.jit.binding import Kernel
from gpuami.devices.cuda.jit.intrinsics import HIGHEST_KEY, LOWEST_KEY, onward
from gpuami.devices.idioms import bits
from gpuami.rules.common import Array
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least

THREADS = 256


def over_items(kernel: Kernel, n_items: int, *arguments: Any, threads: int = THREADS) -> None:
    """Launches a thread for each item. The last block may have threads to spare."""
    kernel.launch(-(-n_items // threads), (threads,), *arguments)


def item() -> int:
    return int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x


def over_tiles(kernel: Kernel, shape: tuple[int, int], *arguments: Any, widest: int = THREADS) -> None:
    """Launches a thread for each (row, column). Blocks are tiles, which may overhang both edges."""
    width = min(1 << bits(shape[1]), widest)
    height = THREADS // width
    kernel.launch(-(-shape[0] // height) * -(-shape[1] // width), (width, height), *arguments)


def tile_place(n_columns: int) -> tuple[int, int]:
    """This thread's row and column under `over_tiles`."""
    across = quotient(n_columns + jit.blockDim.x - 1, jit.blockDim.x)
    down = quotient(jit.blockIdx.x, across)
    return (
        down * jit.blockDim.y + jit.threadIdx.y,
        (jit.blockIdx.x - down * across) * jit.blockDim.x + jit.threadIdx.x,
    )


def quotient(dividend: int, divisor: int) -> int:
    """For numbers from 0 to 2**32. A GPU takes several times as long to divide wider ones."""
    return int64(uint32(dividend) // uint32(divisor))


def owner(first: Array, position: int) -> int:
    """The i for which `first[i] <= position < first[i + 1]`."""
    return first_at_least(first, 1, len(first) - 1, position + 1) - 1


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


class Sorting(NamedTuple):
    """int64 keys, each with an int32 payload. As much again lies `spare` places on, as working space."""

    keys: Array
    payload: Array
    spare: int


def sorting_space(length: int) -> Sorting:
    return Sorting(cupy.empty(2 * length, np.int64), cupy.empty(2 * length, np.int32), length)


def part_from(space: Sorting, start: int) -> Sorting:
    return Sorting(onward(space.keys, start), onward(space.payload, start), space.spare)


def merge_runs(source: Sorting, target: Sorting, width: int, length: int) -> None:
    """Writes this member's share of the merged pairs of runs, wherever in a pair that begins."""
    position, stop = share_of(length)
    while position < stop:
        low = position & -2 * width
        middle, high = min(low + width, length), min(low + 2 * width, length)
        left, most = max(low, position - (high - middle)), min(position, middle)
        while left < most:
            half = (left + most) >> 1
            if source.keys[half] <= source.keys[middle + position - half - 1]:
                left = half + 1
            else:
                most = half
        right = middle + position - left
        left_key = source.keys[left] if left < middle else HIGHEST_KEY
        right_key = source.keys[right] if right < high else HIGHEST_KEY
        while position < min(stop, high):
            is_left = left_key <= right_key
            taken = left if is_left else right
            target.keys[position], target.payload[position] = min(left_key, right_key), source.payload[taken]
            following = source.keys[taken + 1] if taken + 1 < (middle if is_left else high) else HIGHEST_KEY
            left_key, right_key = following if is_left else left_key, right_key if is_left else following
            left, right, position = left + is_left, right + (not is_left), position + 1


def team_sort(space: Sorting, length: int) -> None:
    """Sorts the first `length` keys in place. It begins and ends with a barrier."""
    longest, width = block_highest(length), 1
    while width < longest:
        for turn in range(2):  # there and back
            if width < length:
                source = part_from(space, turn * space.spare)
                target = part_from(space, (1 - turn) * space.spare)
                merge_runs(source, target, width << turn, length)
            jit.syncthreads()
        width *= 4
