"""A forest's random choices.

Each follows from a uint64 *key*. A tree's key comes from the seed, and a node's from its path. So
neither the device nor the order in which nodes are grown can change a forest.
"""

from typing import NamedTuple

from numpy import int32, minimum, uint64, zeros

from gpuami.rules.common import Array
from gpuami.rules.lanes import Lane, any_lane, int64, to_unsigned, where

STRATUM = 64  # rows, a bit each in a word
REDRAW = 4  # a node whose columns offer no split draws this many times as many

ONE, HALF_WORD = uint64(1), uint64(32)
GOLDEN = uint64(0x9E3779B97F4A7C15)
MIXERS = uint64(0xBF58476D1CE4E5B9), uint64(0x94D049BB133111EB)


class ColumnDraws(NamedTuple):
    """A node picks one of a few shuffles of the columns, an origin in it and a step, and walks round it.

    Attributes:
        shuffles: int32. Orders of all `n_columns`, end to end.
        steps: int64. The steps that reach every place, being prime to `n_columns`.
        per_node: How many columns a node draws at first; 0 if it searches them all.
    """

    shuffles: Array
    steps: Array
    n_shuffles: int
    n_steps: int
    n_columns: int
    per_node: int

    @classmethod
    def every_column(cls, n_columns: int) -> "ColumnDraws":
        return cls(zeros(1, int32), zeros(1, int64), 1, 1, n_columns, 0)


class ColumnOrder(NamedTuple):
    """One node's order of all the columns."""

    shuffle: Lane
    origin: Lane
    step: Lane


def derived_key(key: Lane, number: Lane) -> Lane:
    """Output `number` of SplitMix64 seeded with `key`. A node's children have its outputs from 0 up."""
    x = key + (to_unsigned(number) + ONE) * GOLDEN
    x = (x ^ x >> uint64(30)) * MIXERS[0]
    x = (x ^ x >> uint64(27)) * MIXERS[1]
    return x ^ x >> uint64(31)


def number_below(key: Lane, end: Lane) -> Lane:
    """From the key's upper half."""
    return int64((key >> HALF_WORD) * to_unsigned(end) >> HALF_WORD)


def column_order(draws: ColumnDraws, key: Lane) -> ColumnOrder:
    step = draws.steps[number_below(key * GOLDEN, draws.n_steps)]
    shuffle = number_below(key << HALF_WORD, draws.n_shuffles) * draws.n_columns
    return ColumnOrder(shuffle, number_below(key, draws.n_columns), step)


def next_draws(draws: ColumnDraws, n_drawn: int) -> int:
    """How many columns a node has searched after another round, if so many offered no split."""
    return (
        min(max(REDRAW * n_drawn, draws.per_node), draws.n_columns) if draws.per_node > 0 else draws.n_columns
    )


def drawn_column(draws: ColumnDraws, order: ColumnOrder, number: Lane) -> Lane:
    place = to_unsigned(order.origin + order.step * number) % to_unsigned(draws.n_columns)
    return draws.shuffles[order.shuffle + int64(place)]


def drawn_before(key: Lane, row: Lane, n_rows: int, n_drawn: int) -> Lane:
    """How many of a tree's `n_drawn` rows lie before `row`, which begins a stratum or is `n_rows`."""
    return (row * n_drawn + number_below(key * MIXERS[0], n_rows)) // n_rows


def drawn_rows(key: Lane, stratum: Lane, n_rows: int, n_drawn: int) -> Lane:
    """A bit for each row of a stratum that a tree draws.

    Trees draw without replacement, since AMI would take a bootstrap's repeated rows for signal. Each
    stratum gives its share, so the rows drawn from any range can be counted without visiting them.
    Floyd's algorithm picks those that are left out.
    """
    start = stratum * STRATUM
    length = minimum(n_rows - start, STRATUM)
    last = drawn_before(key, start + length, n_rows, n_drawn) - drawn_before(key, start, n_rows, n_drawn)
    state = derived_key(key * MIXERS[1], stratum)
    drawn = ~(state & uint64(0)) >> to_unsigned(STRATUM - length)
    while any_lane(last < length):
        state = state * MIXERS[0] + GOLDEN
        bit = ONE << to_unsigned(number_below(state, last + 1))
        bit = where(drawn & bit == uint64(0), ONE << to_unsigned(minimum(last, STRATUM - 1)), bit)
        drawn = where(last < length, drawn & ~bit, drawn)
        last = last + 1
    return drawn
