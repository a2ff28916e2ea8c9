"""The votes that trees cast on rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.rules.common import Array

ROUNDING = 2.0**20  # adding it leaves a multiple of 2**-32


class Votes(NamedTuple):
    """Each tree in turn adds to each row's sums the probabilities of the node at which the row ends.

    Attributes:
        sums: float64, shape (rows, n_classes). Empty if only the nodes are wanted.
        in_bag: uint8, shape (trees, bytes): a bit for each row on which a tree does not vote, the lowest
            bit first. With no bytes, every tree votes on every row.
    """

    sums: Array
    in_bag: Array

    def part(self, rows: slice) -> "Votes":
        """The votes on some rows, the first of which is a multiple of 8."""
        return Votes(self.sums[rows], bags_of(self.in_bag, rows))


NO_SHARES, NONE_IN_BAG = np.empty((0, 0)), np.empty((0, 0), np.uint8)


def rounded(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rounds probabilities in place, so that their sums are exact in any order."""
    shares += ROUNDING
    shares -= ROUNDING
    return shares


def bags_of(in_bag: NDArray[np.uint8], rows: slice) -> NDArray[np.uint8]:
    """The bits of some rows, the first of which is a multiple of 8."""
    return np.ascontiguousarray(in_bag[:, rows.start // 8 : -(-rows.stop // 8)])


def out_of_bag(in_bag: NDArray[np.uint8], tree: int, n_rows: int) -> NDArray[np.intp] | slice:
    """The rows on which a tree votes."""
    if not in_bag.size:
        return slice(None)
    return np.flatnonzero(np.unpackbits(~in_bag[tree], count=n_rows, bitorder="little"))
