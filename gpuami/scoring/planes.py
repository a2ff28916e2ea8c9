"""From a binned table to bands of bit planes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuami.data.genotypes import FAILED_CALL, PackedGenotypes
from gpuami.devices.arrays.sampling import gather
from gpuami.devices.base import Device
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.idioms import offsets, ranges
from gpuami.devices.memory import pieces
from gpuami.devices.planes import WORD, Band, ColumnKind
from gpuami.rules.common import Array, Objective
from gpuami.rules.pairs import PANEL
from gpuami.scoring.columns import all_rows

BAND_VALUES = 3 * 4096
BAND_BYTES = 1 << 24
PACKED_COLUMNS = 2048  # at once
GENOTYPES = 0, 1, 2, FAILED_CALL


@dataclass(frozen=True)
class Segments:
    """The rows in the order of the planes' bits.

    Attributes:
        rows: The row of each bit, or -1 where a segment's last word is padded.
        sizes: Each segment's number of rows.
        first_word: Where each begins, and where the last ends.
    """

    rows: NDArray[np.int32]
    sizes: NDArray[np.int64]
    first_word: NDArray[np.int64]

    @classmethod
    def of(cls, rows: NDArray[Any], sizes: NDArray[np.int64]) -> "Segments":
        """From the rows of each segment in turn."""
        first_word = offsets(-(-sizes // WORD))
        padded = np.full(WORD * first_word[-1], -1, np.int32)
        padded[ranges(WORD * first_word[:-1], sizes)] = rows
        return cls(padded, sizes, first_word)


class Codes(NamedTuple):
    """Some columns' codes on the device, shape (rows, columns). The rest is as in `DenseBlock`."""

    codes: Array
    columns: NDArray[Any]
    width: int
    missing: int


class Packed(NamedTuple):
    """Columns of one kind. `bits` has the shape (columns, values - 1, words)."""

    columns: NDArray[Any]
    bits: NDArray[np.uint64]
    kind: ColumnKind


def pool_rare(device: Device, part: Codes, most: int) -> Codes:
    """Numbers each column's codes without gaps. Where it has more than `most`, the rarest share the last."""
    codes = device.fetch(part.codes)
    pooled = np.empty(codes.shape, np.uint8)
    for position, column in enumerate(codes.T):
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
    return Codes(device.send(pooled)[0], part.columns, most + 1, most)


def drop_absent(
    planes: NDArray[np.uint64], columns: NDArray[Any], missing: int, omit_missing: bool, is_fine: Any = False
) -> list[Packed]:
    """Of `Device.pack_planes`, the codes that occur. Columns with fewer than two to score are left out.

    `missing` is the last code, or -1. `is_fine` marks the columns whose bins are to be tested in groups.
    """
    occurs = np.bitwise_or.reduce(planes, axis=1) != 0
    n_values, has_missing = occurs.sum(axis=0), occurs[missing] & (missing >= 0)
    facts = np.array([n_values, has_missing & omit_missing, is_fine * (n_values - has_missing)])
    _, examples, kinds = np.unique(np.ravel_multi_index(facts, [len(planes) + 1] * 3), True, True)
    codes, found = np.argsort(~occurs, axis=0, kind="stable"), []
    for number, (size, omits, n_bins) in enumerate(facts[:, examples].T.tolist()):
        if size - omits >= 2:
            at = np.flatnonzero(kinds == number)
            bits = planes[codes[: size - 1, at].T, :, at[:, None]]
            found.append(Packed(columns[at], bits, ColumnKind(size, bool(omits), n_bins)))
    return found


def pack_matrix(
    binned: BinnedMatrix,
    objective: Objective,
    segments: Segments,
    most_values: int,
    *,
    omit_missing: bool,
    is_fine: bool,
) -> Iterator[Packed]:
    """Every column's planes. One with more than `most_values` values has its rarest pooled.

    `is_fine` says that the columns which were cut into bins are to be tested in groups of bins.
    """
    device, n = binned.device, binned.matrix.shape[0]
    most_columns = min(device.budget.free // (16 * device.threads * len(segments.rows)), PACKED_COLUMNS)
    for block in binned.reached():

        def pack_part(part: slice, block: Any = block) -> list[Packed]:
            columns = block.columns[part]
            if isinstance(block, DenseBlock):
                codes = Codes(block.codes[:, part], columns, block.width, block.missing)
            else:
                positions = np.arange(part.start, part.stop, dtype=np.int32)[None]
                width = int(binned.bins.size[columns].max()) + 1
                gathered = gather(block, all_rows(device, objective, n), positions, width)
                codes = Codes(gathered, columns, width, width - 1)
            if binned.bins.size[columns].max() > most_values or codes.width > 2 * most_values:
                codes = pool_rare(device, codes, most_values)
            planes = device.pack_planes(codes.codes, segments.rows, codes.width)
            return drop_absent(planes, columns, codes.missing, omit_missing, is_fine & ~binned.exact[columns])

        # A sparse block's `gather` runs on the threads itself, so it cannot be called from one.
        parts = pieces(len(block.columns), most_columns)
        done = device.map(pack_part, parts) if isinstance(block, DenseBlock) else map(pack_part, parts)
        yield from (packed for found in done for packed in found)


def pack_genotypes(
    host: Device, genotypes: PackedGenotypes, segments: Segments, omit_missing: bool
) -> Iterator[Packed]:
    """The same for genotypes, of which only a few variants at a time are ever more than two bits a call."""
    real = np.packbits(segments.rows >= 0, bitorder="little")

    def pack_part(part: slice) -> list[Packed]:
        counts = np.ma.getdata(genotypes[segments.rows, part].unpack()).T
        planes = real & [np.packbits(counts == value, axis=1, bitorder="little") for value in GENOTYPES]
        variants = np.arange(part.start, part.stop)
        return drop_absent(planes.view(np.uint64).swapaxes(1, 2), variants, len(GENOTYPES) - 1, omit_missing)

    most = 16 * host.budget.cells(host.threads) // max(len(segments.rows), genotypes.n_stored)
    return (packed for found in host.map(pack_part, pieces(genotypes.shape[1], most)) for packed in found)


def make_band(packed: Packed, segments: Segments) -> Band:
    (k, n_planes, n_words), n_panels = packed.bits.shape, -(-len(packed.bits) // PANEL)
    padded = np.zeros((n_panels * PANEL, n_planes, n_words), np.uint64)
    padded[:k] = packed.bits
    bits = np.ascontiguousarray(padded.reshape(n_panels, PANEL, n_planes, n_words).transpose(0, 2, 3, 1))
    margins = np.zeros((n_panels, len(segments.sizes), n_planes + 1, PANEL), np.int32)
    filled = np.flatnonzero(segments.sizes)
    counts = np.add.reduceat(np.bitwise_count(bits), segments.first_word[filled], axis=2, dtype=np.int32)
    margins[:, filled, :-1] = counts.swapaxes(1, 2)
    margins[:, :, -1] = segments.sizes[:, None] - margins.sum(axis=2)
    return Band(packed.columns.astype(np.intp), bits, margins, segments.first_word, packed.kind)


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
        most = min(most_bytes // bits[0].nbytes, most_values // kind.n_values) // PANEL
        for panels in pieces(-(-len(order) // PANEL), most):
            chosen = order[PANEL * panels.start : PANEL * panels.stop]
            bands.append(make_band(Packed(columns[chosen], bits[chosen], kind), segments))
    return bands
