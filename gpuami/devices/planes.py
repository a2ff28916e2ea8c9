"""Batches of pairs of bit planes, as devices count and score them."""

from typing import Any, NamedTuple

from gpuami.rules.common import Array
from gpuami.rules.pairs import TILE, WORK_LAYERS, Shape

WORD = 64  # the rows in one word of a plane


class Planes(NamedTuple):
    """The arrays of two `Band`s and of their `RowSegments` on a device, flat."""

    first_bits: Array
    first_margins: Array
    first_columns: Array
    second_bits: Array
    second_margins: Array
    second_columns: Array
    first_word: Array
    weights: Array
    tails: Array


class Tiles(NamedTuple):
    """A batch of tiles. A *tile* is the pairs of a bundle of the first band with a bundle of the second.

    Attributes:
        first, second: int32. Each tile's two bundles.
        triangular: Whether the bands are one, so that a pair counts only with its earlier column first.
    """

    first: Array
    second: Array
    triangular: bool


class ScoredPairs(NamedTuple):
    """Each pair's two columns, as int32, and its score."""

    first: Array
    second: Array
    scores: Array

    @classmethod
    def empty(cls, xp: Any, length: int) -> "ScoredPairs":
        return cls(xp.empty(length, "i4"), xp.empty(length, "i4"), xp.empty(length))


def is_pair(tiles: Tiles, first: Any, second: Any) -> Any:
    """Whether these columns of the two bands are a pair that counts."""
    return (first >= 0) & (second >= 0) & ((first < second) | (tiles.triangular == 0))


def n_cells(shape: Shape) -> tuple[int, int]:
    """What a pair takes of `PairTables.counts`, and of `PairTables.work`."""
    cells = shape.height * shape.width
    return (shape.n_layers + shape.n_segments) * cells, WORK_LAYERS * cells


def tile_bytes(shape: Shape) -> int:
    """Its tables and its results, and as much again for temporaries."""
    counts, work = n_cells(shape)
    return 2 * TILE * (4 * counts + 8 * work + 16)
