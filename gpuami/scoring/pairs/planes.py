"""From a binned table to bands of bit planes, on the host."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.genotypes import FAILED_CALL, PackedGenotypes
from gpuami.devices.arrays.sampling import gather
from gpuami.devices.base import Device, R
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.memory import pieces
from gpuami.devices.planes import WORD
from gpuami.rules.common import Objective
from gpuami.rules.pairs import PANEL
from gpuami.scoring.columns import all_rows

BAND_VALUES = 3 * 4096
BAND_BYTES = 1 << 24
CACHED_BYTES = 1 << 19
PACKED_COLUMNS = 2048  # at once
GENOTYPES = 0, 1, 2, FAILED_CALL
BIT_VALUES = (1 << np.arange(8, dtype=np.uint8))[:, None]


class Segments(NamedTuple):
    """The rows in the order of the planes' bits.

    Attributes:
        rows: The row of each bit, or -1 where a segment's last word is padded.
        first_word: Where each segment begins, and where the last ends.
        weights: Shape (layers, segments), if a table's layers are sums of segments. Otherwise it has no rows.
    """

    rows: NDArray[np.int32]
    first_word: NDArray[np.int64]
    weights: NDArray[np.int32]

    @classmethod
    def of(cls, rows: NDArray[Any], sizes: NDArray[np.int64], weights: Any = ()) -> "Segments":
        """From the rows of each segment in turn."""
        first_word = offsets(-(-sizes // WORD))
        padded = np.full(WORD * first_word[-1], -1, np.int32)
        padded[ranges(WORD * first_word[:-1], sizes)] = rows
        return cls(padded, first_word, np.array(weights, np.int32).reshape(-1, len(sizes)))


class ColumnKind(NamedTuple):
    """What the columns of a band have in common. The last two are as in `Shape`."""

    n_values: int
    n_scored: int
    n_ranked: int = 0


@dataclass(frozen=True, eq=False)
class Band:
    """Columns of one kind. The last panel is padded with empty planes.

    Attributes:
        columns: The table's column at each position, ascending.
        bits: uint64, shape (panels, values - 1, words, PANEL).
        margins: int32, shape (panels, layers, values, PANEL). The rows of each value.
    """

    columns: NDArray[np.int32]
    bits: NDArray[np.uint64]
    margins: NDArray[np.int32]
    kind: ColumnKind

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """As `Planes` has them, with -1 for the columns that pad."""
        padding = np.full(-len(self.columns) % PANEL, -1, np.int32)
        return self.bits.ravel(), self.margins.ravel(), np.append(self.columns, padding)


class Codes(NamedTuple):
    """Some columns' codes, shape (rows, columns). The rest is as in `DenseBlock`."""

    codes: NDArray[Any]
    columns: NDArray[Any]
    width: int
    missing: int


class Packed(NamedTuple):
    """Columns of one kind. `bits` has the shape (columns, values - 1, words)."""

    columns: NDArray[Any]
    bits: NDArray[np.uint64]
    kind: ColumnKind


def pool_rare(part: Codes, most: int) -> Codes:
    """Numbers each column's codes without gaps. Where it has more than `most`, the rarest share the last."""
    pooled = np.empty(part.codes.shape, np.uint8)
    for position, column in enumerate(part.codes.T):
        counts = np.bincount(column, minlength=part.width)
        if part.missing >= 0:
            counts[part.missing] = 0
        common = np.flatnonzero(counts)
        if len(common) > most:
            common = np.sort(np.argsort(-counts, kind="stable")[: most - 1])
        new_code = np.full(part.width, most - 1, np.uint8)
        new_code[common] = np.arange(len(common))
        if part.missing >= 0:
            new_code[part.missing] = most
        pooled[:, position] = new_code[column]
    return Codes(pooled, part.columns, most + 1, most)


def map_codes(
    function: Callable[[Codes], R], binned: BinnedMatrix, objective: Objective, most_values: int
) -> Iterator[R]:
    """Gives a function a few columns at a time. One with over `most_values` values has its rarest pooled."""
    device, n = binned.device, binned.matrix.shape[0]
    most_columns = min(device.budget.free // (16 * device.threads * (n + WORD)), PACKED_COLUMNS)
    for block in binned.reached():

        def apply(part: slice, block: Any = block) -> R:
            columns = block.columns[part]
            if isinstance(block, DenseBlock):
                codes = Codes(device.fetch(block.codes[:, part]), columns, block.width, block.missing)
            else:
                positions = np.arange(part.start, part.stop, dtype=np.int32)[None]
                width = int(binned.bins.size[columns].max()) + 1
                gathered = gather(block, all_rows(device, objective, n), positions, width)
                codes = Codes(device.fetch(gathered), columns, width, width - 1)
            if binned.bins.size[columns].max() > most_values or codes.width > 2 * most_values:
                codes = pool_rare(codes, most_values)
            return function(codes)

        # A sparse block's `gather` runs on the threads itself, so it cannot be called from one.
        parts = pieces(len(block.columns), most_columns)
        yield from device.map(apply, parts) if isinstance(block, DenseBlock) else map(apply, parts)


def pack_planes(codes: NDArray[Any], rows: NDArray[np.int32], width: int) -> NDArray[np.uint64]:
    """A plane for each code, shape (width, words, columns). `rows` is as in `Segments`."""
    n_words, k = len(rows) // WORD, codes.shape[1]
    planes = np.empty((width, n_words, k, 8), np.uint8)
    for words in pieces(n_words, CACHED_BYTES // (WORD * k)):
        chosen = rows[WORD * words.start : WORD * words.stop]
        part = codes[chosen]
        part[chosen < 0] = width
        for code in range(width):
            hits = (part == code).view(np.uint8).reshape(-1, 8, 8, k)
            packed = np.bitwise_or.reduce(hits * BIT_VALUES, axis=2)
            for byte in range(8):
                planes[code, words, :, byte] = packed[:, byte]
    return planes.view(np.uint64)[..., 0]


def drop_absent(
    planes: NDArray[np.uint64], columns: NDArray[Any], missing: int, omit_missing: bool, is_ordered: Any
) -> list[Packed]:
    """Of `pack_planes`, the codes that occur. Columns with fewer than two to score are left out.

    `missing` is the last code, or -1. `is_ordered` is for every column of the table.
    """
    occurs = np.bitwise_or.reduce(planes, axis=1) != 0
    n_values, has_missing = occurs.sum(axis=0), occurs[missing] & (missing >= 0)
    n_ranked = (n_values - has_missing) * is_ordered[columns]
    facts = np.array([n_values, n_values - (has_missing & omit_missing), n_ranked])
    _, examples, kinds = np.unique(np.ravel_multi_index(facts, [len(planes) + 1] * 3), True, True)
    codes, found = np.argsort(~occurs, axis=0, kind="stable"), []
    for number, kind in enumerate(map(ColumnKind._make, facts[:, examples].T.tolist())):
        if kind.n_scored >= 2:
            at = np.flatnonzero(kinds == number)
            found.append(Packed(columns[at], planes[codes[: kind.n_values - 1, at].T, :, at[:, None]], kind))
    return found


def pack_codes(part: Codes, segments: Segments, omit_missing: bool, is_ordered: Any) -> list[Packed]:
    planes = pack_planes(part.codes, segments.rows, part.width)
    return drop_absent(planes, part.columns, part.missing, omit_missing, is_ordered)


def pack_genotypes(
    host: Device, genotypes: PackedGenotypes, segments: Segments, omit_missing: bool, is_ordered: Any
) -> list[list[Packed]]:
    """Only a few variants at a time are ever more than two bits a call."""
    real = np.packbits(segments.rows >= 0, bitorder="little")

    def pack_part(part: slice) -> list[Packed]:
        counts = np.ma.getdata(genotypes[segments.rows, part].unpack()).T
        planes = real & [np.packbits(counts == value, axis=1, bitorder="little") for value in GENOTYPES]
        variants, planes = np.arange(part.start, part.stop), planes.view(np.uint64).swapaxes(1, 2)
        return drop_absent(planes, variants, len(GENOTYPES) - 1, omit_missing, is_ordered)

    most = 16 * host.budget.cells(host.threads) // max(len(segments.rows), genotypes.n_stored)
    return host.map(pack_part, pieces(genotypes.shape[1], most))


def count_margins(bits: NDArray[np.uint64], segments: Segments, chosen: Any) -> NDArray[np.int32]:
    """`Band.margins` of the rows whose bits are `chosen`."""
    mask = np.packbits(chosen, bitorder="little").view(np.uint64)
    words = np.flatnonzero(mask)
    filled, starts = np.unique(segments.first_word.searchsorted(words, "right") - 1, return_index=True)
    counts = np.bitwise_count(bits[:, :, words] & mask[words, None])
    margins = np.zeros((len(bits), len(segments.first_word) - 1, bits.shape[1] + 1, PANEL), np.int32)
    margins[:, filled, :-1] = np.add.reduceat(counts, starts, axis=2, dtype=np.int32).swapaxes(1, 2)
    margins[:, filled, -1] = np.add.reduceat(np.bitwise_count(mask[words, None]), starts, dtype=np.int32)
    margins[:, :, -1] -= margins[:, :, :-1].sum(axis=2)
    return np.einsum("ls,psvc->plvc", segments.weights, margins) if len(segments.weights) else margins


def make_band(packed: Packed, segments: Segments) -> Band:
    (k, n_planes, n_words), n_panels = packed.bits.shape, -(-len(packed.bits) // PANEL)
    padded = np.zeros((n_panels * PANEL, n_planes, n_words), np.uint64)
    padded[:k] = packed.bits
    bits = np.ascontiguousarray(padded.reshape(n_panels, PANEL, n_planes, n_words).transpose(0, 2, 3, 1))
    margins = count_margins(bits, segments, segments.rows >= 0)
    return Band(packed.columns.astype(np.int32), bits, margins, packed.kind)


def make_bands(
    parts: Iterable[Packed], segments: Segments, most_bytes: int = BAND_BYTES, most_values: int = BAND_VALUES
) -> list[Band]:
    """In order of kind, and then of column.

    The limits are on each band's planes, and on the sum of its columns' numbers of values.
    """
    kinds = defaultdict(list)
    for part in parts:
        kinds[part.kind].append(part)
    bands = []
    for kind in sorted(kinds):
        alike = kinds.pop(kind)
        columns, bits = (np.concatenate([part[field] for part in alike]) for field in (0, 1))
        del alike
        order = np.argsort(columns)
        most = min(most_bytes // (8 * math.prod(bits.shape[1:])), most_values // kind.n_values) // PANEL
        for panels in pieces(-(-len(order) // PANEL), most):
            chosen = order[PANEL * panels.start : PANEL * panels.stop]
            bands.append(make_band(Packed(columns[chosen], bits[chosen], kind), segments))
    return bands
