"""Bringing some of a table's columns to the host: their values, or their codes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.genotypes import PackedGenotypes
from gpuami.data.intake import categorical_mask, learn_table
from gpuami.data.schema import Schema
from gpuami.devices.arrays.histogram import gather
from gpuami.devices.base import Device, Matrix, R, is_sparse
from gpuami.devices.binned import BinnedMatrix
from gpuami.devices.blocks import Block, DenseBlock
from gpuami.devices.level import Level
from gpuami.devices.memory import Budget, pieces
from gpuami.rules.common import MULTIWAY

NO_CALL = 3  # the code that follows 0, 1 and 2 copies
BYTES_PER_CODE = 16  # of the work that is done on it
DENSE_COLUMNS, SPARSE_COLUMNS = 256, 2048  # at once. For each few of the latter, every entry is read


def learn_packed(X: Any, categorical_features: Any, budget: Budget | None = None) -> tuple[Schema, Matrix]:
    """`learn_table`, but genotypes stay packed."""
    if not isinstance(X, PackedGenotypes):
        return learn_table(X, categorical_features, budget)
    return Schema(np.zeros(X.shape[1], np.uint8), categorical_mask(categorical_features, None, X.shape[1])), X


def read_columns(device: Device, matrix: Matrix, columns: NDArray[np.intp]) -> NDArray[Any]:
    """The values of some ascending columns, with NaN for missing. Shape (columns, rows)."""
    if isinstance(matrix, PackedGenotypes):
        return np.ma.filled(matrix[:, columns].unpack().astype(np.float32), np.nan).T
    if is_sparse(matrix):
        return matrix[:, columns].toarray().T
    rows = np.arange(matrix.shape[0], dtype=np.int32)
    return device.fetch(device.sample(matrix, rows, columns.astype(np.int32)))


def read_block(genotypes: PackedGenotypes) -> DenseBlock:
    """The variants' copies, with a row for each stored person in the order of `block_rows`."""
    packed = genotypes.packed()
    packed = np.ascontiguousarray((packed ^ (packed >> 1 & 0x55) ^ 0xAA).T)  # from PLINK's two bits to ours
    codes, columns = np.empty((4, *packed.shape), np.uint8), np.arange(packed.shape[1], dtype=np.int32)
    for place, out in enumerate(codes):
        np.bitwise_and(np.right_shift(packed, 2 * place, out=out), 3, out=out)
    return DenseBlock(codes.reshape(-1, len(columns)), columns, NO_CALL + 1, NO_CALL, MULTIWAY)


def block_rows(genotypes: PackedGenotypes) -> NDArray[np.int32]:
    """Each person's row in a block."""
    return (genotypes.people % 4 * genotypes.variant_bytes + genotypes.people // 4).astype(np.int32)


def one_node(device: Device, rows: NDArray[np.int32], objective: Any = None) -> Level:
    """A node of one class, with the rows in the order given."""
    (sent,), size = device.send(rows), np.array([len(rows)])
    return Level(device, objective, sent, np.zeros(1, np.int32), size, np.arange(2))


def map_codes(
    function: Callable[[DenseBlock], R], binned: BinnedMatrix, columns: Any = None, rows: Any = None
) -> Iterator[R]:
    """Gives a function the codes of a few columns at a time, on threads. By default it gets all there are."""
    device, budget = binned.device, binned.device.budget
    node = one_node(device, np.arange(binned.matrix.shape[0], dtype=np.int32) if rows is None else rows)

    def apply(block: Block, width: int, positions: NDArray[np.int32]) -> R:
        if isinstance(block, DenseBlock):
            codes = block.codes[:, positions[0] : positions[-1] + 1]
            if codes.shape[1] > len(positions):
                codes = codes.take(device.send(positions - positions[0])[0], axis=1)
            codes, missing = codes if rows is None else codes.take(node.rows, axis=0), block.missing
        else:
            codes, missing = gather(block, node, positions[None], width), width - 1
        found = DenseBlock(device.fetch(codes), block.columns[positions], width, missing, block.split_type)
        return function(found)

    for block in binned.reached():
        wanted = np.arange(len(block.columns), dtype=np.int32)
        wanted = wanted if columns is None else wanted[np.isin(block.columns, columns, kind="table")]
        if isinstance(block, DenseBlock):
            width, most = block.width, DENSE_COLUMNS
        else:
            width, most = int(binned.bins.size[block.columns].max()) + 1, SPARSE_COLUMNS
        most = min(most, budget.free // (BYTES_PER_CODE * device.threads * max(len(node.rows), width)))
        work, parts = partial(apply, block, width), [wanted[part] for part in pieces(len(wanted), most)]
        yield from device.map(work, parts) if isinstance(block, DenseBlock) else map(work, parts)


def pool_rare(block: DenseBlock, most: int) -> DenseBlock:
    """Where a column has more than `most` values, the rarest share a code. Others keep their order."""
    if block.width <= most:
        return block
    pooled = np.empty(block.codes.shape, np.uint8)
    for position, column in enumerate(block.codes.T):
        counts = np.bincount(column, minlength=block.width)[: block.missing if block.missing >= 0 else None]
        common = np.flatnonzero(counts)
        if len(common) > most:
            common = np.sort(np.argsort(-counts, kind="stable")[: most - 1])
        new_code = np.append(np.full(len(counts), most - 1), most)
        new_code[common] = np.arange(len(common))
        pooled[:, position] = new_code[column]
    return replace(block, codes=pooled, width=most + 1, missing=most)
