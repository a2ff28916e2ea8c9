"""From a cut between bins to a threshold between raw values.

Bins choose the column. The rows in the bins on either side of the cut are then sorted and scanned
again, with all lower rows as one value and all higher rows as another.
"""

import numpy as np
from numpy import absolute, inf, maximum, nextafter, rint

from gpuami.rules.common import Array, BinEdges
from gpuami.rules.lanes import Lane, where
from gpuami.rules.routing import first_at_least

WHOLE_COLUMN = -1  # in place of both codes: no cut between bins was found, so every value is to be tried

# `POWERS` are the powers of ten that doubles hold exactly. `DECIMALS` lists, for each, the largest value
# that it scales to at most 14 digits, and then the powers themselves.
N_POWERS = 23
POWERS = np.array([float(10**power) for power in reversed(range(N_POWERS))])
DECIMALS = np.concatenate([1e14 / POWERS, POWERS])


def lower_edge(bins: BinEdges, column: Lane, code: Lane) -> Lane:
    """A bin holds the values above this."""
    return where(code > 0, bins.edges[bins.first[column] + code - (code > 0)], -inf)


def holds_one_value(bins: BinEdges, column: Lane, code: Lane) -> Lane:
    """Such a bin need not be sorted, and it may hold most of the rows."""
    return nextafter(lower_edge(bins, column, code), inf) == bins.edges[bins.first[column] + code]


def window_of(bins: BinEdges, column: Lane, low: Lane, high: Lane) -> Lane:
    """The first and the last of the bins whose rows are sorted, for a cut between these codes."""
    is_whole = low == WHOLE_COLUMN
    first = low + holds_one_value(bins, column, maximum(low, 0))
    last = high - holds_one_value(bins, column, maximum(high, 0))
    return where(is_whole, 0, first), where(is_whole, bins.size[column] - 1, last)


def midway(decimals: Array, low: Lane, high: Lane) -> Lane:
    """A value with low <= t < high. Its last bits are rounded off, so that it prints as a short decimal.

    `decimals` is `DECIMALS`, on the device.
    """
    middle = low / 2 + high / 2
    power = decimals[N_POWERS + first_at_least(decimals, 0, N_POWERS, absolute(middle))]
    rounded = rint(middle * power) / power
    return where((low < rounded) & (rounded < high), rounded, where(middle < high, middle, low)) + 0.0
