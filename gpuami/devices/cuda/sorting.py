"""A stable merge sort by a team, for lists whose lengths the host does not know."""

from typing import NamedTuple

import cupy
import numpy as np
from cupyx import jit

from gpuami.devices.cuda.jit.intrinsics import HIGHEST_KEY, onward
from gpuami.devices.cuda.teams import block_highest, share_of
from gpuami.rules.common import Array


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
