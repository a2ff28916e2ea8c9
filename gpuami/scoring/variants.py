"""Counting genotypes as they stream from their store, at two bits a call.

Copying the calls to a GPU would take longer than counting them, so the host's threads do it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.genotypes import PackedGenotypes
from gpuami.devices.base import Device
from gpuami.devices.blocks import DenseBlock
from gpuami.devices.memory import BYTES_PER_CELL, pieces
from gpuami.rules.common import MULTIWAY

NO_CALL = 3  # the code that follows 0, 1 and 2 copies
BLOCK_CALLS = 1 << 22  # a larger block falls out of the cache

Measured = Sequence[Sequence[Any]]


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


def map_variants(
    measure: Callable[[DenseBlock], Measured],
    use: Callable[[NDArray[np.intp], Measured], None],
    host: Device,
    genotypes: PackedGenotypes,
    most: int,
) -> None:
    """On the host's threads, measures a block at a time and uses up to `most` variants' results at once.

    `measure` gives lists of arrays whose last axis is for the variants. `use` also gets their positions.
    """
    calls = min(BLOCK_CALLS, 4 * host.budget.free // (BYTES_PER_CELL * host.threads))

    def work(batch: slice) -> None:
        variants = genotypes[:, batch]
        parts = pieces(variants.shape[1], calls // genotypes.n_stored)
        lists = zip(*(measure(read_block(variants[:, part])) for part in parts), strict=True)
        joined = [[np.concatenate(arrays, axis=-1) for arrays in zip(*each, strict=True)] for each in lists]
        use(np.arange(batch.start, batch.stop), joined)

    host.map(work, pieces(d := genotypes.shape[1], min(most, -(-d // host.threads))))
