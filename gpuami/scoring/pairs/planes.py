"""From a binned table to bands of bit planes, on the host."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.blocks import DenseBlock
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.memory import pieces
from gpuami.devices.planes import WORD
from gpuami.rules.pairs import BUNDLE

BAND_VALUES = 3 * 4096  # the most that a band's columns have together


def padded(rows: NDArray[Any], sizes: NDArray[np.int64]) -> NDArray[np.int32]:
    """The rows of each segment in turn, with -1 to fill each segment's last word."""
    first = WORD * offsets(-(-sizes // WORD))
    order = np.full(first[-1], -1, np.int32)
    order[ranges(first[:-1], sizes)] = rows
    return order


class RowSegments(NamedTuple):
    """The rows in the order of the planes' bits, and what each counts for in a table's layers.

    Attributes:
        rows: The row of each bit, `padded`.
        first_word: Where each segment begins, and where the last ends.
        weights: Shape (layers, segments), in which `scale` stands for 1.
        tails: For each layer of residuals, how much longer its tail is than a normal one.
    """

    rows: NDArray[np.int32]
    first_word: NDArray[np.int64]
    weights: NDArray[np.int32]
    tails: NDArray[np.float64]
    scale: float

    @classmethod
    def of(cls, rows: NDArray[Any], sizes: NDArray[Any], variances: Any, residuals: Any) -> "RowSegments":
        """Each segment has a variance, which averages 1, and residuals, shape (layers - 1, segments)."""
        n = len(rows)
        roots, scale = np.sqrt(sizes / n), 2**30 / n  # no sum leaves an int32
        layers = np.linalg.qr((residuals * roots).T)[0].T / roots  # independent, so that their statistics add
        skew, kurtosis = layers**3 @ sizes / n, layers**4 @ sizes / n
        weights = np.rint(scale * np.vstack([variances, layers])).astype(np.int32)
        tails = np.sqrt(np.maximum(skew**2, kurtosis - 3)) / 3
        return cls(padded(rows, sizes), offsets(-(-sizes // WORD)), weights, tails, scale)


class ColumnKind(NamedTuple):
    """What the columns of a band have in common. The last two are as in `Shape`."""

    n_values: int
    n_scored: int
    n_ranked: int


@dataclass(frozen=True, eq=False)
class Band:
    """Columns of one kind. The last bundle is padded with empty planes.

    Attributes:
        columns: The table's column at each position, ascending.
        bits: uint64, shape (bundles, values - 1, words, BUNDLE).
        margins: int32, shape (bundles, layers, values, BUNDLE). The rows of each value.
    """

    columns: NDArray[np.int32]
    bits: NDArray[np.uint64]
    margins: NDArray[np.int32]
    kind: ColumnKind

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """As `Planes` has them, with -1 for the columns that pad."""
        padding = np.full(-len(self.columns) % BUNDLE, -1, np.int32)
        return self.bits.ravel(), self.margins.ravel(), np.append(self.columns, padding)


class Packed(NamedTuple):
    """Columns of one kind. `bits` has the shape (columns, values - 1, words)."""

    columns: NDArray[Any]
    bits: NDArray[np.uint64]
    kind: ColumnKind


def pack_planes(codes: NDArray[Any], rows: NDArray[np.int32], width: int) -> NDArray[np.uint64]:
    """A plane for each code below `width`, shape (columns, width, words). `rows` are `padded`."""
    ordered = codes.take(rows, axis=0)
    ordered[rows < 0] = width
    ordered = np.ascontiguousarray(ordered.T)
    planes = [np.packbits(ordered == code, axis=1, bitorder="little") for code in range(width)]
    return np.stack(planes, axis=1).view(np.uint64)


def pack_block(
    block: DenseBlock, rows: Any, omit_missing: bool, is_ordered: Any, skipped: Any
) -> list[Packed]:
    """The planes of the codes that occur, by kind. `is_ordered` is for each of the block's columns.

    The `skipped` columns are left out, and so are those with fewer than two values to score.
    """
    planes = pack_planes(block.codes, rows, block.width)
    occurs = (np.bitwise_or.reduce(planes, axis=2) != 0) & ~np.isin(block.columns, skipped)[:, None]
    n_values, has_missing = occurs.sum(axis=1), occurs[:, block.missing] & (block.missing >= 0)
    facts = np.array(
        [n_values, n_values - (has_missing & omit_missing), (n_values - has_missing) * is_ordered]
    )
    _, examples, kinds = np.unique(np.ravel_multi_index(facts, [block.width + 1] * 3), True, True)
    codes, found = np.argsort(~occurs, axis=1, kind="stable"), []
    for number, kind in enumerate(map(ColumnKind._make, facts[:, examples].T.tolist())):
        if kind.n_scored >= 2:
            at = np.flatnonzero(kinds == number)
            found.append(Packed(block.columns[at], planes[at[:, None], codes[at, : kind.n_values - 1]], kind))
    return found


def count_margins(bits: NDArray[np.uint64], segments: RowSegments, chosen: Any) -> NDArray[np.int32]:
    """`Band.margins` of the rows whose bits are `chosen`."""
    mask = np.packbits(chosen, bitorder="little").view(np.uint64)
    words = np.flatnonzero(mask)
    filled, starts = np.unique(segments.first_word.searchsorted(words, "right") - 1, return_index=True)
    counts = np.bitwise_count(bits[:, :, words] & mask[words, None])
    margins = np.zeros((len(bits), len(segments.first_word) - 1, bits.shape[1] + 1, BUNDLE), np.int32)
    margins[:, filled, :-1] = np.add.reduceat(counts, starts, axis=2, dtype=np.int32).swapaxes(1, 2)
    margins[:, filled, -1] = np.add.reduceat(np.bitwise_count(mask[words, None]), starts, dtype=np.int32)
    margins[:, :, -1] -= margins[:, :, :-1].sum(axis=2)
    return np.einsum("ls,psvc->plvc", segments.weights, margins)


def make_band(packed: Packed, segments: RowSegments) -> Band:
    (k, n_planes, n_words), n_bundles = packed.bits.shape, -(-len(packed.bits) // BUNDLE)
    whole = np.zeros((n_bundles * BUNDLE, n_planes, n_words), np.uint64)
    whole[:k] = packed.bits
    bits = np.ascontiguousarray(whole.reshape(n_bundles, BUNDLE, n_planes, n_words).transpose(0, 2, 3, 1))
    margins = count_margins(bits, segments, segments.rows >= 0)
    return Band(packed.columns.astype(np.int32), bits, margins, packed.kind)


def make_bands(parts: Iterable[Packed], segments: RowSegments, most_bytes: int) -> list[Band]:
    """In order of kind, and then of column. `most_bytes` is for each band's planes."""
    kinds = defaultdict(list)
    for part in parts:
        kinds[part.kind].append(part)
    bands = []
    for kind in sorted(kinds):
        alike = kinds.pop(kind)
        columns, bits = (np.concatenate([part[field] for part in alike]) for field in (0, 1))
        del alike
        order = np.argsort(columns)
        most = min(most_bytes // (8 * math.prod(bits.shape[1:])), BAND_VALUES // kind.n_values) // BUNDLE
        for bundles in pieces(-(-len(order) // BUNDLE), most):
            chosen = order[BUNDLE * bundles.start : BUNDLE * bundles.stop]
            bands.append(make_band(Packed(columns[chosen], bits[chosen], kind), segments))
    return bands
