"""Sorting inside kernels."""

from typing import NamedTuple

from gpuami.devices.cpu.jit.compiler import inline, routine
from gpuami.devices.cpu.jit.intrinsics import bits_as_float, copy, float_as_bits, highest_bit, lowest_bit
from gpuami.rules.common import Array

RADIX_BITS = 11
FEW_KEYS = 32  # are sorted by insertion
MAGNITUDE = 2**63 - 1


class SortSpace(NamedTuple):
    """int64 keys, what travels with each, and scratch space."""

    keys: Array
    payload: Array
    spare_keys: Array
    spare_payload: Array
    buckets: Array


@inline
def bits(n_values: int) -> int:
    """The bits that hold a number below `n_values`."""
    count = 0
    while 1 << count < n_values:
        count += 1
    return count


@inline
def sort_key(value: float) -> int:
    """A whole number that sorts as the double does."""
    word = float_as_bits(value + 0.0)  # -0 becomes 0
    return -(word & MAGNITUDE) if word < 0 else word


@inline
def float_of(key: int) -> float:
    return -bits_as_float(-key) if key < 0 else bits_as_float(key)


@inline
def sort_by_insertion(space: SortSpace, size: int) -> None:
    keys, payload = space.keys, space.payload
    for i in range(1, size):
        key, load, at = keys[i], payload[i], i
        while at and keys[at - 1] > key:
            keys[at], payload[at] = keys[at - 1], payload[at - 1]
            at -= 1
        keys[at], payload[at] = key, load


@inline
def start_buckets(buckets: Array, n_buckets: int) -> None:
    """Turns each bucket's size into where it begins."""
    start = 0
    for bucket in range(n_buckets):
        buckets[bucket], start = start, start + buckets[bucket]


@routine
def sort_pairs(space: SortSpace, size: int) -> None:
    """Sorts the first `size` keys with their payload, stably, by radix on the bits in which they differ."""
    keys, payload, buckets = space.keys, space.payload, space.buckets
    if size <= FEW_KEYS:
        sort_by_insertion(space, size)
        return
    least, varying = keys[0], 0
    for i in range(size):
        least = min(least, keys[i])
    for i in range(size):
        varying |= keys[i] - least  # it may wrap around, and is then read as unsigned
    if not varying:
        return
    shift, n_bits = lowest_bit(varying), highest_bit(varying) + 1 - lowest_bit(varying)
    passes = -(-n_bits // min(bits(size), RADIX_BITS))
    digit_bits = -(-n_bits // passes)
    other_keys, other_payload = space.spare_keys, space.spare_payload
    for _ in range(passes):
        mask = (1 << min(digit_bits, 64 - shift)) - 1
        for digit in range(mask + 1):
            buckets[digit] = 0
        for i in range(size):
            buckets[keys[i] - least >> shift & mask] += 1
        start_buckets(buckets, mask + 1)
        for i in range(size):
            digit = keys[i] - least >> shift & mask
            at = buckets[digit]
            buckets[digit], other_keys[at], other_payload[at] = at + 1, keys[i], payload[i]
        keys, payload, other_keys, other_payload = other_keys, other_payload, keys, payload
        shift = min(shift + digit_bits, 63)
    if passes & 1:
        copy(other_keys, 0, keys, 0, size)
        copy(other_payload, 0, payload, 0, size)
